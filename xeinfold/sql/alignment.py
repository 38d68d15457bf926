"""Aligning tables that a join has matched: the labels of each index, and each variable laid out along those."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np

from ..arrays import Array
from ..ir import Data
from ..stages import Taken
from .declined import Declined
from .tables import Labels, Read, Table
from .values import Index, SqlValue, nanoseconds_in

if TYPE_CHECKING:
    from ..arrays import AnyArray


_T = TypeVar("_T")


class Alignment:
    """The aligned arrays. Equal requests give the same object, so equal folds are equal in the IR and run once."""

    def __init__(self, data: Mapping[Read, AnyArray]) -> None:
        self._inputs = data
        self._made: dict[Hashable, object] = {}
        self._domains: list[Array] = []

    def _once(self, key: Hashable, make: Callable[..., _T], *args: object) -> _T:
        if key not in self._made:
            self._made[key] = make(*args)
        return cast(_T, self._made[key])

    def domain(self, index: Index) -> Array:
        """The labels that an index ranges over: all that any of its dimensions has."""
        return self._once(frozenset(index.labels), self._domain, index.labels)

    def _domain(self, members: list[Labels]) -> Array:
        first = members[0].values
        if members[0].repeats > 1 or not all(np.array_equal(first, other.values) for other in members[1:]):
            first = functools.reduce(np.union1d, (labels.values for labels in members), first[:0])
        for known in self._domains:
            if known.dtype == first.dtype and np.array_equal(known, first):
                return known
        self._domains.append(first)
        return first

    def size(self, index: Index) -> int:
        return len(self.domain(index)) if index.labels else index.size

    def numbers(self, index: Index) -> Array:
        """The domain as numbers for the kernels."""
        domain = self.domain(index)
        return domain if domain.dtype.kind in "iuf" else self._once(("ticks", id(domain)), _nanoseconds, domain)

    def places(self, labels: Labels, index: Index) -> Array | None:
        """For each label of the domain, and each repeat, its position in `labels` or −1. None if the two are equal."""
        return self._once((labels, id(self.domain(index))), _places, labels, self.domain(index))

    def stored(self, labels: Labels, index: Index) -> Array | None:
        """Which labels of the domain, and which repeats, are among `labels`. None if all are."""
        places = self.places(labels, index)
        return (
            None
            if places is None or (places >= 0).all()
            else self._once(("stored", id(places)), np.greater_equal, places, 0)
        )

    def ranks(self, labels: Labels, index: Index) -> Array:
        """For each label of the domain, how many of the sorted `labels` are less."""
        return self._once(("ranks", labels, id(self.domain(index))), np.searchsorted, labels.values, self.domain(index))

    def read(self, table: Table, name: Hashable, indices: Sequence[Index]) -> Data:
        labelled = [index for index in indices if index.labels]
        places = [self.places(table.labels(dim), index) for dim, index in zip(table.dims(name), labelled, strict=True)]
        return self._once((table, name, *map(id, places)), _laid_out, self._inputs[table, name], places)

    def looked_up(self, value: SqlValue, entries: Array) -> Array:
        """`entries`, which has an item for each entry of a lookup, laid out along its indices."""
        labels, labelled = value.lookup.labels, [index.root for index in value.indices if index.labels]
        places = [self.places(own, index) for own, index in zip(labels, labelled, strict=True)]
        array = entries.reshape([len(own.values) for own in labels])
        for axis, own in reversed(list(enumerate(places))):
            if own is not None:
                padded = array if array.shape[axis] else np.insert(array, 0, 0, axis)
                array = padded.take(own.clip(0), axis)
        return array

    def lookup(self, value: SqlValue) -> tuple[Array, Array]:
        """A lookup as numbers for the kernels, and where it is NULL."""
        entries = value.lookup.entries
        if value.dtype.kind not in "biufMm" or value.lookup.has_nan:
            raise Declined("a formula that reads a function of labels which gives NaN, or gives no number or time")
        nulls = entries.is_null().to_numpy(zero_copy_only=False)
        numbers = np.zeros(len(entries), value.dtype)
        numbers[~nulls] = entries.drop_null().to_numpy(zero_copy_only=False)
        numbers = _nanoseconds(numbers) if value.dtype.kind in "Mm" else numbers
        return self._shared(self.looked_up(value, numbers)), self._shared(self.looked_up(value, nulls))

    def _shared(self, array: Array) -> Array:
        return self._once((array.dtype, array.shape, array.tobytes()), np.ascontiguousarray, array)


def _nanoseconds(times: Array) -> Array:
    if times.dtype.kind not in "Mm":
        raise Declined("text labels in a formula")
    unit = nanoseconds_in(np.datetime_data(times.dtype)[0])
    if np.abs(times.view(np.int64)).max(initial=0) >= 2**62 // unit:
        raise Declined("times so far from 1970 that their differences may overflow")
    return times.view(np.int64) * unit


def _places(labels: Labels, domain: Array) -> Array | None:
    if np.array_equal(labels.values, domain):
        return None
    places = np.full((len(domain), labels.repeats), -1)
    places[np.searchsorted(domain, labels.values), labels.repeat] = np.arange(len(labels.values))
    return places if labels.repeats > 1 else places[:, 0]


def _laid_out(array: AnyArray, places: Sequence[Array | None]) -> Data:
    shape = tuple(
        n for size, own in zip(array.shape, places, strict=True) for n in ((size,) if own is None else own.shape)
    )
    if array.size == 0:
        return np.zeros(shape, array.dtype)
    data: Data = array
    for axis, own in reversed(list(enumerate(places))):
        data = data if own is None else Taken(data, axis, own.clip(0))
    return data
