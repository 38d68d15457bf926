"""Distances between points that are evenly spaced around rings, as longitudes are around circles of latitude.

Turning both points about the axis keeps their distance, so it depends on the two rings and the offset along them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .. import ir, reference
from ..arrays import Array
from ..ir import F64, Axis, Expr, Variable
from ..rounding import MOST_TAP_ROWS, RING_TOLERANCE

_BATCH = 2**15  # pairs of rings that are tested at once


class Ring(NamedTuple):
    """The cosines and the sines of the angles around a ring."""

    target_cos: Variable
    source_cos: Variable
    target_sin: Variable
    source_sin: Variable


def _root(square: Expr) -> Expr | None:
    return square.args[0] if ir.is_square(square) else None


def _chord(node: Expr, source: Axis, target: Axis) -> Ring | None:
    """The angles in (r′·cos a′ ∓ r·cos a)² + (r′·sin a′ ∓ r·sin a)², if `node` is that."""
    x, y = map(_root, node.args) if node.op == "add" else (None, None)
    if x is None or y is None or x.op != y.op or x.op not in ("add", "subtract"):
        return None
    if any(product.op != "multiply" for product in (*x.args, *y.args)):
        return None
    radii = [product.args[0] for product in (*x.args, *y.args)]
    angles = [angle for product in (*x.args, *y.args) if isinstance(angle := product.args[1], Variable) and angle.label]
    if radii[:2] != radii[2:] or ir.axes_of(radii) & {source, target} or x.dtype != F64:
        return None
    if [angle.dims for angle in angles] == [(source,), (target,)] * 2:  # An adjoint exchanges the two sides.
        return Ring(angles[1], angles[0], angles[3], angles[2])
    return Ring(*angles) if [angle.dims for angle in angles] == [(target,), (source,)] * 2 else None


def _is_even(ring: Ring) -> bool:
    cos, sin = ring.source_cos.values, ring.source_sin.values
    if len(cos) < 2:
        return False
    for step in (0, *(2**n for n in range((len(cos) - 1).bit_length()))):
        behind = slice(len(cos) - step)
        turns = cos[step:] * cos[behind] + sin[step:] * sin[behind], sin[step:] * cos[behind] - cos[step:] * sin[behind]
        if not all(np.ptp(turn) <= RING_TOLERANCE for turn in turns):
            return False
    return True


def ring_in(exprs: Sequence[Expr], source: Axis, target: Axis) -> Ring | None:
    """The ring, if `exprs` read `source` and `target` only in distances between its evenly spaced points."""
    chords = {node: ring for node in ir.walk(*exprs) if (ring := _chord(node, source, target)) is not None}
    others = (node for node in ir.walk(*exprs, stop=chords.__contains__) if isinstance(node, Variable))
    if len(found := set(chords.values())) != 1 or ir.axes_of(others) & {source, target}:
        return None
    return ring if _is_even(ring := found.pop()) else None


def places_around(ring: Ring) -> Array | None:
    """For each target, the source that has its angle. None if one lies between sources."""
    targets, sources = (cos.values + 1j * sin.values for cos, sin in (ring[::2], ring[1::2]))
    if np.array_equal(targets, sources):
        return np.arange(len(sources))
    order = np.argsort(sources, kind="stable")
    places = order.take(np.searchsorted(sources, targets, sorter=order), mode="clip")
    return places if np.array_equal(sources[places], targets) else None


def _at_first_point(ring: Ring) -> dict[Expr, Expr]:
    firsts = ring.source_cos, ring.source_cos, ring.source_sin, ring.source_sin
    return {table: ir.parameter(first.values[0], F64) for table, first in zip(ring, firsts, strict=True)}


def at_offsets(ring: Ring, offsets: Array) -> Callable[[Expr], Expr]:
    """A function that puts the target at the ring's first point, and a table of `offsets` in place of the sources."""
    tables = _at_first_point(ring)
    for v in ring.source_cos, ring.source_sin:
        tables[v] = Variable(v.values.take(np.abs(offsets)), v.dims, F64, label=True)
    return ir.substitution(tables)


def _is_a_cap(condition: Expr, source: Axis, target: Axis) -> bool:
    """Whether it bounds a distance from above, and is a reach, whose edge forgives the rounding of a turn."""
    if condition.op != "reach" or (inside := condition.args[0]).op != "less_equal" or source in inside.args[1].axes:
        return False
    sums = ir.walk(inside.args[0], stop=lambda node: node.op != "add" or _chord(node, source, target) is not None)
    parts = [node for node in sums if node.axes & {source, target}]
    chords = [node for node in parts if _chord(node, source, target) is not None]
    return all(node.op == "add" for node in parts) and all(c.args[0].args[0].op == "subtract" for c in chords)


def rows_in_reach(mask: Expr, ring: Ring, row: Axis, target_row: Axis) -> tuple[Array, Array] | None:
    """For each ring of targets a place among the rings of sources, and the offsets from there that the mask admits.

    The nearest points of two rings have one angle.
    """
    (source,), (target,) = ring.source_cos.dims, ring.target_cos.dims
    around = [condition for condition in ir.conjuncts(mask) if condition.axes & {source, target}]
    if not around or not all(_is_a_cap(condition, source, target) for condition in around):
        return None
    if mask.axes != {source, target, row, target_row}:
        return None
    nearest = ir.substitution(_at_first_point(ring))(mask)
    labels, step = {v: v.values for v in ir.variables(nearest)}, max(1, _BATCH // row.size)
    pairs = []
    for first in range(0, target_row.size, step):
        rows = np.arange(first, min(first + step, target_row.size))
        batch = {v: x.take(rows, v.dims.index(target_row)) if target_row in v.dims else x for v, x in labels.items()}
        targets, sources = np.nonzero(reference.evaluate(nearest, (target_row, row), batch))
        if np.bincount(targets).max(initial=0) > MOST_TAP_ROWS:
            return None
        pairs.append((targets + first, sources))
    targets, sources = np.concatenate(pairs, axis=1)
    # Rings are added in their own order, so the places decide only how many offsets there are.
    firsts = np.full(target_row.size, row.size - 1)
    np.minimum.at(firsts, targets, sources)
    own, from_firsts = (np.unique(sources - places[targets]) for places in (np.arange(target_row.size), firsts))
    places, offsets = (np.arange(target_row.size), own) if len(own) <= len(from_firsts) else (firsts, from_firsts)
    return (places, offsets) if len(offsets) <= MOST_TAP_ROWS else None
