"""The stored form of each kind of tally, as docs/partial.md specifies it.

Users' files hold these, so nothing here may change, or follow from the kernels' constants.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ..arrays import DType
from ..ir import F32, F64, I64

I8, I32, U64 = (np.dtype(name) for name in ("int8", "int32", "uint64"))
NO_TOP = -(2**57)  # of a real sum with no finite term other than 0
CARRY_BITS = 52  # A digit's total is carry × 2⁵² + digit, with the digit in [−2⁵¹, 2⁵¹).
LIMB_BITS = 32


class Field(NamedTuple):
    """An array over the fold's outputs, and over one more axis if it has an `axis`."""

    name: str
    dtype: DType
    empty: float  # its value where there is no pair
    axis: Literal["digit", "limb", "rank"] | None = None  # the last
    length: int = 0  # of that axis

    @property
    def tail(self) -> tuple[int, ...]:
        """The shape at one output."""
        return () if self.axis is None else (self.length,)


@dataclass(frozen=True)
class StoredCount:
    name: str

    @property
    def fields(self) -> tuple[Field, ...]:
        return (Field(self.name, I64, 0),)


@dataclass(frozen=True)
class StoredInteger:
    """A sum of integers, as three limbs. The first is signed, and the others are in [0, 2³²)."""

    name: str

    @property
    def fields(self) -> tuple[Field, ...]:
        return (Field(f"{self.name}_limbs", I64, 0, "limb", 3),)


@dataclass(frozen=True)
class StoredReal:
    """A sum of floats. No carry passes from one digit to the next, or a merge would depend on its order."""

    name: str
    digits: int
    has_level: bool  # only with log-weights

    @property
    def fields(self) -> tuple[Field, ...]:
        return (
            Field(f"{self.name}_digits", I64, 0, "digit", self.digits),
            Field(f"{self.name}_carries", I32, 0, "digit", self.digits),
            Field(f"{self.name}_top", I64, NO_TOP),
            Field(f"{self.name}_flags", I8, 0),
            *[Field(f"{self.name}_level", F64, -np.inf)] * self.has_level,
        )


def _holding(dtype: DType) -> DType:
    """A type that every file format has, and that holds the values of `dtype`."""
    if dtype.kind == "f":
        return F32 if dtype.itemsize <= 4 else F64
    return U64 if dtype == U64 else I64


@dataclass(frozen=True)
class StoredPick:
    """How many pairs are held, and their values and keys, the best first. With no `key`, the value is its own."""

    greatest: bool
    value: DType
    key: DType | None
    k: int | None  # None for one pair, with no axis
    name: str = "best"

    @property
    def fields(self) -> tuple[Field, ...]:
        typed = {"best_value": self.value, "best_key": self.key}
        axis: Literal["rank"] | None = None if self.k is None else "rank"
        picked = (Field(name, _holding(own), 0, axis, self.k or 0) for name, own in typed.items() if own is not None)
        return (Field("best_held", I32, 0), *picked)


Stored = StoredCount | StoredInteger | StoredReal | StoredPick
