"""Exponentials, logarithms and their kin, as polynomials in fused multiply-adds: the same bits on every CPU."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..arrays import DType
from ..ir import F32, F64, I64
from .code import I32, Value

# Each constant is a sum of float64 parts, largest first.
LN2 = (0.6931471805599453, 2.3190468138462996e-17, 5.707708438416212e-34)
LOG2_E = (1.4426950408889634, 2.0355273740931033e-17)
LOG10_E = (0.4342944819032518, 1.098319650216765e-17)
ROUNDER = 1.5 * 2.0**52  # Adding it rounds to a whole number, and leaves that number in the low bits.
_ROUNDER_BITS = int(np.float64(ROUNDER).view(np.int64))

# Chebyshev fits, highest power first, of (exp(r) − 1 − r) / r² on |r| ≤ ln 2 / 2 …
_EXP: dict[DType, tuple[float, ...]] = {
    F32: (0.0013926203361634337, 0.008363194882419041, 0.0416665544984137, 0.166665768946066, 0.5),
    F64: (
        2.51004110820149e-08, 2.7620121717381933e-07, 2.7557268406190795e-06, 2.4801521225986432e-05,
        0.00019841269863088255, 0.0013888888917258759, 0.008333333333330055, 0.04166666666662404,
        0.16666666666666669, 0.5000000000000001,
    ),
}  # fmt: skip
# … of erf(√h) / √h − 1 on 0 ≤ h ≤ 1 …
_ERF: dict[DType, tuple[float, ...]] = {
    F32: (
        7.875875062685484e-05, -0.0008016864287165869, 0.005189087423433974, -0.026854212010626412,
        0.11283594715160218, -0.37612626666720334, 0.12837916584835093,
    ),
    F64: (
        5.957176147748909e-11, -1.1372848856791672e-09, 1.4659775274047435e-08, -1.6350312701054695e-07,
        1.6461000484121368e-06, -1.4925595266831182e-05, 0.0001205533111164271, -0.000854832698083379,
        0.0052239776248180145, -0.026866170645076792, 0.11283791670954879, -0.3761263890318375, 0.1283791670955126,
    ),
}  # fmt: skip
# … and of erfc(x) exp(x²) on 1 ≤ x ≤ 6, as a function of (x − 2) / (x + 2).
_ERF_TAIL: dict[DType, tuple[float, ...]] = {
    F32: (
        -0.0008468608866380713, -0.0008467640506489965, 0.006973542284184829, 0.00373360678012714,
        -0.07897715079540377, 0.24165816708007645, -0.4271858701005458, 0.2553956763570171,
    ),
    F64: (
        -4.215301054238321e-07, -5.322696855655786e-07, 1.1780775215625583e-06, 3.789215643758464e-06,
        1.392621183618803e-06, -1.396807230177146e-05, -2.7579864674305787e-05, 2.7525480361206068e-05,
        0.00017436116545392264, 4.355560219515472e-05, -0.000981977026567889, -0.0008471432509203844,
        0.006997461739200444, 0.003732892404327764, -0.07897858101573213, 0.24165819424246646, -0.4271858474139584,
        0.25539567631050575,
    ),
}  # fmt: skip


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.code.value(coefficients[0], x.dtype)
    for coefficient in coefficients[1:]:
        total = x.code.fma(total, x, coefficient)
    return total


def two_sum(a: Value, b: Value) -> tuple[Value, Value]:
    """a + b, and its rounding error."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def two_product(a: Value, b: Value) -> tuple[Value, Value]:
    """a × b, and its rounding error."""
    product = a * b
    return product, a.code.fma(a, b, -product)


def small_to_float(n: Value) -> Value:
    """For |n| < 2⁵¹. AVX2 has no instruction that converts int64."""
    return (n + _ROUNDER_BITS).bits(F64) - ROUNDER


def small_to_integer(x: Value) -> Value:
    """For a whole number with |x| < 2⁵¹."""
    return (x + ROUNDER).bits(I64) - _ROUNDER_BITS


def power_of_two(n: Value) -> Value:
    """For −1022 ≤ n ≤ 1023."""
    return ((n + 1023) << 52).bits(F64)


def ldexp(x: Value, n: Value) -> Value:
    n = n.at_least(-2044).at_most(2046)
    return x * power_of_two(n >> 1) * power_of_two(n - (n >> 1))


def frexp(x: Value) -> tuple[Value, Value]:
    """m and e with x = m × 2ᵉ and 1 ≤ |m| < 2, for finite x other than 0."""
    tiny = abs(x) < 2.0**-1022
    bits = tiny.select(x * 2.0**64, x).bits(I64)
    return ((bits & ~(0x7FF << 52)) | (1023 << 52)).bits(F64), ((bits >> 52) & 0x7FF) - tiny.select(1087, 1023, I64)


def _exp_near_zero(r: Value) -> Value:
    return polynomial(r, (*_EXP[r.dtype], 1, 1))


def exp_in_range(x: Value) -> Value:
    """exp(x), where that is a normal number.

    One part of ln 2 is precise enough: the error grows with |x|, but only as the result itself shrinks.
    """
    info, fma = np.finfo(x.dtype), x.code.fma
    rounder = 1.5 * 2.0**info.nmant + info.maxexp - 1
    rounded = fma(x, 1 / LN2[0], rounder)
    r = fma(rounded - rounder, -LN2[0], x)
    return _exp_near_zero(r) * (rounded.bits(I32 if x.dtype == F32 else I64) << info.nmant).bits(x.dtype)


def exp_of_modest(x: Value, correction: Value | None) -> Value:
    """exp(x + correction) in float64, to the last place, for |x| < 700 and a correction that is far smaller than 1."""
    fma = x.code.fma
    rounded = fma(x, 1 / LN2[0], ROUNDER + 1023)
    whole = rounded - (ROUNDER + 1023)
    r = fma(whole, -LN2[1], fma(whole, -LN2[0], x))
    return _exp_near_zero(r if correction is None else r + correction) * (rounded.bits(I64) << 52).bits(F64)


def decay(x: Value) -> Value:
    """exp(x) for x ≤ 0, and 0 where that is below the normal numbers."""
    return (x < np.finfo(x.dtype).minexp * LN2[0]).select(0, exp_in_range(x))


def is_modest(x: Value) -> Value:
    """Whether exp(x) is surely a normal number."""
    return abs(x) < (87 if x.dtype == F32 else 700)


def unchecked_exp(x: Value) -> Value:
    """The bits of `exp(x)`, where x `is_modest`."""
    if x.dtype == F64:
        return exp_of_modest(x, None)
    fma, rounder, high = x.code.fma, 1.5 * 2.0**23, float(np.float32(LN2[0]))
    rounded = fma(x, 1 / LN2[0], rounder)
    r = fma(rounded - rounder, high - LN2[0], fma(rounded - rounder, -high, x))
    return (_exp_near_zero(r).bits(I32) + (rounded.bits(I32) << 23)).bits(F32)


def _exp_in_float32(x: Value) -> Value:
    """A subnormal result is made from integers, since a multiplication that gives one is slow."""
    bits = unchecked_exp(x.at_least(-104).at_most(89)).bits(I32)  # as if the exponent had no limits
    result = x.code.local(bits.bits(F32))
    with x.code.when(~is_modest(x).all()):
        subnormal = ((bits + (149 << 23)).bits(F32) + 2.0**23).bits(I32) - (150 << 23)
        bits = (bits < (1 << 23)).select(subnormal, bits.at_most(255 << 23))
        result.set(x.is_nan().select(x, bits.bits(F32)))
    return result.get()


def exp(x: Value, correction: Value | None = None) -> Value:
    if x.dtype == F32 and correction is None:
        return _exp_in_float32(x)
    wide, fma = x.to(F64).at_least(-800).at_most(800), x.code.fma
    rounded = fma(wide, 1 / LN2[0], ROUNDER)
    r = fma(rounded - ROUNDER, -LN2[1], fma(rounded - ROUNDER, -LN2[0], wide))
    if correction is not None:
        r = r + (abs(wide) < 800).select(correction, 0)
    return ldexp(_exp_near_zero(r.to(x.dtype)).to(F64), rounded.bits(I64) - _ROUNDER_BITS).to(x.dtype)


def expm1(x: Value) -> Value:
    wide, fma = x.to(F64).at_least(-50).at_most(710), x.code.fma
    rounded = fma(wide, 1 / LN2[0], ROUNDER)
    whole = rounded - ROUNDER
    r = fma(whole, -LN2[1], fma(whole, -LN2[0], wide))
    small = fma(r * r, polynomial(r, _EXP[F64]), r)
    half = power_of_two(rounded.bits(I64) - (_ROUNDER_BITS + 1))  # The whole power of two may overflow.
    return x.code.intrinsic("copysign", whole.equals(0).select(small, 2 * fma(half, small, half - 0.5)).to(x.dtype), x)


def split_exp(x: Value) -> tuple[Value, Value]:
    """m and n with exp(x) = m × 2ⁿ and m < 1, for |x| < 2⁶⁰."""
    fma = x.code.fma
    coarse = x.code.intrinsic("rint", x * (1 / LN2[0]))
    rest = fma(coarse, -LN2[0], x)
    fine = x.code.intrinsic("rint", fma(coarse, -LN2[1], rest) * (1 / LN2[0]))
    r = fma(coarse, -LN2[1], fma(fine, -LN2[0], rest))
    r = fma(coarse, -LN2[2], fma(fine, -LN2[1], r))
    return _exp_near_zero(r) * 0.5, coarse.to(I64) + fine.to(I64) + 1


def _log_in_two_words(x: Value, exponent: Value | int = 0) -> tuple[Value, Value]:
    fma = x.code.fma
    m, e = frexp(x)
    large = m > math.sqrt(2)
    m, e = large.select(m * 0.5, m), (e + exponent + large.to(I64)).to(F64)
    below, error = two_sum(m, x.code.value(1, F64))
    s = (m - 1) / below
    s_error = fma(-s, error, fma(-s, below, m - 1)) / below
    series = s * (s * s) * polynomial(s * s, [2 / n for n in range(23, 1, -2)])
    whole, whole_error = two_product(e, x.code.value(LN2[0], F64))
    high, low = two_sum(whole, 2 * s)
    return two_sum(high, low + (fma(e, LN2[1], whole_error) + fma(2, s_error, series)))


def _log_for_float32(x: Value) -> Value:
    """In float64, but with only some 40 correct bits."""
    bits = x.bits(I64)
    e = (bits - int(np.float64(math.sqrt(0.5)).view(np.int64))) >> 52
    m = (bits - (e << 52)).bits(F64)
    s = (m - 1) / (m + 1)
    return x.code.fma(small_to_float(e), LN2[0], s * polynomial(s * s, [2 / n for n in range(15, 0, -2)]))


def _where_log_is_finite(x: Value, result: Value) -> Value:
    """`result`, or else the logarithm of an `x` that is 0, negative, infinite or NaN."""
    return ((x > 0) & (x < np.inf)).select(result, x.equals(0).select(-np.inf, (x > 0).select(x, np.nan)))


def log(x: Value, exponent: Value | int = 0) -> Value:
    """log(x × 2^exponent)."""
    wide = x.to(F64)
    is_plain = x.dtype == F32 and isinstance(exponent, int) and exponent == 0
    result = _log_for_float32(wide) if is_plain else _log_in_two_words(wide, exponent)[0]
    return _where_log_is_finite(x, result.to(x.dtype))


def scaled_log(x: Value, factor: tuple[float, float]) -> Value:
    """The logarithm to another base. It is precise enough to be exact at that base's powers."""
    if x.dtype == F32:
        return _where_log_is_finite(x, (_log_for_float32(x.to(F64)) * factor[0]).to(F32))
    high, low = _log_in_two_words(x)
    return _where_log_is_finite(x, x.code.fma(high, factor[0], x.code.fma(high, factor[1], low * factor[0])))


def log1p(x: Value) -> Value:
    total, error = two_sum(x.to(F64), x.code.value(1, F64))
    high, low = (_log_for_float32(total), 0) if x.dtype == F32 else _log_in_two_words(total)
    return x.code.intrinsic("copysign", _where_log_is_finite(total, high + (error / total + low)).to(x.dtype), x)


def power(x: Value, y: Value) -> Value:
    code, dtype = x.code, x.dtype
    x, y = code.matched(x.to(F64), y.to(F64))
    size = abs(x)
    high, low = _log_in_two_words(size)
    ordinary = (size > 0) & (size < np.inf)
    product, error = two_product(ordinary.select(high, size.equals(0).select(-np.inf, size)), y)
    result = size.equals(1).select(1, exp(product, code.fma(low, y, error)))
    whole = code.intrinsic("rint", y).equals(y)
    odd = whole & code.intrinsic("rint", y * 0.5).differs(y * 0.5)
    result = (odd & (x.bits(I64) < 0)).select(-result, result)
    return y.equals(0).select(1, ((x < 0) & ordinary & ~whole).select(np.nan, result)).to(dtype)


def tanh(x: Value) -> Value:
    wide = x.to(F64)
    twice = (2 * abs(wide)).at_most(50)
    small = x.code.fma(twice * twice, polynomial(twice, _EXP[F64]), twice)
    grown = (twice < LN2[0] / 2).select(small, exp_in_range(twice) - 1)
    return x.code.intrinsic("copysign", grown / (grown + 2), wide).to(x.dtype)


def erf(x: Value) -> Value:
    code, size = x.code, abs(x).at_most(6)
    near = code.fma(size, polynomial(size * size, _ERF[x.dtype]), size)
    far = code.fma(-exp_in_range(-(size * size)), polynomial((size - 2) / (size + 2), _ERF_TAIL[x.dtype]), 1)
    return code.intrinsic("copysign", (size < 1).select(near, far), x)
