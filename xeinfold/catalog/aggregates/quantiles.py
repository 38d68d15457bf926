"""Aggregates of the values in sorted order. They have no state of a fixed size."""

from __future__ import annotations

import math
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from ... import ir
from ...arrays import Array, DType
from ...ir import F32, F64, FALSE, I64, Axis, Constant, Expr, Variable, call, cast, parameter
from ...stages import Total
from .arguments import Arguments, Encoded
from .declaration import BoundAggregate, Outcome, SqlForm
from .extremes import bind_pick
from .pairs import WIDE, DensePairs
from .tallies import Tallies
from .weighted import Weighted

Place = Callable[[Expr, Expr], Expr]  # from the count and q to a place among the sorted values, counted from 0


def _number(x: Expr | float) -> Expr:
    return x if isinstance(x, Expr) else Constant(x, F64)


def _binary(op: str) -> Callable[[Expr | float, Expr | float], Expr]:
    return lambda a, b: call(op, _number(a), _number(b))


_plus, _minus, _times, _equal = map(_binary, ("add", "subtract", "multiply", "equal"))


def _linear(n: Expr, q: Expr) -> Expr:
    return _times(_minus(n, 1), q)


def _plotted(alpha: float, beta: float) -> Place:
    """Hyndman and Fan's family, rounded step by step as NumPy does."""
    return lambda n, q: _minus(_plus(_times(n, q), _plus(alpha, _times(q, 1 - alpha - beta))), 1)


def _averaged(n: Expr, q: Expr) -> Expr:
    place = _minus(_times(n, q), 1)
    return call("where", _equal(call("ceil", place), place), _plus(place, 0.5), call("ceil", place))


# The methods that pick one of the values, and those that may go between two.
_PICKING: dict[str, Place] = {
    "inverted_cdf": lambda n, q: call("ceil", _minus(_times(n, q), 1)),
    "closest_observation": lambda n, q: _minus(call("rint", _times(n, q)), 1),
    "lower": lambda n, q: call("floor", _linear(n, q)),
    "higher": lambda n, q: call("ceil", _linear(n, q)),
    "nearest": lambda n, q: call("rint", _linear(n, q)),
}
METHODS: dict[str, Place] = _PICKING | {
    "linear": _linear,
    "midpoint": lambda n, q: _times(0.5, _plus(call("floor", _linear(n, q)), call("ceil", _linear(n, q)))),
    "averaged_inverted_cdf": _averaged,
    "interpolated_inverted_cdf": _plotted(0, 1),
    "hazen": _plotted(0.5, 0.5),
    "weibull": _plotted(0, 0),
    "median_unbiased": _plotted(1 / 3, 1 / 3),
    "normal_unbiased": _plotted(3 / 8, 3 / 8),
}


def _between(a: Expr, b: Expr, share: Expr) -> Expr:
    """From the nearer end, as in NumPy. Where the gap is not finite, the ends are weighed instead."""
    gap, rest = _minus(b, a), _minus(1, share)
    is_nearer_a = call("less", share, _number(0.5))
    stepped = call("where", is_nearer_a, _plus(a, _times(gap, share)), _minus(b, _times(gap, rest)))
    inside = call("where", call("isfinite", gap), stepped, _plus(_times(a, rest), _times(b, share)))
    return call("where", _equal(share, 0), a, inside)


def _check_weights(weight: Expr) -> None:
    stored = ir.uncast(weight)
    if isinstance(stored, Variable) and isinstance(stored.data, np.ndarray) and stored.data.size:
        least, most = (end.reduce(stored.data, axis=None) for end in (np.fmin, np.fmax))
        if least < 0 or most == math.inf:
            found = least if least < 0 else most
            raise ValueError(f"the weights of xf.quantile must be finite and not negative; found {found}")


@dataclass(frozen=True, kw_only=True)
class Quantile(Weighted):
    name = "quantile"
    operand_names: ClassVar[tuple[str, ...]] = ("weights",)
    option_names: ClassVar[tuple[str, ...]] = ("q", "method")
    outcome = Outcome.AVERAGE
    sql_forms = (SqlForm("percentile_cont", 2),)

    q: Variable  # one number, or several along the new axis
    method: str
    fill: Expr
    missing: Expr | None = None  # the result where a value is missing and is not skipped, or a weight is unfit
    spoils: Expr = FALSE  # where a time or a text is missing; a number shows that by being NaN
    steps: float | None = None  # The way between two values is rounded down to one of so many steps.

    @property
    def new_axis(self) -> Axis | None:
        return self.q.dims[0] if self.q.dims else None

    @classmethod
    def bind(cls, arguments: Arguments) -> BoundAggregate:
        levels, method = np.array(arguments.options.get("q", 0.5), F64), str(arguments.options.get("method", "linear"))
        q = Variable(levels, tuple(Axis("quantile", "rank", size) for size in levels.shape), F64, label=True)
        labels = levels if q.dims else None
        if (weight := arguments.weight("weights", F64) if cls.operand_names else None) is not None:
            _check_weights(weight)
        if method in _PICKING:
            fields, restore = bind_pick(arguments, arguments.value, 1, is_weighted=weight is not None)
            return BoundAggregate(cls(**fields, weight=weight, q=q, method=method), restore, labels)
        if arguments.value.holds in ("dates", "durations"):
            x = arguments.float_ticks()
        else:
            x = Encoded(arguments.number(), arguments.numeric_fill(), math.nan)
        dtype = F32 if x.expr.dtype == F32 else F64
        fill, missing = cast(parameter(x.fill, F64), dtype), Constant(math.nan, dtype)
        bound = cls(value=x.expr, dtype=dtype, skipna=arguments.skipna, q=q, method=method, fill=fill, missing=missing)
        return BoundAggregate(bound, x.restore, labels)

    @classmethod
    def sql_type(cls, column: DType) -> DType:
        return F32 if column == F32 else F64

    @classmethod
    def for_sql(cls, operands: Sequence[Expr], nan_wins: bool) -> Self:
        x, q = operands
        assert isinstance(q, Variable)
        nan = Constant(math.nan, x.dtype)
        # The host goes between two values in millionths.
        return cls(value=x, dtype=x.dtype, skipna=False, q=q, method="linear", fill=nan, missing=nan, steps=1e6)

    def from_tallies(self, tallies: Tallies) -> Expr:
        x, weighs = self.value, self.has_weight()
        faults = [] if self.skipna else [self.spoils, ir.negation(ir.present(x))]
        part = [*weighs, ir.present(x)]
        count = cast(tallies.how_many(*part), F64)
        if (w := self.weight) is None:
            found = self._at_place(tallies.add("sorted", part, x), count)
        else:
            is_fit = ir.all_of([call("less", Constant(0, w.dtype), w), call("isfinite", w)])
            faults.append(ir.all_of([tallies.not_skipped(x), ir.negation(is_fit)]))
            found = Total("at_share", (tallies.add("sorted", [*part, is_fit], x, cast(w, F64)),), x.dtype, self.q)
        result = call("where", _equal(count, 0), self.fill, cast(found, self.dtype))
        if self.missing is None or (fault := ir.any_of(faults)) == FALSE:
            return result
        return call("where", tallies.some(*weighs, fault), self.missing, result)

    def _at_place(self, tally: int, count: Expr) -> Expr:
        place = call("maximum", call("minimum", METHODS[self.method](count, self.q), _minus(count, 1)), _number(0))
        whole = call("floor", place)
        low = Total("at_rank", (tally,), self.value.dtype, cast(whole, I64))
        if self.method in _PICKING:
            return low
        high = Total("after_rank", (tally,), self.value.dtype, cast(whole, I64))
        share = _minus(place, whole)
        if self.steps is not None:
            share = call("divide", call("floor", _times(share, self.steps)), _number(self.steps))
        return _between(cast(low, F64), cast(high, F64), share)

    def from_pairs(self, pairs: DensePairs) -> Array:
        x, levels = pairs.dense(self.value), pairs.per_result(self.q).ravel()
        w = np.ones(x.shape) if self.weight is None else pairs.dense(self.weight)
        part = pairs.taking_part(x) & pairs.taking_part(w) & (w != 0)
        faulty = (x != x) | pairs.dense(self.spoils) | ~((w > 0) & np.isfinite(w))
        result = np.full((*x.shape[:-1], len(levels)), pairs.per_result(self.fill).ravel()[0], self.dtype)
        for output in np.ndindex(x.shape[:-1]):
            if faulty[output][own := part[output]].any():
                assert self.missing is not None
                result[output] = pairs.per_result(self.missing).ravel()[0]
            elif own.any():
                result[output] = self._by_numpy(x[output][own], w[output][own], levels)
        return result if self.q.dims else result[..., 0]

    def _by_numpy(self, x: Array, w: Array, levels: Array) -> Array:
        """NumPy finds the places. Its own step between two values would make NaN of an infinite one."""
        order, weighs = np.argsort(x), self.weight is not None
        method = typing.cast(typing.Literal["linear"], self.method)
        places = np.quantile(np.arange(len(x)), levels, method=method, weights=w[order] if weighs else None)
        low, high = (x[order[end(places).astype(I64)]] for end in (np.floor, np.ceil))
        if self.method in _PICKING:
            return low
        share = (places % 1 if self.steps is None else np.floor(places % 1 * self.steps) / self.steps).astype(WIDE)
        return np.where(low == high, low, low * (1 - share) + high * share)


class Median(Quantile):
    name = "median"
    sql_forms = (SqlForm("median", options=(0.5,)),)
    operand_names = ()
    option_names = ()
