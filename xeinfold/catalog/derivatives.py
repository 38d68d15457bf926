"""The derivatives of the elementwise functions.

A rule gets a node and its arguments, and gives the node's derivative by each of them, or None for a boolean. With
`gate`, a derivative is exactly 0 outside a condition, whatever it is later multiplied by.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

from ..ir import Constant, Expr, call, negation

Derivatives: TypeAlias = tuple[Expr | None, ...]
DerivativeRule: TypeAlias = Callable[..., Derivatives]

_SERIES_BELOW = {4: 0.3, 8: 0.015}  # by the type's size: the |πx| under which the derivative of sinc would cancel


def _number(value: float, like: Expr) -> Expr:
    return Constant(value, like.dtype)


def _times(a: Expr, b: Expr | float) -> Expr:
    return call("multiply", a, b if isinstance(b, Expr) else _number(b, a))


def _inverse(x: Expr) -> Expr:
    return call("divide", _number(1, x), x)


def _plus_one(x: Expr) -> Expr:
    return call("add", _number(1, x), x)


def _one_less_square(x: Expr) -> Expr:
    return _times(call("subtract", _number(1, x), x), _plus_one(x))


def _unless_zero(x: Expr, derivative: Expr) -> Expr:
    return call("gate", call("not_equal", x, _number(0, x)), derivative)


def add(y: Expr, a: Expr, b: Expr) -> Derivatives:
    return _number(1, y), _number(1, y)


def subtract(y: Expr, a: Expr, b: Expr) -> Derivatives:
    return _number(1, y), _number(-1, y)


def multiply(y: Expr, a: Expr, b: Expr) -> Derivatives:
    return (_times(a, 2), None) if a == b else (b, a)


def divide(y: Expr, a: Expr, b: Expr) -> Derivatives:
    return _inverse(b), _times(_times(y, _inverse(b)), -1)


def remainder(y: Expr, a: Expr, b: Expr) -> Derivatives:
    return _number(1, y), _times(call("floor_divide", a, b), -1)


def power(y: Expr, a: Expr, b: Expr) -> Derivatives:
    lower = call("power", a, call("subtract", b, _number(1, b)))
    return _unless_zero(b, _times(b, lower)), _unless_zero(a, _times(y, call("log", a)))


def negative(y: Expr, x: Expr) -> Derivatives:
    return (_number(-1, y),)


def exp(y: Expr, x: Expr) -> Derivatives:
    return (y,)


def log(y: Expr, x: Expr) -> Derivatives:
    return (_inverse(x),)


def sqrt(y: Expr, x: Expr) -> Derivatives:
    """It is 0 at 0, so that a distance has the same slope however it is written."""
    return (_unless_zero(x, _times(_inverse(y), 0.5)),)


def sin(y: Expr, x: Expr) -> Derivatives:
    return (call("cos", x),)


def cos(y: Expr, x: Expr) -> Derivatives:
    return (_times(call("sin", x), -1),)


def tan(y: Expr, x: Expr) -> Derivatives:
    return (_plus_one(_times(y, y)),)


def arcsin(y: Expr, x: Expr) -> Derivatives:
    return (_inverse(call("sqrt", _one_less_square(x))),)


def arccos(y: Expr, x: Expr) -> Derivatives:
    """It is 0 at 1, where a distance on the sphere that is written with it is 0."""
    return (_unless_zero(y, _times(_inverse(call("sqrt", _one_less_square(x))), -1)),)


def arctan(y: Expr, x: Expr) -> Derivatives:
    return (_inverse(_plus_one(_times(x, x))),)


def arctan2(y: Expr, a: Expr, b: Expr) -> Derivatives:
    square = call("add", _times(a, a), _times(b, b))
    return tuple(_unless_zero(square, call("divide", top, square)) for top in (b, call("negative", a)))


def hypot(y: Expr, a: Expr, b: Expr) -> Derivatives:
    return tuple(_unless_zero(y, call("divide", side, y)) for side in (a, b))


def radians(y: Expr, x: Expr) -> Derivatives:
    return (_number(math.radians(1), y),)


def degrees(y: Expr, x: Expr) -> Derivatives:
    return (_number(math.degrees(1), y),)


def sinc(y: Expr, x: Expr) -> Derivatives:
    angle = _times(x, math.pi)
    square = _times(angle, angle)
    series = call("add", _times(square, -1 / 840), _number(1 / 30, x))
    series = _times(_times(call("add", _times(series, square), _number(-1 / 3, x)), angle), math.pi)
    is_small = call("less", call("absolute", angle), _number(_SERIES_BELOW[x.dtype.itemsize], x))
    return (call("where", is_small, series, call("divide", call("subtract", call("cos", angle), y), x)),)


def expm1(y: Expr, x: Expr) -> Derivatives:
    return (call("exp", x),)


def log1p(y: Expr, x: Expr) -> Derivatives:
    return (_inverse(_plus_one(x)),)


def log2(y: Expr, x: Expr) -> Derivatives:
    return (_times(_inverse(x), 1 / math.log(2)),)


def log10(y: Expr, x: Expr) -> Derivatives:
    return (_times(_inverse(x), 1 / math.log(10)),)


def erf(y: Expr, x: Expr) -> Derivatives:
    return (_times(call("exp", call("negative", _times(x, x))), 2 / math.sqrt(math.pi)),)


def tanh(y: Expr, x: Expr) -> Derivatives:
    return (_one_less_square(y),)


def _if_less(a: Expr, b: Expr) -> Expr:
    """Each side gets half in a tie, as in PyTorch."""
    return call("gate", call("less_equal", a, b), call("where", call("less", a, b), _number(1, a), _number(0.5, a)))


def minimum(y: Expr, a: Expr, b: Expr) -> Derivatives:
    return _if_less(a, b), _if_less(b, a)


def maximum(y: Expr, a: Expr, b: Expr) -> Derivatives:
    return _if_less(b, a), _if_less(a, b)


def absolute(y: Expr, x: Expr) -> Derivatives:
    return (call("sign", x),)


def where(y: Expr, condition: Expr, a: Expr, b: Expr) -> Derivatives:
    return None, call("gate", condition, _number(1, y)), call("gate", negation(condition), _number(1, y))


def cast(y: Expr, x: Expr) -> Derivatives:
    return (_number(1, y),)


def gate(y: Expr, inside: Expr, x: Expr) -> Derivatives:
    return None, call("gate", inside, _number(1, y))


def wrap(y: Expr, d: Expr, period: Expr) -> Derivatives:
    return _number(1, y), call("divide", call("subtract", y, d), period)


def arc(y: Expr, near: Expr, far: Expr) -> Derivatives:
    """Of unit vectors, whose `near` and `far` add up to 1. So all of the change is laid on `near`."""
    product = _times(near, far)
    return _unless_zero(product, _inverse(call("sqrt", product))), None
