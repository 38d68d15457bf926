"""A program describes one kernel: a stage, and the strategy that runs it. Each strategy is a subclass of `Program`."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from .. import ir
from ..arrays import Array, DType
from ..catalog.monoids import state_words
from ..ir import F32, TRUE, Axis, Expr, Grouping, Labels, Pipeline, Variable
from ..ramp import Ramp
from ..rounding import RUN
from ..stages import Result, Stage, Tally, Total
from ..tuning import FEWEST_LANES

Sizes = Mapping[Axis, int]
Leaf = tuple[int, ...]  # its extent along each source axis
Names = Callable[[Sequence[Axis]], str]  # gives the user's names for some axes


def volume(axes: Sequence[Axis], sizes: Sizes) -> int:
    return math.prod(sizes[axis] for axis in axes)


@dataclass(frozen=True)
class Program(abc.ABC):
    """A strategy fills in the abstract methods, and overrides others where their default does not suit it.

    Tiling, scheduling and `explain` know a strategy through these methods alone.
    """

    tallies: tuple[Tally, ...]
    results: tuple[Result, ...]
    sources: tuple[Axis, ...]
    outputs: tuple[Axis, ...]
    lanes: tuple[Axis, ...]  # the outputs that vectors run across
    targets: tuple[Axis, ...] = ()  # the outputs along which neighbours read many of the same sources
    columns: tuple[Axis, ...] = ()  # the outputs that share their weights
    mask: Expr = TRUE
    limit: Expr | None = None  # a condition that, along the last source axis, holds up to some point
    grouping: Grouping | None = None
    dtype: DType = F32  # of the kernel's vectors, where it works in the data's type
    inputs: tuple[Variable, ...] = ()
    along_sources: bool = False  # Vectors run along the last source axis. Each block sets this, from its strides.
    rows_take_turns: bool = False  # A cell of each row is visited before the next cell of any. Likewise.
    ramps: tuple[Variable, ...] = ()  # integer inputs that the kernel computes from a start and a step

    # Whether the kernel adds each term exactly, so that tasks may cut the sources anywhere.
    adds_exactly: ClassVar[bool] = False
    # Whether a part of the sources costs only its share of the work, so that threads gain by taking one each.
    threads_share_sources: ClassVar[bool] = True
    # Whether it has no state to hand on, and so needs all the sources of an output at once.
    needs_all_sources: ClassVar[bool] = False
    # Whether the kernel follows a plan of the cells that each tile visits. If not, it finds its own sources.
    visits_tiles: ClassVar[bool] = True

    # When it applies

    @classmethod
    @abc.abstractmethod
    def of(cls, stage: Stage) -> Self | None:
        """The program that runs `stage` by this strategy, or None if the strategy does not apply.

        The choice decides bits, so it may follow from formulas, labels and the global shape, and from nothing else.
        """

    def can_share_a_pass(self) -> bool:
        """Whether to merge it with programs that differ in their tallies alone."""
        return True

    def without_tallies(self) -> Self:
        return replace(self, tallies=(), results=())

    def merged(self, other: Self) -> Self:
        """One program with the results of both."""
        tallies = tuple(dict.fromkeys(self.tallies + other.tallies))
        numbers = [tallies.index(tally) for tally in other.tallies]
        return replace(self, tallies=tallies, results=self.results + renumbered(other.results, numbers))

    # Its tiling

    @abc.abstractmethod
    def tile_extents(self, sizes: Sizes) -> dict[Axis, int]:
        """A tile's length along each output."""

    def stored_conditions(self) -> list[Expr]:
        """Beside the mask, what every tally asks of a pair. A plan may skip the cells in which one of them fails."""
        return []

    def tested(self) -> Expr:
        """What the kernel tests in a partial cell, and takes for granted in a full one."""
        return self.mask

    def cell_length(self) -> int:
        """The sources in a cell, along the last source axis."""
        return RUN

    def leaf(self, sizes: Sizes, features: int) -> Leaf | None:
        """The boxes of sources that are added in plain floats before the accumulator, if there are several."""
        return None

    def with_best_rows(self, arrays: Sequence[Array | Ramp], sizes: Sizes, planned: Expr) -> tuple[Self, Sizes]:
        """With the sources of one block in the order, and the shape, that is quickest to read. It gives the same bits.

        `planned` is the mask that cells are skipped by.
        """
        return self, sizes

    def for_layout(self, arrays: Sequence[Array | Ramp], sizes: Sizes) -> Self:
        """The program whose vectors suit the strides of one block's inputs. It gives the same bits."""
        return self

    def best_innermost(self, sizes: Sizes) -> tuple[Axis, ...]:
        """The axes to put innermost in a copy of an input, for a block of outputs of these sizes."""
        return ()

    def sources_lie_closest(self, across: Sequence[Axis], arrays: Sequence[Array | Ramp], sizes: Sizes) -> bool:
        """Whether, in the largest input, neighbours along the last source axis lie closer than those `across`."""
        last = self.sources[-1]
        both = [
            (array.size, dict(zip(variable.dims, map(abs, array.strides), strict=True)))
            for variable, array in zip(self.inputs, arrays, strict=True)
            if not isinstance(array, Ramp) and last in variable.axes and not variable.axes.isdisjoint(across)
        ]
        if not both or sizes[last] <= 1:
            return False
        strides = max(both, key=lambda entry: entry[0])[1]
        return all(strides[last] < strides[axis] for axis in across if axis in strides and sizes[axis] > 1)

    @abc.abstractmethod
    def work(self, sizes: Sizes, share_visited: Callable[[], float]) -> float:
        """Roughly, the multiply-adds that a block of these sizes costs."""

    # Its tasks

    @property
    def carried_along(self) -> Axis | None:
        """The output along which each block starts from the state that the block before it ends with."""
        return None

    def sources_taken(self, labels: Labels, sizes: Sizes, targets: Array) -> Array:
        """For each number in `targets`, how many sources the state holds after so many targets."""
        raise NotImplementedError

    @property
    def whole_in_a_tile(self) -> Axis | None:
        """An output that one tile holds whole if it can, since each part would pass over the same sources."""
        return self.carried_along if self.grouping is None else self.grouping.axis

    @property
    def sharing_sources(self) -> tuple[Axis, ...]:
        """The outputs along which a split would make each part read or pack the same sources again."""
        return self.targets

    def least_volumes(self) -> list[tuple[tuple[Axis, ...], int]]:
        """Sets of outputs, and the volume that a block needs along each to keep its vectors busy."""
        return [(self.lanes, FEWEST_LANES)] if self.targets else []

    def least_targets(self, sizes: Sizes) -> int:
        """The targets that a block needs, to outweigh what it spends on preparing the sources."""
        return 0

    # Its bytes

    @abc.abstractmethod
    def scratch_bytes(self, sizes: Sizes, extents: Sizes, has_leaves: bool) -> int:
        """An upper bound on what one thread's kernel allocates, with the widest vectors."""

    @property
    def words(self) -> int:
        """The length of one output's state, in 64-bit words."""
        return sum(map(state_words, self.tallies))

    # Its line in `explain`

    @abc.abstractmethod
    def description(self, names: Names, leaf: Leaf | None) -> str: ...

    # What follows from the fields

    @property
    def state_axes(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.outputs if axis != self.carried_along)

    @property
    def inner_axes(self) -> tuple[Axis, ...]:
        axes = (axis for variable in self.inputs for axis in variable.dims)
        return tuple(dict.fromkeys(axis for axis in axes if axis not in self.outputs and axis not in self.sources))

    @property
    def feature_axes(self) -> tuple[Axis, ...]:
        """The inner axes that a kernel loops over. It only searches the edges of bins, and looks up a table."""
        folds = (node for node in ir.walk(*self.kernel_exprs()) if isinstance(node, Pipeline))
        looped = {axis for node in folds if node.positions is None for axis in node.over}
        return tuple(axis for axis in self.inner_axes if axis in looped)

    @property
    def has_reach(self) -> bool:
        return ir.has_reach(self.mask)

    @property
    def result_bytes(self) -> int:
        """For each position in the outputs."""
        return sum(result.expr.dtype.itemsize * max(result.ranks, 1) for result in self.results)

    def source_bytes(self, sizes: Sizes) -> int:
        read = [v for v in self.inputs if not v.axes.isdisjoint(self.sources)]
        return max(1, sum(v.dtype.itemsize * volume(v.dims, sizes) for v in read))

    def data_bytes(self, sizes: Sizes) -> int:
        """Of the sources and the results."""
        return self.source_bytes(sizes) + self.result_bytes * volume(self.outputs, sizes)

    def kernel_exprs(self) -> list[Expr]:
        """All that the kernel reads. Other inputs serve planning alone, so a ramp among them never becomes an array."""
        return ir.exprs_in(replace(self, inputs=()))

    def folding_exprs(self) -> list[Expr]:
        """What the kernel reads before it has the totals."""
        return ir.exprs_in(replace(self, results=(), inputs=()))


def renumbered(results: tuple[Result, ...], numbers: Sequence[int]) -> tuple[Result, ...]:
    """The same results, once tally n has become tally `numbers[n]`."""

    def rule(node: Expr) -> Expr:
        if not isinstance(node, Total):
            return node
        return Total(node.reading, tuple(numbers[old] for old in node.tallies), node.dtype, *node.args)

    return ir.map_exprs(results, ir.transformer(rule))


def feature_count(program: Program) -> int:
    """The most features that one variable has, for a program that is not yet anonymous."""
    variables = ir.variables(*ir.exprs_in(program))
    return max((ir.size_of(v.axes.difference(program.outputs, program.sources)) for v in variables), default=1)


def anonymous(program: Program) -> tuple[Program, dict[Axis, Axis], list[Variable]]:
    """The program with numbers for its axes and variables, so that one kernel serves any names, sizes and data.

    Also returns the real axis of each number, and the real variables.
    """
    real = ir.variables(*ir.exprs_in(program))
    inner = (axis for variable in real for axis in variable.dims)
    axes = {a: Axis(n, "", 0) for n, a in enumerate(dict.fromkeys((*program.outputs, *program.sources, *inner)))}
    slots: dict[Expr, Variable] = {
        v: Variable(n, tuple(map(axes.__getitem__, v.dims)), v.dtype) for n, v in enumerate(real)
    }

    def rule(node: Expr) -> Expr:
        if isinstance(node, Pipeline):
            return Pipeline(node.kind, node.args[0], tuple(map(axes.__getitem__, node.over)), node.skipna, fused=True)
        return slots[node] if isinstance(node, Variable) else node

    result = replace(ir.map_exprs(program, ir.transformer(rule), axes), inputs=tuple(slots.values()))
    return result, {number: axis for axis, number in axes.items()}, real
