"""The definition of every fold: all pairs at once, in dense NumPy."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from . import ir
from .arrays import Array
from .catalog import functions
from .catalog.aggregates import WIDE, aggregate_of
from .ir import Axis, Bin, Expr, Fold, Pipeline, Variable
from .ramp import Ramp

if TYPE_CHECKING:
    from .arrays import AnyArray


def evaluate(expr: Expr, axes: tuple[Axis, ...], data: Mapping[Variable, Array] | None = None) -> Array:
    """`expr` as an array that broadcasts against `axes`. `data` stands in for the variables' own."""
    with np.errstate(all="ignore"):
        known: dict[Expr, Array] = {}
        for node in ir.children_first(expr, stop=lambda node: isinstance(node, Pipeline | Bin)):
            known[node] = _evaluate(node, axes, data, known)
        return known[expr]


def _evaluate(
    node: Expr, axes: tuple[Axis, ...], data: Mapping[Variable, Array] | None, known: dict[Expr, Array]
) -> Array:
    if isinstance(node, Variable):
        held = node.data if data is None else data[node]
        array: AnyArray = np.asarray(held) if isinstance(held, Ramp) else held
        return ir.aligned(array if array.dtype == node.dtype else array.astype(node.dtype), node.dims, axes)
    if isinstance(node, Pipeline):
        return _inner(node, evaluate(node.args[0], axes + node.over, data))
    if isinstance(node, Bin):
        edges = evaluate(node.edges, node.edges.dims, data)
        passed = np.searchsorted(edges, evaluate(node.args[0], axes, data), "left" if node.right else "right")
        return np.where(passed < len(edges), passed - 1, -1)
    if node.op == "constant":
        return np.full((1,) * len(axes), node.detail, node.dtype)
    args = [known[arg] for arg in node.args]
    return functions.named(node.op).evaluate(args, node.dtype)


def _inner(node: Pipeline, body: Array) -> Array:
    last = tuple(range(-len(node.over), 0))
    if node.dtype.kind != "f":
        return getattr(body, node.kind)(axis=last)
    absent = np.isnan(body) & node.skipna
    identity = {"sum": 0.0, "min": np.inf, "max": -np.inf}[node.kind]
    total = getattr(np.where(absent, identity, body).astype(WIDE), node.kind)(axis=last, initial=identity)
    nothing = absent.all(axis=last) & (node.kind != "sum" or 0 not in ir.shape_of(node.over))
    return np.where(nothing, np.nan, total).astype(node.dtype)


def peak_bytes(fold: Fold) -> int:
    inner = max((ir.size_of(node.axes) for node in ir.walk(*ir.exprs_in(fold))), default=0)
    return 96 * max(inner, ir.size_of(fold.outputs + fold.sources))


def run(fold: Fold, data: Mapping[Variable, Array]) -> Array:
    aggregate = aggregate_of(fold)
    with np.errstate(all="ignore"):
        return np.asarray(aggregate.from_pairs(_Pairs(fold, data))).astype(aggregate.dtype)


class _Pairs:
    """The `DensePairs` of a fold, which its aggregate's definition is written with."""

    def __init__(self, fold: Fold, data: Mapping[Variable, Array]) -> None:
        self._fold, self._stand_ins = fold, data
        self.admitted: Array = self.dense(fold.mask) & self.dense(fold.aggregate.where)
        if fold.grouping is not None:
            axis = fold.grouping.axis
            groups = ir.aligned(np.arange(axis.size), (axis,), fold.outputs)[..., None]
            self.admitted = self.admitted & (self.dense(fold.grouping.group) == groups)

    def dense(self, expr: Expr) -> Array:
        outputs, sources = ir.shape_of(self._fold.outputs), ir.shape_of(self._fold.sources)
        array = evaluate(expr, self._fold.outputs + self._fold.sources, self._stand_ins)
        return np.broadcast_to(array, outputs + sources).reshape(*outputs, math.prod(sources))

    def per_result(self, expr: Expr) -> Array:
        return evaluate(expr, self._fold.result_axes, self._stand_ins)

    def taking_part(self, x: Array) -> Array:
        return self.admitted & (x == x) if self._fold.aggregate.skipna else self.admitted
