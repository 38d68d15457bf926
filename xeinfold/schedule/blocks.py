"""Choosing the blocks of a pass: the outputs that each task computes.

Blocks start as the data's chunks. Thin ones are joined, and large ones are split. The choice changes no bit of a
result.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..ir import I64, TRUE, Axis, Chunks
from ..tiling.passes import Pass
from ..tiling.ranges import Edges, edges_of, every, longest, regular_edges, source_count, split
from ..tuning import COLUMNS
from .bands import in_bands
from .gathering import gathered
from .pieces import Chunked
from .reach import cells_of
from .tasks import Schedule

TINY_BYTES = 2**18  # A task's overhead outweighs less data than this.
_WIDE_BYTES = 2**16
# Joining tiny chunks leaves this many blocks, and splitting huge ones aims at it, so that the workers can share them.
_FEWEST_BLOCKS = 16
_RIMS = (3, 6, 12)
_SLACKS = (1.1, 1.5, 2, 4)  # multiples of the smallest task's size to try, where even that is over the limit
_SIZE_POWER = 3  # Halving the size of such tasks is worth 2³ times as many.
_TASK_WORK = 2**36  # about a second or two of a kernel's time


class _Blocks:
    def __init__(self, pass_: Pass, chunks: Chunks, inputs: Sequence[Chunked], limit: int) -> None:
        self.pass_, self.program, self.inputs, self.limit = pass_, pass_.program, tuple(inputs), limit
        self.order = pass_.order_in_tasks(chunks)
        self.chunks = {number: edges_of(chunks[axis]) for number, axis in pass_.axes.items() if axis in chunks}
        for variable, chunked in zip(self.program.inputs, inputs, strict=True):
            if chunked.is_lazy:  # An earlier stage may have made an axis of its own.
                own = zip(variable.dims, chunked.edges, strict=True)
                self.chunks = {axis: edges for axis, edges in own if axis in self.program.sources} | self.chunks
        edges = {axis: np.unique(self.chunks.get(axis, [0, pass_.sizes[axis]])) for axis in self.program.outputs}
        self.edges = {axis: found if len(found) > 1 else np.zeros(2, I64) for axis, found in edges.items()}
        self.block_bytes = limit // 4

    def volume(self, axes: Sequence[Axis]) -> int:
        return math.prod(longest(self.edges[axis]) for axis in axes)

    def count(self) -> int:
        return math.prod(len(edges) - 1 for edges in self.edges.values())

    def result_bytes(self) -> int:
        return self.volume(self.program.outputs) * self.program.result_bytes

    def input_bytes(self, sources: Edges | None = None) -> int:
        """Of the largest lazy input, for one block and one chunk of sources."""
        edges = {**(self.chunks if sources is None else sources), **self.edges}
        sizes = self.pass_.sizes | {axis: longest(found) for axis, found in edges.items()}
        lazy = (v for v, chunked in zip(self.program.inputs, self.inputs, strict=True) if chunked.is_lazy)
        return max((v.dtype.itemsize * math.prod(sizes[axis] for axis in v.dims) for v in lazy), default=0)

    def bytes(self) -> int:
        return max(self.result_bytes(), self.input_bytes(), 1)

    def join(self, axes: Sequence[Axis], together: int) -> None:
        for axis in reversed(axes):
            if (step := min(together, len(self.edges[axis]) - 1)) > 2 and axis in self.chunks:
                self.edges[axis], together = every(self.edges[axis], step), together // step

    def bound_unchunked(self) -> None:
        """Split the target and group axes that have no chunks of their own, where one block would be huge."""
        program, sizes = self.program, self.pass_.sizes
        if program.targets and (axis := program.targets[-1]) not in self.chunks:
            most = max(16, self.block_bytes * sizes[axis] // max(self.result_bytes(), 1))
            self.edges[axis] = regular_edges(sizes[axis], most)
        if program.grouping is not None:
            groups = program.grouping.axis
            is_one_chunk = all(len(self.chunks.get(axis, ())) <= 2 for axis in program.sources)
            states = 8 * program.words * self.volume(program.outputs)
            size = max(self.result_bytes(), 0 if is_one_chunk else min(states, self.input_bytes({})), 1)
            self.edges[groups] = split(self.edges[groups], max(1, self.block_bytes * self.volume([groups]) // size))

    def join_thin(self) -> None:
        """Join thin chunks, such as one map each, which would leave lanes empty or compute the same weights again."""
        for axes, volume in self.program.least_volumes() if self.bytes() >= _WIDE_BYTES else ():
            self.join(axes, min(self.block_bytes // self.bytes(), volume // self.volume(axes)))

    def join_few_targets(self) -> None:
        targets = self.program.targets
        wanted = self.program.least_targets(self.pass_.sizes) // self.volume(targets)
        self.join(targets, min(self.block_bytes // self.bytes(), wanted))

    def join_tiny(self) -> None:
        if (together := min(TINY_BYTES // self.bytes(), self.count() // _FEWEST_BLOCKS)) > 2:
            together = min(together, int(_TASK_WORK * self.count() / max(self.pass_.tiling.work, 1)))
            self.join(
                sorted(self.program.outputs, key=lambda axis: axis in (self.program.targets or self.program.lanes)),
                together,
            )

    def with_rim(self, rim: int) -> Schedule:
        """The schedule in which the cells at the border of a source chunk are 1/`rim` of its length."""
        pass_, program = self.pass_, self.program
        cells = cells_of(pass_.recipe, pass_.sizes, self.chunks, rim)
        inputs = list(self.inputs)
        for n, variable in enumerate(program.inputs):
            if inputs[n].is_lazy and len(cells) > 1 and pass_.recipe.mask != TRUE and variable.axes >= set(cells):
                inputs[n] = replace(inputs[n], seams={variable.dims.index(axis): cells[axis] for axis in cells})
        # If targets and sources read the same array, it gets the same seams for both, so that no task needs its chunks
        # whole.
        seamed = {chunked.name: chunked for chunked in inputs if chunked.seams}
        inputs = [chunked if chunked.seams else seamed.get(chunked.name, chunked) for chunked in inputs]
        given = pass_.recipe, pass_.sizes, pass_.labels, self.order, tuple(inputs), self.chunks, cells
        return Schedule(*given, dict(self.edges), dict(self.edges), self.limit)

    def schedule(self) -> Schedule:
        """The schedule, among those of `_RIMS`, in which typical blocks have the fewest sources in reach."""
        first = self.with_rim(_RIMS[0])
        if len(self.program.sources) == 1 or math.prod(first.reach.counts) == 1:
            return first
        places = first.reach.by_width()
        sample = places[:: -(-len(places) // 16)]
        schedules = [first, *map(self.with_rim, _RIMS[1:])]
        return min(schedules, key=lambda schedule: sum(map(schedule.reach.volume, sample)))

    def share_work(self) -> None:
        """Split a few chunks with much work into enough blocks for the workers to share."""
        program = self.program
        if self.count() >= _FEWEST_BLOCKS or not program.sharing_sources:
            return
        wanted = min(_FEWEST_BLOCKS, int(self.pass_.tiling.work // _TASK_WORK)) // self.count()
        for axis in sorted(program.outputs, key=lambda axis: axis in program.columns):
            size = longest(self.edges[axis])
            if axis != program.whole_in_a_tile and (parts := min(wanted, size)) > 1:
                self.edges[axis], wanted = split(self.edges[axis], -(-size // parts)), wanted // parts

    def share_groups(self) -> None:
        """Split groups that take several tiles. Those pass over the same sources, in one task or in many."""
        tiling, grouping = self.pass_.tiling, self.program.grouping
        if grouping is not None and (parts := min(tiling.counts[grouping.axis], _FEWEST_BLOCKS // self.count())) > 1:
            self.edges[grouping.axis] = split(self.edges[grouping.axis], -(-tiling.sizes[grouping.axis] // parts))

    def fit(self, schedule: Schedule, limit: int) -> Schedule:
        """Split the blocks until a task fits. If none can, split them only while that is worth the added tasks."""
        finest = self.split_to(schedule, limit)
        if finest is schedule or (least := finest.largest_task_bytes()) <= limit:
            return finest
        options = [finest, *(self.split_to(schedule, int(least * slack)) for slack in _SLACKS)]
        return min(options, key=lambda own: math.prod(own.counts.values()) * own.largest_task_bytes() ** _SIZE_POWER)

    def split_to(self, schedule: Schedule, limit: int) -> Schedule:
        """Split the blocks until a task fits, first along the axes that share no sources."""
        program = self.program
        if (held := schedule.largest_task_bytes()) <= limit:
            return schedule
        targets, others = program.targets, schedule.axes_sharing_no_sources
        if len(targets) == 1 and self.volume(others) >= COLUMNS**2:
            reached = source_count(schedule.reach.of(schedule.widest_jobs[0].place))
            is_wide = 3 * reached >= math.prod(self.pass_.sizes[axis] for axis in program.sources)
            if is_wide and not self.pass_.recipe.divisible:  # Blocks would each read much the same sources.
                schedule = schedule.with_blocks({targets[0]: self.edges[targets[0]][[0, -1]]})
                held = schedule.largest_task_bytes()
        for axis in (*others, *targets):
            whole = schedule.blocks[axis]
            while held > limit and (now := longest(schedule.blocks[axis])) > 1:
                edges = split(whole, max(1, min(now * limit // held, now - 1)))
                finer = schedule.with_blocks({axis: edges})
                if (less := finer.largest_task_bytes()) > limit and less > 0.9 * held:
                    break
                schedule, held = finer, less
        return schedule


def scheduled(pass_: Pass, chunks: Chunks, inputs: Sequence[Chunked], limit: int) -> list[Schedule]:
    """The schedules of a pass, one for each band of outputs. Their tasks stay under `limit` bytes if they can."""
    blocks = _Blocks(pass_, chunks, inputs, limit)
    if 0 in pass_.sizes.values():
        return [blocks.schedule()]
    blocks.bound_unchunked()
    chunk_edges = dict(blocks.edges)
    # No task can be smaller than one that reads one input chunk and writes one result chunk.
    floor = blocks.input_bytes() + blocks.result_bytes() * all(axis in blocks.chunks for axis in blocks.edges)
    blocks.join_thin()
    blocks.join_few_targets()
    blocks.join_tiny()
    blocks.share_work()
    blocks.share_groups()
    if pass_.program.needs_all_sources:
        bands = [gathered(blocks.schedule())]
        # Where the data has no chunks to follow, the result's stay regular, as Zarr needs.
        chunk_edges |= {
            axis: edges
            for axis, edges in bands[0].blocks.items()
            if axis not in blocks.chunks and longest(edges) < longest(chunk_edges[axis])
        }
    else:
        bands = in_bands(blocks.schedule(), chunk_edges)
    bands = [blocks.fit(band, max(band.limit, floor + band.limit // 2)) for band in bands]
    results = {
        axis: edges
        if axis in blocks.chunks
        else np.union1d(edges, np.concatenate([band.blocks[axis] for band in bands]))
        for axis, edges in chunk_edges.items()
    }
    return [band.sharing_reach(replace(band, results=results)) for band in bands]
