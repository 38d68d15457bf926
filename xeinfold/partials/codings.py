"""Times and text in a state. A fold's ticks and codes follow from its own sources, so a state holds neither."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Self, cast, get_args

import numpy as np
import pandas as pd

from ..arrays import NAT, Array, DType, on_each_chunk
from ..bind import times
from ..bind.aggregates import looking_up
from ..bind.terms import Term
from ..bind.times import NANOSECONDS, Clock
from ..ir import I64
from . import forms, notation
from .notation import entry

if TYPE_CHECKING:
    from ..arrays import AnyArray

Holds = Literal["numbers", "dates", "durations", "objects"]
VACANT = "null"  # the text at a rank that holds no pair


@dataclass(frozen=True)
class Coding:
    """What an aggregate's value, or its key, holds. Times count in `unit`, and objects are stored as JSON texts."""

    holds: Holds = "numbers"
    unit: str = ""
    calendar: str = ""  # of cftime dates; "any" if there were none to tell
    dtype: DType = forms.OBJECT  # of objects, such as <U8
    ranks: tuple[object, ...] = ()  # of an ordered categorical, whose texts do not sort

    @classmethod
    def of(cls, term: Term | None, is_picked: bool) -> Self:
        if term is None or term.is_number:
            return cls()
        if (clock := term.clock) is None:
            assert term.texts is not None
            ranks = tuple(np.asarray(term.texts).tolist()) if term.ranked else ()
            return cls("objects", dtype=np.dtype(term.texts.dtype.str).newbyteorder("="), ranks=ranks)
        if is_picked and clock.calendar:  # A lazy variable of objects may hold them too, unseen.
            return cls("objects", calendar=clock.calendar)
        return cls("dates" if clock.is_date else "durations", clock.unit, clock.calendar or "")

    @property
    def clock(self) -> Clock:
        unit = self.unit or "us"
        return Clock(self.holds != "durations", NANOSECONDS[unit], unit, self.calendar or None)

    def __str__(self) -> str:
        if self.holds == "objects" and not self.calendar:
            return f"the categories {list(self.ranks)}" if self.ranks else f"values of type {self.dtype}"
        if self.calendar:
            return f"dates in the calendar {self.calendar}"
        return f"{self.holds} in {self.unit}" if self.unit else self.holds

    def to_data(self) -> dict[str, object]:
        return {**vars(self), "dtype": self.dtype.str, "ranks": notation.written(list(self.ranks))}

    @classmethod
    def from_data(cls, data: object) -> Self:
        holds, unit = entry(data, "holds", str), entry(data, "unit", str)
        if holds not in get_args(Holds) or unit not in (NANOSECONDS if holds in ("dates", "durations") else [""]):
            raise ValueError(f"a state cannot hold {holds!r} with the unit {unit!r}")
        dtype, ranks = np.dtype(entry(data, "dtype", str)), tuple(map(notation.read, entry(data, "ranks", list)))
        return cls(cast(Holds, holds), unit, entry(data, "calendar", str), dtype, ranks)

    def joined(self, other: Coding, what: str) -> Coding:
        unknown = ("", "any") if self.holds == "objects" else ("any",)
        calendars = {self.calendar, other.calendar}.difference(unknown)
        kinds = {self.dtype.kind, other.dtype.kind}
        if (
            (self.holds, self.unit, self.ranks) != (other.holds, other.unit, other.ranks)
            or len(calendars) > 1
            or not (self.dtype == other.dtype or kinds <= set("OU") or kinds == {"S"})
        ):
            raise ValueError(f"the states differ in the type of their {what}: {self} and {other}")
        calendar = calendars.pop() if calendars else min(self.calendar, other.calendar)
        return replace(self, calendar=calendar, dtype=np.result_type(self.dtype, other.dtype))

    def codes(self, texts: Array, is_ordered: bool) -> tuple[Array, Array]:
        """Stored texts as places in a table, and that table. If `is_ordered`, places compare as their values do."""
        places, table = pd.factorize(texts.astype(object).ravel())
        table = np.asarray(table, object)
        if is_ordered:
            values = forms.from_json(table)
            is_missing = np.asarray(pd.isna(values))
            present = np.flatnonzero(~is_missing)
            keys = pd.Index(self.ranks).get_indexer(values[present]) if self.ranks else values[present]
            try:
                order = np.concatenate([np.flatnonzero(is_missing), present[np.argsort(keys, kind="stable")]])
            except TypeError as error:
                raise ValueError(f"the states differ in type, and hold values with no order: {error}") from None
            places, table = np.argsort(order)[places], table[order]
        return places.astype(I64).reshape(texts.shape), table


def _in_unit(scale: int, unit: str, ticks: Array) -> Array:
    is_known = ticks != NAT
    if np.abs(ticks[is_known]).max(initial=0) > -(NAT + 1) // scale:
        raise OverflowError(f"a time is out of the range of times in {unit}; convert them to a coarser unit")
    return np.where(is_known, ticks * scale, NAT)


def _dates_as_json(clock: Clock, ticks: Array) -> Array:
    texts = np.full(ticks.shape, VACANT, object)
    if (is_held := ticks != NAT + 1).any():
        texts[is_held] = forms.as_json(times.from_ticks(clock, ticks[is_held]))
    return texts


def stored_picks(term: Term, picks: AnyArray, fields: Mapping[str, AnyArray]) -> AnyArray:
    """The values or keys that a fold picked, in a form that does not depend on the other sources."""
    if term.is_number:
        return picks
    if term.clock and not term.clock.calendar:
        scale = term.clock.tick // NANOSECONDS[term.clock.unit]
        return on_each_chunk(functools.partial(_in_unit, scale, term.clock.unit), picks, I64)
    held = fields["best_held"]
    is_held = held > 0 if picks.ndim == held.ndim else held[..., None] > np.arange(picks.shape[-1])
    if term.clock:
        ticks = np.where(is_held, picks, NAT + 1)
        return on_each_chunk(functools.partial(_dates_as_json, term.clock), ticks, forms.TEXT)
    assert term.texts is not None
    places = np.where(is_held, picks, term.texts.size)  # A missing text has the place −1.
    return on_each_chunk(forms.as_json, looking_up(term.texts, np.array([None, np.nan]))(places), forms.TEXT)
