"""A registered Dataset as one query sees it: the labels that its WHERE keeps, and the data at those."""

from __future__ import annotations

import uuid
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..arrays import Array, DType, empty_chunk
from ..bind.held import is_on_disk
from ..tiling.ranges import edges_of
from .declined import Declined
from .host import Partitions

if TYPE_CHECKING:
    from ..arrays import AnyArray

Positions = NDArray[np.intp]
Layout = Mapping[Hashable, tuple[tuple[Hashable, ...], tuple[int, ...], DType]]


class Labels:
    """A dimension's labels.

    Equal labels are told apart by `repeat`, which numbers them from 0. No label occurs more than `repeats` times.
    """

    def __init__(self, values: Array, dim: Hashable) -> None:
        kind = values.dtype.kind
        if kind not in "iufMmU" and not (kind == "O" and all(isinstance(label, str) for label in values)):
            raise Declined(f"the labels of {dim!r} have the type {values.dtype}")
        if kind in "fMm" and (np.isnan(values).any() or (kind == "f" and np.signbit(values[values == 0]).any())):
            raise Declined(f"the labels of {dim!r} hold NaN, NaT or −0.0, which join and sort in the host's own way")
        self.values, self.dim = values, dim
        self.repeat = np.zeros(len(values), np.int64)
        if not np.all(values[:-1] < values[1:]):
            order = np.argsort(values, kind="stable")
            self.repeat[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
        self.repeats = int(self.repeat.max(initial=0)) + 1

    @property
    def cells(self) -> int:
        """How many places they take if each is given room for `repeats`."""
        return int(np.count_nonzero(self.repeat == 0)) * self.repeats


def layout_of(dataset: xr.Dataset) -> Layout:
    """The dimensions, shape and type of each column."""
    variables = {name: dataset.variables[name] for name in (*dataset.dims, *dataset.data_vars) if name in dataset}
    return {name: (variable.dims, variable.shape, variable.dtype) for name, variable in variables.items()}


def indexer(positions: Positions) -> slice | Positions:
    """Ascending positions as a slice if they are one, since a slice copies nothing."""
    if not len(positions):
        return slice(0, 0)
    first, last = int(positions[0]), int(positions[-1])
    return slice(first, last + 1) if last - first + 1 == len(positions) else positions


def _is_plain(data: AnyArray) -> bool:
    is_dask = type(data).__module__.startswith("dask.")
    return isinstance(empty_chunk(data) if is_dask else data, np.ndarray)


@dataclass(eq=False)
class Table:
    """`dataset` is the user's own object, which may change between runs. `layout` is as it was registered."""

    dataset: xr.Dataset
    partitions: Partitions
    layout: Layout
    kept: Mapping[Hashable, Positions] = field(default_factory=dict)
    _labels: dict[Hashable, Labels] = field(default_factory=dict)
    _keys: dict[Hashable, Array] = field(default_factory=dict)
    _narrowed: dict[Hashable, Table] = field(default_factory=dict)

    def check_layout(self) -> None:
        now = layout_of(self.dataset)
        if changed := [name for name, then in self.layout.items() if now.get(name) != then]:
            raise Declined(f"{changed[0]!r} is gone, or has another shape or type than when it was registered")

    def is_current(self) -> bool:
        """Whether all that a plan assumes of this table still holds."""
        now = layout_of(self.dataset)
        return (
            all(now.get(name) == then for name, then in self.layout.items())
            and all(np.array_equal(labels.values, self._label_values(dim)) for dim, labels in self._labels.items())
            and all(np.asarray(self.data(name)).tobytes() == then.tobytes() for name, then in self._keys.items())
            and all(table.is_current() for table in self._narrowed.values())
        )

    def narrowed(self, kept: Mapping[Hashable, Positions]) -> Table:
        """Equal requests give the same object, so that a subquery that the plan repeats gives equal folds."""
        key = tuple((dim, positions.tobytes()) for dim, positions in kept.items())
        return self._narrowed.setdefault(key, Table(self.dataset, self.partitions, self.layout, kept))

    def dims(self, name: Hashable) -> tuple[Hashable, ...]:
        return self.layout[name][0]

    def labels(self, dim: Hashable) -> Labels:
        if dim not in self._labels:
            self._labels[dim] = Labels(self._label_values(dim), dim)
        return self._labels[dim]

    def _label_values(self, dim: Hashable) -> Array:
        return self.dataset.variables[dim].to_numpy()[self.kept.get(dim, slice(None))]

    def data(self, name: Hashable) -> AnyArray:
        """The variable as it is now. Nothing is read: one on disk becomes a dask array of the host's partitions."""
        variable = self.dataset.variables[name]
        on_disk = is_on_disk(variable)
        if self.kept:
            variable = variable.isel({dim: indexer(positions) for dim, positions in self.kept.items()})
        if not variable.size:
            return np.zeros(variable.shape, variable.dtype)
        if on_disk:
            # With no name, dask would hash the data to make one.
            chunks = {dim: self._chunks(dim) for dim in variable.dims}
            variable = variable.chunk(chunks, from_array_kwargs={"name": f"scan-{uuid.uuid4().hex}"})
        if not _is_plain(data := variable.data):
            raise Declined(f"{name!r} is not an array of NumPy, nor a dask array of those")
        return data

    def key_values(self, name: Hashable) -> Array:
        """A copy of a variable whose values shape the plan, as labels do."""
        if name not in self._keys:
            self._keys[name] = np.array(self.data(name))
        return self._keys[name]

    def outline(self, name: Hashable) -> AnyArray:
        """An array with the shape, type and chunks of `data`, to plan with.

        It is `data` itself, unless that would be a copy: then it is zeros that take no memory.
        """
        variable = self.dataset.variables[name]
        is_gathered = not all(isinstance(indexer(positions), slice) for positions in self.kept.values())
        if is_gathered and variable.chunks is None and not is_on_disk(variable):
            shape = [len(self.labels(dim).values) for dim in variable.dims]
            return np.broadcast_to(np.zeros((), variable.dtype), shape)
        return self.data(name)

    def _chunks(self, dim: Hashable) -> tuple[int, ...]:
        lengths = self.partitions.get(dim, (self.dataset.sizes[dim],))
        if dim not in self.kept:
            return lengths
        counts = np.diff(np.searchsorted(self.kept[dim], edges_of(lengths)))
        return tuple(counts[counts > 0].tolist())


Read = tuple[Table, Hashable]  # a variable of a table
