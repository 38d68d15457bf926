"""From a fold to the stage that computes it."""

from __future__ import annotations

from .. import ir
from ..catalog.aggregates import Tallies, aggregate_of
from ..ir import Fold
from ..stages import Result, Stage, reads_labels_only


def lower(fold: Fold) -> Stage:
    """Conditions on labels alone become the stage's mask, which can skip tiles. Each tally tests the others."""
    aggregate = aggregate_of(fold)
    conditions = ir.conjuncts(fold.mask, aggregate.where)
    on_labels = [condition for condition in conditions if reads_labels_only(condition)]
    tallies = Tallies(fold, [condition for condition in conditions if condition not in on_labels])
    formula = ir.cast(aggregate.from_tallies(tallies), aggregate.dtype)
    result = Result(formula, 0 if aggregate.new_axis is None else aggregate.new_axis.size)
    mask = ir.all_of(on_labels)
    return Stage(tuple(tallies.listed), (result,), fold.sources, fold.outputs, fold.targets, mask, fold.grouping)
