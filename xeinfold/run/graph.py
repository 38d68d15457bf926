"""Running a stage as a dask graph."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
from dask.base import is_dask_collection
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef
from dask.tokenize import tokenize

from .. import ir, reference
from ..ir import Axis, Fold, Variable
from ..plan import tasks
from ..plan.geometry import Ranges, Recipe, StagePlan
from ..plan.tasks import Chunks
from .block import Block, Box, result_arrays

Array = Any


@dataclass(frozen=True, eq=False)
class Gather:
    """How to make one input from chunks: along each axis, the slice to take of each chunk in turn."""

    shape: tuple[int, ...]
    slices: tuple[tuple[slice, ...], ...] | None  # None for an input that the task does not read
    promised: tuple[tuple[int, ...], ...] = ()  # the lengths of those chunks
    then_take: tuple[Array, int] | None = None  # positions, and their axis

    def of(self, chunks: Sequence[Array], dtype: np.dtype[Any]) -> Array:
        joined = self._joined(chunks, dtype)
        return joined if self.then_take is None else joined.take(*self.then_take)

    def _joined(self, chunks: Sequence[Array], dtype: np.dtype[Any]) -> Array:
        if self.slices is None or 0 in self.shape:
            return np.broadcast_to(np.zeros((), dtype), self.shape)
        pieces = []
        for chunk, index, shape in zip(
            chunks, itertools.product(*self.slices), itertools.product(*self.promised), strict=True
        ):
            if np.shape(chunk) != shape:
                raise ValueError(f"a chunk has the shape {np.shape(chunk)}, where its dask array promises {shape}")
            pieces.append(np.asarray(chunk)[index] if index else np.asarray(chunk))
        if len(pieces) == 1:
            return pieces[0]
        whole = np.empty_like(pieces[0], dtype, shape=self.shape)
        ends = [
            itertools.pairwise(itertools.accumulate((s.stop - s.start for s in along), initial=0))
            for along in self.slices
        ]
        for piece, bounds in zip(pieces, itertools.product(*ends), strict=True):
            whole[tuple(slice(*pair) for pair in bounds)] = piece
        return whole


@dataclass(frozen=True)
class Step:
    """One task: fold a part of the sources into a block, from the states before it."""

    box: Box
    part: tasks.Part
    gathers: tuple[Gather, ...]
    finishes: bool
    exports: bool

    def __call__(self, recipe: Recipe, chunks: Sequence[Sequence[Array]], carried: Sequence[Array]) -> Any:
        inputs = recipe.program.inputs
        arrays = [gather.of(own, v.dtype) for gather, own, v in zip(self.gathers, chunks, inputs, strict=True)]
        block = Block(recipe, self.box, self.part, arrays)
        results = (
            result_arrays(recipe.program, tuple(stop - start for start, stop in self.box)) if self.finishes else None
        )
        block.prepare(results, carried, self.exports)
        block.run_all()
        made = [*(results or ()), *[block.state] * self.exports]
        return made[0] if len(made) == 1 else made


class _Graph:
    def __init__(self, plan: StagePlan, arrays: Sequence[Array], chunks: Chunks) -> None:
        self.plan, self.program, self.arrays = plan, plan.program, arrays
        self.edges = tasks.chunk_edges(plan, chunks)
        self.blocks = tasks.block_edges(plan, self.edges)
        # An array in memory enters the graph once, as one chunk.
        self.names = [array.name if is_dask_collection(array) else f"fold-input-{tokenize(array)}" for array in arrays]
        self.chunks = [
            array.chunks if is_dask_collection(array) else tuple((n,) for n in array.shape) for array in arrays
        ]
        self.input_edges = [[tasks.edges_of(along) for along in own] for own in self.chunks]
        self.token = tokenize(
            repr(plan.recipe),
            self.names,
            list(plan.sizes.values()),
            [(axis.name, edges) for axis, edges in self.edges.items()],
            tasks.PART_BYTES,
            plan.stage.order and plan.stage.order.stored_at,
        )
        self.graph: dict[Any, Any] = {}
        self.gathered: dict[Any, tuple[Gather, List]] = {}
        self.recipe = self.data(f"fold-recipe-{self.token}", plan.recipe)
        for name, array in zip(self.names, arrays, strict=True):
            if not is_dask_collection(array):
                self.data((name, *[0] * array.ndim), array)
        self.to_finish = set(ir.variables(*ir.exprs_in(self.program.results)))
        program = self.program
        self.to_fold = set(ir.variables(program.mask, program.code, program.stops, *ir.exprs_in(program.tallies)))

    def data(self, key: Any, value: Any) -> TaskRef:
        self.graph[key] = DataNode(key, value)
        return TaskRef(key)

    def task(self, key: Any, function: Any, *args: Any) -> TaskRef:
        self.graph[key] = Task(key, function, *args)
        return TaskRef(key)

    def gather(self, variable: Variable, ranges: Mapping[Axis, Any], reads: bool) -> tuple[Gather, List]:
        key = variable.data, tuple([ranges.get(axis, ((0, self.plan.sizes[axis]),)) for axis in variable.dims]), reads
        if key not in self.gathered:
            gather, chunks = self._gather(*key)
            self.gathered[key] = gather, List(*chunks)
        return self.gathered[key]

    def _gather(self, number: int, wanted: tuple[Ranges, ...], reads: bool) -> tuple[Gather, list[TaskRef]]:
        shape = tuple(map(tasks.length, wanted))
        if not reads or 0 in shape:
            return Gather(shape, None), []
        if not self.plan.is_ordered_in_tasks(self.plan.variables[number]):
            return self._gather_as_stored(number, wanted)
        taken = self.plan.variables[number].data
        places, edges = taken.order[tasks.positions(wanted[taken.axis])], self.input_edges[number][taken.axis]
        stored = tasks.ranges_of(np.unique(edges.searchsorted(places, "right") - 1), edges)
        gather, chunks = self._gather_as_stored(number, (*wanted[: taken.axis], stored, *wanted[taken.axis + 1 :]))
        return replace(gather, then_take=(tasks.positions(stored).searchsorted(places), taken.axis)), chunks

    def _gather_as_stored(self, number: int, wanted: tuple[Ranges, ...]) -> tuple[Gather, list[TaskRef]]:
        edges = self.input_edges[number]
        pieces = [list(tasks.cut(along, own)) for along, own in zip(wanted, edges, strict=True)]
        slices = tuple(
            tuple(slice(start - int(own[chunk]), stop - int(own[chunk])) for chunk, start, stop in along)
            for along, own in zip(pieces, edges, strict=True)
        )
        places = [[piece[0] for piece in along] for along in pieces]
        promised = tuple(
            tuple(own[chunk] for chunk in along) for along, own in zip(places, self.chunks[number], strict=True)
        )
        return Gather(tuple(map(tasks.length, wanted)), slices, promised), [
            TaskRef((self.names[number], *place)) for place in itertools.product(*places)
        ]

    def step(
        self, key: Any, box: Box, part: tasks.Part, carried: Sequence[TaskRef], finishes: bool, exports: bool
    ) -> TaskRef:
        program = self.program
        ranges = dict(zip((*program.outputs, *program.sources), (*((bounds,) for bounds in box), *part), strict=True))
        folds = all(part) or program.stops is not None
        gathered = [
            self.gather(v, ranges, not v.dims or (folds and v in self.to_fold) or (finishes and v in self.to_finish))
            for v in program.inputs
        ]
        step = Step(box, part, tuple(gather for gather, _ in gathered), finishes, exports)
        return self.task(key, step, self.recipe, List(*(chunks for _, chunks in gathered)), List(*carried))

    def add_job(self, job: tasks.Job, key: Any) -> None:
        program, states = self.program, f"fold-state-{self.token}"
        if program.stops is not None:
            before = [] if job.follows is None else [TaskRef((states, *job.follows))]
            made = self.step(key, job.box, job.chains[0][0], before, finishes=True, exports=True)
            self.task((states, *job.place), operator.getitem, made, -1)
            return
        numbers, ends = itertools.count(), list[TaskRef]()

        def step(part: tasks.Part, carried: Sequence[TaskRef], last: bool) -> TaskRef:
            return self.step(
                key if last else (states, *job.place, next(numbers)), job.box, part, carried, last, not last
            )

        for chain in job.chains:
            carried: list[TaskRef] = []
            for part in chain:
                carried = [step(part, carried, last=len(job.chains) == 1 and part is chain[-1])]
            ends += carried
        while len(ends) > 1:
            groups = [ends[n : n + tasks.FAN_IN] for n in range(0, len(ends), tasks.FAN_IN)]
            ends = [step(((),) * len(program.sources), group, last=len(groups) == 1) for group in groups]

    def results(self) -> list[Array]:
        program = self.program
        names = [f"fold-{number}-{self.token}" for number in range(len(program.results))]
        alone = len(names) == 1 and program.stops is None
        for job in tasks.jobs(self.plan, self.edges, self.blocks):
            keys = [(name, *job.place, *[0] * bool(r.ranks)) for name, r in zip(names, program.results, strict=True)]
            together = (f"fold-{self.token}", *job.place)
            self.add_job(job, keys[0] if alone else together)
            for number, key in enumerate([] if alone else keys):
                self.task(key, operator.getitem, TaskRef(together), number)
        graph = HighLevelGraph.from_collections(
            names[0], self.graph, [array for array in self.arrays if is_dask_collection(array)]
        )
        chunks = tuple(tuple(np.diff(edges).tolist()) for edges in self.blocks.values())
        arrays = []
        for name, result in zip(names, program.results, strict=True):
            own = chunks + ((result.ranks,),) * bool(result.ranks)
            # One layer holds every task; the other results have empty layers that lean on it.
            layers, needs = {name: {}, **graph.layers}, {name: {names[0]}, **graph.dependencies}
            arrays.append(
                da.Array(HighLevelGraph(layers, needs), name, own, meta=np.empty((0,) * len(own), result.expr.dtype))
            )
        return arrays


def run_stage(plan: StagePlan, arrays: Sequence[Array], chunks: Chunks) -> list[Array]:
    return _Graph(plan, arrays, chunks).results()


def chunked(array: Array, axes: Sequence[Axis], chunks: Chunks) -> Array:
    """`array` as a dask array with the chunks that the fold's result should have."""
    if not is_dask_collection(array):
        return da.from_array(array, tuple(tuple(chunks.get(axis, (axis.size,))) for axis in axes))
    wanted = {place: tuple(chunks[axis]) for place, axis in enumerate(axes) if axis in chunks and axis.size}
    return array.rechunk(wanted) if any(array.chunks[place] != own for place, own in wanted.items()) else array


def _run_reference(fold: Fold, *arrays: Array) -> Array:
    return reference.run(fold, dict(zip(ir.variables(*ir.exprs_in(fold)), arrays, strict=True)))[0]


def reference_result(fold: Fold) -> Array:
    """The reference engine as one task."""
    variables = ir.variables(*ir.exprs_in(fold))
    slots = {variable: Variable(number, variable.dims, variable.dtype) for number, variable in enumerate(variables)}
    bare = ir.map_exprs(fold, ir.transformer(lambda node: slots.get(node, node)))  # type: ignore[call-overload]
    whole = [da.asarray(variable.data).rechunk(-1) for variable in variables]
    shape, name = ir.shape_of(fold.result_axes(fold.aggregates[0])), f"fold-reference-{tokenize(repr(bare), whole)}"
    key = (name, *[0] * len(shape))
    task = Task(key, _run_reference, DataNode(None, bare), *(TaskRef((a.name, *[0] * a.ndim)) for a in whole))
    graph = HighLevelGraph.from_collections(name, {key: task}, whole)
    return da.Array(graph, name, tuple((n,) for n in shape), meta=np.empty((0,) * len(shape), fold.aggregates[0].dtype))
