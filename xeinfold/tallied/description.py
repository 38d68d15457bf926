"""What a state is a state of, as plain data. Its tallies and fields follow from that alone."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..arrays import DType
from ..ir import BOOL, F32, F64, I64
from .fields import Field, Stored, StoredCount, StoredInteger, StoredPick, StoredReal

if TYPE_CHECKING:
    from ..arrays import AnyArray

# The sums that each aggregate keeps beside its weight: x is the value, and y the other operand.
MOMENTS = {
    "mean": ("x",),
    "var": ("x", "xx"),
    "std": ("x", "xx"),
    "cov": ("x", "y", "xy"),
    "corr": ("x", "y", "xx", "xy", "yy"),
    "slope": ("x", "y", "xy", "yy"),
    "intercept": ("x", "y", "xy", "yy"),
}
PICKS = ("min", "max", "min_by", "max_by")
WITH_A_STATE = ("count", "any", "all", "sum", "logsumexp", *MOMENTS, *PICKS)
_FLOATS = ("float16", "float32", "float64")
_TYPES = ("bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)), *_FLOATS)
_TYPED = ("value", "result", "other", "weights", "log_weights", "key")


@dataclass(frozen=True)
class Description:
    """Operands are given by their types, and are None if the aggregate has none. Times and text are numbers here."""

    aggregate: str
    skipna: bool
    value: DType
    result: DType  # of a pick, the value's: `finish` widens it for the fill value
    other: DType | None = None
    weights: DType | None = None
    log_weights: DType | None = None
    key: DType | None = None
    ddof: float | None = None
    k: int | None = None
    # These decide whether picked integers stay integers. They follow from the sources, so states may differ in them.
    assured: int = field(default=0, compare=False)  # pairs that every result surely has, up to k
    may_be_missing: bool = field(default=False, compare=False)  # whether a missing key may spoil a result

    @property
    def is_weighted(self) -> bool:
        return self.weights is not None or self.log_weights is not None

    def _real(self, factors: str) -> StoredReal:
        digits = 3 if self.result == F32 else 5
        if len(MOMENTS.get(self.aggregate, ())) > 1:
            digits += 2 if self.is_weighted else factors == "xy"
        return StoredReal(f"sum_{factors}", digits, self.log_weights is not None or self.aggregate == "logsumexp")

    def _own_tallies(self) -> list[Stored]:
        name, gaps = self.aggregate, [] if self.skipna else [StoredCount("gaps")]
        if name in PICKS:
            return [StoredPick(name.startswith("max"), self.value, self.key, self.k), *gaps]
        if name == "mean" and not self.is_weighted and self.value.kind != "f":
            return [StoredInteger("sum_x")]
        if name in MOMENTS:
            return [self._real(factors) for factors in ("w",) * self.is_weighted + MOMENTS[name]]
        if name == "logsumexp":
            return [self._real("w"), *gaps]
        if name == "sum" and self.result.kind == "f":
            return [self._real("x")]
        if name == "sum" and self.value != BOOL:
            return [StoredInteger("sum_x"), *gaps]
        return [] if name == "count" else [StoredCount("falses" if name == "all" else "trues")]

    @property
    def tallies(self) -> tuple[Stored, ...]:
        """The first, `count`, is of the pairs that take part, which is what `min_count` asks about."""
        return (StoredCount("count"), *self._own_tallies())

    @property
    def fields(self) -> tuple[Field, ...]:
        return tuple(each for tally in self.tallies for each in tally.fields)

    def to_json(self) -> dict[str, object]:
        """Plain data for `json.dumps`. It leaves out what is None."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        return {name: value.name if name in _TYPED else value for name, value in given.items()}

    @classmethod
    def from_json(cls, data: object) -> Description:
        """The inverse of `to_json`. Anything that it could not have written is a ValueError."""
        if not isinstance(data, dict):
            raise ValueError(f"a state's description must be a JSON object; found {data!r}")
        entries = dataclasses.fields(cls)
        for name, value in data.items():
            if name not in [entry.name for entry in entries]:
                raise ValueError(f"a state's description has the unknown entry {name!r}")
            if not _suits(name, value):
                raise ValueError(f"a state's description cannot have {name}={value!r}")
        if absent := [entry.name for entry in entries if entry.default is not None and entry.name not in data]:
            raise ValueError(f"a state's description lacks the entry {absent[0]!r}")
        typed = dict(data)
        typed.update((name, np.dtype(data[name])) for name in _TYPED if name in data)
        description = cls(**typed)
        if unfit := [name for name, fits in description._consistency().items() if not fits]:
            raise ValueError(
                f"the description of a state of {data['aggregate']} cannot have {unfit[0]}={data.get(unfit[0])!r}"
            )
        return description

    def _consistency(self) -> dict[str, bool]:
        """For some entries, whether they suit the others."""
        name, is_keyed = self.aggregate, self.aggregate.endswith("_by")
        results: tuple[DType, ...] = (F32, F64)
        if name in PICKS:
            results = (self.value,)
        elif name == "sum" and self.weights is None:
            results = (*results, self.value if self.value.kind == "f" else I64)
        elif name in ("count", "any", "all"):
            results = (I64 if name == "count" else BOOL,)
        return {
            "value": self.value == BOOL or name not in ("any", "all"),
            "result": self.result in results,
            "other": (self.other is not None) == ("y" in MOMENTS.get(name, ())),
            "weights": self.weights is None or name in (*MOMENTS, "sum"),
            "log_weights": self.log_weights is None or name in MOMENTS,
            "key": (self.key is not None) == is_keyed,
            "ddof": self.ddof is None or (name in ("var", "std", "cov") and not self.is_weighted),
            "k": self.k is None or is_keyed,
        }

    def united(self, others: Sequence[Description]) -> Description:
        """The description of the merge of this state with others."""
        for other in others:
            for entry in dataclasses.fields(self):
                ours, theirs = (each.to_json().get(entry.name) for each in (self, other))
                if entry.compare and ours != theirs:
                    what = f"the type of their {entry.name}" if entry.name in _TYPED else entry.name
                    raise ValueError(f"the states differ in {what}: {ours} and {theirs}")
        assured = min(self.k or 1, sum(each.assured for each in (self, *others)))
        return replace(self, assured=assured, may_be_missing=any(each.may_be_missing for each in (self, *others)))


def _suits(name: str, value: object) -> bool:
    if name in _TYPED:
        return value in (_FLOATS if name.endswith("weights") else _TYPES)
    if name == "aggregate":
        return value in WITH_A_STATE
    if name == "ddof":
        return (type(value) is float and math.isfinite(value)) or (type(value) is int and abs(value) < 2**63)
    if name in ("k", "assured"):
        return type(value) is int and (name == "k") <= value < 2**31
    return type(value) is bool


class Tallied(NamedTuple):
    """One aggregate's state. `fields` has an array for each of `description.fields`, with the outputs in one order."""

    description: Description
    fields: Mapping[str, AnyArray]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the outputs."""
        return tuple(self.fields["count"].shape)

    def check(self) -> None:
        """Raise a ValueError unless each field is there, with its type and shape."""
        for own in self.description.fields:
            if own.name not in self.fields:
                raise ValueError(f"the state lacks its field {own.name!r}")
            array, shape = self.fields[own.name], self.shape + own.tail
            if array.dtype.newbyteorder("=") != own.dtype:
                raise ValueError(f"the state's field {own.name!r} must be {own.dtype}; found {array.dtype}")
            if array.shape != shape:
                raise ValueError(f"the state's field {own.name!r} must have the shape {shape}; found {array.shape}")
