"""The schedules of a pass as a layer of a dask graph.

Where a slice needs a part of a block, the layer makes a smaller block, with keys of its own. A scheduler that holds two
slices at once expects a key that they share to have one task, so a key names all that decides its task.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import hashlib
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from dask.task_spec import DataNode, List, Task, TaskRef
from dask.typing import Key

from ..arrays import Array
from ..ramp import Ramp
from ..schedule.pieces import Chunked, Gather, Piece
from ..schedule.reach import Place
from ..schedule.sweep import READINGS, Sweep
from ..schedule.tasks import Job, Schedule
from ..tiling.ranges import Part
from .layers import Graph, LazyLayer
from .step import Step, cut_out, gathered

ChunkIndex = tuple[int, ...]
_TURN_SHIFT = 12  # Turns are multiplied by 2 to this power, so that they outweigh a block's real ancestors.
_FEW_CUTS = 2  # as for the halos of a window, which dask cuts soon enough


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Pause the garbage collector, whose search for cycles among new tasks would take as long as making them."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _digest(*meaning: object) -> str:
    """Short, since a worker names a spilled file after its key."""
    return hashlib.blake2b(repr(meaning).encode(), digest_size=12).hexdigest()


class _InnerTask(Task):
    """A task that dask does not fuse with its neighbours, which would give it other dependencies in another slice."""

    __slots__ = ()
    block_fusion = True


class _Tasks:
    def __init__(self, layer: FoldLayer, schedule: Schedule, band: int, blocks_token: str) -> None:
        self.layer, self.schedule, self.program, self.token = layer, schedule, schedule.recipe.program, layer.token
        self.blocks_token = blocks_token  # differs where a slice has cut the blocks
        self.graph: Graph = {}
        self.sweep, self.band = Sweep(schedule), band
        self.cuts = defaultdict[Key, dict[Key, TaskRef]](dict)  # by chunk
        self.places: list[Place] = []  # of the jobs added
        self.rungs: list[TaskRef] = []
        self.recipe = self.data(f"fold-recipe-{self.token}", schedule.recipe)
        self.is_one_array = len(layer.names) == 1 and self.program.carried_along is None

    def data(self, key: Key, value: object) -> TaskRef:
        self.graph[key] = DataNode(key, value)
        return TaskRef(key)

    def task(self, key: Key, function: Callable[..., object], *args: object) -> TaskRef:
        if key not in self.graph:
            self.graph[key] = (Task if key[0] in self.layer.names else _InnerTask)(key, function, *args)
        return TaskRef(key)

    def cut(self, chunk: TaskRef, piece: Piece) -> TaskRef:
        alone = Gather(piece.shape, (piece._replace(corner=(0,) * len(piece.corner)),))
        cut = self.task((f"fold-cut-{_digest(chunk.key[0])}", _digest(chunk.key, piece.ranges)), cut_out, alone, chunk)
        return self.cuts[chunk.key].setdefault(cut.key, cut)

    def chunk(self, chunked: Chunked, place: ChunkIndex) -> TaskRef:
        key = (chunked.name, *place)
        if chunked.made_from is None or key in self.graph:
            return TaskRef(key)
        gather = chunked.making(place)
        parts = [self.chunk(chunked.made_from, piece.chunk) for piece in gather.pieces]
        if len(parts) == 1:
            return self.task(key, cut_out, gather, *parts)
        gather, parts = self.fetch(chunked.made_from, gather, parts)
        return self.task(key, gathered, gather, List(*parts))

    def fetch(self, chunked: Chunked, gather: Gather, chunks: Sequence[TaskRef]) -> tuple[Gather, list[TaskRef]]:
        """`gather` and its arguments, with small pieces of large chunks cut out first."""
        cuts = [chunked.is_cut(piece) for piece in gather.pieces]
        if not any(cuts):
            return gather, list(chunks)
        each = list(zip(cuts, gather.pieces, chunks, strict=True))
        pieces = tuple(piece.as_cut() if is_cut else piece for is_cut, piece, _ in each)
        return replace(gather, pieces=pieces), [self.cut(ref, piece) if is_cut else ref for is_cut, piece, ref in each]

    def as_read_by(self, job: Job, chunked: Chunked) -> Chunked:
        if not (names := self.layer.readings.get(chunked.name)):
            return chunked
        return replace(chunked, name=names[self.band * READINGS + self.sweep.reading(job.place)])

    def step(
        self, key: Key, job: Job, part: Part, carried: Sequence[TaskRef], finishes: bool, exports: bool
    ) -> TaskRef:
        gathers, arguments = [], []
        for chunked, gather in zip(self.schedule.inputs, self.schedule.gathers(job, part, finishes), strict=True):
            chunked = self.as_read_by(job, chunked)
            chunks = [self.chunk(chunked, piece.chunk) for piece in gather.pieces]
            if chunks and not chunked.is_lazy and chunks[0].key not in self.graph:
                self.data(chunks[0].key, self.layer.in_memory[chunked.name])
            gather, chunks = self.fetch(chunked, gather, chunks)
            gathers.append(gather)
            arguments.append(List(*chunks))
        masked = [
            bounds for axis, bounds in zip(self.program.outputs, job.box, strict=True) if axis in self.program.mask.axes
        ]
        step = Step(job.box, part, tuple(gathers), finishes, exports, (self.token, *masked, part))
        return self.task(key, step, self.recipe, List(*arguments), List(*carried), *self.rungs_of(job))

    def rungs_of(self, job: Job) -> list[TaskRef]:
        """Empty tasks for the job to depend on, which make dask take the blocks in the order of the sweep.

        That keeps few halos in memory at a time. Dask orders tasks by how many ancestors they have, counted along every
        path, so each block is given a number of ancestors in proportion to its turn. They come from a ladder of empty
        tasks in which each rung depends on all below it, so that rung n counts as 2ⁿ ancestors. To get any number of
        ancestors, a block depends on rung n wherever that number has bit n set.
        """
        number = self.sweep.turn(job.place) << _TURN_SHIFT
        while len(self.rungs) < number.bit_length():
            self.rungs.append(self.task((f"fold-order-{self.token}", len(self.rungs)), len, List(*self.rungs)))
        return [rung for bit, rung in enumerate(self.rungs) if number >> bit & 1]

    def key(self, kind: str, *meaning: object) -> tuple[str, str]:
        return f"{kind}-{self.token}", _digest(self.blocks_token, meaning)

    def add_job(self, job: Job, key: Key) -> None:
        self.places.append(job.place)
        numbers, ends = itertools.count(), list[TaskRef]()
        states = self.key("fold-state", job.box)

        def step(part: Part, carried: Sequence[TaskRef], last: bool) -> TaskRef:
            return self.step(key if last else (*states, next(numbers)), job, part, carried, last, not last)

        for chain in job.chains:
            carried: list[TaskRef] = []
            for part in chain:
                carried = [step(part, carried, last=len(job.chains) == 1 and part is chain[-1])]
            ends += carried
        while len(ends) > 1:
            groups = [ends[n : n + self.schedule.fan_in] for n in range(0, len(ends), self.schedule.fan_in)]
            ends = [step(((),) * len(self.program.sources), group, last=len(groups) == 1) for group in groups]

    def add_carried(self, place: ChunkIndex) -> None:
        """Add a block of a running fold, and the earlier blocks whose state it needs and that have no task yet."""
        along, pending = self.program.outputs.index(self.program.carried_along), list[Job]()
        carried: list[TaskRef] = []
        for number in range(place[along], -1, -1):
            job = self.job((*place[:along], number, *place[along + 1 :]))
            if self.key("fold", job.box) in self.graph:
                carried = [self.state_after(job)]
                break
            pending.append(job)
        for job in reversed(pending):
            self.step(self.key("fold", job.box), job, job.chains[0][0], carried, finishes=True, exports=True)
            carried = [] if job is pending[0] else [self.state_after(job)]

    def state_after(self, job: Job) -> TaskRef:
        return self.task(self.key("fold-state", job.box), operator.getitem, TaskRef(self.key("fold", job.box)), -1)

    def job(self, place: ChunkIndex) -> Job:
        return self.schedule.job(dict(zip(self.program.outputs, place, strict=True)))

    def block(self, place: ChunkIndex, number: int, key: Key | None = None) -> TaskRef:
        """One result of a block, under `key` if that is given."""
        box = self.schedule.box(dict(zip(self.program.outputs, place, strict=True)))
        made = key if key and self.is_one_array else self.key("fold", box)
        if made not in self.graph and self.program.carried_along is not None:
            self.add_carried(place)
        elif made not in self.graph:
            self.add_job(self.job(place), made)
        if self.is_one_array:
            return TaskRef(made)
        return self.task(key or self.key("fold-block", box, number), operator.getitem, TaskRef(made), number)

    def add_results(self, number: int, places: Collection[ChunkIndex]) -> None:
        name, result = self.layer.names[number], self.program.results[number]
        ranks = [np.array([0, result.ranks])] * bool(result.ranks)
        blocks = Chunked(name, (*self.schedule.blocks.values(), *ranks), result.expr.dtype.itemsize)
        edges, size = [own.tolist() for own in (*self.schedule.results.values(), *ranks)], len(self.program.outputs)
        block = functools.cache(lambda chunk: self.block(chunk[:size], number))
        for place in places:
            key = (name, *place)
            gather = blocks.gather([((own[n], own[n + 1]),) for own, n in zip(edges, place, strict=True)])
            if not gather.pieces:
                self.task(key, np.empty, gather.shape, result.expr.dtype)
            elif gather.pieces[0].chunk_shape == gather.shape == gather.pieces[0].shape:
                self.block(gather.pieces[0].chunk[:size], number, key)
            else:
                made = [block(piece.chunk) for piece in gather.pieces]
                gather, parts = self.fetch(blocks, gather, made) if len(made) > 1 else (gather, made)
                self.task(key, gathered, gather, List(*parts))

    def _of_neighbours(self) -> _Tasks:
        """The tasks of the blocks outside a slice that may cut the same chunks."""
        others = _Tasks(self.layer, self.schedule, self.band, self.blocks_token)
        for place in self.schedule.neighbours(self.places) if self.cuts and self.places else ():
            job = self.schedule.job(place)
            others.add_job(job, others.key("fold", job.box))
        return others

    def cut_together(self) -> None:
        """Make whatever reads one piece of a chunk wait until all its pieces are cut.

        Left alone, dask cuts each piece only when its reader's turn comes. The whole chunk then waits for its last
        reader, and if it is spilled, it goes to disk and back for every piece.

        A slice also cuts the pieces that only blocks outside it read, so that its tasks wait for the same as theirs.
        """
        readers, waits = list(self.graph.items()), dict[Key, TaskRef]()
        others = self._of_neighbours()
        for chunk, own in self.cuts.items():
            if len(cuts := sorted(own | others.cuts[chunk])) > _FEW_CUTS:
                self.graph |= {key: others.graph[key] for key in cuts if key not in own}
                waits |= dict.fromkeys(cuts, self.task(self.key("fold-wait", *cuts), len, List(*map(TaskRef, cuts))))
        for key, task in readers:
            if awaited := sorted({waits[cut].key for cut in task.dependencies if cut in waits}):
                self.graph[key] = type(task)(key, task.func, *task.args, *map(TaskRef, awaited))


class FoldLayer(LazyLayer):
    """The chunks of the arrays `names`. `in_memory` has the inputs that are not lazy.

    `readings` names the copies of each input that panels and bands read on their own.
    """

    def __init__(
        self,
        bands: Sequence[Schedule],
        token: str,
        in_memory: Mapping[str, Array | Ramp],
        readings: Mapping[str, Sequence[str]],
    ) -> None:
        super().__init__()
        self.bands, self.token, self.in_memory, self.readings = bands, token, in_memory, readings
        self.names = [f"fold-{number}-{token}" for number in range(len(bands[0].recipe.program.results))]

    def output_keys(self) -> Iterator[Key]:
        for name, result in zip(self.names, self.bands[0].recipe.program.results, strict=True):
            along = (range(len(edges) - 1) for edges in self.bands[0].results.values())
            yield from itertools.product([name], *along, *[[0]] * bool(result.ranks))

    @_without_collections()
    def tasks(self, keys: Collection[Key]) -> Graph:
        graph: Graph = {}
        places = [sorted(key[1:] for key in keys if key[:1] == (name,)) for name in self.names]
        for band in self.bands:
            if any(own := [band.result_chunks(wanted) for wanted in places]):
                graph |= self._band_tasks(band, own)
        return graph

    def _band_tasks(self, schedule: Schedule, places: Sequence[Sequence[ChunkIndex]]) -> Graph:
        """The tasks for some chunks of each result. A block that is wanted whole has the same tasks in every slice."""
        band = self.bands.index(schedule)
        narrow = _narrowed(schedule, [place for own in places for place in own])
        in_cut_blocks = [
            _touching_cut_blocks(edges, schedule.blocks[axis], narrow.blocks[axis])
            for axis, edges in schedule.results.items()
        ]
        if not any(in_cut_blocks):
            whole = cut = _Tasks(self, schedule, band, self.token)
        else:
            cut = _Tasks(self, narrow, band, _digest(self.token, [edges.tolist() for edges in narrow.blocks.values()]))
            # Each set of blocks of a running fold would compute all the earlier states.
            whole = (
                cut if schedule.recipe.program.carried_along is not None else _Tasks(self, schedule, band, self.token)
            )
        for number, own in enumerate(places):
            is_cut = [any(map(operator.contains, in_cut_blocks, place)) for place in own]
            cut.add_results(number, list(itertools.compress(own, is_cut)))
            whole.add_results(number, list(itertools.compress(own, map(operator.not_, is_cut))))
        for tasks in {whole, cut}:
            tasks.cut_together()
        return whole.graph | cut.graph


def _narrowed(schedule: Schedule, places: Sequence[ChunkIndex]) -> Schedule:
    """`schedule` with its blocks cut where the chunks at `places` end."""
    blocks = dict(schedule.blocks)
    for n, (axis, edges) in enumerate(schedule.results.items()):
        is_wanted = np.zeros(len(edges) + 1, bool)
        is_wanted[[place[n] + 1 for place in places]] = True
        if edges[-1]:
            blocks[axis] = np.union1d(blocks[axis], edges[np.diff(is_wanted)])
    return schedule.with_blocks(blocks)


def _touching_cut_blocks(chunks: Array, blocks: Array, finer: Array) -> set[int]:
    """The chunks that overlap a block which `finer` cuts. All three are edges along one axis."""
    ends = blocks.searchsorted(np.setdiff1d(finer, blocks))
    firsts, stops = chunks.searchsorted(blocks[ends - 1], "right") - 1, chunks.searchsorted(blocks[ends])
    return set(itertools.chain(*map(range, firsts, stops)))
