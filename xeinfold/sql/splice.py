"""Swapping the subtrees that are folds for lazy rows, and rebuilding the plan above them."""

from __future__ import annotations

import re
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa
from datafusion import DataFrame, Expr, LogicalPlan, SessionContext, col, lit

from . import host, names, payoff, wire, wording
from .declined import Declined, about
from .registry import Registry
from .report import Report
from .rows import FusedRows
from .small_tables import check_small_tables

MAX_DEPTH = 100
_FOLDS = {"Aggregate", "WindowExpr"}


class _PlanNode:
    """A node of the unoptimized plan. Folds are cut out of that, before the host can push outer filters into them."""

    def __init__(self, plan: LogicalPlan, depth: int = 0) -> None:
        if depth > MAX_DEPTH:
            raise Declined(f"a plan more than {MAX_DEPTH} nodes deep")
        with host.may_refuse():
            self.plan, self.variant = plan, plan.to_variant()
        self.kind = type(self.variant).__name__
        self.inputs = [_PlanNode(child, depth + 1) for child in plan.inputs()]
        self.may_fold: bool = self.kind in _FOLDS or any(child.may_fold for child in self.inputs)

    def outermost_fold(self) -> str:
        if self.kind in _FOLDS:
            return wording.clause(self.variant)
        return "; ".join(child.outermost_fold() for child in self.inputs if child.may_fold)


def _all_true(count: int) -> pa.Array:
    """Made a byte at a time, where `pa.repeat` sets one bit after another."""
    return pa.Array.from_buffers(pa.bool_(), count, [None, pa.py_buffer(b"\xff" * -(-count // 8))])


class _FlaggedRows:
    """Fused rows as the host reads them, with one more column, the `flag`, which is always true.

    A filter on the flag keeps the host from answering COUNT(*) with the guessed number of rows. Its name, which is
    unique, also shows where the rows are in an optimized plan.
    """

    def __init__(self, rows: FusedRows, part: Callable[[], str]) -> None:
        self.part = part  # words the part of the query that the rows stand for
        self.rows, self.flag = rows, f"row_{uuid.uuid4().hex[:16]}"
        self.schema = rows.schema.append(pa.field(self.flag, pa.bool_()))
        self.filters: list[host.RawExpr] = []  # those that the host applies directly to these rows

    def batches(self, wanted: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for batch in self.rows.batches([name for name in wanted if name != self.flag], self.filters):
            yield batch.append_column(self.flag, _all_true(batch.num_rows)).select(wanted)


class FusedFrame(DataFrame):
    """A spliced plan whose folds learn of a `filter`, which is how a lazy Dataset asks for each of its chunks."""

    def __init__(self, frame: DataFrame, spliced: Callable[[Sequence[Expr | str]], DataFrame | None]) -> None:
        super().__init__(frame.df)
        self._spliced = spliced

    def filter(self, *predicates: Expr | str) -> DataFrame:
        unpruned = super().filter(*predicates)  # This raises the host's error for a bad predicate.
        pruned = self._spliced(predicates)
        return unpruned if pruned is None else pruned


class Splicer:
    def __init__(self, context: SessionContext, registry: Registry) -> None:
        self.context, self.registry = context, registry
        self._declined: dict[str, list[str]] = {}  # each reason, and the parts of the query that it is about
        self._readers: list[_FlaggedRows] = []
        self._rebuilt = False

    def report(self) -> Report:
        plans, parts = [reader.rows.plan() for reader in self._readers], [r.part() for r in self._readers]
        return Report(plans, list(self._declined), parts, self._declined)

    def splice(self, plan: LogicalPlan, predicates: Sequence[Expr | str] = ()) -> DataFrame | None:
        """The rows of `plan` that meet `predicates`. None means that the host should run its own plan."""
        try:
            frame = self._spliced(_PlanNode(plan), predicates)
        except Declined as reason:
            self._decline(reason)
            frame = None
        except Exception as error:  # The host's own plan is always right, so a bug of ours need not stop the query.
            reason_text = f"a bug in xeinfold, so the host runs the query: {type(error).__name__}: {error}"
            warnings.warn(reason_text, RuntimeWarning, stacklevel=1)
            self._decline(Declined(reason_text))
            frame = None
        if frame is None:
            self._readers.clear()
            return None
        context, registry = self.context, self.registry
        return FusedFrame(frame, lambda more: Splicer(context, registry).splice(plan, (*predicates, *more)))

    def _spliced(self, root: _PlanNode, predicates: Sequence[Expr | str]) -> DataFrame | None:
        if not root.may_fold:
            raise Declined("the query has no aggregate, outside subqueries in expressions")
        with about(root.outermost_fold):
            payoff.check_work(payoff.at_most(root.plan, self.registry)[1])
        if (frame := self._splice(root)) is None:
            return None
        if frame.schema() != self._frame(root).schema():
            raise Declined("the rebuilt plan would have another schema")
        if predicates or self._rebuilt:
            with host.may_refuse():
                frame = frame.filter(*predicates)
                optimized = frame.optimized_logical_plan()  # Only this checks the names in a rebuilt node.
            self._pass_filters_down(optimized)
        return frame

    def _pass_filters_down(self, plan: LogicalPlan) -> None:
        """Tell each reader of the filter that the optimizer has put right above it."""
        children = plan.inputs()
        if plan.display().startswith("Filter:") and children[0].display().startswith("TableScan:"):
            columns = {name for _, name in children[0].to_variant().projection()}
            for reader in self._readers:
                if reader.flag in columns:
                    reader.filters = [plan.to_variant().predicate()]
        for child in children:
            self._pass_filters_down(child)

    def _decline(self, reason: Declined) -> None:
        parts = self._declined.setdefault(str(reason), [])
        if reason.part and reason.part not in parts:
            parts.append(reason.part)

    def _frame(self, node: _PlanNode) -> DataFrame:
        return self.context.create_dataframe_from_logical_plan(node.plan)

    def _splice(self, node: _PlanNode) -> DataFrame | None:
        if not node.may_fold:
            return None
        if node.kind in ("Projection", "Aggregate") and not (
            node.kind == "Projection" and self._only_joins_results(node)
        ):
            try:
                with about(node.outermost_fold):
                    return self._rows(self._frame(node), node.outermost_fold)
            except Declined as reason:
                self._decline(reason)
                if isinstance(reason, payoff.TooSmall):
                    return None
        new = [self._splice(child) for child in node.inputs]
        if all(frame is None for frame in new):
            return None
        frames = [self._frame(child) if frame is None else frame for frame, child in zip(new, node.inputs, strict=True)]
        with about(lambda: wording.clause(node.variant)), host.may_refuse():
            return self._rebuild(node, *frames)

    def _only_joins_results(self, node: _PlanNode) -> bool:
        """Whether a join stands above every aggregate. It stores no pairs but its own rows, which the host streams."""
        while node.kind in ("Projection", "Filter", "SubqueryAlias"):
            node = node.inputs[0]
        return node.kind == "Join"

    def _rows(self, frame: DataFrame, part: Callable[[], str]) -> DataFrame:
        schema = frame.schema()
        numbered = pa.schema([field.with_name(f"c{n}") for n, field in enumerate(schema)])
        with host.may_refuse():
            optimized = frame.optimized_logical_plan()
        check_small_tables(optimized, self.registry)
        reader = _FlaggedRows(FusedRows(optimized, self.registry, numbered), part)
        table = host.lazy_rows(self.context, reader.schema, reader.batches).filter(col(reader.flag))
        renames = zip(numbered.names, names.qualifiers(frame), schema.names, strict=True)
        columns = [wire.qualified(*rename, self.context) for rename in renames]
        with host.may_refuse():
            table = table.select(*columns)
        self._readers.append(reader)
        return table

    def _rebuild(self, node: _PlanNode, frame: DataFrame, *others: DataFrame) -> DataFrame:
        kind, variant, self._rebuilt = node.kind, node.variant, True
        if kind == "SubqueryAlias":
            parts = names.table_parts(self._frame(node), variant.alias(), self._frame(node).schema().names[0])
            return frame.alias(names.quoted(*parts))
        if kind == "Projection":
            return frame.select(*map(Expr, variant.projections()))
        if kind == "Filter":
            return frame.filter(Expr(variant.predicate()))
        if kind == "Sort" and variant.get_fetch_val() is None:
            return frame.sort(
                *(Expr(key.expr()).sort(key.ascending(), key.nulls_first()) for key in variant.sort_exprs())
            )
        # A Limit has no getters, so its numbers are read from its text.
        if kind == "Limit" and (numbers := re.fullmatch(r"Limit: skip=(\d+), fetch=(\d+|None)", node.plan.display())):
            return frame.limit(2**62 if numbers[2] == "None" else int(numbers[2]), offset=int(numbers[1]))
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
        how = str(variant.join_type()).lower() if kind == "Join" else None
        if how in ("inner", "left", "right", "full") and not variant.null_equals_null():
            on = [Expr(left) == Expr(right) for left, right in variant.on()]
            return frame.join_on(
                others[0], *on, lit(True) if variant.filter() is None else Expr(variant.filter()), how=how
            )
        raise Declined(f"a plan node of the kind {kind} stands above the fold, and cannot be rebuilt")
