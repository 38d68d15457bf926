"""A subtree of a query that runs as folds: its `Plan`, and its rows as Arrow batches."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from dask.base import compute, is_dask_collection
from datafusion import LogicalPlan

from .. import ir, reference
from ..arrays import Array
from ..explain.report import Plan
from ..ir import FALSE, TRUE, Axis, Variable
from ..ramp import Ramp
from ..run import engine
from ..tiling.ranges import Box, box_extents, boxes, edges_of, every, extents, longest, shifted
from . import inputs, pruning, wording
from .algebra import Translator
from .arrow_columns import BoxRows, ListedColumn
from .declined import Declined
from .host import RawExpr
from .inputs import Traits
from .lowering import SqlLowering
from .registry import Registry
from .tables import Positions, Read, indexer
from .values import Column, Relation, SqlValue, reads_in, roots

if TYPE_CHECKING:
    from ..arrays import AnyArray

_LISTED = ("label", "lookup")  # Columns that need no formula, and so may have any type.
_BATCH_ROWS = 2**17
WINDOW_CELLS = 2**24


def _is_same_view(a: AnyArray, b: AnyArray) -> bool:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return a.__array_interface__ == b.__array_interface__
    return a is b


def _reads_values(values: Sequence[SqlValue]) -> bool:
    return next(reads_in(values), None) is not None


class _Lowered:
    """A relation in the IR, for certain input arrays and what is known of their values."""

    def __init__(
        self, relation: Relation, values: list[SqlValue], data: Mapping[Read, AnyArray], traits: Mapping[Read, Traits]
    ) -> None:
        self.inputs, self.traits = data, traits
        self.lowering = lowering = SqlLowering(data, traits)
        self.axes = lowering.axes(roots(relation.indices), "result")
        self.present = ir.all_of(lowering.lower(condition, self.axes).holds for condition in relation.conditions)
        self.columns = [None if value.op in _LISTED else lowering.lower(value, self.axes) for value in values]
        everything = self.variables(range(len(values)))
        self.pending = {variable: lowering.planned(variable.data) for variable in everything}
        self.chunks = lowering.chunks if lowering.is_lazy else None

    def variables(self, numbers: Iterable[int]) -> list[Variable]:
        """The arrays behind the columns of those numbers, and behind which rows there are."""
        columns = (column for number in numbers if (column := self.columns[number]) is not None)
        return ir.variables(self.present, *(expr for column in columns for expr in (column.expr, column.null)))


class FusedRows:
    """The rows of an optimized plan. Making this reads labels and checks all that can decline; `batches` computes."""

    def __init__(self, source: LogicalPlan, registry: Registry, schema: pa.Schema) -> None:
        translator = Translator(registry)
        relation = translator.relation(source)
        translator.host_work.check()
        if relation.optional is not None:
            raise Declined("a left join that is not grouped")
        self._source, self._registry, self._tables = source, registry, translator.met
        self.relation, self.schema, self.values = relation, schema, list[SqlValue]()
        for column, field in zip(relation.columns, schema, strict=True):
            if isinstance(value := column.value, Declined):
                raise value
            if value.op not in _LISTED and (
                value.dtype.kind not in "biuf" or pa.from_numpy_dtype(value.dtype) != field.type
            ):
                raise Declined(f"the computed column {column.name!r} has the type {field.type}")
            if value.op == "lookup" and len(value.free) < len(value.indices):
                raise Declined("a diagonal of one table")
            self.values.append(value)
        if not any(value.has("aggregate") for value in self.values):
            raise Declined("no column of the result is an aggregate")
        reads = dict.fromkeys(reads_in([*self.values, *relation.conditions]))
        outlines = {(table, name): table.outline(name) for table, name in reads}
        clean, assumed = dict.fromkeys(reads, Traits()), {read: inputs.assumed(a) for read, a in outlines.items()}
        # Lowering is most of planning, so start from the traits that the plan is likely to keep.
        few_pairs = translator.host_work.largest_join <= max((a.size for a in outlines.values()), default=0)
        self._planned = _Lowered(relation, self.values, outlines, assumed if few_pairs else clean)
        # Knowing that no value is NULL or infinite speeds up each pair, but takes a pass over the inputs. The choice
        # changes the rounding, so it follows from the shapes alone, and not from how the inputs are held.
        self._scans_first = not self._planned.lowering.is_linear()
        if (traits := clean if self._scans_first else assumed) != self._planned.traits:
            self._planned = _Lowered(relation, self.values, outlines, traits)
        self._planned.lowering.check_size(self._planned.axes.values())

    def plan(self) -> Plan:
        """The plan that would run if the data had no NULL."""
        formulas = list(map(wording.formula, self._planned.lowering.folds))
        return Plan(
            formulas, engine.scheduled_passes(list(self._planned.pending.values()), self._planned.chunks), wording.shown
        )

    def batches(self, names: Sequence[str], filters: Sequence[RawExpr]) -> Iterator[pa.RecordBatch]:
        """The columns of those names. Rows that `filters` refuse may be left out."""
        if not all(table.is_current() for table in self._tables):
            yield from self._planned_again().batches(names, filters)
            return
        numbers = [self.schema.get_field_index(name) for name in names]
        lowered = self._lowered_for_run(numbers)
        variables = lowered.variables(numbers)
        results = engine.run_pending([lowered.pending[variable] for variable in variables], lowered.chunks)
        results = [np.asarray(result) if isinstance(result, Ramp) else result for result in results]
        kept = self._admitted(lowered, filters)
        for axis, places in kept.items():
            results = [
                result[(*[slice(None)] * variable.dims.index(axis), indexer(places))]
                if axis in variable.dims
                else result
                for variable, result in zip(variables, results, strict=True)
            ]
        axes = tuple(lowered.axes.values())
        sizes = {axis: len(kept[axis]) if axis in kept else axis.size for axis in axes}
        if 0 in sizes.values():
            return
        listed = {n: self._listed(lowered, n, kept) for n in numbers if self.values[n].op in _LISTED}
        windows = list(_windows(sizes, variables, results))
        results = _with_small_ones_computed(results, math.prod(sizes.values())) if len(windows) > 1 else results
        for window in windows:
            held = _within(variables, results, dict(zip(axes, window, strict=True)))
            held = list(compute(*held)) if any(map(is_dask_collection, held)) else held
            steps = box_extents(axes, dict(zip(axes, extents(window), strict=True)), _BATCH_ROWS)
            for box in boxes(extents(window), [steps[axis] for axis in axes]):
                data = dict(zip(variables, _within(variables, held, dict(zip(axes, box, strict=True))), strict=True))
                parts = {axis: slice(*bounds) for axis, bounds in zip(axes, shifted(box, window), strict=True)}
                yield self._batch(lowered, numbers, parts, data, listed)
                del data  # Its views would keep this window in memory beside the next.

    def _planned_again(self) -> FusedRows:
        try:
            return FusedRows(self._source, self._registry, self.schema)
        except Declined as reason:
            raise ValueError(f"a Dataset changed after its query was planned: {reason}. Call sql() again.") from None

    def _lowered_for_run(self, numbers: Sequence[int]) -> _Lowered:
        """The relation lowered for the arrays that the Datasets hold now, which may not be those of the plan."""
        planned = self._planned
        if not _reads_values([*(self.values[number] for number in numbers), *self.relation.conditions]):
            return planned
        data, traits = {(table, name): table.data(name) for table, name in planned.inputs}, planned.traits
        if self._scans_first:
            data = inputs.held(data)
            traits = inputs.scanned(data)
        if traits == planned.traits and all(_is_same_view(array, planned.inputs[read]) for read, array in data.items()):
            return planned
        return _Lowered(self.relation, self.values, data, traits)

    def _admitted(self, lowered: _Lowered, filters: Sequence[RawExpr]) -> dict[Axis, Positions]:
        columns = (Column(None, name, value) for name, value in zip(self.schema.names, self.values, strict=True))
        relation = replace(self.relation, columns=tuple(columns))
        places = {axis: pruning.admitted(filters, relation, index) for index, axis in lowered.axes.items()}
        return {axis: own for axis, own in places.items() if own is not None}

    def _listed(self, lowered: _Lowered, number: int, kept: Mapping[Axis, Positions]) -> ListedColumn:
        """The values that a column can have, and which of them it has along its indices."""
        value, alignment = self.values[number], lowered.lowering.alignment
        if value.op == "label":
            entries = pa.array(alignment.domain(value.free[0]))
            places = np.arange(len(entries))
        else:
            entries = value.lookup.entries
            places = alignment.looked_up(value, np.arange(len(entries)))
        for position, index in enumerate(value.free):
            places = places[(*[slice(None)] * position, kept.get(lowered.axes[index], slice(None)))]
        return ListedColumn(entries, places)

    def _batch(
        self,
        lowered: _Lowered,
        numbers: Sequence[int],
        parts: Mapping[Axis, slice],
        data: Mapping[Variable, Array],
        listed: Mapping[int, ListedColumn],
    ) -> pa.RecordBatch:
        axes, shape = tuple(parts), tuple(part.stop - part.start for part in parts.values())
        present = None if lowered.present == TRUE else reference.evaluate(lowered.present, axes, data)
        rows = BoxRows(shape, None if present is None or present.all() else np.broadcast_to(present, shape).ravel())
        columns = []
        for number in numbers:
            value, column, field = self.values[number], lowered.columns[number], self.schema.field(number)
            if column is None:
                own = tuple(lowered.axes[index] for index in value.free)
                places = listed[number].places[tuple(parts[axis] for axis in own)]
                columns.append(listed[number].column(ir.aligned(places, own, axes), rows).cast(field.type))
            else:
                null = None if column.null == FALSE else reference.evaluate(column.null, axes, data)
                columns.append(rows.column(reference.evaluate(column.expr, axes, data), null, field.type))
        if not columns:  # A batch learns its number of rows from a column.
            return pa.record_batch({"rows": pa.nulls(len(rows.flat(True)))}).select([])
        return pa.record_batch(columns, schema=pa.schema(map(self.schema.field, numbers)))


def _with_small_ones_computed(results: Sequence[AnyArray], cells: int) -> list[AnyArray]:
    """Windows share a result that lacks some of their axes, and each would read all its inputs again."""
    small = {n: result for n, result in enumerate(results) if result.size < cells and result.size <= WINDOW_CELLS}
    (computed,) = compute(small) if any(map(is_dask_collection, small.values())) else (small,)
    return [computed.get(n, result) for n, result in enumerate(results)]


def _within(
    variables: Sequence[Variable], arrays: Sequence[AnyArray], box: Mapping[Axis, tuple[int, int]]
) -> list[AnyArray]:
    return [
        array[tuple(slice(*box.get(axis, [None])) for axis in v.dims) or ...]
        for v, array in zip(variables, arrays, strict=True)
    ]


def _windows(sizes: Mapping[Axis, int], variables: Sequence[Variable], results: Sequence[AnyArray]) -> Iterator[Box]:
    """Boxes of whole chunks, to compute one after another, so that a lazy result need not fit in memory."""
    edges = {axis: np.array([0, size]) for axis, size in sizes.items()}
    for variable, result in sorted(zip(variables, results, strict=True), key=lambda pair: pair[1].size):
        if not isinstance(result, np.ndarray):
            edges |= {
                axis: edges_of(own) for axis, own in zip(variable.dims, result.chunks, strict=True) if axis in sizes
            }
    room = max(1, WINDOW_CELLS // max(math.prod(map(longest, edges.values())), 1))
    steps = box_extents(tuple(edges), {axis: len(own) - 1 for axis, own in edges.items()}, room)
    cuts = (every(own, steps[axis]).tolist() for axis, own in edges.items())
    return itertools.product(*map(itertools.pairwise, cuts))
