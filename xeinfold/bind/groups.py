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
from ..ir import I64, Axis, Constant, Expr, Grouping, Variable, call
from . import attributes, bins
from .binder import Binder
from .keys import Key
from .scope import Read, Scope
from .times import wall_clock

_FREQUENCY = re.compile(r"\d*([A-Z]{1,3}(-[A-Z]{3})?|h|min)|\d+[a-z]{1,2}")


@dataclass(frozen=True)
class Groups:
    grouping: Grouping
    labels: dict[Hashable, xr.Variable]
    reads: list[Read]
    mask: Expr
    may_be_empty: bool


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


def _distinct(scope: Scope, given: str | xr.DataArray) -> Key:
    """A group for each distinct value."""
    read = _read(scope, given)
    name, values = read.array.name, read.array.to_numpy()
    if not read.axes or any(axis.role != "source" for axis in read.axes):
        raise ValueError(
            f"by must lie along dimensions of over={list(scope.over)}; {read.title} has {list(read.array.dims)}"
        )
    native = object if values.dtype.kind == "T" else values.dtype.newbyteorder("=")
    flat = values.ravel().astype(native, copy=False)
    is_ranked = isinstance(read.array.dtype, pd.CategoricalDtype) and read.array.dtype.ordered
    places, found = pd.factorize(pd.Categorical(flat, dtype=read.array.dtype) if is_ranked else flat, sort=True)
    distinct = np.asarray(found, values.dtype)
    code = Variable(places.reshape(values.shape).astype(I64, copy=False), read.axes, I64, label=True)
    return Key(name, xr.Variable((name,), distinct, attributes.of_labels(given, read.array, distinct)), code)


def _key(binder: Binder, given: str | xr.DataArray | Bins) -> Key:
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


def bind_groups(binder: Binder, by: tuple[str | xr.DataArray | Bins, ...]) -> Groups | None:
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
    mask, may_be_empty = ir.all_of(key.mask for key in keys), len(keys) > 1 or keys[0].may_be_empty
    return Groups(Grouping(axis, _joint_code(keys)), labels, reads, mask, may_be_empty)
