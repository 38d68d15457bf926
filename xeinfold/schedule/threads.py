"""How threads share a pass whose data is in memory."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..arrays import Array
from ..ir import Axis
from ..options import thread_count
from ..tiling.passes import Pass
from ..tiling.program import volume
from ..tiling.ranges import Part, regular_edges
from ..tiling.tiles import Tiling
from . import tasks

# Work is handed out in pieces of a few hundredths of a second, so that Ctrl-C is heard and threads end together.
PIECE_WORK = 2**30
THREAD_WORK = 2**24  # less is not worth a second thread
_PIECES_A_THREAD = 16
_FEW_TILES = 4  # for each thread; with no more tiles than this, the sources are shared out too
# Where each thread holds more than this for its groups, all together stay within a multiple of the data's size.
_SMALL_SCRATCH, _SCRATCH_SHARE = 2**20, 5


def threads_and_pieces(tiling: Tiling) -> tuple[int, int]:
    """How many threads to use for a block's work, and how many pieces to hand it out in."""
    program, work = tiling.program, tiling.work
    threads = max(1, min(thread_count(), int(work // THREAD_WORK)))
    if threads > 1 and program.grouping is not None and not program.needs_all_sources:
        scratch = program.scratch_bytes(tiling.sizes, tiling.extents, False)
        if scratch > _SMALL_SCRATCH:
            threads = max(1, min(threads, _SCRATCH_SHARE * program.data_bytes(tiling.sizes) // scratch))
    return threads, max(int(work // PIECE_WORK), 1 if threads == 1 else _PIECES_A_THREAD * threads)


def source_parts(pass_: Pass, tiling: Tiling, order: Sequence[Axis] = ()) -> list[Part]:
    """Where there are too few tiles to share out, threads share the sources and merge their states.

    The source axes are cut in `order`, if it is given.
    """
    program, everything = pass_.program, tuple(pass_.everything.values())
    if not pass_.recipe.divisible:
        return [everything]
    tiles, sources, wanted = max(tiling.tiles, 1), volume(program.sources, pass_.sizes), 1
    if program.threads_share_sources and tiles <= _FEW_TILES * thread_count():
        wanted = max(threads_and_pieces(tiling)[1] // tiles, int(tiling.work // PIECE_WORK))
    if program.grouping is not None:
        wanted = min(wanted, sources // (16 * pass_.sizes[program.grouping.axis] + 1))
        wanted = min(wanted, program.source_bytes(pass_.sizes) // (pass_.recipe.state_bytes(pass_.sizes) + 1))
    cuts = {}
    for axis in (order or program.sources) if wanted >= 4 else ():
        cuts[axis] = regular_edges(pass_.sizes[axis], max(1, -(-pass_.sizes[axis] // wanted)))
        wanted = max(1, wanted // max(pass_.sizes[axis], 1))
    if not cuts and sources <= tasks.MOST_SOURCES:
        return [everything]
    sparse = _sparse_cuts(pass_, tiling) if sources > tasks.MOST_SOURCES else {}
    cuts |= {axis: np.union1d(cuts.get(axis, edges), edges) for axis, edges in sparse.items()}
    return tasks.parts_of(everything, tasks.source_cuts(pass_.recipe, pass_.sizes, cuts, bool(sparse)))


def _sparse_cuts(pass_: Pass, tiling: Tiling) -> dict[Axis, Array]:
    """Edges between which a mask on the sources alone admits few enough for one state. Empty if none are found.

    Where both sides of a window are sources, boxes of that many would grow with the square of the length.
    """
    *rows, last = tiling.program.sources
    masked = [axis for axis in rows if axis in tiling.mask.axes and tiling.sizes[axis] == pass_.sizes[axis]]
    if not masked or pass_.recipe.leaf is not None or not tiling.program.visits_tiles or tiling.planned_tiles != 1:
        return {}
    axis = max(masked, key=lambda axis: pass_.sizes[axis])
    cells = tiling.cells_by_row().sum(tuple(n for n, other in enumerate(rows) if other != axis))
    step = tasks.MOST_SOURCES // max(1, int(cells.max()) * min(tiling.program.cell_length(), tiling.sizes[last]))
    return {axis: regular_edges(pass_.sizes[axis], step)} if step else {}
