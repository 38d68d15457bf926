"""Being in a group is a condition on a relation's rows. In a fold it becomes a code, so that a row is visited once."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .. import ir
from ..arrays import Array
from ..ir import I64, Axis, Expr, Fold, Grouping, Variable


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
