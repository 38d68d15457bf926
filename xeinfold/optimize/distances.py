"""Recognizing a key that only gets worse as a source moves away from the target, along any coordinate.

Rounding is monotonic, so this also holds of the key as a kernel computes it. No source in a box can then have a better
key than the box's nearest point has. Functions such as exp are monotonic only up to their error, and are noted.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .. import ir, reference
from ..ir import F64, Axis, Expr, Pipeline, call, cast
from ..stages import Stage, reads_labels_only

_MOST_STEPS = 256  # Formulas share nodes, so there can be far more paths through one than it has nodes.
_MATCH_WEIGHT = 2.0**100  # so that a tree parts the classes before it parts any of them by place


@dataclass(frozen=True)
class Coordinate:
    """One way in which a source can be far from a target. Within an inner fold it stands for one in each feature."""

    offset: Expr  # the difference of `target` and `source`, in either order, and perhaps wrapped around a period
    target: Expr
    source: Expr
    weight: Expr  # roughly, how much a unit of it counts beside the other coordinates
    optional: bool  # whether a feature that is NaN is skipped, where otherwise it makes the key NaN


@dataclass(frozen=True)
class Inexact:
    """A function within a key that may step back by its rounding error as the distance grows."""

    node: Expr
    rises: bool


@dataclass(frozen=True)
class Metric:
    coordinates: tuple[Coordinate, ...]
    inexact: tuple[Inexact, ...]


@dataclass(frozen=True)
class _Distance:
    """A part of a key, which must rise with the distance, or else fall."""

    node: Expr
    rises: bool
    weight: Expr
    within: Pipeline | None = None
    # If not, it must be at least 0 if it rises and at most 0 if it falls, as what reads it needs.
    any_sign: bool = False


def _inside_cast(expr: Expr) -> Expr:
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
    difference = _inside_cast(node.args[0]) if node.op == "wrap" and node.dtype.kind == "f" else node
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


def _argument(term: _Distance, stage: Stage) -> _Distance | None:
    """What `term` is a monotonic function of, if its other arguments are the same for all pairs."""
    node, outer = term.node, frozenset((*stage.sources, *stage.outputs))
    varying = [arg for arg in node.args if not arg.axes.isdisjoint(outer)]
    if len(varying) != 1 or node.dtype.kind != "f" or isinstance(node, Pipeline):
        return None
    inside, is_first = replace(term, node=varying[0]), varying[0] == node.args[0]
    sign = _sign(node.args[is_first]) if len(node.args) == 2 else 0

    def turned(direction: int) -> _Distance:
        return replace(inside, rises=term.rises == (direction > 0))

    def of_a_size(direction: int, is_positive: bool) -> _Distance | None:
        """For a function that is monotonic only from 0 up."""
        fits = turned(direction).rises and (term.any_sign or (is_positive and term.rises))
        return replace(inside, rises=True, any_sign=False) if fits else None

    if node.op == "cast" or (node.op == "tanh" and (term.any_sign or term.rises)):
        return inside
    if node.op == "exp" and not node.detail:
        return replace(inside, any_sign=True) if term.any_sign or term.rises else None
    if node.op == "log":
        return of_a_size(1, is_positive=False)
    if sign == 0:
        return None
    if node.op == "power" and is_first:
        return of_a_size(sign, is_positive=True)
    if node.op == "divide" and not is_first:
        return of_a_size(-sign, is_positive=False)
    if node.op in ("add", "subtract") and term.within is None:
        is_added = node.op == "add" or not is_first
        keeps_sign = (sign > 0) == (is_added == term.rises)
        return turned(1 if node.op == "add" or is_first else -1) if term.any_sign or keeps_sign else None
    return None


def _parts(term: _Distance, stage: Stage) -> Iterator[_Distance | Coordinate | Inexact | None]:
    """What `term` is made of. None says that it is no distance."""
    node, weight, part = term.node, term.weight, replace(term, any_sign=False)
    is_square = ir.is_square(node)
    is_cube = node.op == "multiply" and ir.is_square(node.args[0]) and node.args[0].args[0] == node.args[1]
    if is_square or node.op == "absolute":
        inside = replace(part, node=node.args[0], weight=call("sqrt", weight) if is_square else weight)
        yield (_coordinate(inside, stage) or inside) if term.rises else None
    elif node.op == "hypot" and term.rises:
        yield from (replace(part, node=call("absolute", side)) for side in node.args)
    elif node.op in ("sqrt", "arc") and term.rises:
        yield replace(part, node=node.args[0], weight=call("multiply", weight, weight))
    elif is_cube and node.dtype.kind == "f":
        yield replace(part, node=node.args[1])
    elif node.op == "negative":
        yield replace(term, node=node.args[0], rises=not term.rises)
    elif (argument := _argument(term, stage)) is not None:
        yield argument
        if node.op in ("exp", "log", "tanh", "power"):
            yield Inexact(node, term.rises)
    elif node.op in ("add", "subtract", "maximum", "minimum") and term.within is None:
        yield replace(part, node=node.args[0])
        yield replace(part, node=node.args[1], rises=term.rises != (node.op == "subtract"))
    elif isinstance(node, Pipeline) and term.within is None and node.dtype.kind == "f":
        # A sum that falls is +0 at its top, where a division would need −0.
        is_monotonic = node.kind in ("sum", "max") if term.rises else node.kind == "sum" and term.any_sign
        yield replace(part, node=node.args[0], within=node) if is_monotonic else None
    elif (scaled := _scaled(node, frozenset((*stage.sources, *stage.outputs)))) and (sign := _sign(scaled[1])):
        weight = call("multiply", weight, call("absolute", scaled[1]))
        yield replace(term, node=scaled[0], rises=term.rises == (sign > 0), weight=weight)
    else:
        yield None


def metric_of(key: Expr, greatest: bool, stage: Stage) -> Metric | None:
    """Of a key whose least value, or else whose `greatest`, is the nearest. None for any other key."""
    coordinates, inexact = dict[Coordinate, None](), dict[Inexact, None]()
    terms = [_Distance(key, not greatest, ir.Constant(1, F64), any_sign=True)]
    for _ in range(_MOST_STEPS):
        if not terms:
            return Metric(tuple(coordinates), tuple(inexact))
        for part in _parts(terms.pop(), stage):
            if part is None:
                return None
            if isinstance(part, Coordinate):
                coordinates[part] = None
            elif isinstance(part, Inexact):
                inexact[part] = None
            else:
                terms.append(part)
    return None


def matched_by(conditions: Sequence[Expr], stage: Stage) -> tuple[Coordinate, ...]:
    """A coordinate for each condition that a source equals its target in something, such as a class."""
    found = []
    for condition in conditions:
        if condition.op == "equal" and condition.args[0].dtype.kind in "fi":
            apart = _Distance(call("subtract", *condition.args), True, ir.Constant(_MATCH_WEIGHT, F64))
            found.append(_coordinate(apart, stage))
    return tuple(coordinate for coordinate in found if coordinate is not None)


def radii_in(conditions: Sequence[Expr], stage: Stage) -> dict[Expr, Metric]:
    """For each condition that limits a distance, the test that a pair is too far, and that distance's metric."""
    found = {}
    for condition in (each.args[0] if each.op == "reach" else each for each in conditions):
        if condition.op in ("less", "less_equal") and condition.args[1].axes.isdisjoint(stage.sources):
            length, radius = condition.args
            if (metric := metric_of(length, False, stage)) is not None:
                found[call("less_equal" if condition.op == "less" else "less", radius, length)] = metric
    return found
