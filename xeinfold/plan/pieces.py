"""Which pieces of which chunks make up the part of an array that a task reads."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .ranges import Box, Ranges, by_interval, clipped, length, positions, ranges_of

Array = Any
# A task of its own cuts a small share out of a large chunk, so that the chunk need neither travel nor stay.
CUT_BYTES = 2**17
_CUT_SHARE = 0.6


class Piece(NamedTuple):
    chunk: tuple[int, ...]  # its place among the array's chunks
    chunk_shape: tuple[int, ...]
    ranges: tuple[Ranges, ...]  # within the chunk
    corner: tuple[int, ...]  # within the gathered array

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(length, self.ranges))

    def as_cut(self) -> Piece:
        """The same piece, once it is an array of its own."""
        return self._replace(chunk_shape=self.shape, ranges=tuple(((0, size),) for size in self.shape))


@dataclass(frozen=True, eq=False)
class Gather:
    """An array that is made of `pieces`. What none of them covers takes no part in the fold."""

    shape: tuple[int, ...]
    pieces: tuple[Piece, ...] = ()
    has_gaps: bool = False
    then_take: tuple[Array, int] | None = None  # positions, and their axis

    @property
    def copies(self) -> bool:
        """Whether the array is more than a view of one chunk."""
        stretches = sum(math.prod(map(len, piece.ranges)) for piece in self.pieces[:2])
        return stretches > 1 or self.has_gaps or self.then_take is not None


@dataclass(frozen=True, eq=False)
class Chunked:
    """An array in a graph. One in memory enters it once, as one chunk."""

    name: str
    edges: tuple[Array, ...]
    itemsize: int
    is_lazy: bool = True
    order: tuple[Array, int] | None = None  # where each position along an axis is stored, and that axis

    def is_cut(self, piece: Piece) -> bool:
        whole = math.prod(piece.chunk_shape)
        return self.is_lazy and whole * self.itemsize >= CUT_BYTES and math.prod(piece.shape) <= _CUT_SHARE * whole

    def held(self, gather: Gather) -> dict[Any, int]:
        """The bytes of each array that a task holds to make `gather`."""
        found = {}
        for piece in gather.pieces:
            ranges, shape = (piece.ranges, piece.shape) if self.is_cut(piece) else (None, piece.chunk_shape)
            found[self.name, piece.chunk, ranges] = self.itemsize * math.prod(shape)
        return found

    def gather(self, wanted: Sequence[Ranges]) -> Gather:
        if self.order is None or not all(wanted):
            return self._as_stored(wanted)
        stored_at, axis = self.order
        places, edges = stored_at[positions(wanted[axis])], self.edges[axis]
        stored = ranges_of(np.unique(edges.searchsorted(places, "right") - 1), edges)
        gather = self._as_stored((*wanted[:axis], stored, *wanted[axis + 1 :]))
        return replace(gather, then_take=(positions(stored).searchsorted(places), axis))

    def _as_stored(self, wanted: Sequence[Ranges]) -> Gather:
        per_axis = []
        for ranges, edges in zip(wanted, self.edges, strict=True):
            along, corner = [], 0
            for chunk, within in by_interval(ranges, edges).items():
                low, high = edges[chunk : chunk + 2].tolist()
                along.append((chunk, high - low, tuple((start - low, stop - low) for start, stop in within), corner))
                corner += length(within)
            per_axis.append(along)
        shape = tuple(map(length, wanted))
        if not shape:
            return Gather((), (Piece((), (), (), ()),))
        return Gather(shape, tuple(Piece(*zip(*each, strict=True)) for each in itertools.product(*per_axis)))

    def trimmed(self, gather: Gather, axes: Sequence[int], needed: Mapping[tuple[int, ...], Box]) -> Gather:
        """Less what lies outside the box that is `needed` of each chunk, along `axes`."""
        pieces = []
        for piece in gather.pieces:
            if (box := needed.get(tuple(piece.chunk[axis] for axis in axes))) is None:
                continue
            ranges, corner = list(piece.ranges), list(piece.corner)
            for axis, (low, high) in zip(axes, box, strict=True):
                origin = int(self.edges[axis][piece.chunk[axis]])
                corner[axis] += length(clipped(ranges[axis], 0, low - origin))
                ranges[axis] = clipped(ranges[axis], low - origin, high - origin)
            if all(ranges):
                pieces.append(piece._replace(ranges=tuple(ranges), corner=tuple(corner)))
        return gather if tuple(pieces) == gather.pieces else Gather(gather.shape, tuple(pieces), has_gaps=True)
