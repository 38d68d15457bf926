"""The strategy for results that read no tally, as those between the folds of a gradient do."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from ... import ir
from ...ir import Axis
from ...stages import Stage, Total
from ...tuning import FEWEST_LANES, MOST_LANES, PADDING
from ..program import Leaf, Names, Program, Sizes, volume
from ..ranges import box_extents

_OUTPUT_WORK = 16
_TILE_OUTPUTS = 2**15
_SHORTEST_ROW = 12  # Stream fills its vectors from several shorter ones.


@dataclass(frozen=True)
class Elementwise(Program):
    """Vectors run along the last output, its one column. Its `lanes` are the rows, which take turns."""

    visits_tiles = False

    @classmethod
    def of(cls, stage: Stage) -> Self | None:
        if not stage.outputs or stage.outputs[-1].size < _SHORTEST_ROW or set(ir.shape_of(stage.sources)) != {1}:
            return None
        if any(isinstance(node, Total) for node in ir.walk(*ir.exprs_in(stage.results))):
            return None
        return cls(
            stage.tallies, stage.results, stage.sources, stage.outputs, stage.outputs[:-1], (), stage.outputs[-1:]
        )

    def tile_extents(self, sizes: Sizes) -> dict[Axis, int]:
        length = max(1, min(sizes[self.outputs[-1]], _TILE_OUTPUTS))
        return box_extents(self.lanes, sizes, min(_TILE_OUTPUTS // length, MOST_LANES)) | {self.outputs[-1]: length}

    def work(self, sizes: Sizes, share_visited: Callable[[], float]) -> float:
        return _OUTPUT_WORK * volume(self.outputs, sizes)

    def least_volumes(self) -> list[tuple[tuple[Axis, ...], int]]:
        return [(self.columns, FEWEST_LANES)]

    def scratch_bytes(self, sizes: Sizes, extents: Sizes, has_leaves: bool) -> int:
        return 9 * (MOST_LANES + PADDING) * (len(self.lanes) + len(self.inputs) + len(self.results) + 2)

    def description(self, names: Names, leaf: Leaf | None) -> str:
        return "elementwise"
