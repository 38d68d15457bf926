"""Folding in two steps, where the first makes partial results that many targets share."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from .. import ir
from ..catalog.monoids import float_plus
from ..ir import BOOL, F32, F64, I64, Axis, Expr, Grouping, Variable, call, cast
from ..rounding import WORTH_GROUPING
from ..stages import Produced, Result, Stage, Tally, Total
from .derived import Derived
from .factors import plain_factors
from .labels import direction_of

Finish = Callable[[Stage], Stage]


def _unchanged(stage: Stage) -> Stage:
    return stage


def distributed(tally: Tally) -> Tally:
    """The tally with each product in its operands and conditions listed factor by factor, if it is a sum.

    A product passes the test for a weight, `weighs`, exactly if each of its factors does.
    """
    if float_plus(tally) != "sum":
        return tally
    conditions = []
    for condition in tally.conditions:
        is_weight = condition.op == "weighs"
        conditions += [call("weighs", f) for f in plain_factors(condition.args[0])] if is_weight else [condition]
    factors = tuple(factor for operand in tally.operands for factor in plain_factors(operand))
    return replace(tally, conditions=tuple(dict.fromkeys(conditions)), operands=factors)


def components(exprs: list[Expr], axes: frozenset[Axis]) -> list[frozenset[Axis]]:
    """`axes` in groups that are as small as they can be, such that no expression reads two groups."""
    found: list[frozenset[Axis]] = []
    for expr in exprs:
        joined = [part for part in found if part & expr.axes]
        found = [part for part in found if part not in joined] + [(expr.axes & axes).union(*joined)]
    return found


def _sums_in_two_steps(stage: Stage, tallies: Sequence[Tally]) -> bool:
    """Whether each tally can be taken of partial results, with its factors that read targets applied later."""
    if stage.grouping or stage.variances:
        return False
    return all(
        tally.score is None if plus == "sum" else plus and tally.operands[0].axes.isdisjoint(stage.targets)
        for tally, plus in zip(tallies, map(float_plus, tallies), strict=True)
    )


def _pairwise(stage: Stage, tallies: Sequence[Tally]) -> list[Expr]:
    return [e for e in (*ir.conjuncts(stage.mask), *ir.exprs_in(tuple(tallies))) if e.axes & stage.targets]


def _in_two_steps(
    stage: Stage,
    tallies: Sequence[Tally],
    later: Collection[Expr],
    early: Stage,
    sources: tuple[Axis, ...],
    finished: Finish = _unchanged,
) -> Stage:
    """`stage` as two: an early stage that makes partial results, and the returned one that folds them over `sources`.

    `early` gives the axes of the first. The factors, conditions and masks that are in `later` go to the second.
    """
    # Counts pass through floats, which must hold them exactly.
    exact = ir.size_of(stage.sources) <= 2**24 or all(tally.kind != "count" for tally in tallies)
    dtype = np.result_type(F32 if exact else F64, *(tally.dtype for tally in tallies))
    masks = ir.conjuncts(stage.mask)

    def keep(exprs: Sequence[Expr], late: bool) -> tuple[Expr, ...]:
        return tuple(expr for expr in exprs if (expr in later) == late)

    def partial(number: int) -> Result:
        value: Expr = Total("value", (number,), dtype)
        if float_plus(tallies[number]) != "sum":
            value = call("where", Total("seen", (number,), BOOL), value, ir.Constant(np.nan, dtype))
        return Result(value)

    early = replace(
        early,
        scattered_targets=stage.scattered_targets,
        tallies=tuple(
            replace(t, conditions=keep(t.conditions, False), operands=keep(t.operands, False)) for t in tallies
        ),
        results=tuple(map(partial, range(len(tallies)))),
        mask=ir.all_of(keep(masks, False)),
    )
    if early.grouping:  # The stream kernel tests a whole term for NaN, not factor by factor.
        early = replace(early, tallies=tuple(_as_one_term(tally) for tally in early.tallies))
    early = finished(early) if len(early.sources) == 1 else separated(early, finished)
    late = tuple(
        replace(
            tally,
            kind="real" if tally.kind == "count" else tally.kind,
            conditions=keep(tally.conditions, True),
            operands=(
                *(cast(f, dtype) for f in keep(tally.operands, True)),
                Variable(Produced(early, n), early.outputs, dtype),
            ),
            skip_nan=False,
            dtype=dtype,
        )
        for n, tally in enumerate(tallies)
    )
    return replace(stage, tallies=late, sources=sources, mask=ir.all_of(keep(masks, True)), order=None)


def _as_one_term(tally: Tally) -> Tally:
    product = ir.chain("multiply", tally.operands) if tally.skip_nan else None
    return replace(tally, skip_nan=False) if product is None else replace(tally, operands=(product,))


def with_sources_for_targets(stage: Stage, targets: Collection[Axis], sources: tuple[Axis, ...]) -> tuple[Axis, ...]:
    return tuple(dict.fromkeys(new for axis in stage.outputs for new in (sources if axis in targets else (axis,))))


def separated(stage: Stage, finished: Finish = _unchanged) -> Stage:
    """Σᵢⱼ a(i′, i)·b(j′, j)·x(i, j) = Σⱼ b(j′, j) Σᵢ a(i′, i)·x(i, j), and likewise for min and max.

    Weights that factor by axis are applied one factor at a time, each in a stage of its own. `finished` gets each
    of those stages.
    """
    if len(stage.sources) < 2 or len(stage.targets) < 2:
        return stage
    tallies = [distributed(tally) for tally in stage.tallies]
    pairwise = _pairwise(stage, tallies)
    parts = components(pairwise, stage.targets | set(stage.sources))
    if len(parts) < 2 or not _sums_in_two_steps(stage, tallies) or not all(part - stage.targets for part in parts):
        return stage
    last = max(parts, key=lambda part: max(stage.sources.index(axis) for axis in part - stage.targets))
    sources = tuple(axis for axis in stage.sources if axis in last)
    others = tuple(axis for axis in stage.sources if axis not in last)
    early = Stage((), (), others, with_sources_for_targets(stage, last, sources), stage.targets - last)
    late = _in_two_steps(stage, tallies, [e for e in pairwise if e.axes & last], early, sources, finished)
    return finished(replace(late, targets=stage.targets & last))


def _grouped_by(labels: Variable) -> tuple[Grouping, Variable]:
    """The sources grouped by their labels, and the label of each group."""
    distinct, numbers = np.unique(labels.values, return_inverse=True)
    groups = Axis(labels.dims[0].name, "label", len(distinct))
    grouping = Grouping(groups, Variable(numbers.astype(I64), labels.dims, I64, label=True))
    return grouping, Variable(distinct, (groups,), labels.dtype, label=True)


def by_label(stage: Stage, derived: Derived) -> Stage:
    """Σⱼ w(i, label(j))·x(j) = Σₗ w(i, l)·(Σ x(j) over the j labelled l).

    Where labels repeat, as days of the year do, the sources of each label are folded first and weighted once.
    """
    if len(stage.sources) > 1 or not stage.targets or stage.sources[0].size < WORTH_GROUPING:
        return stage
    (source,), tallies = stage.sources, [distributed(tally) for tally in stage.tallies]
    pairwise = _pairwise(stage, tallies)
    labels = [variable for variable in ir.variables(*pairwise) if source in variable.dims]
    if len(labels) != 1 or not labels[0].label or labels[0].dims != (source,) or direction_of(labels[0]):
        return stage
    grouping, grouped = derived(_grouped_by, labels[0])
    if (groups := grouping.axis).size * 2 > source.size or not _sums_in_two_steps(stage, tallies):
        return stage
    early = Stage(
        (),
        (),
        stage.sources,
        with_sources_for_targets(stage, stage.targets, (groups,)),
        frozenset(),
        grouping=grouping,
    )
    late = _in_two_steps(stage, tallies, pairwise, early, (groups,))
    return ir.rewritten(late, lambda node: grouped if node == labels[0] else node, ("variable",))
