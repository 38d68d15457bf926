"""The stream kernel: each term goes straight into its monoid's state, so the order of the sources changes nothing.

It runs any fold. Vectors run across outputs, or along the last source axis where that is the contiguous one.
"""

from __future__ import annotations

import functools

from llvmlite import ir as ll

from .. import ir
from ..ir import BOOL, I64, TRUE
from ..tiling.program import Program
from .accumulator import NO_TOP, TOP, Batch, State
from .code import Pointer, Value
from .expressions import Site
from .monoids import PairCount, RealSum
from .skeleton import Kernel, Run
from .strided import Line, Strided

_STEPS_AHEAD = 16
_BATCH = 512  # sources


class StreamKernel(Kernel):
    def __init__(self, program: Program, module: ll.Module, name: str, register_bytes: int) -> None:
        super().__init__(program, module, name)
        self.width = self.slab = register_bytes // 8 if program.lanes or program.along_sources else 1
        self.exprs = [program.mask, *ir.exprs_in(program.tallies)]
        self.lane_count = self.volume(program.lanes, self.extents, step=self.slab)
        groups = self.volume([] if program.grouping is None else [program.grouping.axis], self.sizes)
        self.groups, self._states = groups, self.allocate(I64, groups, self.lane_count, self.words)

    def on_vector_load(self, array: Strided, address: Pointer) -> None:
        if self.last in array.strides:
            steps = _STEPS_AHEAD * (4 * self.width if self.program.along_sources else 1)
            address.moved(array.strides[self.last] * steps).prefetch()

    def state(self, at: Value, group: Value | int = 0) -> State:
        return State(self._states + (self.lane_count * group + at) * self.words, self.width)

    def fold_tile(self, site: Site) -> None:
        program, code = self.program, self.code

        def outputs(at: Value, group: Value) -> Site:
            index = {} if program.grouping is None else {program.grouping.axis: group}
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

    def fold_source(self, site: Site, full: Value, group: Value | int = 0) -> None:
        site.prepare(self.exprs)
        with self.vectors() as at:
            self.deposit(
                site.at(spread=self.lanes.vector(at)), self.state(at, group), self.code.value(True, BOOL), full
            )

    def fold_across_outputs(self, site: Site) -> None:
        code, program = self.code, self.program
        with self.runs(site, self.longest_live_length(site)) as run, code.loop(run.start, run.stop) as position:
            source = run.site.at({self.last: position})
            if program.grouping is None:
                self.fold_source(source, run.full)
            else:
                group = source.value(program.grouping.group) - self.header["origin"]
                with code.when((group >= 0) & (group < self.groups)):
                    self.fold_source(source, run.full, group)

    def fold_along_sources(self, site: Site) -> None:
        """Fold with the lanes along the sources.

        Each output in turn gets a vector of states, one in each lane. Those vectors are then transposed and merged,
        which gives one vector of states whose lanes are the outputs.
        """
        code, width = self.code, self.width
        size = self.words * width
        own, transposed = State(self.allocate(I64, size), width), self.allocate(I64, size * width)
        with self.vectors() as at:
            with code.loop(0, width) as part:
                self.clear(self.split(State(transposed + part * size, width)))
            with code.loop(0, (self.lanes.count - at).at_most(width)) as lane:
                output = site.at(self.lanes.index(at + lane))
                output.prepare(self.exprs)
                self.fetch_row_start(site.at(self.lanes.index((at + lane + 1).at_most(self.lanes.count - 1))))
                self.clear(self.split(own))
                with self.runs(output, self.live_length(output)) as run:
                    run.site.prepare(self.exprs)
                    self.fold_row(run, own)
                with code.loop(0, self.words) as word:
                    for part_number in range(width):
                        transposed[part_number * size + word * width + lane] = own.word(word)[part_number]
            with code.loop(0, width) as part:
                self.merge(self.split(self.state(at)), State(transposed + part * size, width))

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

    def fold_row(self, run: Run, state: State) -> None:
        """Add counts, and sums with no scores, in batches. A batch with too large a term is redone term by term."""
        code, parts = self.code, list(zip(self.monoids, self.split(state), strict=True))
        sums = [(kind, part) for kind, part in parts if isinstance(kind, RealSum) and kind.tally.score is None]
        counts = [(kind, part) for kind, part in parts if isinstance(kind, PairCount)]
        if not sums or len(sums) + len(counts) < len(parts):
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
                batches = [Batch(kind.accumulator, part) for kind, part in sums]
                counters = [code.local(0, I64, self.width) for _ in counts]
                with code.loop(start.get(), stop, self.width) as position:
                    site = run.site.at(spread=Line(self.last, position, stop, self.width, whole=True))
                    for (kind, _), batch in zip(sums, batches, strict=True):
                        batch.add(kind.parts(site.holds(kind.tally.conditions).spread(self.width), site))
                    for (count, _), counter in zip(counts, counters, strict=True):
                        counter.set(counter.get() + site.holds(count.tally.conditions).to(I64))
                with code.when(functools.reduce(Value.__and__, (batch.fits() for batch in batches)), likely=True):
                    for batch in batches:
                        batch.commit()
                    for (_, part), counter in zip(counts, counters, strict=True):
                        part[0] += counter.get()
                    done.set(True)
            with code.when(~done.get()):
                self.fold_line(run, start.get(), stop, state)
                for kind, part in sums:
                    kind.accumulator.level_lanes(part)
            start.set(stop)
