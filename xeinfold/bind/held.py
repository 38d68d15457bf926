"""What an xarray variable holds. Its public `data` would load a file's variable whole, and keep it."""

from __future__ import annotations

import xarray as xr


def held_by(variable: xr.Variable) -> object:
    """The array or the pandas index."""
    return variable._data.array if isinstance(variable, xr.IndexVariable) else variable._data


def is_on_disk(variable: xr.Variable) -> bool:
    """Opened lazily, with no dask."""
    return variable.chunks is None and not variable._in_memory
