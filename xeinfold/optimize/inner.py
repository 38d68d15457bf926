"""Inner folds that are not fused become stages of their own."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .. import ir
from ..ir import BOOL, Expr, Fold, Pipeline, Variable, call
from ..stages import Produced, Result, Tally, Total, lower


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
        stage = lower(Fold(aggregate, node.over, outputs))
        if node.kind == "sum" and node.dtype.kind == "f" and node.skipna and 0 not in ir.shape_of(node.over):
            some = Total("nonzero", (len(stage.tallies),), BOOL)
            result = Result(call("where", some, stage.results[0].expr, nothing))
            stage = replace(stage, tallies=(*stage.tallies, Tally("count", (ir.present(body),))), results=(result,))
        return Variable(Produced(stage), outputs, node.dtype)

    return ir.rewritten(fold, rule, ir.PIPELINES)
