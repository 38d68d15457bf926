"""How many tasks a pass has, and the most memory that one of them holds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .. import ir
from ..ir import Pending
from ..ramp import Ramp
from ..run.recent import MOST_VALUES
from ..schedule.pieces import CUT_SHARE
from ..schedule.tasks import Job, Schedule
from ..schedule.threads import source_parts, threads_and_pieces
from ..stages import makers
from ..tiling.passes import Pass, Recipe
from ..tiling.program import volume
from ..tiling.ranges import extents, labels_within, length, longest
from ..tiling.strategies.selection import Selection
from ..tiling.strategies.stream import Stream
from ..tiling.tiles import Tiling
from ..tiling.visits import BATCH

_MARGIN = 1.03
_OVERHEAD = 2**16  # Python's own objects
_STAGE_BYTES = 2**15  # of the formulas, plan and labels of one stage
_KEEPING_BYTES = 80  # for each label, where they are so few that the call is bound once more, to be kept


def _planning_bytes(tiling: Tiling) -> int:
    if not tiling.program.visits_tiles:
        return _OVERHEAD
    mask = tiling.mask
    labels = sum(volume(v.dims, tiling.sizes) for v in ir.variables(mask))
    is_listed = mask != ir.TRUE or not tiling.program.adds_exactly
    rows = math.prod(tiling.sizes[axis] + 1 for axis in tiling.program.sources[:-1]) if is_listed else 1
    cells = rows * len(tiling.row_edges)
    bounds = 16 * min(tiling.tiles_total, BATCH) * len(list(ir.walk(mask))) * bool(mask.axes)
    return _OVERHEAD + labels + 16 * cells + 3 * tiling.visits.segments.nbytes + bounds


def _scratch_bytes(recipe: Recipe, tiling: Tiling) -> int:
    program, sizes = tiling.program, tiling.sizes
    if isinstance(program, Selection) and program.visits_tiles:  # A tile holds the sources that it visits.
        program = program.for_sizes(sizes)
        if program.tile_extents(sizes) != tiling.extents:
            tiling = Tiling(program, sizes, tiling.ranges, tiling.labels, tiling.mask)
        sizes = {**sizes, **dict.fromkeys(program.sources, 1), program.sources[-1]: tiling.most_visited}
    return program.scratch_bytes(sizes, tiling.extents, recipe.leaf is not None)


def _key_bytes(pass_: Pass) -> int:
    """What stays of binding the keys: their own and joint codes, their labels, and the edges of bins."""
    if (grouping := pass_.stages[0].grouping) is None:
        return 0
    keys = len(grouping.axis.name) if isinstance(grouping.axis.name, tuple) else 1
    coded = sum(ir.size_of(v.dims) for v in ir.variables(grouping.group) if v.label and v.dtype == ir.I64)
    edges = sum(ir.size_of(n.edges.axes) for n in ir.walk(grouping.group) if isinstance(n, ir.Bin))
    labels = grouping.axis.size if keys == 1 and coded else min(grouping.axis.size, coded)
    return 8 * (coded * (keys + (keys > 1)) + labels + 3 * edges)


def _is_stored_label(variable: ir.Variable) -> bool:
    return variable.label and not isinstance(variable.data, Ramp)


def waiting_bytes(passes: Sequence[Pass]) -> list[int]:
    """For each pass in memory, the call's own objects, and the earlier results that are still needed."""
    last_readers = {id(s): n for n, each in enumerate(passes) for s in makers(v.data for v in each.variables)}
    changes = np.zeros(len(passes) + 1, ir.I64)
    for number, each in enumerate(passes):
        size = math.prod(each.shape) * each.program.result_bytes
        changes[number + 1] += size
        changes[max(last_readers.get(id(stage), len(passes)) for stage in each.stages)] -= size
    changes[0] = _STAGE_BYTES * (sum(len(each.stages) for each in passes) - 1)  # _OVERHEAD covers the first.
    labels = (ir.size_of(v.dims) for each in passes for v in each.variables if _is_stored_label(v))
    changes[0] += _KEEPING_BYTES * max((count for count in labels if count <= MOST_VALUES), default=0)
    return list(map(int, np.cumsum(changes)[:-1]))


def with_margin(size: int) -> int:
    return int(_MARGIN * (size + _OVERHEAD))


def _as_laid_out(pass_: Pass) -> Tiling:
    """The strides of the caller's arrays, and this CPU, decide how many states a tile holds for each group."""
    tiling, arrays = pass_.tiling, [v.at_hand for v in pass_.variables if not isinstance(v.data, Pending)]
    if pass_.program.grouping is None or len(arrays) < len(pass_.variables):
        return tiling
    program = pass_.program.for_layout(arrays, pass_.sizes)
    if isinstance(program, Stream):
        from ..kernels.compiler import registers  # LLVM loads on first use.

        program = replace(program, vector=registers().lanes(ir.F64))
    return Tiling(program, pass_.sizes, tiling.ranges, tiling.labels, tiling.mask)


def in_memory(pass_: Pass, waiting: int) -> int:
    """Beyond the caller's arrays: the results, what earlier stages left or was reordered, and each thread's room."""
    program, tiling = pass_.program, _as_laid_out(pass_)
    threads = threads_and_pieces(tiling)[0]
    arrays = math.prod(pass_.shape) * program.result_bytes
    for variable in pass_.variables:
        if isinstance(variable.data, Ramp):
            copies = int(program.visits_tiles or variable.dtype != ir.I64)
        else:
            copies = int(isinstance(variable.data, Pending) or variable.values.dtype != variable.dtype)
        if variable.label and pass_.order is not None:
            copies += 3  # as bound, as sorted, and the keys that sorted it
        arrays += copies * variable.dtype.itemsize * ir.size_of(variable.dims)
    if (parts := len(source_parts(pass_, tiling))) > 1:
        arrays += min(2 * threads, parts) * pass_.recipe.state_bytes(pass_.sizes)
    scratch = min(threads, parts * tiling.tiles) * _scratch_bytes(pass_.recipe, tiling)
    return int(_MARGIN * (waiting + _key_bytes(pass_) + arrays + scratch + _planning_bytes(tiling)))


def _tiling(schedule: Schedule, job: Job) -> Tiling:
    program = schedule.recipe.program
    sources = dict(zip(program.sources, job.largest_part, strict=True))
    ranges = sources | {axis: (bounds,) for axis, bounds in zip(program.outputs, job.box, strict=True)}
    labels = {variable: schedule.labels[variable] for variable in ir.variables(program.mask)}
    for variable in labels:
        for place, axis in enumerate(variable.dims):
            labels[variable] = labels_within(labels[variable], ranges[axis], place)
    sizes = {**schedule.sizes, **dict(zip(program.outputs, extents(job.box), strict=True))}
    return Tiling(program, sizes | {axis: length(own) for axis, own in sources.items()}, sources, labels)


def _moving_bytes(schedule: Schedule) -> int:
    """The largest task that only moves data: it cuts or joins chunks, or makes a chunk of results from blocks."""
    program, found = schedule.recipe.program, [0]
    for job in schedule.widest_jobs:
        for chunked, gather in zip(schedule.inputs, schedule.gathers(job, job.largest_part, True), strict=True):
            if any(map(chunked.is_cut, gather.pieces)):
                found.append(int((1 + CUT_SHARE) * chunked.chunk_bytes))
    for chunked in schedule.inputs:
        while chunked.made_from is not None:
            found.append(chunked.chunk_bytes + max(chunked.chunk_bytes, chunked.made_from.chunk_bytes))
            chunked = chunked.made_from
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
    tilings = (_tiling(schedule, job) for job in schedule.widest_jobs)
    working = max(_planning_bytes(tiling) + _scratch_bytes(schedule.recipe, tiling) for tiling in tilings)
    return count, int(_MARGIN * max(arrays + working, _moving_bytes(schedule) + _OVERHEAD))
