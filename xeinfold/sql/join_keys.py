"""The keys of an equi-join, in a form that is known when the query is planned, so that the join can be a gather."""

from __future__ import annotations

import pyarrow as pa

from . import lookups, scalars
from .alignment import Alignment
from .conditions import label_index
from .declined import Declined
from .host import RawExpr
from .tables import Labels
from .values import Relation, SqlValue


def equated(a: RawExpr, left: Relation, b: RawExpr, right: Relation) -> SqlValue:
    """Whether a key of the left side equals one of the right."""
    x, y = _key(a, left, right), _key(b, right, left)
    is_on_labels = label_index(x) is not None and label_index(y) is not None
    if not is_on_labels and all(key.dtype.kind in "OU" and key.op in ("label", "lookup") for key in (x, y)):
        x, y = _coded(x, y)
    return scalars.compare("=", x, y)


def _key(e: RawExpr, side: Relation, other: Relation) -> SqlValue:
    """A key that reads the stored columns of a small table is listed, as labels are."""
    value = scalars.value_of(e, side)
    if not value.has("read", "only_key"):
        return value
    larger = max(side.indices, other.indices, key=lookups.count_of)
    found = lookups.evaluated(e, Relation(larger, (), side.columns), stored=True)
    return value if found is None or found.lookup.has_nan else found


def _coded(*keys: SqlValue) -> list[SqlValue]:
    """Texts, or other values that kernels cannot read, as integers that are equal where they are."""
    listed = [key if key.op == "lookup" else _as_lookup(key) for key in keys]
    columns = [key.lookup.entries for key in listed]
    if any(key.op == "label" for key in keys):
        columns = [column.cast(pa.large_string()) for column in columns]
    try:
        codes = pa.concat_arrays(columns).dictionary_encode().indices.cast(pa.int64())
    except pa.ArrowException as error:
        raise Declined(f"a join on keys of the type {columns[0].type}") from error
    parts = codes[: len(columns[0])], codes[len(columns[0]) :]
    return [lookups.lookup(key.indices, key.lookup.labels, part) for key, part in zip(listed, parts, strict=True)]


def _as_lookup(label: SqlValue) -> SqlValue:
    domain = Alignment({}).domain(label.free[0])
    return lookups.lookup(label.indices, [Labels(domain, "a table")], pa.array(domain, pa.large_string()))
