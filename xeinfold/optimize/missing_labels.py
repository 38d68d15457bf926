"""Sources with a missing label, which would leave the labels with no order for a window to slide along."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .. import ir
from ..arrays import NAT, Array
from ..catalog.bounds import Bounds
from ..ir import BOOL, I64, Expr, Variable
from ..stages import Stage
from . import intervals
from .derived import Derived


def are_missing(values: Array) -> Array:
    missing: Array = values == NAT if values.dtype == I64 else values != values
    return missing


def _filled(labels: Variable) -> tuple[Variable, Variable] | None:
    """The labels with each gap filled from before it, which keeps them sorted if they are, and where they had none."""
    present = ~are_missing(labels.values)
    if present.all() or not present.any():
        return None
    places = np.maximum.accumulate(np.where(present, np.arange(len(present)), present.argmax()))
    return Variable(labels.values[places], labels.dims, labels.dtype, True), Variable(present, labels.dims, BOOL, True)


def _refuses_missing(mask: Expr, labels: Variable) -> bool:
    known: dict[Expr, Bounds] = {
        v: Bounds(np.fmin.reduce(v.values, axis=None), np.fmax.reduce(v.values, axis=None), v.dtype.kind == "f")
        for v in ir.variables(mask)
    }
    gap = labels.values[are_missing(labels.values).argmax()]
    return not intervals.bounds(mask, known | {labels: Bounds(gap, gap, labels.dtype.kind == "f")}).high


def without_missing(stage: Stage, labels: Variable, derived: Derived) -> tuple[Stage, Variable]:
    """The stage with other labels in place of those that are missing, and a mask that still refuses their sources."""
    if (found := derived(_filled, labels)) is None or not _refuses_missing(stage.mask, labels):
        return stage, labels
    filled, present = found
    new: dict[Expr, Expr] = {labels: filled}
    if labels.dtype == I64:  # Times are tested one by one, which would hide that the mask is a window.
        new[ir.call("equal", labels, ir.Constant(NAT, I64))] = ir.FALSE
    stage = ir.map_exprs(stage, ir.substitution(new))
    return replace(stage, mask=ir.all_of([stage.mask, present])), filled
