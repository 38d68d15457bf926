"""Aggregates that pick the value of the pair with the least or the greatest key."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar, Self, TypedDict

import numpy as np

from ... import ir
from ...arrays import Array, DType, limits_of
from ...ir import BOOL, F32, F64, FALSE, I64, TRUE, Axis, Constant, Expr, Variable, call, cast, parameter
from ...ramp import Ramp
from ...stages import MonoidName, Total
from .arguments import Arguments, Encoded, Restore, TypedOperand
from .backward import Backward
from .declaration import BoundAggregate, DeclaredAggregate, Outcome, SqlForm, Takes
from .pairs import DensePairs
from .tallies import Tallies


def widened(dtype: DType, fill: float) -> DType:
    """The type that holds both the values of `dtype` and `fill`."""
    if dtype.kind == "f":
        return dtype
    low, high = limits_of(dtype)
    if math.isfinite(fill) and fill == int(fill):
        if low <= int(fill) <= high:
            return dtype
        return np.result_type(dtype, np.min_scalar_type(int(fill)) if abs(fill) < 2**63 else F64)
    return F32 if dtype.itemsize <= 2 and dtype != BOOL else F64


def may_be_nan(expr: Expr) -> bool:
    """False only where the labels and the formula rule NaN out."""

    def is_safe(node: Expr) -> bool:
        if isinstance(node, Variable):
            return isinstance(node.data, Ramp) or (node.label and bool(np.isfinite(node.values).all()))
        if node.op == "sqrt":
            return all(map(ir.is_square, ir.terms(node.args[0], "add")))
        return node.op in ("constant", "cast", "add", "subtract", "multiply", "negative", "absolute", "arc", "wrap")

    nodes = ir.walk(expr, stop=lambda node: node.dtype.kind != "f")
    return not all(is_safe(node) for node in nodes if node.dtype.kind == "f")


class _PickFields(TypedDict):
    value: Expr
    dtype: DType
    skipna: bool
    where: Expr
    fill: Expr
    spoils: Expr
    missing: Expr | None


def bind_pick(
    arguments: Arguments, key: TypedOperand, k: int, is_weighted: bool = False
) -> tuple[_PickFields, Restore | None]:
    """Integers stay integers, unless a result may need a fill or a NaN that they cannot hold."""
    value, skipna = arguments.value, arguments.skipna
    has_value: Expr = TRUE
    if skipna and value.expr != key.expr:  # A missing key is never picked, so a value that is the key needs no test.
        has_value = ir.all_of([ir.negation(value.missing), ir.present(value.expr) if may_be_nan(value.expr) else TRUE])
    key_has_gaps = key.missing != FALSE or may_be_nan(key.expr)
    can_be_empty = is_weighted or key_has_gaps or has_value != TRUE or not arguments.surely_has(k)
    keeps_gaps = key_has_gaps and not skipna
    can_be_missing = keeps_gaps or is_weighted  # A weight may be unfit.
    dtype: DType = I64
    if value.holds == "numbers":
        fill = arguments.numeric_fill()
        x = Encoded(value.expr, fill if can_be_empty else 0, math.nan)
        dtype = widened(value.expr.dtype, fill) if can_be_empty else value.expr.dtype
        dtype = widened(dtype, math.nan) if can_be_missing else dtype
    else:
        x = arguments.text_codes(can_be_empty, can_be_missing) if value.holds == "text" else arguments.whole_ticks()
    with np.errstate(over="ignore"):
        typed_fill = parameter(x.fill, dtype)
    fields = _PickFields(
        value=x.expr,
        dtype=dtype,
        skipna=skipna,
        where=TRUE if keeps_gaps else ir.all_of([ir.negation(key.missing), has_value]),
        fill=typed_fill,
        spoils=key.missing if keeps_gaps else FALSE,
        missing=Constant(x.missing, dtype) if can_be_missing else None,
    )
    return fields, x.restore


@dataclass(frozen=True, kw_only=True)
class _Pick(DeclaredAggregate):
    outcome = Outcome.PICK
    monoid: ClassVar[MonoidName]
    greatest: ClassVar[bool]  # whether the greatest key wins, or the least

    fill: Expr  # the result where there is no pair to pick
    missing: Expr | None = None  # the result where some pair's key is missing; None if such pairs are skipped
    spoils: Expr = FALSE  # where a key of times or text is missing; a number shows that by being NaN

    def picked(self, tallies: Tallies, tally: int, key: Expr) -> Expr:
        best = cast(Total("value", (tally,), self.value.dtype), self.dtype)
        result = call("where", Total("seen", (tally,), BOOL), best, self.fill)
        if self.missing is None:
            return result
        gap = self.spoils if self.spoils != FALSE else ir.negation(ir.present(key))
        return call("where", tallies.some(gap), self.missing, result)

    def picked_by_sorting(self, pairs: DensePairs, key: Array) -> Array:
        k = 1 if self.new_axis is None else self.new_axis.size
        gaps = (key != key) | pairs.dense(self.spoils)
        part, spoiled = pairs.admitted & ~gaps, np.asarray((pairs.admitted & gaps).any(-1, keepdims=True))
        if self.greatest:
            key = -key if key.dtype.kind == "f" else ~key
        padding = [(0, 0)] * (key.ndim - 1) + [(0, k)]  # There may be fewer than k sources.
        x, key, part = (np.pad(array, padding) for array in (pairs.dense(self.value).astype(self.dtype), key, part))
        order = np.lexsort((key, ~part))[..., :k]
        x, part = (np.take_along_axis(array, order, -1) for array in (x, part))
        if self.new_axis is None:
            x, part, spoiled = x[..., 0], part[..., 0], spoiled[..., 0]
        result = np.where(part, x, pairs.per_result(self.fill))
        return result if self.missing is None else np.where(spoiled, pairs.per_result(self.missing), result)


class Extreme(_Pick):
    """The value is its own key. A pair that is there twice counts as once."""

    takes = Takes.ORDERED

    @classmethod
    def bind(cls, arguments: Arguments) -> BoundAggregate:
        fields, restore = bind_pick(arguments, arguments.value, 1)
        return BoundAggregate(cls(**fields), restore)

    @classmethod
    def of_numbers(cls, x: Expr, skipna: bool, nan_wins: bool) -> Self:
        nothing = Constant(np.nan if x.dtype.kind == "f" else 0, x.dtype)
        return cls(value=x, dtype=x.dtype, skipna=skipna, fill=nothing, missing=nothing if nan_wins else None)

    @classmethod
    def sql_type(cls, column: DType) -> DType:
        return column

    def from_tallies(self, tallies: Tallies) -> Expr:
        x = self.value
        return self.picked(tallies, tallies.add(self.monoid, [], x, dtype=F32 if x.dtype == F32 else F64), x)

    def from_pairs(self, pairs: DensePairs) -> Array:
        return self.picked_by_sorting(pairs, pairs.dense(self.value))

    def derivative(self, backward: Backward) -> None:
        backward.to_winner(self.value, self.greatest)


class Min(Extreme):
    name = "min"
    monoid = "min"
    greatest = False
    cell_method = "minimum"
    inner_fold = "min"
    # Over a frame that rows leave, the host keeps an earlier minimum where the frame holds only NULLs.
    sql_forms = (SqlForm("min", slides=False),)


class Max(Extreme):
    name = "max"
    monoid = "max"
    greatest = True
    cell_method = "maximum"
    inner_fold = "max"
    sql_forms = (SqlForm("max"),)


@dataclass(frozen=True, kw_only=True)
class _ByKey(_Pick):
    operand_names = ("key",)
    option_names = ("k", "dim")
    takes = Takes.CARRIED

    key: Expr
    rank: Axis | None = None  # along which the best k lie

    @property
    def new_axis(self) -> Axis | None:
        return self.rank

    @classmethod
    def bind(cls, arguments: Arguments) -> BoundAggregate:
        key, k = arguments.key("key"), arguments.options["k"]
        assert k is None or isinstance(k, int | np.integer)
        fields, restore = bind_pick(arguments, key, int(k or 1))
        rank = None if k is None else Axis(arguments.options["dim"], "rank", int(k))
        return BoundAggregate(cls(**fields, key=key.expr, rank=rank), restore)

    def from_tallies(self, tallies: Tallies) -> Expr:
        k = 1 if self.rank is None else self.rank.size
        return self.picked(
            tallies, tallies.add(self.monoid, [], self.key, tallies.position(), self.value, k=k), self.key
        )

    def from_pairs(self, pairs: DensePairs) -> Array:
        return self.picked_by_sorting(pairs, pairs.dense(self.key))

    def derivative(self, backward: Backward) -> None:
        backward.to_winner(self.key, self.greatest)


class MinBy(_ByKey):
    name = "min_by"
    monoid = "min_by"
    greatest = False


class MaxBy(_ByKey):
    name = "max_by"
    monoid = "max_by"
    greatest = True
