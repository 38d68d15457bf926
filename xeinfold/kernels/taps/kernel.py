"""The taps kernel.

For each row of sources in reach, a tile lists its taps, packs the values, and adds tap after tap in registers. The taps
of a run of 64 offsets are added in the data's type, and the runs in float64, so a target's bits depend on nothing but
its own sources and their offsets.

A *strip* is what vectors slide along: one column with a target in each lane, or a vector of columns.

Targets that are no stretch of the sources are *listed*. Short stretches are added up whole, and they are picked out.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

from llvmlite import ir as ll

from ... import ir
from ...ir import BOOL, F32, F64, I64
from ...rounding import RUN, TAP_STRIDE
from ...stages import Tap
from ...tiling.strategies.taps import Taps
from ...tuning import PADDING, TAP_RUNS_PACKED
from ..accumulator import Scaled
from ..code import I32, Pointer, Value
from ..expressions import Site
from ..registers import Registers
from ..skeleton import Kernel, Totals
from ..strided import Line, Strided
from .table import TapTable, run_end

_ABSENT = -0.0  # stands for a source that is refused or does not exist. A value that is 0 is packed as +0.
_STEPS_AHEAD = 8  # sources that are fetched ahead of the packing


class _TapTotals(Totals):
    def __init__(self, sums: Sequence[Value]) -> None:
        super().__init__()
        self._sums = sums

    def compute(self, number: int) -> Scaled:
        return Scaled(self._sums[number])


class TapsKernel(Kernel):
    program: Taps

    def __init__(self, program: Taps, module: ll.Module, name: str, registers: Registers) -> None:
        super().__init__(program, module, name)
        self.stencil, self.is_along = program.stencil, program.along_sources
        self.target, self.is_listed = self.stencil.targets[-1], bool(self.stencil.places[-1].dims)
        self.width = self.slab = registers.lanes(program.dtype)
        self.step = 1 if self.is_along else self.width  # elements from one position in a strip to the next
        self.per_vector = self.width // self.step  # positions
        self.block_vectors = registers.sums
        self.lane_count = self.volume(program.lanes, self.extents, step=self.step)
        with self.code.at_entry():
            self.sums_length = self.extents[self.target].rounded_up(self.block_vectors * self.per_vector)
            self.packed_length = self.sums_length + (TAP_RUNS_PACKED * RUN + (PADDING if self.is_along else 1))
            self.sums_size = self.sums_length * self.lane_count
        packed_lanes = 1 if self.is_along else self.lane_count
        self.sums = [self.allocate(F64, self.sums_size, 1 + program.keeps_errors) for _ in program.tallies]
        self.packed = [self.allocate(program.dtype, self.packed_length, packed_lanes) for _ in program.tallies]
        self.sharing: dict[Tap, list[int]] = {}
        for number, tap in enumerate(self.stencil.taps):
            self.sharing.setdefault(tap, []).append(number)

    def on_vector_load(self, array: Strided, address: Pointer) -> None:
        for axis in () if self.is_along else array.strides.keys() & {self.last, self.target}:
            address.moved(array.strides[axis] * _STEPS_AHEAD).prefetch()

    def strips(self) -> contextlib.AbstractContextManager[Value]:
        """Each is known by its first column."""
        return self.vectors(self.step)

    def sums_at(self, number: int, strip: Value, position: Value) -> Pointer:
        return self.sums[number] + (strip * self.sums_length + position * self.step)

    def packed_at(self, number: int, strip: Value, position: Value) -> Pointer:
        start = self.packed[number] if self.is_along else self.packed[number] + strip * self.packed_length
        return start + position * self.step

    def each_vector(
        self, site: Site, axis: ir.Axis, start: Value, stop: Value, action: Callable[[Site, Value, Value], None]
    ) -> None:
        """Call `action(site, strip, position)` for all strips or, along the targets, for the column at `site`."""
        code = self.code
        if not self.is_along:
            with code.loop(start, stop) as position, self.strips() as strip:
                action(site.at({axis: position}, self.lanes.vector(strip)), strip, position)
            return
        with code.loop(start, stop, self.width) as position:
            action(site.at(spread=Line(axis, position, stop, self.width)), self._column, position)

    @contextlib.contextmanager
    def columns(self, site: Site) -> Iterator[Site]:
        """A loop over the columns, if vectors do not run across them."""
        if not self.is_along:
            yield site
            return
        with self.strips() as self._column:
            yield site.at(self.lanes.index(self._column))

    def fold_tile(self, site: Site) -> None:
        code, start, stop = self.code, self.starts[self.target], self.stops[self.target]
        site = replace(site, index={axis: place for axis, place in site.index.items() if axis != self.target})
        if not self.is_listed:
            self.fold_stretch(site, start, stop, self.place(site, -1, start), stop - start)
            return
        done = code.local(start)
        with code.loop_while(lambda: done.get() < stop):
            first = done.get()
            end, least, greatest = self.near_each_other(site, first, stop)
            self.fold_stretch(site, first, end, least, greatest + 1 - least)
            done.set(end)

    def near_each_other(self, site: Site, first: Value, stop: Value) -> tuple[Value, Value, Value]:
        """The end of the targets from `first` on that are worth one stretch, and their least and greatest place."""
        code, end, block = self.code, self.code.local(first + 1), self.block_vectors * self.per_vector
        least, greatest = (code.local(self.place(site, -1, first)) for _ in range(2))
        is_open = code.local(True, BOOL)
        with code.loop_while(lambda: is_open.get() & (end.get() < stop)):
            place = self.place(site, -1, end.get())
            low, high = least.get().at_most(place), greatest.get().at_least(place)
            is_open.set((high - low < self.sums_length) & (high - low <= greatest.get() - least.get() + block))
            with code.when(is_open.get()):
                least.set(low)
                greatest.set(high)
                end.set(end.get() + 1)
        return end.get(), least.get(), greatest.get()

    def fold_stretch(self, site: Site, start: Value, stop: Value, origin: Value, count: Value) -> None:
        """Add up `count` places from `origin` on, and finish the targets from `start` to `stop`, which lie there."""
        code, length = self.code, count.rounded_up(self.block_vectors * self.per_vector)
        with self.strips() as strip, code.loop(0, length, self.per_vector) as at:
            for number, word in itertools.product(range(len(self.sums)), range(1 + self.program.keeps_errors)):
                (self.sums_at(number, strip, at) + self.sums_size * word).store(0, self.width)
        with self.source_rows(site) as row:
            for tap, numbers in self.sharing.items():
                table = TapTable(self, tap, self.stencil.offsets[-1])
                table.fill(row)
                self.add_row(row, table, numbers, origin, count)

        def total(number: int, strip: Value, position: Value) -> Value:
            if not self.is_listed:
                return self.total(self.sums_at(number, strip, position - start), self.width)
            if not self.is_along:
                return self.total(self.sums_at(number, strip, self.place(site, -1, position) - origin), self.width)
            picked = self.allocate(F64, self.width)
            picked.store(0, self.width)
            with code.loop(position, (position + self.width).at_most(stop)) as target:
                own = self.sums_at(number, strip, self.place(site, -1, target) - origin)
                picked[target - position] = self.total(own, 1)
            return picked.load(self.width)

        def finish(place: Site, strip: Value, position: Value) -> None:
            self.finish(place, _TapTotals([total(number, strip, position) for number in range(len(self.sums))]))

        with self.columns(site) as column:
            self.each_vector(column, self.target, start, stop, finish)

    def place(self, site: Site, number: int, position: Value) -> Value:
        """Where the block's target at `position`, along the stencil's axis of this `number`, lies among all sources."""
        target, places = self.stencil.targets[number], self.stencil.places[number]
        given = site.at({target: position}).value(places)
        return given if places.dims else given + position + self.table("corner")[self.program.outputs.index(target)]

    def range_from(self, ranges: Pointer, position: Value) -> Pointer:
        """The first range of a `range_table` that ends after `position`."""
        found = self.code.local(0)
        with self.code.loop_while(lambda: ranges[found.get() + 1] <= position):
            found.set(found.get() + 3)
        return ranges + found.get()

    @contextlib.contextmanager
    def source_rows(self, site: Site) -> Iterator[Site]:
        """A loop over the rows of sources that the tile may reach, and that the block holds."""
        code = self.code
        with ExitStack() as loops:
            for n, source in enumerate(self.program.sources[:-1]):
                (axis,) = (offsets := self.stencil.offsets[n]).dims
                number = loops.enter_context(self.uncancelled(code.value(0, I64), self.sizes[axis]))
                place = self.place(site, n, self.starts[self.stencil.targets[n]])
                position = place + site.at({axis: number}).value(offsets)
                held = self.range_from(code.pointer(self.table("row_ranges")[n], I64), position)
                loops.enter_context(code.when(held[0] <= position))
                site = site.at({source: position - held[2]})
            yield site

    def add_row(self, site: Site, table: TapTable, numbers: list[int], origin: Value, count: Value) -> None:
        """Add the taps in groups of runs, whose values are packed together."""
        code, done = self.code, self.code.local(0)
        vectors = self.block_vectors if len(numbers) == 1 else self.block_vectors // 2
        block = vectors * self.per_vector
        with code.loop_while(lambda: done.get() < table.count.get()):
            first = done.get()
            end = table.first_from(first, run_end(table.offsets[first]) + (TAP_RUNS_PACKED - 1) * RUN)
            least, greatest = table.span(first, end)
            done.set(end)
            # Only these targets have a source under the taps. Of those that wrap around, they are few.
            held = self.range_from(self.table("ranges"), origin + least)
            low = (held[0] - origin - greatest).at_least(0) & -block
            high = (self.sources_end - origin - least).at_most(count).at_least(0).rounded_up(block)
            with code.when(low < high), self.columns(site) as column:
                self.pack(column, numbers, origin + low + least, origin + high + greatest)
                with contextlib.nullcontext(self._column) if self.is_along else self.strips() as strip:
                    run = code.local(first)
                    with code.loop_while(lambda: run.get() < end):
                        taps = run.get(), table.first_from(run.get(), run_end(table.offsets[run.get()]))
                        run.set(taps[1])
                        with code.loop(low, high, block) as at:
                            values = {n: self.packed_at(n, strip, at - low - least) for n in numbers}
                            sums = {n: self.sums_at(n, strip, at) for n in numbers}
                            self.add_run(table, taps, values, sums, vectors)

    @property
    def sources_end(self) -> Value:
        """The global position after the block's last source."""
        code, ranges = self.code, self.table("ranges")
        end, row = code.local(0), code.local(0)
        with code.loop_while(lambda: ranges[row.get()] < ranges[row.get() + 1]):
            end.set(ranges[row.get() + 1])
            row.set(row.get() + 3)
        return end.get()

    def pack(self, site: Site, numbers: list[int], first: Value, end: Value) -> None:
        """Copy the values at these global positions. A vector may run past its range, which the next overwrites."""
        code, done = self.code, self.code.local(first)
        with code.loop_while(lambda: done.get() < end):
            held = self.range_from(self.table("ranges"), done.get())
            start, stop, shift = held[0].at_least(done.get()).at_most(end), held[1].at_most(end), held[2]

            def clear(_: Site, strip: Value, position: Value) -> None:
                for number in numbers:
                    self.packed_at(number, strip, position - first).store(_ABSENT, self.width)

            def copy(place: Site, strip: Value, position: Value) -> None:
                for number in numbers:
                    tally = self.program.tallies[number]
                    value = place.holds(tally.conditions).select(place.value(tally.operands[0]) + 0.0, _ABSENT)
                    self.packed_at(number, strip, position + shift - first).store(value, self.width)

            self.each_vector(site, self.last, done.get(), start, clear)
            self.each_vector(site, self.last, start - shift, stop - shift, copy)
            done.set(stop)

    def add_run(
        self,
        table: TapTable,
        taps: tuple[Value, Value],
        values: dict[int, Pointer],
        sums: dict[int, Pointer],
        vectors: int,
    ) -> None:
        code, width = self.code, self.width

        def add(places: Sequence[tuple[int, Value | int]], is_careful: bool, together: int = 1) -> None:
            totals = [code.local(0, self.program.dtype, width) for _ in places]
            with code.loop(*taps, together) as tap:
                offset = table.offsets[tap] * self.step
                weights = [table.weights[tap + n].spread(width) for n in range(together)]
                for ((number, at), total), n in itertools.product(zip(places, totals, strict=True), range(together)):
                    weight = weights[n]
                    value = (values[number] + offset + (at + n * TAP_STRIDE * self.step)).load(width)
                    added = code.fma(weight, value, total.get())
                    if is_careful:
                        added = self._is_left_out(number, weight, value).select(total.get(), added)
                    total.set(added)
            for (number, at), total in zip(places, totals, strict=True):
                self.deposit(sums[number] + at, total.get().to(F64))

        with code.branch(table.is_ordinary.get(), likely=True) as (ordinary, otherwise):
            block = [(number, n * width) for number in values for n in range(vectors)]
            # In a whole run, neighbours in the list lie whole vectors apart, so they can share their loads.
            with ordinary, code.branch((taps[1] - taps[0]).equals(RUN) & self.is_along) as (whole, partial):
                with whole:
                    add(block, False, RUN // TAP_STRIDE)
                with partial:
                    add(block, False)
            with otherwise, code.loop(0, vectors * width, width) as at:
                add([(number, at) for number in values], True)

    def deposit(self, sums: Pointer, run: Value) -> None:
        before = sums.load(self.width)
        sums.store(total := before + run)
        if self.program.keeps_errors:
            added, errors = total - before, sums + self.sums_size
            errors.store(errors.load(self.width) + ((before - (total - added)) + (run - added)))

    def total(self, sums: Pointer, width: int) -> Value:
        total = sums.load(width)
        if not self.program.keeps_errors:
            return total
        error = (sums + self.sums_size).load(width)
        return error.is_finite().select(total + error, total)

    def _is_left_out(self, number: int, weight: Value, value: Value) -> Value:
        """For taps that are 0 or not finite, whose products can be NaN."""
        is_absent = value.equals(0) & (value.bits(I32 if value.dtype == F32 else I64) < 0)
        return is_absent | (weight * value).is_nan() if self.program.tallies[number].skip_nan else is_absent
