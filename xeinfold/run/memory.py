"""Running a pass on data in memory, on a pool of threads that lasts for the call."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ..arrays import Array
from ..ir import Axis
from ..options import OPTIONS
from ..ramp import Ramp
from ..schedule.threads import PIECE_WORK, source_parts, threads_and_pieces
from ..tiling.passes import Pass
from ..tiling.ranges import Box, Part, between, boxes, input_view, regular_edges
from .block import Block, Layout, result_arrays, state_array

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
Returned = TypeVar("Returned")
PATIENCE = 0.5  # seconds before a progress bar shows
_RUNNING_TERMS = 2**23  # in one tile
_layouts = weakref.WeakKeyDictionary[Pass, dict[Hashable, Layout]]()  # They last as long as a plan is kept.


@contextlib.contextmanager
def _progress(total: int) -> Iterator[Callable[[], object]]:
    if not OPTIONS["progress"]:
        yield lambda: None
        return
    from tqdm.auto import tqdm

    with tqdm(total=total, desc="fold", unit="piece", delay=PATIENCE, leave=False) as bar:
        yield bar.update


def _share(
    items: Sequence[Item],
    threads: int,
    work: Callable[[Iterator[Item]], Outcome],
    cancel: Callable[[], None] | None = None,
) -> list[Outcome]:
    """Call `work` on each thread, with the items that the thread gets to take.

    This thread is one of them, unless items are so long that it must listen for Ctrl-C and `cancel` them.
    """
    if len(items) == 1 and not cancel and not OPTIONS["progress"]:
        return [work(iter(items))]
    queue, stopped = iter(items), threading.Event()

    def take() -> Iterator[Item]:
        for item in queue:
            if stopped.is_set():
                return
            yield item
            advance()

    def stopping_the_rest(action: Callable[[], Returned]) -> Returned:
        try:
            return action()
        except BaseException:
            stopped.set()
            if cancel:
                cancel()
            raise

    def worker() -> Outcome:
        return stopping_the_rest(lambda: work(take()))

    own = 0 if cancel else 1
    with _progress(len(items)) as advance:
        if (helpers := min(threads, len(items)) - own) <= 0:
            return [worker()]
        with ThreadPoolExecutor(helpers, "xeinfold") as pool:
            others = [pool.submit(worker) for _ in range(helpers)]
            return stopping_the_rest(lambda: [worker() for _ in range(own)] + [other.result() for other in others])


def _run_tiles(block: Block) -> None:
    def work(pieces: Iterator[int]) -> None:
        scratch = block.scratch()
        for first in pieces:
            block.run(first, min(first + step, tiles), scratch)

    (threads, pieces), tiles = threads_and_pieces(block.tiling), block.tiling.tiles
    step = max(1, tiles // pieces)
    # Under a causal mask the last tiles are the longest, so they go first.
    _share(
        range(0, tiles, step)[::-1], threads, work, block.cancel if block.tiling.work > 4 * PIECE_WORK * tiles else None
    )


class _InMemory:
    def __init__(self, pass_: Pass, arrays: Sequence[Array | Ramp]) -> None:
        self.pass_, self.program, self.arrays = pass_, pass_.program, arrays
        self.shape, self.layouts = pass_.shape, _layouts.setdefault(pass_, {})
        self.box = tuple((0, size) for size in self.shape)
        self.results = result_arrays(self.program, self.shape)

    def block(self, box: Box, part: Part) -> Block:
        bounds = dict(zip(self.program.outputs, box, strict=True))
        bounds |= {
            axis: ranges[0] if ranges else (0, 0) for axis, ranges in zip(self.program.sources, part, strict=True)
        }
        views = [
            input_view(array, (slice(*bounds.get(axis, (None,))) for axis in variable.dims))
            for variable, array in zip(self.program.inputs, self.arrays, strict=True)
        ]
        return Block(self.pass_.recipe, box, part, views, layouts=self.layouts)

    def run_carrying(self, axis: Axis) -> None:
        program, carried = self.program, list[Array]()
        along = program.outputs.index(axis)
        lanes = math.prod(self.pass_.tiling.extents[axis] for axis in program.lanes)
        targets = _RUNNING_TERMS // max(lanes, 8)
        steps = [targets if n == along else max(size, 1) for n, size in enumerate(self.shape)]
        taken = program.sources_taken(self.pass_.labels, self.pass_.sizes, regular_edges(self.shape[along], targets))
        for number, box in enumerate(boxes(self.shape, steps)):
            block = self.block(box, (between(*taken[number : number + 2]),))
            state = None if box[along][1] == self.shape[along] else state_array(self.pass_.recipe, self.shape)
            block.prepare([result[tuple(slice(*bounds) for bounds in box)] for result in self.results], carried, state)
            _run_tiles(block)
            carried = [] if state is None else [state]

    def run(self) -> None:
        pass_ = self.pass_
        tiling = pass_.tiling_for(self.arrays)
        layouts = self.layouts if tiling is pass_.tiling else None  # Any other tiling follows from this call's values.
        whole = Block(pass_.recipe, self.box, tuple(pass_.everything.values()), self.arrays, tiling, layouts)
        parts = source_parts(pass_, whole.tiling, whole.stored_order)
        if len(parts) == 1:
            whole.prepare(self.results)
            _run_tiles(whole)
            return

        def step(carried: list[Array], part: Part) -> list[Array]:
            block, state = self.block(self.box, part), state_array(pass_.recipe, self.shape)
            block.prepare([], carried, state)
            block.run_all()
            return [state]

        def chain(taken: Iterator[Part]) -> list[Array]:
            return functools.reduce(step, taken, [])

        states = [state for carried in _share(parts, threads_and_pieces(whole.tiling)[0], chain) for state in carried]
        last = self.block(self.box, ((),) * len(whole.part))
        last.prepare(self.results, states)
        last.run_all()


def run_pass(pass_: Pass, arrays: Sequence[Array | Ramp]) -> list[Array]:
    running = _InMemory(pass_, arrays)
    if pass_.program.carried_along is not None:
        running.run_carrying(pass_.program.carried_along)
    else:
        running.run()
    return running.results
