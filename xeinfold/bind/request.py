"""A call's arguments, checked."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass

import xarray as xr

from ..formula.bins import Bins
from ..formula.operands import Operand
from .scope import Labelled


@dataclass(frozen=True)
class Smoothing:
    min_count: int
    min_coverage: float
    fill_missing: bool


@dataclass(frozen=True)
class Request:
    """A call's arguments, other than its aggregates."""

    obj: Labelled
    over: tuple[Hashable, ...]
    where: Operand | None = None
    onto: Labelled | None = None
    by: tuple[str | xr.DataArray | Bins, ...] = ()
    skipna: bool = True
    fill_value: object = math.nan
    smoothing: Smoothing | None = None
