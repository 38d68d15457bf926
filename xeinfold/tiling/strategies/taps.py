"""The strategy for sums whose weights depend on the offset: a row of taps, evaluated once for a row of targets."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from ... import ir
from ...arrays import Array
from ...ir import F64, Axis, Expr
from ...ramp import Ramp
from ...rounding import RUN
from ...stages import Stage, Stencil
from ...tuning import FEWEST_LANES, MOST_LANES, PADDING, TAP_BLOCK, TAP_RUNS_PACKED
from ..program import Leaf, Names, Program, Sizes, volume
from ..ranges import box_extents

_OUTPUT_WORK = 32
_FEWEST_COLUMNS = 8  # for vectors to run across them
_SHORT_ROW_BYTES = 64 * TAP_BLOCK  # of targets: what the sums in registers hold, at most
_ACROSS_TARGETS, _ACROSS_BYTES = 256, 256  # a tile's targets, and its columns' bytes, if vectors run across columns
_ALONG_TARGETS, _ALONG_OUTPUTS = 1536, 2**13  # a tile's targets and all its outputs, if they run along the targets


@dataclass(frozen=True)
class Taps(Program):
    """Its `lanes` are its columns. With `along_sources`, vectors run along the targets of one column at a time."""

    stencil: Stencil = field(kw_only=True)

    visits_tiles = False

    @classmethod
    def of(cls, stage: Stage) -> Self | None:
        if (stencil := stage.stencil) is None:
            return None
        placing = ir.axes_of(ir.exprs_in(stencil)) | stage.targets
        lanes = tuple(axis for axis in stage.outputs if axis not in placing)
        targets = tuple(axis for axis in stage.outputs if axis in stage.targets)
        given = stage.tallies, stage.results, stage.sources, stage.outputs, lanes, targets, lanes
        return cls(*given, mask=stage.mask, dtype=stage.tallies[0].dtype, stencil=stencil)

    def can_share_a_pass(self) -> bool:
        """Taps cost little beside the sums, which aggregates do not share."""
        return False

    @property
    def keeps_errors(self) -> bool:
        """Whether it also adds up what each run loses in rounding. On a grid the runs are too many for float64."""
        return self.dtype == F64 and len(self.sources) > 1

    def kernel_exprs(self) -> list[Expr]:
        return ir.exprs_in((self.tallies, self.results, self.stencil))

    def for_layout(self, arrays: Sequence[Array | Ramp], sizes: Sizes) -> Self:
        is_along = volume(self.lanes, sizes) < _FEWEST_COLUMNS or self.sources_lie_closest(self.lanes, arrays, sizes)
        return replace(self, along_sources=True) if is_along else self

    def best_innermost(self, sizes: Sizes) -> tuple[Axis, ...]:
        """A short row of targets leaves registers empty, so vectors had better run across the columns."""
        is_short = sizes[self.stencil.targets[-1]] * self.dtype.itemsize <= _SHORT_ROW_BYTES
        return self.lanes if is_short and volume(self.lanes, sizes) >= FEWEST_LANES else ()

    def tile_extents(self, sizes: Sizes) -> dict[Axis, int]:
        target = self.stencil.targets[-1]
        length = max(1, min(sizes[target], _ALONG_TARGETS if self.along_sources else _ACROSS_TARGETS))
        lanes = _ALONG_OUTPUTS // length if self.along_sources else _ACROSS_BYTES // self.dtype.itemsize
        columns = box_extents(self.lanes, sizes, min(lanes, MOST_LANES))
        return dict.fromkeys(self.outputs, 1) | {target: length} | columns

    def work(self, sizes: Sizes, share_visited: Callable[[], float]) -> float:
        *rows, taps = (sizes[offsets.dims[0]] for offsets in self.stencil.offsets)
        # On a sphere all offsets along a row are listed, though a reach is about as wide as it is high.
        taps = min([taps, *(4 * count for count in rows)])
        return (math.prod(rows) * taps + _OUTPUT_WORK) * len(self.tallies) * volume(self.outputs, sizes)

    def least_volumes(self) -> list[tuple[tuple[Axis, ...], int]]:
        return [(self.targets, FEWEST_LANES), (self.lanes, FEWEST_LANES)]

    def scratch_bytes(self, sizes: Sizes, extents: Sizes, has_leaves: bool) -> int:
        def in_layout(program: Taps) -> int:
            own = program.tile_extents(sizes)
            targets, lanes = own[self.stencil.targets[-1]] + TAP_BLOCK, volume(self.lanes, own)
            lanes, packed_lanes = (lanes, 1) if program.along_sources else (lanes + PADDING - 1,) * 2
            packed = self.dtype.itemsize * packed_lanes * (targets + TAP_RUNS_PACKED * RUN + PADDING)
            table = 16 * (sizes[self.stencil.offsets[-1].dims[0]] + PADDING)
            return 8 * (1 + self.keeps_errors) * lanes * targets + packed + table

        tables = 9 * MOST_LANES * (len(self.inputs) + len(self.results) + len(self.lanes) + 2)
        return len(self.tallies) * max(in_layout(replace(self, along_sources=b)) for b in (False, True)) + tables

    def description(self, names: Names, leaf: Leaf | None) -> str:
        parts = [f"taps over {names(self.sources)}, evaluated once for each offset along {names(self.sources[-1:])}"]
        parts += [f"weights shared by {names(self.lanes)}"] if self.lanes else []
        return "; ".join(parts)
