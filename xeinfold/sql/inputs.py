"""What a run learns of its inputs' values before it chooses how to fold them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from dask.base import compute, is_dask_collection, persist

from ..arrays import Array
from .tables import Read

if TYPE_CHECKING:
    from ..arrays import AnyArray

HELD_BYTES = 2**25  # of lazy inputs that a run keeps, so as to read them once


@dataclass(frozen=True)
class Traits:
    """Whether a variable may hold NULLs, infinities, or values so `huge` that their products may overflow.

    The host rounds each product and the kernels need not. The two differ by more than rounding only on an overflow.
    """

    nulls: bool = False
    infinite: bool = False
    huge: bool = False


def assumed(data: AnyArray) -> Traits:
    """Traits that are right whatever the values are."""
    return Traits(True, True, True) if data.dtype.kind == "f" else Traits()


def held(data: Mapping[Read, AnyArray]) -> dict[Read, AnyArray]:
    """`data`, with its smallest lazy arrays read and kept."""
    lazy = sorted((read for read in data if is_dask_collection(data[read])), key=lambda read: data[read].nbytes)
    totals = np.cumsum([data[read].nbytes for read in lazy])
    small = [read for read, total in zip(lazy, totals, strict=True) if total <= HELD_BYTES]
    return {**data, **dict(zip(small, persist(*(data[read] for read in small)) if small else (), strict=True))}


def scanned(data: Mapping[Read, AnyArray]) -> dict[Read, Traits]:
    flags = [_flags(array) for array in data.values()]
    flags = list(compute(*flags)) if any(map(is_dask_collection, flags)) else flags
    merged = (int(np.bitwise_or.reduce(per_chunk, axis=None)) for per_chunk in flags)
    return {
        read: Traits(bool(bits & 1), bool(bits & 2), bool(bits & 4)) for read, bits in zip(data, merged, strict=True)
    }


def _flags(data: AnyArray) -> AnyArray:
    if data.dtype.kind != "f":
        return np.zeros(1, int)
    if isinstance(data, np.ndarray):
        return _chunk_flags(data)
    return data.map_blocks(_chunk_flags, chunks=(1,) * data.ndim, dtype=int)


def _chunk_flags(chunk: Array) -> Array:
    """The fields of `Traits` as the bits of one number."""
    low, high = chunk.min(initial=0), chunk.max(initial=0)
    nulls = infinite = False
    if not np.isfinite(low) or not np.isfinite(high):
        finite = np.isfinite(chunk)
        nulls, infinite = bool(np.isnan(chunk).any()), bool(np.isinf(chunk).any())
        low, high = chunk.min(initial=0, where=finite), chunk.max(initial=0, where=finite)
    huge = max(-low, high) > (1e9 if chunk.dtype.itemsize == 4 else 1e50)
    return np.full((1,) * chunk.ndim, nulls + 2 * infinite + 4 * huge)
