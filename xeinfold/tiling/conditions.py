"""Conditions on stored arrays, by which a plan may skip cells as it does by the mask. That changes no bit."""

from __future__ import annotations

import numpy as np

from .. import ir
from ..arrays import Array
from ..ir import Data, Expr, Pipeline, Variable
from ..ramp import Ramp
from ..stages import Taken, taken
from .program import Program, Sizes, volume

_PAIRS_A_VALUE = 16  # With fewer pairs for each of its values, bounding an array costs more than it can save.


def in_memory(variable: Variable) -> Array | Ramp | None:
    """Its values as the kernel reads them, if they are at hand."""
    found = _at_hand(variable.data)
    return np.asarray(found, variable.dtype) if isinstance(found, np.ndarray) else found


def _at_hand(data: Data) -> Array | Ramp | None:
    if isinstance(data, Taken):
        stored = _at_hand(data.data)
        return None if stored is None else np.asarray(taken(np.asarray(stored), data.axis, data.order))
    return data if isinstance(data, np.ndarray | Ramp) else None


def obstacle(condition: Expr, program: Program, sizes: Sizes, labels: ir.Labels) -> str | None:
    """Why `condition` cannot be planned, even if all that it reads is in memory."""
    if ir.contains(condition, Pipeline):
        return "it has an inner fold"
    if ir.contains(condition, ir.Bin):
        return "it has bins"
    for variable in ir.variables(condition):
        # Columns share the test of a pair, so they do not make it worth planning an array that has both sides.
        has_both_sides = not variable.axes.isdisjoint(program.lanes) and not variable.axes.isdisjoint(program.sources)
        outputs = [axis for axis in program.outputs if not (has_both_sides and axis in program.columns)]
        if program.grouping is not None:  # Groups divide the pairs, and add none.
            outputs.remove(program.grouping.axis)
        pairs = volume([*outputs, *program.sources], sizes)
        if variable not in labels and volume(variable.dims, sizes) * _PAIRS_A_VALUE > pairs:
            return "it reads an array that is about as large as the pairs"
    return None
