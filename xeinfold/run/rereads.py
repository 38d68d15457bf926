"""Reading a stored array a second time, under other keys, so that its chunks need not wait for their later readers."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

import dask.array as da
import numpy as np
from dask.array.chunk import astype
from dask.array.core import getter, getter_inline, getter_nofancy
from dask.blockwise import Blockwise
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

if TYPE_CHECKING:
    from ..arrays import LazyArray

_READS = getter, getter_inline, getter_nofancy
_ARITHMETIC = astype, np.where, np.transpose, *(getattr(operator, name) for name in operator.__all__ if name != "call")


def _is_cheap(layer: Blockwise) -> bool:
    """A user's own function may be slow, or give other values the second time, so it is never repeated."""
    function = layer.task.func
    return isinstance(function, np.ufunc) or any(function is known for known in (*_READS, *_ARITHMETIC))


def _repeated_layers(array: LazyArray) -> dict[str, Blockwise]:
    """The layers that make the chunks of `array`, if each only reads or does elementwise arithmetic. Otherwise none."""
    found, pending = dict[str, Blockwise](), [array.name]
    while pending:
        layer = array.dask.layers.get(name := pending.pop())
        if isinstance(layer, Blockwise) and _is_cheap(layer):
            pending += array.dask.dependencies[name] - found.keys()
            found[name] = layer
        elif not isinstance(layer, MaterializedLayer) or len(layer) != 1:  # One value, like the open file, is shared.
            return {}
    return found


def read_again(array: LazyArray, number: int) -> LazyArray | None:
    """`array` from tasks of its own, which `number` tells from those of other readings. None if that is not cheap.

    Dask's own `clone` lists every chunk, and would also copy the open file.
    """
    if not (repeated := _repeated_layers(array)):
        return None
    names = {name: f"{name}-{number}" for name in repeated}
    layers, needs = dict(array.dask.layers), dict(array.dask.dependencies)
    for name, layer in repeated.items():
        layers[names[name]] = Blockwise(
            names[name],
            layer.output_indices,
            layer.task.substitute({}, key=names[name]),
            [(read if index is None else names.get(read, read), index) for read, index in layer.indices],
            {names.get(read, read): counts for read, counts in layer.numblocks.items()},
            layer.concatenate,
            layer.new_axes,
            annotations=layer.annotations,
            io_deps=layer.io_deps,
        )
        needs[names[name]] = {names.get(read, read) for read in needs[name]}
    return da.Array(HighLevelGraph(layers, needs), names[array.name], array.chunks, meta=array)
