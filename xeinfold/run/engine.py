"""From folds to arrays, by the engine that the options name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import psutil
from dask.base import is_dask_collection
from dask.utils import format_bytes

from .. import ir, reference
from ..ir import Chunks, Data, Fold, Pending
from ..optimize.pipeline import pending_results
from ..options import OPTIONS
from ..picking import picked
from ..schedule.oversized import within_limit
from ..schedule.tasks import Schedule, task_limit
from ..stages import Picked, Produced, Taken, makers, taken
from ..tiling.passes import Pass, Planned, planned
from . import memory, recent

if TYPE_CHECKING:
    from ..arrays import AnyArray

_SURELY_FITS = 2**28


def check_fits(size: int, what: str, advice: str) -> None:
    if size > _SURELY_FITS and size > (total := psutil.virtual_memory().total):
        raise MemoryError(f"{what} needs {format_bytes(size)}, and this machine has {format_bytes(total)}. {advice}")


def _by_reference(fold: Fold) -> AnyArray:
    check_fits(reference.peak_bytes(fold), "the reference engine, which stores all pairs,", "Use the tiled engine.")
    variables = ir.variables(*ir.exprs_in(fold))
    if not any(is_dask_collection(variable.data) for variable in variables):
        return reference.run(fold, {variable: variable.values for variable in variables})
    from . import lazy

    return lazy.reference_result(fold)


def _run(
    work: Planned, chunks: Chunks | None, arguments: Sequence[Data] = ()
) -> tuple[list[AnyArray], list[list[Schedule]]]:
    """The pending arrays, and the schedules of each pass on dask. Results are freed after their last reader."""
    made: dict[int, Sequence[AnyArray]] = {}
    schedules: list[list[Schedule]] = []
    bands: list[Schedule]
    later = (v.data for each in work.passes[1:] for v in each.variables)  # The first pass reads no result.
    readers = Counter(map(id, makers([*work.pending, *later])))
    for pass_ in work.passes:
        results: Sequence[AnyArray]
        if chunks is None:
            results, bands = (
                memory.run_pass(pass_, [_array(v.data, made, arguments) for v in pass_.variables]),
                [],
            )
        else:
            from . import lazy  # Importing dask.array is slow, and may load Numba.

            order = pass_.order_in_tasks(chunks)
            stored = [(lazy.taken_in(order, v) or v).data for v in pass_.variables]
            results, bands = lazy.run_pass(pass_, [_array(data, made, arguments) for data in stored], chunks)
        schedules.append(bands)
        for stage in pass_.stages:
            made[id(stage)], results = results[: len(stage.results)], results[len(stage.results) :]
        if pass_ is not work.passes[-1]:
            readers.subtract(map(id, makers([v.data for v in pass_.variables])))
            made = {key: arrays for key, arrays in made.items() if readers[key]}
    return [_array(data, made, arguments) for data in work.pending], schedules


def _array(data: Data, made: Mapping[int, Sequence[AnyArray]], arguments: Sequence[Data]) -> AnyArray:
    if isinstance(data, Taken):
        return taken(_array(data.data, made, arguments), data.axis, data.order)
    if isinstance(data, Picked):
        return picked(_array(data.data, made, arguments), data.axes, data.positions)
    if isinstance(data, recent.Argument | recent.SealedLazy):
        data = arguments[data.number]
    if isinstance(data, Produced):
        return made[id(data.stage)][data.number]
    assert not isinstance(data, Pending | int), data
    return data


def _planned(pending: Sequence[Data], chunks: Chunks | None) -> Planned:
    return planned(pending if chunks is None else [within_limit(data, chunks, task_limit()) for data in pending])


def run_pending(pending: Sequence[Data], chunks: Chunks | None) -> list[AnyArray]:
    """The arrays that `pending` stands for. Each stage behind them runs once."""
    return _run(_planned(pending, chunks), chunks)[0]


def ready(folds: Sequence[Fold], chunks: Chunks | None) -> recent.Ready | recent.ReadyLazily | None:
    """A plan for folds of sealed arrays. None if it cannot be kept."""
    if chunks is None:
        return recent.ready(folds)
    if not recent.can_be_kept_lazily(folds):
        return None
    from . import lazy

    work = _planned(pending_results(lazy.with_own_copies(folds), chunks), chunks)
    return (
        None if recent.grows_with_the_data(work) else recent.ReadyLazily(work, chunks, [f.result_axes for f in folds])
    )


def run_ready(plan: recent.Ready | recent.ReadyLazily, arrays: Sequence[AnyArray]) -> list[AnyArray]:
    """The results, with `arrays` in place of those that were sealed."""
    if isinstance(plan, recent.ReadyLazily):
        from . import lazy

        results = _run(plan.work, plan.chunks, arrays)[0]
        return [lazy.chunked(*pair, plan.chunks) for pair in zip(results, plan.axes, strict=True)]
    arguments = [arrays[x.number].reshape(x.shape) if isinstance(x, recent.Sealed) else x for x in plan.arguments]
    return _run(plan.work, None, arguments)[0]


def scheduled_passes(pending: Sequence[Data], chunks: Chunks | None) -> list[tuple[Pass, Sequence[Schedule]]]:
    """What `run_pending` would run. In memory a pass has no schedule."""
    work = _planned(pending, chunks)
    return list(zip(work.passes, [()] * len(work.passes) if chunks is None else _run(work, chunks)[1], strict=True))


def compute(folds: Sequence[Fold], chunks: Chunks | None) -> list[AnyArray]:
    """Each fold's result: a dask array if the fold has `chunks`, which lists them along the axes that have any."""
    axes = [fold.result_axes for fold in folds]
    if chunks is None:
        size = sum(fold.aggregate.dtype.itemsize * ir.size_of(own) for fold, own in zip(folds, axes, strict=True))
        check_fits(size, "the result", "Chunk the inputs with .chunk(), to get it lazily.")
    else:
        from . import lazy

        folds = lazy.with_own_copies(folds)
    if OPTIONS["engine"] == "reference":
        results = [_by_reference(fold) for fold in folds]
    elif chunks is None:
        work, arguments = recent.in_memory(folds)
        results = _run(work, None, arguments)[0]
    else:
        results = run_pending(pending_results(folds, chunks), chunks)
    return results if chunks is None else [lazy.chunked(*pair, chunks) for pair in zip(results, axes, strict=True)]
