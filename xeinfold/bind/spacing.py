"""Float labels that are evenly spaced but for their rounding, as 0.1 steps are."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from .. import ir
from ..arrays import DType
from ..ir import F64, I64, Expr, Variable, call, cast, parameter, uncast
from ..ramp import Ramp, as_ramp, stays_near
from .sphere import FILL

_OUTLYING = 64  # times the median size of labels, above which a label does not count towards their rounding


class Spacing(NamedTuple):
    start: float
    step: float


def _rounding_at(size: float, dtype: DType) -> float:
    """Of a difference of two labels of up to that size."""
    return 2 * float(np.finfo(dtype).eps) * size


def _largest_ordinary(variable: Variable) -> float:
    """The size of the largest label that is no fill value or stray one, which would make every window endless."""
    labels = variable.values
    largest = max(-float(labels.min(initial=0)), float(labels.max(initial=0)))
    if not largest < FILL:
        size = np.abs(labels.astype(variable.dtype, copy=False))
        largest = size.max(initial=0, where=size < FILL) or size.max(initial=0, where=np.isfinite(size))
    if labels.dtype.itemsize < 8 and largest:  # Only narrow floats round so much that one stray label would matter.
        size = np.abs(labels[(labels != 0) & (np.abs(labels) <= largest)])
        largest = size.max(where=size <= _OUTLYING * float(np.median(size)), initial=0)
    return float(largest)


def slack_of(expr: Expr) -> float:
    """How far from its true place rounding may have put a difference of these labels."""
    if not (isinstance(expr, Variable) and expr.label and expr.dtype.kind == "f"):
        return 0.0
    if isinstance(expr.data, Ramp):
        return _rounding_at(max(map(abs, expr.data.ends)), expr.dtype)
    return _rounding_at(_largest_ordinary(expr), expr.values.dtype)


def _simplest(number: float, tolerance: float) -> float:
    """A fraction with a small denominator that is within `tolerance` of `number`."""
    candidates = (float(Fraction(number).limit_denominator(10**digits)) for digits in range(18))
    return next((near for near in candidates if near and abs(near - number) <= tolerance), number)


def spacing_of(expr: Expr) -> Spacing | None:
    if not (isinstance(expr, Variable) and expr.label and len(expr.dims) == 1 and expr.dtype.kind == "f"):
        return None
    if isinstance(expr.data, Ramp):
        return Spacing(expr.data.start, expr.data.step)
    if (labels := expr.values).size < 2:
        return None
    # The shortest decimals that round to the ends are the likeliest true ones.
    first, last, steps = float(str(labels[0])), float(str(labels[-1])), labels.size - 1
    if not math.isfinite(last - first) or first == last:
        return None
    tolerance = _rounding_at(max(abs(first), abs(last)), labels.dtype)
    # A simple fraction, such as 1/12, stays the same as a record grows. The quotient of its ends would not.
    quotient = (last - first) / steps
    candidates = dict.fromkeys([_simplest(quotient, tolerance / steps), quotient])
    return next((Spacing(first, step) for step in candidates if stays_near(labels, first, step, tolerance)), None)


def _spaced(expr: Expr, spacing: Spacing | None) -> Expr:
    if spacing is None or not isinstance(expr, Variable) or isinstance(expr.data, Ramp):
        return expr
    return Variable(spacing.start + spacing.step * np.arange(expr.dims[0].size), expr.dims, F64, label=True)


def evened(expr: Expr) -> Expr:
    """The even labels in float64, if there are such; otherwise `expr`."""
    return _spaced(expr, spacing_of(expr))


def _places(target: Expr, source: Expr, spacing: Spacing) -> Variable | None:
    """The targets' positions among the sources' even steps, if they lie on those but for rounding."""
    labels = uncast(target)
    if not (isinstance(labels, Variable) and labels.label and len(labels.dims) == 1 and labels.dims[0].size):
        return None
    steps = (labels.values.astype(F64) - spacing.start) / spacing.step
    if not np.all(np.abs(steps) < 2**52):
        return None
    places, tolerance = np.rint(steps), max(slack_of(target), slack_of(source))
    if not np.all(np.abs(spacing.start + spacing.step * places - labels.values) <= tolerance):
        return None
    return Variable(as_ramp(places.astype(I64), I64) or places.astype(I64), labels.dims, I64, label=True)


def _times_step(places: Expr, source: Expr, step: float) -> Expr:
    (axis,) = source.axes
    offset = call("subtract", places, ir.positions(axis))
    return call("multiply", cast(offset, F64), parameter(step, F64))


def even_difference(target: Expr, source: Expr) -> Expr:
    """target − source, of the evened labels. Where both have one lattice, it depends on nothing but their offset."""
    are_same = isinstance(target, Variable) and isinstance(source, Variable) and target.data is source.data
    of_source = spacing_of(source)
    if of_source is not None and not are_same and (places := _places(target, source, of_source)) is not None:
        return _times_step(places, source, of_source.step)
    of_target = of_source if are_same else spacing_of(target)
    if of_source is None or of_target is None or of_source.step != of_target.step:
        # Evening these targets would gain nothing, and would make each depend on the others.
        return call("subtract", cast(target, F64), cast(_spaced(source, of_source), F64))
    step, shift = of_source.step, of_target.start - of_source.start
    whole_steps = round(shift / step) if abs(shift / step) < 2**52 else 0
    (axis,) = target.axes
    difference = _times_step(Variable(Ramp(whole_steps, 1, axis.size, I64), (axis,), I64, label=True), source, step)
    rest = shift - whole_steps * step
    is_on_the_same_lattice = not rest or abs(rest) <= max(slack_of(target), slack_of(source))
    return difference if is_on_the_same_lattice else call("add", difference, parameter(rest, F64))
