"""DataFusion's scalar expressions as values. Times are int64 nanoseconds, under their own dtypes."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from ..catalog.functions import FUNCTIONS
from ..ir import BOOL, F64, I64
from . import choices, lookups, wire
from .declined import Declined
from .host import RawExpr
from .values import Relation, SqlValue, literal, nanoseconds_in

DATE, DURATION = np.dtype("M8[ns]"), np.dtype("m8[ns]")
# The catalog's functions, by their spelling in SQL.
_IN_SQL = {function.sql: function for function in FUNCTIONS.values() if function.sql}
_COMPARISONS = {symbol: function for symbol, function in _IN_SQL.items() if function.compares}
_ARITHMETIC = {
    symbol: function.name for symbol, function in _IN_SQL.items() if function.symbol and not function.compares
}
_FUNCTIONS = {name: function for name, function in _IN_SQL.items() if not function.symbol}
_UNBOUNDED = tuple(name for name, function in FUNCTIONS.items() if not function.finite)
_DAY = 86400 * 10**9


def _literal(scalar: pa.Scalar) -> SqlValue:
    kind = scalar.type
    if not scalar.is_valid:
        if not lookups.is_numeric(kind):
            raise Declined(f"a NULL of type {kind}")
        return SqlValue("null", (), lookups.dtype_of(kind))
    if lookups.is_numeric(kind):
        return literal(scalar.as_py(), lookups.dtype_of(kind))
    if kind == pa.month_day_nano_interval() and not (interval := scalar.as_py()).months:
        # The host compares intervals field by field, so the days are kept apart.
        days = literal(interval.days, I64)
        return SqlValue("interval", (literal(interval.days * _DAY + interval.nanoseconds, DURATION), days), DURATION)
    if (pa.types.is_timestamp(kind) and kind.tz is None) or pa.types.is_duration(kind):
        ticks = scalar.value * nanoseconds_in(kind.unit)
        return literal(ticks, DATE if pa.types.is_timestamp(kind) else DURATION)
    raise Declined(f"a literal of type {kind}")


def cast(value: SqlValue, name: str) -> SqlValue:
    dtype = np.dtype(name)
    if dtype.kind in "Mm":
        labels = [found.values for found in value.indices[0].root.labels] if value.op == "label" else []
        is_exact = bool(labels) and all(np.array_equal(times.astype(dtype), times) for times in labels)
        if value.dtype.kind != dtype.kind or not (is_exact or np.can_cast(value.dtype, dtype)):
            raise Declined(f"a cast of {value.dtype} to {dtype}")
        return value if value.op == "interval" else SqlValue("same", (value,), dtype)
    if value.dtype.kind not in "biuf" or not (dtype.kind == "f" or np.can_cast(value.dtype, dtype)):
        raise Declined(f"a cast of {value.dtype} to {dtype}")
    return value if dtype == value.dtype else SqlValue("cast", (value,), dtype)


def _is_never_nan(value: SqlValue) -> bool:
    """Whether arithmetic cannot have made it NaN. The host orders NaN as a number."""
    if value.dtype.kind != "f" or value.op in ("read", "label", "null"):
        return True
    if value.op == "literal":
        return bool(value.number == value.number)
    if value.op == "lookup":
        return not value.lookup.has_nan
    if value.op in ("cast", "absolute", "matched"):
        return _is_never_nan(value.args[-1])
    if value.op == "case" or (value.op in ("add", "subtract", "multiply", "divide") and _is_affine(value)):
        return all(map(_is_never_nan, value.args))
    return value.op in ("add", "subtract", "multiply", "negative") and _is_modest(value)


def _is_affine(value: SqlValue) -> bool:
    """Whether one side is a finite number other than 0, as in a change of units. No infinity then gives NaN."""
    return any(side.op == "literal" and 0 < abs(side.number) < np.inf for side in value.args)


def _is_modest(value: SqlValue) -> bool:
    """Made of labels and literals that are too small to overflow."""
    if value.op == "label":
        return all(np.abs(labels.values).max(initial=0) < 1e9 for labels in value.indices[0].root.labels)
    return (
        abs(value.number) < 1e9
        if value.op == "literal"
        else bool(value.args) and all(map(_is_modest, value.args)) and not value.has("aggregate", *_UNBOUNDED)
    )


def _may_be_negative_zero(value: SqlValue) -> bool:
    if value.dtype.kind != "f" or value.op in ("label", "absolute"):
        return False
    if value.op == "lookup":
        return value.lookup.has_negative_zero
    if value.op == "literal":
        return bool(value.number == 0 and np.signbit(value.number))
    return value.op not in ("add", "subtract", "cast", "matched") or _may_be_negative_zero(
        value.args[-(value.op == "matched")]
    )


def compare(symbol: str, a: SqlValue, b: SqlValue) -> SqlValue:
    if mirror := _COMPARISONS[symbol].mirror_of:
        symbol, a, b = str(FUNCTIONS[mirror].sql), b, a
    if a.dtype.kind != b.dtype.kind or a.dtype.kind not in "biufMm":
        if symbol == "=" and a.dtype.kind in "OU" and b.dtype.kind in "OU":
            return SqlValue("same_text", (a, b), BOOL)  # It can join, but not be computed.
        raise Declined(f"a comparison of {a.dtype} with {b.dtype}")
    # abs gives a positive NaN, which the host puts above every number. So `abs(x) < y` is false there, as in IEEE.
    if not ((_is_never_nan(a) or (a.op == "absolute" and symbol in ("<", "<="))) and _is_never_nan(b)):
        raise Declined("a comparison of computed values, which may be NaN")
    # The host puts −0.0 below 0.0, where IEEE has them equal. That makes no difference against a literal other than 0,
    # nor in x ≤ 0 or 0 < x. Elsewhere, a tie is broken by comparing the inverses.
    zeros = [_may_be_negative_zero(x) and not (y.op == "literal" and y.number != 0) for x, y in ((a, b), (b, a))]
    if (zeros[0] and symbol != "<=") or (zeros[1] and symbol != "<"):
        inverses = tuple(SqlValue("divide", (literal(1, x.dtype), x), x.dtype) for x in (a, b))  # −inf and inf
        tied = SqlValue(
            "bitwise_and", (SqlValue("equal", (a, b), BOOL), SqlValue(_COMPARISONS[symbol].name, inverses, BOOL)), BOOL
        )
        if symbol == "=":
            return tied
        return SqlValue("bitwise_or", (SqlValue("not_equal" if symbol == "!=" else "less", (a, b), BOOL), tied), BOOL)
    a, b = (
        literal(int(np.sign(x.args[1].number)) * (2**63 - 1), DURATION)
        if x.op == "interval" and x.args[1].number
        else x
        for x in (a, b)
    )
    return SqlValue(_COMPARISONS[symbol].name, (a, b), BOOL)


def arithmetic(symbol: str, a: SqlValue, b: SqlValue) -> SqlValue:
    kinds = a.dtype.kind + symbol + b.dtype.kind
    if kinds in ("M-M", "M+m", "M-m", "m+M"):
        date, other = (a, b) if a.dtype.kind == "M" else (b, a)
        tick = nanoseconds_in(np.datetime_data(date.dtype)[0])
        if other.dtype.kind == "m" and not (other.op == "interval" and other.args[0].number % tick == 0):
            raise Declined("a date moved by something other than a whole number of its units")
        return SqlValue(
            _ARITHMETIC[symbol], (a, b), np.dtype(date.dtype.str.replace("M", "m")) if kinds == "M-M" else date.dtype
        )
    if a.dtype != b.dtype or a.dtype.kind not in ("f" if symbol == "/" else "iuf"):
        raise Declined(f"{a.dtype} {symbol} {b.dtype}")
    return SqlValue(_ARITHMETIC[symbol], (a, b), a.dtype)


def _function(name: str, args: list[SqlValue]) -> SqlValue:
    x = args[0] if args else None
    if (
        x is not None
        and name in ("power", "pow")
        and x.dtype == F64
        and args[1].op == "literal"
        and args[1].number == 2
    ):
        return SqlValue("multiply", (x, x), F64)
    # abs of the least integer is an error in the host; no difference of labels comes near it.
    is_label_sized = x is not None and name == "abs" and x.dtype.kind in "im" and not x.has("read", "aggregate")
    if (
        x is None
        or name not in _FUNCTIONS
        or len(args) != _FUNCTIONS[name].arity
        or not (x.dtype.kind == "f" or is_label_sized)
    ):
        raise Declined(f"the function {name}")
    if name == "sqrt" and not _is_never_negative(x):
        raise Declined("sqrt of what may be negative")
    return SqlValue(_FUNCTIONS[name].name, tuple(args), x.dtype)


def _is_never_negative(x: SqlValue) -> bool:
    if x.op == "multiply":
        return x.args[0] is x.args[1]
    return (x.op == "add" and all(map(_is_never_negative, x.args))) or x.op in ("absolute", "exp")


def value_of(e: RawExpr, relation: Relation) -> SqlValue:
    """A formula for the kernels or, where they have none, the host's own values of a function of labels."""
    try:
        value = _formula(e, relation)
    except Declined:
        if (found := lookups.evaluated(e, relation)) is None:
            raise
        return found
    is_no_join = value.op == "same_text" and any(arg.op != "label" for arg in value.args)
    return (is_no_join and lookups.evaluated(e, relation)) or value


def _formula(e: RawExpr, relation: Relation) -> SqlValue:
    kind = e.variant_name()
    if kind == "Column":
        return relation.column(e.to_variant().relation(), e.to_variant().name())
    if kind == "Literal":
        return _literal(e.python_value())
    if kind == "Alias":
        return value_of(e.to_variant().expr(), relation)
    if choices.is_choice(e):
        return choices.choice(e, lambda operand: value_of(operand, relation), compare)
    if kind not in ("BinaryExpr", "ScalarFunction", "Cast", "Negative", "Not", "IsNull", "IsNotNull"):
        raise Declined(f"an expression of the kind {kind}")
    args = [value_of(operand, relation) for operand in e.rex_call_operands()]
    if kind == "Cast":
        return cast(args[0], wire.cast_type(e))
    if kind == "ScalarFunction":
        wire.check_plain_call(e)
        return _function(e.rex_call_operator(), args)
    if kind == "Negative" and args[0].dtype.kind in "if":
        return SqlValue("negative", (args[0],), args[0].dtype)
    if kind in ("Not", "IsNull", "IsNotNull"):
        inside = args[0] if kind == "Not" else SqlValue("is_null", (args[0],), BOOL)
        return inside if kind == "IsNull" else SqlValue("invert", (inside,), BOOL)
    symbol = e.rex_call_operator() if kind == "BinaryExpr" else kind
    if symbol in ("AND", "OR"):
        return SqlValue(f"bitwise_{symbol.lower()}", tuple(args), BOOL)
    if symbol in _COMPARISONS:
        return compare(symbol, *args)
    if symbol not in _ARITHMETIC:
        raise Declined(f"the operator {symbol}")
    return arithmetic(symbol, *args)
