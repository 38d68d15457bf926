"""The scaled accumulator: a sum of terms x · exp(score) whose merge is exactly associative and commutative.

A state is a scale and integer digits. The scale is a `level`, for scores so large that the largest takes all, and a
`top` bin: digit i counts units of 2^(32·(top − i)). Terms are cut into digits on that one grid, and no carry crosses a
bin before the total is read, so what falls off the low end is the same in every order. Rescaling is a shift, and adding
is exact. (The bins are those of Demmel and Nguyen's reproducible summation.)
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..ir import F64, I64
from ..rounding import BIN
from . import elementary
from .code import Code, Pointer, Value
from .elementary import two_product, two_sum

NO_TOP = -(2**57)
# From this size up, neighbouring float64 scores differ by 256 or more, so the smaller has a negligible weight.
HUGE_SCORE = 2.0**60
# The words of a state, in order. From FIRST_DIGIT come the first words of all digits, and then their second words.
# LIMIT is a float that follows from TOP: a term below it fits without raising the top. For a top beyond the range of
# floats it is the least positive float, so that only zeros fit. SPECIALS records infinite and NaN terms.
LEVEL, TOP, LIMIT, SPECIALS, FIRST_DIGIT = range(5)
# The bits of unit × LIMIT, where `unit` scales a term to units of the top digit. Multiplying powers of two adds their
# bits, so subtracting the bits of LIMIT from this gives those of `unit`.
_UNIT_TIMES_LIMIT = ((2 * 1023 + BIN - 1) << 52) - 2**64


@dataclass(frozen=True)
class State:
    """States of `width` targets, stored word by word."""

    address: Pointer
    width: int

    def word(self, number: Value | int) -> Pointer:
        return self.address + number * self.width

    def __getitem__(self, number: Value | int) -> Value:
        return self.word(number).load(self.width)

    def __setitem__(self, number: Value | int, value: Value | int) -> None:
        self.word(number).store(value, self.width)

    def after(self, words: Value | int) -> State:
        return State(self.word(words), self.width)


@dataclass(frozen=True)
class Scaled:
    """The number (high + low) · 2^exponent · exp(level). Its `limbs`, times the same scale, add up to it exactly."""

    high: Value
    low: Value | None = None
    exponent: Value | None = None
    level: Value | None = None
    limbs: Sequence[Value] = ()

    def value(self) -> Value:
        return self.high if self.exponent is None else elementary.ldexp(self.high, self.exponent)

    def log(self) -> Value:
        log = elementary.log(self.high, 0 if self.exponent is None else self.exponent)
        return log if self.level is None else self.level.equals(np.inf).select(np.inf, log + self.level)

    def log_error(self) -> Value:
        return (-self.log() if self.level is None else self.level - self.log()) + replace(self, level=None).log()

    def quotient(self, below: Scaled) -> Value:
        """The ratio to `below`, ignoring the `exponent` and the `level` of both."""
        code, q = self.high.code, self.high / below.high
        if self.low is None:
            return q
        rest = code.fma(-q, below.high, self.high) + self.low
        if below.low is not None:
            rest = code.fma(-q, below.low, rest)
        return rest.is_finite().select(q + rest / below.high, q)

    def ratio(self, below: Scaled) -> Value:
        q, zero = self.quotient(below), self.high.code.value(0, I64)
        if self.exponent is not below.exponent:
            above, under = (zero if x.exponent is None else x.exponent for x in (self, below))
            q = elementary.ldexp(q, above - under)
        if self.level is None or below.level is None or self.level is below.level:
            return q
        factor = elementary.decay(self.level - below.level)
        return (self.level.equals(below.level) | ~q.is_finite()).select(q, q * factor)


def _rounder(place: int) -> float:
    """Added to a term, this rounds it to the digit at `place`, and leaves that digit in the low bits."""
    return float(elementary.ROUNDER * 2.0 ** (-BIN * place))


def _rounder_bits(place: int) -> int:
    return int(np.float64(_rounder(place)).view(np.int64))


def scale_of(score: Value) -> tuple[Value, Value, Value]:
    """exp(score) as a factor below 1, a power of two and a level. The factor is NaN for a score of NaN or +inf."""
    score = score.to(F64)
    ordinary = abs(score) < HUGE_SCORE
    factor, exponent = elementary.split_exp(ordinary.select(score, 0))
    return (score < np.inf).select(factor, np.nan), exponent, (abs(score) >= HUGE_SCORE).select(score, 0)


@dataclass(frozen=True)
class Accumulator:
    """The operations on a state of `digits` digits.

    A digit has two words. Deposits add to the first, which has room for 2³¹ of them. Merges carry into the second.
    """

    digits: int

    @property
    def words(self) -> int:
        return FIRST_DIGIT + 2 * self.digits

    @property
    def _lows(self) -> range:
        return range(FIRST_DIGIT, FIRST_DIGIT + self.digits)

    def clear(self, state: State) -> None:
        state.word(LEVEL).of(F64).store(-np.inf, state.width)
        state[TOP], state[LIMIT] = NO_TOP, 1
        for word in range(SPECIALS, self.words):
            state[word] = 0

    def rescale(self, state: State, level: Value, top: Value) -> None:
        """Bring the state to the larger of its own scale and this one."""
        code = level.code
        own_level, own_top = state[LEVEL].bits(F64), state[TOP]
        rises = (level > own_level) | (level.equals(own_level) & (top > own_top))
        with code.when(rises.any(), likely=False):
            state[LEVEL], state[TOP] = rises.select(level, own_level).bits(I64), rises.select(top, own_top)
            state[LIMIT] = (abs(state[TOP]) <= 30).select((state[TOP] * BIN + (1023 + BIN - 1)) << 52, 1)
            gone = rises & ((level > own_level) | (top - own_top >= self.digits))
            for word in range(FIRST_DIGIT, self.words):
                state[word] = gone.select(0, state[word])
            steps = code.local((rises & ~gone).select(top - own_top, 0))
            with code.loop_while(lambda: (steps.get() > 0).any()):
                moves = steps.get() > 0
                for word in reversed(range(FIRST_DIGIT, self.words)):
                    is_top = (word - FIRST_DIGIT) % self.digits == 0
                    state[word] = moves.select(0 if is_top else state[word - 1], state[word])
                steps.set(steps.get() - 1)

    def make_room(self, state: State, x: Value) -> None:
        """Raise the top as depositing `x` would, in the lanes where it is finite."""
        ordinary = x.is_finite() & x.differs(0)
        self.rescale(
            state, ordinary.select(0, -np.inf, F64), ordinary.select((elementary.frexp(x)[1] + 1) >> 5, NO_TOP)
        )

    def level_lanes(self, state: State) -> None:
        """Give all lanes the same top, as merging them would. They must hold parts of one sum with no scores."""
        top = functools.reduce(Value.at_least, (state.word(TOP)[lane] for lane in range(state.width)))
        self.rescale(state, top.equals(NO_TOP).select(-np.inf, 0, F64).spread(state.width), top.spread(state.width))

    def _add_digits(self, state: State, terms: Sequence[Value]) -> None:
        for word, digits in zip(self._lows, self.cut(terms), strict=True):
            state[word] = state[word] + (
                digits - digits.code.value(len(terms), I64) * _rounder_bits(word - FIRST_DIGIT)
            )

    def cut(self, terms: Sequence[Value], unit: Value | float = 1) -> Iterator[Value]:
        """For each digit, from the top down, the sum of that digit over `terms`.

        Each term times `unit` must be below 2³¹ units of the top digit. The sums are too large by `_rounder_bits` for
        each term, which the caller subtracts.
        """
        rests, fma = list(terms), terms[0].code.fma
        for place in range(self.digits):
            rounded = [fma(rest, unit, _rounder(place)) for rest in rests]
            rests = [fma(rest, unit, _rounder(place) - near) for rest, near in zip(rests, rounded, strict=True)]
            yield functools.reduce(Value.__add__, (near.bits(I64) for near in rounded))
            unit = 1

    def deposit(self, state: State, x: Value, exponent: Value | int = 0, level: Value | float = 0) -> None:
        """Add x · 2^exponent · exp(level). A zero adds nothing."""

        def body(code: Code, address: Pointer, x: Value, exponent: Value, level: Value) -> None:
            own = State(address, x.width)
            with code.when(x.differs(0).any()):
                own[SPECIALS] = own[SPECIALS] | (~(x < np.inf)).to(I64) | (~(x > -np.inf)).to(I64) << 1
                ordinary = x.is_finite() & x.differs(0)
                mantissa, size = elementary.frexp(x)
                size = size + exponent
                self.rescale(own, x.differs(0).select(level, -np.inf), ordinary.select((size + 1) >> 5, NO_TOP))
                counts = ordinary & level.equals(own[LEVEL].bits(F64))
                shift = (size - own[TOP] * BIN).at_least(-1000)
                self._add_digits(own, [counts.select(mantissa * elementary.power_of_two(shift), 0)])

        code, width = x.code, state.width
        args = x.spread(width), code.value(exponent, I64, width), code.value(level, F64, width)
        code.outlined(("deposit", self), body, state.address, *args)

    def deposit_parts(
        self, state: State, parts: Sequence[Value], exponent: Value | int = 0, level: Value | float = 0
    ) -> None:
        """Add a product and its rounding errors, which mean nothing if the product is not finite."""
        for number, part in enumerate(parts):
            self.deposit(state, parts[0].is_finite().select(part, 0) if number else part, exponent, level)

    def deposit_plain(self, state: State, parts: Sequence[Value]) -> None:
        """`deposit_parts` with no scale, and faster: most terms fit under the top that the state has."""
        code = parts[0].code
        limit = state[LIMIT]
        with code.branch((abs(parts[0]) < limit.bits(F64)).all(), likely=True) as (fits, rises):
            with fits:
                unit = (_UNIT_TIMES_LIMIT - limit).bits(F64)
                self._add_digits(state, [part * unit for part in parts])
            with rises:
                self.deposit_parts(state, parts)

    def merge(self, state: State, other: State) -> None:
        """Add `other`, which is rescaled on the way, into `state`."""
        self.rescale(state, other[LEVEL].bits(F64), other[TOP])
        self.rescale(other, state[LEVEL].bits(F64), state[TOP])
        state[SPECIALS] = state[SPECIALS] | other[SPECIALS]
        for low in self._lows:
            total, high = state[low] + other[low], low + self.digits
            state[low], state[high] = total & (2**BIN - 1), state[high] + other[high] + (total >> BIN)

    def total(self, state: State) -> Scaled:
        code = state.address.code
        carry, limbs = code.value(0, I64), []
        for place in reversed(range(self.digits)):
            column = state[FIRST_DIGIT + place] + carry
            carry = (column + 2 ** (BIN - 1)) >> BIN
            limbs.append(elementary.small_to_float(column - (carry << BIN)) * 2.0 ** (-BIN * place))
            carry = carry + state[FIRST_DIGIT + self.digits + place]
        limbs.append(elementary.small_to_float(carry) * 2.0**BIN)
        high, low = limbs[0], code.value(0, F64)
        for limb in limbs[1:]:
            high, error = two_sum(limb, high)
            low = low + error
        high, low = two_sum(high, low)
        specials = state[SPECIALS]
        special = specials.equals(1).select(np.inf, specials.equals(2).select(-np.inf, np.nan, F64))
        exponent = state[TOP].equals(NO_TOP).select(0, state[TOP] * BIN)
        return Scaled(specials.equals(0).select(high, special), low, exponent, state[LEVEL].bits(F64), limbs)

    def widen(self, state: State, narrow: Accumulator, other: State) -> None:
        """Make `state` a copy of `other`, which has the digits of `narrow`."""
        for word in range(FIRST_DIGIT):
            state[word] = other[word]
        for half, place in itertools.product(range(2), range(self.digits)):
            digit = other[FIRST_DIGIT + half * narrow.digits + place] if place < narrow.digits else 0
            state[FIRST_DIGIT + half * self.digits + place] = digit

    def central_moment(self, weight: Scaled, drifts: Sequence[State], products: State) -> Scaled:
        """Σw(x − x̄)(y − ȳ), from Σwx and Σwy in `drifts` (one, if y is x) and Σwxy in `products`.

        The large parts cancel exactly, within those states, which are left changed.
        """
        zero = weight.high.code.value(0, I64)
        level = 0 if weight.level is None else weight.level

        def exponent_of(x: Scaled) -> Value:
            return zero if x.exponent is None else x.exponent

        def mean_of(moment: Scaled) -> Scaled:
            mean = moment.quotient(weight)
            if weight.level is not None and moment.level is not None:
                mean = (weight.level.equals(moment.level) | ~mean.is_finite()).select(mean, 0)
            return Scaled(mean, exponent=exponent_of(moment) - exponent_of(weight))

        def subtract(state: State, mean: Scaled, x: Scaled) -> None:
            for limb in x.limbs:
                self.deposit_parts(state, two_product(-mean.high, limb), exponent_of(mean) + exponent_of(x), level)

        moments = [self.total(drift) for drift in drifts]
        means = [mean_of(moment) for moment in moments]
        for drift, mean in zip(drifts, means, strict=True):
            subtract(drift, mean, weight)  # Σw(x − a) and Σw(y − b), where a and b are the rounded means
        left = [self.total(drift) for drift in drifts]
        subtract(products, means[0], moments[-1])
        subtract(products, means[-1], left[0])  # Σw(x − a)(y − b)
        exponent = exponent_of(left[0]) + exponent_of(left[-1]) - exponent_of(weight)
        self.deposit(products, -left[0].high * left[-1].high / weight.high, exponent, level)
        return self.total(products)


class Batch:
    """Deposits that are added up in registers, without testing each against the state's top.

    Call `commit` only if `fits` says that all were under it. With `one_top`, see `level_lanes`.
    """

    def __init__(self, accumulator: Accumulator, state: State, one_top: bool) -> None:
        self.accumulator, self.state, code = accumulator, state, state.address.code
        self.limit = state.word(LIMIT).load(1 if one_top else state.width)
        self.digits = [code.local(0, I64, state.width) for _ in range(accumulator.digits)]
        self.headroom, self.terms = code.local(0, I64, state.width), code.local(0)

    def add(self, parts: Sequence[Value]) -> None:
        # The sign bit of `headroom` is set once a term is too large. Compared as bits, NaN is too large as well.
        self.headroom.set(self.headroom.get() | ((self.limit - 1) - abs(parts[0]).bits(I64)))
        unit = (_UNIT_TIMES_LIMIT - self.limit).bits(F64)
        for held, digits in zip(self.digits, self.accumulator.cut(parts, unit), strict=True):
            held.set(held.get() + digits)
        self.terms.set(self.terms.get() + len(parts))

    def fits(self) -> Value:
        return (self.headroom.get() >= 0).all()

    def commit(self) -> None:
        for place, held in enumerate(self.digits):
            self.state[FIRST_DIGIT + place] += held.get() - self.terms.get() * _rounder_bits(place)
