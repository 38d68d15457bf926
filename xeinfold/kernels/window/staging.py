"""Reading and writing a few steps of a sweep at once, for lanes that lie far apart in memory.

Each lane's steps are neighbours in memory. So a vector is loaded for each lane, and the square that those make is
transposed, which costs far less than loading each value alone.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ...ir import BOOL, I64, Axis
from ...tuning import HELD_STEPS
from ..code import I8, Code, Local, Pointer, Value
from ..strided import Allocate, Line, Stretch, Strided, TilePositions

_BYTES_AHEAD, _STEPS_AHEAD = 512, 64
_PIECE_BYTES = 16
_STEPS_IN_A_LINE = 4  # of the cache, roughly, where a few columns alternate


def transposed(rows: Sequence[Pointer], length: int) -> Iterator[Value]:
    """For each of the first `length` places of the `rows`, a vector of what they have there.

    Shuffles are cheap only within 16 bytes of a vector. So the loads put each such piece where it is needed.
    """
    width, code = len(rows), rows[0].code
    size = min(length, _PIECE_BYTES // rows[0].dtype.itemsize)
    half, places = size // 2, [divmod(lane, size) for lane in range(width)]
    for first in range(0, length, size):
        vectors = [_joined([(row + first).load(size) for row in rows[n::size]]) for n in range(size)]
        for _ in range(half.bit_length()):  # Interleaving the halves rotates the bits of each element's number by one.
            vectors = [
                code.shuffle(a, b, [piece * size + start + lane // 2 + lane % 2 * width for piece, lane in places])
                for a, b in zip(vectors[:half], vectors[half:], strict=True)
                for start in (0, half)
            ]
        yield from vectors


def _joined(pieces: Sequence[Value]) -> Value:
    if len(pieces) == 1:
        return pieces[0]
    a, b = _joined(pieces[: len(pieces) // 2]), _joined(pieces[len(pieces) // 2 :])
    return a.code.shuffle(a, b, range(2 * a.width))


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
    """A line that seldom has dead lanes, so that those can take a slow loop and the others need no mask."""

    def offsets(self, array: Strided) -> Value:
        stride = array.strides[self.axis]
        return self.start * stride + self.start.code.iota(self.width) * stride

    def _places(self, array: Strided, address: Pointer) -> list[Pointer]:
        stride = array.strides[self.axis]
        return [address.moved(self.start * stride).moved(stride * lane) for lane in range(self.width)]

    def load(self, array: Strided, address: Pointer) -> Value:
        code, stride = self.start.code, array.strides[self.axis]
        result, spare = code.local(0, address.dtype, self.width), code.stack(I64, self.width).of(address.dtype)
        with code.branch(self.stop - self.start >= self.width, likely=True) as (whole, cut):
            with whole, code.branch(stride.equals(address.dtype.itemsize)) as (contiguous, strided):
                with contiguous:
                    result.set((address + self.start).load(self.width))
                with strided:
                    result.set(code.vector([place.load() for place in self._places(array, address)]))
            with cut:
                with code.loop(0, self.width) as lane:
                    spare[lane] = address.moved((self.start + lane).at_most(self.stop - 1) * stride).load()
                result.set(spare.load(self.width))
        return result.get()

    def store(self, array: Strided, address: Pointer, value: Value) -> None:
        is_strided = array.strides[self.axis].differs(address.dtype.itemsize)
        with self.start.code.branch((self.stop - self.start >= self.width) & is_strided) as (then, otherwise):
            with then:
                for lane, place in enumerate(self._places(array, address)):
                    place.store(value.lane(lane))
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
    squares = stride.equals(address.dtype.itemsize).select(count & -width, 0)
    with code.loop(0, squares, width) as first:
        places, slots = [row + first for row in rows], [buffer + (first + n) * width for n in range(width)]
        for place in places:
            place.moved(_BYTES_AHEAD).prefetch()
        for to, vector in zip(slots if reads else places, transposed(places if reads else slots, width), strict=True):
            to.store(vector)
    with code.branch(is_row) as (together, apart):
        with together:
            live, last = code.first_lanes(lanes, width), rows[-1]
            # Masked stores are slow on some CPUs. Where steps lie end to end, later ones overwrite the dead lanes.
            unmasked = stride.equals(lanes * address.dtype.itemsize).select(
                count - code.value(width - 1, I64) // lanes, 0
            )
            with code.loop(squares, count) as step:
                place, slot = rows[0].moved(step * stride), buffer + step * width
                place.moved(_STEPS_AHEAD * stride).prefetch()
                if reads:  # Dead lanes repeat the last.
                    slot.store(live.select(place.load(width, live), last.moved(step * stride).load()))
                else:
                    with code.branch(step < unmasked) as (whole, masked):
                        with whole:
                            place.store(slot.load(width))
                        with masked:
                            place.store(slot.load(width), live=live)
        with apart, code.loop(squares, count, _STEPS_IN_A_LINE) as first:
            for row in rows:
                row.moved((first + _STEPS_AHEAD) * stride).prefetch()
            with code.loop(first, (first + _STEPS_IN_A_LINE).at_most(count)) as step:
                places, slot = [row.moved(step * stride) for row in rows], buffer + step * width
                for lane, place in enumerate(places):
                    to, of = (slot + lane, place) if reads else (place, slot + lane)
                    to.store(of.load())
