"""Running a pass on dask arrays."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef
from dask.tokenize import tokenize

from .. import ir, reference
from ..arrays import Array
from ..ir import Axis, Chunks, Expr, Fold, Variable
from ..ramp import Ramp
from ..schedule.blocks import scheduled
from ..schedule.pieces import Chunked
from ..schedule.sweep import READINGS, Sweep
from ..schedule.tasks import Schedule, task_limit
from ..stages import Order, Taken
from ..tiling.passes import Pass
from ..tiling.ranges import edges_of
from .graph import FoldLayer
from .layers import AliasLayer, ListedLayer
from .rereads import read_again

if TYPE_CHECKING:
    from ..arrays import AnyArray, LazyArray

# The bands of a pass and their token, for as long as its plan is kept. A plan serves one chunking.
_schedules = weakref.WeakKeyDictionary[Pass, dict[Hashable, tuple[list[Schedule], str]]]()


def with_own_copies(folds: Sequence[Fold]) -> tuple[Fold, ...]:
    """As in `dask.array.from_array`, copies of what is in memory keep the caller's later changes out of the result."""
    copies: dict[int, Array] = {}

    def rule(node: Expr) -> Expr:
        if not isinstance(node, Variable) or not isinstance(array := node.data, np.ndarray):
            return node
        if id(array) not in copies:
            unrepeated = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
            copies[id(array)] = np.broadcast_to(unrepeated.copy("K"), array.shape)
        return Variable(copies[id(array)], node.dims, node.dtype, node.label)

    return ir.rewritten(tuple(folds), rule, ("variable",))


def taken_in(order: Order | None, variable: Variable) -> Taken | None:
    """The variable's data, if that is an array put in `order`."""
    data = variable.data
    return data if isinstance(data, Taken) and order and data.order is order.stored_at else None


def _as_chunked(in_tasks: Order | None, variable: Variable, array: AnyArray | Ramp) -> Chunked:
    taken = taken_in(in_tasks, variable)
    order = (in_tasks.stored_at, taken.axis) if taken and in_tasks else None
    if isinstance(array, Ramp):
        return Chunked(f"fold-input-{tokenize(repr(array))}", (edges_of(array.shape),), 0, False, is_converted=True)
    is_converted = array.dtype != variable.dtype
    if not isinstance(array, np.ndarray):
        return Chunked(array.name, tuple(map(edges_of, array.chunks)), array.itemsize, True, order, is_converted)
    edges = tuple(edges_of([size]) for size in array.shape)
    return Chunked(f"fold-input-{tokenize(array)}", edges, array.itemsize, False, order, is_converted)


def _readings(arrays: Mapping[str, LazyArray], bands: Sequence[Schedule]) -> dict[str, list[LazyArray]]:
    """For each input that is cheap to read again, a copy for each reading. The first is the input itself."""
    if len(bands) == 1 and Sweep(bands[0]).panels == 1:
        return {}
    numbers = range(1, READINGS * len(bands))
    copies = {name: [copy for n in numbers if (copy := read_again(own, n)) is not None] for name, own in arrays.items()}
    return {name: [arrays[name], *own] for name, own in copies.items() if own}


def _renamed(chunked: Chunked, name: str) -> Chunked:
    if chunked.made_from is None:
        return replace(chunked, name=name)
    source = _renamed(chunked.made_from, name)
    return replace(chunked, name=source.regrouped(chunked.edges).name, made_from=source)


def _bands(pass_: Pass, chunks: Chunks, inputs: Sequence[Chunked]) -> tuple[list[Schedule], str]:
    """The schedules, and a token for all of them but the inputs' names. Of those, only which are equal matters."""
    names, limit, known = [chunked.name for chunked in inputs], task_limit(), _schedules.setdefault(pass_, {})
    if (key := tuple(map(names.index, names))) not in known:
        bands, order = scheduled(pass_, chunks, inputs, limit), pass_.order_in_tasks(chunks)
        edges = [list(own.values()) for band in bands for own in (band.chunks, band.blocks, band.results)]
        token = tokenize(repr(pass_.recipe), list(pass_.sizes.values()), edges, limit, order and order.stored_at)
        known[key] = bands, token
    bands, token = known[key]
    return [band.with_renamed_inputs(tuple(map(_renamed, band.inputs, names))) for band in bands], token


def run_pass(pass_: Pass, arrays: Sequence[AnyArray | Ramp], chunks: Chunks) -> tuple[list[AnyArray], list[Schedule]]:
    order = pass_.order_in_tasks(chunks)
    inputs = [_as_chunked(order, *pair) for pair in zip(pass_.variables, arrays, strict=True)]
    bands, of_bands = _bands(pass_, chunks, inputs)
    lazy = {array.name: array for array in arrays if isinstance(array, da.Array)}
    readings = _readings(lazy, bands)
    # A persisted array keeps its name, but is not read again.
    token = tokenize(of_bands, [chunked.name for chunked in inputs], list(readings))
    in_memory = {chunked.name: array for chunked, array in zip(inputs, arrays, strict=True) if not chunked.is_lazy}
    layer = FoldLayer(bands, token, in_memory, {name: [each.name for each in own] for name, own in readings.items()})
    # Persisting a result replaces the layer of its name. So where there are several, each gets a layer of aliases
    # on top of the one that has the tasks.
    shared = layer.names[0] if len(layer.names) == 1 else f"fold-{token}"
    graph = HighLevelGraph.from_collections(shared, layer, [*lazy.values(), *itertools.chain(*readings.values())])
    along = tuple(tuple(np.diff(own).tolist()) for own in bands[0].results.values())
    results = []
    for made, result in zip(layer.names, pass_.program.results, strict=True):
        own = along + ((result.ranks,),) * bool(result.ranks)
        name = made if made == shared else f"fold-result-{tokenize(made)}"
        aliases = AliasLayer(name, made, tuple(map(len, own)))
        layers, needs = {name: aliases, **graph.layers}, {name: {shared}, **graph.dependencies}
        meta = np.empty((0,) * len(own), result.expr.dtype)
        results.append(da.Array(HighLevelGraph(layers, needs), name, own, meta=meta))
    return results, bands


def chunked(array: AnyArray, axes: Sequence[Axis], chunks: Chunks) -> LazyArray:
    """`array` as a dask array with the chunks that the fold's result should have."""
    if isinstance(array, np.ndarray):
        return da.from_array(array, tuple(tuple(chunks.get(axis, (axis.size,))) for axis in axes))
    wanted = {place: tuple(chunks[axis]) for place, axis in enumerate(axes) if axis in chunks and axis.size}
    return array.rechunk(wanted) if any(array.chunks[place] != own for place, own in wanted.items()) else array


def _run_reference(fold: Fold, *arrays: Array) -> Array:
    return reference.run(fold, dict(zip(ir.variables(*ir.exprs_in(fold)), arrays, strict=True)))


def reference_result(fold: Fold) -> LazyArray:
    """The reference engine as one task."""
    variables = ir.variables(*ir.exprs_in(fold))
    slots: dict[Expr, Expr] = {
        variable: Variable(number, variable.dims, variable.dtype) for number, variable in enumerate(variables)
    }
    bare = ir.map_exprs(fold, ir.transformer(lambda node: slots.get(node, node)))
    whole = [da.asarray(variable.values if variable.label else variable.data).rechunk(-1) for variable in variables]
    shape, name = ir.shape_of(fold.result_axes), f"fold-reference-{tokenize(repr(bare), whole)}"
    key = (name, *[0] * len(shape))
    task = Task(key, _run_reference, DataNode(None, bare), *(TaskRef((a.name, *[0] * a.ndim)) for a in whole))
    graph = HighLevelGraph.from_collections(name, ListedLayer({key: task}, [key]), whole)
    return da.Array(graph, name, tuple((n,) for n in shape), meta=np.empty((0,) * len(shape), fold.aggregate.dtype))
