"""The strategy for stages shaped like a matrix product: a tile of weights, computed once, times many columns."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from ... import ir
from ...arrays import Array, DType
from ...catalog.monoids import Plus, float_plus
from ...ir import Axis, Expr, Pipeline, cast
from ...optimize.factors import matrix_lanes
from ...optimize.two_steps import distributed
from ...ramp import Ramp
from ...rounding import LEAF_BYTES, LEAF_RUNS, LOCAL_RUNS, RUN
from ...stages import Stage, Tally
from ...tuning import (
    COLUMNS,
    FEWEST_LANES,
    MANY_COLUMNS,
    MOST_COLUMNS,
    MOST_LANES,
    PADDING,
    REACH_TILE_LANES,
    REACH_TILE_ROW,
    REGISTER_ROWS,
    WORTH_A_KERNEL,
)
from ..program import Leaf, Names, Sizes, renumbered, volume
from ..ranges import box_extents
from .pairwise import Pairwise, in_output_order

Times = Literal["multiply", "add"]
_PAIR_WORK = 16
_VECTOR_BYTES = 64  # of the widest
_TILE_OUTPUTS = 2**16  # so that a tile's sums stay in the cache


@dataclass(frozen=True)
class Side:
    """The part of a tally's term that one side of a product reads."""

    conditions: tuple[Expr, ...]
    value: Expr | None
    score: Expr | None


@dataclass(frozen=True)
class Split:
    """A tally as ⊕ⱼ weight(lane, j) ⊗ value(j, column)."""

    plus: Plus
    times: Times
    weights: Side
    values: Side
    skip_nan: bool


def _pieces(tally: Tally, alone: bool) -> tuple[Times, list[Expr], list[Expr]]:
    """The operation that joins a term's operands, those operands, and the addends of its score.

    Each of them may go to either side. A score comes apart only in a logsumexp, which is a tally `alone`. A mean's
    score is cheaper whole, as one tile that all columns share.
    """
    if float_plus(tally) != "sum":
        times: Times = "multiply" if tally.operands[0].op == "multiply" else "add"
        operand = tally.operands[0]
        return times, list(operand.args) if operand.op == times else [operand], []
    score = tally.score
    is_log_sum = score is not None and score.op == "add" and not tally.operands and tally.skip_nan and alone
    return "multiply", list(tally.operands), [] if score is None else list(score.args) if is_log_sum else [score]


def _atoms(tally: Tally, alone: bool) -> list[Expr]:
    _, operands, scores = _pieces(tally, alone)
    return [*tally.conditions, *operands, *scores]


def _matrix_lanes(stage: Stage, tallies: list[Tally]) -> frozenset[Axis]:
    """In a product of two arrays that each have outputs of their own, those of one serve as targets."""
    atoms = [atom for tally in tallies for atom in _atoms(tally, len(tallies) == 1)]
    weights: list[Expr] = [node for node in ir.walk(*atoms) if isinstance(node, Pipeline)]
    if len(tallies) > 1:  # What all tallies of a mean have in common is its weights.
        weights += set.intersection(*({*tally.operands, *filter(None, [tally.score])} for tally in tallies))
    return matrix_lanes([*atoms, *ir.conjuncts(stage.mask)], stage.outputs, [stage.mask, *weights])


def _split(tally: Tally, lanes: frozenset[Axis], columns: set[Axis], common: set[Expr], dtype: DType) -> Split:
    times, operands, scores = _pieces(tally, alone=True)
    # A score that every column shares is one, whatever its addends read.
    if tally.score is not None and not tally.score.axes & columns:
        scores = [tally.score]

    def side(of_weights: bool) -> Side:
        value = ir.chain(times, (cast(x, dtype) for x in operands if bool(x.axes & lanes) == of_weights))
        score = ir.chain("add", (s for s in scores if (not s.axes & columns) == of_weights))
        conditions = [
            c
            for c in tally.conditions
            if (bool(c.axes & lanes) or (c in common and not c.axes & columns)) == of_weights
        ]
        if value is not None and tally.skip_nan and tally.score is None:
            conditions.append(ir.present(value))
        return Side(tuple(conditions), value, score)

    plus = float_plus(tally)
    assert plus is not None
    return Split(plus, times, side(True), side(False), tally.skip_nan)


@dataclass(frozen=True)
class Product(Pairwise):
    splits: tuple[Split, ...] = ()  # one for each tally
    # Each block sets these, from its sizes.
    most_lanes: int = MOST_LANES
    most_columns: int = COLUMNS

    @classmethod
    def of(cls, stage: Stage) -> Self | None:
        if stage.grouping is not None or stage.variances or not all(map(float_plus, stage.tallies)):
            return None
        program = cls.across_outputs(stage)
        tallies = [distributed(tally) for tally in program.tallies]
        if not (lanes := stage.targets or _matrix_lanes(stage, tallies)):
            return None
        alone = len(tallies) == 1
        # The weights are what reads the lanes. An output that they do not read is a column.
        weights = [atom for tally in tallies for atom in _atoms(tally, alone) if atom.axes & lanes]
        weights += [tally.score for tally in tallies if tally.score is not None and len(_pieces(tally, alone)[2]) == 1]
        weights += [node for node in ir.walk(*weights) if isinstance(node, Pipeline)]
        columns = set(stage.outputs) - lanes - ir.axes_of([*weights, program.mask, program.limit])
        common = set.intersection(*(set(tally.conditions) for tally in tallies))
        # What tests a value, such as whether it is NaN, stays with the values.
        values = set(ir.variables(*(x for tally in tallies for x in tally.operands if not x.axes & lanes)))
        common = {c for c in common if not values.intersection(ir.variables(c))}
        dtype = np.result_type(*(tally.dtype for tally in tallies))
        return replace(
            program,
            splits=tuple(_split(tally, lanes, columns, common, dtype) for tally in tallies),
            lanes=in_output_order(stage, lanes),
            columns=in_output_order(stage, columns),
            dtype=dtype,
        )

    def can_share_a_pass(self) -> bool:
        """Matrix products have no weights in common."""
        return bool(self.targets) and not any(split.values.score for split in self.splits)

    def without_tallies(self) -> Self:
        return replace(super().without_tallies(), splits=())

    def merged(self, other: Self) -> Self:
        """A tally may be split in two ways, which round differently. It then appears twice."""
        own, others = (list(zip(program.tallies, program.splits, strict=True)) for program in (self, other))
        both = own + [entry for entry in dict.fromkeys(others) if entry not in own]
        results = self.results + renumbered(other.results, [both.index(entry) for entry in others])
        tallies, splits = zip(*both, strict=True)
        return replace(self, tallies=tallies, splits=splits, results=results)

    def tested(self) -> Expr:
        """With the stored conditions that the columns share, so that the sources that they refuse are not weighed."""
        shared = [c for c in self.stored_conditions() if all(c in split.weights.conditions for split in self.splits)]
        return ir.all_of([self.mask, *(c for c in shared if not ir.contains(c, Pipeline))])

    def _most_columns(self, sizes: Sizes) -> int:
        """Each tile of columns computes the weights anew, so costly weights get wider tiles."""
        is_costly = min(volume(self.inner_axes, sizes), volume(self.columns, sizes)) > COLUMNS
        return MOST_COLUMNS if is_costly else COLUMNS

    def tile_extents(self, sizes: Sizes) -> dict[Axis, int]:
        extents = dict.fromkeys(self.outputs, 1) | box_extents(self.columns, sizes, self._most_columns(sizes))
        columns = volume(self.columns, extents)
        if self.targets and self.has_reach:  # A small, squat tile has the fewest sources in reach.
            lanes = REACH_TILE_LANES * (2 if len(self.lanes) > 1 and columns >= MANY_COLUMNS else 1)
            return extents | box_extents(self.lanes, sizes, lanes, REACH_TILE_ROW)
        lanes = MOST_LANES  # More targets share each packing of the values, while there are tiles enough for threads.
        in_all = volume(self.lanes, sizes) * max(1, volume(self.columns, sizes) // COLUMNS)
        while lanes > FEWEST_LANES and (lanes * 8 > in_all or lanes * columns > _TILE_OUTPUTS):
            lanes //= 2
        return extents | box_extents(self.lanes, sizes, lanes)

    def leaf(self, sizes: Sizes, features: int) -> Leaf | None:
        size, last = self.dtype.itemsize, self.sources[-1]
        longest = (LOCAL_RUNS if self.has_reach else LEAF_RUNS)[size]
        runs = max(1, min(longest, LEAF_BYTES // max(RUN * size * features, 1)))
        in_runs = {**sizes, last: -(-sizes[last] // RUN)}
        if volume(self.sources, in_runs) <= runs:
            return None
        extents = box_extents(self.sources, in_runs, runs)
        return tuple(extents[axis] * (RUN if axis == last else 1) for axis in self.sources)

    def for_layout(self, arrays: Sequence[Array | Ramp], sizes: Sizes) -> Self:
        along, lanes = self.sources_lie_closest(self.columns, arrays, sizes), self._most_lanes(sizes)
        program = replace(self, along_sources=along, most_lanes=lanes, most_columns=self._most_columns(sizes))
        return self if program == self else program

    def _most_lanes(self, sizes: Sizes) -> int:
        """Few targets get a kernel with narrower slabs, which has fewer dead lanes. One or two get their own."""
        if volume((*self.outputs, *self.sources, *self.inner_axes), sizes) < WORTH_A_KERNEL:
            return MOST_LANES
        vector = _VECTOR_BYTES // self.dtype.itemsize
        counts = 1, 2, vector // 2, vector, 2 * vector
        return next((n for n in counts if volume(self.lanes, sizes) <= n), MOST_LANES)

    def work(self, sizes: Sizes, share_visited: Callable[[], float]) -> float:
        return self.work_at(_PAIR_WORK, sizes, share_visited)

    @property
    def sharing_sources(self) -> tuple[Axis, ...]:
        return self.lanes

    def least_volumes(self) -> list[tuple[tuple[Axis, ...], int]]:
        return [*super().least_volumes(), (self.columns, COLUMNS)]

    def scratch_bytes(self, sizes: Sizes, extents: Sizes, has_leaves: bool) -> int:
        columns = min(volume(self.columns, sizes), self._most_columns(sizes)) + REGISTER_ROWS
        has_peaks = any(split.values.conditions and split.weights.score for split in self.splits)
        per_column = (8 + 8 * has_peaks) * len(self.tallies) + 8 * self.words * has_leaves
        packed = len(self.tallies) * self.dtype.itemsize * (self._most_columns(sizes) + PADDING) * (RUN + PADDING)
        return self.features_bytes(sizes, extents) + self.padded_lanes(extents) * columns * per_column + packed

    def description(self, names: Names, leaf: Leaf | None) -> str:
        leaves = "one leaf" if leaf is None else f"leaves of {math.prod(leaf):,} sources"
        return "; ".join([f"product over {names(self.sources)}", *self.remarks(names), leaves])
