"""Dates and durations as whole numbers of ticks."""

from __future__ import annotations

import datetime
import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import NAT, Array

if TYPE_CHECKING:
    from ..arrays import AnyArray

NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_EPOCH = "microseconds since 1970-01-01"
_REAL_CALENDARS = (None, "standard", "gregorian", "proleptic_gregorian")
_LONGEST_YEAR = {"360_day": 360, "noleap": 365, "365_day": 365}
_NO_FIXED_LENGTH = re.compile(r"[\s\d.+-]*(|M|MS|ME|Q[SE]?|[YAy][SE]?|(?i:months?|mon|years?|yr))\s*|P[^T]*[YM].*")


@dataclass(frozen=True)
class Clock:
    """How to read ticks: as dates (since 1970) or durations, of `tick` nanoseconds."""

    is_date: bool
    tick: int
    unit: str  # of results
    calendar: str | None = None  # of cftime dates; "any" if there are none
    zone: datetime.tzinfo | None = None  # of dates that have one; their ticks count in UTC
    is_utc: bool = False  # of dates with no zone that count as UTC beside any zone

    def describe(self) -> str:
        return "a date" if self.is_date else "a duration"


def is_cftime(value: object) -> bool:
    return hasattr(value, "calendar")


def check_calendars(a: Clock, b: Clock) -> None:
    if "any" in (a.calendar, b.calendar):
        return
    if a.is_date and b.is_date and a.calendar != b.calendar and not {a.calendar, b.calendar} <= set(_REAL_CALENDARS):
        first, second = (clock.calendar or "standard (datetime64)" for clock in (a, b))
        raise ValueError(f"mixed calendars: {first} and {second}. Convert one with .convert_calendar.")


def check_zones(a: Clock, b: Clock) -> None:
    """Dates with no zone may be UTC or local time, which matters unless the other side's zone is UTC."""
    if not (a.is_date and b.is_date) or "any" in (a.calendar, b.calendar) or (a.zone is None) == (b.zone is None):
        return
    zone = a.zone or b.zone
    if zone is not None and not (a.is_utc or b.is_utc) and zone.utcoffset(None) != datetime.timedelta(0):
        raise ValueError(
            f"dates in the time zone {zone} meet dates with no zone, which may be in UTC or in local time. "
            "Give those a zone, with tz_localize on their pandas index."
        )


def wall_clock(times: xr.DataArray) -> xr.DataArray:
    """Dates with a zone as the local time, which is what fields such as the hour are taken from."""
    if not isinstance(times.dtype, pd.DatetimeTZDtype):
        return times
    local = pd.DatetimeIndex(times.data).tz_localize(None).to_numpy()
    return xr.DataArray(local, times.coords, times.dims, times.name)


def longest_year(times: xr.DataArray) -> int:
    return _LONGEST_YEAR.get(times.dt.calendar, 366)


def numpy_ticks(array: AnyArray) -> tuple[AnyArray, Clock]:
    unit = np.datetime_data(array.dtype)[0]
    if unit not in NANOSECONDS or not array.dtype.isnative:
        unit = unit if unit in NANOSECONDS else "s"
        array = array.astype(f"{array.dtype.kind}8[{unit}]")
    ticks = array.view(np.int64) if isinstance(array, np.ndarray) else array.astype(np.int64)
    return ticks, Clock(array.dtype.kind == "M", NANOSECONDS[unit], unit)


def cftime_ticks(dates: Array, title: str) -> tuple[Array, Clock]:
    import cftime

    valid = ~np.asarray(pd.isna(dates))
    calendars = sorted({str(getattr(date, "calendar", type(date).__name__)) for date in dates[valid]})
    if len(calendars) > 1:
        raise ValueError(f"mixed calendars in {title}: {' and '.join(calendars)}")
    ticks = np.full(dates.shape, NAT)
    ticks[valid] = cftime.date2num(dates[valid], _EPOCH, calendars[0])
    return ticks, Clock(True, NANOSECONDS["us"], "us", calendars[0])


def coarsened(ticks: Array, clock: Clock) -> tuple[Array, Clock]:
    """The same times in the longest tick that is exact, so that differences of centuries do not overflow."""
    missing = ticks == NAT
    for tick in NANOSECONDS.values():
        if tick > clock.tick:
            coarse = np.asarray(ticks // (tick // clock.tick))  # NumPy's // is far faster than its %.
            if np.all((np.multiply(coarse, tick // clock.tick) == ticks) | missing):
                coarse[missing] = NAT
                return coarse, replace(clock, tick=tick)
    return ticks, clock


def not_a_duration(value: object) -> str:
    return (
        f"{value!r} is not a duration: months, years and bare numbers have no fixed length. "
        "Give one such as '10D' or '6h', or count positions with xf.steps."
    )


def _parse(text: str, beside: Clock, as_date: bool) -> object:
    if not as_date and _NO_FIXED_LENGTH.fullmatch(text):
        raise ValueError(not_a_duration(text))
    try:
        if not as_date and (days := re.fullmatch(r"(\d{6,12})D", text)):  # More than pandas can hold.
            return np.timedelta64(int(days[1]), "D")
        if not as_date:
            return pd.Timedelta(text)
        if beside.calendar is None:
            return pd.Timestamp(text)
        return xr.date_range(text, periods=1, calendar=beside.calendar, use_cftime=True)[0]
    except ValueError as error:
        wanted = "a date such as '2000-01-31'" if as_date else "a duration such as '10D' (or use xf.steps)"
        raise ValueError(f"{text!r} is not {wanted}: {error}") from None


def _instant(date: datetime.date, zone: datetime.tzinfo | None) -> np.datetime64:
    stamp = pd.Timestamp(date)
    if zone is not None and stamp.tz is None:
        stamp = stamp.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
        if stamp is pd.NaT:
            raise ValueError(
                f"{date} is skipped or repeated when the clocks change in {zone}. Add its offset, as in '-05:00'."
            )
    return stamp.to_datetime64()


def literal_ticks(value: object, beside: Clock, as_date: bool) -> tuple[Array, Clock]:
    """A date or a duration given by a user. `as_date` says how to read a string."""
    if isinstance(value, str):
        value = _parse(value, beside, as_date)
    if is_cftime(value):
        return coarsened(*cftime_ticks(np.array(value), "a literal"))
    if pd.isna(value) and not isinstance(value, float):
        return np.array(NAT), Clock(as_date if value is pd.NaT else isinstance(value, np.datetime64), 10**9, "s")
    if isinstance(value, datetime.timedelta):
        value = pd.Timedelta(value).to_timedelta64()
    elif isinstance(value, datetime.date):
        # xarray hands out labels that have a zone as plain datetimes in UTC.
        value = _instant(value, None if type(value) is datetime.datetime else beside.zone)
    if isinstance(value, np.timedelta64) and np.datetime_data(value.dtype)[0] in ("Y", "M", "generic"):
        raise ValueError(not_a_duration(value))
    if not isinstance(value, np.datetime64 | np.timedelta64):
        raise TypeError(f"{value!r} is not a date; give one such as '2000-01-31'" if as_date else not_a_duration(value))
    return coarsened(*numpy_ticks(np.array(value)))


def looks_like_date(text: str) -> bool:
    return re.match(r"\s*\d{4}-?\d\d", text) is not None and not re.fullmatch(r"\s*\d+\s*[a-zA-Z]*\s*", text)


def check_range(low: int, high: int, unit: str) -> None:
    if low <= NAT or high > -(NAT + 1):
        raise ValueError(f"these times span more than {unit} precision can hold; convert them to a coarser unit")


def from_ticks(clock: Clock, ticks: Array) -> Array:
    """Dates or durations from whole or fractional ticks, with NAT or NaN for missing ones."""
    missing = (ticks == NAT) | (ticks != ticks)
    scale = clock.tick // NANOSECONDS[clock.unit]
    ticks = np.where(missing, 0, ticks)
    whole = ticks.astype(np.int64)
    if np.abs(ticks).max(initial=0) >= 2**63 / scale:
        raise OverflowError(f"a result is out of the range of times in {clock.unit}; convert them to a coarser unit")
    counts = whole * scale + np.rint((ticks - whole) * scale).astype(np.int64)
    if clock.calendar is None:
        return np.where(missing, NAT, counts).view(f"{'M' if clock.is_date else 'm'}8[{clock.unit}]")
    import cftime

    microseconds = counts // (NANOSECONDS["us"] // NANOSECONDS[clock.unit])
    dates = np.array(cftime.num2date(microseconds, _EPOCH, clock.calendar), object) if ticks.size else ticks
    return np.where(missing, np.nan, dates).astype(object)
