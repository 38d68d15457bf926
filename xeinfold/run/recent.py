"""The plans of recent folds with few labels, which can take longer to plan than to run."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from .. import ir
from ..arrays import DType
from ..ir import Axis, Chunks, Data, Expr, Fold, Pending, Variable
from ..optimize.pipeline import pending_results
from ..ramp import Ramp
from ..stages import Taken
from ..tiling.passes import Planned, planned

MOST_VALUES = 2**14  # in a variable
MOST_KEPT = 64


def are_few(values: int) -> bool:
    """Whether an array of so many may be kept, or be part of a key."""
    return values <= MOST_VALUES


@dataclass(frozen=True, eq=False)
class Sealed(Pending):
    """A call's `number`th array, as xarray and binding may see it: with a shape and a type, and no values to read."""

    number: int
    shape: tuple[int, ...]
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        # Not a TypeError, which xarray's `equals` would take for an answer.
        raise RuntimeError("the values of a sealed array cannot be read")

    __array__ = __array_function__ = __array_ufunc__ = __getitem__ = __eq__ = __ne__ = _refuse
    __hash__ = object.__hash__


@dataclass(frozen=True, eq=False)
class SealedLazy(Sealed):
    """The same for a dask array. It has chunks, and passes for a dask collection, but nothing can be made of it."""

    chunks: tuple[tuple[int, ...], ...]

    def __dask_graph__(self) -> dict[Hashable, object]:
        return {}

    __dask_keys__ = __dask_tokenize__ = Sealed._refuse


@dataclass(frozen=True, eq=False)
class Argument(Pending):
    """Stands in a kept plan for an array that each call brings."""

    number: int


class _Signature:
    """All that a plan depends on: the folds' formulas, shapes and labels, but not the values of their data."""

    def __init__(self) -> None:
        self.parts: list[object] = []
        self.arrays: dict[int, tuple[int, Data]] = {}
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
                data, dims, is_label = node.data, node.dims, node.label
                place = self.arrays.setdefault(id(data), (len(self.arrays), data))[0]
                detail = place, dims, is_label and (node.values.dtype, node.values.tobytes())
            elif node.op == "constant":
                detail = repr(detail)
            self.parts.append((node.op, node.dtype, detail, *[self._nodes[arg] for arg in node.args]))
            self._nodes[node] = len(self._nodes)
        return self._nodes[expr]


@functools.lru_cache(maxsize=MOST_KEPT)
def kept(signature: Hashable) -> list[Planned]:
    """Empty until the first call fills it."""
    return []


def grows_with_the_data(plan: Planned) -> bool:
    """Whether it holds a long list of the cells that tiles visit, an order, or a large array that it has derived."""
    held = [*plan.pending, *(variable.data for each in plan.passes for variable in each.variables)]
    has_long_list = any(each.program.visits_tiles and each.tiling.tiles_total > MOST_VALUES for each in plan.passes)
    return (
        has_long_list
        or any(each.order is not None for each in plan.passes)
        or any(isinstance(data, Taken) or (isinstance(data, np.ndarray) and data.size > MOST_VALUES) for data in held)
    )


def _large(folds: Sequence[Fold]) -> list[Variable]:
    return [v for v in ir.variables(*ir.exprs_in(tuple(folds))) if not are_few(ir.size_of(v.dims))]


def in_memory(folds: Sequence[Fold]) -> tuple[Planned, list[Data]]:
    """The folds' plans, and the arrays that the `Argument`s in them stand for."""
    large = _large(folds)
    if any(variable.label and not isinstance(variable.data, Ramp) for variable in large):
        return planned(pending_results(folds, None)), []
    signature = _Signature()
    signature.add(tuple(folds))
    if not (plans := kept(tuple(signature.parts))):
        arguments = {key: Argument(number) for key, (number, _) in signature.arrays.items()}
        variables = ir.variables(*ir.exprs_in(tuple(folds)))
        copies = {id(v.data): v.data.copy() for v in variables if v.label and isinstance(v.data, np.ndarray)}

        def detached(node: Expr) -> Expr:
            if not isinstance(node, Variable) or isinstance(node.data, Ramp):
                return node
            return Variable(
                copies[id(node.data)] if node.label else arguments[id(node.data)], node.dims, node.dtype, node.label
            )

        plan = planned(pending_results(ir.map_exprs(tuple(folds), ir.transformer(detached)), None))
        plans = [] if large and grows_with_the_data(plan) else plans
        plans.append(plan)
    return plans[0], [array for _, array in signature.arrays.values()]


@dataclass(frozen=True)
class Ready:
    """A plan for folds of sealed arrays. Its `Argument`s stand for those, and for small arrays made from labels."""

    work: Planned
    arguments: Sequence[Data]


@dataclass(frozen=True)
class ReadyLazily:
    """A plan for folds of sealed dask arrays. `axes` are those of each result."""

    work: Planned
    chunks: Chunks
    axes: Sequence[Sequence[Axis]]


def can_be_kept_lazily(folds: Sequence[Fold]) -> bool:
    """Not if they have data in memory, whose values decide which chunks are read."""
    variables = ir.variables(*ir.exprs_in(tuple(folds)))
    return all(isinstance(v.data, Ramp | SealedLazy) for v in _large(folds)) and not any(
        type(v.data) is Sealed for v in variables
    )


def ready(folds: Sequence[Fold]) -> Ready | None:
    """None if it would hold too much to be kept."""
    large = _large(folds)
    if not all(isinstance(variable.data, Ramp | Sealed) for variable in large):
        return None
    work, arguments = in_memory(folds)
    if large and grows_with_the_data(work):
        return None
    return Ready(work, [data.copy() if isinstance(data, np.ndarray) else data for data in arguments])
