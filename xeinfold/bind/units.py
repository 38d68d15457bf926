"""What the text of a `units` attribute means. Only units that labels commonly have are known."""

from __future__ import annotations

import functools
import math
import re
from typing import NamedTuple

import xarray as xr


class Unit(NamedTuple):
    """Two spellings of one unit are equal."""

    quantity: str
    size: float
    origin: tuple[float, ...] = ()  # of a scale that does not start at zero, such as days since an epoch


DEGREE, RADIAN = Unit("angle", 1), Unit("angle", 180 / math.pi)
_DEGREES = r"(?:(?:decimal|arc|angular)[_ ]?)?(?:deg(?:ree)?s?\.?|°|º)[-_ ]*\(?(n|north|s|south|e|east|w|west)?\)?"
_METRES = r"met(er|re)s?"
_SPELLINGS = {
    _DEGREES: DEGREE,
    r"rad(ian)?s?([_ ]?(n|north|e|east))?": RADIAN,
    rf"m|{_METRES}": Unit("length", 1),
    rf"km|kilo{_METRES}": Unit("length", 1e3),
    rf"cm|centi{_METRES}": Unit("length", 1e-2),
    rf"mm|milli{_METRES}": Unit("length", 1e-3),
    r"ft|foot|feet": Unit("length", 0.3048),
    r"mi|miles?": Unit("length", 1609.344),
    r"pa|pascals?": Unit("pressure", 1),
    r"hpa|hectopascals?|mb|mbars?|millibars?": Unit("pressure", 1e2),
    r"kpa|kilopascals?": Unit("pressure", 1e3),
    r"dbars?|decibars?": Unit("pressure", 1e4),
    r"bars?": Unit("pressure", 1e5),
    r"k|kelvins?|deg(ree)?s?[_ ]?k": Unit("temperature", 1),
    r"°c|celsius|deg(ree)?s?[_ ]?c(elsius)?": Unit("temperature", 1, (273.15,)),
    r"ns|nanoseconds?": Unit("time", 1e-9),
    r"us|microseconds?": Unit("time", 1e-6),
    r"ms|milliseconds?": Unit("time", 1e-3),
    r"s|secs?|seconds?": Unit("time", 1),
    r"mins?|minutes?": Unit("time", 60),
    r"h|hrs?|hours?": Unit("time", 3600),
    r"d|days?": Unit("time", 86400),
    r"months?": Unit("months", 1),
    r"yrs?|years?": Unit("months", 12),
}
_SINCE = re.compile(r"(\w+)\s+since\s+(-?\d+)-(\d+)(?:-(\d+))?(.*)")
_UNSTATED = ("", "-", "none", "unknown", "n/a")


def stated(array: xr.DataArray) -> str | None:
    text = str(array.attrs.get("units", "")).strip()
    return None if text.lower() in _UNSTATED else text


def of(array: xr.DataArray) -> Unit | None:
    """None if the units are not stated, or not known."""
    text = stated(array)
    return None if text is None else _parse(text.lower())


def direction(array: xr.DataArray) -> str | None:
    """The initial of the compass point in units such as `degrees_north`."""
    found = re.fullmatch(_DEGREES, (stated(array) or "").lower())
    return found[1][0] if found and found[1] else None


@functools.lru_cache(maxsize=256)
def _parse(text: str) -> Unit | None:
    if (since := _SINCE.fullmatch(text)) is None:
        return next((unit for spellings, unit in _SPELLINGS.items() if re.fullmatch(spellings, text)), None)
    step, year, month, day, time_of_day = since.groups()
    epoch = [float(part) for part in (year, month, day or 1, *re.findall(r"[+-]?\d+\.?\d*", time_of_day))]
    while epoch and epoch[-1] == 0:  # Midnight may be spelled out or not.
        epoch.pop()
    unit = _parse(step)
    return unit and Unit(f"{unit.quantity} since an epoch", unit.size, tuple(epoch))
