"""The plain states of `catalog/plain` as code. A state is a list of vectors, one for each of its words."""

from __future__ import annotations

import abc
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...catalog.plain import PlainKind, PlainState
from ...ir import F64, I64
from ...stages import Variance
from .. import elementary
from ..accumulator import State
from ..code import Code, Pointer, Value
from ..expressions import Site
from ..monoids import LAST, Best, beats, monoid
from .levels import Levels, Weight
from .wide import Wide

Words = list[Value]  # float64, whatever their bits mean


def _at_one_level(levels: Levels, a_level: Value, a: Words, b_level: Value, b: Words) -> tuple[Value, Words, Words]:
    code, top = a_level.code, a_level.at_least(b_level)
    held = [[code.local(total) for total in sums] for sums in (a, b)]
    for level, sums, results in zip((a_level, b_level), (a, b), held, strict=True):
        with code.when((level.differs(top) & level.differs(-np.inf)).any()):
            for result, total in zip(results, levels.lowered(sums, level, top), strict=True):
                result.set(total)
    first, second = ([result.get() for result in results] for results in held)
    return top, first, second


class PlainCode(abc.ABC):
    def __init__(self, plain: PlainState, code: Code, width: int, spare: Pointer, levels: Levels) -> None:
        """`spare` has room for two states."""
        self.plain, self.tally, self.code, self.width, self.spare = plain, plain.tally, code, width, spare
        self.levels = levels

    def constant(self, number: float) -> Value:
        return self.code.value(number, F64, self.width)

    @abc.abstractmethod
    def empty(self) -> Words: ...

    @abc.abstractmethod
    def added(self, state: Words, site: Site, weight: Weight | None) -> Words:
        """`state` with the term at `site`."""

    @abc.abstractmethod
    def merged(self, first: Words, second: Words) -> Words: ...


class TermCode(PlainCode):
    """A state to which a source adds a term that does not depend on the state, so that terms can be computed ahead."""

    @abc.abstractmethod
    def term(self, site: Site, weight: Weight | None) -> Words: ...

    def plus(self, state: Words, term: Words) -> Words:
        """For a term that is at the state's level, if that has one."""
        return self.merged(state, term)

    def added(self, state: Words, site: Site, weight: Weight | None) -> Words:
        return self.plus(state, self.term(site, weight))


class ExtremeCode(TermCode):
    def empty(self) -> Words:
        return [self.constant(np.nan)]

    def term(self, site: Site, weight: Weight | None) -> Words:
        x = site.value(self.tally.operands[0]).to(F64) + 0.0  # Which of two zeros is kept would depend on the order.
        return [site.holds(self.tally.conditions).select(x, np.nan).spread(self.width)]

    def merged(self, first: Words, second: Words) -> Words:
        (a,), (b,) = first, second
        return [a.is_nan().select(b, a.at_most(b) if self.tally.kind == "min" else a.at_least(b))]


class ExactCode(PlainCode):
    """Integers and the best k do not round, so their monoids serve as they are."""

    def in_memory(self, words: Words, number: int = 0) -> State:
        state = State(self.spare + number * self.plain.words * self.width, self.width)
        for place, word in enumerate(words):
            state[place] = word.bits(I64)
        return state

    def _words(self, state: State) -> Words:
        return [state[place].bits(F64) for place in range(self.plain.words)]

    def empty(self) -> Words:
        monoid(self.tally).clear(state := self.in_memory([]))
        return self._words(state)

    def added(self, state: Words, site: Site, weight: Weight | None) -> Words:
        admitted = site.holds(self.tally.conditions).spread(self.width)
        monoid(self.tally).deposit(held := self.in_memory(state), admitted, site)
        return self._words(held)

    def merged(self, first: Words, second: Words) -> Words:
        monoid(self.tally).merge_inline(held := self.in_memory(first), self.in_memory(second, 1))
        return self._words(held)


class PickCode(TermCode, ExactCode):
    """One best pair is chosen with no branch, since in a window a new source often wins."""

    def empty(self) -> Words:
        return [self.code.value(LAST, I64, self.width).bits(F64)] * self.plain.words

    def in_memory(self, words: Words, number: int = 0) -> State:
        if self.plain.is_keyed_by_position:
            key = words[0].bits(I64)
            position = key if self.tally.kind == "min_by" else key.equals(LAST).select(LAST, ~key)
            words = [key, position, words[1]]
        return super().in_memory(words, number)

    def term(self, site: Site, weight: Weight | None) -> Words:
        best, admitted = Best(self.tally), site.holds(self.tally.conditions).spread(self.width)
        key, admitted = best.key(site.value(self.tally.operands[0]), admitted)
        key, position, value = best.entry(key, site)
        order = [key] if self.plain.is_keyed_by_position else [key, position]
        return [word.spread(self.width).bits(F64) for word in (*(admitted.select(x, LAST) for x in order), value)]

    def merged(self, first: Words, second: Words) -> Words:
        held, entry = ([word.bits(I64) for word in state] for state in (first, second))
        wins = entry[0] < held[0] if self.plain.is_keyed_by_position else beats(entry, held)
        return [wins.select(new, old).bits(F64) for new, old in zip(entry, held, strict=True)]


class SumsCode(PlainCode):
    """A state whose words are its level, if it has one, then its centres, and then sums that scale with the level."""

    def wide(self, *floats: Value) -> Wide:
        return Wide(self.plain.floats_in_a_sum == 2, *floats)

    def parts(self, state: Words) -> tuple[Words, Words, Words]:
        first, centres = int(self.plain.has_level), len(self.plain.means)
        return state[:first], state[first : first + centres], state[first + centres :]

    def empty(self) -> Words:
        starts = [-np.inf] * self.plain.has_level + [np.nan] * len(self.plain.means)
        return [self.constant(start) for start in starts + [0] * (self.plain.words - len(starts))]

    def admitted(self, site: Site) -> Value:
        admitted = site.holds(self.tally.conditions)
        if self.tally.score is not None:
            score = site.value(self.tally.score)
            admitted = admitted & (score > -np.inf if self.tally.skip_nan else score.differs(-np.inf))
        return admitted.spread(self.width)

    def weighed(self, state: Words, weight: Weight | None, admitted: Value, term: Words) -> tuple[Words, Words, Words]:
        """The level that the state and a `term` have in common, and the sums of each at that level."""
        level, _, sums = self.parts(state)
        if weight is None:
            return [], sums, term
        held = [self.code.local(word) for word in (*level, *sums, *term)]
        with self.code.when((admitted & weight.level.differs(level[0])).any(), likely=False):
            top, *lowered = _at_one_level(self.levels, level[0], sums, admitted.select(weight.level, -np.inf), term)
            for word, value in zip(held, [top, *lowered[0], *lowered[1]], strict=True):
                word.set(value)
        words = [word.get() for word in held]
        return words[:1], words[1 : 1 + len(sums)], words[1 + len(sums) :]

    def levelled(self, first: Words, second: Words) -> tuple[Words, Words, Words]:
        (a_level, _, a), (b_level, _, b) = self.parts(first), self.parts(second)
        if not self.plain.has_level:
            return [], a, b
        top, a, b = _at_one_level(self.levels, a_level[0], a, b_level[0], b)
        return [top], a, b

    def times(self, state: Words, weight: Weight) -> Words:
        """`state` with each term's weight multiplied by `weight`."""
        (level,), centres, sums = self.parts(state)
        return [level + weight.level, *centres, *(total * weight.factor for total in sums)]

    @abc.abstractmethod
    def total(self, state: Words) -> Value:
        """The sum of the first tally that the state stands for, without its level."""


def _product(factors: Sequence[Value], one: Value) -> Value:
    return functools.reduce(Value.__mul__, (factor.to(F64) for factor in factors)) if factors else one


class SumCode(SumsCode, TermCode):
    def term(self, site: Site, weight: Weight | None) -> Words:
        x = self._value(site)
        return [self.admitted(site).select(x if weight is None else x * weight.factor, 0)]

    def _value(self, site: Site) -> Value:
        return _product([site.value(x) for x in self.tally.operands], self.constant(1))

    def admitted(self, site: Site) -> Value:
        skips_nan = self.tally.skip_nan and self.tally.score is None
        return super().admitted(site) & ~self._value(site).is_nan() if skips_nan else super().admitted(site)

    def plus(self, state: Words, term: Words) -> Words:
        level, _, sums = self.parts(state)
        return [*level, *(self.wide(*sums) + self.wide(*term)).floats]

    def added(self, state: Words, site: Site, weight: Weight | None) -> Words:
        level, sums, term = self.weighed(state, weight, self.admitted(site), self.term(site, weight))
        return self.plus([*level, *sums], term)

    def merged(self, first: Words, second: Words) -> Words:
        level, a, b = self.levelled(first, second)
        return [*level, *(self.wide(*a) + self.wide(*b)).floats]

    def total(self, state: Words) -> Value:
        return self.wide(*self.parts(state)[2]).rounded()


class Moments(NamedTuple):
    """Sums of the differences d from the centres."""

    weight: Wide
    firsts: list[Wide]  # Σwd, for each centre
    seconds: list[Wide]  # Σwdd′, for each variance


def _crossed(a: Sequence[Wide], b: Sequence[Wide], i: int, j: int) -> Wide:
    """The mean of aᵢbⱼ and aⱼbᵢ. In this form a covariance of equal values has the bits of their variance."""
    return a[i] * b[j] if i == j else (a[i] * b[j] + a[j] * b[i]).halved()


class SpreadCode(SumsCode):
    """Differences from a value that is in the window cancel little, and are exactly 0 if the window is constant."""

    def place_of(self, number: int) -> int:
        """Which centre belongs to the tally Σwx with this number."""
        return [own for own, _ in self.plain.means].index(number)

    @functools.cached_property
    def factors(self) -> list[tuple[int, int]]:
        """For each variance, the places of its two centres."""
        return [(self.place_of(variance[1]), self.place_of(variance[-2])) for variance in self.plain.variances]

    def moments(self, sums: Words) -> Moments:
        size, centres = self.plain.floats_in_a_sum, len(self.plain.means)
        start = size if self.plain.is_weighted else 1
        others = [self.wide(*sums[at : at + size]) for at in range(start, len(sums), size)]
        return Moments(self.wide(*sums[:start]), others[:centres], others[centres:])

    def _plus(self, sums: Words, more: Moments) -> Words:
        own = self.moments(sums)
        weights = (own.weight + more.weight).floats if self.plain.is_weighted else [own.weight.high + more.weight.high]
        pairs = zip(own.firsts + own.seconds, more.firsts + more.seconds, strict=True)
        return [*weights, *(word for a, b in pairs for word in (a + b).floats)]

    def _values(self, site: Site) -> Words:
        return [site.value(tally.operands[-1]).to(F64) for _, tally in self.plain.means]

    def centred(self, state: Words, heaviest: Value, site: Site) -> tuple[Words, Value]:
        """An empty `state`, centred on the pair at `site` if that outweighs the `heaviest`, and the greater weight."""
        factors = [site.value(operand) for operand in self.tally.operands[:-1]]
        size = abs(_product(factors, self.constant(1)))
        if self.tally.score is not None:
            score = site.value(self.tally.score).to(F64)
            size = score + elementary.log(size) if factors else score
        (level, held, sums), wins = self.parts(state), self.admitted(site) & (size > heaviest)
        centres = [wins.select(x, centre) for x, centre in zip(self._values(site), held, strict=True)]
        return [*level, *centres, *sums], wins.select(size, heaviest)

    def added(self, state: Words, site: Site, weight: Weight | None) -> Words:
        factors, values = [site.value(operand) for operand in self.tally.operands[:-1]], self._values(site)
        admitted, held = self.admitted(site), self.parts(state)[1]
        w = _product([*factors, *([] if weight is None else [weight.factor])], self.constant(1))
        level, sums, (w,) = self.weighed(state, weight, admitted, [admitted.select(w, 0)])
        centres = [(admitted & centre.is_nan()).select(x, centre) for x, centre in zip(values, held, strict=True)]
        pairs = zip(values, centres, strict=True)
        if self.plain.may_cancel:
            d = [(self.wide(x) - self.wide(centre)).where(admitted) for x, centre in pairs]
        else:
            d = [self.wide(admitted.select(x - centre, 0)) for x, centre in pairs]
        firsts = [difference * self.wide(w) for difference in d] if self.plain.is_weighted else d
        seconds = [firsts[i] * d[j] for i, j in self.factors]
        return [*level, *centres, *self._plus(sums, Moments(self.wide(w), firsts, seconds))]

    def merged(self, first: Words, second: Words) -> Words:
        level, a, b = self.levelled(first, second)
        pairs = list(zip(self.parts(first)[1], self.parts(second)[1], strict=True))
        shifts = [(self.wide(other) - self.wide(own)).where(~(own.is_nan() | other.is_nan())) for own, other in pairs]
        weight, firsts, seconds = self.moments(b)
        moved = [moment + shift * weight for moment, shift in zip(firsts, shifts, strict=True)]
        both = [before + after for before, after in zip(firsts, moved, strict=True)]
        seconds = [total + _crossed(shifts, both, *at) for total, at in zip(seconds, self.factors, strict=True)]
        centres = [own.is_nan().select(other, own) for own, other in pairs]
        return [*level, *centres, *self._plus(a, Moments(weight, moved, seconds))]

    def total(self, state: Words) -> Value:
        return self.moments(self.parts(state)[2]).weight.rounded()

    def mean(self, state: Words, number: int) -> Value:
        """The ratio to Σw of the tally Σwx with this number."""
        _, centres, sums = self.parts(state)
        (weight, firsts, _), place = self.moments(sums), self.place_of(number)
        shift = firsts[place].rounded() / weight.rounded()
        rest = (firsts[place] - self.wide(shift) * weight).rounded() / weight.rounded()
        return centres[place] + shift + rest

    def central_moment(self, state: Words, variance: Variance) -> Value:
        """Σw(x − x̄)(y − ȳ), without the level."""
        weight, firsts, seconds = self.moments(self.parts(state)[2])
        means = [self.wide(moment.rounded() / weight.rounded()) for moment in firsts]
        if weight.keeps_errors:  # This makes up for the rounding of the means.
            firsts = [moment + (moment - mean * weight) for moment, mean in zip(firsts, means, strict=True)]
        place = self.plain.variances.index(variance)
        result = (seconds[place] - _crossed(means, firsts, *self.factors[place])).rounded()
        for centre in self.factors[place]:  # An infinite value has no finite difference from the mean.
            result = means[centre].high.is_finite().select(result, np.nan)
        is_noise = abs(result) < abs(seconds[place].high) * 2.0**-96
        return is_noise.select(0, result) if self.plain.is_weighted else result


EMITTERS: dict[PlainKind, type[PlainCode]] = {
    "sum": SumCode,
    "spread": SpreadCode,
    "extreme": ExtremeCode,
    "pick": PickCode,
    "exact": ExactCode,
}
