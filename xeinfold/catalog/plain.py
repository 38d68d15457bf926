"""Plain states: how a window holds its tallies.

A window adds its terms in one fixed order, so floats give the same bits each time and it needs no scaled accumulator.
`kernels/window/states` has an emitter for each kind.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..rounding import DIGITS
from ..stages import Tally, Variance
from .monoids import float_plus, state_words

PlainKind = Literal["sum", "spread", "extreme", "pick", "exact"]


@dataclass(frozen=True)
class PlainState:
    """
    | Kind | Holds |
    |---|---|
    | sum | A count or a sum |
    | spread | One pair's values as centres, Σw, Σwd for each difference d from a centre, and Σwdd′ for each variance |
    | extreme | The least or the greatest float, or NaN |
    | pick | The one best key, with its position and value, as the monoid of `min_by` or `max_by` has them |
    | exact | The state of the tally's own monoid |
    """

    kind: PlainKind
    tally: Tally  # of a spread, that of its first Σwx
    numbers: tuple[int, ...]  # of the tallies that it stands for
    means: tuple[tuple[int, Tally], ...] = ()  # of a spread: each Σwx, with its number
    variances: tuple[Variance, ...] = ()  # of a spread
    on_heaviest: bool = False  # A spread's centres are found ahead, at the heaviest pair.

    @property
    def has_level(self) -> bool:
        """Whether its sums are relative to exp(level), which keeps them in range whatever the scores."""
        return self.tally.score is not None or self.tally.decays

    @property
    def is_keyed_by_position(self) -> bool:
        """Whether a pick's key is the position itself, as in filling forward. It then has no ties, and a word less."""
        return self.kind == "pick" and self.tally.operands[0] == self.tally.operands[1]

    @property
    def rounds(self) -> bool:
        """Whether its bits depend on the order of adding."""
        return self.kind == "spread" or (self.kind == "sum" and self.tally.kind == "real")

    @property
    def is_weighted(self) -> bool:
        return self.has_level or len(self.tally.operands) > 1

    @property
    def may_cancel(self) -> bool:
        """Whether a spread's centres may weigh next to nothing, and so lie far from all that matters."""
        return self.is_weighted and not self.on_heaviest

    @property
    def floats_in_a_sum(self) -> int:
        """Two where rounding errors must be kept: for float64 results, and where weights may make squares cancel."""
        if self.kind == "spread":
            return 2 if self.may_cancel or self.tally.dtype.itemsize == 8 else 1
        return 2 if self.tally.kind == "real" and self.tally.digits > DIGITS[4] else 1

    @property
    def words(self) -> int:
        sums = self.floats_in_a_sum
        if self.kind == "spread":
            moments = len(self.means) + len(self.variances)
            return self.has_level + len(self.means) + (sums if self.is_weighted else 1) + moments * sums
        return {"sum": self.has_level + sums, "extreme": 1}.get(
            self.kind, state_words(self.tally) - self.is_keyed_by_position
        )


def _spreads(tallies: Sequence[Tally], variances: Sequence[Variance]) -> list[PlainState]:
    """Variances that share a Σwx, as the three of a correlation do, share a state. That changes no bit of any."""
    groups: list[list[Variance]] = []
    for variance in variances:
        joined = [group for group in groups if any(set(variance[1:-1]) & set(other[1:-1]) for other in group)]
        groups = [group for group in groups if group not in joined] + [[*itertools.chain(*joined), variance]]
    states = []
    for group in groups:
        means = {number: tallies[number] for variance in group for number in variance[1:-1]}
        numbers = tuple(dict.fromkeys(itertools.chain(*group)))
        states.append(PlainState("spread", tallies[group[0][1]], numbers, tuple(means.items()), tuple(group)))
    return states


def _kind(tally: Tally) -> PlainKind:
    if (plus := float_plus(tally)) is not None:
        return "sum" if plus == "sum" else "extreme"
    return "pick" if tally.kind in ("min_by", "max_by") and tally.k == 1 else "exact"


def plain_states(tallies: Sequence[Tally], variances: Sequence[Variance]) -> list[PlainState]:
    states = _spreads(tallies, variances)
    covered = {number for variance in variances for number in variance}
    for number, tally in enumerate(tallies):
        if number not in covered:
            states.append(PlainState(_kind(tally), tally, (number,)))
    return states


def plain_words(tallies: Sequence[Tally], variances: Sequence[Variance]) -> int:
    return sum(state.words for state in plain_states(tallies, variances))
