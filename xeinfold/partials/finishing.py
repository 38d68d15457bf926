"""`finish`: from a state to what `fold` gives."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from .. import tallied
from ..arrays import NAT, Array, DType, on_each_chunk
from ..bind import attributes, least_count, times
from ..bind.aggregates import fill_and_missing, number_fill, time_fill
from ..bind.terms import Term
from ..bind.times import Clock
from ..calls import check_fill
from ..formula.operands import whole_number
from ..ir import I64, Constant
from ..tallied import Field, Tallied
from ..tallied.description import MOMENTS, PICKS
from ..tallied.each_output import common_chunks, for_each_output
from . import forms, storing
from .state import Unfinished

if TYPE_CHECKING:
    from ..arrays import AnyArray

_PICKED, _FILLED, _SPOILED = 0, 1, 2
_FILLED_TICKS = -1e300  # stands for the fill value among ticks that are floats


def _fill_as_time(clock: Clock, fill_value: object) -> tuple[Clock, Array]:
    """The clock with a unit that also holds the fill value, and that value as a time."""
    term, ticks = time_fill(fill_value, Term(Constant(0, I64), clock=clock))
    assert term.clock
    return replace(clock, unit=term.clock.unit), times.from_ticks(term.clock, np.array([ticks]))


def _as_times(clock: Clock, stand_in: float, fill: Array, ticks: Array) -> Array:
    flat = ticks.reshape(-1)
    is_filled = flat == stand_in
    result = times.from_ticks(clock, np.where(is_filled, 0, flat))
    result[is_filled] = fill
    return result.reshape(ticks.shape)


def _times(result: Unfinished, state: Tallied, fill_value: object) -> AnyArray:
    are_whole = result.description.result.kind != "f"
    is_plain_sum = are_whole and result.description.aggregate == "sum"
    clock, fill = _fill_as_time(result.value.clock, None if is_plain_sum else fill_value)
    stand_in = NAT + 1 if are_whole else _FILLED_TICKS
    ticks = tallied.finish(state, stand_in, NAT if are_whole else None)
    return on_each_chunk(functools.partial(_as_times, clock, stand_in, fill), ticks, fill.dtype)


def _as_objects(own: DType, extra: Array | None, dtype: DType, outcomes: Array, texts: Array) -> list[Array]:
    values, is_picked = np.empty(outcomes.shape, dtype), outcomes == _PICKED
    values[is_picked] = forms.from_json(texts[is_picked]).astype(own)
    if extra is not None:
        values[~is_picked] = extra[outcomes[~is_picked] - _FILLED]
    return [values]


def _objects(result: Unfinished, state: Tallied, fill_value: object) -> AnyArray:
    description, coding = result.description, result.value
    extra = None
    if coding.calendar not in ("", "any"):
        extra = np.append(_fill_as_time(coding.clock, fill_value)[1], np.nan)
    elif description.assured < (description.k or 1) or coding.dtype.kind == "O":
        extra = fill_and_missing(fill_value, coding.dtype, description.may_be_missing)
    dtype = coding.dtype if extra is None else np.result_type(coding.dtype, extra)
    arrays = [tallied.finish(state, _FILLED, _SPOILED), result.fields["best_value"]]
    made = Field("result", dtype, 0, "rank" if description.k else None, description.k or 0)
    function, ndim = functools.partial(_as_objects, coding.dtype, extra, dtype), len(result.dims)
    return for_each_output(function, arrays, ndim, [made], common_chunks(arrays, ndim))[0]


def _with_all_ranks(result: Unfinished) -> Unfinished:
    """The ranks that a slice has lost get copies of another, so that the rest are in their places."""
    if (ranks := result.ranks) is None:
        return result
    taken = np.zeros(result.description.k or 0, int)
    taken[ranks.ravel()] = np.arange(ranks.size)
    fields = dict(result.fields)
    for field in result.stored_fields:
        if field.axis == "rank":
            fields[field.name] = (fields[field.name] if ranks.ndim else fields[field.name][..., None])[..., taken]
    return replace(result, fields=fields)


def _values(result: Unfinished, fill_value: object) -> AnyArray:
    numbers: Mapping[str, AnyArray] = {
        name: np.full_like(array, _PICKED, dtype=I64) if array.dtype.kind == "O" else array
        for name, array in result.fields.items()
    }
    state = Tallied(result.description, numbers)
    if result.value.holds == "numbers":
        is_filled = result.description.aggregate in (*MOMENTS, *PICKS)
        return tallied.finish(state, number_fill(fill_value) if is_filled else math.nan)
    return (_objects if result.value.holds == "objects" else _times)(result, state, fill_value)


def _array(result: Unfinished, min_count: int | None, fill_value: object) -> xr.Variable:
    values = _values(_with_all_ranks(result), fill_value)
    if result.ranks is not None:
        values = values[..., result.ranks.tolist()]
    dims = result.dims if result.rank_dim is None else (*result.dims, result.rank_dim)
    variable = xr.Variable(dims, values, attributes.once_filled(result.attrs, fill_value), result.encoding)
    if min_count is None:
        return variable
    count = xr.Variable(result.dims, result.fields["count"])
    pair: dict[Hashable, xr.DataArray] = {None: xr.DataArray(variable), least_count.CountOf(None): xr.DataArray(count)}
    kept = least_count.applied(pair, min_count)[None].variable
    kept.encoding = variable.encoding
    return kept


def finish(given: xr.Dataset, min_count: int | None, fill_value: object) -> xr.Dataset | xr.DataArray:
    check_fill(fill_value)
    least = None if min_count is None else whole_number(min_count, "min_count", 0)
    state = storing.from_dataset(given, "the state")
    frame, arrays = state.frame, {name: _array(own, least, fill_value) for name, own in state.results.items()}
    finished: xr.Dataset | xr.DataArray
    if state.is_array:
        ((name, variable),) = arrays.items()
        finished = xr.DataArray(variable, frame.coords, name=name)
        finished.encoding = variable.encoding
    else:
        ds = frame.assign(arrays)
        finished = ds[[*state.order, *ds.coords]]
    for dim, union in state.unions.items():
        if union.span:
            finished = finished.isel({dim: union.complete(frame[dim].to_numpy())})
    return finished
