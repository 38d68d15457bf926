"""Reading and writing a few steps of a sweep at once, for lanes that lie far apart in memory.

Each lane's steps are neighbours in memory. So a vector is loaded for each lane, and the square that those make is
transposed, which costs far less than loading each value alone.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...ir import BOOL, I64, Axis
from ...tuning import HELD_STEPS
from ..code import I8, Code, Local, Pointer, Value
from ..strided import Allocate, Line, Stretch, Strided, TilePositions

_BYTES_AHEAD, _STEPS_AHEAD = 512, 64
_STEPS_IN_A_LINE = 4  # of the cache, roughly, where a few columns alternate


def _transposed(rows: Sequence[Value]) -> Sequence[Value]:
    """Interleaving the two halves rotates the bits of each element's number by one."""
    width, code = len(rows), rows[0].code
    half = width // 2
    for _ in range(half.bit_length()):
        rows = [
            code.shuffle(a, b, [first + lane // 2 + lane % 2 * width for lane in range(width)])
            for a, b in zip(rows[:half], rows[half:], strict=True)
            for first in (0, half)
        ]
    return rows


@dataclass(frozen=True)
class StagedStretch(Stretch):
    """A vector whose values, for some arrays, are in a buffer."""

    slots: Mapping[Strided, Pointer] = field(default_factory=dict)

    def load(self, array: Strided, address: Pointer) -> Value:
        return self.slots[array].load(self.width) if array in self.slots else super().load(array, address)

    def store(self, array: Strided, address: Pointer, value: Value) -> None:
        if array in self.slots:
            self.slots[array].store(value, self.width)
        else:
            super().store(array, address, value)


@dataclass(frozen=True)
class LongLine(Line):
    """A line that seldom has dead lanes, so that it pays to have code for strided arrays without any."""

    def _is_whole_and_strided(self, array: Strided) -> Value:
        return (self.stop - self.start >= self.width) & array.strides[self.axis].differs(array.address.dtype.itemsize)

    def _places(self, array: Strided, address: Pointer) -> list[Pointer]:
        return [address.moved((self.start + lane) * array.strides[self.axis]) for lane in range(self.width)]

    def load(self, array: Strided, address: Pointer) -> Value:
        code = self.start.code
        result = code.local(0, address.dtype, self.width)
        with code.branch(self._is_whole_and_strided(array)) as (then, otherwise):
            with then:
                result.set(code.vector([place.load() for place in self._places(array, address)]))
            with otherwise:
                result.set(super().load(array, address))
        return result.get()

    def store(self, array: Strided, address: Pointer, value: Value) -> None:
        with self.start.code.branch(self._is_whole_and_strided(array)) as (then, otherwise):
            with then:
                for lane, place in enumerate(self._places(array, address)):
                    place.store(value.lane(lane))
                    place.moved(_STEPS_AHEAD * array.strides[self.axis]).prefetch()
            with otherwise:
                super().store(array, address, value)


class Staging:
    """Buffers for `arrays`, which move along `axis`. A buffer has a vector for each position that it holds."""

    def __init__(self, lanes: TilePositions, arrays: Sequence[Strided], axis: Axis, allocate: Allocate) -> None:
        self.lanes, self.axis, self.code, self.width = lanes, axis, lanes.code, lanes.width
        staged = [array for array in arrays if axis in array.strides and array in lanes.offsets and self.width > 1]
        self.buffers = {array: allocate(array.address.dtype, HELD_STEPS * self.width) for array in staged}
        self._first, self._end = (Local(self.code.value(0, I64), from_entry=True) for _ in range(2))

    def restart(self, position: Value) -> None:
        """Hold nothing."""
        self._first.set(position)
        self._end.set(position)

    def slots(self, position: Value) -> dict[Strided, Pointer]:
        return {array: buffer + (position - self._first.get()) * self.width for array, buffer in self.buffers.items()}

    def fetch_ahead(self, index: Mapping[Axis, Value], position: Value) -> None:
        """Fetch a later stretch amid arithmetic, for one lane at each position. The CPU cannot follow so many."""
        for array in self.buffers:
            lane = self.lanes.offsets[array][position & (self.width - 1)]
            array.at({**index, self.axis: position + HELD_STEPS}).moved(lane).prefetch(2)

    def lacks(self, first: Value, end: Value) -> Value:
        return (first < end) & ((first < self._first.get()) | (end > self._end.get()))

    def read(self, index: Mapping[Axis, Value], first: Value, end: Value) -> None:
        self._first.set(first)
        self._end.set(end)
        for array in self.buffers:
            self._copy(array, array.at({**index, self.axis: first}), end - first, reads=True)

    def write(self, index: Mapping[Axis, Value], end: Value) -> None:
        """Write out the positions before `end`, and go on from there."""
        first = self._first.get()
        for array in self.buffers:
            self._copy(array, array.at({**index, self.axis: first}), end - first, reads=False)
        self.restart(end)

    def make_room(self, index: Mapping[Axis, Value], first: Value, end: Value) -> None:
        """For results from `first` to `end`, which follow those that are held."""
        with self.code.when(end - self._first.get() > HELD_STEPS, likely=False):
            self.write(index, first)

    def _copy(self, array: Strided, address: Pointer, count: Value, reads: bool) -> None:
        dtype = I8 if address.dtype == BOOL else address.dtype
        buffer, offsets = self.buffers[array].of(dtype), self.lanes.offsets[array]
        arguments = address.of(dtype), array.strides[self.axis], offsets, self.lanes.count, buffer, count
        self.code.outlined(("stage", dtype, self.width, reads), functools.partial(_copy, self.width, reads), *arguments)


def _copy(
    width: int,
    reads: bool,
    code: Code,
    address: Pointer,
    stride: Value,
    offsets: Pointer,
    lanes: Value,
    buffer: Pointer,
    count: Value,
) -> None:
    """Copy `count` steps of each lane, to the buffer or from it."""
    rows = [address.moved(offsets[lane]) for lane in range(width)]
    in_a_row = offsets[0] + code.iota(width).at_most(lanes - 1) * address.dtype.itemsize
    is_row = offsets.load(width).equals(in_a_row).all()
    with code.branch(stride.equals(address.dtype.itemsize)) as (contiguous, strided):
        with contiguous:

            def copy_square(first: Value, live: Value | None) -> None:
                slots = [buffer + (first + n) * width for n in range(width)]
                for row in rows:
                    (row + first).moved(_BYTES_AHEAD).prefetch()
                if reads:
                    vectors = _transposed([(row + first).load(width, live) for row in rows])
                    for slot, vector in zip(slots, vectors, strict=True):
                        slot.store(vector)
                else:
                    for row, vector in zip(rows, _transposed([slot.load(width) for slot in slots]), strict=True):
                        (row + first).store(vector, live=live)

            whole = count & -width
            with code.loop(0, whole, width) as first:
                copy_square(first, None)
            with code.when(whole < count):
                copy_square(whole, code.first_lanes(count - whole, width))
        with strided, code.branch(is_row) as (together, apart):
            with together:
                live, last = code.first_lanes(lanes, width), rows[-1]
                with code.loop(0, count) as step:
                    place, slot = rows[0].moved(step * stride), buffer + step * width
                    place.moved(_STEPS_AHEAD * stride).prefetch()
                    if reads:  # Dead lanes repeat the last.
                        slot.store(live.select(place.load(width, live), last.moved(step * stride).load()))
                    else:
                        place.store(slot.load(width), live=live)
            with apart, code.loop(0, count, _STEPS_IN_A_LINE) as first:
                for row in rows:
                    row.moved((first + _STEPS_AHEAD) * stride).prefetch()
                with code.loop(first, (first + _STEPS_IN_A_LINE).at_most(count)) as step:
                    places, slot = [row.moved(step * stride) for row in rows], buffer + step * width
                    for lane, place in enumerate(places):
                        to, of = (slot + lane, place) if reads else (place, slot + lane)
                        to.store(of.load())
