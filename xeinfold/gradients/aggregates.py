"""Aggregates that only gradients use. No call names them, so they are not in the catalog."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ..arrays import Array, DType
from ..catalog.aggregates import (
    Arguments,
    BoundAggregate,
    DeclaredAggregate,
    DensePairs,
    Normalized,
    Sum,
    Tallies,
)
from ..ir import F64, I64, Expr, cast
from ..rounding import DIGITS
from ..stages import Reading, Total


class ValueItself(DeclaredAggregate):
    """The value itself, which reads no source. Kernels compute it, since NumPy's bits depend on the CPU."""

    @classmethod
    def bind(cls, arguments: Arguments) -> BoundAggregate:
        raise NotImplementedError("no call names it")

    def from_tallies(self, tallies: Tallies) -> Expr:
        tallies.how_many()  # A kernel needs one.
        return self.value

    def from_pairs(self, pairs: DensePairs) -> Array:
        return pairs.dense(self.value)[..., 0]


class SumOfShares(Sum):
    """A sum whose exponential is a pair's share of its target's total weight. A window may then take it as a score."""

    def from_tallies(self, tallies: Tallies) -> Expr:
        return Total("value", (tallies.real([], self.value, dtype=self.dtype, has_shares=True),), F64)


@dataclass(frozen=True, kw_only=True)
class _OfWeights(Normalized):
    """It adds as a mean of `precision` adds its denominator, so the two can share a pass."""

    precision: DType
    is_of_a_mean: bool
    takes_every_score: bool = False  # even of the pairs that are absent for their value or their weight

    def _as_in_a_mean(self, tallies: Tallies, conditions: Sequence[Expr], *factors: Expr) -> int:
        fewer = DIGITS[self.precision.itemsize] - DIGITS[self.dtype.itemsize]
        return replace(self, dtype=self.precision).weighted_sum(tallies, conditions, *factors, extra_digits=fewer)

    def _sum_of_weights(self, tallies: Tallies) -> int:
        return self._as_in_a_mean(tallies, self.taking_part(tallies))

    def _sum_of_exponentials(self, tallies: Tallies) -> int:
        conditions = [] if self.takes_every_score else self.taking_part(tallies)
        return replace(self, weight=None)._as_in_a_mean(tallies, conditions)

    def _dense_log_sum(self, pairs: DensePairs) -> tuple[Array, Array]:
        """As two addends: the largest score, and the rest."""
        part = pairs.admitted if self.takes_every_score else self._dense_part(pairs)
        weights = replace(self, weight=None).dense_weights(pairs, part)
        return weights.log_scale, np.log(weights.scaled.sum(-1))

    def _dense_part(self, pairs: DensePairs) -> Array:
        return self.dense_weights(pairs, pairs.taking_part(pairs.dense(self.value))).part


class LogOfScores(_OfWeights):
    """log Σ exp(log-weight). A pair's exponential is taken relative to it, and so stays in range."""

    reading: ClassVar[Reading] = "log"

    def from_tallies(self, tallies: Tallies) -> Expr:
        if self.weight is None and not self.takes_every_score and self.value.axes and self.is_of_a_mean:
            # With the mean's own numerator it is planned as the mean is, and so shares its exponentials.
            self._as_in_a_mean(tallies, self.taking_part(tallies), self.value)
        return Total(self.reading, (self._sum_of_exponentials(tallies),), F64)

    def from_pairs(self, pairs: DensePairs) -> Array:
        return np.asarray(np.add(*self._dense_log_sum(pairs)))


class ErrorOfLog(LogOfScores):
    """What rounding took from `LogOfScores`. Beside scores of −1e30, that is all of the logarithm of their count."""

    reading = "log_error"

    def from_pairs(self, pairs: DensePairs) -> Array:
        peak, rest = self._dense_log_sum(pairs)
        return np.asarray(peak - (peak + rest).astype(F64) + rest)


class TotalWeight(_OfWeights):
    """A mean's denominator. With log-weights, it is relative to exp(`LogOfScores`)."""

    def from_tallies(self, tallies: Tallies) -> Expr:
        total = self._sum_of_weights(tallies)
        if self.log_weight is not None:
            return Total("ratio", (total, self._sum_of_exponentials(tallies)), F64)
        return cast(Total("value", (total,), I64 if self.is_unweighted else F64), F64)

    def from_pairs(self, pairs: DensePairs) -> Array:
        weights = self.dense_weights(pairs, self._dense_part(pairs))
        if self.log_weight is None:
            return np.asarray(weights.scaled.sum(-1))
        peak, rest = self._dense_log_sum(pairs)
        return np.asarray(weights.scaled.sum(-1) * np.exp(weights.log_scale - peak - rest))
