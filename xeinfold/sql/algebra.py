"""Translating an optimized plan into a `Relation`, one node at a time.

A scan gives arrays, a join on equal labels unifies two indices, a filter gives a mask, and GROUP BY gives folds.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from datafusion import LogicalPlan
from datafusion import expr as nodes

from . import host, scalars, wording
from .columns import column_of
from .conditions import masks_of
from .declined import Declined, about
from .grouping import group
from .joins import join
from .payoff import HostWork
from .registry import Registry
from .scans import scan
from .small_tables import SmallTable
from .tables import Table
from .values import Relation, SqlValue
from .windows import window

MAX_NODES = 500


def _alias(node: nodes.SubqueryAlias, relation: Relation) -> Relation:
    return replace(relation, columns=tuple(replace(column, table=node.alias()) for column in relation.columns))


def _project(node: nodes.Projection, relation: Relation) -> Relation:
    columns = (column_of(e, scalars.value_of, relation) for e in node.projections())
    return replace(relation, columns=tuple(columns))


def _filter(node: nodes.Filter, relation: Relation) -> Relation:
    return replace(relation, conditions=relation.conditions + masks_of([scalars.value_of(node.predicate(), relation)]))


def _name_indices(node: object, relation: Relation, is_one_table: bool) -> None:
    """A dimension goes by its table's last alias, and a computed key by the first column that shows it."""
    values = [(column, column.value) for column in relation.columns if isinstance(column.value, SqlValue)]
    if is_one_table and isinstance(node, nodes.TableScan | nodes.SubqueryAlias):
        table = node.fqn()[-1] if isinstance(node, nodes.TableScan) else node.alias()
        for index in relation.indices:
            index.name = f"{table}.{index.labels[0].dim}" if index.labels else f"repeated labels of {table}"
    for column, value in values:
        if value.op == "label" and not value.indices[0].name:
            value.indices[0].name = wording.tidied(column.name)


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
        self.host_work = HostWork()
        self._combining = 0  # the nodes met so far that combine rows
        self.tables: dict[str, Table] = {}  # those met so far, by their marks
        self.small_tables: dict[bytes, SmallTable] = {}

    @property
    def met(self) -> list[Table | SmallTable]:
        return [*self.tables.values(), *self.small_tables.values()]

    def relation(self, plan: LogicalPlan, marked: Table | None = None) -> Relation:
        """`marked` is the table whose mark, the alias that `Registry` gave it, stands above `plan`."""
        self.nodes += 1
        if self.nodes > MAX_NODES:
            raise Declined(f"a plan of more than {MAX_NODES} nodes")
        with host.may_refuse():
            node = plan.to_variant()
        before = self._combining
        self._combining += isinstance(node, nodes.Join | nodes.Aggregate | nodes.WindowExpr)
        with about(lambda: wording.clause(node)):
            relation = self._translated(plan, node, marked)
        _name_indices(node, relation, is_one_table=self._combining == before)
        return relation

    def _translated(self, plan: LogicalPlan, node: object, marked: Table | None) -> Relation:
        kind = type(node).__name__
        if kind == "Values":
            return self._small_table(plan).relation(None)
        if isinstance(node, nodes.TableScan):
            relation = self._small_table(plan).relation(node.fqn()[-1]) if marked is None else scan(node, marked)
            self.host_work.add_scan(node, marked, relation)
            return relation
        if isinstance(node, nodes.SubqueryAlias) and (table := self._table(node.alias())) is not None:
            marked = table
            self.nodes -= 1  # The limit is on what the user wrote.
        if kind not in _RULES:
            raise Declined(f"a plan node of the kind {kind}")
        inputs = [self.relation(child, None if kind == "Join" else marked) for child in plan.inputs()]
        if kind not in ("SubqueryAlias", "Projection", "Aggregate") and any(r.optional for r in inputs):
            raise Declined("a left join that is not grouped at once")
        relation = _RULES[kind](node, *inputs)
        self.host_work.add(node, inputs, relation)
        return relation

    def _small_table(self, plan: LogicalPlan) -> SmallTable:
        """Equal tables are one object, so that a subquery that the plan repeats gives equal folds."""
        table = SmallTable(plan)
        return self.small_tables.setdefault(table.contents, table).also_read_by(table)

    def _table(self, alias: str) -> Table | None:
        if alias not in self.tables and (table := self.registry.table(alias)) is not None:
            table.check_layout()
            self.tables[alias] = table
        return self.tables.get(alias)
