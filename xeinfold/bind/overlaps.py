"""The length that a target's and a source's grid cells share."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .. import ir, reference
from ..arrays import NAT, Array
from ..formula.nodes import OverlapNode
from ..ir import F64, Constant, Expr, Variable, call, parameter
from . import cells, comparable, spacing, sphere, terms, times, units
from .cells import TURN, Extents
from .reader import Reader
from .relations import read_sides
from .scope import Read
from .terms import Term

_POLE = 90.0
_ZERO = Constant(0, F64)


@dataclass(frozen=True)
class _Grid:
    """One side's cells: in degrees for angles, in seconds for times, and otherwise as its labels are."""

    read: Read
    extents: Extents
    rounding: float  # how far the labels' type can have moved an edge

    def variable(self, values: Array) -> Variable:
        return Variable(values.reshape(ir.shape_of(self.read.axes)), self.read.axes, F64, label=True)


def _stated(reader: Reader, read: Read) -> tuple[Term, bool]:
    """A side's bounds if it has any, and otherwise its labels; and whether they are bounds."""
    if wanted := read.wanted or reader.scope.wanted_as(cells.bounds_name(read.array), read.side):
        raise ValueError(f"xf.overlap has no gradient by the cells' labels or bounds, but wrt names {wanted.key!r}")
    if read.array.squeeze().ndim > 1:
        raise ValueError(f"xf.overlap takes labels with one dimension; {read.title} has {list(read.array.dims)}")
    if (bounds := cells.stated_bounds(reader.scope.home(read.side), read)) is None:
        return reader.labels(read), False
    axis = ir.Axis("bounds", "shared", bounds.size)
    return terms.from_array(bounds.ravel(), (axis,), True, f"the bounds of {read.title}"), True


def _values(term: Term) -> Array:
    return reference.evaluate(term.expr, tuple(term.expr.axes)).ravel()


def _numbers(term: Term, first_source: Term, read: Read) -> Array:
    """Times count in seconds from the first source, so that float64 holds their fractions."""
    if term.clock is None or first_source.clock is None:
        numbers = _values(term).astype(F64)
        is_missing = ~(np.abs(numbers) < sphere.FILL)
    else:
        ticks, per_second = _values(term), times.NANOSECONDS["s"] // term.clock.tick
        origin = _values(first_source)[:1].sum() // (times.NANOSECONDS["s"] // first_source.clock.tick)
        numbers, is_missing = ticks // per_second - origin + ticks % per_second / per_second, ticks == NAT
    if is_missing.any():
        raise ValueError(f"xf.overlap needs every cell's place, but {read.title} has a missing label or bound")
    return numbers


def _degrees_per_unit(read: Read, other: Read) -> float:
    """North or east. A side that states no units has the other's."""
    unit = units.of(read.array) or units.of(other.array) or units.DEGREE
    return -unit.size if (units.direction(read.array) or units.direction(other.array)) in ("s", "w") else unit.size


def _grids(reader: Reader, source: Read, target: Read, kind: str | None) -> list[_Grid]:
    stated = [_stated(reader, read) for read in (source, target)]
    (of_source, _), (of_target, _) = stated
    kinds = ["a number" if term.is_number else term.describe() for term in (of_source, of_target)]
    if of_source.texts is not None or kinds[0] != kinds[1]:
        found = f"{source.title} is {kinds[0]}, and {target.title} is {kinds[1]}"
        raise TypeError(f"xf.overlap needs numbers on both sides, or times on both; {found}")
    if of_source.clock and of_target.clock:
        times.check_calendars(of_source.clock, of_target.clock)
        times.check_zones(of_source.clock, of_target.clock)
    grids, wraps = [], kind == "lon"
    for read, other, (term, are_bounds) in zip((source, target), (target, source), stated, strict=True):
        scale = _degrees_per_unit(read, other) if kind else 1.0
        rounding = 2 * spacing.slack_of(term.expr) * abs(scale)
        if are_bounds:
            longitudes = _values(reader.labels(read)) * scale if wraps and reader.labels(read).is_number else None
            extents = cells.from_bounds(_numbers(term, of_source, read).reshape(-1, 2) * scale, longitudes)
        else:
            # Float32 labels such as 0.1 steps stand for the even ones, whose cells are all equally wide.
            even = replace(term, expr=spacing.evened(term.expr)) if term.expr.dtype == ir.F32 else term
            labels = _numbers(even, of_source, read) * scale
            if kind == "lat" and np.any(np.abs(labels) > _POLE + rounding):
                raise ValueError(f"{read.title} has a latitude beyond the poles: {abs(labels).max():g} degrees")
            extents = cells.from_midpoints(labels, wraps, rounding, read)
        if are_bounds or (wraps and read is source):
            extents = cells.apart(extents, wraps, rounding, read)
        grids.append(_Grid(read, extents, rounding))
    return grids


def _snapped(edges: Array, widths: Array, source: _Grid, rounding: float) -> Array:
    """Targets' edges, moved to the sources' where only rounding parts them.

    A sliver would matter: it would give a cell that is all land the value of the sea beside it.
    """
    low, high = source.extents
    if not low.size:
        return edges
    order = np.argsort(low, kind="stable")
    after = np.searchsorted(low, edges, sorter=order)
    around = order[np.clip([after - 1, after], 0, low.size - 1)]
    known = np.concatenate([low[around], high[around]])
    nearest = np.abs(known - edges).argmin(axis=0)[None]
    edge, cell = np.take_along_axis(known, nearest, 0)[0], np.take_along_axis(around, nearest % 2, 0)[0]
    tolerance = cells.forgiven(max(rounding, source.rounding), np.minimum(widths, high[cell] - low[cell]))
    return np.where(np.abs(edge - edges) <= tolerance, edge, edges)


def _shared(target: tuple[Expr, Expr], source: tuple[Expr, Expr]) -> Expr:
    """Negative for cells that lie apart."""
    return call("subtract", call("minimum", target[1], source[1]), call("maximum", target[0], source[0]))


def _along_a_line(source: _Grid, target: _Grid, is_latitude: bool) -> Expr:
    def measured(grid: _Grid, edges: Array) -> Variable:
        return grid.variable(sphere.sine_and_cosine(edges.clip(-_POLE, _POLE))[0] if is_latitude else edges)

    low, high = (measured(target, _snapped(e, target.extents.widths, source, target.rounding)) for e in target.extents)
    source_low, source_high = (measured(source, edges) for edges in source.extents)
    inside = ir.all_of([call("less", source_low, high), call("less", low, source_high)])
    return call("gate", call("reach", inside), _shared((low, high), (source_low, source_high)))


def _around_a_circle(source: _Grid, target: _Grid, degrees_per_unit: float) -> Expr:
    """The sources lie within one turn. A target that runs past its end has a second piece, at its start."""
    start = source.extents.low.min() if source.extents.low.size else 0.0
    turned = cells.within_a_turn(target.extents, start)
    low, high, rest = (
        target.variable(_snapped(edges, turned.widths, source, target.rounding))
        for edges in (*turned, turned.high - TURN)
    )
    source_low, source_high = map(source.variable, source.extents)
    pieces = (_shared(piece, (source_low, source_high)) for piece in ((low, high), (source_low, rest)))
    length = call("add", *(call("maximum", piece, _ZERO) for piece in pieces))
    # Planning bounds the centres' distance, which has no jump at a seam. Only the length says exactly who takes part.
    centres = (grid.variable(np.unwrap(np.add(*grid.extents) / 2, period=TURN)) for grid in (target, source))
    distance = call("absolute", call("wrap", call("subtract", *centres), parameter(TURN, F64)))
    radius = call("add", *(grid.variable(grid.extents.widths / 2) for grid in (target, source)))
    inside = ir.all_of([call("less_equal", distance, radius), call("less", _ZERO, length)])
    return call("gate", call("reach", inside), call("divide", length, parameter(abs(degrees_per_unit), F64)))


def overlap(reader: Reader, node: OverlapNode) -> Term:
    target, source = read_sides(reader, node)
    kind, other_kind = (sphere.angle_kind(read.array) for read in (source, target))
    if kind and kind == other_kind:  # Degrees may meet radians.
        comparable.check_frames(reader.scope, source, target)
    else:
        comparable.check_comparable(reader.scope, source, target)
    kind = kind or other_kind
    with reader.planning(everything=True):
        source_grid, target_grid = _grids(reader, source, target, kind)
    if kind == "lon":
        return Term(_around_a_circle(source_grid, target_grid, _degrees_per_unit(source, target)), weak=True)
    return Term(_along_a_line(source_grid, target_grid, kind == "lat"), weak=True)
