"""SQL over xarray, with the folds in a query run on the kernels. It needs the extra `[sql]`."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import xarray as xr
import xarray_sql
from datafusion import DataFrame, SessionContext, SQLOptions
from xarray_sql.ds import XarrayDataFrame

from .plan.report import Plan
from .sql.splice import Splicer
from .sql.values import Table

_numbers = itertools.count()
_GAP = r"(?>\s|--[^\n]*|/\*.*?\*/)"
_DROP_TABLE = re.compile(
    rf'(?is){_GAP}*drop{_GAP}+table{_GAP}+(?:if\s+exists\s+)?((?:[\w.]|"[^"]*")+)(?:\s+\w+)?(?:{_GAP}|;)*'
)
_EXPLAIN_FORMAT = re.compile(r"(?i)\s*explain\s+format\s+\w+")


@dataclass(frozen=True)
class Report:
    """What `Context.explain_folds` found: a `Plan` for each part that the kernels run, and why not more."""

    folds: list[Plan]
    declined: list[str]

    def __repr__(self) -> str:
        return "\n".join([*map(repr, self.folds), *(f"declined  {reason}" for reason in self.declined)])


class Context(xarray_sql.Context):
    """An `xarray_sql.Context` that differs only in speed: aggregates over joins run as folds, with no pairs stored.

    >>> ds = xr.Dataset({"x": ("t", [1.0, 2.0, 6.0])})
    >>> ctx = xf.Context().from_dataset("a", ds, chunks={"t": 3})
    >>> query = "SELECT a.t, AVG(b.x) AS x FROM a JOIN a b ON b.t <= a.t GROUP BY a.t ORDER BY a.t"
    >>> ctx.sql(query).to_pandas().x.tolist(), len(ctx.explain_folds(query).folds)
    ([1.0, 1.5, 3.0], 1)
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._scanned: dict[str, Table] = {}

    def _from_dataset(
        self, table_name: str, input_table: xr.Dataset, chunks: Any = None, schema: Any = None, coord_arrays: Any = None
    ) -> Context:
        # A scan shows only its table's name, and a name can pass to another table. So each Dataset is scanned under a
        # name that is never used again, and the user's name is a view of that.
        unique = f"xeinfold_{next(_numbers)}"
        super()._from_dataset(unique, input_table, chunks, None, coord_arrays)
        view = self.table(unique)
        self.deregister_table(unique)
        (self if schema is None else schema).register_table(table_name, view)
        self._scanned[unique] = Table(input_table.copy(deep=False))
        return self

    def _is_dataset(self, name: str) -> bool:
        try:
            (scan,) = self.table(name).logical_plan().inputs() or [self.table(name).logical_plan()]
            return type(scan.to_variant()).__name__ == "TableScan" and scan.to_variant().fqn()[-1] in self._scanned
        except Exception:  # DataFusion raises plain exceptions.
            return False

    def sql(self, query: str, *args: Any, **kwargs: Any) -> XarrayDataFrame:
        """Plan `query`, lazily. `EXPLAIN` gains a row, `xeinfold`, with what `explain_folds` reports.

        >>> xf.Context().sql("EXPLAIN SELECT 1").to_pandas().plan_type.iloc[-1]
        'xeinfold'
        """
        # To its user a registered Dataset is a table. DDL runs as it is planned, so only its text can tell.
        if (dropped := _DROP_TABLE.fullmatch(query)) and self._is_dataset(dropped[1]):
            query = f"DROP VIEW {dropped[1]}"
        host = SessionContext.sql(self, query, *args, **kwargs)
        plan = host.logical_plan()
        if plan.display() == "Explain":
            frame = self._explained(query, host, plan)
        else:
            frame = Splicer(self, self._scanned).splice(plan)
        return XarrayDataFrame(host if frame is None else frame, templates=self._registered_datasets)

    def explain_folds(self, query: str) -> Report:
        """The folds in `query`, and the reasons for what is left to the host. Nothing is compiled or computed.

        >>> xf.Context().explain_folds("SELECT 1")
        declined  no aggregate runs over a join, outside subqueries in expressions
        """
        only_queries = SQLOptions().with_allow_ddl(False).with_allow_dml(False).with_allow_statements(False)
        return self._report(SessionContext.sql(self, query, only_queries).logical_plan())[0]

    def _report(self, plan: Any) -> tuple[Report, DataFrame | None]:
        splicer = Splicer(self, self._scanned)
        frame = splicer.splice(plan)
        return Report([rows.plan() for rows in splicer.found], splicer.declined), frame

    def _explained(self, query: str, host: DataFrame, plan: Any) -> DataFrame:
        report, frame = self._report(plan.inputs()[0])
        if frame is not None:
            name = f"xeinfold_{next(_numbers)}"
            self.register_view(name, frame)
            chosen = _EXPLAIN_FORMAT.match(query)
            explain = chosen[0] if chosen else "EXPLAIN VERBOSE" if plan.to_variant().verbose() else "EXPLAIN"
            host = SessionContext.sql(self, f"{explain} SELECT * FROM {name}")
            self.deregister_table(name)
        table = host.to_arrow_table()
        row = pa.table({"plan_type": ["xeinfold"], "plan": [repr(report)]}, table.schema)
        return self.read_batch(pa.concat_tables([table, row]).combine_chunks().to_batches()[0])
