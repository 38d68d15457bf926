"""The order in which a fold visits its sources. It changes the rounding, so it follows from dimensions and sizes."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from .values import Index, SqlValue, roots

_LONG_ROW = 16


def _reads(value: SqlValue) -> Iterator[SqlValue]:
    if value.op == "read":
        yield value
    for arg in value.args:
        if arg.op != "aggregate":
            yield from _reads(arg)


def in_order(aggregate: SqlValue, size: Callable[[Index], int]) -> list[Index]:
    """Kernels add in runs along the last source, so that should be long. Repeats go first."""
    over = sorted(roots(aggregate.indices), key=lambda index: (bool(index.labels), size(index)))
    if len(over) < 2 or aggregate.folding.framed:
        return over
    groups = {arg.indices[0].root for arg in aggregate.args if arg.op == "in_group"}
    everything = {*over, *aggregate.free} - groups
    # A fold that visits each value of one variable once is bound by memory, so it reads them as they are stored.
    for read in _reads(aggregate):
        stored = [index for index in read.free if index in over]
        if everything <= set(read.free) and size(stored[-1]) >= _LONG_ROW:
            return sorted(stored, key=lambda index: bool(index.labels))
    return over
