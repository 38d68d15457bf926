"""The strategy that runs any stage: each term goes straight into its monoid's state."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from ...arrays import Array
from ...ir import TRUE, Axis
from ...ramp import Ramp
from ...rounding import RUN
from ...stages import Stage
from ...tuning import FEWEST_LANES, MOST_LANES, PADDING, REACH_TILE_ROW, REGISTER_ROWS
from ..program import Leaf, Names, Sizes, volume
from ..ranges import box_extents
from .pairwise import Pairwise

_PAIR_WORK = 64
_TILE_STATE_BYTES = 2**19  # so that a tile's states stay in the cache
_SHORTEST_ROW = 32  # of sources that vectors run along
_VECTOR = 8  # states in the widest one


@dataclass(frozen=True)
class Stream(Pairwise):
    adds_exactly = True

    @classmethod
    def of(cls, stage: Stage) -> Self | None:
        return cls.across_outputs(stage)

    def _groups(self, sizes: Sizes) -> int:
        return 1 if self.grouping is None else sizes[self.grouping.axis]

    def tile_extents(self, sizes: Sizes) -> dict[Axis, int]:
        extents = {axis: max(1, sizes[axis]) if axis == self.whole_in_a_tile else 1 for axis in self.outputs}
        lanes = FEWEST_LANES if self.targets else _VECTOR if self.along_sources else MOST_LANES
        fitting = _TILE_STATE_BYTES // (8 * max(self._groups(sizes), 1) * self.words)
        row = REACH_TILE_ROW if self.targets and self.mask != TRUE else None
        return extents | box_extents(self.lanes, sizes, min(lanes, max(_VECTOR, fitting // _VECTOR * _VECTOR)), row)

    def cell_length(self) -> int:
        return 2**62 if self.mask == TRUE else RUN  # With no mask there is nothing to skip, so a row is one cell.

    def for_layout(self, arrays: Sequence[Array | Ramp], sizes: Sizes) -> Self:
        if self.targets or self.whole_in_a_tile is not None:
            return self
        is_long = sizes[self.sources[-1]] >= _SHORTEST_ROW
        if volume(self.lanes, sizes) < 4 or (is_long and self.sources_lie_closest(self.lanes, arrays, sizes)):
            return replace(self, along_sources=True)
        return self

    def work(self, sizes: Sizes, share_visited: Callable[[], float]) -> float:
        return self.work_at(_PAIR_WORK, sizes, share_visited)

    def least_volumes(self) -> list[tuple[tuple[Axis, ...], int]]:
        return super().least_volumes() or [(self.lanes, _VECTOR)] * (self.grouping is not None)

    def scratch_bytes(self, sizes: Sizes, extents: Sizes, has_leaves: bool) -> int:
        states = self.padded_lanes(extents) * self._groups(sizes) + REGISTER_ROWS * PADDING
        return self.features_bytes(sizes, extents) + 8 * self.words * states

    def description(self, names: Names, leaf: Leaf | None) -> str:
        return "; ".join([f"stream over {names(self.sources)}", *self.remarks(names)])
