"""The strategy for windows along sorted labels, which costs the same for each output at any width."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from ... import ir
from ...arrays import Array
from ...catalog.plain import plain_states, plain_words
from ...ir import I64, Axis, Expr
from ...ramp import Ramp
from ...stages import Stage, Variance, Window, variances_in
from ...tuning import FEWEST_LANES, HELD_STEPS, LONGEST_CYCLE, MOST_LANES, SERIES_STEPS, SUFFIX_CHUNK, WINDOW_VECTOR
from ..program import Leaf, Names, Program, Sizes, volume
from ..ranges import box_extents

_OUTPUT_WORK = 96  # for each word of a state
_TILE_STATE_BYTES = 2**20
_TILE_TARGETS = 2**16
_NARROW_WINDOW = 2**12  # sources. A wider one may leave too few stretches of a series to fill the lanes.
_WINDOWS_IN_SEGMENTS = 256  # The ends of a series leave lanes empty. In one so many windows long, that matters little.
_PERIODS_A_LANE = 16  # In segments, each lane of a tile starts by adding up one window.
_MOST_GLIDING_ARMS = 2  # Each has code of its own. Windows with more mostly wrap around, and then some arms are empty.
_WINDOWS_A_TILE = 32  # A tile starts by adding up one window, which so many make a small part of its work.


@dataclass(frozen=True)
class Windowed(Program):
    """Each window is cut in two at a pivot that its neighbours share. Sums out from the pivot then serve them all."""

    window: Window = field(kw_only=True)
    spreads: tuple[Variance, ...] = ()  # the variances that a later stage will read
    in_segments: bool = False  # With too few columns for the lanes, those run across stretches of one column.
    by_series: bool = False  # The lanes take turns, and vectors run along each.

    visits_tiles = False

    @classmethod
    def of(cls, stage: Stage) -> Self | None:
        if (window := stage.window) is None:
            return None
        placing = ir.axes_of([*ir.exprs_in(window.arms), *window.decaying_labels]) | {window.target}
        lanes = tuple(axis for axis in stage.outputs if axis not in placing)
        targets = () if window.is_running else (window.target,)
        given = stage.tallies, stage.results, stage.sources, stage.outputs, lanes, targets
        return cls(*given, mask=stage.mask, window=window, spreads=stage.spreads)

    def can_share_a_pass(self) -> bool:
        """Aggregates have no work in common here, and apart each keeps its states in the cache."""
        return False

    @property
    def variances(self) -> tuple[Variance, ...]:
        return self.spreads or variances_in(self.results)

    @property
    def words(self) -> int:
        return plain_words(self.tallies, self.variances)

    @property
    def rounds(self) -> bool:
        return any(state.rounds for state in plain_states(self.tallies, self.variances))

    @property
    def is_regular(self) -> bool:
        """Whether each window lies at the same offsets from its target."""
        return all(arm.offsets is not None for arm in self.window.arms)

    @property
    def has_one_vector(self) -> bool:
        """Whether a tile's lanes fit in one vector."""
        return not self.lanes or (self.along_sources and not self.by_series)

    @property
    def glides(self) -> bool:
        """Whether a tight loop can move the window on by one source for each target."""
        return self.is_regular and len(self.window.arms) <= _MOST_GLIDING_ARMS

    def folding_exprs(self) -> list[Expr]:
        return ir.exprs_in((self.tallies, self.window, self.mask))

    def _held_states(self, sizes: Sizes) -> int:
        """For each lane."""
        widest = 0 if self.window.is_running else sizes[self.window.span.dims[0]]
        return len(self.window.arms) * (min(widest, SUFFIX_CHUNK) + widest // SUFFIX_CHUNK + 4)

    def tile_extents(self, sizes: Sizes) -> dict[Axis, int]:
        target, widest = self.window.target, sizes[self.window.span.dims[0]]
        wanted = max(_TILE_TARGETS, _WINDOWS_A_TILE * widest if self.is_regular else sizes[target] // 8)
        length = sizes[target] if self.window.is_running else -(-sizes[target] // max(1, sizes[target] // wanted))
        if self.in_segments:  # The same for each lane: an odd number of the periods in which pivots repeat.
            a_period_each = WINDOW_VECTOR << widest.bit_length()
            # Columns that alternate in memory take turns, and so should find their stretch still in the cache.
            columns = min(volume(self.outputs, sizes) // max(1, sizes[target]), WINDOW_VECTOR // 2)
            periods = max(wanted // max(1, columns) ** 2 // a_period_each, _PERIODS_A_LANE) | 1
            length = min(sizes[target], periods * a_period_each)
        fitting = _TILE_STATE_BYTES // (8 * self.words * self._held_states(sizes)) // WINDOW_VECTOR * WINDOW_VECTOR
        lanes = WINDOW_VECTOR if self.along_sources else max(WINDOW_VECTOR, min(fitting, MOST_LANES))
        return dict.fromkeys(self.outputs, 1) | {target: max(1, length)} | box_extents(self.lanes, sizes, lanes)

    def kernel_exprs(self) -> list[Expr]:
        window = self.window
        return ir.exprs_in(
            (self.tallies, self.results, window.arms, window.decaying_labels, window.label_step, window.states)
        )

    def for_layout(self, arrays: Sequence[Array | Ramp], sizes: Sizes) -> Self:
        read = set(ir.variables(*self.kernel_exprs()))
        given = zip(self.inputs, arrays, strict=True)
        ramps = tuple(v for v, array in given if isinstance(array, Ramp) and v.dtype == I64 and v in read)
        columns, length = volume(self.lanes, sizes), sizes[self.window.target]
        widest, is_along = sizes[self.window.span.dims[0]], self.sources_lie_closest(self.lanes, arrays, sizes)
        if self.is_regular and not self.window.is_running:
            is_too_wide = widest > max(_NARROW_WINDOW, length // WINDOW_VECTOR)
            fills_more_lanes = is_along and columns < 2 * WINDOW_VECTOR and length > _WINDOWS_IN_SEGMENTS * widest
            if fills_more_lanes or (columns < WINDOW_VECTOR // 2 and not is_too_wide):
                return replace(self, ramps=ramps, lanes=(), in_segments=True)
        kinds = {state.kind for state in plain_states(self.tallies, self.variances)}
        # In a spread most of the work waits for the source before, and suffixes are held a step at a time.
        few = WINDOW_VECTOR // 2 if self.window.is_running and "spread" not in kinds else 2
        if self.glides and "exact" not in kinds and columns <= few:
            return replace(
                self, ramps=ramps, lanes=self.lanes if columns > 1 else (), along_sources=True, by_series=True
            )
        if columns <= 1:
            return replace(self, ramps=ramps, lanes=())
        return replace(self, ramps=ramps, along_sources=is_along or columns <= WINDOW_VECTOR)

    def work(self, sizes: Sizes, share_visited: Callable[[], float]) -> float:
        return (
            _OUTPUT_WORK
            * self.words
            * volume(self.lanes, sizes)
            * max(sizes[self.window.target], sizes[self.sources[0]])
        )

    def least_volumes(self) -> list[tuple[tuple[Axis, ...], int]]:
        return [((self.window.target,), FEWEST_LANES), (self.lanes, WINDOW_VECTOR)]

    def scratch_bytes(self, sizes: Sizes, extents: Sizes, has_leaves: bool) -> int:
        lanes = volume(self.lanes, extents) + WINDOW_VECTOR - 1
        tables = 9 * MOST_LANES * 2 * (len(self.inputs) + len(self.results) + len(self.lanes) + 2)
        staged = 8 * HELD_STEPS * WINDOW_VECTOR * (3 * len(self.inputs) + len(self.results))
        staged += 8 * SERIES_STEPS * 12 * self.words
        if self.window.label_step is not None:  # Levels and factors, of sources and of targets.
            cycles = (
                min(sizes[axis] // 2, LONGEST_CYCLE + SERIES_STEPS) for axis in (*self.sources, self.window.target)
            )
            staged += 16 * len(self.window.arms) * sum(cycle + WINDOW_VECTOR for cycle in cycles)
        return 8 * self.words * self._held_states(sizes) * lanes + tables + staged

    def description(self, names: Names, leaf: Leaf | None) -> str:
        what = "exponential decay" if self.window.decaying_labels else "window"
        parts = [f"{what} along {names(self.sources)}, in constant time for each output"]
        parts += [f"lanes across {names(self.lanes)}"] if self.lanes else []
        return "; ".join(parts)
