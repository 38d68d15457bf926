"""What a run learns of its inputs' values before it chooses how to fold them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from dask.base import compute, is_dask_collection, persist

from .tables import Array, Read

HELD_BYTES = 2**25  # of lazy inputs that a run keeps, so as to read them once


@dataclass(frozen=True)
class Traits:
    """What a variable's values allow. The host rounds each product, which shows only if one can overflow."""

    nulls: bool = False
    infinite: bool = False
    huge: bool = False


def assumed(data: Array) -> Traits:
    """Traits that are right whatever the values are."""
    return Traits(True, True, True) if data.dtype.kind == "f" else Traits()


def held(data: Mapping[Read, Array]) -> dict[Read, Array]:
    """`data`, with its smallest lazy arrays read and kept."""
    lazy = sorted((read for read in data if is_dask_collection(data[read])), key=lambda read: data[read].nbytes)
    totals = np.cumsum([data[read].nbytes for read in lazy])
    small = [read for read, total in zip(lazy, totals, strict=True) if total <= HELD_BYTES]
    return {**data, **dict(zip(small, persist(*(data[read] for read in small)) if small else (), strict=True))}


def scanned(data: Mapping[Read, Array]) -> dict[Read, Traits]:
    flags = [_flags(array) for array in data.values()]
    flags = list(compute(*flags)) if any(map(is_dask_collection, flags)) else flags
    merged = (int(np.bitwise_or.reduce(per_block, axis=None)) for per_block in flags)
    return {
        read: Traits(bool(bits & 1), bool(bits & 2), bool(bits & 4)) for read, bits in zip(data, merged, strict=True)
    }


def _flags(data: Array) -> Array:
    if data.dtype.kind != "f":
        return np.zeros(1, int)
    if is_dask_collection(data):
        return data.map_blocks(_block_flags, chunks=(1,) * data.ndim, dtype=int)
    return _block_flags(data)


def _block_flags(block: Array) -> Array:
    low, high = block.min(initial=0), block.max(initial=0)
    nulls = infinite = False
    if not np.isfinite(low) or not np.isfinite(high):
        finite = np.isfinite(block)
        nulls, infinite = np.isnan(block).any(), np.isinf(block).any()
        low, high = block.min(initial=0, where=finite), block.max(initial=0, where=finite)
    huge = max(-low, high) > (1e9 if block.dtype.itemsize == 4 else 1e50)
    return np.full((1,) * block.ndim, nulls + 2 * infinite + 4 * huge)
