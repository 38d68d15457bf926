"""SQL over xarray, with the folds in a query run on the kernels. It needs the extra `[sql]`."""

from __future__ import annotations

import contextlib
import re
import uuid
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import xarray as xr
import xarray_sql
from datafusion import DataFrame, LogicalPlan, SessionContext, SQLOptions
from datafusion.catalog import Schema
from xarray_sql.ds import XarrayDataFrame

from .sql import host, names
from .sql.registry import Registry, as_plain_table
from .sql.report import Report
from .sql.splice import Splicer

_EXPLAIN_FORMAT = re.compile(r"(?i)\s*explain\s+format\s+\w+")


class Context(xarray_sql.Context):
    """An `xarray_sql.Context` that differs only in speed: aggregates run as folds, with no pairs stored.

    >>> ds = xr.Dataset({"x": ("t", np.arange(2000.0))})
    >>> ctx = xf.Context().from_dataset("a", ds, chunks={"t": 500})
    >>> query = "SELECT a.t, AVG(b.x) AS x FROM a JOIN a b ON b.t <= a.t GROUP BY a.t ORDER BY a.t"
    >>> ctx.sql(query).to_pandas().x.tolist()[:3], len(ctx.explain_folds(query).folds)
    ([0.0, 0.5, 1.0], 1)
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._registry = Registry()
        self._registering = ""  # the name given to the latest `from_dataset`

    def from_dataset(self, name: str, input_table: xr.Dataset, **options: Any) -> Context:
        """Register a Dataset as a table, or as a schema of tables. The options are the host's.

        >>> ctx = xf.Context().from_dataset("a", xr.Dataset({"x": ("t", [1, 2, 6])}), chunks={"t": 2})
        >>> ctx.sql("SELECT x FROM a").count()
        3
        """
        self._registering = name
        super().from_dataset(name, input_table, **options)
        return self

    def _from_dataset(
        self,
        table_name: str,
        input_table: xr.Dataset,
        chunks: Mapping[str, int] | None = None,
        schema: Schema | None = None,
        coord_arrays: Mapping[str, object] | None = None,
    ) -> Context:
        scanned = host.as_scanned(input_table)
        super()._from_dataset(table_name, scanned, chunks, schema, coord_arrays)
        name = table_name if schema is None else names.quoted(self._registering, table_name)
        self._registry.mark(self, name, scanned, chunks)
        return self

    def sql(
        self,
        query: str,
        options: SQLOptions | None = None,
        param_values: dict[str, Any] | None = None,
        **named_params: Any,
    ) -> XarrayDataFrame:
        """Plan `query`, lazily. `EXPLAIN` gains a row, `xeinfold`, with what `explain_folds` reports.

        >>> xf.Context().sql("EXPLAIN SELECT 1").to_pandas().plan_type.iloc[-1]
        'xeinfold'
        """
        with contextlib.ExitStack() as stack:
            for name in self._registry.dropped_by(self, query, named_params):
                stack.enter_context(as_plain_table(self, name))
            unfused = SessionContext.sql(self, query, options, param_values, **named_params)
        plan = unfused.logical_plan()
        if plan.display() == "Explain":
            frame = self._explained(query, unfused, plan)
        else:
            frame = Splicer(self, self._registry).splice(plan)
        return XarrayDataFrame(unfused if frame is None else frame, templates=self._registered_datasets)

    def explain_folds(self, query: str, param_values: dict[str, Any] | None = None, **named_params: Any) -> Report:
        """The folds in `query`, and the reasons for what is left to the host. It reads only labels and keys.

        Parameters are given as to `sql`.

        >>> xf.Context().explain_folds("SELECT 1")
        declined  reason: the query has no aggregate, outside subqueries in expressions
        """
        only_queries = SQLOptions().with_allow_ddl(False).with_allow_dml(False).with_allow_statements(False)
        return self._report(SessionContext.sql(self, query, only_queries, param_values, **named_params).logical_plan())[
            0
        ]

    def _report(self, plan: LogicalPlan) -> tuple[Report, DataFrame | None]:
        splicer = Splicer(self, self._registry)
        frame = splicer.splice(plan)
        return splicer.report(), frame

    def _explained(self, query: str, explained: DataFrame, plan: LogicalPlan) -> DataFrame:
        report, frame = self._report(plan.inputs()[0])
        if frame is not None:
            name = f"xeinfold_{uuid.uuid4().hex[:16]}"
            self.register_view(name, frame)
            chosen = _EXPLAIN_FORMAT.match(query)
            explain = chosen[0] if chosen else "EXPLAIN VERBOSE" if plan.to_variant().verbose() else "EXPLAIN"
            explained = SessionContext.sql(self, f"{explain} SELECT * FROM {name}")
            self.deregister_table(name)
        table = explained.to_arrow_table()
        row = pa.table({"plan_type": ["xeinfold"], "plan": [repr(report)]}, table.schema)
        return self.read_batch(pa.concat_tables([table, row]).combine_chunks().to_batches()[0])
