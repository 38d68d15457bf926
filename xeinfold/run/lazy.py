"""Running a stage on dask arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import is_dask_collection
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef
from dask.tokenize import tokenize
from dask.utils import parse_bytes

from .. import ir, reference
from ..ir import Axis, Expr, Fold, Variable
from ..plan.blocks import scheduled
from ..plan.geometry import StagePlan
from ..plan.pieces import Chunked
from ..plan.ranges import Chunks, edges_of
from ..plan.tasks import Schedule
from .graph import FoldLayer

Array = Any


def with_own_copies(folds: Sequence[Fold]) -> tuple[Fold, ...]:
    """As in `dask.array.from_array`, copies of what is in memory keep the caller's later changes out of the result."""
    copies: dict[int, Array] = {}

    def rule(node: Expr) -> Expr:
        if not isinstance(node, Variable) or is_dask_collection(array := node.data):
            return node
        if id(array) not in copies:
            unrepeated = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
            copies[id(array)] = np.broadcast_to(unrepeated.copy("K"), array.shape)
        return Variable(copies[id(array)], node.dims, node.dtype, node.label)

    return ir.rewritten(tuple(folds), rule, ("variable",))


def _as_chunked(plan: StagePlan, variable: Variable, array: Array) -> Chunked:
    order = (variable.data.order, variable.data.axis) if plan.is_ordered_in_tasks(variable) else None
    is_converted = array.dtype != variable.dtype
    if is_dask_collection(array):
        return Chunked(array.name, tuple(map(edges_of, array.chunks)), array.itemsize, True, order, is_converted)
    edges = tuple(edges_of([size]) for size in array.shape)
    return Chunked(f"fold-input-{tokenize(array)}", edges, array.itemsize, False, order, is_converted)


def run_stage(plan: StagePlan, arrays: Sequence[Array], chunks: Chunks) -> tuple[list[Array], list[Schedule]]:
    inputs = [_as_chunked(plan, *pair) for pair in zip(plan.variables, arrays, strict=True)]
    limit = 2 * parse_bytes(dask.config.get("array.chunk-size"))
    bands = scheduled(plan, chunks, inputs, limit)
    token = tokenize(
        repr(plan.recipe),
        [chunked.name for chunked in inputs],
        list(plan.sizes.values()),
        [list(own.values()) for band in bands for own in (band.chunks, band.blocks, band.results)],
        limit,
        plan.stage.order and plan.stage.order.stored_at,
    )
    in_memory = {chunked.name: array for chunked, array in zip(inputs, arrays, strict=True) if not chunked.is_lazy}
    layer = FoldLayer(bands, token, in_memory)
    # Several results have empty layers that lean on a shared one. Persisting one replaces only the layer of its name.
    shared = layer.names[0] if len(layer.names) == 1 else f"fold-{token}"
    graph = HighLevelGraph.from_collections(shared, layer, list(filter(is_dask_collection, arrays)))
    along = tuple(tuple(np.diff(own).tolist()) for own in bands[0].results.values())
    results = []
    for name, result in zip(layer.names, plan.program.results, strict=True):
        own = along + ((result.ranks,),) * bool(result.ranks)
        layers, needs = {name: {}, **graph.layers}, {name: {shared}, **graph.dependencies}
        meta = np.empty((0,) * len(own), result.expr.dtype)
        results.append(da.Array(HighLevelGraph(layers, needs), name, own, meta=meta))
    return results, bands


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
