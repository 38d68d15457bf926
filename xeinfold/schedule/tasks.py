"""A pass as tasks: blocks of outputs, each with chains of tasks that fold parts of the sources into it."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import dask
import numpy as np
from dask.utils import parse_bytes

from .. import ir
from ..arrays import Array
from ..ir import Axis, Labels, Variable
from ..stages import Order
from ..tiling.passes import Recipe
from ..tiling.program import Program
from ..tiling.ranges import (
    Box,
    Edges,
    Part,
    Ranges,
    between,
    box_extents,
    by_interval,
    extents,
    joined,
    length,
    longest,
    source_count,
)
from ..tuning import COLUMNS
from .pieces import Chunked, Gather
from .reach import BlockReach, Place, ScatteredReach

# A task adds at most this many sources to one state. More could overflow a digit before a merge carries it.
MOST_SOURCES = 2**28
_PART_BYTES = 2**24  # Small chunks of sources are folded together, up to this.
_PART_CHUNKS = 64
PORTION_BYTES = 2**22
_CHAINS = 32  # A pass has about this many chains if it can, for the workers to share.
_MOST_NEIGHBOURS = 64  # Planning more would outweigh planning a small slice.
Chains = tuple[tuple[Part, ...], ...]


@dataclass(frozen=True)
class Job:
    """The work for one block. Each task of a chain folds one part of the sources, and hands its state to the next.

    The last states of the chains are then merged.
    """

    place: Place
    box: Box
    chains: Chains

    @property
    def largest_part(self) -> Part:
        return max(itertools.chain(*self.chains), key=source_count)


def task_limit() -> int:
    """The bytes that a task should stay under."""
    return 2 * int(parse_bytes(dask.config.get("array.chunk-size")))


def source_cuts(recipe: Recipe, sizes: Mapping[Axis, int], wished: Edges, are_few: bool = False) -> list[Array]:
    """Where the sources may be cut: at the `wished` edges, or the leaf borders next to them.

    `are_few` says that the mask admits at most `MOST_SOURCES` between those edges.
    """
    cuts = []
    for axis, step in zip(recipe.program.sources, recipe.leaf or itertools.repeat(1), strict=False):
        edges = np.asarray(wished.get(axis, [0]) if recipe.divisible else [0])
        cuts.append(np.union1d(np.minimum(-(-edges // step) * step, sizes[axis]), [0, sizes[axis]]))
    while recipe.program.adds_exactly and not are_few and math.prod(map(longest, cuts)) > MOST_SOURCES:
        n = max(range(len(cuts)), key=lambda n: longest(cuts[n]))
        cuts[n] = np.union1d(cuts[n], (cuts[n][:-1] + cuts[n][1:]) // 2)
    return cuts


def parts_of(reach: Part, cuts: Sequence[Array], together: int = 1) -> list[Part]:
    """`reach` cut into boxes at `cuts`, and then joined into parts of up to `together` boxes."""
    per_axis = []
    for ranges, edges in zip(reach[::-1], cuts[::-1], strict=True):
        stretches = list(by_interval(ranges, edges).values())
        step = -(-len(stretches) // -(-len(stretches) // together)) if stretches else 1
        per_axis.append([joined(stretches[n : n + step]) for n in range(0, len(stretches), step)])
        together //= step
    return list(itertools.product(*per_axis[::-1])) or [((),) * len(reach)]


def boxes_together(box_bytes: int, all_bytes: int, state_bytes: int, limit: int) -> int:
    """How many boxes of sources one task takes.

    Each task reads and writes a state, so it should take enough sources to outweigh that cost.
    """
    worthwhile = max(min(4 * state_bytes, limit - 2 * state_bytes), state_bytes // 2)
    if all_bytes <= worthwhile + 2 * state_bytes:
        return MOST_SOURCES
    return max(1, worthwhile // box_bytes, min(_PART_BYTES // box_bytes, _PART_CHUNKS))


def portion_extents(program: Program, shape: Sequence[int], gathers: Sequence[Gather]) -> tuple[int, ...]:
    """The shape of a portion: the part of a block for which a task gathers its inputs at once.

    Small portions keep the gathered copy in the CPU's cache.
    """
    sizes = dict(zip(program.outputs, shape, strict=True))
    tied = {program.whole_in_a_tile, *program.mask.axes, *program.sharing_sources}
    free = tuple(axis for axis in program.outputs if axis not in tied)
    copied = sum(
        v.dtype.itemsize * math.prod(gather.shape)
        for v, gather in zip(program.inputs, gathers, strict=True)
        if gather.copies and not v.axes.isdisjoint(free)
    )
    if copied > 2 * PORTION_BYTES:
        least = COLUMNS if program.columns else 8 if program.lanes else 1
        sizes |= box_extents(free, sizes, max(least, math.prod(sizes[axis] for axis in free) * PORTION_BYTES // copied))
    return tuple(sizes.values())


@dataclass(frozen=True, eq=False)
class Schedule:
    """The blocks of a pass, and the tasks of each. It holds no data but labels, so it can travel to a scheduler."""

    recipe: Recipe
    sizes: Mapping[Axis, int]
    labels: Labels
    order: Order | None
    inputs: tuple[Chunked, ...]
    chunks: Edges  # the edges of the data's chunks
    cells: Edges  # the edges of the cells of sources
    blocks: Edges
    results: Edges  # the edges of the results' chunks
    limit: int  # the bytes that a task should stay under
    rows: tuple[Axis, Ranges] | None = None  # the outputs of this band, if another schedule has the rest

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @functools.cached_property
    def reach(self) -> BlockReach:
        given = self.recipe, self.sizes, self.labels, self.cells, self.blocks
        return BlockReach(*given) if self.order is None else ScatteredReach(*given, self.order)

    def with_blocks(self, changes: Edges) -> Schedule:
        changed = {axis for axis, edges in changes.items() if not np.array_equal(edges, self.blocks[axis])}
        program, other = self.recipe.program, replace(self, blocks={**self.blocks, **changes})
        return (
            self.sharing_reach(other)
            if changed.isdisjoint([*self.recipe.mask.axes, program.whole_in_a_tile])
            else other
        )

    def with_renamed_inputs(self, inputs: tuple[Chunked, ...]) -> Schedule:
        """The same schedule, with all that it has worked out, for other arrays in the same chunks."""
        other = replace(self, inputs=inputs)
        vars(other).update(vars(self), inputs=inputs, reach=self.reach, _known=self._known, _readers=self._readers)
        return other

    def sharing_reach(self, other: Schedule) -> Schedule:
        """`other`, given this schedule's planned reach, which is slow to plan. The two must have the same reach."""
        if "reach" in vars(self):
            vars(other)["reach"] = self.reach
        return other

    @functools.cached_property
    def counts(self) -> dict[Axis, int]:
        return {axis: len(edges) - 1 for axis, edges in self.blocks.items()}

    @functools.cached_property
    def _longest(self) -> dict[Axis, int]:
        return {axis: longest(edges) for axis, edges in self.blocks.items()}

    @functools.cached_property
    def _cuts(self) -> list[Array]:
        return source_cuts(self.recipe, self.sizes, self.chunks)

    @functools.cached_property
    def _known(self) -> dict[tuple[int, ...], Chains]:
        return {}

    @property
    def axes_sharing_no_sources(self) -> tuple[Axis, ...]:
        """The outputs that are neither targets nor held whole in a tile."""
        program = self.recipe.program
        return tuple(axis for axis in program.outputs if axis not in (*program.targets, program.whole_in_a_tile))

    @property
    def fan_in(self) -> int:
        return 4 if 5 * self.recipe.state_bytes(self._longest) <= self.limit else 2

    def source_bytes(self, lengths: Sequence[int]) -> int:
        """Of a box of sources, for the longest block."""
        program = self.recipe.program
        return program.source_bytes({**self.sizes, **self._longest, **dict(zip(program.sources, lengths, strict=True))})

    def _chains(self, reach: Part) -> Chains:
        if not self.recipe.divisible or not all(reach):
            return ((reach if all(reach) else ((),) * len(reach),),)
        box = [max(map(length, by_interval(r, edges).values())) for r, edges in zip(reach, self._cuts, strict=True)]
        state = self.recipe.state_bytes(self._longest)
        sizes = self.source_bytes(box), self.source_bytes(list(map(length, reach))), state
        together = min(boxes_together(*sizes, self.limit), max(1, MOST_SOURCES // math.prod(box)))
        parts = parts_of(reach, self._cuts, together)
        step = -(-len(parts) // max(1, _CHAINS // math.prod(self.counts.values())))
        return tuple(tuple(parts[n : n + step]) for n in range(0, len(parts), step))

    def box(self, place: Place) -> Box:
        return tuple((int(edges[place[axis]]), int(edges[place[axis] + 1])) for axis, edges in self.blocks.items())

    @functools.cached_property
    def _sources_taken(self) -> Array:
        program = self.recipe.program
        assert program.carried_along is not None
        return program.sources_taken(self.labels, self.sizes, self.blocks[program.carried_along])

    def job(self, place: Place) -> Job:
        program, box = self.recipe.program, self.box(place)
        if program.carried_along is not None:
            number = place[program.carried_along]
            return Job(place, box, (((between(*self._sources_taken[number : number + 2]),),),))
        key = tuple(place[axis] for axis in self.reach.axes)
        if key not in self._known:
            self._known[key] = self._chains(self.reach.of(place))
        return Job(place, box, self._known[key])

    def serves(self, edges: Edges, place: Place) -> bool:
        """Whether the block or chunk at `place` among `edges` is this schedule's."""
        if self.rows is None:
            return True
        axis, ranges = self.rows
        return any(start <= edges[axis][place[axis]] < stop for start, stop in ranges)

    def neighbours(self, places: Sequence[Place]) -> list[Place]:
        """The other blocks along the mask that read the same chunks as those at `places`. Empty if they are many."""
        program, axes = self.recipe.program, self.reach.axes
        along = {tuple(place[axis] for axis in axes): place for place in places}
        if len(along) == math.prod(self.reach.counts):
            return []
        chunks = [np.unique(self.chunks.get(axis, [0, self.sizes[axis]])) for axis in program.sources]
        found = [own for own in self.reach.sharing_chunks(along.values(), chunks) if own not in along]
        if len(found) > len(along) + _MOST_NEIGHBOURS:
            return []
        across = {tuple((axis, n) for axis, n in place.items() if axis not in axes) for place in places}
        others = (dict([*rest, *zip(axes, own, strict=True)]) for rest in across for own in found)
        return [place for place in others if self.serves(self.blocks, place)]

    def result_chunks(self, places: Sequence[tuple[int, ...]]) -> Sequence[tuple[int, ...]]:
        """Those of the chunks at `places` that are this schedule's. A place may have a last index for the ranks."""
        return [place for place in places if self.serves(self.results, dict(zip(self.results, place, strict=False)))]

    @functools.cached_property
    def _longest_place(self) -> Place:
        return {axis: int(np.diff(edges).argmax()) for axis, edges in self.blocks.items()}

    def distinct_jobs(self) -> Iterator[tuple[Job, int]]:
        """The largest of each set of jobs that have the same sources, and the size of that set."""
        program = self.recipe.program
        axes = self.reach.axes if program.carried_along is None else (program.carried_along,)
        repeats = math.prod(count for axis, count in self.counts.items() if axis not in axes)
        for numbers in np.ndindex(*(self.counts[axis] for axis in axes)):
            if self.serves(self.blocks, place := {**self._longest_place, **dict(zip(axes, numbers, strict=True))}):
                yield self.job(place), repeats

    @functools.cached_property
    def widest_jobs(self) -> list[Job]:
        """The jobs with the widest reach, which are the likeliest to have the largest task."""
        places = ({**self._longest_place, **place} for place in self.reach.by_width())
        return list(itertools.islice((self.job(place) for place in places if self.serves(self.blocks, place)), 3))

    def task_count(self, job: Job) -> int:
        count, states = sum(map(len, job.chains)), len(job.chains)
        while states > 1:
            states = -(-states // self.fan_in)
            count += states
        return count

    @functools.cached_property
    def _readers(self) -> tuple[set[Variable], set[Variable]]:
        program = self.recipe.program
        folding = ir.variables(*program.folding_exprs())
        return set(folding), set(ir.variables(*ir.exprs_in(program.results)))

    def gathers(self, job: Job, part: Part, finishes: bool) -> list[Gather]:
        """How one task gets each input."""
        program, (folding, finishing) = self.recipe.program, self._readers
        ranges = dict(zip((*program.outputs, *program.sources), (*((r,) for r in job.box), *part), strict=True))
        folds, found = all(part) or program.carried_along is not None, []
        admitted = functools.cache(lambda: dict(zip(program.sources, self.reach.admitted(job.place), strict=True)))
        for variable, chunked in zip(program.inputs, self.inputs, strict=True):
            wanted = [ranges.get(axis, ((0, self.sizes[axis]),)) for axis in variable.dims]
            if not (not wanted or (folds and variable in folding) or (finishes and variable in finishing)):
                found.append(Gather(tuple(map(length, wanted))))
                continue
            is_on_sources = chunked.seams and variable.axes >= set(program.sources) and self.reach.axes
            cells = admitted() if is_on_sources else {}
            found.append(chunked.gather(wanted, {variable.dims.index(axis): own for axis, own in cells.items()}))
        return found

    def largest_task_bytes(self) -> int:
        """Without the inputs that are in memory, since no split makes those smaller."""
        return max(self.task_bytes(job, lazy_only=True) for job in self.widest_jobs)

    def task_bytes(self, job: Job, lazy_only: bool = False) -> int:
        """The arrays of the job's largest task: its chunks, its copies of them, its states and its results."""
        program, shape = self.recipe.program, extents(job.box)
        gathers = self.gathers(job, job.largest_part, finishes=True)
        held, copies = dict[Hashable, int](), 0
        portion = dict(zip(program.outputs, portion_extents(program, shape, gathers), strict=True))
        for variable, chunked, gather in zip(program.inputs, self.inputs, gathers, strict=True):
            held |= chunked.held(gather) if chunked.is_lazy or not lazy_only else {}
            volume = math.prod(portion.get(axis, size) for axis, size in zip(variable.dims, gather.shape, strict=True))
            count = (gather.copies or chunked.is_converted) + (gather.then_take is not None)
            copies += variable.dtype.itemsize * volume * count
        results = math.prod(shape) * program.result_bytes
        state = self.recipe.state_bytes(dict(zip(program.outputs, shape, strict=True)))
        if program.carried_along is not None:
            return sum(held.values()) + copies + results + 2 * state
        chains, steps = len(job.chains), max(map(len, job.chains))
        # A step holds two states: the one that it reads and the one that it writes. The first step of a chain reads
        # none, and the last writes none if there is no other chain to merge with.
        folding = min(2, steps - (chains == 1))
        merging = 0 if chains == 1 else min(chains, self.fan_in + 1)
        return max(sum(held.values()) + copies + folding * state, merging * state) + results
