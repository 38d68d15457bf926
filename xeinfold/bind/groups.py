"""`by`: each source's group, and the groups' labels."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from .. import ir
from ..ir import I64, Axis, Grouping, Variable
from .scope import Read, Scope


@dataclass(frozen=True)
class Groups:
    grouping: Grouping
    labels: dict[Hashable, xr.Variable]
    reads: list[Read]


def bind_groups(scope: Scope, by: tuple[Any, ...]) -> Groups | None:
    if not by:
        return None
    reads = [scope.read(name, "source") for name in by]
    axes = tuple(dict.fromkeys(axis for read in reads for axis in read.axes))
    code, labels = np.zeros((1,) * len(axes), I64), dict[Hashable, xr.Variable]()
    for read in reads:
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
        labels[name] = xr.Variable((name,), np.asarray(found, values.dtype), read.array.attrs)
    axis = Axis(tuple(labels), "group", math.prod(variable.size for variable in labels.values()))
    code = np.broadcast_to(code.astype(I64, copy=False), ir.shape_of(axes))
    return Groups(Grouping(axis, Variable(code, axes, I64, label=True)), labels, reads)
