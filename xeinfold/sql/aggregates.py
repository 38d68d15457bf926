"""The host's aggregates, as folds of the catalog's."""

from __future__ import annotations

import math

from ..arrays import DType
from ..catalog.aggregates import Count, Extreme, Mean, Sum, aggregate_in_sql
from ..ir import F64, I64
from . import scalars
from .declined import Declined
from .values import Folding, FoldKind, Index, SqlValue


def aggregate_value(
    name: str,
    x: SqlValue,
    over: tuple[Index, ...],
    conditions: tuple[SqlValue, ...],
    grouped: bool,
    framed: bool = False,
) -> SqlValue:
    free = {index for value in (x, *conditions) for index in value.free}.difference(over)
    result_size = math.prod(max((len(labels.values) for labels in index.labels), default=index.size) for index in free)

    def folded(kind: FoldKind, operand: SqlValue, dtype: DType) -> SqlValue:
        return SqlValue(
            "aggregate",
            (operand, *conditions),
            dtype,
            over,
            Folding(kind, result_size, grouped and issubclass(kind, Extreme), framed),
        )

    declared = aggregate_in_sql(name)
    if declared is Count:
        return folded(Count, x, I64)
    if declared is None or x.dtype.kind not in "bif":
        raise Declined(f"the aggregate {name} of {x.dtype}")
    dtype = declared.sql_type(x.dtype)
    operand = scalars.cast(x, dtype.name)
    if declared is Mean:  # The host divides a sum by a count, and a query often needs those folds anyway.
        count = SqlValue("cast", (folded(Count, x, I64),), F64)
        return SqlValue("divide", (folded(Sum, operand, dtype), count), F64)
    return folded(declared, operand, dtype)
