"""From folds to the stages that compute them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .. import ir, rewrite
from ..ir import Fold
from ..stages import Produced, Stage, Taken, lower
from . import restructure
from .geometry import StagePlan
from .program import Program, choose, feature_count
from .ranges import Chunks


def _pending_result(fold: Fold, chunks: Chunks, derived: restructure.Derived) -> Any:
    stage = lower(restructure.staged(rewrite.optimized(fold)))
    running = restructure.as_running(stage, derived)
    stage, orders = running or restructure.gathered(restructure.by_label(stage, derived), chunks, derived)
    stage = restructure.separated(stage)
    result: Any = Produced(stage)
    for axis, order in orders.items():
        result = Taken(result, stage.outputs.index(axis), order.rank)
    return result


def pending_results(folds: Sequence[Fold], chunks: Chunks | None) -> list[Any]:
    """For each fold, the array that it will give, as a `Produced` or a `Taken`."""
    derived = restructure.Derived()
    return [_pending_result(fold, chunks or {}, derived) for fold in folds]


@dataclass(frozen=True)
class Planned:
    """Arrays that are `pending`, and the plans of the stages that they need, each after those that it reads."""

    pending: Sequence[Any]
    plans: Sequence[StagePlan]


def _companions(stage: Stage, program: Program, is_final: bool) -> Hashable:
    """Stages with the same key share one pass. The key has all that decides rounding, so no bit changes."""
    is_semiring = bool(program.splits) and (not stage.targets or any(split.values.score for split in program.splits))
    waits = any(makers([variable.data for variable in ir.variables(*ir.exprs_in(stage))]))
    # Passes in a row are as large as their input, so one fold's are finished before the next one's begin.
    if is_semiring or waits or len(stage.targets) > is_final:
        return id(stage)
    return (
        replace(program, tallies=(), results=(), splits=()),
        bool(program.splits),
        any(tally.score is not None for tally in stage.tallies),
        feature_count(program),
        stage.order,
        stage.scattered_targets,
    )


def planned(pending: Sequence[Any]) -> Planned:
    found: dict[int, Stage] = {}
    _add_stages(pending, found)
    final = set(map(id, makers(pending)))
    passes: dict[Hashable, list[tuple[Stage, Program]]] = {}
    for key, stage in found.items():
        program = choose(stage)
        passes.setdefault(_companions(stage, program, key in final) if len(found) > 1 else key, []).append(
            (stage, program)
        )
    return Planned(pending, [StagePlan(*zip(*members, strict=True)) for members in passes.values()])


def _add_stages(pending: Sequence[Any], found: dict[int, Stage]) -> None:
    for stage in makers(pending):
        if id(stage) not in found:
            _add_stages([variable.data for variable in ir.variables(*ir.exprs_in(stage))], found)
            found[id(stage)] = stage


def makers(pending: Sequence[Any]) -> Iterator[Stage]:
    for data in pending:
        while isinstance(data, Taken):
            data = data.data
        if isinstance(data, Produced):
            yield data.stage
