"""Recognizing a key that only gets worse as a source moves away from the target, along any coordinate.

Rounding is monotonic, so this also holds of the key as a kernel computes it. No source in a box can then have a better
key than the box's nearest point has.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from .. import ir, reference
from ..ir import F64, Axis, Expr, Pipeline, call, cast
from ..stages import Stage, reads_labels_only

_MOST_STEPS = 256  # Formulas share nodes, so there can be far more paths through one than it has nodes.


@dataclass(frozen=True)
class Coordinate:
    """One way in which a source can be far from a target. Within an inner fold it stands for one in each feature."""

    offset: Expr  # the difference of `target` and `source`, in either order, and perhaps wrapped around a period
    target: Expr
    source: Expr
    weight: Expr  # roughly, how much a unit of it counts beside the other coordinates
    optional: bool  # whether a feature that is NaN is skipped, where otherwise it makes the key NaN


@dataclass(frozen=True)
class _Distance:
    """A part of a key, which must be at least 0 and rise with the distance, or else be at most 0 and fall."""

    node: Expr
    rises: bool
    weight: Expr
    within: Pipeline | None = None


def _uncast(expr: Expr) -> Expr:
    return expr.args[0] if expr.op == "cast" else expr


def _scaled(node: Expr, outer: frozenset[Axis]) -> tuple[Expr, Expr] | None:
    """`node` as an expression times a factor that is the same for all pairs."""
    if node.op == "multiply":
        for inside, factor in node.args, node.args[::-1]:
            if factor.axes.isdisjoint(outer):
                return inside, cast(factor, F64)
    if node.op == "divide" and node.args[1].axes.isdisjoint(outer):
        return node.args[0], call("divide", ir.Constant(1, F64), cast(node.args[1], F64))
    return None


def _coordinate(term: _Distance, stage: Stage) -> Coordinate | None:
    """The coordinate whose offset decides the size of `term`, whatever its sign."""
    node, weight, outer = term.node, term.weight, frozenset((*stage.sources, *stage.outputs))
    while node.op not in ("subtract", "wrap"):
        if node.op == "negative" or (node.op == "cast" and node.dtype.kind in "fi"):
            node = node.args[0]
        elif (scaled := _scaled(node, outer)) is not None:
            node, weight = scaled[0], call("multiply", weight, scaled[1])
        else:
            return None
    difference = _uncast(node.args[0]) if node.op == "wrap" and node.dtype.kind == "f" else node
    if difference.op != "subtract" or difference.dtype.kind not in "fi":
        return None
    for target, source in difference.args, difference.args[::-1]:
        are_apart = target.axes.isdisjoint(stage.sources) and source.axes.isdisjoint(stage.targets)
        if are_apart and not source.axes.isdisjoint(stage.sources):
            return Coordinate(node, target, source, weight, term.within is not None and term.within.skipna)
    return None


def _sign(factor: Expr) -> int:
    """1 or −1 for a finite factor whose sign the labels settle, and 0 for any other."""
    if not reads_labels_only(factor):
        return 0
    values = reference.evaluate(factor, tuple(factor.axes))
    return int(np.all(values > 0)) - int(np.all(values < 0)) if np.isfinite(values).all() else 0


def _parts(term: _Distance, stage: Stage) -> Iterator[_Distance | Coordinate | None]:
    """What `term` is made of. None says that it is no distance."""
    node, weight = term.node, term.weight
    is_square = node.op == "multiply" and node.args[0] == node.args[1]
    if is_square or node.op == "absolute":
        inside = replace(term, node=node.args[0], weight=call("sqrt", weight) if is_square else weight)
        yield (_coordinate(inside, stage) or inside) if term.rises else None
    elif node.op in ("sqrt", "arc") and term.rises:
        yield replace(term, node=node.args[0], weight=call("multiply", weight, weight))
    elif node.op == "cast" and node.dtype.kind == "f":
        yield replace(term, node=node.args[0])
    elif node.op == "negative":
        yield replace(term, node=node.args[0], rises=not term.rises)
    elif node.op in ("add", "subtract", "maximum", "minimum") and term.within is None:
        yield replace(term, node=node.args[0])
        yield replace(term, node=node.args[1], rises=term.rises != (node.op == "subtract"))
    elif isinstance(node, Pipeline) and term.within is None and node.dtype.kind == "f":
        is_monotonic = node.kind == "sum" or (node.kind == "max" and term.rises)
        yield replace(term, node=node.args[0], within=node) if is_monotonic else None
    elif (scaled := _scaled(node, frozenset((*stage.sources, *stage.outputs)))) and (sign := _sign(scaled[1])):
        weight = call("multiply", weight, call("absolute", scaled[1]))
        yield replace(term, node=scaled[0], rises=term.rises == (sign > 0), weight=weight)
    else:
        yield None


def coordinates_of(key: Expr, greatest: bool, stage: Stage) -> tuple[Coordinate, ...]:
    """The coordinates of a key whose least value, or else whose `greatest`, is the nearest. None for any other key."""
    found, terms = list[Coordinate](), [_Distance(key, not greatest, ir.Constant(1, F64))]
    for _ in range(_MOST_STEPS):
        if not terms:
            return tuple(dict.fromkeys(found))
        for part in _parts(terms.pop(), stage):
            if part is None:
                return ()
            if isinstance(part, Coordinate):
                found.append(part)
            else:
                terms.append(part)
    return ()
