"""The sources of a block in k-d order, and the boxes around them.

A source's number is its place in C order within the block, and its slot is its place in the tree's order. A leaf is
`TREE_LEAF` slots. Each leaf has a box, and so has each group of `TREE_FAN` boxes, level by level up to one group.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from ...catalog.bounds import anything
from ...ir import BOOL, F64, I64, Axis, Expr
from ...optimize.distances import Coordinate
from ...tiling.strategies.nearest import Nearest
from ...tuning import TREE_FAN, TREE_LEAF
from ..code import Pointer, Value
from ..expressions import Site
from ..monoids import LAST
from ..skeleton import Kernel
from .ordering import in_kd_order

MOST_LEVELS = 16


def across_lanes(vector: Value, merge: Callable[[Value, Value], Value]) -> Value:
    """All lanes merged into one, which every lane then holds."""
    for bit in range(vector.width.bit_length() - 1):
        vector = merge(vector, vector.code.shuffle(vector, vector, [lane ^ 1 << bit for lane in range(vector.width)]))
    return vector


@contextlib.contextmanager
def each_position(site: Site, axes: Sequence[Axis]) -> Iterator[Site]:
    with contextlib.ExitStack() as loops:
        code, sizes = site.inputs.code, site.inputs.sizes
        yield site.at({axis: loops.enter_context(code.loop(0, sizes[axis])) for axis in axes})


class FeatureTable:
    """Rows of `width` values, one row for each of `count` places and each feature."""

    def __init__(self, kernel: Kernel, like: Expr, features: Sequence[Axis], count: Value, width: int) -> None:
        self.features, self.width = features, width
        self._address = kernel.allocate(like.dtype, count, kernel.volume(features, kernel.sizes), width)

    def row(self, place: Value, site: Site) -> Pointer:
        for axis in self.features:
            place = place * site.inputs.sizes[axis] + site.index[axis]
        return self._address + place * self.width

    def load(self, place: Value, site: Site) -> Value:
        return self.row(place, site).load(self.width)


class Boxes:
    """The boxes around the slots that have a source. `numbers` holds LAST for the others."""

    def __init__(self, kernel: Kernel, program: Nearest, slots: Value) -> None:
        with kernel.code.at_entry():
            groups = slots // (TREE_LEAF * (TREE_FAN - 1)) + MOST_LEVELS
        self.numbers = kernel.allocate(I64, slots)
        self.firsts = kernel.allocate(I64, groups, TREE_FAN)  # the least number in each box, which settles ties
        self.lows, self.highs = (
            {
                c: FeatureTable(kernel, c.source, program.features_of(c.offset), groups, TREE_FAN)
                for c in program.coordinates
            }
            for _ in range(2)
        )


class SourceTree:
    def __init__(self, kernel: Kernel, program: Nearest) -> None:
        self.code, self.program, self.sizes = kernel.code, program, kernel.sizes
        self.slots = kernel.volume(program.sources, kernel.sizes, step=TREE_LEAF * TREE_FAN)
        volumes = [kernel.volume(program.features_of(c.offset), kernel.sizes) for c in program.coordinates]
        with self.code.at_entry():
            self._dimensions, leaves = sum(volumes[1:], volumes[0]), self.slots // TREE_LEAF
        self.parts = {
            part: FeatureTable(kernel, part, program.features_of(part), leaves, TREE_LEAF)
            for part in program.source_parts
        }
        self.boxes = Boxes(kernel, program, self.slots)
        self._points = kernel.allocate(F64, self.slots, self._dimensions)
        # These stay in memory, since the tree outlasts a call of the kernel.
        self._leaf_count, self.top_level = kernel.allocate(I64, 1), kernel.allocate(I64, 1)
        self.first_groups = kernel.allocate(I64, MOST_LEVELS)  # of each level

    def index_of(self, number: Value, axes: Sequence[Axis] = ()) -> dict[Axis, Value]:
        """Of a place in C order over `axes`, which by default are the sources."""
        first, *others = axes or self.program.sources
        index = {}
        for axis in reversed(others):
            size = self.sizes[axis].at_least(1)  # A task that only merges states has no sources.
            index[axis], number = number % size, number // size
        return index | {first: number}

    def has_place(self, site: Site, side: Callable[[Coordinate], Expr]) -> Value:
        """False for a source or a target whose coordinates make all its keys NaN."""
        placed = self.code.value(True, BOOL)
        for coordinate in self.program.coordinates:
            known = self.code.local(not coordinate.optional, BOOL)
            with each_position(site, self.program.features_of(coordinate.offset)) as feature:
                is_known = ~feature.value(side(coordinate)).is_nan()
                known.set(known.get() | is_known if coordinate.optional else known.get() & is_known)
            placed = placed & known.get()
        return placed

    def build(self, site: Site, takes_part: Callable[[Site], Value]) -> None:
        code, program, numbers = self.code, self.program, self.boxes.numbers
        number, count, filled = code.local(0), code.local(0), code.local(0)
        with each_position(site, program.sources) as source:
            for coordinate in program.coordinates:
                with each_position(source, program.features_of(coordinate.offset)) as feature:
                    weighted = feature.value(coordinate.source).to(F64) * feature.value(coordinate.weight)
                    self._points[filled.get()] = weighted
                    filled.set(filled.get() + 1)
            numbers[count.get()] = number.get()
            count.set(count.get() + (self.has_place(source, lambda c: c.source) & takes_part(source)).to(I64))
            number.set(number.get() + 1)
        code.outlined("k-d order", in_kd_order, numbers, count.get(), self._points, self._dimensions)
        with code.loop(0, count.get()) as slot:
            source = site.at(self.index_of(numbers[slot]))
            for part, table in self.parts.items():
                with each_position(source, table.features) as feature:
                    table.row(slot // TREE_LEAF, feature)[slot % TREE_LEAF] = feature.value(part)
        self._leaf_count[0] = count.get().rounded_up(TREE_LEAF) // TREE_LEAF
        with code.loop(count.get(), self._leaf_count[0] * TREE_LEAF) as slot:
            numbers[slot] = LAST
        self._fit(site, self.boxes)

    def narrow(self, site: Site, boxes: Boxes, conditions: Sequence[Expr]) -> None:
        """Fit `boxes` around those of the tree's sources that meet `conditions`."""
        code = self.code
        with code.loop(0, self._leaf_count[0] * TREE_LEAF) as slot:
            boxes.numbers[slot] = number = self.boxes.numbers[slot]
            with code.when(number.differs(LAST)):
                boxes.numbers[slot] = site.at(self.index_of(number)).holds(conditions).select(number, LAST)
        self._fit(site, boxes)

    def _fit(self, site: Site, boxes: Boxes) -> None:
        code = self.code

        def of_leaf(leaf: Value, coordinate: Coordinate, feature: Site) -> tuple[Value, Value]:
            x = self.parts[coordinate.source].load(leaf, feature)
            low, high, _ = anything(x.dtype)  # A feature that is skipped is near to every target.
            return x.is_nan().select(low.item(), x), x.is_nan().select(high.item(), x)

        def of_group(group: Value, coordinate: Coordinate, feature: Site) -> tuple[Value, Value]:
            return boxes.lows[coordinate].load(group, feature), boxes.highs[coordinate].load(group, feature)

        def enclose(box: Value, inside: Value, numbers: Value, ends: Callable[..., tuple[Value, Value]]) -> None:
            boxes.firsts[box] = across_lanes(numbers, Value.at_most).lane(0)
            for coordinate, lows in boxes.lows.items():
                least, greatest, _ = anything(coordinate.source.dtype)
                with each_position(site, lows.features) as feature:
                    low, high = ends(inside, coordinate, feature)
                    low = across_lanes(numbers.equals(LAST).select(greatest.item(), low), Value.at_most)
                    high = across_lanes(numbers.equals(LAST).select(least.item(), high), Value.at_least)
                    lows.row(box // TREE_FAN, feature)[box % TREE_FAN] = low.lane(0)
                    boxes.highs[coordinate].row(box // TREE_FAN, feature)[box % TREE_FAN] = high.lane(0)

        def close_level(first: Value, count: Value) -> Value:
            """Fill the last group with empty boxes, and return the number of groups."""
            padded = count.at_least(1).rounded_up(TREE_FAN)
            with code.loop(count, padded) as box:
                boxes.firsts[first * TREE_FAN + box] = LAST
            return padded // TREE_FAN

        with code.loop(0, self._leaf_count[0]) as leaf:
            enclose(leaf, leaf, (boxes.numbers + leaf * TREE_LEAF).load(TREE_LEAF), of_leaf)
        level, groups = code.local(0), code.local(close_level(code.value(0, I64), self._leaf_count[0]))
        self.first_groups[0] = 0
        with code.loop_while(lambda: groups.get() > 1):
            below = self.first_groups[level.get()]
            level.set(level.get() + 1)
            self.first_groups[level.get()] = first = below + groups.get()
            with code.loop(0, groups.get()) as box:
                numbers = (boxes.firsts + (below + box) * TREE_FAN).load(TREE_FAN)
                enclose(first * TREE_FAN + box, below + box, numbers, of_group)
            groups.set(close_level(first, groups.get()))
        self.top_level[0] = level.get()
