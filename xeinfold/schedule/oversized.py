"""Finding the stages in which even one output has more values than a task should hold."""

from __future__ import annotations

from ..ir import Chunks, Data
from ..optimize.radix import by_histograms
from ..stages import Produced, Taken
from ..tiling.passes import Pass, planned
from ..tiling.program import volume
from ..tiling.ranges import edges_of, regular_edges, source_count
from .reach import BlockReach, cells_of

_PLANNED_BLOCKS = 2**12


def _most_values(pass_: Pass, chunks: Chunks) -> int:
    """An upper bound on the sources of one output."""
    program, sizes = pass_.program, pass_.sizes
    placing = [axis for axis in program.outputs if axis in pass_.recipe.mask.axes or axis == program.whole_in_a_tile]
    count = round(_PLANNED_BLOCKS ** (1 / max(1, len(placing))))
    blocks = {axis: regular_edges(sizes[axis], -(-sizes[axis] // count)) for axis in placing}
    edges = {number: edges_of(chunks[axis]) for number, axis in pass_.axes.items() if axis in chunks}
    reach = BlockReach(pass_.recipe, sizes, pass_.labels, cells_of(pass_.recipe, sizes, edges, 3), blocks)
    return source_count(reach.of(reach.by_width()[0]))


def _bytes_a_value(pass_: Pass) -> float:
    """In a task with one output."""
    program = pass_.program
    sizes = pass_.sizes | dict.fromkeys(program.outputs, 1)
    return (program.source_bytes(sizes) + program.scratch_bytes(sizes, sizes, False)) / volume(program.sources, sizes)


def within_limit(data: Data, chunks: Chunks, limit: int) -> Data:
    """The same array as `data`, from stages whose tasks can stay under `limit` bytes."""
    if isinstance(data, Taken):
        return Taken(within_limit(data.data, chunks, limit), data.axis, data.order)
    if not isinstance(data, Produced) or not data.stage.holds_values:
        return data
    pass_ = planned([data]).passes[-1]
    if 0 in pass_.sizes.values():
        return data
    fitting = limit / _bytes_a_value(pass_)
    if volume(pass_.program.sources, pass_.sizes) <= fitting or (values := _most_values(pass_, chunks)) <= fitting:
        return data
    return Produced(by_histograms(data.stage, values))
