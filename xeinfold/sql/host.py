"""The private parts of xarray-sql that plans need, and the host's way of refusing."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias

import pyarrow as pa
import xarray as xr
from datafusion import DataFrame, SessionConfig, SessionContext
from datafusion._internal import expr as internal_expr
from xarray_sql._native import LazyArrowStreamTable
from xarray_sql.df import _ensure_default_indexes, resolve_chunks

from .declined import Declined

RawExpr: TypeAlias = internal_expr.RawExpr  # what the getters of a plan give
Partitions = Mapping[Hashable, tuple[int, ...]]
# The host needs a number of rows, to choose the side of a join that it stores.
_GUESSED_ROWS = 2**20


def as_scanned(dataset: xr.Dataset) -> xr.Dataset:
    """The object that the host reads: `dataset` itself, or a shallow copy if a dimension has no labels."""
    scanned: xr.Dataset = _ensure_default_indexes(dataset)
    return scanned


def partitions(dataset: xr.Dataset, chunks: Mapping[str, int] | None) -> Partitions:
    """The lengths of the host's partitions along each dimension."""
    return dict(resolve_chunks(dataset, chunks))


def lazy_rows(
    context: SessionContext, schema: pa.Schema, batches: Callable[[Sequence[str]], Iterator[pa.RecordBatch]]
) -> DataFrame:
    """A table that calls `batches` on each run, with the names of the columns that the run needs."""

    def read(names: list[str] | None) -> pa.RecordBatchReader:
        wanted = schema.names if names is None else names
        return pa.RecordBatchReader.from_batches(pa.schema(map(schema.field, wanted)), batches(wanted))

    return context.read_table(LazyArrowStreamTable([(read, {}, _GUESSED_ROWS)], schema))


@functools.cache
def serial_context() -> SessionContext:
    """A context that keeps rows in order, and runs a projection on the thread that asks for it."""
    return SessionContext(SessionConfig().with_target_partitions(1))


def only_column(frame: Callable[[], DataFrame]) -> pa.Array:
    """Runs a frame of the `serial_context` on a new thread, since this one may be the host's, which cannot wait."""
    with may_refuse(), ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: frame().to_arrow_table()).result().column(0).combine_chunks()


@contextlib.contextmanager
def may_refuse() -> Iterator[None]:
    """Around calls that DataFusion may refuse. It has no class of errors of its own, so keep our logic outside."""
    try:
        yield
    except Exception as error:
        if type(error) not in (Exception, ValueError, RuntimeError, NotImplementedError):
            raise
        raise Declined(f"the host cannot take this plan apart or rebuild it: {error}") from error
