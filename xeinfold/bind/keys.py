"""One key of `by`, bound."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace

import psutil
import xarray as xr
from dask.utils import format_bytes

from ..arrays import Array
from ..ir import TRUE, Axis, Expr
from .scope import Read, Scope

_GROUP_BYTES = 256  # about what one group needs: its label, the making of it, and its states
_SURELY_FEW = 2**20
_FIRST_TABLE = 2**20  # The most values that pandas makes room for, before it knows how many are distinct.
_HASHED_BYTES, _TEXT_BYTES = 42, 64


@dataclass(frozen=True)
class Key:
    name: Hashable  # of the dimension that it adds
    labels: xr.Variable  # along that dimension
    code: Expr  # each pair's place among the labels, as an int64, or a negative number for none
    mask: Expr = TRUE  # holds for every pair in a group, in a form that planning can bound
    may_be_empty: bool = False  # whether a label may have no source
    # Where groups overlap, the fold takes each source once for each position on these axes, with another code.
    layers: tuple[Axis, ...] = ()
    finding_bytes: int = 0  # at most, while its codes and labels were found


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


def factorizing_bytes(values: Array, distinct: int) -> int:
    """An upper bound on what pandas holds while it numbers `values`: a hash table, codes, and objects for texts."""
    hashed = max(min(values.size, _FIRST_TABLE), distinct)
    objects = _TEXT_BYTES + values.itemsize if values.dtype.kind in "SUT" else 0
    return _HASHED_BYTES * hashed + (3 * 8 + objects) * values.size + 4 * 8 * distinct


def check_count(count: float, what: str) -> None:
    if count > _SURELY_FEW and (size := int(count) * _GROUP_BYTES) > (total := psutil.virtual_memory().total):
        raise MemoryError(
            f"{what} make {int(count):,} groups, which need about {format_bytes(size)}, and this machine has "
            f"{format_bytes(total)} of memory. Use fewer or coarser groups."
        )
