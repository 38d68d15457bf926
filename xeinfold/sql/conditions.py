"""Conditions on rows. Equal labels unify two indices, and all else is a mask."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from .values import Index, SqlValue


def conjuncts(condition: SqlValue) -> list[SqlValue]:
    return [part for arg in condition.args for part in conjuncts(arg)] if condition.op == "bitwise_and" else [condition]


def label_index(value: SqlValue) -> Index | None:
    """The index whose label `value` is, through casts that keep labels apart."""
    while value.op == "same" or (
        value.op == "cast"
        and value.dtype.kind == value.args[0].dtype.kind
        and np.can_cast(value.args[0].dtype, value.dtype)
    ):
        value = value.args[0]
    return value.indices[0].root if value.op == "label" else None


def masks_of(conditions: Iterable[SqlValue]) -> tuple[SqlValue, ...]:
    """Unify the indices whose labels must be equal, and return the other conditions."""
    masks = []
    for condition in (part for whole in conditions for part in conjuncts(whole)):
        first, second = map(label_index, condition.args) if condition.op in ("equal", "same_text") else (None, None)
        if first is None or second is None:
            masks.append(condition)
        else:
            first.unify(second)
    return tuple(masks)
