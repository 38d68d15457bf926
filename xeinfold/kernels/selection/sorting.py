"""Rows of keys, in which each lane is sorted on its own. No branch depends on a key."""

from __future__ import annotations

from ...ir import I64
from ..code import Code, Pointer, Value
from ..keys import absent


def sort_rows(keys: Pointer, rows: Value, width: int) -> None:
    """Batcher's merge exchange, a sorting network for any length (Knuth, algorithm 5.2.2 M)."""

    def body(code: Code, keys: Pointer, rows: Value) -> None:
        top = (code.value(1, I64) << (rows - 1).at_least(0).bit_length()) >> 1
        bit, end = code.local(top * width), rows * width  # Places count keys, not rows.
        with code.loop_while(lambda: bit.get() >= width):
            p = bit.get()
            merged, side, distance = code.local(top * width), code.local(0), code.local(p)
            with code.loop_while(lambda: distance.get() > 0):
                place, own_side, others, stop = (
                    code.local(side.get()),
                    side.get(),
                    keys + distance.get(),
                    end - distance.get(),
                )
                with code.loop_while(lambda: place.get() < stop):
                    low, high = keys + place.get(), others + place.get()
                    a, b = low.load(width), high.load(width)
                    low.store(a.at_most(b))
                    high.store(a.at_least(b))
                    place.set((((place.get() | p) + width) & ~p) | own_side)
                distance.set(merged.get() - p)
                merged.set(merged.get() >> 1)
                side.set(p)
            bit.set(p >> 1)

    keys.code.outlined(("sort", width), body, keys, rows)


def exchange(keys: Pointer, rows: Value, old: Value, new: Value) -> None:
    """Put `new` in place of `old` in sorted rows. Either may be absent. The row after the last must be absent."""
    code, width = keys.code, old.width
    before, here = code.local(~absent(keys.dtype), keys.dtype, width), code.local(keys.load(width))
    with code.loop(0, rows * width, width) as place:
        after = (keys + place + width).load(width)
        kept = (here.get() < old).select(here.get(), after)
        (keys + place).store(before.get().at_least(new).at_most(kept))
        before.set(kept)
        here.set(after)


def in_row(keys: Pointer, row: Value, width: int) -> Value:
    """Each lane's key from a row of its own."""
    code = keys.code
    found = code.local((keys + row.lane(0) * width).load(width))
    if row.width > 1:
        with code.when(row.differs(row.lane(0)).any()):
            places = row * width + code.iota(width)
            found.set(code.vector([keys[places.lane(lane)] for lane in range(width)]))
    return found.get()
