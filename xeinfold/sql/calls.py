"""A call of an aggregate: its arguments, its FILTER, and the cases in which the host makes it NULL."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..catalog.aggregates import Count, DeclaredAggregate, Quantile, aggregate_in_sql
from ..ir import BOOL, F64, I64
from . import nan_signs, scalars, wire
from .choices import null_unless
from .declined import Declined
from .host import RawExpr
from .values import Relation, SqlValue, literal

# Gives an aggregate, by its name, of an operand over the rows of a group or a frame.
Folder = Callable[[str, SqlValue], SqlValue]

# The rest of the `regr_` family: an aggregate, which of (y, x) it takes, and a last step.
_REGRESSION = {
    "regr_count": ("count", (0,), "unsigned"),
    "regr_avgx": ("avg", (1,), None),
    "regr_avgy": ("avg", (0,), None),
    "regr_sxx": ("var_pop", (1,), "total"),
    "regr_syy": ("var_pop", (0,), "total"),
    "regr_sxy": ("covar_pop", (0, 1), "total"),
    "regr_r2": ("corr", (0, 1), "square"),
}


def _together(operands: Sequence[SqlValue]) -> SqlValue:
    return operands[0] if len(operands) == 1 else SqlValue("operands", tuple(operands), operands[0].dtype)


def _among(row: SqlValue, x: SqlValue) -> SqlValue:
    return SqlValue("among", (row, x), x.dtype)


def _typed(kind: type[DeclaredAggregate], name: str, x: SqlValue) -> SqlValue:
    if kind is Count:
        return x
    if x.dtype.kind not in ("b" if kind.sql_type(F64) == BOOL else "if"):
        raise Declined(f"the aggregate {name} of {x.dtype}")
    return scalars.cast(x, kind.sql_type(x.dtype).name)


def _declared(name: str, arguments: Sequence[SqlValue], fold: Folder, slides: bool) -> SqlValue:
    kind = aggregate_in_sql(name)
    if kind is None or (form := kind.sql_form(name)).arguments != len(arguments):
        raise Declined(f"the aggregate {name}" + " of several columns" * (kind is not None))
    if slides and not form.slides:
        raise Declined(f"the aggregate {name} over a frame that rows leave")
    arguments = [_typed(kind, name, x) for x in arguments]
    if issubclass(kind, Quantile):
        if nan_signs.may_be_nan(arguments[0]):
            raise Declined(f"the aggregate {name} of a formula that may be NaN, which the host sorts by its sign")
        if not all(level.op == "literal" and 0 <= level.number <= 1 for level in arguments[1:]):
            raise Declined("a percentile that is not a number from 0 to 1")
    row = _together([*arguments, *(literal(option, F64) for option in form.options)])
    result = fold(name, row)
    if form.fewest_rows > 1:
        result = null_unless(SqlValue("less_equal", (literal(form.fewest_rows, I64), fold("count", row)), BOOL), result)
    for number in form.must_vary:
        spread = _declared("var_pop", [_among(row, arguments[number])], fold, slides)
        result = null_unless(SqlValue("not_equal", (spread, literal(0, F64)), BOOL), result)
    return result


def _regression(name: str, arguments: Sequence[SqlValue], fold: Folder, slides: bool) -> SqlValue:
    base, taken, step = _REGRESSION[name]
    row = _together(arguments)
    result = _declared(base, [_among(row, arguments[number]) for number in taken], fold, slides)
    if step == "unsigned":
        return SqlValue("cast", (result,), np.dtype("uint64"))
    if step is None:
        return result
    return SqlValue("multiply", (result, result if step == "square" else scalars.cast(fold("count", row), "f8")), F64)


def aggregate_call(
    call: RawExpr, name: str, operands: Sequence[RawExpr], relation: Relation, fold: Folder, slides: bool = False
) -> SqlValue:
    """`slides` says that it runs over a frame that rows leave."""
    wire.check_plain_call(call)
    arguments = [scalars.value_of(operand, relation) for operand in operands]
    if call.variant_name() == "AggregateFunction" and (ascending := wire.sorts_ascending(call)) is not None:
        # WITHIN GROUP names the first argument. The host reads a descending percentile q as 1 − q.
        if name != "percentile_cont" or arguments[1].op != "literal":
            raise Declined("a call with ORDER BY")
        arguments[1] = arguments[1] if ascending else literal(1 - arguments[1].number, F64)
    if (condition := wire.filter_of(call)) is not None:  # An aggregate skips the rows that have a NULL.
        arguments[0] = null_unless(scalars.value_of(condition, relation), arguments[0])
    return (_regression if name in _REGRESSION else _declared)(name, arguments, fold, slides)
