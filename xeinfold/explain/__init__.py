"""The plans of `fold`, `attention` and `smooth`, from the same arguments.

>>> xf.explain.fold(xr.DataArray(np.zeros(8), dims="t").chunk(4), xf.sum(), over="t").tasks
1
"""

from __future__ import annotations

import itertools
import math
from types import EllipsisType

import xarray as xr

from .. import calls
from ..calls import Aggregates, By, Onto
from ..formula.operands import Dims, OperandLike
from ..optimize.pipeline import pending_results
from ..run import engine
from .report import Plan

__all__ = ["attention", "fold", "smooth"]


def _plan(call: calls.Call) -> Plan:
    formulas, groups, own_bytes = call.folds()
    passes = [engine.scheduled_passes(pending_results(folds, chunks), chunks) for folds, chunks in groups]
    return Plan(formulas, list(itertools.chain(*passes)), own_bytes=own_bytes)


def fold(
    obj: xr.Dataset | xr.DataArray,
    aggregate: Aggregates,
    *,
    over: Dims | EllipsisType,
    where: OperandLike | None = None,
    onto: Onto = None,
    by: By = None,
    skipna: bool = True,
    fill_value: object = math.nan,
    min_count: int | None = None,
) -> Plan:
    """The plan of `xf.fold`.

    >>> xf.explain.fold(xr.DataArray(np.zeros(8), dims="t", name="x"), xf.sum(), over="t")  # doctest: +ELLIPSIS
    fold      fold(sum(source(<x: t>)), over=['t'])
    strategy  stream over t
    ...
    """
    return _plan(calls.fold(obj, aggregate, over, where, onto, by, skipna, fill_value, min_count))


def attention(
    obj: xr.Dataset | xr.DataArray,
    query: OperandLike = "q",
    key: OperandLike = "k",
    value: OperandLike = "v",
    *,
    over: Dims,
    features: Dims,
    where: OperandLike | None = None,
    scale: OperandLike | None = None,
    bias: OperandLike | None = None,
    onto: Onto = None,
    skipna: bool = False,
    fill_value: object = math.nan,
) -> Plan:
    """The plan of `xf.attention`.

    >>> ds = xr.Dataset({name: (("t", "d"), np.zeros((640, 4))) for name in "qkv"})
    >>> xf.explain.attention(ds, over="t", features="d", where=xf.causal("t")).tiles_visited
    55
    """
    return _plan(calls.attention(obj, query, key, value, over, features, where, scale, bias, onto, skipna, fill_value))


def smooth(
    obj: xr.Dataset | xr.DataArray,
    kernel: OperandLike,
    *,
    over: Dims | None = None,
    where: OperandLike | None = None,
    onto: Onto = None,
    weights: OperandLike | None = None,
    min_count: int = 1,
    min_coverage: float = 0.0,
    fill_missing: bool = False,
) -> Plan:
    """The plan of `xf.smooth`.

    >>> xf.explain.smooth(xr.DataArray(np.zeros(640), dims="t").chunk(160), xf.gaussian("t", 3)).tasks
    4
    """
    return _plan(calls.smooth(obj, kernel, over, where, onto, weights, min_count, min_coverage, fill_missing))
