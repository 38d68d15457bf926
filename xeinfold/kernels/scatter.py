"""The scatter kernel: vectors compute the pairs' groups and terms, and each term then goes into its own state."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from llvmlite import ir as ll

from ..ir import BOOL, I64, TRUE
from ..tiling.strategies.scatter import Scatter
from ..tuning import MOST_LANES
from .accumulator import State
from .code import Local, Pointer, Value
from .expressions import Site
from .registers import Registers
from .stream import StreamKernel
from .strided import Line, Strided, TilePositions

_SOURCES_AHEAD = 512  # that are prefetched along a long row
_ROWS_AHEAD = 4  # of sources if they are short, or of outputs


class ScatterKernel(StreamKernel):
    """States are scalars, so `width` is 1. Each output has one for each group, and a last one for pairs in no group."""

    program: Scatter

    def __init__(self, program: Scatter, module: ll.Module, name: str, registers: Registers) -> None:
        super().__init__(program, module, name, replace(registers, size=I64.itemsize))
        assert program.grouping is not None
        self.group, self.pair_width = program.grouping.group, registers.lanes(I64) * program.vectors_at_once
        self.exprs.append(self.group)
        # A batch of pairs is held between the two steps: the state of each, whether each tally takes it, and its terms.
        self._places = self.allocate(I64, MOST_LANES)
        self._admitted = self.allocate(BOOL, MOST_LANES)
        self._taken = {tally.conditions: self.allocate(BOOL, MOST_LANES) for tally in program.tallies}
        terms = dict.fromkeys(x for tally in program.tallies for x in (*tally.operands, tally.score) if x is not None)
        self._terms = {term: self.allocate(term.dtype, MOST_LANES) for term in terms}

    def states_per_lane(self) -> Value:
        return self.most_groups + 1

    def _place(self, lane: Value, group: Value | int) -> Value:
        return (lane * (self.most_groups + 1) + group) * self.words

    def state(self, at: Value, group: Value | int = 0) -> State:
        return State(self.states + self._place(at, group), 1)

    def on_vector_load(self, array: Strided, address: Pointer) -> None:
        if self.last in array.strides:
            ahead = self._bytes_ahead(array)
            for line in range(0, self.pair_width * address.dtype.itemsize, 64):
                address.moved(ahead - line).prefetch()

    def _bytes_ahead(self, array: Strided) -> Value:
        with self.code.at_entry():
            step, outer = array.strides[self.last], [a for a in self.program.sources[:-1] if a in array.strides]
            if not self.program.along_sources:
                return step * _ROWS_AHEAD
            if not outer:
                return step * _SOURCES_AHEAD
            is_short = self.sizes[self.last] < _SOURCES_AHEAD
            return is_short.select(array.strides[outer[-1]] * _ROWS_AHEAD, step * _SOURCES_AHEAD)

    def fold_sources(self, site: Site) -> None:
        with self.vectors() as lane:
            self.clear(self.split(self.state(lane, self.groups)))
        if self.program.along_sources:
            self._fold_each_output(site)
        else:
            self._fold_each_source(site)

    def _fold_each_output(self, site: Site) -> None:
        code, width = self.code, self.pair_width
        with self.vectors() as lane:
            output = site.at(self.lanes.index(lane))
            output.prepare(self.exprs)
            with self.runs(output, self.live_length(output)) as run:
                run.site.prepare(self.exprs)
                with code.loop(run.start, run.stop, MOST_LANES) as start, self._batch(site) as held:
                    stop = (start + MOST_LANES).at_most(run.stop)
                    with code.loop(start, stop, width) as position:
                        line = Line(self.last, position, stop, width)
                        self._hold(run.site.at(spread=line), lane, line.live, run.full, held)

    def _fold_each_source(self, site: Site) -> None:
        code, width = self.code, self.pair_width
        lanes = TilePositions(code, self.program.lanes, self.inputs, MOST_LANES, width, self.allocate)
        lanes.fill(self.starts, self.stops, padding=width - 1)
        with self.runs(site, self.longest_live_length(site)) as run, code.loop(run.start, run.stop) as position:
            source = run.site.at({self.last: position})
            source.prepare(self.exprs)
            with self._batch(site) as held, code.loop(0, lanes.count, width) as at:
                live = code.first_lanes(lanes.count - at, width)
                self._hold(source.at(spread=lanes.vector(at)), at + code.iota(width), live, run.full, held)

    def _hold(self, pairs: Site, lane: Value, live: Value, full: Value, held: Local) -> None:
        """Add a vector of pairs to the batch, unless none of them is in a group."""
        code, width = self.code, self.pair_width
        group = pairs.value(self.group) - self.first_code
        admitted = code.local(live & (group >= 0) & (group < self.groups))
        if self.program.mask != TRUE:
            with code.when(~full):
                admitted.set(admitted.get() & pairs.at().value(self.program.mask))
        with code.when(admitted.get().any()):
            at = held.get()
            (self._places + at).store(self._place(lane, admitted.get().select(group, self.groups)))
            if self.program.sifts:
                (self._admitted + at).store(admitted.get())
            for conditions, taken in self._taken.items():
                (taken + at).store(admitted.get() & pairs.holds(conditions))
            for term, values in self._terms.items():
                (values + at).store(pairs.value(term), width)
            held.set(at + width)

    @contextlib.contextmanager
    def _to_deposit(self, held: Value) -> Iterator[Value]:
        """Loop over the numbers of the pairs that are held or, if it sifts them, of those in the tile's groups."""
        code = self.code
        if not self.program.sifts:
            with code.loop(0, held) as number:
                yield number
            return
        numbers, count = self.allocate(I64, MOST_LANES), code.local(0)
        with code.loop(0, held) as number:
            numbers[count.get()] = number
            count.set(count.get() + self._admitted[number].to(I64))
        with code.loop(0, count.get()) as place:
            yield numbers[place]

    @contextlib.contextmanager
    def _batch(self, site: Site) -> Iterator[Local]:
        """Yields the count of the pairs that are held, and afterwards deposits them one by one."""
        held = self.code.local(0)
        yield held
        with self._to_deposit(held.get()) as number:
            pair, state = site.at(), State(self.states + self._places[number], 1)
            pair.known.update({term: values[number] for term, values in self._terms.items()})
            taken = {conditions: flags[number] for conditions, flags in self._taken.items()}
            for kind, part in zip(self.monoids, self.split(state), strict=True):
                kind.deposit(part, taken[kind.tally.conditions], pair)
