"""Equations on stages that change which pairs there are to visit. They read labels and the global shape alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar
from typing import cast as typed

import numpy as np

from .. import ir, reference
from ..ir import BOOL, F32, F64, I64, TRUE, Axis, Expr, Fold, Grouping, Pipeline, Variable, call, cast
from ..stages import Order, Produced, Result, Stage, Taken, Tally, Total, lower

_WORTH_ORDERING = 128  # points
_WORTH_GROUPING = 1000  # sources
_CURVE_BITS = 13  # a coordinate


Made = TypeVar("Made")


class Derived:
    """What one call derives from its labels. Each thing is made once, so stages that need it stay alike."""

    def __init__(self) -> None:
        self._made: dict[Hashable, object] = {}

    def __call__(self, make: Callable[..., Made], *args: Hashable) -> Made:
        if (key := (make, *args)) not in self._made:
            self._made[key] = make(*args)
        return typed(Made, self._made[key])


def staged(fold: Fold) -> Fold:
    """Give each unfused pipeline's producer a stage of its own."""

    def rule(node: Expr) -> Expr:
        if not isinstance(node, Pipeline) or node.fused:
            return node
        body = node.args[0]
        outputs = tuple(dict.fromkeys(axis for v in ir.variables(body) for axis in v.dims if axis in node.axes))
        nothing = ir.Constant(np.nan if node.dtype.kind == "f" else 0, node.dtype)
        spoiled = nothing if node.dtype.kind == "f" and not node.skipna else None
        aggregate = ir.Aggregate(node.kind, body, node.dtype, node.skipna, fill=nothing, missing=spoiled)
        stage = lower(Fold((aggregate,), node.over, outputs))
        if node.kind == "sum" and node.dtype.kind == "f" and node.skipna and 0 not in ir.shape_of(node.over):
            some = Total("nonzero", (len(stage.tallies),), BOOL)
            result = Result(call("where", some, stage.results[0].expr, nothing))
            stage = replace(stage, tallies=(*stage.tallies, Tally("count", (ir.present(body),))), results=(result,))
        return Variable(Produced(stage), outputs, node.dtype)

    return ir.rewritten(fold, rule, ir.PIPELINES)


def distributed(tally: Tally) -> Tally:
    """List the factors of a sum's products one by one. A product is a weight just if each factor is."""
    if tally.kind not in ("real", "count"):
        return tally
    conditions = []
    for condition in tally.conditions:
        is_weight = condition.op == "weighs"
        conditions += [call("weighs", f) for f in ir.terms(condition.args[0], "multiply")] if is_weight else [condition]
    factors = tuple(factor for operand in tally.operands for factor in ir.terms(operand, "multiply"))
    return replace(tally, conditions=tuple(dict.fromkeys(conditions)), operands=factors)


def _components(exprs: list[Expr], axes: frozenset[Axis]) -> list[frozenset[Axis]]:
    """Sets of `axes` such that no expression spans two."""
    found: list[frozenset[Axis]] = []
    for expr in exprs:
        joined = [part for part in found if part & expr.axes]
        found = [part for part in found if part not in joined] + [(expr.axes & axes).union(*joined)]
    return found


def _sums_in_two_steps(stage: Stage, tallies: Sequence[Tally]) -> bool:
    """Whether each tally can be taken of partial results, with its factors that read targets applied later."""
    if stage.grouping or any(node.op == "total_variance" for node in ir.walk(*ir.exprs_in(stage.results))):
        return False
    return all(
        tally.operands[0].dtype.kind == "f" and tally.operands[0].axes.isdisjoint(stage.targets)
        if tally.kind in ("min", "max")
        else tally.kind in ("count", "real") and tally.score is None
        for tally in tallies
    )


def _pairwise(stage: Stage, tallies: Sequence[Tally]) -> list[Expr]:
    return [e for e in (*ir.conjuncts(stage.mask), *ir.exprs_in(tuple(tallies))) if e.axes & stage.targets]


def _in_two_steps(
    stage: Stage, tallies: Sequence[Tally], later: Collection[Expr], early: Stage, sources: tuple[Axis, ...]
) -> Stage:
    """The stage as a fold, over `sources`, of partial results. `early` has the axes of the stage that makes those."""
    # Counts pass through floats, which must hold them exactly.
    exact = math.prod(ir.shape_of(stage.sources)) <= 2**24 or all(tally.kind != "count" for tally in tallies)
    dtype = np.result_type(F32 if exact else F64, *(tally.dtype for tally in tallies))
    masks = ir.conjuncts(stage.mask)

    def keep(exprs: Sequence[Expr], late: bool) -> tuple[Expr, ...]:
        return tuple(expr for expr in exprs if (expr in later) == late)

    def partial(number: int) -> Result:
        value: Expr = Total("value", (number,), dtype)
        if tallies[number].kind in ("min", "max"):
            value = call("where", Total("seen", (number,), BOOL), value, ir.Constant(np.nan, dtype))
        return Result(value)

    early = replace(
        early,
        scattered_targets=stage.scattered_targets,
        tallies=tuple(
            replace(t, conditions=keep(t.conditions, False), operands=keep(t.operands, False)) for t in tallies
        ),
        results=tuple(map(partial, range(len(tallies)))),
        mask=ir.all_of(keep(masks, False)),
    )
    if early.grouping:  # The stream kernel tests a whole term for NaN, not factor by factor.
        early = replace(early, tallies=tuple(_joined(tally) for tally in early.tallies))
    early = separated(early)
    late = tuple(
        replace(
            tally,
            kind="real" if tally.kind == "count" else tally.kind,
            conditions=keep(tally.conditions, True),
            operands=(
                *(cast(f, dtype) for f in keep(tally.operands, True)),
                Variable(Produced(early, n), early.outputs, dtype),
            ),
            skip_nan=False,
            dtype=dtype,
        )
        for n, tally in enumerate(tallies)
    )
    return replace(stage, tallies=late, sources=sources, mask=ir.all_of(keep(masks, True)), order=None)


def _joined(tally: Tally) -> Tally:
    product = ir.chain("multiply", tally.operands) if tally.skip_nan else None
    return replace(tally, skip_nan=False) if product is None else replace(tally, operands=(product,))


def _with_sources_for_targets(stage: Stage, targets: Collection[Axis], sources: tuple[Axis, ...]) -> tuple[Axis, ...]:
    return tuple(dict.fromkeys(new for axis in stage.outputs for new in (sources if axis in targets else (axis,))))


def separated(stage: Stage) -> Stage:
    """Σᵢⱼ a(i′, i)·b(j′, j)·x(i, j) = Σⱼ b(j′, j) Σᵢ a(i′, i)·x(i, j): a pass for each factor. Extremes too."""
    if len(stage.sources) < 2 or len(stage.targets) < 2:
        return stage
    tallies = [distributed(tally) for tally in stage.tallies]
    pairwise = _pairwise(stage, tallies)
    parts = _components(pairwise, stage.targets | set(stage.sources))
    if len(parts) < 2 or not _sums_in_two_steps(stage, tallies) or not all(part - stage.targets for part in parts):
        return stage
    last = max(parts, key=lambda part: max(stage.sources.index(axis) for axis in part - stage.targets))
    sources = tuple(axis for axis in stage.sources if axis in last)
    others = tuple(axis for axis in stage.sources if axis not in last)
    early = Stage((), (), others, _with_sources_for_targets(stage, last, sources), stage.targets - last)
    late = _in_two_steps(stage, tallies, [e for e in pairwise if e.axes & last], early, sources)
    return replace(late, targets=stage.targets & last)


def _grouped_by(labels: Variable) -> tuple[Grouping, Variable]:
    """The sources grouped by their labels, and the label of each group."""
    distinct, codes = np.unique(labels.data, return_inverse=True)
    groups = Axis(labels.dims[0].name, "label", len(distinct))
    grouping = Grouping(groups, Variable(codes.astype(I64), labels.dims, I64, label=True))
    return grouping, Variable(distinct, (groups,), labels.dtype, label=True)


def by_label(stage: Stage, derived: Derived) -> Stage:
    """Σⱼ w(i, label(j))·x(j) = Σₗ w(i, l) Σ x(j) over the j labelled l: where labels repeat, as days of the year do."""
    if len(stage.sources) > 1 or not stage.targets or stage.sources[0].size < _WORTH_GROUPING:
        return stage
    (source,), tallies = stage.sources, [distributed(tally) for tally in stage.tallies]
    pairwise = _pairwise(stage, tallies)
    labels = [variable for variable in ir.variables(*pairwise) if source in variable.dims]
    if len(labels) != 1 or not labels[0].label or labels[0].dims != (source,) or is_ascending(labels[0].data):
        return stage
    grouping, grouped = derived(_grouped_by, labels[0])
    if (groups := grouping.axis).size * 2 > source.size or not _sums_in_two_steps(stage, tallies):
        return stage
    early = Stage(
        (),
        (),
        stage.sources,
        _with_sources_for_targets(stage, stage.targets, (groups,)),
        frozenset(),
        grouping=grouping,
    )
    late = _in_two_steps(stage, tallies, pairwise, early, (groups,))
    return ir.rewritten(late, lambda node: grouped if node == labels[0] else node, ("variable",))


def _in_order(variable: Variable, axis: Axis, order: Order) -> Variable:
    place = variable.dims.index(axis)
    data = (taken if variable.label else Taken)(variable.data, place, order.stored_at)
    return Variable(data, variable.dims, variable.dtype, variable.label)


def reordered(stage: Stage, axis: Axis, order: Order, derived: Derived) -> Stage:
    def rule(node: Expr) -> Expr:
        return derived(_in_order, node, axis, order) if isinstance(node, Variable) and axis in node.dims else node

    return ir.rewritten(stage, rule, ("variable",))


def taken(array: Any, axis: int, order: Any) -> Any:
    """`order` may have several dimensions, which replace `axis`."""
    flat = order.ravel()
    is_reversal = len(flat) == array.shape[axis] and np.array_equal(flat, np.arange(len(flat))[::-1])
    picked = array[(*[slice(None)] * axis, slice(None, None, -1) if is_reversal else flat)]
    return picked.reshape((*array.shape[:axis], *order.shape, *array.shape[axis + 1 :]))


def labels_along(expr: Expr) -> Any:
    """The values of an expression of labels along one axis, or None for any other."""
    if len(expr.axes) != 1 or not all(variable.label for variable in ir.variables(expr)):
        return None
    return reference.evaluate(expr, tuple(expr.axes))


def is_ascending(values: Any) -> bool:
    return bool(np.all(values[:-1] <= values[1:]) and np.all(values[:1] == values[:1]))


def _prefixes(comparison: Expr, source: Axis, target: Axis) -> tuple[Variable, dict[Axis, Order]] | None:
    """Where each target's sources end, once both are in the orders that are also returned."""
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
    """Where the mask alone reads the target, and orders it against the source, each target takes a prefix.

    Also returns the order that the targets were put in.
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


def _curve_order(coordinates: list[Any]) -> Any:
    """An order along a Z-shaped curve, or None if neighbours in the given order are near each other already."""
    cells, jumps = [], 0
    for values in coordinates[:3]:
        finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
        if finite.size and (span := float(finite.max()) - float(finite.min())) > 0 and math.isfinite(span):
            scaled = (values.astype(F64) - float(finite.min())) * ((2**_CURVE_BITS - 1) / span)
            cells.append(np.where(np.isfinite(scaled), scaled, 0).astype(I64))
            jumps += int(np.abs(np.diff(cells[-1][np.isfinite(scaled)])).sum())
    size = len(coordinates[0])
    if jumps * 32 <= size * 2**_CURVE_BITS:
        return None
    if len(coordinates) == 1:
        return np.argsort(coordinates[0], kind="stable")
    numbers = np.arange(2**_CURVE_BITS)
    spread: Any = sum((numbers >> bit & 1) << bit * len(cells) for bit in range(_CURVE_BITS))
    curve: Any = sum(spread[cell] << place for place, cell in enumerate(cells))
    bits = size.bit_length()
    # Positions in the low bits make keys unique, so the fastest sort gives one order.
    return np.sort(curve >> max(0, bits + _CURVE_BITS * len(cells) - 63) << bits | np.arange(size)) & (2**bits - 1)


def _neighbours_together(labels: tuple[Variable, ...], chunks: tuple[int, ...]) -> Order | None:
    """An order of the points with these labels, in which none leaves its chunk."""
    # A missing time has a placeholder's ticks, which are no jump.
    gaps = np.iinfo(I64).min
    order = _curve_order([np.where(v.data == gaps, np.nan, v.data) if v.dtype == I64 else v.data for v in labels])
    if order is not None and chunks:
        order = order[np.argsort(np.repeat(np.arange(len(chunks)), chunks)[order], kind="stable")]
    return None if order is None else Order(order)


def gathered(stage: Stage, chunks: Mapping[Axis, Sequence[int]], derived: Derived) -> tuple[Stage, dict[Axis, Order]]:
    """Put scattered points in an order that keeps neighbours together, so that most tiles are out of reach.

    Also returns the orders that the targets were put in.
    """
    labels = ir.variables(*(mask for mask in ir.conjuncts(stage.mask) if mask.op == "reach"))
    orders = {}
    for axis in (*stage.sources, *(axis for axis in stage.outputs if axis in stage.targets)):
        along = tuple(v for v in labels if v.dims == (axis,) and axis.size > _WORTH_ORDERING)
        # Targets decide no bits, so they can stay in their chunks.
        own_chunks = tuple(chunks.get(axis, ())) if axis in stage.targets else ()
        if along and (order := derived(_neighbours_together, along, own_chunks)) is not None:
            stage, orders[axis] = reordered(stage, axis, order, derived), order
            stage = replace(stage, order=order) if stage.sources == (axis,) else stage
            stage = replace(stage, scattered_targets=True) if axis in stage.targets else stage
    return stage, {axis: order for axis, order in orders.items() if axis in stage.targets}
