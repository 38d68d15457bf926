"""The sources that the mask can admit for each block of outputs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from .. import ir
from ..arrays import Array
from ..ir import F64, I64, TRUE, Axis, Labels, Variable, call
from ..rounding import RUN
from ..stages import Order
from ..tiling.passes import Recipe
from ..tiling.ranges import Edges, Part, counting, length, longest, positions, ranges_of, regular_edges, split, whole
from ..tiling.visits import plan_visits, plannable_codes

Place = Mapping[Axis, int]
_CELLS_A_CHUNK = 32  # With one source axis, a task reads less than one cell more than it needs at each end.
_FINEST_CELLS = 2**16  # Long chunks are divided further, until the axis has about this many cells.
# On a grid, a block is planned as this many tiles along each axis, since the bounds on the distance from a large patch
# of a sphere are loose.
_TILES_A_BLOCK = 3
_MOST_MATCHES = 2**22  # of single targets with cells, which may all have to be tried


def cells_of(recipe: Recipe, sizes: Mapping[Axis, int], chunks: Edges, rim: int) -> dict[Axis, Array]:
    """The edges, along each source axis, of the cells that a block's reach is made of.

    On a grid, a chunk has three cells along each axis: its middle, and a rim of 1/`rim` of its length on each side.
    Tasks take whole cells, so they can share them. If each cut out its exact halo, those would add up to several times
    the chunk.
    """
    program, cells = recipe.program, {}
    for axis in program.sources:
        edges = np.unique(chunks.get(axis, [0, sizes[axis]]))
        if len(program.sources) == 1:
            step = min(max(1, longest(edges) // _CELLS_A_CHUNK), max(RUN, sizes[axis] // _FINEST_CELLS))
            edges = np.union1d(edges, regular_edges(sizes[axis], step))
        elif len(edges) > 2 and axis in recipe.mask.axes:
            width = -(-np.diff(edges) // rim)
            edges = np.unique(np.concatenate([edges, edges[:-1] + width, edges[1:] - width]))
        cells[axis] = edges
    return cells


def _has_known_groups(grouping: ir.Grouping, labels: Labels) -> bool:
    """Whether planning can bound the groups: they are elementwise functions of labels."""
    nodes = ir.walk(grouping.group)
    return all(node in labels or ir.is_call(node) or isinstance(node, ir.Constant) for node in nodes)


class BlockReach:
    """The reach of each block. Blocks that differ only along axes other than `axes` have the same one."""

    def __init__(self, recipe: Recipe, sizes: Mapping[Axis, int], labels: Labels, cells: Edges, blocks: Edges) -> None:
        program, mask, labels = recipe.program, recipe.mask, dict(labels)
        if program.grouping and len(blocks[program.grouping.axis]) > 2 and _has_known_groups(program.grouping, labels):
            groups, code = Variable(-1, (program.grouping.axis,), F64), program.grouping.group
            if isinstance(code, Variable):
                codes, code = labels[code], Variable(-2, code.dims, F64)
                labels[code] = plannable_codes(np.asarray(codes))
            mask = ir.all_of([mask, call("equal", ir.cast(code, F64), groups)])
            labels[groups] = np.arange(sizes[program.grouping.axis], dtype=F64)
        self.everything = tuple(whole(sizes[axis]) for axis in program.sources)
        self.cells, self.visits = list(cells.values()), None
        self.axes = () if 0 in sizes.values() else tuple(axis for axis in blocks if axis in mask.axes)
        self.counts = tuple(len(blocks[axis]) - 1 for axis in self.axes)
        if mask != TRUE and 0 not in sizes.values():
            parts = _TILES_A_BLOCK if len(cells) > 1 and 1 < len(self.axes) <= 3 else 1
            tiles = {axis: split(blocks[axis], -(-longest(blocks[axis]) // parts)) for axis in self.axes}
            if parts > 1:  # A block that spans many chunks needs more, each no longer than a cell.
                tiles = {axis: split(edges, max(map(longest, cells.values()))) for axis, edges in tiles.items()}
            # The labels of a block's targets may lie far apart, and equal none of those between them.
            matched = ir.axes_of(c for c in ir.conjuncts(recipe.mask) if c.op == "equal").intersection(program.targets)
            single = tiles | {axis: np.arange(sizes[axis] + 1) for axis in self.axes if axis in matched}
            if math.prod(len(edges) - 1 for edges in (*single.values(), *cells.values())) <= _MOST_MATCHES:
                tiles = single
            self.first_tiles = [tiles[axis].searchsorted(blocks[axis]) for axis in self.axes]
            self.visits = plan_visits(mask, labels, tiles, cells)

    def widths(self) -> Array:
        """A rough measure of the sources in reach of each block."""
        assert self.visits is not None
        return self._by_block(self.visits.cells_per_tile())

    def _by_block(self, by_tile: Array) -> Array:
        sums = by_tile.reshape([firsts[-1] for firsts in self.first_tiles])
        for n, firsts in enumerate(self.first_tiles):
            sums = np.add.reduceat(sums, firsts[:-1], n)
        return sums

    def by_width(self) -> list[Place]:
        """The places of the blocks, in order from the widest reach to the narrowest."""
        if self.visits is None:
            return [{}]
        order = np.argsort(-self.widths().ravel(), kind="stable")
        places = np.indices(self.counts).reshape(len(self.axes), len(order)).T[order]
        return [dict(zip(self.axes, place, strict=True)) for place in places.tolist()]

    def admitted(self, place: Place) -> tuple[Array, ...]:
        """The cells in reach, as their numbers along each axis."""
        assert self.visits is not None
        tiles, offsets = np.zeros(1, I64), self.visits.offsets
        for axis, firsts in zip(self.axes, self.first_tiles, strict=True):
            tiles = (tiles[:, None] * firsts[-1] + np.arange(firsts[place[axis]], firsts[place[axis] + 1])).ravel()
        segments = self.visits.segments[counting(offsets[tiles], offsets[tiles + 1] - offsets[tiles])]
        flat = np.unique(counting(segments[:, 0], segments[:, 1] - segments[:, 0]))
        return np.unravel_index(flat, [len(edges) - 1 for edges in self.cells])

    def sharing_chunks(self, places: Iterable[Place], chunks: Sequence[Array]) -> list[tuple[int, ...]]:
        """The blocks, by their numbers along `axes`, that reach a chunk which one of `places` does."""
        assert self.visits is not None
        homes = [own.searchsorted(cells[:-1], "right") - 1 for own, cells in zip(chunks, self.cells, strict=True)]
        is_read = np.zeros([len(own) for own in chunks], bool)
        for place in places:
            is_read[tuple(map(np.take, homes, self.admitted(place)))] = True
        before, (first, end, _) = np.append(0, np.cumsum(is_read[np.ix_(*homes)])), self.visits.segments.T
        hits = np.diff(np.append(0, np.cumsum(before[end] - before[first]))[self.visits.offsets])
        return list(map(tuple, np.argwhere(self._by_block(hits)).tolist()))

    def volume(self, place: Place) -> int:
        lengths = [np.diff(edges)[cells] for edges, cells in zip(self.cells, self.admitted(place), strict=True)]
        return int(np.prod(lengths, axis=0).sum())

    def of(self, place: Place) -> Part:
        """The box around the cells in reach. Near a pole it has whole rows, though the cells cover only the cap."""
        if self.visits is None:
            return self.everything
        return tuple(ranges_of(np.unique(c), e) for c, e in zip(self.admitted(place), self.cells, strict=True))


class ScatteredReach(BlockReach):
    """The reach of each block, where the pass takes its sources in another order than they are stored in.

    Reach is planned in both orders. Each plan includes every source that the mask admits, so a block needs only the
    sources that are in both.
    """

    def __init__(
        self,
        recipe: Recipe,
        sizes: Mapping[Axis, int],
        labels: Labels,
        cells: Edges,
        blocks: Edges,
        order: Order,
    ) -> None:
        super().__init__(recipe, sizes, labels, cells, blocks)
        self.place_of, (axis,) = order.place_of, recipe.program.sources
        stored = {v: np.take(x, self.place_of, v.dims.index(axis)) if axis in v.dims else x for v, x in labels.items()}
        self.stored = BlockReach(recipe, sizes, stored, cells, blocks)

    def of(self, place: Place) -> Part:
        (ranges,), (stored,) = super().of(place), self.stored.of(place)
        if length(stored) == len(self.place_of):
            return (ranges,)
        return (ranges_of(np.intersect1d(positions(ranges), self.place_of[positions(stored)], assume_unique=True)),)
