"""The extent of each label's grid cell, from CF bounds or else from midpoints."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Array
from . import units
from .scope import Labelled, Read, variables_of

TURN = 360.0
_NOISE = 1e-7  # of a cell's width: what arithmetic such as `np.arange` adds to the rounding of labels
_MOST_FORGIVEN = 1 / 16  # of a cell's width
# Longitudes do not go all the way round if one gap is so many times any other. Between their ends, less will do.
_OPEN_GAP, _OPEN_GAP_AT_ENDS = 4, 1.5


class Extents(NamedTuple):
    low: Array
    high: Array

    @property
    def widths(self) -> Array:
        return self.high - self.low


def forgiven(rounding: float, widths: Array) -> Array:
    """How far apart two edges of cells with these widths may be, and still be one edge."""
    return np.minimum(np.maximum(rounding, _NOISE * widths), _MOST_FORGIVEN * widths)


def bounds_name(array: xr.DataArray) -> str:
    return units.text_of(array.attrs.get("bounds", array.encoding.get("bounds", "")))


def stated_bounds(home: Labelled, read: Read) -> Array | None:
    """The two bounds of each label, in rows. None if it has none, or if they were left behind, as a DataArray's are."""
    array = read.array
    if isinstance(array.dtype, pd.IntervalDtype):
        intervals = pd.IntervalIndex(array.data)
        return np.stack([intervals.left, intervals.right], axis=-1)
    name = bounds_name(array)
    if (bounds := variables_of(home).get(name)) is None:
        return None
    along = [dim for dim in array.dims if dim in bounds.dims]
    ends = [dim for dim, size in bounds.sizes.items() if dim not in along and size == 2]
    if not ends or array.size != (bounds.sizes[along[0]] if along else 1):
        raise ValueError(f"{name!r} must hold two bounds for each of {read.title}; found {dict(bounds.sizes)}")
    # Joining files repeats the bounds along the joined dimension.
    copies = bounds.transpose(..., *along, ends[-1]).to_numpy().reshape(-1 if array.size else 1, array.size, 2)
    if not len(copies) or (copies[1:] != copies[0]).any():
        raise ValueError(f"{name!r}, the bounds of {read.title}, vary along another dimension: {dict(bounds.sizes)}")
    return copies[0]


def from_bounds(bounds: Array, longitudes: Array | None) -> Extents:
    """Bounds may be in either order. A longitude tells which way round its cell goes, as between 359.5 and 0.5."""
    low, high = bounds.min(axis=1), bounds.max(axis=1)
    if longitudes is None:
        return Extents(low, high)
    place, widths = (longitudes - low) % TURN, high - low
    is_reversed = (widths > TURN / 2) & (widths < TURN) & ~((place > 0) & (place < widths))
    return Extents(np.where(is_reversed, high, low), np.where(is_reversed, low + TURN, high))


def from_midpoints(labels: Array, wraps: bool, rounding: float, read: Read) -> Extents:
    """Cells meet halfway between labels, and the outer two are as wide outwards as inwards.

    Targets may repeat a label. Sources may not, since their cell would count twice.
    """
    if not labels.size:
        return Extents(labels, labels)
    least = labels.min()
    places = labels - TURN * np.floor((labels - least + rounding) / TURN) if wraps else labels
    order = np.argsort(places, kind="stable")
    is_new = np.diff(places[order], prepend=-np.inf) > (rounding if wraps else 0)
    if read.side == "source" and not is_new.all():
        first = int(is_new.argmin())
        raise _overlapping(read, order[first - 1], order[first])
    centres, numbers = places[order][is_new], np.empty_like(order)
    numbers[order] = np.cumsum(is_new) - 1
    if len(centres) < 2:
        raise ValueError(f"{read.title} has one label and no bounds, so its cell has no width. Give it CF bounds.")
    start = _after_opening(centres) if wraps else 0
    if start is None:
        before, after = centres[-1] - TURN, centres[0] + TURN
    else:
        centres, numbers = np.r_[centres[start:], centres[:start] + TURN], (numbers - start) % len(centres)
        before, after = 2 * centres[0] - centres[1], 2 * centres[-1] - centres[-2]
    edges = (np.r_[before, centres] + np.r_[centres, after]) / 2
    return Extents(edges[numbers], edges[numbers + 1])


def _after_opening(longitudes: Array) -> int | None:
    """Which of the sorted longitudes is a region's westernmost. None if they go all the way round."""
    gaps = np.diff(longitudes, prepend=longitudes[-1] - TURN)
    second, widest = np.argsort(gaps, kind="stable")[-2:]
    return int(widest) if gaps[widest] > gaps[second] * (_OPEN_GAP if widest else _OPEN_GAP_AT_ENDS) else None


def within_a_turn(cells: Extents, start: float) -> Extents:
    """The same cells of longitude, each beginning less than a turn after `start`."""
    shift = TURN * np.floor((cells.low - start) / TURN)
    return Extents(cells.low - shift, cells.high - shift)


def apart(cells: Extents, wraps: bool, rounding: float, read: Read) -> Extents:
    """The cells, less what rounding made neighbours share. Any more is an error."""
    if not cells.low.size:
        return cells
    cells = within_a_turn(cells, cells.low.min()) if wraps else cells
    order = np.lexsort((cells.high, cells.low))
    low, high, widths = cells.low[order], cells.high[order], cells.widths[order]
    following = np.r_[low[1:], low[0] + TURN if wraps else np.inf]
    if (is_shared := high - following > forgiven(rounding, widths)).any():
        first = int(is_shared.argmax())
        raise _overlapping(read, order[first], order[(first + 1) % len(order)])
    trimmed = np.empty_like(high)
    trimmed[order] = np.minimum(high, following)
    return Extents(cells.low, trimmed)


def _overlapping(read: Read, first: int, second: int) -> ValueError:
    labels = read.array.to_numpy().ravel()
    return ValueError(
        f"{read.title} has overlapping cells, at {labels[first]} and {labels[second]}. "
        "Correct their bounds, or drop a label that is repeated."
    )
