"""Putting sources and targets in another order than they are stored in."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from .. import ir
from ..arrays import Array
from ..ir import F64, I64, Axis, Expr, Variable
from ..ramp import Ramp
from ..rounding import CURVE_BITS, SCATTERED_JUMP, WORTH_ORDERING
from ..stages import Order, Reversal, Stage, Taken, is_reversal, taken
from .derived import Derived


def _in_order(variable: Variable, axis: Axis, order: Order | Reversal) -> Variable:
    place = variable.dims.index(axis)
    if isinstance(variable.data, Ramp) and is_reversal(order.stored_at):
        return Variable(variable.data.sliced(slice(None, None, -1)), variable.dims, variable.dtype, variable.label)
    data = (
        taken(variable.values, place, order.stored_at)
        if variable.label
        else Taken(variable.data, place, order.stored_at)
    )
    return Variable(data, variable.dims, variable.dtype, variable.label)


def reordered(stage: Stage, axis: Axis, order: Order | Reversal, derived: Derived) -> Stage:
    def rule(node: Expr) -> Expr:
        return derived(_in_order, node, axis, order) if isinstance(node, Variable) and axis in node.dims else node

    return ir.rewritten(stage, rule, ("variable",))


def within_chunks(order: Array, chunks: Sequence[int]) -> Array:
    """As near to `order` as can be, if no position may leave its chunk."""
    return order[np.argsort(np.repeat(np.arange(len(chunks)), chunks)[order], kind="stable")] if chunks else order


def _curve_order(coordinates: list[Array]) -> Array | None:
    """An order along a Z-shaped curve, or None if neighbours in the given order are near each other already."""
    cells, jumps = [], 0
    for values in coordinates[:3]:
        finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
        if finite.size and (span := float(finite.max()) - float(finite.min())) > 0 and math.isfinite(span):
            scaled = (values.astype(F64) - float(finite.min())) * ((2**CURVE_BITS - 1) / span)
            cells.append(np.where(np.isfinite(scaled), scaled, 0).astype(I64))
            jumps += int(np.abs(np.diff(cells[-1][np.isfinite(scaled)])).sum())
    size = len(coordinates[0])
    if jumps <= SCATTERED_JUMP * size * 2**CURVE_BITS:
        return None
    if len(coordinates) == 1:
        return np.argsort(coordinates[0], kind="stable")
    numbers = np.arange(2**CURVE_BITS)
    spread = np.sum([(numbers >> bit & 1) << bit * len(cells) for bit in range(CURVE_BITS)], axis=0)
    curve = functools.reduce(np.add, (spread[cell] << place for place, cell in enumerate(cells)))
    bits = size.bit_length()
    # With its position in the low bits each key is unique, so even an unstable sort, the fastest, has only one answer.
    return np.sort(curve >> max(0, bits + CURVE_BITS * len(cells) - 63) << bits | np.arange(size)) & (2**bits - 1)


def _order_of_points(labels: tuple[Variable, ...], chunks: tuple[int, ...]) -> Order | None:
    """An order of the points with these labels, in which none leaves its chunk."""
    # A missing time is stored as the least int64, which must not count as a jump between neighbours.
    gaps = np.iinfo(I64).min
    order = _curve_order([np.where(v.values == gaps, np.nan, v.values) if v.dtype == I64 else v.values for v in labels])
    return None if order is None else Order(within_chunks(order, chunks))


def _matched_labels(stage: Stage) -> list[Variable]:
    """The labels that must be equal, if the mask relates the sides in no other way, as by their order."""
    relations = [m for m in ir.conjuncts(stage.mask) if m.axes & stage.targets and not m.axes.isdisjoint(stage.sources)]
    if len(stage.sources) > 1 or any(mask.op != "equal" for mask in relations):
        return []
    return list(ir.variables(*relations))


def neighbours_together(
    stage: Stage, chunks: Mapping[Axis, Sequence[int]], derived: Derived
) -> tuple[Stage, dict[Axis, Order]]:
    """Put scattered points in an order that keeps neighbours together, so that most cells are out of a tile's reach.

    Also returns the orders that the targets were put in.
    """
    labels = ir.variables(*(mask for mask in ir.conjuncts(stage.mask) if mask.op == "reach"))
    labels, orders = labels or _matched_labels(stage), {}
    for axis in (*stage.sources, *(axis for axis in stage.outputs if axis in stage.targets)):
        along = tuple(v for v in labels if v.dims == (axis,) and axis.size > WORTH_ORDERING)
        # The order of the targets changes no bit, so it may depend on the chunks: each target stays in its own.
        own_chunks = tuple(chunks.get(axis, ())) if axis in stage.targets else ()
        is_regular = all(isinstance(v.data, Ramp) for v in along)
        if not is_regular and (order := derived(_order_of_points, along, own_chunks)) is not None:
            stage, orders[axis] = reordered(stage, axis, order, derived), order
            stage = replace(stage, order=order) if stage.sources == (axis,) else stage
            stage = replace(stage, scattered_targets=True) if axis in stage.targets else stage
    return stage, {axis: order for axis, order in orders.items() if axis in stage.targets}
