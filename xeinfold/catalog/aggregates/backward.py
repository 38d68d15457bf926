"""What an aggregate's derivative is written with."""

from __future__ import annotations

from typing import Protocol

from ...ir import Expr


class Backward(Protocol):
    """The way back from a fold's result to its pairs, as `gradients/` presents it."""

    result: Expr  # along the result's axes

    def by_pair(self, operand: Expr, derivative: Expr) -> None:
        """State the result's derivative by one pair's `operand`."""

    def by_share(self) -> None:
        """State that the result's derivative by a pair's value is the pair's share of Σ exp(value)."""

    def moment(self, *values: Expr) -> Expr:
        """For a `Normalized` aggregate: the weighted mean of one value, or the covariance of two. Of none, Σw."""

    def by_moment(self, values: tuple[Expr, ...], derivative: Expr) -> None:
        """State the result's derivative by `moment(*values)`. Those by the values and the weights follow."""

    def to_winner(self, key: Expr, greatest: bool) -> None:
        """State that the result is the value of the pair with the least, or the greatest, key."""
