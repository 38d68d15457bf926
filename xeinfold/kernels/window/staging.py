"""Reading and writing a few steps of a sweep at once, for lanes that lie far apart in memory.

Each lane's steps are neighbours in memory. So a vector is loaded for each lane, and the square that those make is
transposed, which costs far less than loading each value alone.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...ir import BOOL, Axis
from ...tuning import STAGED_STEPS
from ..code import I8, Pointer, Value
from ..strided import Allocate, Stretch, Strided, TilePositions

_BYTES_AHEAD, _STEPS_AHEAD = 512, 64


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


class Staging:
    """Buffers for `arrays`, which move along `axis`. A buffer has a vector for each step."""

    def __init__(self, lanes: TilePositions, arrays: Sequence[Strided], axis: Axis, allocate: Allocate) -> None:
        self.lanes, self.axis, self.code, self.width = lanes, axis, lanes.code, lanes.width
        staged = [array for array in arrays if axis in array.strides and array in lanes.offsets and self.width > 1]
        self.buffers = {array: allocate(array.address.dtype, STAGED_STEPS * self.width) for array in staged}

    def slots(self, step: Value) -> dict[Strided, Pointer]:
        return {array: buffer + step * self.width for array, buffer in self.buffers.items()}

    def read(self, index: Mapping[Axis, Value], count: Value) -> None:
        """Fill the buffers with `count` steps from `index` on."""
        for array in self.buffers:
            self._copy(array, array.at(index), count, reads=True)

    def write(self, index: Mapping[Axis, Value], count: Value) -> None:
        for array in self.buffers:
            self._copy(array, array.at(index), count, reads=False)

    def _copy(self, array: Strided, address: Pointer, count: Value, reads: bool) -> None:
        code, width, stride, buffer = self.code, self.width, array.strides[self.axis], self.buffers[array]
        with code.branch(stride.equals(address.dtype.itemsize), likely=True) as (contiguous, strided):
            with contiguous:
                dtype = I8 if address.dtype == BOOL else address.dtype
                rows = [address.of(dtype).moved(self.lanes.offsets[array][lane]) for lane in range(width)]
                with code.loop(0, count, width) as first:
                    live, square = code.first_lanes(count - first, width), buffer.of(dtype) + first * width
                    for row in rows:  # The CPU's own prefetching does not keep up with so many streams.
                        (row + first).moved(_BYTES_AHEAD).prefetch()
                    if reads:
                        for step, vector in enumerate(_transposed([(row + first).load(width, live) for row in rows])):
                            (square + step * width).store(vector)
                    else:
                        vectors = _transposed([(square + step * width).load(width) for step in range(width)])
                        for row, vector in zip(rows, vectors, strict=True):
                            (row + first).store(vector, live=live)
            with strided, code.loop(0, count) as at:
                lanes, slot = self.lanes.vector(code.value(0, at.dtype)), buffer + at * width
                # Each step fetches for one lane, since a line of the cache holds several steps.
                address.moved(self.lanes.offsets[array][at & (width - 1)] + (at + _STEPS_AHEAD) * stride).prefetch()
                if reads:
                    slot.store(lanes.load(array, address.moved(at * stride)))
                else:
                    lanes.store(array, address.moved(at * stride), slot.load(width))
