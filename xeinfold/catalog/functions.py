"""The elementwise functions. `kernels/functions` has an emitter for each."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

import numpy as np

from ..arrays import Array, DType
from ..ir import BOOL, F32, F64, PREDICATES
from . import bounds, derivatives
from .bounds import BoundsRule
from .derivatives import DerivativeRule

# From the common type of the arguments to the type that they are cast to. It raises TypeError if they do not suit.
TypeRule: TypeAlias = Callable[["Function", DType], DType]


@dataclass(frozen=True, eq=False)
class Function:
    """All that the package knows of one function, apart from its compiled code. The defaults promise nothing."""

    name: str  # NumPy's, if NumPy has it. It is the `op` of the function's nodes in the IR.
    arity: int
    numpy: Callable[..., Array]  # the definition, which the reference engine runs
    types: TypeRule
    bounds: BoundsRule | None  # Without them, a mask that uses the function skips no tiles.
    derivative: DerivativeRule | None  # None if it is flat wherever it has one, as a comparison or `floor` is
    _: KW_ONLY
    ufunc: bool = True  # Users call it as the ufunc of this name.
    symbol: str | None = None  # of its operator in Python
    sql: str | None = None  # its name or its operator in SQL
    keeps_zero: bool = False  # It is 0 where its arguments all are, so it does not widen a taper's reach.
    finite: bool = False  # It makes neither NaN nor an infinity of finite arguments of an ordinary size.
    compares: bool = False  # It takes times and text too.
    mirror_of: str | None = None  # It is bound as this function with the arguments exchanged, and needs no emitter.
    on_booleans: str | None = None  # For two booleans, it is bound as this function.
    keeps_integers: bool = False  # Of integers and booleans, it is bound as its argument.
    takes_dtype: bool = False  # The definition has the result's type as a last argument.

    @property
    def is_predicate(self) -> bool:
        return (self.mirror_of or self.name) in PREDICATES

    def argument_type(self, common: DType) -> DType:
        return self.types(self, common)

    def evaluate(self, args: Sequence[Array], dtype: DType) -> Array:
        return self.numpy(*args, dtype) if self.takes_dtype else self.numpy(*args)

    def __reduce__(self) -> tuple[object, ...]:
        return named, (self.name,)


def _any_type(function: Function, dtype: DType) -> DType:
    return dtype


def _floats(function: Function, dtype: DType) -> DType:
    """The narrowest float that holds the arguments."""
    return F64 if dtype == BOOL else np.result_type(dtype, F32)


def _floats_or_float64(function: Function, dtype: DType) -> DType:
    return dtype if dtype.kind == "f" else F64


def _no_booleans(function: Function, dtype: DType) -> DType:
    if dtype != BOOL:
        return dtype
    if function.arity == 1:
        raise TypeError(f"unary {function.symbol or function.name} does not take {dtype}")
    raise TypeError(f"{function.name} does not take two booleans; multiply one by 1 first")


def _no_floats(function: Function, dtype: DType) -> DType:
    if dtype.kind != "f":
        return dtype
    if function.arity == 1:
        raise TypeError(f"{function.symbol or function.name} does not take {dtype}")
    symbols = "^ takes" if function.symbol == "^" else "& and | take"
    raise TypeError(f"{symbols} booleans; found {dtype}. Put each comparison in brackets: (a < b) & (b < c).")


def _gate(inside: Array, x: Array) -> Array:
    return np.where(inside, x, x.dtype.type(0))


def _erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), x.dtype)


def _sinc(x: Array) -> Array:
    return np.sinc(x).astype(x.dtype)


def _arc(near: Array, far: Array) -> Array:
    return 2 * np.arctan2(np.sqrt(near), np.sqrt(far))


# fmt: off
_DECLARATIONS = (
    Function("add", 2, np.add, _any_type, bounds.arithmetic, derivatives.add, symbol="+", sql="+",
             keeps_zero=True, finite=True, on_booleans="bitwise_or"),
    Function("subtract", 2, np.subtract, _no_booleans, bounds.arithmetic, derivatives.subtract, symbol="-", sql="-",
             keeps_zero=True, finite=True),
    Function("multiply", 2, np.multiply, _any_type, bounds.arithmetic, derivatives.multiply, symbol="*", sql="*",
             keeps_zero=True, finite=True, on_booleans="bitwise_and"),
    Function("divide", 2, np.divide, _floats_or_float64, bounds.arithmetic, derivatives.divide, symbol="/", sql="/"),
    Function("floor_divide", 2, np.floor_divide, _no_booleans, bounds.floor_divide, None, symbol="//"),
    Function("remainder", 2, np.remainder, _no_booleans, bounds.remainder, derivatives.remainder,
             symbol="%"),  # SQL's has the other sign.
    Function("power", 2, np.power, _no_booleans, None, derivatives.power, symbol="**"),
    Function("negative", 1, np.negative, _no_booleans, bounds.negative, derivatives.negative,
             symbol="-", keeps_zero=True, finite=True),

    Function("less", 2, np.less, _any_type, bounds.order(np.less), None,
             symbol="<", sql="<", finite=True, compares=True),
    Function("less_equal", 2, np.less_equal, _any_type, bounds.order(np.less_equal), None, symbol="<=", sql="<=",
             finite=True, compares=True),
    Function("equal", 2, np.equal, _any_type, bounds.equal, None, symbol="==", sql="=", finite=True, compares=True),
    Function("not_equal", 2, np.not_equal, _any_type, bounds.not_equal, None, symbol="!=", sql="!=",
             finite=True, compares=True),
    Function("greater", 2, np.greater, _any_type, None, None, symbol=">", sql=">",
             finite=True, compares=True, mirror_of="less"),
    Function("greater_equal", 2, np.greater_equal, _any_type, None, None, symbol=">=", sql=">=",
             finite=True, compares=True, mirror_of="less_equal"),

    Function("bitwise_and", 2, np.bitwise_and, _no_floats, bounds.endwise(np.bitwise_and, booleans_only=True), None,
             symbol="&", keeps_zero=True, finite=True),
    Function("bitwise_or", 2, np.bitwise_or, _no_floats, bounds.endwise(np.bitwise_or, booleans_only=True), None,
             symbol="|", keeps_zero=True, finite=True),
    Function("bitwise_xor", 2, np.bitwise_xor, _no_floats, bounds.bitwise_xor, None,
             symbol="^", keeps_zero=True, finite=True),
    Function("invert", 1, np.invert, _no_floats, bounds.invert, None, symbol="~", finite=True),

    Function("exp", 1, np.exp, _floats, bounds.rising(np.exp), derivatives.exp, sql="exp"),
    Function("log", 1, np.log, _floats, bounds.rising(np.log, start=0), derivatives.log, sql="ln"),
    Function("sqrt", 1, np.sqrt, _floats, bounds.rising(np.sqrt, start=0, exact=True), derivatives.sqrt,
             sql="sqrt", keeps_zero=True),
    Function("sin", 1, np.sin, _floats, bounds.wave(np.sin, crest=0.25), derivatives.sin,
             sql="sin", keeps_zero=True, finite=True),
    Function("cos", 1, np.cos, _floats, bounds.wave(np.cos, crest=0), derivatives.cos, sql="cos", finite=True),
    Function("tan", 1, np.tan, _floats, bounds.tan, derivatives.tan, sql="tan", keeps_zero=True, finite=True),
    # arcsin, arccos, log2 and log10 have no SQL name: the host orders NaN by its sign, and theirs varies.
    Function("arcsin", 1, np.arcsin, _floats, bounds.rising(np.arcsin, -1, 1), derivatives.arcsin, keeps_zero=True),
    Function("arccos", 1, np.arccos, _floats, bounds.arccos, derivatives.arccos),
    Function("arctan", 1, np.arctan, _floats, bounds.rising(np.arctan), derivatives.arctan,
             sql="atan", keeps_zero=True, finite=True),
    Function("arctan2", 2, np.arctan2, _floats, bounds.arctan2, derivatives.arctan2, sql="atan2", finite=True),
    Function("hypot", 2, np.hypot, _floats, bounds.hypot, derivatives.hypot, keeps_zero=True, finite=True),
    Function("radians", 1, np.radians, _floats, bounds.rising(np.radians), derivatives.radians,
             sql="radians", keeps_zero=True, finite=True),
    Function("degrees", 1, np.degrees, _floats, bounds.rising(np.degrees), derivatives.degrees,
             sql="degrees", keeps_zero=True, finite=True),
    Function("sinc", 1, _sinc, _floats, bounds.sinc, derivatives.sinc, ufunc=False, finite=True),
    Function("expm1", 1, np.expm1, _floats, bounds.rising(np.expm1), derivatives.expm1, keeps_zero=True),
    Function("log1p", 1, np.log1p, _floats, bounds.rising(np.log1p, start=-1), derivatives.log1p, keeps_zero=True),
    Function("log2", 1, np.log2, _floats, bounds.rising(np.log2, start=0), derivatives.log2),
    Function("log10", 1, np.log10, _floats, bounds.rising(np.log10, start=0), derivatives.log10),
    Function("erf", 1, _erf, _floats, bounds.rising(_erf), derivatives.erf,
             keeps_zero=True, finite=True),  # SciPy's ufunc
    Function("floor", 1, np.floor, _floats, bounds.rising(np.floor, exact=True), None, sql="floor",
             keeps_zero=True, finite=True, keeps_integers=True),
    Function("ceil", 1, np.ceil, _floats, bounds.rising(np.ceil, exact=True), None, sql="ceil",
             keeps_zero=True, finite=True, keeps_integers=True),
    Function("rint", 1, np.rint, _floats, bounds.rising(np.rint, exact=True), None, keeps_zero=True, finite=True),
    Function("sign", 1, np.sign, _no_booleans, bounds.rising(np.sign, exact=True), None, sql="signum",
             keeps_zero=True, finite=True),
    Function("tanh", 1, np.tanh, _floats, bounds.rising(np.tanh), derivatives.tanh,
             sql="tanh", keeps_zero=True, finite=True),
    Function("minimum", 2, np.minimum, _any_type, bounds.endwise(np.minimum), derivatives.minimum,
             keeps_zero=True, finite=True, on_booleans="bitwise_and"),
    Function("maximum", 2, np.maximum, _any_type, bounds.endwise(np.maximum), derivatives.maximum,
             keeps_zero=True, finite=True, on_booleans="bitwise_or"),
    Function("isnan", 1, np.isnan, _floats, bounds.isnan, None, finite=True),
    Function("isfinite", 1, np.isfinite, _floats, bounds.isfinite, None, finite=True),
    Function("absolute", 1, np.absolute, _any_type, bounds.absolute, derivatives.absolute,
             sql="abs", keeps_zero=True, finite=True),

    # The first argument is a boolean, and the type rule is for the other two.
    Function("where", 3, np.where, _any_type, bounds.where, derivatives.where, ufunc=False, finite=True),

    # Only the package itself writes the rest.

    # x in the type of the node.
    Function("cast", 1, lambda x, dtype: x.astype(dtype), _any_type, bounds.cast, derivatives.cast, ufunc=False,
             finite=True, takes_dtype=True),
    # gate(m, x) is x where the boolean m holds, and 0 elsewhere. There a product with it is 0 too, even one with NaN.
    Function("gate", 2, _gate, _any_type, bounds.gate, derivatives.gate, ufunc=False, finite=True),
    # reach(m) is the boolean m, marked as admitting only sources that are near the target.
    Function("reach", 1, lambda inside: inside, _any_type, bounds.unchanged, None, ufunc=False, finite=True),
    # weighs(w) is true of a weight that is neither 0 nor NaN.
    Function("weighs", 1, lambda w: (w != 0) & (w == w), _floats, None, None, ufunc=False, finite=True),
    # is_at(i, p) is i == p, where i counts along an axis of an inner fold. Kernels go straight to that position.
    Function("is_at", 2, np.equal, _any_type, bounds.equal, None, ufunc=False, finite=True),
    # wrap(d, p) brings d into [−p/2, p/2), for a positive period p.
    Function("wrap", 2, bounds.wrapped, _no_booleans, bounds.wrap, derivatives.wrap, ufunc=False, finite=True),
    # arc(h, g) is the angle between unit vectors a and b, from h = |a − b|²/4 and g = |a + b|²/4.
    Function("arc", 2, _arc, _floats, bounds.arc, derivatives.arc, ufunc=False, finite=True),
)
# fmt: on

FUNCTIONS = {function.name: function for function in _DECLARATIONS}


def named(name: str) -> Function:
    try:
        return FUNCTIONS[name]
    except KeyError:
        raise LookupError(f"the function {name!r} is not declared in the catalog") from None
