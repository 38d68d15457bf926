"""The product kernel: weights that are computed once for a tile and a run, times many columns of values.

Lanes go across targets. A run of up to 64 sources is added in the data's type, the runs of a leaf are added in float64,
and each leaf is deposited in the tally's monoid.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping

import numpy as np
from llvmlite import ir as ll

from ... import ir
from ...ir import F64, I64, Axis, Expr, Pipeline
from ...rounding import RUN
from ...tiling.strategies.product import Product
from ..accumulator import Scaled, State, scale_of
from ..code import Code, Local, Pointer, Value
from ..expressions import Site, inner_fold, pairwise_folds
from ..registers import Registers
from ..skeleton import Run, Totals
from ..strided import Line, Strided
from .along_sources import is_sum_along_one_axis, produce_along_sources
from .semiring import TallyProduct
from .slabs import SlabKernel, Span
from .weights import Weights, fill_tiles

_COLUMNS_AHEAD = 4  # of the one that is packed. Each has so few values in a run that the CPU does not foresee them.
_MOST_FETCHED = 2**13  # bytes


class _LastScale:
    """`scale_of`, which is computed again only for new peaks. Most columns have those of the column before."""

    def __init__(self, code: Code, width: int) -> None:
        self.peak, self.factor, self.level = (Local(code.value(np.nan, F64, width), from_entry=True) for _ in range(3))
        self.exponent = Local(code.value(0, I64, width), from_entry=True)

    def of(self, peak: Value) -> tuple[Value, Value, Value]:
        held = self.factor, self.exponent, self.level
        with peak.code.when(~peak.equals(self.peak.get()).all(), likely=False):
            self.peak.set(peak)
            for local, value in zip(held, scale_of(peak), strict=True):
                local.set(value)
        return self.factor.get(), self.exponent.get(), self.level.get()


class _LeafTotals(Totals):
    """The totals of one leaf, which needs no accumulator. They are rounded as if they had gone through one."""

    def __init__(self, kernel: ProductKernel, at: Value, column: Value) -> None:
        super().__init__()
        self.kernel, self.at, self.column = kernel, at, column
        self.scales: dict[object, tuple[Value, Value, Value]] = {}

    def compute(self, number: int) -> Scaled:
        product = self.kernel.products[number]
        total, peak = product.leaf(self.at, self.column)
        if peak is None:
            return Scaled(total)
        same_peaks = product.weights, product.side.conditions, product.side.score
        if same_peaks not in self.scales:
            self.scales[same_peaks] = _LastScale(peak.code, peak.width).of(peak.to(F64))
        factor, exponent, level = self.scales[same_peaks]
        return Scaled(total * factor, None, exponent, level)


class ProductKernel(SlabKernel):
    def __init__(self, program: Product, module: ll.Module, name: str, registers: Registers) -> None:
        super().__init__(program, module, name, registers)
        shared: dict[object, Weights] = {}
        self.products = []
        for split in program.splits:
            alike = split.weights, split.plus == "sum", split.times, split.skip_nan, split.values.score
            if alike not in shared:
                shared[alike] = Weights(self, split)
            self.products.append(TallyProduct(self, split, shared[alike]))
        self.weights = list(shared.values())
        self.exprs = list(ir.exprs_in(tuple(weights.side for weights in self.weights)))
        with self.code.at_entry():
            self.exact = self.header["leaves"].differs(0)
            needed = self.exact.to(I64)
        self.states = []
        for product, kind in zip(self.products, self.monoids, strict=True):
            self.states.append(self.allocate(I64, needed, product.capacity, self.lane_count, kind.words))

    def state(self, number: int, at: Value, column: Value) -> State:
        place = column * self.lane_count + at if self.products[number].wide else at
        return State(self.states[number] + place * self.monoids[number].words, self.width)

    def each_state(self, action: Callable[[int, Value, Value], None]) -> None:
        for number, product in enumerate(self.products):
            with self.code.loop(0, product.columns) as column, self.vectors() as at:
                action(number, at, column)

    def fold_tile(self, site: Site) -> None:
        code = self.code
        self.lanes.stores_dead_lanes = self.has_few_lanes
        self.columns.fill(self.starts, self.stops, padding=self.rows - 1)
        if self.has_few_lanes:
            self.fetch_next_targets(site)
        site = self.computed_ahead(site, [self.program.mask, *self.exprs])

        def output(at: Value, column: Value) -> Site:
            return site.at(self.columns.index(column), self.lanes.vector(at))

        # A tile that meets only one leaf, and shares its sources with no other task, never needs its states.
        has_states = code.local((self.header["exports"] | self.header["carried_count"]).differs(0) & self.exact)
        with code.when(has_states.get()):
            self.each_state(self.clear_state)
            with self.vectors() as at, code.loop(0, self.columns.count) as column:
                self.carry_in(output(at, column), lambda other: self.merge_carried(other, at, column))
        for product in self.products:
            product.clear_padding()
        self.clear_leaf()
        leaf = code.local(-1)
        with self.runs(site, self.longest_live_length(site)) as run:
            with code.when(self.exact):
                with code.when((leaf.get() >= 0) & leaf.get().differs(self.table("leaves")[run.cell])):
                    with code.when(~has_states.get()):
                        self.each_state(self.clear_state)
                        has_states.set(True)
                    self.each_state(self.deposit_leaf)
                    self.clear_leaf()
                leaf.set(self.table("leaves")[run.cell])
            self.fold_run(run)
        with code.branch(has_states.get()) as (several_leaves, one_leaf):
            with several_leaves:
                self.each_state(self.deposit_leaf)
                with self.vectors() as at, code.loop(0, self.columns.count) as column:
                    states = [self.state(number, at, column) for number in range(len(self.products))]
                    self.export(output(at, column), states)
                    self.finish_states(output(at, column), states)
            with one_leaf, self.vectors() as at, code.loop(0, self.columns.count) as column:
                self.finish(output(at, column), _LeafTotals(self, at, column))

    def fetch_next_targets(self, site: Site) -> None:
        """Prefetch what follows this tile's queries and results. After a short sequence, the next tile needs it."""
        for array in (*self.inputs, *self.results):
            if array in self.lanes.offsets and self.last not in array.strides and len(array.strides) > 1:
                offsets = self.lanes.offsets[array]
                extent = (offsets[self.lanes.count - 1] - offsets[0] + offsets[1] - offsets[0]).at_most(_MOST_FETCHED)
                with self.code.loop(extent, 2 * extent, 64) as offset:
                    array.at(site.index).moved(offsets[0] + offset).prefetch(level=2)

    def merge_carried(self, other: State, at: Value, column: Value) -> None:
        for number, part in enumerate(self.split(other)):
            with self.code.when(column < self.products[number].columns):
                self.monoids[number].merge(self.state(number, at, column), part)

    def clear_state(self, number: int, at: Value, column: Value) -> None:
        self.monoids[number].clear(self.state(number, at, column))

    def clear_leaf(self) -> None:
        for product in self.products:
            product.clear()
        for weights in self.weights:
            if weights.scored:
                with self.vectors(self.slab) as at:
                    (weights.peaks + at).store(-np.inf, self.slab)

    def deposit_leaf(self, number: int, at: Value, column: Value) -> None:
        self.monoids[number].deposit_leaf(self.state(number, at, column), *self.products[number].leaf(at, column))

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
                    fill_tiles(self, self.weights, span, self.produce(span))
                    for product in self.products:
                        product.multiply(span)

    def pack_values(self, span: Span) -> None:
        """Copy each column's values for the run into a buffer. Those that a condition refuses become 0 or NaN."""
        code, run = self.code, span.run
        packing = [product for product in self.products if product.is_packed]
        for product in packing:
            product.start_packing()
        for wide in (False, True):
            if not (products := [product for product in packing if product.wide == wide]):
                continue
            columns = products[0].columns
            if products[0].by_column:
                with code.loop(0, columns) as column:
                    line = run.site.at(self.columns.index(column) if wide else {})
                    later = self.columns.index((column + _COLUMNS_AHEAD).at_most(columns - 1)) if wide else {}
                    with code.loop(span.first, span.end, self.width) as row:
                        for array in self.inputs:
                            if self.last in array.strides and not array.strides.keys().isdisjoint(later):
                                array.at({**run.site.index, **later, self.last: run.start + row}).prefetch()
                        site = line.at(spread=Line(self.last, run.start + row, run.start + span.end, self.width))
                        for product in products:
                            product.pack(site, row, column)
            else:
                with code.loop(span.first, span.end) as row, code.loop(0, columns, self.width) as column:
                    site = run.site.at({self.last: run.start + row}, self.columns.vector(column))
                    for product in products:
                        product.pack(site, row, column)

    def produce(self, span: Span) -> dict[Expr, Pointer]:
        """Compute each fused inner fold for the span, for `rows` sources at a time."""
        code, tiles = self.code, dict[Expr, Pointer]()
        for node in pairwise_folds(self.program, self.exprs):
            # If the scores are the only reader of this result, it goes into their buffer and they overwrite it
            # there. That keeps a slab's buffers in the cache.
            (weights, *others), first = self.weights, not tiles
            in_place = first and not others and weights.scored and weights.scores.dtype == node.dtype
            tiles[node] = weights.scores if in_place else self.allocate(node.dtype, weights.size)
            if self.single_targets and is_sum_along_one_axis(node):
                produce_along_sources(self, node, tiles[node], span)
                continue
            with code.loop(span.first, span.end, self.rows) as row:
                if first and not self.has_few_lanes:
                    self.fetch_next_rows(span, row)
                self.in_blocks(span.end - row, functools.partial(self.produce_block, node, tiles[node], span, row))
        return tiles

    def fetch_next_rows(self, span: Span, row: Value) -> None:
        """Prefetch the inputs of the next run.

        The slabs take a run one after another, so they share the work: slab n fetches cache line n of each source.
        """
        for array in self.source_rows():
            for number in range(self.rows):
                source = array.at({**span.run.site.index, self.last: span.run.start + row + (RUN + number)})
                source.moved(span.at // self.slab * 64).prefetch(level=2)

    def source_rows(self) -> list[Strided]:
        """The inputs that have several values for each source, and the same for all lanes."""
        rows = [array for array in self.inputs if self.last in array.strides and len(array.strides) > 1]
        return [array for array in rows if array.strides.keys().isdisjoint(self.program.lanes)]

    def fetch_next_features(self, span: Span, row: Value, size: int, feature: Mapping[Axis, Value]) -> None:
        """Prefetch `size` sources of the next run, `size` elements for each feature, as if they had no gaps."""
        *_, last = feature
        for array in self.source_rows():
            if last in array.strides:
                index = {self.last: span.run.start + row + self.run_length, last: feature[last] * size}
                array.at({**span.run.site.index, **feature, **index}).prefetch(level=2)

    def produce_block(self, node: Pipeline, tile: Pointer, span: Span, row: Value, size: int) -> None:
        rows = [{self.last: span.run.start + (row + number).at_most(span.end - 1)} for number in range(size)]
        sites = [span.run.site.at(index, lanes) for index in rows for lanes in self.lanes.slab(span.at, self.slab)]
        fetch = functools.partial(self.fetch_next_features, span, row, size) if self.has_few_lanes else None
        for number, value in enumerate(inner_fold(node, sites, fetch)):
            (tile + row * self.slab + number * self.width).store(value)
