"""What every kernel shares: its arguments, the loop over tiles, the loop over planned sources, and its outputs.

A kernel is `int64 kernel(int64 *frame, void *scratch, int64 first_tile, int64 end_tile)`. With no scratch it returns
how many bytes it needs. Otherwise it returns 1 if an integer sum overflowed, and 0 if not.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
from llvmlite import ir as ll

from .. import ir
from ..arrays import DType
from ..ir import BOOL, I64, Axis, Expr
from ..rounding import BIN, NOISE_BITS, VARIANCE_DIGITS
from ..stages import Total
from ..tiling.program import Program
from ..tuning import MOST_LANES
from .accumulator import Accumulator, Scaled, State
from .code import ADDRESS, I8, Code, Local, Pointer, Value
from .expressions import Inputs, Site
from .frame import HEADER, RANK, WORD
from .monoids import IntegerSum, RealSum, monoid
from .strided import Line, Places, Stretch, Strided, TilePositions

_ALIGNMENT = 64
_STEPS_UNASKED = 4096


@dataclass(frozen=True)
class Run:
    """Sources `start` to `stop` along the last axis, at `site` along the others."""

    site: Site
    start: Value
    stop: Value
    full: Value
    cell: Value


class Kernel:
    width: int  # lanes in a vector
    slab: int  # lanes in a slab; `computed_ahead` stores the values of a slab side by side
    lane_count: Value  # the most lanes in a tile, in whole slabs

    def __init__(self, program: Program, module: ll.Module, name: str) -> None:
        self.program = program
        signature = ll.FunctionType(ll.IntType(64), [ADDRESS, ADDRESS, ll.IntType(64), ll.IntType(64)])
        self.code = code = Code(ll.Function(module, signature, name))
        self._scratch, self._used = Pointer(code, code.function.args[1], I8), Local(code.value(0, I64), from_entry=True)
        self.overflowed = code.local(False, BOOL)
        self.monoids = [monoid(tally) for tally in program.tallies]
        self.first_words = [0, *itertools.accumulate(m.words for m in self.monoids)]
        self.words = self.first_words[-1]
        self.last = program.sources[-1]
        with code.at_entry():
            self._frame = Pointer(code, code.function.args[0], I64)
            self._read_frame()
            self.root = Site(Inputs(code, self.inputs, self.sizes, self.allocate, self.on_vector_load))
            for variable in program.inputs:
                if not variable.dims:
                    self.root.value(variable)

    def _read_frame(self) -> None:
        """The counterpart of `frame.pack`."""
        program, code = self.program, self.code
        entries = (self._frame[n] for n in itertools.count())

        def array(dims: Sequence[Axis], dtype: DType, is_ramp: bool = False) -> Strided:
            return Strided(code.pointer(next(entries), dtype), {axis: next(entries) for axis in dims}, is_ramp)

        self.header = {name: next(entries) for name in HEADER}
        self.sizes = {axis: next(entries) for axis in (*program.outputs, *program.sources, *program.inner_axes)}
        self.extents = {axis: next(entries) for axis in program.outputs}
        self._plan_strides = {axis: next(entries) for axis in program.outputs}
        self.inputs = [array(variable.dims, variable.dtype, variable in program.ramps) for variable in program.inputs]
        self.results = [array((*program.outputs, *[RANK] * bool(r.ranks)), r.expr.dtype) for r in program.results]
        self.exported = array((WORD, *program.state_axes), I64)

    def goes_on(self) -> Value:
        """False once the call is cancelled."""
        return self._frame[HEADER.index("cancelled")].equals(0)

    def table(self, name: str) -> Pointer:
        return self.code.pointer(self.header[name], I64)

    def allocate(self, dtype: DType, *shape: Value | int) -> Pointer:
        """Scratch memory, of a shape that is known on entry."""
        with self.code.at_entry():
            start = self._used.get()
            self._used.set((start + math.prod(shape, start=dtype.itemsize)).rounded_up(_ALIGNMENT))
            return self._scratch.moved(start).of(dtype)

    def volume(self, axes: Iterable[Axis], lengths: Mapping[Axis, Value], step: int = 1) -> Value:
        """The product of `lengths` along `axes`, rounded up to `step`; computed on entry."""
        with self.code.at_entry():
            total = self.code.value(1, I64)
            for axis in axes:
                total = total * lengths[axis]
            return total.rounded_up(step)

    def box(self, axes: Sequence[Axis], capacity: int) -> TilePositions:
        return TilePositions(
            self.code, axes, [*self.inputs, *self.results, self.exported], capacity, self.width, self.allocate
        )

    def write(self) -> None:
        code, program = self.code, self.program
        with code.when(self._scratch.as_number().equals(0)):
            code.builder.ret(self._used.get().ll)
        self.lanes = self.box(program.lanes, MOST_LANES)
        first, end = (Value(code, arg, I64, 1) for arg in code.function.args[2:])
        with code.loop(first, end) as tile:
            self.starts, self.stops, self._plan_tile = dict[Axis, Value](), dict[Axis, Value](), code.value(0, I64)
            # Tiles that are neighbours along the lanes' axes share most of their sources, so they are numbered
            # consecutively.
            for axis in sorted(program.outputs, key=lambda axis: axis in program.lanes)[::-1]:
                extent = self.extents[axis]
                count = (self.sizes[axis] + extent - 1) // extent
                place, tile = tile % count, tile // count
                self.starts[axis] = place * extent
                self.stops[axis] = (place * extent + extent).at_most(self.sizes[axis])
                self._plan_tile = self._plan_tile + place * self._plan_strides[axis]
            self.lanes.fill(self.starts, self.stops, padding=self.slab - 1)
            spanned = {*program.lanes, *program.columns, program.whole_in_a_tile}
            self.fold_tile(self.root.at({axis: self.starts[axis] for axis in program.outputs if axis not in spanned}))
        code.builder.ret(self.overflowed.get().to(I64).ll)

    def fold_tile(self, site: Site) -> None:
        raise NotImplementedError

    def on_vector_load(self, array: Strided, address: Pointer) -> None:
        """Called for each vector load, so that a subclass can prefetch what the loop will read later."""
        raise NotImplementedError

    def vectors(self, step: int | None = None) -> contextlib.AbstractContextManager[Value]:
        return self.code.loop(0, self.lanes.count, step or self.width)

    def computed_ahead(self, site: Site, exprs: Iterable[Expr]) -> Site:
        """Store, once for each tile, the largest parts of `exprs` that vary across lanes but read no source."""
        program = self.program
        tables = set(program.inner_axes).difference(program.feature_axes)  # Only one entry of each is read.
        varying = {*program.sources, *program.columns, program.whole_in_a_tile, *tables}
        found = ir.largest_parts(exprs, lambda e: e.axes.isdisjoint(varying) and not e.axes.isdisjoint(program.lanes))
        return site.storing({expr: self._store_across_lanes(site, expr) for expr in found})

    def _store_across_lanes(self, site: Site, expr: Expr) -> Callable[[Site], Value]:
        code = self.code
        inner = [axis for axis in self.program.inner_axes if axis in expr.axes]
        rows = self.volume(inner, self.sizes)
        buffer = self.allocate(expr.dtype, rows, self.lane_count)

        def slot(place: Site) -> Pointer:
            assert isinstance(place.spread, Stretch)
            row = code.value(0, I64)
            for axis in inner:
                row = row * self.sizes[axis] + place.index[axis]
            slab, within = place.spread.slab_and_lane(self.slab)
            return buffer + (slab * rows + within) + row * self.slab

        with code.loop(0, self.lanes.count.rounded_up(self.slab), self.width) as at, ExitStack() as loops:
            index = {axis: loops.enter_context(code.loop(0, self.sizes[axis])) for axis in inner}
            place = site.at(index, self.lanes.vector(at))
            slot(place).store(place.value(expr), self.width)
        return lambda place: slot(place).load(self.width)

    def live_length(self, site: Site) -> Value:
        """Where the sources end for every lane of `site`: a binary search for the ragged length."""
        code, limit = self.code, self.program.limit
        if limit is None:
            return self.sizes[self.last]
        low, high = code.local(0), code.local(self.sizes[self.last])
        with code.loop_while(lambda: low.get() < high.get()):
            middle = (low.get() + high.get()) >> 1
            live = site.at({self.last: middle}).value(limit).any()
            low.set(live.select(middle + 1, low.get()))
            high.set(live.select(high.get(), middle))
        return low.get()

    def longest_live_length(self, site: Site) -> Value:
        if self.program.limit is None or self.program.limit.axes.isdisjoint(self.program.lanes):
            return self.live_length(site)
        longest = self.code.local(0)
        with self.vectors() as at:
            longest.set(longest.get().at_least(self.live_length(site.at(spread=self.lanes.vector(at)))))
        return longest.get()

    @contextlib.contextmanager
    def uncancelled(self, start: Value, stop: Value) -> Iterator[Value]:
        """A loop that asks now and then whether the call is cancelled, and then skips the rest."""
        code = self.code
        with code.loop(start, stop, _STEPS_UNASKED) as first:
            with code.when(self.goes_on()):
                with code.loop(first, (first + _STEPS_UNASKED).at_most(stop)) as position:
                    yield position

    @contextlib.contextmanager
    def runs(self, site: Site, length: Value) -> Iterator[Run]:
        """Loop over the cells that the plan lists for this tile."""
        code, offsets, edges = self.code, self.table("offsets"), self.table("edges")
        with code.loop(offsets[self._plan_tile], offsets[self._plan_tile + 1]) as number:
            segment = self.table("segments") + number * 3
            with code.loop(segment[0], segment[1]) as cell:
                index, place = {}, cell
                if len(self.program.sources) > 1:
                    row, place = cell // self.header["cells_in_row"], cell % self.header["cells_in_row"]
                    if self.program.rows_take_turns:
                        rows = self.volume(self.program.sources[:-1], self.sizes)
                        row, place = cell % rows, cell // rows
                    for axis in reversed(self.program.sources[1:-1]):
                        index[axis], row = row % self.sizes[axis], row // self.sizes[axis]
                    index[self.program.sources[0]] = row
                start, stop = edges[place], edges[place + 1].at_most(length)
                with code.when((start < stop) & self.goes_on()):
                    yield Run(site.at(index), start, stop, segment[2].differs(0), cell)

    def split(self, state: State) -> list[State]:
        return [state.after(word) for word in self.first_words[:-1]]

    def clear(self, states: Sequence[State]) -> None:
        for kind, state in zip(self.monoids, states, strict=True):
            kind.clear(state)

    def carry_in(self, site: Site, merge: Callable[[State], None]) -> None:
        """Pass `merge` the states that earlier tasks left for the targets at `site`."""
        code = self.code
        assert site.spread
        spare = State(self.allocate(I64, self.words * self.width), self.width)
        with code.loop(0, self.header["carried_count"]) as number:
            address = code.pointer(self.table("carried")[number], I64)
            with code.loop(0, self.words) as word:
                spare[word] = site.spread.load(self.exported, self.exported.at({**site.index, WORD: word}, address))
            merge(spare)

    def merge(self, states: Sequence[State], other: State) -> None:
        for kind, state, part in zip(self.monoids, states, self.split(other), strict=True):
            kind.merge(state, part)

    def export(self, site: Site, states: Sequence[State]) -> None:
        assert isinstance(site.spread, Stretch)
        with self.code.when(self.header["exports"].differs(0)):
            for kind, state, first in zip(self.monoids, states, self.first_words, strict=False):
                with self.code.loop(0, kind.words) as word:
                    site.spread.store(self.exported, self.exported.at({**site.index, WORD: word + first}), state[word])

    def finish_states(self, site: Site, states: Sequence[State]) -> None:
        with self.code.when(self.header["finishes"].differs(0)):
            self.finish(site, ExactTotals(self, states))

    def finish(self, site: Site, totals: Totals) -> None:
        """Write the results for the targets at `site`."""
        for result, array in zip(self.program.results, self.results, strict=True):
            with ExitStack() as loops:
                rank = loops.enter_context(self.code.loop(0, result.ranks)) if result.ranks else self.code.value(0, I64)
                place = replace(site.at({RANK: rank}), totals=totals.read)
                assert isinstance(place.spread, Stretch | Line | Places)
                place.spread.store(array, array.at(place.index), canonical(place.value(result.expr)))
            if result.ranks:
                totals.forget()


def canonical(value: Value) -> Value:
    """One NaN and one zero."""
    return value.is_nan().select(np.nan, value + 0.0) if value.dtype.kind == "f" else value


class Totals:
    """Readings of the tallies at one site."""

    def __init__(self) -> None:
        self._scaled: dict[int, Scaled] = {}

    def forget(self) -> None:
        self._scaled.clear()

    def scaled(self, number: int) -> Scaled:
        if number not in self._scaled:
            self._scaled[number] = self.compute(number)
        return self._scaled[number]

    def compute(self, number: int) -> Scaled:
        raise NotImplementedError

    def read(self, node: Total, site: Site) -> Value:
        first = self.scaled(node.tallies[0])
        if node.reading == "ratio":
            return first.ratio(self.scaled(node.tallies[1]))
        if node.reading == "log":
            return first.log()
        if node.reading == "log_error":
            return first.log_error()
        if node.reading == "seen":
            return ~first.high.is_nan()
        if node.reading == "nonzero":
            return first.high.differs(0)
        assert node.reading == "value", node.reading
        return first.value().to(node.dtype)


class ExactTotals(Totals):
    def __init__(self, kernel: Kernel, states: Sequence[State] | Mapping[int, State]) -> None:
        super().__init__()
        self.kernel, self.states = kernel, states

    def compute(self, number: int) -> Scaled:
        return self.kernel.monoids[number].scaled(self.states[number])

    def read(self, node: Total, site: Site) -> Value:
        kernel = self.kernel
        kind, state = kernel.monoids[node.tallies[0]], self.states[node.tallies[0]]
        if node.reading == "words":
            return state[site.index[RANK]]
        if node.reading == "seen":
            return kind.seen(state, site.index[RANK])
        if node.reading in ("value", "wrapped"):
            if isinstance(kind, IntegerSum) and node.reading == "value":
                kernel.overflowed.set(kernel.overflowed.get() | kind.overflows(state).any())
            return kind.value(state, site.index[RANK], node.dtype)
        return self._variance(node, site) if node.reading == "variance" else super().read(node, site)

    def _variance(self, node: Total, site: Site) -> Value:
        kernel, (total, *moments) = self.kernel, node.tallies
        weight, is_weighted = self.scaled(total), isinstance(kernel.monoids[total], RealSum)
        wide = Accumulator(kernel.monoids[moments[0]].tally.digits + (0 if is_weighted else VARIANCE_DIGITS))
        copies = [State(kernel.allocate(I64, wide.words * kernel.width), kernel.width) for _ in moments]
        for copy, number in zip(copies, moments, strict=True):
            wide.widen(copy, Accumulator(kernel.monoids[number].tally.digits), self.states[number])
        squares = wide.central_moment(weight, copies[:-1], copies[-1])
        if is_weighted:  # Light terms lose their last bits, so even the squares of a constant do not quite cancel.
            is_noise = abs(squares.ratio(self.scaled(moments[-1]))) < 2.0 ** (NOISE_BITS - BIN * (wide.digits - 1))
            assert squares.low is not None
            squares = replace(squares, high=is_noise.select(0, squares.high), low=is_noise.select(0, squares.low))
        if not node.args:
            return squares.ratio(weight)
        freedom = weight.high - site.value(node.args[0])
        return (freedom > 0).select(squares.ratio(Scaled(freedom)), np.nan)
