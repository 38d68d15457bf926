"""Relations as arrays. A row is a tuple of indices, and a column is a formula of them."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..ir import BOOL


class Declined(Exception):
    """The plan holds something whose meaning is in doubt, so the host runs it."""


class Labels:
    """A dimension's labels. Repeated ones are told apart by a second index, their `repeat`."""

    def __init__(self, values: Any, dim: Any) -> None:
        kind = values.dtype.kind
        if kind not in "iufMmU" and not (kind == "O" and all(isinstance(label, str) for label in values)):
            raise Declined(f"the labels of {dim!r} have the type {values.dtype}")
        if kind in "fMm" and (np.isnan(values).any() or (kind == "f" and np.signbit(values[values == 0]).any())):
            raise Declined(f"the labels of {dim!r} hold NaN, NaT or −0.0, which join and sort in the host's own way")
        self.values = values
        self.repeat = np.zeros(len(values), np.int64)
        if not np.all(values[:-1] < values[1:]):
            order = np.argsort(values, kind="stable")
            self.repeat[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
        self.repeats = int(self.repeat.max(initial=0)) + 1


class Index:
    """Ranges over the labels of the dimensions that equi-joins have made one; with none, over `size` repeats."""

    def __init__(self, labels: Iterable[Labels] = (), size: int = 0) -> None:
        self.labels, self.size = list(labels), size
        self._same_as: Index | None = None

    @property
    def root(self) -> Index:
        return self if self._same_as is None else self._same_as.root

    def unify(self, other: Index) -> None:
        if (first := self.root) is not (second := other.root):
            first.labels += second.labels
            second._same_as = first


def roots(indices: Iterable[Index]) -> tuple[Index, ...]:
    return tuple({index.root: None for index in indices})


@dataclass(frozen=True, eq=False)
class Value:
    """An operation of the IR on nullable values, or one of these:

    | op | indices | detail | args |
    |---|---|---|---|
    | label | the index | | |
    | read | each dimension's index, and its repeat if it has any | (table, name) | |
    | stored | the same, for one dimension | its `Labels` | |
    | literal | | the value | |
    | aggregate | those folded | `Folding` | the operand, then the conditions |
    | matched | | | a left join's condition, and a value that is NULL where it fails |
    """

    op: str
    args: tuple[Value, ...]
    dtype: np.dtype[Any]
    indices: tuple[Index, ...] = ()
    detail: Any = None

    @functools.cached_property
    def _mentioned(self) -> tuple[Index, ...]:
        inside = [index for arg in self.args for index in arg._mentioned]
        if self.op == "aggregate":  # Folded indices are never unified again.
            folded = roots(self.indices)
            return tuple(index for index in roots(inside) if index not in folded)
        return roots((*self.indices, *inside))

    @property
    def free(self) -> tuple[Index, ...]:
        return roots(self._mentioned) if self._mentioned else ()

    def renamed(self, new: Mapping[Index, Index]) -> Value:
        if not any(index in new for index in self.free):
            return self
        indices = tuple(new.get(index.root, index) for index in self.indices)
        return replace(self, args=tuple(arg.renamed(new) for arg in self.args), indices=indices)

    def has(self, *ops: str) -> bool:
        return self.op in ops or any(arg.has(*ops) for arg in self.args)


@dataclass(frozen=True)
class Folding:
    kind: str  # count, sum, min or max
    over_a_join: bool
    # The size of the result, before later joins add labels. Copies of a subquery must agree on it, to round alike.
    cells: int
    finite: bool = False  # The host starts a grouped extreme from the largest finite number.


def nanoseconds_in(unit: Any) -> int:
    return int(np.timedelta64(1, unit) / np.timedelta64(1, "ns"))


def literal(value: Any, dtype: np.dtype[Any]) -> Value:
    return Value("literal", (), dtype, detail=value)


TRUE = literal(True, BOOL)


@dataclass(frozen=True)
class Column:
    table: str | None
    name: str
    value: Value | Declined  # A column that cannot be translated matters only if something reads it.


@dataclass(frozen=True)
class Relation:
    """The tuples of `indices` that meet `conditions`."""

    indices: tuple[Index, ...]
    conditions: tuple[Value, ...]
    columns: tuple[Column, ...]
    joined: bool = False
    # After a left join: the right side's own indices, and what makes a match. A row with none is there once.
    optional: tuple[tuple[Index, ...], Value] | None = None

    def column(self, table: str | None, name: str) -> Value:
        found = [column for column in self.columns if column.name == name]
        found = [column for column in found if column.table == table] or found
        if len(found) != 1:
            raise Declined(f"the column {name!r} is ambiguous")
        if isinstance(value := found[0].value, Declined):
            raise value
        return value
