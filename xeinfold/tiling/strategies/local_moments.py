"""The strategy for variances and their kin within a reach, where the weights or the terms read the target."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from ... import ir
from ...catalog.plain import PlainState, plain_states
from ...ir import Axis, Expr
from ...stages import Stage, variances_in
from ...tuning import FEWEST_LANES, MOST_LANES, PADDING, REACH_TILE_ROW
from ..program import Leaf, Names, Sizes, volume
from ..ranges import box_extents
from .pairwise import Pairwise, in_output_order

_WORD_WORK = 8  # to add a pair to one word of a state
_CELL = 16  # Each vector of targets tests all the sources of its tile's cells, so those should fit the reach closely.
_TILE_COLUMNS = 32  # so that their states for one vector of targets stay in the nearest cache


@dataclass(frozen=True)
class LocalMoments(Pairwise):
    """Each target adds its sources in their order, in plain floats. So one task must have all that are in reach."""

    @classmethod
    def of(cls, stage: Stage) -> Self | None:
        if not (variances_in(stage.results) and stage.targets) or stage.grouping is not None:
            return None
        targets = in_output_order(stage, stage.targets)
        placing = stage.mask.axes | stage.targets | ir.axes_of(tally.score for tally in stage.tallies)
        columns = tuple(axis for axis in stage.outputs if axis not in placing)
        masks = ir.conjuncts(stage.mask)  # The plain states test only a tally's own conditions.
        tallies = tuple(replace(tally, conditions=(*masks, *tally.conditions)) for tally in stage.tallies)
        program = cls(tallies, stage.results, stage.sources, stage.outputs, targets, targets, columns, stage.mask)
        return program if program.has_reach else None

    def can_share_a_pass(self) -> bool:
        """Apart, each aggregate keeps its states in the cache."""
        return False

    def stored_conditions(self) -> list[Expr]:
        return [condition for condition in super().stored_conditions() if condition not in ir.conjuncts(self.mask)]

    @property
    def states(self) -> list[PlainState]:
        return [replace(state, on_heaviest=True) for state in plain_states(self.tallies, variances_in(self.results))]

    @property
    def words(self) -> int:
        return sum(state.words for state in self.states)

    def tile_extents(self, sizes: Sizes) -> dict[Axis, int]:
        lanes = box_extents(self.lanes, sizes, FEWEST_LANES, REACH_TILE_ROW)
        return dict.fromkeys(self.outputs, 1) | lanes | box_extents(self.columns, sizes, _TILE_COLUMNS)

    def cell_length(self) -> int:
        return _CELL

    def work(self, sizes: Sizes, share_visited: Callable[[], float]) -> float:
        weighed = self.work_at(0, sizes, share_visited)
        pairs = volume((*self.outputs, *self.sources), sizes) * share_visited()
        return weighed + _WORD_WORK * self.words * pairs

    def scratch_bytes(self, sizes: Sizes, extents: Sizes, has_leaves: bool) -> int:
        states = 8 * (self.words + len(self.tallies)) * PADDING * (volume(self.columns, extents) + 2)
        tables = 9 * MOST_LANES * (len(self.inputs) + len(self.results) + len(self.outputs) + 2)
        return self.features_bytes(sizes, extents) + states + tables

    def description(self, names: Names, leaf: Leaf | None) -> str:
        return "; ".join([f"moments within a reach along {names(self.sources)}", *self.remarks(names)])
