"""What aggregates with weights share. The rewrites of weights apply to every subclass."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from ...arrays import Array, DType
from ...ir import BOOL, F32, F64, Constant, Expr, call, cast, parameter
from ...rounding import COVARIANCE_DIGITS, VARIANCE_DIGITS
from ...stages import Total
from .arguments import Arguments, Encoded
from .backward import Backward
from .declaration import BoundAggregate, DeclaredAggregate
from .pairs import WIDE, DensePairs
from .tallies import Tallies


@dataclass(frozen=True, kw_only=True)
class Weighted(DeclaredAggregate):
    """A pair whose weight is 0 is absent, so a rewrite may move a weight's conditions into the mask."""

    weight: Expr | None = None

    def has_weight(self) -> list[Expr]:
        """The conditions that a pair is not absent for its weight."""
        if (w := self.weight) is None:
            return []
        return [call("weighs", w) if self.skipna else call("not_equal", w, Constant(0, w.dtype))]


class DenseWeights(NamedTuple):
    scaled: Array  # each pair's weight, over exp(`log_scale`)
    log_scale: Array  # for each result
    part: Array  # the pairs that take part

    def sum_of(self, y: Array) -> Array:
        # A weight that underflowed to 0 is really positive, so an infinite value stays infinite.
        return np.where(self.part, np.where(np.isinf(y) & (self.scaled == 0), y, self.scaled * y), 0).sum(-1)


@dataclass(frozen=True, kw_only=True)
class Normalized(Weighted):
    """Only the ratios of the weights matter, so a rewrite may move a weight's exponentials into `log_weight`.

    A pair weighs `weight` × exp(`log_weight`). The result is a float, and is `fill` where the weights sum to 0.
    """

    operand_names: ClassVar[tuple[str, ...]] = ("weights", "log_weights")
    times_taken: ClassVar[tuple[str, ...]] = ()  # "dates" and "durations", if the result of those is one too

    log_weight: Expr | None = None
    fill: Expr

    @classmethod
    def bind(cls, arguments: Arguments) -> BoundAggregate:
        if arguments.value.holds in cls.times_taken:
            x = arguments.float_ticks()
        else:
            x = Encoded(arguments.number(), arguments.numeric_fill(), math.nan)
        return BoundAggregate(cls.with_weights(arguments, x, F32 if x.expr.dtype == F32 else F64), x.restore)

    @classmethod
    def with_weights(cls, arguments: Arguments, x: Encoded, dtype: DType) -> Self:
        fill = cast(parameter(x.fill, F64), dtype)
        weight, score = arguments.weight("weights", dtype), arguments.operand("log_weights")
        score = None if score is None else cast(score, F32 if score.dtype == F32 else F64)
        return cls(value=x.expr, dtype=dtype, skipna=arguments.skipna, weight=weight, log_weight=score, fill=fill)

    @classmethod
    def of_numbers(cls, x: Expr, skipna: bool, nan_wins: bool) -> Self:
        dtype = F32 if x.dtype == F32 else F64
        return cls(value=x, dtype=dtype, skipna=skipna, fill=Constant(np.nan, dtype))

    @property
    def is_unweighted(self) -> bool:
        return self.weight is None and self.log_weight is None

    def taking_part(self, tallies: Tallies) -> list[Expr]:
        """The conditions on a pair's weight and value. Each tally checks the log-weight itself."""
        return [*self.has_weight(), tallies.not_skipped(self.value)]

    def weighted_sum(
        self,
        tallies: Tallies,
        conditions: Sequence[Expr],
        *factors: Expr,
        extra_digits: int = 0,
        is_moment: bool = False,
    ) -> int:
        """The number of the tally Σ w × the product of `factors`, over the pairs that meet `conditions`."""
        if self.is_unweighted and not factors:
            return tallies.add("count", conditions)
        weights = [] if self.weight is None else [self.weight]
        return tallies.real(
            conditions,
            *weights,
            *factors,
            dtype=np.result_type(self.dtype, *(w.dtype for w in weights)),
            score=self.log_weight,
            skip_nan=self.skipna and self.log_weight is not None,
            extra_digits=extra_digits,
        )

    def moment(self, tallies: Tallies, *factors: Expr) -> int:
        """The number of the tally Σ w × the product of `factors`, with the digits to survive a large mean.

        With no weights, squares cancel only if they are all of one size, and then the usual digits hold them exactly.
        """
        digits = VARIANCE_DIGITS if not self.is_unweighted else COVARIANCE_DIGITS if len(set(factors)) > 1 else 0
        return self.weighted_sum(tallies, self.taking_part(tallies), *factors, extra_digits=digits)

    def covariance(self, tallies: Tallies, x: Expr, y: Expr, ddof: Expr | None = None) -> Expr:
        terms = [(), (x,), (x, x)] if x == y else [(), (x,), (y,), (x, y)]
        moments = tuple(self.moment(tallies, *factors) for factors in terms)
        return Total("variance", moments, F64, *filter(None, [ddof]))

    def or_fill(self, result: Expr, total_weight: int) -> Expr:
        """`result`, but `fill` where the tally with the number `total_weight` is 0."""
        return call("where", Total("nonzero", (total_weight,), BOOL), cast(result, self.dtype), self.fill)

    def with_ddof(self, backward: Backward, ddof: Expr | None) -> Expr:
        """The factor by which `ddof` raises a covariance."""
        if ddof is None:
            return Constant(1, F64)
        return call("divide", backward.moment(), call("subtract", backward.moment(), ddof))

    def dense_weights(self, pairs: DensePairs, part: Array) -> DenseWeights:
        """For the dense definition: the weights of the pairs in `part`."""
        w = np.ones(part.shape, WIDE) if self.weight is None else pairs.dense(self.weight).astype(WIDE)
        score = np.zeros(part.shape) if self.log_weight is None else pairs.dense(self.log_weight)
        part = part & (w != 0) & (score != -np.inf) & pairs.taking_part(w) & pairs.taking_part(score)
        score = np.where(part, score, -np.inf).astype(WIDE)
        peak = score.max(-1, initial=-np.inf)
        return DenseWeights(np.where(part, w * np.exp(score - peak[..., None]), 0), peak, part)
