"""Tables that the host holds in memory, as from pandas, Arrow or VALUES: relations over the numbers of their rows.

A scan's own plan holds its table, so no name is looked up, and a table that was replaced cannot be mistaken for it.
"""

from __future__ import annotations

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
from datafusion import LogicalPlan

from . import host, lookups, wire
from .declined import Declined
from .registry import Registry
from .tables import Labels
from .values import Column, Index, Relation

MAX_ROWS = 2**21
_FEW_ROWS = 2**14
_ROW_COST = 16  # of copying and matching a row, in rows of a Dataset that the host scans
_TEXTS = (pa.string(), pa.large_string(), pa.string_view())


def check_small_tables(plan: LogicalPlan, registry: Registry) -> None:
    """Decline a plan whose tables are not worth copying, before any is copied."""
    scans, dataset_rows, stack = [], [], [plan]
    while stack:
        node = stack.pop()
        if (table := registry.marked_by(node)) is not None:
            dataset_rows.append(math.prod(table.dataset.sizes.values()))
        elif children := node.inputs():
            stack += children
        elif node.display().startswith("TableScan:"):
            scans.append(node)
    if not dataset_rows:
        raise Declined("no table is a Dataset that from_dataset registered")
    most = min(MAX_ROWS, max(_FEW_ROWS, max(dataset_rows) // _ROW_COST))
    for scan in scans:
        with host.may_refuse():
            frame = wire.stock_frame(scan)
            rows = frame.count() if "partition_sizes=" in frame.execution_plan().display() else None
        name = scan.to_variant().fqn()[-1]
        if rows is None:
            raise Declined(f"the table {name!r} is neither in memory nor a Dataset that from_dataset registered")
        if rows > most:
            raise Declined(f"the table {name!r} is not a Dataset, and has more than {most:,} rows")


def _serialized(plan: LogicalPlan) -> bytes:
    """A physical plan in protobuf, which has the rows as they are now.

    This is also called on the host's own threads. To execute a plan there could wait forever for a free one, and
    even planning needs a thread that is not the host's.
    """
    with host.may_refuse(), ThreadPoolExecutor(1) as pool:
        return bytes(pool.submit(lambda: wire.stock_frame(plan).execution_plan().to_bytes()).result())


def _entries(name: str, column: pa.Array) -> pa.Array | Declined:
    """The column in a type that Arrow can sort and take from."""
    kind = column.type
    if (kind.value_type if pa.types.is_dictionary(kind) else kind) in _TEXTS:
        return column.cast(pa.large_string())
    is_plain = pa.types.is_primitive(kind) and kind not in (pa.null(), pa.float16())
    return column if is_plain or pa.types.is_decimal(kind) else Declined(f"{name!r} has the type {kind}")


class SmallTable:
    """The rows of a scan or of VALUES, as they were when this was made."""

    def __init__(self, plan: LogicalPlan) -> None:
        self._plans, self.contents = [plan], _serialized(plan)
        schema = wire.stock_frame(plan).schema()
        streams = (pa.ipc.open_stream(partition) for partition in wire.stored_partitions(self.contents))
        batches = [batch.select(schema.names) for stream in streams for batch in stream]
        rows = pa.Table.from_batches(batches) if batches else schema.empty_table()
        self._numbers = Labels(np.arange(sum(batch.num_rows for batch in batches)), "row")
        self._columns = {name: _entries(name, rows[name].combine_chunks()) for name in schema.names}

    def is_current(self) -> bool:
        return all(_serialized(plan) == self.contents for plan in self._plans)

    def also_read_by(self, other: SmallTable) -> SmallTable:
        """Stand for an equal table too, until either changes."""
        self._plans += other._plans * (other is not self)
        return self

    def relation(self, name: str | None) -> Relation:
        index = Index([self._numbers])
        index.name = "row"
        columns = (
            Column(name, key, own if isinstance(own, Declined) else lookups.lookup([index], [self._numbers], own))
            for key, own in self._columns.items()
        )
        return Relation((index,), (), tuple(columns))
