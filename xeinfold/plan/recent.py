"""Plans of small folds, kept for the next call: there, planning costs more than the kernel."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from .. import ir
from ..ir import Expr, Fold, Variable
from .folds import Planned, pending_results, planned

_MOST_VALUES = 2**14  # in a variable


@dataclass(frozen=True, eq=False)
class Argument:
    """Stands in a kept plan for an array that each call brings."""

    number: int


class _Signature:
    """All of some folds but the values of their data. Those of their labels are part of it."""

    def __init__(self) -> None:
        self.parts: list[Any] = []
        self.arrays: dict[int, tuple[int, Any]] = {}
        self._nodes: dict[Expr, int] = {}

    def add(self, item: Any) -> None:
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
            if isinstance(node, Variable):
                data, dims, is_label = detail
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


def in_memory(folds: Sequence[Fold]) -> tuple[Planned, list[Any]]:
    """The folds' plans, and the arrays that the `Argument`s in them stand for."""
    variables = ir.variables(*ir.exprs_in(tuple(folds)))
    if any(variable.data.size > _MOST_VALUES for variable in variables):
        return planned(pending_results(folds, None)), []
    signature = _Signature()
    signature.add(tuple(folds))
    if not (plans := kept(tuple(signature.parts))):
        arguments = {key: Argument(number) for key, (number, _) in signature.arrays.items()}
        copies = {id(variable.data): variable.data.copy() for variable in variables if variable.label}

        def detached(node: Expr) -> Expr:
            if not isinstance(node, Variable):
                return node
            return Variable((copies if node.label else arguments)[id(node.data)], node.dims, node.dtype, node.label)

        plans.append(planned(pending_results(ir.map_exprs(tuple(folds), ir.transformer(detached)), None)))
    return plans[0], [array for _, array in signature.arrays.values()]
