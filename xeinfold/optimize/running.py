"""Finding running folds: those in which each target takes the sources of the target before it, and some more."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .. import ir
from ..ir import I64, TRUE, Axis, Expr, Variable
from ..stages import Order, Stage
from .derived import Derived
from .labels import is_ascending, labels_along
from .ordering import reordered


def _prefixes(comparison: Expr, source: Axis, target: Axis) -> tuple[Variable, dict[Axis, Order]] | None:
    """For each target, how many sources `comparison` admits, once both axes are sorted by their labels.

    Also returns the order of each axis that needed sorting. None if a side is not labels of one axis, or has NaN.
    """
    sides = {side.axes: labels_along(side) for side in comparison.args}
    sources, targets = sides.get(frozenset({source})), sides.get(frozenset({target}))
    if sources is None or targets is None or np.any(sources != sources) or np.any(targets != targets):
        return None
    if source in comparison.args[1].axes:  # A suffix is a prefix of the opposite order.
        sources, targets = (-labels if labels.dtype.kind == "f" else ~labels for labels in (sources, targets))
    orders = {a: np.argsort(x, kind="stable") for a, x in ((source, sources), (target, targets)) if not is_ascending(x)}
    sources, targets = sources[orders.get(source, ...)], targets[orders.get(target, ...)]
    stops = np.searchsorted(sources, targets, side="left" if comparison.op == "less" else "right")
    variable = Variable(stops.astype(I64, copy=False), (target,), I64, label=True)
    return variable, {axis: Order(order) for axis, order in orders.items()}


def as_running(stage: Stage, derived: Derived) -> tuple[Stage, dict[Axis, Order]] | None:
    """The stage as a running fold, or None if it is not one.

    It is one if the target is read only by one comparison with the source, such as `source <= target`. Each target then
    takes a prefix of the sorted sources. Also returns the order that the targets were put in.
    """
    masks = ir.conjuncts(stage.mask)
    pairwise = [mask for mask in masks if mask.axes & stage.targets]
    if len(stage.sources) != 1 or len(stage.targets) != 1 or len(pairwise) != 1 or stage.grouping is not None:
        return None
    (source,), (target,), (comparison,) = stage.sources, stage.targets, pairwise
    if comparison.op not in ("less", "less_equal") or target in ir.axes_of(ir.exprs_in(stage.tallies)):
        return None
    if (prefixes := derived(_prefixes, comparison, source, target)) is None:
        return None
    stops, orders = prefixes
    rest = tuple(mask for mask in masks if mask is not comparison)
    stage = replace(stage, mask=TRUE, tallies=tuple(replace(t, conditions=rest + t.conditions) for t in stage.tallies))
    for axis, order in orders.items():
        stage = reordered(stage, axis, order, derived)
    return replace(stage, stops=stops), {axis: order for axis, order in orders.items() if axis == target}
