"""`by`: each source's group, and the groups' labels."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from .. import ir, reference
from ..formula.bins import Bins
from ..ir import I64, Axis, Chunks, Constant, Expr, Grouping, Variable, call
from . import attributes, bins
from .binder import Binder
from .groupers import bind_grouper
from .keys import Key, check_count, factorizing_bytes, loaded
from .request import GivenKey, Grouped
from .scope import Read, Scope
from .times import wall_clock

_FREQUENCY = re.compile(r"\d*([A-Z]{1,3}(-[A-Z]{3})?|h|min)|\d+[a-z]{1,2}")

_JOINING_ARRAYS = 3  # temporary ones, for each key


@dataclass(frozen=True)
class Groups:
    grouping: Grouping
    labels: dict[Hashable, xr.Variable]
    reads: list[Read]
    keys: Sequence[Key]
    follows_xarray: bool  # in where the groups' dimensions go

    @property
    def mask(self) -> Expr:
        return ir.all_of(key.mask for key in self.keys)

    @property
    def layers(self) -> tuple[Axis, ...]:
        return tuple(axis for key in self.keys for axis in key.layers)

    @property
    def may_be_empty(self) -> bool:
        return len(self.keys) > 1 or self.keys[0].may_be_empty

    @property
    def finding_bytes(self) -> int:
        """At most: the work on one key, or on joining the keys, beside the codes of the others."""
        most = max(key.finding_bytes for key in self.keys)
        if len(self.keys) == 1:
            return most
        coded = [8 * ir.size_of(key.code.axes) for key in self.keys if isinstance(key.code, Variable)]
        is_joined = isinstance(self.grouping.group, Variable)
        joining = 8 * _JOINING_ARRAYS * len(self.keys) * ir.size_of(self.grouping.group.axes) * is_joined
        return sum(coded) + max(most, joining)

    def chunks(self, of_sources: Chunks) -> tuple[int, ...] | None:
        """Chunks of the groups that follow those of the sources, if the first key grows from chunk to chunk."""
        code, count = self.keys[0].code, self.keys[0].labels.size
        if not (isinstance(code, Variable) and code.label and len(code.dims) == 1 and self.grouping.axis.size):
            return None
        (axis,), values = code.dims, code.values
        if axis.role != "source" or len(of_sources.get(axis, ())) < 2:
            return None
        starts = np.cumsum([0, *filter(None, of_sources[axis])])[:-1]
        least = np.minimum.reduceat(np.where(values < 0, count, values), starts)
        most = np.maximum.reduceat(values, starts)
        least, most = least[most >= 0], most[most >= 0]
        if not ((least[1:] >= most[:-1]).all() or (most[1:] <= least[:-1]).all()):
            return None
        edges = np.unique([0, *np.sort(least)[1:], count])
        return tuple((np.diff(edges) * (self.grouping.axis.size // count)).tolist())


def resampling_hint(dim: Hashable, frequency: str) -> str:
    return (
        f"To resample, write by={{{dim!r}: xr.groupers.TimeResampler({frequency!r})}}. "
        f"To pool all years, group by a field, as in by='{dim}.season'."
    )


def _read(scope: Scope, name: str | xr.DataArray) -> Read:
    if isinstance(name, str) and _FREQUENCY.fullmatch(name) and scope.look_up(name, "source") is None:
        for dim in scope.over:
            if (labels := scope.look_up(dim, "source")) is not None and hasattr(wall_clock(labels), "dt"):
                raise KeyError(
                    f"{name!r} is not in {scope.home_title('source')}, and by takes no frequency. "
                    + resampling_hint(dim, name)
                )
    return loaded(scope, name)


def _distinct(scope: Scope, given: str | xr.DataArray) -> Key:
    """A group for each distinct value."""
    read = _read(scope, given)
    name, values = read.array.name, read.array.to_numpy()
    native = object if values.dtype.kind == "T" else values.dtype.newbyteorder("=")
    flat = values.ravel().astype(native, copy=False)
    is_ranked = isinstance(read.array.dtype, pd.CategoricalDtype) and read.array.dtype.ordered
    places, found = pd.factorize(pd.Categorical(flat, dtype=read.array.dtype) if is_ranked else flat, sort=True)
    distinct = np.asarray(found, values.dtype)
    code = Variable(places.reshape(values.shape).astype(I64, copy=False), read.axes, I64, label=True)
    is_apart = any(axis.role != "source" for axis in read.axes)  # A position of those axes may lack a value.
    return Key(
        name,
        xr.Variable((name,), distinct, attributes.of_labels(given, read.array, distinct)),
        code,
        may_be_empty=is_apart,
        finding_bytes=factorizing_bytes(values, len(distinct)),
    )


def _key(binder: Binder, given: GivenKey) -> Key:
    if isinstance(given, Grouped):
        return bind_grouper(binder.scope, given)
    return bins.key(binder, given) if isinstance(given, Bins) else _distinct(binder.scope, given)


def _joint_code(keys: Sequence[Key]) -> Expr:
    """The place among all combinations of the keys' labels, with the last key varying fastest."""
    code, zero = keys[0].code, Constant(0, I64)
    for key in keys[1:]:
        is_outside = call("bitwise_or", call("less", code, zero), call("less", key.code, zero))
        place = call("add", call("multiply", code, ir.parameter(key.labels.size, I64)), key.code)
        code = call("where", is_outside, Constant(-1, I64), place)
    if len(keys) > 1 and all(isinstance(key.code, Variable) and key.code.label for key in keys):
        axes = tuple(dict.fromkeys(axis for variable in ir.variables(code) for axis in variable.dims))
        return Variable(reference.evaluate(code, axes), axes, I64, label=True)
    return code


def bind_groups(binder: Binder, by: tuple[GivenKey, ...]) -> Groups | None:
    if not by:
        return None
    with binder.scope.recording() as reads:
        keys = [_key(binder, given) for given in by]
    labels: dict[Hashable, xr.Variable] = {}
    for key in keys:
        if key.name is None or key.name in labels:
            raise ValueError(f"by needs DataArrays with names of their own; found the name {key.name!r}")
        labels[key.name] = key.labels
    axis = Axis(tuple(labels), "group", math.prod(variable.size for variable in labels.values()))
    check_count(axis.size, f"the keys {list(labels)} of by")
    follows_xarray = all(isinstance(given, Grouped) for given in by)
    return Groups(Grouping(axis, _joint_code(keys)), labels, reads, keys, follows_xarray)
