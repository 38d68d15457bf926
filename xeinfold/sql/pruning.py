"""Which labels a condition can admit. The data at the others need not be read, nor their results computed."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .. import reference
from . import lookups, scalars
from .alignment import Alignment
from .declined import Declined
from .host import RawExpr
from .lowering import SqlLowering
from .tables import Positions
from .values import Index, Relation, SqlValue

Mask = NDArray[np.bool_] | np.bool_


def admitted(conditions: Sequence[RawExpr], relation: Relation, index: Index) -> Positions | None:
    """The places in the domain of `index` where a row may meet all `conditions`; None if that is everywhere."""
    mask: Mask = np.True_
    for condition in conditions:
        mask = mask & _may_hold(condition, relation, index)
    return None if mask.all() else np.flatnonzero(np.broadcast_to(mask, Alignment({}).size(index)))


def _may_hold(e: RawExpr, relation: Relation, index: Index) -> Mask:
    kind = e.variant_name()
    if kind == "BinaryExpr" and (symbol := e.rex_call_operator()) in ("AND", "OR"):
        left, right = (_may_hold(operand, relation, index) for operand in e.rex_call_operands())
        return left & right if symbol == "AND" else left | right
    try:
        if not any(index in relation.column(*column).free for column in lookups.columns_in(e)):
            return np.True_
        if kind == "InList" and not e.to_variant().negated():
            x, *choices = (scalars.value_of(operand, relation) for operand in e.rex_call_operands())
            return functools.reduce(np.logical_or, (holds(scalars.compare("=", x, y), index) for y in choices))
        return holds(scalars.value_of(e, relation), index)
    except Declined:  # What cannot be translated rules nothing out.
        return np.True_


def always_holds(condition: SqlValue) -> bool:
    """Whether it reads the labels of one dimension and admits them all, as it usually does after pruning."""
    if len(condition.free) != 1 or condition.has("read", "aggregate"):
        return False
    return bool(holds(condition, condition.free[0]).all())


def holds(condition: SqlValue, index: Index) -> Mask:
    if condition.free != (index,) or condition.has("read", "aggregate"):
        return np.True_
    lowering = SqlLowering({}, {})
    axes = lowering.axes([index], "result")
    return np.asarray(reference.evaluate(lowering.lower(condition, axes).holds, (axes[index],)))
