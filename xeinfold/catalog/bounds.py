"""Rules of interval arithmetic: the bounds of a function's result, from those of its arguments, on many boxes at once.

Bounds are computed in the type and order that kernels use. Rounding is monotonic, so they hold with no margin.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from ..arrays import Array, DType, limits_of
from ..ir import Expr, is_square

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
    low, high = limits_of(dtype)
    return Bounds(dtype.type(low), dtype.type(high), dtype.kind == "f")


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
    return _at_corners(np.multiply if op == "multiply" else np.divide, a, b)


def arithmetic(node: Expr, a: Bounds, b: Bounds) -> Bounds:
    """The rule of +, −, × and /."""
    if is_square(node):
        a = b = absolute(node, a)
        low, high = a.low * a.low, a.high * a.high
    else:
        low, high = _ends(node.op, a, b)
    if node.dtype.kind == "f" and node.op != "divide" and np.isfinite(high - low).all():
        doubt: FlagPerBox = False  # An infinite argument would have made an end infinite, and this is the cheaper test.
    elif node.dtype.kind == "f":
        doubt = _is_unbounded(a) | _is_unbounded(b)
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


def _with_margin(low: PerBox, high: PerBox, gaps: FlagPerBox, dtype: DType) -> Bounds:
    """For a function whose last bits may differ between NumPy and the kernels."""
    info = np.finfo(dtype)
    low = np.minimum(low, info.max)  # An end that overflows here may just not in a kernel.
    high = np.maximum(high, info.min)
    low = np.minimum(low * (1 - 8 * info.eps), low * (1 + 8 * info.eps)) - info.tiny
    return Bounds(low, np.maximum(high * (1 - 8 * info.eps), high * (1 + 8 * info.eps)) + info.tiny, gaps)


def rising(
    function: Callable[[PerBox], PerBox], start: float | None = None, stop: float | None = None, exact: bool = False
) -> BoundsRule:
    """The rule of a function that never falls from `start` to `stop`. Beyond them nothing is known.

    Unless it is `exact`, the bounds get a margin.
    """

    def rule(node: Expr, a: Bounds) -> Bounds:
        doubt: FlagPerBox = False if start is None else a.low < start
        if stop is not None:
            doubt = doubt | (a.high > stop)
        ends = Bounds(function(a.low), function(a.high), a.gaps)
        return _unless(doubt, ends if exact else _with_margin(*ends, node.dtype), node.dtype)

    return rule


def arccos(node: Expr, a: Bounds) -> Bounds:
    ends = _with_margin(np.arccos(a.high), np.arccos(a.low), a.gaps, node.dtype)
    return _unless((a.low < -1) | (a.high > 1), ends, node.dtype)


def _is_unbounded(a: Bounds) -> FlagPerBox:
    return np.isinf(a.low) | np.isinf(a.high)


def wave(function: np.ufunc, crest: float) -> BoundsRule:
    """The rule of the sine or the cosine, which is 1 at `crest` turns."""

    def rule(node: Expr, a: Bounds) -> Bounds:
        first, last = (_wide(end) / (2 * np.pi) - crest for end in a[:2])
        slack = 1e-14 * (1 + np.maximum(abs(first), abs(last)))
        has_crest, has_trough = (
            (np.floor(last + slack - shift) >= first - slack - shift) | _is_unbounded(a) for shift in (0, 0.5)
        )
        ends = function(a.low), function(a.high)
        low, high = np.where(has_trough, -1, np.minimum(*ends)), np.where(has_crest, 1, np.maximum(*ends))
        return _with_margin(low, high, a.gaps | _is_unbounded(a), node.dtype)

    return rule


def tan(node: Expr, a: Bounds) -> Bounds:
    low, high = np.tan(a.low), np.tan(a.high)
    may_have_pole = (a.high - a.low > 3) | (low > high) | _is_unbounded(a)
    return _unless(may_have_pole, _with_margin(low, high, a.gaps, node.dtype), node.dtype)


def sinc(node: Expr, a: Bounds) -> Bounds:
    """It falls from 0 to 1, and beyond that stays within 1 / πx."""
    near, far, _ = absolute(node, a)
    envelope = 1 / np.maximum(near * np.pi, 1)
    low = np.where(far < 1, np.sinc(far), -np.minimum(envelope, 0.22))
    high = np.where(near < 0.8, np.sinc(near), envelope)
    return _with_margin(low, high, a.gaps | np.isinf(far * np.pi), node.dtype)


def hypot(node: Expr, a: Bounds, b: Bounds) -> Bounds:
    a, b = absolute(node, a), absolute(node, b)
    ends = _with_margin(np.hypot(a.low, b.low), np.hypot(a.high, b.high), a.gaps | b.gaps, node.dtype)
    return _unless((a.gaps & np.isinf(b.high)) | (b.gaps & np.isinf(a.high)), ends, node.dtype)  # ∞ wins over NaN.


def _at_corners(function: np.ufunc, a: Bounds, b: Bounds) -> tuple[PerBox, PerBox]:
    p, q, r, s = (function(x, y) for x in (a.low, a.high) for y in (b.low, b.high))
    return np.minimum(np.minimum(p, q), np.minimum(r, s)), np.maximum(np.maximum(p, q), np.maximum(r, s))


def arctan2(node: Expr, y: Bounds, x: Bounds) -> Bounds:
    low, high = _at_corners(np.arctan2, y, x)
    meets_cut = (x.low <= 0) & (y.low <= 0) & (y.high >= 0)
    low, high = np.where(meets_cut, -np.pi, low), np.where(meets_cut, np.pi, high)
    return _with_margin(low, high, x.gaps | y.gaps, node.dtype)


def _quotients(node: Expr, a: Bounds, b: Bounds) -> tuple[PerBox, PerBox, FlagPerBox]:
    """The ends of a // b, and the boxes in which they are in doubt."""
    low, high = _at_corners(np.floor_divide, a, b)
    doubt = (b.low <= 0) & (b.high >= 0)
    if node.dtype.kind == "f":  # Large quotients are rounded.
        is_exact = np.maximum(-low, high) < 2.0 ** (np.finfo(node.dtype).nmant - 3)
        return low, high, doubt | ~is_exact
    return low, high, doubt | ((b.low < 0) & (a.low == np.iinfo(node.dtype).min))


def floor_divide(node: Expr, a: Bounds, b: Bounds) -> Bounds:
    low, high, doubt = _quotients(node, a, b)
    return _unless(doubt, Bounds(low, high, a.gaps | b.gaps), node.dtype)


def remainder(node: Expr, a: Bounds, b: Bounds) -> Bounds:
    first, last, doubt = _quotients(node, a, b)
    in_one_period = (first == last) & (b.low == b.high) & np.logical_not(doubt)
    zero, step = node.dtype.type(0), node.dtype.type(node.dtype.kind != "f")
    low = np.where(in_one_period, a.low % b.low, np.where(b.low < 0, b.low + step, zero))
    high = np.where(in_one_period, a.high % b.low, np.where(b.high > 0, b.high - step, zero))
    if node.dtype.kind != "f":
        return Bounds(low, high)
    return Bounds(low, high, a.gaps | b.gaps | _is_unbounded(a) | ((b.low <= 0) & (b.high >= 0)))


def bitwise_xor(node: Expr, a: Bounds, b: Bounds) -> Bounds:
    """The leading bits that each argument's ends share are known."""
    unknown: PerBox = (a.low ^ a.high) | (b.low ^ b.high)
    if node.dtype.kind != "b":
        for shift in range(node.dtype.itemsize.bit_length() + 2):
            unknown = unknown | (unknown >> (1 << shift))
    low = (a.low ^ b.low) & ~unknown
    return _unless(unknown < 0, Bounds(low, low | unknown), node.dtype)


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
    gaps = a.gaps | _is_unbounded(a)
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
