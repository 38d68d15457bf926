"""Equi-joins as gathers.

A fold whose mask says `label(i) = key(j)` need not visit every i for each j. It looks up the i that each j matches,
reads its arrays there, and so loses the axis i. If i is an output, it becomes the group of j.
All this follows from labels alone, so chunks cannot change the bits.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .. import ir, reference
from ..arrays import Array
from ..ir import BOOL, I64, Axis, Data, Expr, Fold, Grouping, Variable
from ..optimize.derived import Derived
from ..picking import picked
from ..ramp import Ramp
from ..stages import Picked, reads_labels_only
from . import wording
from .declined import Declined
from .payoff import MOST_PLACES, PAIRS_PER_ROW, most_places

_COPY_COST, _GROUP_COST = 2, 2  # of gathering a value, and of a pair that has a group, in visits of a pair
Equation = tuple[Expr, Expr, Expr]  # the condition, its side that reads one axis alone, and its other side


@dataclass(frozen=True, eq=False)
class _Matches:
    """For each position along `dims`, the place on `axis` that it matches, or −1.

    Where a key has several matches, a last axis of its own runs over them.
    """

    axis: Axis
    dims: tuple[Axis, ...]
    places: Array
    settles: tuple[Expr, ...]

    @functools.cached_property
    def found(self) -> Expr:
        is_found = self.places >= 0
        return ir.TRUE if is_found.all() else Variable(is_found, self.dims, BOOL, label=True)

    @functools.cached_property
    def readable(self) -> Array:
        """The places, with one that is read anyway for the keys that match nothing."""
        return np.where(self.places >= 0, self.places, self.places.max(initial=0))


def _equations(mask: Expr, axis: Axis) -> tuple[Equation, ...]:
    return tuple(
        (condition, own, key)
        for condition in ir.conjuncts(mask)
        if condition.op == "equal" and reads_labels_only(condition)
        for own, key in (condition.args, condition.args[::-1])
        if own.axes == {axis} and key.axes and axis not in key.axes
    )


def _ordered(axes: frozenset[Axis]) -> tuple[Axis, ...]:
    return tuple(sorted(axes, key=lambda axis: (axis.role == "source", axis)))


def _places_among(distinct: Array, keys: Array) -> Array:
    """Where each key is in sorted values, or −1."""
    places = np.searchsorted(distinct, keys).clip(max=len(distinct) - 1)
    return np.where(distinct[places] == keys, places, -1)


def _matches(axis: Axis, equations: tuple[Equation, ...], admits: Expr, room: int) -> _Matches | None:
    """Among the places on `axis` where `admits` holds. None if that takes more than `room` places."""
    dims = _ordered(ir.axes_of(key for _, _, key in equations))
    if max(axis.size, ir.size_of(dims)) > room:
        return None
    admitted = np.flatnonzero(np.broadcast_to(reference.evaluate(admits, (axis,)), axis.size))
    if not len(admitted):
        return None
    # Both sides get one code for all their columns. Renumbering after each column keeps the codes small.
    codes, wanted = np.zeros(len(admitted), np.int64), np.zeros((), np.int64)
    for _, own, key in equations:
        distinct, digits = np.unique(reference.evaluate(own, (axis,))[admitted], return_inverse=True)
        digit = _places_among(distinct, reference.evaluate(key, dims))
        joint, codes = np.unique(codes * len(distinct) + digits, return_inverse=True)
        wanted = _places_among(joint, np.where(digit < 0, -1, wanted * len(distinct) + digit))
    wanted = np.broadcast_to(wanted, ir.shape_of(dims))
    counts = np.bincount(codes)
    matches = np.where(wanted < 0, 0, counts[wanted])
    most = int(matches.max(initial=1))
    if most * wanted.size > room:
        return None
    order, nth = admitted[np.argsort(codes, kind="stable")], np.arange(most)
    first = (np.cumsum(counts) - counts)[wanted]
    places = np.where(nth < matches[..., None], order.take(first[..., None] + nth, mode="clip"), -1)
    settles = (*(condition for condition, _, _ in equations), *ir.conjuncts(admits))
    if most == 1:
        return _Matches(axis, dims, places[..., 0], settles)
    name = wording.axis_name(f"{axis.name}+", f"matches in {wording.shown(axis)}")
    return _Matches(axis, (*dims, Axis(name, "source", most)), places, settles)


def _compatible(lookups: Sequence[_Matches]) -> tuple[_Matches, ...]:
    """The first, and each other that can be done at the same time."""
    chosen: list[_Matches] = []
    for new in lookups:
        if not any(new.axis in old.dims or old.axis in new.dims for old in chosen):
            chosen.append(new)
    return tuple(chosen)


def _sources_after(fold: Fold, lookups: Sequence[_Matches]) -> tuple[Axis, ...]:
    """Repeats come first, since kernels add in runs along the last source axis."""
    gone = {lookup.axis for lookup in lookups}
    repeats = [axis for lookup in lookups for axis in lookup.dims if axis not in (*fold.sources, *fold.outputs)]
    return (*repeats, *(axis for axis in fold.sources if axis not in gone))


def _pairs(fold: Fold, lookups: Sequence[_Matches] = ()) -> int:
    groups = {fold.grouping and fold.grouping.axis, *(lookup.axis for lookup in lookups)}
    return ir.size_of({*fold.outputs, *_sources_after(fold, lookups)} - groups)


def _cost(fold: Fold, lookups: Sequence[_Matches]) -> int:
    """The pairs that are left, and the values that must be copied."""
    cost = _pairs(fold, lookups) * (_GROUP_COST if any(lookup.axis in fold.outputs for lookup in lookups) else 1)
    for variable in ir.variables(*ir.exprs_in(fold)):
        if own := [lookup for lookup in lookups if lookup.axis in variable.axes]:
            axes = variable.axes.union(*(lookup.dims for lookup in own)).difference(lookup.axis for lookup in own)
            cost += _COPY_COST * ir.size_of(axes)
    return cost


def _check_joins_left(fold: Fold) -> None:
    """Decline a fold that would test far more pairs than the host, which hashes its keys."""
    if (pairs := _pairs(fold)) <= MOST_PLACES:
        return
    largest = max((ir.size_of(v.dims) for v in ir.variables(*ir.exprs_in(fold))), default=0)
    sides = (own for axis in fold.sources + fold.outputs for _, own, _ in _equations(fold.mask, axis))
    samples = (reference.evaluate(own, tuple(own.axes))[:: 1 + min(own.axes).size // 2**14] for own in sides)
    if pairs > PAIRS_PER_ROW * largest and any(len(np.unique(sample)) > PAIRS_PER_ROW for sample in samples):
        raise Declined("a join whose keys are too many, or repeat too unevenly, to list their matches")


class Gathers:
    """Equal requests give the same arrays, so that a sum and its count still share a pass."""

    def __init__(self, largest_input: int) -> None:
        self._once, self._room = Derived(), most_places(largest_input)
        self.repeats: set[Axis] = set()  # the axes made so far, along which a key has several matches
        self.copies: list[Variable] = []  # the arrays gathered so far

    def applied(self, fold: Fold) -> Fold:
        """`fold` with the lookups that make it cheapest."""
        while best := min([(), *self._choices(fold)], key=functools.partial(_cost, fold)):
            fold = self._looked_up(fold, best)
        _check_joins_left(fold)
        return fold

    def _choices(self, fold: Fold) -> Iterator[tuple[_Matches, ...]]:
        if 0 in ir.shape_of(fold.sources + fold.outputs):
            return
        possible = []
        for axis in fold.sources + fold.outputs * (fold.grouping is None):
            if equations := _equations(fold.mask, axis):
                admits = ir.all_of(c for c in ir.conjuncts(fold.mask) if c.axes == {axis} and reads_labels_only(c))
                if (lookup := self._once(_matches, axis, equations, admits, self._room)) and (
                    axis in fold.sources or not {*lookup.dims}.isdisjoint(fold.sources)
                ):
                    possible.append(lookup)
        for first in possible:
            others = (other for other in possible if other is not first and other.axis in fold.sources)
            yield _compatible([first, *others])

    def _looked_up(self, fold: Fold, lookups: tuple[_Matches, ...]) -> Fold:
        def rule(node: Expr) -> Expr:
            own = tuple(lookup for lookup in lookups if lookup.axis in node.axes)
            if not own or not isinstance(node, Variable):
                return node
            self.copies.append(self._once(_gathered, node, own))
            return self.copies[-1]

        settled = {condition for lookup in lookups for condition in lookup.settles}
        rest = [condition for condition in ir.conjuncts(fold.mask) if condition not in settled]
        mask = ir.all_of([*rest, *(lookup.found for lookup in lookups)])
        sources = _sources_after(fold, lookups) or (Axis("match", "source", 1),)
        self.repeats |= {*sources} - {*fold.sources}
        fold = ir.map_exprs(replace(fold, mask=mask), ir.transformer(rule))
        if (first := lookups[0]).axis in fold.outputs:  # Each pair goes to the output that it matches.
            grouping = Grouping(first.axis, Variable(first.readable, first.dims, I64, label=True))
            fold = replace(fold, grouping=grouping, targets=fold.targets - {first.axis})
        beside_sources = ir.axes_beside(sources, ir.exprs_in(fold))
        return replace(fold, sources=sources, targets=fold.targets - beside_sources)


def _gathered(variable: Variable, lookups: tuple[_Matches, ...]) -> Variable:
    """The keys' axes stand where the first axis that is looked up stood."""
    dims = _ordered(frozenset(axis for lookup in lookups for axis in lookup.dims))
    places = {lookup.axis: ir.aligned(lookup.readable, lookup.dims, dims) for lookup in lookups}
    places |= {axis: ir.aligned(np.arange(axis.size), (axis,), dims) for axis in dims if axis in variable.axes}
    numbers = tuple(number for number, axis in enumerate(variable.dims) if axis in places)
    positions = tuple(np.broadcast_arrays(*(places[variable.dims[number]] for number in numbers)))
    others = [axis for axis in variable.dims if axis not in places]
    data: Data
    if variable.label or isinstance(variable.data, Ramp):
        data = picked(variable.values, numbers, positions)
    elif isinstance(variable.data, np.ndarray | ir.Pending | int):  # The copy waits for the run.
        data = Picked(variable.data, numbers, positions)
    else:
        data = picked(variable.data, numbers, positions)
    return Variable(data, (*others[: numbers[0]], *dims, *others[numbers[0] :]), variable.dtype, variable.label)
