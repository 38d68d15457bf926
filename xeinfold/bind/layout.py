"""A result's dimensions, coordinates and chunks."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import xarray as xr
from dask.base import is_dask_collection

from .. import ir
from ..ir import Axis, Fold
from .groups import Groups
from .request import Request
from .scope import Read


def output_axes(request: Request, value: list[Read], others: list[Read], groups: Groups | None) -> tuple[Axis, ...]:
    mentioned = dict.fromkeys(a for read in value + others for a in read.axes if a.role in ("target", "shared"))
    twins = {axis.name: axis for axis in mentioned if axis.role == "target"}
    # Where the value reads both sides, the source side gives the order.
    leading = [read for read in value if read.side == "source"] or value
    places = dict.fromkeys(axis for read in leading for axis in read.axes if not axis.role.startswith("inner"))
    ordered: list[Axis] = []
    gap, before = None, dict[Axis, int]()
    for axis in places:
        before[axis] = len(ordered)
        if axis.role == "source" and gap is None:
            gap = len(ordered) + (axis.name in twins)
        kept = twins.get(axis.name) if axis.role == "source" else axis
        if kept is not None and kept not in ordered:
            ordered.append(kept)
    onto = [] if request.onto is None else list(request.onto.dims)
    new = [axis for axis in mentioned if axis not in ordered]
    of_onto = [axis for axis in new if axis.name in onto]
    if isinstance(request.onto, xr.DataArray) or all(len(read.axes) < 2 for read in others if read.side == "target"):
        of_onto.sort(key=lambda axis: onto.index(axis.name))
    new = of_onto + [axis for axis in new if axis not in of_onto]
    gap = len(ordered) if gap is None else gap
    if groups is not None and groups.follows_xarray and not new:
        # Groups along one dimension take its place, and any others come last.
        along = groups.grouping.group.axes
        gap = before.get(next(iter(along)), gap) if len(along) == 1 else len(ordered)
    new += [] if groups is None else [groups.grouping.axis]
    return (*ordered[:gap], *new, *ordered[gap:])


def coordinates(
    request: Request, reads: list[Read], dims: Mapping[Hashable, int], new: Mapping[Hashable, xr.Variable]
) -> xr.Coordinates:
    found: dict[Hashable, xr.Variable] = {}
    indexes: dict[Hashable, xr.Index] = {}
    varying = {*request.over, *(name for read in reads for name, v in read.array.coords.variables.items() if v.dims)}
    for read in sorted(reads, key=lambda read: read.side != "target"):
        surviving = {axis.name for axis in read.axes if axis.role in ("target", "shared")}
        own_indexes = read.array.xindexes
        for name, variable in read.array.coords.variables.items():
            made_up = read.is_position and name in read.array.dims and name not in own_indexes
            # The time of a map that serves as `onto`, or as a mask, says nothing of the result.
            if read.side == "target" and request.onto is not None:
                is_foreign = not variable.dims and name != read.array.name
            else:
                is_foreign = not variable.dims and name in varying
            clashes = is_foreign or (name in dims and variable.dims != (name,))
            if name not in found and name not in new and set(variable.dims) <= surviving and not (made_up or clashes):
                found[name] = variable
                if name in own_indexes:
                    indexes[name] = own_indexes[name]
    coords = xr.Coordinates(found, indexes=indexes)
    for name, labels in new.items():
        if isinstance(labels, xr.IndexVariable) and labels.level_names:
            coords = coords.assign(xr.Coordinates.from_pandas_multiindex(labels.to_index(), name))
        else:
            coords = coords.assign({name: labels})
    return coords


def chunks_of(
    request: Request, reads: list[Read], fold: Fold, groups: Groups | None
) -> dict[Axis, tuple[int, ...]] | None:
    """Along each axis, the chunks of the largest lazy variable that has it. A twin has its source's by default."""
    if not (lazy := sorted((read for read in reads if read.chunks is not None), key=lambda read: -read.array.size)):
        return None
    values = [read for read in reads if not read.is_coordinate] or reads
    is_lazy = any(read in values for read in lazy)
    if not is_lazy and not any(is_dask_collection(v.data) for v in ir.variables(*ir.exprs_in(fold))):
        return None
    chunks: dict[Axis, tuple[int, ...]] = {}
    for read in lazy:
        chunks = dict(zip(read.axes, read.chunks or (), strict=True)) | chunks
    if groups is not None and (of_groups := groups.chunks(chunks)):
        chunks[groups.grouping.axis] = of_groups
    if request.onto is None:
        of_targets = {axis.name: own for axis, own in chunks.items() if axis.role == "source"}
    else:
        held = request.onto.variables.values() if isinstance(request.onto, xr.Dataset) else [request.onto.variable]
        of_targets = {dim: own for variable in held for dim, own in variable.chunksizes.items()}
    return {
        axis: of_targets[axis.name] for axis in fold.targets if sum(of_targets.get(axis.name, [-1])) == axis.size
    } | chunks


def result_dims(axes: tuple[Axis, ...], groups: Groups | None) -> dict[Hashable, int]:
    dims: dict[Hashable, int] = {}
    for axis in axes:
        sizes = (
            {name: v.size for name, v in groups.labels.items()}
            if groups and axis.role == "group"
            else {axis.name: axis.size}
        )
        if repeated := [name for name in sizes if name in dims]:
            raise ValueError(f"the result would have the dimension {repeated[0]!r} twice; rename what by or dim adds")
        dims |= sizes
    return dims
