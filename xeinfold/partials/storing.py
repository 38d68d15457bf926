"""The stored format: a state to a Dataset and back. docs/partial.md specifies it, and every release must read it."""

from __future__ import annotations

import contextlib
import json
import numbers
import re
from collections.abc import Collection, Hashable, Iterator, Mapping

import numpy as np
import xarray as xr

from ..ir import I64
from ..tallied import Description
from ..tallied.description import PICKS
from . import forms, notation
from .codings import Coding
from .notation import entry, texts
from .state import PartialResult, Unfinished, indexes_of, stored_fields, with_indexes
from .unions import Union

VERSION = 1
VERSION_ATTR, CONTENTS_ATTR = "xeinfold_format_version", "xeinfold_state"
# Xarray may hold these attributes as encoding.
_LINKS = ("bounds", "climatology", "grid_mapping", "cell_measures", "formula_terms")
_RANKS = "best_rank"  # Not a field: it tells which ranks a slice has kept.


def _unused(name: str, taken: Collection[Hashable]) -> str:
    return name if name not in taken else _unused(name + "_", taken)


def _storable(name: Hashable) -> str:
    return re.sub(r"[^\w.+@-]|^[_.+@-]", "x", str(name), flags=re.ASCII)[:200] or "x"


def _evenly_chunked(variable: xr.Variable) -> xr.Variable:
    """Zarr needs chunks of one size, but for a shorter last one."""
    uneven = {
        axis: max(*sizes, 1)
        for axis, sizes in enumerate(variable.chunks or ())
        if len(set(sizes[:-1])) > 1 or sizes[-1] > sizes[0] or (0 in sizes and len(sizes) > 1)
    }
    if uneven and variable.size:  # `variable.chunk` would compute a chunk of text, to see if it holds dates.
        return variable.copy(deep=False, data=variable.data.rechunk(uneven))
    # Zarr cannot take a chunk of length 0 either, and there is nothing to compute.
    return variable if variable.size else variable.copy(data=np.empty(variable.shape, variable.dtype))


def _links(encoding: Mapping[Hashable, object]) -> list[object]:
    return notation.written_attrs({key: encoding[key] for key in _LINKS if key in encoding})


def _check_dims(state: PartialResult) -> set[Hashable]:
    dims = {*state.frame.dims, *(dim for own in state.results.values() for dim in (*own.dims, own.rank_dim or ""))}
    for dim in dims:
        if not isinstance(dim, str):
            raise TypeError(f"the dimensions of a state need strings for names, as files do; rename {dim!r}")
    return dims


def _write_frame(frame: xr.Dataset, variables: dict[str, xr.Variable]) -> list[object]:
    indexes = indexes_of(frame)
    indexed = {*indexes, *(level for levels in indexes.values() for level in levels)}
    entries: list[object] = []
    for name in sorted(frame.variables, key=repr):
        variable = frame.variables[name]
        own = {"name": notation.written(name), "levels": notation.written(list(indexes.get(name, ())))}
        own |= {"attrs": notation.written_attrs(variable.attrs), "links": _links(variable.encoding)}
        if not indexes.get(name):  # A MultiIndex is its levels.
            is_safe = name in frame.dims or (isinstance(name, str) and re.fullmatch(r"\w[\w.+@-]*", name))
            place = _unused(str(name) if is_safe else _storable(name), variables)
            try:
                variables[place], form = forms.stored(variable, name in indexed)
            except TypeError as error:
                raise TypeError(f"{error}, in {name!r}. Convert that variable, or drop it.") from None
            role = "index" if name in indexes else "coordinate" if name in frame.coords else "data"
            own |= {"variable": place, "role": role, **form}
        entries.append(own)
    return entries


def _write_result(
    name: Hashable, result: Unfinished, variables: dict[str, xr.Variable], dims: Collection[Hashable]
) -> dict[str, object]:
    own: dict[str, xr.Variable] = {}
    for field in result.stored_fields:
        tail = result.rank_dim if field.axis == "rank" else _unused(f"{field.axis}{field.length}", dims)
        own[field.name] = xr.Variable((*result.dims, *[tail] * len(field.tail)), result.fields[field.name])
    if result.rank_dim is not None:
        own[_RANKS] = xr.Variable((result.rank_dim,), np.arange(result.description.k or 0, dtype=I64))
    places = {}
    for field_name, variable in own.items():
        place = field_name if name is None else f"{_storable(name)}_{field_name}"
        places[field_name] = place = _unused(place, {*variables, *dims})
        variables[place] = variable
    return {
        "name": notation.written(name),
        "aggregate": result.aggregate,
        "description": result.description.to_json(),
        "value": result.value.to_data(),
        "key": result.key.to_data(),
        "may_lack_pairs": result.may_lack_pairs,
        "units": notation.written_attrs(result.units),
        "attrs": notation.written_attrs(result.attrs),
        "links": _links(result.encoding),
        "dims": result.dims,
        "variables": places,
    }


def to_dataset(state: PartialResult) -> xr.Dataset:
    """No variable has attributes or an encoding, so no reader decodes it: those of the result are in the JSON."""
    dims, variables = _check_dims(state), dict[str, xr.Variable]()
    frame = _write_frame(state.frame, variables)
    labels = {
        entry(own, "variable", str) for own in frame if isinstance(own, dict) and own.get("role", "data") != "data"
    }
    contents = {
        "fold": dict(state.fold),
        "is_array": state.is_array,
        "results": [
            _write_result(name, state.results[name], variables, dims) for name in sorted(state.results, key=repr)
        ],
        "frame": frame,
        "order": notation.written(list(state.order)),
        "groups": {dim: union.to_data() for dim, union in state.unions.items()},
        "attrs": notation.written_attrs(state.frame.attrs),
    }
    variables = {name: _evenly_chunked(variable) for name, variable in variables.items()}
    return xr.Dataset(
        {name: variable for name, variable in variables.items() if name not in labels},
        {name: variable for name, variable in variables.items() if name in labels},
        {VERSION_ATTR: VERSION, CONTENTS_ATTR: notation.as_text(contents)},
    )


class _UnfitVariableError(ValueError):
    """The JSON is sound, and the Dataset does not match it."""


@contextlib.contextmanager
def _blaming_variables() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise _UnfitVariableError(str(error)) from None


def _taken(unread: dict[Hashable, xr.Variable], name: str) -> xr.Variable:
    if name not in unread:
        raise _UnfitVariableError(f"the state lacks its variable {name!r}")
    return unread.pop(name)


def _read_frame(contents: object, unread: dict[Hashable, xr.Variable], dims: Collection[Hashable]) -> xr.Dataset:
    coords, passing = dict[Hashable, xr.Variable](), dict[Hashable, xr.Variable]()
    indexes: dict[Hashable, tuple[Hashable, ...]] = {}
    entries = {notation.read_name(entry(own, "name", object)): own for own in entry(contents, "frame", list)}
    for name, own in entries.items():
        if levels := tuple(map(notation.read_name, entry(own, "levels", list))):
            indexes |= {name: levels} if name in dims else {}
            continue
        role, place = entry(own, "role", str), entry(own, "variable", str)
        if role == "index" and name not in dims and place not in unread:
            continue  # One label was picked with drop=True.
        forms.wanted_type(own)
        variable = _taken(unread, place)
        with _blaming_variables():
            (passing if role == "data" else coords)[name] = forms.restored(place, variable, own)
        if role == "index" and variable.ndim == 1 and (name in dims or variable.dims[0] in _all_dims(contents)):
            indexes[name] = ()
    frame = with_indexes(xr.Dataset(passing, xr.Coordinates(coords, indexes={})), indexes).copy(deep=False)
    for name, variable in frame.variables.items():
        variable.attrs, variable.encoding = (notation.read_attrs(entries[name], key) for key in ("attrs", "links"))
    frame.attrs = notation.read_attrs(contents, "attrs")
    return frame


def _all_dims(contents: object) -> set[str]:
    return {dim for own in entry(contents, "results", list) for dim in texts(own, "dims")}


def _read_result(own: object, unread: dict[Hashable, xr.Variable]) -> Unfinished:
    description = Description.from_json(entry(own, "description", dict))
    value, key = (Coding.from_data(entry(own, name, dict)) for name in ("value", "key"))
    if description.aggregate not in PICKS and "objects" in (value.holds, key.holds):
        raise ValueError(f"{description.aggregate} holds no objects")
    places = entry(own, "variables", dict)
    fields = stored_fields(description, value, key)
    variables = {field.name: _taken(unread, entry(places, field.name, str)) for field in fields}
    # A slice may have lost dimensions or, if it picks points, gained one.
    found, known = tuple(map(str, variables["count"].dims)), texts(own, "dims")
    dims = (*(dim for dim in known if dim in found), *(dim for dim in found if dim not in known))
    ranks = None if description.k is None else _taken(unread, entry(places, _RANKS, str))
    arrays = {}
    for field in fields:
        variable, place = variables[field.name], places[field.name]
        tail = {dim: size for dim, size in variable.sizes.items() if dim not in dims}
        is_whole = tail == ranks.sizes if ranks is not None and field.axis else tuple(tail.values()) == field.tail
        if not is_whole or variable.ndim != len(dims) + len(tail):
            raise _UnfitVariableError(
                f"the state's variable {place!r} has the sizes {dict(variable.sizes)}, and must have the dimensions "
                f"{list(dims)}{f' and one of length {field.length}' * bool(field.axis)}. "
                "A state can be sliced only along the dimensions of its result."
            )
        if variable.size:
            with _blaming_variables():
                forms.check_type(place, variable.dtype, field.dtype)
        variable = variable.transpose(*dims, *tail)
        data = variable.data if variable.chunks is not None else variable.to_numpy()
        arrays[field.name] = data if data.dtype == field.dtype else data.astype(field.dtype)
    return Unfinished(
        entry(own, "aggregate", str),
        description,
        value,
        key,
        entry(own, "may_lack_pairs", bool),
        units=notation.read_attrs(own, "units"),
        attrs=notation.read_attrs(own, "attrs"),
        encoding=notation.read_attrs(own, "links"),
        dims=dims,
        rank_dim=str(ranks.dims[0]) if ranks is not None and ranks.dims else None,
        fields=arrays,
        ranks=None if ranks is None else _kept_ranks(places[_RANKS], ranks, description.k or 0),
    )


def _kept_ranks(place: str, ranks: xr.Variable, k: int) -> np.ndarray | None:
    with _blaming_variables():
        forms.check_type(place, ranks.dtype, I64)
    kept = ranks.to_numpy()
    if kept.ndim > 1 or not kept.size or kept.min() < 0 or kept.max() >= k:
        raise _UnfitVariableError(f"the state's variable {place!r} must list some of the ranks below {k}; found {kept}")
    return None if np.array_equal(kept, np.arange(k)) else kept


def _check_version(ds: object, title: str) -> xr.Dataset:
    if not isinstance(ds, xr.Dataset):
        raise TypeError(f"{title} must be a Dataset from partial or xf.merge; found {type(ds).__name__}")
    if VERSION_ATTR not in ds.attrs:
        raise ValueError(
            f"{title} is not a state from partial or xf.merge: it lacks the attribute {VERSION_ATTR!r}. "
            "If it was one, something has dropped its attributes."
        )
    version = ds.attrs[VERSION_ATTR]
    if not isinstance(version, numbers.Integral) or isinstance(version, bool) or int(version) < 1:
        raise ValueError(f"{title} is damaged: its format version must be a positive integer; found {version!r}")
    if int(version) > VERSION:
        raise ValueError(
            f"{title} has the newer format version {version}, and this release of xeinfold reads up to version "
            f"{VERSION}. Upgrade xeinfold."
        )
    return ds


def from_dataset(given: object, title: str) -> PartialResult:
    """This checks all but the values of the fields, and leaves lazy variables lazy."""
    ds = _check_version(given, title)
    unread = dict(ds.variables)
    try:
        contents = json.loads(entry(ds.attrs, CONTENTS_ATTR, str))
        listed = entry(contents, "results", list)
        results = {notation.read_name(entry(own, "name", object)): _read_result(own, unread) for own in listed}
        frame = _read_frame(contents, unread, ds.dims)
        fold = {name: entry(contents["fold"], name, str) for name in ("over", "where", "by", "skipna")}
        unions = {dim: Union.from_data(own) for dim, own in entry(contents, "groups", dict).items()}
        order = tuple(map(notation.read_name, entry(contents, "order", list)))
        is_array = entry(contents, "is_array", bool)
        if not results or {*order} != {*results, *frame.data_vars} or (is_array and len(order) > 1):
            raise ValueError("its results are not those that it lists")
    except _UnfitVariableError as error:
        raise ValueError(str(error).replace("the state", title, 1)) from None
    except notation.DAMAGE as error:
        raise ValueError(f"{title} is damaged: its attribute {CONTENTS_ATTR!r} cannot be read ({error})") from None
    if unread:
        raise ValueError(f"{title} has the variable {next(iter(unread))!r}, which is no part of it. Drop that first.")
    unions = {dim: union for dim, union in unions.items() if dim in frame.indexes}
    return PartialResult(fold, is_array, results, frame, order, unions)
