"""The normal form: rules that bring folds which are equal as formulas to one shape, before a strategy is chosen."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .. import ir
from ..arrays import Array
from ..catalog.aggregates import LogSumExp, Mean, Normalized, Sum, WeightedSum
from ..ir import BOOL, Constant, Expr, Fold, Variable
from .factors import matrix_lanes, plain_factors


def is_exactly(expr: Expr, value: float) -> bool:
    number = ir.uncast(expr)
    if isinstance(number, Constant):
        return number.value == value
    return isinstance(number, Variable) and number.label and not number.dims and bool(number.values == value)


def _choice(expr: Expr, absent: float) -> tuple[Expr, Expr] | None:
    """A condition outside which `expr` is `absent`, and what it is inside."""
    if absent == 0 and ir.uncast(expr).dtype == BOOL:
        return ir.uncast(expr), Constant(1, expr.dtype)
    if expr.op == "where":
        condition, yes, no = expr.args
        if is_exactly(no, absent):
            return condition, yes
        if is_exactly(yes, absent):
            return ir.negation(condition), no
    return None


def _conditions_apart(term: Expr, absent: float, fold: Fold) -> tuple[list[Expr], Expr]:
    """The conditions outside which a product is 0, or a score is −inf, and what is left of it inside them.

    One factor of 0 decides a product only with `skipna`, since 0 × NaN is NaN. Likewise for an addend of −inf.
    """
    spine = ("cast", "multiply", "divide", "negative") if absent == 0 else ("cast", "add")
    conditions: list[Expr] = []

    def inside(node: Expr) -> Expr | None:
        choice = _choice(node, absent)
        if choice is None or node.dtype.kind != "f":
            return None
        condition, kept = choice
        # A mask that reads a column would keep the columns from sharing weights. A plain factor may as well stay one.
        if condition.axes & fold.targets or (kept.op in spine and condition.axes <= set(fold.sources)):
            conditions.append(condition)
            return kept
        return None

    def reached(node: Expr) -> list[int]:
        """The arguments that leave `node` absent if they are."""
        if node.dtype.kind != "f" or node.op not in (spine if fold.aggregate.skipna else ("cast",)):
            return []
        return [0] if node.op == "divide" else list(range(len(node.args)))

    while True:
        found, spine_nodes = len(conditions), {term}
        nodes = ir.children_first(term, stop=lambda node: not reached(node))
        for node in reversed(nodes):
            spine_nodes.update(node.args[at] for at in reached(node) if node in spine_nodes)
        done: dict[Expr, Expr] = {}
        for node in filter(spine_nodes.__contains__, nodes):
            args = tuple(done[arg] if at in reached(node) else arg for at, arg in enumerate(node.args))
            done[node] = inside(node) or _without_ones(node.with_args(args))
        term = done[term]
        if len(conditions) == found:
            return conditions, term


def _without_ones(node: Expr) -> Expr:
    rest = [arg for arg in node.args if arg != Constant(1, node.dtype)] if node.op == "multiply" else []
    return rest[0] if len(rest) == 1 else node


def mask_from_choices(fold: Fold) -> Fold:
    """Σ where(m, x, 0) = Σ m·x = Σ x over the pairs where m. Likewise for a weight, and for a score of −inf."""
    aggregate, masks = fold.aggregate, list[Expr]()

    def rest(term: Expr, absent: float) -> Expr:
        conditions, kept = _conditions_apart(term, absent, fold)
        masks.extend(conditions)
        return kept

    def rest_of_weight(weight: Expr | None) -> Expr | None:
        kept = weight and rest(weight, 0)
        return None if isinstance(kept, Constant) and kept.value == 1 else kept

    if isinstance(aggregate, WeightedSum):
        aggregate = replace(aggregate, weight=rest_of_weight(aggregate.weight))
    elif isinstance(aggregate, Sum | LogSumExp):
        aggregate = replace(aggregate, value=rest(aggregate.value, 0 if isinstance(aggregate, Sum) else -math.inf))
    elif isinstance(aggregate, Normalized):
        weight = rest_of_weight(aggregate.weight)
        aggregate = replace(
            aggregate, weight=weight, log_weight=aggregate.log_weight and rest(aggregate.log_weight, -math.inf)
        )
    return replace(fold, aggregate=aggregate, mask=ir.all_of([fold.mask, *masks])) if masks else fold


def targets_from_mask(fold: Fold) -> Fold:
    """A renamed dimension is a twin in all but name: the mask relates its one set of labels to the sources'."""
    if fold.targets or fold.grouping or fold.mask.axes.isdisjoint(fold.sources):
        return fold
    labels = ir.variables(*(c for c in ir.conjuncts(fold.mask) if not c.axes.isdisjoint(fold.sources)))
    twins = (axis for axis in fold.outputs if [v.dims for v in labels if axis in v.dims] == [(axis,)])
    return replace(fold, targets=frozenset(twins) - ir.axes_beside(fold.sources, ir.exprs_in(fold)))


def mean_within_reach(fold: Fold) -> Fold:
    """The mean of where(m, x, 0), as of a truncated taper, visits the pairs where m. The rest need only be counted."""
    mean = fold.aggregate
    if not isinstance(mean, Mean) or not mean.is_unweighted or not mean.skipna or mean.value.dtype.kind != "f":
        return fold
    if ir.conjuncts(fold.mask, mean.where) or fold.grouping or mean.min_count or mean.most_missing:
        return fold
    choice = mean.value.args if mean.value.op == "gate" else _choice(mean.value, 0)
    if choice is None or not choice[0].axes & fold.targets:
        return fold
    all_pairs = ir.parameter(ir.size_of(fold.sources), ir.F64)
    return replace(fold, aggregate=replace(mean, value=choice[1], all_pairs=all_pairs), mask=choice[0])


def mean_of_two_sides(fold: Fold) -> Fold:
    """A mean of a product is two matrix products, once each side tells by itself which pairs are missing."""
    mean = fold.aggregate
    if not isinstance(mean, Mean) or not mean.skipna or mean.value.dtype.kind != "f" or fold.grouping:
        return fold
    if mean.log_weight or mean.min_count or mean.most_missing:
        return fold
    factors = plain_factors(mean.value)
    lanes = fold.targets or matrix_lanes(factors, fold.outputs)
    weights = ir.chain("multiply", (factor for factor in factors if factor.axes & lanes))
    values = ir.chain("multiply", (factor for factor in factors if not factor.axes & lanes))
    if weights is None or values is None or values.axes.intersection(fold.outputs) <= weights.axes:
        return fold
    return replace(fold, aggregate=replace(mean, sides=(weights, values)))


def with_shared_labels(folds: Sequence[Fold]) -> tuple[Fold, ...]:
    """Equal arrays of labels become one, so that equal formulas of them are equal nodes.

    Single numbers stay apart: two that are equal by chance would make another kernel.
    """
    kinds: dict[object, dict[int, Array]] = {}
    for variable in ir.variables(*ir.exprs_in(tuple(folds))):
        if variable.label and isinstance(data := variable.data, np.ndarray) and data.size > 1:
            kinds.setdefault((data.shape, data.dtype, data.flat[:8].tobytes()), {})[id(data)] = data
    first: dict[int, Array] = {}
    for arrays in kinds.values():
        by_content: dict[bytes, Array] = {}
        for key, data in arrays.items() if len(arrays) > 1 else ():
            if (same := by_content.setdefault(data.tobytes(), data)) is not data:
                first[key] = same

    def rule(node: Expr) -> Expr:
        if isinstance(node, Variable) and node.label and id(node.data) in first:
            return Variable(first[id(node.data)], node.dims, node.dtype, label=True)
        return node

    return ir.map_exprs(tuple(folds), ir.transformer(rule)) if first else tuple(folds)
