"""Labels, and variables that pass through, in forms that NetCDF and Zarr both hold and that can still be sliced."""

from __future__ import annotations

import functools
import json
from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Array, DType, on_each_chunk
from ..bind import times
from . import notation
from .notation import entry

if TYPE_CHECKING:
    from ..arrays import AnyArray

OBJECT: DType = np.dtype(object)
# The metadata tells xarray that these objects are strings. Without it, a lazy array is loaded whole to be saved.
TEXT: DType = np.dtype(object, metadata={"element_type": str})


def objects(items: list[object], shape: tuple[int, ...]) -> Array:
    return np.fromiter(items, object, len(items)).reshape(shape)  # `np.array` would take tuples apart.


def as_json(values: Array) -> Array:
    """Each value as its JSON text."""
    items = np.asarray(values).astype(object).ravel().tolist()
    return objects([notation.as_text(notation.written(item)) for item in items], np.shape(values))


def from_json(texts: Array) -> Array:
    places, distinct = pd.factorize(np.asarray(texts).astype(object).ravel(), use_na_sentinel=False)
    try:
        values = objects([notation.read(json.loads(text)) for text in distinct], (-1,))
    except notation.DAMAGE as error:
        raise ValueError(f"the state is damaged: one of its texts is no stored value ({error})") from None
    return values[places].reshape(np.shape(texts))


def _is_plain_text(value: object) -> bool:
    return isinstance(value, str) and value.isprintable()


def _are_usual_cftime(values: Array) -> bool:
    """Whether all are dates of one calendar, in the class that xarray opens them as."""
    kinds, first = set(map(type, values.flat)), values.flat[0]
    return times.is_cftime(first) and kinds == {type(notation.read(notation.written(first)))}


def stored(variable: xr.Variable, is_index: bool) -> tuple[xr.Variable, dict[str, object]]:
    """The variable to store, and what `restored` needs to know. Labels keep a form for `.sel` wherever they can."""
    dtype = variable.dtype
    if isinstance(dtype, pd.DatetimeTZDtype):
        utc = pd.DatetimeIndex(variable.data).tz_convert(None).to_numpy()
        form = {"form": "zoned", "type": utc.dtype.str, "zone": notation.zone_name(dtype.tz)}
        return xr.Variable(variable.dims, utc), dict(form)
    if not isinstance(dtype, np.dtype):
        texts = xr.Variable(variable.dims, as_json(pd.array(variable.data).astype(object)))
        if not isinstance(dtype, pd.CategoricalDtype):
            return texts, {"form": "pandas", "type": str(dtype)}
        categories = notation.written(dtype.categories.tolist())
        return texts, {"form": "categories", "categories": categories, "ordered": bool(dtype.ordered)}
    data = variable.data if variable.chunks is not None else variable.to_numpy()
    dtype = dtype if dtype.isnative else dtype.newbyteorder("=")
    if dtype.kind in "biufmM" and dtype.itemsize <= 8:
        return xr.Variable(variable.dims, data.astype(_wide(dtype))), {"form": "plain", "type": dtype.str}
    name = "T" if dtype.kind == "T" else dtype.str
    if is_index and all(map(_is_plain_text, data.flat)):
        return xr.Variable(variable.dims, data.astype(object)), {"form": "text", "type": name}
    if is_index and _are_usual_cftime(data):
        return xr.Variable(variable.dims, data.copy()), {"form": "cftime", "calendar": data.flat[0].calendar}
    return xr.Variable(variable.dims, on_each_chunk(as_json, data, TEXT)), {"form": "json", "type": name}


def _wide(dtype: DType) -> DType:
    return np.dtype("f4") if dtype == np.float16 else dtype  # NetCDF has no float16.


def check_type(name: Hashable, found: DType, wanted: DType) -> None:
    is_text = wanted.kind == "O" and found.kind in "OUT"
    if not is_text and (found.kind, found.itemsize) != (wanted.kind, wanted.itemsize):
        raise ValueError(
            f"the state's variable {name!r} has the type {found}, and must have "
            f"{'text' if wanted.kind == 'O' else wanted}. Save and open states with default options."
        )


def _in_calendar(dates: Array, calendar: str) -> Array:
    """Xarray opens dates of a real calendar as datetime64."""
    if dates.dtype.kind != "M":
        return dates
    return times.from_ticks(times.Clock(True, 1000, "us", calendar), dates.astype("M8[us]").astype(np.int64))


def _from_cftime(name: Hashable, dtype: DType, dates: Array) -> Array:
    if not all(map(times.is_cftime, dates.flat)):
        check_type(name, dates.dtype, dtype)
    return times.cftime_ticks(dates, repr(name))[0].view("M8[us]").astype(dtype)


def _as_numpy_times(name: Hashable, data: AnyArray, dtype: DType) -> AnyArray:
    """Xarray opens times in nanoseconds, and dates that those cannot hold as cftime."""
    if data.dtype.kind == "O" and dtype.kind == "M":
        return on_each_chunk(functools.partial(_from_cftime, name, dtype), data, dtype)
    check_type(name, data.dtype, dtype)
    return data.astype(dtype)


def _from_json_as(dtype: DType, texts: Array) -> Array:
    return from_json(texts).astype(dtype)


def wanted_type(form: object) -> DType:
    """Of the values that a form restores. This also checks the form."""
    match entry(form, "form", str):
        case "plain" | "zoned" | "text" | "json":
            return np.dtype(entry(form, "type", str))
        case "pandas" | "categories" | "cftime":
            return np.dtype(object)
    raise ValueError(f"{entry(form, 'form', str)!r} is no form of a variable")


def restored(name: Hashable, variable: xr.Variable, form: object) -> xr.Variable:
    kind, dtype = entry(form, "form", str), wanted_type(form)
    data = variable.data if variable.chunks is not None and variable.size else variable.to_numpy()
    if not variable.size:  # Files do not keep the type of an empty variable of objects.
        data = np.empty(variable.shape, dtype if kind in ("plain", "zoned") else object)
    values: object
    if dtype.kind in "mM":
        values = _as_numpy_times(name, data, dtype)
        if kind == "zoned" and variable.ndim:
            values = pd.DatetimeIndex(values).tz_localize("UTC").tz_convert(entry(form, "zone", str))
    elif kind == "plain":
        check_type(name, data.dtype, _wide(dtype))
        values = data.astype(dtype)
    elif kind == "cftime":
        values = dates = _in_calendar(np.asarray(data), entry(form, "calendar", str))
        if not all(map(times.is_cftime, dates.flat)):
            raise ValueError(f"the state's variable {name!r} has the type {data.dtype}, and must hold dates")
    else:
        check_type(name, data.dtype, TEXT)
        if kind == "text":
            values = np.asarray(data).astype(object).astype(dtype)
        elif kind == "json" or not variable.ndim:
            values = on_each_chunk(functools.partial(_from_json_as, dtype), data, dtype)
        else:
            values = pd.Index(from_json(np.asarray(data)), _pandas_type(form), tupleize_cols=False)
    # Without `fastpath`, xarray would infer another type from objects, as it did not when they were stored.
    return xr.Variable(variable.dims, values, fastpath=isinstance(values, np.ndarray) and values.ndim > 0)


def _pandas_type(form: object) -> object:
    if entry(form, "form", str) == "pandas":
        return pd.api.types.pandas_dtype(entry(form, "type", str))
    categories = pd.Index(notation.read(entry(form, "categories", list)), tupleize_cols=False)
    return pd.CategoricalDtype(categories, entry(form, "ordered", bool))
