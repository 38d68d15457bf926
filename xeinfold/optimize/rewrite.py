"""Equations on the IR. Each rule takes a fold of one aggregate, and changes it only where its side condition holds."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import filterfalse

from .. import ir
from ..catalog.aggregates import Normalized, Takes, Weighted, aggregate_of
from ..ir import BOOL, F32, F64, I64, Expr, Fold, Pipeline, Variable, cast
from ..ramp import Ramp
from ..rounding import MOST_TERMS, SAFE_DECAY
from .normal import is_exactly, mask_from_choices, mean_of_two_sides, mean_within_reach, targets_from_mask

_FACTORABLE = ("multiply", "cast", "divide", "negative", "where")


def factors_of(expr: Expr) -> list[Expr]:
    """The factors of a product, also where exponentials are cast, divided, negated or chosen over 0."""
    known: dict[Expr, list[Expr]] = {}
    for node in ir.children_first(expr, stop=lambda node: node.op not in _FACTORABLE):
        parts = _own_factors(node, known)
        known[node] = parts if len(parts) <= MOST_TERMS else _condensed(parts)
    return known[expr]


def _own_factors(expr: Expr, known: Mapping[Expr, list[Expr]]) -> list[Expr]:
    def with_exp(arg: Expr) -> list[Expr]:
        return known[arg] if any(map(_is_exp, known[arg])) else []

    one: Expr = ir.Constant(1, expr.dtype)
    if expr.op == "cast" and expr.args[0].dtype.kind == "f" and (parts := with_exp(expr.args[0])):
        return [cast(part, expr.dtype) for part in parts]
    if expr.op == "divide" and (parts := with_exp(expr.args[0])):
        return [*parts, ir.call("divide", one, expr.args[1])]
    if expr.op == "negative" and (parts := with_exp(expr.args[0])):
        return [*parts, ir.Constant(-1, expr.dtype)]
    if expr.op == "where":
        condition, yes, no = expr.args
        for inside, kept, other in (condition, yes, no), (ir.negation(condition), no, yes):
            if is_exactly(other, 0) and (parts := with_exp(kept)):
                rest = functools.reduce(functools.partial(ir.call, "multiply"), filterfalse(_is_exp, parts), one)
                return [*filter(_is_exp, parts), ir.call("where", inside, rest, other)]
    return [part for arg in expr.args for part in known[arg]] if expr.op == "multiply" else [expr]


def _condensed(factors: list[Expr]) -> list[Expr]:
    """The same product in two factors at most: one exponential, and the rest."""
    power = ir.chain("add", (cast(ir.uncast(factor).args[0], F64) for factor in factors if _is_exp(factor)))
    exp = None if power is None else cast(ir.call("exp", power), factors[0].dtype)
    return [part for part in (exp, ir.chain("multiply", filterfalse(_is_exp, factors))) if part is not None]


def _is_exp(expr: Expr) -> bool:
    return ir.uncast(expr).op == "exp"


def mask_from_reach(fold: Fold) -> Fold:
    """Σ gate(m, x) = Σ x over the pairs where m, and likewise for a weight, of which 0 is absent.

    With `skipna`, a boolean factor of a weight is a mask too: 0 × NaN is then as absent as 0.
    """
    aggregate, masks = aggregate_of(fold), list[Expr]()
    if aggregate.takes is Takes.SUMMANDS and aggregate.value.op == "gate":
        inside, value = aggregate.value.args
        masks.append(inside)
        aggregate = replace(aggregate, value=value)
    if isinstance(aggregate, Weighted) and aggregate.weight is not None:
        conditions, weight = _gate_and_booleans_apart(aggregate.weight, aggregate.skipna)
        masks += conditions
        aggregate = replace(aggregate, weight=weight)
    return replace(fold, aggregate=aggregate, mask=ir.all_of([fold.mask, *masks]))


def _gate_and_booleans_apart(weight: Expr, skipna: bool) -> tuple[list[Expr], Expr | None]:
    """The conditions outside which `weight` is absent, and what is left of it inside them; None if that is 1."""
    conditions = []
    if weight.op == "gate":
        inside, weight = weight.args
        conditions.append(inside)
    factors = ir.terms(weight, "multiply")
    if not skipna and len(factors) != 1:
        return conditions, weight
    conditions += [ir.uncast(factor) for factor in factors if ir.uncast(factor).dtype == BOOL]
    return conditions, ir.chain("multiply", (factor for factor in factors if ir.uncast(factor).dtype != BOOL))


def weights_to_logs(fold: Fold) -> Fold:
    """Where only the ratios of weights matter, the weight w·exp(x) is w with the log-weight x, which never underflows.

    Exponentials that are known not to underflow, as those of truncated tapers are, stay in the weight.
    """
    aggregate = fold.aggregate
    if not isinstance(aggregate, Normalized) or aggregate.weight is None:
        return fold
    factors = factors_of(aggregate.weight)
    powers = [ir.uncast(factor) for factor in factors if _is_exp(factor)]
    if sum(map(ir.greatest_decay, powers)) <= SAFE_DECAY:
        return fold
    dtype = F32 if all(power.dtype == F32 for power in powers) else F64
    log_weight = ir.chain("add", (cast(power.args[0], dtype) for power in powers))
    weight = ir.chain("multiply", (factor for factor in factors if not _is_exp(factor)))
    return replace(fold, aggregate=replace(aggregate, weight=weight, log_weight=log_weight))


def fuse(fold: Fold) -> Fold:
    """A producer runs inside its consumer if its groups are the consumer's targets paired with a folded dimension.

    Stored, its result would be as large as the pairs. A producer that reads one side alone is cheaper run once.
    """
    enclosing = {axis for node in ir.walk(*ir.exprs_in(fold)) if isinstance(node, Pipeline) for axis in node.over}

    def rule(node: Expr) -> Expr:
        if not isinstance(node, Pipeline):
            return node
        largest = max(len(variable.axes & node.axes) for variable in ir.variables(node))
        if largest == len(node.axes) and not node.axes & enclosing:
            return node
        return Pipeline(node.kind, node.args[0], node.over, node.skipna, fused=True)

    return ir.rewritten(fold, rule, ir.PIPELINES)


def narrow(fold: Fold) -> Fold:
    """Where a product ends as float32, compute its exponentials and arcs in float32.

    Factors along different axes are also rounded one by one, so that the product can be taken apart.
    """

    def narrowed(expr: Expr) -> Expr:
        costly: dict[Expr, Expr] = {}
        for node in ir.children_first(expr, stop=lambda node: node.op not in ("exp", "arc", "multiply", "negative")):
            is_outer = node.op == "multiply" and all(arg.axes != node.axes for arg in node.args)
            has_costly = node.op in ("multiply", "negative") and costly.keys() & node.args
            if node.op in ("exp", "arc") or is_outer or has_costly:
                args = tuple(costly.get(arg) or cast(arg, F32) for arg in node.args)
                costly[node] = Expr(node.op, args, F32, node.detail)
        return costly.get(expr) or cast(expr, F32)

    def rule(node: Expr) -> Expr:
        is_narrowing = node.op == "cast" and node.dtype == F32 and node.args[0].dtype == F64
        return narrowed(node.args[0]) if is_narrowing else node

    return ir.rewritten(fold, rule, ("exp", "arc", "multiply"))


def widen_ramps(fold: Fold) -> Fold:
    """Evenly spaced integers that are only cast or compared may as well be int64, which windows and taps can extend."""

    def widened(expr: Expr) -> Expr | None:
        if not (isinstance(expr, Variable) and isinstance(expr.data, Ramp) and expr.dtype.kind in "iu"):
            return None
        return Variable(replace(expr.data, dtype=I64), expr.dims, I64, expr.label)

    def rule(node: Expr) -> Expr:
        if not (node.op in ir.COMPARISONS or (node.op == "cast" and node.dtype in (I64, F64))):
            return node
        args = [wide for arg in node.args if arg.dtype != I64 and (wide := widened(arg)) is not None]
        if len(args) < len(node.args):
            return node
        return cast(args[0], node.dtype) if node.op == "cast" else ir.call(node.op, *args)

    return ir.rewritten(fold, rule, ("cast", *ir.COMPARISONS))


Rule = Callable[[Fold], Fold]
# These settle what a fold means (a weight that never underflows), so both engines get them.
NORMALIZING: tuple[Rule, ...] = (mask_from_reach, weights_to_logs)
OPTIMIZING: tuple[Rule, ...] = (
    widen_ramps,
    mask_from_choices,
    targets_from_mask,
    mean_within_reach,
    fuse,
    narrow,
    mean_of_two_sides,
)


def by_rules(fold: Fold, rules: Iterable[Rule]) -> Fold:
    return functools.reduce(lambda done, rule: rule(done), rules, fold)


def normalized(fold: Fold) -> Fold:
    return by_rules(fold, NORMALIZING)


def optimized(fold: Fold) -> Fold:
    return by_rules(fold, OPTIMIZING)
