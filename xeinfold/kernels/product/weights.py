"""One side of the product kernel: a tile of weights, from masks, factors and scores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ... import ir
from ...ir import BOOL, F64, Expr
from ...rounding import RUN
from ...tiling.strategies.product import Side, Split
from ...tuning import MOST_LANES, REGISTER_ROWS
from .. import elementary
from ..code import Pointer, Value
from ..expressions import Site
from .slabs import SlabKernel, Span
from .stored import StoredPairs


class Weights:
    """A tile of weights for one slab, by source and lane, shared by the tallies that weigh alike.

    A refused pair has the score −inf, or with no score the weight −0; for extremes, NaN.
    """

    def __init__(self, kernel: SlabKernel, split: Split) -> None:
        self.kernel, self.side, self.split = kernel, split.weights, split
        self.dtype, self.size = kernel.program.dtype, (RUN + REGISTER_ROWS) * kernel.slab
        self.tile = kernel.allocate(self.dtype, self.size)
        score = split.weights.score or split.values.score
        self.scored = score is not None
        # A weight that is an exponential is taken in a loop of its own, where a slab's vectors hide each other's
        # latency. Until then the tile holds the powers, and NaN for a refused pair.
        value, self.holds_powers = self.side.value, False
        if value is not None and value.op == "exp" and not value.detail and split.plus == "sum" and not self.scored:
            others = tuple(c for c in self.side.conditions if c != ir.present(value))
            if len(others) < len(self.side.conditions):
                self.side, self.holds_powers = Side(others, value.args[0], None), True
        self.conditions = [c for c in self.side.conditions if c not in ir.conjuncts(kernel.mask)]
        self.exprs = ir.exprs_in(replace(self.side, conditions=tuple(self.conditions)))
        if score is not None:
            self.scores = kernel.allocate(score.dtype, self.size)
            self.factors = kernel.allocate(self.dtype, self.size) if self.side.value is not None else None
            self.peaks, self.peaks_before = (kernel.allocate(score.dtype, MOST_LANES) for _ in range(2))
            self.rescale = kernel.allocate(F64, MOST_LANES)

    def start(self, span: Span, within: Value, first: Value, end: Value) -> None:
        """Begin the vector at `within` in the slab, whose lanes admit no source before `first` or from `end` on."""
        kernel, code, at = self.kernel, self.kernel.code, span.at + within
        for start, stop in (span.first, first), (end, span.end):
            with code.loop(start, stop) as row:
                self._store(row * kernel.slab + within, code.value(False, BOOL), None, None)
        self._peak = code.local((self.peaks + at).load(kernel.width)) if self.scored else None

    def weigh(self, site: Site, place: Value, admitted: Value) -> None:
        admitted = admitted & site.holds(self.conditions)
        value, score = (None if x is None else site.value(x) for x in (self.side.value, self.side.score))
        if (score := self._store(place, admitted, value, score)) is not None and self._peak is not None:
            self._peak.set(self._peak.get().at_least(score))

    def raise_peaks(self, at: Value) -> None:
        if self._peak is not None:
            before = (self.peaks + at).load(self.kernel.width)
            (self.peaks_before + at).store(before)
            (self.peaks + at).store(self._peak.get())
            (self.rescale + at).store(rescaling(before, self._peak.get()))

    def take_exponentials(self, span: Span) -> None:
        kernel, code = self.kernel, self.kernel.code
        if self.holds_powers:
            with code.loop(span.first, span.end) as row:
                self._exponentiate(self.tile + row * kernel.slab)
        if self.scored and self.split.values.score is None:
            shift = finite_peak((self.peaks + span.at).load(kernel.slab))
            with code.loop(span.first, span.end) as row:
                weight = self.weight(row, (self.scores + row * kernel.slab).load(kernel.slab) - shift)
                (self.tile + row * kernel.slab).store(weight)

    def _exponentiate(self, powers: Pointer) -> None:
        power = powers.load(self.kernel.slab)
        with power.code.branch(elementary.is_modest(power).all(), likely=True) as (modest, otherwise):
            with modest:
                powers.store(elementary.unchecked_exp(power))
            with otherwise:
                powers.store(power.is_nan().select(-0.0, elementary.exp(power.is_nan().select(0, power))))

    def _store(self, place: Value, admitted: Value, value: Value | None, score: Value | None) -> Value | None:
        code, width, split = self.kernel.code, self.kernel.width, self.split
        value = code.value(1 if split.times == "multiply" else 0, self.dtype) if value is None else value
        if not self.scored:
            refused = -0.0 if split.plus == "sum" and not self.holds_powers else np.nan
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


def _exponentials(kernel: SlabKernel, tiles: Sequence[Weights]) -> list[Expr]:
    """The factors of the weights that differ from pair to pair, and whose range must be checked."""
    factors = dict.fromkeys(x for weights in tiles for x in ir.terms(weights.side.value, "multiply"))
    checked = (x for x in factors if x.op == "exp" and not x.detail and kernel.last in x.axes)
    return [x for x in checked if not x.axes.isdisjoint(kernel.program.lanes)]


def _exponential_tile(kernel: SlabKernel, exp: Expr, span: Span, produced: Mapping[Expr, Pointer]) -> Pointer:
    """In loops of their own, a slab's vectors hide each other's latency."""
    code, tile = kernel.code, kernel.allocate(exp.dtype, RUN * kernel.slab)
    with code.loop(0, kernel.slab, kernel.width) as within, code.loop(span.first, span.end) as row:
        place = row * kernel.slab + within
        site = span.run.site.at({kernel.last: span.run.start + row}, kernel.lanes.vector(span.at + within))
        site.known.update({node: (values + place).load(kernel.width) for node, values in produced.items()})
        (tile + place).store(site.value(exp.args[0]), kernel.width)
    with code.loop(span.first, span.end) as row:
        power = (powers := tile + row * kernel.slab).load(kernel.slab)
        with code.branch(elementary.is_modest(power).all(), likely=True) as (modest, otherwise):
            with modest:
                powers.store(elementary.unchecked_exp(power))
            with otherwise:
                powers.store(elementary.exp(power))
    return tile


def fill_tiles(kernel: SlabKernel, tiles: Sequence[Weights], span: Span, produced: Mapping[Expr, Pointer]) -> None:
    """One loop fills them all, so that what their formulas have in common is computed once."""
    code, stored = kernel.code, StoredPairs(kernel, [x for weights in tiles for x in weights.exprs])
    apart = [] if stored.copies else _exponentials(kernel, tiles)
    produced = {**produced, **{exp: _exponential_tile(kernel, exp, span, produced) for exp in apart}}
    with code.loop(0, kernel.slab, kernel.width) as within:
        at = span.at + within
        first = kernel.firsts[at].at_most(span.end)
        end = kernel.ends[at].at_least(first)
        for weights in tiles:
            weights.start(span, within, first, end)
        stored.copy(span.run, at, first, end)
        lanes = span.run.site.at(spread=kernel.lanes.vector(at))
        with code.loop(first, end) as row:
            place, site = row * kernel.slab + within, stored.supply(lanes.at({kernel.last: span.run.start + row}), row)
            site.known.update({node: (tile + place).load(kernel.width) for node, tile in produced.items()})
            admitted = kernel.admitted(span.run, at, row)
            for weights in tiles:
                weights.weigh(site, place, admitted)
        for weights in tiles:
            weights.raise_peaks(at)
    for weights in tiles:
        weights.take_exponentials(span)


def finite_peak(peak: Value) -> Value:
    return peak.equals(-np.inf).select(0, peak)


def rescaling(before: Value, after: Value) -> Value:
    """The factor that moves a sum from one peak, the largest score so far, to a higher one."""
    return before.equals(-np.inf).select(1, elementary.decay(before.to(F64) - after.to(F64)))
