"""From folds to the stages that compute them."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .. import ir, rewrite
from ..ir import Fold
from ..stages import Produced, Stage, Taken, inverse, lower, merged
from . import restructure
from .geometry import StagePlan
from .program import choose
from .ranges import Chunks


def _companions(stage: Stage, number: int) -> Hashable:
    """Stages with the same key can share one pass, and each gives the bits that it would alone."""
    program = choose(stage)
    is_semiring = bool(program.splits) and (not stage.targets or any(split.values.score for split in program.splits))
    if is_semiring or len(stage.targets) > 1:
        return number
    reads_targets = not stage.targets.isdisjoint(ir.axes_of(ir.exprs_in(stage.tallies)))
    return (
        stage.sources,
        stage.outputs,
        stage.mask,
        reads_targets,
        any(tally.score is not None for tally in stage.tallies),
        bool(program.splits),
        program.columns,
        program.dtype,
        program.limit,
    )


def _restructured(stage: Stage, chunks: Chunks | None) -> list[Any]:
    stage, orders = restructure.as_running(stage) or restructure.gathered(restructure.by_label(stage), chunks or {})
    stage = restructure.separated(stage)
    results: list[Any] = [Produced(stage, number) for number in range(len(stage.results))]
    for axis, order in orders.items():
        back = inverse(order)
        results = [Taken(result, stage.outputs.index(axis), back) for result in results]
    return results


def pending_results(folds: Sequence[Fold], chunks: Chunks | None) -> list[Any]:
    """For each fold, the array that it will give, as a `Produced` or a `Taken`."""
    stages = [lower(restructure.staged(rewrite.optimized(fold))) for fold in folds]
    passes: dict[Hashable, list[int]] = {}
    for number, stage in enumerate(stages):
        passes.setdefault(_companions(stage, number) if len(stages) > 1 else 0, []).append(number)
    results: dict[int, Any] = {}
    for numbers in passes.values():
        results.update(
            zip(numbers, _restructured(functools.reduce(merged, (stages[n] for n in numbers)), chunks), strict=True)
        )
    return [results[number] for number in range(len(folds))]


@dataclass(frozen=True)
class Planned:
    """Arrays that are `pending`, and the plans of the stages that they need, each after those that it reads."""

    pending: Sequence[Any]
    plans: Sequence[StagePlan]


def planned(pending: Sequence[Any]) -> Planned:
    found: dict[int, Stage] = {}
    _add_stages(pending, found)
    return Planned(pending, [StagePlan(stage) for stage in found.values()])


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
