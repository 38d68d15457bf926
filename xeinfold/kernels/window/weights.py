"""The weights of a few steps of a sweep, computed ahead in vectors along the sweep."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from ...ir import F64, Axis
from ...tuning import SERIES_STEPS, WINDOW_VECTOR
from .. import elementary
from ..code import Pointer, Value
from ..expressions import Site
from ..skeleton import Kernel
from .staging import LongLine
from .states import Weight, level_of
from .wide import Wide

Key = TypeVar("Key")
_POLYNOMIALS = 16  # lanes whose polynomials are evaluated together, since each waits for its own last step


@dataclass(frozen=True)
class HeldWeights:
    levels: Pointer
    factors: Pointer

    def at(self, step: Value, width: int = 1) -> Weight:
        return Weight((self.levels + step).load(width), (self.factors + step).load(width))


def weights_at(held: Mapping[Key, HeldWeights], step: Value, width: int = 1) -> dict[Key, Weight]:
    return {key: weights.at(step, width) for key, weights in held.items()}


def weights_ahead(
    kernel: Kernel, site: Site, axis: Axis, first: Value, count: Value, scores: Callable[[Site], Mapping[Key, Wide]]
) -> dict[Key, HeldWeights]:
    """`Weight.of` each of the `scores`. It is cut into short loops, in which the CPU can overlap many steps."""
    code, held, rests = kernel.code, {}, {}
    end = count.rounded_up(_POLYNOMIALS)
    with code.loop(0, end, WINDOW_VECTOR) as step:
        line = site.at(spread=LongLine(axis, first + step, first + count, WINDOW_VECTOR))
        for key, score in scores(line).items():
            levels, highs, lows = (kernel.allocate(F64, SERIES_STEPS) for _ in range(3))
            held[key], rests[key], level = HeldWeights(levels, highs), lows, level_of(score)
            (levels + step).store(level, WINDOW_VECTOR)
            (highs + step).store(score.high - level, WINDOW_VECTOR)
            (lows + step).store(0 if score.low is None else score.low, WINDOW_VECTOR)
    for key, weights in held.items():
        with code.loop(0, end, _POLYNOMIALS) as step:
            high, low = (weights.factors + step).load(_POLYNOMIALS), (rests[key] + step).load(_POLYNOMIALS)
            (weights.factors + step).store(elementary.exp_of_modest(high, low))
    return held
