"""From folds to arrays, by the engine that the options name."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import psutil
from dask.base import is_dask_collection
from dask.utils import format_bytes

from .. import ir, reference
from ..ir import Fold
from ..options import OPTIONS
from ..plan import recent
from ..plan.folds import Planned, makers, pending_results, planned
from ..plan.geometry import StagePlan
from ..plan.ranges import Chunks
from ..plan.report import Plan
from ..plan.restructure import taken
from ..plan.tasks import Schedule
from ..stages import Produced, Taken
from . import memory

Array = Any
_SURELY_FITS = 2**28


def _lazy() -> Any:
    from . import lazy  # Importing dask.array is slow, and may load Numba.

    return lazy


def _check_fits(size: int, what: str, advice: str) -> None:
    if size > _SURELY_FITS and size > (total := psutil.virtual_memory().total):
        raise MemoryError(f"{what} needs {format_bytes(size)}, and this machine has {format_bytes(total)}. {advice}")


def _by_reference(fold: Fold) -> Array:
    _check_fits(reference.peak_bytes(fold), "the reference engine, which stores all pairs,", "Use the tiled engine.")
    data = {variable: variable.data for variable in ir.variables(*ir.exprs_in(fold))}
    return (
        _lazy().reference_result(fold) if any(map(is_dask_collection, data.values())) else reference.run(fold, data)[0]
    )


def _run(
    work: Planned, chunks: Chunks | None, arguments: Sequence[Array] = ()
) -> tuple[list[Array], list[list[Schedule]]]:
    made, schedules = dict[int, list[Array]](), []
    readers = Counter(map(id, makers([*work.pending, *(v.data for plan in work.plans for v in plan.variables)])))
    for plan in work.plans:
        if chunks is None:
            inputs = [_array(v.data, made, arguments) for v in plan.variables]
            results = memory.run_stage(plan, inputs)
        else:
            inputs = [_array(v.data.data if plan.is_ordered_in_tasks(v) else v.data, made, ()) for v in plan.variables]
            results, bands = _lazy().run_stage(plan, inputs, chunks)
            schedules.append(bands)
        for stage in plan.stages:
            made[id(stage)], results = results[: len(stage.results)], results[len(stage.results) :]
        readers.subtract(map(id, makers([v.data for v in plan.variables])))
        made, inputs = {key: arrays for key, arrays in made.items() if readers[key]}, []
    return [_array(data, made, arguments) for data in work.pending], schedules


def _array(data: Any, made: dict[int, list[Array]], arguments: Sequence[Array]) -> Array:
    if isinstance(data, Taken):
        return taken(_array(data.data, made, arguments), data.axis, data.order)
    if isinstance(data, recent.Argument):
        return arguments[data.number]
    return made[id(data.stage)][data.number] if isinstance(data, Produced) else data


def run_pending(pending: Sequence[Any], chunks: Chunks | None) -> list[Array]:
    """The arrays that `pending` stands for, each stage behind them run once."""
    return _run(planned(pending), chunks)[0]


def compute(folds: Sequence[Fold], chunks: Chunks | None) -> list[Array]:
    """Each fold's result: a dask array if the fold has `chunks`, which lists them along the axes that have any."""
    axes = [fold.result_axes(fold.aggregates[0]) for fold in folds]
    if chunks is None:
        size = sum(
            fold.aggregates[0].dtype.itemsize * math.prod(ir.shape_of(own))
            for fold, own in zip(folds, axes, strict=True)
        )
        _check_fits(size, "the result", "Chunk the inputs with .chunk(), to get it lazily.")
    else:
        folds = _lazy().with_own_copies(folds)
    if OPTIONS["engine"] == "reference":
        results = [_by_reference(fold) for fold in folds]
    elif chunks is None:
        work, arguments = recent.in_memory(folds)
        results = _run(work, None, arguments)[0]
    else:
        results = run_pending(pending_results(folds, chunks), chunks)
    return results if chunks is None else [_lazy().chunked(*pair, chunks) for pair in zip(results, axes, strict=True)]


def explain(formulas: Sequence[str], groups: Sequence[tuple[Sequence[Fold], Chunks | None]]) -> Plan:
    """`groups` are the arguments of the calls to `compute` that would run."""
    return explain_pending(formulas, [(pending_results(folds, chunks), chunks) for folds, chunks in groups])


def explain_pending(formulas: Sequence[str], groups: Sequence[tuple[Sequence[Any], Chunks | None]]) -> Plan:
    stages: list[tuple[StagePlan, Sequence[Schedule]]] = []
    for pending, chunks in groups:
        work = planned(pending)
        stages += zip(work.plans, [()] * len(work.plans) if chunks is None else _run(work, chunks)[1], strict=True)
    return Plan(formulas, stages)
