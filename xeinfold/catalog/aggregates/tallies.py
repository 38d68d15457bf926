"""What an aggregate's tallies are written with."""

from __future__ import annotations

from collections.abc import Sequence

from ... import ir
from ...arrays import DType
from ...ir import BOOL, F32, I64, TRUE, Axis, Expr, Fold, cast
from ...rounding import DIGITS
from ...stages import MonoidName, Tally, Total


class Tallies:
    """Collects the tallies of one fold. A `Total` reads one by the number that it was given here."""

    def __init__(self, fold: Fold, conditions: Sequence[Expr]) -> None:
        """Every tally takes only the pairs that meet `conditions`, beside its own."""
        self._fold, self._conditions = fold, conditions
        self.listed: list[Tally] = []

    @property
    def has_targets(self) -> bool:
        return bool(self._fold.targets)

    def _number_of(self, tally: Tally) -> int:
        if tally not in self.listed:
            self.listed.append(tally)
        return self.listed.index(tally)

    def _with(self, conditions: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple(ir.conjuncts(*self._conditions, *conditions))

    def add(
        self, monoid: MonoidName, conditions: Sequence[Expr], *operands: Expr, dtype: DType = F32, k: int = 1
    ) -> int:
        """The number of a tally in `monoid`. Equal tallies are taken once."""
        return self._number_of(Tally(monoid, self._with(conditions), operands, dtype=dtype, k=k))

    def real(
        self,
        conditions: Sequence[Expr],
        *factors: Expr,
        dtype: DType,
        score: Expr | None = None,
        skip_nan: bool = False,
        extra_digits: int = 0,
        has_shares: bool = False,
    ) -> int:
        """The number of the tally Σ exp(score) × the product of `factors`, with the digits that the result needs."""
        digits = DIGITS[4 if self._fold.aggregate.dtype == F32 else 8] + extra_digits
        operands = tuple(cast(factor, dtype) for factor in factors)
        tally = Tally("real", self._with(conditions), operands, score, skip_nan, dtype, digits, has_shares=has_shares)
        return self._number_of(tally)

    def how_many(self, *conditions: Expr) -> Expr:
        """The count of the pairs that meet `conditions`."""
        return Total("value", (self.add("count", conditions),), I64)

    def some(self, *conditions: Expr) -> Expr:
        """Whether any pair meets `conditions`."""
        return Total("nonzero", (self.add("count", conditions),), BOOL)

    def not_skipped(self, x: Expr) -> Expr:
        """The condition that `skipna` does not leave a pair out for its `x`."""
        return ir.present(x) if self._fold.aggregate.skipna else TRUE

    def position(self) -> Expr:
        """A source's place in C order, which breaks ties."""
        return position_along(self._fold.sources)


def position_along(axes: Sequence[Axis]) -> Expr:
    """The place in C order."""
    strides = [ir.size_of(axes[i + 1 :]) for i in range(len(axes))]
    places = (ir.positions(a, s) for a, s in zip(axes, strides, strict=True))
    position = ir.chain("add", places)
    assert position is not None
    return position
