"""The strategy that runs any stage: each term goes straight into its monoid's state."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from ...arrays import Array
from ...ir import TRUE, Axis, Expr, Pipeline, shape_of, walk
from ...ramp import Ramp
from ...rounding import RUN
from ...stages import Stage
from ...tuning import FEWEST_LANES, MOST_LANES, PADDING, REACH_TILE_ROW, REGISTER_ROWS, WORTH_A_KERNEL
from ..program import Leaf, Names, Sizes, volume
from ..ranges import box_extents
from ..rows import joined_sizes, outermost_first
from .pairwise import Pairwise

_PAIR_WORK = 64
_TILE_STATE_BYTES = 2**19  # so that a tile's states stay in the cache
_SHORTEST_ROW = 32  # of sources that vectors run along
_TURN = 2048  # sources of a strided row, after which its neighbours are still in the cache
_FEWEST_SOURCES = 256  # of an output, to outweigh merging the lanes of such vectors
_FEWEST_OUTPUTS = 4  # for vectors to run across them
_VECTOR = 8  # states in the widest one
_STATES_ALONG = _VECTOR * (1 + _VECTOR)  # of one group, if vectors run along the sources: a vector, and its transpose
_ALONG_STATE_BYTES = 2**21
_WORD_WORK = 8  # to clear one word of a group's state, and to read it at the end


@dataclass(frozen=True)
class Stream(Pairwise):
    # Each vector of outputs takes a run of sources in turn. Each block sets this, from its sizes and strides.
    short_rows: bool = False
    # Lanes gather from rows that lie far apart, and the CPU prefetches only a few rows at once.
    few_rows: bool = False
    vector: int = _VECTOR  # states in one, at most. Only `explain` sets this, where it knows the CPU.

    adds_exactly = True
    # To pass over a source that is in another tile's group, counted in the words of a state that cost as much.
    passing_words: ClassVar[int] = 2

    @classmethod
    def of(cls, stage: Stage) -> Self | None:
        program = cls.across_outputs(stage)
        if program.grouping is not None and not (read := program.grouping.group.axes).isdisjoint(program.targets):
            # The group of a pair, as from a distance, is found once for all the outputs that it does not depend on.
            sharing = tuple(axis for axis in program.outputs if axis not in read and axis != program.grouping.axis)
            if math.prod(shape_of(sharing)) >= _VECTOR:
                program = replace(program, lanes=sharing)
        *others, last = program.sources
        longest = max(others, key=lambda axis: axis.size, default=last)
        # Each row is planned and begun on its own. The order changes no bit, so very short rows give way to long ones.
        shortest = _VECTOR if program.mask == TRUE or program.targets else RUN
        if program.limit is None and last.size < shortest and longest.size >= _FEWEST_SOURCES:
            program = program._with_rows_along(longest)
        # With too few outputs for a vector, the rows should each lie in one group.
        if (
            program.grouping is not None
            and program.limit is None
            and math.prod(shape_of(program.lanes)) < _FEWEST_OUTPUTS
        ):
            turned = (program._with_rows_along(axis) for axis in reversed(program.sources))
            return next((other for other in turned if other.groups_whole_rows(other.own_sizes)), program)
        return program

    def _with_rows_along(self, last: Axis) -> Self:
        return replace(self, sources=(*(axis for axis in self.sources if axis != last), last))

    @property
    def own_sizes(self) -> Sizes:
        """For a program that is not yet anonymous."""
        return {axis: axis.size for axis in (*self.outputs, *self.sources)}

    def group_count(self, sizes: Sizes) -> int:
        return 1 if self.grouping is None else sizes[self.grouping.axis]

    def tile_extents(self, sizes: Sizes) -> dict[Axis, int]:
        extents = dict.fromkeys(self.outputs, 1) | self.lane_extents(sizes)
        if self.grouping is not None:
            extents[self.grouping.axis] = self._groups_in_a_tile(sizes, extents)
        return extents

    def _groups_in_a_tile(self, sizes: Sizes, extents: Sizes) -> int:
        """All of them, unless their states are large. Each tile with a range of the groups passes over all sources."""
        groups = max(1, self.group_count(sizes))
        states = 8 * self.words * self.state_lanes(extents) * groups
        if states <= _ALONG_STATE_BYTES:
            return groups
        needed = -(-states // max(_ALONG_STATE_BYTES, self.data_bytes(sizes) // 2))
        # With few sources, more ranges cost next to nothing, and their states stay in the cache.
        cheap = self.words * groups // (self.passing_words * volume(self.sources, sizes) + 1)
        return -(-groups // max(needed, min(cheap, states // _TILE_STATE_BYTES)))

    def state_lanes(self, extents: Sizes) -> int:
        """The states that a tile holds for each group, in whole slabs of the widest vectors."""
        slab = (_VECTOR if self.lanes else 1) * (2 if self._fused_count() else 1)
        return -(-volume(self.lanes, extents) // slab) * slab

    def _fused_count(self) -> int:
        return sum(isinstance(node, Pipeline) for node in walk(*self.folding_exprs()))

    def lane_extents(self, sizes: Sizes) -> dict[Axis, int]:
        lanes = FEWEST_LANES if self.targets else _VECTOR if self.along_sources or self.few_rows else MOST_LANES
        fitting = _TILE_STATE_BYTES // (8 * max(self.group_count(sizes), 1) * self.words)
        row = REACH_TILE_ROW if self.targets and self.mask != TRUE else None
        return box_extents(self.lanes, sizes, min(lanes, max(_VECTOR, fitting // _VECTOR * _VECTOR)), row)

    def cell_length(self) -> int:
        if self.rows_take_turns:
            return _TURN
        return 2**62 if self.mask == TRUE else RUN  # With no mask there is nothing to skip, so a row is one cell.

    def groups_whole_rows(self, sizes: Sizes) -> bool:
        """Whether each long row lies in one group, and the groups are few and large enough for states in each lane."""
        if self.grouping is None or self.targets or self.sources[-1] in self.grouping.group.axes:
            return False
        groups = self.group_count(sizes)
        fits = 8 * self.words * _STATES_ALONG * groups <= _ALONG_STATE_BYTES
        return (
            fits
            and sizes[self.sources[-1]] >= _SHORTEST_ROW
            and volume(self.sources, sizes) >= _FEWEST_SOURCES * groups
        )

    def with_best_rows(self, arrays: Sequence[Array | Ramp], sizes: Sizes, planned: Expr) -> tuple[Self, Sizes]:
        is_small = volume((*self.lanes, *self.sources), sizes) < WORTH_A_KERNEL
        if is_small or self.targets or self.limit is not None or len(self.sources) == 1:
            return self, sizes
        order = outermost_first(self, arrays, sizes)
        sizes = joined_sizes(self, arrays, sizes, order, planned.axes)
        stored = replace(self, sources=tuple(order))
        choices = [stored._with_rows_along(axis) for axis in reversed(order)]
        shortest = _VECTOR
        if volume(self.lanes, sizes) < _FEWEST_OUTPUTS:  # Vectors must then run along the rows.
            choices, shortest = [c for c in choices if c.groups_whole_rows(sizes)] or choices, 2 * _SHORTEST_ROW
        # The innermost of the rows that are long enough, or else the longest.
        best = max(choices, key=lambda choice: min(sizes[choice.sources[-1]], shortest))
        return replace(best, rows_take_turns=best.sources != stored.sources and planned == TRUE), sizes

    def for_layout(self, arrays: Sequence[Array | Ramp], sizes: Sizes) -> Self:
        if self.targets:
            return self
        is_long = sizes[self.sources[-1]] >= _SHORTEST_ROW
        is_large = volume((*self.lanes, *self.sources), sizes) >= WORTH_A_KERNEL
        if self.whole_in_a_tile is not None:
            has_far_rows = is_long and is_large and self.lanes and self.sources_lie_closest(self.lanes, arrays, sizes)
            if (
                is_large
                and (has_far_rows or volume(self.lanes, sizes) < _FEWEST_OUTPUTS)
                and self.groups_whole_rows(sizes)
            ):
                return replace(self, along_sources=True)
            return replace(self, few_rows=True) if has_far_rows else self
        if volume(self.lanes, sizes) < _FEWEST_OUTPUTS:
            return replace(self, along_sources=True)
        if not self.sources_lie_closest(self.lanes, arrays, sizes):
            return self
        if is_large and not (is_long and volume(self.sources, sizes) >= _FEWEST_SOURCES):
            return replace(self, short_rows=True)
        return replace(self, along_sources=True) if is_long else self

    def work(self, sizes: Sizes, share_visited: Callable[[], float]) -> float:
        states = 0 if self.grouping is None else _WORD_WORK * self.words * volume(self.outputs, sizes)
        return self.work_at(_PAIR_WORK, sizes, share_visited) + states

    def least_volumes(self) -> list[tuple[tuple[Axis, ...], int]]:
        return super().least_volumes() or [(self.lanes, _VECTOR)] * (self.grouping is not None)

    def scratch_bytes(self, sizes: Sizes, extents: Sizes, has_leaves: bool) -> int:
        groups = self.group_count(extents)
        states = self.state_lanes(extents) * groups + _VECTOR
        if self.along_sources:  # Until a block has chosen its layout, there must be room for any.
            states, terms = states + self.vector * (1 + self.vector) * groups, 0
        else:
            states += (
                REGISTER_ROWS * PADDING + _VECTOR + (_STATES_ALONG + _VECTOR) * groups * self.groups_whole_rows(sizes)
            )
            terms = RUN * _VECTOR * sum(2 ** len(tally.operands) for tally in self.tallies)  # of short rows, in parts
        held = terms + self._fused_count() * REGISTER_ROWS * self.padded_lanes(extents)
        tables = MOST_LANES * (len(self.lanes) + len(self.inputs) + len(self.results) + 1)
        return self.features_bytes(sizes, extents) + 8 * (self.words * states + held + tables)

    def description(self, names: Names, leaf: Leaf | None) -> str:
        return "; ".join([f"stream over {names(self.sources)}", *self.remarks(names)])
