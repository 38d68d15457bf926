"""From the cotangent of a fold's result to that of each pair's operands, as the aggregate declares it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .. import ir
from ..arrays import DType
from ..catalog.aggregates import (
    Cov,
    MaxBy,
    Mean,
    MinBy,
    Normalized,
    OfTwoValues,
    Weighted,
    aggregate_of,
    position_along,
)
from ..ir import F64, I64, TRUE, Constant, Expr, Fold, Variable, call, cast, parameter
from .addends import Addend, is_nonzero, presence
from .arrays import Results
from .weights import Denominators, Scale, as_normalized, weighing


class Flow(NamedTuple):
    """Addends of the cotangents of a pair's operands. Each flow is summed on its own, in `dtype`."""

    addends: list[tuple[Expr, Addend]]
    dtype: DType


class _ToPairs:
    """The `Backward` that an aggregate states its derivative to. The protocol says what each method means."""

    def __init__(self, fold: Fold, result: Variable, cotangent: Expr, results: Results, varies: Callable[[Expr], bool]):
        self._fold, self._aggregate, self._results, self._varies = fold, aggregate_of(fold), results, varies
        self.result: Expr = result
        self._cotangent = Addend((cotangent,), (ir.present(result),)).expr(result.dtype)
        self._by_moments: list[tuple[tuple[Expr, ...], Expr]] = []
        self.addends: list[tuple[Expr, Addend]] = []
        weights = [self._aggregate.weight] if isinstance(self._aggregate, Weighted) else []
        self.dtype = np.result_type(result.dtype, *(w.dtype for w in weights if w is not None))

    def _seed(self, expr: Expr) -> Addend:
        """Where it is 0, as for a missing result, its pairs are left out, whatever they hold."""
        stored = self._results.stored(expr)
        return Addend((stored,), (is_nonzero(stored),))

    def _values(self) -> list[Expr]:
        aggregate = self._aggregate
        return [aggregate.value, *([aggregate.other] if isinstance(aggregate, OfTwoValues) else [])]

    def _taking_part(self, *read: Expr) -> list[Expr]:
        """Without `skipna`, only the values that are `read` need a test: the others make a result missing."""
        aggregate = self._aggregate
        values = [c for x in (self._values() if aggregate.skipna else read) for c in presence(x)]
        return [*values, *(weighing(aggregate) if isinstance(aggregate, Weighted) else [])]

    def by_pair(self, operand: Expr, derivative: Expr) -> None:
        if self._varies(operand):
            seed = self._seed(self._cotangent).times(derivative)
            self.addends.append((operand, seed.where(*self._taking_part(self._aggregate.value))))

    def by_share(self) -> None:
        mean, value = as_normalized(self._fold), self._aggregate.value
        assert mean is not None
        if self._varies(value):
            (scale,) = Denominators(mean).scales(self._results, self._cotangent)
            self.addends.append((value, self._over_total(Constant(1, F64), scale).joined(scale.exponential)))

    def _over_total(self, derivative: Expr, scale: Scale) -> Addend:
        total = cast(scale.total, F64)
        has_pairs = ir.all_of([is_nonzero(self._cotangent), is_nonzero(total), ir.present(total), scale.serves])
        relative = Addend((self._cotangent, derivative, call("divide", Constant(1, F64), total)), (has_pairs,))
        return self._seed(cast(relative.expr(), self.dtype))

    def to_winner(self, key: Expr, greatest: bool) -> None:
        fold, aggregate = self._fold, self._aggregate
        if not self._varies(aggregate.value):
            return
        position = position_along(fold.sources)
        pick = (MaxBy if greatest else MinBy)(
            value=position,
            dtype=I64,
            skipna=True,
            where=aggregate.where,
            key=key,
            rank=aggregate.new_axis,
            fill=Constant(-1, I64),
        )
        (winner,) = self._results.of([replace(fold, aggregate=pick)])
        seed = self._seed(self._cotangent)
        if not fold.targets or ir.has_reach(fold.mask):
            # Each source asks the few targets in its reach whether it has won, which on dask needs only a halo.
            self.addends.append((aggregate.value, seed.where(call("equal", position, winner))))
            return
        places = []
        left: Expr = winner
        for axis in fold.sources[:0:-1]:
            size = parameter(axis.size, I64)
            places.append((axis, call("remainder", left, size)))
            left = call("floor_divide", left, size)
        placed = replace(seed, places=((fold.sources[0], left), *reversed(places)))
        self.addends.append((aggregate.value, placed.where(call("less_equal", Constant(0, I64), winner))))

    def moment(self, *values: Expr) -> Expr:
        aggregate = self._aggregate
        assert isinstance(aggregate, Normalized)
        if not values:
            return cast(next(Denominators(self._fold).scales(self._results, self._cotangent)).total, F64)
        if isinstance(aggregate, Mean):
            return self.result
        others = [ir.present(x) for x in self._values() if x not in values and aggregate.skipna]
        mean = Mean(
            value=values[0],
            dtype=F64,  # Deviations from a large mean need more digits than the data has.
            skipna=aggregate.skipna,
            where=ir.all_of([aggregate.where, *others]),
            weight=aggregate.weight,
            log_weight=aggregate.log_weight,
            fill=Constant(np.nan, F64),
        )
        shared = {name: getattr(mean, name) for name in ("dtype", "skipna", "where", "weight", "log_weight", "fill")}
        moment = mean if len(values) == 1 else Cov(value=values[0], other=values[1], **shared)
        return self._results.of([replace(self._fold, aggregate=moment)])[0]

    def by_moment(self, values: tuple[Expr, ...], derivative: Expr) -> None:
        self._by_moments.append((values, derivative))
        self.dtype = F64 if len(values) > 1 else self.dtype

    def flows(self) -> list[Flow]:
        if not self._by_moments:
            return [Flow(self.addends, self.dtype)]
        scales = Denominators(self._fold).scales(self._results, self._cotangent)
        return [
            Flow([each for moment in self._by_moments for each in self._through(*moment, scale)], self.dtype)
            for scale in scales
        ]

    def _times_deviation(self, seed: Addend, x: Expr) -> list[Addend]:
        """seed × (x − its mean), as two addends, each of which has a factor for either side of a pair."""
        shifted = seed.times(self.moment(x), Constant(-1, self.dtype)).expr()
        stored = self._results.stored(cast(shifted, self.dtype))
        return [
            seed.times(x).where(*self._taking_part(x)),
            replace(seed, factors=(stored,)).where(*self._taking_part()),
        ]

    def _through(self, values: tuple[Expr, ...], derivative: Expr, scale: Scale) -> list[tuple[Expr, Addend]]:
        """A moment is a weighted mean of some term. A weight moves it by that term's deviation."""
        aggregate = self._aggregate
        assert isinstance(aggregate, Normalized)
        weight, score = aggregate.weight, aggregate.log_weight
        weights = [x for x in (weight, score) if x is not None and self._varies(x)]
        if not weights and not any(map(self._varies, values)):
            return []
        seed = self._over_total(derivative, scale)
        found: list[tuple[Expr, Addend]] = []
        if len(values) == 1 and self._varies(values[0]):
            found = [(values[0], seed.where(*self._taking_part(values[0])))]
        elif len(values) == 2:
            sides = [values] if values[0] == values[1] else [values, values[::-1]]
            both = Addend().times(Constant(2 // len(sides), F64))
            found = [(x, a.joined(both)) for x, y in sides if self._varies(x) for a in self._times_deviation(seed, y)]
        for operand in weights:
            if len(values) == 1:
                found += [(operand, addend) for addend in self._times_deviation(seed, values[0])]
            else:  # Multiplied out, the terms would cancel beside a large mean.
                term = call("multiply", *(call("subtract", cast(x, F64), self.moment(x)) for x in values))
                deviation = call("subtract", term, self.moment(*values))
                found.append((operand, seed.times(deviation).where(*self._taking_part(*values))))
        weighed = scale.exponential if weight is None else scale.exponential.times(weight)
        return [(x, addend.joined(scale.exponential if x is weight else weighed)) for x, addend in found]


def flows(
    fold: Fold, result: Variable, cotangent: Expr, results: Results, varies: Callable[[Expr], bool]
) -> list[Flow]:
    """`varies` tells the operands that lead to a wanted variable. Each addend has the fold's mask."""
    backward, aggregate = _ToPairs(fold, result, cotangent, results, varies), aggregate_of(fold)
    aggregate.derivative(backward)
    mask = ir.all_of([fold.mask, aggregate.where])
    return [
        flow._replace(addends=[(x, a.where(TRUE if a.places else mask)) for x, a in flow.addends])
        for flow in backward.flows()
    ]
