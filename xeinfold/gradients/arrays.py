"""Running the folds of a gradient, whose results are variables for the next."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from dask.base import is_dask_collection

from .. import ir
from ..catalog.aggregates import AnyOf, Sum
from ..ir import Axis, Chunks, Expr, Fold, Grouping, Pipeline, Variable
from ..run import engine
from .aggregates import ValueItself

if TYPE_CHECKING:
    from ..arrays import AnyArray

_ONE_SOURCE = Axis("(one source)", "source", 1)


def array_of(variable: Variable) -> AnyArray:
    assert not isinstance(variable.data, ir.Pending | int), variable
    return variable.data if is_dask_collection(variable.data) else variable.values


def in_reading_order(axes: Iterable[Axis], exprs: Iterable[Expr]) -> tuple[Axis, ...]:
    """`axes` as the largest of the arrays that `exprs` read has them, so that a result lies in memory as that does."""
    largest_first = sorted(ir.variables(*exprs), key=lambda variable: -ir.size_of(variable.dims))
    wanted = set(axes)
    known = dict.fromkeys(axis for variable in largest_first for axis in variable.dims if axis in wanted)
    return (*known, *sorted(wanted.difference(known), key=repr))


def without_repeats(result: Variable, varying: frozenset[Axis]) -> Variable:
    """`result` along only the axes that it is `varying` along."""
    if varying.issuperset(result.dims) or 0 in ir.shape_of(result.dims):
        return result
    first = array_of(result)[(*(slice(None) if axis in varying else 0 for axis in result.dims), ...)]
    return Variable(first.copy(), tuple(axis for axis in result.dims if axis in varying), result.dtype)


def summing(
    value: Expr,
    sources: tuple[Axis, ...],
    outputs: tuple[Axis, ...],
    mask: Expr = ir.TRUE,
    grouping: Grouping | None = None,
    kind: type[Sum] = Sum,
) -> Fold:
    """A fold that adds up `value`, along no axis if need be."""
    if not (sources or grouping) and mask == ir.TRUE:
        return Fold(ValueItself(value=value, dtype=value.dtype, skipna=False), (_ONE_SOURCE,), outputs)
    return Fold(
        kind(value=value, dtype=value.dtype, skipna=False),
        sources or (_ONE_SOURCE,),
        outputs,
        mask=mask,
        grouping=grouping,
    )


class Results:
    """Runs each fold once. `chunks` are those of the forward fold: None if that is in memory."""

    def __init__(self, chunks: Chunks | None, known: Mapping[Fold, Variable]) -> None:
        self._chunks, self.known = chunks, dict(known)

    def _chunks_for(self, folds: Sequence[Fold]) -> Chunks | None:
        lazy = [v for v in ir.variables(*ir.exprs_in(tuple(folds))) if is_dask_collection(v.data)]
        if self._chunks is None and not lazy:
            return None
        chunks: dict[Axis, Sequence[int]] = {}
        for variable in sorted(lazy, key=lambda variable: ir.size_of(variable.dims)):
            chunks |= zip(variable.dims, getattr(variable.data, "chunks", ()), strict=True)
        return chunks | dict(self._chunks or {})

    def of(self, folds: Sequence[Fold]) -> list[Variable]:
        """Those that visit the same pairs share a pass."""
        if new := [fold for fold in dict.fromkeys(folds) if fold not in self.known]:
            arrays = engine.compute(ir.untracked(tuple(new)), self._chunks_for(new))
            for fold, array in zip(new, arrays, strict=True):
                self.known[fold] = Variable(array, fold.result_axes, fold.aggregate.dtype)
        return [self.known[fold] for fold in folds]

    def stored(self, expr: Expr) -> Expr:
        """`expr` as an array, for what many pairs would otherwise compute again."""
        if isinstance(expr, Variable) or not expr.axes:
            return expr
        outputs = in_reading_order(expr.axes, [expr])
        if not isinstance(expr, Pipeline) or expr.skipna or not (expr.kind == "sum" or expr.dtype == ir.BOOL):
            return self.of([summing(expr, (), outputs)])[0]
        aggregate = (Sum if expr.kind == "sum" else AnyOf)(value=expr.args[0], dtype=expr.dtype, skipna=False)
        return self.of([Fold(aggregate, expr.over, outputs)])[0]

    def with_innermost(self, expr: Expr, axis: Axis) -> Expr:
        """`expr`, whose dot products read copies that have `axis` innermost, for vectors that run along it."""
        folds = (node for node in ir.walk(expr) if isinstance(node, Pipeline) and node.positions is None)
        across = {v: None for node in folds for v in ir.variables(node) if axis in v.dims and v.dims[-1] in node.over}
        copies = self.of([summing(v, (), (*(own for own in v.dims if own != axis), axis)) for v in across])
        return ir.substitution(dict(zip(across, copies, strict=True)))(expr)

    def keep_only(self, folds: Collection[Fold]) -> None:
        """Free the other results, once no formula reads them."""
        self.known = {fold: result for fold, result in self.known.items() if fold in folds}


def is_known_to_be_zero(expr: Expr) -> bool:
    return isinstance(expr, Variable) and isinstance(expr.data, np.ndarray) and not expr.data.any()
