"""Variables that still have the attributes of their file's encoding, as after `mask_and_scale=False`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import xarray as xr

from .scope import Read

_NEUTRAL_PACKING = {"scale_factor": 1, "add_offset": 0}


def _numbers(array: xr.DataArray, key: str) -> list[np.generic]:
    """The numbers in an attribute. Users write None there, or a word, to say that there are none."""
    values = np.ravel(array.attrs.get(key, []))
    return list(values) if values.dtype.kind in "iuf" else []


def fill_values(array: xr.DataArray) -> list[np.generic]:
    """The numbers that stand for missing ones in `array`, in its type."""
    if not array.attrs or not isinstance(array.dtype, np.dtype) or array.dtype.kind not in "iuf":
        return []
    stated = [*_numbers(array, "_FillValue"), *_numbers(array, "missing_value")]
    with np.errstate(invalid="ignore", over="ignore"):
        typed = [(value, value.astype(array.dtype)) for value in stated if not np.isnan(value)]
    return [own for value, own in typed if array.dtype.kind == "f" or own == value]


def decoded_labels(read: Read) -> Read:
    """The labels as xarray would have decoded them, or `read` itself if that changes no value."""
    array = read.array
    if read.is_position or not array.attrs or array.dtype.kind not in "iuf":
        return read
    packing = [key for key, neutral in _NEUTRAL_PACKING.items() if _numbers(array, key) not in ([], [neutral])]
    if packing and array.dtype.kind == "f":
        raise ValueError(
            f"{read.title} holds floats but has the attribute {packing[0]!r}, so it may be unpacked already. "
            "Unpack it with xr.decode_cf, or delete the attribute."
        )
    fills = fill_values(array)
    is_field = array.ndim > 2  # Too large to search at the call.
    if not packing and not (fills and (is_field or np.isin(array.to_numpy(), fills).any())):
        return read
    stored = xr.Dataset({"_labels": array.variable.to_base_variable().copy(deep=False)})
    stored["_labels"].attrs = {
        key: value
        for key, value in array.attrs.items()
        if key not in (*_NEUTRAL_PACKING, "_FillValue", "missing_value") or _numbers(array, str(key))
    }
    labels = xr.decode_cf(stored, decode_times=False, decode_timedelta=False, decode_coords=False)["_labels"]
    return replace(read, array=labels.rename(array.name))
