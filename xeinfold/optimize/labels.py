"""What the labels along one axis say."""

from __future__ import annotations

import numpy as np

from .. import ir, reference
from ..arrays import Array
from ..ir import Expr


def labels_along(expr: Expr) -> Array | None:
    """The values of an expression of labels along one axis, or None for any other."""
    if len(expr.axes) != 1 or not all(variable.label for variable in ir.variables(expr)):
        return None
    return reference.evaluate(expr, tuple(expr.axes))


def is_ascending(values: Array) -> bool:
    return bool(np.all(values[:-1] <= values[1:]) and np.all(values[:1] == values[:1]))
