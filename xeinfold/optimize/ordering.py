"""Putting sources and targets in another order than they are stored in."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from .. import ir
from ..arrays import Array
from ..ir import F64, Axis, Expr, Variable
from ..ramp import Ramp
from ..rounding import WORTH_ORDERING
from ..shuffling import are_compact
from ..stages import Order, Reversal, Stage, Taken, is_reversal, taken
from .derived import Derived
from .extents import extents
from .kd_order import kd_order
from .labels import direction_of
from .missing_labels import are_missing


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


def within_chunks(order: Order, chunks: tuple[int, ...]) -> Order:
    """As near to `order` as can be if each position stays in its chunk, unless they must leave them."""
    places = order.stored_at
    if not chunks or order.leaves_chunks(chunks):
        return Order(places)
    return Order(places[np.argsort(np.repeat(np.arange(len(chunks)), chunks)[places], kind="stable")])


def _in_units(labels: Variable, extent: float | None) -> Array:
    """The labels in units of the mask's extent along them, or else of their own spread."""
    values = np.where(are_missing(labels.values), np.nan, labels.values.astype(F64))
    if extent is None and (distinct := np.unique(values[np.isfinite(values)])).size:
        extent = float(distinct[3 * len(distinct) // 4]) - float(distinct[len(distinct) // 4])
    with np.errstate(over="ignore", invalid="ignore"):
        return values / (extent or 1)


def _order_of_points(labels: tuple[Variable, ...], units: tuple[float | None, ...]) -> Order | None:
    order = kd_order([_in_units(*each) for each in zip(labels, units, strict=True)])
    return None if order is None else Order(order)


def _units(stage: Stage, axis: Axis, labels: Sequence[Variable], derived: Derived) -> dict[Variable, float | None]:
    """The labels that place the points along `axis`, each with the mask's extent along it if all have one."""
    if len([v for v in ir.variables(stage.mask) if v.dims == (axis,)]) == 1:
        return dict.fromkeys(labels, 1.0)
    found = derived(extents, stage.mask, stage.sources, stage.targets)
    related = {v: extent for v, extent in found.items() if v.dims == (axis,) and (extent or v in labels)}
    return related if related and all(related.values()) else dict.fromkeys(related or labels)


def _for_chunks(order: Order, labels: tuple[Variable, ...], chunks: tuple[int, ...]) -> Order:
    return Order(order.stored_at, True) if any(are_compact(v.values, chunks) for v in labels) else order


def _close_labels(stage: Stage, derived: Derived) -> list[Variable]:
    """The labels that must be equal or close, if the mask relates the sides in no other way, as by their order."""
    relations = [m for m in ir.conjuncts(stage.mask) if m.axes & stage.targets and not m.axes.isdisjoint(stage.sources)]
    labels = [variable for variable in ir.variables(*relations) if variable.dims]
    if len(stage.sources) > 1 or all(derived(direction_of, variable) for variable in labels):
        return []
    if all(mask.op == "equal" for mask in relations):
        return labels
    if any(t.kind in ("min", "max", "min_by", "max_by") and t.operands[0].axes & stage.targets for t in stage.tallies):
        return []  # A search for neighbours has a tree of its own.
    found = derived(extents, stage.mask, stage.sources, stage.targets)
    return labels if all(found.get(variable) for variable in labels) else []


def neighbours_together(
    stage: Stage, chunks: Mapping[Axis, Sequence[int]], derived: Derived
) -> tuple[Stage, dict[Axis, Order]]:
    """Put scattered points in an order that keeps neighbours together, so that most cells are out of a tile's reach.

    Also returns the orders that the targets were put in.
    """
    labels = ir.variables(*(mask for mask in ir.conjuncts(stage.mask) if mask.op == "reach"))
    labels, orders = labels or _close_labels(stage, derived), dict[Axis, Order]()
    given, found = stage, dict[Hashable, Order | None]()
    for axis in (*stage.sources, *(axis for axis in stage.outputs if axis in stage.targets)):
        along = [v for v in labels if v.dims == (axis,) and axis.size > WORTH_ORDERING]
        if all(derived(direction_of, v) for v in along):
            continue
        units = _units(given, axis, along, derived)
        # Targets are mostly the sources themselves.
        if (key := tuple((id(v.data), unit) for v, unit in units.items())) not in found:
            found[key] = derived(_order_of_points, tuple(units), tuple(units.values()))
        if (order := found[key]) is None:
            continue
        order = derived(_for_chunks, order, tuple(units), tuple(chunks.get(axis, ())))
        if axis in stage.targets:
            # The order of the targets changes no bit, so it may depend on the chunks: each target stays in its own.
            orders[axis] = order = derived(within_chunks, order, tuple(chunks.get(axis, ())))
            stage = replace(stage, scattered_targets=True)
        stage = reordered(stage, axis, order, derived)
        stage = replace(stage, order=order) if stage.sources == (axis,) else stage
    return stage, orders
