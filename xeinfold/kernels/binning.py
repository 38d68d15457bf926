"""Finding the bin that a value lies in."""

from __future__ import annotations

import functools
from collections.abc import Callable

from ..ir import F64, I64
from .code import I32, Pointer, Value

_COUNTERS = 4  # so that no addition waits for the one before it
_FEW_EDGES = 128  # A vector is compared with so many sooner than its lanes can each search them.

IsPast = Callable[[Value], Value]


def _gathered(table: Pointer, places: Value) -> Value:
    loaded = [table[places.lane(lane)] for lane in range(places.width)]
    return loaded[0] if places.width == 1 else places.code.vector(loaded)


def _searched(is_past: IsPast, edges: Pointer, known: Value, span: Value) -> Value:
    """How many edges are passed, if that is from `known` to `known + span`."""
    code = known.code
    passed, left = code.local(known), code.local(span)
    with code.loop_while(lambda: left.get() > 0):
        half = left.get() >> 1
        step = left.get() - half
        passed.set(passed.get() + is_past(_gathered(edges + (step - 1), passed.get())).select(step, 0))
        left.set(half)
    return passed.get()


def _counted(is_past: IsPast, edges: Pointer, count: Value, width: int) -> Value:
    """How many edges are passed, if the last is not."""
    counters = [edges.code.local(0, I32, width) for _ in range(_COUNTERS)]
    with edges.code.loop(0, count - 1, _COUNTERS) as first:
        for number, passed in enumerate(counters):
            edge = edges[(first + number).at_most(count - 1)]
            passed.set(is_past(edge).select(passed.get() + 1, passed.get()))
    return functools.reduce(Value.__add__, (passed.get() for passed in counters)).to(I64)


def bin_of(x: Value, edges: Pointer, count: Value, right: bool, guide: list[Value]) -> Value:
    """The value of an `ir.Bin` with `count` edges."""
    code, (origin, scale, doubt, back, span) = x.code, guide

    def is_past(edge: Value) -> Value:
        return edge < x if right else edge <= x

    inside = is_past(edges[0]) & ~is_past(edges[count - 1])
    guess = inside.select((x.to(F64) - origin) * scale, 0.5).at_least(0).at_most((count - 1).to(F64))
    nearest = code.intrinsic("rint", guess)
    found = code.local(guess.to(I64))
    with code.when((abs(guess - nearest) <= doubt).any()):
        with code.branch((span > 2) & (count <= (_FEW_EDGES if x.width > 1 else 0))) as (few, many):
            with few:
                found.set(_counted(is_past, edges, count, x.width) - 1)
            with many:
                known = (nearest.to(I64) - back).at_least(0).at_most(count - span)
                found.set(_searched(is_past, edges, known, span) - 1)
    return inside.select(found.get(), -1)
