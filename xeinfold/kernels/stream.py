"""The stream kernel: each term goes straight into its monoid's state, so the order of the sources changes nothing.

It runs any fold. Vectors run across outputs, or along the last source axis where that is the contiguous one.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping

from llvmlite import ir as ll

from .. import ir
from ..ir import BOOL, F64, I64, TRUE, Expr
from ..rounding import RUN
from ..tiling.strategies.stream import Stream
from ..tuning import REGISTER_ROWS
from .accumulator import NO_TOP, TOP, Batch, State
from .code import Local, Pointer, Value
from .expressions import Site, inner_fold, pairwise_folds
from .monoids import PairCount, RealSum
from .registers import Registers
from .skeleton import Kernel, Run
from .strided import Line, Strided

_STEPS_AHEAD = 16
_BYTES_AHEAD = 4096
_BATCH = 512  # sources


class StreamKernel(Kernel):
    program: Stream

    def __init__(self, program: Stream, module: ll.Module, name: str, registers: Registers) -> None:
        super().__init__(program, module, name)
        self.width = self.slab = registers.lanes(I64) if program.lanes or program.along_sources else 1
        self.exprs = [program.mask, *ir.exprs_in(program.tallies)]
        # Inner folds that differ from pair to pair, such as dot products, are computed for many pairs at once.
        self.fused = [] if program.along_sources or program.short_rows else pairwise_folds(program, self.exprs)
        self.slab *= 2 if self.fused else 1
        self.lane_count = self.volume(program.lanes, self.extents, step=self.slab)
        self.most_groups = self.volume([] if program.grouping is None else [program.grouping.axis], self.extents)
        with self.code.at_entry():
            self.states = self.allocate(I64, self.states_per_lane(), self.lane_count, self.words)

    def states_per_lane(self) -> Value:
        return self.most_groups

    def on_vector_load(self, array: Strided, address: Pointer) -> None:
        if self.last in array.strides and not self.program.short_rows:
            steps = _STEPS_AHEAD * (4 * self.width if self.program.along_sources else 1)
            address.moved(array.strides[self.last] * steps).prefetch()

    def state(self, at: Value, group: Value | int = 0) -> State:
        return State(self.states + (self.lane_count * group + at) * self.words, self.width)

    def fold_tile(self, site: Site) -> None:
        program, code = self.program, self.code
        self.groups = self.most_groups  # of this tile
        if (axis := program.whole_in_a_tile) is not None:
            self.groups = self.stops[axis] - self.starts[axis]
            self.first_code = self.header["origin"] + self.starts[axis]

        def outputs(at: Value, group: Value) -> Site:
            index = {} if axis is None else {axis: self.starts[axis] + group}
            return site.at(index, self.lanes.vector(at))

        with self.vectors() as at, code.loop(0, self.groups) as group:
            states = self.split(self.state(at, group))
            self.clear(states)
            self.carry_in(outputs(at, group), lambda other: self.merge(states, other))
        self.fold_sources(site)
        with self.vectors() as at, code.loop(0, self.groups) as group:
            self.export(outputs(at, group), self.split(self.state(at, group)))
            self.finish_states(outputs(at, group), self.split(self.state(at, group)))

    def fold_sources(self, site: Site) -> None:
        if self.program.along_sources:
            self.fold_along_sources(site)
        elif self.program.short_rows:
            self.fold_short_rows(self.computed_ahead(site, self.exprs))
        else:
            self.fold_across_outputs(self.computed_ahead(site, self.exprs))

    def deposit(self, site: Site, state: State, live: Value, full: Value) -> None:
        code = self.code
        if self.program.mask == TRUE:
            self._deposit(site, state, live)
            return
        admitted = code.local(live.spread(self.width))
        with code.when(~full):
            admitted.set(live & site.at().value(self.program.mask))
        with code.when(admitted.get().any()):
            self._deposit(site.at(), state, admitted.get())

    def _deposit(self, site: Site, state: State, admitted: Value) -> None:
        for kind, part in zip(self.monoids, self.split(state), strict=True):
            taking_part = (admitted & site.holds(kind.tally.conditions)).spread(self.width)
            kind.deposit(part, taking_part, site)

    def fold_source(self, site: Site, full: Value, fused: Mapping[Expr, Pointer], group: Value) -> None:
        site.prepare(self.exprs)
        with self.vectors() as at:
            pairs = site.at(spread=self.lanes.vector(at))
            pairs.known.update({node: (row + at).load(self.width) for node, row in fused.items()})
            self.deposit(pairs, self.state(at, group), self.code.value(True, BOOL), full)

    @contextlib.contextmanager
    def sources(self, run: Run) -> Iterator[tuple[Site, dict[Expr, Pointer]]]:
        """Loop over a run's sources, each with the values of the `fused` folds for all lanes."""
        code = self.code
        if not self.fused:
            with code.loop(run.start, run.stop) as position:
                yield run.site.at({self.last: position}), {}
            return
        tiles = {node: self.allocate(node.dtype, REGISTER_ROWS, self.lane_count) for node in self.fused}
        with code.loop(run.start, run.stop, REGISTER_ROWS) as first:
            rows = [{self.last: (first + number).at_most(run.stop - 1)} for number in range(REGISTER_ROWS)]
            for node, tile in tiles.items():
                with self.vectors(self.slab) as at:
                    places = list(itertools.product(range(REGISTER_ROWS), self.lanes.slab(at, self.slab)))
                    values = inner_fold(node, [run.site.at(rows[row], lanes) for row, lanes in places])
                    for (row, lanes), value in zip(places, values, strict=True):
                        (tile + self.lane_count * row + lanes.at).store(value, self.width)
            with code.loop(0, (run.stop - first).at_most(REGISTER_ROWS)) as number:
                fused: dict[Expr, Pointer] = {node: tile + self.lane_count * number for node, tile in tiles.items()}
                yield run.site.at({self.last: first + number}), fused

    @contextlib.contextmanager
    def in_a_group(self, site: Site) -> Iterator[Value]:
        """The group at `site`, among those of the tile. The body is skipped if there is none."""
        if self.program.grouping is None:
            yield self.code.value(0, I64)
            return
        group = site.value(self.program.grouping.group) - self.first_code
        # One comparison, since a branch on each end would be mispredicted for half of the other tiles' sources.
        with self.code.when((group | (self.groups - 1 - group)) >= 0):
            yield group

    def fold_across_outputs(self, site: Site) -> None:
        with self.runs(site, self.longest_live_length(site)) as run, self.sources(run) as (source, fused):
            with self.in_a_group(source) as group:
                self.fold_source(source, run.full, fused, group)

    def fold_short_rows(self, site: Site) -> None:
        """Fold with each lane along a row of its own, so that no lanes need merging at the end of the row."""
        code = self.code
        with self.vectors() as at:
            rows, state = site.at(spread=self.lanes.vector(at)), self.state(at)
            with self.runs(rows, self.live_length(rows)) as run, code.loop(run.start, run.stop, RUN) as start:
                stop, done = (start + RUN).at_most(run.stop), code.local(False, BOOL)
                if self.batched(state)[0]:
                    with code.when(run.full):
                        self.add_batch(run.site, start, stop, state, done.set)
                with code.when(~done.get()), code.loop(start, stop) as position:
                    self.deposit(self.in_short_rows(run.site, position), state, code.value(True, BOOL), run.full)

    def in_short_rows(self, rows: Site, position: Value) -> Site:
        """The site at `position`. Also prefetches a vector's worth of later rows, as if they had no gaps."""
        assert rows.spread
        for array in self.inputs:
            if self.last in array.strides and not array.strides.keys().isdisjoint(self.program.lanes):
                ahead = array.at({**rows.index, self.last: position * self.width}).moved(_BYTES_AHEAD)
                rows.spread.last(array, ahead).prefetch()
        return rows.at({self.last: position})

    def add_batch(self, rows: Site, start: Value, stop: Value, state: State, settle: Callable[[bool], None]) -> None:
        """Hold the terms while finding the largest, raise each lane's top once, and then add them in registers."""
        code, width, (sums, counts) = self.code, self.width, self.batched(state)
        largest, counters = ([code.local(0, I64, width) for _ in tallies] for tallies in (sums, counts))
        held = []
        with code.loop(0, stop - start) as row:
            site = self.in_short_rows(rows, start + row)
            for (kind, _), size in zip(sums, largest, strict=True):
                parts = kind.parts(site.holds(kind.tally.conditions).spread(width), site)
                size.set(size.get().at_least(abs(parts[0]).bits(I64)))
                held.append([self.allocate(F64, RUN * width) for _ in parts])
                for buffer, term in zip(held[-1], parts, strict=True):
                    (buffer + row * width).store(term)
            for (count, _), counter in zip(counts, counters, strict=True):
                counter.set(counter.get() + site.holds(count.tally.conditions).to(I64))
        for (kind, part), size in zip(sums, largest, strict=True):
            kind.accumulator.make_room(part, size.get().bits(F64))
        batches = [Batch(kind.accumulator, part, one_top=False) for kind, part in sums]
        with code.loop(0, stop - start) as row:
            for batch, buffers in zip(batches, held, strict=True):
                batch.add([(buffer + row * width).load(width) for buffer in buffers])
        self.commit(batches, [(part, counter) for (_, part), counter in zip(counts, counters, strict=True)], settle)

    def commit(self, batches: list[Batch], counters: list[tuple[State, Local]], settle: Callable[[bool], None]) -> None:
        with self.code.when(functools.reduce(Value.__and__, (batch.fits() for batch in batches)), likely=True):
            for batch in batches:
                batch.commit()
            for part, counter in counters:
                part[0] += counter.get()
            settle(True)

    def fold_along_sources(self, site: Site) -> None:
        """Fold with the lanes along the sources.

        Each output in turn gets a vector of states for each group, one state in each lane. Those vectors are then
        transposed and merged, which gives one vector of states whose lanes are the outputs.
        """
        code, width = self.code, self.width
        size = self.words * width
        own, transposed = self.allocate(I64, self.most_groups, size), self.allocate(I64, self.most_groups, size * width)
        with self.vectors() as at:
            with code.loop(0, self.groups * width) as part:
                self.clear(self.split(State(transposed + part * size, width)))
            with code.loop(0, (self.lanes.count - at).at_most(width)) as lane:
                output = site.at(self.lanes.index(at + lane))
                output.prepare(self.exprs)
                self.fetch_row_start(site.at(self.lanes.index((at + lane + 1).at_most(self.lanes.count - 1))))
                with code.loop(0, self.groups) as group:
                    self.clear(self.split(State(own + group * size, width)))
                with self.runs(output, self.live_length(output)) as run, self.in_a_group(run.site) as group:
                    run.site.prepare(self.exprs)
                    self.fold_row(run, State(own + group * size, width))
                with code.loop(0, self.groups) as group, code.loop(0, self.words) as word:
                    words = State(own + group * size, width).word(word)
                    for part_number in range(width):
                        transposed[(group * width + part_number) * size + word * width + lane] = words[part_number]
            with code.loop(0, self.groups) as group, code.loop(0, width) as part:
                self.merge(self.split(self.state(at, group)), State(transposed + (group * width + part) * size, width))

    def fetch_row_start(self, site: Site) -> None:
        """Prefetch the start of a row. Prefetching ahead within a row misses it, and it is most of a short row."""
        for array in self.inputs:
            if self.last in array.strides and not array.strides.keys().isdisjoint(self.program.lanes):
                with self.code.loop(0, 2048, 64) as offset:
                    array.at(site.index).moved(offset).prefetch()

    def fold_line(self, run: Run, start: Value, stop: Value, state: State) -> None:
        with self.code.loop(start, stop, self.width) as position:
            line = Line(self.last, position, stop, self.width)
            self.deposit(run.site.at(spread=line), state, line.live, run.full)

    def batched(self, state: State) -> tuple[list[tuple[RealSum, State]], list[tuple[PairCount, State]]]:
        """The sums with no scores and the counts, if there is no other tally."""
        parts = list(zip(self.monoids, self.split(state), strict=True))
        sums = [(kind, part) for kind, part in parts if isinstance(kind, RealSum) and kind.tally.score is None]
        counts = [(kind, part) for kind, part in parts if isinstance(kind, PairCount)]
        return (sums, counts) if len(sums) + len(counts) == len(parts) else ([], [])

    def fold_row(self, run: Run, state: State) -> None:
        """Add counts, and sums with no scores, in batches. A batch with too large a term is redone term by term."""
        code, (sums, counts) = self.code, self.batched(state)
        if not sums:
            self.fold_line(run, run.start, run.stop, state)
            return
        start = code.local(run.start)
        with code.loop_while(lambda: start.get() < run.stop):
            # No term fits under the top of an empty state, so one vector is deposited alone first, to set the top.
            is_empty = sums[0][1].word(TOP).load().equals(NO_TOP) & start.get().equals(run.start)
            whole_vectors = ((run.stop - start.get()) & -self.width).at_most(is_empty.select(self.width, _BATCH, I64))
            stop = whole_vectors.equals(0).select(run.stop, start.get() + whole_vectors)
            done = code.local(False, BOOL)
            with code.when(run.full & ~is_empty & (whole_vectors > 0)):
                batches = [Batch(kind.accumulator, part, one_top=True) for kind, part in sums]
                counters = [code.local(0, I64, self.width) for _ in counts]
                with code.loop(start.get(), stop, self.width) as position:
                    site = run.site.at(spread=Line(self.last, position, stop, self.width, whole=True))
                    for (kind, _), batch in zip(sums, batches, strict=True):
                        batch.add(kind.parts(site.holds(kind.tally.conditions).spread(self.width), site))
                    for (count, _), counter in zip(counts, counters, strict=True):
                        counter.set(counter.get() + site.holds(count.tally.conditions).to(I64))
                self.commit(batches, [(part, n) for (_, part), n in zip(counts, counters, strict=True)], done.set)
            with code.when(~done.get()):
                self.fold_line(run, start.get(), stop, state)
                for kind, part in sums:
                    kind.accumulator.level_lanes(part)
            start.set(stop)
