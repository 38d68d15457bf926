"""`by`: each source's group, and the groups' labels."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from .. import ir
from ..ir import I64, Axis, Grouping, Variable
from . import attributes
from .scope import Read, Scope
from .times import wall_clock

_FREQUENCY = re.compile(r"\d*([A-Z]{1,3}(-[A-Z]{3})?|h|min)|\d+[a-z]{1,2}")


@dataclass(frozen=True)
class Groups:
    grouping: Grouping
    labels: dict[Hashable, xr.Variable]
    reads: list[Read]


def resampling_hint(dim: Hashable, frequency: str) -> str:
    return (
        f"To resample, write obj.resample({{{dim!r}: {frequency!r}}})"
        f".map(lambda part: part.einfold.fold(xf.mean(), over={dim!r})). "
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
    return scope.read(name, "source")


def bind_groups(scope: Scope, by: tuple[str | xr.DataArray, ...]) -> Groups | None:
    if not by:
        return None
    reads = [_read(scope, name) for name in by]
    axes = tuple(dict.fromkeys(axis for read in reads for axis in read.axes))
    code, labels = np.zeros((1,) * len(axes), I64), dict[Hashable, xr.Variable]()
    for given, read in zip(by, reads, strict=True):
        name, values = read.array.name, read.array.to_numpy()
        if name is None or name in labels:
            raise ValueError(f"by needs DataArrays with names of their own; found the name {name!r}")
        if not read.axes or any(axis.role != "source" for axis in read.axes):
            raise ValueError(
                f"by must lie along dimensions of over={list(scope.over)}; {read.title} has {list(read.array.dims)}"
            )
        native = object if values.dtype.kind == "T" else values.dtype.newbyteorder("=")
        flat = values.ravel().astype(native, copy=False)
        is_ranked = isinstance(read.array.dtype, pd.CategoricalDtype) and read.array.dtype.ordered
        places, found = pd.factorize(pd.Categorical(flat, dtype=read.array.dtype) if is_ranked else flat, sort=True)
        places = ir.aligned(places.reshape(values.shape), read.axes, axes)
        code = np.where((code < 0) | (places < 0), -1, code * len(found) + places) if labels else places
        distinct = np.asarray(found, values.dtype)
        labels[name] = xr.Variable((name,), distinct, attributes.of_labels(given, read.array, distinct))
    axis = Axis(tuple(labels), "group", math.prod(variable.size for variable in labels.values()))
    code = np.broadcast_to(code.astype(I64, copy=False), ir.shape_of(axes))
    return Groups(Grouping(axis, Variable(code, axes, I64, label=True)), labels, reads)
