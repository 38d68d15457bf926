"""A table's rows, as a relation."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
from datafusion import expr as nodes

from ..ir import BOOL
from . import pruning, scalars
from .conditions import masks_of
from .declined import Declined
from .host import RawExpr
from .tables import Table
from .values import Column, Index, Relation, SqlValue


def _rows_of(table: Table, name: str) -> tuple[Relation, dict[Hashable, Index]]:
    """All rows and columns of a table, and the index of each dimension."""
    indices, stored, columns = {}, [], []
    for dim in table.dataset.dims:
        labels = table.labels(dim)
        indices[dim] = (Index([labels]), *[Index(size=labels.repeats)] * (labels.repeats > 1))
        stored.append(SqlValue("stored", (), BOOL, indices[dim], labels))
        columns.append(Column(name, str(dim), SqlValue("label", (), labels.values.dtype, indices[dim][:1])))
    for key, (dims, _, dtype) in table.layout.items():
        if key in indices:
            continue
        if set(dims) != set(indices):
            raise Declined(f"{key!r} lacks some of its table's dimensions")
        read = SqlValue("read", (), dtype, tuple(index for dim in dims for index in indices[dim]), (table, key))
        is_plain = dtype.kind in "biu" or dtype in ("float32", "float64")
        columns.append(Column(name, str(key), read if is_plain else replace(read, op="only_key")))
    relation = Relation(tuple(index for own in indices.values() for index in own), tuple(stored), tuple(columns))
    return relation, {dim: own[0] for dim, own in indices.items()}


def _pruned_rows(table: Table, name: str, filters: list[RawExpr]) -> Relation:
    """The rows at the labels that `filters` can admit. Chunks play no part, so they cannot change the rounding."""
    relation, indices = _rows_of(table, name)
    kept = {}
    for dim, index in indices.items():
        if (places := pruning.admitted(filters, relation, index)) is not None:
            labels = table.labels(dim)
            kept[dim] = (
                places
                if labels.repeats == 1
                else np.flatnonzero(np.isin(labels.values, np.unique(labels.values)[places]))
            )
    return _rows_of(table.narrowed(kept), name)[0] if kept else relation


def scan(node: nodes.TableScan, table: Table) -> Relation:
    name = node.fqn()[-1]
    if node.fetch() is not None:
        raise Declined(f"a LIMIT on the table {name!r}")
    relation = _pruned_rows(table, name, node.filters())
    masks = masks_of(scalars.value_of(e, relation) for e in node.filters())
    columns = [column for _, wanted in node.projection() for column in relation.columns if column.name == wanted]
    return replace(relation, conditions=relation.conditions + masks, columns=tuple(columns))
