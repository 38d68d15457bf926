"""Expressions that choose between values, or that may give a value for NULL: CASE, IN, NULLIF, IS TRUE and their kin.

The host's optimizer has already made CASE of COALESCE, and comparisons of BETWEEN.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from ..ir import BOOL
from . import wire
from .declined import Declined
from .host import RawExpr
from .values import TRUE, SqlValue, literal

Translate = Callable[[RawExpr], SqlValue]
Compare = Callable[[str, SqlValue, SqlValue], SqlValue]

MOST_CHOICES = 64  # Each costs a comparison for every row, and a level of recursion here.
_FALSE = literal(False, BOOL)
_TESTS = ("IsTrue", "IsFalse", "IsUnknown", "IsNotTrue", "IsNotFalse", "IsNotUnknown")
_OPERATORS = {
    "ScalarFunction": ("nullif", "greatest", "least"),
    "BinaryExpr": ("IS DISTINCT FROM", "IS NOT DISTINCT FROM"),
}


def is_null(value: SqlValue) -> SqlValue:
    return SqlValue("is_null", (value,), BOOL)


def negated(condition: SqlValue) -> SqlValue:
    return SqlValue("invert", (condition,), BOOL)


def null_unless(condition: SqlValue, value: SqlValue) -> SqlValue:
    return SqlValue("matched", (condition, value), value.dtype)


def _case(condition: SqlValue, value: SqlValue, otherwise: SqlValue) -> SqlValue:
    if value.dtype != otherwise.dtype or value.dtype.kind not in "biuf":
        raise Declined(f"a choice between {value.dtype} and {otherwise.dtype}")
    if otherwise.op == "null":
        return null_unless(condition, value)
    return SqlValue("case", (condition, value, otherwise), value.dtype)


def _either(*conditions: SqlValue) -> SqlValue:
    return functools.reduce(lambda a, b: SqlValue("bitwise_or", (a, b), BOOL), conditions)


def _check_count(choices: Sequence[object]) -> None:
    if len(choices) > MOST_CHOICES:
        raise Declined(f"more than {MOST_CHOICES} choices in one expression")


def _branches(e: RawExpr, translate: Translate, compare: Compare) -> SqlValue:
    node = e.to_variant()
    _check_count(node.when_then_expr())
    branches = [(translate(when), translate(then)) for when, then in node.when_then_expr()]
    if node.expr() is not None:
        subject = translate(node.expr())
        branches = [(compare("=", subject, when), then) for when, then in branches]
    result = SqlValue("null", (), branches[0][1].dtype) if node.else_expr() is None else translate(node.else_expr())
    for condition, value in reversed(branches):
        result = _case(condition, value, result)
    return result


def _call(name: str, args: list[SqlValue], compare: Compare) -> SqlValue:
    if name in ("greatest", "least"):  # These skip NULL.
        if len(args) > 4:  # Each step reads the one before three times.
            raise Declined(f"{name} of more than four values")
        symbol = ">=" if name == "greatest" else "<="
        return functools.reduce(lambda a, b: _case(_either(compare(symbol, a, b), is_null(b)), a, b), args)
    a, b = args
    if name == "nullif":
        return _case(compare("=", a, b), SqlValue("null", (), a.dtype), a)
    is_same = _case(compare("=", a, b), TRUE, SqlValue("bitwise_and", (is_null(a), is_null(b)), BOOL))
    return is_same if name == "IS NOT DISTINCT FROM" else negated(is_same)


def is_choice(e: RawExpr) -> bool:
    kind = e.variant_name()
    return kind in ("Case", "InList", *_TESTS) or (kind in _OPERATORS and e.rex_call_operator() in _OPERATORS[kind])


def choice(e: RawExpr, translate: Translate, compare: Compare) -> SqlValue:
    kind = e.variant_name()
    if kind == "Case":
        return _branches(e, translate, compare)
    _check_count(e.rex_call_operands()[1:])
    x, *others = map(translate, e.rex_call_operands())
    if kind == "InList":
        found = _either(*(compare("=", x, other) for other in others)) if others else _FALSE
        return negated(found) if e.to_variant().negated() else found
    if kind in _TESTS:
        passes = is_null(x) if "Unknown" in kind else _case(x if "True" in kind else negated(x), TRUE, _FALSE)
        return negated(passes) if "Not" in kind else passes
    if kind == "ScalarFunction":
        wire.check_plain_call(e)
    return _call(e.rex_call_operator(), [x, *others], compare)
