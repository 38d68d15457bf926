"""Applying a function of fields to each output: in memory a portion at a time, and on dask chunk by chunk."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Array
from .fields import Field

if TYPE_CHECKING:
    from ..arrays import AnyArray

_PORTION = 2**17  # numbers in all of the arrays, so that they stay in the CPU's cache
OfOutputs = Callable[..., Sequence[Array]]  # takes and gives arrays whose first axis is the outputs


def _in_portions(
    function: OfOutputs, made: Sequence[Field], tails: Sequence[int], *arrays: Array
) -> tuple[Array, ...] | Array:
    shape = arrays[0].shape[: arrays[0].ndim - tails[0]]
    size = math.prod(shape)
    flat = [np.asarray(array).reshape(size, *array.shape[len(shape) :]) for array in arrays]
    # Outputs lie next to each other, since NumPy is slow along an axis as short as the digits'.
    results = [np.empty((size, *field.tail), field.dtype, order="F") for field in made]
    step = max(1, _PORTION // sum(math.prod(array.shape[1:]) for array in flat))
    for start in range(0, size, step):
        portion = slice(start, start + step)
        for result, values in zip(results, function(*(array[portion] for array in flat)), strict=True):
            result[portion] = values.reshape(result[portion].shape)
    shaped = tuple(result.reshape(shape + field.tail) for result, field in zip(results, made, strict=True))
    return shaped if len(shaped) > 1 else shaped[0]


def common_chunks(arrays: Iterable[AnyArray], ndim: int) -> tuple[tuple[int, ...], ...] | None:
    """Along the outputs, the chunks of the lazy array that has the most. None if all are in memory.

    Zarr chunks each field in its own way, and cutting at the edges of all would leave chunks that it cannot write.
    """
    lazy = [array.chunks[:ndim] for array in arrays if not isinstance(array, np.ndarray)]
    return max(lazy, key=lambda chunks: math.prod(map(len, chunks)), default=None)


def for_each_output(
    function: OfOutputs,
    arrays: Sequence[AnyArray],
    ndim: int,
    made: Sequence[Field],
    chunks: tuple[tuple[int, ...], ...] | None,
) -> list[AnyArray]:
    """The arrays for `made`, lazy if there are `chunks`. Each of `arrays` has `ndim` outputs, or an axis more."""
    tails = [array.ndim - ndim for array in arrays]
    apply = functools.partial(_in_portions, function, made, tails)
    if chunks is None:
        results = apply(*arrays)
    else:
        import dask.array as da

        given = ",".join(f"(in{n})" if tail else "()" for n, tail in enumerate(tails))
        signature = given + "->" + ",".join(f"({field.axis or ''})" for field in made)
        meta = tuple(np.empty((0,) * (ndim + len(field.tail)), field.dtype) for field in made)
        alike = [
            da.from_array(array, own) if isinstance(array, np.ndarray) else array.rechunk(own)
            for array, own in ((array, chunks + (-1,) * (array.ndim - ndim)) for array in arrays)
        ]
        sizes = {field.axis: field.length for field in made if field.axis}
        results = da.apply_gufunc(apply, signature, *alike, output_sizes=sizes, meta=meta if len(made) > 1 else meta[0])
    return list(results) if len(made) > 1 else [results]
