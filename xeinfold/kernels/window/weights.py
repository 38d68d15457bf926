"""The weights of a few steps of a sweep, computed ahead in vectors along the sweep, or looked up where they repeat."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from ...ir import BOOL, F64, Axis, Variable
from ...tuning import LONGEST_CYCLE, SERIES_STEPS, WINDOW_VECTOR
from ..code import Local, Pointer, Value
from ..expressions import Site
from ..skeleton import Kernel
from .levels import Exponent, Weight
from .staging import LongLine
from .wide import Wide
from .windows import Windows

Key = TypeVar("Key")
_POLYNOMIALS = 16  # lanes whose polynomials are evaluated together, since each waits for its own last step


@dataclass(frozen=True)
class HeldWeights:
    levels: Pointer
    factors: Pointer
    rise: Value | None = None  # that is added to the levels

    def at(self, step: Value, width: int = 1) -> Weight:
        level = (self.levels + step).load(width)
        return Weight(level if self.rise is None else level + self.rise, (self.factors + step).load(width))


def weights_at(held: Mapping[Key, HeldWeights], step: Value, width: int = 1) -> dict[Key, Weight]:
    return {key: weights.at(step, width) for key, weights in held.items()}


def weights_ahead(
    kernel: Kernel, site: Site, axis: Axis, first: Value, count: Value, of: Callable[[Site], Mapping[Key, Exponent]]
) -> dict[Key, HeldWeights]:
    """The work is cut into short loops, in which the CPU can overlap many steps."""
    code, held, lows = kernel.code, dict[Key, HeldWeights](), dict[Key, Pointer]()
    end = count.rounded_up(_POLYNOMIALS)
    with code.loop(0, end, WINDOW_VECTOR) as step:
        for key, exponent in of(site.at(spread=LongLine(axis, first + step, first + count, WINDOW_VECTOR))).items():
            levels, highs, lows[key] = (kernel.allocate(F64, SERIES_STEPS) for _ in range(3))
            held[key] = HeldWeights(levels, highs)
            (levels + step).store(exponent.level, WINDOW_VECTOR)
            (highs + step).store(exponent.rest.high, WINDOW_VECTOR)
            (lows[key] + step).store(0 if exponent.rest.low is None else exponent.rest.low, WINDOW_VECTOR)
    for key, weights in held.items():
        with code.loop(0, end, _POLYNOMIALS) as step:
            raw = weights.at(step, _POLYNOMIALS)
            rest = Wide(True, raw.factor, (lows[key] + step).load(_POLYNOMIALS))
            (weights.factors + step).store(Exponent(raw.level, rest).weight().factor)
    return held


class Cycle:
    """For each arm, the weights of evenly spaced `labels` until their factors repeat, and for SERIES_STEPS more."""

    def __init__(self, kernel: Kernel, labels: Variable, period: Value, arms: int) -> None:
        self.code, (self._axis,) = kernel.code, labels.dims
        with self.code.at_entry():
            spacing = kernel.inputs[kernel.program.inputs.index(labels)].strides[self._axis]
            self._length = (period >> ((spacing & -spacing).bit_length() - 1).at_least(0)).at_least(1)
            is_repeated = self._length + SERIES_STEPS <= kernel.sizes[self._axis] >> 1
            self.pays = (self._length <= LONGEST_CYCLE) & is_repeated
            self._size = self.pays.select((self._length + SERIES_STEPS).rounded_up(WINDOW_VECTOR), 0)
        self._levels, self._factors = (kernel.allocate(F64, self._size, arms) for _ in range(2))
        self._is_filled = Local(self.code.value(False, BOOL), from_entry=True)

    def fill(self, site: Site, windows: Windows, of: Callable[[Site, Value], Exponent]) -> None:
        with self.code.when(~self._is_filled.get()), windows.each_arm() as (arm, _):
            with self.code.loop(0, self._size, WINDOW_VECTOR) as step:
                weight = of(site.at(spread=LongLine(self._axis, step, self._size, WINDOW_VECTOR)), arm).weight()
                (self._levels + arm * self._size + step).store(weight.level)
                (self._factors + arm * self._size + step).store(weight.factor)
        self._is_filled.set(True)

    def instead_of(self, computed: HeldWeights, arm: Value, first: Value) -> HeldWeights:
        """The weights from position `first` on. If the cycle `pays`, those in `computed` are never read."""
        code, place = self.code, arm * self._size + (first & (self._length - 1))
        rise = code.local(0, F64)
        with code.when(self.pays):
            levels = self._levels + arm * self._size
            rise.set((levels[self._length] - levels[0]) * (first >> (self._length.bit_length() - 1)).to(F64))
        choices = (self._levels, computed.levels), (self._factors, computed.factors)
        levels, factors = (self.pays.select((own + place).as_number(), other.as_number()) for own, other in choices)
        return HeldWeights(code.pointer(levels, F64), code.pointer(factors, F64), rise.get())
