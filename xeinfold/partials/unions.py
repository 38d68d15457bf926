"""How the groups of several states unite into those that a fold on all their sources would have."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self, cast, get_args

import numpy as np
import pandas as pd
import xarray as xr
from xarray.groupers import BinGrouper, SeasonGrouper, SeasonResampler, TimeResampler, UniqueGrouper

from ..arrays import Array
from ..bind.keys import check_count
from ..bind.request import GivenKey, Grouped
from ..bind.scope import Labelled, look_up
from ..bind.times import wall_clock
from ..formula.bins import Bins
from . import notation
from .notation import entry

Rule = Literal["sorted", "ranked", "fixed", "periods", "seasons"]


@dataclass(frozen=True)
class Union:
    """The rule for one dimension of groups."""

    rule: Rule
    ranks: tuple[object, ...] = ()  # for "ranked": all categories, in order
    frequency: str = ""  # for "periods"
    seasons: tuple[tuple[int, int], ...] = ()  # for "seasons": the first month of each, and its number of months
    # If incomplete seasons are to be dropped: the first and last month that has a source, as 12 × year + month − 1.
    span: tuple[int, ...] = ()

    def to_data(self) -> dict[str, object]:
        seasons, ranks = [list(season) for season in self.seasons], notation.written(list(self.ranks))
        return {"rule": self.rule, "ranks": ranks, "frequency": self.frequency, "seasons": seasons, "span": self.span}

    @classmethod
    def from_data(cls, data: object) -> Self:
        if (rule := entry(data, "rule", str)) not in get_args(Rule):
            raise ValueError(f"{rule!r} is no rule for groups")
        seasons = tuple((int(first), int(length)) for first, length in entry(data, "seasons", list))
        ranks, span = tuple(map(notation.read, entry(data, "ranks", list))), tuple(map(int, entry(data, "span", list)))
        if len(span) not in (0, 2):
            raise ValueError(f"the span {span} must have two ends")
        return cls(cast(Rule, rule), ranks, entry(data, "frequency", str), seasons, span)

    def joined(self, other: Union, dim: Hashable) -> Union:
        if replace(self, span=()) != replace(other, span=()):
            raise ValueError(
                f"the states order the groups along {dim!r} differently: "
                f"{list(self.ranks) or self.rule} and {list(other.ranks) or other.rule}"
            )
        months = self.span + other.span
        return replace(self, span=(min(months), max(months)) if months else ())

    def labels(self, dim: Hashable, parts: Sequence[pd.Index]) -> pd.Index:
        """`parts` are not empty, and not all the same."""
        if self.rule == "fixed":
            other = next(part for part in parts if not part.equals(parts[0]))
            raise ValueError(
                f"the labels of {dim!r} differ between the states: {_few(parts[0])} and {_few(other)}. "
                "Give the Grouper its edges or labels, so that they do not follow from the data."
            )
        found = parts[0].append(list(parts[1:])).unique()
        if self.rule == "ranked":
            return found[np.argsort(pd.Index(self.ranks, tupleize_cols=False).get_indexer(found))]
        found = found.sort_values()
        if self.rule == "sorted":
            return found
        if self.rule == "seasons":
            months = _periods(found, "MS")
            return months[np.isin(months.month, [first for first, _ in self.seasons])]
        periods = _periods(found, self.frequency)
        if len(stray := found[periods.get_indexer(found) < 0]):
            raise ValueError(
                f"the periods of {self.frequency!r} along {dim!r} do not line up: one state has {found[0]} and another "
                f"{stray[0]}. Divide the sources between periods, or give the TimeResampler hours and a fixed origin."
            )
        return periods

    def complete(self, labels: Array) -> Array:
        """Which of the seasons that start at `labels` lie wholly within the span."""
        starts, lengths = [_month(date) for date in pd.Index(labels, object)], dict(self.seasons)
        first, last = self.span
        return np.array([first <= start and start + lengths[start % 12 + 1] - 1 <= last for start in starts], bool)


def _few(labels: pd.Index) -> str:
    return f"[{', '.join(map(str, labels[:3]))}{', ...' if len(labels) > 3 else ''}]"


def _month(date: pd.Timestamp) -> int:
    return int(12 * date.year + date.month - 1)


def _periods(found: pd.Index, frequency: str) -> pd.Index:
    """All from the first to the last, since resampling keeps the empty ones between."""

    def spaced(**limits: object) -> pd.Index:
        if isinstance(found, pd.TimedeltaIndex):
            return pd.timedelta_range(found[0], freq=frequency, **limits).as_unit(found.unit)
        if isinstance(found, pd.DatetimeIndex):
            return pd.date_range(found[0], freq=frequency, unit=found.unit, **limits)
        return xr.date_range(found[0], freq=frequency, calendar=found[0].calendar, use_cftime=True, **limits)  # type: ignore[arg-type]

    start, following = spaced(periods=2)
    check_count((found[-1] - found[0]) / (following - start), f"the periods of {frequency!r} between the states")
    return spaced(end=found[-1])


def for_a_part(key: GivenKey) -> GivenKey:
    """A season that is incomplete in one part may be complete in all, so only `finish` drops any."""
    if not isinstance(key, Grouped):
        return key
    if isinstance(key.grouper, SeasonResampler):
        key = replace(key, grouper=SeasonResampler(key.grouper.seasons, drop_incomplete=False))
    return replace(key, may_find_nothing=True)


def union_of(key: GivenKey, obj: Labelled) -> Union:
    """For a key that has been bound, and so is known to be in `obj`."""
    if isinstance(key, Bins):
        return Union("sorted")
    array = key if isinstance(key, xr.DataArray) else look_up(obj, key.name if isinstance(key, Grouped) else key)
    assert array is not None
    match grouper := key.grouper if isinstance(key, Grouped) else None:
        case TimeResampler(freq=frequency):
            is_text = isinstance(frequency, str)
            return Union("periods", frequency=str(frequency) if is_text else _frequency_text(frequency))
        case SeasonResampler():
            seasons = tuple((months[0], len(months)) for months in grouper.season_inds)
            return Union("seasons", seasons=seasons, span=_span(array, grouper) if grouper.drop_incomplete else ())
        case BinGrouper() | SeasonGrouper():
            return Union("fixed")
        case UniqueGrouper() if grouper.labels is not None:
            return Union("fixed")
    if isinstance(array.dtype, pd.CategoricalDtype) and array.dtype.ordered:
        return Union("ranked", ranks=tuple(array.dtype.categories))
    return Union("sorted")


def _frequency_text(frequency: object) -> str:
    is_of_cftime = not isinstance(frequency, pd.offsets.BaseOffset) and hasattr(frequency, "rule_code")
    offset = frequency if is_of_cftime else pd.tseries.frequencies.to_offset(frequency)
    return f"{offset.n}{offset.rule_code()}" if is_of_cftime else str(offset.freqstr)  # type: ignore[union-attr]


def _span(array: xr.DataArray, resampler: SeasonResampler) -> tuple[int, ...]:
    dates = wall_clock(array[array.notnull().to_numpy()])
    if not dates.size:
        return ()
    months = (12 * dates.dt.year + dates.dt.month - 1).to_numpy()
    months = months[np.isin(months % 12 + 1, np.concatenate(resampler.season_inds))]
    return (int(months.min()), int(months.max())) if months.size else ()
