"""How two values vary together: covariance, correlation and the least-squares line."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ... import ir
from ...arrays import Array
from ...ir import F32, F64, Constant, Expr, call, parameter
from ...stages import Total
from .arguments import Arguments, Encoded
from .backward import Backward
from .declaration import BoundAggregate, Outcome, SqlForm
from .pairs import WIDE, DensePairs
from .tallies import Tallies
from .weighted import DenseWeights, Normalized

_ZERO, _NAN = Constant(0, F64), Constant(np.nan, F64)


class _Centred(NamedTuple):
    mean: Array
    deviations: Array


def _centred(x: Array, weights: DenseWeights) -> _Centred:
    """Measured from the heaviest value, so that the deviations of a constant are exactly 0."""
    heaviest = np.where(weights.part, abs(weights.scaled), -1)
    centre = np.take_along_axis(x, heaviest.argmax(-1, keepdims=True), -1) if x.shape[-1] else x.sum(-1, keepdims=True)
    shift = weights.sum_of(x - centre) / weights.scaled.sum(-1)
    return _Centred(centre[..., 0] + shift, x - centre - shift[..., None])


def _dense_covariance(x: _Centred, y: _Centred, weights: DenseWeights) -> Array:
    return np.asarray(weights.sum_of(x.deviations * y.deviations) / weights.scaled.sum(-1))


@dataclass(frozen=True, kw_only=True)
class OfTwoValues(Normalized):
    """A pair takes part only if it has both `value` and `other`, which is the first of `operand_names`."""

    other: Expr = _NAN

    @classmethod
    def bind(cls, arguments: Arguments) -> BoundAggregate:
        value, other = arguments.number(), arguments.second_value(cls.operand_names[0])
        dtype = F32 if np.result_type(value.dtype, other.dtype) == F32 else F64
        bound = cls.with_weights(arguments, Encoded(value, arguments.numeric_fill(), math.nan), dtype)
        return BoundAggregate(replace(bound, other=other))

    @classmethod
    def for_sql(cls, operands: Sequence[Expr], nan_wins: bool) -> Self:
        return replace(super().for_sql(operands, nan_wins), other=operands[1])

    def taking_part(self, tallies: Tallies) -> list[Expr]:
        return [*super().taking_part(tallies), tallies.not_skipped(self.other)]

    @abc.abstractmethod
    def from_moments(self, tallies: Tallies) -> Expr:
        """The result where there are pairs."""

    @abc.abstractmethod
    def from_deviations(self, value: _Centred, other: _Centred, weights: DenseWeights, pairs: DensePairs) -> Array:
        """The same, for the reference engine."""

    def from_tallies(self, tallies: Tallies) -> Expr:
        return self.or_fill(self.from_moments(tallies), self.moment(tallies))

    def from_pairs(self, pairs: DensePairs) -> Array:
        value, other = (pairs.dense(x).astype(WIDE) for x in (self.value, self.other))
        weights = self.dense_weights(pairs, pairs.taking_part(value) & pairs.taking_part(other))
        result = self.from_deviations(_centred(value, weights), _centred(other, weights), weights, pairs)
        return np.where(weights.scaled.sum(-1) != 0, result + 0, pairs.per_result(self.fill))


@dataclass(frozen=True, kw_only=True)
class Cov(OfTwoValues):
    name = "cov"
    operand_names = ("y", *Normalized.operand_names)
    option_names = ("ddof",)
    sql_forms = (
        SqlForm("covar_samp", 2, options=(1,), fewest_rows=2, slides=False),
        SqlForm("covar_pop", 2, options=(0,), slides=False),
    )

    ddof: Expr | None = None  # only with no weights

    @classmethod
    def bind(cls, arguments: Arguments) -> BoundAggregate:
        cov = super().bind(arguments).aggregate
        assert isinstance(cov, Cov)
        return BoundAggregate(
            replace(cov, ddof=parameter(arguments.options["ddof"], F64)) if cov.is_unweighted else cov
        )

    @classmethod
    def for_sql(cls, operands: Sequence[Expr], nan_wins: bool) -> Self:
        return replace(super().for_sql(operands, nan_wins), ddof=operands[2])

    def from_moments(self, tallies: Tallies) -> Expr:
        return self.covariance(tallies, self.value, self.other, self.ddof)

    def from_deviations(self, value: _Centred, other: _Centred, weights: DenseWeights, pairs: DensePairs) -> Array:
        if self.ddof is None:
            return _dense_covariance(value, other, weights)
        freedom = weights.scaled.sum(-1) - pairs.per_result(self.ddof)
        return np.where(freedom > 0, weights.sum_of(value.deviations * other.deviations) / freedom, np.nan)

    def derivative(self, backward: Backward) -> None:
        backward.by_moment((self.value, self.other), self.with_ddof(backward, self.ddof))


class Corr(OfTwoValues):
    name = "corr"
    sql_forms = (SqlForm("corr", 2, fewest_rows=2, must_vary=(0, 1), slides=False),)
    operand_names = ("y", *Normalized.operand_names)

    def from_moments(self, tallies: Tallies) -> Expr:
        a, b = (self.covariance(tallies, x, x) for x in (self.value, self.other))
        # The root of the product gives exactly 1 for equal values. Two roots serve where the product is out of range.
        product, limits = call("multiply", a, b), np.finfo(F64)
        in_range = [call("less", Constant(float(limits.tiny), F64), product), call("isfinite", product)]
        apart = call("multiply", call("sqrt", a), call("sqrt", b))
        scale = call("where", ir.all_of(in_range), call("sqrt", product), apart)
        r = call("divide", self.covariance(tallies, self.value, self.other), scale)
        r = call("minimum", call("maximum", r, Constant(-1, F64)), Constant(1, F64))
        return call(
            "where", ir.all_of([call("less", _ZERO, a), call("less", _ZERO, b), call("isfinite", scale)]), r, _NAN
        )

    def from_deviations(self, value: _Centred, other: _Centred, weights: DenseWeights, pairs: DensePairs) -> Array:
        a, b = (_dense_covariance(x, x, weights) for x in (value, other))
        r = _dense_covariance(value, other, weights) / np.sqrt(a * b)
        return np.where((a > 0) & (b > 0), r.clip(-1, 1), np.nan)

    def derivative(self, backward: Backward) -> None:
        x, y = self.value, self.other
        scale = call("multiply", *(call("sqrt", backward.moment(z, z)) for z in (x, y)))
        backward.by_moment((x, y), call("divide", Constant(1, F64), scale))
        half = call("multiply", call("divide", backward.moment(x, y), scale), Constant(-0.5, F64))
        for z in x, y:
            backward.by_moment((z, z), call("divide", half, backward.moment(z, z)))


class Slope(OfTwoValues):
    """Of the line that predicts `value` from `other`."""

    name = "slope"
    # The host subtracts the rows that leave a frame, so rounding decides whether it finds x constant there.
    sql_forms = (SqlForm("regr_slope", 2, fewest_rows=2, must_vary=(1,), slides=False),)
    operand_names = ("x", *Normalized.operand_names)

    def from_moments(self, tallies: Tallies) -> Expr:
        spread = self.covariance(tallies, self.other, self.other)
        slope = call("divide", self.covariance(tallies, self.value, self.other), spread)
        return call("where", ir.all_of([call("not_equal", spread, _ZERO), call("isfinite", spread)]), slope, _NAN)

    def from_deviations(self, value: _Centred, other: _Centred, weights: DenseWeights, pairs: DensePairs) -> Array:
        spread = _dense_covariance(other, other, weights)
        return np.where(spread != 0, _dense_covariance(value, other, weights) / spread, np.nan)

    def slope_in(self, backward: Backward) -> Expr:
        return call("divide", backward.moment(self.value, self.other), backward.moment(self.other, self.other))

    def by_slope(self, backward: Backward, derivative: Expr) -> None:
        by_covariance = call("divide", derivative, backward.moment(self.other, self.other))
        backward.by_moment((self.value, self.other), by_covariance)
        by_spread = call("negative", call("multiply", by_covariance, self.slope_in(backward)))
        backward.by_moment((self.other, self.other), by_spread)

    def derivative(self, backward: Backward) -> None:
        self.by_slope(backward, Constant(1, F64))


class Intercept(Slope):
    name = "intercept"
    sql_forms = (Slope.sql_forms[0]._replace(name="regr_intercept"),)
    outcome = Outcome.SAME_UNITS

    def from_moments(self, tallies: Tallies) -> Expr:
        y, x = (Total("ratio", (self.moment(tallies, z), self.moment(tallies)), F64) for z in (self.value, self.other))
        return call("subtract", y, call("multiply", super().from_moments(tallies), x))

    def from_deviations(self, value: _Centred, other: _Centred, weights: DenseWeights, pairs: DensePairs) -> Array:
        return np.asarray(value.mean - super().from_deviations(value, other, weights, pairs) * other.mean)

    def derivative(self, backward: Backward) -> None:
        backward.by_moment((self.value,), Constant(1, F64))
        backward.by_moment((self.other,), call("negative", self.slope_in(backward)))
        self.by_slope(backward, call("negative", backward.moment(self.other)))
