"""Expressions that depend only on offsets: how many positions the source lies after the target, along each dimension.

On evenly spaced labels most masks and weights do. They then need evaluating once for each offset, not for each pair.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from .. import ir, reference
from ..arrays import Array
from ..catalog.bounds import Bounds
from ..ir import F64, I64, Axis, Expr, Pipeline, Variable
from ..ramp import Ramp
from . import intervals
from .labels import scalar_value

_NEAR = 2**9  # Offsets up to this are tested one by one, and those beyond in ranges.
_PARTS = 64  # that an undecided range is split into
_MOST_RANGES = 2**16


def is_lookup(node: Pipeline) -> bool:
    """Whether an inner fold only picks an entry from a table of labels, as `xf.taps` does."""
    body = node.args[0]
    if body.op != "where" or not all(variable.label for variable in ir.variables(body)):
        return False
    picked = ir.axes_of(test.args[0] for test in ir.conjuncts(body.args[0]) if test.op == "is_at")
    return picked.issuperset(node.over)


def _drift(node: Expr, known: Mapping[Expr, float | None], pair: frozenset[Axis]) -> float | None:
    """How much `node` grows when target and source both move on one position. None if that is not one exact number."""
    if node.axes.isdisjoint(pair):
        return 0
    if isinstance(node, Variable):
        longest = max(axis.size for axis in pair)
        return node.data.step if isinstance(node.data, Ramp) and _can_be_extended(node.data, longest) else None
    drifts = [drift for arg in node.args if (drift := known[arg]) is not None]
    if len(drifts) < len(node.args) or (isinstance(node, Pipeline) and (any(drifts) or not is_lookup(node))):
        return None
    if not any(drifts) or (node.op in ir.COMPARISONS | {"subtract"} and drifts[0] == drifts[1]):
        return 0
    if node.dtype not in (I64, F64):  # Narrower types would round or overflow at some positions and not at others.
        return None
    if node.op == "cast":
        return drifts[0] if node.dtype == I64 or _fits_a_float(node.args[0]) else None
    if node.op == "negative":
        return -drifts[0]
    numbers = [scalar_value(arg) for arg in node.args]
    number = next((number for number in numbers if number is not None and number % 1 == 0), None)
    if node.op in ("add", "subtract") and (node.dtype == I64 or number is not None):
        return drifts[0] + (drifts[1] if node.op == "add" else -drifts[1])
    return sum(drifts) * number if node.op == "multiply" and node.dtype == I64 and number is not None else None


def _can_be_extended(ramp: Ramp, steps: int) -> bool:
    """Offsets are tested on labels up to so many `steps` beyond the ends, which must neither overflow nor round."""
    farthest = max(map(abs, ramp.ends)) + abs(ramp.step) * (steps - 1)
    if ramp.dtype.kind != "f":
        return ramp.dtype == I64 and farthest < 3 * 2**61
    unit = float(np.spacing(ramp.dtype.type(farthest)))
    return ramp.start % unit == 0 == ramp.step % unit


def _fits_a_float(expr: Expr) -> bool:
    return isinstance(expr, Variable) and isinstance(expr.data, Ramp) and max(map(abs, expr.data.ends)) < 2**52


def depends_on_offset(exprs: Iterable[Expr], source: Axis, target: Axis) -> bool:
    """Whether each of `exprs` keeps its exact value when `source` and `target` move on together."""
    known: dict[Expr, float | None] = {}
    pair = frozenset({source, target})
    for expr in exprs:
        for node in ir.children_first(expr, known, stop=lambda node: node.axes.isdisjoint(pair)):
            known[node] = _drift(node, known, pair)
        if known[expr] != 0:
            return False
    return True


def at_offsets(expr: Expr, targets: Mapping[Axis, Axis], offsets: Mapping[Axis, Array]) -> Expr:
    """`expr` with a table of `offsets` in place of each source axis, and without that source's axis in `targets`."""

    def rule(node: Expr) -> Expr:
        if not isinstance(node, Variable) or not isinstance(node.data, Ramp):
            return node
        if (axis := node.dims[0]) in offsets:
            return Variable(node.data.at(offsets[axis]), node.dims, node.dtype, label=True)
        return ir.parameter(node.data.start, node.dtype) if axis in targets.values() else node

    return ir.transformer(rule)(expr)


def bounds_at_offsets(mask: Expr, spans: Mapping[Axis, tuple[Array, Array]]) -> Bounds:
    """Of the mask, on the pairs whose offsets lie between the two ends given for each source axis."""
    known = dict[Expr, Bounds]()
    for variable in ir.variables(mask):
        if isinstance(ramp := variable.data, Ramp):
            ends = spans.get(variable.dims[0], (np.zeros((), I64),) * 2)
            known[variable] = Bounds(*(ramp.at(end) for end in ends[:: 1 if ramp.step > 0 else -1]))
        else:
            known[variable] = Bounds(variable.values, variable.values, variable.values != variable.values)
    return intervals.bounds(mask, known)


def _verdicts(mask: Expr, source: Axis, target: Axis, edges: Array) -> tuple[Array, Array]:
    """Whether the mask surely admits all offsets between each two `edges`, and whether it may admit some."""
    firsts, lasts = edges[:-1], edges[1:] - 1
    verdict = bounds_at_offsets(mask, {source: (firsts, lasts)})
    surely, maybe = (np.array(np.broadcast_to(end, firsts.shape)) for end in verdict[:2])
    if (unsure := (firsts == lasts) & (surely != maybe)).any():
        exact = reference.evaluate(at_offsets(mask, {source: target}, {source: firsts[unsure]}), (source,))
        surely[unsure] = maybe[unsure] = exact
    return surely, maybe


def admitted_offsets(mask: Expr, source: Axis, target: Axis) -> list[tuple[int, int]] | None:
    """The ranges of offsets that a mask along one dimension admits, or None if they are too many to list."""
    far = 2 ** np.arange(_NEAR.bit_length(), 62)
    edges = np.unique(np.concatenate([np.arange(-_NEAR, _NEAR), far, -far]).clip(1 - target.size, source.size))
    while len(edges) < _MOST_RANGES:
        surely, maybe = _verdicts(mask, source, target, edges)
        if not (unsure := np.flatnonzero(surely != maybe)).size:
            changes = edges[np.diff(surely, prepend=False, append=False)].tolist()
            return list(zip(changes[::2], changes[1::2], strict=True))
        finer = edges[unsure, None] + np.diff(edges)[unsure, None] * np.arange(_PARTS) // _PARTS
        edges = np.union1d(edges, finer)
    return None
