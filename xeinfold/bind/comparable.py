"""Whether two sets of labels measure the same thing from the same origin, so that they can be related."""

from __future__ import annotations

import numbers
from collections.abc import Hashable, Mapping

import numpy as np
import xarray as xr

from . import units
from .scope import Labelled, Read, Scope, variables_of

_CALENDAR_ALIASES = {
    "gregorian": "standard",
    "proleptic_gregorian": "standard",
    "365_day": "noleap",
    "366_day": "all_leap",
}
_TRUE_NAMES = ("latitude", "longitude")
_ROTATED_NAMES = ("grid_latitude", "grid_longitude")
_MAPPED_NAMES = (*_ROTATED_NAMES, "projection_x_coordinate", "projection_y_coordinate")
# ICON's grid files give the standard names of a rotated grid to these, though they are true positions.
_ICON_NAMES = ("clat", "clon", "vlat", "vlon", "elat", "elon")


def _frame(array: xr.DataArray) -> str | None:
    standard_name = units.text_of(array.attrs.get("standard_name"))
    if standard_name in _ROTATED_NAMES and array.name not in _ICON_NAMES:
        return f"on a rotated grid ({standard_name})"
    if standard_name in _TRUE_NAMES or units.direction(array):
        return f"geographic ({units.stated(array) or standard_name})"
    return None


def _calendar(array: xr.DataArray) -> str:
    name = units.text_of(array.attrs.get("calendar", "")).lower()
    return _CALENDAR_ALIASES.get(name, name)


def _grid_mapping(obj: Labelled) -> Mapping[Hashable, object]:
    """The attributes of the object's grid mapping, if it has just one."""
    variables = variables_of(obj)
    found = [variable.attrs for variable in variables.values() if "grid_mapping_name" in variable.attrs]
    return found[0] if len(found) == 1 else {}


def _mismatch(first: Read, own: str, second: Read, other: str, remedy: str) -> ValueError:
    return ValueError(f"{first.title} is {own}, but {second.title} is {other}. {remedy}")


def _unit_mismatch(first: Read, second: Read) -> ValueError:
    own, other = (units.stated(read.array) or "" for read in (first, second))
    remedy = "Decode the times with xr.decode_cf." if "since" in own + other else "Convert one, and set its units."
    return _mismatch(first, f"in {own!r}", second, f"in {other!r}", remedy)


def check_rotation(first: Read, second: Read) -> None:
    own, other = _frame(first.array), _frame(second.array)
    if own and other and ("rotated" in own) != ("rotated" in other):
        raise _mismatch(first, own, second, other, "Use true latitudes and longitudes for both.")


def check_frames(scope: Scope, first: Read, second: Read) -> None:
    """The two have the same pole or projection."""
    check_rotation(first, second)
    if scope.onto is None or not any(
        units.text_of(read.array.attrs.get("standard_name")) in _MAPPED_NAMES for read in (first, second)
    ):
        return
    own, other = (_grid_mapping(scope.home(read.side)) for read in (first, second))
    for key in (key for key in own if key in other):
        a, b = own[key], other[key]
        if isinstance(a, numbers.Real) and isinstance(b, numbers.Real):
            differ = not np.isclose(float(a), float(b), rtol=1e-6)  # One may be stored as float32.
        else:
            differ = key == "grid_mapping_name" and units.text_of(a) != units.text_of(b)
        if differ:
            mappings = [f"in a grid mapping whose {key} is {value}" for value in (a, b)]
            raise _mismatch(first, mappings[0], second, mappings[1], "Transform one to the other's mapping.")


def check_comparable(scope: Scope, first: Read, second: Read) -> None:
    """The two can be compared or subtracted as they stand. What is not stated is taken to agree."""
    a, b = first.array, second.array
    if a is b or not (a.attrs and b.attrs) or a.dtype.kind not in "iuf" or b.dtype.kind not in "iuf":
        return
    check_frames(scope, first, second)
    if {units.direction(a), units.direction(b)} in ({"n", "s"}, {"e", "w"}):
        raise _unit_mismatch(first, second)
    if (own := units.of(a)) and (other := units.of(b)) and own != other:
        raise _unit_mismatch(first, second)
    if _calendar(a) and _calendar(b) and _calendar(a) != _calendar(b):
        calendars = [f"in the calendar {array.attrs['calendar']!r}" for array in (a, b)]
        raise _mismatch(first, calendars[0], second, calendars[1], "Decode the times, and convert one's calendar.")
    senses = [f"positive {units.text_of(array.attrs.get('positive')).lower()}" for array in (a, b)]
    if set(senses) == {"positive up", "positive down"}:
        raise _mismatch(first, senses[0], second, senses[1], "Negate one, and set its attribute 'positive'.")


def check_one_scale(reads: list[Read]) -> None:
    """The axes of a distance do not measure one quantity in two units."""
    firsts: dict[str, tuple[Read, float]] = {}
    for read in reads:
        if unit := units.of(read.array):
            first, size = firsts.setdefault(unit.quantity, (read, unit.size))
            if size != unit.size:
                raise _unit_mismatch(first, read)
