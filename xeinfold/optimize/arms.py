"""Describing what a mask along one dimension admits as arms: ranges of sources that move along with the target."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from .. import ir
from ..catalog.bounds import Bounds
from ..ir import F64, FALSE, I64, Axis, Constant, Expr, Variable, call, parameter
from ..ramp import Ramp
from ..rounding import LARGEST_EXPONENT, MOST_ARMS
from ..stages import Arm, Window
from . import intervals
from .decay import Linear, line_of
from .derived import Derived
from .labels import scalar_value
from .monotone import Directions, by_position, plain_conditions, refusals
from .offsets import admitted_offsets, depends_on_offset


@dataclass(frozen=True)
class _Case:
    """The pairs that meet `conditions`. On those, the logarithm of the decay is `line`."""

    conditions: tuple[Expr, ...]
    line: Linear | None


def _extent(expr: Expr) -> tuple[float, float]:
    """Bounds on an expression of labels, over all pairs."""
    known = dict[Expr, Bounds]()
    for variable in ir.variables(expr):
        ends = variable.data.ends if isinstance(variable.data, Ramp) else (variable.values.min(), variable.values.max())
        known[variable] = Bounds(*(variable.dtype.type(end) for end in ends))
    low, high, _ = intervals.bounds(expr, known)
    return float(low), float(high)


def _turns(exprs: tuple[Expr, ...], pair: frozenset[Axis]) -> list[tuple[tuple[Expr, ...], list[Expr]]]:
    """`exprs` without their `wrap`, for each whole number of periods that it can take off, and when it takes those."""
    wraps = [node for node in ir.walk(*exprs) if node.op == "wrap" and pair <= node.axes]
    if len({(_extent(wrap.args[0]), scalar_value(wrap.args[1])) for wrap in wraps}) != 1:
        return [(exprs, [])]
    (d, _), period = wraps[0].args, scalar_value(wraps[0].args[1])
    if not period or len({wrap.args[0] for wrap in wraps}) > 1 or not math.isfinite(sum(ends := _extent(d))):
        return [(exprs, [])]
    first, last = (math.floor(end / period + 0.5) for end in ends)
    low = -(period // 2) if d.dtype == I64 else -period / 2
    turns = []
    for turn in range(first, last + 1)[: MOST_ARMS + 1]:
        rest = call("subtract", d, parameter(turn * period, d.dtype))
        within = [
            call("less_equal", parameter(low, d.dtype), rest),
            call("less", rest, parameter(low + period, d.dtype)),
        ]
        turns.append((ir.map_exprs(exprs, ir.substitution(dict.fromkeys(wraps, rest))), within))
    return turns if len(turns) <= MOST_ARMS else [(exprs, [])]


def _is_negative(x: Expr, pair: frozenset[Axis]) -> Expr:
    """Where it can be, a comparison of the labels themselves. That shows if the mask rules it out."""
    if (line := line_of(x, pair, {})) is None or line.intercept:
        return call("less", x, Constant(0, x.dtype))
    return call("less", *line.difference.args[:: 1 if line.slope > 0 else -1])


def _cases(conditions: tuple[Expr, ...], logarithm: Expr | None, pair: frozenset[Axis]) -> Iterator[_Case]:
    """Each pair belongs to one case, in which nothing wraps around and the decay has one rate."""
    for exprs, within in _turns((*conditions, *filter(None, [logarithm])), pair):
        if logarithm is None:
            yield _Case((*exprs, *within), None)
            continue
        *own, log = exprs
        sizes = [node for node in ir.walk(log) if node.op == "absolute" and pair <= node.axes][:1]
        for signs in itertools.product((1, -1), repeat=len(sizes)):
            sides = [_is_negative(size.args[0], pair) for size in sizes]
            sides = [call("less_equal", *side.args[::-1]) for side in sides] if signs == (1,) else sides
            yield _Case((*own, *within, *sides), line_of(log, pair, dict(zip(sizes, signs, strict=True))))


def _ranges(case: _Case, source: Axis, target: Axis, derived: Derived) -> list[Arm] | None:
    conditions = [by_position(condition, derived) for condition in case.conditions]
    along = {source, target}
    regular = [c for c in conditions if c.axes <= along and depends_on_offset([c], source, target)]
    offsets = admitted_offsets(ir.all_of(regular), source, target)
    if offsets is not None and (len(regular) == len(conditions) or not offsets):
        return [Arm((parameter(first, I64), parameter(end, I64))) for first, end in offsets]
    found = refusals(conditions, Directions(source, derived))
    return None if found is None else [Arm(None, *found)]


def find_window(
    conditions: tuple[Expr, ...],
    logarithm: Expr | None,
    source: Axis,
    target: Axis,
    derived: Derived,
    has_scores: bool = False,
) -> Window | None:
    """The window of the pairs that meet `conditions`, whose weights have that `logarithm`, if they form one.

    `has_scores` says that they have log-weights beside it.
    """
    pair, arms, differences = frozenset({source, target}), list[Arm](), set[Expr]()
    has_lead = False
    for case in _cases(tuple(plain_conditions(conditions)), logarithm, pair):
        if (logarithm is not None and case.line is None) or (found := _ranges(case, source, target, derived)) is None:
            return None
        if (line := case.line) is not None:
            differences.add(line.difference)
            has_lead |= line.intercept != 0
            largest = max(abs(end) for labels in line.difference.args for end in _extent(labels))
            if not abs(line.slope) * largest < LARGEST_EXPONENT:
                return None
            rate = line.slope if target in line.difference.args[0].axes else -line.slope
            found = [replace(arm, rate=parameter(rate, F64), lead=parameter(line.intercept, F64)) for arm in found]
        arms += found
    if not 0 < len(arms) <= MOST_ARMS or len(differences) > 1:
        return None
    lengths = [source.size if arm.offsets is None else np.diff([o.values for o in arm.offsets]).item() for arm in arms]
    span = Axis("window", "span", min(max(lengths), source.size))
    labels = [labels for d in differences for labels in sorted(d.args, key=lambda labels: source in labels.axes)]
    window = Window(target, tuple(arms), ir.positions(span), tuple(labels))
    # Which turns of a wrapped decay are listed depends on the targets, and that must not decide the bits.
    if logarithm is None or has_scores or has_lead or any(node.op == "wrap" for node in ir.walk(logarithm)):
        return window
    return _in_whole_steps(window) if all(own.dtype == I64 for own in labels) else window


def _in_whole_steps(window: Window) -> Window:
    """Labels that count the sources' even steps, if the targets lie on those, make the decay repeat soonest."""
    targets, sources = window.decaying_labels
    as_they_are = replace(window, label_step=parameter(1, F64))
    if not (isinstance(targets, Variable) and isinstance(sources, Variable) and isinstance(sources.data, Ramp)):
        return as_they_are
    step = abs(int(sources.data.step))
    first_targets = targets.data.at(np.arange(2)) if isinstance(targets.data, Ramp) else targets.values
    if not 1 < step < 2**53 or np.any(first_targets % step != sources.data.start % step):
        return as_they_are

    def counted(labels: Variable) -> Variable:
        if isinstance(ramp := labels.data, Ramp):
            return Variable(Ramp(ramp.start // step, ramp.step // step, ramp.size, I64), labels.dims, I64, label=True)
        return Variable(labels.values // step, labels.dims, I64, label=True)

    return replace(window, decaying_labels=(counted(targets), counted(sources)), label_step=parameter(step, F64))


def starts_at_first_source(window: Window) -> bool:
    (arm, *others) = window.arms
    if others or arm.offsets is None:
        return not others and arm.too_early == FALSE
    return int(arm.offsets[0].values) <= 1 - window.target.size
