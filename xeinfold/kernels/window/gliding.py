"""The window kernel for a regular window and one vector of lanes, where finding each window would cost the most.

Until its pivot changes, such a window *glides*: each target adds one source to the prefix, and takes the next shorter
suffix. A tight loop does those targets, with the same sums as the general one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping

from llvmlite import ir as ll

from ... import ir
from ...ir import F64, I64, Axis, Expr
from ...tiling.strategies.windowed import Windowed
from ...tuning import STAGED_STEPS, WINDOW_VECTOR
from ..code import Local, Pointer, Value
from ..expressions import Site
from ..strided import Line, Strided
from .kernel import WindowKernel
from .staging import StagedStretch, Staging
from .states import Weight, Words
from .totals import PlainTotals, Weights

_LONGEST_GLIDE = 4096  # targets, after which the kernel asks whether the call is cancelled
Added = Callable[[Words, Value], Words]  # a state, with the source at a step of those that were staged


class GlidingKernel(WindowKernel):
    def _staging(self, exprs: Iterable[Expr], axis: Axis) -> Staging:
        read, axes = set(ir.variables(*exprs)) - set(self.program.ramps), {*self.program.outputs, self.last}
        given = zip(self.program.inputs, self.inputs, strict=True)
        return Staging(self.lanes, [array for v, array in given if v in read and v.axes <= axes], axis, self.allocate)

    @functools.cached_property
    def _sources(self) -> Staging:
        return self._staging(self.terms, self.last)

    def _lanes(self, site: Site, index: Mapping[Axis, Value], slots: Mapping[Strided, Pointer]) -> Site:
        return site.at(index, StagedStretch(self.lanes, self.code.value(0, I64), slots=slots))

    def _staged_weights(self, site: Site, rate: Value | None, first: Value, count: Value) -> Callable[[Value], Weights]:
        """One series has one lane, so its exponentials are computed ahead, in vectors along the sources."""
        buffers = {}
        if self.width == 1:
            with self.code.loop(0, count, WINDOW_VECTOR) as step:
                line = site.at(spread=Line(self.last, first + step, first + count, WINDOW_VECTOR))
                for key, weight in self.states.weights(line, rate, {}).items():
                    buffers[key] = levels, factors = [self.allocate(F64, STAGED_STEPS) for _ in range(2)]
                    (levels + step).store(weight.level, WINDOW_VECTOR)
                    (factors + step).store(weight.factor, WINDOW_VECTOR)
        return lambda step: {key: Weight(levels[step], factors[step]) for key, (levels, factors) in buffers.items()}

    def _staged_sources(self, site: Site, arm: Value, first: Value, count: Value) -> Added:
        rate = self.windows.rate(site, arm)
        self._sources.read({**site.index, self.last: first}, count)
        weights_at = self._staged_weights(site, rate, first, count)

        def added(state: Words, step: Value) -> Words:
            lanes = self._lanes(site, {self.last: first + step}, self._sources.slots(step))
            return self.states.added(state, lanes, self.states.weights(lanes, rate, weights_at(step)))

        return added

    def extend_prefix(self, site: Site, arm: Value, start: Value, stop: Value) -> None:
        code, prefix = self.code, self.sums(arm).prefix
        at = code.value(0, I64)
        with code.loop(start, stop, STAGED_STEPS) as first:
            count = (stop - first).at_most(STAGED_STEPS)
            added = self._staged_sources(site, arm, first, count)
            with code.loop(0, count) as step:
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

    def after_target(self, site: Site, done: Local, stop: Value) -> None:
        code, target, first = self.code, self.window.target, done.get()
        unranked = [array for result, array in zip(self.program.results, self.results, strict=True) if not result.ranks]
        results = Staging(self.lanes, unranked, target, self.allocate)
        at_targets, at = self._staging(ir.exprs_in(self.program.results), target), code.value(0, I64)
        with self.windows.each_arm() as (arm, cursor), code.when(cursor.start.get() < cursor.end.get()):
            sums, end, total = self.sums(arm), cursor.end.get(), cursor.room.get().at_most(stop - first)
            total = total.at_most(_LONGEST_GLIDE if self.window.is_running else cursor.steps_at_this_pivot())
            total = total.at_least(0)
            with code.loop(0, total, STAGED_STEPS) as glided:
                count, index = (total - glided).at_most(STAGED_STEPS), {**site.index, target: first + glided}
                added = self._staged_sources(site, arm, end + glided, count)
                at_targets.read(index, count)
                row = None if self.window.is_running else cursor.suffix_row() - glided - 1
                with code.loop(0, count) as step:
                    self.store(sums.prefix, at, added(self.load(sums.prefix, at), step))
                    slots = at_targets.slots(step) | results.slots(step)
                    lanes = self._lanes(site, {target: first + glided + step}, slots)
                    state = self.arm_state(lanes, at, arm, None if row is None else row - step)
                    self.finish(lanes, PlainTotals(self.states, state))
                results.write(index, count)
            cursor.added.set(end + total)
            done.set(first + total)


def window_kernel(program: Windowed, module: ll.Module, name: str, register_bytes: int) -> WindowKernel:
    glides = program.is_regular and program.has_one_vector and len(program.window.arms) == 1
    return (GlidingKernel if glides else WindowKernel)(program, module, name, register_bytes)
