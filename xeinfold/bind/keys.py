"""One key of `by`, bound."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import xarray as xr

from ..ir import Expr


@dataclass(frozen=True)
class Key:
    name: Hashable  # of the dimension that it adds
    labels: xr.Variable  # along that dimension
    code: Expr  # each pair's place among the labels, as an int64, or a negative number for none
