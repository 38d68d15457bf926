"""A fold, and an inner fold within an expression."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from ..arrays import DType
from .axes import Axis
from .building import (
    TRUE,
    conjuncts,
)
from .nodes import (
    Expr,
)


class Pipeline(Expr):
    """The result of a producer fold (`op` is sum, min or max, over `over`), read by the fold around it.

    Unfused, the producer runs first and stores its result. Fused, the consumer computes it tile by tile.
    """

    detail: tuple[tuple[Axis, ...], bool, bool]

    def __init__(self, kind: str, body: Expr, over: tuple[Axis, ...], skipna: bool, fused: bool = False) -> None:
        super().__init__(f"inner_{kind}", (body,), body.dtype, (over, skipna, fused))

    @property
    def kind(self) -> str:
        return self.op.removeprefix("inner_")

    @property
    def over(self) -> tuple[Axis, ...]:
        return self.detail[0]

    @property
    def skipna(self) -> bool:
        return self.detail[1]

    @property
    def fused(self) -> bool:
        return self.detail[2]

    @property
    def positions(self) -> dict[Axis, Expr] | None:
        """The position along each of its axes, if it only picks an entry of a table, as `xf.take` does."""
        body = self.args[0]
        tests = conjuncts(body.args[0]) if body.op == "where" and self.kind == "max" else []
        positions = {axis: test.args[1] for test in tests if test.op == "is_at" for axis in test.args[0].axes}
        return positions if len(tests) == len(self.over) and positions.keys() == set(self.over) else None

    def _axes(self) -> frozenset[Axis]:
        return self.args[0].axes.difference(self.over)


PIPELINES = ("inner_sum", "inner_min", "inner_max")


@dataclass(frozen=True, kw_only=True)
class AggregateNode:
    """What a fold gathers for each target. Each aggregate is a subclass, in `catalog/aggregates`, with more fields."""

    name: ClassVar[str]  # as users call it

    value: Expr
    dtype: DType  # of the result
    skipna: bool
    where: Expr = TRUE  # a condition on the pairs, beside the fold's mask

    @property
    def new_axis(self) -> Axis | None:
        """A last axis that the aggregate adds to the result, such as that of the best k."""
        return None


@dataclass(frozen=True)
class Grouping:
    axis: Axis
    group: Expr  # each pair's place on `axis`, or a negative number for none. It may read any other axis.


@dataclass(frozen=True)
class Fold:
    """An aggregate over `sources`, for each position in `outputs`, of the pairs that `mask` admits."""

    aggregate: AggregateNode
    sources: tuple[Axis, ...]
    outputs: tuple[Axis, ...]  # with the grouping's axis, and without the aggregate's `new_axis`
    targets: frozenset[Axis] = frozenset()  # the outputs that only the target side has
    mask: Expr = TRUE
    grouping: Grouping | None = None

    @property
    def result_axes(self) -> tuple[Axis, ...]:
        new = self.aggregate.new_axis
        return self.outputs if new is None else (*self.outputs, new)
