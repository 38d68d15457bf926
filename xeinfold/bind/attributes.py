"""The one rule for attributes: a result carries nothing that has become false. The names are the CF conventions'."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Set
from typing import TypeAlias, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Array
from ..catalog.aggregates import DeclaredAggregate, Outcome
from .request import Request
from .scope import Labelled, variables_of
from .units import text_of

Attrs: TypeAlias = dict[Hashable, object]
Result = TypeVar("Result", xr.Dataset, xr.DataArray)

_FLAGS = {"flag_values", "flag_masks", "flag_meanings"}
_VALID = {"valid_range", "valid_min", "valid_max"}
_PACKING = {"scale_factor", "add_offset", "_Unsigned"}
_BOUNDS = {"bounds", "climatology"}
# Links name other variables. These say where the cells are, and the others describe the values one by one.
_CELL_LINKS = {"coordinates", "cell_measures", "grid_mapping", "geometry"}
_LINKS = _CELL_LINKS | _BOUNDS | {"ancillary_variables", "formula_terms"}
_PROJECTED = re.compile(r"grid_l(at|ong)itude|projection_[xy](_angular)?_coordinate")

_FALSE_OF_A_PICK = _LINKS - _CELL_LINKS | {"actual_range", "axis", "computed_standard_name"}
# Negative weights, or the last bit's rounding, can put an average outside the valid range.
_FALSE_OF_AN_AVERAGE = _FALSE_OF_A_PICK | _FLAGS | _VALID | {"_FillValue", "missing_value", "_Unsigned"}
_FALSE_OF = {
    Outcome.PICK: _FALSE_OF_A_PICK,
    Outcome.AVERAGE: _FALSE_OF_AN_AVERAGE,
    Outcome.SAME_UNITS: _FALSE_OF_AN_AVERAGE | {"standard_name", "units_metadata", "positive"},
}


def _are_kept() -> bool:
    return xr.get_options()["keep_attrs"] is not False


def _linked(variable: xr.Variable, key: str) -> set[str]:
    """The names in a link. With decode_coords="all", xarray moves links to the encoding."""
    return _names_in(key, variable.attrs.get(key, variable.encoding.get(key)))


def _names_in(key: str, link: object) -> set[str]:
    if not isinstance(link, str | bytes):
        return set()
    # The word before a colon is a role ("area: cell_area"), but in grid_mapping it is a variable ("crs: x y").
    return set(re.sub(":" if key == "grid_mapping" else r"\S+\s*:", " ", text_of(link)).split())


def flag_names(ds: xr.Dataset) -> set[Hashable]:
    return {name for name, variable in ds.variables.items() if _FLAGS & variable.attrs.keys()}


def describing_names(ds: xr.Dataset) -> set[Hashable]:
    """The variables that describe cells, and are no quantities to aggregate."""
    names: set[Hashable] = set()
    for variable in ds.variables.values():
        for key in _BOUNDS | {"cell_measures", "coordinates"}:
            names |= _linked(variable, key)
        # A vertical coordinate's coefficients describe it. A field in its formula, such as surface pressure, is data.
        terms = _linked(variable, "formula_terms").intersection(ds.variables)
        names |= {term for term in terms if set(ds.variables[term].dims) <= set(variable.dims)}
    return names


def _own(name: Hashable | xr.DataArray, array: xr.DataArray) -> Attrs:
    """The attributes that are true of `array`, read as `name`, once it has lost its encoding."""
    if _is_time_field(name, array):
        return {}
    # xarray unpacks the values, but leaves their valid range in packed numbers.
    is_unpacked = _PACKING & array.encoding.keys() or array.dtype.kind in "mM"
    return {key: value for key, value in array.attrs.items() if not (is_unpacked and key in _VALID)}


def _is_time_field(name: Hashable | xr.DataArray, array: xr.DataArray) -> bool:
    """xarray gives `time.dt.month` the attributes of `time`."""
    if not isinstance(name, xr.DataArray):
        return name != array.name
    return any(
        other != array.name
        and times.dtype.kind in "mMO"
        and times.attrs.keys() == array.attrs.keys()
        and all(np.array_equal(value, times.attrs[key]) for key, value in array.attrs.items())
        for other, times in array.coords.variables.items()
    )


def of_labels(name: Hashable | xr.DataArray, array: xr.DataArray, labels: Array) -> Attrs:
    """The attributes of `labels`, the distinct values of `array`."""
    own = _own(name, array)
    if array.dims == (array.name,) and np.array_equal(labels, array.to_numpy()):
        return own
    return {key: value for key, value in own.items() if key not in _LINKS}


def of_value(
    request: Request,
    declared: type[DeclaredAggregate],
    name: Hashable | xr.DataArray,
    array: xr.DataArray,
    dims: Collection[Hashable],
    coords: xr.Coordinates,
) -> tuple[Attrs, Attrs]:
    """The attributes and encoding of an aggregate of `array`, read as `name`, in a result with `dims` and `coords`."""
    if not _are_kept() or not (array.attrs or array.encoding):
        return {}, {}
    false = _false_of_cells(request, declared, array, _changed_dims(request, dims), coords)
    encoding = {key: array.encoding[key] for key in ("grid_mapping", "cell_measures") if key in array.encoding}
    attrs = {} if declared.outcome is Outcome.OTHER else _own(name, array)
    if attrs:
        false |= _false_of_values(request, declared.outcome, attrs)
    return (
        {key: value for key, value in attrs.items() if key not in false},
        {key: value for key, value in encoding.items() if key not in false},
    )


def _false_of_values(request: Request, outcome: Outcome, attrs: Attrs) -> set[str]:
    false = set(_FALSE_OF[outcome])
    if outcome is not Outcome.PICK and _FLAGS & attrs.keys():
        false.add("standard_name")
    if not pd.isna(request.fill_value):
        false |= _VALID | _FLAGS
    # Values that count from an origin have a mean in their units, but no sum or spread.
    if outcome is Outcome.SAME_UNITS and (
        np.asarray(attrs.get("add_offset", 0)).any() or " since " in text_of(attrs.get("units")).lower()
    ):
        false |= _PACKING | {"units", "calendar"}
    return false


def once_filled(attrs: Attrs, fill_value: object) -> Attrs:
    """The attributes of a result with a fill value of NaN, less those that `fill_value` makes false."""
    return {key: value for key, value in attrs.items() if pd.isna(fill_value) or key not in _VALID | _FLAGS}


def _changed_dims(request: Request, dims: Collection[Hashable]) -> set[Hashable]:
    """The folded dimensions along which a result with `dims` may have other cells than its source."""
    return {dim for dim in request.over if request.onto is not None or dim not in dims}


def _false_of_cells(
    request: Request,
    declared: type[DeclaredAggregate],
    array: xr.DataArray,
    changed: Set[Hashable],
    coords: xr.Coordinates,
) -> set[str]:
    false = set()
    folded = {name: v for name, v in array.coords.variables.items() if not set(v.dims).isdisjoint(request.over)}
    standard_names = {text_of(variable.attrs.get("standard_name")) for variable in folded.values()}
    horizontal = [dim for dim in request.over if not _is_time_or_height(dim, folded.get(dim))]

    names = {*request.over, *folded, *standard_names, *(["area"] if horizontal else [])}
    if _methods_along(array.attrs.get("cell_methods"), names) - {declared.cell_method}:
        false.add("cell_methods")

    # A measure that is out of sight, as a DataArray's often is, is taken to vary along any horizontal dimension.
    unseen = _linked(array.variable, "cell_measures").difference(variables_of(request.obj), array.coords)
    if unseen and not changed.isdisjoint(horizontal):
        false.add("cell_measures")

    lost = standard_names - {text_of(variable.attrs.get("standard_name")) for variable in coords.variables.values()}
    if any(map(_PROJECTED.fullmatch, lost)):
        false.add("grid_mapping")
    return false


def _is_time_or_height(dim: Hashable, labels: xr.Variable | None) -> bool:
    if labels is None:
        return dim == "time"
    attrs = labels.attrs
    return dim == "time" or labels.dtype.kind in "mM" or attrs.get("axis") in ("T", "Z") or "positive" in attrs


def _methods_along(cell_methods: object, names: Set[Hashable]) -> set[str]:
    """In "lat: lon: mean time: maximum (interval: 1 hr)", the method along lat is mean."""
    entries = re.findall(r"((?:\S+:\s*)+)(\w+)", re.sub(r"\(.*?\)", "", text_of(cell_methods)))
    return {method for along, method in entries if not names.isdisjoint(along.replace(":", " ").split())}


def tidy_array(request: Request, result: xr.DataArray) -> xr.DataArray:
    """`result`, without links to variables that lay along cells that it no longer has."""
    if not (changed := _changed_dims(request, result.dims)):
        return result
    gone = {name for name, v in variables_of(request.obj).items() if not changed.isdisjoint(v.dims)}
    return _unlinked(result, gone.difference(result.coords))


def tidy_dataset(request: Request, result: xr.Dataset, folded: Set[Hashable]) -> xr.Dataset:
    """`result`, with the attributes of the Dataset that it came from, and no link to a variable left behind."""
    result = _unlinked(result, {*variables_of(request.obj), *variables_of(request.onto)}.difference(result.variables))
    result = result.copy(deep=False)
    result.attrs = request.obj.attrs if isinstance(request.obj, xr.Dataset) and _are_kept() else {}
    for name, variable in result.variables.items():
        if not folded.isdisjoint(_linked(variable, "ancillary_variables")):
            variable.attrs.pop("ancillary_variables", None)
        if name in result.data_vars and not _are_kept():
            variable.attrs = {}
    return result


def _unlinked(result: Result, gone: Set[Hashable]) -> Result:
    def holders(obj: Labelled) -> list[Attrs]:
        variables = [*variables_of(obj).values(), *([obj.variable] if isinstance(obj, xr.DataArray) else [])]
        return [held for variable in variables for held in (variable.attrs, variable.encoding)]

    def broken(held: Attrs) -> list[str]:
        return [key for key in _LINKS.intersection(held) if not gone.isdisjoint(_names_in(key, held[key]))]

    if not gone or not any(map(broken, holders(result))):
        return result
    result = result.copy(deep=False)  # Its coordinates' attributes may be the caller's own.
    for held in holders(result):
        for key in broken(held):
            is_list = key in ("coordinates", "ancillary_variables")
            if is_list and (left := [name for name in text_of(held[key]).split() if name not in gone]):
                held[key] = " ".join(left)
            else:
                del held[key]
    return result
