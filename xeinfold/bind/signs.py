"""Integers that a file stores with the other sign, as its attribute `_Unsigned` says."""

from __future__ import annotations

import numpy as np
import xarray as xr

from .units import text_of

_TRUE_KINDS = {("i", "true"): "u", ("u", "false"): "i"}
_IN_THE_STORED_TYPE = (
    *("_FillValue", "missing_value", "flag_values", "flag_masks"),
    *("valid_range", "valid_min", "valid_max"),
)


def in_true_type(array: xr.DataArray) -> xr.DataArray:
    """`array` with its bits, and those of its attributes, read in the type that they stand for."""
    if "_Unsigned" not in array.attrs or not isinstance(array.dtype, np.dtype):
        return array
    if (kind := _TRUE_KINDS.get((array.dtype.kind, text_of(array.attrs["_Unsigned"]).lower()))) is None:
        return array
    dtype, stored = np.dtype(f"{kind}{array.dtype.itemsize}"), np.iinfo(array.dtype)
    converted = array.copy(deep=False, data=array.data.astype(dtype))
    converted.attrs = {key: value for key, value in array.attrs.items() if key != "_Unsigned"}
    for key in _IN_THE_STORED_TYPE:
        numbers = np.asarray(array.attrs.get(key))
        if numbers.dtype.kind in "iuf" and np.all((stored.min <= numbers) & (numbers <= stored.max)):
            converted.attrs[key] = numbers.astype(array.dtype).astype(dtype)[()]
    return converted
