"""Finding weights that decay exponentially with the difference of target and source labels.

exp(r·(t − s)) is exp(r·t) times exp(−r·s). The second factor reads the source alone, so targets can share sums.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from .. import ir
from ..ir import Axis, Constant, Expr
from ..stages import Tally, reads_labels_only
from .labels import scalar_value
from .monotone import scaled_part
from .rewrite import factors_of


@dataclass(frozen=True)
class Linear:
    """The function `slope * difference + intercept` of a difference of labels."""

    difference: Expr  # a subtraction of a source's label from a target's, or the reverse
    slope: float = 1
    intercept: float = 0

    def scaled(self, factor: float, added: float = 0) -> Linear:
        return Linear(self.difference, self.slope * factor, self.intercept * factor + added)


def line_of(expr: Expr, pair: frozenset[Axis], signs: Mapping[Expr, int]) -> Linear | None:
    """`expr` as a line, if it is one. `signs` has the sign that is assumed of what stands in each `absolute`."""
    factor, added = 1.0, 0.0
    while not (expr.op == "subtract" and {arg.axes for arg in expr.args} == {frozenset({axis}) for axis in pair}):
        numbers = [scalar_value(arg) for arg in expr.args] if expr.op in ("add", "subtract") else []
        if expr.op == "cast" or expr in signs:
            expr, factor = expr.args[0], factor * signs.get(expr, 1)
        elif expr.op == "negative":
            expr, factor = expr.args[0], -factor
        elif scaled := scaled_part(expr):
            expr, factor = scaled[0], factor * scaled[1]
        elif numbers and numbers[1] is not None:
            expr, added = expr.args[0], added + factor * numbers[1] * (1 if expr.op == "add" else -1)
        elif numbers and numbers[0] is not None:
            expr, added, factor = expr.args[1], added + factor * numbers[0], factor * (1 if expr.op == "add" else -1)
        else:
            return None
    is_exact = expr.dtype == ir.I64 or expr.dtype.kind == "f"
    return Linear(expr, factor, added) if is_exact and reads_labels_only(expr) and math.isfinite(added) else None


def _logarithm(factor: Expr) -> Expr | None:
    """x for exp(x), and x·log(b) for a power of a number b."""
    if factor.op == "exp":
        return factor.args[0]
    if factor.op == "power" and factor.dtype.kind == "f" and 0 < (base := scalar_value(factor.args[0]) or 0) < math.inf:
        return ir.call("multiply", ir.cast(factor.args[1], ir.F64), ir.parameter(math.log(base), ir.F64))
    return None


def _with_power_as_score(tally: Tally, target: Axis) -> Tally:
    """exp(a + b), where only a reads the target, is a decay too. As a score, b cannot overflow on its own.

    Only for shares: a score treats ∞ and NaN in its own way, and a huge one drowns the others even if its term is 0.
    """
    if not tally.has_shares:
        return tally
    factors = [factor for x in tally.operands for factor in factors_of(x)]
    reading = [ir.uncast(factor) for factor in factors if target in factor.axes]
    if len(reading) != 1 or reading[0].op != "exp" or (power := ir.uncast(reading[0].args[0])).dtype.kind != "f":
        return tally
    if power.op not in ("add", "subtract") or not any(x.axes and target not in x.axes for x in power.args):
        return tally
    rest = ir.chain("multiply", (ir.cast(x, tally.dtype) for x in factors if target not in x.axes))
    # A score leaves out by itself what weighs nothing.
    kept = tuple(c for c in tally.conditions if c.op != "weighs" or ir.uncast(c.args[0]) != reading[0])
    skip_nan = len(kept) < len(tally.conditions)
    return replace(tally, conditions=kept, operands=(rest,) if rest else (), score=power, skip_nan=skip_nan)


def _with_score_as_sum(tally: Tally, target: Axis) -> Tally:
    """a − b is a + (−b), so that a decay is one of the score's addends however it is written."""

    def is_sum(node: Expr) -> bool:
        """Not the difference of the labels themselves, in which each side reads one axis."""
        return node.op in ("add", "subtract") and any(target in x.axes and len(x.axes) > 1 for x in node.args)

    def as_sum(node: Expr) -> Expr:
        if node.op != "subtract" or not is_sum(node) or not all(x.axes for x in node.args):
            return node
        return ir.call("add", node.args[0], ir.call("negative", node.args[1]))

    return tally if tally.score is None or not is_sum(tally.score) else ir.map_exprs(tally, ir.transformer(as_sum))


def without_decay(tallies: Sequence[Tally], target: Axis) -> tuple[Expr | None, tuple[Tally, ...]] | None:
    """The logarithm of the one factor that reads `target`, if any does, and the tallies without it.

    None if the tallies read the target in another way.
    """
    tallies = [_with_score_as_sum(_with_power_as_score(tally, target), target) for tally in tallies]
    neutral: dict[Expr, Expr] = {}
    logarithms, marked = dict[Expr, Expr | None](), []
    for tally in tallies:
        parts = [ir.uncast(f) for x in tally.operands for f in factors_of(x) if target in f.axes] * (
            tally.kind == "real"
        )
        addends = [addend for addend in ir.terms(tally.score, "add") if target in addend.axes]
        if len(parts) + len(addends) > 1:
            return None
        neutral |= {part: Constant(1, part.dtype) for part in parts} | {a: Constant(0, a.dtype) for a in addends}
        logarithms |= {part: _logarithm(part) for part in parts} | {addend: addend for addend in addends}
        score = None if tally.score in addends else tally.score
        # With a score, `skip_nan` speaks of the score alone.
        skip_nan = tally.skip_nan and (score is not None or not addends)
        marked.append(replace(tally, decays=bool(parts or addends), score=score, skip_nan=skip_nan))
    found = set(logarithms.values())
    if None in found or len(found) > 1 or not all(_only_weighs(tally, neutral) for tally in tallies):
        return None
    rest = ir.map_exprs(tuple(marked), ir.substitution(neutral)) if neutral else tuple(marked)
    return None if target in ir.axes_of(ir.exprs_in(rest)) else (next(iter(found), None), rest)


def _only_weighs(tally: Tally, decays: Mapping[Expr, Expr]) -> bool:
    """Whether the tally reads `decays` only as factors of its term, and to ask if that term has any weight."""

    def mentions(expr: Expr) -> bool:
        return any(node in decays for node in ir.walk(expr))

    def is_product(expr: Expr) -> bool:
        return all(ir.uncast(factor) in decays or not mentions(factor) for factor in factors_of(expr))

    def asks_for_weight(condition: Expr) -> bool:
        if condition.op == "less" and scalar_value(condition.args[0]) == -math.inf:
            return all(addend in decays or not mentions(addend) for addend in ir.terms(condition.args[1], "add"))
        is_test = condition.op == "weighs" or (condition.op == "not_equal" and scalar_value(condition.args[1]) == 0)
        return is_test and is_product(condition.args[0])

    if tally.kind != "real" and any(map(mentions, tally.operands)):
        return False
    return all(map(is_product, tally.operands)) and all(map(asks_for_weight, filter(mentions, tally.conditions)))
