"""Reading an array at the position that a pair gives: its group, its winner, or its place in a table."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from .. import ir
from ..bind.inner import picked
from ..catalog.aggregates import position_along
from ..ir import I64, Axis, Constant, Expr, Fold, Variable, call
from ..stages import taken
from .addends import Addend
from .arrays import array_of


def _mapped(addend: Addend, new: Mapping[Expr, Expr]) -> Addend:
    put = ir.substitution(new)
    factors, conditions = (tuple(map(put, own)) for own in (addend.factors, addend.conditions))
    return Addend(factors, conditions, addend.features, tuple((axis, put(at)) for axis, at in addend.places))


def _entry(variable: Variable, places: Mapping[Axis, Expr]) -> Expr:
    own = {axis: axis._replace(role=f"place in {axis.role}") for axis in variable.dims if axis in places}
    matches = [call("is_at", ir.positions(inner), places[axis]) for axis, inner in own.items()]
    return picked(ir.renamed(variable, own), matches, tuple(own.values()))


def _reading(addend: Addend, axis: Axis) -> list[Variable]:
    return [v for v in ir.variables(*addend.parts, *(at for _, at in addend.places)) if axis in v.dims]


def at_its_places(addend: Addend) -> Addend:
    """The addend, with no part that reads an axis of its `places`. A place may read those before it."""
    for number in range(len(addend.places)):
        axis = addend.places[number][0]
        variables = _reading(addend, axis)
        others = {a: at for a, at in addend.places[number:] if not any(b in at.axes for b, _ in addend.places)}
        addend = _mapped(addend, {v: _entry(v, others) for v in variables})
    return addend


def one_by_one(addend: Addend, axes: Sequence[Axis]) -> Iterator[Addend]:
    """An addend for each position along `axes`. It is 0 at the others, and no factor of it reads those axes."""
    variables = [variable for variable in ir.variables(*addend.parts) if not variable.axes.isdisjoint(axes)]
    for number, position in enumerate(np.ndindex(ir.shape_of(axes))):
        at, sliced = dict(zip(axes, position, strict=True)), dict[Expr, Expr]()
        for v in variables:
            entries = array_of(v)[(*(at.get(axis, slice(None)) for axis in v.dims), ...)]
            sliced[v] = Variable(entries, tuple(axis for axis in v.dims if axis not in at), v.dtype, v.label)
        yield _mapped(addend, sliced).where(call("equal", position_along(axes), Constant(number, I64)))


class GroupReader:
    """Gives each pair the values of its group, in place of arrays along the fold's groups."""

    def __init__(self, fold: Fold) -> None:
        self._fold = fold
        self._read: dict[Expr, Expr] = {}

    def _at_group(self, variable: Variable) -> Expr:
        assert self._fold.grouping is not None
        axis, code = self._fold.grouping.axis, self._fold.grouping.group
        is_listed = isinstance(code, Variable) and code.label and code.axes.isdisjoint(variable.dims)
        if self._fold.targets or not is_listed:
            return _entry(variable, {axis: code})
        # With no target this is no larger than the data, and on dask each task gets only the groups that it needs.
        assert isinstance(code, Variable)
        at = variable.dims.index(axis)
        dims = (*variable.dims[:at], *code.dims, *variable.dims[at + 1 :])
        return Variable(taken(array_of(variable), at, code.values.clip(0)), dims, variable.dtype)

    def ungrouped(self, addend: Addend) -> Addend:
        grouping = self._fold.grouping
        if grouping is None or (addend.places and addend.places[0][0] in self._fold.sources):
            return addend
        for variable in _reading(addend, grouping.axis):
            if variable not in self._read:
                self._read[variable] = self._at_group(variable)
        return _mapped(addend, self._read).where(call("less_equal", Constant(0, I64), grouping.group))
