"""An order of points in which consecutive ones fill a small box, however unevenly the points lie.

It decides the order of adding, so each sort here has only one answer, on any CPU.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..arrays import Array
from ..ir import I64
from ..rounding import KD_LEAF, KD_SAMPLE, SCATTERED_VOLUME

_FAR = 1e300  # where missing labels lie


def _ranks(values: Array) -> Array:
    """For each value, how many are less."""
    order = np.argsort(values)
    ascending, less = values[order], np.arange(len(values))
    less[1:] *= ascending[1:] != ascending[:-1]
    ranks = np.empty(len(values), I64)
    ranks[order] = np.maximum.accumulate(less)
    return ranks


def _widest(points: Array, order: Array, length: int) -> Array:
    """For each stretch of `order`, the coordinate along which a sample of its points spreads most."""
    starts = np.arange(0, len(order), length)
    sampled = starts + np.minimum(length, len(order) - starts) * np.arange(1, 2 * KD_SAMPLE, 2)[:, None] // (
        2 * KD_SAMPLE
    )
    return np.argmax(np.ptp(points.take(order[sampled], axis=1), axis=1), axis=0)


def _halved(points: Array, ranks: Array) -> Array:
    """The order in which each aligned stretch of 2ⁿ points is split at its middle, along its widest coordinate."""
    size = points.shape[1]
    bits, order = (size - 1).bit_length(), np.arange(size)
    keys = (ranks << bits | order).ravel()  # With its position in the low bits, each is unique.
    for length in (1 << n for n in range(bits, KD_LEAF.bit_length() - 1, -1)):
        entries = keys.take(order + np.repeat(_widest(points, order, length) * size, length)[:size])
        whole = size - size % length
        entries[:whole].reshape(-1, length).sort()
        entries[whole:].sort()
        order = entries & (2**bits - 1)
        if len(points) == 1:
            break
    return order


def _total_width(points: Array, ranks: Array, order: Array) -> int:
    """Of the boxes around consecutive points. It is counted in ranks, so that empty space has no width."""
    leaves = order[: len(order) - len(order) % KD_LEAF].reshape(-1, KD_LEAF).T
    widest = np.argmax(np.ptp(points.take(leaves, axis=1), axis=1), axis=0)
    return int(np.ptp(ranks.take(leaves + widest * len(order)), axis=0).sum())


def kd_order(coordinates: Sequence[Array]) -> Array | None:
    """For floats in a common unit. None if the given order keeps neighbours about as well together."""
    points = np.fmax(np.fmin(coordinates, _FAR), -_FAR)
    ranks, given = np.stack([_ranks(values) for values in points]), np.arange(points.shape[1])
    order = _halved(points, ranks)
    before, after = (_total_width(points, ranks, each) for each in (given, order))
    power = min(len(points), 2)  # Three coordinates are mostly those of a sphere's surface.
    return order if before**power > SCATTERED_VOLUME * after**power else None
