"""Running a stage on data in memory, on a pool of threads that lasts for the call."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from .. import ir
from ..options import OPTIONS, thread_count
from ..plan import tasks
from ..plan.geometry import StagePlan
from ..plan.ranges import Box, Part, boxes, regular_edges
from .block import Block, result_arrays, state_array

Array = Any
Item = TypeVar("Item")
# Work is handed out in pieces of a few hundredths of a second, so that Ctrl-C is heard and threads end together.
PIECE_WORK = 2**30
THREAD_WORK = 2**24  # less is not worth a second thread
PATIENCE = 0.5  # seconds before a progress bar shows
_PIECES_A_THREAD = 16
_FEW_TILES = 4  # a thread
_RUNNING_TERMS = 2**23  # in one tile


@contextlib.contextmanager
def _progress(total: int) -> Iterator[Callable[[], Any]]:
    if not OPTIONS["progress"]:
        yield lambda: None
        return
    from tqdm.auto import tqdm

    with tqdm(total=total, desc="fold", unit="piece", delay=PATIENCE, leave=False) as bar:
        yield bar.update


def _share(
    items: Sequence[Item], threads: int, work: Callable[[Iterator[Item]], Any], cancel: Callable[[], None] | None = None
) -> list[Any]:
    """Call `work` on each thread, with the items that the thread gets to take.

    This thread is one of them, unless items are so long that it must listen for Ctrl-C and `cancel` them.
    """
    queue, stopped = iter(items), threading.Event()

    def take() -> Iterator[Item]:
        for item in queue:
            if stopped.is_set():
                return
            yield item
            advance()

    def stopping_the_rest(action: Callable[[], Any]) -> Any:
        try:
            return action()
        except BaseException:
            stopped.set()
            if cancel:
                cancel()
            raise

    def worker() -> Any:
        return stopping_the_rest(lambda: work(take()))

    own = 0 if cancel else 1
    with _progress(len(items)) as advance:
        if (helpers := min(threads, len(items)) - own) <= 0:
            return [worker()]
        with ThreadPoolExecutor(helpers, "xeinfold") as pool:
            others = [pool.submit(worker) for _ in range(helpers)]
            return stopping_the_rest(lambda: [worker() for _ in range(own)] + [other.result() for other in others])


def _pieces(work: float) -> tuple[int, int]:
    """How many threads and pieces so much work deserves."""
    threads = max(1, min(thread_count(), int(work // THREAD_WORK)))
    return threads, max(int(work // PIECE_WORK), 1 if threads == 1 else _PIECES_A_THREAD * threads)


def _run_tiles(block: Block) -> None:
    def work(pieces: Iterator[int]) -> None:
        scratch = block.scratch()
        for first in pieces:
            block.run(first, min(first + step, tiles), scratch)

    (threads, pieces), tiles = _pieces(block.tiling.work), block.tiling.tiles
    step = max(1, tiles // pieces)
    # Under a causal mask the last tiles are the longest, so they go first.
    _share(
        range(0, tiles, step)[::-1], threads, work, block.cancel if block.tiling.work > 4 * PIECE_WORK * tiles else None
    )


class _Stage:
    def __init__(self, plan: StagePlan, arrays: Sequence[Array]) -> None:
        self.plan, self.program, self.arrays = plan, plan.program, arrays
        self.shape = ir.shape_of(plan.stage.outputs)
        self.box = tuple((0, size) for size in self.shape)
        self.results = result_arrays(self.program, self.shape)

    def block(self, box: Box, part: Part) -> Block:
        bounds = dict(zip(self.program.outputs, box, strict=True))
        bounds |= {
            axis: ranges[0] if ranges else (0, 0) for axis, ranges in zip(self.program.sources, part, strict=True)
        }
        views = [
            array[(*(slice(*bounds.get(axis, (None,))) for axis in variable.dims), ...)]
            for variable, array in zip(self.program.inputs, self.arrays, strict=True)
        ]
        return Block(self.plan.recipe, box, part, views)

    def run_running(self) -> None:
        program, carried = self.program, list[Array]()
        along = program.outputs.index(program.swept)
        lanes = math.prod(self.plan.tiling.extents[axis] for axis in program.lanes)
        targets = _RUNNING_TERMS // max(lanes, 8)
        steps = [targets if n == along else max(size, 1) for n, size in enumerate(self.shape)]
        for box in boxes(self.shape, steps):
            block = self.block(box, tasks.running_part(program, self.plan.labels, box))
            state = None if box[along][1] == self.shape[along] else state_array(self.plan.recipe, self.shape)
            block.prepare([result[tuple(slice(*bounds) for bounds in box)] for result in self.results], carried, state)
            _run_tiles(block)
            carried = [state]

    def source_parts(self, whole: Block) -> list[Part]:
        """Where there are too few tiles to share out, threads share the sources and merge their states."""
        plan, program = self.plan, self.program
        tiles, work = max(whole.tiling.tiles, 1), whole.tiling.work
        wanted = max(_pieces(work)[1] // tiles, int(work // PIECE_WORK)) if tiles <= _FEW_TILES * thread_count() else 1
        if program.code is not None and program.swept is not None:
            wanted = min(
                wanted, math.prod(plan.sizes[axis] for axis in program.sources) // (16 * plan.sizes[program.swept] + 1)
            )
        cuts = {}
        for axis in program.sources if wanted >= 4 else ():
            cuts[axis] = regular_edges(plan.sizes[axis], max(1, -(-plan.sizes[axis] // wanted)))
            wanted = max(1, wanted // max(plan.sizes[axis], 1))
        if not cuts and math.prod(plan.sizes[axis] for axis in program.sources) <= tasks.MOST_SOURCES:
            return [whole.part]
        return tasks.parts_of(whole.part, tasks.source_cuts(plan.recipe, plan.sizes, cuts))

    def run(self) -> None:
        plan = self.plan
        whole = Block(plan.recipe, self.box, tuple(plan.everything.values()), self.arrays, plan.tiling)
        parts = self.source_parts(whole) if plan.recipe.divisible else [whole.part]
        if len(parts) == 1:
            whole.prepare(self.results)
            _run_tiles(whole)
            return

        def chain(taken: Iterator[Part]) -> list[Array]:
            carried: list[Array] = []
            for part in taken:
                block, state = self.block(self.box, part), state_array(plan.recipe, self.shape)
                block.prepare([], carried, state)
                block.run_all()
                carried = [state]
            return carried

        states = [state for carried in _share(parts, _pieces(whole.tiling.work)[0], chain) for state in carried]
        last = self.block(self.box, ((),) * len(whole.part))
        last.prepare(self.results, states)
        last.run_all()


def run_stage(plan: StagePlan, arrays: Sequence[Array]) -> list[Array]:
    stage = _Stage(plan, arrays)
    if plan.program.stops is not None:
        stage.run_running()
    else:
        stage.run()
    return stage.results
