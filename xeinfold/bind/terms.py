"""Typed values, and the rules of arithmetic between numbers, times and text."""

from __future__ import annotations

import datetime
import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from .. import ir
from ..ir import BOOL, F32, F64, FALSE, I64, Axis, Constant, Expr, Variable, call, cast, parameter
from . import times
from .times import NAT, Clock

_FLIPPED = {"greater": "less", "greater_equal": "less_equal"}
_SIGNS = {"bitwise_and": "&", "bitwise_or": "|"}
_FLOAT_FUNCTIONS = ("exp", "log", "sqrt", "sin", "cos", "tanh")
_UNROLLED_POWERS = range(2, 5)
_TEXT_KINDS: dict[type, str] = {pd.Period: "periods", pd.Interval: "intervals", tuple: "tuples"}


@dataclass(frozen=True, eq=False)
class Term:
    """A number; or, with `clock`, ticks of time; or, with `texts`, places in that sorted list of strings."""

    expr: Expr
    weak: bool = False  # does not widen the type of what it meets
    clock: Clock | None = None
    texts: Any = None
    missing: Expr = FALSE  # for times and text, whose integers have no NaN
    ranked: bool = False  # `texts` are in the order of a categorical's ranks, not sorted
    nullable: bool = False  # booleans with gaps, held as 0, 1 and NaN

    @property
    def is_number(self) -> bool:
        return self.clock is None and self.texts is None

    def describe(self) -> str:
        if self.texts is None:
            return self.clock.describe() if self.clock else str(self.expr.dtype)
        return _TEXT_KINDS.get(type(_first_text(self)), "text")


def _first_text(term: Term) -> object:
    return term.texts[0] if isinstance(term.texts, np.ndarray) and term.texts.size else None


@dataclass(frozen=True)
class Literal:
    """A user's value, whose meaning depends on the term beside it."""

    value: Any


def from_array(data: Any, axes: tuple[Axis, ...], label: bool, title: str) -> Term:
    if data.dtype.kind in "OUST":
        return _from_objects(np.asarray(data), axes, label, title)
    if data.dtype.kind in "mM":
        return _from_ticks(*times.numpy_ticks(data), axes, label)
    if data.dtype.kind not in "biuf" or data.dtype.itemsize > 8:
        raise TypeError(f"{title} has dtype {data.dtype}; folds take real numbers, booleans, times and strings")
    dtype = F32 if data.dtype.kind == "f" and data.dtype.itemsize == 2 else data.dtype.newbyteorder("=")
    return Term(Variable(data, axes, np.dtype(dtype.name), label))


def from_pandas(data: pd.api.extensions.ExtensionArray, axes: tuple[Axis, ...], label: bool, title: str) -> Term:
    """An extension array, whose type may say more than its values do."""
    dtype = data.dtype
    if isinstance(dtype, pd.DatetimeTZDtype):
        return _from_zoned(pd.DatetimeIndex(data).tz_convert(None).to_numpy(), dtype.tz, axes, label)
    if dtype.kind == "b" and data.isna().any():
        return _from_nullable_booleans(data.to_numpy(object), axes, label)
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered and dtype.categories.dtype.kind == "O":
        ranks = _from_codes(data.codes, dtype.categories.to_numpy(object), axes, label)
        return replace(ranks, ranked=True)
    return from_array(data.to_numpy(), axes, label, title)


def _from_codes(codes: np.ndarray, texts: np.ndarray, axes: tuple[Axis, ...], label: bool) -> Term:
    variable = Variable(codes.astype(I64), axes, I64, label)
    missing = call("less", variable, Constant(0, I64)) if np.any(codes < 0) else FALSE
    return Term(variable, texts=texts, missing=missing)


def _from_objects(values: Any, axes: tuple[Axis, ...], label: bool, title: str) -> Term:
    gaps = np.asarray(pd.isna(values))
    valid = values[~gaps]
    if values.dtype.kind == "T":
        values = values.astype(object)
    if values.dtype == object and not values.size:  # All that is left of cftime dates in an empty selection.
        return _from_ticks(np.zeros(values.shape, I64), Clock(True, 1000, "us", "any"), axes, label)
    if values.dtype == object and isinstance(next(iter(valid), None), numbers.Real | np.bool_ | datetime.date):
        if gaps.any() and pd.api.types.infer_dtype(valid) == "boolean":
            return _from_nullable_booleans(values, axes, label)
        inferred = pd.Series(np.where(gaps, np.nan, values).ravel()).infer_objects()
        if isinstance(inferred.dtype, pd.DatetimeTZDtype):
            utc = inferred.dt.tz_convert(None).to_numpy().reshape(values.shape)
            return _from_zoned(utc, inferred.dtype.tz, axes, label)
        if inferred.dtype != object:
            return from_array(inferred.to_numpy().reshape(values.shape), axes, label, title)
    if valid.size and times.is_cftime(valid[0]):
        return _from_ticks(*times.cftime_ticks(values, title), axes, label)
    try:
        codes, texts = pd.factorize(values.ravel(), sort=True)
    except TypeError as error:
        raise TypeError(f"{title} has dtype object, with values that cannot be ordered: {error}") from None
    return _from_codes(codes.reshape(values.shape), np.asarray(texts, values.dtype), axes, label)


def _from_nullable_booleans(values: np.ndarray, axes: tuple[Axis, ...], label: bool) -> Term:
    return Term(Variable(np.where(pd.isna(values), np.nan, values).astype(F64), axes, F64, label), nullable=True)


def _from_zoned(utc: np.ndarray, zone: datetime.tzinfo, axes: tuple[Axis, ...], label: bool) -> Term:
    ticks, clock = times.numpy_ticks(utc)
    return _from_ticks(ticks, replace(clock, zone=zone), axes, label)


def _from_ticks(ticks: Any, clock: Clock, axes: tuple[Axis, ...], label: bool) -> Term:
    if label:
        ticks, clock = times.coarsened(ticks, clock)
    variable = Variable(np.asarray(ticks) if label else ticks, axes, I64, label)
    complete = label and not np.any(ticks == NAT)
    return Term(variable, clock=clock, missing=FALSE if complete else call("equal", variable, Constant(NAT, I64)))


def settle(item: Term | Literal, beside: Term | None = None, as_date: bool | None = None) -> Term:
    """A literal as a term that suits `beside`."""
    if isinstance(item, Term):
        return item
    value = item.value
    is_number = isinstance(value, numbers.Real | np.bool_) and not isinstance(value, np.timedelta64)
    if isinstance(value, str) and beside and isinstance(_first_text(beside), pd.Period):
        return _from_objects(np.array(pd.Period(value, beside.texts[0].freq)), (), True, repr(value))
    if isinstance(value, str | bytes) and not (beside and beside.clock):
        return _from_objects(np.array(value), (), True, repr(value))
    if not is_number or (beside and beside.clock):
        clock = beside.clock if beside and beside.clock else Clock(False, 1, "ns")
        ticks, own = times.literal_ticks(value, clock, clock.is_date if as_date is None else as_date)
        unit = "s" if own.tick == 10**9 else own.unit
        return _from_ticks(ticks, replace(own, unit=unit, zone=clock.zone), (), True)
    if isinstance(value, bool | np.bool_):
        return Term(parameter(value, BOOL))
    if (
        isinstance(value, numbers.Integral)
        and beside
        and beside.expr.dtype.name == "uint64"
        and 0 <= int(value) < 2**64
    ):
        return Term(parameter(value, beside.expr.dtype))
    fits = isinstance(value, numbers.Integral) and -(2**63) <= int(value) < 2**63
    return Term(parameter(value, I64) if fits else parameter(float(value), F64), weak=True)


def naming_hint(term: Term) -> str:
    if term.texts is None or term.expr.axes or len(term.texts) != 1:
        return ""
    name = repr(str(term.texts[0]))
    return f". For a variable, write xf.source({name}) or xf.target({name})."


def number(term: Term, use: str) -> Expr:
    if not term.is_number:
        hint = "; divide by a duration, as in / '1D'" if term.clock and not term.clock.is_date else ""
        raise TypeError(f"{use} takes numbers; found {term.describe()}{hint}{naming_hint(term)}")
    return term.expr


def equals(term: Term, value: int) -> Expr:
    return call("equal", term.expr, Constant(value, term.expr.dtype))


def boolean(term: Term, use: str) -> Expr:
    if term.nullable:
        return equals(term, 1)  # As in pandas, a gap in a mask selects nothing.
    if not term.is_number or term.expr.dtype != BOOL:
        raise TypeError(f"{use} must be boolean; found {term.describe()}. Compare it first, as in x > 0.")
    return term.expr


def float_ticks(term: Term) -> Expr:
    """Ticks or a number as float64, with NaN where missing."""
    value = cast(term.expr, F64)
    return value if term.missing == FALSE else call("where", term.missing, Constant(np.nan, F64), value)


def _common_type(a: Term, b: Term, comparing: bool) -> np.dtype[Any]:
    if a.weak == b.weak:
        return np.result_type(a.expr.dtype, b.expr.dtype)
    weak, strong = (a.expr, b.expr) if a.weak else (b.expr, a.expr)
    if strong.dtype.kind == "f":
        return F64 if comparing and weak.axes else strong.dtype
    if isinstance(weak, Variable) and not weak.axes and weak.dtype == I64 and strong.dtype != BOOL:
        limits = np.iinfo(strong.dtype)
        if limits.min <= int(weak.values) <= limits.max:
            return strong.dtype
    return np.result_type(weak.dtype, strong.dtype)


def _is_weak(*operands: Term) -> bool:
    return any(term.weak for term in operands) and all(term.weak or term.expr.dtype == BOOL for term in operands)


def same_scale(a: Term, b: Term, op: str) -> tuple[Term, Term]:
    """Two times in the same tick, or two texts as places in one list."""
    if a.clock and b.clock:
        times.check_calendars(a.clock, b.clock)
        times.check_zones(a.clock, b.clock)
        tick = min(a.clock.tick, b.clock.tick)
        unit = min(a.clock.unit, b.clock.unit, key=times.NANOSECONDS.__getitem__)
        return _in_ticks(a, tick, unit), _in_ticks(b, tick, unit)
    if a.texts is not None and b.texts is not None:
        for ranks, other in (a, b), (b, a):
            if ranks.ranked and (placed := _in_ranks(other, ranks.texts)):
                return (a, placed) if other is b else (placed, b)
        kinds = {a.texts.dtype.kind, b.texts.dtype.kind}
        lists = [texts.astype(str) if "S" in kinds and len(kinds) > 1 else texts for texts in (a.texts, b.texts)]
        try:
            texts = np.union1d(*lists)
        except TypeError as error:
            raise TypeError(f"{op} cannot combine {a.describe()} with {b.describe()}: {error}") from None
        first, second = (np.searchsorted(texts, own) for own in lists)
        return _in_texts(a, first, texts, ranked=False), _in_texts(b, second, texts, ranked=False)
    raise TypeError(f"{op} cannot combine {a.describe()} with {b.describe()}")


def _span(ticks: Expr) -> tuple[int, int] | None:
    """The least and the greatest of times that are in memory."""
    if not (isinstance(ticks, Variable) and isinstance(ticks.data, np.ndarray)):
        return None
    known = ticks.data[ticks.data != NAT]
    return (int(known.min()), int(known.max())) if known.size else None


def _in_ticks(term: Term, tick: int, unit: str) -> Term:
    assert term.clock
    scale = term.clock.tick // tick
    expr = term.expr if scale == 1 else call("multiply", term.expr, parameter(scale, I64))
    if scale > 1 and (span := _span(term.expr)):
        times.check_range(span[0] * scale, span[1] * scale, unit)
        if not term.expr.axes and term.missing == FALSE:
            expr = parameter(span[0] * scale, I64)
    return replace(term, expr=expr, clock=replace(term.clock, tick=tick, unit=unit))


def _in_ranks(term: Term, ranks: np.ndarray) -> Term | None:
    """None if a text has no rank, or if the term ranks its texts otherwise."""
    places = pd.Index(ranks).get_indexer(term.texts)
    if np.any(places < 0) or (term.ranked and np.any(np.diff(places) < 0)):
        return None
    return _in_texts(term, places, ranks, ranked=True)


def _in_texts(term: Term, places: np.ndarray, texts: np.ndarray, ranked: bool) -> Term:
    """`places` has the place in `texts` of each of the term's own texts."""
    places = np.append(places, -1)

    def recode(node: Expr) -> Expr:
        if isinstance(node, Variable):
            return Variable(np.asarray(places[node.values]), node.dims, I64, node.label)
        return call(node.op, *(arg if arg.dtype == BOOL else recode(arg) for arg in node.args))

    return replace(term, expr=recode(term.expr), texts=texts, ranked=ranked)


def _pair(a: Term | Literal, b: Term | Literal, as_date: bool | None = None) -> tuple[Term, Term]:
    first = settle(a, b if isinstance(b, Term) else None, as_date)
    return first, settle(b, first, as_date)


def compare(op: str, left: Term | Literal, right: Term | Literal) -> Term:
    a, b = _pair(left, right)
    if op in _FLIPPED:
        op, a, b = _FLIPPED[op], b, a
    if a.is_number and b.is_number:
        dtype = _common_type(a, b, comparing=True)
        return Term(call(op, cast(a.expr, dtype), cast(b.expr, dtype)))
    ranks = a.texts if a.ranked else b.texts if b.ranked else None
    a, b = same_scale(a, b, "a comparison")
    if ranks is not None and not a.ranked and op not in ("equal", "not_equal"):
        raise ValueError(
            f"the ordered categories {list(ranks)} are compared with values that they lack or that are ranked otherwise"
        )
    if a.clock and b.clock and a.clock.is_date != b.clock.is_date:
        raise TypeError("a comparison cannot combine a date with a duration")
    result, missing = call(op, a.expr, b.expr), ir.any_of([a.missing, b.missing])
    return Term(ir.any_of([result, missing]) if op == "not_equal" else ir.all_of([result, ir.negation(missing)]))


def _with_reach(combined: Expr, a: Expr, b: Expr) -> Expr:
    """A sum of two kernels, or a choice between them, is 0 beyond the reach of both."""
    if a.op == b.op == "gate":
        return call("gate", call("reach", call("bitwise_or", a.args[0], b.args[0])), combined)
    return combined


def choose(condition: Expr, left: Term | Literal, right: Term | Literal) -> Term:
    a, b = _pair(left, right)
    if a.is_number and b.is_number:
        dtype = _common_type(a, b, comparing=False)
        x, y = cast(a.expr, dtype), cast(b.expr, dtype)
        for inside, kept, other in (condition, x, right), (ir.negation(condition), y, left):
            if kept.op == "gate" and isinstance(other, Literal) and other.value == 0:
                return Term(call("gate", ir.all_of([kept.args[0], inside]), kept.args[1]), _is_weak(a, b))
        return Term(_with_reach(call("where", condition, x, y), x, y), _is_weak(a, b))
    a, b = same_scale(a, b, "xf.where")
    if a.describe() != b.describe():
        raise TypeError("xf.where cannot combine a date with a duration")
    missing = FALSE if a.missing == b.missing == FALSE else call("where", condition, a.missing, b.missing)
    return replace(a, expr=call("where", condition, a.expr, b.expr), missing=missing)


def gated(inside: Expr, x: Expr) -> Expr:
    return call("gate", ir.all_of([inside, x.args[0]]), x.args[1]) if x.op == "gate" else call("gate", inside, x)


def product(a: Expr, b: Expr, op: str = "multiply") -> Expr:
    """a × b, or a / b, which is 0 beyond the reach of a kernel among the factors."""
    if a.op == "gate":
        return gated(a.args[0], product(a.args[1], b, op))
    return gated(b.args[0], product(a, b.args[1])) if b.op == "gate" and op == "multiply" else call(op, a, b)


def binary(op: str, left: Term | Literal, right: Term | Literal) -> Term:
    if op in ir.COMPARISONS or op in _FLIPPED:
        return compare(op, left, right)
    if any(isinstance(item, Term) and item.clock for item in (left, right)):
        return _time_arithmetic(op, left, right)
    a, b = _pair(left, right)
    if a.clock or b.clock:
        return _time_arithmetic(op, a, b)
    number(a, use := _SIGNS.get(op, op)), number(b, use)
    if op in _SIGNS and (a.nullable or b.nullable):
        return _three_valued(op, a, b)
    dtype = _common_type(a, b, comparing=False)
    if op.startswith("bitwise") and dtype.kind == "f":
        raise TypeError(f"& and | take booleans; found {dtype}. Put each comparison in brackets: (a < b) & (b < c).")
    if op == "divide" and dtype.kind != "f":
        dtype = F64
    if dtype == BOOL:
        if op in ("subtract", "power"):
            raise TypeError(f"{op} does not take two booleans; multiply one by 1 first")
        op = {"add": "bitwise_or", "maximum": "bitwise_or", "multiply": "bitwise_and", "minimum": "bitwise_and"}.get(
            op, op
        )
    x, y = cast(a.expr, dtype), cast(b.expr, dtype)
    if op == "multiply" and "reach" in (a.expr.op, b.expr.op):  # A window serves as a kernel.
        expr = gated(a.expr, y) if a.expr.op == "reach" else gated(b.expr, x)
    elif op == "power":
        expr = _power(x, y, right.value if isinstance(right, Literal) else None)
    else:
        expr = product(x, y, op) if op in ("multiply", "divide") else _with_reach(call(op, x, y), x, y)
    return Term(expr, _is_weak(a, b))


def _three_valued(op: str, a: Term, b: Term) -> Term:
    """& or | as in pandas: the result is missing unless the known side decides it."""
    for term in a, b:
        boolean(term, f"each side of {_SIGNS[op]}")
    deciding = int(op == "bitwise_or")
    decided = ir.any_of([equals(a, deciding), equals(b, deciding)])
    otherwise = call("multiply", cast(a.expr, F64), cast(b.expr, F64))
    return Term(call("where", decided, Constant(deciding, F64), otherwise), nullable=True)


def _power(x: Expr, y: Expr, literal: Any) -> Expr:
    if literal is not None and literal > 0 and x.op == "gate":
        return call("gate", x.args[0], _power(x.args[1], y, literal))
    if literal in _UNROLLED_POWERS:
        square = call("multiply", x, x)
        return square if literal == 2 else call("multiply", square, x if literal == 3 else square)
    if literal == 0.5:
        return call("sqrt", x)
    if x.dtype.kind != "f" and literal is not None and literal < 0:
        raise ValueError(f"integers cannot be raised to the power {literal}; write {float(literal)}")
    return call("power", x, y)


def _time_arithmetic(op: str, left: Term | Literal, right: Term | Literal) -> Term:
    def is_factor(item: Term | Literal) -> bool:
        if isinstance(item, Term):
            return item.is_number
        return isinstance(item.value, numbers.Real) and not isinstance(item.value, np.timedelta64)

    if op == "multiply" and is_factor(left):
        left, right = right, left
    if op in ("multiply", "divide") and is_factor(right):
        return _scaled_duration(op, settle(left), settle(right))
    text = next((x.value for x in (left, right) if isinstance(x, Literal) and isinstance(x.value, str)), "")
    a, b = same_scale(*_pair(left, right, None if op in ("minimum", "maximum") else times.looks_like_date(text)), op)
    assert a.clock and b.clock
    dates, missing = (a.clock.is_date, b.clock.is_date), ir.any_of([a.missing, b.missing])
    if op == "divide" and not any(dates):
        return Term(call("divide", float_ticks(a), float_ticks(b)), weak=True)
    clock = None
    if op in ("minimum", "maximum") and dates[0] == dates[1]:
        clock = a.clock
    elif op == "add" and not all(dates):
        clock = a.clock if dates[0] else b.clock
    elif op == "subtract" and dates != (False, True):
        clock = replace(a.clock, is_date=False, calendar=None) if all(dates) else a.clock
    if clock is None:
        raise TypeError(f"{op} cannot combine {a.describe()} with {b.describe()}")
    if op == "subtract" and (first := _span(a.expr)) and (second := _span(b.expr)):
        times.check_range(first[0] - second[1], first[1] - second[0], clock.unit)
    return Term(call(op, a.expr, b.expr), clock=clock, missing=missing)


def _scaled_duration(op: str, duration: Term, factor: Term) -> Term:
    if duration.clock is None or duration.clock.is_date:
        raise TypeError(f"{op} cannot combine {duration.describe()} with a number")
    if op == "multiply" and factor.expr.dtype.kind != "f":
        return replace(duration, expr=call(op, duration.expr, cast(factor.expr, I64)))
    unit = min(duration.clock.unit, "us", key=times.NANOSECONDS.__getitem__)
    fine = _in_ticks(duration, times.NANOSECONDS[unit], unit)
    scaled = call(op, float_ticks(fine), cast(factor.expr, F64))
    finite = call("isfinite", scaled)
    ticks = cast(call("where", finite, scaled, Constant(0, F64)), I64)
    return replace(fine, expr=ticks, missing=ir.negation(finite))


def unary(op: str, term: Term) -> Term:
    if op in ("isnan", "isfinite") and not term.is_number:
        # Both sides are spelled out so that the result keeps the term's axes.
        missing = ir.any_of([term.missing, call("not_equal", term.expr, term.expr)])
        return Term(missing if op == "isnan" else ir.negation(missing))
    if term.clock and not term.clock.is_date and op in ("negative", "absolute"):
        return replace(term, expr=call(op, term.expr))
    if term.nullable and op == "invert":
        return replace(term, expr=call("subtract", Constant(1, F64), term.expr))
    x = number(term, f"np.{op}")
    if op in _FLOAT_FUNCTIONS or op in ir.PREDICATES:
        x = cast(x, F64 if x.dtype == BOOL else np.result_type(x.dtype, F32))
    elif (op == "invert" and x.dtype.kind == "f") or (op == "negative" and x.dtype == BOOL):
        raise TypeError(f"{'~' if op == 'invert' else 'unary -'} does not take {x.dtype}")
    if x.op == "gate" and op in ("negative", "absolute", "sqrt", "sin", "tanh"):  # They keep 0, and so the reach.
        return Term(call("gate", x.args[0], call(op, x.args[1])), term.weak)
    return Term(call(op, x), term.weak and op not in ir.PREDICATES)
