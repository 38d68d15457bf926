"""The way back through one bound fold."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import TYPE_CHECKING

from .. import ir
from ..bind.folds import Bound
from ..catalog.aggregates import Normalized
from ..ir import Expr, Fold, Tracked, Variable
from ..optimize.normal import targets_from_mask
from . import chain, pairs
from .addends import Addend
from .arrays import Results, array_of
from .contraction import Contraction, TwoSteps
from .lookups import GroupReader

if TYPE_CHECKING:
    from ..arrays import AnyArray


class FoldGradient:
    """`known` has the results of the folds that ran beside the forward one."""

    def __init__(self, bound: Bound, result: AnyArray, known: Mapping[Fold, Variable]) -> None:
        self._fold, self._bound, self._known = bound.fold, bound, known
        self._result = self._along_result(result)
        self._derivatives: dict[Expr, list[tuple[Tracked, Addend]]] = {}

    def _along_result(self, array: AnyArray) -> Variable:
        axes = self._fold.result_axes
        return Variable(array.reshape(ir.shape_of(axes)), axes, self._fold.aggregate.dtype)

    def _by(self, operand: Expr) -> list[tuple[Tracked, Addend]]:
        if operand not in self._derivatives:
            self._derivatives[operand] = chain.derivatives(operand, self._bound.definitions)
        return self._derivatives[operand]

    def _planned(self, cotangent: AnyArray, results: Results) -> Iterator[tuple[Tracked, Contraction, list[TwoSteps]]]:
        fold, groups, targets = self._fold, GroupReader(self._fold), targets_from_mask(self._fold).targets
        flows = pairs.flows(fold, self._result, self._along_result(cotangent), results, lambda x: bool(self._by(x)))
        has_shares = isinstance(fold.aggregate, Normalized) and fold.aggregate.log_weight is not None
        for flow in flows:
            addends: dict[Tracked, list[Addend]] = {}
            for operand, seed in flow.addends:
                for variable, derivative in self._by(operand):
                    addends.setdefault(variable, []).append(groups.ungrouped(seed).joined(derivative))
            for variable, listed in addends.items():
                contraction = Contraction(
                    fold.sources, fold.result_axes, targets, variable.dims, flow.dtype, results, has_shares
                )
                yield variable, contraction, contraction.steps(listed)

    def pull(self, cotangent: AnyArray) -> Iterator[tuple[Hashable, AnyArray]]:
        """Addends of the gradients, each with its variable's origin, and with that variable's axes."""
        fold, results = self._fold, Results(self._bound.chunks, self._known)
        if 0 in ir.shape_of((*fold.sources, *fold.result_axes)) or fold.aggregate.dtype.kind != "f":
            return
        planned = list(self._planned(cotangent, results))

        def first_steps() -> list[Fold]:
            return [step.first for *_, steps in planned for step in steps if step.first is not None]

        results.of(first_steps())
        while planned:
            results.keep_only(first_steps())
            variable, contraction, steps = planned.pop(0)
            for part in contraction.finished(steps, variable.dtype):
                yield variable.origin, ir.aligned(array_of(part), part.dims, variable.dims)
