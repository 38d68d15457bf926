"""Aggregates lowered to tallies (monoids over the pairs) and a formula of their totals. One kernel runs a stage."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from . import ir
from .arrays import Array, DType
from .ir import (
    BOOL,
    F32,
    F64,
    FALSE,
    I64,
    TRUE,
    Aggregate,
    Axis,
    Constant,
    Data,
    Expr,
    Fold,
    Grouping,
    Pending,
    Variable,
    call,
    cast,
)
from .rounding import DIGITS, VARIANCE_DIGITS

MonoidName = Literal["count", "integer", "real", "min", "max", "min_by", "max_by"]
Reading = Literal["value", "wrapped", "seen", "nonzero", "log", "ratio", "variance"]


@dataclass(frozen=True)
class Tally:
    """A monoid's total over the pairs that meet `conditions`. `catalog/monoids` says what each one does."""

    kind: MonoidName
    conditions: tuple[Expr, ...]
    operands: tuple[Expr, ...] = ()
    score: Expr | None = None
    skip_nan: bool = False  # leave out a NaN score or, with no score, a NaN product
    dtype: DType = F32  # the least precision that will do
    digits: int = 3  # of the scaled accumulator
    k: int = 1


class Total(Expr):
    """A reading of one or more tallies, by their numbers.

    | Reading | Gives |
    |---|---|
    | value, wrapped | The total. An integer sum that overflows is an error, or else wraps around. |
    | seen, nonzero | Whether an extreme was found; whether a sum differs from 0 |
    | log, ratio | The logarithm of a sum, and the ratio of two, even if the sums are beyond the range of floats |
    | variance | From the tallies Σw, Σwx and Σwx². Its argument, if it has one, is `ddof`. |
    """

    detail: tuple[Reading, tuple[int, ...]]

    def __init__(self, reading: Reading, tallies: tuple[int, ...], dtype: DType, *args: Expr) -> None:
        super().__init__("total", args, dtype, (reading, tallies))

    @property
    def reading(self) -> Reading:
        return self.detail[0]

    @property
    def tallies(self) -> tuple[int, ...]:
        return self.detail[1]


@dataclass(frozen=True)
class Result:
    expr: Expr
    ranks: int = 0  # the length of a last axis, of the best k


class Order:
    """Another order of the positions along an axis. The nth in that order is stored at `stored_at[n]`."""

    def __init__(self, stored_at: Array) -> None:
        self.stored_at = stored_at

    @functools.cached_property
    def place_of(self) -> Array:
        """For each stored position, its place in the order."""
        places = np.empty_like(self.stored_at)
        places[self.stored_at] = np.arange(len(places))
        return places


@dataclass(frozen=True)
class Stage:
    tallies: tuple[Tally, ...]
    results: tuple[Result, ...]
    sources: tuple[Axis, ...]
    outputs: tuple[Axis, ...]
    targets: frozenset[Axis]
    mask: Expr = TRUE  # reads labels alone, so that it can be planned
    grouping: Grouping | None = None
    stops: Variable | None = None  # in place of a mask: each target takes the sources before its stop
    order: Order | None = None
    scattered_targets: bool = False  # Their order then depends on the chunks, so their tiles must decide no bits.

    @property
    def takes_variance(self) -> bool:
        nodes = ir.walk(*ir.exprs_in(self.results))
        return any(isinstance(node, Total) and node.reading == "variance" for node in nodes)


@dataclass(frozen=True, eq=False)
class Produced(Pending):
    """The array that a stage's result will be."""

    stage: Stage
    number: int = 0


@dataclass(frozen=True, eq=False)
class Taken(Pending):
    """The array that `data` will be, with one of its axes put in `order`."""

    data: Data
    axis: int
    order: Array


def taken(array: Array, axis: int, order: Array) -> Array:
    """`array`, which may be lazy, with one of its axes put in `order`. The dimensions of `order` replace that axis."""
    flat = order.ravel()
    is_reversal = len(flat) == array.shape[axis] and np.array_equal(flat, np.arange(len(flat))[::-1])
    picked = array[(*[slice(None)] * axis, slice(None, None, -1) if is_reversal else flat)]
    return picked.reshape((*array.shape[:axis], *order.shape, *array.shape[axis + 1 :]))


def makers(arrays: Iterable[Data]) -> Iterator[Stage]:
    """The stages whose results are among `arrays`."""
    for data in arrays:
        while isinstance(data, Taken):
            data = data.data
        if isinstance(data, Produced):
            yield data.stage


def reads_labels_only(expr: Expr) -> bool:
    return all(v.label for v in ir.variables(expr)) and not any(isinstance(n, ir.Pipeline) for n in ir.walk(expr))


def lower(fold: Fold) -> Stage:
    aggregate = fold.aggregate
    conditions = ir.conjuncts(fold.mask, aggregate.where)
    planned = [condition for condition in conditions if reads_labels_only(condition)]
    lowering = _Lowering(fold, aggregate, [condition for condition in conditions if condition not in planned])
    result = Result(lowering.result(), 0 if aggregate.rank is None else aggregate.rank.size)
    tallies = tuple(lowering.tallies)
    return Stage(tallies, (result,), fold.sources, fold.outputs, fold.targets, ir.all_of(planned), fold.grouping)


class _Lowering:
    """Each aggregate, declared once."""

    def __init__(self, fold: Fold, aggregate: Aggregate, conditions: list[Expr]) -> None:
        self.fold, self.aggregate, self.conditions = fold, aggregate, conditions
        self.x, self.dtype = aggregate.value, aggregate.dtype
        self.tallies: list[Tally] = []

    def result(self) -> Expr:
        kind = self.aggregate.kind
        shared = {"var": self.mean, "std": self.mean, "max": self.min, "min_by": self.min, "max_by": self.min}
        return cast((shared.get(kind) or getattr(self, kind))(), self.dtype)

    def tally(self, kind: Any, conditions: list[Expr], *operands: Expr, **fields: Any) -> int:
        tally = Tally(kind, tuple(ir.conjuncts(*self.conditions, *conditions)), operands, **fields)
        if tally not in self.tallies:
            self.tallies.append(tally)
        return self.tallies.index(tally)

    def real(self, conditions: list[Expr], *factors: Expr, dtype: DType, extra: int = 0, **fields: Any) -> int:
        digits = DIGITS[4 if self.dtype == F32 else 8] + extra
        return self.tally("real", conditions, *(cast(f, dtype) for f in factors), dtype=dtype, digits=digits, **fields)

    def how_many(self, *conditions: Expr) -> Expr:
        return Total("value", (self.tally("count", list(conditions)),), I64)

    def some(self, *conditions: Expr) -> Expr:
        return Total("nonzero", (self.tally("count", list(conditions)),), BOOL)

    def present(self, expr: Expr) -> Expr:
        return ir.present(expr) if self.aggregate.skipna else TRUE

    def count(self) -> Expr:
        return self.how_many(self.present(self.x))

    def any(self) -> Expr:
        return self.some(self.x)

    def all(self) -> Expr:
        return ir.negation(self.some(ir.negation(self.x)))

    def sum(self) -> Expr:
        if self.x.dtype == BOOL:
            return self.how_many(self.x)
        if self.x.dtype.kind != "f":
            reading: Reading = "wrapped" if self.aggregate.wraps else "value"
            return self.unless_spoiled(Total(reading, (self.tally("integer", [], self.x),), I64), self.x)
        return Total("value", (self.real([], self.x, dtype=self.dtype, skip_nan=self.aggregate.skipna),), F64)

    def logsumexp(self) -> Expr:
        skipna = self.aggregate.skipna
        log = Total("log", (self.real([], dtype=self.dtype, score=self.x, skip_nan=skipna),), F64)
        # +inf and NaN both spoil the sum, and only this tells them apart.
        return log if skipna else call("where", self.some(call("isnan", self.x)), Constant(np.nan, F64), log)

    def mean(self) -> Expr:
        aggregate, x = self.aggregate, self.x
        weight, score, skipna = aggregate.weight, aggregate.log_weight, aggregate.skipna
        weights = [] if weight is None else [weight]
        weighs = [call("weighs", w) if skipna else call("not_equal", w, Constant(0, w.dtype)) for w in weights]
        taking_part = [*weighs, self.present(x)]
        dtype = np.result_type(self.dtype, *(w.dtype for w in weights))
        extra = 0 if aggregate.kind == "mean" else VARIANCE_DIGITS

        def moment(power: int, conditions: list[Expr] = taking_part) -> int:
            if not weights and score is None:
                if power == 0:
                    return self.tally("count", conditions)
                if aggregate.kind == "mean" and x.dtype.kind != "f" and not self.fold.targets:
                    return self.tally("integer", conditions, x)
            skip_nan = skipna and score is not None
            return self.real(
                conditions, *weights, *[x] * power, dtype=dtype, extra=extra, score=score, skip_nan=skip_nan
            )

        total = moment(0)
        result: Expr
        if aggregate.kind == "mean":
            result = Total("ratio", (moment(1), total), F64)
        else:
            result = Total("variance", (total, moment(1), moment(2)), F64, *filter(None, [aggregate.ddof]))
            result = call("sqrt", result) if aggregate.kind == "std" else result
        assert aggregate.fill is not None
        result = call("where", Total("nonzero", (total,), BOOL), cast(result, self.dtype), aggregate.fill)
        keep = [aggregate.keep]
        if aggregate.min_count is not None:
            scored = [] if score is None else [call("less", Constant(-np.inf, score.dtype), score)]
            keep.append(call("less_equal", aggregate.min_count, self.how_many(*taking_part, *scored)))
        if aggregate.most_missing is not None and ir.present(x) != TRUE:
            absent = moment(0, [*weighs, ir.negation(ir.present(x))])
            keep.append(call("less_equal", Total("ratio", (absent, total), F64), aggregate.most_missing))
        kept = ir.all_of(keep)
        return result if kept == TRUE else call("where", kept, result, Constant(np.nan, self.dtype))

    def min(self) -> Expr:
        aggregate, x = self.aggregate, self.x
        assert aggregate.fill is not None
        if aggregate.key is None:
            key, number = x, self.tally(aggregate.kind, [], x, dtype=F32 if x.dtype == F32 else F64)
        else:
            k = 1 if aggregate.rank is None else aggregate.rank.size
            key, number = aggregate.key, self.tally(aggregate.kind, [], aggregate.key, self.position(), x, k=k)
        best = cast(Total("value", (number,), x.dtype), self.dtype)
        result = call("where", Total("seen", (number,), BOOL), best, aggregate.fill)
        return self.unless_spoiled(result, key)

    def unless_spoiled(self, result: Expr, key: Expr) -> Expr:
        aggregate = self.aggregate
        if aggregate.missing is None:
            return result
        gap = aggregate.spoils if aggregate.spoils != FALSE else ir.negation(ir.present(key))
        return call("where", self.some(gap), aggregate.missing, result)

    def position(self) -> Expr:
        """A source's place in C order, which breaks ties."""
        sources = self.fold.sources
        strides = [math.prod(ir.shape_of(sources[i + 1 :])) for i in range(len(sources))]
        places = (Variable(np.arange(a.size) * s, (a,), I64, label=True) for a, s in zip(sources, strides, strict=True))
        position = ir.chain("add", places)
        assert position is not None
        return position
