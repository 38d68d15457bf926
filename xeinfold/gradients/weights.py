"""Each pair's share of the total weight, for aggregates in which only the ratios of weights matter."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .. import ir
from ..catalog.aggregates import LogSumExp, Mean, Normalized, OfTwoValues, Weighted
from ..ir import F64, TRUE, Constant, Expr, Fold, call, cast
from ..rounding import FEW_FEATURES, HUGE_SCORE, LEAST_SHARE
from .addends import Addend, factors_in, is_nonzero, presence
from .aggregates import ErrorOfLog, LogOfScores, TotalWeight
from .arrays import Results, is_known_to_be_zero, without_repeats


class Scale(NamedTuple):
    """For the results that it `serves`, a pair's share is its weight × `exponential` / `total`."""

    exponential: Addend
    total: Expr
    serves: Expr = TRUE


def weighing(aggregate: Weighted) -> list[Expr]:
    """The conditions that a pair is not absent for its weight. An exponential that is 0 adds 0 with no test."""
    factors = [] if aggregate.weight is None else factors_in(aggregate.weight)
    return [c for factor in factors for c in (presence(factor) if factor.op == "exp" else [call("weighs", factor)])]


def _scoring(score: Expr, exponential: Expr) -> list[Expr]:
    """Likewise for a log-weight. One that finite labels keep finite needs no test, which a window could not take."""
    conditions = presence(score)
    return [call("weighs", exponential)] if ir.axes_of(conditions) else conditions


def axes_read(fold: Fold) -> frozenset[ir.Axis]:
    """Those that a fold of `Denominators` varies along."""
    aggregate = fold.aggregate
    if isinstance(aggregate, LogOfScores) and aggregate.takes_every_score:
        fold = replace(fold, aggregate=replace(aggregate, value=aggregate.fill, weight=None))
    return ir.axes_of(ir.exprs_in(fold)).union([fold.grouping.axis] if fold.grouping else [])


def _error_of(log: Fold) -> Fold:
    return replace(log, aggregate=ErrorOfLog(**vars(log.aggregate)))


def _above_shift(fold: Fold, log: Expr, shift: Expr, results: Results) -> Expr:
    """log − shift, with the digits that a huge `log`, the result of `fold`, has no room for."""
    above, size = call("subtract", log, cast(shift, F64)), call("absolute", log)
    is_huge = ir.all_of([call("less", Constant(HUGE_SCORE, F64), size), call("less", size, Constant(np.inf, F64))])
    if is_known_to_be_zero(results.stored(is_huge)):
        return above
    (error,) = results.of([_error_of(fold)])
    return call("where", is_huge, call("add", above, without_repeats(error, axes_read(fold))), above)


def as_normalized(fold: Fold) -> Fold | None:
    """The fold itself or, for a logsumexp, the mean that its values would weigh. None if no pair has a share."""
    aggregate = fold.aggregate
    if not isinstance(aggregate, LogSumExp):
        return fold if isinstance(aggregate, Normalized) else None
    zero = Constant(0, aggregate.dtype)
    mean = Mean(
        value=zero,
        dtype=zero.dtype,
        skipna=aggregate.skipna,
        where=aggregate.where,
        log_weight=aggregate.value,
        fill=zero,
    )
    return replace(fold, aggregate=mean)


class Denominators:
    """The folds that find the denominators of a `Normalized` fold."""

    def __init__(self, fold: Fold) -> None:
        aggregate = fold.aggregate
        assert isinstance(aggregate, Normalized)
        self._fold, self._score = fold, aggregate.log_weight
        self.precision = np.result_type(aggregate.dtype, *(w.dtype for w in [aggregate.weight] if w is not None))
        value = aggregate.value if aggregate.skipna and ir.present(aggregate.value) != TRUE else Constant(0, F64)
        if isinstance(aggregate, OfTwoValues) and aggregate.skipna and ir.present(aggregate.other) != TRUE:
            value = call("where", ir.present(aggregate.other), cast(value, F64), Constant(np.nan, F64))
        self._total = TotalWeight(
            value=value,
            dtype=self.precision,
            skipna=aggregate.skipna,
            where=aggregate.where,
            weight=aggregate.weight,
            log_weight=self._score,
            fill=Constant(0, F64),
            precision=self.precision,
            is_of_a_mean=isinstance(aggregate, Mean),
        )
        relating = ir.axes_of([self._score, fold.mask]).union(fold.sources, fold.targets)
        has_columns = not ir.axes_of([value, aggregate.weight]) <= relating
        self._columns_share_scores = self._score is not None and bool(fold.targets) and has_columns

    def _folds(self, takes_every_score: bool) -> list[Fold]:
        total = replace(self._total, takes_every_score=takes_every_score)
        if self._score is None:
            return [self._trimmed(total)]
        log = LogOfScores(**{**vars(total), "dtype": F64})
        is_one = total.weight is None and not takes_every_score
        return [self._trimmed(each) for each in ([log] if is_one else [log, total])]

    def _trimmed(self, aggregate: Normalized) -> Fold:
        """Without the columns that it does not read, unless it needs them to share the forward pass's scores."""
        fold = replace(self._fold, aggregate=aggregate)
        outputs = tuple(axis for axis in fold.outputs if axis in axes_read(fold))
        if self._score is not None and len(fold.targets) == 1:
            is_costly = any(isinstance(node, ir.Pipeline) for node in ir.walk(self._score))
            if is_costly or ir.size_of(set(fold.outputs).difference(outputs)) <= FEW_FEATURES:
                return fold
        return replace(fold, outputs=outputs, targets=fold.targets.intersection(outputs))

    def with_the_forward_pass(self, is_lazy: bool) -> list[Fold]:
        """Lazy scores cannot be looked at, so any may be huge."""
        folds = self._folds(self._columns_share_scores)
        return [*folds, _error_of(folds[0])] if is_lazy and self._score is not None else folds

    def _scale(self, results: Results, takes_every_score: bool) -> Scale:
        folds = self._folds(takes_every_score)
        found = [without_repeats(x, axes_read(fold)) for fold, x in zip(folds, results.of(folds), strict=True)]
        if (score := self._score) is None:
            return Scale(Addend(), found[0])
        log, *ratio = found
        shift = results.stored(cast(log, score.dtype))
        # The shift is rounded to the type of the scores. The total makes up for that.
        total = call("exp", _above_shift(folds[0], log, shift, results))
        weight = cast(call("exp", call("subtract", score, shift)), self.precision)
        exponential = Addend().times(weight).where(*_scoring(score, weight))
        return Scale(exponential, call("multiply", total, cast(ratio[0], F64)) if ratio else total)

    def scales(self, results: Results, cotangent: Expr) -> Iterator[Scale]:
        """Columns share one exponential for each pair, but for a column that lacks all of the heavy pairs."""
        usual = self._scale(results, self._columns_share_scores)
        if not self._columns_share_scores:
            yield usual
            return
        least = Constant(LEAST_SHARE[self.precision.itemsize], F64)
        is_heavy = call("less", least, call("absolute", usual.total))
        yield usual._replace(serves=is_heavy)
        is_light = results.stored(ir.all_of([ir.negation(is_heavy), is_nonzero(cotangent)]))
        if not is_known_to_be_zero(is_light):
            yield self._scale(results, False)._replace(serves=is_light)
