"""Rules of interval arithmetic: the bounds of a function's result, from those of its arguments, on many boxes at once.

Bounds are computed in the type and order that kernels use. Rounding is monotonic, so they hold with no margin.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from ..arrays import Array, DType
from ..ir import Expr

# One number for each box, or a NumPy scalar for them all, which behaves as an array with no axes.
PerBox: TypeAlias = Array
FlagPerBox: TypeAlias = Array | np.bool_ | bool


class Bounds(NamedTuple):
    """The range of the values that are not NaN (itself NaN if there are none), and whether any may be NaN."""

    low: PerBox
    high: PerBox
    gaps: FlagPerBox = False


# A rule takes the node, and then the bounds of each of its arguments.
BoundsRule: TypeAlias = Callable[..., Bounds]


def exactly(value: PerBox) -> Bounds:
    return Bounds(value, value, value != value)


def anything(dtype: DType) -> Bounds:
    if dtype.kind == "f":
        return Bounds(dtype.type(-np.inf), dtype.type(np.inf), True)
    low, high = (False, True) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return Bounds(dtype.type(low), dtype.type(high))


def _wide(x: PerBox) -> PerBox:
    return np.asarray(x, np.float64)


def _unless(doubt: FlagPerBox, bounds: Bounds, dtype: DType) -> Bounds:
    """`bounds`, but for the boxes in `doubt`, where the result may be anything."""
    if doubt is False or not np.any(doubt):
        return bounds
    return Bounds(*(np.where(doubt, wide, known) for wide, known in zip(anything(dtype), bounds, strict=True)))


def _ends(op: str, a: Bounds, b: Bounds) -> tuple[PerBox, PerBox]:
    if op == "add":
        return a.low + b.low, a.high + b.high
    if op == "subtract":
        return a.low - b.high, a.high - b.low
    operation = {"multiply": np.multiply, "divide": np.divide}[op]
    p, q, r, s = (operation(x, y) for x in (a.low, a.high) for y in (b.low, b.high))
    return np.minimum(np.minimum(p, q), np.minimum(r, s)), np.maximum(np.maximum(p, q), np.maximum(r, s))


def arithmetic(node: Expr, a: Bounds, b: Bounds) -> Bounds:
    """The rule of +, −, × and /."""
    if node.op == "multiply" and node.args[0] == node.args[1]:
        a = b = absolute(node, a)
        low, high = a.low * a.low, a.high * a.high
    else:
        low, high = _ends(node.op, a, b)
    if node.dtype.kind == "f" and node.op != "divide" and np.isfinite(high - low).all():
        doubt: FlagPerBox = False  # An infinite argument would have made an end infinite, and this is the cheaper test.
    elif node.dtype.kind == "f":
        doubt = np.isinf(a.low) | np.isinf(a.high) | np.isinf(b.low) | np.isinf(b.high)
        if node.op == "divide":
            doubt = doubt | ((b.low <= 0) & (b.high >= 0))
    else:  # Integers may have wrapped around, which the same sum in floats shows.
        rough = _ends(node.op, *(Bounds(_wide(x.low), _wide(x.high)) for x in (a, b)))
        limits = np.iinfo(node.dtype)
        doubt = (rough[0] < limits.min * (1 - 1e-9)) | (rough[1] > limits.max * (1 - 1e-9))
    return _unless(doubt, Bounds(low, high, a.gaps | b.gaps), node.dtype)


def _negation_overflows(node: Expr, a: Bounds) -> FlagPerBox:
    return node.dtype.kind == "u" or (node.dtype.kind == "i" and a.low == np.iinfo(node.dtype).min)


def negative(node: Expr, a: Bounds) -> Bounds:
    return _unless(_negation_overflows(node, a), Bounds(-a.high, -a.low, a.gaps), node.dtype)


def absolute(node: Expr, a: Bounds) -> Bounds:
    if node.dtype.kind in "bu":
        return a
    low = np.maximum(np.maximum(a.low, -a.high), node.dtype.type(0))
    return _unless(_negation_overflows(node, a), Bounds(low, np.maximum(-a.low, a.high), a.gaps), node.dtype)


def order(holds: np.ufunc) -> BoundsRule:
    """The rule of < or ≤. A boolean's `low` says that it is surely true, and its `high` that it may be."""

    def rule(node: Expr, a: Bounds, b: Bounds) -> Bounds:
        return Bounds(holds(a.high, b.low) & np.logical_not(a.gaps | b.gaps), holds(a.low, b.high))

    return rule


def equal(node: Expr, a: Bounds, b: Bounds) -> Bounds:
    surely = (a.low == b.high) & (a.high == b.low) & np.logical_not(a.gaps | b.gaps)
    return Bounds(surely, (a.low <= b.high) & (b.low <= a.high))


def not_equal(node: Expr, a: Bounds, b: Bounds) -> Bounds:
    return invert(node, equal(node, a, b))


def invert(node: Expr, a: Bounds) -> Bounds:
    return Bounds(~a.high, ~a.low)


def isnan(node: Expr, a: Bounds) -> Bounds:
    return Bounds(a.low != a.low, np.asarray(a.gaps))


def isfinite(node: Expr, a: Bounds) -> Bounds:
    return Bounds(np.isfinite(a.low) & np.isfinite(a.high) & np.logical_not(a.gaps), a.low == a.low)


def endwise(function: np.ufunc, booleans_only: bool = False) -> BoundsRule:
    """The rule of an exact function of two arguments that never falls as either rises."""

    def rule(node: Expr, a: Bounds, b: Bounds) -> Bounds:
        if booleans_only and node.dtype.kind != "b":
            return anything(node.dtype)
        return Bounds(function(a.low, b.low), function(a.high, b.high), a.gaps | b.gaps)

    return rule


def rising(
    function: np.ufunc, start: float | None = None, stop: float | None = None, exact: bool = False
) -> BoundsRule:
    """The rule of a function of floats that never falls from `start` to `stop`. Beyond them nothing is known.

    Unless it is `exact`, its last bits may differ between NumPy and the kernels, so the bounds get a margin.
    """

    def rule(node: Expr, a: Bounds) -> Bounds:
        doubt: FlagPerBox = False if start is None else a.low < start
        if stop is not None:
            doubt = doubt | (a.high > stop)
        low, high = function(a.low), function(a.high)
        if not exact:
            info = np.finfo(node.dtype)
            low = np.minimum(low * (1 - 8 * info.eps), low * (1 + 8 * info.eps)) - info.tiny
            high = np.maximum(high * (1 - 8 * info.eps), high * (1 + 8 * info.eps)) + info.tiny
        return _unless(doubt, Bounds(low, high, a.gaps), node.dtype)

    return rule


def unchanged(node: Expr, a: Bounds) -> Bounds:
    return a


def cast(node: Expr, a: Bounds) -> Bounds:
    converted = Bounds(np.asarray(a.low).astype(node.dtype), np.asarray(a.high).astype(node.dtype), a.gaps)
    if node.dtype.kind == "f":
        return converted
    limits = np.iinfo(node.dtype)
    fits = (_wide(a.low) >= limits.min) & (_wide(a.high) < limits.max) & np.logical_not(a.gaps)
    return _unless(~fits, converted._replace(gaps=False), node.dtype)


def where(node: Expr, condition: Bounds, a: Bounds, b: Bounds) -> Bounds:
    hull = Bounds(np.fmin(a.low, b.low), np.fmax(a.high, b.high), a.gaps | b.gaps)
    parts = zip(a, b, hull, strict=True)
    return Bounds(*(np.where(condition.low, x, np.where(condition.high, either, y)) for x, y, either in parts))


def gate(node: Expr, inside: Bounds, a: Bounds) -> Bounds:
    return where(node, inside, a, exactly(node.dtype.type(0)))


def wrapped(d: PerBox, period: PerBox) -> PerBox:
    """`d` brought into [−period/2, period/2)."""
    if d.dtype.kind == "f":
        return d - period * np.floor(d / period + 0.5)
    return (d + period // 2) % period - period // 2


def wrap(node: Expr, a: Bounds, period: Bounds, of_size: bool = False) -> Bounds:
    """For a period that is one positive number. With `of_size`, the bounds of the result's absolute value."""
    low, high, half = wrapped(np.asarray(a.low), period.low), wrapped(np.asarray(a.high), period.low), period.low / 2
    half = (half * (1 + 1e-9) + (node.dtype.kind != "f")).astype(node.dtype)
    whole_turn = _wide(a.high) - _wide(a.low) >= _wide(period.low) * (1 - 1e-9)
    broken = whole_turn | (low > high)
    gaps = a.gaps | np.isinf(a.low) | np.isinf(a.high)
    if not of_size:
        return Bounds(np.where(broken, -half, low), np.where(broken, half, high), gaps)
    unbroken = absolute(node, Bounds(low, high))
    # Across the far side of the circle there are two pieces, [low, half] and [−half, high].
    nearest = np.where(whole_turn, 0, np.maximum(np.minimum(low, -high), 0)).astype(node.dtype)
    return Bounds(np.where(broken, nearest, unbroken.low), np.where(broken, half, unbroken.high), gaps)


def arc(node: Expr, near: Bounds, far: Bounds) -> Bounds:
    """The two arguments add up to 1, so the first alone decides."""
    low, high = (2 * np.arcsin(np.sqrt(np.minimum(end, 1))) for end in near[:2])
    return Bounds(low * (1 - 1e-6), high * (1 + 1e-6), near.gaps)
