"""The plans of recent folds with few labels, which can take longer to plan than to run."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from .. import ir
from ..arrays import Array
from ..ir import Expr, Fold, Pending, Variable
from ..optimize.pipeline import pending_results
from ..ramp import Ramp
from ..stages import Taken
from ..tiling.passes import Planned, planned

_MOST_VALUES = 2**14  # in a variable


@dataclass(frozen=True, eq=False)
class Argument(Pending):
    """Stands in a kept plan for an array that each call brings."""

    number: int


class _Signature:
    """All that a plan depends on: the folds' formulas, shapes and labels, but not the values of their data."""

    def __init__(self) -> None:
        self.parts: list[object] = []
        self.arrays: dict[int, tuple[int, Array]] = {}
        self._nodes: dict[Expr, int] = {}

    def add(self, item: object) -> None:
        if isinstance(item, Expr):
            self.parts.append((Expr, self._node(item)))
        elif type(item) is tuple or hasattr(item, "__dataclass_fields__"):
            members = item if type(item) is tuple else vars(item).values()
            self.parts.append((type(item), len(members)))
            for member in members:
                self.add(member)
        else:
            self.parts.append(item)

    def _node(self, expr: Expr) -> int:
        for node in ir.children_first(expr, self._nodes):
            detail = node.detail
            if isinstance(node, Variable) and not isinstance(node.data, Ramp):
                data, dims, is_label = node.values, node.dims, node.label
                place = self.arrays.setdefault(id(data), (len(self.arrays), data))[0]
                detail = place, dims, is_label and (data.dtype, data.tobytes())
            elif node.op == "constant":
                detail = repr(detail)
            self.parts.append((node.op, node.dtype, detail, *[self._nodes[arg] for arg in node.args]))
            self._nodes[node] = len(self._nodes)
        return self._nodes[expr]


@functools.lru_cache(maxsize=64)
def kept(signature: Hashable) -> list[Planned]:
    """Empty until the first call fills it."""
    return []


def _grows_with_the_data(plan: Planned) -> bool:
    """Whether it holds a long list of the cells that tiles visit, an order, or a large array that it has derived."""
    held = [*plan.pending, *(variable.data for each in plan.passes for variable in each.variables)]
    has_long_list = any(each.program.visits_tiles and each.tiling.tiles_total > _MOST_VALUES for each in plan.passes)
    return (
        has_long_list
        or any(each.order is not None for each in plan.passes)
        or any(isinstance(data, Taken) or (isinstance(data, np.ndarray) and data.size > _MOST_VALUES) for data in held)
    )


def in_memory(folds: Sequence[Fold]) -> tuple[Planned, list[Array]]:
    """The folds' plans, and the arrays that the `Argument`s in them stand for."""
    variables = ir.variables(*ir.exprs_in(tuple(folds)))
    large = [variable for variable in variables if variable.at_hand.size > _MOST_VALUES]
    if any(variable.label and not isinstance(variable.data, Ramp) for variable in large):
        return planned(pending_results(folds, None)), []
    signature = _Signature()
    signature.add(tuple(folds))
    if not (plans := kept(tuple(signature.parts))):
        arguments = {key: Argument(number) for key, (number, _) in signature.arrays.items()}
        copies = {id(v.data): v.data.copy() for v in variables if v.label and isinstance(v.data, np.ndarray)}

        def detached(node: Expr) -> Expr:
            if not isinstance(node, Variable) or isinstance(node.data, Ramp):
                return node
            return Variable(
                copies[id(node.data)] if node.label else arguments[id(node.data)], node.dims, node.dtype, node.label
            )

        plan = planned(pending_results(ir.map_exprs(tuple(folds), ir.transformer(detached)), None))
        plans = [] if large and _grows_with_the_data(plan) else plans
        plans.append(plan)
    return plans[0], [array for _, array in signature.arrays.values()]
