"""The labels and passing variables of a merge. Groups unite, and all else must be the same in every state."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Array, DType, empty_chunk
from ..bind.times import is_cftime
from . import notation
from .state import indexes_of, with_indexes
from .unions import Union


def _family(variable: xr.Variable) -> str:
    """Labels of one family can be compared, though they may differ in width or unit."""
    dtype = variable.dtype
    if isinstance(dtype, pd.DatetimeTZDtype):
        return f"dates in {dtype.tz}"
    if not isinstance(dtype, np.dtype):
        return "intervals" if isinstance(dtype, pd.IntervalDtype) else str(dtype)
    if isinstance(variable, xr.IndexVariable) and variable.size and is_cftime(first := variable.to_index()[0]):
        return f"dates in the calendar {first.calendar}"
    families = {"iuf": "numbers", "OUT": "text or objects", "M": "datetime64", "m": "durations", "S": "bytes"}
    return next((family for kinds, family in families.items() if dtype.kind in kinds), str(dtype))


def _common_type(name: Hashable, variables: Sequence[xr.Variable]) -> DType | None:
    """None for a type of pandas."""
    if len(families := list(dict.fromkeys(map(_family, variables)))) > 1:
        raise ValueError(f"the states differ in the type of {name!r}: {families[0]} and {families[1]}")
    dtypes = {variable.dtype for variable in variables}
    return np.result_type(*dtypes) if isinstance(variables[0].dtype, np.dtype) else None


def _described(variable: xr.Variable, sources: Sequence[xr.Variable]) -> xr.Variable:
    variable = variable.copy(deep=False)
    variable.attrs = functools.reduce(notation.common_attrs, [own.attrs for own in sources])
    variable.encoding = functools.reduce(notation.common_attrs, [own.encoding for own in sources])
    return variable


def _unless_different(name: Hashable, ours: Array, theirs: Array) -> Array:
    a, b = (np.asarray(values).ravel() for values in (ours, theirs))
    is_same = np.asarray(pd.isna(a) & pd.isna(b))
    known = ~(pd.isna(a) | pd.isna(b))
    is_same[known] = a[known] == b[known]
    if not is_same.all():
        at = int(np.argmin(is_same))
        raise ValueError(
            f"the states differ in {name!r}: {a[at]} and {b[at]}. "
            "Only groups unite, so all other labels, and variables that pass through, must be the same."
        )
    return ours


def _shared(name: Hashable, variables: Sequence[xr.Variable]) -> xr.Variable:
    """The one value that all have. Lazy ones are compared when they are computed."""
    first = min(variables, key=lambda variable: tuple(map(str, variable.dims)))
    for other in variables:
        if other.sizes != first.sizes:
            raise ValueError(f"the states differ in the sizes of {name!r}: {dict(first.sizes)} and {dict(other.sizes)}")
    dtype = _common_type(name, variables)
    alike = [variable.to_base_variable().transpose(*first.dims) for variable in variables]
    chunks = next((variable.chunks for variable in alike if variable.chunks is not None), None)
    if chunks is None:
        for other in alike[1:]:
            _unless_different(name, alike[0].to_numpy(), other.to_numpy())
        kept = alike[0]
    else:
        import dask.array as da

        data, *others = (
            da.from_array(own.to_numpy(), chunks) if own.chunks is None else own.data.rechunk(chunks) for own in alike
        )
        for own in others:
            data = data.map_blocks(functools.partial(_unless_different, name), own, meta=empty_chunk(data))
        kept = xr.Variable(first.dims, data)
    return _described(kept if dtype is None or dtype == kept.dtype else kept.astype(dtype), variables)


def _groups(dim: str, union: Union, frames: Sequence[xr.Dataset]) -> xr.Coordinates:
    """A part with no group cannot tell their type, or their attributes."""
    frames = [frame for frame in frames if frame.sizes[dim]] or [max(frames, key=lambda own: str(own[dim].dtype))]
    variables = [frame.variables[dim] for frame in frames]
    dtype, parts = _common_type(dim, variables), [frame.indexes[dim] for frame in frames]
    index = parts[0] if all(part.equals(parts[0]) for part in parts) else union.labels(dim, parts)
    if isinstance(index, pd.MultiIndex):
        return xr.Coordinates.from_pandas_multiindex(index, dim)
    labels = xr.Variable((dim,), index if dtype is None else np.asarray(index, dtype), fastpath=dtype is not None)
    return xr.Coordinates({dim: _described(labels, variables)})


def united(frames: Sequence[xr.Dataset], unions: Mapping[str, Union]) -> xr.Dataset:
    def others(frame: xr.Dataset) -> xr.Dataset:
        return frame.drop_dims(list(unions))

    first, *rest = plain = [others(frame) for frame in frames]
    indexes = indexes_of(first)
    for other in rest:
        own = indexes_of(other)
        lacking = {*first.coords} ^ {*other.coords} or {*first.data_vars} ^ {*other.data_vars}
        for name in sorted(lacking, key=repr):
            raise ValueError(f"only some of the states have {name!r}. Give it to each part of the data, or to none.")
        indexes = {name: levels for name, levels in indexes.items() if own.get(name) == levels}
    stacked = {name for frame in plain for name, levels in indexes_of(frame).items() if levels}
    shared = {
        name: _shared(name, [frame.variables[name] for frame in plain])
        for name in first.variables
        if name not in stacked
    }
    coords = xr.Coordinates({name: own for name, own in shared.items() if name in first.coords}, indexes={})
    passing = {name: own for name, own in shared.items() if name not in first.coords}
    frame = with_indexes(xr.Dataset(passing, coords), indexes)
    for dim, union in unions.items():
        frame = frame.assign_coords(_groups(dim, union, frames))
    frame.attrs = functools.reduce(notation.common_attrs, [own.attrs for own in frames])
    return frame
