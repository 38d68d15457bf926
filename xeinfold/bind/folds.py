"""A whole call to folds, and their arrays back to labelled results."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from dask.array import Array as DaskArray

from .. import ir, reference, rewrite
from ..aggregates import Aggregate
from ..ir import F64, I64, TRUE, Axis, Expr, Fold, Grouping, Variable, call, parameter
from ..operands import Operand
from . import terms
from .aggregates import AggregateBinder, Setting
from .binder import Binder
from .scope import Labelled, Read, Scope

_KEEP_ATTRS = ("sum", "mean", "std", "min", "max", "min_by", "max_by")


@dataclass(frozen=True)
class Smoothing:
    min_count: int
    min_coverage: float
    fill_missing: bool


@dataclass(frozen=True)
class Request:
    """A call's arguments, other than its aggregates."""

    obj: Labelled
    over: tuple[Hashable, ...]
    where: Operand | None = None
    onto: Labelled | None = None
    by: tuple[Any, ...] = ()
    skipna: bool = True
    fill_value: Any = math.nan
    smoothing: Smoothing | None = None


@dataclass(frozen=True)
class Groups:
    grouping: Grouping
    labels: dict[Hashable, xr.Variable]
    reads: list[Read]


@dataclass(frozen=True)
class Bound:
    """One aggregate's fold, and what makes a DataArray of its result."""

    fold: Fold
    formula: str
    chunks: dict[Axis, tuple[int, ...]] | None  # None for data in memory
    dims: dict[Hashable, int]
    coords: xr.Coordinates
    name: Hashable
    attrs: Mapping[Hashable, Any]
    restore: Callable[[Any], Any] | None
    hazards: list[tuple[Any, str]] = field(default_factory=list)  # lazy flags that must stay false

    def labelled(self, array: Any) -> xr.DataArray:
        for flag, message in self.hazards:
            array = array.map_blocks(_guarded, flag, message, meta=array._meta)
        if self.restore is not None:
            array = self.restore(array) if isinstance(array, np.ndarray) else _mapped(self.restore, array)
        variable = xr.Variable(tuple(self.dims), array.reshape(tuple(self.dims.values())), dict(self.attrs))
        result = xr.DataArray(variable, coords=self.coords)
        result.name = self.name
        return result


def _mapped(function: Callable[[Any], Any], array: Any) -> Any:
    return array.map_blocks(function, meta=function(np.zeros((0,) * max(array.ndim, 1), array.dtype)))


def _guarded(block: Any, flag: Any, message: str) -> Any:
    if flag:
        raise ValueError(message)
    return block


def _groups(scope: Scope, by: tuple[Any, ...]) -> Groups | None:
    if not by:
        return None
    reads = [scope.read(name, "source") for name in by]
    axes = tuple(dict.fromkeys(axis for read in reads for axis in read.axes))
    code, labels = np.zeros((1,) * len(axes), I64), dict[Hashable, xr.Variable]()
    for read in reads:
        name, values = read.array.name, read.array.to_numpy()
        if name is None or name in labels:
            raise ValueError(f"by needs DataArrays with names of their own; found the name {name!r}")
        if not read.axes or any(axis.role != "source" for axis in read.axes):
            raise ValueError(
                f"by must lie along dimensions of over={list(scope.over)}; {read.title} has {list(read.array.dims)}"
            )
        places, found = pd.factorize(values.ravel().astype(values.dtype.newbyteorder("="), copy=False), sort=True)
        places = ir.aligned(places.reshape(values.shape), read.axes, axes)
        code = np.where((code < 0) | (places < 0), -1, code * len(found) + places) if labels else places
        labels[name] = xr.Variable((name,), np.asarray(found, values.dtype), read.array.attrs)
    axis = Axis(tuple(labels), "group", math.prod(variable.size for variable in labels.values()))
    code = np.broadcast_to(code.astype(I64, copy=False), ir.shape_of(axes))
    return Groups(Grouping(axis, Variable(code, axes, I64, label=True)), labels, reads)


def _admits_itself(mask: Operand | None) -> bool:
    """Whether the mask admits the pair of each target with itself, given labels that are not missing."""
    if mask is None:
        return True
    if mask._op in ("bitwise_and", "bitwise_or"):
        return (all if mask._op == "bitwise_and" else any)(map(_admits_itself, mask._args))
    return mask._op in ("causal", "window")


def _every_target_has(request: Request, mask: Expr, groups: Groups | None, pairs: int) -> bool:
    if groups is not None:
        return pairs == 1 and len(groups.labels) == 1 and mask == TRUE
    if mask == TRUE or pairs > 1:
        return mask == TRUE
    if request.onto is not None or not _admits_itself(request.where) or not all(v.label for v in ir.variables(mask)):
        return False
    diagonal = _on_target_side(mask)
    return bool(reference.evaluate(diagonal, tuple(diagonal.axes)).all())


def _output_axes(request: Request, value: list[Read], others: list[Read], group: Axis | None) -> tuple[Axis, ...]:
    mentioned = dict.fromkeys(a for read in value + others for a in read.axes if a.role in ("target", "shared"))
    twins = {axis.name: axis for axis in mentioned if axis.role == "target"}
    # Where the value reads both sides, the source side gives the order.
    leading = [read for read in value if read.side == "source"] or value
    places = dict.fromkeys(axis for read in leading for axis in read.axes if not axis.role.startswith("inner"))
    ordered: list[Axis] = []
    gap = None
    for axis in places:
        if axis.role == "source" and gap is None:
            gap = len(ordered) + (axis.name in twins)
        kept = twins.get(axis.name) if axis.role == "source" else axis
        if kept is not None and kept not in ordered:
            ordered.append(kept)
    onto = [] if request.onto is None else list(request.onto.dims)
    new = [axis for axis in mentioned if axis not in ordered]
    of_onto = [axis for axis in new if axis.name in onto]
    if isinstance(request.onto, xr.DataArray) or all(len(read.axes) < 2 for read in others if read.side == "target"):
        of_onto.sort(key=lambda axis: onto.index(axis.name))
    new = of_onto + [axis for axis in new if axis not in of_onto] + ([] if group is None else [group])
    gap = len(ordered) if gap is None else gap
    return (*ordered[:gap], *new, *ordered[gap:])


def _coordinates(
    reads: list[Read], dims: Mapping[Hashable, int], new: Mapping[Hashable, xr.Variable]
) -> xr.Coordinates:
    found: dict[Hashable, xr.Variable] = {}
    indexes: dict[Hashable, Any] = {}
    for read in sorted(reads, key=lambda read: read.side != "target"):
        surviving = {axis.name for axis in read.axes if axis.role in ("target", "shared")}
        own_indexes = read.array.xindexes
        for name, variable in read.array.coords.variables.items():
            made_up = read.is_position and name in read.array.dims and name not in own_indexes
            clashes = name in dims and variable.dims != (name,)
            if name not in found and name not in new and set(variable.dims) <= surviving and not (made_up or clashes):
                found[name] = variable
                if name in own_indexes:
                    indexes[name] = own_indexes[name]
    coords = xr.Coordinates(found, indexes=indexes)
    return coords.assign(new) if new else coords


def _chunks(request: Request, reads: list[Read], fold: Fold) -> dict[Axis, tuple[int, ...]] | None:
    """Along each axis, the chunks of the largest lazy variable that has it. A twin has its source's by default."""
    lazy = sorted((read for read in reads if read.chunks is not None), key=lambda read: -read.array.size)
    is_lazy = any(not read.is_coordinate or read is reads[0] for read in lazy)
    if not is_lazy and not any(isinstance(v.data, DaskArray) for v in ir.variables(*ir.exprs_in(fold))):
        return None
    chunks: dict[Axis, tuple[int, ...]] = {}
    for read in lazy:
        chunks = dict(zip(read.axes, read.chunks or (), strict=True)) | chunks
    if request.onto is None:
        of_targets = {axis.name: own for axis, own in chunks.items() if axis.role == "source"}
    else:
        held = request.onto.variables.values() if isinstance(request.onto, xr.Dataset) else [request.onto.variable]
        of_targets = {dim: own for variable in held for dim, own in variable.chunksizes.items()}
    return {
        axis: of_targets[axis.name] for axis in fold.targets if sum(of_targets.get(axis.name, [-1])) == axis.size
    } | chunks


def _on_target_side(expr: Expr) -> Expr:
    def twin(node: Expr) -> Expr:
        if not isinstance(node, Variable):
            return node
        dims = tuple(axis._replace(role="target") if axis.role == "source" else axis for axis in node.dims)
        return Variable(node.data, dims, node.dtype, node.label)

    return ir.transformer(twin)(expr)


def _smoothed(aggregate: ir.Aggregate, request: Request, outputs: tuple[Axis, ...]) -> ir.Aggregate:
    smoothing = request.smoothing
    assert smoothing is not None
    if smoothing.min_count > 1:
        aggregate = replace(aggregate, min_count=parameter(smoothing.min_count, I64))
    if smoothing.min_coverage > 0:
        aggregate = replace(
            aggregate,
            min_coverage=parameter(smoothing.min_coverage * (1 - _COVERAGE_SLACK[aggregate.dtype.itemsize]), F64),
        )
    own = _on_target_side(aggregate.value)
    if request.onto is None and not smoothing.fill_missing and own.axes <= set(outputs):
        aggregate = replace(aggregate, keep=ir.present(own))
    return aggregate


# Full coverage must pass min_coverage=1 although its two sums round differently. By the result's size in bytes.
_COVERAGE_SLACK = {4: 1e-6, 8: 1e-14}


def _hazards(scope: Scope, request: Request, fold: Fold) -> list[tuple[Any, str]]:
    """Raise if a cell that must not take part does. Where only lazy values can tell, return lazy flags."""
    (aggregate,) = fold.aggregates
    lazy = []
    for side, cells, message in scope.hazards:
        if side == "target" and request.onto is None:
            continue  # The same cells are sources, and as targets they reach nothing.
        conditions = ir.conjuncts(fold.mask, aggregate.where, ir.present(aggregate.value) if aggregate.skipna else None)
        conditions += [call("weighs", factor) for factor in ir.terms(aggregate.weight, "multiply")]
        own = [c for c in conditions if side == "source" and not c.axes & fold.targets]
        taking_part = ir.all_of([cells, *own])
        flag = reference.evaluate(taking_part, tuple(sorted(taking_part.axes, key=str))).any()
        if isinstance(flag, np.generic):
            _guarded(None, flag, message)
        else:
            lazy.append((flag, message))
    return lazy


def bind(request: Request, specs: Mapping[Hashable, tuple[Aggregate, Operand | None]]) -> dict[Hashable, Bound]:
    """`specs` has each aggregate, and the operand to take if it names none."""
    scope = Scope(request.obj, request.over, request.onto)
    binder = Binder(scope)
    binder.skipna = request.skipna
    with binder.planning():
        mask = TRUE if request.where is None else terms.boolean(binder.term(request.where), "where")
    mask_reads = list(scope.reads)
    groups = _groups(scope, request.by)
    grouping = groups.grouping if groups else None
    has_pairs = functools.partial(_every_target_has, request, mask, groups)
    results = {}
    for key, (spec, default) in specs.items():
        operand = spec._value if spec._value is not None else default
        assert operand is not None
        start = len(scope.reads)
        aggregate_binder = AggregateBinder(binder, spec, operand, Setting(request.fill_value, has_pairs))
        value_reads = scope.reads[start:]
        bound = aggregate_binder.bind()
        other_reads = scope.reads[start + len(value_reads) :] + mask_reads
        reads = value_reads + other_reads
        sources = scope.source_axes()
        if value_reads:
            _check_folds_something(sources, reads + (groups.reads if groups else []), spec, operand)
        outputs = _output_axes(request, value_reads, other_reads, grouping.axis if grouping else None)
        aggregate = bound.aggregate if request.smoothing is None else _smoothed(bound.aggregate, request, outputs)
        on_sources = {axis for read in reads if read.side == "source" for axis in read.axes}
        targets = frozenset(axis for axis in outputs if axis not in on_sources and axis.role != "group")
        fold = rewrite.normalized(Fold((aggregate,), sources, outputs, targets, mask, grouping))
        dims = _result_dims(fold.result_axes(aggregate), groups)
        bare = value_reads[0].array if operand._op in ("source", "target") else None
        results[key] = Bound(
            fold,
            _formula(request, spec, operand),
            _chunks(request, reads, fold),
            dims,
            _coordinates(reads, dims, groups.labels if groups else {}),
            None if bare is None else bare.name,
            bare.attrs if bare is not None and spec._kind in _KEEP_ATTRS else {},
            bound.restore,
            _hazards(scope, request, fold),
        )
    if request.onto is not None and not scope.onto_was_read:
        raise ValueError(
            "nothing reads onto: mention a target by name, with xf.target or a pair helper, or leave it out"
        )
    return results


def _check_folds_something(sources: tuple[Axis, ...], reads: list[Read], spec: Aggregate, operand: Operand) -> None:
    mentioned = {axis for read in reads for axis in read.axes}
    for axis in sources:
        if axis not in mentioned:
            dims = list(dict.fromkeys(dim for read in reads if read.side == "source" for dim in read.array.dims))
            raise ValueError(
                f"over names {axis.name!r}, but the sources of xf.{spec._kind}({operand!r}) have only {dims}"
            )


def _result_dims(axes: tuple[Axis, ...], groups: Groups | None) -> dict[Hashable, int]:
    dims: dict[Hashable, int] = {}
    for axis in axes:
        sizes = (
            {name: v.size for name, v in groups.labels.items()}
            if groups and axis.role == "group"
            else {axis.name: axis.size}
        )
        if repeated := [name for name in sizes if name in dims]:
            raise ValueError(f"the result would have the dimension {repeated[0]!r} twice; rename what by or dim adds")
        dims |= sizes
    return dims


def _formula(request: Request, spec: Aggregate, operand: Operand) -> str:
    parts = [repr(Aggregate(spec._kind, operand, spec._operands, **spec._options)), f"over={list(request.over)}"]
    if request.where is not None:
        parts.append(f"where={request.where!r}")
    if request.by:
        parts.append(f"by={[getattr(name, 'name', name) for name in request.by]}")
    return f"fold({', '.join(parts)})"
