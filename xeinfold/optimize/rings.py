"""Distances between points that are evenly spaced around rings, as longitudes are around circles of latitude.

Turning both points about the axis keeps their distance, so it depends on the two rings and the offset along them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .. import ir, reference
from ..arrays import Array
from ..ir import F64, I64, Axis, Expr, Variable
from ..rounding import MOST_TAP_ROWS, RING_TOLERANCE

_BATCH = 2**15  # pairs of rings that are tested at once


class Ring(NamedTuple):
    """The cosines and the sines of the angles around a ring."""

    target_cos: Variable
    source_cos: Variable
    target_sin: Variable
    source_sin: Variable


def _root(square: Expr) -> Expr | None:
    return square.args[0] if square.op == "multiply" and square.args[0] == square.args[1] else None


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
    return Ring(*angles) if [angle.dims for angle in angles] == [(target,), (source,)] * 2 else None


def _is_even(ring: Ring) -> bool:
    target_cos, cos, target_sin, sin = (table.values for table in ring)
    if len(cos) < 2 or not (np.array_equal(cos, target_cos) and np.array_equal(sin, target_sin)):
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


def at_offsets(ring: Ring, offsets: Array) -> Callable[[Expr], Expr]:
    """A function that puts the target at the ring's first point, and a table of `offsets` in place of the sources."""
    tables: dict[Expr, Expr] = {v: ir.parameter(v.values[0], F64) for v in (ring.target_cos, ring.target_sin)}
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


def rows_in_reach(mask: Expr, ring: Ring, row: Axis, target_row: Axis) -> Array | None:
    """The offsets between rings at which the mask admits a pair. The nearest points of two rings have one angle."""
    (source,), (target,) = ring.source_cos.dims, ring.target_cos.dims
    around = [condition for condition in ir.conjuncts(mask) if condition.axes & {source, target}]
    if not around or not all(_is_a_cap(condition, source, target) for condition in around):
        return None
    if mask.axes != {source, target, row, target_row} or row.size != target_row.size:
        return None
    nearest = ir.substitution({table: ir.parameter(table.values[0], F64) for table in ring})(mask)
    labels, step = {v: v.values for v in ir.variables(nearest)}, max(1, _BATCH // row.size)
    offsets = np.zeros(0, I64)
    for first in range(0, row.size, step):
        rows = np.arange(first, min(first + step, row.size))
        batch = {v: x.take(rows, v.dims.index(target_row)) if target_row in v.dims else x for v, x in labels.items()}
        targets, sources = np.nonzero(reference.evaluate(nearest, (target_row, row), batch))
        offsets = np.union1d(offsets, sources - targets - first)
    return offsets if len(offsets) <= MOST_TAP_ROWS else None
