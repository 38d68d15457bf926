"""The mean, and the spread around it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ... import ir
from ...arrays import Array
from ...ir import F64, I64, TRUE, Constant, Expr, call, cast, parameter
from ...stages import Total
from .arguments import Arguments
from .backward import Backward
from .declaration import BoundAggregate, Outcome, SqlForm
from .pairs import WIDE, DensePairs
from .tallies import Tallies
from .weighted import Normalized


@dataclass(frozen=True, kw_only=True)
class Mean(Normalized):
    name = "mean"
    times_taken = ("dates", "durations")
    outcome = Outcome.AVERAGE
    cell_method = "mean"
    sql_forms = (SqlForm("avg"),)

    # `smooth` sets these limits. The result is NaN where one is not met.
    min_count: Expr | None = None  # of the pairs that take part
    most_missing: Expr | None = None  # the weight of missing values, over that of present ones
    keep: Expr = TRUE  # a condition on the target
    sides: tuple[Expr, Expr] | None = None  # two factors of the value, if it is the term of a matrix product
    all_pairs: Expr | None = None  # their number, if those that the mask refuses count as values of 0

    def _present_weight(self, tallies: Tallies) -> Expr:
        """With `sides`, no condition reads both. A product is missing if a side is, or if it is 0 × ∞."""

        def weight_of(*conditions: Expr) -> Expr:
            number = self.weighted_sum(tallies, [*self.has_weight(), *conditions])
            return cast(Total("value", (number,), I64 if self.is_unweighted else F64), F64)

        if self.sides is None:
            total = weight_of(ir.present(self.value))
        else:
            size, other = (call("absolute", side) for side in self.sides)
            zero, infinity = Constant(0, size.dtype), Constant(np.inf, size.dtype)
            is_zero, is_infinite = call("equal", size, zero), call("equal", size, infinity)
            if self.is_unweighted:  # Counts subtract exactly, and those of rare pairs cost little.
                rare = (
                    weight_of(is_zero, call("equal", other, infinity)),
                    weight_of(is_infinite, call("equal", other, zero)),
                )
                total = call("subtract", weight_of(*map(ir.present, self.sides)), call("add", *rare))
            else:
                ordinary = weight_of(call("less", zero, size), call("less", size, infinity), ir.present(other))
                rare = (
                    weight_of(is_zero, call("less", other, infinity)),
                    weight_of(is_infinite, call("less", zero, other)),
                )
                total = call("add", ordinary, call("add", *rare))
        return total if self.all_pairs is None else call("add", total, call("subtract", self.all_pairs, weight_of()))

    def _as_plain_sum(self, tallies: Tallies) -> Expr:
        """The tally that a sum of the same terms would have, over the weight of those that are present."""
        total = self._present_weight(tallies)
        factors = [factor for factor in (self.weight, *(self.sides or [self.value])) if factor is not None]
        dtype = np.result_type(*(factor.dtype for factor in factors))
        term = ir.chain("multiply", (cast(factor, dtype) for factor in factors))
        assert term is not None
        values = Total("value", (tallies.real(self.has_weight(), term, dtype=dtype, skip_nan=True),), F64)
        # An infinite weight leaves no mean, even if its term is skipped for being ∞ × 0.
        mean = cast(
            call("where", call("isfinite", total), call("divide", values, total), Constant(np.nan, F64)), self.dtype
        )
        return call("where", call("not_equal", total, Constant(0, F64)), mean, self.fill)

    def from_tallies(self, tallies: Tallies) -> Expr:
        if self.sides or self.all_pairs:
            return call("where", self.keep, self._as_plain_sum(tallies), Constant(np.nan, self.dtype))
        x, score, taking_part = self.value, self.log_weight, self.taking_part(tallies)
        total = self.weighted_sum(tallies, taking_part)
        if self.is_unweighted and x.dtype.kind != "f" and not tallies.has_targets:
            values = tallies.add("integer", taking_part, x)
        else:
            values = self.weighted_sum(tallies, taking_part, x)
        mean = self.or_fill(Total("ratio", (values, total), F64), total)
        limits = [self.keep]
        if self.min_count is not None:
            scored = [] if score is None else [call("less", Constant(-np.inf, score.dtype), score)]
            limits.append(call("less_equal", self.min_count, tallies.how_many(*taking_part, *scored)))
        if self.most_missing is not None and ir.present(x) != TRUE:
            absent = self.weighted_sum(tallies, [*self.has_weight(), ir.negation(ir.present(x))])
            limits.append(call("less_equal", Total("ratio", (absent, total), F64), self.most_missing))
        kept = ir.all_of(limits)
        return mean if kept == TRUE else call("where", kept, mean, Constant(np.nan, self.dtype))

    def from_pairs(self, pairs: DensePairs) -> Array:
        x = pairs.dense(self.value).astype(WIDE)
        weights = self.dense_weights(pairs, pairs.taking_part(x))
        total = weights.scaled.sum(-1)
        mean = weights.sum_of(x) / total + 0  # Adding 0 turns −0.0 into 0.0.
        keep = pairs.per_result(self.keep)
        if self.min_count is not None:
            keep = keep & (weights.part.sum(-1) >= pairs.per_result(self.min_count))
        if self.most_missing is not None:
            absent = self.dense_weights(pairs, pairs.admitted & (x != x))
            share = absent.scaled.sum(-1) / total * np.exp(absent.log_scale - weights.log_scale)
            keep = keep & (share <= pairs.per_result(self.most_missing))
        return np.where(keep, np.where(total != 0, mean, pairs.per_result(self.fill)), np.nan)

    def derivative(self, backward: Backward) -> None:
        backward.by_moment((self.value,), Constant(1, self.dtype))


@dataclass(frozen=True, kw_only=True)
class _Spread(Normalized):
    option_names = ("ddof",)

    ddof: Expr | None = None  # only with no weights

    @classmethod
    def bind(cls, arguments: Arguments) -> BoundAggregate:
        spread, restore, _ = super().bind(arguments)
        assert isinstance(spread, _Spread)
        if spread.is_unweighted:
            spread = replace(spread, ddof=parameter(arguments.options["ddof"], F64))
        return BoundAggregate(spread, restore)

    @classmethod
    def for_sql(cls, operands: Sequence[Expr], nan_wins: bool) -> Self:
        return replace(super().for_sql(operands, nan_wins), ddof=operands[1])

    def tallied_variance(self, tallies: Tallies) -> tuple[Expr, int]:
        """The variance, and the number of the tally Σw."""
        return self.covariance(tallies, self.value, self.value, self.ddof), self.moment(tallies)

    def dense_variance(self, pairs: DensePairs) -> tuple[Array, Array]:
        """The variance, and Σw."""
        x = pairs.dense(self.value).astype(WIDE)
        weights = self.dense_weights(pairs, pairs.taking_part(x))
        total = weights.scaled.sum(-1)
        deviations = x - (weights.sum_of(x) / total + 0)[..., None]
        # The second term corrects for the rounding of the mean.
        squares = weights.sum_of(deviations**2) - weights.sum_of(deviations) ** 2 / total
        if self.ddof is None:
            return squares / total, total
        freedom = total - pairs.per_result(self.ddof)
        return np.where(freedom > 0, squares / freedom, np.nan), total


class Var(_Spread):
    name = "var"
    sql_forms = (SqlForm("var", options=(1,), fewest_rows=2), SqlForm("var_pop", options=(0,)))

    def from_tallies(self, tallies: Tallies) -> Expr:
        return self.or_fill(*self.tallied_variance(tallies))

    def from_pairs(self, pairs: DensePairs) -> Array:
        variance, total = self.dense_variance(pairs)
        return np.where(total != 0, variance, pairs.per_result(self.fill))

    def derivative(self, backward: Backward) -> None:
        backward.by_moment((self.value, self.value), self.with_ddof(backward, self.ddof))


class Std(_Spread):
    name = "std"
    sql_forms = (SqlForm("stddev", options=(1,), fewest_rows=2), SqlForm("stddev_pop", options=(0,)))
    times_taken = ("durations",)
    outcome = Outcome.SAME_UNITS

    def from_tallies(self, tallies: Tallies) -> Expr:
        variance, total = self.tallied_variance(tallies)
        return self.or_fill(call("sqrt", variance), total)

    def from_pairs(self, pairs: DensePairs) -> Array:
        variance, total = self.dense_variance(pairs)
        return np.where(total != 0, np.sqrt(variance), pairs.per_result(self.fill))

    def derivative(self, backward: Backward) -> None:
        """It is 0 for a constant, as that of a distance is at 0."""
        std, zero = cast(backward.result, F64), Constant(0, F64)
        by_variance = call("divide", self.with_ddof(backward, self.ddof), call("add", std, std))
        backward.by_moment((self.value, self.value), call("where", call("equal", std, zero), zero, by_variance))
