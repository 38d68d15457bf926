"""A window's frame, as conditions on a row's label and that of another row in its partition."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from datafusion import expr as nodes

from ..ir import BOOL, I64
from . import payoff, pruning, scalars, wire
from .alignment import Alignment
from .declined import Declined
from .host import RawExpr
from .tables import Labels
from .values import Index, Relation, SqlValue, literal


def _rank(index: Index, conditions: Sequence[SqlValue]) -> SqlValue:
    """The place of a row's label among those that `conditions` leave."""
    domain = Alignment({}).domain(index)
    left = np.ones(len(domain), bool)
    for condition in conditions:
        if index in condition.free:
            if condition.free != (index,) or condition.has("read", "aggregate"):
                raise Declined("a frame with offsets, where the partitions or the values decide which rows are left")
            left &= pruning.holds(condition, index)
    return SqlValue("rank", (), I64, (index,), Labels(np.sort(domain[left]), "ORDER BY"))


def _length(offset: SqlValue) -> float:
    return (offset.args[0] if offset.op == "interval" else offset).number


def _check_never_emptied(index: Index, conditions: Sequence[SqlValue], width: float) -> None:
    """Once a frame has fallen into a gap between labels, the host keeps the rows that left it."""
    labels = _rank(index, conditions).labels
    if np.diff(Alignment({}).numbers(Index([labels]))).max(initial=0) >= width:
        raise Declined("a RANGE beside the current row that may fall between two labels")


def _moved(key: SqlValue, index: Index, symbol: str, offset: SqlValue) -> SqlValue:
    """The label at one end of a RANGE. The host has rules of its own for an end that overflows."""
    number = _length(offset)
    if key.dtype.kind in "iu":
        labels, limits = Alignment({}).domain(index), np.iinfo(key.dtype)
        fits = limits.min <= int(labels.min(initial=0)) - number and int(labels.max(initial=0)) + number <= limits.max
    else:
        fits = abs(number) < 2**61
    if not fits:
        raise Declined("a RANGE whose ends may overflow")
    return scalars.arithmetic(symbol, key, offset)


def in_frame(
    call: RawExpr, frame: nodes.WindowFrame, key: SqlValue, ascending: bool, index: Index, copy: Index, rows: Relation
) -> tuple[SqlValue, ...]:
    """That the row at `copy` lies in the frame of the row at `index`, whose label is `key`."""
    payoff.check_order(Alignment({}).domain(index), rows)
    ends = frame.get_lower_bound(), frame.get_upper_bound()
    has_offset = [not (end.is_unbounded() or end.is_current_row()) for end in ends]
    is_range = frame.get_frame_units() == "RANGE"
    if not any(has_offset):  # Only the order of the labels matters.
        key = _rank(index, ())
    elif not is_range:
        key = _rank(index, rows.conditions)
    elif all(has_offset) and ends[0].is_preceding() == ends[1].is_preceding():
        first, last = (_length(scalars.value_of(wire.frame_offset(call, n), rows)) for n in range(2))
        _check_never_emptied(index, rows.conditions, abs(first - last))
    other, conditions = key.renamed({index: copy}), []
    for number, end in enumerate(ends):
        if end.is_unbounded():
            continue
        edge, symbol = key, "-" if end.is_preceding() == ascending else "+"
        if not end.is_current_row():
            offset = scalars.value_of(wire.frame_offset(call, number), rows)
            if is_range:
                edge = _moved(key, index, symbol, offset)
            else:
                edge = scalars.arithmetic(symbol, key, literal(min(offset.number, 2**61), I64))
        conditions.append(SqlValue("less_equal", (edge, other) if (number == 0) == ascending else (other, edge), BOOL))
    return tuple(conditions)
