"""A whole call to folds, and their arrays back to labelled results."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from .. import ir, reference
from ..catalog.aggregates import DeclaredAggregate, Mean
from ..formula.aggregates import AggregateSpec
from ..formula.nodes import VariableNode
from ..formula.operands import Operand, node_of
from ..ir import F64, I64, TRUE, Axis, Expr, Fold, parameter
from ..optimize import rewrite
from ..optimize.offsets import at_offsets, depends_on_offset
from . import attributes, hazards, layout, least_count, terms
from .aggregates import AggregateBinder, Setting
from .binder import Binder
from .groups import Groups, bind_groups
from .labelling import Labelling
from .request import Request
from .scope import Read, Scope

if TYPE_CHECKING:
    from ..arrays import AnyArray


@dataclass(frozen=True)
class Meaning:
    """What a fold's numbers stand for. A state must record it, since it is finished with no data at hand."""

    value: terms.Term
    key: terms.Term | None
    text_can_be_empty: bool
    value_attrs: attributes.Attrs  # of a bare variable
    group_dims: tuple[Hashable, ...]  # one for each key of `by`


@dataclass(frozen=True)
class Bound:
    """One aggregate's fold, and what makes a DataArray of its result."""

    fold: Fold
    formula: str
    chunks: dict[Axis, tuple[int, ...]] | None  # None for data in memory
    labelling: Labelling
    guards: list[hazards.Guard]
    binding_bytes: int = 0  # at most, while its groups were found
    meaning: Meaning | None = None  # only for a partial result
    definitions: Mapping[Expr, Expr] = field(default_factory=dict)  # see `Reader`

    def labelled(self, array: AnyArray) -> xr.DataArray:
        for guard in self.guards:
            array = guard.on(array)
        return self.labelling.on(array)


def _every_target_has(request: Request, mask: Expr, groups: Groups | None, pairs: int) -> bool:
    """Whether `mask` surely leaves each result `pairs` pairs, given enough sources. False if that is unknown."""
    if groups is not None:
        return pairs == 1 and not groups.may_be_empty and mask == TRUE
    if mask == TRUE or pairs > 1:
        return mask == TRUE
    if request.onto is not None or not all(v.label for v in ir.variables(mask)):
        return False
    twins = {source: source._replace(role="target") for source in mask.axes if source.role == "source"}
    if all(depends_on_offset([mask], source, target) for source, target in twins.items()):
        mask = at_offsets(mask, twins, dict.fromkeys(twins, np.zeros(1, I64)))  # One target then speaks for all.
    diagonal = ir.on_target_side(mask)  # A target that admits itself as a source has a pair.
    is_square = len({axis[:2] for axis in diagonal.axes}) == len(diagonal.axes)
    return is_square and bool(reference.evaluate(diagonal, tuple(diagonal.axes)).all())


def _smoothed(aggregate: DeclaredAggregate, request: Request, outputs: tuple[Axis, ...]) -> Mean:
    smoothing = request.smoothing
    assert smoothing is not None and isinstance(aggregate, Mean)
    if smoothing.min_count > 1:
        aggregate = replace(aggregate, min_count=parameter(smoothing.min_count, I64))
    if smoothing.min_coverage > 0:
        # The limit is on missing weight over present weight, so that full coverage is exactly 0. Any other limit is
        # raised by a few ulp, so that the rounding of the sums cannot fail a target that is just at it.
        share = (1 - smoothing.min_coverage) / smoothing.min_coverage * (1 + 16 * float(np.finfo(aggregate.dtype).eps))
        aggregate = replace(aggregate, most_missing=parameter(share, F64))
    own = ir.on_target_side(aggregate.value)
    if request.onto is None and not smoothing.fill_missing and own.axes <= set(outputs):
        aggregate = replace(aggregate, keep=ir.present(own))
    return aggregate


def bind(
    request: Request, specs: Mapping[Hashable, tuple[AggregateSpec, Operand | None]], is_lone: bool = False
) -> dict[Hashable, Bound]:
    """`specs` has each aggregate, and the operand to take if it names none. `is_lone` gives a scalar target an axis."""
    scope = Scope(request.obj, request.over, request.onto, is_lone)
    scope.wanted = request.wanted
    binder = Binder(scope)
    binder.skipna = request.skipna
    with binder.planning(), scope.recording() as mask_reads:
        mask = TRUE if request.where is None else terms.boolean(binder.term(request.where), "where")
    groups = bind_groups(binder, request.by)
    grouping = groups.grouping if groups else None
    mask = ir.all_of([mask, groups.mask]) if groups else mask
    has_pairs = functools.partial(_every_target_has, request, mask, groups)
    setting = Setting(request.fill_value, has_pairs, request.is_partial)
    results = {}
    for key, (spec, default) in specs.items():
        operand = spec.value if spec.value is not None else default
        assert operand is not None
        with scope.recording() as value_reads:
            aggregate_binder = AggregateBinder(binder, spec, operand, setting)
        with scope.recording() as setting_reads:
            bound = aggregate_binder.bind()
        other_reads = setting_reads + mask_reads + (groups.reads if groups else [])
        reads = value_reads + other_reads
        sources = scope.source_axes()
        if value_reads:
            _check_folds_something(sources, reads, spec, operand)
        outputs = layout.output_axes(request, value_reads, other_reads, groups)
        aggregate = bound.aggregate if request.smoothing is None else _smoothed(bound.aggregate, request, outputs)
        targets = _targets(outputs, reads, binder.widths) or _queries(reads)
        fold = rewrite.normalized(
            Fold(aggregate, (*(groups.layers if groups else ()), *sources), outputs, targets, mask, grouping)
        )
        dims = layout.result_dims(fold.result_axes, groups)
        node = node_of(operand)
        bare = value_reads[0].array if isinstance(node, VariableNode) else None
        coords = layout.coordinates(request, reads, dims, groups.labels if groups else {})
        leading = None if bound.leading_labels is None else fold.result_axes[-1].name
        if leading is not None:
            coords = coords.assign({leading: bound.leading_labels})
        attrs, encoding = (
            ({}, {})
            if bare is None or not isinstance(node, VariableNode)
            else attributes.of_value(request, spec.declared, node.name, bare, dims, coords)
        )
        name = None if bare is None else bare.name
        results[key] = Bound(
            fold,
            _formula(request, spec, operand),
            layout.chunks_of(request, reads, fold, groups),
            Labelling(
                dims, dict(coords.variables), dict(coords.xindexes), name, attrs, encoding, bound.restore, leading
            ),
            hazards.check(scope, request, fold),
            groups.finding_bytes if groups else 0,
            definitions=binder.definitions,
        )
        if request.is_partial:
            found, own = aggregate_binder, {} if bare is None else dict(bare.attrs)
            group_dims = tuple(groups.labels) if groups else ()
            meaning = Meaning(found.term, found.key_term, found.text_can_be_empty, own, group_dims)
            results[key] = replace(results[key], meaning=meaning)
        if request.min_count is not None:
            counting = AggregateBinder(binder, least_count.COUNT, operand, setting)
            counted = least_count.pairs_of(fold, counting.presence())
            labelling = Labelling(layout.result_dims(outputs, groups), {}, {}, None, {}, {}, None)
            results[least_count.CountOf(key)] = Bound(counted, "", results[key].chunks, labelling, [])
        if not targets and not is_lone and _has_scalar_target(request, reads):
            # Along an axis it runs as it does among other targets, and so has their bits. `labelled` drops the axis.
            for name, lone in bind(request, {key: (spec, default)}, True).items():
                results[name] = replace(results[name], fold=lone.fold, definitions=lone.definitions)
    if request.onto is not None and not scope.onto_was_read:
        raise ValueError(
            "nothing reads onto: mention a target by name, with xf.target or a pair helper, or leave it out"
        )
    return results


def _has_scalar_target(request: Request, reads: list[Read]) -> bool:
    """For a fold with no target axis: whether it reads `onto` or a query. A row's length, say, makes no target."""
    return any(
        read.side == "target" and (request.onto is not None or any(a.role.startswith("inner") for a in read.axes))
        for read in reads
    )


def _targets(outputs: tuple[Axis, ...], reads: list[Read], widths: Set[Read]) -> frozenset[Axis]:
    """The outputs that only the target side has. An axis that only `widths` have lists bandwidths."""
    on_sources = {axis for read in reads if read.side == "source" for axis in read.axes}
    of_others = {axis for read in reads if read not in widths for axis in read.axes}
    on_sources |= {axis for read in widths for axis in read.axes if axis.role == "shared"} - of_others
    return frozenset(axis for axis in outputs if axis not in on_sources and axis.role != "group")


def _queries(reads: list[Read]) -> frozenset[Axis]:
    """The axes that queries have and keys lack. They are targets, even if a stored mask or bias has them too."""
    axes: dict[str, set[Axis]] = {"source": set(), "target": set()}
    for read in reads:
        if read.side in axes and any(axis.role.startswith("inner") for axis in read.axes):
            axes[read.side].update(read.axes)
    is_paired = any(axis.role == "source" for axis in axes["source"])
    return frozenset(axis for axis in axes["target"] - axes["source"] if is_paired and axis.role == "shared")


def _check_folds_something(sources: tuple[Axis, ...], reads: list[Read], spec: AggregateSpec, operand: Operand) -> None:
    mentioned = {axis for read in reads for axis in read.axes}
    for axis in sources:
        if axis not in mentioned:
            dims = list(dict.fromkeys(dim for read in reads if read.side == "source" for dim in read.array.dims))
            raise ValueError(
                f"over names {axis.name!r}, but the sources of xf.{spec.declared.name}({operand!r}) have only {dims}"
            )


def _formula(request: Request, spec: AggregateSpec, operand: Operand) -> str:
    parts = [spec._replace(value=operand).text(), f"over={list(request.over)}"]
    if request.where is not None:
        parts.append(f"where={request.where!r}")
    if request.by:
        parts.append(f"by={[getattr(name, 'name', name) for name in request.by]}")
    if request.min_count is not None:
        parts.append(f"min_count={request.min_count}")
    return f"fold({', '.join(parts)})"
