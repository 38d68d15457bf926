"""From folds to the stages that compute them, by each equation in turn."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import Chunks, Fold, Pending
from ..stages import Produced, Taken
from . import rewrite
from .derived import Derived
from .inner import staged
from .lowering import lower
from .ordering import neighbours_together
from .running import as_running
from .two_steps import by_label, separated


def _pending_result(fold: Fold, chunks: Chunks, derived: Derived) -> Pending:
    stage = lower(staged(rewrite.optimized(fold)))
    stage, orders = as_running(stage, derived) or neighbours_together(by_label(stage, derived), chunks, derived)
    stage = separated(stage)
    result: Pending = Produced(stage)
    for axis, order in orders.items():
        result = Taken(result, stage.outputs.index(axis), order.place_of)
    return result


def pending_results(folds: Sequence[Fold], chunks: Chunks | None) -> list[Pending]:
    """For each fold, the array that it will give. Each is optimized alone, so the others cannot change its bits."""
    derived = Derived()
    return [_pending_result(fold, chunks or {}, derived) for fold in folds]
