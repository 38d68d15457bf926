"""Reading an array at listed points, in memory or on dask."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from .arrays import Array
from .shuffling import shuffled

if TYPE_CHECKING:
    from .arrays import AnyArray, LazyArray


def picked(array: AnyArray, axes: Sequence[int], positions: Sequence[Array]) -> AnyArray:
    """`array` at points that have a position along each of `axes`, which ascend.

    The `positions` all have one shape, whose dimensions stand where the first of the axes stood.
    """
    first, flat = axes[0], [own.ravel() for own in positions]
    array = np.moveaxis(array, axes, range(first, first + len(axes)))
    points = _from_numpy(array, first, flat) if isinstance(array, np.ndarray) else _from_dask(array, first, flat)
    return points.reshape((*points.shape[:first], *positions[0].shape, *points.shape[first + 1 :]))


def _from_numpy(array: Array, first: int, positions: Sequence[Array]) -> Array:
    if not array.flags.c_contiguous:  # `take` would copy it all.
        return array[(slice(None),) * first + tuple(positions)]
    stop = first + len(positions)
    merged = array.reshape((*array.shape[:first], -1, *array.shape[stop:]))
    return merged.take(np.ravel_multi_index(tuple(positions), array.shape[first:stop]), first)


def _from_dask(array: LazyArray, first: int, positions: Sequence[Array]) -> LazyArray:
    """Each chunk that holds points gives its own, so no other chunk is read."""
    stop = first + len(positions)
    edges = [np.cumsum([0, *lengths]) for lengths in array.chunks[first:stop]]
    homes = [np.searchsorted(own, at, "right") - 1 for own, at in zip(edges, positions, strict=True)]
    numbers = np.ravel_multi_index(tuple(homes), array.numblocks[first:stop])
    order = np.argsort(numbers, kind="stable")
    pieces = []
    for start, end in itertools.pairwise([0, *np.flatnonzero(np.diff(numbers[order])) + 1, len(order)]):
        points, home = order[start:end], [int(own[order[start]]) for own in homes]
        pieces.append(
            array.blocks[(*[slice(None)] * first, *home)].map_blocks(
                _from_numpy,
                first=first,
                positions=[at[points] - own[n] for at, own, n in zip(positions, edges, home, strict=True)],
                drop_axis=list(range(first + 1, stop)),
                chunks=(*array.chunks[:first], (len(points),), *array.chunks[stop:]),
                meta=np.empty((0,) * (array.ndim - len(positions) + 1), array.dtype),
            )
        )
    joined = np.concatenate(pieces, first)
    return joined if np.all(order[:-1] < order[1:]) else shuffled(joined, first, np.argsort(order))
