"""Labels that are an error only on cells that take part, such as a fill value for a latitude on land."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .. import ir, reference
from ..arrays import Array, empty_chunk
from ..catalog.aggregates import OfTwoValues, Weighted
from ..ir import Axis, Fold, call
from .request import Request
from .scope import Scope

if TYPE_CHECKING:
    from ..arrays import LazyArray


def _unless_flagged(block: Array, flags: Array, message: str) -> Array:
    if np.any(flags):
        raise ValueError(message)
    return block


@dataclass(frozen=True)
class Guard:
    """Lazy flags, which broadcast against a result and must stay false."""

    flags: LazyArray
    message: str

    def on(self, result: LazyArray) -> LazyArray:
        flags = self.flags[(..., *[None] * (result.ndim - self.flags.ndim))]
        chunks = tuple(own if size > 1 else (size,) for own, size in zip(result.chunks, flags.shape, strict=True))
        return result.map_blocks(_unless_flagged, flags.rechunk(chunks), self.message, meta=empty_chunk(result))


def check(scope: Scope, request: Request, fold: Fold) -> list[Guard]:
    """Raise now, or where only lazy values can tell, return guards for the result."""
    aggregate = fold.aggregate
    conditions = ir.conjuncts(fold.mask, aggregate.where, ir.present(aggregate.value) if aggregate.skipna else None)
    if isinstance(aggregate, Weighted):
        conditions += [call("weighs", factor) for factor in ir.terms(aggregate.weight, "multiply")]
    if isinstance(aggregate, OfTwoValues) and aggregate.skipna:
        conditions.append(ir.present(aggregate.other))
    guards: list[Guard] = []
    for side, cells, message in scope.hazards:
        if side == "target" and request.onto is None:
            continue  # The same cells are sources, and as targets they reach nothing.
        other_side = fold.targets if side == "source" else fold.sources
        taking_part = ir.all_of([cells, *(c for c in conditions if c.axes.isdisjoint(other_side))])
        if request.onto is None:  # Then a chunk of the result can answer for its own cells.
            taking_part = ir.on_target_side(taking_part)
        others: tuple[Axis, ...] = tuple(axis for axis in taking_part.axes if axis not in fold.outputs)
        flags: Array | np.bool_ | LazyArray
        flags = reference.evaluate(taking_part, fold.outputs + others).any(tuple(range(-len(others), 0)))
        if not isinstance(flags, np.generic | np.ndarray):
            guards.append(Guard(flags, message))
        elif flags.any():
            raise ValueError(message)
    return guards
