"""Functions of labels, which the host evaluates once for each label. So they keep its meaning, whatever they are."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from datafusion import Expr

from .. import ir
from ..arrays import Array, DType
from . import host, wire
from .alignment import Alignment
from .declined import Declined
from .host import RawExpr
from .tables import Labels
from .values import Index, Lookup, Relation, SqlValue, roots

MAX_ENTRIES = 2**22  # of one lookup
_FEW_ENTRIES = 2**14  # These cost less than planning does.
_OPERATORS = {
    "Alias", "Between", "BinaryExpr", "Case", "Cast", "InList", "IsFalse", "IsNotFalse", "IsNotNull", "IsNotTrue",
    "IsNotUnknown", "IsNull", "IsTrue", "IsUnknown", "Like", "Negative", "Not", "ScalarFunction", "SimilarTo",
    "TryCast",
}  # fmt: skip


def is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or kind in (pa.bool_(), pa.float32(), pa.float64())


def dtype_of(kind: pa.DataType) -> DType:
    """The type that formulas know a column by. They cannot compute with `object`."""
    if pa.types.is_timestamp(kind) and kind.tz is None:
        return np.dtype(f"M8[{kind.unit}]")
    if pa.types.is_duration(kind):
        return np.dtype(f"m8[{kind.unit}]")
    return np.dtype(kind.to_pandas_dtype() if is_numeric(kind) else object)


def lookup(indices: Sequence[Index], labels: Sequence[Labels], entries: pa.Array) -> SqlValue:
    if pa.types.is_string_view(entries.type):  # Arrow has few kernels for these.
        entries = entries.cast(pa.large_string())
    return SqlValue("lookup", (), dtype_of(entries.type), tuple(indices), Lookup(tuple(labels), entries))


def count_of(indices: Sequence[Index]) -> int:
    """The number of tuples of `indices`."""
    return math.prod(map(Alignment({}).size, roots(indices)))


def is_small(indices: Sequence[Index], relation: Relation) -> bool:
    """Whether an entry for each tuple of `indices` costs much less than the host would spend on the rows."""
    return count_of(indices) <= min(MAX_ENTRIES, max(_FEW_ENTRIES, count_of(relation.indices) // 4))


def evaluated(e: RawExpr, relation: Relation, stored: bool = False) -> SqlValue | None:
    """`e` as a lookup, or None unless it reads labels alone. With `stored`, it may read small columns too."""
    leaves = _leaves(e, relation, stored)
    if not leaves or any(len(leaf.free) < len(leaf.indices) for leaf in leaves):
        return None
    indices = roots(index for leaf in leaves for index in leaf.free)
    if not is_small(indices, relation):
        return None
    if e.variant_name() == "Column" and leaves[0].op != "label" and leaves[0].spelling is None:
        return _listed(leaves[0])
    if not all(index.labels for index in indices):
        return None
    alignment = Alignment({})
    labels = [Labels(alignment.domain(index), "a table") for index in indices]
    return lookup(indices, labels, _computed(e, relation, indices, alignment))


def of_column(value: SqlValue, relation: Relation) -> SqlValue | None:
    """A small stored column as a lookup."""
    is_stored = value.op in ("read", "only_key", "lookup") and len(value.free) == len(value.indices)
    return _listed(value) if is_stored and is_small(value.free, relation) else None


def _parts(e: RawExpr) -> Iterator[RawExpr]:
    yield e
    if e.variant_name() in _OPERATORS:
        for operand in e.rex_call_operands():
            yield from _parts(operand)


def columns_in(e: RawExpr) -> list[tuple[str | None, str]]:
    columns = (part.to_variant() for part in _parts(e) if part.variant_name() == "Column")
    return list(dict.fromkeys((column.relation(), column.name()) for column in columns))


def _leaves(e: RawExpr, relation: Relation, stored: bool) -> list[SqlValue] | None:
    """The labels, lookups and stored columns that `e` is a function of. None if it depends on anything else."""
    for part in _parts(e):
        kind = part.variant_name()
        # The built-in functions that are volatile, random and uuid, take no argument.
        if kind not in (*_OPERATORS, "Column", "Literal") or (
            kind == "ScalarFunction" and not part.rex_call_operands()
        ):
            return None
    leaves = []
    for column in columns_in(e):
        value = relation.column(*column)
        if value.op in ("label", "lookup") or (stored and value.op in ("read", "only_key")):
            leaves.append(value)
        elif value.spelling is not None and (inner := _leaves(*value.spelling, stored)):
            leaves += inner
        else:
            return None
    return leaves


def _listed(value: SqlValue) -> SqlValue:
    if value.op == "lookup":
        return value
    table, name = value.read
    labels = [table.labels(dim) for dim in table.dims(name)]
    try:
        entries = pa.array(table.key_values(name).ravel(), from_pandas=True)
    except pa.ArrowException as error:
        raise Declined(f"the values of {name!r} are no column: {error}") from error
    return lookup(value.indices, labels, entries)


def entry_numbers(value: SqlValue, indices: Sequence[Index], alignment: Alignment) -> Array:
    """Which entry of a lookup each tuple of `indices` has, as an array that broadcasts against them."""
    numbers = alignment.looked_up(value, np.arange(len(value.lookup.entries)))
    axes = {index: ir.Axis(number, "shared", 0) for number, index in enumerate(indices)}
    return ir.aligned(numbers, tuple(axes[index] for index in value.free), tuple(axes.values()))


def _entries(value: SqlValue, indices: Sequence[Index], alignment: Alignment) -> pa.Array:
    """The value at each tuple of `indices`."""
    if value.op == "label":
        domain = alignment.domain(value.free[0])
        own = domain.astype(value.dtype) if value.dtype.kind not in "OU" else domain
        value = lookup(value.indices, [Labels(domain, "a table")], pa.array(own))
    elif value.spelling is not None:
        return _computed(*value.spelling, indices, alignment)
    value = _listed(value)
    shape = [alignment.size(index) for index in indices]
    if not len(value.lookup.entries):
        return pa.nulls(math.prod(shape), value.lookup.entries.type)
    return value.lookup.entries.take(np.broadcast_to(entry_numbers(value, indices, alignment), shape).ravel())


def _computed(e: RawExpr, relation: Relation, indices: Sequence[Index], alignment: Alignment) -> pa.Array:
    columns = columns_in(e)
    arrays = {f"c{n}": _entries(relation.column(*column), indices, alignment) for n, column in enumerate(columns)}
    if e.variant_name() == "Column":
        return arrays["c0"]
    for part in _parts(e):
        if part.variant_name() == "ScalarFunction":
            wire.check_plain_call(part)
    context = host.serial_context()
    with host.may_refuse():
        named = [
            wire.qualified(number, table.split(".") if table else (), name, context)
            for number, (table, name) in zip(arrays, columns, strict=True)
        ]
    batch = pa.record_batch(arrays)
    return host.only_column(lambda: context.read_batch(batch).select(*named).select(Expr(e)))
