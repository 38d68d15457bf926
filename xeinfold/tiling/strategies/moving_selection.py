"""The strategy for a moving quantile of a few series: each lane keeps the window of a stretch of one in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

from ... import ir
from ...arrays import Array
from ...ir import Axis, Expr
from ...ramp import Ramp
from ...stages import Stage, Window
from ...tuning import PADDING
from ..program import Leaf, Names, Sizes, volume
from .selection import KEYS_IN_VECTOR, Selection

_OUTPUT_WORK = 256
_SHORTEST_STRETCH = 2**10  # targets of one lane
_WINDOWS_A_STRETCH = 2  # A lane starts by sorting one window, which is then a small part of its work.


@dataclass(frozen=True)
class MovingSelection(Selection):
    window: Window = field(kw_only=True)  # It has one arm, at the same offsets from each target.

    visits_tiles = False

    @classmethod
    def of(cls, stage: Stage) -> Self | None:
        if not stage.holds_values or (window := stage.window) is None:
            return None
        given = stage.tallies, stage.results, stage.sources, stage.outputs, (), (window.target,)
        return cls(*given, mask=stage.mask, window=window)

    def stored_conditions(self) -> list[Expr]:
        return []

    def kernel_exprs(self) -> list[Expr]:
        return ir.exprs_in((self.tallies, self.results, self.window.arms))

    def tile_extents(self, sizes: Sizes) -> dict[Axis, int]:
        target, widest = self.window.target, sizes[self.window.span.dims[0]]
        # An odd stretch keeps the lanes off the same cache sets.
        length = KEYS_IN_VECTOR * (max(_SHORTEST_STRETCH, _WINDOWS_A_STRETCH * widest) | 1)
        return dict.fromkeys(self.outputs, 1) | {target: max(1, min(sizes[target], length))}

    def for_layout(self, arrays: Sequence[Array | Ramp], sizes: Sizes) -> Self:
        return self

    def work(self, sizes: Sizes, share_visited: Callable[[], float]) -> float:
        return volume(self.outputs, sizes) * (_OUTPUT_WORK + sizes[self.window.span.dims[0]])

    def least_volumes(self) -> list[tuple[tuple[Axis, ...], int]]:
        return [(self.targets, KEYS_IN_VECTOR * _SHORTEST_STRETCH)]

    def scratch_bytes(self, sizes: Sizes, extents: Sizes, has_leaves: bool) -> int:
        return self.key_dtype.itemsize * KEYS_IN_VECTOR * (sizes[self.window.span.dims[0]] + 8 * PADDING)

    def description(self, names: Names, leaf: Leaf | None) -> str:
        return f"selection in a window along {names(self.sources)}, kept in order; lanes across stretches"
