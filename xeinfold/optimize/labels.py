"""What the labels along one axis say."""

from __future__ import annotations

import numpy as np

from .. import ir, reference
from ..arrays import Array
from ..ir import Expr, Variable
from ..ramp import Ramp
from ..stages import reads_labels_only


def labels_along(expr: Expr) -> Array | None:
    """The values of an expression of labels along one axis, or None for any other."""
    if len(expr.axes) != 1 or not all(variable.label for variable in ir.variables(expr)):
        return None
    return reference.evaluate(expr, tuple(expr.axes))


def is_ascending(values: Array) -> bool:
    return bool(np.all(values[:-1] <= values[1:]) and np.all(values[:1] == values[:1]))


def scalar_value(expr: Expr) -> float | None:
    """The value of an expression that is one number, known at the call."""
    if expr.axes or not reads_labels_only(expr):
        return None
    number: float = (expr.values if isinstance(expr, Variable) else reference.evaluate(expr, ())).item()
    return number


def direction_of(labels: Variable) -> int | None:
    """1 for labels along one axis that never fall, and −1 for those that never rise. None for any others."""
    if isinstance(labels.data, Ramp):
        return 1 if labels.data.step > 0 else -1
    if not labels.label or len(labels.dims) != 1 or not labels.values.size:
        return None
    values = labels.values
    first, last = values[0].item(), values[-1].item()
    limit = 2**126 if values.dtype.kind == "f" else 2**62
    if not (abs(first) < limit and abs(last) < limit):  # Differences could overflow, or be NaN.
        return None
    direction = 1 if first <= last else -1
    return direction if is_ascending(values[::direction]) else None


def is_strictly_sorted(labels: Variable) -> bool:
    """Whether sorted labels are also distinct."""
    return isinstance(labels.data, Ramp) or bool(np.all(labels.values[1:] != labels.values[:-1]))
