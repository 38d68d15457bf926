"""The nodes of a formula, with a class for each kind. An `Operand` wraps one, and a node prints as users wrote it."""

from __future__ import annotations

import reprlib
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

import xarray as xr

from ..arrays import Array
from ..catalog.functions import Function
from ..catalog.tapers import Taper

Name: TypeAlias = Hashable | xr.DataArray  # of a variable, or the variable itself
InnerKind: TypeAlias = Literal["sum", "mean", "min", "max", "any", "all"]


class Node:
    """Nodes are frozen, and equal only to themselves."""

    depth = 1
    size = 1  # A node that is used twice counts twice.

    def __post_init__(self) -> None:
        if children := self.children:
            depth, size = max([child.depth for child in children]), sum([child.size for child in children])
            self.__dict__.update(depth=1 + depth, size=1 + size)

    @property
    def children(self) -> tuple[Node, ...]:
        return ()

    def walk(self) -> Iterator[Node]:
        """This node and all below it, parents first."""
        yield self
        for child in self.children:
            yield from child.walk()


def _shown(value: object) -> str:
    if isinstance(value, xr.DataArray):
        return f"<{'array' if value.name is None else value.name}: {', '.join(map(str, value.dims))}>"
    return repr(value)


def _call_text(function: str, /, *args: object, **options: object) -> str:
    given = [f"{name}={_shown(value)}" for name, value in options.items() if value is not None and value is not False]
    return f"{function}({', '.join([*map(_shown, args), *given])})"


def _bracketed(node: Node) -> str:
    is_infix = isinstance(node, FunctionNode) and node.function.symbol and node.function.arity == 2
    return f"({node!r})" if is_infix else repr(node)


@dataclass(frozen=True, eq=False, repr=False)
class LiteralNode(Node):
    value: object  # a number, a time or a text; None for the side of a window that was left out

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True, eq=False, repr=False)
class VariableNode(Node):
    side: Literal["source", "target"]
    name: Name

    def __repr__(self) -> str:
        return _call_text(self.side, self.name)


@dataclass(frozen=True, eq=False, repr=False)
class PairwiseNode(Node):
    name: Name
    twins: tuple[tuple[str, Hashable], ...]  # a folded dimension, and the array's dimension that is its target twin

    def __repr__(self) -> str:
        return _call_text("pairwise", self.name, **dict(self.twins))


@dataclass(frozen=True, eq=False, repr=False)
class FunctionNode(Node):
    function: Function
    args: tuple[Node, ...]

    @property
    def children(self) -> tuple[Node, ...]:
        return self.args

    def __repr__(self) -> str:
        name, symbol = self.function.name, self.function.symbol
        if symbol is None:
            return _call_text("abs" if name == "absolute" else name, *self.args)
        texts = [_bracketed(arg) for arg in self.args]
        return symbol + texts[0] if len(texts) == 1 else f" {symbol} ".join(texts)


@dataclass(frozen=True, eq=False, repr=False)
class InnerNode(Node):
    """A fold within a formula, such as `.sum("d")`."""

    kind: InnerKind
    body: Node
    dims: tuple[Hashable, ...]
    skipna: bool | None  # None: as the outer fold

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.body,)

    def __repr__(self) -> str:
        return f"{_bracketed(self.body)}.{self.kind}({list(self.dims)})"


@dataclass(frozen=True, eq=False, repr=False)
class IsinNode(Node):
    body: Node
    values: Array  # with one dimension

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.body,)

    def __repr__(self) -> str:
        return f"{_bracketed(self.body)}.isin({reprlib.repr(self.values.tolist())})"


@dataclass(frozen=True, eq=False, repr=False)
class TakeNode(Node):
    table: Node
    positions: Mapping[str, Node]

    @property
    def children(self) -> tuple[Node, ...]:
        return self.table, *self.positions.values()

    def __repr__(self) -> str:
        return _call_text("take", self.table, **self.positions)


@dataclass(frozen=True, eq=False, repr=False)
class OffsetNode(Node):
    name: Name
    period: object  # a number or a duration; None for the one that the name implies, and False for none

    def __repr__(self) -> str:
        return _call_text("offset", self.name, period=self.period)


@dataclass(frozen=True, eq=False, repr=False)
class StepsNode(Node):
    name: Hashable
    periodic: bool

    def __repr__(self) -> str:
        return _call_text("steps", self.name, periodic=self.periodic)


@dataclass(frozen=True, eq=False, repr=False)
class CausalNode(Node):
    name: Name
    strict: bool

    def __repr__(self) -> str:
        return _call_text("causal", self.name, strict=self.strict)


@dataclass(frozen=True, eq=False, repr=False)
class DistanceNode(Node):
    offsets: tuple[OffsetNode, ...]
    features: tuple[Hashable, ...]

    @property
    def children(self) -> tuple[Node, ...]:
        return self.offsets

    def __repr__(self) -> str:
        return _call_text("distance", *self.offsets, features=list(self.features) or None)


@dataclass(frozen=True, eq=False, repr=False)
class GreatCircleNode(Node):
    lat: Name | None  # None: to be found on each side
    lon: Name | None
    radius: float

    @property
    def names(self) -> dict[str, Name | None]:
        return {"lat": self.lat, "lon": self.lon}

    def __repr__(self) -> str:
        return _call_text("great_circle", lat=self.lat, lon=self.lon, radius=self.radius)


@dataclass(frozen=True, eq=False, repr=False)
class WindowNode(Node):
    separation: Node
    before: Node
    after: Node

    @property
    def is_symmetric(self) -> bool:
        return self.before is self.after

    @property
    def children(self) -> tuple[Node, ...]:
        return self.separation, self.before, self.after

    def __repr__(self) -> str:
        if self.is_symmetric:
            return _call_text("window", self.separation, self.before)
        return _call_text("window", self.separation, before=self.before, after=self.after)


@dataclass(frozen=True, eq=False, repr=False)
class TaperNode(Node):
    taper: Taper
    separation: Node
    width: Node
    truncate: float | None  # in widths

    @property
    def children(self) -> tuple[Node, ...]:
        return self.separation, self.width

    def __repr__(self) -> str:
        return _call_text(self.taper.name, self.separation, self.width, truncate=self.truncate)


@dataclass(frozen=True, eq=False, repr=False)
class TapsNode(Node):
    steps: StepsNode
    weights: Array  # an odd number of them, from the earliest source to the latest
    origin: xr.DataArray | None  # what they were copied from, which may get a gradient

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.steps,)

    def __repr__(self) -> str:
        periodic = ", periodic=True" if self.steps.periodic else ""
        return f"taps({self.steps.name!r}, {reprlib.repr(self.weights.tolist())}{periodic})"


@dataclass(frozen=True, eq=False, repr=False)
class OverlapNode(Node):
    name: Name

    def __repr__(self) -> str:
        return _call_text("overlap", self.name)


# The pair helpers that read one variable on both sides.
AlongNode: TypeAlias = OffsetNode | StepsNode | CausalNode | OverlapNode


def has_both_sides(node: Node) -> bool:
    """Whether the node's children are bare variables, some read at the source and some at the target."""
    sides = {child.side if isinstance(child, VariableNode) else None for child in node.children}
    return sides == {"source", "target"}
