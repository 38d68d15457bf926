"""The gliding kernel for a few series, which take turns. Vectors run along each.

Only adding a term to a state must wait for the step before. So a few steps at a time, vectors compute the weights and
the terms, a short loop adds those one by one, and vectors finish the results from the *trail* of states that it leaves.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence

from llvmlite import ir as ll

from ...ir import BOOL, F64, I64, Axis
from ...tiling.strategies.windowed import Windowed
from ...tuning import SERIES_STEPS, WINDOW_VECTOR
from ..code import Code, Pointer, Value
from ..expressions import Site
from ..registers import Registers
from .gliding import GlidingKernel
from .levels import Exponent
from .staging import LongLine, transposed
from .states import PlainCode, SumCode, TermCode, Words
from .totals import PlainStates, PlainTotals, WeightKey, Weights, WindowStates
from .weights import HeldWeights, weights_ahead, weights_at
from .windows import Cursor

Team = tuple[int, ...]  # the numbers of one or two parts of a state, which are added side by side in a vector
Ahead = Mapping[WeightKey, HeldWeights]


def _teams(states: PlainStates) -> list[Team]:
    """Pairs of sums with the same words, as a weighted mean has."""
    alike: dict[object, list[int]] = {}
    for number, part in enumerate(states.parts):
        key = (part.plain.has_level, part.plain.words) if isinstance(part, SumCode) else number
        alike.setdefault(key, []).append(number)
    return [tuple(numbers[at : at + 2]) for numbers in alike.values() for at in range(0, len(numbers), 2)]


def _side_by_side(values: Sequence[Value]) -> Value:
    return values[0] if len(values) == 1 else values[0].code.vector(values)


def _running_best(part: PlainCode, before: Words, term: Words, order: range) -> Words:
    """The best of any pairs is the same however they are grouped, so each lane doubles its stretch in each round."""
    code = before[0].code
    for span in (1 << n for n in range(len(order).bit_length() - 1)):
        lanes = [order[(n & -span) - 1 if n & span else n] for n in order]
        term = part.merged([code.shuffle(word, word, lanes) for word in term], term)
    return part.merged([word.spread(len(order)) for word in before], [word.spread(len(order)) for word in term])


class _Trail:
    """The state after each step. A team's sums lie side by side, as they were added."""

    def __init__(self, code: Code, states: PlainStates) -> None:
        self.code, numbers = code, states.places
        self.levels = [words[0] for part, words in zip(states.parts, numbers, strict=True) if part.plain.has_level]
        # For each team and word, the places in the state that it packs.
        self.places = {team: list(zip(*(numbers[part] for part in team), strict=True)) for team in _teams(states)}
        sums = [group for groups in self.places.values() for group in groups if group[0] not in self.levels]
        self.buffers = {
            group: code.stack(F64, SERIES_STEPS * len(group)) for group in [*sums, *((n,) for n in self.levels)]
        }

    def slot(self, group: tuple[int, ...], step: Value) -> Pointer:
        return self.buffers[group] + step * len(group)

    def keep(self, step: Value, state: Words) -> None:
        for group in self.buffers:
            self.slot(group, step).store(_side_by_side([state[place] for place in group]))

    def at(self, step: Value) -> Words:
        words = {place: self.slot(group, step)[n] for group in self.buffers for n, place in enumerate(group)}
        return [words[place] for place in sorted(words)]

    def vectors(self, step: Value) -> Words:
        words: dict[int, Value] = {}
        for group in self.buffers:
            slots = [self.slot(group, step + lane) for lane in range(WINDOW_VECTOR)]
            vectors = transposed(slots, len(group)) if len(group) > 1 else [slots[0].load(WINDOW_VECTOR)]
            words.update(zip(group, vectors, strict=True))
        return [words[place] for place in sorted(words)]


class _Packed:
    """A state in registers, with each team's words in vectors."""

    def __init__(self, trail: _Trail, state: Words) -> None:
        groups = itertools.chain(*trail.places.values())
        self.words = {group: trail.code.local(_side_by_side([state[place] for place in group])) for group in groups}

    def get(self) -> Words:
        words = {place: word.get().lane(n) for group, word in self.words.items() for n, place in enumerate(group)}
        return [words[place] for place in sorted(words)]

    def set(self, state: Words) -> None:
        for group, word in self.words.items():
            word.set(_side_by_side([state[place] for place in group]))


class SeriesKernel(GlidingKernel):
    steps = SERIES_STEPS

    def __init__(self, program: Windowed, module: ll.Module, name: str, registers: Registers) -> None:
        super().__init__(program, module, name, registers)
        self._along = WindowStates(self, program, WINDOW_VECTOR)
        self._weighs_targets = self.window.decaying_labels and (self.states.needs_target or len(self.window.arms) > 1)
        self._target_cycle = self.cycle(0) if self._weighs_targets else None

    def fold_tile(self, site: Site) -> None:
        if self._target_cycle:
            self._target_cycle.fill(self.root, self.windows, self._target_exponent)
        super().fold_tile(site)

    def _series(self, site: Site, at: Value) -> Site:
        return site.at(self.lanes.index(at))

    @staticmethod
    def _line(site: Site, axis: Axis, first: Value, step: Value, count: Value) -> Site:
        return site.at(spread=LongLine(axis, first + step, first + count, WINDOW_VECTOR))

    def _add(
        self, site: Site, arm: Value, ahead: Ahead, state: Words, first: Value, count: Value, backwards: bool = False
    ) -> _Trail:
        """Add `count` sources from `first` on to `state`."""
        code, trail, rate = self.code, _Trail(self.code, self.states), self.windows.rate(site, arm)
        held = _Packed(trail, state)
        has_terms = all(isinstance(part, TermCode) for part in self.states.parts) and not self.window.states
        with code.loop(0, count, WINDOW_VECTOR) as done:
            left = code.local(steps := (count - done).at_most(WINDOW_VECTOR))
            start = count - done - steps if backwards else done
            if has_terms:
                with code.when(steps.equals(WINDOW_VECTOR), likely=True):
                    line = self._line(
                        site, self.last, first + start, code.value(0, I64), code.value(WINDOW_VECTOR, I64)
                    )
                    weights = self._along.weights(line, rate, weights_at(ahead, start, WINDOW_VECTOR))
                    with code.when(self._keeps_levels(held.get(), line, weights), likely=True):
                        self._add_terms(held, self._along.terms(line, weights), trail, start, backwards)
                        left.set(0)
            with code.loop(0, left.get()) as number:
                step = start + (steps - 1 - number if backwards else number)
                source = site.at({self.last: first + step})
                weights = self.states.weights(source, rate, weights_at(ahead, step))
                held.set(self.states.added(held.get(), source, weights))
                trail.keep(step, held.get())
        return trail

    def _keeps_levels(self, state: Words, line: Site, weights: Weights) -> Value:
        changes = self.code.value(False, BOOL)
        for part, own in zip(self._along.parts, self.states.split(state), strict=True):
            if isinstance(part, SumCode) and (weight := weights.get((part.tally.score, part.tally.decays))):
                changes = changes | (part.admitted(line) & weight.level.differs(own[0]))
        return ~changes.any()

    def _add_terms(self, held: _Packed, terms: Sequence[Words], trail: _Trail, start: Value, backwards: bool) -> None:
        for place in trail.levels:
            trail.slot((place,), start).store(held.get()[place], WINDOW_VECTOR)
        order = range(WINDOW_VECTOR)[:: -1 if backwards else 1]
        for team, groups in trail.places.items():
            part, sums = self.states.parts[team[0]], [group for group in groups if group[0] not in trail.levels]
            if not isinstance(part, SumCode):
                bests = _running_best(part, [held.words[group].get() for group in groups], terms[team[0]], order)
                for group, vector in zip(groups, bests, strict=True):
                    trail.slot(group, start).store(vector)
                    held.words[group].set(vector.lane(order[-1]))
                continue
            for lane in order:
                term = _side_by_side([terms[number][0].lane(lane) for number in team])
                after = part.plus([held.words[group].get() for group in groups], [term])
                for group, value in zip(sums, after[part.plain.has_level :], strict=True):
                    held.words[group].set(value)
                    trail.slot(group, start + lane).store(value)

    def extend_prefix(self, site: Site, arm: Value, start: Value, stop: Value) -> None:
        prefix = self.sums(arm).prefix
        with self.code.loop(start, stop, SERIES_STEPS) as first:
            count = (stop - first).at_most(SERIES_STEPS)
            ahead = self.source_weights(site, arm, first, count)
            with self.each_lane() as at:
                trail = self._add(self._series(site, at), arm, ahead, self.load(prefix, at), first, count)
                self.store(prefix, at, trail.at(count - 1))

    def extend_suffixes(self, site: Site, arm: Value, end: Value, count: Value) -> None:
        with self.code.loop(0, count, SERIES_STEPS) as done:
            steps, row = (count - done).at_most(SERIES_STEPS), self.sums(arm).suffixes + done * self.row
            first = end - done - steps
            ahead = self.source_weights(site, arm, first, steps)
            with self.each_lane() as at:
                trail = self._add(self._series(site, at), arm, ahead, self.load(row, at), first, steps, backwards=True)
                with self.code.loop(0, steps) as step:
                    self.store(row + (steps - step) * self.row, at, trail.at(step))

    def glide(self, site: Site, first: Value, glided: Value, count: Value) -> None:
        code, target, start, arms = self.code, self.window.target, first + glided, self.windows.unrolled_arms()
        sources = [(cursor.end.get() + glided, count * cursor.end_step.get()) for _, cursor in arms]
        ahead = [self.source_weights(site, arm, *own) for (arm, _), own in zip(arms, sources, strict=True)]
        at_targets = [self._target_weights(site, arm, start, count) for arm, _ in arms if self._weighs_targets]
        with self.each_lane() as at:
            series, trails = self._series(site, at), []
            for (arm, _), weights, (source, added) in zip(arms, ahead, sources, strict=True):
                prefix = self.sums(arm).prefix
                trails.append(self._add(series, arm, weights, state := self.load(prefix, at), source, added))
                with code.loop(added, count) as step:  # The window has met the end of the sources.
                    trails[-1].keep(step, state)
                self.store(prefix, at, trails[-1].at(count - 1))
            with code.loop(0, count, WINDOW_VECTOR) as step:
                totals = []
                for number, ((arm, cursor), trail) in enumerate(zip(arms, trails, strict=True)):
                    state = trail.vectors(step)
                    if not self.window.is_running:
                        state = self._along.merged(self._suffixes(at, arm, cursor, glided + step), state)
                    if at_targets:
                        state = self._along.seen_from_target(state, at_targets[number].at(step, WINDOW_VECTOR))
                    totals.append(state)
                total = PlainTotals(self._along, functools.reduce(self._along.merged, totals))
                self.finish(self._line(series, target, start, step, count), total)

    def _target_exponent(self, site: Site, arm: Value) -> Exponent:
        rate = self.windows.rate(site, arm)
        assert rate is not None
        return self.states.target_exponent(site, rate, self.windows.lead(site, arm))

    def _target_weights(self, site: Site, arm: Value, first: Value, count: Value) -> HeldWeights:
        cycle, target = self._target_cycle, self.window.target
        count = cycle.pays.select(0, count) if cycle else count
        held = weights_ahead(self, site, target, first, count, lambda line: {target: self._target_exponent(line, arm)})
        return cycle.instead_of(held[target], arm, first) if cycle else held[target]

    def _suffixes(self, at: Value, arm: Value, cursor: Cursor, glided: Value) -> Words:
        """For a vector of targets. Dead lanes may lie beyond the shortest suffix."""
        rows = [cursor.suffix_row() - (glided + lane + 1) * cursor.start_step.get() for lane in range(WINDOW_VECTOR)]
        suffixes = [self.suffix(at, arm, row.at_least(0)) for row in rows]
        return [self.code.vector(word) for word in zip(*suffixes, strict=True)]
