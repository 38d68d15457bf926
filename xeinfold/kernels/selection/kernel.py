"""The selection kernel: it lists an output's sources, gathers their values as keys, and reads some of them by rank."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from llvmlite import ir as ll

from ... import ir
from ...ir import BOOL, F64, I64, Axis
from ...tiling.strategies.selection import Selection
from ...tuning import PADDING
from ..code import Local, Pointer, Value
from ..expressions import Site
from ..registers import Registers
from ..skeleton import Run
from ..strided import Line, Strided
from .base import KeysKernel
from .sorting import exchange, sort_rows

_LISTED = 8  # sources that are tested at once
_MOST_CHANGES = 12  # from one target's sources to the next's. More cost as much as selecting afresh.
_SORTED_BITS = 7  # Up to 2⁷ rows, sorting costs less than narrowing. Each further rank to find adds as many bits.


class _SourceList:
    """Positions along each source axis."""

    def __init__(self, kernel: SelectionKernel) -> None:
        self.tables = {axis: kernel.allocate(I64, kernel.capacity) for axis in kernel.program.sources}
        self.count = Local(kernel.code.value(0, I64), from_entry=True)

    def extend(self, run: Run, line: Line, admitted: Value) -> None:
        at = self.count.get()
        for axis, table in self.tables.items():
            if axis == line.axis:
                (table + at).store_those(line.start + at.code.iota(line.width), admitted)
            else:
                (table + at).store(run.site.index[axis], line.width)
        self.count.set(at + admitted.how_many())

    def __getitem__(self, entry: Value) -> dict[Axis, Value]:
        return {axis: table[entry] for axis, table in self.tables.items()}


class SelectionKernel(KeysKernel):
    def __init__(self, program: Selection, module: ll.Module, name: str, registers: Registers) -> None:
        super().__init__(program, module, name, registers)
        self.lane_count = self.volume(program.lanes, self.extents, step=self.slab)
        self.lane_mask = [c for c in ir.conjuncts(program.mask) if c not in self.shared]
        with self.code.at_entry():
            self.capacity = self.header["most_visited"] + 2 * PADDING
        self.keys = self.allocate(
            self.key_dtype, self.capacity, self.lane_count if program.slides_along else self.width
        )
        self.weights = self.allocate(F64, self.capacity, self.width) if program.is_weighted else None

    def on_vector_load(self, array: Strided, address: Pointer) -> None:
        if not array.strides.keys().isdisjoint(self.program.sources):
            address.moved(2048 if self.program.along_sources else 64).prefetch(2)

    def fold_tile(self, site: Site) -> None:
        program = self.program
        if program.slides_along is not None:
            self.slide(site, program.slides_along)
        elif program.along_sources and program.grouping is None:
            self.select_along_sources(site)
        else:
            sources = self.listed(site)
            if program.grouping is None:
                self.select(site, sources, self.code.value(0, I64), sources.count.get())
            else:
                with self.by_group(site, sources) as (group, grouped, start, stop):
                    self.select(group, grouped, start, stop)

    # Listing the sources

    @contextlib.contextmanager
    def lines(self, site: Site, width: int) -> Iterator[tuple[Run, Line]]:
        site = site.at()
        site.prepare(self.shared)
        with self.runs(site, self.sizes[self.last]) as run, self.code.loop(run.start, run.stop, width) as position:
            yield run, Line(self.last, position, run.stop, width)

    def listed(self, site: Site) -> _SourceList:
        sources = _SourceList(self)
        sources.count.set(0)
        with self.lines(site, _LISTED) as (run, line):
            sources.extend(run, line, line.live & run.site.at(spread=line).holds(self.shared))
        return sources

    def changes(self, site: Site, target: Axis, position: Value) -> tuple[_SourceList, _SourceList]:
        """The sources that the target at `position` has and the one before it lacks, and the reverse."""
        entering, leaving = _SourceList(self), _SourceList(self)
        entering.count.set(0)
        leaving.count.set(0)
        places = position, (position - 1).at_least(self.starts[target])
        with self.lines(site, _LISTED) as (run, line):
            now, earlier = (line.live & run.site.at({target: at}, line).holds(self.shared) for at in places)
            with self.code.when((now ^ earlier).any(), likely=False):
                entering.extend(run, line, now & ~earlier)
                leaving.extend(run, line, earlier & ~now)
        return entering, leaving

    @contextlib.contextmanager
    def by_group(self, site: Site, sources: _SourceList) -> Iterator[tuple[Site, _SourceList, Value, Value]]:
        """Sort the sources by their groups, by counting. Then loop over the groups, each with its part of the list."""
        code, grouping = self.code, self.program.grouping
        assert grouping is not None
        groups, grouped = self.sizes[grouping.axis], _SourceList(self)
        ends, codes = self.allocate(I64, self.volume([grouping.axis], self.sizes)), self.allocate(I64, self.capacity)
        with code.loop(0, groups) as group:
            ends[group] = 0
        with code.loop(0, sources.count.get()) as entry:
            group = site.at(sources[entry]).value(grouping.group).to(I64) - self.header["origin"]
            codes[entry] = (group < groups).select(group, -1)
            with code.when(codes[entry] >= 0):
                ends[group] += 1
        start = code.local(0)
        with code.loop(0, groups) as group:
            count, ends[group] = ends[group], start.get()
            start.set(start.get() + count)
        with code.loop(0, sources.count.get()) as entry, code.when((group := codes[entry]) >= 0):
            for axis, position in sources[entry].items():
                grouped.tables[axis][ends[group]] = position
            ends[group] += 1
        start.set(0)
        with code.loop(0, groups) as group:
            yield site.at({grouping.axis: group}), grouped, start.get(), ends[group]
            start.set(ends[group])

    # Gathering their keys

    def gathered(
        self, site: Site, keys: Pointer, sources: _SourceList, start: Value, stop: Value, counters: Sequence[Local]
    ) -> Value:
        """Write a row of keys for each source that some lane admits. Returns how many rows there are."""
        code, width, rows = self.code, self.width, self.code.local(0)
        for fixed in ir.largest_parts([*self.lane_mask, *ir.exprs_in(self.program.tallies)], self.reads_no_source):
            site.value(fixed)
        with code.loop(start, stop) as entry:
            pair = site.at(sources[entry])
            admitted = pair.holds(self.lane_mask).spread(width)
            with code.when(admitted.any()):
                key, part = self.counted(pair, admitted, counters)
                (keys + rows.get() * width).store(key)
                if self.weights is not None:
                    weight = part.select(pair.value(self.program.sample.operands[1]), 0)
                    (self.weights + rows.get() * width).store(weight, width)
                rows.set(rows.get() + 1)
        return rows.get()

    # Selecting

    def is_worth_sorting(self, rows: Value) -> Value:
        return rows.bit_length() <= _SORTED_BITS * max(1, *(result.ranks for result in self.program.results))

    def select(self, site: Site, sources: _SourceList, start: Value, stop: Value) -> None:
        with self.vectors() as at, self.code.when(self.goes_on()):
            outputs, counters = site.at(spread=self.lanes.vector(at)), self.counters(self.width)
            rows = self.gathered(outputs, self.keys, sources, start, stop, counters)
            sample = self.closed(self.keys, rows * self.width)
            is_sorted: Value | bool = False
            if self.weights is None and not sample.is_pooled:
                with self.code.when(is_sorted := self.is_worth_sorting(rows)):
                    sort_rows(self.keys, rows, self.width)
            self.write_results(outputs, sample, [counter.get() for counter in counters], is_sorted)

    def select_along_sources(self, site: Site) -> None:
        width = self.keys_in_vector
        length, counters = self.code.local(0), self.counters(width)
        with self.lines(site, width) as (run, line):
            pairs = run.site.at(spread=line)
            key, part = self.counted(pairs, line.live & pairs.holds(self.shared), counters)
            (self.keys + length.get()).store_those(key, part)
            if self.weights is not None:
                (self.weights + length.get()).store_those(pairs.value(self.program.sample.operands[1]), part)
            length.set(length.get() + part.how_many())
        sample = self.closed(self.keys, length.get())
        counts = [sample.pooled(counter.get().to(I64), Value.__add__) for counter in counters]
        self.write_results(site.at(spread=self.lanes.vector(self.code.value(0, I64))), sample, counts, False)

    def slide(self, site: Site, target: Axis) -> None:
        """Take the tile's targets in turn. While few sources change, each lane's keys stay sorted."""
        code, width, tallies = self.code, self.width, len(self.program.tallies)
        held_counts = self.allocate(self.key_dtype, self.lane_count, tallies)
        rows, is_sorted = code.local(0), code.local(False, BOOL)
        site = replace(site, index={axis: at for axis, at in site.index.items() if axis != target})
        with code.loop(self.starts[target], self.stops[target]) as position:
            entering, leaving = self.changes(site, target, position)
            changed = entering.count.get().at_least(leaving.count.get())
            is_near = (position > self.starts[target]) & (changed <= _MOST_CHANGES)
            updates = is_near & is_sorted.get() & (2 * changed < rows.get())
            here, earlier_rows = site.at({target: position}), rows.get()
            rows.set(earlier_rows + entering.count.get() - leaving.count.get())
            with code.when(~updates):
                sources = self.listed(here)
                rows.set(sources.count.get())
                is_sorted.set(is_near | self.is_worth_sorting(rows.get()))
            with self.vectors() as at, code.when(self.goes_on()):
                outputs, keys = here.at(spread=self.lanes.vector(at)), self.keys + at * self.capacity
                counters, slots = self.counters(width), [held_counts + at * tallies + n * width for n in range(tallies)]
                with code.branch(updates) as (then, otherwise):
                    with then:
                        for counter, slot in zip(counters, slots, strict=True):
                            counter.set(slot.load(width))
                        self.update(outputs, keys, earlier_rows, entering, leaving, counters)
                    with otherwise:
                        self.gathered(outputs.at(), keys, sources, code.value(0, I64), rows.get(), counters)
                        with code.when(is_sorted.get()):
                            sort_rows(keys, rows.get(), width)
                for counter, slot in zip(counters, slots, strict=True):
                    slot.store(counter.get())
                sample = self.closed(keys, rows.get() * width)
                self.write_results(outputs, sample, [counter.get() for counter in counters], is_sorted.get())

    def update(
        self, site: Site, keys: Pointer, rows: Value, entering: _SourceList, leaving: _SourceList, counters: list[Local]
    ) -> None:
        code, width = self.code, self.width
        with code.loop(0, entering.count.get().at_least(leaving.count.get())) as entry:
            old, new = (code.local(self.absent, self.key_dtype, width) for _ in range(2))
            for key, sources, step in (old, leaving, -1), (new, entering, 1):
                with code.when(entry < sources.count.get()):
                    key.set(self.counted(site.at(sources[entry]), code.value(True, BOOL, width), counters, step)[0])
            length = rows + (entry + 1 - leaving.count.get()).at_least(0)
            (keys + length * width).store(self.absent, width)
            exchange(keys, length, old.get(), new.get())
