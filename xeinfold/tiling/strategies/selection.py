"""The strategy for quantiles: gather all the values of an output, and select among them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from ... import ir
from ...arrays import Array, DType
from ...ir import TRUE, Axis, Expr
from ...ramp import Ramp
from ...stages import Stage, Tally, key_dtype
from ...tuning import FEWEST_LANES, MOST_LANES, PADDING, REACH_TILE_ROW
from ..program import Leaf, Names, Sizes, volume
from ..ranges import box_extents
from .pairwise import Pairwise, in_output_order

_PAIR_WORK = 64
_CELL = 16  # sources
KEYS_IN_VECTOR = 16  # in the widest one
_FEWEST_COLUMNS = 4  # that are worth a vector
_LONG_ROW = 2**11  # sources of an output, from which vectors along them pay
_TILE_TARGETS = 128  # that slide along, for one sort at the start
_SLIDING_KEYS = 2**22  # that a tile may hold, if each target took every source


@dataclass(frozen=True)
class Selection(Pairwise):
    """It has no state to pass on, so one task gets all the sources of an output. Every way gives the same bits."""

    threads_share_sources = False
    needs_all_sources = True

    @classmethod
    def of(cls, stage: Stage) -> Self | None:
        if not stage.holds_values:
            return None
        placing = {*stage.targets, *stage.mask.axes}
        if stage.grouping is not None:
            placing |= {stage.grouping.axis, *stage.grouping.group.axes}
        lanes = tuple(axis for axis in stage.outputs if axis not in placing)
        if stage.targets and stage.grouping is None and ir.size_of(lanes) < _FEWEST_COLUMNS:
            lanes = in_output_order(stage, stage.targets)  # Left to each block, this would cost a second plan.
        given = stage.tallies, stage.results, stage.sources, stage.outputs, lanes, in_output_order(stage, stage.targets)
        return cls(*given, mask=stage.mask, grouping=stage.grouping)

    def can_share_a_pass(self) -> bool:
        return False

    @property
    def words(self) -> int:
        return 0

    @property
    def sample(self) -> Tally:
        """The tally that holds the values. The others are counts."""
        return next(tally for tally in self.tallies if tally.kind == "sorted")

    @property
    def is_weighted(self) -> bool:
        return len(self.sample.operands) > 1

    @property
    def key_dtype(self) -> DType:
        """Of the integers that stand for the values, in the same order."""
        return key_dtype(self.sample.operands[0].dtype)

    @property
    def shared_conditions(self) -> list[Expr]:
        """What every tally asks of a pair, and is the same in all lanes. These decide which sources are read."""
        values = set(ir.variables(*self.sample.operands))
        common = [c for c in self.sample.conditions if all(c in tally.conditions for tally in self.tallies)]
        common = [c for c in common if values.isdisjoint(ir.variables(c))]
        return [c for c in ir.conjuncts(self.mask, *common) if c.axes.isdisjoint(self.lanes)]

    @property
    def slides_along(self) -> Axis | None:
        """A target axis along which only the set of sources changes, so that sorted values can be kept."""
        if not self.targets or self.grouping is not None or self.is_weighted or self.along_sources:
            return None
        shared, target = self.shared_conditions, self.targets[-1]
        others = [e for e in (*ir.conjuncts(self.mask), *ir.exprs_in(self.tallies)) if e not in shared]
        return None if target in self.lanes or target in ir.axes_of(others) else target

    def cell_length(self) -> int:
        return 2**62 if self.mask == TRUE else _CELL

    def tile_extents(self, sizes: Sizes) -> dict[Axis, int]:
        extents = {axis: max(1, sizes[axis]) if axis == self.whole_in_a_tile else 1 for axis in self.outputs}
        if not set(self.lanes).isdisjoint(self.targets):
            return extents | box_extents(self.lanes, sizes, FEWEST_LANES, REACH_TILE_ROW)
        lanes = MOST_LANES
        if (target := self.slides_along) is not None:
            extents[target] = max(1, min(sizes[target], _TILE_TARGETS, max(_CELL, sizes[target] // _CELL)))
            fitting = _SLIDING_KEYS // max(1, volume(self.sources, sizes)) // KEYS_IN_VECTOR * KEYS_IN_VECTOR
            lanes = min(lanes, max(fitting, 2 * KEYS_IN_VECTOR))
        return extents | box_extents(self.lanes, sizes, lanes)

    def for_sizes(self, sizes: Sizes) -> Self:
        """As much of `for_layout` as follows from the sizes alone: with few columns, lanes run some other way."""
        if volume(self.lanes, sizes) >= _FEWEST_COLUMNS:
            return self
        others = self.targets if volume(self.targets, sizes) >= _FEWEST_COLUMNS else self.outputs
        if self.grouping is None and volume(others, sizes) >= _FEWEST_COLUMNS:
            return replace(self, lanes=others)
        return replace(self, lanes=(), along_sources=True)

    def for_layout(self, arrays: Sequence[Array | Ramp], sizes: Sizes) -> Self:
        if volume(self.lanes, sizes) < _FEWEST_COLUMNS:
            return self.for_sizes(sizes)
        along = replace(self, lanes=(), along_sources=True)
        if self.targets or self.grouping is not None or volume(self.sources, sizes) < _LONG_ROW:
            return self
        has_rows = sizes[self.sources[-1]] >= KEYS_IN_VECTOR
        return along if has_rows and self.sources_lie_closest(self.lanes, arrays, sizes) else self

    def work(self, sizes: Sizes, share_visited: Callable[[], float]) -> float:
        return self.work_at(_PAIR_WORK, sizes, share_visited)

    def least_volumes(self) -> list[tuple[tuple[Axis, ...], int]]:
        return [(self.lanes, KEYS_IN_VECTOR)]

    def scratch_bytes(self, sizes: Sizes, extents: Sizes, has_leaves: bool) -> int:
        """For a tile that reaches all the sources in `sizes`."""
        lanes = (
            2 if self.along_sources else KEYS_IN_VECTOR + volume(self.lanes, extents) * (self.slides_along is not None)
        )
        lists = 8 * (3 * len(self.sources) + 1)
        each = lanes * (self.key_dtype.itemsize + 8 * self.is_weighted) + lists
        groups = 0 if self.grouping is None else sizes[self.grouping.axis]
        tables = 9 * MOST_LANES * (len(self.inputs) + len(self.results) + len(self.lanes) + len(self.tallies) + 2)
        return each * (volume(self.sources, sizes) + 2 * PADDING) + 8 * groups + tables

    def description(self, names: Names, leaf: Leaf | None) -> str:
        parts = [f"selection among all the values over {names(self.sources)}", *self.remarks(names)]
        if (target := self.slides_along) is not None:
            parts.append(f"kept in order along {names([target])} where few change")
        return "; ".join(parts)
