"""Translating an optimized plan into a `Relation`, one node at a time.

A scan gives arrays, a join on equal labels unifies two indices, a filter gives a mask, and GROUP BY gives folds.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace

import numpy as np
from datafusion import LogicalPlan
from datafusion import expr as nodes

from ..arrays import DType
from ..catalog.aggregates import Count, Extreme, Mean, Sum, aggregate_in_sql
from ..ir import BOOL, F64, I64
from . import host, pruning, scalars, wire
from .declined import Declined
from .host import RawExpr
from .registry import Registry
from .tables import Table
from .values import TRUE, Column, Folding, FoldKind, Index, Relation, SqlValue, literal, roots

MAX_NODES = 500


def _conjuncts(condition: SqlValue) -> list[SqlValue]:
    return (
        [part for arg in condition.args for part in _conjuncts(arg)] if condition.op == "bitwise_and" else [condition]
    )


def _label_index(value: SqlValue) -> Index | None:
    """The index whose label `value` is, through casts that keep labels apart."""
    while value.op == "same" or (
        value.op == "cast"
        and value.dtype.kind == value.args[0].dtype.kind
        and np.can_cast(value.args[0].dtype, value.dtype)
    ):
        value = value.args[0]
    return value.indices[0].root if value.op == "label" else None


def _masks(conditions: Iterable[SqlValue]) -> tuple[SqlValue, ...]:
    """Unify the indices whose labels must be equal, and return the other conditions."""
    masks = []
    for condition in (part for whole in conditions for part in _conjuncts(whole)):
        first, second = map(_label_index, condition.args) if condition.op in ("equal", "same_text") else (None, None)
        if first is None or second is None:
            masks.append(condition)
        else:
            first.unify(second)
    return tuple(masks)


def _is_null_unless(matches: SqlValue, value: SqlValue) -> bool:
    """Whether `value` is NULL in every row of a left join that has no match."""
    if value.op == "matched" and value.args[0] is matches:
        return True
    passes_null_on = value.op not in ("is_null", "bitwise_and", "bitwise_or", "aggregate")
    return passes_null_on and any(_is_null_unless(matches, arg) for arg in value.args[value.op == "matched" :])


def _given(matches: SqlValue, value: SqlValue) -> SqlValue:
    """`value` as it is in the rows of a left join that have a match."""
    if value.op == "matched" and value.args[0] is matches:
        return value.args[1]
    return replace(value, args=tuple(_given(matches, arg) for arg in value.args)) if value.has("matched") else value


def _after_left_join(
    name: str, x: SqlValue, over: tuple[Index, ...], inside: tuple[SqlValue, ...], relation: Relation, grouped: bool
) -> SqlValue:
    assert relation.optional is not None
    own, matches = relation.optional
    match = tuple(_conjuncts(matches))
    if _is_null_unless(matches, x):
        return _aggregate(name, _given(matches, x), over + own, inside + match, True, grouped)
    kind = aggregate_in_sql(name)
    # Sums and counts can make up for a row that is there several times, and extremes need not. The others cannot.
    needs_copies = kind not in (None, Sum, Count) and not (kind and issubclass(kind, Extreme))
    if set(x.free) & set(own) or needs_copies or (kind is Count and not grouped):
        raise Declined("after a left join, an aggregate that rows with no match count in")
    if kind not in (Sum, Count):
        return _aggregate(name, x, over, inside, True, grouped)
    # A left join gives a row once for each of its matches, or once if it has none.
    copies = SqlValue("maximum", (_aggregate("count", TRUE, own, match, True, grouped=False), literal(1, I64)), I64)
    if kind is Count:
        x = SqlValue("cast", (SqlValue("invert", (SqlValue("is_null", (x,), BOOL),), BOOL),), I64)
    return _aggregate(
        "sum", SqlValue("multiply", (x, scalars.cast(copies, x.dtype.name)), x.dtype), over, inside, True, grouped
    )


def _named(e: RawExpr, compute: Callable[[RawExpr, Relation], SqlValue], relation: Relation) -> Column:
    value: SqlValue | Declined
    try:
        value = compute(e, relation)
    except Declined as reason:
        value = reason
    if e.variant_name() == "Column":
        return Column(e.to_variant().relation(), e.to_variant().name(), value)
    return Column(None, e.to_variant().alias() if e.variant_name() == "Alias" else e.schema_name(), value)


def _unaliased(e: RawExpr) -> RawExpr:
    return _unaliased(e.to_variant().expr()) if e.variant_name() == "Alias" else e


def _aggregate(
    name: str, x: SqlValue, over: tuple[Index, ...], conditions: tuple[SqlValue, ...], joined: bool, grouped: bool
) -> SqlValue:
    free = {index for value in (x, *conditions) for index in value.free}.difference(over)
    result_size = math.prod(max((len(labels.values) for labels in index.labels), default=index.size) for index in free)

    def folded(kind: FoldKind, operand: SqlValue, dtype: DType) -> SqlValue:
        return SqlValue(
            "aggregate",
            (operand, *conditions),
            dtype,
            over,
            Folding(kind, joined, result_size, grouped and issubclass(kind, Extreme)),
        )

    declared = aggregate_in_sql(name)
    if declared is Count:
        return folded(Count, x, I64)
    if declared is None or x.dtype.kind not in "if":
        raise Declined(f"the aggregate {name} of {x.dtype}")
    dtype = declared.sql_type(x.dtype)
    operand = scalars.cast(x, dtype.name)
    if declared is Mean:  # The host divides a sum by a count, and a query often needs those folds anyway.
        count = SqlValue("cast", (folded(Count, x, I64),), F64)
        return SqlValue("divide", (folded(Sum, operand, dtype), count), F64)
    return folded(declared, operand, dtype)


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
        columns.append(Column(name, str(key), read if is_plain else Declined(f"{key!r} has the type {dtype}")))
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


class Translator:
    def __init__(self, registry: Registry) -> None:
        self.registry, self.nodes = registry, 0
        self.tables: dict[str, Table] = {}  # those met so far, by their marks

    def relation(self, plan: LogicalPlan, marked: Table | None = None) -> Relation:
        """`marked` is the table whose mark, the alias that `Registry` gave it, stands above `plan`."""
        self.nodes += 1
        if self.nodes > MAX_NODES:
            raise Declined(f"a plan of more than {MAX_NODES} nodes")
        with host.may_refuse():
            node = plan.to_variant()
        kind = type(node).__name__
        if kind == "TableScan":
            return self.scan(node, marked)
        if kind == "SubqueryAlias" and (table := self._table(node.alias())) is not None:
            marked = table
            self.nodes -= 1  # The limit is on what the user wrote.
        rules: dict[str, Callable[..., Relation]] = {
            "SubqueryAlias": self.alias, "Projection": self.project, "Filter": self.filter,
            "Join": self.join, "Aggregate": self.group, "WindowExpr": self.window,
        }  # fmt: skip
        if kind not in rules:
            raise Declined(f"a plan node of the kind {kind}")
        inputs = [self.relation(child, None if kind == "Join" else marked) for child in plan.inputs()]
        if kind not in ("SubqueryAlias", "Projection", "Aggregate") and any(r.optional for r in inputs):
            raise Declined("a left join that is not grouped at once")
        return rules[kind](node, *inputs)

    def _table(self, alias: str) -> Table | None:
        if alias not in self.tables and (table := self.registry.table(alias)) is not None:
            table.check_layout()
            self.tables[alias] = table
        return self.tables.get(alias)

    def scan(self, node: nodes.TableScan, table: Table | None) -> Relation:
        name = node.fqn()[-1]
        if table is None or node.fetch() is not None:
            raise Declined(f"the table {name!r} is not a Dataset that from_dataset registered")
        relation = _pruned_rows(table, name, node.filters())
        masks = _masks(scalars.value_of(e, relation) for e in node.filters())
        columns = [column for _, wanted in node.projection() for column in relation.columns if column.name == wanted]
        return replace(relation, conditions=relation.conditions + masks, columns=tuple(columns))

    def alias(self, node: nodes.SubqueryAlias, relation: Relation) -> Relation:
        return replace(relation, columns=tuple(replace(column, table=node.alias()) for column in relation.columns))

    def project(self, node: nodes.Projection, relation: Relation) -> Relation:
        columns = (_named(e, scalars.value_of, relation) for e in node.projections())
        return replace(relation, columns=tuple(columns))

    def filter(self, node: nodes.Filter, relation: Relation) -> Relation:
        return replace(
            relation, conditions=relation.conditions + _masks([scalars.value_of(node.predicate(), relation)])
        )

    def join(self, node: nodes.Join, left: Relation, right: Relation) -> Relation:
        how = str(node.join_type())
        if how not in ("Inner", "Left", "Right") or node.null_equals_null():
            raise Declined("a join that matches NULL keys" if node.null_equals_null() else f"a join of the type {how}")
        both = Relation(left.indices + right.indices, (), left.columns + right.columns, joined=True)
        on = [scalars.compare("=", scalars.value_of(a, left), scalars.value_of(b, right)) for a, b in node.on()]
        on += [] if node.filter() is None else [scalars.value_of(node.filter(), both)]
        if how == "Inner":
            return replace(both, conditions=left.conditions + right.conditions + _masks(on))
        kept, other = (left, right) if how == "Left" else (right, left)
        distinct = len(roots(kept.indices))
        match = other.conditions + _masks(on)
        if len(roots(kept.indices)) != distinct:
            raise Declined("an outer join whose condition equates two columns of the side that it keeps")
        matches = TRUE
        for condition in match:
            matches = SqlValue("bitwise_and", (matches, condition), BOOL)
        columns = tuple(
            replace(c, value=SqlValue("matched", (matches, c.value), c.value.dtype))
            if c in other.columns and isinstance(c.value, SqlValue)
            else c
            for c in both.columns
        )
        own = tuple(index for index in roots(other.indices) if index not in roots(kept.indices))
        if not own:  # At most one match, so the rows are the kept side's.
            return Relation(kept.indices, kept.conditions, columns, joined=True)
        return Relation(kept.indices, kept.conditions, columns, joined=True, optional=(own, matches))

    def group(self, node: nodes.Aggregate, relation: Relation) -> Relation:
        keys = [(e, scalars.value_of(e, relation)) for e in node.group_by_exprs()]
        kept = roots(index for _, key in keys if (index := _label_index(key)) is not None)
        if not all(set(key.free) <= set(kept) for _, key in keys):
            raise Declined("a GROUP BY key that is not a dimension, and does not follow from the other keys")
        over = tuple(index for index in roots(relation.indices) if index not in kept)
        inside = tuple(c for c in relation.conditions if not keys or not set(c.free) <= set(kept))
        outside = tuple(c for c in relation.conditions if c not in inside)
        rows = _aggregate("count", TRUE, over, inside, relation.joined, grouped=False)

        def aggregated(e: RawExpr, relation: Relation) -> SqlValue:
            call = _unaliased(e)
            wire.check_plain_call(call)
            operands = [scalars.value_of(operand, relation) for operand in call.rex_call_operands()]
            name, x = call.to_variant().aggregate_type(), operands[0]
            if len(operands) != 1:
                raise Declined(f"the aggregate {name} of several columns")
            if relation.optional is None:
                return _aggregate(name, x, over, inside, relation.joined, bool(keys))
            return _after_left_join(name, x, over, inside, relation, bool(keys))

        columns = [_named(e, scalars.value_of, relation) for e, _ in keys]
        columns += [_named(e, aggregated, relation) for e in node.aggregate_exprs()]
        has_rows = (SqlValue("less", (literal(0, I64), rows), BOOL),) if keys else ()
        return Relation(kept, outside + has_rows, tuple(columns))

    def window(self, node: nodes.WindowExpr, relation: Relation) -> Relation:
        def windowed(e: RawExpr, relation: Relation) -> SqlValue:
            call = _unaliased(e)
            wire.check_plain_call(call)
            frame = node.get_frame(call)
            if not (frame.get_lower_bound().is_unbounded() and frame.get_upper_bound().is_unbounded()):
                raise Declined("a window over part of its partition")
            kept = [_label_index(scalars.value_of(key, relation)) for key in node.get_partition_exprs(call)]
            operands = [scalars.value_of(operand, relation) for operand in node.get_args(call)]
            if None in kept or len(operands) != 1:
                raise Declined("a window that is not an aggregate of one column, partitioned by dimensions")
            # Each row sees the others of its partition through copies of its indices.
            copies = {index: Index(index.labels, index.size) for index in roots(relation.indices) if index not in kept}
            inside = tuple(c.renamed(copies) for c in relation.conditions if not copies.keys().isdisjoint(c.free))
            x = operands[0].renamed(copies)
            return _aggregate(
                node.window_func_name(call), x, tuple(copies.values()), inside, relation.joined, grouped=False
            )

        columns = (_named(e, windowed, relation) for e in node.get_window_expr())
        return replace(relation, columns=(*relation.columns, *columns))
