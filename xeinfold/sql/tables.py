"""A registered Dataset as one query sees it: the labels that its WHERE keeps, and the data at those."""

from __future__ import annotations

import uuid
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..tiling.ranges import edges_of
from .host import Partitions
from .values import Declined, Labels

Array = Any  # of NumPy or dask
Positions = NDArray[np.intp]
Layout = Mapping[Hashable, tuple[tuple[Hashable, ...], tuple[int, ...], np.dtype[Any]]]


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


def _is_on_disk(variable: xr.Variable) -> bool:
    """Opened lazily with no dask. Its `data` would load it whole and keep it, and xarray has no public way to ask."""
    return variable.chunks is None and not variable._in_memory


def _is_plain(data: Array) -> bool:
    is_dask = type(data).__module__.startswith("dask.")
    return isinstance(data._meta if is_dask else data, np.ndarray)


@dataclass(eq=False)
class Table:
    """`dataset` is the user's own object, which may change between runs. `layout` is as it was registered."""

    dataset: xr.Dataset
    partitions: Partitions
    layout: Layout
    kept: Mapping[Hashable, Positions] = field(default_factory=dict)
    _labels: dict[Hashable, Labels] = field(default_factory=dict)
    _narrowed: dict[Hashable, Table] = field(default_factory=dict)

    def check_layout(self) -> None:
        now = layout_of(self.dataset)
        if changed := [name for name, then in self.layout.items() if now.get(name) != then]:
            raise Declined(f"{changed[0]!r} is gone, or has another shape or type than when it was registered")

    def is_current(self) -> bool:
        """Whether all that a plan assumes of this table still holds."""
        now = layout_of(self.dataset)
        return all(now.get(name) == then for name, then in self.layout.items()) and all(
            np.array_equal(labels.values, self._label_values(dim)) for dim, labels in self._labels.items()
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

    def _label_values(self, dim: Hashable) -> NDArray[Any]:
        return self.dataset.variables[dim].to_numpy()[self.kept.get(dim, slice(None))]

    def data(self, name: Hashable) -> Array:
        """The variable as it is now. Nothing is read: one on disk becomes a dask array of the host's partitions."""
        variable = self.dataset.variables[name]
        is_on_disk = _is_on_disk(variable)
        if self.kept:
            variable = variable.isel({dim: indexer(positions) for dim, positions in self.kept.items()})
        if not variable.size:
            return np.zeros(variable.shape, variable.dtype)
        if is_on_disk:
            # With no name, dask would hash the data to make one.
            chunks = {dim: self._chunks(dim) for dim in variable.dims}
            variable = variable.chunk(chunks, from_array_kwargs={"name": f"scan-{uuid.uuid4().hex}"})
        if not _is_plain(data := variable.data):
            raise Declined(f"{name!r} is not an array of NumPy, nor a dask array of those")
        return data

    def outline(self, name: Hashable) -> Array:
        """What planning needs of `data`. Where that would be a copy, this is zeros that take no memory."""
        variable = self.dataset.variables[name]
        is_gathered = not all(isinstance(indexer(positions), slice) for positions in self.kept.values())
        if is_gathered and variable.chunks is None and not _is_on_disk(variable):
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
