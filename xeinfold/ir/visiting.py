"""Finding and replacing the parts of expressions, also within tuples and dataclasses."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from typing import TypeVar
from typing import cast as typed

from .axes import Axis
from .nodes import (
    Expr,
    Tracked,
    Variable,
    children_first,
    walk,
)

Item = TypeVar("Item")


def axes_of(exprs: Iterable[Expr | None]) -> frozenset[Axis]:
    return frozenset().union(*(expr.axes for expr in exprs if expr is not None))


def largest_parts(exprs: Iterable[Expr], suits: Callable[[Expr], bool]) -> list[Expr]:
    """The nodes that suit, and that are not only found below others that do."""
    return [node for node in walk(*exprs, stop=suits) if suits(node)]


def contains(expr: Expr, *kinds: type[Expr]) -> bool:
    return any(isinstance(node, kinds) for node in walk(expr))


def variables(*exprs: Expr | None) -> list[Variable]:
    return [node for node in walk(*exprs) if isinstance(node, Variable)]


def axes_beside(sources: Collection[Axis], exprs: Iterable[Expr]) -> frozenset[Axis]:
    """The axes of the variables that vary along any of `sources`. An output among them is no target."""
    return axes_of(variable for variable in variables(*exprs) if not variable.axes.isdisjoint(sources))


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
