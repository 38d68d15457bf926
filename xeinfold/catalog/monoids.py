"""The monoids that tallies are taken in. `kernels/monoids` has an emitter for each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ..stages import MonoidName, Tally

Plus = Literal["sum", "min", "max"]


@dataclass(frozen=True)
class Monoid:
    name: MonoidName
    words: Callable[[Tally], int]  # the length of one output's state, in 64-bit words
    plus: Plus | None = None  # the operation on floats that merges two totals, if there is one


MONOIDS = {
    monoid.name: monoid
    for monoid in (
        # The number of pairs. It has no operand.
        Monoid("count", lambda tally: 1, "sum"),
        # The exact sum of one integer operand.
        Monoid("integer", lambda tally: 2),
        # The sum of exp(score) × the product of the operands. A pair whose score is −inf is absent.
        Monoid("real", lambda tally: 4 + 2 * tally.digits, "sum"),
        # The extreme of one operand, where it is not NaN.
        Monoid("min", lambda tally: 2, "min"),
        Monoid("max", lambda tally: 2, "max"),
        # Of the operands key, position and x: x at the best k keys that are not NaN. The first position wins a tie.
        Monoid("min_by", lambda tally: 3 * tally.k),
        Monoid("max_by", lambda tally: 3 * tally.k),
        # All values of one operand, in order, and perhaps their weights. No state of a fixed size holds them.
        Monoid("sorted", lambda tally: 0),
    )
}


def state_words(tally: Tally) -> int:
    return MONOIDS[tally.kind].words(tally)


def float_plus(tally: Tally) -> Plus | None:
    """The operation on floats that takes this tally, or None if floats could not hold it."""
    plus = MONOIDS[tally.kind].plus
    return plus if plus == "sum" or (plus is not None and tally.operands[0].dtype.kind == "f") else None
