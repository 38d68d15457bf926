"""The arrays behind a relation's indices: their labels, and the tables' variables laid out along them."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..stages import Taken
from .values import Declined, Index, Labels, Table, Value, nanoseconds_in

Array = Any


@dataclass(frozen=True)
class Traits:
    """What a variable's values allow. The host rounds each product, which shows only if one can overflow."""

    nulls: bool = False
    infinite: bool = False
    huge: bool = False


def _block_traits(block: Array) -> Array:
    low, high = block.min(initial=0), block.max(initial=0)
    nulls = infinite = False
    if not np.isfinite(low) or not np.isfinite(high):
        finite = np.isfinite(block)
        nulls, infinite = np.isnan(block).any(), np.isinf(block).any()
        low, high = block.min(initial=0, where=finite), block.max(initial=0, where=finite)
    huge = max(-low, high) > (1e9 if block.dtype.itemsize == 4 else 1e50)
    return np.full((1,) * block.ndim, nulls + 2 * infinite + 4 * huge)


def traits(data: Array) -> Traits:
    if data.dtype.kind != "f":
        return Traits()
    per_block = (
        _block_traits(data)
        if isinstance(data, np.ndarray)
        else data.map_blocks(_block_traits, chunks=(1,) * data.ndim, dtype=int)
    )
    bits = int(np.bitwise_or.reduce(np.asarray(per_block), axis=None))
    return Traits(bool(bits & 1), bool(bits & 2), bool(bits & 4))


def reads_in(values: Sequence[Value]) -> Iterator[tuple[Table, Hashable]]:
    for value in values:
        yield from [value.detail] if value.op == "read" else reads_in(value.args)


class Arrays:
    """Equal requests give the same object, so that equal folds are equal in the IR and run once."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}
        self._domains: list[Array] = []

    def _once(self, key: Hashable, make: Any, *args: Any) -> Any:
        if key not in self._made:
            self._made[key] = make(*args)
        return self._made[key]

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
        """Where each (label, repeat) is stored, or −1; None if that is just 0, 1, 2…"""
        return self._once((labels, id(self.domain(index))), _places, labels, self.domain(index))

    def stored(self, labels: Labels, index: Index) -> Array | None:
        places = self.places(labels, index)
        return (
            None
            if places is None or (places >= 0).all()
            else self._once(("stored", id(places)), np.greater_equal, places, 0)
        )

    def read(self, table: Table, name: Hashable, indices: Sequence[Index]) -> Array:
        variable = table.dataset.variables[name]
        labelled = [index for index in indices if index.labels]
        places = [self.places(table.labels(dim), index) for dim, index in zip(variable.dims, labelled, strict=True)]
        return self._once((table, name, *map(id, places)), _laid_out, variable, places)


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


def _laid_out(variable: Any, places: Sequence[Array | None]) -> Array:
    data = variable.data
    shape = tuple(
        n for size, own in zip(data.shape, places, strict=True) for n in ((size,) if own is None else own.shape)
    )
    if data.size == 0:
        return np.zeros(shape, data.dtype)
    for axis, own in reversed(list(enumerate(places))):
        data = data if own is None else Taken(data, axis, own.clip(0))
    return data
