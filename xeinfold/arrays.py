"""The types of arrays and of their chunks. Shapes and element types are known only at run time."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, DType]
NAT = np.iinfo(np.int64).min  # a missing time, as ticks

if TYPE_CHECKING:  # Importing dask.array is slow, and may load Numba.
    import dask.array

    LazyArray: TypeAlias = dask.array.Array
    AnyArray: TypeAlias = Array | LazyArray


def limits_of(dtype: DType) -> tuple[Any, Any]:
    """The least and the greatest value of a type."""
    if dtype.kind == "f":
        return -np.inf, np.inf
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def on_each_chunk(function: Callable[[Array], Array], array: AnyArray, dtype: DType) -> AnyArray:
    """`function` of an array in memory, or of each chunk of a lazy one. It keeps the shape, and gives `dtype`."""
    if isinstance(array, np.ndarray):
        return function(array)
    return array.map_blocks(function, meta=np.empty((0,) * array.ndim, dtype))


def empty_chunk(array: object) -> Any:
    """An empty array of the class and type of a dask array's chunks. None for any other array."""
    return getattr(array, "_meta", None)
