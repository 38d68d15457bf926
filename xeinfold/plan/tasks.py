"""Dividing a stage into tasks: blocks of outputs, each with chains of tasks that fold parts of the sources into it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import ir
from ..ir import I64, TRUE, Axis, Variable, call
from .geometry import Ranges, StagePlan
from .program import FEWEST_LANES, RUN
from .tiles import counting, plan_visits, regular_edges

Array = Any
Chunks = Mapping[Axis, Sequence[int]]
Edges = Mapping[Axis, Array]  # where chunks start along each axis, and where the last ends
Part = tuple[Ranges, ...]  # sources, by axis
PART_BYTES = 2**24  # Small chunks of sources are folded together, up to this.
FAN_IN = 4
_PART_CHUNKS = 64
_BLOCK_BYTES = 2**26
_WIDE_BYTES = 2**16
_STATE_BYTES = 2**26
MOST_SOURCES = 2**28  # between two merges, which a digit's first word can hold
_CHAINS = 32  # A stage has about this many chains if it can, for the workers to share.


@dataclass(frozen=True)
class Job:
    """A block of outputs. Each chain passes a state from part to part, and the chains' states merge."""

    place: tuple[int, ...]
    box: tuple[tuple[int, int], ...]
    chains: tuple[tuple[Part, ...], ...]
    follows: tuple[int, ...] | None = None  # in a running fold, the block whose state it starts from


def edges_of(chunks: Sequence[int]) -> Array:
    return np.concatenate([[0], np.cumsum(chunks, dtype=I64)])


def length(ranges: Ranges) -> int:
    return sum(stop - start for start, stop in ranges)


def _longest(edges: Array) -> int:
    return int(np.diff(edges).max(initial=0))


def _target_edges(plan: StagePlan, edges: Edges, axis: Axis, is_chunked: bool) -> Array:
    """Thin chunks of wide data, such as one map each, are folded together, to fill the lanes and share their sources.

    Targets with no chunks of their own are split where a block would be huge.
    """
    others = {other: _longest(found) for other, found in edges.items() if other != axis}
    slice_bytes = math.prod(others.values()) * sum(result.expr.dtype.itemsize for result in plan.program.results)
    most = max(1, _BLOCK_BYTES // max(slice_bytes, 1))
    if not is_chunked:
        return regular_edges(plan.sizes[axis], max(most, 16)) if plan.sizes[axis] else edges[axis]
    lanes = math.prod(length for other, length in others.items() if other in plan.program.lanes)
    together = min(most, FEWEST_LANES // max(lanes, 1)) // max(_longest(edges[axis]), 1)
    return (
        np.union1d(edges[axis][::together], plan.sizes[axis])
        if together > 2 and slice_bytes >= _WIDE_BYTES
        else edges[axis]
    )


def block_edges(plan: StagePlan, chunks: Edges) -> dict[Axis, Array]:
    """The output's chunks, less the empty ones. Many groups over a large block are split, to bound the states."""
    program = plan.program
    edges = {axis: np.unique(chunks.get(axis, [0, plan.sizes[axis]])) for axis in program.outputs}
    edges = {axis: found if len(found) > 1 else np.zeros(2, I64) for axis, found in edges.items()}
    if program.has_targets:
        axis = program.lanes[-1]
        edges[axis] = _target_edges(plan, edges, axis, is_chunked=axis in chunks)
    if program.code is not None and program.swept is not None and plan.sizes[program.swept]:
        per_group = 8 * plan.recipe.words * math.prod(_longest(e) for axis, e in edges.items() if axis != program.swept)
        edges[program.swept] = regular_edges(plan.sizes[program.swept], max(1, _STATE_BYTES // max(per_group, 1)))
    return edges


def part_edges(plan: StagePlan, chunks: Edges, blocks: Edges, part_bytes: int) -> dict[Axis, Array]:
    """Where the sources may be cut: at chunk borders, or the leaf borders next to them."""
    program, sizes, recipe = plan.program, plan.sizes, plan.recipe
    edges = {}
    for axis, step in zip(program.sources, recipe.leaf or itertools.repeat(1), strict=False):
        cuts = np.asarray(chunks.get(axis, [0]) if recipe.divisible else [0])
        edges[axis] = np.union1d(np.minimum(-(-cuts // step) * step, sizes[axis]), [0, sizes[axis]])
    longest = {**sizes, **{axis: _longest(found) for axis, found in (*blocks.items(), *edges.items())}}
    read = [v for v in program.inputs if not v.axes.isdisjoint(program.sources)]
    size = sum(v.dtype.itemsize * math.prod(longest[axis] for axis in v.dims) for v in read)
    together = max(1, min(part_bytes // max(size, 1), _PART_CHUNKS))
    for axis in reversed(program.sources):
        step = max(1, min(together, len(edges[axis]) - 1))
        edges[axis], together = np.union1d(edges[axis][::step], sizes[axis]), together // step
    while not program.splits and math.prod(_longest(found) for found in edges.values()) > MOST_SOURCES:
        axis = max(edges, key=lambda axis: _longest(edges[axis]))
        edges[axis] = np.union1d(edges[axis], (edges[axis][:-1] + edges[axis][1:]) // 2)
    return edges


def ranges_of(cells: Array, edges: Array = None) -> Ranges:
    """Ascending cells, or with no `edges` positions, joined into ranges."""
    if not len(cells):
        return ()
    breaks = np.flatnonzero(np.diff(cells) > 1)
    starts, stops = cells[np.append(0, breaks + 1)], cells[np.append(breaks, -1)] + 1
    if edges is not None:
        starts, stops = edges[starts], edges[stops]
    return tuple(zip(starts.tolist(), stops.tolist(), strict=True))


class _Reach:
    """The sources that each block's mask can admit."""

    def __init__(self, plan: StagePlan, labels: Mapping[Variable, Array], chunks: Edges, blocks: Edges) -> None:
        program, self.plan = plan.program, plan
        mask, labels = program.mask, dict(labels)
        if program.code is not None and program.swept is not None and len(blocks[program.swept]) > 2:
            groups = Variable(-1, (program.swept,), I64)
            mask, labels[groups] = (
                ir.all_of([mask, call("equal", program.code, groups)]),
                np.arange(plan.sizes[program.swept]),
            )
        self.cells = {
            axis: np.union1d(
                regular_edges(plan.sizes[axis], RUN if axis in mask.axes else 2**62), chunks.get(axis, [0])
            )
            for axis in program.sources
        }
        self.visits = (
            None if mask == TRUE or 0 in plan.sizes.values() else plan_visits(mask, labels, blocks, self.cells)
        )
        self.counts = {axis: len(edges) - 1 for axis, edges in blocks.items()}
        self.known: dict[int, Part] = {}

    def of(self, place: Mapping[Axis, int]) -> Part:
        if self.visits is None:
            return tuple(self.plan.everything.values())
        tile = 0
        for axis in self.visits.axes:
            tile = tile * self.counts[axis] + place[axis]
        if tile not in self.known:
            segments = self.visits.segments[self.visits.offsets[tile] : self.visits.offsets[tile + 1]]
            flat = counting(segments[:, 0], segments[:, 1] - segments[:, 0])
            cells = np.unravel_index(flat, [max(len(edges) - 1, 1) for edges in self.cells.values()])
            self.known[tile] = tuple(
                ranges_of(np.unique(c), e) for c, e in zip(cells, self.cells.values(), strict=True)
            )
        return self.known[tile]


class _ScatteredReach(_Reach):
    """Of the sources in reach in the stage's order, those that are also in reach in their stored order."""

    def __init__(self, plan: StagePlan, chunks: Edges, blocks: Edges) -> None:
        super().__init__(plan, plan.labels, chunks, blocks)
        assert plan.stage.order is not None
        self.rank, (axis,) = plan.stage.order.rank, plan.program.sources
        stored = {v: x.take(self.rank, v.dims.index(axis)) if axis in v.dims else x for v, x in plan.labels.items()}
        self.stored = _Reach(plan, stored, chunks, blocks)

    def of(self, place: Mapping[Axis, int]) -> Part:
        (ranges,), (stored,) = super().of(place), self.stored.of(place)
        if length(stored) == len(self.rank):
            return (ranges,)
        places = np.intersect1d(positions(ranges), self.rank[positions(stored)], assume_unique=True)
        return (ranges_of(places),)


def positions(ranges: Ranges) -> Array:
    starts, stops = np.array(ranges, I64).reshape(-1, 2).T
    return counting(starts, stops - starts)


def cut(ranges: Ranges, edges: Array) -> Iterator[tuple[int, int, int]]:
    """Each stretch of `ranges` between two edges: the number of that interval, its start and its stop."""
    for start, stop in ranges:
        first, last = edges.searchsorted(start, "right") - 1, edges.searchsorted(stop, "left")
        for number, (low, high) in enumerate(itertools.pairwise(edges[first : last + 1].tolist()), int(first)):
            if max(low, start) < min(high, stop):
                yield number, max(low, start), min(high, stop)


def parts_of(reach: Part, edges: Edges) -> list[Part]:
    per_axis = [
        [
            tuple(piece[1:] for piece in pieces)
            for _, pieces in itertools.groupby(cut(ranges, cuts), lambda piece: piece[0])
        ]
        for ranges, cuts in zip(reach, edges.values(), strict=True)
    ]
    return list(itertools.product(*per_axis)) or [((),) * len(reach)]


def jobs(plan: StagePlan, chunks: Edges, blocks: Edges) -> list[Job]:
    program = plan.program
    reach = (
        _Reach(plan, plan.labels, chunks, blocks) if plan.stage.order is None else _ScatteredReach(plan, chunks, blocks)
    )
    cuts = part_edges(plan, chunks, blocks, PART_BYTES)
    boxes = [list(enumerate(itertools.pairwise(edges.tolist()))) for edges in blocks.values()]
    most_chains = max(1, _CHAINS // math.prod(map(len, boxes)))
    found = []
    for block in itertools.product(*boxes):
        place, box = tuple(number for number, _ in block), tuple(bounds for _, bounds in block)
        if program.stops is not None:
            found.append(_running_job(plan, place, box))
            continue
        parts = parts_of(reach.of(dict(zip(program.outputs, place, strict=True))), cuts)
        step = -(-len(parts) // most_chains)
        found.append(Job(place, box, tuple(tuple(parts[n : n + step]) for n in range(0, len(parts), step))))
    return found


def _running_job(plan: StagePlan, place: tuple[int, ...], box: tuple[tuple[int, int], ...]) -> Job:
    program = plan.program
    assert isinstance(program.stops, Variable) and program.swept is not None
    along, stops = program.outputs.index(program.swept), plan.labels[program.stops]
    first, end = (int(stops[edge - 1]) if edge else 0 for edge in box[along])
    follows = (*place[:along], place[along] - 1, *place[along + 1 :]) if place[along] else None
    return Job(place, box, (((((first, end),) * (first < end),),),), follows)


def chunk_edges(plan: StagePlan, chunks: Chunks) -> dict[Axis, Array]:
    """From chunks along a fold's real axes to edges along its program's."""
    return {number: edges_of(chunks[axis]) for number, axis in plan.axes.items() if axis in chunks}


def merge_count(states: int) -> int:
    """The tasks in a tree that merges so many states."""
    merges = -(-states // FAN_IN)
    return 0 if states == 1 else merges + merge_count(merges)
