"""The window kernel.

Each window is cut at its *pivot*: of the positions from its start to its end, the one that the highest power of two
divides. What lies before the pivot is a *suffix*, added backwards from there, and the rest is a *prefix*, added
forwards. Neighbouring windows mostly have the same pivot, so they share those sums, and each source is added two or
three times at any width. Nothing outside a window is ever added to it or subtracted from it, and its bits depend on
nothing but its own sources and where they lie. For states that do not round, any pivot will do.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from llvmlite import ir as ll

from ... import ir
from ...ir import BOOL, F64, I64, Axis
from ...tiling.strategies.windowed import Windowed
from ...tuning import SUFFIX_CHUNK, WINDOW_VECTOR
from ..code import Local, Pointer, Value
from ..expressions import Site
from ..frame import WORD
from ..registers import Registers
from ..skeleton import Kernel
from ..strided import Strided, TilePositions
from .states import Words
from .totals import PlainTotals, WindowStates
from .windows import Cursor, Windows

SEGMENT = Axis("segment", "", 0)
_STEPS_AHEAD = 4  # sources that are fetched ahead of a prefix


@dataclass(frozen=True)
class _Sums:
    """One arm's states. A *row* has one state for each lane."""

    prefix: Pointer
    suffixes: Pointer  # Row n is the suffix that has n sources more than the checkpoint of the chunk at hand.
    checkpoints: Pointer  # Row n is the suffix of n chunks. With these, a long suffix needs only one chunk in memory.


class WindowKernel(Kernel):
    program: Windowed

    def __init__(self, program: Windowed, module: ll.Module, name: str, registers: Registers) -> None:
        super().__init__(program, module, name)
        code, self.window = self.code, program.window
        has_vectors = program.in_segments or (program.lanes and not program.by_series)
        self.width = self.slab = WINDOW_VECTOR if has_vectors else 1
        self.words = program.words
        self.lane_count = self.volume(program.lanes, self.extents, step=self.slab)
        self.states, self.windows = WindowStates(self, program, self.width), Windows(self, program)
        self.terms = [*ir.exprs_in(program.tallies), *self.window.states]
        self._is_fetching = False
        with code.at_entry():
            self.widest = code.value(0, I64) if self.window.is_running else self.sizes[self.window.span.dims[0]]
            self.row = (code.value(self.width, I64) if program.has_one_vector else self.lane_count) * self.words
            self._suffix_rows = self.widest.at_most(SUFFIX_CHUNK) + 1
            self._arm_size = self.row * (self._suffix_rows + self.widest // SUFFIX_CHUNK + 3)
        self._memory = self.allocate(F64, self._arm_size, len(self.window.arms))
        fits_registers = program.has_one_vector and len(self.window.arms) == 1
        self._own_prefix = code.stack(F64, self.words * self.width) if fits_registers else None
        if program.in_segments:
            moving = self.last, self.window.target
            for array in (*self.inputs, *self.results):
                along = [array.strides[axis] for axis in moving if axis in array.strides]
                array.strides.update({SEGMENT: sum(along[1:], along[0])} if along else {})
            self.segments = self.box([SEGMENT], self.width)
            self.segments.varying = frozenset(moving)

    def box(self, axes: Sequence[Axis], capacity: int) -> TilePositions:
        positions = super().box(axes, capacity)
        positions.stores_dead_lanes = True
        return positions

    def on_vector_load(self, array: Strided, address: Pointer) -> None:
        if self._is_fetching and self.last in array.strides:
            address.moved(array.strides[self.last] * _STEPS_AHEAD).prefetch()

    def sums(self, arm: Value) -> _Sums:
        start = self._memory + arm * self._arm_size
        return _Sums(self._own_prefix or start, start + self.row, start + self.row * (1 + self._suffix_rows))

    def each_lane(self) -> contextlib.AbstractContextManager[Value]:
        """A loop over the first lanes of the vectors."""
        return contextlib.nullcontext(self.code.value(0, I64)) if self.program.has_one_vector else self.vectors()

    def each_vector(self, action: Callable[[Value], None]) -> None:
        with self.each_lane() as at:
            action(at)

    def load(self, row: Pointer, at: Value) -> Words:
        return [(row + at * self.words + word * self.width).load(self.width) for word in range(self.words)]

    def store(self, row: Pointer, at: Value, state: Words) -> None:
        for word, value in enumerate(state):
            (row + at * self.words + word * self.width).store(value, self.width)

    def clear_row(self, row: Pointer) -> None:
        self.each_vector(lambda at: self.store(row, at, self.states.empty()))

    def copy_row(self, to: Pointer, row: Pointer) -> None:
        self.each_vector(lambda at: self.store(to, at, self.load(row, at)))

    def fold_tile(self, site: Site) -> None:
        code, target = self.code, self.window.target
        start, stop = self.starts[target], self.stops[target]
        site = replace(site, index={axis: place for axis, place in site.index.items() if axis != target})
        if not self.program.in_segments:
            self.sweep(site, start, stop)
            return
        self.lanes, done = self.segments, code.local(start)
        with code.loop_while(lambda: done.get() < stop):
            count, length = self.windows.segments(done.get(), stop, self.widest, self.width)
            self.lanes.fill({SEGMENT: code.value(0, I64)}, {SEGMENT: count}, padding=self.width - 1, step=length)
            self.sweep(site, done.get(), done.get() + length)
            done.set(done.get() + count * length)

    def sweep(self, site: Site, start: Value, stop: Value) -> None:
        code = self.code
        with self.windows.each_arm() as (arm, cursor):
            cursor.reset()
            self.clear_row(self.sums(arm).checkpoints if not self.window.is_running else self.sums(arm).prefix)
        if self.window.is_running:
            self.carry_prefix_in(site)
        done = code.local(start)
        with code.loop_while(lambda: (done.get() < stop) & self.goes_on()):
            position = done.get()
            target = site.at({self.window.target: position})
            with self.windows.each_arm() as (arm, cursor):
                self.windows.locate(target, position, arm, cursor)
                with code.when(cursor.start.get() < cursor.end.get()):
                    self.advance(site, arm, cursor)
            self.finish_targets(target)
            done.set(position + 1)
            self.after_target(site, done, stop)
        if self.window.is_running:
            self.export_prefix(site)

    def finish_targets(self, site: Site) -> None:
        self.each_vector(lambda at: self.finish_target(site.at(spread=self.lanes.vector(at)), at))

    def after_target(self, site: Site, done: Local, stop: Value) -> None:
        """A subclass may finish more targets here."""

    def add_source(self, site: Site, arm: Value, source: Value, to: Pointer, row: Pointer) -> None:
        site, rate, weights = site.at({self.last: source}), self.windows.rate(site, arm), {}
        if not self.program.in_segments:
            site.prepare(self.terms)
            weights = self.states.weights(site, rate, {})

        def add(at: Value) -> None:
            lanes = site.at(spread=self.lanes.vector(at))
            self.store(to, at, self.states.added(self.load(row, at), lanes, self.states.weights(lanes, rate, weights)))

        self.each_vector(add)

    def advance(self, site: Site, arm: Value, cursor: Cursor) -> None:
        """Bring the arm's prefix and suffix to the window that `cursor` has."""
        code, sums = self.code, self.sums(arm)
        if not self.window.is_running:
            pivot = cursor.next_pivot()
            with code.when(pivot.differs(cursor.pivot.get()) | (cursor.end.get() < cursor.added.get()), likely=False):
                cursor.restart(pivot)
                self.clear_row(sums.prefix)
            self.reach_back(site, arm, cursor, sums)
        self.extend_prefix(site, arm, cursor.added.get(), cursor.end.get())
        cursor.added.set(cursor.end.get())

    def extend_prefix(self, site: Site, arm: Value, start: Value, stop: Value) -> None:
        prefix = self.sums(arm).prefix
        with self.code.loop(start, stop) as source:
            self._is_fetching = not self.program.has_one_vector
            self.add_source(site, arm, source, prefix, prefix)
            self._is_fetching = False

    def extend_suffixes(self, site: Site, arm: Value, end: Value, count: Value) -> None:
        """Fill the rows after the first, each with one more of the `count` sources before `end`."""
        with self.code.loop(0, count) as number:
            row = self.sums(arm).suffixes + number * self.row
            self.add_source(site, arm, end - 1 - number, row + self.row, row)

    def reach_back(self, site: Site, arm: Value, cursor: Cursor, sums: _Sums) -> None:
        """Fill the chunk of suffixes that has the window's start."""
        code, pivot = self.code, cursor.pivot.get()
        length = pivot - cursor.start.get()
        with code.when((length < cursor.shortest.get()) | (length > cursor.longest.get()), likely=False):
            wanted = (length - 1).at_least(0) // SUFFIX_CHUNK
            with code.loop(wanted.at_most(cursor.chunks.get()), wanted + 1) as chunk:
                count = (length - chunk * SUFFIX_CHUNK).at_most(SUFFIX_CHUNK)
                self.copy_row(sums.suffixes, sums.checkpoints + chunk * self.row)
                self.extend_suffixes(site, arm, pivot - chunk * SUFFIX_CHUNK, count)
                with code.when(chunk < wanted):
                    self.copy_row(sums.checkpoints + (chunk + 1) * self.row, sums.suffixes + SUFFIX_CHUNK * self.row)
            cursor.chunks.set(cursor.chunks.get().at_least(wanted))
            cursor.shortest.set(wanted * SUFFIX_CHUNK)
            cursor.longest.set(length)

    def suffix(self, at: Value, arm: Value, row: Value) -> Words:
        return self.load(self.sums(arm).suffixes + row * self.row, at)

    def arm_state(self, site: Site, arm: Value, sides: Sequence[Words]) -> Words:
        """`sides` are the suffix, if there is one, and the prefix."""
        state = functools.reduce(self.states.merged, sides)
        rate = self.windows.rate(site, arm)
        if rate is None or not (self.states.needs_target or len(self.window.arms) > 1):
            return state
        words = [self.code.local(word) for word in state]
        # Empty arms do not count, since how many the plan lists depends on the other targets.
        with self.code.when(self.has_several_arms() | self.states.needs_target):
            weight = self.states.target_exponent(site.at(), rate, self.windows.lead(site.at(), arm)).weight()
            for word, value in zip(words, self.states.seen_from_target(state, weight), strict=True):
                word.set(value)
        return [word.get() for word in words]

    def has_several_arms(self) -> Value:
        filled = [(cursor.start.get() < cursor.end.get()).to(I64) for _, cursor in self.windows.unrolled_arms()]
        return sum(filled[1:], filled[0]) > 1

    def finish_target(self, site: Site, at: Value) -> None:
        code, total = self.code, [self.code.local(word) for word in self.states.empty()]
        is_first = code.local(True, BOOL)
        with self.windows.each_arm() as (arm, cursor):
            has_sources = code.value(True, BOOL) if self.window.is_running else cursor.start.get() < cursor.end.get()
            with code.when(has_sources, likely=True):
                suffix = [] if self.window.is_running else [self.suffix(at, arm, cursor.suffix_row())]
                state = self.arm_state(site.at(), arm, [*suffix, self.load(self.sums(arm).prefix, at)])
                before = [word.get() for word in total]
                for word, value in zip(total, state, strict=True):
                    word.set(value)
                if len(self.window.arms) > 1:
                    with code.when(~is_first.get()):
                        for word, value in zip(total, self.states.merged(before, state), strict=True):
                            word.set(value)
                    is_first.set(False)
        self.finish(site, PlainTotals(self.states, [word.get() for word in total]))

    def carry_prefix_in(self, site: Site) -> None:
        code, prefix = self.code, self.sums(self.code.value(0, I64)).prefix

        def read(at: Value) -> None:
            address, lanes = code.pointer(self.table("carried")[0], I64), self.lanes.vector(at)
            places = (self.exported.at({**site.index, WORD: code.value(n, I64)}, address) for n in range(self.words))
            self.store(prefix, at, [lanes.load(self.exported, place).bits(F64) for place in places])

        with code.when(self.header["carried_count"] > 0):
            self.each_vector(read)

    def export_prefix(self, site: Site) -> None:
        code, prefix = self.code, self.sums(self.code.value(0, I64)).prefix

        def write(at: Value) -> None:
            for number, word in enumerate(self.load(prefix, at)):
                place = self.exported.at({**site.index, WORD: code.value(number, I64)})
                self.lanes.vector(at).store(self.exported, place, word.bits(I64))

        with code.when(self.header["exports"].differs(0)):
            self.each_vector(write)
