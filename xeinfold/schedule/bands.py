"""Rows of blocks that all read much the same sources, as the blocks around a pole do.

Such a row is *crowded*. It is better joined into one block, and then split along an axis whose outputs share no
sources, so that each source travels once. The crowded rows and the others are two *bands*, each with its own schedule.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ..ir import Axis
from ..tiling.ranges import Edges, length, longest, ranges_of
from ..tuning import COLUMNS
from .tasks import Schedule

_CROWDED = 4  # A row is crowded if its blocks, between them, read each of its sources this many times.


def _joined(schedule: Schedule, axis: Axis) -> Schedule:
    """`schedule` with each row along `axis` joined into one block.

    No neighbour shares the pieces that such a block reads, so the inputs need no seams. Its tasks get half the usual
    room, since the results of the whole row wait beside them for the last one.
    """
    whole = {other: schedule.blocks[other][[0, -1]] for other in schedule.reach.axes if other != axis}
    inputs = tuple(replace(chunked, seams={}) for chunked in schedule.inputs)
    return replace(schedule.with_blocks(whole), inputs=inputs, limit=schedule.limit // 2)


def _crowded_rows(schedule: Schedule, joined: Schedule, axis: Axis) -> list[bool]:
    reach, found = schedule.reach, []
    others = [other for other in reach.axes if other != axis]
    columns = math.prod(longest(schedule.blocks[column]) for column in schedule.recipe.program.columns)
    for row, widths in enumerate(np.moveaxis(reach.widths(), reach.axes.index(axis), 0)):
        widest = dict(zip(others, np.unravel_index(widths.argmax(), widths.shape), strict=True))
        lengths = list(map(length, joined.reach.of({axis: row} | dict.fromkeys(others, 0))))
        is_shared = widths.size * reach.volume({axis: row} | widest) >= _CROWDED * math.prod(lengths) > 0
        # A joined row is split along the columns until it fits in a task. Each part computes the weights anew, so
        # joining pays only if every part still has many columns.
        parts = joined.source_bytes(lengths) // joined.limit + 1
        found.append(is_shared and columns >= parts * COLUMNS)
    return found


def in_bands(schedule: Schedule, chunks: Edges) -> list[Schedule]:
    """One schedule for the ordinary rows and another for the crowded ones, or just one if the rows are all alike.

    `chunks` are those of the result. None of them has rows of both bands.
    """
    if len(schedule.reach.axes) < 2 or 2 * schedule.largest_task_bytes() <= schedule.limit:
        return [schedule]  # Sources this small stay in a worker's memory, however often they are read.
    for axis in schedule.reach.axes:
        edges, joined = schedule.blocks[axis], _joined(schedule, axis)
        if np.isin(edges, chunks[axis]).all() and any(crowded := _crowded_rows(schedule, joined, axis)):
            bands = (schedule, np.flatnonzero(np.logical_not(crowded))), (joined, np.flatnonzero(crowded))
            return [
                own.sharing_reach(replace(own, rows=(axis, ranges_of(rows, edges)))) for own, rows in bands if len(rows)
            ]
    return [schedule]
