"""The window kernel for a regular window and few lanes, where finding each window would cost the most.

Until its pivot changes, such a window *glides*: each target adds one source to the prefix, and takes the next shorter
suffix. At an end of the sources it does only one of the two. A tight loop does those targets, with the same sums as the
general one.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping

from llvmlite import ir as ll

from ... import ir
from ...ir import F64, I64, Axis, Expr, Variable
from ...tiling.strategies.windowed import Windowed
from ...tuning import HELD_STEPS, STAGED_STEPS
from ..code import Local, Pointer, Value
from ..expressions import Site
from ..registers import Registers
from ..strided import Strided
from .kernel import SEGMENT, WindowKernel
from .levels import Exponent, PeriodLevels
from .staging import StagedStretch, Staging
from .states import Words
from .totals import PlainTotals, WeightKey
from .weights import Cycle, HeldWeights, weights_ahead, weights_at
from .windows import Cursor

_LONGEST_GLIDE = 4096  # targets, after which the kernel asks whether the call is cancelled
Added = Callable[[Words, Value], Words]  # a state, with the source at a step of those that were staged
Sides = Callable[[Value], list[Words]]  # moves an arm on to a step of a glide, and gives its suffix and its prefix


class GlidingKernel(WindowKernel):
    steps: int  # that `glide` takes at most

    def __init__(self, program: Windowed, module: ll.Module, name: str, registers: Registers) -> None:
        super().__init__(program, module, name, registers)
        self._source_cycle = None if program.in_segments else self.cycle(1)

    def cycle(self, side: int) -> Cycle | None:
        """For that one of the decay's labels, if they are evenly spaced."""
        levels = self.states.levels
        if (
            not isinstance(levels, PeriodLevels)
            or (labels := self.window.decaying_labels[side]) not in self.program.ramps
        ):
            return None
        assert isinstance(labels, Variable)
        return Cycle(self, labels, levels.period, len(self.window.arms))

    def fold_tile(self, site: Site) -> None:
        def exponent(line: Site, arm: Value) -> Exponent:
            (only,) = self.states.exponents(line, self.windows.rate(line, arm)).values()
            return only

        if self._source_cycle:
            self._source_cycle.fill(self.root, self.windows, exponent)
        super().fold_tile(site)

    def after_target(self, site: Site, done: Local, stop: Value) -> None:
        code, first, arms = self.code, done.get(), self.windows.unrolled_arms()
        total = (stop - first).at_most(_LONGEST_GLIDE)
        for _, cursor in arms:
            total = (cursor.start.get() < cursor.end.get()).select(total.at_most(cursor.room.get()), 0)
            total = total if self.window.is_running else total.at_most(cursor.steps_at_this_pivot())
        with code.when(total > 0):
            with code.loop(0, total, self.steps) as glided:
                self.glide(site, first, glided, (total - glided).at_most(self.steps))
            for _, cursor in arms:
                cursor.added.set(cursor.end.get() + total * cursor.end_step.get())
            done.set(first + total)

    def glide(self, site: Site, first: Value, glided: Value, count: Value) -> None:
        """Finish `count` targets, after the `glided` from `first` on."""
        raise NotImplementedError

    def source_weights(self, site: Site, arm: Value, first: Value, count: Value) -> dict[WeightKey, HeldWeights]:
        """Exponentials that all lanes share are computed ahead, in vectors along the sources."""
        cycle, exponents = (
            self._source_cycle,
            functools.partial(self.states.exponents, rate=self.windows.rate(site, arm)),
        )
        held = weights_ahead(self, site, self.last, first, cycle.pays.select(0, count) if cycle else count, exponents)
        return {key: cycle.instead_of(own, arm, first) if cycle else own for key, own in held.items()}


class StagedKernel(GlidingKernel):
    """For one vector of lanes, whose values pass through buffers."""

    steps = STAGED_STEPS

    def _staging(self, exprs: Iterable[Expr], axis: Axis) -> Staging:
        read, axes = set(ir.variables(*exprs)) - set(self.program.ramps), {*self.program.outputs, self.last}
        given = zip(self.program.inputs, self.inputs, strict=True)
        return Staging(self.lanes, [array for v, array in given if v in read and v.axes <= axes], axis, self.allocate)

    def sweep(self, site: Site, start: Value, stop: Value) -> None:
        unranked = [array for result, array in zip(self.program.results, self.results, strict=True) if not result.ranks]
        self._results = Staging(self.lanes, unranked, self.window.target, self.allocate)
        self._sources = [self._staging(self.terms, self.last) for _ in self.window.arms]
        for staging in self._results, *self._sources:
            staging.restart(start)
        super().sweep(site, start, stop)
        with self.code.when(self.goes_on()):
            self._results.write(site.index, stop)

    def finish_targets(self, site: Site) -> None:
        position = site.index[self.window.target]
        self._results.make_room(site.index, position, position + 1)
        self.finish_target(self._lanes(site, {}, self._results.slots(position)), self.code.value(0, I64))

    def _stage(self, site: Site, staging: Staging, first: Value, end: Value) -> None:
        """A narrow window soon needs the sources on both sides of those that it asks for, so they are read too."""
        with self.code.when(staging.lacks(first, end), likely=False):
            is_narrow, size = self.widest <= STAGED_STEPS, self.sizes[self.last]
            if self.program.in_segments:
                size = size - self.lanes.indices[SEGMENT][self.width - 1]
            start = is_narrow.select((first - self.widest).at_least(0), first)
            staging.read(site.index, start, is_narrow.select((start + HELD_STEPS).at_most(size), end))

    def _lanes(self, site: Site, index: Mapping[Axis, Value], slots: Mapping[Strided, Pointer]) -> Site:
        return site.at(index, StagedStretch(self.lanes, self.code.value(0, I64), slots=slots))

    def _staged_sources(self, site: Site, arm: Value, first: Value, count: Value) -> Added:
        rate = self.windows.rate(site, arm)
        slots: dict[Strided, Pointer] = {}
        for number, staging in enumerate(self._sources):
            with self.code.when(arm.equals(number)):
                self._stage(site, staging, first, first + count)
            for array, slot in staging.slots(first).items():
                address = arm.equals(number).select(slot.as_number(), slots.get(array, slot).as_number())
                slots[array] = self.code.pointer(address, slot.dtype)
        ahead = {} if self.program.in_segments else self.source_weights(site, arm, first, count)

        def added(state: Words, step: Value) -> Words:
            moved = {array: slot + step * self.width for array, slot in slots.items()}
            lanes = self._lanes(site, {self.last: first + step}, moved)
            return self.states.added(state, lanes, self.states.weights(lanes, rate, weights_at(ahead, step)))

        return added

    @contextlib.contextmanager
    def _prefix_in_registers(self, arm: Value) -> Iterator[Pointer]:
        held = self.code.stack(F64, self.words * self.width)
        self.copy_row(held, self.sums(arm).prefix)
        yield held
        self.copy_row(self.sums(arm).prefix, held)

    def extend_prefix(self, site: Site, arm: Value, start: Value, stop: Value) -> None:
        code = self.code
        at = code.value(0, I64)
        with code.loop(start, stop, STAGED_STEPS) as first:
            count = (stop - first).at_most(STAGED_STEPS)
            added = self._staged_sources(site, arm, first, count)
            with self._prefix_in_registers(arm) as prefix, code.loop(0, count) as step:
                self.store(prefix, at, added(self.load(prefix, at), step))

    def extend_suffixes(self, site: Site, arm: Value, end: Value, count: Value) -> None:
        code, rows, held = self.code, self.sums(arm).suffixes, self.code.stack(F64, self.words * self.width)
        at = code.value(0, I64)
        self.copy_row(held, rows)
        with code.loop(0, count, STAGED_STEPS) as done:
            steps = (count - done).at_most(STAGED_STEPS)
            added = self._staged_sources(site, arm, end - done - steps, steps)
            with code.loop(0, steps) as number:
                self.store(held, at, added(self.load(held, at), steps - 1 - number))
                self.copy_row(rows + (done + number + 1) * self.row, held)

    def glide(self, site: Site, first: Value, glided: Value, count: Value) -> None:
        code, target = self.code, self.window.target
        at_targets, start = self._staging(ir.exprs_in(self.program.results), target), first + glided
        at_targets.read(site.index, start, start + count)
        self._results.make_room(site.index, start, start + count)
        newest = self.windows.unrolled_arms()[-1][1].end.get() + glided
        with contextlib.ExitStack() as stack:
            arms = [
                stack.enter_context(self._gliding_arm(site, *arm, glided, count))
                for arm in self.windows.unrolled_arms()
            ]
            with code.loop(0, count) as step:
                self._results.fetch_ahead(site.index, start + step)
                self._sources[-1].fetch_ahead(site.index, newest + step)
                slots = at_targets.slots(start + step) | self._results.slots(start + step)
                lanes = self._lanes(site, {target: start + step}, slots)
                numbered = zip(self.windows.unrolled_arms(), arms, strict=True)
                totals = [self.arm_state(lanes, arm, sides_at(step)) for (arm, _), sides_at in numbered]
                self.finish(lanes, PlainTotals(self.states, functools.reduce(self.states.merged, totals)))

    @contextlib.contextmanager
    def _gliding_arm(self, site: Site, arm: Value, cursor: Cursor, glided: Value, count: Value) -> Iterator[Sides]:
        at, end_step = self.code.value(0, I64), cursor.end_step.get()
        added = self._staged_sources(site, arm, cursor.end.get() + glided, count * end_step)
        suffixes = [] if self.window.is_running else [(cursor.suffix_row(), cursor.start_step.get())]

        def sides_at(step: Value) -> list[Words]:
            with contextlib.nullcontext() if self.window.is_running else self.code.when(end_step > 0, likely=True):
                self.store(prefix, at, added(self.load(prefix, at), step))
            rows = [row - (glided + step + 1) * start_step for row, start_step in suffixes]
            return [*(self.suffix(at, arm, row) for row in rows), self.load(prefix, at)]

        with self._prefix_in_registers(arm) as prefix:
            yield sides_at
