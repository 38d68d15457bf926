"""A fold's arguments as text that is the same for every part of the sources, so that `merge` can compare them.

States in files hold these texts. A change in how a node prints would stop them from merging with new ones.
"""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr
from xarray.groupers import Grouper

from ..bind.request import GivenKey, Grouped, Request
from ..formula.aggregates import AggregateSpec
from ..formula.bins import Bins
from ..formula.nodes import Node
from ..formula.operands import Operand, node_of

_MOST_SHOWN = 6  # A node prints only so many items of an array.


def _number(value: object) -> object:
    """2, 2.0 and np.float32(2) are one number."""
    value = value.item() if isinstance(value, np.generic) and value.dtype.kind not in "mM" else value
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def _items(values: object) -> list[object]:
    listed = pd.Index(values, tupleize_cols=False).tolist()
    return [item if isinstance(item, int | float | str) else str(item) for item in map(_number, listed)]


def _digest(items: list[object]) -> str:
    return "#" + hashlib.sha256(repr(items).encode()).hexdigest()[:12]


class _Speller:
    """Rebuilds nodes with plain leaves. An array that is given in place of a name stands as its name."""

    def __init__(self) -> None:
        self.digests: list[str] = []
        self._nodes: dict[Node, Node] = {}

    def plain(self, part: object) -> object:
        match part:
            case Node():
                assert dataclasses.is_dataclass(part)
                if part not in self._nodes:
                    own = {field.name: self.plain(getattr(part, field.name)) for field in dataclasses.fields(part)}
                    self._nodes[part] = dataclasses.replace(part, **own)
                return self._nodes[part]
            case xr.DataArray():
                return part.name
            case np.ndarray() if part.ndim:
                items = _items(part)
                if len(items) > _MOST_SHOWN or any(isinstance(item, str) and len(item) > 25 for item in items):
                    self.digests.append(_digest(items))
                return np.array(items, object)
            case Mapping():
                return {key: self.plain(item) for key, item in part.items()}
            case _ if type(part) is tuple:
                return tuple(map(self.plain, part))
        return _number(part)


def _of_node(node: Node) -> str:
    speller = _Speller()
    return " ".join([repr(speller.plain(node)), *speller.digests])


def of_aggregate(spec: AggregateSpec, default: Operand | None) -> str:
    value = default if spec.value is None else spec.value
    assert value is not None
    operands = [f"{name}={_of_node(node_of(operand))}" for name, operand in sorted(spec.operands.items())]
    options = [f"{name}={_number(option)!r}" for name, option in sorted(spec.options.items())]
    return f"{spec.declared.name}({', '.join([_of_node(node_of(value)), *operands, *options])})"


def _of_setting(value: object) -> str:
    if isinstance(value, pd.offsets.BaseOffset):
        return repr(value.freqstr)
    if not pd.api.types.is_list_like(value):
        return repr(_number(value))
    items = _items(value)
    return repr(items) if len(items) <= _MOST_SHOWN else f"{items[:_MOST_SHOWN]!r}... {_digest(items)}"


def _of_grouper(grouper: Grouper) -> str:
    names = ["freq", "closed", "label", "origin", "offset", "seasons", "drop_incomplete"]
    names += ["bins", "right", "labels", "include_lowest"]
    given = {name: value for name in names if (value := getattr(grouper, name, None)) is not None}
    return f"{type(grouper).__name__}({', '.join(f'{name}={_of_setting(value)}' for name, value in given.items())})"


def _of_key(key: GivenKey) -> str:
    if isinstance(key, Grouped):
        return f"{{{key.name!r}: {_of_grouper(key.grouper)}}}"
    if isinstance(key, Bins):
        return _of_node(key)
    # "time.month" and the array `time.dt.month` are one key.
    return repr(key.rsplit(".", 1)[-1] if isinstance(key, str) else key.name)


def of_request(request: Request) -> dict[str, str]:
    return {
        "over": repr(sorted(map(str, request.over))),
        "where": "None" if request.where is None else _of_node(node_of(request.where)),
        "by": f"[{', '.join(map(_of_key, request.by))}]",
        "skipna": repr(request.skipna),
    }
