"""The product kernel: a tile of weights, computed once, times many columns of values, in a register block.

Lanes run across targets. A run of up to 64 sources is added in the data's type, the runs of a leaf in float64, and
leaves go into the monoids. The fast product multiplies refused pairs by 0; where that shows (a sum that is not finite),
a careful product masks by select, and has the same bits wherever both are right.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from llvmlite import ir as ll

from .. import ir
from ..ir import BOOL, F32, F64, I64, TRUE, Expr, Pipeline
from ..plan.program import COLUMNS, MOST_LANES, RUN, Program, Side, Split
from . import elementary
from .accumulator import Scaled, State
from .arrays import Array, Line, ReadAhead
from .code import I32, Pointer, Value
from .expressions import Site, inner_fold
from .skeleton import Kernel, Run, Totals

BLOCK = 6  # columns or sources in a register block
_LAST_BLOCK = 4
_PADDING = 16  # at least a vector; it also keeps the rows of a tile off the same cache sets


@dataclass(frozen=True)
class Span:
    """The slab of lanes from `at`, and the part of the run, from `first` to `end`, that any of them admits."""

    run: Run
    at: Value
    first: Value
    end: Value


class Weights:
    """A tile of weights for one slab, by source and lane, shared by the tallies that weigh alike.

    A refused pair has the score −inf, or with no score the weight −0; for extremes, NaN.
    """

    def __init__(self, kernel: ProductKernel, split: Split) -> None:
        self.kernel, self.side, self.split = kernel, split.weights, split
        self.dtype, self.size = kernel.program.dtype, (RUN + BLOCK) * kernel.slab
        self.tile = kernel.allocate(self.dtype, self.size)
        score = split.weights.score or split.values.score
        self.scored = score is not None
        if score is not None:
            self.scores = kernel.allocate(score.dtype, self.size)
            self.factors = kernel.allocate(self.dtype, self.size) if self.side.value is not None else None
            self.peaks, self.peaks_before = (kernel.allocate(score.dtype, MOST_LANES) for _ in range(2))
            self.rescale = kernel.allocate(F64, MOST_LANES)

    def compute(self, span: Span, produced: dict[Expr, Pointer]) -> None:
        kernel, code = self.kernel, self.kernel.code
        with code.loop(0, kernel.slab, kernel.width) as within:
            at = span.at + within
            first = kernel.firsts[at].at_most(span.end)
            end = kernel.ends[at].at_least(first)
            for start, stop in (span.first, first), (end, span.end):
                with code.loop(start, stop) as row:
                    self._store(row * kernel.slab + within, code.value(False, BOOL), None, None)
            lanes = span.run.site.at(spread=kernel.lanes.vector(at))
            peak = code.local((self.peaks + at).load(kernel.width)) if self.scored else None
            with code.loop(first, end) as row:
                place = row * kernel.slab + within
                site = lanes.at({kernel.last: span.run.start + row})
                site.known.update({node: (tile + place).load(kernel.width) for node, tile in produced.items()})
                admitted = kernel.admitted(span.run, at, row) & site.holds(self.side.conditions)
                value, score = (None if x is None else site.value(x) for x in (self.side.value, self.side.score))
                if (score := self._store(place, admitted, value, score)) is not None and peak is not None:
                    peak.set(peak.get().at_least(score))
            if peak is not None:
                before = (self.peaks + at).load(kernel.width)
                (self.peaks_before + at).store(before)
                (self.peaks + at).store(peak.get())
                (self.rescale + at).store(rescaling(before, peak.get()))
        if self.scored and self.split.values.score is None:
            shift = finite_peak((self.peaks + span.at).load(kernel.slab))
            with code.loop(span.first, span.end) as row:
                weight = self.weight(row, (self.scores + row * kernel.slab).load(kernel.slab) - shift)
                (self.tile + row * kernel.slab).store(weight)

    def _store(self, place: Value, admitted: Value, value: Value | None, score: Value | None) -> Value | None:
        code, width, split = self.kernel.code, self.kernel.width, self.split
        value = code.value(1 if split.times == "multiply" else 0, self.dtype) if value is None else value
        if not self.scored:
            refused = -0.0 if split.plus == "sum" else np.nan
            (self.tile + place).store(admitted.select(value + 0.0, refused), width)
            return None
        score = code.value(0, self.scores.dtype) if score is None else score
        if split.skip_nan:
            admitted = admitted & (score > -np.inf)
        score = admitted.select(score, -np.inf).spread(width)
        (self.scores + place).store(score)
        if self.factors is not None:
            (self.factors + place).store(score.differs(-np.inf).select(value, 0), width)
        return score

    def factor(self, row: Value) -> Value:
        slab = self.kernel.slab
        return self.kernel.code.value(1, self.dtype) if self.factors is None else (self.factors + row * slab).load(slab)

    def weight(self, row: Value, relative_score: Value) -> Value:
        weight = elementary.decay(relative_score.to(self.dtype))
        return weight if self.factors is None else weight * self.factor(row)


def finite_peak(peak: Value) -> Value:
    return peak.equals(-np.inf).select(0, peak)


def rescaling(before: Value, after: Value) -> Value:
    """What brings a sum from one peak to a higher one."""
    return before.equals(-np.inf).select(1, elementary.decay(before.to(F64) - after.to(F64)))


class Product:
    """One tally: its values, packed for a run, and its sums for a leaf, by slab, column and lane."""

    def __init__(self, kernel: ProductKernel, split: Split, weights: Weights) -> None:
        self.kernel, self.split, self.weights, self.side = kernel, split, weights, split.values
        program = kernel.program
        self.wide = not ir.axes_of(ir.exprs_in(self.side)).isdisjoint(program.columns)
        self.block = BLOCK if self.wide else 1
        self.capacity = kernel.volume(program.columns if self.wide else [], kernel.extents, step=self.block)
        self.sums = kernel.allocate(F64, self.capacity, kernel.lane_count)
        self.is_plain = self.side == Side((), None, None)
        self.packed = kernel.allocate(program.dtype, (COLUMNS + _PADDING if self.wide else 1) * (RUN + _PADDING))
        self.by_column = program.along_sources or not self.wide
        # The peak of a pair that a column lacks must not make that column's weights underflow.
        self.own_peaks = None
        if weights.scored and (self.side.conditions or self.side.score is not None):
            self.own_peaks = kernel.allocate(weights.peaks.dtype, self.capacity, kernel.lane_count)

    @property
    def columns(self) -> Value:
        return self.kernel.columns.count if self.wide else self.kernel.code.value(1, I64)

    def slot(self, buffer: Pointer, at: Value, column: Value | int) -> Pointer:
        slab = self.kernel.slab
        return buffer + ((at & -slab) * self.capacity + (at & (slab - 1))) + (column * slab if self.wide else 0)

    def packed_at(self, row: Value, column: Value) -> Pointer:
        return self.packed + (
            column * (RUN + _PADDING) + row if self.by_column else row * (COLUMNS + _PADDING) + column
        )

    def clear(self) -> None:
        kernel, code = self.kernel, self.kernel.code
        with kernel.vectors(kernel.slab) as at, code.loop(0, self.columns.rounded_up(self.block)) as column:
            self.slot(self.sums, at, column).store(0 if self.split.plus == "sum" else np.nan, kernel.slab)
            if self.own_peaks is not None:
                self.slot(self.own_peaks, at, column).store(-np.inf, kernel.slab)

    def clear_padding(self) -> None:
        """Columns that only fill up the last block must be finite."""
        code = self.kernel.code
        with code.loop(self.columns, self.columns.rounded_up(self.block)) as column, code.loop(0, RUN) as row:
            self.packed_at(row, column).store(0)

    def value(self, site: Site) -> Value:
        unit = 1 if self.split.times == "multiply" else 0
        return (
            self.kernel.code.value(unit, self.packed.dtype) if self.side.value is None else site.value(self.side.value)
        )

    def pack(self, site: Site, row: Value, column: Value) -> None:
        refused = 0 if self.split.plus == "sum" and self.own_peaks is None else np.nan
        self.packed_at(row, column).store(
            site.holds(self.side.conditions).select(self.value(site), refused), self.kernel.width
        )

    def step(self, total: Value, weight: Value, value: Value) -> Value:
        if self.split.plus == "sum":
            return total.code.fma(weight, value, total)
        term = weight * value if self.split.times == "multiply" else weight + value
        return total.at_most(term) if self.split.plus == "min" else total.at_least(term)

    def multiply(self, span: Span) -> None:
        kernel, code = self.kernel, self.kernel.code
        with code.loop(0, self.columns, self.block) as column:
            settled = code.local(False, BOOL)
            if self.side.score is None and self.wide:
                kernel.in_blocks(
                    self.columns - column, lambda size: self.multiply_fast(span, column, size, settled.set)
                )
            elif self.side.score is None:
                self.multiply_fast(span, column, 1, settled.set)
            with code.when(~settled.get(), likely=False):
                with code.loop(column, (column + self.block).at_most(self.columns)) as one:
                    self.multiply_carefully(span, one)
                if self.own_peaks is not None:  # Columns that only fill up the block follow along.
                    with code.loop(self.columns, column + self.block) as dead:
                        self.slot(self.own_peaks, span.at, dead).store((self.weights.peaks + span.at).load(kernel.slab))

    def multiply_fast(self, span: Span, column: Value, size: int, settle: Callable[[bool], None]) -> None:
        kernel, code, weights, plus = self.kernel, self.kernel.code, self.weights, self.split.plus
        slab, identity = kernel.slab, {"sum": 0, "min": np.inf, "max": -np.inf}[plus]
        block = [code.local(identity, weights.dtype, slab) for _ in range(size)]
        ahead = kernel.next_run.take(RUN // 2) if self.wide and kernel.next_run else None
        with code.loop(span.first, span.end) as row:
            if ahead is not None:
                code.pointer(ahead[row >> 1], I64).prefetch(level=2)
            weight = (weights.tile + row * slab).load(slab)
            for number, total in enumerate(block):
                value = self.value(span.run.site) if self.is_plain else self.packed_at(row, column + number).load()
                total.set(self.step(total.get(), weight, value))
        totals = [total.get() for total in block]
        sums = [self.slot(self.sums, span.at, column + number) for number in range(size)]
        if plus == "sum":
            doubtful = ~functools.reduce(Value.__add__, totals).is_finite()
        else:  # The identity may mean that there was no pair, which matters only until there has been one.
            empty = [
                total.equals(identity) & held.load(slab).is_nan() for total, held in zip(totals, sums, strict=True)
            ]
            doubtful = functools.reduce(operator.or_, empty)
        if weights.scored:
            rescale = (weights.rescale + span.at).load(slab)
            doubtful = doubtful | rescale.equals(0)
        peaks = [] if self.own_peaks is None else [self.slot(self.own_peaks, span.at, column + n) for n in range(size)]
        for peak in peaks:
            doubtful = doubtful | peak.load(slab).differs((weights.peaks_before + span.at).load(slab))
        with code.when(~doubtful.any(), likely=True):
            for run_total, held in zip(totals, sums, strict=True):
                held.store(self.added(held.load(slab), run_total.to(F64), rescale if weights.scored else None))
            for peak in peaks:
                peak.store((weights.peaks + span.at).load(slab))
            settle(True)

    def added(self, held: Value, total: Value, rescale: Value | None) -> Value:
        if self.split.plus == "sum":
            return held + total if rescale is None else held.code.fma(held, rescale, total)
        return held.is_nan().select(total, held.at_most(total) if self.split.plus == "min" else held.at_least(total))

    def multiply_carefully(self, span: Span, column: Value) -> None:
        kernel, code, weights, slab = self.kernel, self.kernel.code, self.weights, self.kernel.slab
        line = span.run.site.at(kernel.columns.index(column) if self.wide else {})
        rescale = (weights.rescale + span.at).load(slab) if weights.scored else None

        def score_at(site: Site, row: Value) -> Value:
            score = (weights.scores + row * slab).load(slab)
            if self.side.score is None:
                return score
            total = score + site.value(self.side.score)
            return total.is_nan().select(-np.inf, total)  # Only scores that skip NaN are split.

        if self.own_peaks is not None:
            own = self.slot(self.own_peaks, span.at, column)
            peak = code.local(own.load(slab))
            with code.loop(span.first, span.end) as row:
                site = line.at({kernel.last: span.run.start + row})
                with code.when(site.holds(self.side.conditions)):
                    peak.set(peak.get().at_least(score_at(site, row)))
            rescale, shift = rescaling(own.load(slab), peak.get()), finite_peak(peak.get())
            own.store(peak.get())
        total = code.local(0 if self.split.plus == "sum" else np.nan, weights.dtype, slab)
        with code.loop(span.first, span.end) as row:
            site = line.at({kernel.last: span.run.start + row})
            with code.when(site.holds(self.side.conditions)):
                value = self.value(site)
                if weights.scored:
                    score = score_at(site, row)
                    shared = self.own_peaks is None
                    weight = (weights.tile + row * slab).load(slab) if shared else weights.weight(row, score - shift)
                    # A weight that underflowed is still not 0 to an infinite value.
                    weight = (weight.equals(0) & abs(value).equals(np.inf)).select(weights.factor(row), weight)
                    admitted = score.differs(-np.inf)
                else:
                    weight = (weights.tile + row * slab).load(slab)
                    admitted = weight.bits(I32 if weight.dtype == F32 else I64).differs(
                        -(2 ** (8 * weight.dtype.itemsize - 1))
                    )
                if self.split.plus == "sum":
                    if self.split.skip_nan and not weights.scored:
                        admitted = admitted & ~(weight * value).is_nan()
                    total.set(admitted.select(self.step(total.get(), weight, value), total.get()))
                else:
                    term = weight * value if self.split.times == "multiply" else weight + value
                    total.set(self.added(total.get(), term, None))
        sums = self.slot(self.sums, span.at, column)
        held = sums.load(slab)
        sums.store(
            self.added(held, total.get().to(F64), None if rescale is None else held.is_finite().select(rescale, 1))
        )

    def leaf(self, at: Value, column: Value) -> tuple[Value, Value | None]:
        """The leaf's sum and its peak, for one vector of lanes."""
        width, weights = self.kernel.width, self.weights
        peaks = (
            self.slot(self.own_peaks, at, column) if self.own_peaks else weights.peaks + at if weights.scored else None
        )
        return self.slot(self.sums, at, column).load(width), None if peaks is None else peaks.load(width)


class _LeafTotals(Totals):
    """The totals of a fold that is one leaf, which needs no accumulator."""

    def __init__(self, kernel: ProductKernel, at: Value, column: Value) -> None:
        super().__init__()
        self.kernel, self.at, self.column = kernel, at, column
        self.levels: dict[object, Value] = {}

    def compute(self, number: int) -> Scaled:
        product = self.kernel.products[number]
        total, peak = product.leaf(self.at, self.column)
        if peak is None:
            return Scaled(total)
        same_peaks = product.weights, product.side.conditions, product.side.score
        return Scaled(total, level=self.levels.setdefault(same_peaks, peak.to(F64)))


class ProductKernel(Kernel):
    def __init__(self, program: Program, module: ll.Module, name: str, register_bytes: int) -> None:
        super().__init__(program, module, name)
        self.width = register_bytes // program.dtype.itemsize
        # AVX-512 has 32 registers for the block, and AVX2 has 16.
        self.slab = self.width * (4 if register_bytes == 64 else 2)
        self.lane_count = self.volume(program.lanes, self.extents, step=self.slab)
        self.columns = self.box(program.columns, COLUMNS + _PADDING)
        # A fused producer gives each value so much arithmetic that fetching ahead costs more than it saves.
        self.next_run = ReadAhead(self.code, self.allocate) if program.columns and not program.inner_axes else None
        shared: dict[object, Weights] = {}
        self.products = []
        for split in program.splits:
            alike = split.weights, split.plus == "sum", split.times, split.skip_nan, split.values.score
            if alike not in shared:
                shared[alike] = Weights(self, split)
            self.products.append(Product(self, split, shared[alike]))
        self.weights = list(shared.values())
        self.exprs = list(ir.exprs_in(tuple(weights.side for weights in self.weights)))
        self.firsts, self.ends = self.allocate(I64, MOST_LANES), self.allocate(I64, MOST_LANES)
        self.mask_bits = self.allocate(I32, RUN * MOST_LANES // self.width)
        with self.code.at_entry():
            self.exact = self.header["leaves"].differs(0)
            needed = self.exact.to(I64)
        self.states = []
        for product, kind in zip(self.products, self.monoids, strict=True):
            self.states.append(self.allocate(I64, needed, product.capacity, self.lane_count, kind.words))

    def on_vector_load(self, array: Array, address: Pointer) -> None:
        if self.last in array.strides and self.next_run:
            self.next_run.note(address.moved(array.strides[self.last] * RUN))

    def state(self, number: int, at: Value, column: Value) -> State:
        place = column * self.lane_count + at if self.products[number].wide else at
        return State(self.states[number] + place * self.monoids[number].words, self.width)

    def each_state(self, action: Callable[[int, Value, Value], None]) -> None:
        for number, product in enumerate(self.products):
            with self.code.loop(0, product.columns) as column, self.vectors() as at:
                action(number, at, column)

    def fold_tile(self, site: Site) -> None:
        code = self.code
        self.columns.fill(self.starts, self.stops, padding=BLOCK - 1)
        site = self.computed_ahead(site, [self.program.mask, *self.exprs])

        def output(at: Value, column: Value) -> Site:
            return site.at(self.columns.index(column), self.lanes.vector(at))

        with code.when(self.exact):
            self.each_state(lambda number, at, column: self.monoids[number].clear(self.state(number, at, column)))
            with self.vectors() as at, code.loop(0, self.columns.count) as column:
                self.carry_in(output(at, column), lambda other: self.merge_carried(other, at, column))
        for product in self.products:
            product.clear_padding()
        self.clear_leaf()
        leaf = code.local(-1)
        with self.runs(site, self.longest_live_length(site)) as run:
            with code.when(self.exact):
                with code.when((leaf.get() >= 0) & leaf.get().differs(self.table("leaves")[run.cell])):
                    self.each_state(self.deposit_leaf)
                    self.clear_leaf()
                leaf.set(self.table("leaves")[run.cell])
            self.fold_run(run)
        with code.branch(self.exact) as (several_leaves, one_leaf):
            with several_leaves:
                self.each_state(self.deposit_leaf)
                with self.vectors() as at, code.loop(0, self.columns.count) as column:
                    states = [self.state(number, at, column) for number in range(len(self.products))]
                    self.export(output(at, column), states)
                    self.finish_states(output(at, column), states)
            with one_leaf, self.vectors() as at, code.loop(0, self.columns.count) as column:
                self.finish(output(at, column), _LeafTotals(self, at, column))

    def merge_carried(self, other: State, at: Value, column: Value) -> None:
        for number, part in enumerate(self.split(other)):
            with self.code.when(column < self.products[number].columns):
                self.monoids[number].merge(self.state(number, at, column), part)

    def clear_leaf(self) -> None:
        for product in self.products:
            product.clear()
        for weights in self.weights:
            if weights.scored:
                with self.vectors(self.slab) as at:
                    (weights.peaks + at).store(-np.inf, self.slab)

    def deposit_leaf(self, number: int, at: Value, column: Value) -> None:
        self.monoids[number].deposit_leaf(self.state(number, at, column), *self.products[number].leaf(at, column))

    def admitted(self, run: Run, at: Value, row: Value) -> Value:
        if self.program.mask == TRUE:
            return self.code.value(True, BOOL)
        return run.full.select(-1, self.mask_bits[at // self.width * RUN + row]).unpacked(self.width)

    def test_pairs(self, run: Run) -> None:
        """Note the mask, and for each vector of lanes the first source that it admits and the end."""
        code, length = self.code, run.stop - run.start
        with code.loop(0, self.lanes.count.rounded_up(self.slab), self.width) as at:
            live = at < self.lanes.count
            first, end = (
                code.local((live & run.full).select(0, RUN, I64)),
                code.local((live & run.full).select(length, 0)),
            )
            if self.program.mask != TRUE:
                with code.when(live & ~run.full):
                    lanes = run.site.at(spread=self.lanes.vector(at))
                    with code.loop(0, length) as row:
                        admitted = lanes.at({self.last: run.start + row}).value(self.program.mask).spread(self.width)
                        self.mask_bits[at // self.width * RUN + row] = admitted.packed().to(I32)
                        first.set(admitted.any().select(first.get().at_most(row), first.get()))
                        end.set(admitted.any().select(row + 1, end.get()))
            self.firsts[at], self.ends[at] = first.get(), end.get()

    def span(self, run: Run, at: Value) -> Span:
        vectors = range(0, self.slab, self.width)
        first = functools.reduce(Value.at_most, (self.firsts[at + within] for within in vectors))
        return Span(run, at, first, functools.reduce(Value.at_least, (self.ends[at + within] for within in vectors)))

    def fold_run(self, run: Run) -> None:
        code = self.code
        run.site.prepare([self.program.mask, *self.exprs])
        if self.next_run:
            self.next_run.restart()
        self.test_pairs(run)
        first, end = code.local(RUN), code.local(0)
        with self.vectors() as at:
            first.set(first.get().at_most(self.firsts[at]))
            end.set(end.get().at_least(self.ends[at]))
        whole = Span(run, code.value(0, I64), first.get(), end.get())
        with code.when(whole.first < whole.end):
            self.pack_values(whole)
            with self.vectors(self.slab) as at:
                span = self.span(run, at)
                with code.when(span.first < span.end):
                    tiles = self.produce(span)
                    for weights in self.weights:
                        weights.compute(span, tiles)
                    for product in self.products:
                        product.multiply(span)

    def pack_values(self, span: Span) -> None:
        """Evaluate each column's values for the run, with refused ones made harmless."""
        code, run = self.code, span.run
        packing = [product for product in self.products if not product.is_plain and product.side.score is None]
        for wide in (False, True):
            if not (products := [product for product in packing if product.wide == wide]):
                continue
            columns = products[0].columns
            if products[0].by_column:
                with code.loop(0, columns) as column:
                    line = run.site.at(self.columns.index(column) if wide else {})
                    with code.loop(span.first, span.end, self.width) as row:
                        site = line.at(spread=Line(self.last, run.start + row, run.start + span.end, self.width))
                        for product in products:
                            product.pack(site, row, column)
            else:
                with code.loop(span.first, span.end) as row, code.loop(0, columns, self.width) as column:
                    site = run.site.at({self.last: run.start + row}, self.columns.vector(column))
                    for product in products:
                        product.pack(site, row, column)

    def in_blocks(self, left: Value, block: Callable[[int], None]) -> None:
        """Write a register block twice: whole, and shorter for the end. Powers of two then leave nothing over."""
        with self.code.branch(left > _LAST_BLOCK, likely=True) as (whole, short):
            with whole:
                block(BLOCK)
            with short:
                block(_LAST_BLOCK)

    def produce(self, span: Span) -> dict[Expr, Pointer]:
        """Run each fused producer for the span, a register block of sources at a time."""
        code, tiles = self.code, dict[Expr, Pointer]()
        for node in ir.walk(*self.exprs):
            is_pairwise = self.last in node.axes and not node.axes.isdisjoint(self.program.lanes)
            if isinstance(node, Pipeline) and is_pairwise and node.axes.isdisjoint(self.program.inner_axes):
                # Scores that are the only reader overwrite it in place, which keeps a slab's tiles in the cache.
                (weights, *others), first = self.weights, not tiles
                in_place = first and not others and weights.scored and weights.scores.dtype == node.dtype
                tiles[node] = weights.scores if in_place else self.allocate(node.dtype, weights.size)
                with code.loop(span.first, span.end, BLOCK) as row:
                    self.in_blocks(span.end - row, functools.partial(self.produce_block, node, tiles[node], span, row))
        return tiles

    def produce_block(self, node: Pipeline, tile: Pointer, span: Span, row: Value, size: int) -> None:
        rows = [{self.last: span.run.start + (row + number).at_most(span.end - 1)} for number in range(size)]
        sites = [span.run.site.at(index, lanes) for index in rows for lanes in self.lanes.slab(span.at, self.slab)]
        for number, value in enumerate(inner_fold(node, sites)):
            (tile + row * self.slab + number * self.width).store(value)
