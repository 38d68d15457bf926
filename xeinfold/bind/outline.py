"""A call without the values of its data: as a key, and as a copy in which those values cannot be read.

Whatever binding makes of that copy follows from the key alone, and so holds for each call with the same key.
"""

from __future__ import annotations

import copy
import dataclasses
import datetime
import weakref
from collections.abc import Hashable
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np
import pandas as pd
import xarray as xr
from dask.base import is_dask_collection
from xarray.groupers import BinGrouper, SeasonGrouper, SeasonResampler, TimeResampler, UniqueGrouper
from xarray.indexes import PandasIndex

from ..arrays import Array, empty_chunk
from ..catalog.functions import Function
from ..catalog.tapers import Taper
from ..formula.aggregates import Aggregate, spec_of
from ..formula.nodes import Node
from ..formula.operands import Operand, node_of
from ..run import recent
from ..run.recent import Sealed, SealedLazy
from ..schedule.tasks import task_limit
from .held import held_by
from .request import Grouped, Request, Smoothing
from .scope import Labelled

if TYPE_CHECKING:
    from ..arrays import AnyArray, LazyArray

Item = TypeVar("Item")
_PLAIN = frozenset({str, bytes, int, bool, type(None)})
_SAMPLED_LABELS = 64
_GROUPERS = (BinGrouper, SeasonGrouper, SeasonResampler, TimeResampler, UniqueGrouper)  # Their fields say all.


class NoOutline(Exception):
    """The call holds something that a key cannot describe, such as an unread file or an object of an unknown class."""


class _SameIndex:
    """Equal to another for the same pandas index, which is immutable. It does not keep the index alive."""

    def __init__(self, index: pd.Index) -> None:
        self._index, self._hash = weakref.ref(index), id(index)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _SameIndex) and self._index() is other._index() is not None


def _variables(obj: Labelled) -> list[xr.Variable]:
    if isinstance(obj, xr.Dataset):
        return list(obj.variables.values())
    return [*obj.coords.variables.values(), obj.variable]


class Outline:
    """`parts` make the key. It leaves out the values of `arrays`. `objects` are the Datasets and DataArrays."""

    def __init__(self, call: object) -> None:
        self.parts: list[object] = []
        self.arrays: list[AnyArray] = []
        self.objects: list[Labelled] = []
        self._call = call
        self._seen: dict[int, int] = {}
        self._add(call)

    def _is_new(self, item: object) -> bool:
        """Binding tells one thing that is used twice from two that are equal, so the key does too."""
        count = len(self._seen)
        self.parts.append(number := self._seen.setdefault(id(item), count))
        return number == count

    def _add(self, item: object) -> None:
        """A part of the call."""
        if type(item) in _PLAIN:
            self.parts += type(item), item
        elif isinstance(item, Node | Request | Smoothing):
            if self._is_new(item):
                self.parts.append(type(item))
                for member in vars(item).values():
                    self._add(member)
        elif type(item) is tuple:
            self.parts += tuple, len(item)
            for member in item:
                self._add(member)
        elif type(item) is dict:
            self.parts.append(dict)
            self._add(tuple(item.items()))
        elif isinstance(item, Operand):
            self._add(node_of(item))
        elif isinstance(item, Aggregate):
            self.parts.append(Aggregate)
            self._add(tuple(spec_of(item)))
        elif isinstance(item, Grouped) and type(item.grouper) in _GROUPERS:
            fields = dataclasses.fields(item.grouper)  # type: ignore[arg-type]
            self.parts.append(type(item.grouper))
            self._add_value([item.name, *(getattr(item.grouper, field.name) for field in fields if field.init)])
        elif isinstance(item, Function | Taper):
            self.parts += type(item), item.name
        elif not isinstance(item, Labelled):
            self._add_value(item)
        elif self._is_new(item):
            self._add_labelled(item)

    def _add_value(self, item: object) -> None:
        """A name, a literal or an attribute, which the key has in full."""
        kind, parts = type(item), self.parts
        parts.append(kind)
        if kind in _PLAIN:
            parts.append(item)
        elif type(item) is dict:
            parts.append(len(item))
            for name, member in item.items():
                self._add_value(name)
                self._add_value(member)
        elif kind is float:
            parts.append(repr(item))  # NaN must equal NaN here, and 0 differ from -0.
        elif type(item) is tuple or type(item) is list:
            parts.append(len(item))
            for member in item:
                self._add_value(member)
        elif isinstance(item, type | np.dtype):
            parts.append(item)
        elif isinstance(item, np.ndarray | np.generic) and _has_few_bytes(item):
            parts += item.dtype, item.shape, item.tobytes()
        elif isinstance(item, datetime.date | datetime.timedelta):
            parts += item, repr(item), getattr(item, "unit", None)
        else:
            raise NoOutline

    def _add_labelled(self, obj: Labelled) -> None:
        self.objects.append(obj)
        self.parts.append(type(obj))
        coords, indexes = obj.coords, obj.xindexes
        if isinstance(obj, xr.Dataset):
            self._add_value(obj.attrs)
        variables = obj.variables if isinstance(obj, xr.Dataset) else coords.variables
        self.parts.append(len(variables))
        for name, variable in variables.items():
            self._add_value(name)
            if (is_indexed := name in indexes) and type(indexes[name]) is not PandasIndex:
                raise NoOutline
            self.parts.append(is_indexed)
            self._add_variable(variable, name in coords)
        if isinstance(obj, xr.DataArray):
            self._add_value(obj.name)
            self._add_variable(obj.variable, False)

    def _add_variable(self, variable: xr.Variable, is_coordinate: bool) -> None:
        data = held_by(variable)
        self.parts += variable.dims, is_coordinate, type(data)
        self._add_value(variable.attrs)
        self._add_value(variable.encoding)
        if isinstance(data, pd.Index):
            # A CFTimeIndex stores no frequency, and takes long to infer one.
            freq = None if isinstance(data, xr.CFTimeIndex) else getattr(data, "freq", None)
            self.parts += variable.dtype, data.dtype, data.name, freq, _key_of_index(data)
        elif type(data) is not np.ndarray:
            if is_coordinate or not is_dask_collection(data):
                raise NoOutline
            self._add_lazy(cast("LazyArray", data))
        elif self._is_new(data):
            self.parts += data.dtype, data.shape
            if is_coordinate and _has_few_bytes(data):
                self.parts.append(data.tobytes())
            else:
                self.arrays.append(data)

    def _add_lazy(self, array: LazyArray) -> None:
        import dask.array as da  # This import is slow, and only a user of dask has paid for it.

        is_plain = type(array) is da.Array and type(empty_chunk(array)) is np.ndarray and not np.isnan(array.size)
        if not is_plain or not recent.are_few(array.npartitions):
            raise NoOutline
        if self._is_new(array):
            self.parts += array.dtype, array.chunks, task_limit()
            self.arrays.append(array)

    def sealed(self) -> tuple[object, list[Labelled]]:
        """A copy of the call with `Sealed` for each of `arrays`, and the copies of `objects` in it."""
        copies: dict[int, object] = {
            id(x): Sealed(n, x.shape, x.dtype)
            if isinstance(x, np.ndarray)
            else SealedLazy(n, x.shape, x.dtype, x.chunks)
            for n, x in enumerate(self.arrays)
        }
        for obj in self.objects:
            copies[id(obj)] = own = obj.copy(deep=False)
            for original, variable in zip(_variables(obj), _variables(own), strict=True):
                variable.attrs, variable.encoding = copy.deepcopy((original.attrs, original.encoding))
                if not isinstance(data := held_by(original), pd.Index):
                    variable.data = copy.deepcopy(data, copies)
        return _copied(self._call, copies), [cast(Labelled, copies[id(obj)]) for obj in self.objects]


def _has_few_bytes(array: Array | np.generic) -> bool:
    """Whether its bytes are few, and say all about its values."""
    is_plain = type(array) is np.ndarray or isinstance(array, np.generic)
    return is_plain and array.dtype.kind in "biufcmMSU" and recent.are_few(array.size)


def _key_of_index(index: pd.Index) -> Hashable:
    if isinstance(index, pd.RangeIndex):
        return index.start, index.stop, index.step
    if index.dtype.kind == "O" and recent.are_few(index.size) and index.inferred_type == "string":
        return tuple(index.tolist())
    if not isinstance(index.dtype, np.dtype) or index.dtype.kind == "O":
        return _SameIndex(index)
    if _has_few_bytes(labels := np.asarray(index)):
        return labels.tobytes()
    # Before pandas 3, labels can be shifted or scaled in place through `.values`. A sample shows that.
    return _SameIndex(index), labels[:: max(1, labels.size // _SAMPLED_LABELS)].tobytes()


def _copied(item: Item, copies: dict[int, object]) -> Item:
    """`item`, with `copies[id(x)]` for each object x in it that has one."""
    new: object = item
    if id(item) in copies:
        new = copies[id(item)]
    elif isinstance(item, np.ndarray):
        new = item.copy()
    elif isinstance(item, tuple) and type(item) is tuple:
        new = tuple(_copied(member, copies) for member in item)
    elif isinstance(item, dict):
        new = {name: _copied(member, copies) for name, member in item.items()}
    elif isinstance(item, Node | Request):
        names = [field.name for field in dataclasses.fields(cast(Request, item))]
        new = copies[id(item)] = type(item)(**{name: _copied(getattr(item, name), copies) for name in names})
    elif isinstance(item, Operand):
        new = Operand(_copied(node_of(item), copies))
    elif isinstance(item, Aggregate):
        declared, value, operands, options = spec_of(item)
        new = Aggregate(declared.name, _copied(value, copies), _copied(operands, copies), **options)
    return cast(Item, new)
