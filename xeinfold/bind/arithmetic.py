"""Functions applied to terms: the rules of arithmetic between numbers, times and text."""

from __future__ import annotations

import numbers
from dataclasses import replace
from typing import cast as typed

import numpy as np

from .. import ir
from ..arrays import DType
from ..catalog import functions
from ..ir import BOOL, F64, FALSE, I64, Constant, Expr, Variable, call, cast
from . import times
from .terms import Term, UserValue, boolean, equals, float_ticks, in_ticks, number, same_scale, settle, tick_range

_UNROLLED_POWERS = range(2, 5)


def _common_type(a: Term, b: Term, comparing: bool) -> DType:
    """NumPy's promotion, in which a weak term takes the other's type if it fits, as a Python number does."""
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


def _pair(a: Term | UserValue, b: Term | UserValue, as_date: bool | None = None) -> tuple[Term, Term]:
    first = settle(a, b if isinstance(b, Term) else None, as_date)
    return first, settle(b, first, as_date)


def compare(op: str, left: Term | UserValue, right: Term | UserValue) -> Term:
    a, b = _pair(left, right)
    if mirror := functions.named(op).mirror_of:
        op, a, b = mirror, b, a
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
    """A sum of two tapers, or a choice between them, is 0 beyond the reach of both."""
    if a.op == b.op == "gate":
        return call("gate", call("reach", call("bitwise_or", a.args[0], b.args[0])), combined)
    return combined


def _zoned(a: Term, b: Term) -> Term:
    """The first term, unless only the second has a time zone."""
    return b if a.clock and b.clock and a.clock.zone is None and b.clock.zone is not None else a


def choose(condition: Expr, left: Term | UserValue, right: Term | UserValue) -> Term:
    a, b = _pair(left, right)
    if a.is_number and b.is_number:
        dtype = _common_type(a, b, comparing=False)
        x, y = cast(a.expr, dtype), cast(b.expr, dtype)
        for inside, kept, other in (condition, x, right), (ir.negation(condition), y, left):
            if kept.op == "gate" and isinstance(other, UserValue) and other.value == 0:
                return Term(call("gate", ir.all_of([kept.args[0], inside]), kept.args[1]), _is_weak(a, b))
        return Term(_with_reach(call("where", condition, x, y), x, y), _is_weak(a, b))
    a, b = same_scale(a, b, "xf.where")
    if a.describe() != b.describe():
        raise TypeError("xf.where cannot combine a date with a duration")
    missing = FALSE if a.missing == b.missing == FALSE else call("where", condition, a.missing, b.missing)
    return replace(_zoned(a, b), expr=call("where", condition, a.expr, b.expr), missing=missing)


def gated(inside: Expr, x: Expr) -> Expr:
    """x where `inside` holds, and 0 elsewhere. A gate within a gate becomes one."""
    return call("gate", ir.all_of([inside, x.args[0]]), x.args[1]) if x.op == "gate" else call("gate", inside, x)


def product(a: Expr, b: Expr, op: str = "multiply") -> Expr:
    """a × b, or a / b, which is 0 beyond the reach of a taper among the factors."""
    if a.op == "gate":
        return gated(a.args[0], product(a.args[1], b, op))
    return gated(b.args[0], product(a, b.args[1])) if b.op == "gate" and op == "multiply" else call(op, a, b)


def binary(op: str, left: Term | UserValue, right: Term | UserValue) -> Term:
    function = functions.named(op)
    if function.compares:
        return compare(op, left, right)
    if any(isinstance(item, Term) and item.clock for item in (left, right)):
        return _time_arithmetic(op, left, right)
    a, b = _pair(left, right)
    if a.clock or b.clock:
        return _time_arithmetic(op, a, b)
    is_logical = op in ("bitwise_and", "bitwise_or")
    use = str(function.symbol) if is_logical else op
    number(a, use), number(b, use)
    if op == "bitwise_xor" and (a.nullable or b.nullable):
        for term in a, b:
            boolean(term, "each side of ^")
        return Term(call("absolute", call("subtract", cast(a.expr, F64), cast(b.expr, F64))), nullable=True)
    if is_logical and (a.nullable or b.nullable):
        return _three_valued(op, use, a, b)
    dtype = function.argument_type(_common_type(a, b, comparing=False))
    if dtype == BOOL and function.on_booleans:
        op = function.on_booleans
    x, y = cast(a.expr, dtype), cast(b.expr, dtype)
    if op == "multiply" and "reach" in (a.expr.op, b.expr.op):  # A window serves as a taper.
        expr = gated(a.expr, y) if a.expr.op == "reach" else gated(b.expr, x)
    elif op == "power":
        expr = _power(x, y, typed("float | None", right.value if isinstance(right, UserValue) else None))
    elif op in ("multiply", "divide"):
        expr = product(x, y, op)
    else:
        expr = _with_reach(call(op, x, y), x, y) if function.keeps_zero else call(op, x, y)
    return Term(expr, _is_weak(a, b))


def _three_valued(op: str, symbol: str, a: Term, b: Term) -> Term:
    """& or | as in pandas: the result is missing unless the known side decides it."""
    for term in a, b:
        boolean(term, f"each side of {symbol}")
    deciding = int(op == "bitwise_or")
    decided = ir.any_of([equals(a, deciding), equals(b, deciding)])
    otherwise = call("multiply", cast(a.expr, F64), cast(b.expr, F64))
    return Term(call("where", decided, Constant(deciding, F64), otherwise), nullable=True)


def _power(x: Expr, y: Expr, literal: float | None) -> Expr:
    """`literal` is the exponent, if the user wrote it as a number."""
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


def _time_arithmetic(op: str, left: Term | UserValue, right: Term | UserValue) -> Term:
    def is_factor(item: Term | UserValue) -> bool:
        if isinstance(item, Term):
            return item.is_number
        return isinstance(item.value, numbers.Real) and not isinstance(item.value, np.timedelta64)

    if op == "multiply" and is_factor(left):
        left, right = right, left
    if op in ("floor_divide", "remainder") and (is_factor(left) or is_factor(right)):
        raise TypeError(f"{functions.named(op).symbol} takes two numbers or two durations, such as '1D'")
    if op in ("multiply", "divide") and is_factor(right):
        return _scaled_duration(op, settle(left), settle(right))
    text = next((x.value for x in (left, right) if isinstance(x, UserValue) and isinstance(x.value, str)), "")
    a, b = same_scale(*_pair(left, right, None if op in ("minimum", "maximum") else times.looks_like_date(text)), op)
    assert a.clock and b.clock
    dates, missing = (a.clock.is_date, b.clock.is_date), ir.any_of([a.missing, b.missing])
    if op == "divide" and not any(dates):
        return Term(call("divide", float_ticks(a), float_ticks(b)), weak=True)
    if op == "floor_divide" and not any(dates):
        count = Term(call(op, a.expr, b.expr), missing=missing)
        return Term(count.expr if missing == FALSE else float_ticks(count), weak=True)
    if op == "remainder" and not any(dates):
        is_nonzero = not b.expr.axes and tick_range(b.expr) not in (None, (0, 0))
        missing = ir.any_of([missing, FALSE if is_nonzero else equals(b, 0)])
        return Term(call(op, a.expr, b.expr), clock=a.clock, missing=missing)
    clock = None
    if op in ("minimum", "maximum") and dates[0] == dates[1]:
        clock = _zoned(a, b).clock
    elif op == "add" and not all(dates):
        clock = a.clock if dates[0] else b.clock
    elif op == "subtract" and dates != (False, True):
        clock = replace(a.clock, is_date=False, calendar=None) if all(dates) else a.clock
    if clock is None:
        raise TypeError(f"{op} cannot combine {a.describe()} with {b.describe()}")
    if op == "subtract" and (first := tick_range(a.expr)) and (second := tick_range(b.expr)):
        times.check_range(first[0] - second[1], first[1] - second[0], clock.unit)
    return Term(call(op, a.expr, b.expr), clock=clock, missing=missing)


def _scaled_duration(op: str, duration: Term, factor: Term) -> Term:
    if duration.clock is None or duration.clock.is_date:
        raise TypeError(f"{op} cannot combine {duration.describe()} with a number")
    if op == "multiply" and factor.expr.dtype.kind != "f":
        return replace(duration, expr=call(op, duration.expr, cast(factor.expr, I64)))
    fine = in_fine_ticks(duration)
    return with_float_ticks(fine, call(op, float_ticks(fine), cast(factor.expr, F64)))


def in_fine_ticks(term: Term) -> Term:
    """The same times in microseconds or finer, so that a fraction of them loses little."""
    assert term.clock
    unit = min(term.clock.unit, "us", key=times.NANOSECONDS.__getitem__)
    return in_ticks(term, times.NANOSECONDS[unit], unit)


def with_float_ticks(term: Term, ticks: Expr) -> Term:
    """Times on the term's clock, which are missing where `ticks` is not finite."""
    finite = call("isfinite", ticks)
    return replace(term, expr=cast(call("where", finite, ticks, Constant(0, F64)), I64), missing=ir.negation(finite))


def unary(op: str, term: Term) -> Term:
    function = functions.named(op)
    if op in ("isnan", "isfinite") and not term.is_number:
        # x != x is never true of integers, but it gives the result the term's axes even if nothing is missing.
        missing = ir.any_of([term.missing, call("not_equal", term.expr, term.expr)])
        return Term(missing if op == "isnan" else ir.negation(missing))
    if term.clock and not term.clock.is_date and op in ("negative", "absolute"):
        return replace(term, expr=call(op, term.expr))
    if term.nullable and op == "invert":
        return replace(term, expr=call("subtract", Constant(1, F64), term.expr))
    if term.clock and not term.clock.is_date and op == "sign":
        return Term(call(op, float_ticks(term)), weak=True)
    x = number(term, f"np.{op}")
    if function.keeps_integers and x.dtype.kind != "f":
        return term
    x = cast(x, function.argument_type(x.dtype))
    if x.op == "gate" and function.keeps_zero:
        return Term(call("gate", x.args[0], call(op, x.args[1])), term.weak)
    return Term(call(op, x), term.weak and not function.is_predicate)
