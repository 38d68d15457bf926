"""From folds to the stages that compute them, by each equation in turn."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..ir import Axis, Chunks, Fold, Pending
from ..stages import Order, Produced, Reversal, Stage, Taken
from . import rewrite
from .alike_targets import once_for_alike_targets
from .derived import Derived
from .inner import staged
from .lowering import lower
from .normal import with_shared_labels
from .ordering import neighbours_together
from .taps import with_taps
from .two_steps import by_label, separated
from .windows import as_windowed


def in_stored_order(result: Pending, outputs: Sequence[Axis], orders: Mapping[Axis, Order | Reversal]) -> Pending:
    for axis, order in orders.items():
        result = Taken(result, outputs.index(axis), order.place_of)
    return result


def _pending_result(fold: Fold, chunks: Chunks, derived: Derived) -> Pending:
    def sliding(stage: Stage) -> Stage:
        """For one pass of a box, whose targets must keep their order."""
        found = as_windowed(stage, None, derived)
        return with_taps(stage, derived) if found is None else found[0]

    stage = by_label(lower(staged(rewrite.optimized(fold))), derived)
    if separated(stage) is stage and (windowed := as_windowed(stage, chunks, derived)) is not None:
        return in_stored_order(Produced(windowed[0]), stage.outputs, windowed[1])
    stage, orders = neighbours_together(stage, chunks, derived)
    if (in_passes := separated(stage, sliding)) is not stage:
        return in_stored_order(Produced(in_passes), stage.outputs, orders)
    return in_stored_order(once_for_alike_targets(with_taps(stage, derived), chunks, derived), stage.outputs, orders)


def pending_results(folds: Sequence[Fold], chunks: Chunks | None) -> list[Pending]:
    """For each fold, the array that it will give. Each is optimized alone, so the others cannot change its bits."""
    derived = Derived()
    return [_pending_result(fold, chunks or {}, derived) for fold in with_shared_labels(folds)]
