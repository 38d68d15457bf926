"""What the text of a `units` attribute means. Only units that labels commonly have are known."""

from __future__ import annotations

import functools
import math
import re
from typing import NamedTuple

import numpy as np
import xarray as xr


class Unit(NamedTuple):
    """Two spellings of one unit are equal."""

    quantity: str
    size: float
    origin: tuple[float, ...] = ()  # of a scale that does not start at zero, such as days since an epoch


DEGREE, RADIAN = Unit("angle", 1), Unit("angle", 180 / math.pi)
_PLURAL = r"(?:s(?!outh))?+"  # It never gives its s back, which would then be read as south.
_DEGREES = rf"(?:(?:decimal|arc|angular)[_ ]?)?(?:deg(?:ree)?{_PLURAL}\.?|°|º)"
_ANGLE_NAME = r"(?:[-_ (]*(?:of[_ ])?(?:lat(?:itude)?|lon(?:g|gitude)?)\)?)?"
_POINT = r"(n|north|s|south|e|east|w|west)"
_DIRECTED = rf"(?:{_DEGREES}|rad(?:ian)?{_PLURAL}){_ANGLE_NAME}[-_ (]*{_POINT}\)?{_ANGLE_NAME}"
_METRES = r"met(er|re)s?"
_SPELLINGS = {  # The first that matches counts.
    rf"({_DEGREES}[_ ]?)?(k|kelvins?)": Unit("temperature", 1),
    rf"({_DEGREES}[_ ]?)?(c|celsius|centigrade)": Unit("temperature", 1, (273.15,)),
    rf"({_DEGREES}[_ ]?)?(f|fahrenheit)": Unit("temperature", 5 / 9, (459.67,)),
    rf"{_DEGREES}{_POINT}?([-_ (,\[].*)?|{_DEGREES}{_ANGLE_NAME}|latitude|longitude|north|east": DEGREE,
    rf"rad(ian)?s?{_POINT}?([-_ (,\[][a-z_ ]*\)?)?": RADIAN,
    rf"m|{_METRES}": Unit("length", 1),
    rf"km|kilo{_METRES}": Unit("length", 1e3),
    rf"cm|centi{_METRES}": Unit("length", 1e-2),
    rf"mm|milli{_METRES}": Unit("length", 1e-3),
    rf"[uµμ]m|microns?|micro{_METRES}": Unit("length", 1e-6),
    rf"nano{_METRES}": Unit("length", 1e-9),
    r"in|inch(es)?": Unit("length", 0.0254),
    r"nmi|nautical[_ ]miles?": Unit("length", 1852),
    r"ft|foot|feet": Unit("length", 0.3048),
    r"mi|miles?": Unit("length", 1609.344),
    r"pa|pascals?": Unit("pressure", 1),
    r"hpa|hectopascals?|mb|mbars?|millibars?": Unit("pressure", 1e2),
    r"kpa|kilopascals?": Unit("pressure", 1e3),
    r"dbars?|decibars?": Unit("pressure", 1e4),
    r"bars?": Unit("pressure", 1e5),
    r"atm|atmospheres?": Unit("pressure", 101325),
    r"m/s|m[ .]s\^?-1": Unit("speed", 1),
    r"cm/s|cm[ .]s\^?-1": Unit("speed", 1e-2),
    r"km/hr?|km[ .]hr?\^?-1": Unit("speed", 1 / 3.6),
    r"kts?|knots?": Unit("speed", 1852 / 3600),
    r"ns|nanoseconds?": Unit("time", 1e-9),
    r"us|microseconds?": Unit("time", 1e-6),
    r"ms|milliseconds?": Unit("time", 1e-3),
    r"s|secs?|seconds?": Unit("time", 1),
    r"mins?|minutes?": Unit("time", 60),
    r"h|hrs?|hours?": Unit("time", 3600),
    r"d|days?": Unit("time", 86400),
    r"wks?|weeks?": Unit("time", 7 * 86400),
    r"common_years?": Unit("time", 365 * 86400),
    r"months?": Unit("months", 1),
    r"yrs?|years?": Unit("months", 12),
}
_SINCE = re.compile(r"(\w+)\s+since\s+(.+)")
_DATE = re.compile(r"(\d{4})(\d\d)(\d\d)(.*)|(-?\d+)(?:[-/](\d+))?(?:[-/](\d+))?(.*)")
_UNSTATED = ("", "-", "none", "unknown", "n/a")


def text_of(attribute: object) -> str:
    """Some readers of files give text as bytes, or as an array of one item."""
    if isinstance(attribute, np.ndarray | list) and np.size(attribute) == 1:
        attribute = np.ravel(attribute)[0]
    return (attribute.decode(errors="replace") if isinstance(attribute, bytes) else str(attribute)).strip()


def stated(array: xr.DataArray) -> str | None:
    text = text_of(array.attrs.get("units", ""))
    return None if text.lower() in _UNSTATED else text


def of(array: xr.DataArray) -> Unit | None:
    """None if the units are not stated, or not known."""
    text = stated(array)
    return None if text is None else _parse(text.lower())


def direction(array: xr.DataArray) -> str | None:
    """The initial of the compass point in units such as `degrees_north`."""
    found = re.fullmatch(_DIRECTED, (stated(array) or "").lower())
    return found[1][0] if found else None


@functools.lru_cache(maxsize=256)
def _parse(text: str) -> Unit | None:
    if (since := _SINCE.fullmatch(text)) is None:
        return next((unit for spellings, unit in _SPELLINGS.items() if re.fullmatch(spellings, text)), None)
    step, start = since.groups()
    unit = _parse(step) or Unit(step.removesuffix("s"), 1)
    if (date := _DATE.fullmatch(start)) is None:  # An event, as in "hours since launch", has many names.
        return unit
    year, month, day, time_of_day = date.groups()[:4] if date[1] else date.groups()[4:]
    epoch = [float(part) for part in (year, month or 1, day or 1, *re.findall(r"[+-]?\d+\.?\d*", time_of_day))]
    while epoch and epoch[-1] == 0:  # Midnight may be spelled out or not.
        epoch.pop()
    return Unit(f"{unit.quantity} since an epoch", unit.size, tuple(epoch))
