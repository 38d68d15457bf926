"""Translating an optimized plan into a `Relation`, one node at a time.

A scan gives arrays, a join on equal labels unifies two indices, a filter gives a mask, and GROUP BY gives folds.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from datafusion import LogicalPlan
from datafusion import expr as nodes

from . import host, scalars
from .columns import column_of
from .conditions import masks_of
from .declined import Declined
from .grouping import group
from .joins import join
from .registry import Registry
from .scans import scan
from .tables import Table
from .values import Relation
from .windows import window

MAX_NODES = 500


def _alias(node: nodes.SubqueryAlias, relation: Relation) -> Relation:
    return replace(relation, columns=tuple(replace(column, table=node.alias()) for column in relation.columns))


def _project(node: nodes.Projection, relation: Relation) -> Relation:
    columns = (column_of(e, scalars.value_of, relation) for e in node.projections())
    return replace(relation, columns=tuple(columns))


def _filter(node: nodes.Filter, relation: Relation) -> Relation:
    return replace(relation, conditions=relation.conditions + masks_of([scalars.value_of(node.predicate(), relation)]))


_RULES: dict[str, Callable[..., Relation]] = {
    "SubqueryAlias": _alias,
    "Projection": _project,
    "Filter": _filter,
    "Join": join,
    "Aggregate": group,
    "WindowExpr": window,
}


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
            return scan(node, marked)
        if kind == "SubqueryAlias" and (table := self._table(node.alias())) is not None:
            marked = table
            self.nodes -= 1  # The limit is on what the user wrote.
        if kind not in _RULES:
            raise Declined(f"a plan node of the kind {kind}")
        inputs = [self.relation(child, None if kind == "Join" else marked) for child in plan.inputs()]
        if kind not in ("SubqueryAlias", "Projection", "Aggregate") and any(r.optional for r in inputs):
            raise Declined("a left join that is not grouped at once")
        return _RULES[kind](node, *inputs)

    def _table(self, alias: str) -> Table | None:
        if alias not in self.tables and (table := self.registry.table(alias)) is not None:
            table.check_layout()
            self.tables[alias] = table
        return self.tables.get(alias)
