"""One row of taps, as a list of those that count."""

from __future__ import annotations

from ...ir import BOOL, I64, Variable
from ...rounding import RUN
from ...stages import Tap
from ..code import Value
from ..expressions import Site
from ..skeleton import Kernel
from ..strided import Line

_WIDTH = 8
_NO_OFFSET = 2**60  # ends the list


def run_end(offset: Value) -> Value:
    """The first offset of the next run. One run is centred on 0, so that a narrow kernel needs no other."""
    return ((offset + RUN // 2) & -RUN) + RUN // 2


class TapTable:
    """A refused tap is not listed, so that the value under it is never multiplied."""

    def __init__(self, kernel: Kernel, tap: Tap, offsets: Variable) -> None:
        self.code, self.tap, self._candidates = kernel.code, tap, offsets
        self._size = kernel.sizes[offsets.dims[0]]
        with self.code.at_entry():
            capacity = self._size + 1
        self.offsets, self.weights = kernel.allocate(I64, capacity), kernel.allocate(tap.weight.dtype, capacity)
        self._spare = kernel.allocate(tap.weight.dtype, _WIDTH)
        self.count, self.is_ordinary = self.code.local(0), self.code.local(True, BOOL)

    def fill(self, site: Site) -> None:
        code, (axis,) = self.code, self._candidates.dims
        self.count.set(0)
        self.is_ordinary.set(True)
        site = site.at()
        site.prepare([*self.tap.conditions, self.tap.weight])
        with code.loop(0, self._size, _WIDTH) as first:
            line = Line(axis, first, self._size, _WIDTH)
            taps = site.at(spread=line)
            # The reach comes first, and spares most of a ring the cost of its weights.
            with code.when((line.live & taps.holds(self.tap.conditions[:1])).any()):
                live, weights = line.live & taps.holds(self.tap.conditions), taps.value(self.tap.weight)
                is_odd = live & (~weights.is_finite() | weights.equals(0))
                self.is_ordinary.set(self.is_ordinary.get() & ~is_odd.any())
                self._spare.store(weights, _WIDTH)
                bits = live.packed()
                with code.loop(0, (self._size - first).at_most(_WIDTH)) as lane:
                    count = self.count.get()
                    self.offsets[count] = site.at({axis: first + lane}).value(self._candidates)
                    self.weights[count] = self._spare[lane]
                    self.count.set(count + ((bits >> lane) & 1))
        self.offsets[self.count.get()] = _NO_OFFSET

    def first_from(self, number: Value, offset: Value) -> Value:
        """The first tap, from `number` on, that lies in the run that starts at `offset`, or beyond."""
        found = self.code.local(number)
        with self.code.loop_while(lambda: self.offsets[found.get()] < offset):
            found.set(found.get() + 1)
        return found.get()

    def span(self, first: Value, end: Value) -> tuple[Value, Value]:
        """The least and the greatest offset of these taps."""
        least, greatest = self.code.local(_NO_OFFSET), self.code.local(-_NO_OFFSET)
        with self.code.loop(first, end) as number:
            least.set(least.get().at_most(self.offsets[number]))
            greatest.set(greatest.get().at_least(self.offsets[number]))
        return least.get(), greatest.get()
