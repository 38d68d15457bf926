"""Interval arithmetic on many boxes at once.

Bounds are computed in the type and order that kernels use. Rounding is monotonic, so they hold with no margin.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..arrays import DType
from ..ir import Expr, children_first
from ..reference import wrap

# One number for each box, or one for them all. NumPy's stubs cannot follow arithmetic on that.
Array = Any


class Bounds(NamedTuple):
    """The range of the values that are not NaN (itself NaN if there are none), and whether any may be NaN."""

    low: Array
    high: Array
    gaps: Array = False


def _wide(x: Array) -> Array:
    return np.asarray(x, np.float64)


def _exactly(value: Array) -> Bounds:
    return Bounds(value, value, value != value)


def _anything(dtype: DType) -> Bounds:
    if dtype.kind == "f":
        return Bounds(dtype.type(-np.inf), dtype.type(np.inf), True)
    low, high = (False, True) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return Bounds(dtype.type(low), dtype.type(high))


def _unless(doubt: Array, bounds: Bounds, dtype: DType) -> Bounds:
    if doubt is False or not np.any(doubt):
        return bounds
    return Bounds(*(np.where(doubt, wide, known) for wide, known in zip(_anything(dtype), bounds, strict=True)))


def _ends(op: str, a: Bounds, b: Bounds) -> tuple[Array, Array]:
    if op == "add":
        return a.low + b.low, a.high + b.high
    if op == "subtract":
        return a.low - b.high, a.high - b.low
    p, q, r, s = (getattr(np, op)(x, y) for x in a[:2] for y in b[:2])
    return np.minimum(np.minimum(p, q), np.minimum(r, s)), np.maximum(np.maximum(p, q), np.maximum(r, s))


def _arithmetic(node: Expr, a: Bounds, b: Bounds) -> Bounds:
    if node.op == "multiply" and node.args[0] == node.args[1]:
        a = b = _absolute(node, a)
        low, high = a.low * a.low, a.high * a.high
    else:
        low, high = _ends(node.op, a, b)
    if node.dtype.kind == "f" and node.op != "divide" and np.isfinite(high - low).all():
        doubt = False  # An infinite operand would show, and this test is the cheaper.
    elif node.dtype.kind == "f":
        doubt = np.isinf(a.low) | np.isinf(a.high) | np.isinf(b.low) | np.isinf(b.high)
        if node.op == "divide":
            doubt = doubt | ((b.low <= 0) & (b.high >= 0))
    else:  # Integers that may have wrapped around.
        rough = _ends(node.op, *(Bounds(_wide(x.low), _wide(x.high)) for x in (a, b)))
        limits = np.iinfo(node.dtype)
        doubt = (rough[0] < limits.min * (1 - 1e-9)) | (rough[1] > limits.max * (1 - 1e-9))
    return _unless(doubt, Bounds(low, high, a.gaps | b.gaps), node.dtype)


def _wraps(node: Expr, a: Bounds) -> Array:
    return node.dtype.kind == "u" or (node.dtype.kind == "i" and a.low == np.iinfo(node.dtype).min)


def _absolute(node: Expr, a: Bounds) -> Bounds:
    if node.dtype.kind in "bu":
        return a
    low = np.maximum(np.maximum(a.low, -a.high), node.dtype.type(0))
    return _unless(_wraps(node, a), Bounds(low, np.maximum(-a.low, a.high), a.gaps), node.dtype)


def _compare(node: Expr, a: Bounds, b: Bounds) -> Bounds:
    clean = np.logical_not(a.gaps | b.gaps)
    if node.op in ("less", "less_equal"):
        holds = getattr(np, node.op)
        return Bounds(holds(a.high, b.low) & clean, holds(a.low, b.high))
    surely, maybe = (a.low == b.high) & (a.high == b.low) & clean, (a.low <= b.high) & (b.low <= a.high)
    return Bounds(surely, maybe) if node.op == "equal" else Bounds(~maybe, ~surely)


def _cast(node: Expr, a: Bounds) -> Bounds:
    converted = Bounds(np.asarray(a.low).astype(node.dtype), np.asarray(a.high).astype(node.dtype), a.gaps)
    if node.dtype.kind == "f":
        return converted
    limits = np.iinfo(node.dtype)
    fits = (_wide(a.low) >= limits.min) & (_wide(a.high) < limits.max) & np.logical_not(a.gaps)
    return _unless(~fits, converted._replace(gaps=False), node.dtype)


def _where(node: Expr, condition: Bounds, a: Bounds, b: Bounds) -> Bounds:
    hull = Bounds(np.fmin(a.low, b.low), np.fmax(a.high, b.high), a.gaps | b.gaps)
    parts = zip(a, b, hull, strict=True)
    return Bounds(*(np.where(condition.low, x, np.where(condition.high, either, y)) for x, y, either in parts))


def _wrap(node: Expr, a: Bounds, period: Bounds, absolute: bool = False) -> Bounds:
    low, high, half = wrap(np.asarray(a.low), period.low), wrap(np.asarray(a.high), period.low), period.low / 2
    half = (half * (1 + 1e-9) + (node.dtype.kind != "f")).astype(node.dtype)
    long = _wide(a.high) - _wide(a.low) >= _wide(period.low) * (1 - 1e-9)
    broken = long | (low > high)
    gaps = a.gaps | np.isinf(a.low) | np.isinf(a.high)
    if not absolute:
        return Bounds(np.where(broken, -half, low), np.where(broken, half, high), gaps)
    whole = _absolute(node, Bounds(low, high))
    # Across the far side of the circle there are two pieces, [low, half] and [−half, high].
    nearest = np.where(long, 0, np.maximum(np.minimum(low, -high), 0)).astype(node.dtype)
    return Bounds(np.where(broken, nearest, whole.low), np.where(broken, half, whole.high), gaps)


def _rising(node: Expr, a: Bounds) -> Bounds:
    """A monotonic function whose last bits may differ between NumPy and the kernels."""
    doubt: Array = False
    if node.op == "sin":
        doubt = (a.low < -1.57) | (a.high > 1.57)
    elif node.op in ("log", "sqrt"):
        doubt = a.low < 0
    low, high = getattr(np, node.op)(a.low), getattr(np, node.op)(a.high)
    if node.op != "sqrt":
        info = np.finfo(node.dtype)
        low = np.minimum(low * (1 - 8 * info.eps), low * (1 + 8 * info.eps)) - info.tiny
        high = np.maximum(high * (1 - 8 * info.eps), high * (1 + 8 * info.eps)) + info.tiny
    return _unless(doubt, Bounds(low, high, a.gaps), node.dtype)


def _arc(node: Expr, near: Bounds, far: Bounds) -> Bounds:
    low, high = (2 * np.arcsin(np.sqrt(np.minimum(end, 1))) for end in near[:2])
    return Bounds(low * (1 - 1e-6), high * (1 + 1e-6), near.gaps)


def _endwise(node: Expr, a: Bounds, b: Bounds) -> Bounds:
    if node.op.startswith("bitwise") and node.dtype.kind != "b":
        return _anything(node.dtype)
    return Bounds(getattr(np, node.op)(a.low, b.low), getattr(np, node.op)(a.high, b.high), a.gaps | b.gaps)


_RULES: dict[str, Callable[..., Bounds]] = {
    **dict.fromkeys(("add", "subtract", "multiply", "divide"), _arithmetic),
    **dict.fromkeys(("less", "less_equal", "equal", "not_equal"), _compare),
    **dict.fromkeys(("bitwise_and", "bitwise_or", "minimum", "maximum"), _endwise),
    **dict.fromkeys(("exp", "log", "sqrt", "sin", "tanh"), _rising),
    "absolute": _absolute,
    "arc": _arc,
    "cast": _cast,
    "constant": lambda node: _exactly(node.dtype.type(node.detail)),
    "gate": lambda node, inside, a: _where(node, inside, a, _exactly(node.dtype.type(0))),
    "invert": lambda node, a: Bounds(~a.high, ~a.low),
    "isfinite": lambda node, a: Bounds(
        np.isfinite(a.low) & np.isfinite(a.high) & np.logical_not(a.gaps), a.low == a.low
    ),
    "isnan": lambda node, a: Bounds(a.low != a.low, np.bool_(a.gaps)),
    "negative": lambda node, a: _unless(_wraps(node, a), Bounds(-a.high, -a.low, a.gaps), node.dtype),
    "reach": lambda node, a: a,
    "where": _where,
    "wrap": _wrap,
}


def _bounds(node: Expr, known: Mapping[Expr, Bounds]) -> Bounds:
    """From the bounds of the nodes below it."""
    inside = node.args[0] if node.op == "absolute" else node
    wrapped = inside.args[0] if inside.op == "cast" else inside
    if node.op == "absolute" and wrapped.op == "wrap" and wrapped.args[0] in known:
        size = _wrap(wrapped, known[wrapped.args[0]], known[wrapped.args[1]], absolute=True)
        return size if wrapped is inside else _cast(inside, size)
    if node.op in _RULES:
        return _RULES[node.op](node, *[known[arg] for arg in node.args])
    return _anything(node.dtype)


def bounds(expr: Expr, of_variables: Mapping[Expr, Bounds]) -> Bounds:
    known = dict(of_variables)
    with np.errstate(all="ignore"):
        for node in children_first(expr, known, stop=lambda node: node.op not in _RULES):
            known[node] = _bounds(node, known)
    return known[expr]
