"""Aggregates that add up their pairs. With no pair each has an identity, so none uses `fill_value`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from ... import ir
from ...arrays import Array, DType
from ...ir import BOOL, F32, F64, FALSE, I64, Constant, Expr, call, cast
from ...stages import Total
from .arguments import Arguments, Encoded
from .backward import Backward
from .declaration import BoundAggregate, DeclaredAggregate, Outcome, SqlForm, Takes
from .pairs import WIDE, DensePairs
from .tallies import Tallies
from .weighted import Weighted


class Count(DeclaredAggregate):
    name = "count"
    takes = Takes.PRESENCE
    sql_forms = (SqlForm("count"),)

    @classmethod
    def bind(cls, arguments: Arguments) -> BoundAggregate:
        return BoundAggregate(cls(value=arguments.presence(), dtype=I64, skipna=arguments.skipna))

    @classmethod
    def of_numbers(cls, x: Expr, skipna: bool, nan_wins: bool) -> Self:
        return cls(value=x, dtype=I64, skipna=skipna)

    def from_tallies(self, tallies: Tallies) -> Expr:
        return tallies.how_many(tallies.not_skipped(self.value))

    def from_pairs(self, pairs: DensePairs) -> Array:
        return pairs.taking_part(pairs.dense(self.value)).sum(-1)


class _OfBooleans(DeclaredAggregate):
    takes = Takes.BOOLEANS

    @classmethod
    def bind(cls, arguments: Arguments) -> BoundAggregate:
        return BoundAggregate(cls(value=arguments.boolean(), dtype=BOOL, skipna=arguments.skipna))

    @classmethod
    def sql_type(cls, column: DType) -> DType:
        return BOOL


class AnyOf(_OfBooleans):
    name = "any"
    neutral = False
    sql_forms = (SqlForm("bool_or", slides=False),)

    def from_tallies(self, tallies: Tallies) -> Expr:
        return tallies.some(self.value)

    def from_pairs(self, pairs: DensePairs) -> Array:
        return np.asarray((pairs.dense(self.value) & pairs.admitted).any(-1))


class AllOf(_OfBooleans):
    name = "all"
    neutral = True
    sql_forms = (SqlForm("bool_and", slides=False),)

    def from_tallies(self, tallies: Tallies) -> Expr:
        return ir.negation(tallies.some(ir.negation(self.value)))

    def from_pairs(self, pairs: DensePairs) -> Array:
        return np.asarray((pairs.dense(self.value) | ~pairs.admitted).all(-1))


@dataclass(frozen=True, kw_only=True)
class Sum(DeclaredAggregate):
    name = "sum"
    operand_names = ("weights",)
    takes = Takes.SUMMANDS
    outcome = Outcome.SAME_UNITS
    cell_method: ClassVar[str | None] = "sum"
    inner_fold = "sum"
    sql_forms = (SqlForm("sum"),)

    # Durations are integers, with no NaN. Without `skipna`, the result is `missing` if `spoils` holds for any pair.
    spoils: Expr = FALSE
    missing: Expr | None = None
    wraps: bool = False  # An integer sum that overflows wraps around, as in SQL, and is no error.

    @classmethod
    def given(cls, operands: Collection[str]) -> type[DeclaredAggregate]:
        return WeightedSum if operands else cls

    @classmethod
    def bind(cls, arguments: Arguments) -> BoundAggregate:
        value, skipna = arguments.value, arguments.skipna
        if value.holds != "durations":
            x = arguments.number()
            return BoundAggregate(cls(value=x, dtype=x.dtype if x.dtype.kind == "f" else I64, skipna=skipna))
        ticks = arguments.summed_ticks()
        spoils = FALSE if skipna else value.missing
        missing = None if spoils == FALSE else Constant(ticks.missing, I64)
        total = cls(value=ticks.expr, dtype=I64, skipna=skipna, spoils=spoils, missing=missing)
        return BoundAggregate(total, ticks.restore)

    @classmethod
    def sql_type(cls, column: DType) -> DType:
        return F64 if column.kind == "f" else I64

    @classmethod
    def for_sql(cls, operands: Sequence[Expr], nan_wins: bool) -> Self:
        return cls(value=operands[0], dtype=operands[0].dtype, skipna=False, wraps=True)

    def from_tallies(self, tallies: Tallies) -> Expr:
        x = self.value
        if x.dtype == BOOL:
            return tallies.how_many(x)
        if x.dtype.kind == "f":
            return Total("value", (tallies.real([], x, dtype=self.dtype, skip_nan=self.skipna),), F64)
        total = Total("wrapped" if self.wraps else "value", (tallies.add("integer", [], x),), I64)
        return total if self.missing is None else call("where", tallies.some(self.spoils), self.missing, total)

    def from_pairs(self, pairs: DensePairs) -> Array:
        x = pairs.dense(self.value)
        part = pairs.taking_part(x)
        summands = np.where(part, x, 0)
        if x.dtype.kind == "f":
            return summands.sum(-1, dtype=WIDE) + 0  # Adding 0 turns −0.0 into 0.0.
        if self.wraps:
            return summands.sum(-1, dtype=np.int64)
        total = np.asarray(summands.astype(object).sum(-1), object)
        if np.any((total >= 2**63) | (total < -(2**63))):
            raise OverflowError("an integer sum does not fit in int64")
        if self.missing is None:
            return total
        return np.where((part & pairs.dense(self.spoils)).any(-1), pairs.per_result(self.missing), total)

    def derivative(self, backward: Backward) -> None:
        backward.by_pair(self.value, Constant(1, self.dtype))


@dataclass(frozen=True, kw_only=True)
class WeightedSum(Sum, Weighted):
    """The numerator of a weighted mean. Its units are those of a product, so it keeps no attributes."""

    takes = Takes.FLOATS
    outcome = Outcome.OTHER
    cell_method = None

    @classmethod
    def bind(cls, arguments: Arguments) -> BoundAggregate:
        x = arguments.float_ticks() if arguments.value.holds == "durations" else Encoded(arguments.number(), 0, np.nan)
        dtype = F32 if x.expr.dtype == F32 else F64
        weight = arguments.weight("weights", dtype)
        return BoundAggregate(cls(value=x.expr, dtype=dtype, skipna=arguments.skipna, weight=weight), x.restore)

    def from_tallies(self, tallies: Tallies) -> Expr:
        weights = [] if self.weight is None else [self.weight]
        dtype = np.result_type(self.dtype, *(w.dtype for w in weights))
        conditions = [*self.has_weight(), tallies.not_skipped(self.value)]
        return Total("value", (tallies.real(conditions, *weights, self.value, dtype=dtype),), F64)

    def from_pairs(self, pairs: DensePairs) -> Array:
        x = pairs.dense(self.value).astype(WIDE)
        w = np.ones_like(x) if self.weight is None else pairs.dense(self.weight).astype(WIDE)
        return np.where(pairs.taking_part(x) & pairs.taking_part(w) & (w != 0), w * x, 0).sum(-1) + 0

    def derivative(self, backward: Backward) -> None:
        backward.by_pair(self.value, self.weight or Constant(1, self.dtype))
        if self.weight is not None:
            backward.by_pair(self.weight, self.value)


class LogSumExp(DeclaredAggregate):
    name = "logsumexp"

    @classmethod
    def bind(cls, arguments: Arguments) -> BoundAggregate:
        x = arguments.number()
        dtype = F32 if x.dtype == F32 else F64
        return BoundAggregate(cls(value=cast(x, dtype), dtype=dtype, skipna=arguments.skipna))

    def from_tallies(self, tallies: Tallies) -> Expr:
        log = Total("log", (tallies.real([], dtype=self.dtype, score=self.value, skip_nan=self.skipna),), F64)
        if self.skipna:
            return log
        # The tally cannot tell a score of NaN from one of +inf, so the NaNs are counted apart.
        return call("where", tallies.some(call("isnan", self.value)), Constant(np.nan, F64), log)

    def from_pairs(self, pairs: DensePairs) -> Array:
        x = pairs.dense(self.value)
        x = np.where(pairs.taking_part(x), x, -np.inf).astype(WIDE)
        peak = x.max(-1, initial=-np.inf)
        return np.where(np.isinf(peak), peak, peak + np.log(np.exp(x - peak[..., None]).sum(-1)))

    def derivative(self, backward: Backward) -> None:
        backward.by_share()
