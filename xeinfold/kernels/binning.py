"""Finding the bin that a value lies in."""

from __future__ import annotations

from ..ir import F64, I64
from .code import Pointer, Value


def _gathered(table: Pointer, places: Value) -> Value:
    loaded = [table[places.lane(lane)] for lane in range(places.width)]
    return loaded[0] if places.width == 1 else places.code.vector(loaded)


def bin_of(x: Value, edges: Pointer, count: Value, right: bool, guide: list[Value]) -> Value:
    """The value of an `ir.Bin` with `count` edges. The guess only shortens the search: comparisons decide."""
    code, (origin, scale, back, span) = x.code, guide

    def is_past(edge: Value) -> Value:
        return edge < x if right else edge <= x

    inside = is_past(edges[0]) & ~is_past(edges[count - 1])
    guess = inside.select((x.to(F64) - origin) * scale, 0).at_least(0).at_most((count - 1).to(F64))
    first = code.local((code.intrinsic("rint", guess).to(I64) - back).at_least(0).at_most(count - span))
    left = code.local(span)
    with code.loop_while(lambda: left.get() > 1):
        half = left.get() >> 1
        first.set(first.get() + is_past(_gathered(edges + (half - 1), first.get())).select(half, 0))
        left.set(left.get() - half)
    return inside.select(first.get() + is_past(_gathered(edges, first.get())).to(I64) - 1, -1)
