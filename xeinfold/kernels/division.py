"""`//` and `%` with NumPy's results, to the bit."""

from __future__ import annotations

import numpy as np

from ..ir import F64, I64
from .code import Value
from .elementary import frexp, ldexp, small_to_float, small_to_integer


def _whole_quotient(x: Value, y: Value) -> Value:
    """x // y of integers, and 0 where y is 0. Vectors have no integer division, so small ones go through float64."""
    code, dtype = x.code, x.dtype
    y, is_zero = y.equals(0).select(1, y), y.equals(0)
    ratio = small_to_float(x.to(I64)) / small_to_float(y.to(I64))
    quotient = code.local(small_to_integer(code.intrinsic("floor", ratio)).to(dtype))
    if dtype.itemsize == 8:
        with code.when(((abs(x) | abs(y)) >> 50).differs(0).any(), likely=False):
            if dtype.kind == "u":
                quotient.set(x.like(code.builder.udiv(x.ll, y.ll)))
            else:
                divisor = y.equals(-1).select(1, y)  # The CPU would trap on the least integer over −1.
                toward_zero = x // divisor
                is_high = (toward_zero * divisor).differs(x) & ((x ^ y) < 0)
                quotient.set(y.equals(-1).select(-x, toward_zero - is_high.to(dtype)))
    return is_zero.select(0, quotient.get())


def _modest_rest(size: Value, step: Value) -> Value:
    """size mod step, exactly, where their ratio is small enough for its whole part to be exact."""
    rest = size.code.fma(-size.code.intrinsic("floor", size / step), step, size)
    return (size < step).select(size, (rest < 0).select(rest + step, rest))


def _fmod(x: Value, y: Value) -> Value:
    """The exact remainder, with the sign of x. A huge x first loses huge multiples of y."""
    code, step, bits = x.code, abs(y), np.finfo(x.dtype).nmant - 3
    size = code.local(abs(x))

    def is_huge() -> Value:
        return (size.get() > step * 2.0**bits) & size.get().is_finite() & (step > 0)

    with code.when(is_huge().any(), likely=False), code.loop_while(lambda: is_huge().any()):
        exponent = frexp(size.get().to(F64))[1] - (bits - 2)
        multiple = ldexp(frexp(step.to(F64))[0], exponent).to(x.dtype)
        size.set(is_huge().select(_modest_rest(size.get(), multiple), size.get()))
    return code.intrinsic("copysign", _modest_rest(size.get(), step), x)


def _has_other_sign(rest: Value, y: Value) -> Value:
    return rest.differs(0) & ((rest < 0) ^ (y < 0))


def remainder(x: Value, y: Value) -> Value:
    x, y = x.code.matched(x, y)
    if x.dtype.kind != "f":
        return y.equals(0).select(0, x - _whole_quotient(x, y) * y)
    rest = _fmod(x, y)
    return x.code.intrinsic("copysign", _has_other_sign(rest, y).select(rest + y, rest), y)


def floor_divide(x: Value, y: Value) -> Value:
    code = x.code
    x, y = code.matched(x, y)
    if x.dtype.kind != "f":
        return _whole_quotient(x, y)
    rest = _fmod(x, y)
    nearly_whole = (x - rest) / y - _has_other_sign(rest, y).select(1, 0, x.dtype)
    below = code.intrinsic("floor", nearly_whole)
    quotient = (nearly_whole - below > 0.5).select(below + 1, below)
    return y.equals(0).select(x / y, code.intrinsic("copysign", quotient, x / y))
