"""Names, attributes and objects as JSON, with their types. Reading it builds only the types listed here."""

from __future__ import annotations

import datetime
import json
import math
from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

import numpy as np
import pandas as pd

from ..bind.attributes import Attrs
from ..bind.times import is_cftime

_Kind = TypeVar("_Kind")
# What reading JSON that we did not write can raise.
DAMAGE = (ValueError, TypeError, LookupError, OverflowError, RecursionError, AttributeError)
_CLOCK_FIELDS = ("year", "month", "day", "hour", "minute", "second", "microsecond")


def entry(data: object, key: str, kind: type[_Kind]) -> _Kind:
    """One entry of a JSON object from a file, checked."""
    if not isinstance(data, dict) or key not in data:
        raise ValueError(f"the entry {key!r} is missing")
    if not isinstance(value := data[key], kind) or (kind is int and isinstance(value, bool)):
        raise ValueError(f"the entry {key!r} must be of type {kind.__name__}; found {value!r}")
    return value


def texts(data: object, key: str) -> tuple[str, ...]:
    if not all(isinstance(item, str) for item in entry(data, key, list)):
        raise ValueError(f"the entry {key!r} must list texts")
    return tuple(entry(data, key, list))


def as_text(data: object) -> str:
    return json.dumps(data, sort_keys=True, allow_nan=False)


def written(value: object) -> object:
    """JSON data. What JSON has no type for is an object with one entry, whose key names the type."""
    match value:
        case np.str_():
            return str(value)
        case np.bytes_():
            return written(bytes(value))
        case np.generic() | np.ndarray() if value.dtype.kind != "V" and value.dtype.char not in "gGT":
            array = np.asarray(value, value.dtype.newbyteorder("="))
            items = (array.astype(np.int64) if array.dtype.kind in "mM" else array).ravel().tolist()
            return {"numpy": [array.dtype.str, list(array.shape), [written(item) for item in items]]}
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else {"float": str(value)}
        case list():
            return [written(item) for item in value]
        case tuple():
            return {"tuple": [written(item) for item in value]}
        case dict():
            return {"dict": [[written(key), written(item)] for key, item in value.items()]}
        case bytes():
            return {"bytes": value.hex()}
        case complex():
            return {"complex": [written(value.real), written(value.imag)]}
        case _ if value is pd.NaT or value is pd.NA:
            return {"missing": str(value)}
        case pd.Timestamp():
            return {"timestamp": [written(value.to_datetime64()), value.tz and zone_name(value.tz)]}
        case pd.Timedelta():
            return {"timedelta": written(value.to_timedelta64())}
        case datetime.datetime():
            return {"datetime": value.isoformat()}
        case datetime.date():
            return {"date": value.isoformat()}
        case datetime.timedelta():
            return {"duration": [value.days, value.seconds, value.microseconds]}
        case pd.Interval():
            ends = [end.item() if isinstance(end, np.number) else end for end in (value.left, value.right)]
            return {"interval": [*map(written, ends), value.closed]}
        case pd.Period():
            return {"period": [value.ordinal, value.freqstr]}
        case _ if is_cftime(value):
            return {"cftime": [getattr(value, name) for name in ("calendar", "has_year_zero", *_CLOCK_FIELDS)]}
    raise TypeError(f"a state cannot store {value!r}, of type {type(value).__name__}")


def zone_name(zone: datetime.tzinfo) -> str:
    try:
        pd.DatetimeTZDtype(tz=str(zone))
    except (KeyError, ValueError):
        raise TypeError(f"a state cannot store the time zone {zone}; give it by name, as 'Europe/Paris'") from None
    return str(zone)


def _numpy(name: str, shape: list[int], items: list[object]) -> object:
    dtype = np.dtype(name)
    array = np.fromiter(map(read, items), object, len(items))
    return (array.astype(np.int64) if dtype.kind in "mM" else array).astype(dtype).reshape(shape)[()]


def _timestamp(instant: object, zone: str | None) -> object:
    stamp = pd.Timestamp(read(instant))
    return stamp if zone is None else stamp.tz_localize("UTC").tz_convert(zone)


def _cftime(calendar: str, has_year_zero: bool, *fields: int) -> object:
    import cftime

    # A date from `num2date` has its calendar's own class, which xarray asks for.
    kind = type(cftime.num2date(0, "days since 1970-01-01", calendar))
    return kind(*fields, has_year_zero=has_year_zero)


_READERS: dict[str, Callable[..., object]] = {
    "numpy": lambda parts: _numpy(*parts),
    "float": float,
    "tuple": lambda items: tuple(map(read, items)),
    "dict": lambda pairs: {read(key): read(item) for key, item in pairs},
    "bytes": bytes.fromhex,
    "complex": lambda parts: complex(*(np.float64(read(part)) for part in parts)),  # type: ignore[arg-type]
    "missing": {"NaT": pd.NaT, "<NA>": pd.NA}.__getitem__,
    "timestamp": lambda parts: _timestamp(*parts),
    "timedelta": lambda duration: pd.Timedelta(read(duration)),
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "duration": lambda parts: datetime.timedelta(*parts),
    "interval": lambda parts: pd.Interval(*map(read, parts)),
    "period": lambda parts: pd.Period(ordinal=parts[0], freq=parts[1]),
    "cftime": lambda parts: _cftime(*parts),
}


def read(data: object) -> object:
    """The value that `written` gave `data` for."""
    if isinstance(data, list):
        return [read(item) for item in data]
    if not isinstance(data, dict):
        return data
    if len(data) != 1 or not data.keys() <= _READERS.keys():
        raise ValueError(f"{list(data)} names no type of value")
    ((kind, content),) = data.items()
    return _READERS[kind](content)


def read_name(data: object) -> Hashable:
    if not isinstance(name := read(data), Hashable):
        raise ValueError(f"{name!r} is no name")
    return name


def written_attrs(attrs: Mapping[Hashable, object]) -> list[object]:
    """Sorted pairs of name and value. An attribute only informs, so one of an unknown type is kept as its text."""

    def leniently(value: object) -> object:
        try:
            return written(value)
        except TypeError:
            return str(value)

    return sorted(([leniently(key), leniently(value)] for key, value in attrs.items()), key=as_text)


def read_attrs(data: object, key: str) -> Attrs:
    return {read_name(name): read(value) for name, value in entry(data, key, list)}


def common_attrs(first: Mapping[Hashable, object], second: Mapping[Hashable, object]) -> Attrs:
    """Those on which both agree. Unlike xarray's "drop_conflicts", this does not depend on how merges nest."""
    return {
        key: value
        for key, value in first.items()
        if key in second and as_text(written_attrs({key: value})) == as_text(written_attrs({key: second[key]}))
    }
