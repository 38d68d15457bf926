"""Blocks for a pass that has no state to hand on, so that all the sources of an output must come to one task.

Few targets to a block keep few chunks waiting, and few columns keep a task small. Where that would cut chunks into
crumbs, they are first joined along the sources, and so cut in several rounds.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..arrays import Array
from ..ir import Axis, Variable
from ..tiling.ranges import Edges, box_extents, by_interval, every, length, longest, regular_edges, source_count, split
from .pieces import CUT_BYTES, Chunked
from .tasks import Schedule

_OVERLAP = 1.6  # Between them, the blocks along the targets gather each source at most this many times.
_PIECES_A_TASK = 256  # A piece should have at least this share of a task's bytes, or it is not worth a task to cut it.
_PIECES_A_ROUND = 32  # of one chunk, in each round of cutting


def _sharing_axis(schedule: Schedule) -> Axis | None:
    """The one output, if there is just one, along which blocks need different sources."""
    program = schedule.recipe.program
    axes = [axis for axis in program.outputs if axis in program.targets or axis == program.whole_in_a_tile]
    return axes[0] if len(axes) == 1 else None


def _reached(schedule: Schedule) -> int:
    return source_count(schedule.widest_jobs[0].largest_part)


def _reached_bytes(schedule: Schedule) -> int:
    return schedule.source_bytes(list(map(length, schedule.widest_jobs[0].largest_part)))


def _joined_sources(chunked: Chunked, places: list[int], together: int) -> tuple[Array, ...]:
    edges = list(chunked.edges)
    for place in reversed(places):
        if (step := min(together, len(edges[place]) - 1)) > 1:
            edges[place], together = every(edges[place], step), together // step
    return tuple(edges)


def _regrouped(chunked: Chunked, variable: Variable, schedule: Schedule, columns: Edges) -> Chunked:
    """The input in chunks that give pieces of a worthwhile size, when they are cut at the edges of `columns`."""
    sources = [n for n, axis in enumerate(variable.dims) if axis in schedule.recipe.program.sources]
    wanted = {n: np.union1d(columns[axis], chunked.edges[n]) for n, axis in enumerate(variable.dims) if axis in columns}
    piece_bytes = max(1, schedule.limit // _PIECES_A_TASK)
    while chunked.is_lazy:
        parts = {n: -(-longest(chunked.edges[n]) // longest(edges)) for n, edges in wanted.items()}
        if math.prod(parts.values()) == 1:
            break
        together = min(math.prod(parts.values()), _PIECES_A_ROUND) * piece_bytes // chunked.chunk_bytes
        # A chunk of less than CUT_BYTES would be held whole.
        together = max(together, -(-min(CUT_BYTES, schedule.limit // 4) // chunked.chunk_bytes))
        chunked = chunked.regrouped(_joined_sources(chunked, sources, together))
        is_whole = all(len(chunked.edges[n]) <= 2 for n in sources)
        if is_whole or math.prod(parts.values()) * piece_bytes <= 2 * chunked.chunk_bytes:
            break
        # Cut a part of the way. The next round joins these pieces, and cuts them further.
        finer, left = list(chunked.edges), max(2, min(_PIECES_A_ROUND, chunked.chunk_bytes // piece_bytes))
        for n, count in parts.items():
            finer[n] = np.union1d(finer[n], every(wanted[n], -(-count // min(left, count))))
            left //= min(left, count)
        if all(map(np.array_equal, finer, chunked.edges)):
            break
        chunked = chunked.regrouped(tuple(finer))
    return chunked


def _with_columns(schedule: Schedule, volume: int) -> Schedule:
    """`schedule`, with at most `volume` columns to a block."""
    program = schedule.recipe.program
    axes = schedule.axes_sharing_no_sources
    most = box_extents(axes, {axis: longest(schedule.blocks[axis]) for axis in axes}, volume)
    columns = {axis: split(schedule.blocks[axis], most[axis]) for axis in axes}
    narrow = schedule.with_blocks(columns)
    inputs = (_regrouped(*pair, schedule, columns) for pair in zip(schedule.inputs, program.inputs, strict=True))
    return narrow.sharing_reach(replace(narrow, inputs=tuple(inputs)))


def _fitted(schedule: Schedule) -> Schedule:
    """`schedule`, with as many columns to a block as fit in a task."""
    volume = math.prod(longest(schedule.blocks[axis]) for axis in schedule.axes_sharing_no_sources)
    # The first guess spares listing the pieces of a block that is far too large.
    needed = _reached_bytes(schedule)
    volume = max(1, min(volume, volume * schedule.limit // needed))
    found = _with_columns(schedule, volume)
    while volume > 1 and (held := found.largest_task_bytes()) > schedule.limit:
        volume = max(1, min(volume * schedule.limit // held, volume * 7 // 8))
        narrower = _with_columns(schedule, volume)
        if 4 * _reached_bytes(narrower) < schedule.limit:
            break  # The sources are not what makes the task large.
        found = narrower
    return found


def _shorter_and_longer(schedule: Schedule, axis: Axis) -> tuple[Iterator[Array], Iterator[Array]]:
    edges, size = schedule.blocks[axis], schedule.sizes[axis]
    halvings = range(1, longest(edges).bit_length() * (axis not in schedule.chunks))
    shorter = (regular_edges(size, -(-longest(edges) >> n)) for n in halvings)
    return shorter, (every(edges, 2**n) for n in range(1, (len(edges) - 2).bit_length() + 1))


def _with_few_targets(schedule: Schedule, axis: Axis) -> Schedule:
    """Short blocks along `axis`, but not so short that they gather much the same sources."""
    allowed = _OVERLAP * _reached(schedule.with_blocks({axis: schedule.blocks[axis][[0, -1]]}))

    def gathers_little(other: Schedule) -> bool:
        sources = sum(source_count(job.largest_part) for job in other.widest_jobs) / len(other.widest_jobs)
        return sources * schedule.sizes[axis] / longest(other.blocks[axis]) <= allowed

    shorter, longer = _shorter_and_longer(schedule, axis)
    if not gathers_little(schedule):
        return next(filter(gathers_little, (schedule.with_blocks({axis: edges}) for edges in longer)), schedule)
    for edges in shorter:
        if schedule.largest_task_bytes() <= schedule.limit:
            break
        other = schedule.with_blocks({axis: edges})
        if not gathers_little(other) or _chunks_read(other) * other.counts[axis] > 4 * _chunk_count(schedule):
            break
        schedule = other
    return schedule


def _chunks_read(schedule: Schedule) -> int:
    """Along the sources, by the widest block."""
    pairs = zip(schedule.recipe.program.sources, schedule.widest_jobs[0].largest_part, strict=True)
    return math.prod(len(by_interval(own, schedule.chunks[axis])) for axis, own in pairs if axis in schedule.chunks)


def _chunk_count(schedule: Schedule) -> int:
    return math.prod(
        len(edges) - 1 for axis, edges in schedule.chunks.items() if axis in schedule.recipe.program.sources
    )


def gathered(schedule: Schedule) -> Schedule:
    """`schedule` with other blocks, whose tasks hold all their sources and stay under its limit if they can."""
    if (axis := _sharing_axis(schedule)) is not None:
        schedule = _with_few_targets(schedule, axis)
    return _fitted(schedule)
