"""One key of `by`, bound."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import xarray as xr

from ..ir import TRUE, Expr


@dataclass(frozen=True)
class Key:
    name: Hashable  # of the dimension that it adds
    labels: xr.Variable  # along that dimension
    code: Expr  # each pair's place among the labels, as an int64, or a negative number for none
    mask: Expr = TRUE  # holds for every pair in a group, in a form that planning can bound
    may_be_empty: bool = False  # whether a label may have no source
