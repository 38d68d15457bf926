"""A stage is what one kernel runs: tallies, which are monoids over the pairs, and formulas of their totals."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from . import ir
from .arrays import Array, DType
from .ir import F32, TRUE, Axis, Data, Expr, Grouping, Pending, Variable

MonoidName = Literal["count", "integer", "real", "min", "max", "min_by", "max_by"]
Reading = Literal["value", "wrapped", "seen", "nonzero", "log", "ratio", "variance"]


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


class Total(Expr):
    """A reading of one or more tallies, by their numbers.

    | Reading | Gives |
    |---|---|
    | value, wrapped | The total. An integer sum that overflows is an error, or else wraps around. |
    | seen, nonzero | Whether an extreme was found; whether a sum differs from 0 |
    | log, ratio | The logarithm of a sum, and the ratio of two, even if the sums are beyond the range of floats |
    | variance | From the tallies Σw, Σwx and Σwx². Its argument, if it has one, is `ddof`. |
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


@dataclass(frozen=True)
class Result:
    expr: Expr
    ranks: int = 0  # the length of a last axis, of the best k


class Order:
    """Another order of the positions along an axis. The nth in that order is stored at `stored_at[n]`."""

    def __init__(self, stored_at: Array) -> None:
        self.stored_at = stored_at

    @functools.cached_property
    def place_of(self) -> Array:
        """For each stored position, its place in the order."""
        places = np.empty_like(self.stored_at)
        places[self.stored_at] = np.arange(len(places))
        return places


@dataclass(frozen=True)
class Stage:
    tallies: tuple[Tally, ...]
    results: tuple[Result, ...]
    sources: tuple[Axis, ...]
    outputs: tuple[Axis, ...]
    targets: frozenset[Axis]
    mask: Expr = TRUE  # reads labels alone, so that it can be planned
    grouping: Grouping | None = None
    stops: Variable | None = None  # in place of a mask: each target takes the sources before its stop
    order: Order | None = None
    scattered_targets: bool = False  # Their order then depends on the chunks, so their tiles must decide no bits.

    @property
    def takes_variance(self) -> bool:
        nodes = ir.walk(*ir.exprs_in(self.results))
        return any(isinstance(node, Total) and node.reading == "variance" for node in nodes)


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
    order: Array


def taken(array: Array, axis: int, order: Array) -> Array:
    """`array`, which may be lazy, with one of its axes put in `order`. The dimensions of `order` replace that axis."""
    flat = order.ravel()
    is_reversal = len(flat) == array.shape[axis] and np.array_equal(flat, np.arange(len(flat))[::-1])
    picked = array[(*[slice(None)] * axis, slice(None, None, -1) if is_reversal else flat)]
    return picked.reshape((*array.shape[:axis], *order.shape, *array.shape[axis + 1 :]))


def makers(arrays: Iterable[Data]) -> Iterator[Stage]:
    """The stages whose results are among `arrays`."""
    for data in arrays:
        while isinstance(data, Taken):
            data = data.data
        if isinstance(data, Produced):
            yield data.stage


def reads_labels_only(expr: Expr) -> bool:
    return all(v.label for v in ir.variables(expr)) and not any(isinstance(n, ir.Pipeline) for n in ir.walk(expr))
