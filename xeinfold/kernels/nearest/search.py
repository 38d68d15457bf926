"""One target's search: down into the nearest box first, and past each box that cannot beat the worst of the best k.

Keys are compared as the int64 that the monoid sorts them by, and then by the source's number.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ... import ir
from ...ir import BOOL, I64, Axis, Expr
from ...optimize.distances import Coordinate, Inexact
from ...tuning import TREE_FAN, TREE_LEAF
from .. import functions, trigonometry
from ..code import Pointer, Value
from ..expressions import Site
from ..monoids import LAST
from ..skeleton import Kernel
from ..strided import Strided
from .tree import MOST_LEVELS, Boxes, SourceTree, across_lanes, each_position

_ROW = 8  # of the best so far, in one vector
_MARGIN = 256  # in units of the last place, for a function that is not exactly monotonic


@dataclass(frozen=True)
class _InTreeOrder:
    """Lanes across slots or boxes. All that they read of the sources is stored in the tree."""

    axes: frozenset[Axis]
    width: int

    def last(self, array: Strided, address: Pointer) -> Pointer:
        raise NotImplementedError

    def offsets(self, array: Strided) -> Value:
        raise NotImplementedError

    def load(self, array: Strided, address: Pointer) -> Value:
        raise NotImplementedError


def _precedes(key: Value, number: Value, other_key: Value, other_number: Value) -> Value:
    return (key < other_key) | (key.equals(other_key) & (number < other_number))


def _first_lane(chosen: Value) -> Value:
    bits = chosen.packed()
    return bits.code.intrinsic("ctpop", (bits & -bits) - 1)


def _least_offset(coordinate: Coordinate, low: Value, high: Value, site: Site) -> Value:
    """The offset that is nearest to 0, or its negative, among the sources from `low` to `high`."""
    offset, target = coordinate.offset, site.value(coordinate.target)
    least, greatest = target - high, target - low
    is_exact = site.inputs.code.value(True, BOOL)
    if target.dtype.kind == "i":  # A difference that wraps around has the wrong sign.
        is_exact = (least < 0).equals(target < high) & (greatest < 0).equals(target < low)
    if offset.op != "wrap":
        return is_exact.select(least.at_least(0) + greatest.at_most(0), 0)
    if (offset.args[0].args[0] if offset.args[0].op == "cast" else offset.args[0]).args[0] != coordinate.target:
        least, greatest = low - target, high - target
    period, ends = site.value(offset.args[1]), [least.to(offset.dtype), greatest.to(offset.dtype)]
    turns = [period.code.intrinsic("floor", end / period + 0.5) for end in ends]
    least, greatest = (end - period * turn for end, turn in zip(ends, turns, strict=True))
    # A box that crosses the far side of the circle has two pieces, from `least` up and from `greatest` down.
    crossing = (turns[1] - turns[0]).equals(1).select(least.at_most(-greatest).at_least(0), 0)
    return is_exact.select(turns[0].equals(turns[1]).select(least.at_least(0) + greatest.at_most(0), crossing), 0)


class TreeSearch:
    """After `run`, `keys` and `numbers` hold the best k in order, and then LAST where there are fewer."""

    def __init__(self, kernel: Kernel, tree: SourceTree, sortable: Callable[[Value], Value]) -> None:
        self.code, self.tree, self.program, self._sortable = kernel.code, tree, tree.program, sortable
        self._length = -(-self.program.k // _ROW) * _ROW
        # Before the best there is one more vector, of entries that nothing can displace.
        self.keys, self.numbers = (kernel.allocate(I64, self._length + _ROW) + _ROW for _ in range(2))
        # For each level: the group that the search is in, and the key and first number of each box that it has left.
        self._groups = kernel.allocate(I64, MOST_LEVELS)
        self._bounds, self._firsts = (kernel.allocate(I64, MOST_LEVELS, TREE_FAN) for _ in range(2))

    def clear(self) -> None:
        for table in self.keys, self.numbers:
            (table + -_ROW).store(-LAST - 1, _ROW)
            with self.code.loop(0, self._length, _ROW) as at:
                (table + at).store(LAST, _ROW)

    def _contends(self, keys: Value, numbers: Value) -> Value:
        return _precedes(keys, numbers, self.keys[self.program.k - 1], self.numbers[self.program.k - 1])

    def run(self, target: Site, boxes: Boxes) -> None:
        code, top = self.code, self.tree.top_level[0] + 1
        target = target.at()
        target.prepare([self.program.key, *self.program.on_pairs])

        def remember(level: Value, group: Value | int, bounds: Value, firsts: Value) -> None:
            self._groups[level] = group
            (self._bounds + level * TREE_FAN).store(firsts.equals(LAST).select(LAST, bounds))
            (self._firsts + level * TREE_FAN).store(firsts)

        lanes, level = code.iota(TREE_FAN), code.local(top)
        remember(top, 0, code.value(0, I64), lanes.equals(0).select(0, LAST, I64))  # one box around everything
        with code.loop_while(lambda: level.get() <= top):
            here = level.get()
            bounds, firsts = ((table + here * TREE_FAN).load(TREE_FAN) for table in (self._bounds, self._firsts))
            contends = self._contends(bounds, firsts)
            level.set(here + 1)
            with code.when(contends.any()):
                lane = _first_lane(contends & bounds.equals(across_lanes(contends.select(bounds, LAST), Value.at_most)))
                box = self._groups[here] * TREE_FAN + lane
                remember(here, self._groups[here], bounds, lanes.equals(lane).select(LAST, firsts))
                level.set((here - 1).at_least(0))
                with code.branch(here.equals(0)) as (at_leaf, above):
                    with at_leaf:
                        self._scan(target, boxes, box)
                    with above:
                        group = self.tree.first_groups[here - 1] + box
                        nearest = self._nearest_points(target, boxes, group)
                        key = nearest.value(self.program.key)
                        best = key.is_nan().select(-LAST - 1, self._sortable(key))
                        remember(here - 1, box, best, self._firsts_within(nearest, boxes, group))

    def _nearest_points(self, target: Site, boxes: Boxes, group: Value) -> Site:
        """A site with a lane for each box of a group, where the key is one that none of its sources can beat."""
        code, program, placed = self.code, self.program, self.program.measured + self.program.limited

        def offset(coordinate: Coordinate, site: Site) -> Value:
            low, high = (ends[coordinate].load(group, site) for ends in (boxes.lows, boxes.highs))
            return _least_offset(coordinate, low, high, site)

        def is_point(node: Expr, site: Site) -> Value:
            """A box that is one point gets that point's own key, so that ties among duplicates can be settled."""
            so_far = code.local(True, BOOL, TREE_FAN)
            for c in (c for c in placed if c.offset in ir.walk(node)):
                with each_position(site, [a for a in boxes.lows[c].features if a not in site.index]) as feature:
                    low, high = (ends[c].load(group, feature) for ends in (boxes.lows, boxes.highs))
                    so_far.set(so_far.get() & low.equals(high))
            return so_far.get()

        def arc(node: Expr, site: Site) -> Value:
            near, is_exact = site.value(node.args[0]), is_point(node, site)
            near = is_exact.select(near, near * (1 - _MARGIN * float(np.finfo(node.dtype).eps)))
            at_point = site.storing({c.source: functools.partial(boxes.lows[c].load, group) for c in placed})
            return trigonometry.arc(near, lambda: is_exact.select(at_point.value(node.args[1]), 1 - near))

        def loosened(inexact: Inexact, site: Site) -> Value:
            x, info = functions.emit(inexact.node, site), np.finfo(inexact.node.dtype)
            margin = abs(x).at_most(float(info.max)) * (_MARGIN * float(info.eps)) + float(info.tiny)
            loose = x - margin if inexact.rises else x + margin
            # None of these functions changes its sign by rounding, and what reads it may need that sign.
            return is_point(inexact.node, site).select(x, ((x >= 0) & (loose < 0)).select(0, loose))

        stored: dict[Expr, Callable[[Site], Value]] = {node: functools.partial(arc, node) for node in self._arcs}
        stored |= {inexact.node: functools.partial(loosened, inexact) for inexact in program.inexact}
        stored |= {c.offset: functools.partial(offset, c) for c in placed}
        return target.at(spread=_InTreeOrder(frozenset(program.sources), TREE_FAN)).storing(stored)

    def _firsts_within(self, nearest: Site, boxes: Boxes, group: Value) -> Value:
        """For each box of a group, its least number, or LAST if none of its sources can meet the mask."""
        firsts = (boxes.firsts + group * TREE_FAN).load(TREE_FAN)
        for coordinate in self.program.matched:
            low, high = (ends[coordinate].load(group, nearest) for ends in (boxes.lows, boxes.highs))
            wanted = nearest.value(coordinate.target)
            firsts = ((low <= wanted) & (wanted <= high)).select(firsts, LAST)
        for test in self.program.too_far:
            firsts = nearest.value(test).select(LAST, firsts)
        return firsts

    @functools.cached_property
    def _arcs(self) -> list[Expr]:
        offsets = {coordinate.offset for coordinate in self.program.coordinates}
        nodes = ir.walk(self.program.key, *self.program.too_far, stop=offsets.__contains__)
        return [node for node in nodes if node.op == "arc" and not node.axes.isdisjoint(self.program.sources)]

    def _scan(self, target: Site, boxes: Boxes, leaf: Value) -> None:
        code, program = self.code, self.program
        stored = {part: functools.partial(table.load, leaf) for part, table in self.tree.parts.items()}
        site = target.at(spread=_InTreeOrder(frozenset(program.sources), TREE_LEAF)).storing(stored)
        key, numbers = site.value(program.key), (boxes.numbers + leaf * TREE_LEAF).load(TREE_LEAF)
        keys = self._sortable(key)
        admitted = ~key.is_nan() & numbers.differs(LAST) & site.holds(program.on_pairs)
        left = code.local(admitted & self._contends(keys, numbers))
        with code.loop_while(lambda: left.get().any()):
            least = across_lanes(left.get().select(keys, LAST), Value.at_most)
            lane = _first_lane(left.get() & keys.equals(least))
            self._insert(least.lane(0), boxes.numbers[leaf * TREE_LEAF + lane])
            left.set(left.get() & code.iota(TREE_LEAF).differs(lane) & self._contends(keys, numbers))

    def _insert(self, key: Value, number: Value) -> None:
        """Move each worse entry one place down, a vector at a time from the end."""
        code, shifted = self.code, range(_ROW - 1, 2 * _ROW - 1)
        at = code.local(self._length - _ROW)
        with code.loop_while(lambda: at.get() >= 0):
            rows = [table + at.get() for table in (self.keys, self.numbers)]
            held = [row.load(_ROW) for row in rows]
            above = [code.shuffle((row + -_ROW).load(_ROW), x, shifted) for row, x in zip(rows, held, strict=True)]
            moves, above_moves = _precedes(key, number, *held), _precedes(key, number, *above)
            for row, new, own, before in zip(rows, (key, number), held, above, strict=True):
                row.store(moves.select(above_moves.select(before, new), own))
            at.set(above_moves.lane(0).select(at.get() - _ROW, -1) if self._length > _ROW else -1)
