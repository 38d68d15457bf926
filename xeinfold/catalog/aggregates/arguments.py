"""What an aggregate may ask about the user's call, to settle its operands, its result's type and its fill."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, TypeAlias

from ...arrays import DType
from ...ir import Expr

if TYPE_CHECKING:
    from ...arrays import AnyArray

# Kernels hold times and text as numbers. This turns an array of results back into times or text.
Restore: TypeAlias = "Callable[[AnyArray], AnyArray]"


class TypedOperand(NamedTuple):
    expr: Expr
    holds: Literal["numbers", "dates", "durations", "text"]
    missing: Expr  # where a time or a text is missing; a number shows that by being NaN


class Encoded(NamedTuple):
    """The value as numbers that kernels can hold, with the numbers that stand for two special results."""

    expr: Expr
    fill: float  # the user's `fill_value`
    missing: float
    restore: Restore | None = None


class Arguments(Protocol):
    """One call of an aggregate, as `bind/aggregates.py` presents it. The *value* is its first operand.

    A method raises the error for the user if an argument does not suit it.
    """

    skipna: bool
    options: Mapping[str, Hashable]
    value: TypedOperand

    def number(self) -> Expr:
        """The value, which must be numbers."""

    def boolean(self) -> Expr:
        """The value, which must be booleans."""

    def presence(self) -> Expr:
        """Numbers that are NaN where the value is missing, whatever it holds."""

    def numeric_fill(self) -> float:
        """`fill_value`, which must be a number."""

    def summed_ticks(self) -> Encoded:
        """A value of durations as integers, with 0 where one is missing."""

    def whole_ticks(self) -> Encoded:
        """A value of times as integers, in a unit that also holds `fill_value`."""

    def float_ticks(self) -> Encoded:
        """A value of times as floats, in a unit that also holds `fill_value`."""

    def text_codes(self, can_be_empty: bool, can_be_missing: bool) -> Encoded:
        """A value of text as places in a table. The flags say which special results the table must hold too."""

    def second_value(self, name: str) -> Expr:
        """An operand that is read as the value is, with NaN for its fill values. It must be numbers."""

    def operand(self, name: str) -> Expr | None:
        """Another operand, which must be numbers; None if the user gave none."""

    def weight(self, name: str, least: DType) -> Expr | None:
        """The same, in a type at least as wide as `least`. A plain Python number does not widen it."""

    def key(self, name: str) -> TypedOperand:
        """An operand to order the pairs by."""

    def surely_has(self, pairs: int) -> bool:
        """Whether the mask and the groups are known to leave every result at least so many pairs."""
