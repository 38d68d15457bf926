"""Finding each target's window among the sources that a block holds."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ...ir import BOOL, FALSE, I64, Expr
from ...stages import Arm
from ...tiling.strategies.windowed import Windowed
from ..code import Pointer, Value
from ..expressions import Site
from ..skeleton import Kernel

_NEAR = 4  # sources that a search steps over one by one, before it halves what is left


@dataclass(frozen=True)
class _Slot:
    address: Pointer

    def get(self) -> Value:
        return self.address.load()

    def set(self, value: Value | int) -> None:
        self.address.store(value)


class Cursor:
    """Where one arm stands. Positions count the block's own sources."""

    SIZE = 12

    def __init__(self, address: Pointer, rounds: bool) -> None:
        """Unless the states round, any pivot gives the same bits. One is then kept for as long as it can be."""
        self._rounds = rounds
        fields = (_Slot(address + number) for number in itertools.count())
        self.start, self.end = next(fields), next(fields)  # of the window
        self.range = next(fields)  # the number of the block's range of sources that has the window
        self.origin = next(fields)  # what makes a position in that range a global one
        # From target to target, an edge of a regular window moves on by 1, or by 0 where the sources' ends hold it.
        self.start_step, self.end_step = next(fields), next(fields)
        self.room = next(fields)  # the next targets for which those steps hold
        self.pivot = next(fields)
        self.added = next(fields)  # the end of the prefix
        self.shortest, self.longest = next(fields), next(fields)  # the lengths of the suffixes at hand
        self.chunks = next(fields)  # that have a checkpoint

    def reset(self) -> None:
        for field in self.start, self.end, self.range, self.added:
            field.set(0)
        self.pivot.set(-1)

    def restart(self, pivot: Value) -> None:
        self.pivot.set(pivot)
        self.added.set(pivot)
        self.shortest.set(0)
        self.longest.set(-1)
        self.chunks.set(0)

    def next_pivot(self) -> Value:
        """The window's end, less its bits below the highest in which the position before the start differs."""
        if not self._rounds:
            pivot, end = self.pivot.get(), self.end.get()
            return ((self.start.get() <= pivot) & (pivot <= end)).select(pivot, end)
        origin = self.origin.get()
        before, end = self.start.get() + origin - 1, self.end.get() + origin
        dropped = (before ^ end).bit_length() - 1
        return (end >> dropped << dropped) - origin

    def suffix_row(self) -> Value:
        return self.pivot.get() - self.start.get() - self.shortest.get()

    def steps_at_this_pivot(self) -> Value:
        """How far a regular window can move with the pivot and the suffixes that it has."""
        origin, pivot = self.origin.get(), self.pivot.get()
        until_a_higher_pivot = pivot + ((pivot + origin) & -(pivot + origin)) - 1 - self.end.get()
        meets_one = (self.end_step.get() > 0) & (pivot + origin > 0) & self._rounds  # No pivot is higher than 0.
        steps = meets_one.select(until_a_higher_pivot, self.room.get())
        return (self.start_step.get() > 0).select(steps.at_most(self.suffix_row()), steps)


class Windows:
    def __init__(self, kernel: Kernel, program: Windowed) -> None:
        self.kernel, self.code, self.program, self.arms = kernel, kernel.code, program, program.window.arms
        self._cursors = self.code.stack(I64, Cursor.SIZE * len(self.arms))
        with self.code.at_entry():
            self.first_target = kernel.table("corner")[program.outputs.index(program.window.target)]

    def _cursor(self, arm: Value | int) -> Cursor:
        return Cursor(self._cursors + arm * Cursor.SIZE, self.program.rounds)

    def unrolled_arms(self) -> list[tuple[Value, Cursor]]:
        return [(self.code.value(n, I64), self._cursor(n)) for n in range(len(self.arms))]

    @contextlib.contextmanager
    def each_arm(self) -> Iterator[tuple[Value, Cursor]]:
        if len(self.arms) == 1:
            yield self.unrolled_arms()[0]
            return
        with self.code.loop(0, len(self.arms)) as arm:
            yield arm, self._cursor(arm)

    def _of_arm(self, site: Site, arm: Value, exprs: Sequence[Expr]) -> Value:
        value = site.value(exprs[0])
        for number, expr in enumerate(exprs[1:], 1):
            value = arm.equals(number).select(site.value(expr), value)
        return value

    def rate(self, site: Site, arm: Value) -> Value | None:
        rates = [own.rate for own in self.arms if own.rate is not None]
        return self._of_arm(site, arm, rates) if rates else None

    def lead(self, site: Site, arm: Value) -> Value:
        return self._of_arm(site, arm, [own.lead for own in self.arms if own.lead is not None])

    def _range(self, cursor: Cursor, position: Value, is_global: bool) -> tuple[Value, Value, Value]:
        """The global start and stop of the first range that ends after `position`, and its origin."""
        table = self.kernel.table("ranges")

        def stop_of(number: Value) -> Value:
            return table[number * 3 + 1] - (0 if is_global else table[number * 3 + 2])

        def is_past() -> Value:
            return (cursor.range.get() > 0) & (stop_of((cursor.range.get() - 1).at_least(0)) > position)

        if not is_global:  # Only irregular windows can move backwards.
            with self.code.loop_while(is_past):
                cursor.range.set(cursor.range.get() - 1)
        with self.code.loop_while(lambda: stop_of(cursor.range.get()) <= position):
            cursor.range.set(cursor.range.get() + 1)
        row = table + cursor.range.get() * 3
        return row[0], row[1], row[2]

    def locate(self, site: Site, position: Value, arm: Value, cursor: Cursor) -> None:
        """Move `cursor` to the arm's window for the target at `position`."""
        for number, own in enumerate(self.arms):
            with self.code.when(arm.equals(number)) if len(self.arms) > 1 else contextlib.nullcontext():
                if own.offsets is None:
                    self._search(site.at(), own, cursor)
                else:
                    self._count(site.at(), own.offsets, position, cursor)

    def _count(self, site: Site, offsets: Sequence[Expr], position: Value, cursor: Cursor) -> None:
        start, end = (position + self.first_target + site.value(offset) for offset in offsets)
        if self.program.window.is_running:
            cursor.end.set((end - self.kernel.table("ranges")[0]).at_most(self.kernel.sizes[self.kernel.last]))
            cursor.room.set(self.kernel.sizes[self.kernel.last] - cursor.end.get())
            cursor.end_step.set(1)
            return
        first, stop, origin = self._range(cursor, start, is_global=True)
        cursor.start.set(start.at_least(first) - origin)
        cursor.end.set(end.at_most(stop) - origin)
        cursor.origin.set(origin)
        cursor.start_step.set((start >= first).to(I64))
        cursor.end_step.set((end < stop).to(I64))
        until_start_changes = (start < first).select(first - start, stop - start - 1)
        cursor.room.set((end < stop).select(until_start_changes.at_most(stop - end), until_start_changes))

    def _search(self, site: Site, arm: Arm, cursor: Cursor) -> None:
        site.prepare([arm.too_early, arm.too_late])
        last = self.kernel.last
        if arm.too_early != FALSE:
            cursor.start.set(self._first(cursor.start.get(), lambda at: ~site.at({last: at}).value(arm.too_early)))
        cursor.end.set(self._first(cursor.end.get(), lambda at: site.at({last: at}).value(arm.too_late)))
        if not self.program.window.is_running:
            # An empty window may start after the last source, where no range of the table would end the search.
            held = cursor.start.get().at_most(self.kernel.sizes[last] - 1)
            cursor.origin.set(self._range(cursor, held, is_global=False)[2])

    def _first(self, guess: Value, holds: Callable[[Value], Value]) -> Value:
        """The first source for which `holds` does, or the end. It is most often at `guess` or just after."""
        code, size = self.code, self.kernel.sizes[self.kernel.last]
        low, high = code.local(0), code.local(size)
        with code.when((guess > 0) & (guess + _NEAR <= size), likely=True):
            refused = sum(((~holds(guess + step)).to(I64) for step in range(-1, _NEAR)), code.value(0, I64))
            low.set((refused > 0).select(guess - 1 + refused, 0))
            high.set((refused <= _NEAR).select(guess - 1 + refused, size))
        with code.loop_while(lambda: low.get() < high.get()):
            middle = (low.get() + high.get()) >> 1
            found = holds(middle)
            low.set(found.select(low.get(), middle + 1))
            high.set(found.select(middle, high.get()))
        return low.get()

    def segments(self, start: Value, stop: Value, widest: Value, most: int) -> tuple[Value, Value]:
        """How many stretches of targets, from `start` on, can be folded side by side, and their length.

        Their windows must not meet an end of the sources, and their pivots must lie alike. Pivots repeat with any power
        of two that is wider than the windows.
        """
        code = self.code
        room, is_cut = code.local(stop - start), code.local(False, BOOL)
        for arm, (_, cursor) in zip(self.arms, self.unrolled_arms(), strict=True):
            assert arm.offsets is not None
            cursor.reset()
            low, high = (start + self.first_target + self.kernel.root.at().value(offset) for offset in arm.offsets)
            first, end, _ = self._range(cursor, low, is_global=True)
            is_before, is_inside = high <= first, (low >= first) & (high <= end)
            until_change = (low < first).select(first - low, end - low)
            room.set(
                room.get().at_most(is_before.select(first - high + 1, is_inside.select(end - high + 1, until_change)))
            )
            is_cut.set(is_cut.get() | ~(is_before | is_inside))
        period = code.value(1, I64) << widest.bit_length()
        # An odd number of periods keeps the lanes from meeting in the same sets of the cache.
        length = (((room.get() // period // most - 1) | 1).at_least(1)) * period
        count = (room.get() // length).at_most(most)
        is_alone = is_cut.get() | (count < 2)
        return is_alone.select(1, count), is_alone.select(room.get(), length)
