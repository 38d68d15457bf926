"""Keys of `by` that are xarray's Groupers. Each Grouper decides its own groups, so no calendar is known here."""

from __future__ import annotations

import copy
import numbers
from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr
from xarray.groupers import (
    BinGrouper,
    Grouper,
    Resampler,
    SeasonGrouper,
    SeasonResampler,
    TimeResampler,
    season_to_month_tuple,
)

from ..arrays import Array
from ..ir import I64, Axis, Variable
from . import attributes
from .keys import Key, check_count, factorizing_bytes, loaded
from .request import Grouped
from .scope import Read, Scope
from .times import is_cftime

_SOURCE_BYTES, _LABEL_BYTES = 48, 160  # Xarray lists the sources of each group, as Python objects.


def _period_count(resampler: TimeResampler, times: pd.Index) -> float:
    """About how many periods span the sorted `times`, where they may be so short that there are too many."""
    if isinstance(times, xr.CFTimeIndex):
        start, following = xr.date_range(
            times[0], periods=2, freq=resampler.freq, calendar=times.calendar, use_cftime=True
        )
        return float((times[-1] - times[0]) / (following - start))
    step = pd.tseries.frequencies.to_offset(resampler.freq)
    return float((times[-1] - times[0]) / pd.Timedelta(step)) if isinstance(step, pd.offsets.Tick) and step.n else 0


def _as_array(times: pd.Index, name: Hashable) -> xr.DataArray:
    return xr.Dataset(coords={name: times.rename(name)})[name]


def _resampled(resampler: Resampler, array: xr.DataArray, title: str) -> tuple[Array, pd.Index]:
    """The codes and the periods. Resamplers need times in order, and with none missing."""
    if array.ndim != 1:
        raise ValueError(f"resampling needs times along one dimension; {title} has {list(array.dims)}")
    given = array.variable.to_index()
    places = np.flatnonzero(given.notna())
    times = given if len(places) == len(given) else xr.IndexVariable("time", given[places]).to_index()
    if not len(times) or not (times.dtype.kind in "mM" or is_cftime(times[0])):
        raise ValueError(f"resampling needs dates or durations; {title}, of type {array.dtype}, has none")
    if not times.is_monotonic_increasing:
        order = times.argsort(kind="stable")
        times, places = times[order], places[order]
    kept: Array | slice = slice(None)
    if isinstance(resampler, TimeResampler):
        check_count(_period_count(resampler, times), f"the periods of {resampler.freq!r} in {title}")
    elif isinstance(resampler, SeasonResampler):
        if times.dtype.kind != "m" and (inside := _in_seasons(resampler, times)).any():
            times, places = times[inside], places[inside]  # It takes the first season's year from the first time.
        # It numbers only the seasons that have a time, so after an empty one its codes and labels would disagree.
        months = TimeResampler("MS").factorize(_as_array(times, array.name))
        if len(empty := months.full_index.delete(np.unique(months.codes))):
            padded = times.append(empty)
            order = padded.argsort(kind="stable")
            times, kept = padded[order], order < len(times)
    encoded = resampler.factorize(_as_array(times, array.name))
    codes = np.full(array.size, -1, I64)
    codes[places] = encoded.codes.to_numpy()[kept]
    return codes, encoded.full_index


def _finds_nothing(grouper: Grouper, array: xr.DataArray) -> bool:
    values = array.to_numpy().ravel()
    if not len(values := values[~pd.isna(values)]):
        return True
    if isinstance(grouper, BinGrouper):
        bins = pd.cut(values, grouper.bins, grouper.right, include_lowest=grouper.include_lowest, duplicates="drop")
        return bool(bins.isna().all())
    if isinstance(grouper, SeasonGrouper | SeasonResampler) and (values.dtype.kind == "M" or is_cftime(values[0])):
        return not _in_seasons(grouper, xr.IndexVariable("time", values).to_index()).any()
    return False


def _in_seasons(grouper: SeasonGrouper | SeasonResampler, dates: pd.Index) -> Array:
    return np.isin(dates.month, np.concatenate(season_to_month_tuple(grouper.seasons)))


def _no_groups(grouper: Grouper, read: Read) -> Key:
    name = "season" if isinstance(grouper, SeasonGrouper) else read.array.name
    name = f"{name}_bins" if isinstance(grouper, BinGrouper) else name
    code = Variable(np.full(read.array.shape, -1, I64), read.axes, I64, label=True)
    return Key(name, xr.IndexVariable(name, np.zeros(0, I64)), code, may_be_empty=True)


def bind_grouper(scope: Scope, given: Grouped) -> Key:
    read = loaded(scope, given.name)
    grouper, array = copy.deepcopy(given.grouper), read.array  # Factorizing changes a Grouper.
    if given.may_find_nothing and _finds_nothing(grouper, array):
        return _no_groups(grouper, read)
    if not array.size:
        raise ValueError(f"a Grouper needs values to group, and {read.title} is empty")
    if isinstance(grouper, BinGrouper) and isinstance(grouper.bins, numbers.Integral):
        check_count(int(grouper.bins), f"the bins of {read.title}")
    layers: tuple[Axis, ...] = ()
    if isinstance(grouper, TimeResampler | SeasonResampler):
        name, (codes, index) = array.name, _resampled(grouper, array, read.title)
    else:
        encoded = grouper.factorize(array)
        (name,), index = encoded.unique_coord.dims, encoded.full_index
        added = [dim for dim in encoded.codes.dims if dim not in array.dims]
        layers = tuple(Axis(f"({name} layer {n})", "source", encoded.codes.sizes[dim]) for n, dim in enumerate(added))
        codes = encoded.codes.transpose(*added, ...).to_numpy().astype(I64)
    axes = (*layers, *read.axes)
    code = Variable(codes.reshape([axis.size for axis in axes]), axes, I64, label=True)
    labels = xr.IndexVariable(name, index.rename(name) if index.nlevels == 1 else index)
    labels.attrs = attributes.of_labels(given.name, array, labels.to_numpy())
    finding = _SOURCE_BYTES * codes.size + _LABEL_BYTES * len(index)
    if not isinstance(grouper, TimeResampler):
        finding += factorizing_bytes(array.to_numpy(), len(index))
    return Key(name, labels, code, may_be_empty=True, layers=layers, finding_bytes=finding)
