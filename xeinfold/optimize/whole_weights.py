"""A quantile's weights as whole numbers, so that their sums are exact in any order."""

from __future__ import annotations

from ..ir import F64, I64, Constant, Expr, call, cast
from ..rounding import WEIGHT_BITS
from ..stages import KeyedValue, SortKey

_ONE = Constant(1, F64)


def _exponent(x: Expr) -> Expr:
    return call("subtract", SortKey(x, 52), Constant(1022, I64))


def _two_to(power: Expr) -> Expr:
    return KeyedValue(call("multiply", call("add", power, Constant(1023, I64)), Constant(2**52, I64)), F64)


def scales(count: Expr, largest: Expr) -> tuple[Expr, Expr]:
    """The power of two that suits `count` weights of up to `largest`, as two factors, since one could overflow."""
    used = call("add", _exponent(call("maximum", cast(count, F64), _ONE)), _exponent(largest))
    power = call("subtract", Constant(WEIGHT_BITS, I64), used)
    half = call("floor_divide", power, Constant(2, I64))
    return _two_to(half), _two_to(call("subtract", power, half))


def rounded_up(weight: Expr, factors: tuple[Expr, Expr]) -> Expr:
    """A positive weight, scaled by `factors`. It stays a float."""
    return call("maximum", call("ceil", call("multiply", call("multiply", weight, factors[0]), factors[1])), _ONE)
