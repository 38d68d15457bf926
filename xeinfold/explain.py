"""The plans of `fold`, `attention` and `smooth`, from the same arguments."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import xarray as xr

from . import calls
from .aggregates import Aggregate
from .calls import By, Onto
from .operands import Dims, OperandLike
from .plan.report import Plan

__all__ = ["attention", "fold", "smooth"]


def fold(
    obj: xr.Dataset | xr.DataArray,
    aggregate: Aggregate | Mapping[Any, Aggregate],
    *,
    over: Dims,
    where: OperandLike | None = None,
    onto: Onto = None,
    by: By = None,
    skipna: bool = True,
    fill_value: Any = math.nan,
) -> Plan:
    """The plan of `xf.fold`."""
    return calls.fold(obj, aggregate, over, where, onto, by, skipna, fill_value).explain()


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
    fill_value: Any = math.nan,
) -> Plan:
    """The plan of `xf.attention`."""
    return calls.attention(
        obj, query, key, value, over, features, where, scale, bias, onto, skipna, fill_value
    ).explain()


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
    """The plan of `xf.smooth`."""
    return calls.smooth(obj, kernel, over, where, onto, weights, min_count, min_coverage, fill_missing).explain()
