"""Which variables of a Dataset an aggregate with no operand takes, and which pass through."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import xarray as xr

from ..catalog.aggregates import Takes
from ..formula.aggregates import AggregateSpec
from ..formula.bins import Bins
from ..formula.operands import Operand, nodes
from . import attributes, sphere
from .default_over import names_read
from .request import Grouped, Request
from .scope import Labelled, variables_of


def aggregated_names(request: Request, spec: AggregateSpec) -> list[Hashable]:
    ds = request.obj
    assert isinstance(ds, xr.Dataset)
    for dim in request.over:
        if dim not in ds.dims:
            raise ValueError(f"over names {dim!r}, which is not a dimension; there are {list(ds.dims)}")
    serving = attributes.describing_names(ds)
    if spec.declared.takes in (Takes.FLOATS, Takes.SUMMANDS):  # Flags can be picked and counted, but not added.
        serving |= attributes.flag_names(ds)
    operands = spec.operands.values()
    binned = [Operand(key.body) for key in request.by if isinstance(key, Bins)]
    keys = [key.name if isinstance(key, Grouped) else key for key in request.by if not isinstance(key, Bins)]
    for name in [*(name for node in nodes(request.where, *operands, *binned) for name in names_read(ds, node)), *keys]:
        if not isinstance(name, xr.DataArray):
            serving |= {name, str(name).rsplit(".", 1)[0]}
        elif name.name in ds.data_vars and _is_from(name, ds):
            serving.add(name.name)
    names = []
    for name, variable in ds.data_vars.items():
        along = [dim for dim in request.over if dim in variable.dims]
        if name in serving or variable.dtype.kind not in "biufc" or not along:
            continue
        if len(along) < len(request.over) and not request.over_all:
            raise ValueError(
                f"{name!r} has only {along} of over={list(request.over)}. "
                "Drop it, or make it a coordinate with set_coords."
            )
        names.append(name)
    if not names:
        message = f"the Dataset has no numeric variable along over={list(request.over)} to aggregate"
        if aside := [name for name in ds.data_vars if name in serving]:
            message += (
                f", besides {aside}, which serve as weights, masks, labels, flags or bounds. Call it on a DataArray."
            )
        raise ValueError(message)
    return names


def _is_from(array: xr.DataArray, ds: xr.Dataset) -> bool:
    """Whether `array` is the Dataset's variable, and not something computed from it that kept its name."""
    own = ds.variables[array.name]
    if own.dtype != array.dtype or own.sizes != array.sizes:
        return False
    if own.chunks is None and array.chunks is None:
        return bool(own.transpose(*array.dims).equals(array.variable))
    # Lazy values cannot be compared now. With one side lazy, the same name, shape and type must do.
    return own.chunks is None or array.chunks is None or own.transpose(*array.dims).data.name == array.data.name


def _replaced_dims(ds: xr.Dataset, onto: Labelled | None, over: tuple[Hashable, ...]) -> set[Hashable]:
    """The dimensions of `over` along which `onto` has other places than `ds`."""
    if onto is None:
        return set()
    theirs = variables_of(onto)
    bounds = sphere.bounds_names(onto).intersection(theirs) if sphere.bounds_names(ds) else set()

    def is_same(dim: Hashable) -> bool:
        labels = [name for name, variable in theirs.items() if dim in variable.dims and name in onto.coords]
        labels += [name for name in bounds if dim in theirs[name].dims]
        return (
            dim in ds.coords
            and dim in labels
            and all(name in ds.variables and ds.variables[name].equals(theirs[name]) for name in labels)
        )

    return {dim for dim in over if not is_same(dim)}


def assemble(request: Request, results: Mapping[Hashable, xr.DataArray]) -> xr.Dataset:
    """The results, beside the variables whose dimensions survive unchanged."""
    ds = request.obj
    assert isinstance(ds, xr.Dataset)
    folded = xr.Dataset(results)
    onto = request.onto
    changed = {dim for dim in request.over if dim not in folded.dims} | _replaced_dims(ds, onto, request.over)
    changed |= {dim for dim in ds.dims if dim in folded.dims and not ds[dim].variable.equals(folded[dim].variable)}
    stays = [
        name
        for name, variable in ds.variables.items()
        if name not in folded.variables and name not in folded.dims and not changed.intersection(variable.dims)
    ]
    passing = ds.drop_vars([name for name in ds.variables if name not in stays])
    merged = folded.merge(passing, compat="override", join="override")
    if isinstance(onto, xr.Dataset):
        for name in sphere.bounds_names(merged).intersection(onto.variables).difference(merged.variables):
            (merged.coords if name in onto.coords else merged)[name] = onto.variables[name]
    order = [name for name in ds.data_vars if name in merged.data_vars]
    return merged[[*order, *(name for name in merged.variables if name not in order)]]
