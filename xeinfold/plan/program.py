"""The description of a kernel: a stage with no names, sizes or data, and the inner loop that suits its shape."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import ir
from ..ir import F32, TRUE, Axis, Expr, Pipeline, Variable, cast
from ..stages import Result, Stage, Tally, Total
from .restructure import distributed, is_ascending, labels_along

RUN = 64  # sources added in the data's own type
FEWEST_LANES, MOST_LANES = 64, 256  # targets in a tile
COLUMNS = 256  # that share one tile of weights
BLOCK = 6  # columns or sources in a register block
PADDING = 16  # at least a vector; it also keeps the rows of a tile off the same cache sets
# With fewer rows or columns than this, a product of two arrays stays an exact reduction.
_SMALLEST_MATRIX = 16


@dataclass(frozen=True)
class Side:
    """The part of a tally's term that one side of a product reads."""

    conditions: tuple[Expr, ...]
    value: Expr | None
    score: Expr | None


@dataclass(frozen=True)
class Split:
    """A tally as ⊕ⱼ weight(lane, j) ⊗ value(j, column)."""

    plus: str  # sum, min or max
    times: str  # multiply or add
    weights: Side
    values: Side
    skip_nan: bool


@dataclass(frozen=True)
class Program:
    tallies: tuple[Tally, ...]
    results: tuple[Result, ...]
    sources: tuple[Axis, ...]
    outputs: tuple[Axis, ...]
    lanes: tuple[Axis, ...]  # the outputs that vectors run across
    has_targets: bool
    mask: Expr = TRUE
    limit: Expr | None = None  # a condition that, along the last source axis, holds up to some point
    splits: tuple[Split, ...] = ()  # one a tally, for the product kernel; none for the stream kernel
    columns: tuple[Axis, ...] = ()
    swept: Axis | None = None  # an output that one tile holds whole: the groups, or the targets of a running fold
    code: Expr | None = None  # each source's group
    stops: Expr | None = None
    dtype: np.dtype[Any] = F32
    inputs: tuple[Variable, ...] = ()
    along_sources: bool = False  # read vectors along the last source axis; set for each block, from its strides

    @property
    def state_axes(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.outputs if self.stops is None or axis != self.swept)

    @property
    def result_bytes(self) -> int:
        """For each position in the outputs."""
        return sum(result.expr.dtype.itemsize * max(result.ranks, 1) for result in self.results)

    def source_bytes(self, sizes: Mapping[Axis, int]) -> int:
        read = [v for v in self.inputs if not v.axes.isdisjoint(self.sources)]
        return max(1, sum(v.dtype.itemsize * math.prod(sizes[axis] for axis in v.dims) for v in read))

    @property
    def inner_axes(self) -> tuple[Axis, ...]:
        axes = (axis for variable in self.inputs for axis in variable.dims)
        return tuple(dict.fromkeys(axis for axis in axes if axis not in self.outputs and axis not in self.sources))


def _limit(stage: Stage) -> Expr | None:
    """A ragged length: sorted labels on the last source axis, less than something that no source changes."""
    common = [c for c in stage.tallies[0].conditions if all(c in tally.conditions for tally in stage.tallies)]
    for condition in ir.conjuncts(*common, stage.mask):
        if condition.op in ("less", "less_equal"):
            along, bound = condition.args
            is_length = bound.axes and not bound.axes & {*stage.sources, *stage.targets}
            labels = labels_along(along) if is_length and along.axes == {stage.sources[-1]} else None
            if labels is not None and is_ascending(labels):
                return condition
    return None


def _pieces(tally: Tally, alone: bool) -> tuple[str, list[Expr], list[Expr]]:
    """⊗, its operands, and the addends of the score, each of which may go to either side.

    A score comes apart only in a log-sum, a tally `alone`: a mean's score is cheaper as one tile for all columns.
    """
    if tally.kind in ("min", "max"):
        times = "multiply" if tally.operands[0].op == "multiply" else "add"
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
    if len(tallies) > 1:
        return frozenset()
    own = {atom.axes.intersection(stage.outputs) for atom in _atoms(tallies[0], True)} - {frozenset()}
    widest = [axes for axes in own if not any(axes < other for other in own)]
    if len(widest) != 2:
        return frozenset()
    sides = [widest[0] - widest[1], widest[1] - widest[0]]
    if min(math.prod(ir.shape_of(side)) for side in sides) < _SMALLEST_MATRIX:
        return frozenset()
    return max(sides, key=lambda side: max(map(stage.outputs.index, side)))


def _suits_product(stage: Stage) -> bool:
    if stage.grouping is not None or stage.stops is not None:
        return False
    if any(node.op == "total_variance" for node in ir.walk(*ir.exprs_in(stage.results))):
        return False
    return all(
        tally.kind in ("real", "count") or (tally.kind in ("min", "max") and tally.operands[0].dtype.kind == "f")
        for tally in stage.tallies
    )


def _split(tally: Tally, lanes: frozenset[Axis], columns: set[Axis], common: set[Expr], dtype: np.dtype[Any]) -> Split:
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

    plus = tally.kind if tally.kind in ("min", "max") else "sum"
    return Split(plus, times, side(True), side(False), tally.skip_nan)


def _as_product(stage: Stage, program: Program) -> Program:
    tallies = [distributed(tally) for tally in program.tallies]
    lanes = stage.targets or _matrix_lanes(stage, tallies)
    if not lanes:
        return program
    alone = len(tallies) == 1
    tied = [atom for tally in tallies for atom in _atoms(tally, alone) if atom.axes & lanes]
    tied += [tally.score for tally in tallies if tally.score is not None and len(_pieces(tally, alone)[2]) == 1]
    tied += [node for node in ir.walk(*tied) if isinstance(node, Pipeline)]
    columns = set(stage.outputs) - lanes - ir.axes_of([*tied, program.mask, program.limit])
    common = set.intersection(*(set(tally.conditions) for tally in tallies))
    # What tests a value, such as whether it is NaN, stays with the values.
    values = set(ir.variables(*(x for tally in tallies for x in tally.operands if not x.axes & lanes)))
    common = {c for c in common if not values.intersection(ir.variables(c))}
    dtype = np.result_type(*(tally.dtype for tally in tallies))
    return replace(
        program,
        splits=tuple(_split(tally, lanes, columns, common, dtype) for tally in tallies),
        lanes=tuple(axis for axis in stage.outputs if axis in lanes),
        columns=tuple(axis for axis in stage.outputs if axis in columns),
        dtype=dtype,
    )


def choose(stage: Stage) -> Program:
    """The stage's program, still with its own axes and variables."""
    swept = stage.grouping.axis if stage.grouping else stage.stops.dims[0] if stage.stops else None
    across = stage.targets if stage.targets and stage.stops is None else set(stage.outputs) - {swept}
    limit = None if stage.stops is not None else _limit(stage)
    masks = ir.conjuncts(stage.mask)
    tallies = stage.tallies
    if limit in masks:
        masks.remove(limit)
        tallies = tuple(replace(tally, conditions=(limit, *tally.conditions)) for tally in tallies)
    program = Program(
        tallies,
        stage.results,
        stage.sources,
        stage.outputs,
        tuple(axis for axis in stage.outputs if axis in across),
        bool(stage.targets) and stage.stops is None,
        ir.all_of(masks),
        limit,
        swept=swept,
        code=stage.grouping.code if stage.grouping else None,
        stops=stage.stops,
    )
    return _as_product(stage, program) if _suits_product(stage) else program


def feature_count(program: Program) -> int:
    """The length of the inner folds' axes, together, for a program that still has its own axes."""
    inner = ir.axes_of(ir.variables(*ir.exprs_in(program))).difference(program.outputs, program.sources)
    return math.prod(ir.shape_of(inner))


def merged(first: Program, second: Program) -> Program:
    """One program with the results of two that differ in their tallies alone."""
    own, other = (list(itertools.zip_longest(program.tallies, program.splits)) for program in (first, second))
    both = list(dict.fromkeys(own + other))

    def renumbered(program: Program, listed: list[tuple[Tally, Split]]) -> tuple[Result, ...]:
        def rule(node: Expr) -> Expr:
            if not isinstance(node, Total):
                return node
            numbers = tuple(both.index(listed[number]) for number in node.detail)
            return Total(node.op.removeprefix("total_"), numbers, node.dtype, *node.args)

        return tuple(ir.map_exprs(program.results, ir.transformer(rule)))

    return replace(
        first,
        tallies=tuple(tally for tally, _ in both),
        splits=tuple(split for _, split in both if split is not None),
        results=renumbered(first, own) + renumbered(second, other),
    )


def anonymous(program: Program) -> tuple[Program, dict[Axis, Axis], list[Variable]]:
    """The program with numbers for axes and variables, the real axis of each, and the real variables."""
    real = ir.variables(*ir.exprs_in(program))
    inner = (axis for variable in real for axis in variable.dims)
    axes = {a: Axis(n, "", 0) for n, a in enumerate(dict.fromkeys((*program.outputs, *program.sources, *inner)))}

    def renamed(old: tuple[Axis, ...]) -> tuple[Axis, ...]:
        return tuple(axes[axis] for axis in old)

    slots: dict[Expr, Variable] = {v: Variable(n, renamed(v.dims), v.dtype) for n, v in enumerate(real)}

    def rule(node: Expr) -> Expr:
        if isinstance(node, Pipeline):
            return Pipeline(node.kind, node.args[0], renamed(node.over), node.skipna, fused=True)
        return slots[node] if isinstance(node, Variable) else node

    result = replace(
        ir.map_exprs(program, ir.transformer(rule)),
        sources=renamed(program.sources),
        outputs=renamed(program.outputs),
        lanes=renamed(program.lanes),
        columns=renamed(program.columns),
        swept=None if program.swept is None else axes[program.swept],
        inputs=tuple(slots.values()),
    )
    return result, {number: axis for axis, number in axes.items()}, real


def state_words(tally: Tally) -> int:
    """The length, in 64-bit words, of a tally's state for one target."""
    return {"count": 1, "integer": 2, "real": 4 + 2 * tally.digits, "min": 2, "max": 2}.get(tally.kind, 3 * tally.k)
