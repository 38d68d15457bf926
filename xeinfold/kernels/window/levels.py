"""Levels: the coarse part of an exponential. Sums are held relative to one, so that they stay in range."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ...ir import F64, I64
from ...rounding import LEVEL_STEP
from .. import elementary
from ..code import Value
from .wide import Wide

_NO_WEIGHT = -750  # The exponential of anything less is 0.


@dataclass(frozen=True)
class Weight:
    """An exponential, as `factor` times that of a `level` which most neighbours share."""

    level: Value
    factor: Value


@dataclass(frozen=True)
class Exponent:
    """The logarithm of a weight, as a level and a modest rest."""

    level: Value
    rest: Wide

    @classmethod
    def of(cls, score: Wide) -> Exponent:
        level = score.high.code.intrinsic("rint", score.high * (1 / LEVEL_STEP)) * LEVEL_STEP
        return cls(level, Wide(True, score.high - level, score.low))

    def weight(self) -> Weight:
        return Weight(self.level, elementary.exp_of_modest(self.rest.high, self.rest.low))


def _times(labels: Value, rate: Wide) -> Wide:
    """rate × labels. It may be large while only its differences matter, so it must not be rounded."""
    if labels.dtype.kind == "f":
        return Wide(True, labels.to(F64)) * rate
    code = labels.code
    high, low = code.local(elementary.small_to_float(labels)), code.local(0, F64, labels.width)
    with code.when(((labels + 2**51) & -(2**52)).differs(0).any(), likely=False):
        upper, lower = elementary.small_to_float(labels >> 32), elementary.small_to_float(labels & (2**32 - 1))
        high.set(total := code.fma(upper, 2.0**32, lower))
        low.set(code.fma(upper, 2.0**32, -total) + lower)
    return Wide(True, high.get(), low.get()) * rate


class Levels:
    """A level is a logarithm, and a multiple of LEVEL_STEP."""

    step: int = LEVEL_STEP
    one_down: Value | float = math.exp(-LEVEL_STEP)

    def of_decay(self, labels: Value, rate: Value, added: Wide | None) -> Exponent:
        """rate × labels + added."""
        own = _times(labels, Wide(True, rate))
        return Exponent.of(own if added is None else own + added)

    def logarithm(self, level: Value) -> Wide:
        return Wide(True, level)

    def far_down(self, fall: Value) -> Value:
        return elementary.decay(fall)

    def lowered(self, sums: list[Value], level: Value, top: Value) -> list[Value]:
        """Sums that are relative to `level`, relative to `top`, which is no less."""
        code, fall = level.code, level - top
        is_far = (fall < -self.step) & level.differs(-np.inf)
        factor = code.local(level.equals(top).select(1, is_far.select(0, self.one_down, F64)))
        is_far = is_far & (self.logarithm(fall).high > _NO_WEIGHT)
        with code.when(is_far.any(), likely=False):
            factor.set(is_far.select(self.far_down(fall), factor.get()))
        # A weight that underflowed is still not 0 to an infinite value.
        return [total.is_finite().select(total * factor.get(), total) for total in sums]


class PeriodLevels(Levels):
    """A level counts periods of integer labels, so that a decay has the same factors in each.

    A period is the longest power of two over which the logarithm of the decay falls by less than LEVEL_STEP.
    """

    step = 1

    def __init__(self, rate: Value, label_step: Value) -> None:
        self._label_step = Wide(True, label_step)
        # An empty state's level times 0 would be NaN.
        fall = Wide(True, abs(rate).at_least(2.0**-500)) * self._label_step
        exponent = (fall.high.bits(I64) >> 52) - 1023
        self._shift = (LEVEL_STEP.bit_length() - 2 - exponent).at_least(0).at_most(62)
        self.period = rate.code.value(1, I64) << self._shift
        self._unit = fall * Wide(True, self.period.to(F64))
        self.one_down = self.far_down(rate.code.value(-1, F64))

    def of_decay(self, labels: Value, rate: Value, added: Wide | None) -> Exponent:
        """Nothing is `added` to such a decay."""
        half = self.period >> 1
        within = ((labels + half) & (self.period - 1)) - half
        periods = elementary.small_to_float((labels >> self._shift) + (within < 0).to(I64))
        rest = _times(within, Wide(True, rate) * self._label_step)
        return Exponent(periods * rate.code.intrinsic("copysign", 1, rate), rest)

    def logarithm(self, level: Value) -> Wide:
        return Wide(True, level) * self._unit

    def far_down(self, fall: Value) -> Value:
        log = self.logarithm(fall)
        return (log.high < math.log(np.finfo(F64).tiny)).select(0, elementary.exp_of_modest(log.high, log.low))
