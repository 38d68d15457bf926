"""The trigonometric functions and their inverses, with the same bits on every CPU."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from ..arrays import DType
from ..ir import F32, F64, I64
from .code import I32, Code, Pointer, Value
from .elementary import ROUNDER, polynomial, two_product, two_sum

# π/2 as a sum of three numbers of each type, and the size of angle up to which they are precise enough.
_HALF_PI: dict[DType, tuple[float, ...]] = {
    F32: (1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15),
    F64: (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33),
}
_MODEST_ANGLE: dict[DType, float] = {F32: 2.0**18, F64: 2.0**45}
_WORD_SCALE = 256  # The words of 2/π are stored times 2²⁵⁶, so that the last does not underflow.

# Polynomials in h = r², highest power first: Chebyshev fits, or Taylor series where they are written out.
# (sin(r) / r − 1) / h, for |r| up to a little over π/4:
_SINE: dict[DType, tuple[float, ...]] = {
    F32: (
        -0.00019570285987753828,
        0.008332663934645036,
        -0.16666664213024865,
    ),
    F64: tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(8, 0, -1)),
}
# (cos(r) − 1) / h, likewise:
_COSINE: dict[DType, tuple[float, ...]] = {
    F32: (
        2.4440320828886075e-05,
        -0.001388740183341789,
        0.04166664705412771,
        -0.49999999959555474,
    ),
    F64: tuple((-1) ** n / math.factorial(2 * n) for n in range(9, 0, -1)),
}
# (atan(r) / r − 1) / h, for h ≤ 1:
_ARCTANGENT: dict[DType, tuple[float, ...]] = {
    F32: (
        -0.0023869973167241054, 0.0135077714270205, -0.035871538982043295, 0.06250169444749558, -0.08656880430154519,
        0.11033764115313455, -0.14278568748210602, 0.1999973932983558, -0.3333333173306352,
    ),
    F64: (
        -1.1832505417555595e-05, 0.0001368724853148112, -0.0007518472526973774, 0.002622977891906075,
        -0.00657568334415167, 0.012756172907694256, -0.02023870698639347, 0.027567942297344637, -0.033750132001619707,
        0.03872640214042631, -0.04308119655330471, 0.04752086773576656, -0.05261265735709454, 0.05882074956371294,
        -0.06666636435777692, 0.07692305354678655, -0.09090908969557403, 0.11111111107234799, -0.14285714285648404,
        0.19999999999999554, -0.3333333333333333,
    ),
}  # fmt: skip
# (asin(r) / r − 1) / h, for h ≤ 1/2:
_ARCSINE: dict[DType, tuple[float, ...]] = {
    F32: (
        0.09469734959597223, -0.07972071595315332, 0.06379697638268081, 0.010435325974988746, 0.03199023922716213,
        0.044538813973175724, 0.07500252163633334, 0.16666665678232892,
    ),
    F64: (
        1.0656658840535, -4.201910132386749, 7.8829450923016555, -9.158597380805825, 7.358619925497615,
        -4.297586832199172, 1.8963187485717359, -0.6297138419141283, 0.17101146220020227, -0.025581324215004246,
        0.013442391811587493, 0.00917160999006769, 0.011603298700993395, 0.01396156950707128, 0.017352910485470593,
        0.02237215476552006, 0.03038194452250247, 0.04464285714211393, 0.0750000000000028, 0.16666666666666666,
    ),
}  # fmt: skip


@functools.cache
def _words_of_two_over_pi() -> tuple[float, ...]:
    """Enough of them to find the quadrant of the largest float64. π comes from Machin's formula."""
    one = 1 << 1400

    def arccotangent(n: int) -> int:
        return sum((-1 if k % 2 else 1) * (one // (n ** (2 * k + 1) * (2 * k + 1))) for k in range(310))

    rest, words = Fraction(2 * one << _WORD_SCALE, 16 * arccotangent(5) - 4 * arccotangent(239)), []
    for _ in range(23):
        words.append(float(rest))
        rest -= Fraction(words[-1])
    return tuple(words)


def _reduce_huge(code: Code, x: Value, results: Pointer) -> None:
    """Stores what `_reduced` gives, in float64, for an angle of any size.

    Each word of 2/π times x is exact in two parts. Whole turns are dropped from each part, and the rest is added in
    three ranges of bits, of which the upper two add with no rounding.
    """
    listed = _words_of_two_over_pi()
    words = code.stack(F64, len(listed))
    for number, word in enumerate(listed):
        words[number] = word
    high, middle, low = (code.local(0, F64, x.width) for _ in range(3))
    with code.loop(0, len(listed)) as index:
        for part in two_product(x * 2.0**-_WORD_SCALE, words[index]):
            rest = part - 4 * code.intrinsic("rint", part * 0.25)
            for total, step in (high, 2.0**-45), (middle, 2.0**-90):
                piece = (rest + ROUNDER * step) - ROUNDER * step
                total.set(total.get() + piece)
                rest = rest - piece
            low.set(low.get() + rest)
    quadrant = code.intrinsic("rint", high.get())
    fraction, error = two_sum(high.get() - quadrant, middle.get())
    first, second, _ = _HALF_PI[F64]
    results.store(code.fma(fraction, first, code.fma(fraction, second, (error + low.get()) * first)))
    (results + x.width).store(quadrant)


def _reduced(size: Value) -> tuple[Value, Value]:
    """r and q with size = r + q × π/2 and |r| about π/4 at most. Only the two lowest bits of q mean anything."""
    code, dtype, width = size.code, size.dtype, size.width
    rounder, integers = 1.5 * 2.0 ** np.finfo(dtype).nmant, I32 if dtype == F32 else I64
    rounded = code.fma(size, 2 / math.pi, rounder)
    r = size
    for word in _HALF_PI[dtype]:
        r = code.fma(rounded - rounder, -word, r)
    rest, quadrant, huge = code.local(r), code.local(rounded), size > _MODEST_ANGLE[dtype]
    with code.when(huge.any(), likely=False):
        results = code.stack(F64, 2 * width)
        code.outlined("reduce a huge angle", _reduce_huge, size.to(F64), results)
        rest.set(huge.select(results.load(width).to(dtype), r))
        quadrant.set(huge.select((results + width).load(width).to(dtype) + rounder, rounded))
    return rest.get(), quadrant.get().bits(integers)


def _sine_and_cosine(r: Value) -> tuple[Value, Value]:
    square = r * r
    return r.code.fma(r * square, polynomial(square, _SINE[r.dtype]), r), polynomial(square, (*_COSINE[r.dtype], 1))


def _times_sign_of(x: Value, bits: Value) -> Value:
    """−x where the integer `bits` is negative, and x elsewhere."""
    return (x.bits(bits.dtype) ^ (bits & int(np.iinfo(bits.dtype).min))).bits(x.dtype)


def _sine_in(quadrant: Value, r: Value) -> Value:
    size = (quadrant & 1).equals(0).select(*_sine_and_cosine(r))
    return _times_sign_of(size, quadrant << (8 * r.dtype.itemsize - 2))


def sin(x: Value) -> Value:
    r, quadrant = _reduced(abs(x))
    return _times_sign_of(_sine_in(quadrant, r), x.bits(quadrant.dtype))


def cos(x: Value) -> Value:
    r, quadrant = _reduced(abs(x))
    return _sine_in(quadrant + 1, r)


def tan(x: Value) -> Value:
    r, quadrant = _reduced(abs(x))
    (sine, cosine), is_even = _sine_and_cosine(r), (quadrant & 1).equals(0)
    return _times_sign_of(is_even.select(sine, -cosine) / is_even.select(cosine, sine), x.bits(quadrant.dtype))


def sinc(x: Value) -> Value:
    """It rounds πx, as NumPy does."""
    angle = abs(x) * math.pi
    return x.equals(0).select(1, sin(angle) / angle)


def _quarter_turns_less(count: int, angle: Value) -> Value:
    first, second, _ = _HALF_PI[angle.dtype]
    return count * first - (angle - count * second)


def arctan2(y: Value, x: Value) -> Value:
    code = x.code
    y, x = code.matched(y, x)
    is_steep = abs(y) > abs(x)
    ratio = is_steep.select(abs(x), abs(y)) / is_steep.select(abs(y), abs(x))
    ratio = abs(x).equals(abs(y)).select(x.equals(0).select(0, 1, x.dtype), ratio)  # for 0 / 0 and ∞ / ∞
    square = ratio * ratio
    angle = code.fma(ratio * square, polynomial(square, _ARCTANGENT[x.dtype]), ratio)
    angle = is_steep.select(_quarter_turns_less(1, angle), angle)
    is_behind = code.intrinsic("copysign", 1, x) < 0
    return code.intrinsic("copysign", is_behind.select(_quarter_turns_less(2, angle), angle), y)


def _small_arcsin(r: Value, square: Value) -> Value:
    return r.code.fma(r * square, polynomial(square, _ARCSINE[r.dtype]), r)


def _arcsin_or_half_arccos(x: Value, is_small: Value) -> Value:
    """arcsin(x) where it `is_small`, and arccos(|x|) / 2 elsewhere."""
    haversine = (1 - abs(x)) * 0.5
    return _small_arcsin(is_small.select(x, x.code.intrinsic("sqrt", haversine)), is_small.select(x * x, haversine))


def arcsin(x: Value) -> Value:
    is_small = abs(x) < 0.7
    angle = _arcsin_or_half_arccos(x, is_small)
    return x.code.intrinsic("copysign", is_small.select(angle, _quarter_turns_less(1, 2 * angle)), x)


def arccos(x: Value) -> Value:
    is_small = abs(x) < 0.5
    angle = _arcsin_or_half_arccos(x, is_small)
    return is_small.select(_quarter_turns_less(1, angle), (x < 0).select(_quarter_turns_less(2, 2 * angle), 2 * angle))


def hypot(x: Value, y: Value) -> Value:
    """It never falls as either argument grows in size, which the search for neighbours relies on."""
    code, dtype = x.code, x.dtype
    x, y = code.matched(abs(x).to(F64), abs(y).to(F64))
    if dtype == F32:
        length = code.intrinsic("sqrt", x * x + y * y)
    else:  # Scaled, so that the squares neither overflow nor underflow.
        is_large, is_small = x.at_least(y) > 2.0**400, x.at_least(y) < 2.0**-400
        scale, back = (is_large.select(1 / up, is_small.select(up, 1, F64)) for up in (2.0**600, 2.0**-600))
        length = code.intrinsic("sqrt", (x * scale) * (x * scale) + (y * scale) * (y * scale)) * back
    return (x.equals(np.inf) | y.equals(np.inf)).select(np.inf, length).to(dtype)


def _acute_arc(h: Value) -> Value:
    return 2 * _small_arcsin(h.code.intrinsic("sqrt", h), h)


def arc(near: Value, far: Callable[[], Value]) -> Value:
    """The angle whose haversine is `near`, which equals 1 − `far`. It uses the smaller, which is the more precise."""
    angle, obtuse = near.code.local(_acute_arc(near)), near > 0.5
    with near.code.when(obtuse.any(), likely=False):
        angle.set(obtuse.select(math.pi - _acute_arc(far()), angle.get()))
    return angle.get()
