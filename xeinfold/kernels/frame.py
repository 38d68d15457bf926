"""A kernel's arguments, as one array of int64."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ..arrays import Array
from ..ir import Axis
from ..ramp import Ramp
from ..tiling.program import Program
from ..tiling.ranges import Ranges

RANK, WORD = Axis("rank", "", 0), Axis("word", "", 0)
HEADER = (
    "cancelled",  # set while the kernel runs, to make it skip what is left
    "offsets",  # the addresses of the plan's `Visits`
    "segments",
    "edges",  # the address of the edges of the cells along the last source axis
    "cells_in_row",
    "most_visited",  # no tile visits more sources
    "leaves",  # the address of each cell's leaf number; null if the whole fold is one leaf
    "corner",  # the address of the block's global start along each output, for a kernel that follows no plan
    "ranges",  # the address of a `range_table` of the last source axis, likewise
    "row_ranges",  # the address of the addresses of such tables for the other source axes
    "origin",  # the global position of this block's first group or, if it has no groups, of its first source
    "carried",  # the addresses of states to start from
    "carried_count",
    "exports",  # whether to write the states
    "finishes",  # whether to write the results
)


def address(array: Array | None) -> int:
    return 0 if array is None else array.ctypes.data


def range_table(ranges: Ranges) -> Array:
    """A row for each range of a block's sources: its global start and stop, and what makes its positions global.

    A last, empty range lies beyond all positions, so that a search needs no test for the end.
    """
    rows, held = [], 0
    for start, stop in (*ranges, (2**62, 2**62)):
        rows.append((start, stop, start - held))
        held += stop - start
    return np.array(rows, np.int64)


def pack(
    program: Program,
    header: Mapping[str, int],
    sizes: Mapping[Axis, int],
    extents: Mapping[Axis, int],
    plan_strides: Mapping[Axis, int],
    arrays: Sequence[Array | Ramp],
) -> Array:
    """`arrays` are the inputs, the results and the exported states. The caller keeps them alive."""
    entries = [header[name] for name in HEADER]
    entries += [sizes[axis] for axis in (*program.outputs, *program.sources, *program.inner_axes)]
    entries += [extents[axis] for axis in program.outputs]
    entries += [plan_strides.get(axis, 0) for axis in program.outputs]
    for array in arrays:
        if isinstance(array, Ramp):  # Its nth label is then the address of its nth element.
            entries += [int(array.start), int(array.step)]
        else:
            entries += [address(array), *array.strides]
    return np.array(entries, np.int64)
