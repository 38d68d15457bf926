"""The strategy for groups that differ within a vector of pairs, as those of a histogram do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from ...arrays import Array
from ...ir import Axis, Bin, Variable, walk
from ...ramp import Ramp
from ...stages import Stage
from ...tuning import MOST_LANES, PADDING
from ..program import Leaf, Names, Sizes, volume
from .stream import Stream

_FEWEST = 8  # sources in a row, or outputs, that fill a vector


@dataclass(frozen=True)
class Scatter(Stream):
    vectors_at_once: int = 1  # Each step of a search waits for the one before it, so several vectors take turns.
    sifts: bool = False  # Tiles have ranges of the groups, so most pairs are another tile's. Each block sets this.

    passing_words = 8

    @classmethod
    def of(cls, stage: Stage) -> Self | None:
        if stage.grouping is None or (program := super().of(stage)) is None:
            return None
        group, sizes = stage.grouping.group, program.own_sizes
        # With few outputs to share it, a group that takes work to find is worth finding in vectors.
        is_costly = not isinstance(group, Variable) and volume(program.lanes, sizes) < _FEWEST
        if group.axes.isdisjoint(program.lanes) and (not is_costly or program.groups_whole_rows(sizes)):
            return None
        searches = any(isinstance(node, Bin) and node.span > 2 for node in walk(group))
        return replace(program, along_sources=program._has_better_rows(sizes), vectors_at_once=4 if searches else 1)

    def _has_better_rows(self, sizes: Sizes) -> bool:
        """Whether vectors should run along the sources, whatever the strides."""
        lanes, row = volume(self.lanes, sizes), sizes[self.sources[-1]]
        return lanes < min(_FEWEST, row + 1) or not self.lanes or (bool(self.targets) and row >= _FEWEST)

    def for_layout(self, arrays: Sequence[Array | Ramp], sizes: Sizes) -> Self:
        may_turn = not self.along_sources and sizes[self.sources[-1]] >= _FEWEST
        turns = may_turn and (self._has_better_rows(sizes) or self.sources_lie_closest(self.lanes, arrays, sizes))
        program = replace(self, along_sources=True) if turns else self
        sifts = self.group_count(program.tile_extents(sizes)) < self.group_count(sizes)
        return replace(program, sifts=True) if sifts else program

    def state_lanes(self, extents: Sizes) -> int:
        return volume(self.lanes, extents)

    def lane_extents(self, sizes: Sizes) -> dict[Axis, int]:
        # Along the sources, outputs share no work. One to a tile has the narrowest reach and the fewest states.
        return dict.fromkeys(self.lanes, 1) if self.along_sources else super().lane_extents(sizes)

    def least_volumes(self) -> list[tuple[tuple[Axis, ...], int]]:
        return [] if self.along_sources else super().least_volumes()

    def scratch_bytes(self, sizes: Sizes, extents: Sizes, has_leaves: bool) -> int:
        states = self.state_lanes(extents) * (self.group_count(extents) + 1)
        if not self.along_sources:  # A block may turn its vectors, and then fit more groups in a tile.
            states = max(states, self.group_count(replace(self, along_sources=True).tile_extents(sizes)) + 1)
        states = (states + PADDING) * self.words
        held = 3 + sum(2 + len(tally.operands) for tally in self.tallies)
        tables = 2 * (len(self.lanes) + len(self.inputs)) + len(self.results) + 1
        return 8 * (states + MOST_LANES * (held + tables))

    def description(self, names: Names, leaf: Leaf | None) -> str:
        return f"stream over {names(self.sources)}; scattered into groups pair by pair"
