"""The visits of a vast block, planned a patch at a time, for those who only count or draw them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import numpy as np

from .. import ir
from ..arrays import Array
from ..ir import I64, Axis, Expr, Labels
from .program import Sizes
from .ranges import box_extents, boxes, input_view, regular_edges
from .visits import Visits, plan_visits

PATCH = 2**14  # tiles, and as many cells


class _Patches:
    """The tiles or the cells, which are `steps` long, in patches. Those of a patch are consecutive in C order."""

    def __init__(self, sizes: Sizes, steps: Mapping[Axis, int]) -> None:
        counts = {axis: -(-sizes[axis] // step) for axis, step in steps.items()}
        held = box_extents(tuple(steps), counts, PATCH)
        self.steps, lengths = steps, {axis: held[axis] * step for axis, step in steps.items()}
        self.edges = {axis: regular_edges(sizes[axis], length) for axis, length in lengths.items()}
        self.boxes = [
            dict(zip(steps, box, strict=True)) for box in boxes([sizes[a] for a in steps], [*lengths.values()])
        ]
        volumes = (math.prod(-((low - high) // steps[a]) for a, (low, high) in box.items()) for box in self.boxes)
        self.firsts = np.cumsum([0, *volumes], dtype=I64)

    def edges_within(self, number: int) -> dict[Axis, Array]:
        return {axis: regular_edges(high - low, self.steps[axis]) for axis, (low, high) in self.boxes[number].items()}


def visits_by_patch(
    mask: Expr, labels: Labels, sizes: Sizes, tile_steps: Mapping[Axis, int], cell_steps: Mapping[Axis, int]
) -> Iterator[Visits]:
    """Those of each patch of tiles in turn. Only where the mask is in doubt about two patches are they looked into."""
    tiles, cells = _Patches(sizes, tile_steps), _Patches(sizes, cell_steps)
    coarse = plan_visits(mask, labels, tiles.edges, cells.edges)
    for row, count in enumerate(np.diff(tiles.firsts)):
        every_tile = np.arange(count)
        owners, segments = [np.zeros(0, I64)], [np.zeros((0, 3), I64)]
        for first, end, is_full in coarse.segments[coarse.offsets[row] : coarse.offsets[row + 1]].tolist():
            if is_full:
                owners.append(every_tile)
                segments.append(np.tile([cells.firsts[first], cells.firsts[end], 1], (count, 1)))
                continue
            for column in range(first, end):
                box = tiles.boxes[row] | cells.boxes[column]
                own = {v: input_view(labels[v], (slice(*box[axis]) for axis in v.dims)) for v in ir.variables(mask)}
                fine = plan_visits(mask, own, tiles.edges_within(row), cells.edges_within(column))
                owners.append(np.repeat(every_tile, np.diff(fine.offsets)))
                segments.append(fine.segments + np.array([1, 1, 0]) * cells.firsts[column])
        order = np.argsort(owner := np.concatenate(owners), kind="stable")
        offsets = owner[order].searchsorted(np.arange(count + 1))
        yield Visits(coarse.axes, offsets, np.concatenate(segments)[order])
