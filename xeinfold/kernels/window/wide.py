"""Arithmetic that keeps its rounding errors in a second float, and so has twice the precision."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from ..code import Value
from ..elementary import two_product, two_sum


def _total(parts: Sequence[Value | None]) -> Value:
    return functools.reduce(Value.__add__, (part for part in parts if part is not None))


@dataclass(frozen=True)
class Wide:
    """The number `high + low`. Results have a `low` only if `keeps_errors`, so one formula serves both precisions."""

    keeps_errors: bool
    high: Value
    low: Value | None = None

    def __add__(self, other: Wide) -> Wide:
        if not self.keeps_errors:
            return Wide(False, self.high + other.high)
        high, error = two_sum(self.high, other.high)
        return Wide(True, high, _total([other.low, error, self.low]))

    def __neg__(self) -> Wide:
        return Wide(self.keeps_errors, -self.high, None if self.low is None else -self.low)

    def __sub__(self, other: Wide) -> Wide:
        return self + -other

    def __mul__(self, other: Wide) -> Wide:
        if not self.keeps_errors:
            return Wide(False, self.high * other.high)
        high, low = two_product(self.high, other.high)
        for a, b in (self.high, other.low), (other.high, self.low):
            low = low if b is None else a.code.fma(a, b, low)
        return Wide(True, high, low)

    def halved(self) -> Wide:
        return Wide(self.keeps_errors, *(part * 0.5 for part in self.floats))

    def where(self, condition: Value) -> Wide:
        """This number where `condition` holds, and 0 elsewhere."""
        return Wide(self.keeps_errors, *(condition.select(part, 0) for part in self.floats))

    @property
    def floats(self) -> list[Value]:
        return [self.high] if self.low is None else [self.high, self.low]

    def rounded(self) -> Value:
        """Once a sum is infinite its error is NaN, and means nothing."""
        return self.high if self.low is None else self.low.is_nan().select(self.high, self.high + self.low)
