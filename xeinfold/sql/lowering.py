"""Lowering SQL values to the IR.

Each value becomes an expression and a condition for NULL. Each aggregate becomes a fold, or is fused into another.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from dask.base import is_dask_collection

from .. import ir
from ..arrays import Array, DType, limits_of
from ..catalog.aggregates import Count, Extreme, Max, Sum
from ..ir import BOOL, F32, F64, FALSE, I64, TRUE, Axis, Constant, Expr, Fold, Pipeline, Variable, call, cast
from ..optimize.pipeline import pending_results
from ..ramp import Ramp, as_ramp
from ..stages import Taken
from . import means, nan_signs, source_order, wording
from .alignment import Alignment
from .declined import Declined
from .gathers import Gathers
from .group_codes import GroupCodes, in_two_steps
from .inputs import Traits
from .tables import Read
from .values import FoldKind, Index, SqlValue, roots

if TYPE_CHECKING:
    from ..arrays import AnyArray

MAX_CELLS = 2**27  # of a result that is stored whole
# These operations give finite results if their inputs are finite and not huge.
_FINITE_OPS = (
    "variable",
    "constant",
    "cast",
    "add",
    "subtract",
    "multiply",
    "negative",
    "absolute",
    "where",
    "inner_sum",
)
Axes = dict[Index, Axis]


@dataclass(frozen=True)
class Nullable:
    """A value in the IR. `expr` means nothing where `null` holds."""

    expr: Expr
    null: Expr = FALSE

    @functools.cached_property
    def holds(self) -> Expr:
        return ir.all_of([self.expr, self.is_known])

    @functools.cached_property
    def is_known(self) -> Expr:
        return FALSE if self.null == TRUE else ir.all_of(map(ir.negation, ir.terms(self.null, "bitwise_or")))


@dataclass(eq=False)
class Deferred(ir.Pending):
    """The result of `fold`. It is optimized into `pending` only if something still reads it after lowering."""

    fold: Fold
    pending: ir.Pending | None = None


def _machine_type(dtype: DType) -> DType:
    return I64 if dtype.kind in "Mm" else dtype


def _chosen(test: Expr, a: Expr, b: Expr) -> Expr:
    if a == b or test in (TRUE, FALSE):
        return b if test == FALSE else a
    if a.dtype != BOOL:
        return call("where", test, a, b)
    return ir.any_of(ir.all_of(side) for side in ((test, a), (ir.negation(test), b)) if side[1] != FALSE)


class SqlLowering:
    def __init__(self, data: Mapping[Read, AnyArray], traits: Mapping[Read, Traits]) -> None:
        self.traits, self.alignment = traits, Alignment(data)
        self.huge = any(found.huge for found in traits.values())
        self.finite = not self.huge and not any(found.infinite for found in traits.values())
        self.folds: list[Fold] = []  # those that will run
        self._pending: dict[Fold, Deferred] = {}  # by the fold before and after renaming, which is slow
        self.chunks: dict[Axis, tuple[int, ...]] = {}
        self._literals: dict[Hashable, Variable] = {}
        self._lowered: dict[Hashable, Nullable] = {}
        self._largest_input = max((array.size for array in data.values()), default=0)
        self.is_lazy = any(map(is_dask_collection, data.values()))
        self._frames: set[tuple[Axis, ...]] = set()  # the sources of the folds over frames
        self._groups = GroupCodes()
        self._gathers = Gathers(self._largest_input)
        self._depth = 0
        self._in_fold = False

    def axes(self, indices: Sequence[Index], role: str) -> Axes:
        """Numbered by position, so that a subquery that the plan repeats gives an equal fold."""
        names = {index: wording.axis_name(f"{role[0]}{n}", index.shown) for n, index in enumerate(indices)}
        return {index: Axis(name, role, self.alignment.size(index)) for index, name in names.items()}

    def check_size(self, axes: Iterable[Axis]) -> None:
        """A result on dask is computed chunk by chunk, so it may be as large as the inputs."""
        most = max(MAX_CELLS, 4 * self._largest_input * self.is_lazy)
        if ir.size_of(axes) > most:
            raise Declined(f"a result of more than {most:,} cells, which the host can stream")

    def is_linear(self) -> bool:
        """Whether every fold planned so far has about as many pairs as the largest input has values.

        A frame takes no more work than that, however many pairs it has.
        """
        plain = (fold for fold in self.folds if fold.sources not in self._frames)
        axes = ({*fold.sources, *fold.outputs} - {fold.grouping and fold.grouping.axis} for fold in plain)
        pairs = (ir.size_of(own - self._gathers.repeats) for own in axes)
        copies = (ir.size_of(copy.dims) for copy in self._gathers.copies)
        return max(pairs, default=0) <= 4 * max([self._largest_input, *copies])

    def _variable(
        self, data: ir.Data, indices: Sequence[Index], axes: Axes, dtype: DType, label: bool = False
    ) -> Variable:
        dims = tuple(axes[index.root] for index in indices)
        if len(set(dims)) < len(dims):
            raise Declined("a diagonal of one table")
        if not isinstance(data, np.ndarray | Ramp | ir.Pending | int):  # It is a dask array.
            self.chunks = dict(zip(dims, data.chunks, strict=True)) | self.chunks
        ramp = as_ramp(data, dtype) if label and isinstance(data, np.ndarray) else None
        return Variable(ramp or data, dims, dtype, label)

    def _listed(self, array: Array, indices: Sequence[Index], axes: Axes) -> Expr:
        if array.dtype == BOOL and (array.all() or not array.any()):
            return TRUE if array.any() else FALSE
        return self._variable(array, indices, axes, array.dtype, label=True)

    def lower(self, value: SqlValue, axes: Axes) -> Nullable:
        key = value, self._in_fold, *[axes[index] for index in value.free]
        if key not in self._lowered:
            self._lowered[key] = self._lower(value, axes)
        return self._lowered[key]

    def _lower(self, value: SqlValue, axes: Axes) -> Nullable:
        op, dtype = value.op, _machine_type(value.dtype)
        if op == "literal":
            if dtype == BOOL:
                return Nullable(Constant(value.number, BOOL))
            if dtype == I64 and abs(value.number) >= 2**63:
                raise Declined("a time beyond the range of nanoseconds")
            return Nullable(self._literals.setdefault((repr(value.number), dtype), ir.parameter(value.number, dtype)))
        if op == "null":
            return Nullable(Constant(0, dtype), TRUE)
        if op == "rank":
            ranks = self.alignment.ranks(value.labels, value.indices[0].root)
            return Nullable(self._variable(ranks, value.indices, axes, I64, label=True))
        if op == "label":
            numbers = self.alignment.numbers(value.indices[0].root)
            return Nullable(cast(self._variable(numbers, value.indices, axes, numbers.dtype, label=True), dtype))
        if op == "stored":
            stored = self.alignment.stored(value.labels, value.indices[0].root)
            return Nullable(TRUE if stored is None else self._variable(stored, value.indices, axes, BOOL, label=True))
        if op == "lookup":
            numbers, nulls = self.alignment.lookup(value)
            return Nullable(self._listed(numbers, value.indices, axes), self._listed(nulls, value.indices, axes))
        if op == "in_group":
            code, index = self.lower(value.args[0], axes).expr, value.indices[0].root
            return Nullable(self._groups.membership(code, self.alignment.places(value.labels, index), axes[index]))
        if op == "only_key":
            raise Declined(f"{value.read[1]!r} has the type {value.dtype}")
        if op == "read":
            table, name = value.read
            data = self.alignment.read(table, name, [index.root for index in value.indices])
            read = self._variable(data, value.indices, axes, dtype)
            return Nullable(read, call("isnan", read) if self.traits.get(value.read, Traits()).nulls else FALSE)
        if op == "aggregate":
            return self._aggregate(value, axes)
        if op == "same_text":
            raise Declined("a comparison of text")
        return self._operation(value, [self.lower(arg, axes) for arg in value.args])

    def _operation(self, value: SqlValue, args: list[Nullable]) -> Nullable:
        op, exprs, null = value.op, [arg.expr for arg in args], ir.any_of(arg.null for arg in args)
        if op in ("same", "interval"):
            return args[0]
        if op == "is_null":
            return Nullable(null)
        if op == "matched":
            return Nullable(exprs[1], ir.any_of([ir.negation(args[0].holds), args[1].null]))
        if op == "among":
            return Nullable(exprs[1], args[0].null)
        if op == "case":
            test = args[0].holds
            return Nullable(_chosen(test, *exprs[1:]), _chosen(test, args[1].null, args[2].null))
        if op in ("bitwise_and", "bitwise_or"):  # One side can settle these although the other is NULL.
            settles = [a.holds if op == "bitwise_or" else Nullable(ir.negation(a.expr), a.null).holds for a in args]
            null = null if null == FALSE else ir.all_of([null, ir.negation(ir.any_of(settles))])
            return Nullable(ir.any_of(settles) if op == "bitwise_or" else ir.all_of(a.holds for a in args), null)
        if op == "cast":
            x = exprs[0]
            if x.op == "multiply" and (x.dtype, value.dtype) == (F32, F64):
                # In float64 the product rounds less, and the optimizer can see its factors.
                return Nullable(call("multiply", *(cast(factor, F64) for factor in x.args)), null)
            return Nullable(cast(x, value.dtype), null)
        if op == "less" and isinstance(exprs[1], Constant) and value.args[0].op == "literal":
            return Nullable(Constant(value.args[0].number < exprs[1].value, BOOL), null)
        if op == "divide":
            return Nullable(self._quotient(*exprs), null)
        result = ir.negation(exprs[0]) if op == "invert" else call(op, *exprs)
        if op == "multiply" and self.huge and result.dtype.kind == "f":
            # Adding 0 keeps the product from fusing with a sum, in which it would not overflow as the host's does.
            result = call("add", result, Constant(-0.0, result.dtype))
        return Nullable(result, null)

    def _is_finite(self, x: Expr) -> bool:
        def stays_finite(node: Expr) -> bool:
            divisor = node.args[1] if node.op == "divide" else None
            if isinstance(divisor, Variable) and not divisor.dims:
                return bool(1e-9 < abs(divisor.values) < np.inf)
            if isinstance(node, Variable):
                return not isinstance(node.data, Deferred) and (
                    not node.label or bool(np.all(np.abs(node.values) < 1e50))
                )
            return node.op in _FINITE_OPS

        floats = [node for node in ir.walk(x) if node.dtype.kind == "f"]
        return not floats or (self.finite and all(map(stays_finite, floats)))

    def _aggregate(self, value: SqlValue, axes: Axes) -> Nullable:
        count = self._folded(Count, value, axes)
        if value.folding.kind is Count:
            return Nullable(count)
        result = self._folded(value.folding.kind, value, axes)
        if value.folding.finite and result.dtype.kind == "f":
            largest = float(np.finfo(result.dtype).max)
            bound, op = (-largest, "maximum") if value.folding.kind is Max else (largest, "minimum")
            result = call(op, result, Constant(bound, result.dtype))
        if isinstance(count, Constant):
            return Nullable(result, FALSE if count.detail else TRUE)
        return Nullable(result, call("equal", count, Constant(0, I64)))

    def _inside(self, value: SqlValue, axes: Axes) -> tuple[Expr, Expr]:
        """An aggregate's operand, and the mask of the rows that count."""
        before, self._in_fold = self._in_fold, True
        operand, *conditions = (self.lower(arg, axes) for arg in value.args)
        self._in_fold = before
        return operand.expr, ir.all_of([*(condition.holds for condition in conditions), operand.is_known])

    def _folded(self, kind: FoldKind, value: SqlValue, axes: Axes) -> Expr:
        over, free = roots(value.indices), value.free
        sizes = [self.alignment.size(index) for index in over]
        if not over:
            # A sum or an extreme of one value is that value, but another aggregate need not be.
            if kind is not Count and kind.inner_fold is None:
                raise Declined(f"the aggregate {kind.name} of single rows")
            x, mask = self._inside(value, axes)
            return cast(mask, I64) if kind is Count else x
        if (
            self._in_fold
            and value.folding.result_size > 4 * self._largest_input
            and 0 not in sizes
            and (fused := self._fused(kind, value, axes))
        ):
            return fused
        sources = self.axes(source_order.in_order(value, self.alignment.size), "source")
        own = self.axes(free, "shared")
        x, mask = self._inside(value, own | sources)
        if kind is Count:
            return self._count(value, mask, sources, own, {own[index]: axes[index] for index in free})
        fold = self._fold(value, kind, x, mask, sources, own)
        fold = means.divided_within(fold, self._producer, self._is_finite) or fold
        return self._result(fold, {own[index]: axes[index] for index in free})

    def _count(self, value: SqlValue, mask: Expr, sources: Axes, own: Axes, outer: Mapping[Axis, Axis]) -> Expr:
        if mask == FALSE:
            return Constant(0, I64)
        # Apply the conditions that read no source after the fold. What is left is often a count that another
        # aggregate needs too, and then it runs once.
        varying = ir.all_of(c for c in ir.conjuncts(mask) if not c.axes.isdisjoint(sources.values()))
        fixed = ir.all_of(c for c in ir.conjuncts(mask) if c.axes.isdisjoint(sources.values()))
        # A source that no condition reads only multiplies the count.
        read = {index: axis for index, axis in sources.items() if axis in varying.axes}
        copies = math.prod(axis.size for index, axis in sources.items() if index not in read)
        count: Expr = Constant(copies, I64)
        if read:
            once = self._result(self._fold(value, Count, TRUE, varying, read, own), outer)
            count = once if copies == 1 else call("multiply", once, count)
        return count if fixed == TRUE else call("where", ir.renamed(fixed, outer), count, Constant(0, I64))

    def _fold(self, value: SqlValue, kind: FoldKind, x: Expr, mask: Expr, sources: Axes, own: Axes) -> Fold:
        over, outputs = tuple(sources.values()), tuple(axis for axis in own.values() if axis in x.axes | mask.axes)
        self.check_size(outputs)
        self._frames.update([over] * value.folding.framed)
        nan_wins = issubclass(kind, Extreme) and not self._is_finite(x) and nan_signs.wins(value, kind.greatest)
        aggregate = kind.for_sql(x.args if x.op == "operands" else (x,), nan_wins)
        return Fold(aggregate, over, outputs, frozenset(outputs) - ir.axes_beside(over, [x, mask]), mask)

    def _result(self, fold: Fold, outer: Mapping[Axis, Axis]) -> Variable:
        """The array that `fold` will give, along `outer` axes. Equal folds give the same one."""
        new = {
            axis: Axis(wording.axis_name(f"t{n}", wording.shown(axis)), "shared", axis.size)
            for n, axis in enumerate(fold.outputs)
        }
        self.chunks = {new[axis]: self.chunks[axis] for axis in new if axis in self.chunks} | self.chunks
        if (pending := self._pending.get(fold)) is None:
            targets = frozenset(map(new.__getitem__, fold.targets))
            numbered = replace(ir.renamed(fold, new), outputs=tuple(new.values()), targets=targets)
            pending = self._pending[fold] = self._pending.setdefault(numbered, Deferred(numbered))
        return Variable(pending, tuple(outer[axis] for axis in fold.outputs), fold.aggregate.dtype)

    def _producer(self, expr: Expr) -> Fold | None:
        return expr.data.fold if isinstance(expr, Variable) and isinstance(expr.data, Deferred) else None

    def _quotient(self, total: Expr, divisor: Expr) -> Expr:
        if (fold := self._producer(total)) is not None and isinstance(total, Variable) and divisor.axes <= total.axes:
            inside = ir.renamed(divisor, dict(zip(total.dims, fold.outputs, strict=True)))
            if (mean := means.divided_after(fold, inside, self._producer, self._is_finite)) is not None:
                return self._result(mean, dict(zip(fold.outputs, total.dims, strict=True)))
        return call("divide", total, divisor)

    def planned(self, data: ir.Data) -> ir.Data:
        """What the engine takes for a variable's data. Only folds that are still needed get this far."""
        if not isinstance(data, Deferred):
            return data
        if data.pending is None:

            def rule(node: Expr) -> Expr:
                if isinstance(node, Variable) and isinstance(node.data, Deferred):
                    return Variable(self.planned(node.data), node.dims, node.dtype)
                return node

            fold, moved = self._groups.grouped(data.fold)
            fold = self._gathers.applied(ir.rewritten(fold, rule, ("variable",)))
            for copy in self._gathers.copies:
                if ir.size_of(copy.dims) > self._largest_input:
                    self.check_size(copy.dims)
            (data.pending,) = pending_results([in_two_steps(fold, self._first_step) or fold], None)
            if fold.grouping is not None and moved is not None:
                data.pending = Taken(data.pending, fold.outputs.index(fold.grouping.axis), moved)
            self.folds.append(fold)
        return data.pending

    def _first_step(self, fold: Fold, outer: Mapping[Axis, Axis]) -> Variable:
        self.chunks |= {new: self.chunks[old] for new, old in outer.items() if old in self.chunks}
        (pending,) = pending_results([fold], None)
        return Variable(pending, tuple(outer.get(axis, axis) for axis in fold.outputs), fold.aggregate.dtype)

    def _fused(self, kind: FoldKind, value: SqlValue, axes: Axes) -> Expr | None:
        """The aggregate as a part of the fold that reads it, for a result too large to store. None if it cannot be."""
        self._depth += 1
        inner = self.axes(roots(value.indices), f"inner{self._depth}")
        x, mask = self._inside(value, axes | inner)
        self._depth -= 1
        over = tuple(inner.values())
        if kind is Count:
            if mask in (TRUE, FALSE):
                return Constant(ir.size_of(over) * (mask == TRUE), I64)
            kind, x, mask = Sum, cast(mask, I64), TRUE
        if (inner_fold := kind.inner_fold) is None:
            return None
        if mask != TRUE:
            least, greatest = limits_of(x.dtype)
            x = call("where", mask, x, Constant({"sum": 0, "min": greatest, "max": least}[inner_fold], x.dtype))
        return Pipeline(inner_fold, x, over, skipna=False, fused=True) if x.axes >= set(over) else None
