"""Putting points in k-d order: each aligned stretch of 2ⁿ is split at its middle, along its widest coordinate.

The order decides only how fast a search is, and never what it finds.
"""

from __future__ import annotations

import numpy as np

from ...ir import F32, F64, I64
from ...tuning import TREE_LEAF
from ..code import I32, Code, Pointer, Value

_SAMPLE = 8  # points that stand for a stretch, in choosing its widest coordinate
_NUMBER = 2**32 - 1  # the low bits of an entry, which hold a point's number


def _select(code: Code, entries: Pointer, start: Value, stop: Value, middle: Value) -> None:
    """Move the least of these distinct entries before `middle`: quickselect, with no branch in its inner loop."""
    low, high, chance = code.local(start), code.local(stop), code.local(start + stop)
    with code.loop_while(lambda: (low.get() < middle) & (middle < high.get())):
        # The pivot is the median of three entries drawn at random, so that no order of the points is slow.
        drawn = []
        for _ in range(3):
            chance.set(chance.get() * 6364136223846793005 + 1442695040888963407)
            drawn.append(entries[low.get() + (((chance.get() >> 32) & _NUMBER) * (high.get() - low.get()) >> 32)])
        pivot = drawn[0].at_most(drawn[1]).at_least(drawn[0].at_least(drawn[1]).at_most(drawn[2]))
        border = code.local(low.get())
        with code.loop(low.get(), high.get()) as place:
            entry = entries[place]
            entries[place] = entries[border.get()]
            entries[border.get()] = entry
            border.set(border.get() + (entry < pivot).to(I64))
        is_left = middle < border.get()
        high.set(is_left.select(border.get(), high.get()))
        low.set(is_left.select(low.get(), border.get()))


def _split(code: Code, entries: Pointer, points: Pointer, dimensions: Value, start: Value, stop: Value) -> None:
    """Give each entry its point's place along the widest coordinate, in its high bits."""
    rows = [(entries[start + (stop - start) * n // _SAMPLE] & _NUMBER) * dimensions for n in range(_SAMPLE)]
    widest, origin, extent = code.local(0), code.local(0, F64), code.local(0, F64)
    with code.loop(0, dimensions) as dimension:
        low, high = code.value(np.inf, F64), code.value(-np.inf, F64)
        for x in (points[row + dimension] for row in rows):
            low, high = low.at_most(x), high.at_least(x)
        is_wider = high - low > extent.get()
        for held, new in (widest, dimension), (origin, low), (extent, high - low):
            held.set(is_wider.select(new, held.get()))
    scale = (extent.get() > 0).select(1 / extent.get(), 1)
    with code.loop(start, stop) as place:
        number = entries[place] & _NUMBER
        bits = ((points[number * dimensions + widest.get()] - origin.get()) * scale).to(F32).bits(I32).to(I64)
        entries[place] = ((bits ^ ((bits >> 31) & (2**31 - 1))) << 32) | number


def in_kd_order(code: Code, entries: Pointer, count: Value, points: Pointer, dimensions: Value) -> None:
    """Reorder `entries`, which are numbers of rows of `points`. Equal points stay in the order of their numbers."""
    whole = code.local(TREE_LEAF)
    with code.loop_while(lambda: whole.get() < count):
        whole.set(whole.get() * 2)
    with code.loop(0, count, 2 * TREE_LEAF) as start:  # Depth first, which keeps a stretch in the cache.
        size = code.local(start.equals(0).select(whole.get(), start & -start))
        with code.loop_while(lambda: size.get() > TREE_LEAF):
            middle, stop = start + (size.get() >> 1), (start + size.get()).at_most(count)
            with code.when(middle < stop):
                _split(code, entries, points, dimensions, start, stop)
                _select(code, entries, start, stop, middle)
            size.set(size.get() >> 1)
    with code.loop(0, count) as place:
        entries[place] = entries[place] & _NUMBER
