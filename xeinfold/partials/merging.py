"""`merge`: states are checked to be of one fold, spread over the union of their groups, and merged by output."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from .. import tallied
from ..arrays import Array
from ..tallied import Field, Tallied
from ..tallied.each_output import common_chunks, for_each_output
from . import frames, notation, storing
from .codings import VACANT
from .state import PartialResult, Unfinished

if TYPE_CHECKING:
    from ..arrays import AnyArray, LazyArray

_Chunks = tuple[tuple[int, ...], ...]
_Places = Mapping[str, Array]  # for each dimension of groups, where a state's groups lie among all
_CHUNK_OUTPUTS = 2**19  # Chunks of groups grow to about so many outputs, if no state has larger ones.
_IN_MEMORY = 4  # states that are spread over all groups at once


def _check_one_fold(first: PartialResult, other: PartialResult) -> None:
    if first.is_array != other.is_array:
        raise ValueError("the states are of different folds: one finishes as a DataArray, and another as a Dataset")
    if first.results.keys() != other.results.keys():
        ours, theirs = ({name: own.aggregate for name, own in state.results.items()} for state in (first, other))
        raise ValueError(f"the states are of different folds: one has the results {ours}, and another {theirs}")
    for name, result in first.results.items():
        if result.aggregate != (theirs_text := other.results[name].aggregate):
            raise ValueError(f"the states are of different aggregates: {result.aggregate} and {theirs_text}")
    for name, text in first.fold.items():
        if text != other.fold[name]:
            raise ValueError(f"the states are of different folds: {name}={text} and {name}={other.fold[name]}")
    for dim in sorted(first.unions.keys() ^ other.unions.keys()):
        raise ValueError(f"only some of the states have the dimension {dim!r}. Slice it with a list, which keeps it.")


def _joined(first: Unfinished, other: Unfinished) -> Unfinished:
    """All of the merged result but its fields."""
    if {*first.dims} != {*other.dims}:
        raise ValueError(f"the states differ in their dimensions: {list(first.dims)} and {list(other.dims)}")
    agreed = notation.common_attrs(first.units, other.units)
    for key in sorted(first.units.keys() & other.units.keys() - agreed.keys(), key=str):
        raise ValueError(
            f"the states' values differ in {key}: {first.units[key]!r} and {other.units[key]!r}. "
            "Convert the data or, if these mean the same, set that attribute alike."
        )
    value, key_coding = first.value.joined(other.value, "value"), first.key.joined(other.key, "key")
    description, may_lack_pairs = first.description.united([other.description]), first.may_lack_pairs
    may_lack_pairs |= other.may_lack_pairs
    return replace(
        first,
        description=replace(description, assured=0) if may_lack_pairs else description,
        value=value,
        key=key_coding,
        may_lack_pairs=may_lack_pairs,
        units=first.units | other.units,
        attrs=notation.common_attrs(first.attrs, other.attrs),
        encoding=notation.common_attrs(first.encoding, other.encoding),
        dims=min(first.dims, other.dims),  # Any choice will do that does not depend on the states' order.
    )


def _nothing(field: Field) -> object:
    return VACANT if field.dtype.kind == "O" else field.empty


def _spread_lazily(array: LazyArray, field: Field, axis: int, places: Array, chunks: _Chunks) -> LazyArray:
    import dask.array as da

    size = sum(chunks[axis])
    if missing := size - len(places):
        own = [*array.chunks[:axis], chunks[axis][0], *array.chunks[axis + 1 :]]
        shape = (*array.shape[:axis], missing, *array.shape[axis + 1 :])
        array = da.concatenate([array, da.full(shape, _nothing(field), chunks=own, dtype=array.dtype)], axis)
    order = np.argsort(np.concatenate([places, np.setdiff1d(np.arange(size), places)]))
    return array[(*[slice(None)] * axis, order)].rechunk({axis: chunks[axis]})


def _spread(
    array: AnyArray, field: Field, places: Mapping[int, Array], shape: tuple[int, ...], chunks: _Chunks | None
) -> AnyArray:
    """`array` over all groups, with no pair in those that it lacks. `places` are by axis."""
    if not places:
        return array
    if chunks is None:
        spread = np.full(shape + field.tail, _nothing(field), field.dtype)
        spread[np.ix_(*(places.get(axis, np.arange(size)) for axis, size in enumerate(shape)))] = array
        return spread
    import dask.array as da

    if not array.size:
        return da.full(shape + field.tail, _nothing(field), chunks=(*chunks, *field.tail), dtype=field.dtype)
    # One day in memory must not be spread there over a record that is larger than memory.
    sizes = [own[0] if axis in places else own for axis, own in enumerate(chunks)]
    own_chunks = (*sizes, *field.tail)
    lazy = da.from_array(array, own_chunks) if isinstance(array, np.ndarray) else array.rechunk(own_chunks)
    for axis, own in places.items():
        lazy = _spread_lazily(lazy, field, axis, own, chunks)
    return lazy


def _chunks(counts: Sequence[AnyArray], shape: tuple[int, ...], groups: Sequence[int]) -> _Chunks | None:
    """Those of the largest lazy state, continued over all groups."""
    if not (lazy := [array for array in counts if not isinstance(array, np.ndarray) and array.size]):
        return None
    from dask.array.core import normalize_chunks

    largest = max(lazy, key=lambda array: array.size)
    sizes = [max(own) for own in largest.chunks]
    for axis in groups:
        if len(largest.chunks[axis]) == 1:  # Its one chunk says only that it has few groups.
            sizes[axis] *= max(1, _CHUNK_OUTPUTS // int(np.prod(sizes)))
    return tuple(normalize_chunks(tuple(sizes), shape))


def _two_with_texts(result: Unfinished, *arrays: Array) -> list[Array]:
    """Texts get codes that hold among these outputs, which is all that an elementwise merge needs."""
    names = [field.name for field in result.description.fields]
    ours, theirs = (dict(zip(names, own, strict=True)) for own in (arrays[: len(names)], arrays[len(names) :]))
    tables = {}
    for name, coding in ("best_value", result.value), ("best_key", result.key):
        if coding.holds == "objects":
            is_key = name == "best_key" or result.description.key is None
            (ours[name], theirs[name]), tables[name] = coding.codes(np.stack([ours[name], theirs[name]]), is_key)
    merged = tallied.merge([Tallied(result.description, own) for own in (ours, theirs)]).fields
    return [tables[name][merged[name]] if name in tables else np.asarray(merged[name]) for name in names]


def _merged(result: Unfinished, parts: Sequence[Mapping[str, AnyArray]]) -> Mapping[str, AnyArray]:
    fields = result.stored_fields
    if all(field.dtype.kind != "O" for field in fields):
        return tallied.merge([Tallied(result.description, own) for own in parts]).fields
    if len(parts) == 1:
        return parts[0]
    halves = [_merged(result, half) for half in (parts[: len(parts) // 2], parts[len(parts) // 2 :])]
    arrays, ndim = [half[field.name] for half in halves for field in fields], len(result.dims)
    function = functools.partial(_two_with_texts, replace(result, fields={}))
    merged = for_each_output(function, arrays, ndim, fields, common_chunks(arrays, ndim))
    return {field.name: array for field, array in zip(fields, merged, strict=True)}


def _result(parts: Sequence[Unfinished], places: Sequence[_Places], sizes: Mapping[str, int]) -> Unfinished:
    for part in parts:
        if part.ranks is not None:
            raise ValueError(f"a state of {part.aggregate} has lost some of its ranks, and can only be finished")
    result = functools.reduce(_joined, parts)
    dims = result.dims

    def in_order(part: Unfinished, name: str) -> AnyArray:
        array = part.fields[name]
        return array.transpose([*map(part.dims.index, dims), *range(len(dims), array.ndim)])

    counts = [in_order(part, "count") for part in parts]
    shape = tuple(sizes.get(dim, size) for dim, size in zip(dims, counts[0].shape, strict=True))
    for count in counts:
        for dim, ours, theirs in zip(dims, shape, count.shape, strict=True):
            if ours != theirs and dim not in sizes:
                raise ValueError(f"the states differ in the length of {dim!r}: {ours} and {theirs}")
    chunks = _chunks(counts, shape, [dims.index(dim) for dim in sizes])
    merged: list[Mapping[str, AnyArray]] = []
    for part, own in zip(parts, places, strict=True):
        by_axis = {dims.index(dim): found for dim, found in own.items()}
        merged.append(
            {f.name: _spread(in_order(part, f.name), f, by_axis, shape, chunks) for f in result.stored_fields}
        )
        if chunks is None and len(merged) == _IN_MEMORY:
            merged = [_merged(result, merged)]
    return replace(result, fields=_merged(result, merged))


def _places(state: PartialResult, frame: xr.Dataset) -> _Places:
    """Only for the dimensions along which the state must be spread."""
    places = {}
    for dim in state.unions:
        if not (own := state.frame.indexes[dim]).equals(whole := frame.indexes[dim]):
            if not own.is_unique:
                raise ValueError(f"a state has the label {own[own.duplicated()][0]} twice along {dim!r}")
            places[dim] = whole.get_indexer(own) if len(own) else np.zeros(0, int)
    return places


def merge(given: Iterable[xr.Dataset]) -> xr.Dataset:
    if isinstance(given, xr.Dataset | xr.DataArray | Mapping | str) or not isinstance(given, Iterable):
        raise TypeError(f"xf.merge takes a list of states, as in xf.merge([a, b]); found {type(given).__name__}")
    states = [storing.from_dataset(ds, f"the state at position {place}") for place, ds in enumerate(given)]
    if not states:
        raise ValueError("xf.merge needs at least one state")
    first, unions = states[0], dict(states[0].unions)
    for other in states[1:]:
        _check_one_fold(first, other)
        unions = {dim: union.joined(other.unions[dim], dim) for dim, union in unions.items()}
    frame = frames.united([state.frame for state in states], unions)
    places, sizes = [_places(state, frame) for state in states], {dim: frame.sizes[dim] for dim in unions}
    results: dict[Hashable, Unfinished] = {
        name: _result([state.results[name] for state in states], places, sizes) for name in first.results
    }
    order = min((state.order for state in states), key=repr)
    return storing.to_dataset(replace(first, results=results, frame=frame, order=order, unions=unions))
