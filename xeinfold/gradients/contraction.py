"""From an addend at each pair to a variable's gradient: the sum along every axis that the variable lacks.

The sum has two steps. The first folds one side of the pairs away, as the forward fold does or with source and target
exchanged, so it takes the same strategies. The second multiplies by the factors that the first did not need, and adds
up what is left.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from .. import ir
from ..arrays import DType
from ..catalog.aggregates import Sum, position_along
from ..ir import F64, I64, Axis, Constant, Expr, Fold, Grouping, Variable, call, cast, parameter
from ..rounding import FEW_FEATURES, MOST_DIFFERENCES
from .addends import Addend, added, collected, inner_fold, is_nonzero, product, with_free_axes
from .aggregates import SumOfShares
from .arrays import Results, array_of, in_reading_order, summing, without_repeats
from .lookups import at_its_places, one_by_one


class TwoSteps(NamedTuple):
    first: Fold | None
    outside: Addend  # what the first step's result is multiplied by
    left: frozenset[Axis]  # the axes that the second step adds along
    placed: tuple[Axis, ...] = ()  # the axes that the first step's groups stand for
    as_columns: tuple[Axis, ...] = ()  # the features that the first step has as shared axes


def _times_count(addend: Addend, unread: Collection[Axis]) -> Addend:
    """The sum along axes that no part reads."""
    return addend.times(parameter(ir.size_of(unread), F64)) if unread else addend


def _term(factors: Sequence[Expr], dtype: DType) -> Expr:
    """The product in `dtype`. The factors along the same axes are multiplied first, and then rounded."""
    alike: dict[frozenset[Axis], list[Expr]] = {}
    for factor in factors:
        alike.setdefault(factor.axes, []).append(factor)
    return product([cast(product(own), dtype) for own in alike.values()], dtype)


def _as_wide_as_the_others(steps: Sequence[TwoSteps]) -> list[TwoSteps]:
    """Folds with the same weights compute them once, but only if they have the same outputs."""

    def weighing(fold: Fold) -> object:
        factors = ir.terms(fold.aggregate.value, "multiply")
        return fold.sources, fold.targets, {x for x in factors if x.axes & fold.targets}

    def widened(fold: Fold | None) -> Fold | None:
        if fold is None or len(fold.targets) != 1:
            return fold
        alike = (step.first.outputs for step in steps if step.first and weighing(step.first) == weighing(fold))
        return replace(fold, outputs=max((own for own in alike if set(own) >= set(fold.outputs)), key=len))

    return [step._replace(first=widened(step.first)) for step in steps]


@dataclass(frozen=True)
class Contraction:
    """The sums of one flow, for a variable along `dims`."""

    sources: tuple[Axis, ...]
    outputs: tuple[Axis, ...]  # with the axis of ranks. That of groups counts only where an addend still reads it.
    targets: frozenset[Axis]
    dims: tuple[Axis, ...]
    dtype: DType
    results: Results
    has_shares: bool

    def _is_pairwise(self, expr: Expr) -> bool:
        return not (expr.axes.isdisjoint(self.targets) or expr.axes.isdisjoint(self.sources))

    @property
    def _is_along_pairs(self) -> bool:
        """Whether the variable has an entry for each pair, as a stored bias does."""
        return bool(self.targets) and self.targets.union(self.sources).issubset(self.dims)

    def _summed(self, addend: Addend) -> frozenset[Axis]:
        outputs = (axis for axis in self.outputs if axis.role != "group" or axis in ir.axes_of(addend.parts))
        return addend.features.union(self.sources, outputs).difference(self.dims, dict(addend.places))

    def _stored_if_one_sided(self, expr: Expr) -> Expr:
        return self.results.stored(expr) if self.targets and not self._is_pairwise(expr) else expr

    def _inner_sum(self, addend: Addend, axes: frozenset[Axis]) -> Addend:
        """The addend, with its sum along `axes` as an inner fold. That is a plain dot product where it can be."""
        inside, outside = addend.split(lambda part: not part.axes.isdisjoint(axes))
        over = in_reading_order(axes & ir.axes_of(inside.parts), inside.parts)
        outside = _times_count(replace(outside, features=addend.features - axes), axes.difference(over))
        spans, sides = dict.fromkeys(part.axes for part in inside.parts), list[Expr]()
        for widest in (span for span in spans if not any(span < other for other in spans)):
            side, inside = inside.split(lambda part: part.axes <= widest)  # noqa: B023
            if side.conditions:  # What multiplies the sum may be NaN where all of its terms are left out.
                tested = ir.all_of(side.conditions)
                somewhere = inner_fold("max", tested, [axis for axis in over if axis in tested.axes])
                outside = outside.where(self._stored_if_one_sided(somewhere))
            tests_itself = len(side.factors) == 1 and side.conditions == (is_nonzero(side.factors[0]),)
            sides.append(cast(side.factors[0] if tests_itself else side.expr(), self.dtype))
        if not sides:
            return outside
        term = sides[0] if len(sides) == 1 else product(list(map(self._stored_if_one_sided, sides)))
        return outside.times(self._stored_if_one_sided(inner_fold("sum", term, over)))

    def _columns(self, addend: Addend) -> frozenset[Axis]:
        """The columns to add up for each pair, since the first step has others: features, places, or the pairs."""
        has_other_columns = addend.features or any(axis in self.dims for axis, _ in addend.places)
        if (
            not self.targets
            or not (has_other_columns or self._is_along_pairs)
            or self.sources[0] in dict(addend.places)
        ):
            return frozenset()
        of_pairs = (x for x in addend.parts if self._is_pairwise(x) or not x.axes.isdisjoint(addend.features))
        places = (at for _, at in addend.places)
        return self._summed(addend).difference(self.sources, self.targets, ir.axes_of([*of_pairs, *places]))

    def _multiplied_out(self, addend: Addend) -> list[Addend]:
        """w × (a − b) is w × a − w × b. If a and b each read one side, their features then share the weights."""

        def is_difference(x: Expr) -> bool:
            has_sides = x.op in ("add", "subtract") and self._is_pairwise(x) and not any(map(self._is_pairwise, x.args))
            return has_sides and not x.axes.isdisjoint(addend.features)

        differences = list(filter(is_difference, addend.factors))
        if len(differences) > MOST_DIFFERENCES:
            return [addend]
        found = [replace(addend, factors=tuple(x for x in addend.factors if x not in differences))]
        for x in differences:
            sign = Constant(1 if x.op == "add" else -1, x.dtype)
            found = [half for each in found for half in (each.times(x.args[0]), each.times(x.args[1], sign))]
        return found

    def _scattered(self, addend: Addend) -> TwoSteps:
        """Each pair adds to one place of the variable, so those places are a fold's groups."""
        places = dict(addend.places)
        placed = tuple(axis for axis in self.dims if axis in places)
        code = places[placed[0]]
        for axis in placed[1:]:
            code = call("add", call("multiply", code, parameter(axis.size, I64)), places[axis])
        groups, summed = Axis("places", "places", ir.size_of(placed)), self._summed(addend)
        read = summed & ir.axes_of([*addend.parts, code])
        value = cast(product(_times_count(addend, summed - read).factors), self.dtype)
        sources = self._in_order(read, addend.parts)
        outputs = (*(axis for axis in self.dims if axis not in places), groups)
        fold = summing(value, sources, outputs, ir.all_of(addend.conditions), Grouping(groups, code))
        return TwoSteps(fold, Addend(), frozenset(), placed)

    def _for_each_pair(self, addend: Addend) -> TwoSteps:
        """No side can be folded away. With a group for each source, tiles still skip and share as on the way there."""
        summed = self._summed(addend)
        over = in_reading_order(summed & ir.axes_of(addend.parts), addend.parts)
        value = cast(product(_times_count(addend, summed.difference(over)).factors), self.dtype)
        groups = Axis("places", "places", ir.size_of(self.sources))
        outputs = (*(axis for axis in self.dims if axis not in self.sources), groups)
        grouping = Grouping(groups, position_along(self.sources))
        mask, lanes = ir.all_of(addend.conditions), [axis for axis in outputs if axis in self.targets][-1]
        if over:  # The targets' features then differ from row to row, so a tile cannot pack them once.
            value, mask = (self.results.with_innermost(x, lanes) for x in (value, mask))
        fold = summing(value, (*over, *self.sources), outputs, mask, grouping)
        return TwoSteps(replace(fold, targets=self.targets), Addend(), frozenset(), self.sources)

    def _first_axes(self, addend: Addend) -> tuple[tuple[Axis, ...], frozenset[Axis]]:
        """The sources and the targets of the first step."""
        summed = self._summed(addend)
        if summed.issuperset(self.sources):
            return self.sources, self.targets
        if self.targets and summed >= self.targets and self.sources[0] not in dict(addend.places):
            # Twins come last, since a kernel runs along its last source.
            twins = sorted(self.targets, key=lambda axis: (axis.role == "target", self.outputs.index(axis)))
            return tuple(twins), frozenset(self.sources)
        return in_reading_order(summed.difference(self.sources) or summed, addend.parts), frozenset()

    def _in_order(self, axes: Collection[Axis], parts: Sequence[Expr]) -> tuple[Axis, ...]:
        """As the variable has them if it has them all. Otherwise as the result does, each source beside its twin."""
        if set(axes) <= set(self.dims):
            return tuple(axis for axis in self.dims if axis in axes)
        twins = [[axis, *(source for source in self.sources if source.name == axis.name)] for axis in self.outputs]
        known = dict.fromkeys(axis for group in (*twins, self.sources) for axis in group if axis in axes)
        return (*known, *in_reading_order(set(axes).difference(known), parts))

    def _in_two_steps(self, addend: Addend) -> TwoSteps:
        sources, targets = self._first_axes(addend)
        inside, outside = addend.split(lambda part: not part.axes.isdisjoint(sources))
        read, left = ir.axes_of(inside.parts), self._summed(addend).difference(sources)
        outside = replace(_times_count(outside, set(sources) - read), features=frozenset(), places=())
        if not inside.parts:
            return TwoSteps(None, outside, left)
        outputs = self._in_order(read.difference(sources), inside.parts)
        value, mask = _term(inside.factors, self.dtype), ir.all_of(inside.conditions)
        # Under the axes that the values' columns have, features can share a pass with the gradient by the values.
        shared = {axis: axis._replace(role="shared") for axis in addend.features if axis in outputs and targets}
        shared = {axis: column for axis, column in shared.items() if column not in read}
        value, mask = (with_free_axes(x, shared) for x in (value, mask))
        outputs, kind = tuple(shared.get(axis, axis) for axis in outputs), SumOfShares if self.has_shares else Sum
        fold = summing(value, tuple(axis for axis in sources if axis in read), outputs, mask, kind=kind)
        return TwoSteps(replace(fold, targets=targets & read), outside, left, as_columns=tuple(shared))

    def _steps_of(self, addend: Addend) -> list[TwoSteps]:
        if any(axis in self.dims for axis, _ in addend.places):
            return [self._scattered(addend)]
        if self._is_along_pairs and any(isinstance(node, ir.Pipeline) for node in ir.walk(*addend.parts)):
            return [self._for_each_pair(addend)]
        halves = self._multiplied_out(addend)
        # Halves cancel where points lie far from the origin. A few features can each afford weights of their own.
        if len(halves) > 1 and ir.size_of(addend.features) <= FEW_FEATURES:
            halves = list(one_by_one(addend, sorted(addend.features, key=self.dims.index)))
        return [self._in_two_steps(half) for half in halves]

    def _visits_every_pair(self, addend: Addend) -> bool:
        """Whether it reads moving points and has no columns, so that no strategy gains by keeping its sides apart."""
        pairwise = list(filter(self._is_pairwise, addend.factors))
        moves = any(isinstance(v, ir.Tracked) and self.sources[-1] in v.dims for v in ir.variables(*pairwise))
        return moves and ir.axes_of(addend.parts) <= ir.axes_of(pairwise)

    def steps(self, addends: Iterable[Addend]) -> list[TwoSteps]:
        by_columns: dict[frozenset[Axis], list[Addend]] = {}
        for addend in map(at_its_places, addends):
            addend = self._inner_sum(addend, addend.features.difference(self.dims))
            columns = self._columns(addend)
            by_columns.setdefault(columns, []).append(self._inner_sum(addend, columns))
        found: list[TwoSteps] = []
        for columns, listed in by_columns.items():
            rest = replace(self, outputs=tuple(axis for axis in self.outputs if axis not in columns))
            addends = collected(listed) if columns or all(map(self._visits_every_pair, listed)) else listed
            found += [step for addend in addends for step in rest._steps_of(addend)]
        return _as_wide_as_the_others(found)

    def _with_first(self, step: TwoSteps) -> Addend:
        if step.first is None:
            return step.outside
        (total,) = self.results.of([step.first])
        if step.placed:
            dims = (*total.dims[:-1], *step.placed)
            return Addend((Variable(array_of(total).reshape(ir.shape_of(dims)), dims, total.dtype),))
        total = without_repeats(total, ir.axes_of(ir.exprs_in(step.first)))
        total = ir.renamed(total, {axis._replace(role="shared"): axis for axis in step.as_columns})
        # With no pair, the variable itself may be missing, and so may what multiplies the total.
        return step.outside.times(total).where(is_nonzero(total)) if step.outside.factors else step.outside.times(total)

    def finished(self, steps: Sequence[TwoSteps], dtype: DType) -> list[Variable]:
        """Arrays along `dims`, in some order, whose sum is the gradient."""
        by_axes: dict[frozenset[Axis], list[Addend]] = {}
        for step in steps:
            by_axes.setdefault(step.left, []).append(self._with_first(step))
        found = []
        for left, addends in by_axes.items():
            total = functools.reduce(functools.partial(added, least=F64), addends)
            read = left & ir.axes_of(total.parts)
            total = _times_count(total, left - read)
            if read:
                sources, mask = in_reading_order(read, total.parts), ir.all_of(total.conditions)
                found += self.results.of([summing(product(total.factors, F64), sources, self.dims, mask)])
            elif isinstance(array := total.expr(), Variable) and array.axes == set(self.dims):
                found.append(array)
            else:
                found += self.results.of([summing(cast(total.expr(F64), dtype), (), self.dims)])
        return found
