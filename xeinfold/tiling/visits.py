"""Which cells of sources each tile of targets must visit, found by descending a tree of label bounds."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .. import ir
from ..arrays import Array
from ..catalog.bounds import Bounds
from ..ir import I64, Axis, Expr, Labels, Variable
from ..optimize import intervals
from ..ramp import Ramp
from .ranges import counting

# The descent starts with at most this many boxes. Starting with fewer would save less than the extra level costs.
_FIRST_LEVEL = 2048
_FEW_CELLS = 2**16  # that cost less to bound one by one than to descend to
BATCH = 2**12  # boxes bounded at once, which keeps planning in the cache


@dataclass(frozen=True)
class Visits:
    """The cells that each tile visits, as segments of consecutive cells.

    Those of tile t are the rows of `segments[offsets[t]:offsets[t + 1]]`. A row has the first cell, the cell after the
    last, and whether the mask admits every pair in them. Tiles are numbered in C order over `axes`, and cells in C
    order over the source axes.
    """

    axes: tuple[Axis, ...]
    offsets: Array
    segments: Array

    def cells_per_tile(self) -> Array:
        running = np.zeros(len(self.segments) + 1, I64)
        np.cumsum(np.subtract(self.segments[:, 1], self.segments[:, 0], out=running[1:]), out=running[1:])
        return np.diff(running[self.offsets])


def _one_sided(expr: Expr, sides: Sequence[Mapping[Axis, Array]]) -> list[Expr]:
    """The largest parts of `expr` that read only one of `sides`, and are cheap to bound between all of its edges.

    A part that relates two long axes is not: a gradient folds both sides of a window's pairs as sources.
    """

    def suits(node: Expr) -> bool:
        if (edges := next((side for side in sides if node.axes.issubset(side)), None)) is None:
            return not node.args
        is_few = math.prod(len(edges[axis]) - 1 for axis in node.axes) <= _FEW_CELLS
        return is_few or not node.args or any(variable.axes == node.axes for variable in ir.variables(node))

    return ir.largest_parts([expr], suits)


def _reduced(bounds: Bounds, axis: int, starts: Array) -> Bounds:
    if len(starts) == bounds.low.shape[axis]:
        return bounds
    gaps = bounds.gaps is not False and np.logical_or.reduceat(bounds.gaps, starts, axis)
    return Bounds(np.fmin.reduceat(bounds.low, starts, axis), np.fmax.reduceat(bounds.high, starts, axis), gaps)


class _Descent:
    """Bounds the mask on large boxes of tiles × cells, and halves the boxes in which it may be both true and false.

    At a given level, a box is `2 ** shift` tiles or cells long on each axis, and is named by its index among boxes of
    that size. A part of the mask that reads only targets, or only sources, is bounded once for each tile or cell, and
    not for each pair of them.
    """

    def __init__(self, mask: Expr, data: Labels, tiles: Mapping[Axis, Array], cells: Mapping[Axis, Array]) -> None:
        self.mask, self.edges = mask, {**tiles, **cells}
        self.axes, self.cells = list(self.edges), [len(edge) - 1 for edge in self.edges.values()]
        self.dims = {part: tuple(a for a in self.axes if a in part.axes) for part in _one_sided(mask, (tiles, cells))}
        self.finest = {part: self._per_cell(part, data) for part in self.dims}
        self.coarse: dict[tuple[Expr, int], Bounds] = {}
        self.found: list[Array] = []

    def _of_labels(self, values: Array | Ramp, variable: Variable, dims: tuple[Axis, ...]) -> Bounds:
        if isinstance(values, Ramp):
            edges = self.edges[variable.dims[0]]
            ends = (edges[:-1], edges[1:] - 1)[:: 1 if values.step > 0 else -1]
            return Bounds(*(ir.aligned(values.at(end), variable.dims, dims) for end in ends))
        values = ir.aligned(values, variable.dims, dims)
        gaps = np.isnan(values) if values.dtype.kind == "f" else np.False_
        bounds = Bounds(values, values, gaps if gaps.any() else False)
        for axis in reversed(variable.dims):
            bounds = _reduced(bounds, dims.index(axis), self.edges[axis][:-1])
        return bounds

    def _per_cell(self, part: Expr, data: Labels) -> Bounds:
        dims = self.dims[part]
        found = intervals.bounds(part, {v: self._of_labels(data[v], v, dims) for v in ir.variables(part)})
        if not dims or isinstance(part, Variable):
            return found
        low, high, gaps = (np.broadcast_to(x, [len(self.edges[axis]) - 1 for axis in dims]) for x in found)
        return Bounds(low, high, gaps if gaps.any() else False)

    def _shifts(self, level: int) -> list[int]:
        return [
            level if axis in self.mask.axes else count.bit_length()
            for axis, count in zip(self.axes, self.cells, strict=True)
        ]

    def _counts(self, level: int) -> list[int]:
        return [-(-count >> shift) for count, shift in zip(self.cells, self._shifts(level), strict=True)]

    def _bounds(self, part: Expr, level: int, boxes: list[Array]) -> Bounds:
        if not self.dims[part]:
            return self.finest[part]
        if (part, level) not in self.coarse:
            bounds = self.finest[part]
            for place, count in enumerate(bounds.low.shape):
                bounds = _reduced(bounds, place, np.arange(0, count, 1 << level))
            # `take` is much faster on contiguous arrays.
            gaps = bounds.gaps is not False and np.ascontiguousarray(bounds.gaps)
            self.coarse[part, level] = Bounds(np.ascontiguousarray(bounds.low), np.ascontiguousarray(bounds.high), gaps)
        bounds = self.coarse[part, level]
        index = tuple(boxes[self.axes.index(axis)] for axis in self.dims[part])
        flat = np.ravel_multi_index(index, bounds.low.shape) if len(index) > 1 else index[0]
        return Bounds(
            bounds.low.take(flat),
            bounds.high.take(flat),
            isinstance(bounds.gaps, np.ndarray) and bounds.gaps.take(flat),
        )

    def run(self) -> Array:
        """The stretches of cells that the mask may admit, sorted."""
        level = 0
        while math.prod(self._counts(level)) > _FIRST_LEVEL:
            level += 1
        self._visit(level, list(np.indices(self._counts(level), np.int32).reshape(len(self.axes), -1)))
        stretches, self.found = np.concatenate(self.found), []
        stretches.sort()
        return stretches

    def _visit(self, level: int, boxes: list[Array]) -> None:
        if len(boxes[0]) > BATCH:
            for start in range(0, len(boxes[0]), BATCH):
                self._visit(level, [index[start : start + BATCH] for index in boxes])
            return
        verdict = intervals.bounds(self.mask, {part: self._bounds(part, level, boxes) for part in self.finest})
        full, partial = (np.broadcast_to(x, boxes[0].shape) for x in (verdict.low, verdict.high & ~verdict.low))
        if full.any() or not self.found:
            self._keep(level, [index[full] for index in boxes], full=True)
        boxes = [index[partial] for index in boxes]
        if level == 0:
            self._keep(level, boxes, full=False)
            return
        for place, (coarse, fine) in enumerate(zip(self._counts(level), self._counts(level - 1), strict=True)):
            if fine > coarse:
                second = boxes[place] * 2 + 1 < fine
                boxes = [
                    np.concatenate([index * 2, index[second] * 2 + 1] if i == place else [index, index[second]])
                    for i, index in enumerate(boxes)
                ]
        if len(boxes[0]):
            self._visit(level - 1, boxes)

    def _keep(self, level: int, boxes: list[Array], full: bool) -> None:
        """Record boxes as stretches of cells along the last axis.

        Each stretch is packed into one int64, so that sorting is fast: its start in C order, then six bits for the log₂
        of its length, then one bit for whether the mask admits all its pairs.
        """
        flat = np.zeros(len(boxes[0]), I64)
        for place, (count, shift) in enumerate(zip(self.cells, self._shifts(level), strict=True)):
            first = boxes[place].astype(I64) << shift
            flat = flat * count + first
            if shift and place < len(boxes) - 1:
                length = np.minimum(count - first, 1 << shift)
                flat, boxes = counting(flat, length), [np.repeat(index, length) for index in boxes]
        self.found.append(flat << 7 | shift << 1 | full)


def _segments(stretches: Array, cells_in_row: int, cell_count: int) -> tuple[Array, Array]:
    """Sorted stretches, joined where they touch, as segments and the tile of each."""
    starts, fulls = stretches >> 7, stretches & 1
    ends = starts + np.minimum(cells_in_row - starts % cells_in_row, 1 << (stretches >> 1 & 63))
    opens = np.ones(len(starts), bool)
    opens[1:] = (starts[1:] != ends[:-1]) | (fulls[1:] != fulls[:-1]) | (starts[1:] % cell_count == 0)
    starts, ends, fulls = starts[opens], ends[np.roll(opens, -1)], fulls[opens]
    tiles, first = np.divmod(starts, cell_count)
    return np.stack([first, first + ends - starts, fulls], axis=1), tiles


def plannable_codes(codes: Array) -> Array:
    """Groups' codes with NaN for none, since a negative number would stretch a cell's bounds over all lower groups."""
    return np.where(codes < 0, np.nan, codes)


def plan_visits(mask: Expr, data: Labels, tiles: Mapping[Axis, Array], cells: Mapping[Axis, Array]) -> Visits:
    """`tiles` has the edges of the tiles along each output axis, and `cells` those of the cells along each source."""
    axes = tuple(axis for axis in tiles if axis in mask.axes)
    tile_count = math.prod(len(tiles[axis]) - 1 for axis in axes)
    cell_count = math.prod(len(edges) - 1 for edges in cells.values())
    if cell_count == 0 or tile_count == 0:
        return Visits(axes, np.zeros(tile_count + 1, I64), np.zeros((0, 3), I64))
    if mask == ir.TRUE:
        return Visits(axes, np.arange(2), np.array([[0, cell_count, 1]]))
    descent = _Descent(mask, data, {axis: tiles[axis] for axis in axes}, cells)
    stretches = descent.run()
    # In batches, since a fine grid has many and the temporaries would outweigh its data.
    segments, offsets, count = np.empty((len(stretches), 3), I64), np.zeros(tile_count + 1, I64), 0
    for start in range(0, len(stretches), 8 * BATCH):
        joined, owners = _segments(stretches[start : start + 8 * BATCH], descent.cells[-1], cell_count)
        segments[count : count + len(joined)], count = joined, count + len(joined)
        offsets[owners[0] + 1 : owners[-1] + 2] += np.bincount(owners - owners[0])
    return Visits(axes, np.cumsum(offsets), segments[:count])
