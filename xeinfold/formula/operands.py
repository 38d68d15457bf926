"""Operands: formulas over a (target, source) pair, as users write them. Binding gives them data and types."""

from __future__ import annotations

import datetime
import functools
import numbers
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, NoReturn, TypeAlias, TypeGuard

import numpy as np
import xarray as xr

from ..catalog import functions
from ..catalog.functions import FUNCTIONS
from .nodes import FunctionNode, InnerKind, InnerNode, IsinNode, LiteralNode, Name, Node, TakeNode, VariableNode

MAX_DEPTH = 100
MAX_SIZE = 2000

_LITERALS = (numbers.Real, np.generic, str, bytes, datetime.date, datetime.timedelta)

# What to write in place of a DataArray's members, for an operand x.
_IN_PLACE_OF = {
    "dt": "Name the field, as in xf.source('time.month').",
    "isnull": "Write np.isnan(x).",
    "notnull": "Write ~np.isnan(x).",
    "fillna": "Write np.where(np.isnan(x), value, x).",
    "where": "Write np.where(condition, x, np.nan), or give the condition to the fold's where.",
    "round": "Write np.rint(x).",
}

Dims: TypeAlias = Hashable | Iterable[Hashable]


def _operator(op: str, reflected: bool = False) -> Callable[[Operand, object], Operand]:
    def method(self: Operand, other: object) -> Operand:
        return apply(op, other, self) if reflected else apply(op, self, other)

    return method


class Operand:
    """A value for each (target, source) pair. Make one with `source`, `target`, a pair helper or a kernel.

    >>> abs(xf.target("x") - xf.source("x")) <= 2
    abs(target('x') - source('x')) <= 2
    """

    __slots__ = ("_node",)

    def __init__(self, node: Node) -> None:
        self._node = node
        if node.depth > MAX_DEPTH or node.size > MAX_SIZE:
            raise ValueError(
                f"the expression is too large: it nests {node.depth} deep with {node.size} operations, and the "
                f"limits are {MAX_DEPTH} and {MAX_SIZE}. Compute a part with xarray first, or fold along a dimension."
            )

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__
    __pandas_priority__ = 5000

    def __neg__(self) -> Operand:
        return apply("negative", self)

    def __invert__(self) -> Operand:
        return apply("invert", self)

    def __abs__(self) -> Operand:
        return apply("absolute", self)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "an operand has no single truth value. Use & | ~ in place of and, or, not; and write a < x < b as "
            "(a < x) & (x < b)."
        )

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(
            "an operand is a formula, with no values to make an array of: pass it to a fold. "
            "To combine it with an array, name the array's dimensions and write xf.source(da)."
        )

    def __array_function__(
        self, function: Callable[..., object], _: object, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> Operand:
        if function not in (np.sinc, np.where, np.clip, np.isin):
            raise TypeError(f"np.{function.__name__} does not take operands; {_NAMED_FUNCTIONS} do")
        if unknown := kwargs.keys() - {"a", "a_min", "a_max", "min", "max", "element", "test_elements"}:
            raise TypeError(f"np.{function.__name__} of an operand does not take {', '.join(sorted(unknown))}")
        return _SPELLINGS[function.__name__](*args, **kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **kwargs: object) -> Operand:
        name = ufunc.__name__
        is_known = name in _SPELLINGS or (name in FUNCTIONS and FUNCTIONS[name].ufunc)
        if method != "__call__" or kwargs or not is_known:
            title = f"np.{name}" if hasattr(np, name) else name
            raise TypeError(f"{title} does not take operands{' in this way' * is_known}; {_NAMED_FUNCTIONS} do")
        return _SPELLINGS[name](*inputs) if name in _SPELLINGS else apply(name, *inputs)

    @property
    def variable(self) -> NoReturn:
        # xarray asks for this when a DataArray stands on the left, even one with no dimensions.
        raise TypeError(
            "a DataArray cannot stand on the left of an operand, or take one in its methods: write xf.source(da), "
            "and xf.where in place of .where"
        )

    if not TYPE_CHECKING:  # A type checker would accept any attribute.

        def __getattr__(self, name: str) -> NoReturn:
            message = f"an operand has no .{name}"
            if not name.startswith("_") and hasattr(xr.DataArray, name):
                hint = _IN_PLACE_OF.get(
                    name, "Use that on the array first, and give the result to xf.source or xf.target."
                )
                message += f": it is a formula, not a DataArray. {hint}"
            raise AttributeError(message)

    def sum(self, dims: Dims, skipna: bool | None = None) -> Operand:
        """An inner sum, over dimensions that are not in `over`. `skipna` defaults to the outer fold's.

        >>> ds = xr.Dataset({"x": (("t", "d"), [[1, 2], [3, 9]])})
        >>> int(ds.einfold.fold(xf.max(xf.source("x").sum("d")), over="t"))
        12
        """
        return self._inner("sum", dims, skipna)

    def min(self, dims: Dims, skipna: bool | None = None) -> Operand:
        """An inner minimum; see `sum`.

        >>> abs(xf.target("x") - xf.source("x")).min("d")
        abs(target('x') - source('x')).min(['d'])
        """
        return self._inner("min", dims, skipna)

    def max(self, dims: Dims, skipna: bool | None = None) -> Operand:
        """An inner maximum; see `sum`. This is Chebyshev's distance:

        >>> abs(xf.target("x") - xf.source("x")).max("d")
        abs(target('x') - source('x')).max(['d'])
        """
        return self._inner("max", dims, skipna)

    def mean(self, dims: Dims, skipna: bool | None = None) -> Operand:
        """An inner mean; see `sum`.

        >>> ((xf.target("x") - xf.source("x")) ** 2).mean("d")
        ((target('x') - source('x')) ** 2).mean(['d'])
        """
        return self._inner("mean", dims, skipna)

    def any(self, dims: Dims, skipna: bool | None = None) -> Operand:
        """Whether a boolean holds anywhere along `dims`; see `sum`.

        >>> (xf.source("x") > 0).any("d")
        (source('x') > 0).any(['d'])
        """
        return self._inner("any", dims, skipna)

    def all(self, dims: Dims, skipna: bool | None = None) -> Operand:
        """Whether a boolean holds everywhere along `dims`; see `sum`.

        >>> (xf.source("x") <= xf.target("x")).all("d")
        (source('x') <= target('x')).all(['d'])
        """
        return self._inner("all", dims, skipna)

    def isin(self, values: object) -> Operand:
        """Whether it equals one of the numbers, times or labels in `values`. A missing value equals nothing.

        >>> xf.source("time.month").isin([12, 1, 2])
        source('time.month').isin([12, 1, 2])
        """
        if isinstance(values, Operand):
            raise TypeError(".isin() takes a list or an array of values; found an operand")
        refuse_quantity(values, ".isin()")
        if isinstance(values, Iterable) and not isinstance(values, str | bytes) and not _is_array(values):
            values = list(values)
            if len({isinstance(value, str) for value in values}) > 1:  # NumPy would make text of them all.
                values = np.array(values, object)
        return Operand(IsinNode(self._node, np.array(values).ravel()))

    def clip(self, low: object = None, high: object = None, *, min: object = None, max: object = None) -> Operand:
        """The value, or the limit that it passes. Either may be None. As in xarray, `min` and `max` also name them.

        >>> xf.steps("t").clip(-16, 16)
        minimum(maximum(steps('t'), -16), 16)
        """
        if (low is not None and min is not None) or (high is not None and max is not None):
            raise TypeError("clip got one limit under two names")
        low, high = min if low is None else low, max if high is None else high
        raised = self if low is None else apply("maximum", self, as_literal(low, ".clip()"))
        return raised if high is None else apply("minimum", raised, as_literal(high, ".clip()"))

    def _inner(self, kind: InnerKind, dims: Dims, skipna: bool | None) -> Operand:
        skipna = None if skipna is None else flag(skipna, "skipna")
        return Operand(InnerNode(kind, self._node, dim_names(dims, f"the dimensions of .{kind}()"), skipna))

    def __repr__(self) -> str:
        return repr(self._node)


OperandLike: TypeAlias = Operand | str | xr.DataArray | float


def node_of(operand: Operand) -> Node:
    """The formula that an operand wraps. It is a function, so that `Operand` has no public attribute for it."""
    return operand._node


def nodes(*operands: Operand | None) -> Iterator[Node]:
    """Every node of the operands, parents first."""
    for operand in operands:
        if operand is not None:
            yield from node_of(operand).walk()


def flag(value: object, argument: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{argument} must be True or False; found {value!r}")
    return bool(value)


def whole_number(value: object, argument: str, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{argument} must be a whole number; found {value!r}")
    if int(value) < least:
        raise ValueError(f"{argument} must be at least {least}; found {value!r}")
    return int(value)


def dim_names(dims: object, argument: str) -> tuple[Hashable, ...]:
    if dims is None or isinstance(dims, xr.DataArray | Operand | set | frozenset):
        raise TypeError(f"{argument} must be a dimension's name or a list of them; found {type(dims).__name__}")
    names = (dims,) if isinstance(dims, str) or not isinstance(dims, Iterable) else tuple(dims)
    if not names or len(set(names)) != len(names):
        raise ValueError(f"{argument} must name one or more dimensions, each once; found {list(names)}")
    return names


def refuse_quantity(data: object, title: str) -> None:
    """Folds do not convert units, so dropping them would add metres to kilometres."""
    if any(kind.__name__ in ("Quantity", "PintArray", "unyt_array") for kind in type(data).__mro__):
        raise TypeError(
            f"{title} holds a quantity with units, and folds take plain numbers. Convert to the units that you want, "
            "then dequantify: .pint.dequantify() for xarray objects, or .magnitude for a bare quantity."
        )


def as_literal(value: object, argument: str = "an operator") -> Operand:
    """Read `value` as it is read beside an operator: a string is a literal."""
    if isinstance(value, Operand):
        return value
    if isinstance(value, xr.DataArray):
        return source(value)
    refuse_quantity(value, argument)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, _LITERALS) or hasattr(value, "calendar"):
        return Operand(LiteralNode(value))
    raise TypeError(
        f"{argument} takes an operand, a DataArray or a single value; found {type(value).__name__}. "
        "For an array, name its dimensions and write xf.source(da)."
    )


def as_operand(value: object, argument: str) -> Operand:
    """Read `value` as an argument is read: a string is a source variable's name."""
    return source(value) if isinstance(value, str) else as_literal(value, argument)


def optional_operand(value: object, argument: str) -> Operand | None:
    return None if value is None else as_operand(value, argument)


def apply(op: str, *args: object) -> Operand:
    return Operand(FunctionNode(functions.named(op), tuple([node_of(as_literal(arg)) for arg in args])))


def _numpy_where(*args: object) -> Operand:
    if len(args) != 3:
        raise TypeError("np.where of an operand takes a condition and two values")
    return apply("where", *(as_literal(arg, "np.where") for arg in args))


def _numpy_clip(a: object, a_min: object = None, a_max: object = None, **limits: object) -> Operand:
    return as_literal(a, "np.clip").clip(a_min, a_max, **limits)


def _numpy_isin(element: object, test_elements: object) -> Operand:
    return as_literal(element, "np.isin").isin(test_elements)


def _square(x: Operand) -> Operand:
    return x**2


# NumPy's functions that are written with others, or that are not ufuncs.
_SPELLINGS: dict[str, Callable[..., Operand]] = {
    "square": _square,
    "deg2rad": functools.partial(apply, "radians"),
    "rad2deg": functools.partial(apply, "degrees"),
    "sinc": functools.partial(apply, "sinc"),
    "where": _numpy_where,
    "clip": _numpy_clip,
    "isin": _numpy_isin,
}
_NAMED_FUNCTIONS = ", ".join([*(name for name, f in FUNCTIONS.items() if f.ufunc and not f.symbol), *_SPELLINGS])


def _is_array(x: object) -> bool:
    return hasattr(x, "shape") and not isinstance(x, np.generic)


def is_name(x: object) -> TypeGuard[Hashable]:
    """Some arrays, such as PyTorch's, are hashable, yet name nothing."""
    return isinstance(x, Hashable) and not isinstance(x, Operand) and not _is_array(x)


def variable_name(x: object, function: str) -> Name:
    if isinstance(x, xr.DataArray) or (x is not None and is_name(x)):
        return x
    hint = ". Name its dimensions, as in xr.DataArray(np.asarray(x), dims=...)." if _is_array(x) else ""
    raise TypeError(f"xf.{function} takes a variable's name or a DataArray; found {type(x).__name__}{hint}")


def source(x: Hashable | xr.DataArray) -> Operand:
    """A variable or coordinate, read at the source of each pair. A dimension without labels counts 0, 1, 2…

    >>> xf.source("time.month") == 7
    source('time.month') == 7
    """
    return Operand(VariableNode("source", variable_name(x, "source")))


def target(x: Hashable | xr.DataArray) -> Operand:
    """A variable or coordinate, read at the target of each pair. Names are looked up in `onto`, if it is given.

    >>> (xf.target("q") * xf.source("k")).sum("d")
    (target('q') * source('k')).sum(['d'])
    """
    return Operand(VariableNode("target", variable_name(x, "target")))


def where(condition: OperandLike, a: OperandLike, b: OperandLike) -> Operand:
    """`a` where `condition` holds, and `b` elsewhere.

    >>> xf.where("is_sea", "sst", 0)
    where(source('is_sea'), source('sst'), 0)
    """
    return apply("where", *(as_operand(x, "xf.where") for x in (condition, a, b)))


def take(table: Operand | str | xr.DataArray, /, **positions: OperandLike) -> Operand:
    """`table` at whole-number positions along its dimensions, as `isel` gives it. Its other dimensions broadcast.

    The value is missing where a position is negative, past the end, missing or not whole.

    >>> table = xr.DataArray([0.5, 2.0], dims="lag")
    >>> weighted = xf.take(table, lag=xf.steps("t")) * xf.source("x")
    >>> xr.Dataset({"x": ("t", [1.0, 10.0, 100.0])}).einfold.fold(xf.sum(weighted), over="t").values
    array([ 0.5,  7. , 70. ])
    """
    if not positions:
        raise TypeError("xf.take needs a position along at least one dimension, as in xf.take(table, lag=...)")
    places = {dim: node_of(as_operand(position, "xf.take")) for dim, position in positions.items()}
    return Operand(TakeNode(node_of(as_operand(table, "xf.take")), places))
