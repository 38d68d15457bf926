"""The chain rule: the derivative of one pair's operand by each variable whose gradient is wanted."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from .. import ir
from ..catalog import functions
from ..catalog.aggregates import position_along
from ..ir import I64, Axis, Constant, Expr, Pipeline, Tracked, call
from .addends import Addend, collected, inner_fold, presence, with_free_axes


def _is_flat(node: Expr) -> bool:
    return node.dtype.kind != "f" or (ir.is_call(node) and functions.named(node.op).derivative is None)


def _into_inner_fold(node: Pipeline, addend: Addend) -> tuple[Expr, Addend]:
    (body,) = node.args
    if (positions := node.positions) is not None:
        return body.args[1], replace(addend, places=addend.places + tuple(positions.items()))
    addend = replace(addend, features=addend.features.union(node.over))
    if node.kind == "sum":
        return body, addend.where(*presence(body)) if node.skipna else addend
    position = position_along(node.over)
    of_best = call("where", call("equal", body, node), position, Constant(2**62, I64))
    return body, addend.where(call("equal", position, inner_fold("min", of_best, node.over)))


def _to_arguments(node: Expr, addends: list[Addend]) -> Iterator[tuple[Expr, Addend]]:
    if isinstance(node, Pipeline):
        yield from (_into_inner_fold(node, addend) for addend in addends)
    elif ir.is_call(node) and (rule := functions.named(node.op).derivative) is not None:
        for arg, derivative in zip(node.args, rule(node, *node.args), strict=True):
            if derivative is not None:
                yield from ((arg, addend.times(derivative)) for addend in addends)


def _with_own_axes(variable: Tracked, addend: Addend) -> tuple[Tracked, Addend]:
    """The derivative by a query holds the query's own inner fold, so its features must have other axes."""
    entered = (*addend.features, *(axis for axis, _ in addend.places))
    new: dict[Axis, Axis] = {axis: axis._replace(role=f"entered {axis.role}") for axis in entered}
    factors, conditions = (tuple(with_free_axes(x, new) for x in own) for own in (addend.factors, addend.conditions))
    places = tuple((new[axis], with_free_axes(position, new)) for axis, position in addend.places)
    return ir.renamed(variable, new), Addend(
        factors, conditions, frozenset(map(new.__getitem__, addend.features)), places
    )


def _leading_to_tracked(operand: Expr, definitions: Mapping[Expr, Expr]) -> list[Expr]:
    """The nodes through which `operand` varies with a tracked variable, each after those that it reads."""
    found: dict[Expr, None] = {}
    for node in ir.children_first(operand, stop=lambda node: node in definitions or _is_flat(node)):
        if node in definitions:
            found |= dict.fromkeys(_leading_to_tracked(definitions[node], {}))
        below = (definitions[node],) if node in definitions else () if _is_flat(node) else node.args
        if isinstance(node, Tracked) or any(arg in found for arg in below):
            found[node] = None
    return list(found)


def derivatives(operand: Expr, definitions: Mapping[Expr, Expr]) -> list[tuple[Tracked, Addend]]:
    """The addends of each variable's derivative. A node in `definitions` has the derivative of its formula there."""
    nodes = _leading_to_tracked(operand, definitions)
    arriving: dict[Expr, list[Addend]] = {node: [] for node in nodes} | {operand: [Addend()]}
    found = []
    for node in reversed(nodes):
        addends = collected(arriving.pop(node))
        if isinstance(node, Tracked):
            found += [_with_own_axes(node, addend) for addend in addends]
        elif node in definitions:
            arriving[definitions[node]] += addends
        else:
            for arg, addend in _to_arguments(node, addends):
                arriving.get(arg, []).append(addend)
    return found
