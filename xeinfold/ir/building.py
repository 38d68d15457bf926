"""Making expressions, and taking chains of one operation apart."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import cast as typed

import numpy as np

from ..arrays import DType
from ..ramp import counting_ramp
from ..rounding import MOST_TERMS
from .axes import Axis
from .nodes import (
    BOOL,
    I64,
    Constant,
    Expr,
    Variable,
    walk,
)

TRUE, FALSE = Constant(True, BOOL), Constant(False, BOOL)
# The functions that give a boolean, whatever they take. They stand here because the catalog is built on the IR.
COMPARISONS = frozenset({"less", "less_equal", "equal", "not_equal"})
PREDICATES = COMPARISONS | {"isnan", "isfinite", "weighs", "is_at"}


def call(op: str, *args: Expr) -> Expr:
    """A function that `catalog/functions` declares, on arguments that already have the type that it works in."""
    return Expr(op, args, BOOL if op in PREDICATES else args[-1].dtype)


def is_call(node: Expr) -> bool:
    """Whether `node` is an elementwise function. Every other kind of node has a subclass."""
    return type(node) is Expr


def is_square(node: Expr) -> bool:
    return node.op == "multiply" and node.args[0] == node.args[1]


def greatest_decay(exp: Expr) -> float:
    """How far below 0 the argument of an `exp` is known to stay, which is its `detail`; infinite if unknown."""
    return math.inf if exp.detail is None else typed(float, exp.detail)


def cast(expr: Expr, dtype: DType) -> Expr:
    if expr.dtype == dtype:
        return expr
    if expr.op == "gate":
        return call("gate", expr.args[0], cast(expr.args[1], dtype))
    return Expr("cast", (expr,), dtype)


def parameter(value: object, dtype: DType) -> Variable:
    return Variable(np.array(value, dtype), (), dtype, label=True)


def positions(axis: Axis, step: int = 1) -> Variable:
    """0, `step`, 2 × `step`… along `axis`."""
    return Variable(counting_ramp(axis.size, step), (axis,), I64, label=True)


def negation(condition: Expr) -> Expr:
    return FALSE if condition == TRUE else TRUE if condition == FALSE else call("invert", condition)


def uncast(expr: Expr) -> Expr:
    while expr.op == "cast":
        expr = expr.args[0]
    return expr


def present(expr: Expr) -> Expr:
    expr = uncast(expr)
    return negation(call("isnan", expr)) if expr.dtype.kind == "f" else TRUE


def terms(expr: Expr | None, op: str) -> list[Expr]:
    """The operands of a chain of `op`, such as the factors of a product. Those of & and | are listed once."""
    if expr is None or expr == TRUE:
        return []
    if op in ("bitwise_and", "bitwise_or"):
        return [node for node in walk(expr, stop=lambda node: node.op != op) if node.op != op and node != TRUE]
    found, stack = list[Expr](), [expr]
    while stack:
        node = stack.pop()
        if node.op == op and len(found) + len(stack) + 2 <= MOST_TERMS:
            stack += reversed(node.args)
        else:
            found.append(node)
    return found


def chain(op: str, operands: Iterable[Expr]) -> Expr | None:
    """The inverse of `terms`."""
    listed = list(operands)
    return functools.reduce(lambda a, b: call(op, a, b), listed) if listed else None


def conjuncts(*conditions: Expr | None) -> list[Expr]:
    return list(dict.fromkeys(term for condition in conditions for term in terms(condition, "bitwise_and")))


def has_reach(mask: Expr) -> bool:
    """Whether a window or a taper bounds the sources that `mask` admits."""
    return any(condition.op == "reach" for condition in conjuncts(mask))


def all_of(conditions: Iterable[Expr | None]) -> Expr:
    return chain("bitwise_and", conjuncts(*conditions)) or TRUE


def any_of(conditions: Iterable[Expr]) -> Expr:
    distinct = [condition for condition in dict.fromkeys(conditions) if condition != FALSE]
    return TRUE if TRUE in distinct else chain("bitwise_or", distinct) or FALSE
