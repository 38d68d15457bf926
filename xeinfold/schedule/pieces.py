"""Which pieces of which chunks make up the part of an array that a task reads."""

from __future__ import annotations

import functools
import hashlib
import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..tiling.ranges import Ranges, between, by_interval, length, longest, positions, ranges_of

# If a task needs at most CUT_SHARE of a chunk of at least CUT_BYTES, a task of its own cuts that piece out first. The
# whole chunk then need not travel to another worker, nor stay in memory.
CUT_BYTES = 2**17
CUT_SHARE = 0.6


class Piece(NamedTuple):
    chunk: tuple[int, ...]  # its place among the array's chunks
    chunk_shape: tuple[int, ...]
    ranges: tuple[Ranges, ...]  # within the chunk
    shape: tuple[int, ...]
    corner: tuple[int, ...]  # within the gathered array

    def as_cut(self) -> Piece:
        """The same piece, once it is an array of its own."""
        return self._replace(chunk_shape=self.shape, ranges=tuple(((0, size),) for size in self.shape))


@dataclass(frozen=True, eq=False)
class Gather:
    """An array that is made of `pieces`. What none of them covers takes no part in the fold."""

    shape: tuple[int, ...]
    pieces: tuple[Piece, ...] = ()
    has_gaps: bool = False
    then_take: tuple[Array, int] | None = None  # positions to take once the pieces are joined, and their axis

    @property
    def copies(self) -> bool:
        """Whether the array is more than a view of one chunk."""
        stretches = sum(math.prod(map(len, piece.ranges)) for piece in self.pieces[:2])
        return stretches > 1 or self.has_gaps or self.then_take is not None


@dataclass(frozen=True, eq=False)
class Chunked:
    """An input array as a dask graph holds it. An array in memory enters the graph once, as one chunk."""

    name: str
    edges: tuple[Array, ...]
    itemsize: int
    is_lazy: bool = True
    order: tuple[Array, int] | None = None  # where each position along an axis is stored, and that axis
    is_converted: bool = False  # to a type or byte order that kernels read
    # by axis: edges at which pieces end, so that neighbouring tasks ask for the same pieces
    seams: Mapping[int, Array] = field(default_factory=dict)
    made_from: Chunked | None = None  # the same array in other chunks, if tasks of the fold make these

    @property
    def chunk_bytes(self) -> int:
        return self.itemsize * math.prod(map(longest, self.edges))

    def regrouped(self, edges: tuple[Array, ...]) -> Chunked:
        """The same array, in chunks that have `edges`."""
        if all(map(np.array_equal, edges, self.edges)):
            return self
        name = hashlib.blake2b(repr((self.name, [own.tolist() for own in edges])).encode(), digest_size=16).hexdigest()
        return replace(self, name=f"fold-regroup-{name}", edges=edges, made_from=replace(self, order=None, seams={}))

    def making(self, chunk: tuple[int, ...]) -> Gather:
        """How one chunk is made of those of `made_from`."""
        assert self.made_from is not None
        return self.made_from.gather([between(*own[n : n + 2]) for own, n in zip(self.edges, chunk, strict=True)])

    def is_cut(self, piece: Piece) -> bool:
        if piece.shape == piece.chunk_shape:
            return False
        whole = math.prod(piece.chunk_shape)
        return self.is_lazy and whole * self.itemsize >= CUT_BYTES and math.prod(piece.shape) <= CUT_SHARE * whole

    def held(self, gather: Gather) -> dict[Hashable, int]:
        """The bytes of each array that a task holds to make `gather`."""
        found: dict[Hashable, int] = {}
        for piece in gather.pieces:
            ranges, shape = (piece.ranges, piece.shape) if self.is_cut(piece) else (None, piece.chunk_shape)
            found[self.name, piece.chunk, ranges] = self.itemsize * math.prod(shape)
        return found

    def gather(self, wanted: Sequence[Ranges], cells: Mapping[int, Array] | None = None) -> Gather:
        """How to make the part of the array that has the `wanted` ranges along each axis.

        `cells` may list cells, the boxes between seams, by their numbers along each axis. Then only those are read.
        """
        if self.order is None or not all(wanted):
            return self._as_stored(wanted, cells or {})
        stored_at, axis = self.order
        places, edges = stored_at[positions(wanted[axis])], self.edges[axis]
        stored = ranges_of(np.unique(edges.searchsorted(places, "right") - 1), edges)
        gather = self._as_stored((*wanted[:axis], stored, *wanted[axis + 1 :]), {})
        return replace(gather, then_take=(positions(stored).searchsorted(places), axis))

    def _as_stored(self, wanted: Sequence[Ranges], cells: Mapping[int, Array]) -> Gather:
        if not wanted:
            return Gather((), (Piece((), (), (), (), ()),))
        found = [
            tuple(zip(*each, strict=True))
            for each in itertools.product(*(_along(self, *pair) for pair in enumerate(wanted)))
        ]
        needed = set(zip(*(numbers.tolist() for numbers in cells.values()), strict=True))
        pieces = [Piece(*fields) for *fields, cell in found if not cells or tuple(cell[n] for n in cells) in needed]
        return Gather(tuple(map(length, wanted)), tuple(pieces), has_gaps=len(pieces) < len(found))


@functools.lru_cache(maxsize=64)  # Neighbouring tasks differ along one axis.
def _along(array: Chunked, axis: int, wanted: Ranges) -> list[tuple[int, int, Ranges, int, int, int]]:
    """For each piece along one axis: its entry in each field of `Piece`, and the number of its cell."""
    edges, corner, found = array.edges[axis], 0, []
    for chunk, in_chunk in by_interval(wanted, edges).items():
        low, high = edges[chunk : chunk + 2].tolist()
        for cell, within in (
            by_interval(in_chunk, array.seams[axis]) if axis in array.seams else {0: in_chunk}
        ).items():
            ranges, size = tuple([(start - low, stop - low) for start, stop in within]), length(within)
            found.append((chunk, high - low, ranges, size, corner, cell))
            corner += size
    return found
