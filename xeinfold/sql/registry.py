"""Knowing which Dataset a scan reads.

A scan shows only its table's name, and a name can pass to another table. So the name is registered as a view: the
host's own scan, under an alias that is never used again, its *mark*.
"""

from __future__ import annotations

import contextlib
import uuid
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa
import xarray as xr
from datafusion import DataFrame, LogicalPlan, SessionContext

from . import host, names
from .declined import Declined
from .tables import Layout, Table, layout_of


@dataclass(frozen=True)
class _Entry:
    dataset: weakref.ref[xr.Dataset]  # The host's table keeps it alive, while a name or a plan uses that table.
    partitions: host.Partitions
    layout: Layout


def _alias(plan: LogicalPlan) -> str | None:
    return str(plan.to_variant().alias()) if plan.display().startswith("SubqueryAlias:") else None


class Registry:
    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}

    def mark(self, context: SessionContext, name: str, dataset: xr.Dataset, chunks: Mapping[str, int] | None) -> None:
        """Note that the table just registered as `name` reads `dataset`."""
        mark = f"xeinfold_{uuid.uuid4().hex[:16]}"
        view = context.table(name).alias(mark)
        context.deregister_table(name)
        context.register_view(name, view)
        self._entries = {key: entry for key, entry in self._entries.items() if entry.dataset() is not None}
        self._entries[mark] = _Entry(weakref.ref(dataset), host.partitions(dataset, chunks), layout_of(dataset))

    def table(self, mark: str) -> Table | None:
        """The table that an alias marks, if it is a mark."""
        entry = self._entries.get(mark)
        if entry is None or (dataset := entry.dataset()) is None:
            return None
        return Table(dataset, entry.partitions, entry.layout)

    def marked_by(self, plan: LogicalPlan) -> Table | None:
        return self.table(_alias(plan) or "")

    def dropped_by(self, context: SessionContext, query: str, named_params: Mapping[str, object]) -> list[str]:
        """The names of Datasets that `query` may mean to drop. A name with a dot can be read in several ways."""
        texts = {key: str(value) for key, value in named_params.items() if not isinstance(value, DataFrame)}
        if not any("drop" in text.lower() for text in (query, *texts.values())):
            return []
        try:
            with host.may_refuse():
                # A statement runs as it is planned, but not under EXPLAIN.
                (statement,) = SessionContext.sql(context, f"EXPLAIN {query}", **texts).logical_plan().inputs()
        except Declined:  # The query itself will raise the error, if there is one.
            return []
        if not statement.display().startswith(("DropTable:", "DropView:")):
            return []
        readings = (names.quoted(*parts) for parts in names.readings(statement.to_variant().name()))
        return [name for name in readings if self._is_dataset(context, name)]

    def _is_dataset(self, context: SessionContext, name: str) -> bool:
        try:
            with host.may_refuse():
                plan = context.table(name).logical_plan() if context.table_exist(name) else None
        except Declined:  # There is no such schema.
            return False
        return plan is not None and _alias(plan) is not None and _alias(plan.inputs()[0]) in self._entries


@contextlib.contextmanager
def as_plain_table(context: SessionContext, name: str) -> Iterator[None]:
    """Let a DROP find a table where the view is, as it would in the host. If that survives, the view returns."""
    view = context.create_dataframe_from_logical_plan(context.table(name).logical_plan().inputs()[0])
    context.deregister_table(name)
    context.register_record_batches(name, [[pa.RecordBatch.from_pylist([], view.schema())]])
    try:
        yield
    finally:
        if context.table_exist(name):
            context.deregister_table(name)
            context.register_view(name, view)
