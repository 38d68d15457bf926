"""Reading and writing strided arrays in place, a vector at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Protocol

from ..arrays import DType
from ..ir import BOOL, I64, Axis
from .code import Code, Local, Pointer, Value

Allocate = Callable[[DType, Value | int], Pointer]


@dataclass(frozen=True, eq=False)
class Strided:
    address: Pointer
    strides: dict[Axis, Value]  # in bytes
    is_ramp: bool = False  # It has no memory: each element's address is its value.

    def at(self, index: Mapping[Axis, Value], address: Pointer | None = None) -> Pointer:
        """The address at `index`, and at 0 along the axes that it leaves out."""
        address = address or self.address
        for axis, stride in self.strides.items():
            if axis in index:
                address = address.moved(index[axis] * stride)
        return address


class LaneSpread(Protocol):
    """What the lanes of a vector stand for."""

    @property
    def axes(self) -> frozenset[Axis]: ...

    @property
    def width(self) -> int: ...

    def last(self, array: Strided, address: Pointer) -> Pointer:
        """The address of the last lane. A vector may start in a cache line that the one before it has fetched."""

    def offsets(self, array: Strided) -> Value:
        """How far each lane lies from the address at 0 along `axes`."""

    def load(self, array: Strided, address: Pointer) -> Value: ...


def _one_of(
    dense: Value, contiguous: Callable[[], Value], lanes: Callable[[int], Value], dtype: DType, width: int
) -> Value:
    code = dense.code
    result = code.local(0, dtype, width)
    with code.branch(dense) as (then, otherwise):
        with then:
            result.set(contiguous())
        with otherwise:
            result.set(code.vector([lanes(lane) for lane in range(width)]))
    return result.get()


@dataclass(frozen=True)
class Line:
    """Consecutive positions along one axis, from `start`. Those from `stop` on are dead, and are not read."""

    axis: Axis
    start: Value
    stop: Value
    width: int
    whole: bool = False  # known to have no dead lane

    @property
    def axes(self) -> frozenset[Axis]:
        return frozenset({self.axis})

    @property
    def live(self) -> Value:
        return self.start.code.first_lanes(self.stop - self.start, self.width)

    def last(self, array: Strided, address: Pointer) -> Pointer:
        return address.moved((self.start + (self.width - 1)) * array.strides[self.axis])

    def offsets(self, array: Strided) -> Value:
        return (self.start + self.start.code.iota(self.width)) * array.strides[self.axis]

    def load(self, array: Strided, address: Pointer) -> Value:
        stride = array.strides[self.axis]
        return _one_of(
            stride.equals(address.dtype.itemsize),
            lambda: (address + self.start).load(self.width, None if self.whole else self.live),
            lambda lane: address.moved((self.start + lane).at_most(self.stop - 1) * stride).load(),
            address.dtype,
            self.width,
        )

    def store(self, array: Strided, address: Pointer, value: Value) -> None:
        code, stride, count = self.start.code, array.strides[self.axis], self.stop - self.start
        spare = code.stack(I64, self.width).of(address.dtype)
        with code.branch(stride.equals(address.dtype.itemsize) & (count >= self.width)) as (contiguous, scattered):
            with contiguous:
                (address + self.start).store(value, self.width)
            with scattered:
                spare.store(value, self.width)
                with code.loop(0, count.at_most(self.width)) as lane:
                    address.moved((self.start + lane) * stride).store(spare[lane])


@dataclass(frozen=True)
class Places:
    """Any positions along one axis, one for each lane."""

    axis: Axis
    positions: Value

    @property
    def axes(self) -> frozenset[Axis]:
        return frozenset({self.axis})

    @property
    def width(self) -> int:
        return self.positions.width

    def last(self, array: Strided, address: Pointer) -> Pointer:
        return self._of_lane(array, address, self.width - 1)

    def offsets(self, array: Strided) -> Value:
        return self.positions * array.strides[self.axis]

    def _of_lane(self, array: Strided, address: Pointer, lane: int) -> Pointer:
        return address.moved(self.offsets(array).lane(lane))

    def load(self, array: Strided, address: Pointer) -> Value:
        return address.code.vector([self._of_lane(array, address, lane).load() for lane in range(self.width)])

    def store(self, array: Strided, address: Pointer, value: Value) -> None:
        for lane in range(self.width):
            self._of_lane(array, address, lane).store(value.lane(lane))


class TilePositions:
    """A tile's positions along some axes, in C order, as tables of indices and of each array's offsets.

    Entries past `count` repeat the last, so that dead lanes read real data and need no mask.
    """

    def __init__(
        self, code: Code, axes: Sequence[Axis], arrays: Sequence[Strided], capacity: int, width: int, allocate: Allocate
    ) -> None:
        self.code, self.axes, self.width = code, tuple(axes), width
        self.indices = {axis: allocate(I64, capacity) for axis in axes}
        along = [array for array in arrays if not array.strides.keys().isdisjoint(axes)]
        self.offsets = {array: allocate(I64, capacity) for array in along}
        self.dense = {array: allocate(BOOL, capacity) for array in along}
        self._capacity = capacity
        self.spare = allocate(I64, width)
        self.count = code.value(1, I64)
        self.varying = frozenset(axes)  # the axes along which the lanes differ
        self.stores_dead_lanes = False  # They repeat the last lane, so storing them saves a loop and does no harm.

    def fill(
        self, starts: Mapping[Axis, Value], stops: Mapping[Axis, Value], padding: int, step: Value | int = 1
    ) -> None:
        """Make the tables, with at least `padding` dead entries if there is room."""
        code, width = self.code, self.width
        filled = code.local(0)
        with ExitStack() as loops:
            index = {axis: loops.enter_context(code.loop(starts[axis], stops[axis])) for axis in self.axes}
            for axis, table in self.indices.items():
                table[filled.get()] = index[axis] * step
            filled.set(filled.get() + 1)
        self.count = filled.get()
        end = (self.count + padding).rounded_up(width).at_most(self._capacity)
        with code.loop(self.count, end) as dead:
            for table in self.indices.values():
                table[dead] = table[self.count - 1]
        with code.loop(0, end, width) as at:
            index = {axis: (table + at).load(width) for axis, table in self.indices.items()}
            for array, table in self.offsets.items():
                offsets = code.value(0, I64, width)
                for axis in self.axes:
                    offsets = offsets + index[axis] * array.strides[axis] if axis in array.strides else offsets
                (table + at).store(offsets)
                regular = offsets.lane(0) + code.iota(width) * array.address.dtype.itemsize
                self.dense[array][at] = offsets.equals(regular).all()

    def index(self, place: Value) -> dict[Axis, Value]:
        return {axis: table[place] for axis, table in self.indices.items()}

    def vector(self, at: Value) -> Stretch:
        return Stretch(self, at)

    def slab(self, at: Value, lanes: int) -> list[Stretch]:
        """The vectors of the `lanes` entries from `at`, which is a multiple of `lanes`."""
        return [Stretch(self, at + within, (at, within)) for within in range(0, lanes, self.width)]


@dataclass(frozen=True)
class Stretch:
    """One vector of the entries of `TilePositions`, from `at`."""

    box: TilePositions
    at: Value
    in_slab: tuple[Value, int] | None = None

    def slab_and_lane(self, slab: int) -> tuple[Value, Value | int]:
        return self.in_slab or (self.at & -slab, self.at & (slab - 1))

    @property
    def axes(self) -> frozenset[Axis]:
        return self.box.varying

    @property
    def width(self) -> int:
        return self.box.width

    def last(self, array: Strided, address: Pointer) -> Pointer:
        return address.moved(self.box.offsets[array][self.at + (self.width - 1)])

    def offsets(self, array: Strided) -> Value:
        return (self.box.offsets[array] + self.at).load(self.width)

    def load(self, array: Strided, address: Pointer) -> Value:
        if array not in self.box.offsets:
            return address.load().spread(self.width)
        offsets = self.box.offsets[array] + self.at
        if self.width == 1:
            return address.moved(offsets[0]).load()
        return _one_of(
            self.box.dense[array][self.at],
            lambda: address.moved(offsets[0]).load(self.width),
            lambda lane: address.moved(offsets[lane]).load(),
            address.dtype,
            self.width,
        )

    def store(self, array: Strided, address: Pointer, value: Value) -> None:
        box, code = self.box, self.box.code
        if array not in box.offsets:
            address.store(value.lane(0))
            return
        offsets, spare = box.offsets[array] + self.at, box.spare.of(address.dtype)
        with code.branch(box.dense[array][self.at]) as (contiguous, scattered):
            with contiguous:
                address.moved(offsets[0]).store(value, self.width)
            with scattered:
                if box.stores_dead_lanes:
                    for number in range(self.width):
                        address.moved(offsets[number]).store(value.lane(number))
                else:
                    spare.store(value, self.width)
                    with code.loop(0, (box.count - self.at).at_most(self.width)) as lane:
                        address.moved(offsets[lane]).store(spare[lane])


class ReadAhead:
    """Addresses that will be read soon. They are prefetched one by one amid arithmetic, so nothing waits."""

    _CAPACITY = 4096

    def __init__(self, code: Code, allocate: Allocate) -> None:
        self.code, self.addresses = code, allocate(I64, self._CAPACITY)
        self.noted, self.fetched = (
            Local(code.value(0, I64), from_entry=True),
            Local(code.value(0, I64), from_entry=True),
        )

    def restart(self) -> None:
        self.noted.set(0)
        self.fetched.set(0)

    def note(self, address: Pointer) -> None:
        self.addresses[self.noted.get() & (self._CAPACITY - 1)] = address.as_number()
        self.noted.set(self.noted.get() + 1)

    def take(self, count: Value) -> Pointer:
        """The next `count` addresses. Past the last they are old ones, which does no harm."""
        first = self.fetched.get().at_most(self.noted.get()).at_most(self._CAPACITY - count)
        self.fetched.set(first + count)
        return self.addresses + first
