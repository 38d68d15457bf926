"""Positions along one axis, as edges and as ranges."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from ..arrays import Array
from ..ir import I64, Axis
from ..ramp import Ramp, labels_at

Ranges = tuple[tuple[int, int], ...]  # ascending
Part = tuple[Ranges, ...]  # sources, by axis
Box = tuple[tuple[int, int], ...]  # one range for each axis
Edges = Mapping[Axis, Array]  # where chunks start along each axis, and where the last ends


def whole(size: int) -> Ranges:
    return ((0, size),) * bool(size)


def between(start: int, stop: int) -> Ranges:
    return ((int(start), int(stop)),) * bool(start < stop)


def regular_edges(size: int, step: int) -> Array:
    return np.append(np.arange(0, size, step), size)


def edges_of(chunks: Sequence[int]) -> Array:
    return np.concatenate([[0], np.cumsum(chunks, dtype=I64)])


def every(edges: Array, step: int) -> Array:
    """Each `step` intervals as one."""
    return np.union1d(edges[::step], edges[-1])


def split(edges: Array, most: int) -> Array:
    """Each interval in equal parts of at most `most`."""
    lengths = np.diff(edges)
    parts = -(-lengths // most)
    within = counting(np.zeros_like(parts), parts) * np.repeat(lengths, parts) // np.repeat(parts, parts)
    return np.append(np.repeat(edges[:-1], parts) + within, edges[-1])


def longest(edges: Array) -> int:
    return int(np.diff(edges).max(initial=0))


def length(ranges: Ranges) -> int:
    return sum([stop - start for start, stop in ranges])


def source_count(part: Part) -> int:
    return math.prod(map(length, part))


def extents(box: Box) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in box)


def shifted(box: Box, parent: Box) -> Box:
    """`box`, which counts from the corner of `parent`, in the positions that `parent` counts in."""
    return tuple((origin + start, origin + stop) for (origin, _), (start, stop) in zip(parent, box, strict=True))


def counting(starts: Array, counts: Array) -> Array:
    """The ranges that begin at `starts` and have `counts` members, end to end."""
    return np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())


def positions(ranges: Ranges) -> Array:
    starts, stops = np.array(ranges, I64).reshape(-1, 2).T
    return counting(starts, stops - starts)


def ranges_of(cells: Array, edges: Array | None = None) -> Ranges:
    """Ascending cells, or with no `edges` positions, joined into ranges."""
    if not len(cells):
        return ()
    breaks = np.flatnonzero(np.diff(cells) > 1)
    starts, stops = cells[np.append(0, breaks + 1)], cells[np.append(breaks, -1)] + 1
    if edges is not None:
        starts, stops = edges[starts], edges[stops]
    return tuple(zip(starts.tolist(), stops.tolist(), strict=True))


def joined(several: Sequence[Ranges]) -> Ranges:
    """Ranges that follow one another, as few as they can be."""
    found: list[tuple[int, int]] = []
    for start, stop in itertools.chain(*several):
        found.append((found.pop()[0] if found and found[-1][1] == start else start, stop))
    return tuple(found)


def by_interval(ranges: Ranges, edges: Array) -> dict[int, Ranges]:
    """What lies of `ranges` between each two edges, by the number of that interval."""
    found: dict[int, Ranges] = {}
    for start, stop in ranges:
        first, last = edges.searchsorted(start, "right") - 1, edges.searchsorted(stop, "left")
        for number, (low, high) in enumerate(itertools.pairwise(edges[first : last + 1].tolist()), int(first)):
            if low < high:
                found[number] = (*found.get(number, ()), (max(low, start), min(high, stop)))
    return found


def boxes(shape: Sequence[int], steps: Sequence[int]) -> Iterator[Box]:
    """Boxes of `steps` that cover `shape`, in C order."""
    return itertools.product(
        *([(n, min(n + step, size)) for n in range(0, size, step)] for size, step in zip(shape, steps, strict=True))
    )


def box_extents(
    axes: tuple[Axis, ...], sizes: Mapping[Axis, int], volume: int, longest_row: int | None = None
) -> dict[Axis, int]:
    """A box of at most `volume` that is filled from the last axis. On a grid, its rows stop at `longest_row`."""
    extents = {}
    for place, axis in reversed(list(enumerate(axes))):
        before = math.prod(sizes[other] for other in axes[:place])
        limit = volume if longest_row is None or place < len(axes) - 1 else max(longest_row, volume // max(before, 1))
        extents[axis] = max(1, min(sizes[axis], limit, volume))
        volume //= extents[axis]
    return extents


def input_view(array: Array | Ramp, slices: Iterable[slice]) -> Array | Ramp:
    return array.sliced(*slices) if isinstance(array, Ramp) else view(array, slices)


def view(array: Array, slices: Iterable[slice]) -> Array:
    """A part of `array` along its first axes. It is an array even if it has no axes, where indexing gives a number."""
    index = tuple(slices)
    return array[index] if index else array


def labels_within(labels: Array | Ramp, ranges: Ranges, axis: int = 0) -> Array | Ramp:
    """A single range of a ramp stays a ramp."""
    if isinstance(labels, Ramp) and len(ranges) <= 1:
        return labels.sliced(slice(*(ranges or [(0, 0)])[0]))
    return labels_at(labels, positions(ranges), axis)
