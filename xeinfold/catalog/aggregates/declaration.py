"""What every aggregate declares, and the table of those that are declared."""

from __future__ import annotations

import abc
import enum
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, Self

from ...arrays import Array, DType
from ...ir import F64, AggregateNode, Expr, Fold
from .arguments import Arguments, Restore
from .backward import Backward
from .pairs import DensePairs
from .tallies import Tallies


class Outcome(enum.Enum):
    """What a result is to the values that went into it. This decides which of their attributes it keeps."""

    PICK = enum.auto()  # one of them
    AVERAGE = enum.auto()  # the same quantity
    SAME_UNITS = enum.auto()  # another quantity, in their units
    OTHER = enum.auto()


class Takes(enum.Enum):
    """What an aggregate does with its value. This decides how a value with gaps, or of text, is read."""

    FLOATS = enum.auto()  # computes in floats, so a gap among integers becomes NaN
    PRESENCE = enum.auto()  # the same, but asks only where the gaps are, so lazy text stays lazy
    SUMMANDS = enum.auto()  # adds them in their own type, so a gap among integers or booleans becomes 0
    BOOLEANS = enum.auto()  # a gap becomes the aggregate's `neutral`
    ORDERED = enum.auto()  # compares them in their own type
    CARRIED = enum.auto()  # only hands one back, so they may be of any type


class SqlForm(NamedTuple):
    """An aggregate of the SQL host that means the same as one of ours. It must skip each row that has a NULL."""

    name: str
    arguments: int = 1
    options: tuple[float, ...] = ()  # numbers that `for_sql` gets after the arguments
    fewest_rows: int = 1  # With fewer, the result is NULL.
    must_vary: tuple[int, ...] = ()  # So it is if one of these arguments is constant.
    slides: bool = True  # whether the host gives the same over a frame that rows leave


class BoundAggregate(NamedTuple):
    aggregate: DeclaredAggregate
    restore: Restore | None = None
    leading_labels: Array | None = None  # With these, the aggregate's new axis becomes the result's first dimension.


AGGREGATES: dict[str, type[DeclaredAggregate]] = {}


@dataclass(frozen=True, kw_only=True)
class DeclaredAggregate(AggregateNode, abc.ABC):
    """The class declares an aggregate, and an instance is that aggregate of certain operands, within a `Fold`.

    A subclass that sets `name` enters `AGGREGATES`. It must be a frozen dataclass if it adds fields, so that the IR
    can walk them. It writes `bind`, `from_tallies` and `from_pairs`, and `derivative` if it has one.
    """

    operand_names: ClassVar[tuple[str, ...]] = ()  # beside the value
    option_names: ClassVar[tuple[str, ...]] = ()
    takes: ClassVar[Takes] = Takes.FLOATS
    neutral: ClassVar[bool] = False  # the boolean value that changes no result
    outcome: ClassVar[Outcome] = Outcome.OTHER
    cell_method: ClassVar[str | None] = None  # the CF cell method that stays true, as a sum of sums is a sum
    inner_fold: ClassVar[Literal["sum", "min", "max"] | None] = None  # the `ir.Pipeline` that computes the same
    sql_forms: ClassVar[tuple[SqlForm, ...]] = ()  # A subclass with a name of its own does not inherit them.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" not in vars(cls):
            return
        if cls.name in AGGREGATES:
            raise ValueError(f"two aggregates are named {cls.name!r}")
        cls.sql_forms = vars(cls).get("sql_forms", ())
        if taken := [form.name for form in cls.sql_forms if aggregate_in_sql(form.name) is not None]:
            raise ValueError(f"two aggregates have the SQL name {taken[0]!r}")
        AGGREGATES[cls.name] = cls

    @classmethod
    def given(cls, operands: Collection[str]) -> type[DeclaredAggregate]:
        """The class for a call that gives these operands: a subclass, if they change what is declared above."""
        return cls

    @classmethod
    @abc.abstractmethod
    def bind(cls, arguments: Arguments) -> BoundAggregate:
        """The instance for a user's call: its operands, its result's type and its fill."""

    @abc.abstractmethod
    def from_tallies(self, tallies: Tallies) -> Expr:
        """For the tiled engine: add the tallies that are needed, and return the result as a formula of their totals."""

    @abc.abstractmethod
    def from_pairs(self, pairs: DensePairs) -> Array:
        """For the reference engine: the definition, in NumPy. It checks `from_tallies`, so they share no formula."""

    def derivative(self, backward: Backward) -> None:
        """For gradients: state how the result changes with its pairs."""
        raise NotImplementedError

    @classmethod
    def has_derivative(cls) -> bool:
        return cls.derivative is not DeclaredAggregate.derivative

    @classmethod
    def of_numbers(cls, x: Expr, skipna: bool, nan_wins: bool) -> Self:
        """The instance with no other operand or option. `nan_wins` makes an extreme NaN if any value is."""
        return cls(value=x, dtype=x.dtype, skipna=skipna)

    @classmethod
    def sql_form(cls, name: str) -> SqlForm:
        return next(form for form in cls.sql_forms if form.name == name)

    @classmethod
    def sql_type(cls, column: DType) -> DType:
        """The type of the host's result for a column of a type that it takes. The column is cast to it first."""
        return F64

    @classmethod
    def for_sql(cls, operands: Sequence[Expr], nan_wins: bool) -> Self:
        """The instance for a `SqlForm`'s arguments and options. The mask leaves NULL out, so a NaN is not skipped."""
        return cls.of_numbers(operands[0], False, nan_wins)


def aggregate_named(name: str) -> type[DeclaredAggregate]:
    if name not in AGGREGATES:
        raise ValueError(f"no aggregate is named {name!r}; there are {sorted(AGGREGATES)}")
    return AGGREGATES[name]


def aggregate_in_sql(sql_name: str) -> type[DeclaredAggregate] | None:
    return next((kind for kind in AGGREGATES.values() for form in kind.sql_forms if form.name == sql_name), None)


def aggregate_of(fold: Fold) -> DeclaredAggregate:
    """`fold.aggregate` with its methods, which the IR does not know of."""
    if not isinstance(fold.aggregate, DeclaredAggregate):
        raise TypeError(f"{type(fold.aggregate).__name__} is not an aggregate of the catalog")
    return fold.aggregate
