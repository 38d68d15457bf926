"""A state as `partial`, `merge` and `finish` work on it, apart from how a Dataset stores it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import xarray as xr

from ..arrays import Array
from ..bind.attributes import Attrs
from ..tallied import Description, Field
from . import forms
from .codings import Coding
from .unions import Union

if TYPE_CHECKING:
    from ..arrays import AnyArray


def stored_fields(description: Description, value: Coding, key: Coding) -> list[Field]:
    """The description's fields, with text in those that hold objects."""
    texts = [name for name, coding in (("best_value", value), ("best_key", key)) if coding.holds == "objects"]
    return [field._replace(dtype=forms.TEXT) if field.name in texts else field for field in description.fields]


@dataclass(frozen=True)
class Unfinished:
    """The state of one result."""

    aggregate: str  # as text, with its operands
    description: Description
    value: Coding
    key: Coding
    may_lack_pairs: bool  # for a pick: whether a result may have too few pairs, however many sources there are
    units: Attrs  # the value's attributes that give its numbers their meaning
    attrs: Attrs
    encoding: Attrs
    dims: tuple[str, ...]  # of the outputs
    rank_dim: str | None  # along which the best k lie
    fields: Mapping[str, AnyArray]  # along `dims`, and perhaps a field's own axis
    ranks: Array | None = None  # those that are left, if the state was sliced along `rank_dim`

    @property
    def stored_fields(self) -> list[Field]:
        return stored_fields(self.description, self.value, self.key)


@dataclass(frozen=True)
class PartialResult:
    fold: Mapping[str, str]  # the arguments beside the aggregates, as text
    is_array: bool  # whether it finishes as a DataArray, which has the name of the one result
    results: Mapping[Hashable, Unfinished]
    frame: xr.Dataset  # the finished Dataset, less the results: labels, attributes and variables that pass through
    order: tuple[Hashable, ...]  # of the results and the variables that pass through
    unions: Mapping[str, Union]  # for each dimension of groups


def with_indexes(ds: xr.Dataset, indexes: Mapping[Hashable, tuple[Hashable, ...]]) -> xr.Dataset:
    """`indexes` is what `indexes_of` gives."""
    for name, levels in indexes.items():
        if levels:
            ds = ds.set_index({name: list(levels)})  # type: ignore[dict-item]
        elif ds.variables[name].dims == (name,):  # `set_xindex` would lose a type of pandas.
            ds = ds.assign_coords(xr.Coordinates({name: ds.variables[name]}))
        else:
            ds = ds.set_xindex([name])
    return ds


def indexes_of(ds: xr.Dataset) -> dict[Hashable, tuple[Hashable, ...]]:
    """The coordinates with an index of their own. For a MultiIndex, its dimension and its levels."""
    found: dict[Hashable, tuple[Hashable, ...]] = {}
    for index, coords in ds.xindexes.group_by_index():
        if isinstance(index, xr.indexes.PandasMultiIndex):
            found[index.dim] = tuple(index.index.names)
        else:
            found |= {name: () for name, labels in coords.items() if len(coords) == 1 and labels.ndim == 1}
    return found
