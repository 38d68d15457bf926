"""Taking positions along an axis of a dask array, with a few tasks for each chunk however the positions are mixed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import dask
import numpy as np
from dask.utils import parse_bytes

from .arrays import Array

if TYPE_CHECKING:
    from .arrays import LazyArray

_PIECES = 8  # A round cuts a chunk into about this many pieces at most.
JOINED_BYTES = 2**24


def scrambles(order: Array, chunks: Sequence[int]) -> bool:
    """Whether taking `order` at once would cut the `chunks` into many pieces each."""
    if len(chunks) <= _PIECES:
        return False
    homes = np.repeat(np.arange(len(chunks)), chunks)[order]
    destinations = np.arange(len(order)) // max(1, sum(chunks) // len(chunks))
    pieces = len(np.unique(destinations * len(chunks) + homes))
    return pieces > _PIECES * max(len(chunks), int(destinations.max(initial=0)) + 1)


def are_compact(labels: Array, chunks: Sequence[int]) -> bool:
    """Whether the labels of each chunk span a range that those of only a few other chunks enter."""
    starts = np.cumsum([0, *filter(None, chunks)])[:-1]
    if len(starts) <= _PIECES:
        return False
    lows, highs = np.fmin.reduceat(labels, starts), np.fmax.reduceat(labels, starts)
    overlaps = np.sort(lows).searchsorted(highs, "right") - np.sort(highs).searchsorted(lows)
    return bool(overlaps.mean() <= _PIECES)


def _joined(array: LazyArray, axis: int) -> LazyArray:
    """`array` with small chunks joined along `axis`."""
    most = min(JOINED_BYTES, parse_bytes(dask.config.get("array.chunk-size")) // 2)
    together = most // max(1, math.prod(array.chunksize) * array.itemsize)
    if together < 2:
        return array
    lengths = array.chunks[axis]
    return array.rechunk({axis: tuple(sum(lengths[n : n + together]) for n in range(0, len(lengths), together))})


def shuffled(array: LazyArray, axis: int, order: Array) -> LazyArray:
    """`array.take(order, axis)`.

    Dask makes a task for each pair of chunks that exchange a value. So, as in a radix sort, each round only deals the
    values into a few stretches of the result and keeps their order within each. The next round divides those stretches.
    """
    before = (slice(None),) * axis
    if not scrambles(order, array.chunks[axis]):
        return array[(*before, order)]
    array = _joined(array, axis)
    count = array.numblocks[axis]
    rounds = math.ceil(math.log(count, _PIECES))
    for done in range(1, rounds):
        stretches = np.arange(len(order)) * math.ceil(count ** (1 / rounds)) ** done // len(order)
        dealt = np.lexsort((order, stretches))
        array, order = array[(*before, order[dealt])], np.argsort(dealt)
    return array[(*before, order)]
