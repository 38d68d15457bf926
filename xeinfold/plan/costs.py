"""How many tasks a stage has, and the most memory that one of them holds."""

from __future__ import annotations

import math

import numpy as np

from .. import ir
from .geometry import Recipe, StagePlan, Tiling
from .pieces import CUT_SHARE
from .program import COLUMNS, RUN
from .ranges import extents, length, longest, positions
from .tasks import Job, Schedule
from .tiles import BATCH

_MARGIN = 1.03
_OVERHEAD = 2**16  # Python's own objects


def _working_bytes(recipe: Recipe, tiling: Tiling) -> int:
    """A kernel's scratch, and what planning its tiles takes."""
    program, sizes = recipe.program, tiling.sizes
    labels = sum(math.prod(sizes[axis] for axis in v.dims) for v in ir.variables(program.mask))
    cells = math.prod(map(len, tiling.cells.values()))
    planning = _OVERHEAD + labels + 16 * cells + 3 * tiling.visits.segments.nbytes
    planning += 16 * min(tiling.tiles_total, BATCH) * len(list(ir.walk(program.mask))) * bool(program.mask.axes)
    lanes = math.prod(tiling.extents[axis] for axis in program.lanes) + 63
    ahead = 8 * lanes * math.prod(sizes[axis] for axis in program.inner_axes)
    if not program.splits:
        groups = 1 if program.code is None or program.swept is None else sizes[program.swept]
        return planning + ahead + 8 * recipe.words * (lanes * groups + 96)
    columns = min(math.prod(sizes[axis] for axis in program.columns), COLUMNS) + 6
    per_column = 16 * len(program.tallies) + (8 * recipe.words if recipe.leaf else 0)
    return planning + ahead + lanes * columns * per_column + len(program.tallies) * 8 * (COLUMNS + 16) * (RUN + 16)


def in_memory(plan: StagePlan) -> int:
    """Beyond the inputs, on one thread."""
    results = math.prod(ir.shape_of(plan.stage.outputs)) * plan.program.result_bytes
    return results + _working_bytes(plan.recipe, plan.tiling)


def _tiling(schedule: Schedule, job: Job) -> Tiling:
    program = schedule.recipe.program
    sources = dict(zip(program.sources, job.largest_part, strict=True))
    ranges = sources | {axis: (bounds,) for axis, bounds in zip(program.outputs, job.box, strict=True)}
    labels = {variable: schedule.labels[variable] for variable in ir.variables(program.mask)}
    for variable in labels:
        for place, axis in enumerate(variable.dims):
            labels[variable] = labels[variable].take(positions(ranges[axis]), place)
    sizes = {**schedule.sizes, **dict(zip(program.outputs, extents(job.box), strict=True))}
    return Tiling(program, sizes | {axis: length(own) for axis, own in sources.items()}, sources, labels)


def _moving_bytes(schedule: Schedule) -> int:
    """The largest task that only moves data: it cuts a chunk, or makes a chunk of results from blocks."""
    program, found = schedule.recipe.program, [0]
    for job in schedule.widest_jobs:
        for chunked, gather in zip(schedule.inputs, schedule.gathers(job, job.largest_part, True), strict=True):
            if any(map(chunked.is_cut, gather.pieces)):
                found.append(int((1 + CUT_SHARE) * chunked.itemsize * math.prod(map(longest, chunked.edges))))
    if not all(np.isin(schedule.blocks[axis], edges).all() for axis, edges in schedule.results.items()):
        chunk, block = (math.prod(map(longest, edges.values())) for edges in (schedule.results, schedule.blocks))
        nested = all(np.isin(edges, schedule.blocks[axis]).all() for axis, edges in schedule.results.items())
        found.append(program.result_bytes * (2 * chunk + (not nested) * max(block, chunk)))
    return max(found)


def on_dask(schedule: Schedule) -> tuple[int, int]:
    """The tasks that fold or merge, and the bytes of the largest task, with its inputs."""
    count = arrays = 0
    for job, repeats in schedule.distinct_jobs():
        count, arrays = count + repeats * schedule.task_count(job), max(arrays, schedule.task_bytes(job))
    working = max(_working_bytes(schedule.recipe, _tiling(schedule, job)) for job in schedule.widest_jobs)
    return count, int(_MARGIN * max(arrays + working, _moving_bytes(schedule) + _OVERHEAD))
