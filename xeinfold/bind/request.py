"""A call's arguments, checked."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TypeAlias

import xarray as xr
from xarray.groupers import Grouper

from ..formula.bins import Bins
from ..formula.operands import Operand
from .scope import Labelled, Wanted


@dataclass(frozen=True)
class Smoothing:
    min_count: int
    min_coverage: float
    fill_missing: bool


@dataclass(frozen=True)
class Grouped:
    """One entry of `by={name: Grouper}`."""

    name: Hashable
    grouper: Grouper
    may_find_nothing: bool = False  # It then has no group. Xarray would raise, which suits no part of a record.


GivenKey: TypeAlias = str | xr.DataArray | Bins | Grouped


@dataclass(frozen=True)
class Request:
    """A call's arguments, other than its aggregates."""

    obj: Labelled
    over: tuple[Hashable, ...]
    where: Operand | None = None
    onto: Labelled | None = None
    by: tuple[GivenKey, ...] = ()
    skipna: bool = True
    fill_value: object = math.nan
    smoothing: Smoothing | None = None
    min_count: int | None = None
    over_all: bool = False  # `over=...`: each aggregate takes those of `over` that its value has
    is_partial: bool = False  # The sources are some of many, and the fold will give its state.
    wanted: tuple[Wanted, ...] = ()
