"""Tiles, cells and leaves.

Runs and leaves decide rounding, so they lie at fixed global positions and follow from the labels and the global shape.
Tiles decide nothing but speed.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import ir
from ..ir import I64, TRUE, Axis, Variable
from ..stages import Stage, Taken
from .program import COLUMNS, FEWEST_LANES, MOST_LANES, RUN, Program, anonymous, feature_count, merged, state_words
from .ranges import Ranges, counting, regular_edges, whole
from .tiles import Visits, plan_visits

Array = Any
# By the size of the data's type: float64 has far more room to spare over float32 than over itself.
LEAF_RUNS = {4: 256, 8: 64}
# Where each target reaches no more runs than this, the fold needs no accumulator.
_LOCAL_RUNS = {4: 2**16, 8: 2**7}
_LEAF_BYTES = 2**27  # of features, which a task must gather whole
_TILE_STATE_BYTES = 2**19
_TILE_OUTPUTS = 2**15
_ROW_LANES = 16


@dataclass(frozen=True)
class Recipe:
    """All that a worker needs to know of a stage, beside its arrays."""

    program: Program
    leaf: tuple[int, ...] | None  # a leaf's extent along each source axis; None if no accumulator is needed

    @property
    def words(self) -> int:
        return sum(map(state_words, self.program.tallies))

    def state_bytes(self, sizes: Mapping[Axis, int]) -> int:
        return 8 * self.words * math.prod(sizes[axis] for axis in self.program.state_axes)

    @property
    def divisible(self) -> bool:
        """Whether tasks may share the sources of one target."""
        return self.program.stops is None and (self.leaf is not None or not self.program.splits)


def box_extents(
    axes: tuple[Axis, ...], sizes: Mapping[Axis, int], volume: int, longest_row: int | None = None
) -> dict[Axis, int]:
    extents = {}
    for place, axis in reversed(list(enumerate(axes))):
        before = math.prod(sizes[other] for other in axes[:place])
        limit = volume if longest_row is None or place < len(axes) - 1 else max(longest_row, volume // max(before, 1))
        extents[axis] = max(1, min(sizes[axis], limit, volume))
        volume //= extents[axis]
    return extents


def has_reach(program: Program) -> bool:
    return any(condition.op == "reach" for condition in ir.conjuncts(program.mask))


def tile_extents(program: Program, sizes: Mapping[Axis, int]) -> dict[Axis, int]:
    extents = dict.fromkeys(program.outputs, 1) | box_extents(program.columns, sizes, COLUMNS)
    if program.swept is not None:
        extents[program.swept] = max(1, sizes[program.swept])
    lanes, row = 8 if program.along_sources and not program.splits else MOST_LANES, None
    if program.has_targets and (has_reach(program) or not program.splits):
        # A small, squat tile has the fewest sources in reach.
        lanes, row = FEWEST_LANES, _ROW_LANES if program.mask != TRUE else None
        if len(program.lanes) > 1 and math.prod(extents[axis] for axis in program.columns) >= COLUMNS // 4:
            lanes *= 2  # Packing many columns costs more than testing a few more pairs.
    elif program.splits:  # More targets share each packing of the values, while there are tiles enough for threads.
        targets, columns = (
            math.prod(of[a] for a in axes) for of, axes in ((sizes, program.lanes), (extents, program.columns))
        )
        while lanes > FEWEST_LANES and (lanes * 8 > targets or lanes * columns > _TILE_OUTPUTS):
            lanes //= 2
    if not program.splits:
        groups = 1 if program.code is None or program.swept is None else sizes[program.swept]
        state_bytes = 8 * max(groups, 1) * sum(map(state_words, program.tallies))
        lanes = min(lanes, max(8, _TILE_STATE_BYTES // state_bytes // 8 * 8))
    return extents | box_extents(program.lanes, sizes, lanes, row)


def _cell_starts(ranges: Ranges, step: int) -> tuple[Array, Array]:
    """Where the cells of gathered `ranges` start, locally and globally, if they are cut at multiples of `step`."""
    firsts, stops = np.array(ranges, I64).reshape(-1, 2).T
    counts = (stops - 1) // step - firsts // step + 1
    starts = np.maximum(counting(firsts // step, counts) * step, np.repeat(firsts, counts))
    local = starts + np.repeat(np.cumsum(stops - firsts) - stops, counts)
    opens = np.diff(starts // step, prepend=-1) > 0  # A gap inside a run does not end it.
    return local[opens], starts[opens]


class Tiling:
    """A block's tiles, and the cells of sources that each must visit."""

    def __init__(
        self,
        program: Program,
        sizes: Mapping[Axis, int],
        ranges: Mapping[Axis, Ranges],
        labels: Mapping[Variable, Array],
    ) -> None:
        self.program, self.sizes = program, sizes
        self.extents = tile_extents(program, sizes)
        self.counts = {axis: -(-sizes[axis] // self.extents[axis]) for axis in program.outputs}
        self.tiles = math.prod(self.counts.values())
        last = program.sources[-1]
        step = RUN if program.splits or program.mask != TRUE else 2**62
        self.cells, self._global_starts = {}, {}
        for axis in program.sources:
            local, self._global_starts[axis] = _cell_starts(ranges[axis], step if axis == last else 1)
            self.cells[axis] = np.append(local, sizes[axis])
        tiles = {
            axis: regular_edges(sizes[axis], self.extents[axis])
            for axis in program.outputs
            if axis in program.mask.axes
        }
        self.visits: Visits = plan_visits(program.mask, labels, tiles, self.cells)

    @property
    def plan_strides(self) -> dict[Axis, int]:
        axes = self.visits.axes
        return {axis: math.prod(self.counts[later] for later in axes[n + 1 :]) for n, axis in enumerate(axes)}

    @property
    def tiles_total(self) -> int:
        return self.tiles * math.prod(len(edges) - 1 for edges in self.cells.values())

    @functools.cached_property
    def tiles_visited(self) -> int:
        repeats = math.prod(count for axis, count in self.counts.items() if axis not in self.visits.axes)
        return repeats * int(self.visits.cells_per_tile().sum())

    @property
    def work(self) -> float:
        """Roughly, the multiply-adds that the block costs."""
        program = self.program
        volume = math.prod(self.sizes[axis] for axis in (*program.state_axes, *program.sources))
        columns = math.prod(self.sizes[axis] for axis in program.columns)
        per_pair = (16 if program.splits else 64) + math.prod(self.sizes[axis] for axis in program.inner_axes)
        pairs = volume * self.tiles_visited / max(self.tiles_total, 1) / max(columns, 1)
        if program.code is not None and program.swept is not None:
            pairs /= max(self.sizes[program.swept], 1)
        return pairs * (per_pair + columns) + 64 * math.prod(self.sizes[axis] for axis in program.outputs)

    def leaves(self, leaf: tuple[int, ...]) -> Array:
        """A number for each cell's leaf, which grows in C order."""
        numbers = np.zeros((), I64)
        for starts, extent in zip(self._global_starts.values(), leaf, strict=True):
            places = starts // extent
            numbers = numbers[..., None] * (places.max(initial=0) + 1) + places
        return np.append(numbers, 0)  # Never empty, as a null address would mean that there are no leaves.


class StagePlan:
    """The program of one or more stages that share a pass, and its geometry as a whole."""

    def __init__(self, stages: Sequence[Stage], programs: Sequence[Program]) -> None:
        self.stages, self.stage, self._features = stages, stages[0], feature_count(programs[0])
        self.program, self.axes, self.variables = anonymous(functools.reduce(merged, programs))
        self.sizes = {number: axis.size for number, axis in self.axes.items()}
        self.labels = {slot: v.data for slot, v in zip(self.program.inputs, self.variables, strict=True) if v.label}
        self.everything = {axis: whole(self.sizes[axis]) for axis in self.program.sources}
        self.recipe = Recipe(self.program, self._leaf())

    @functools.cached_property
    def tiling(self) -> Tiling:
        return Tiling(self.program, self.sizes, self.everything, self.labels)

    def is_ordered_in_tasks(self, variable: Variable) -> bool:
        """Whether dask tasks take this input from its chunks as stored. A shuffle first would tie each to them all."""
        data = variable.data
        return isinstance(data, Taken) and self.stage.order is not None and data.order is self.stage.order.stored_at

    def _leaf(self) -> tuple[int, ...] | None:
        program, sizes = self.program, self.sizes
        if not program.splits:
            return None
        feature_bytes = program.dtype.itemsize * self._features
        runs = max(1, min(LEAF_RUNS[program.dtype.itemsize], _LEAF_BYTES // max(RUN * feature_bytes, 1)))
        last = program.sources[-1]
        in_runs = {**sizes, last: -(-sizes[last] // RUN)}
        total = math.prod(in_runs[axis] for axis in program.sources)
        if total <= runs:
            return None
        if has_reach(program):
            reached = total if self.stage.scattered_targets else self.tiling.visits.cells_per_tile().max(initial=0)
            if reached <= _LOCAL_RUNS[program.dtype.itemsize]:
                return None
        extents = box_extents(program.sources, in_runs, runs)
        return tuple(extents[axis] * (RUN if axis == last else 1) for axis in program.sources)
