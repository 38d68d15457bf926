"""The nodes of typed expressions, and the two orders in which they are visited."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, TypeAlias
from typing import cast as typed

import numpy as np

from ..arrays import Array, DType
from ..ramp import Ramp
from .axes import Axis

if TYPE_CHECKING:
    from ..arrays import LazyArray

BOOL, I64, F32, F64 = (np.dtype(name) for name in ("bool", "int64", "float32", "float64"))


class Pending:
    """An array that does not exist yet, such as the result of an earlier stage."""


# A kernel's description holds no data, so there a variable has the number of an argument.
Data: TypeAlias = "Array | Ramp | LazyArray | Pending | int"


class Expr:
    """An operation on `args`. Equality is structural; `axes` are those that the value varies along."""

    op: str
    args: tuple[Expr, ...]
    dtype: DType
    detail: object  # Each subclass has typed properties that read it.
    axes: frozenset[Axis]
    _key: Hashable
    _hash: int

    def __init__(self, op: str, args: tuple[Expr, ...], dtype: DType, detail: object = None) -> None:
        fields = self.__dict__
        fields.update(op=op, args=args, dtype=dtype, detail=detail)
        key = (op, len(args), dtype, self._identity())
        fields.update(axes=self._axes(), _key=key, _hash=hash((key, args)))

    def _identity(self) -> Hashable:
        return typed(Hashable, self.detail)

    def _axes(self) -> frozenset[Axis]:
        return self.args[0].axes.union(*[arg.axes for arg in self.args[1:]]) if self.args else frozenset()

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return self if args == self.args else _restore(type(self), self.op, args, self.dtype, self.detail)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("expressions are frozen")

    def __reduce__(self) -> tuple[object, ...]:
        # A flat list, since pickling nested nodes would overflow the stack.
        numbers = {node: number for number, node in enumerate(children_first(self))}
        return _unflattened, ([(type(n), n.op, [numbers[a] for a in n.args], n.dtype, n.detail) for n in numbers],)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if self is other or not isinstance(other, Expr) or self._hash != other._hash:
            return self is other
        pairs, seen = [(self, other)], set()
        while pairs:
            a, b = pairs.pop()
            if a is not b and (id(a), id(b)) not in seen:
                if a._key != b._key:
                    return False
                seen.add((id(a), id(b)))
                pairs += zip(a.args, b.args, strict=True)
        return True

    def _text(self, args: list[str]) -> str:
        return f"{self.op}:{self.dtype}({', '.join([*args, *([] if self.detail is None else [repr(self.detail)])])})"

    def __repr__(self) -> str:
        """Each distinct node once, as `%n`, so that the text is no longer than the formula."""
        names = {node: f"%{number}" for number, node in enumerate(children_first(self))}
        return "; ".join(f"{name} = {node._text([names[arg] for arg in node.args])}" for node, name in names.items())


def _restore(cls: type[Expr], op: str, args: tuple[Expr, ...], dtype: DType, detail: object) -> Expr:
    node = cls.__new__(cls)
    Expr.__init__(node, op, args, dtype, detail)
    return node


def _unflattened(entries: list[tuple[type[Expr], str, list[int], DType, object]]) -> Expr:
    nodes: list[Expr] = []
    for cls, op, args, dtype, detail in entries:
        nodes.append(_restore(cls, op, tuple(nodes[number] for number in args), dtype, detail))
    return nodes[-1]


class Constant(Expr):
    """Part of a formula's shape. Users' numbers are `parameter`s, so that a new one compiles nothing."""

    def __init__(self, value: float, dtype: DType) -> None:
        super().__init__("constant", (), dtype, dtype.type(value).item())

    @property
    def value(self) -> float:
        return typed(float, self.detail)

    def _identity(self) -> Hashable:
        return repr(self.detail)  # NaN must equal NaN here.


class Variable(Expr):
    """An array along `dims`. Planning may read a `label`, which is in memory however the data is held."""

    detail: tuple[Data, tuple[Axis, ...], bool]

    def __init__(self, data: Data, dims: tuple[Axis, ...], dtype: DType, label: bool = False) -> None:
        super().__init__("variable", (), dtype, (data, dims, label))

    @property
    def data(self) -> Data:
        return self.detail[0]

    @property
    def values(self) -> Array:
        """The data of a label, or of another variable that is known to be in memory. A ramp's is made anew."""
        return np.asarray(self.at_hand)

    @property
    def at_hand(self) -> Array | Ramp:
        assert isinstance(self.data, np.ndarray | Ramp), type(self.data)
        return self.data

    @property
    def dims(self) -> tuple[Axis, ...]:
        return self.detail[1]

    @property
    def label(self) -> bool:
        return self.detail[2]

    def along(self, dims: tuple[Axis, ...]) -> Variable:
        return Variable(self.data, dims, self.dtype, self.label)

    def _identity(self) -> Hashable:
        return self.data if isinstance(self.data, int | Ramp) else id(self.data), self.dims, self.label

    def _axes(self) -> frozenset[Axis]:
        return frozenset(self.dims)

    def _text(self, args: list[str]) -> str:
        data = self.data if isinstance(self.data, int) else ""
        return f"${data}:{self.dtype}[{', '.join(map(str, self.dims))}]"


class Tracked(Variable):
    """A variable whose gradient is wanted. It differs from every other, even from one with the same array."""

    def __init__(self, variable: Variable, origin: Hashable) -> None:
        Expr.__init__(self, "variable", (), variable.dtype, (*variable.detail[:3], origin))

    @property
    def origin(self) -> Hashable:
        """Its name in `wrt`."""
        return typed(tuple[Hashable, ...], self.detail)[3]

    def along(self, dims: tuple[Axis, ...]) -> Variable:
        return Tracked(super().along(dims), self.origin)

    def _identity(self) -> Hashable:
        return super()._identity(), self.origin


Labels: TypeAlias = Mapping[Variable, "Array | Ramp"]


class Bin(Expr):
    """The number of the interval between `edges` that `x` lies in, or -1. Intervals are closed on one side.

    The `guide` is five numbers that shorten the search and change no result. The guess is g = (x − origin) × scale,
    clipped to the edges' numbers. If g is further than `doubt` from a whole number, x lies in bin floor(g). In any case
    it is past rint(g) − `back` edges, and at most `span` more.
    """

    detail: bool

    def __init__(self, x: Expr, edges: Variable, right: bool, guide: tuple[Expr, ...]) -> None:
        super().__init__("bin", (x, edges, *guide), I64, right)

    @property
    def edges(self) -> Variable:
        """They never fall, are contiguous, have the type of `x`, and lie along an axis of their own."""
        return typed(Variable, self.args[1])

    @property
    def right(self) -> bool:
        return self.detail

    @property
    def guide(self) -> tuple[Expr, ...]:
        return self.args[2:]

    @property
    def span(self) -> int:
        return int(typed(Variable, self.args[-1]).values)

    def _axes(self) -> frozenset[Axis]:
        return self.args[0].axes


def walk(*exprs: Expr | None, stop: Callable[[Expr], bool] | None = None) -> Iterator[Expr]:
    """Each distinct node once, parents first, from left to right. It does not look below those where `stop` holds."""
    seen: set[Expr] = set()
    stack = [expr for expr in reversed(exprs) if expr is not None]
    while stack:
        if (node := stack.pop()) not in seen:
            seen.add(node)
            yield node
            if stop is None or not stop(node):
                stack.extend(reversed(node.args))


def children_first(expr: Expr, done: Container[Expr] = (), stop: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """Each distinct node that is not `done`, after its arguments. It does not look below those where `stop` holds.

    Formulas share nodes and can be a thousand deep, so code that visits them uses this and not recursion.
    """
    found: dict[Expr, None] = {}
    stack = [(expr, False)]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            found[node] = None
        elif node not in found and node not in done:
            stack.append((node, True))
            if node.args and (stop is None or not stop(node)):
                stack += [(arg, False) for arg in reversed(node.args)]
    return list(found)
