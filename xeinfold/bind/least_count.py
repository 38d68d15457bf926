"""`min_count`, for any aggregate: a second fold counts the pairs that take part, usually in the same pass."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from .. import ir
from ..catalog.aggregates import Count, Normalized, Weighted
from ..formula import aggregates
from ..ir import F64, I64, Constant, Expr, Fold, call

COUNT = aggregates.spec_of(aggregates.count())


@dataclass(frozen=True)
class CountOf:
    """The name, among a call's results, of the count for the result `name`."""

    name: Hashable


def pairs_of(fold: Fold, presence: Expr) -> Fold:
    """The fold that counts the pairs that take part in `fold`. `presence` is NaN where its value is missing."""
    aggregate = fold.aggregate
    conditions = [aggregate.where]
    if aggregate.skipna:
        operands = [operand for operand in ir.exprs_in(aggregate) if not operand.axes.isdisjoint(fold.sources)]
        conditions += [ir.present(operand) for operand in operands if operand != aggregate.value]
    if isinstance(aggregate, Weighted):
        conditions += aggregate.has_weight()
    if isinstance(aggregate, Normalized) and (score := aggregate.log_weight) is not None:
        conditions.append(call("less" if aggregate.skipna else "not_equal", Constant(-np.inf, score.dtype), score))
    count = Count(value=presence, dtype=I64, skipna=aggregate.skipna, where=ir.all_of(conditions))
    return replace(fold, aggregate=count)


def applying_bytes(folds: Sequence[Fold]) -> int:
    """What `applied` holds at most: these results and counts, their masks, and copies that may have wider types."""
    return sum((2 * fold.aggregate.dtype.itemsize + 5) * ir.size_of(fold.result_axes) for fold in folds)


def applied(results: Mapping[Hashable, xr.DataArray], least: int) -> dict[Hashable, xr.DataArray]:
    """The results without their counts, and missing where the count is under `least`."""

    def kept(name: Hashable) -> xr.DataArray:
        result = results[name]
        values = result.variable.astype(F64) if result.dtype.kind == "b" else result.variable
        return result.copy(deep=False, data=values.where(results[CountOf(name)].variable >= least).data)

    return {name: kept(name) for name in results if not isinstance(name, CountOf)}
