"""A block's tiles of outputs, its cells of sources, and which cells each tile visits."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping

import numpy as np

from .. import ir
from ..arrays import Array
from ..ir import I64, Axis, Expr, Labels
from . import patches
from .program import Leaf, Program, Sizes, volume
from .ranges import Ranges, counting, positions, regular_edges
from .visits import Visits, plan_visits


def _cell_starts(ranges: Ranges, step: int) -> tuple[Array, Array]:
    """Where the cells of gathered `ranges` start, locally and globally, if they are cut at multiples of `step`."""
    firsts, stops = np.array(ranges, I64).reshape(-1, 2).T
    counts = (stops - 1) // step - firsts // step + 1
    starts = np.maximum(counting(firsts // step, counts) * step, np.repeat(firsts, counts))
    local = starts + np.repeat(np.cumsum(stops - firsts) - stops, counts)
    opens = np.diff(starts // step, prepend=-1) > 0  # A gap inside a run does not end it.
    return local[opens], starts[opens]


class Tiling:
    """`ranges` are the block's sources, by their global positions. `sizes` are its own.

    `mask` is what cells are skipped by: the program's mask, unless it is given with some stored conditions.
    A block that `is_lazy` has all the sources, and is never run as one, so its visits need not be held all at once.
    """

    def __init__(
        self,
        program: Program,
        sizes: Sizes,
        ranges: Mapping[Axis, Ranges],
        labels: Labels,
        mask: Expr | None = None,
        is_lazy: bool = False,
    ) -> None:
        self.is_lazy = is_lazy
        self.mask = program.mask if mask is None else mask
        self.program, self.sizes, self.ranges = program, sizes, ranges
        # Tilings are kept from task to task, so they must not hold on to the data.
        self.labels = {variable: labels[variable] for variable in ir.variables(self.mask)}
        self.extents = program.tile_extents(sizes)
        self.counts = {axis: -(-sizes[axis] // self.extents[axis]) for axis in program.outputs}
        self.tiles = math.prod(self.counts.values())

    def serves(self, program: Program, sizes: Sizes) -> bool:
        """Whether the same block has these tiles and cells under `program`, which suits another layout."""
        rows = [
            ([(a, own[a]) for a in p.sources], p.cell_length())
            for p, own in ((self.program, self.sizes), (program, sizes))
        ]
        return rows[0] == rows[1] and (program is self.program or self.extents == program.tile_extents(sizes))

    @functools.cached_property
    def _row_starts(self) -> tuple[Array, Array]:
        return _cell_starts(self.ranges[self.program.sources[-1]], self.program.cell_length())

    @functools.cached_property
    def row_edges(self) -> Array:
        """Of the cells along the last source axis. Along the others, each position has its own."""
        return np.append(self._row_starts[0], self.sizes[self.program.sources[-1]])

    @functools.cached_property
    def cell_count(self) -> int:
        *others, last = self.program.sources
        in_row = -(-self.sizes[last] // self.program.cell_length()) if self.is_lazy else len(self.row_edges) - 1
        return volume(tuple(others), self.sizes) * in_row

    @functools.cached_property
    def cells(self) -> dict[Axis, Array]:
        """Their edges along each source axis."""
        *others, last = self.program.sources
        return {axis: np.arange(self.sizes[axis] + 1) for axis in others} | {last: self.row_edges}

    @functools.cached_property
    def visits(self) -> Visits:
        mask = self.mask
        tiles = {a: regular_edges(self.sizes[a], self.extents[a]) for a in self.program.outputs if a in mask.axes}
        if mask == ir.TRUE and self.cell_count:  # No row needs to be listed.
            visits = Visits((), np.arange(2), np.array([[0, self.cell_count, 1]]))
        else:
            visits = plan_visits(mask, self.labels, tiles, self.cells)
        return self._as_tested(visits)

    def _as_tested(self, visits: Visits) -> Visits:
        tested = self.program.tested()
        if tested == ir.TRUE or not set(ir.conjuncts(tested)) <= set(ir.conjuncts(self.mask)):
            visits.segments[:, 2] = tested == ir.TRUE  # There is nothing to test, or something that was not planned.
        return visits

    @property
    def planned_tiles(self) -> int:
        """The tiles that have visits of their own. The others repeat those."""
        return math.prod(count for axis, count in self.counts.items() if axis in self.mask.axes)

    def visits_in_turn(self) -> Iterable[Visits]:
        """The same as `visits`, for one stretch of the tiles after another."""
        is_vast = self.tiles_total > 0 and max(self.planned_tiles, self.cell_count) > 4 * patches.PATCH
        if not (self.is_lazy and is_vast and self.mask != ir.TRUE):
            return [self.visits]
        *others, last = self.program.sources
        tiles = {axis: self.extents[axis] for axis in self.program.outputs if axis in self.mask.axes}
        cells = dict.fromkeys(others, 1) | {last: min(self.program.cell_length(), self.sizes[last])}
        return map(self._as_tested, patches.visits_by_patch(self.mask, self.labels, self.sizes, tiles, cells))

    @functools.cached_property
    def _cells_visited(self) -> tuple[int, int]:
        """By all the planned tiles, and by the one that visits most."""
        counts = map(Visits.cells_per_tile, self.visits_in_turn())
        sums, peaks = zip(*((int(own.sum()), int(own.max(initial=0))) for own in counts), strict=True)
        return sum(sums), max(peaks)

    @property
    def most_cells(self) -> int:
        return self._cells_visited[1]

    def cells_by_row(self) -> Array:
        """How many cells of each row are visited, where all tiles visit the same. Rows run along the last source."""
        firsts, ends = self.visits.segments[:, :2].T
        corners = np.arange(0, self.cell_count + 1, len(self.row_edges) - 1)
        begun = np.searchsorted(firsts, corners)
        before = np.append(0, np.cumsum(ends - firsts))[begun] - np.maximum(np.append(0, ends)[begun] - corners, 0)
        return np.diff(before).reshape([self.sizes[axis] for axis in self.program.sources[:-1]])

    @property
    def plan_strides(self) -> dict[Axis, int]:
        axes = self.visits.axes
        return {axis: math.prod(self.counts[later] for later in axes[n + 1 :]) for n, axis in enumerate(axes)}

    @property
    def tiles_total(self) -> int:
        return self.tiles * self.cell_count

    @functools.cached_property
    def tiles_visited(self) -> int:
        return self.tiles // max(self.planned_tiles, 1) * self._cells_visited[0]

    @functools.cached_property
    def most_visited(self) -> int:
        """An upper bound on the sources that one tile visits."""
        cell = min(self.program.cell_length(), self.sizes[self.program.sources[-1]])
        sources = math.prod(self.sizes[axis] for axis in self.program.sources)
        return min(sources, cell * self.most_cells)

    @functools.cached_property
    def work(self) -> float:
        return self.program.work(self.sizes, lambda: self.tiles_visited / max(self.tiles_total, 1))

    def leaves(self, leaf: Leaf) -> Array:
        """A number for each cell's leaf, which grows in C order."""
        numbers = np.zeros((), I64)
        rows = [positions(self.ranges[axis]) for axis in self.program.sources[:-1]]
        for starts, extent in zip([*rows, self._row_starts[1]], leaf, strict=True):
            places = starts // extent
            numbers = numbers[..., None] * (places.max(initial=0) + 1) + places
        return np.append(numbers, 0)  # Never empty, as a null address would mean that there are no leaves.
