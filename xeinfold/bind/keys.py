"""One key of `by`, bound."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace

import psutil
import xarray as xr
from dask.utils import format_bytes

from ..ir import TRUE, Axis, Expr
from .scope import Read, Scope

_GROUP_BYTES = 256  # about what one group needs: its label, the making of it, and its states
_SURELY_FEW = 2**20


@dataclass(frozen=True)
class Key:
    name: Hashable  # of the dimension that it adds
    labels: xr.Variable  # along that dimension
    code: Expr  # each pair's place among the labels, as an int64, or a negative number for none
    mask: Expr = TRUE  # holds for every pair in a group, in a form that planning can bound
    may_be_empty: bool = False  # whether a label may have no source
    # Where groups overlap, the fold takes each source once for each position on these axes, with another code.
    layers: tuple[Axis, ...] = ()


def loaded(scope: Scope, name: Hashable | xr.DataArray) -> Read:
    """Read a key whose values decide the labels, so that they are needed at the call."""
    read = scope.peek(name, "source")
    if not any(axis.role == "source" for axis in read.axes):
        raise ValueError(
            f"by must lie along a dimension of over={list(scope.over)}; {read.title} has {list(read.array.dims)}"
        )
    if read.chunks is not None:
        read = replace(read, array=read.array.copy(deep=False, data=read.array.to_numpy()))
    return scope.record(read)


def check_count(count: float, what: str) -> None:
    if count > _SURELY_FEW and (size := int(count) * _GROUP_BYTES) > (total := psutil.virtual_memory().total):
        raise MemoryError(
            f"{what} make {int(count):,} groups, which need about {format_bytes(size)}, and this machine has "
            f"{format_bytes(total)} of memory. Use fewer or coarser groups."
        )
