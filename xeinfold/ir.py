"""A fold as data: typed expressions over axes, and the aggregates of them. Frozen, hashable and printable."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple, TypeAlias, TypeVar
from typing import cast as typed

import numpy as np

from .arrays import Array, DType
from .ramp import Ramp
from .rounding import MOST_TERMS

if TYPE_CHECKING:
    from .arrays import LazyArray

Item = TypeVar("Item")
BOOL, I64, F32, F64 = (np.dtype(name) for name in ("bool", "int64", "float32", "float64"))


class Axis(NamedTuple):
    name: Hashable
    role: str  # "source", its twin "target", "shared", "group", "rank", or "inner" with a nesting depth
    size: int

    def __str__(self) -> str:
        return f"{self.name}′" if self.role == "target" else str(self.name)


Chunks: TypeAlias = Mapping[Axis, Sequence[int]]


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


class Pipeline(Expr):
    """The result of a producer fold (`op` is sum, min or max, over `over`), read by the fold around it.

    Unfused, the producer runs first and stores its result. Fused, the consumer computes it tile by tile.
    """

    detail: tuple[tuple[Axis, ...], bool, bool]

    def __init__(self, kind: str, body: Expr, over: tuple[Axis, ...], skipna: bool, fused: bool = False) -> None:
        super().__init__(f"inner_{kind}", (body,), body.dtype, (over, skipna, fused))

    @property
    def kind(self) -> str:
        return self.op.removeprefix("inner_")

    @property
    def over(self) -> tuple[Axis, ...]:
        return self.detail[0]

    @property
    def skipna(self) -> bool:
        return self.detail[1]

    @property
    def fused(self) -> bool:
        return self.detail[2]

    @property
    def positions(self) -> dict[Axis, Expr] | None:
        """The position along each of its axes, if it only picks an entry of a table, as `xf.take` does."""
        body = self.args[0]
        tests = conjuncts(body.args[0]) if body.op == "where" and self.kind == "max" else []
        positions = {axis: test.args[1] for test in tests if test.op == "is_at" for axis in test.args[0].axes}
        return positions if len(tests) == len(self.over) and positions.keys() == set(self.over) else None

    def _axes(self) -> frozenset[Axis]:
        return self.args[0].axes.difference(self.over)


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


PIPELINES = ("inner_sum", "inner_min", "inner_max")
TRUE, FALSE = Constant(True, BOOL), Constant(False, BOOL)
# The functions that give a boolean, whatever they take. They stand here because the catalog is built on the IR.
COMPARISONS = frozenset({"less", "less_equal", "equal", "not_equal"})
PREDICATES = COMPARISONS | {"isnan", "isfinite", "weighs", "is_at"}


def call(op: str, *args: Expr) -> Expr:
    """A function that `catalog/functions` declares, on arguments that already have the type that it works in."""
    return Expr(op, args, BOOL if op in PREDICATES else args[-1].dtype)


def is_call(node: Expr) -> bool:
    """Whether `node` is an elementwise function. Every other kind of node has a subclass."""
    return type(node) is Expr


def greatest_decay(exp: Expr) -> float:
    """How far below 0 the argument of an `exp` is known to stay, which is its `detail`; infinite if unknown."""
    return math.inf if exp.detail is None else typed(float, exp.detail)


def cast(expr: Expr, dtype: DType) -> Expr:
    if expr.dtype == dtype:
        return expr
    if expr.op == "gate":
        return call("gate", expr.args[0], cast(expr.args[1], dtype))
    return Expr("cast", (expr,), dtype)


def parameter(value: object, dtype: DType) -> Variable:
    return Variable(np.array(value, dtype), (), dtype, label=True)


def negation(condition: Expr) -> Expr:
    return FALSE if condition == TRUE else TRUE if condition == FALSE else call("invert", condition)


def uncast(expr: Expr) -> Expr:
    while expr.op == "cast":
        expr = expr.args[0]
    return expr


def present(expr: Expr) -> Expr:
    expr = uncast(expr)
    return negation(call("isnan", expr)) if expr.dtype.kind == "f" else TRUE


def terms(expr: Expr | None, op: str) -> list[Expr]:
    """The operands of a chain of `op`, such as the factors of a product. Those of & and | are listed once."""
    if expr is None or expr == TRUE:
        return []
    if op in ("bitwise_and", "bitwise_or"):
        return [node for node in walk(expr, stop=lambda node: node.op != op) if node.op != op and node != TRUE]
    found, stack = list[Expr](), [expr]
    while stack:
        node = stack.pop()
        if node.op == op and len(found) + len(stack) + 2 <= MOST_TERMS:
            stack += reversed(node.args)
        else:
            found.append(node)
    return found


def chain(op: str, operands: Iterable[Expr]) -> Expr | None:
    """The inverse of `terms`."""
    listed = list(operands)
    return functools.reduce(lambda a, b: call(op, a, b), listed) if listed else None


def conjuncts(*conditions: Expr | None) -> list[Expr]:
    return list(dict.fromkeys(term for condition in conditions for term in terms(condition, "bitwise_and")))


def all_of(conditions: Iterable[Expr | None]) -> Expr:
    return chain("bitwise_and", conjuncts(*conditions)) or TRUE


def any_of(conditions: Iterable[Expr]) -> Expr:
    distinct = [condition for condition in dict.fromkeys(conditions) if condition != FALSE]
    return TRUE if TRUE in distinct else chain("bitwise_or", distinct) or FALSE


def axes_of(exprs: Iterable[Expr | None]) -> frozenset[Axis]:
    return frozenset().union(*(expr.axes for expr in exprs if expr is not None))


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


def largest_parts(exprs: Iterable[Expr], suits: Callable[[Expr], bool]) -> list[Expr]:
    """The nodes that suit, and that are not only found below others that do."""
    return [node for node in walk(*exprs, stop=suits) if suits(node)]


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


def variables(*exprs: Expr | None) -> list[Variable]:
    return [node for node in walk(*exprs) if isinstance(node, Variable)]


def transformer(rule: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    """A function that applies `rule` to each node of an expression, children first, and to equal nodes once."""
    return functools.partial(_transformed, rule, {})


def _transformed(rule: Callable[[Expr], Expr], done: dict[Expr, Expr], expr: Expr) -> Expr:
    # Not a recursive closure: that is a reference cycle, and would keep arrays alive until the next collection.
    for node in children_first(expr, done):
        done[node] = rule(node.with_args(tuple([done[arg] for arg in node.args])))
    return done[expr]


def substitution(new: Mapping[Expr, Expr]) -> Callable[[Expr], Expr]:
    """A function that puts `new[part]` in place of each such part of an expression."""
    return functools.partial(_transformed, lambda node: node, dict(new))


def renamed(item: Item, new: Mapping[Axis, Axis]) -> Item:
    """An expression, or a dataclass of them, with its variables along other axes."""

    def rule(node: Expr) -> Expr:
        return node.along(tuple([new.get(axis, axis) for axis in node.dims])) if isinstance(node, Variable) else node

    return map_exprs(item, transformer(rule))


def untracked(item: Item) -> Item:
    """`item` as the engine takes it, with plain variables."""

    def rule(node: Expr) -> Expr:
        return Variable(node.data, node.dims, node.dtype, node.label) if isinstance(node, Tracked) else node

    return map_exprs(item, transformer(rule))


def on_target_side(expr: Expr) -> Expr:
    return renamed(expr, {axis: axis._replace(role="target") for axis in expr.axes if axis.role == "source"})


def map_exprs(item: Item, function: Callable[[Expr], Expr], axes: Mapping[Axis, Axis] | None = None) -> Item:
    """A copy of nested tuples and dataclasses, with `function` applied to expressions, and `axes` renamed."""
    if isinstance(item, Expr):
        return typed(Item, function(item))
    if axes and isinstance(item, Axis):
        return typed(Item, axes[item])
    if isinstance(item, tuple) and not isinstance(item, Axis):
        return typed(Item, tuple([map_exprs(part, function, axes) for part in item]))
    if hasattr(item, "__dataclass_fields__"):
        return type(item)(**{name: part and map_exprs(part, function, axes) for name, part in vars(item).items()})
    return item


def exprs_in(item: object) -> list[Expr]:
    """The expressions in nested tuples and dataclasses."""
    found: list[Expr] = []
    for part in item if type(item) is tuple else vars(item).values():
        if isinstance(part, Expr):
            found.append(part)
        elif type(part) is tuple or hasattr(part, "__dataclass_fields__"):
            found += exprs_in(part)
    return found


def rewritten(item: Item, rule: Callable[[Expr], Expr], ops: Container[str]) -> Item:
    """`item` with `rule` applied to its expressions' nodes, children first, if any node is one of `ops`."""
    if not any(node.op in ops for node in walk(*exprs_in(item))):
        return item
    return map_exprs(item, transformer(rule))


@dataclass(frozen=True, kw_only=True)
class AggregateNode:
    """What a fold gathers for each target. Each aggregate is a subclass, in `catalog/aggregates`, with more fields."""

    name: ClassVar[str]  # as users call it

    value: Expr
    dtype: DType  # of the result
    skipna: bool
    where: Expr = TRUE  # a condition on the pairs, beside the fold's mask

    @property
    def new_axis(self) -> Axis | None:
        """A last axis that the aggregate adds to the result, such as that of the best k."""
        return None


@dataclass(frozen=True)
class Grouping:
    axis: Axis
    group: Expr  # each pair's place on `axis`, or a negative number for none. It may read any other axis.


@dataclass(frozen=True)
class Fold:
    """An aggregate over `sources`, for each position in `outputs`, of the pairs that `mask` admits."""

    aggregate: AggregateNode
    sources: tuple[Axis, ...]
    outputs: tuple[Axis, ...]  # with the grouping's axis, and without the aggregate's `new_axis`
    targets: frozenset[Axis] = frozenset()  # the outputs that only the target side has
    mask: Expr = TRUE
    grouping: Grouping | None = None

    @property
    def result_axes(self) -> tuple[Axis, ...]:
        new = self.aggregate.new_axis
        return self.outputs if new is None else (*self.outputs, new)


def shape_of(axes: Iterable[Axis]) -> tuple[int, ...]:
    return tuple(axis.size for axis in axes)


def aligned(array: Array, dims: tuple[Axis, ...], axes: tuple[Axis, ...]) -> Array:
    """A view of an array along `dims` that broadcasts against `axes`."""
    order = sorted(range(len(dims)), key=lambda i: axes.index(dims[i]))
    index: list[slice | None] = [slice(None) if axis in dims else None for axis in axes]
    return array.transpose(order)[(*index, ...)]
