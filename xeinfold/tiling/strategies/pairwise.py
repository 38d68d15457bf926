"""What the strategies that visit each pair have in common."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Self

from ... import ir
from ...ir import Axis, Expr
from ...optimize.labels import is_ascending, labels_along
from ...stages import Stage
from ...tuning import FEWEST_LANES
from ..program import Names, Program, Sizes, volume

_OUTPUT_WORK = 64  # to finish and write one


def _ragged_limit(stage: Stage) -> Expr | None:
    """A condition that sorted labels on the last source axis are less than a length, which differs from row to row."""
    common = [c for c in stage.tallies[0].conditions if all(c in tally.conditions for tally in stage.tallies)]
    for condition in ir.conjuncts(*common, stage.mask):
        if condition.op in ("less", "less_equal"):
            along, bound = condition.args
            is_length = bound.axes and not bound.axes & {*stage.sources, *stage.targets}
            labels = labels_along(along) if is_length and along.axes == {stage.sources[-1]} else None
            if labels is not None and is_ascending(labels):
                return condition
    return None


def _relates_sides(condition: Expr, sources: Collection[Axis]) -> bool:
    """Whether `condition` compares the sources with something that no source has."""
    sides = {arg.axes.isdisjoint(sources) for arg in condition.args if arg.axes}
    return len(sides) == 2


def in_output_order(stage: Stage, axes: Collection[Axis]) -> tuple[Axis, ...]:
    return tuple(axis for axis in stage.outputs if axis in axes)


@dataclass(frozen=True)
class Pairwise(Program):
    @classmethod
    def across_outputs(cls, stage: Stage) -> Self:
        """With lanes across the targets or, if there are none, across the outputs other than groups."""
        limit, masks, tallies = _ragged_limit(stage), ir.conjuncts(stage.mask), stage.tallies
        if limit in masks:  # The loop ends at the limit, so tiles need not be planned around it.
            masks.remove(limit)
            tallies = tuple(replace(tally, conditions=(limit, *tally.conditions)) for tally in tallies)
        targets = in_output_order(stage, stage.targets)
        lanes = targets or tuple(a for a in stage.outputs if stage.grouping is None or a != stage.grouping.axis)
        return cls(
            tallies,
            stage.results,
            stage.sources,
            stage.outputs,
            lanes,
            targets,
            mask=ir.all_of(masks),
            limit=limit,
            grouping=stage.grouping,
        )

    def stored_conditions(self) -> list[Expr]:
        """Tests of the terms themselves, as for NaN, are left out: they seldom refuse a whole cell."""
        first, *others = self.tallies
        common = [c for c in first.conditions if c != self.limit and all(c in other.conditions for other in others)]
        if not common:
            return []
        terms = [x for tally in self.tallies for x in (*tally.operands, tally.score) if x is not None]
        read = {variable for variable in ir.variables(*terms) if variable.dims}
        return [c for c in common if read.isdisjoint(ir.variables(c)) or _relates_sides(c, self.sources)]

    def work_at(self, pair_work: int, sizes: Sizes, share_visited: Callable[[], float]) -> float:
        groups = None if self.grouping is None else self.grouping.axis
        weighed = [axis for axis in (*self.state_axes, *self.sources) if axis not in self.columns and axis != groups]
        per_pair = pair_work + volume(self.feature_axes, sizes) + volume(self.columns, sizes)
        return volume(weighed, sizes) * share_visited() * per_pair + _OUTPUT_WORK * volume(self.outputs, sizes)

    def padded_lanes(self, extents: Sizes) -> int:
        return volume(self.lanes, extents) + FEWEST_LANES - 1

    def features_bytes(self, sizes: Sizes, extents: Sizes) -> int:
        """Of the values that a tile computes once for its lanes, such as its queries."""
        return 8 * self.padded_lanes(extents) * volume(self.feature_axes, sizes)

    def remarks(self, names: Names) -> list[str]:
        remarks = [
            self.lanes and f"lanes across {names(self.lanes)}",
            self.columns and f"weights shared by {names(self.columns)}",
            self.feature_axes and f"fused with an inner fold over {names(self.feature_axes)}",
            self.grouping and "scattered into groups",
            self.limit and "rows end at their length",
        ]
        return [remark for remark in remarks if isinstance(remark, str)]
