"""All the plain states of a window's tallies: adding a source to them, merging them, and reading their totals."""

from __future__ import annotations

import itertools
from collections.abc import Container, Sequence

import numpy as np

from ... import ir
from ...catalog.plain import PlainState, plain_states
from ...ir import F64, I64, Expr
from ...stages import Total
from ...tiling.strategies.windowed import Windowed
from .. import elementary
from ..accumulator import Scaled
from ..code import Pointer, Value
from ..expressions import Site
from ..skeleton import ExactTotals, Kernel, Totals
from .levels import Exponent, Levels, PeriodLevels, Weight
from .states import EMITTERS, ExactCode, SpreadCode, SumsCode, TermCode, Words
from .wide import Wide

_WORDS_IN_REGISTERS = 4
WeightKey = tuple[Expr | None, bool]  # a tally's score, and whether it decays
Weights = dict[WeightKey, Weight]


class PlainStates:
    def __init__(self, kernel: Kernel, plains: Sequence[PlainState], width: int, levels: Levels) -> None:
        self.kernel, self.width, self.levels = kernel, width, levels

        def spare(words: int) -> Pointer:
            return (kernel.code.stack if words <= _WORDS_IN_REGISTERS else kernel.allocate)(I64, 2 * words * width)

        self.parts = [EMITTERS[plain.kind](plain, kernel.code, width, spare(plain.words), levels) for plain in plains]
        edges = [0, *itertools.accumulate(part.plain.words for part in self.parts)]
        self.places = [range(*ends) for ends in itertools.pairwise(edges)]  # of each part's words

    def split(self, state: Words) -> list[Words]:
        return [state[own.start : own.stop] for own in self.places]

    def empty(self) -> Words:
        return [word for part in self.parts for word in part.empty()]

    def merged(self, first: Words, second: Words) -> Words:
        pairs = zip(self.parts, self.split(first), self.split(second), strict=True)
        return [word for part, a, b in pairs for word in part.merged(a, b)]


class WindowStates(PlainStates):
    def __init__(self, kernel: Kernel, program: Windowed, width: int) -> None:
        levels, rate = Levels(), program.window.arms[0].rate  # The rates of arms differ only in their signs.
        if (step := program.window.label_step) is not None and rate is not None:
            with kernel.code.at_entry():
                levels = PeriodLevels(kernel.root.value(rate), kernel.root.value(step))
        super().__init__(kernel, plain_states(program.tallies, program.variances), width, levels)
        self.program = program
        readings = (node for node in ir.walk(*ir.exprs_in(program.results)) if isinstance(node, Total))
        # What the target's label adds to a decay cancels in a ratio, unless it differs from arm to arm.
        self.needs_target = any(
            node.reading in ("value", "log", "log_error") and program.tallies[node.tallies[0]].decays
            for node in readings
        )

    def weights(self, site: Site, rate: Value | None, known: Weights) -> Weights:
        """Those that are `known`, and the others that `site` has the axes for."""
        return known | {key: exponent.weight() for key, exponent in self.exponents(site, rate, known).items()}

    def exponents(self, site: Site, rate: Value | None, known: Container[WeightKey] = ()) -> dict[WeightKey, Exponent]:
        """Of the weights that are not `known`, and that `site` has the axes for."""
        found, labels = dict[WeightKey, Exponent](), self.program.window.decaying_labels
        for part in self.parts:
            score, decays = key = part.tally.score, part.tally.decays
            is_at_hand = ir.axes_of([score]) <= {*site.index, *(site.spread.axes if site.spread else ())}
            if part.plain.has_level and key not in found and key not in known and is_at_hand:
                own = None if score is None else Wide(True, site.value(score).to(F64))
                if decays and rate is not None:
                    found[key] = self.levels.of_decay(site.value(labels[1]), -rate, own)
                else:
                    assert own is not None
                    found[key] = Exponent.of(own)
        return found

    def added(self, state: Words, site: Site, weights: Weights) -> Words:
        if earlier := self.program.window.states:
            return self.merged(state, [site.value(word).bits(F64).spread(self.width) for word in earlier])
        return [
            word
            for part, own in zip(self.parts, self.split(state), strict=True)
            for word in part.added(own, site, weights.get((part.tally.score, part.tally.decays)))
        ]

    def target_exponent(self, site: Site, rate: Value, lead: Value) -> Exponent:
        """Of the part of the decay that the target's label gives."""
        return self.levels.of_decay(site.value(self.program.window.decaying_labels[0]), rate, Wide(True, lead))

    def terms(self, site: Site, weights: Weights) -> list[Words]:
        parts = [part for part in self.parts if isinstance(part, TermCode)]
        return [part.term(site, weights.get((part.tally.score, part.tally.decays))) for part in parts]

    def seen_from_target(self, state: Words, weight: Weight) -> Words:
        return [
            word
            for part, own in zip(self.parts, self.split(state), strict=True)
            for word in (part.times(own, weight) if isinstance(part, SumsCode) and part.tally.decays else own)
        ]


class PlainTotals(Totals):
    def __init__(self, states: PlainStates, state: Words) -> None:
        super().__init__()
        self.kernel, self.levels, self.state = states.kernel, states.levels, state
        each = list(zip(states.parts, states.split(state), strict=True))
        self.held = {number: (part, words) for part, words in each for number in part.plain.numbers}

    def compute(self, number: int) -> Scaled:
        part, words = self.held[number]
        if isinstance(part, ExactCode):
            return self.kernel.monoids[number].scaled(part.in_memory(words))
        if isinstance(part, SumsCode):
            return Scaled(part.total(words), level=words[0] if part.plain.has_level else None)
        return Scaled(words[0])

    def read(self, node: Total, site: Site) -> Value:
        if node.reading == "word":
            return self.state[node.tallies[0]].bits(I64)
        part, words = self.held[node.tallies[-1] if node.reading == "variance" else node.tallies[0]]
        if isinstance(part, ExactCode) and node.reading != "ratio":
            return ExactTotals(self.kernel, {node.tallies[0]: part.in_memory(words)}).read(node, site)
        if node.reading == "variance":
            assert isinstance(part, SpreadCode)
            squares, weight = part.central_moment(words, node.tallies), part.total(words)
            freedom = weight - site.value(node.args[0]) if node.args else None
            return squares / weight if freedom is None else (freedom > 0).select(squares / freedom, np.nan)
        if node.reading == "ratio" and isinstance(part, SpreadCode):
            return part.mean(words, node.tallies[0])
        total = self.scaled(node.tallies[0])
        if node.reading == "ratio" and total.level is not None:
            below = self.scaled(node.tallies[1])
            assert below.level is not None
            ratio, differs = self.kernel.code.local(total.high / below.high), total.level.differs(below.level)
            with self.kernel.code.when(differs.any(), likely=False):
                ratio.set(self._times_exp(ratio.get(), differs.select(total.level - below.level, 0)))
            return ratio.get()
        if node.reading == "value" and total.level is not None:
            return self._times_exp(total.high, total.level).to(node.dtype)
        if node.reading == "log" and total.level is not None:
            log = self.levels.logarithm(total.level)
            return total.log() if log.low is None else (Wide(True, elementary.log(total.high)) + log).rounded()
        if node.reading == "value" and node.dtype == I64:
            return elementary.small_to_integer(total.high)
        return super().read(node, site)

    def _times_exp(self, x: Value, level: Value) -> Value:
        result, matters = x.code.local(x), level.differs(0) & x.is_finite() & x.differs(0)
        with x.code.when(matters.any()):
            half = elementary.exp(*self.levels.logarithm(level).halved().floats)
            result.set(matters.select(x * half * half, x))
        return result.get()
