"""Arrays that hold a value for each pair."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import numpy as np
import xarray as xr

from ..formula.nodes import PairwiseNode
from ..ir import Axis
from .scope import Read, Scope


def _frame(array: xr.DataArray, names: Mapping[Hashable, Hashable]) -> xr.DataArray:
    """The shape and labels of `array` along the keys of `names`, renamed to its values."""
    shape = [array.sizes[dim] for dim in names]
    if not array.coords:  # This is much faster.
        return xr.DataArray(np.broadcast_to(False, shape), dims=list(names.values()), name=array.name)
    coords = array.coords.to_dataset()
    coords = coords.drop_dims([dim for dim in coords.dims if dim not in names])
    frame = xr.DataArray(np.broadcast_to(False, shape), coords.coords, list(names), name=array.name)
    renamed = {old: new for old, new in names.items() if old != new}
    return frame.drop_vars(list(renamed.values()), errors="ignore").rename(renamed)


def read_pairs(scope: Scope, node: PairwiseNode) -> Read:
    """Each side is also read alone, as labels with no values, so that it is checked and labels the result."""
    array = node.name if isinstance(node.name, xr.DataArray) else scope.look_up(node.name, "source")
    if array is None:
        array = scope.peek(node.name, "source").array  # This reports the name.
    dim_of = {twin: dim for dim, twin in node.twins}
    for twin, dim in dim_of.items():
        if dim not in scope.over:
            raise ValueError(f"{node!r} gives a twin for {dim!r}, which is not in over={list(scope.over)}")
        if twin in scope.over:
            raise ValueError(f"{node!r} reads {twin!r} at the target, so it cannot be in over={list(scope.over)}")
        if twin not in array.dims:
            raise ValueError(f"{node!r} names {twin!r}, which is not a dimension; there are {list(array.dims)}")
        if dim in scope.home("target").dims:
            scope.read(dim, "target")
    title = repr(node)
    source_side = _frame(array, {dim: dim for dim in array.dims if dim not in dim_of})
    target_side = _frame(array, dim_of)
    axes: dict[Hashable, Axis] = dict(zip(source_side.dims, scope.labelled(source_side, "source", title), strict=True))
    axes |= zip(dim_of, scope.labelled(target_side, "target", title), strict=True)
    return scope.on_axes(array, tuple(axes[dim] for dim in array.dims), title, scope.wanted_as(node.name, "source"))
