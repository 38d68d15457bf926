"""Relations as arrays. A row is a tuple of indices, and a column is a formula of them."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from ..arrays import DType
from ..catalog.aggregates import DeclaredAggregate
from ..ir import BOOL
from .declined import Declined
from .host import RawExpr
from .tables import Labels, Read

Number: TypeAlias = bool | int | float
FoldKind: TypeAlias = type[DeclaredAggregate]


class Index:
    """One coordinate of a relation's rows. It ranges over `labels` or, if it has none, over `size` repeats of a label.

    A join on equal labels unifies two indices. From then on `root` stands for both, and has the labels of both.
    """

    def __init__(self, labels: Iterable[Labels] = (), size: int = 0) -> None:
        self.labels, self.size = list(labels), size
        self.name = ""  # as the query calls it
        self._same_as: Index | None = None

    @property
    def root(self) -> Index:
        return self if self._same_as is None else self._same_as.root

    @property
    def shown(self) -> str:
        """What a report calls it. One with no name is a copy that a window made, or numbers repeats."""
        return self.name or (f"{self.labels[0].dim}′" if self.labels else "repeats")

    def unify(self, other: Index) -> None:
        if (first := self.root) is not (second := other.root):
            first.labels += second.labels
            second._same_as = first


def roots(indices: Iterable[Index]) -> tuple[Index, ...]:
    return tuple({index.root: None for index in indices})


@dataclass(frozen=True, eq=False)
class SqlValue:
    """An operation of the IR on nullable values, or one of these:

    | op | indices | detail, and the property that reads it | args |
    |---|---|---|---|
    | label | the index | | |
    | read | each dimension's index, and its repeat if it has any | `read`: the table and the name | |
    | stored | the same, for one dimension | `labels` | |
    | rank | the index | `labels`, sorted: the value is the place of the row's label among them | |
    | null | | | |
    | case | | | a condition, the value where it holds, and the value elsewhere |
    | among | | | a row's operands, and one of them, which is then NULL if any is |
    | operands | | | the arguments and options of an aggregate that has several; NULL if any is |
    | only_key | as for `read`, in a type that formulas cannot read | `read` | |
    | lookup | as for `read` | `lookup` | |
    | in_group | the index of the groups | `labels`, as it first had them | the place of the row's group among those |
    | literal | | `number` | |
    | aggregate | those folded | `folding` | the operand, then the conditions |
    | matched | | | a condition, such as a left join's, and a value that is NULL where it fails |
    | is_null | | | the value to test |
    | same | | | a time, cast to another unit that holds it exactly |
    | interval | | | two literals: the whole length in nanoseconds, and the days in it |
    | same_text | | | two texts to compare, which only a join on labels can do |
    """

    op: str
    args: tuple[SqlValue, ...]
    dtype: DType
    indices: tuple[Index, ...] = ()
    detail: Number | Read | Labels | Folding | Lookup | None = None
    spelling: tuple[RawExpr, Relation] | None = None  # of a computed column, so that the host can evaluate it

    @property
    def number(self) -> Number:
        assert isinstance(self.detail, Number), self.op
        return self.detail

    @property
    def read(self) -> Read:
        assert isinstance(self.detail, tuple), self.op
        return self.detail

    @property
    def labels(self) -> Labels:
        assert isinstance(self.detail, Labels), self.op
        return self.detail

    @property
    def lookup(self) -> Lookup:
        assert isinstance(self.detail, Lookup), self.op
        return self.detail

    @property
    def folding(self) -> Folding:
        assert isinstance(self.detail, Folding), self.op
        return self.detail

    @functools.cached_property
    def _mentioned(self) -> tuple[Index, ...]:
        inside = [index for arg in self.args for index in arg._mentioned]
        if self.op == "aggregate":  # Folded indices are never unified again.
            folded = roots(self.indices)
            return tuple(index for index in roots(inside) if index not in folded)
        return roots((*self.indices, *inside))

    @property
    def free(self) -> tuple[Index, ...]:
        """The indices that the value varies with: those that it mentions and does not fold."""
        return roots(self._mentioned) if self._mentioned else ()

    def renamed(self, new: Mapping[Index, Index]) -> SqlValue:
        if not any(index in new for index in self.free):
            return self
        indices = tuple(new.get(index.root, index) for index in self.indices)
        return replace(self, args=tuple(arg.renamed(new) for arg in self.args), indices=indices, spelling=None)

    def has(self, *ops: str) -> bool:
        return self.op in ops or any(arg.has(*ops) for arg in self.args)


@dataclass(frozen=True, eq=False)
class Lookup:
    """A column that planning knows: an entry for each tuple of `labels`, the last varying fastest."""

    labels: tuple[Labels, ...]
    entries: pa.Array

    @functools.cached_property
    def has_nan(self) -> bool:
        return pa.types.is_floating(self.entries.type) and bool(np.isnan(self.entries.drop_null().to_numpy()).any())

    @functools.cached_property
    def has_negative_zero(self) -> bool:
        numbers = self.entries.drop_null().to_numpy()
        return bool(np.signbit(numbers[numbers == 0]).any())


@dataclass(frozen=True)
class Folding:
    """What an aggregate does."""

    kind: FoldKind
    # The size of the result, before later joins add labels. It decides whether the fold is fused into its reader, and
    # so how it rounds, which must be the same for every copy of a subquery in the plan.
    result_size: int
    finite: bool = False  # The host starts a grouped extreme from the largest finite number.
    framed: bool = False  # It runs over a window's frame, so neighbouring rows share their work.


def reads_in(values: Sequence[SqlValue]) -> Iterator[Read]:
    for value in values:
        yield from [value.read] if value.op == "read" else reads_in(value.args)


def nanoseconds_in(unit: str) -> int:
    return int(np.array(1, f"m8[{unit}]") / np.timedelta64(1, "ns"))


def literal(value: Number, dtype: DType) -> SqlValue:
    return SqlValue("literal", (), dtype, detail=value)


TRUE = literal(True, BOOL)


@dataclass(frozen=True)
class Column:
    table: str | None
    name: str
    value: SqlValue | Declined  # A column that cannot be translated matters only if something reads it.


@dataclass(frozen=True)
class Relation:
    """The tuples of `indices` that meet `conditions`."""

    indices: tuple[Index, ...]
    conditions: tuple[SqlValue, ...]
    columns: tuple[Column, ...]
    joined: bool = False
    # After a left join: the right side's own indices, and what makes a match. A row with none is there once.
    optional: tuple[tuple[Index, ...], SqlValue] | None = None

    def column(self, table: str | None, name: str) -> SqlValue:
        found = [column for column in self.columns if column.name == name]
        found = [column for column in found if column.table == table] or found
        if len(found) != 1:
            raise Declined(f"the column {name!r} is ambiguous")
        if isinstance(value := found[0].value, Declined):
            raise value
        return value
