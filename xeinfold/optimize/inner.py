"""Inner folds that are not fused become stages of their own."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .. import ir
from ..catalog.aggregates import aggregate_named
from ..ir import BOOL, Expr, Fold, Pipeline, Variable, call
from ..stages import Produced, Result, Tally, Total
from .lowering import lower


def staged(fold: Fold) -> Fold:
    """Give each unfused pipeline's producer a stage of its own."""

    def rule(node: Expr) -> Expr:
        if not isinstance(node, Pipeline) or node.fused:
            return node
        body = node.args[0]
        outputs = tuple(dict.fromkeys(axis for v in ir.variables(body) for axis in v.dims if axis in node.axes))
        nan_wins = node.dtype.kind == "f" and not node.skipna
        aggregate = aggregate_named(node.kind).of_numbers(body, node.skipna, nan_wins)
        stage = lower(Fold(aggregate, node.over, outputs))
        if node.kind == "sum" and node.dtype.kind == "f" and node.skipna and 0 not in ir.shape_of(node.over):
            # Unlike the aggregate, an inner sum is NaN if it skips all of its terms.
            some = Total("nonzero", (len(stage.tallies),), BOOL)
            result = Result(call("where", some, stage.results[0].expr, ir.Constant(np.nan, node.dtype)))
            stage = replace(stage, tallies=(*stage.tallies, Tally("count", (ir.present(body),))), results=(result,))
        return Variable(Produced(stage), outputs, node.dtype)

    return ir.rewritten(fold, rule, ir.PIPELINES)
