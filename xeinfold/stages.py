"""A stage is what one kernel runs: tallies, which are monoids over the pairs, and formulas of their totals."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from . import ir
from .arrays import Array, DType
from .ir import F32, FALSE, I64, TRUE, Axis, Data, Expr, Grouping, Pending, Variable
from .ramp import stays_near
from .shuffling import scrambles, shuffled

MonoidName = Literal["count", "integer", "real", "min", "max", "min_by", "max_by", "sorted"]
Reading = Literal[
    "value",
    "wrapped",
    "seen",
    "nonzero",
    "log",
    "log_error",
    "ratio",
    "variance",
    "word",
    "words",
    "at_rank",
    "after_rank",
    "at_share",
]
Variance = tuple[int, ...]  # the numbers of the tallies Σw, Σwx and Σwx²; for a covariance, Σw, Σwx, Σwy and Σwxy


@dataclass(frozen=True)
class Tally:
    """A monoid's total over the pairs that meet `conditions`. `catalog/monoids` says what each one does."""

    kind: MonoidName
    conditions: tuple[Expr, ...]
    operands: tuple[Expr, ...] = ()
    score: Expr | None = None
    skip_nan: bool = False  # leave out a NaN score or, with no score, a NaN product
    dtype: DType = F32  # the least precision that will do
    digits: int = 3  # of the scaled accumulator
    k: int = 1
    decays: bool = False  # Its terms are also weighed by the decay of the stage's window.
    has_shares: bool = False  # An exponential factor is a share of some total, and so never overflows.


class Total(Expr):
    """A reading of one or more tallies, by their numbers.

    | Reading | Gives |
    |---|---|
    | value, wrapped | The total. An integer sum that overflows is an error, or else wraps around. |
    | seen, nonzero | Whether an extreme was found; whether a sum differs from 0 |
    | log, ratio | The logarithm of a sum, and the ratio of two, even if the sums are beyond the range of floats |
    | log_error | What that logarithm lost when its largest score was added |
    | variance | From the tallies Σw, Σwx and Σwx², or a covariance from Σw, Σwx, Σwy and Σwxy. An argument is `ddof`. |
    | word | One word of a window's state, by its number, for a later stage to merge |
    | words | The words of a tally's exact state, along the result's ranks |
    | at_rank, after_rank | Of sorted values: the one at the argument's place, counted from 0, and the next |
    | at_share | Of sorted values: the first up to which the weights make up that share of their total |
    """

    detail: tuple[Reading, tuple[int, ...]]

    def __init__(self, reading: Reading, tallies: tuple[int, ...], dtype: DType, *args: Expr) -> None:
        super().__init__("total", args, dtype, (reading, tallies))

    @property
    def reading(self) -> Reading:
        return self.detail[0]

    @property
    def tallies(self) -> tuple[int, ...]:
        return self.detail[1]


def key_dtype(dtype: DType) -> DType:
    """Of the integers that stand for values of `dtype`, in the same order."""
    return np.dtype("int32") if dtype.itemsize <= 4 else I64


class SortKey(Expr):
    """An integer that sorts as `x` does, less its last `shift` bits."""

    detail: int

    def __init__(self, x: Expr, shift: int) -> None:
        super().__init__("sort_key", (x,), I64, shift)

    @property
    def shift(self) -> int:
        return self.detail


class KeyedValue(Expr):
    """The value that has a `SortKey`."""

    def __init__(self, key: Expr, dtype: DType) -> None:
        super().__init__("keyed_value", (key,), dtype)


@dataclass(frozen=True)
class Result:
    expr: Expr
    ranks: int = 0  # the length of a last axis, of the best k


def variances_in(results: tuple[Result, ...]) -> tuple[Variance, ...]:
    totals = (node for node in ir.walk(*ir.exprs_in(results)) if isinstance(node, Total))
    return tuple(dict.fromkeys(total.tallies for total in totals if total.reading == "variance"))


@dataclass(frozen=True)
class Arm:
    """A range of the sorted sources that moves along with the target."""

    # Where it starts and ends, counted from the target's position. None if that differs from target to target …
    offsets: tuple[Variable, Variable] | None
    # … and then these hold for the sources before it, and for those after it.
    too_early: Expr = FALSE
    too_late: Expr = FALSE
    # A decay is exp(rate × (the target's label − the source's) + lead).
    rate: Variable | None = None
    lead: Variable | None = None


@dataclass(frozen=True)
class Window:
    """The sources that each target takes, as arms that do not overlap. A window that wraps around has several."""

    target: Axis
    arms: tuple[Arm, ...]
    span: Variable  # Its one axis is as long as the longest arm can be, so that kernels get that length as a size.
    decaying_labels: tuple[Expr, ...] = ()  # the target's and the source's
    # If the decay alone weighs the pairs, on integer labels, and is 1 where they are equal: what one of those counts.
    label_step: Variable | None = None
    is_running: bool = False  # It starts at the first source, and never shrinks from one target to the next.
    states: tuple[Variable, ...] = ()  # The sources may be the states that an earlier window left, word by word.


@dataclass(frozen=True)
class Tap:
    """The part of a tally's term that reads the targets."""

    conditions: tuple[Expr, ...]
    weight: Expr


@dataclass(frozen=True)
class Stencil:
    """Weights by offset. The stage's tallies keep what reads no target."""

    targets: tuple[Axis, ...]  # one for each source axis
    # Likewise: where each target lies among the sources. If they are a stretch, it is one number, for the first.
    places: tuple[Variable, ...]
    offsets: tuple[Variable, ...]  # likewise: all that the mask may admit, in the order of adding, on axes of their own
    taps: tuple[Tap, ...]  # one for each tally. The last offsets' axis stands for the last source and target.


class Order:
    """Another order of the positions along an axis. The nth in that order is stored at `stored_at[n]`."""

    def __init__(self, stored_at: Array, has_compact_chunks: bool = False) -> None:
        self.stored_at = stored_at
        self.has_compact_chunks = has_compact_chunks  # As stored, each chunk reaches few others, so none need move.

    def leaves_chunks(self, chunks: Sequence[int]) -> bool:
        """Whether positions are mixed across so many `chunks` that every block would read them all, unless moved."""
        return not self.has_compact_chunks and scrambles(self.stored_at, chunks)

    @functools.cached_property
    def place_of(self) -> Array:
        """For each stored position, its place in the order."""
        places = np.empty_like(self.stored_at)
        places[self.stored_at] = np.arange(len(places))
        return places


class Reversal:
    """The order from the last position to the first. Unlike an `Order`, it needs no list of them."""

    stored_at = place_of = slice(None, None, -1)


@dataclass(frozen=True)
class Stage:
    tallies: tuple[Tally, ...]
    results: tuple[Result, ...]
    sources: tuple[Axis, ...]
    outputs: tuple[Axis, ...]
    targets: frozenset[Axis]
    mask: Expr = TRUE  # reads labels alone, so that it can be planned
    grouping: Grouping | None = None
    window: Window | None = None  # the same pairs as `mask`, in a form that a kernel can slide along
    stencil: Stencil | None = None
    spreads: tuple[Variance, ...] = ()  # the variances that a later stage will read from this one's states
    order: Order | None = None
    scattered_targets: bool = False  # Their order, and so their tiles, then depend on the chunks.
    gives_states: bool = False  # They will be merged with others, so each term must be added exactly.

    @property
    def holds_values(self) -> bool:
        """Whether it needs all of an output's values at once, so that there is no state to share or merge."""
        return any(tally.kind == "sorted" for tally in self.tallies)

    @property
    def variances(self) -> tuple[Variance, ...]:
        return self.spreads or variances_in(self.results)


@dataclass(frozen=True, eq=False)
class Produced(Pending):
    """The array that a stage's result will be."""

    stage: Stage
    number: int = 0


@dataclass(frozen=True, eq=False)
class Taken(Pending):
    """The array that `data` will be, with one of its axes put in `order`."""

    data: Data
    axis: int
    order: Array | slice


@dataclass(frozen=True, eq=False)
class Picked(Pending):
    """The array that `data` will be, at some points. The fields are the arguments of `picking.picked`."""

    data: Data
    axes: tuple[int, ...]
    positions: tuple[Array, ...]


def is_reversal(order: Array | slice) -> bool:
    return order == Reversal.stored_at if isinstance(order, slice) else stays_near(order, len(order) - 1, -1)


def taken(array: Array, axis: int, order: Array | slice) -> Array:
    """`array`, which may be lazy, with one of its axes put in `order`. The dimensions of `order` replace that axis."""
    if isinstance(order, slice):
        return array[(*[slice(None)] * axis, order)]
    flat = order.ravel()
    is_backwards = len(flat) == array.shape[axis] and is_reversal(flat)
    if is_backwards or isinstance(array, np.ndarray):
        picked = array[(*[slice(None)] * axis, slice(None, None, -1) if is_backwards else flat)]
    else:
        picked = shuffled(array, axis, flat)
    return picked.reshape((*array.shape[:axis], *order.shape, *array.shape[axis + 1 :]))


def makers(arrays: Iterable[Data]) -> Iterator[Stage]:
    """The stages whose results are among `arrays`."""
    for data in arrays:
        while isinstance(data, Taken | Picked):
            data = data.data
        if isinstance(data, Produced):
            yield data.stage


def reads_labels_only(expr: Expr) -> bool:
    return all(v.label for v in ir.variables(expr)) and not ir.contains(expr, ir.Pipeline, ir.Bin)
