"""The definition of every fold: all pairs at once, in dense NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from . import ir
from .ir import Aggregate, Axis, Expr, Fold, Pipeline, Variable

Array = Any
WIDE = np.longdouble


def wrap(d: Array, period: Array) -> Array:
    if d.dtype.kind == "f":
        return d - period * np.floor(d / period + 0.5)
    return (d + period // 2) % period - period // 2


FUNCTIONS: dict[str, Callable[..., Array]] = {
    "gate": lambda inside, x: np.where(inside, x, x.dtype.type(0)),
    "weighs": lambda w: (w != 0) & (w == w),
    "reach": lambda inside: inside,
    "wrap": wrap,
    "arc": lambda h, g: 2 * np.arctan2(np.sqrt(h), np.sqrt(g)),
}


def evaluate(expr: Expr, axes: tuple[Axis, ...], data: Mapping[Variable, Array] | None = None) -> Array:
    """`expr` as an array that broadcasts against `axes`. `data` stands in for the variables' own."""
    with np.errstate(all="ignore"):
        known: dict[Expr, Array] = {}
        for node in ir.children_first(expr, stop=lambda node: isinstance(node, Pipeline)):
            known[node] = _evaluate(node, axes, data, known)
        return known[expr]


def _evaluate(
    node: Expr, axes: tuple[Axis, ...], data: Mapping[Variable, Array] | None, known: dict[Expr, Array]
) -> Array:
    if isinstance(node, Variable):
        array: Array = node.data if data is None else data[node]
        return ir.aligned(array if array.dtype == node.dtype else array.astype(node.dtype), node.dims, axes)
    if isinstance(node, Pipeline):
        return _inner(node, evaluate(node.args[0], axes + node.over, data))
    if node.op == "constant":
        return np.full((1,) * len(axes), node.detail, node.dtype)
    args = [known[arg] for arg in node.args]
    return args[0].astype(node.dtype) if node.op == "cast" else (FUNCTIONS.get(node.op) or getattr(np, node.op))(*args)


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
    inner = max((math.prod(ir.shape_of(node.axes)) for node in ir.walk(*ir.exprs_in(fold))), default=0)
    return 96 * max(inner, math.prod(ir.shape_of(fold.outputs + fold.sources)))


def run(fold: Fold, data: Mapping[Variable, Array]) -> Array:
    with np.errstate(all="ignore"):
        return np.array(_Pairs(fold, fold.aggregate, data).result())


class _Pairs:
    """One aggregate's pairs, as arrays of the outputs' shape plus one axis of sources."""

    def __init__(self, fold: Fold, aggregate: Aggregate, data: Mapping[Variable, Array]) -> None:
        self.fold, self.aggregate, self.data = fold, aggregate, data
        self.admitted = self.dense(fold.mask) & self.dense(aggregate.where)
        if fold.grouping is not None:
            axis = fold.grouping.axis
            groups = ir.aligned(np.arange(axis.size), (axis,), fold.outputs)[..., None]
            self.admitted = self.admitted & (self.dense(fold.grouping.group) == groups)

    def dense(self, expr: Expr) -> Array:
        outputs, sources = ir.shape_of(self.fold.outputs), ir.shape_of(self.fold.sources)
        array = evaluate(expr, self.fold.outputs + self.fold.sources, self.data)
        return np.broadcast_to(array, outputs + sources).reshape(*outputs, math.prod(sources))

    def setting(self, expr: Expr | None) -> Array:
        assert expr is not None
        return evaluate(expr, self.fold.result_axes, self.data)

    def taking_part(self, x: Array) -> Array:
        return self.admitted & (x == x) if self.aggregate.skipna else self.admitted

    def result(self) -> Array:
        kind, x = self.aggregate.kind, self.dense(self.aggregate.value)
        if kind in ("mean", "var", "std"):
            result = self.moment(x.astype(WIDE))
        elif kind in ("min", "max", "min_by", "max_by"):
            result = self.best(x, x if self.aggregate.key is None else self.dense(self.aggregate.key))
        else:
            result = getattr(self, kind)(x, self.taking_part(x))
        return np.asarray(result).astype(self.aggregate.dtype)

    def count(self, x: Array, part: Array) -> Array:
        return part.sum(-1)

    def any(self, x: Array, part: Array) -> Array:
        return (x & part).any(-1)

    def all(self, x: Array, part: Array) -> Array:
        return (x | ~part).all(-1)

    def sum(self, x: Array, part: Array) -> Array:
        if x.dtype.kind == "f":
            return np.where(part, x, 0).sum(-1, dtype=WIDE) + 0
        total = np.asarray(np.where(part, x, 0).astype(object).sum(-1), object)
        if self.aggregate.wraps:
            return np.where(part, x, 0).sum(-1, dtype=np.int64)
        if np.any((total >= 2**63) | (total < -(2**63))):
            raise OverflowError("an integer sum does not fit in int64")
        spoiled = (part & self.dense(self.aggregate.spoils)).any(-1)
        return np.where(spoiled, self.setting(self.aggregate.missing), total) if spoiled.any() else total

    def logsumexp(self, x: Array, part: Array) -> Array:
        x = np.where(part, x, -np.inf).astype(WIDE)
        peak = x.max(-1, initial=-np.inf)
        return np.where(np.isinf(peak), peak, peak + np.log(np.exp(x - peak[..., None]).sum(-1)))

    def weights(self, part: Array) -> tuple[Array, Array, Array]:
        """The weights, the logarithm of a factor left out of them, and the pairs that they leave in."""
        aggregate = self.aggregate
        w = np.ones(part.shape, WIDE) if aggregate.weight is None else self.dense(aggregate.weight).astype(WIDE)
        score = np.zeros(part.shape) if aggregate.log_weight is None else self.dense(aggregate.log_weight)
        part = part & (w != 0) & (score != -np.inf) & self.taking_part(w) & self.taking_part(score)
        score = np.where(part, score, -np.inf).astype(WIDE)
        peak = score.max(-1, initial=-np.inf)
        return np.where(part, w * np.exp(score - peak[..., None]), 0), peak, part

    def moment(self, x: Array) -> Array:
        aggregate = self.aggregate
        w, peak, part = self.weights(self.taking_part(x))
        total = w.sum(-1)

        def weighted_sum(y: Array) -> Array:
            # A weight that underflowed is still not 0 to an infinite value.
            return np.where(part, np.where(np.isinf(y) & (w == 0), y, w * y), 0).sum(-1)

        result, enough = weighted_sum(x) / total + 0, total != 0
        if aggregate.kind != "mean":
            deviations = x - result[..., None]
            squares = weighted_sum(deviations**2) - weighted_sum(deviations) ** 2 / total
            ddof = 0 if aggregate.ddof is None else self.setting(aggregate.ddof)
            result = np.where(
                total - ddof > 0 if aggregate.ddof is not None else True, squares / (total - ddof), np.nan
            )
            result = np.sqrt(result) if aggregate.kind == "std" else result
        keep = self.setting(aggregate.keep)
        if aggregate.min_count is not None:
            keep = keep & (part.sum(-1) >= self.setting(aggregate.min_count))
        if aggregate.most_missing is not None:
            absent, absent_peak, _ = self.weights(self.admitted & (x != x))
            keep = keep & (absent.sum(-1) / total * np.exp(absent_peak - peak) <= self.setting(aggregate.most_missing))
        return np.where(keep, np.where(enough, result, self.setting(aggregate.fill)), np.nan)

    def best(self, x: Array, key: Array) -> Array:
        aggregate = self.aggregate
        k = 1 if aggregate.rank is None else aggregate.rank.size
        gaps = (key != key) | self.dense(aggregate.spoils)
        part, spoiled = self.admitted & ~gaps, (self.admitted & gaps).any(-1, keepdims=True)
        if aggregate.kind.startswith("max"):
            key = -key if key.dtype.kind == "f" else ~key
        padding = [(0, 0)] * (x.ndim - 1) + [(0, k)]
        x, key, part = (np.pad(array, padding) for array in (x.astype(aggregate.dtype), key, part))
        order = np.lexsort((key, ~part))[..., :k]
        x, part = (np.take_along_axis(array, order, -1) for array in (x, part))
        if aggregate.rank is None:
            x, part, spoiled = x[..., 0], part[..., 0], spoiled[..., 0]
        result = np.where(part, x, self.setting(aggregate.fill))
        return result if aggregate.missing is None else np.where(spoiled, self.setting(aggregate.missing), result)
