"""One tally of the product kernel: its values times the weights, summed in registers.

The fast product multiplies refused pairs by 0. That is wrong if such a pair has an infinite or NaN value, which shows
as a sum that is not finite. The run is then done again by a careful product, which leaves refused pairs out. The two
have the same bits wherever both are right.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import numpy as np

from ... import ir
from ...ir import BOOL, F32, F64, I64
from ...rounding import RUN
from ...tiling.strategies.product import Side, Split
from ...tuning import PADDING
from ..code import I32, Pointer, Value
from ..expressions import Site
from .slabs import SlabKernel, Span
from .weights import Weights, finite_peak, rescaling

_VECTORS_ACROSS = 4
_IDENTITY = {"sum": 0, "min": np.inf, "max": -np.inf}


class TallyProduct:
    """One tally: its values, packed for a run, and its sums for a leaf, by slab, column and lane."""

    def __init__(self, kernel: SlabKernel, split: Split, weights: Weights) -> None:
        self.kernel, self.split, self.weights, self.side = kernel, split, weights, split.values
        program = kernel.program
        self.wide = not ir.axes_of(ir.exprs_in(self.side)).isdisjoint(program.columns)
        self.block = kernel.rows if self.wide else 1
        self.capacity = kernel.volume(program.columns if self.wide else [], kernel.extents, step=self.block)
        self.sums = kernel.allocate(F64, self.capacity, kernel.lane_count)
        self.is_plain = self.side == Side((), None, None)
        self.row_length = program.most_columns + PADDING
        self.packed = kernel.allocate(program.dtype, (self.row_length if self.wide else 1) * (RUN + PADDING))
        self.by_column = program.along_sources or not self.wide
        # Weights are relative to the peak, the largest score. If a column lacks the pair with that score, its other
        # weights could all underflow, so such columns keep peaks of their own.
        self.own_peaks = None
        if weights.scored and (self.side.conditions or self.side.score is not None):
            self.own_peaks = kernel.allocate(weights.peaks.dtype, self.capacity, kernel.lane_count)
        # For single targets, vectors run across the columns, in the same order of adding.
        is_across = not self.by_column and split.plus == "sum" and self.side.score is None
        self.run_sums = [kernel.allocate(program.dtype, self.row_length) for _ in kernel.single_targets if is_across]
        self.is_packed = not self.is_plain and self.side.score is None and not self.run_sums
        # In a mean's denominator, columns differ only in where values are missing. Often they are all alike, and one
        # product serves them all.
        self.may_be_alike = self.wide and split.plus == "sum" and self.side.value is None and self.own_peaks is None
        self.may_be_alike &= not self.run_sums
        # whether a column differs from the first, in this run
        self.differs = kernel.code.local(False, BOOL, kernel.width)
        self.in_first_column = kernel.code.local(False, BOOL)  # whether the first column's sums still stand for all

    @property
    def columns(self) -> Value:
        return self.kernel.columns.count if self.wide else self.kernel.code.value(1, I64)

    def slot(self, buffer: Pointer, at: Value, column: Value | int) -> Pointer:
        slab = self.kernel.slab
        return buffer + ((at & -slab) * self.capacity + (at & (slab - 1))) + (column * slab if self.wide else 0)

    def packed_at(self, row: Value, column: Value) -> Pointer:
        return self.packed + (column * (RUN + PADDING) + row if self.by_column else row * self.row_length + column)

    def clear(self) -> None:
        kernel, code = self.kernel, self.kernel.code
        self.in_first_column.set(self.may_be_alike)
        columns = 1 if self.may_be_alike else self.columns.rounded_up(self.block)
        with kernel.vectors(kernel.slab) as at, code.loop(0, columns) as column:
            self.slot(self.sums, at, column).store(0 if self.split.plus == "sum" else np.nan, kernel.slab)
            if self.own_peaks is not None:
                self.slot(self.own_peaks, at, column).store(-np.inf, kernel.slab)

    def clear_padding(self) -> None:
        """Zero the padding columns, which fill up the last group of `kernel.rows`. They must be finite."""
        code = self.kernel.code
        with code.loop(self.columns, self.columns.rounded_up(self.block)) as column, code.loop(0, RUN) as row:
            self.packed_at(row, column).store(0)

    def value(self, site: Site) -> Value:
        unit = 1 if self.split.times == "multiply" else 0
        return (
            self.kernel.code.value(unit, self.packed.dtype) if self.side.value is None else site.value(self.side.value)
        )

    def admitted_value(self, site: Site) -> Value:
        refused = 0 if self.split.plus == "sum" and self.own_peaks is None else np.nan
        return site.holds(self.side.conditions).select(self.value(site), refused)

    def start_packing(self) -> None:
        self.differs.set(False)

    def pack(self, site: Site, row: Value, column: Value) -> None:
        """The first column must come before the others, which are compared with it."""
        width, value = self.kernel.width, self.admitted_value(site)
        self.packed_at(row, column).store(value, width)
        if self.may_be_alike:
            first = self.packed_at(row, value.code.value(0, I64)).load(width if self.by_column else 1)
            self.differs.set(self.differs.get() | value.differs(first))

    def step(self, total: Value, weight: Value, value: Value) -> Value:
        if self.split.plus == "sum":
            return total.code.fma(weight, value, total)
        term = weight * value if self.split.times == "multiply" else weight + value
        return total.at_most(term) if self.split.plus == "min" else total.at_least(term)

    def multiply(self, span: Span) -> None:
        kernel, code = self.kernel, self.kernel.code
        done = code.local(False, BOOL)
        if self.may_be_alike:
            with code.when(~self.differs.get().any()):
                self.multiply_alike(span, done.set)
            with code.when(self.in_first_column.get() & ~done.get(), likely=False):
                self.give_each_column_its_sums()
        if self.run_sums:
            self.multiply_across_columns(span)
        with code.loop(0, done.get().select(0, self.columns), self.block) as column:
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
                # Padding columns take the shared peak, so that they never force the careful product.
                if self.own_peaks is not None:
                    with code.loop(self.columns, column + self.block) as dead:
                        self.slot(self.own_peaks, span.at, dead).store((self.weights.peaks + span.at).load(kernel.slab))

    def multiply_alike(self, span: Span, settle: Callable[[bool], None]) -> None:
        """Multiply by the first column only, in a run where all columns are alike."""
        code, slab, zero = self.kernel.code, self.kernel.slab, self.kernel.code.value(0, I64)
        total = code.local(0, self.weights.dtype, slab)
        with code.loop(span.first, span.end) as row:
            total.set(
                self.step(total.get(), (self.weights.tile + row * slab).load(slab), self.packed_at(row, zero).load())
            )
        with code.when(total.get().is_finite().all(), likely=True):
            wide = total.get().to(F64)
            with code.loop(0, self.in_first_column.get().select(1, self.columns)) as column:
                held = self.slot(self.sums, span.at, column)
                held.store(held.load(slab) + wide)
            settle(True)

    def give_each_column_its_sums(self) -> None:
        kernel = self.kernel
        with kernel.vectors(kernel.slab) as at, kernel.code.loop(1, self.columns.rounded_up(self.block)) as column:
            self.slot(self.sums, at, column).store(self.slot(self.sums, at, 0).load(kernel.slab))
        self.in_first_column.set(False)

    def multiply_across_columns(self, span: Span) -> None:
        """Each single target's sums for the run. A value is needed only once, so it is read where it lies."""
        kernel, code, width, dtype = self.kernel, self.kernel.code, self.kernel.width, self.weights.dtype
        whole = self.columns & -(_VECTORS_ACROSS * width)
        for start, stop, vectors in (0, whole, _VECTORS_ACROSS), (whole, self.columns, 1):
            with code.loop(start, stop, vectors * width) as column:
                block = {n * width: [code.local(0, dtype, width) for _ in self.run_sums] for n in range(vectors)}
                with code.loop(span.first, span.end) as row:
                    line = span.run.site.at({kernel.last: span.run.start + row})
                    weights = [self.weights.tile[row * width + target] for target in kernel.single_targets]
                    for within, totals in block.items():
                        value = self.admitted_value(line.at(spread=kernel.columns.vector(column + within)))
                        for total, weight in zip(totals, weights, strict=True):
                            total.set(self.step(total.get(), weight, value))
                for within, totals in block.items():
                    for total, sums in zip(totals, self.run_sums, strict=True):
                        (sums + column + within).store(total.get())
        with code.loop(self.columns, self.columns.rounded_up(self.block)) as padding:
            for sums in self.run_sums:
                sums[padding] = code.value(0, dtype)

    def run_totals(self, span: Span, column: Value, size: int) -> list[Value]:
        """The run's totals for `size` columns, by the fast product."""
        if self.run_sums:
            return [self.kernel.across_lanes([sums[column + n] for sums in self.run_sums]) for n in range(size)]
        kernel, code, weights, plus = self.kernel, self.kernel.code, self.weights, self.split.plus
        slab = kernel.slab
        block = [code.local(_IDENTITY[plus], weights.dtype, slab) for _ in range(size)]
        ahead, pace = None, int(2 * self.block <= kernel.width or not kernel.has_few_lanes)  # log₂ of rows a prefetch
        if self.wide and kernel.next_run:
            ahead = kernel.next_run.take((span.end - span.first + pace) >> pace)
        with code.loop(span.first, span.end) as row:
            if ahead is not None:
                code.pointer(ahead[(row - span.first) >> pace], I64).prefetch(level=2)
            weight = (weights.tile + row * slab).load(slab)
            for number, total in enumerate(block):
                value = self.value(span.run.site) if self.is_plain else self.packed_at(row, column + number).load()
                total.set(self.step(total.get(), weight, value))
        return [total.get() for total in block]

    def multiply_fast(self, span: Span, column: Value, size: int, settle: Callable[[bool], None]) -> None:
        kernel, code, weights, plus = self.kernel, self.kernel.code, self.weights, self.split.plus
        slab, totals = kernel.slab, self.run_totals(span, column, size)
        sums = [self.slot(self.sums, span.at, column + number) for number in range(size)]
        if plus == "sum":
            doubtful = ~functools.reduce(Value.__add__, totals).is_finite()
        # A total of ±inf may mean that the run had no pair. That matters only while the leaf has had none either.
        else:
            empty = [
                total.equals(_IDENTITY[plus]) & held.load(slab).is_nan()
                for total, held in zip(totals, sums, strict=True)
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
            return total.is_nan().select(-np.inf, total)  # A score is split between the sides only if NaN is skipped.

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
                    # A weight that underflowed to 0 is really positive, so with an infinite value it must not give NaN.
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
        held = self.slot(self.sums, at, self.in_first_column.get().select(0, column) if self.may_be_alike else column)
        return held.load(width), None if peaks is None else peaks.load(width)
