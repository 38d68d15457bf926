"""Names to arrays, and dimensions to axes whose labels agree."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr
from dask.base import is_dask_collection

from ..arrays import empty_chunk
from ..formula.operands import refuse_quantity
from ..ir import Axis, Expr
from ..run.recent import Sealed
from .held import held_by
from .signs import in_true_type
from .times import wall_clock

Labelled = xr.Dataset | xr.DataArray
_LONE = Axis("(one target)", "shared", 1)


@dataclass(frozen=True, eq=False)
class Wanted:
    """A variable whose gradient the user asks for."""

    key: Hashable  # as given in `wrt`
    name: Hashable
    is_in_onto: bool
    array: xr.DataArray

    def is_held_by(self, given: xr.DataArray) -> bool:
        """Whether an operand is this very variable, as `ds.w` is, and not something computed from it."""
        is_same_data = held_by(given.variable) is held_by(self.array.variable)
        return given is self.array or (is_same_data and given.name == self.name and given.dims == self.array.dims)


@dataclass(frozen=True, eq=False)
class Read:
    """A variable as one side of the fold reads it."""

    array: xr.DataArray
    axes: tuple[Axis, ...]
    side: str
    title: str
    is_coordinate: bool
    is_position: bool = False
    wanted: Wanted | None = None

    @functools.cached_property
    def chunks(self) -> tuple[tuple[int, ...], ...] | None:
        # Asking xarray for the chunks of an array in memory is much slower than this test.
        return self.array.chunks if is_dask_collection(self.array.variable) else None


def variables_of(obj: Labelled | None) -> Mapping[Hashable, xr.Variable]:
    """All of a Dataset's variables, or a DataArray's coordinates."""
    return {} if obj is None else obj.variables if isinstance(obj, xr.Dataset) else obj.coords.variables


def names_in(obj: Labelled) -> list[Hashable]:
    own = list(obj.data_vars) if isinstance(obj, xr.Dataset) else [obj.name] if obj.name is not None else []
    return list(dict.fromkeys([*own, *obj.coords, *obj.dims]))


def look_up(obj: Labelled, name: Hashable) -> xr.DataArray | None:
    if isinstance(obj, xr.DataArray) and name == obj.name and name not in obj.coords and name not in obj.dims:
        return obj
    if name in obj.dims or name in variables_of(obj):
        return obj[name]
    if isinstance(name, str) and "." in name:
        base, field = name.rsplit(".", 1)
        if (times := look_up(obj, base)) is not None:
            if times.dtype == object and not times.size:  # Likely an empty selection of cftime dates.
                times = xr.DataArray(np.empty(times.shape, "M8[s]"), times.coords, times.dims, times.name)
            found = getattr(getattr(wall_clock(times), "dt", None), field, None)
            if not isinstance(found, xr.DataArray):
                raise KeyError(f"{name!r}: {base!r}, of type {times.dtype}, has no time field {field!r}")
            return found
    return None


def _field_hint(obj: Labelled, name: Hashable) -> str:
    """For a field, such as "month", that is given without its times."""
    for dim in obj.dims if isinstance(name, str) and "." not in name else ():
        with contextlib.suppress(KeyError):
            if look_up(obj, field := f"{dim}.{name}") is not None:
                return f". For a field of the times, write {field!r}."
    return ""


def _name_in_onto(onto: Labelled, name: Hashable) -> Hashable:
    """`dayofyear` stands for `time.dayofyear`, unless `onto` has times of its own to take it from."""
    if not isinstance(name, str) or "." not in name or name in names_in(onto):
        return name
    base, field = name.rsplit(".", 1)
    if (times := look_up(onto, base)) is None:
        return field
    return field if field in names_in(onto) and not (times.ndim and hasattr(wall_clock(times), "dt")) else name


def _check_no_units(array: object, title: str) -> None:
    data = held_by(array.variable) if isinstance(array, xr.DataArray) else array
    refuse_quantity(data, title)
    refuse_quantity(empty_chunk(data), title)


def as_onto(onto: object) -> Labelled | None:
    if onto is None or isinstance(onto, Labelled):
        return onto
    if not isinstance(onto, Mapping):
        raise TypeError(f"onto must be a Dataset, a DataArray or a dict of 1-D labels; found {type(onto).__name__}")
    coords: dict[Hashable, xr.Variable] = {}
    for name, labels in onto.items():
        _check_no_units(labels, f"onto[{name!r}]")
        if isinstance(labels, tuple) and any(map(np.ndim, labels)):
            raise ValueError(f"onto[{name!r}] must be 1-D labels. For points, pass onto=xr.Dataset(coords=...).")
        if np.ndim(labels) != 1:
            raise ValueError(f"onto[{name!r}] must be 1-D labels; found {np.ndim(labels)} dimensions")
        if isinstance(labels, xr.DataArray):
            coords = {dim: labels[dim].variable for dim in labels.dims if dim in labels.coords} | coords
        listed = list(labels) if isinstance(labels, tuple) else labels
        coords[name] = labels.variable if isinstance(labels, xr.DataArray) else xr.IndexVariable(name, listed)
    return xr.Dataset(coords=coords)


def _flat_labels(labels: xr.Variable) -> pd.Index:
    return labels.to_index() if labels.ndim == 1 else pd.Index(labels.to_numpy().ravel())


def _check_labels(name: Hashable, first: Read, second: Read) -> None:
    """The coordinate `name`, which at least one of the two has an index on, is the same in both."""
    index, other_index = (read.array.xindexes.get(name) for read in (first, second))
    if index is other_index:
        return
    own, other = (read.array.coords.variables[name] for read in (first, second))
    a, b = _flat_labels(own), _flat_labels(other if other.dims == own.dims else other.transpose(*own.dims))
    if a.equals(b):
        return
    kind = "dimension" if name in own.dims else "coordinate"
    message = f"the labels of {kind} {name!r} differ between {first.title} and {second.title}"
    if a.dtype.kind == b.dtype.kind == "f" and np.allclose(
        a, b, rtol=1e-6, atol=1e-7 * np.abs(a).max(), equal_nan=True
    ):
        if index is None or other_index is None:
            return  # xarray also lets the index stand for both.
        raise ValueError(
            f"{message}, but only by rounding ({a.dtype} against {b.dtype}). "
            f"If they are the same, copy them over with .assign_coords({{{name!r}: ...}})."
        )
    if a.isin(b).all() and b.isin(a).all():
        raise ValueError(f"{message}, in order. Reorder one with .sel or .reindex_like.")
    raise ValueError(f"{message}. Align them first, with xr.align, .sel or .interp.")


def _with_lone_axis(array: xr.DataArray) -> xr.DataArray:
    if type(data := held_by(array.variable)) is not Sealed:
        return array.expand_dims([_LONE.name])
    reshaped = replace(data, shape=(1, *data.shape))  # xarray would index it, and the call could not be kept.
    return xr.DataArray(reshaped, array.coords, (_LONE.name, *array.dims), array.name, array.attrs)


class Scope:
    """What one call can see. It checks that all that is read agrees in lengths and labels."""

    def __init__(self, obj: Labelled, over: tuple[Hashable, ...], onto: Labelled | None, is_lone: bool = False) -> None:
        self.obj, self.over, self.onto = obj, over, onto
        self._is_lone = is_lone  # The target is a scalar, and what it reads gets an axis of length 1.
        self.onto_was_read = False
        self.wanted: tuple[Wanted, ...] = ()
        self.hazards: list[tuple[str, Expr, str]] = []  # (side, cells that must not take part, message)
        self._recordings: list[list[Read]] = []
        self._inner: dict[Hashable, str] = {}
        self.inner_count = 0
        self._arrays: dict[tuple[int, Hashable], xr.DataArray | None] = {}
        self._found: dict[tuple[object, ...], Read] = {}
        self._sized: dict[tuple[Hashable, str], Read] = {}
        self._indexed: dict[tuple[Hashable, frozenset[Axis]], Read] = {}
        self._not_indexed: dict[tuple[Hashable, frozenset[Axis]], list[Read]] = {}

    def home(self, side: str) -> Labelled:
        return self.onto if side == "target" and self.onto is not None else self.obj

    def home_title(self, side: str) -> str:
        return "onto" if side == "target" and self.onto is not None else f"the {type(self.obj).__name__}"

    def look_up(self, name: Hashable, side: str) -> xr.DataArray | None:
        key = id(self.home(side)), name
        if key not in self._arrays:
            self._arrays[key] = look_up(self.home(side), name)
        return self._arrays[key]

    def namesake(self, name: Hashable | xr.DataArray, side: str) -> xr.DataArray | None:
        """The side's DataArray, if `name` is both its own name and that of a dimension without labels."""
        home = self.home(side)
        if isinstance(name, xr.DataArray) or not isinstance(home, xr.DataArray):
            return None
        return home if name == home.name and name in home.dims and name not in home.coords else None

    def check_unambiguous(self, name: Hashable | xr.DataArray, side: str) -> None:
        if self.namesake(name, side) is not None:
            raise ValueError(
                f"{name!r} names both the values of {self.home_title(side)} and one of its dimensions. "
                "Give the DataArray another name with .rename."
            )

    @contextlib.contextmanager
    def recording(self) -> Iterator[list[Read]]:
        """Yields a list that collects, in order, what is read within the block. Recordings may nest."""
        reads: list[Read] = []
        outer, self._recordings = self._recordings, [*self._recordings, reads]
        try:
            yield reads
        finally:
            self._recordings = outer

    def record(self, read: Read) -> Read:
        for reads in self._recordings:
            reads.append(read)
        return read

    def read(self, name: Hashable | xr.DataArray, side: str) -> Read:
        return self.record(self.peek(name, side))

    def peek(self, name: Hashable | xr.DataArray, side: str) -> Read:
        """What `read` gives, without counting it as read."""
        given = isinstance(name, xr.DataArray)
        key = (side, given, id(name) if given else name, *self._inner.items())
        if key not in self._found:
            read = self._find(name, side)
            if self._is_lone and side == "target":
                read = replace(read, array=_with_lone_axis(read.array), axes=(_LONE, *read.axes))
            self._found[key] = self._register(read)
        return self._found[key]

    def positions(self, dim: Hashable, side: str) -> Read:
        """A dimension, to be read as 0, 1, 2… whatever its labels are."""
        along = self.read(dim, side)
        if along.array.dims != (dim,):
            raise ValueError(f"{dim!r} is not a dimension of {self.home_title(side)}")
        return Read(along.array, along.axes, side, along.title, True, True)

    def labelled(self, frame: xr.DataArray, side: str, title: str) -> tuple[Axis, ...]:
        """Read the dimensions and labels of `frame` on one side. Gives their axes."""
        return self.record(self._register(Read(frame, self._axes(frame, side, title), side, title, False))).axes

    def wanted_as(self, name: Hashable | xr.DataArray, side: str) -> Wanted | None:
        if isinstance(name, xr.DataArray):
            return next((each for each in self.wanted if each.is_held_by(name)), None)
        is_in_onto = side == "target" and self.onto is not None
        return next((each for each in self.wanted if (each.name, each.is_in_onto) == (name, is_in_onto)), None)

    def on_axes(self, array: xr.DataArray, axes: tuple[Axis, ...], title: str, wanted: Wanted | None) -> Read:
        """Read values along `axes`, of either side, whose labels have been read already."""
        _check_no_units(array, title)
        self.onto_was_read = True
        bare = in_true_type(array.drop_vars(list(array.coords)) if array.coords else array)
        return self.record(Read(bare, axes, "pair", title, False, wanted=wanted))

    def _find(self, name: Hashable | xr.DataArray, side: str) -> Read:
        if isinstance(name, xr.DataArray):
            title = "an unnamed DataArray" if name.name is None else f"the DataArray {name.name!r}"
            _check_no_units(name, title)
            # Lazy values stay lazy, even if they have the name of one of their coordinates.
            is_coordinate = name.name in name.coords and (
                name is not self.obj or name.chunks == name.coords.variables[name.name].chunks
            )
            axes = self._axes(name, side, title)
            return Read(in_true_type(name), axes, side, title, is_coordinate, wanted=self.wanted_as(name, side))
        home = self.home(side)
        if side == "target" and self.onto is not None:
            self.onto_was_read, name = True, _name_in_onto(home, name)
        if (array := self.look_up(name, side)) is None:
            raise KeyError(
                f"{name!r} is not in {self.home_title(side)}, which has {names_in(home)}{_field_hint(home, name)}"
            )
        base = name.rsplit(".", 1)[0] if isinstance(name, str) and name != array.name else name
        is_position = base in home.dims and base not in home.coords
        title = f"{name!r} in {self.home_title(side)}"
        _check_no_units(array, title)
        axes, is_coordinate = self._axes(array, side, title), base in home.coords or is_position
        return Read(in_true_type(array), axes, side, title, is_coordinate, is_position, self.wanted_as(name, side))

    def _axes(self, array: xr.DataArray, side: str, title: str) -> tuple[Axis, ...]:
        if len(set(array.dims)) != array.ndim:
            raise ValueError(f"{title} has a dimension twice, {array.dims}; rename one")
        return tuple(
            Axis(dim, self._inner.get(dim) or (side if dim in self.over else "shared"), size)
            for dim, size in array.sizes.items()
        )

    def _register(self, read: Read) -> Read:
        for dim, role, size in read.axes:
            first = self._sized.setdefault((dim, role), read)
            if first.array.sizes[dim] != size:
                raise ValueError(
                    f"dimension {dim!r} has length {first.array.sizes[dim]} in {first.title} and {size} in {read.title}"
                )
        self._match_labels(read)
        return read

    def _match_labels(self, read: Read) -> None:
        """Wherever a coordinate has an index, every read along the same axes must agree with it."""
        indexes = read.array.xindexes
        for name, labels in read.array.coords.variables.items():
            if not labels.dims or (read.is_position and name in read.array.dims):
                continue
            key = name, frozenset(axis for axis in read.axes if axis.name in labels.dims)
            if key in self._indexed:
                _check_labels(name, self._indexed[key], read)
            elif name in indexes:
                self._indexed[key] = read
                for earlier in self._not_indexed.pop(key, []):
                    _check_labels(name, earlier, read)
            else:
                self._not_indexed.setdefault(key, []).append(read)

    @contextlib.contextmanager
    def inner(self, dims: tuple[Hashable, ...], may_be_in_over: bool = False) -> Iterator[str]:
        """Within this, `dims` belong to an inner fold. Yields the role of their axes."""
        for dim in dims:
            if dim in self.over and not may_be_in_over:
                raise ValueError(f"{dim!r} is in over, so it cannot also be a feature or an inner fold's dimension")
        outer = self._inner
        self.inner_count += 1
        role = f"inner{self.inner_count}"
        self._inner = outer | dict.fromkeys(dims, role)
        yield role
        self._inner = outer

    def source_axes(self) -> tuple[Axis, ...]:
        axes = []
        for dim in self.over:
            read = self._sized.get((dim, "source"))
            sizes = self.obj.sizes if read is None else read.array.sizes
            if dim not in sizes:
                raise ValueError(f"over names {dim!r}, which is not a dimension; there are {list(self.obj.dims)}")
            axes.append(Axis(dim, "source", sizes[dim]))
        return tuple(axes)
