"""A translated subtree as a plan and as rows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from dask.base import compute, is_dask_collection

from .. import ir, reference
from ..ir import FALSE, TRUE, Axis, Variable
from ..plan.geometry import box_extents
from ..plan.ranges import Box, boxes, edges_of, every, extents, longest, shifted
from ..plan.report import Plan
from ..run import engine
from . import arrays
from .lowering import Lowering
from .values import Declined, Relation, Table, Value, roots

_BATCH_ROWS = 2**17
WINDOW_CELLS = 2**25


def _folds_a_join(value: Value) -> bool:
    return (value.op == "aggregate" and value.detail.over_a_join) or any(map(_folds_a_join, value.args))


class _Lowered:
    def __init__(
        self, relation: Relation, values: list[Value], traits: Mapping[tuple[Table, Hashable], arrays.Traits]
    ) -> None:
        self.lowering = lowering = Lowering(traits)
        self.axes = lowering.axes(roots(relation.indices), "result")
        self.present = ir.all_of(lowering.lower(condition, self.axes).holds for condition in relation.conditions)
        self.columns = [None if value.op == "label" else lowering.lower(value, self.axes) for value in values]
        exprs = (expr for column in self.columns if column is not None for expr in (column.expr, column.null))
        self.variables = ir.variables(self.present, *exprs)
        self.data = [lowering.planned(variable.data) for variable in self.variables]
        self.chunks = lowering.chunks if lowering.is_lazy else None


class FusedRows:
    """The rows of a relation. Making this reads labels and checks all that can decline; `batches` computes."""

    def __init__(self, relation: Relation, schema: pa.Schema) -> None:
        if relation.optional is not None:
            raise Declined("a left join that is not grouped")
        self.relation, self.schema, self.values = relation, schema, list[Value]()
        for column, field in zip(relation.columns, schema, strict=True):
            if isinstance(value := column.value, Declined):
                raise value
            if value.op != "label" and (
                value.dtype.kind not in "biuf" or pa.from_numpy_dtype(value.dtype) != field.type
            ):
                raise Declined(f"the computed column {field.name!r} has the type {field.type}")
            self.values.append(value)
        if not any(map(_folds_a_join, self.values)):
            raise Declined("no aggregate runs over a join, and the host does the others as fast")
        self._reads = list(dict.fromkeys(arrays.reads_in([*self.values, *relation.conditions])))
        self._clean = _Lowered(relation, self.values, dict.fromkeys(self._reads, arrays.Traits()))
        self._clean.lowering.check_size(self._clean.axes.values())

    def plan(self) -> Plan:
        """As it is for data with no NULL."""
        folds = self._clean.lowering.folds
        formulas = [
            f"{fold.aggregates[0].kind} over {list(ir.shape_of(fold.sources))}, for {list(ir.shape_of(fold.outputs))}"
            for fold in folds
        ]
        return engine.explain_pending(formulas, [(self._clean.data, self._clean.chunks)])

    def batches(self) -> Iterator[pa.RecordBatch]:
        traits = {(table, name): arrays.traits(table.dataset.variables[name].data) for table, name in self._reads}
        lowered = (
            self._clean if set(traits.values()) <= {arrays.Traits()} else _Lowered(self.relation, self.values, traits)
        )
        results = engine.run_pending(lowered.data, lowered.chunks)
        axes = tuple(lowered.axes.values())
        domains = {index: pa.array(lowered.lowering.arrays.domain(index)) for index in lowered.axes if index.labels}
        sizes = dict(zip(axes, ir.shape_of(axes), strict=True))
        for window in _windows(sizes, lowered.variables, results):
            held = _within(lowered.variables, results, dict(zip(axes, window, strict=True)))
            held = list(compute(*held)) if any(map(is_dask_collection, held)) else held
            steps = box_extents(axes, dict(zip(axes, extents(window), strict=True)), _BATCH_ROWS)
            for box in boxes(extents(window), [steps[axis] for axis in axes]):
                data = _within(lowered.variables, held, dict(zip(axes, box, strict=True)))
                parts = {axis: slice(*bounds) for axis, bounds in zip(axes, shifted(box, window), strict=True)}
                yield self._batch(lowered, parts, dict(zip(lowered.variables, data, strict=True)), domains)

    def _batch(self, lowered: _Lowered, parts: dict[Axis, slice], data: Any, domains: Any) -> pa.RecordBatch:
        axes, shape = tuple(parts), tuple(part.stop - part.start for part in parts.values())
        present = None if lowered.present == TRUE else reference.evaluate(lowered.present, axes, data)
        kept = ... if present is None or present.all() else np.broadcast_to(present, shape).ravel()

        def rows(array: Any) -> Any:
            return np.broadcast_to(array, shape).ravel()[kept]

        columns = []
        for value, column, field in zip(self.values, lowered.columns, self.schema, strict=True):
            if column is None:
                index = value.indices[0].root
                axis = lowered.axes[index]
                places = ir.aligned(np.arange(parts[axis].start, parts[axis].stop), (axis,), axes)
                columns.append(domains[index].take(rows(places)).cast(field.type))
            else:
                null = None if column.null == FALSE else reference.evaluate(column.null, axes, data)
                mask = None if null is None or not null.any() else rows(null)
                columns.append(pa.array(rows(reference.evaluate(column.expr, axes, data)), field.type, mask=mask))
        return pa.record_batch(columns, schema=self.schema)


def _within(variables: Sequence[Variable], arrays: Sequence[Any], box: Mapping[Axis, tuple[int, int]]) -> list[Any]:
    return [
        array[tuple(slice(*box.get(axis, [None])) for axis in v.dims) or ...]
        for v, array in zip(variables, arrays, strict=True)
    ]


def _windows(sizes: Mapping[Axis, int], variables: Sequence[Variable], results: Sequence[Any]) -> Iterator[Box]:
    """Boxes of whole chunks, to compute one after another, so that a lazy result need not fit in memory."""
    edges = {axis: np.array([0, size]) for axis, size in sizes.items()}
    for variable, result in sorted(zip(variables, results, strict=True), key=lambda pair: pair[1].size):
        if is_dask_collection(result):
            edges |= {
                axis: edges_of(own) for axis, own in zip(variable.dims, result.chunks, strict=True) if axis in sizes
            }
    room = max(1, WINDOW_CELLS // max(math.prod(map(longest, edges.values())), 1))
    steps = box_extents(tuple(edges), {axis: len(own) - 1 for axis, own in edges.items()}, room)
    cuts = (every(own, steps[axis]).tolist() for axis, own in edges.items())
    return itertools.product(*map(itertools.pairwise, cuts))
