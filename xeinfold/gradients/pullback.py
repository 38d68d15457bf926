"""A call's result, and the function that pulls a cotangent of it back to the variables."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import xarray as xr

from ..bind import least_count
from ..bind.folds import Bound
from ..bind.scope import Labelled, Wanted
from ..calls import Call, by_chunks
from ..ir import Fold, Variable
from . import arguments
from .arrays import Results, array_of, without_repeats
from .bound import FoldGradient
from .weights import Denominators, as_normalized, axes_read

if TYPE_CHECKING:
    from ..arrays import AnyArray


class Pullback:
    """Call it with a cotangent of the result, to get the gradient of each name in `wrt`."""

    def __init__(self, result: Labelled, wanted: Sequence[Wanted], folds: Mapping[Hashable, FoldGradient]) -> None:
        self._result, self._wanted, self._folds = result.copy(deep=False), wanted, folds

    def __call__(self, cotangent: arguments.Cotangent) -> dict[Hashable, xr.DataArray]:
        parts: dict[Hashable, list[AnyArray]] = {each: [] for each in self._wanted}
        given = arguments.cotangents(self._result, cotangent)
        for name in (name for name in self._folds if name in given):
            for each, part in self._folds[name].pull(given[name]):
                parts[each].append(part)
        passed_on = given.keys() - self._folds.keys()  # Smoothing a Dataset leaves some variables as they are.
        for each in self._wanted:
            if not each.is_in_onto and each.name in passed_on:
                parts[each].append(given[each.name].copy())
        return {each.key: _labelled(each, parts[each]) for each in self._wanted}


def _labelled(wanted: Wanted, parts: Sequence[AnyArray]) -> xr.DataArray:
    like = wanted.array
    if not parts:
        return xr.DataArray(xr.zeros_like(like.variable.to_base_variable()).data, like.coords, like.dims, like.name)
    total = functools.reduce(operator.add, (part.reshape(like.shape) for part in parts))
    values = xr.Variable(like.dims, total).astype(like.dtype.newbyteorder("="), copy=False)
    if values.chunks is not None and like.chunks is not None:
        values = values.chunk(dict(like.chunksizes))
    return xr.DataArray(values, like.coords, name=like.name)


def _check_differentiable(call: Call) -> None:
    for spec, _ in call.specs().values():
        if not spec.declared.has_derivative():
            raise ValueError(f"xf.{spec.declared.name} has no gradient")


def _beside(bound: Bound) -> list[Fold]:
    """What the way back needs, and the forward pass can give at little cost."""
    fold = as_normalized(bound.fold)
    return [] if fold is None else Denominators(fold).with_the_forward_pass(bound.chunks is not None)


def _forward(bounds: Mapping[Hashable, Bound]) -> tuple[dict[Hashable, xr.DataArray], dict[Fold, Variable]]:
    labelled, known = dict[Hashable, xr.DataArray](), dict[Fold, Variable]()
    for names in by_chunks(bounds):
        results, beside = Results(bounds[names[0]].chunks, {}), {name: _beside(bounds[name]) for name in names}
        results.of([fold for name in names for fold in (bounds[name].fold, *beside[name])])
        for name in names:
            fold = bounds[name].fold
            labelled[name] = bounds[name].labelled(array_of(results.known[fold]))
            known |= {each: without_repeats(results.known[each], axes_read(each)) for each in beside[name]}
    return {name: labelled[name] for name in bounds}, known


def vjp(call: Call, wrt: Hashable | Iterable[Hashable]) -> tuple[Labelled, Pullback]:
    wanted = arguments.wanted(call.request, wrt)
    _check_differentiable(call)
    bounds = replace(call, request=replace(call.request, wanted=wanted)).bind_for_running()
    own = {name: bound for name, bound in bounds.items() if not isinstance(name, least_count.CountOf)}
    for bound in own.values():
        if bound.labelling.restore is not None:
            raise TypeError(f"{bound.formula} gives times or text, which have no gradient")
    results, known = _forward(bounds)
    if call.request.min_count is not None:
        results = least_count.applied(results, call.request.min_count)
    # A copy, since users change a result in place, as in `result -= observed`.
    folds = {name: FoldGradient(bound, results[name].data.copy(), known) for name, bound in own.items()}
    result = call.assembled(results)
    return result, Pullback(result, wanted, folds)
