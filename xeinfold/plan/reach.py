"""The sources that the mask can admit for each block of outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import ir
from ..ir import I64, TRUE, Axis, Variable, call
from ..stages import Order
from .program import RUN, Program
from .ranges import Box, Edges, Part, counting, length, longest, positions, ranges_of, regular_edges
from .tiles import plan_visits

Array = Any
Place = Mapping[Axis, int]
_CELLS_A_CHUNK = 32  # along an axis; a halo is taken to within one cell


class Reach:
    """Blocks that differ only along axes other than `axes` have the same sources."""

    def __init__(
        self,
        program: Program,
        sizes: Mapping[Axis, int],
        labels: Mapping[Variable, Array],
        chunks: Edges,
        blocks: Edges,
    ) -> None:
        mask, labels = program.mask, dict(labels)
        if program.code is not None and program.swept is not None and len(blocks[program.swept]) > 2:
            groups = Variable(-1, (program.swept,), I64)
            mask = ir.all_of([mask, call("equal", program.code, groups)])
            labels[groups] = np.arange(sizes[program.swept])
        self.everything = tuple(((0, sizes[axis]),) * bool(sizes[axis]) for axis in program.sources)
        self.cells = []
        for axis in program.sources:
            edges = chunks.get(axis, np.array([0, sizes[axis]]))
            fineness = _CELLS_A_CHUNK if len(program.sources) <= 2 else _CELLS_A_CHUNK // 4
            step = min(max(1, longest(edges) // fineness), max(RUN, sizes[axis] >> 20)) if axis in mask.axes else 2**62
            self.cells.append(np.union1d(regular_edges(sizes[axis], step), edges))
        cells = dict(zip(program.sources, self.cells, strict=True))
        self.visits = None if mask == TRUE or 0 in sizes.values() else plan_visits(mask, labels, blocks, cells)
        self.axes = () if self.visits is None else self.visits.axes
        self.counts = tuple(len(blocks[axis]) - 1 for axis in self.axes)

    def widest(self, count: int) -> list[Place]:
        """The places with the most sources in reach."""
        tiles = [0] if self.visits is None else np.argsort(-self.visits.cells_per_tile(), kind="stable")[:count]
        return [dict(zip(self.axes, map(int, np.unravel_index(t, self.counts)), strict=True)) for t in tiles]

    def _admitted(self, place: Place) -> tuple[Array, ...]:
        assert self.visits is not None
        tile = 0
        for axis, count in zip(self.axes, self.counts, strict=True):
            tile = tile * count + place[axis]
        segments = self.visits.segments[self.visits.offsets[tile] : self.visits.offsets[tile + 1]]
        flat = counting(segments[:, 0], segments[:, 1] - segments[:, 0])
        return np.unravel_index(flat, [max(len(edges) - 1, 1) for edges in self.cells])

    def of(self, place: Place) -> Part:
        if self.visits is None:
            return self.everything
        return tuple(ranges_of(np.unique(c), e) for c, e in zip(self._admitted(place), self.cells, strict=True))

    def by_chunk(self, place: Place, chunks: Sequence[Array]) -> dict[tuple[int, ...], Box]:
        """The box of each chunk that is in reach. Near a pole, `of` has whole rows, and this only the cap."""
        admitted = self._admitted(place)
        starts = np.stack([edges[cells] for edges, cells in zip(self.cells, admitted, strict=True)])
        stops = np.stack([edges[cells + 1] for edges, cells in zip(self.cells, admitted, strict=True)])
        owners = np.stack([own.searchsorted(low, "right") - 1 for own, low in zip(chunks, starts, strict=True)])
        order = np.lexsort(owners)
        firsts = np.flatnonzero(np.diff(owners[:, order], prepend=-1).any(axis=0))
        lows, highs = np.minimum.reduceat(starts[:, order], firsts, 1), np.maximum.reduceat(stops[:, order], firsts, 1)
        found = zip(owners[:, order[firsts]].T.tolist(), lows.T.tolist(), highs.T.tolist(), strict=True)
        return {tuple(owner): tuple(zip(low, high, strict=True)) for owner, low, high in found}


class ScatteredReach(Reach):
    """Of the sources in reach in the stage's order, those that are also in reach in their stored order."""

    def __init__(
        self,
        program: Program,
        sizes: Mapping[Axis, int],
        labels: Mapping[Variable, Array],
        chunks: Edges,
        blocks: Edges,
        order: Order,
    ) -> None:
        super().__init__(program, sizes, labels, chunks, blocks)
        self.rank, (axis,) = order.rank, program.sources
        stored = {v: x.take(self.rank, v.dims.index(axis)) if axis in v.dims else x for v, x in labels.items()}
        self.stored = Reach(program, sizes, stored, chunks, blocks)

    def of(self, place: Place) -> Part:
        (ranges,), (stored,) = super().of(place), self.stored.of(place)
        if length(stored) == len(self.rank):
            return (ranges,)
        return (ranges_of(np.intersect1d(positions(ranges), self.rank[positions(stored)], assume_unique=True)),)
