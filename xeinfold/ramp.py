"""Evenly spaced labels, held as three numbers."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from .arrays import Array, DType

_PIECE = 2**15  # labels that are compared at once, so that the temporaries stay in the cache


@dataclass(frozen=True)
class Ramp:
    """The labels `start + step * n`, for n below `size`. In a float type each is exact, and so is each difference.

    It stands in for an array where only slices and single labels are needed. `np.asarray` makes the array.
    """

    start: float
    step: float
    size: int
    dtype: DType

    @property
    def shape(self) -> tuple[int]:
        return (self.size,)

    @property
    def ends(self) -> tuple[float, float]:
        """The least label and the greatest."""
        last = self.start + self.step * (self.size - 1)
        return min(self.start, last), max(self.start, last)

    def at(self, positions: Array) -> Array:
        """The labels at `positions`, which may lie beyond the ends."""
        return np.asarray(self.start + self.step * positions).astype(self.dtype, copy=False)

    def sliced(self, part: slice) -> Ramp:
        kept = range(self.size)[part]
        return Ramp(self.start + self.step * kept.start, self.step * kept.step, len(kept), self.dtype)

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        return self.at(np.arange(self.size)).astype(dtype or self.dtype, copy=False)


def counting_ramp(size: int, step: int = 1) -> Ramp:
    return Ramp(0, step, size, np.dtype("int64"))


def stays_near(labels: Array, start: float, step: float, tolerance: float = 0) -> bool:
    """Whether each of `labels` is within `tolerance` of `start + step * n`."""
    steps = step * np.arange(min(labels.size, _PIECE))
    for first in range(0, labels.size, _PIECE):
        piece = labels[first : first + _PIECE]
        even = steps[: piece.size] + (start + step * first)
        if not (np.all(np.abs(piece - even) <= tolerance) if tolerance else np.array_equal(piece, even)):
            return False
    return True


def as_ramp(labels: Array, dtype: DType) -> Ramp | None:
    """`labels` as a ramp of that type, if they are one."""
    if labels.ndim != 1 or labels.size < 2 or dtype.kind not in "iuf":
        return None
    start, second, last = (labels[n].item() for n in (0, 1, -1))
    step, largest = second - start, max(abs(start), abs(last))
    if not step or not largest < 2**62 or start + step * (labels.size - 1) != last:
        return None
    if dtype.kind == "f":  # All must be whole multiples of a power of two, with a bit to spare for differences.
        unit = 2.0 ** max(math.frexp(largest)[1] + 1 - np.finfo(dtype).nmant, -1000)
        if start % unit or step % unit:
            return None
    return Ramp(start, step, labels.size, dtype) if stays_near(labels, start, step) else None


def labels_at(labels: Array | Ramp, positions: Array, axis: int = 0) -> Array:
    return labels.at(positions) if isinstance(labels, Ramp) else labels.take(positions, axis)
