"""Swapping the subtrees that are folds for lazy rows, and rebuilding the plan above them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
from datafusion import DataFrame, Expr, SessionContext, col, lit
from xarray_sql._native import LazyArrowStreamTable

from . import wire
from .algebra import Translator
from .rows import FusedRows
from .values import Declined, Table

MAX_DEPTH = 100
_FOLDS = {"Aggregate", "WindowExpr"}


class _Node:
    """An unoptimized plan. Cutting there keeps the optimizer from pushing outer filters into a fold."""

    def __init__(self, plan: Any, depth: int = 0) -> None:
        if depth > MAX_DEPTH:
            raise Declined(f"a plan more than {MAX_DEPTH} nodes deep")
        self.plan, self.variant = plan, plan.to_variant()
        self.kind = type(self.variant).__name__
        self.inputs = [_Node(child, depth + 1) for child in plan.inputs()]
        self.has_join: bool = self.kind == "Join" or any(child.has_join for child in self.inputs)
        self.may_fold: bool = (self.kind in _FOLDS and self.has_join) or any(child.may_fold for child in self.inputs)


class Splicer:
    def __init__(self, context: SessionContext, tables: Mapping[str, Table]) -> None:
        self.context, self.tables = context, tables
        self.found: list[FusedRows] = []
        self.declined: list[str] = []
        self._rebuilt = False

    def splice(self, plan: Any) -> DataFrame | None:
        """None means that the host should run its own plan."""
        try:
            root = _Node(plan)
            if not root.may_fold:
                raise Declined("no aggregate runs over a join, outside subqueries in expressions")
            spliced = self._splice(root)
            if spliced is not None and self._rebuilt:
                spliced.optimized_logical_plan()  # Only this checks the names in a rebuilt node.
            if spliced is None or spliced.schema() == self._frame(root).schema():
                return spliced
            raise Declined("the rebuilt plan would have another schema")
        except Exception as reason:  # DataFusion raises plain exceptions, and the host's own plan is always right.
            self._decline(reason)
            self.found.clear()
            return None

    def _decline(self, reason: Exception) -> None:
        text = str(reason) if isinstance(reason, Declined) else f"{type(reason).__name__}: {reason}"
        self.declined += [text] * (text not in self.declined)

    def _frame(self, node: _Node) -> DataFrame:
        return self.context.create_dataframe_from_logical_plan(node.plan)

    def _splice(self, node: _Node) -> DataFrame | None:
        if not node.may_fold:
            return None
        if node.kind in ("Projection", "Aggregate") and not (
            node.kind == "Projection" and self._only_joins_results(node)
        ):
            try:
                return self._rows(self._frame(node))
            except Declined as reason:
                self._decline(reason)
        new = [self._splice(child) for child in node.inputs]
        if all(frame is None for frame in new):
            return None
        return self._rebuild(
            node,
            *(self._frame(child) if frame is None else frame for frame, child in zip(new, node.inputs, strict=True)),
        )

    def _only_joins_results(self, node: _Node) -> bool:
        """A join above every aggregate has as many rows as it gives, and the host streams those."""
        while node.kind in ("Projection", "Filter", "SubqueryAlias"):
            node = node.inputs[0]
        return node.kind == "Join"

    def _rows(self, frame: DataFrame) -> DataFrame:
        schema = frame.schema()
        numbered = pa.schema([field.with_name(f"c{n}") for n, field in enumerate(schema)])
        rows = FusedRows(Translator(self.tables).relation(frame.optimized_logical_plan()), numbered)

        def read(names: list[str] | None) -> pa.RecordBatchReader:
            wanted = numbered.names if names is None else names
            return pa.RecordBatchReader.from_batches(
                pa.schema(map(numbered.field, wanted)), (batch.select(wanted) for batch in rows.batches())
            )

        # The host would answer COUNT(*) with the stated number of rows, but not through a filter.
        table = self.context.read_table(LazyArrowStreamTable([(read, {}, 2**20)], numbered))
        table = table.filter(
            (col("c0").is_null() | col("c0").is_not_null()) if numbered[0].nullable else _opaque_truth()
        )
        names = zip(numbered.names, _qualifiers(frame), schema.names, strict=True)
        self.found.append(rows)
        return table.select(*(wire.qualified(*name, self.context) for name in names))

    def _rebuild(self, node: _Node, frame: DataFrame, *others: DataFrame) -> DataFrame:
        kind, variant, self._rebuilt = node.kind, node.variant, True
        if kind == "SubqueryAlias":
            return frame.alias('"' + variant.alias().strip('"').replace('"', '""') + '"')
        if kind == "Projection":
            return frame.select(*map(Expr, variant.projections()))
        if kind == "Filter":
            return frame.filter(Expr(variant.predicate()))
        if kind == "Sort" and variant.get_fetch_val() is None:
            return frame.sort(
                *(Expr(key.expr()).sort(key.ascending(), key.nulls_first()) for key in variant.sort_exprs())
            )
        if kind == "Limit" and (numbers := re.fullmatch(r"Limit: skip=(\d+), fetch=(\d+|None)", node.plan.display())):
            return frame.limit(
                2**62 if numbers[2] == "None" else int(numbers[2]), offset=int(numbers[1])
            )  # It has no getters.
        if kind == "Aggregate" and all(key.variant_name() != "GroupingSet" for key in variant.group_by_exprs()):
            return frame.aggregate(
                list(map(Expr, variant.group_by_exprs())), list(map(Expr, variant.aggregate_exprs()))
            )
        if kind == "WindowExpr":
            return frame.window(*map(Expr, variant.get_window_expr()))
        if kind == "Union" and len(others) == 1:
            return frame.union(others[0])
        if kind == "Distinct" and node.plan.display() == "Distinct:":
            return frame.distinct()
        how: Any = str(variant.join_type()).lower() if kind == "Join" else None
        if how in ("inner", "left", "right", "full") and not variant.null_equals_null():
            on = [Expr(left) == Expr(right) for left, right in variant.on()]
            return frame.join_on(
                others[0], *on, lit(True) if variant.filter() is None else Expr(variant.filter()), how=how
            )
        raise Declined(f"a plan node of the kind {kind} stands above the fold, and cannot be rebuilt")


def _opaque_truth() -> Expr:
    """True in a way that the optimizer cannot see, for a column that it knows is never NULL."""
    return col("c0").cast(pa.string()) != lit("\0")


def _qualifiers(frame: DataFrame) -> list[str | None]:
    """The table that each column is known by, as in `v.d`."""
    variant = frame.logical_plan().to_variant()
    is_projection = type(variant).__name__ == "Projection"
    exprs = variant.projections() if is_projection else [*variant.group_by_exprs(), *variant.aggregate_exprs()]
    return [e.to_variant().relation() if e.variant_name() == "Column" else None for e in exprs]
