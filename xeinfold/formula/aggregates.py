"""Aggregates, as users state them. With no operand, one takes the DataArray itself, or each variable of a Dataset."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..catalog.aggregates import METHODS, DeclaredAggregate, aggregate_named
from .operands import Operand, OperandLike, as_operand, optional_operand, whole_number

MAX_K = 4096


class AggregateSpec(NamedTuple):
    """What an `Aggregate` holds, for the rest of the package to read."""

    declared: type[DeclaredAggregate]
    value: Operand | None
    operands: Mapping[str, Operand]  # those that were given, beside the value
    options: Mapping[str, Hashable]

    def text(self) -> str:
        named = [f"{name}={value!r}" for name, value in self.operands.items()]
        named += [
            f"{name}={value!r}" for name, value in self.options.items() if (value and name != "dim") or name == "q"
        ]
        return f"{self.declared.name}({', '.join(named if self.value is None else [repr(self.value), *named])})"


class Aggregate:
    """What a fold gathers for each target. Make one with `sum`, `mean`, `min_by` and their kin.

    >>> xf.mean("sst", weights="area")
    mean(source('sst'), weights=source('area'))
    """

    __slots__ = ("_spec",)

    def __init__(
        self, kind: str, value: OperandLike | None, operands: Mapping[str, OperandLike | None], **options: Hashable
    ) -> None:
        declared = aggregate_named(kind)
        unknown = [name for name in operands if name not in declared.operand_names]
        if unknown := unknown + [name for name in options if name not in declared.option_names]:
            raise TypeError(f"xf.{kind} takes no {unknown[0]}")
        first = optional_operand(value, f"xf.{kind}")
        others = {name: as_operand(operand, name) for name, operand in operands.items() if operand is not None}
        self._spec = AggregateSpec(declared.given(others), first, others, options)

    def __repr__(self) -> str:
        return self._spec.text()


def spec_of(aggregate: Aggregate) -> AggregateSpec:
    return aggregate._spec


def _weighted(
    kind: str,
    x: OperandLike | None,
    weights: OperandLike | None,
    log_weights: OperandLike | None,
    second: Mapping[str, OperandLike] | None = None,
    **options: int,
) -> Aggregate:
    ddof = options.get("ddof", 0)
    if weights is not None and log_weights is not None:
        raise ValueError(f"xf.{kind} takes weights or log_weights, not both; write weights=w * np.exp(log_w)")
    if whole_number(ddof, "ddof", 0) and (weights is not None or log_weights is not None):
        raise ValueError(f"xf.{kind} takes no ddof with weights; found ddof={ddof}")
    others = {name: as_operand(operand, f"{name} of xf.{kind}") for name, operand in (second or {}).items()}
    return Aggregate(kind, x, {**others, "weights": weights, "log_weights": log_weights}, **options)


def _best(kind: str, value: OperandLike, key: OperandLike, k: int | None, dim: Hashable) -> Aggregate:
    if k is not None and whole_number(k, "k", 1) > MAX_K:
        raise ValueError(f"k must be at most {MAX_K}; found {k}")
    return Aggregate(kind, value, {"key": as_operand(key, "key")}, k=k, dim=dim)


def sum(x: OperandLike | None = None, weights: OperandLike | None = None) -> Aggregate:
    """The sum; 0 with no pair. Integers and booleans sum exactly to int64, or raise `OverflowError`.

    With `weights` it is Σwx, with a mean's rules: the result is a float, and a pair whose weight is 0 is absent.

    >>> float(xr.DataArray([1e20, 1.0, -1e20], dims="t").einfold.fold(xf.sum(), over="t"))
    1.0
    """
    return Aggregate("sum", x, {"weights": weights})


def count(x: OperandLike | None = None) -> Aggregate:
    """The number of pairs that take part.

    >>> int(xr.DataArray([1.0, np.nan], dims="t").einfold.fold(xf.count(), over="t"))
    1
    """
    return Aggregate("count", x, {})


def any(x: OperandLike | None = None) -> Aggregate:
    """Whether the boolean `x` holds for some pair; False with no pair.

    >>> bool(xr.DataArray([False, True], dims="t").einfold.fold(xf.any(), over="t"))
    True
    """
    return Aggregate("any", x, {})


def all(x: OperandLike | None = None) -> Aggregate:
    """Whether the boolean `x` holds for every pair; True with no pair.

    >>> bool(xr.DataArray([False, True], dims="t").einfold.fold(xf.all(), over="t"))
    False
    """
    return Aggregate("all", x, {})


def logsumexp(x: OperandLike | None = None) -> Aggregate:
    """log Σ exp(x), for `x` of any size; −inf with no pair.

    >>> round(float(xr.DataArray([1000.0, 1000.0], dims="t").einfold.fold(xf.logsumexp(), over="t")), 3)
    1000.693
    """
    return Aggregate("logsumexp", x, {})


def mean(
    x: OperandLike | None = None, weights: OperandLike | None = None, log_weights: OperandLike | None = None
) -> Aggregate:
    """Σwx / Σw, with w = `weights` or exp(`log_weights`). A missing value takes its weight with it.

    >>> ds = xr.Dataset({"x": ("t", [2, np.nan, 8]), "w": ("t", [1, 5, 2])})
    >>> float(ds.einfold.fold(xf.mean("x", weights="w"), over="t"))
    6.0
    """
    return _weighted("mean", x, weights, log_weights)


def var(
    x: OperandLike | None = None,
    weights: OperandLike | None = None,
    log_weights: OperandLike | None = None,
    ddof: int = 0,
) -> Aggregate:
    """The variance, which survives a large mean. `ddof` does not go with weights.

    >>> float(xr.DataArray([1e15, 1e15 + 2], dims="t").einfold.fold(xf.var(), over="t"))
    1.0
    """
    return _weighted("var", x, weights, log_weights, ddof=ddof)


def std(
    x: OperandLike | None = None,
    weights: OperandLike | None = None,
    log_weights: OperandLike | None = None,
    ddof: int = 0,
) -> Aggregate:
    """The square root of `var`.

    >>> float(xr.DataArray([1.0, 5.0], dims="t").einfold.fold(xf.std(), over="t"))
    2.0
    """
    return _weighted("std", x, weights, log_weights, ddof=ddof)


def cov(
    x: OperandLike,
    y: OperandLike,
    weights: OperandLike | None = None,
    log_weights: OperandLike | None = None,
    ddof: int = 0,
) -> Aggregate:
    """The covariance, over the pairs that have both values. It survives a large mean. `ddof` does not go with weights.

    >>> ds = xr.Dataset({"x": ("t", [0, 1, 2, 3]), "y": ("t", [1, 3, 5, np.nan])})
    >>> float(ds.einfold.fold(xf.cov("x", "y", ddof=1), over="t"))
    2.0
    """
    return _weighted("cov", x, weights, log_weights, {"y": y}, ddof=ddof)


def corr(
    x: OperandLike, y: OperandLike, weights: OperandLike | None = None, log_weights: OperandLike | None = None
) -> Aggregate:
    """Pearson's correlation, over the pairs that have both values. It is NaN where either is constant.

    >>> ds = xr.Dataset({"x": ("t", [0, 1, 2, 3]), "y": ("t", [1, 3, 5, np.nan])})
    >>> float(ds.einfold.fold(xf.corr("x", "y"), over="t"))
    1.0
    """
    return _weighted("corr", x, weights, log_weights, {"y": y})


def slope(
    y: OperandLike, x: OperandLike, weights: OperandLike | None = None, log_weights: OperandLike | None = None
) -> Aggregate:
    """The slope of the least-squares line that predicts `y` from `x`. It is NaN where `x` is constant.

    >>> ds = xr.Dataset({"x": ("t", [0, 1, 2, 3]), "y": ("t", [1, 3, 5, np.nan])})
    >>> float(ds.einfold.fold(xf.slope("y", "x"), over="t"))
    2.0
    """
    return _weighted("slope", y, weights, log_weights, {"x": x})


def intercept(
    y: OperandLike, x: OperandLike, weights: OperandLike | None = None, log_weights: OperandLike | None = None
) -> Aggregate:
    """The value of the least-squares line at `x` = 0; see `slope`.

    >>> ds = xr.Dataset({"x": ("t", [0, 1, 2, 3]), "y": ("t", [1, 3, 5, np.nan])})
    >>> float(ds.einfold.fold(xf.intercept("y", "x"), over="t"))
    1.0
    """
    return _weighted("intercept", y, weights, log_weights, {"x": x})


def _levels(q: object) -> float | tuple[float, ...]:
    levels = np.asarray(q)
    if levels.dtype.kind not in "fiu":
        raise TypeError(f"q, the first argument of xf.quantile, must be a number or a sequence of them; found {q!r}")
    if levels.ndim > 1 or not levels.size:
        raise ValueError(f"q must be a number or a flat sequence of at least one; found the shape {levels.shape}")
    if (outside := levels[~((levels >= 0) & (levels <= 1))]).size:
        raise ValueError(f"q must lie in [0, 1], so that the 90th percentile is 0.9; found {outside[0]}")
    return tuple(map(float, levels)) if levels.ndim else float(levels)


def quantile(
    q: float | Sequence[float] | Array,
    x: OperandLike | None = None,
    *,
    method: str = "linear",
    weights: OperandLike | None = None,
) -> Aggregate:
    """The exact quantile, by any method of `np.nanquantile`. A sequence `q` adds the first dimension `quantile`.

    >>> xr.DataArray([4, 1, np.nan, 2], dims="t").einfold.fold(xf.quantile([0.25, 1]), over="t").values.tolist()
    [1.5, 4.0]
    """
    if not isinstance(method, str) or method not in METHODS:
        raise ValueError(f"method must be one of {sorted(METHODS)}; found {method!r}")
    if weights is not None and method != "inverted_cdf":
        raise ValueError(f"xf.quantile takes weights only with method='inverted_cdf'; found method={method!r}")
    return Aggregate("quantile", x, {"weights": weights}, q=_levels(q), method=method)


def median(x: OperandLike | None = None) -> Aggregate:
    """The middle value, or the mean of the middle two.

    >>> float(xr.DataArray([9, 1, 2, 4], dims="t").einfold.fold(xf.median(), over="t"))
    3.0
    """
    return Aggregate("median", x, {})


def min(x: OperandLike | None = None) -> Aggregate:
    """The least number, time or string.

    >>> int(xr.DataArray([3, 1, 2], dims="t").einfold.fold(xf.min(), over="t"))
    1
    """
    return Aggregate("min", x, {})


def max(x: OperandLike | None = None) -> Aggregate:
    """The greatest number, time or string.

    >>> int(xr.DataArray([3, 1, 2], dims="t").einfold.fold(xf.max(), over="t"))
    3
    """
    return Aggregate("max", x, {})


def min_by(value: OperandLike, key: OperandLike, k: int | None = None, dim: Hashable = "neighbor") -> Aggregate:
    """`value` at the least `key`; with `k`, the best k along the new last dimension `dim`. Ties go to the first source.

    >>> ds = xr.Dataset({"cost": ("shop", [3, 1, 2])}, coords={"shop": ["a", "b", "c"]})
    >>> ds.einfold.fold(xf.min_by("shop", "cost", k=2), over="shop").values.tolist()
    ['b', 'c']
    """
    return _best("min_by", value, key, k, dim)


def max_by(value: OperandLike, key: OperandLike, k: int | None = None, dim: Hashable = "neighbor") -> Aggregate:
    """`value` at the greatest `key`; see `min_by`.

    >>> int(xr.Dataset({"x": ("t", [3, 7, 7])}).einfold.fold(xf.max_by("t", "x"), over="t"))
    1
    """
    return _best("max_by", value, key, k, dim)
