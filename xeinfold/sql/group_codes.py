"""Being in a group is a condition on a relation's rows. In a fold it becomes a code, so that a row is visited once."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from .. import ir
from ..arrays import Array
from ..catalog.aggregates import Count, Sum
from ..ir import I64, Axis, Expr, Fold, Grouping, Variable

_FEWEST_LANES = 8
_LEAST_SAVING = 64  # pairs for each value that a first step leaves


def in_two_steps(fold: Fold, result: Callable[[Fold, Mapping[Axis, Axis]], Variable]) -> Fold | None:
    """A grouped sum as a plain one for each label that decides the group, and a small grouped one of those.

    A grouped kernel fills its vectors with outputs, so this pays where there are few. `result` gives the array of a
    fold, with the outputs that it is told of renamed.
    """
    if fold.grouping is None or type(fold.aggregate) not in (Sum, Count) or fold.targets:
        return None
    code = fold.grouping.group
    outputs = tuple(axis for axis in fold.outputs if axis != fold.grouping.axis)
    keyed = {axis: axis._replace(role="shared") for axis in fold.sources if axis in code.axes}
    others = tuple(axis for axis in fold.sources if axis not in keyed)
    if ir.size_of(outputs) >= _FEWEST_LANES or ir.size_of(others) < _LEAST_SAVING:
        return None
    first = ir.renamed(Fold(fold.aggregate, others, (*outputs, *keyed.values()), mask=fold.mask), keyed)
    if not keyed or not set(first.outputs) <= ir.axes_of(ir.exprs_in(first)):
        return None
    sums = result(first, {new: old for old, new in keyed.items()})
    return Fold(Sum.for_sql((sums,), False), tuple(keyed), fold.outputs, grouping=fold.grouping)


class GroupCodes:
    def __init__(self) -> None:
        self._codes: dict[bytes, Array] = {}

    def membership(self, code: Expr, places: Array | None, axis: Axis) -> Expr:
        """Whether `code` is that of the group along `axis`. `places` has those codes, if a join moved the groups."""
        codes = np.arange(axis.size) if places is None else places
        codes = self._codes.setdefault(codes.tobytes(), codes)
        return ir.call("equal", code, Variable(codes, (axis,), I64, label=True))

    def _is_membership(self, condition: Expr) -> bool:
        groups = condition.args[1] if condition.op == "equal" else None
        return isinstance(groups, Variable) and any(groups.data is codes for codes in self._codes.values())

    def grouped(self, fold: Fold) -> tuple[Fold, Array | None]:
        """`fold` with a grouping in place of a membership, and where in its result each group is, if they moved."""
        conditions = ir.conjuncts(fold.mask)
        for condition in filter(self._is_membership, conditions):
            code, groups = condition.args
            assert isinstance(groups, Variable)
            (axis,), codes = groups.dims, groups.values
            rest = replace(fold, mask=ir.all_of(c for c in conditions if c != condition))
            if axis in fold.outputs and codes.max(initial=-1) >= 0 and axis not in ir.axes_of(ir.exprs_in(rest)):
                own = axis._replace(size=int(codes.max()) + 1)
                outputs = tuple(own if output == axis else output for output in fold.outputs)
                rest = replace(rest, outputs=outputs, targets=fold.targets - {axis}, grouping=Grouping(own, code))
                return rest, None if np.array_equal(codes, np.arange(axis.size)) else codes.clip(0)
        return fold, None
