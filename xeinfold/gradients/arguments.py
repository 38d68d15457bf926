"""The arguments that only gradients have: the names in `wrt`, and a cotangent."""

from __future__ import annotations

import numbers
from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, TypeAlias, cast

import numpy as np
import xarray as xr

from ..arrays import Array
from ..bind.request import Request
from ..bind.scope import Labelled, Wanted, names_in, variables_of

if TYPE_CHECKING:
    from ..arrays import AnyArray

_Cotangent: TypeAlias = xr.DataArray | Array | float
Cotangent: TypeAlias = _Cotangent | xr.Dataset | Mapping[str, _Cotangent] | Mapping[Hashable, _Cotangent]
_ONTO = "onto."


def _variable(home: Labelled, name: Hashable) -> xr.DataArray | None:
    if isinstance(home, xr.DataArray) and name == home.name and name not in home.coords:
        return home
    return home[name] if name in variables_of(home) else None


def _wanted(request: Request, key: Hashable) -> Wanted:
    home, name, title = request.obj, key, f"the {type(request.obj).__name__}"
    if is_in_onto := isinstance(key, str) and key.startswith(_ONTO) and _variable(home, key) is None:
        if request.onto is None:
            raise ValueError(f"wrt names {key!r}, but there is no onto")
        home, name, title = request.onto, str(key).removeprefix(_ONTO), "onto"
    if (array := _variable(home, name)) is None:
        has_namesake = not is_in_onto and request.onto is not None and _variable(request.onto, name) is not None
        hint = f". For that of onto, write '{_ONTO}{name}'." if has_namesake else ""
        raise KeyError(f"wrt names {key!r}, which is no variable of {title}; there are {names_in(home)}{hint}")
    if not isinstance(array.dtype, np.dtype) or array.dtype.kind != "f":
        raise TypeError(f"wrt names {key!r}, which holds {array.dtype}; only floats have gradients")
    return Wanted(key, name, is_in_onto, array)


def wanted(request: Request, wrt: Hashable | Iterable[Hashable]) -> tuple[Wanted, ...]:
    keys: list[object] = [*wrt] if isinstance(wrt, Iterable) and not isinstance(wrt, str | xr.DataArray) else [wrt]
    for key in keys:
        if not isinstance(key, Hashable):
            raise TypeError(f"wrt takes the names of variables; found a {type(key).__name__}")
    return tuple(_wanted(request, key) for key in dict.fromkeys(cast(list[Hashable], keys)))


def _like(result: xr.DataArray, cotangent: object, title: str) -> AnyArray:
    if isinstance(cotangent, numbers.Real | np.ndarray):
        given = np.asanyarray(cotangent)  # xarray reads what is masked as NaN.
        if given.shape not in ((), result.shape):
            raise ValueError(f"{title} has the shape {given.shape}, and the result {result.shape}")
        cotangent = xr.DataArray(given, dims=result.dims if given.ndim else ())
    if not isinstance(cotangent, xr.DataArray):
        raise TypeError(f"{title} must be a DataArray, a NumPy array or a number; found a {type(cotangent).__name__}")
    if not isinstance(cotangent.dtype, np.dtype) or cotangent.dtype.kind not in "biuf":
        raise TypeError(f"{title} must hold real numbers; found {cotangent.dtype}")
    if extra := [dim for dim in cotangent.dims if dim not in result.dims]:
        raise ValueError(f"{title} has the dimension {extra[0]!r}, but the result has only {list(result.dims)}")
    try:
        xr.align(result, cotangent, join="exact", copy=False)
    except ValueError as error:
        raise ValueError(f"{title} must have the lengths and labels of the result: {error}") from None
    values = cotangent.variable.astype(result.dtype, copy=False).set_dims(dict(result.sizes))
    return values.data


def cotangents(result: Labelled, cotangent: Cotangent) -> dict[Hashable, AnyArray]:
    """For each variable of the result that has one, an array of its shape. A DataArray's is under None."""
    if isinstance(result, xr.DataArray):
        return {None: _like(result, cotangent, "the cotangent")}
    if not isinstance(cotangent, Mapping):
        raise TypeError(
            f"the result is a Dataset, so the cotangent must be one, or a dict; found a {type(cotangent).__name__}"
        )
    if extra := [name for name in cotangent if name not in result.data_vars]:
        raise ValueError(f"the cotangent has {extra[0]!r}, but the result has only {list(result.data_vars)}")
    return {name: _like(result[name], own, f"the cotangent of {name!r}") for name, own in cotangent.items()}
