"""Axes, and the shapes of arrays along them."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from ..arrays import Array


class Axis(NamedTuple):
    name: Hashable
    role: str  # "source", its twin "target", "shared", "group", "rank", or "inner" with a nesting depth
    size: int

    def __str__(self) -> str:
        return f"{self.name}′" if self.role == "target" else str(self.name)


Chunks: TypeAlias = Mapping[Axis, Sequence[int]]


def shape_of(axes: Iterable[Axis]) -> tuple[int, ...]:
    return tuple(axis.size for axis in axes)


def size_of(axes: Iterable[Axis]) -> int:
    return math.prod(shape_of(axes))


def aligned(array: Array, dims: tuple[Axis, ...], axes: tuple[Axis, ...]) -> Array:
    """A view of an array along `dims` that broadcasts against `axes`."""
    order = sorted(range(len(dims)), key=lambda i: axes.index(dims[i]))
    index: list[slice | None] = [slice(None) if axis in dims else None for axis in axes]
    return array.transpose(order)[(*index, ...)]
