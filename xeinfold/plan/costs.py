"""How many tasks a stage has, and the most memory that one of them holds."""

from __future__ import annotations

import math

from .. import ir
from .geometry import Recipe, StagePlan, Tiling
from .program import COLUMNS, RUN
from .ranges import extents, length, positions
from .tasks import Job, Schedule


def _working_bytes(recipe: Recipe, tiling: Tiling) -> int:
    """A kernel's scratch, and what planning its tiles takes."""
    program, sizes = recipe.program, tiling.sizes
    labels = sum(math.prod(sizes[axis] for axis in v.dims) for v in ir.variables(program.mask))
    cells = math.prod(map(len, tiling.cells.values()))
    planning = 2**16 + labels + 16 * cells + 3 * tiling.visits.segments.nbytes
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
    part = max((part for chain in job.chains for part in chain), key=lambda part: math.prod(map(length, part)))
    sources = dict(zip(program.sources, part, strict=True))
    ranges = sources | {axis: (bounds,) for axis, bounds in zip(program.outputs, job.box, strict=True)}
    labels = {variable: schedule.labels[variable] for variable in ir.variables(program.mask)}
    for variable in labels:
        for place, axis in enumerate(variable.dims):
            labels[variable] = labels[variable].take(positions(ranges[axis]), place)
    sizes = {**schedule.sizes, **dict(zip(program.outputs, extents(job.box), strict=True))}
    return Tiling(program, sizes | {axis: length(own) for axis, own in sources.items()}, sources, labels)


def on_dask(schedule: Schedule) -> tuple[int, int]:
    """The tasks that fold or merge, and the bytes of the largest task, with its inputs."""
    count = arrays = 0
    for job, repeats in schedule.distinct_jobs():
        count, arrays = count + repeats * schedule.task_count(job), max(arrays, schedule.task_bytes(job))
    working = max(_working_bytes(schedule.recipe, _tiling(schedule, job)) for job in schedule.widest_jobs())
    return count, arrays + working
