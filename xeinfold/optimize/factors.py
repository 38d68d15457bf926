"""A term as factors, each of which can go to one side of a matrix product."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from .. import ir
from ..ir import Axis, Expr, call
from ..rounding import MOST_TERMS, SMALLEST_MATRIX

_OF_FACTORS = ("multiply", "divide", "negative")


def _spans_more_than_any(factors: Sequence[Expr]) -> bool:
    """Whether their product varies along more axes than any one of them. If not, taking it apart saves nothing."""
    axes = ir.axes_of(factors)
    return all(factor.axes != axes for factor in factors)


def _divided(factors: list[Expr], divisor: Expr) -> list[Expr]:
    """The smallest factor that has the divisor's axes is divided, since a reciprocal could overflow."""
    hosts = [factor for factor in factors if divisor.axes <= factor.axes]
    if not hosts:
        return [*factors, call("divide", ir.Constant(1, divisor.dtype), divisor)]
    at = factors.index(min(hosts, key=lambda factor: ir.size_of(factor.axes)))
    return [*factors[:at], call("divide", factors[at], divisor), *factors[at + 1 :]]


def _own_factors(node: Expr, parts: list[list[Expr]]) -> list[Expr]:
    flat = [factor for part in parts for factor in part]
    if len(flat) > MOST_TERMS:
        return [node]
    if node.op == "multiply":
        return flat
    if node.dtype.kind != "f" or not _spans_more_than_any(flat):
        return [node]
    if node.op == "negative":
        return [call("negative", flat[0]), *flat[1:]]
    factors = parts[0]
    for divisor in parts[1] if _spans_more_than_any(parts[1]) else [node.args[1]]:
        factors = _divided(factors, divisor)
    return factors


def plain_factors(term: Expr) -> list[Expr]:
    """The factors of a product, also where it is divided or negated: a·b / c is a·(b / c)."""
    known: dict[Expr, list[Expr]] = {}
    for node in ir.children_first(term, stop=lambda node: node.op not in _OF_FACTORS):
        known[node] = _own_factors(node, [known[arg] for arg in node.args]) if node.op in _OF_FACTORS else [node]
    return known[term]


def matrix_lanes(parts: Iterable[Expr], outputs: Sequence[Axis], weights: Iterable[Expr] = ()) -> frozenset[Axis]:
    """Where the parts of a term fall in two groups that each have outputs of their own, those of one serve as targets.

    That is the group whose outputs `weights` read, or else the one with the last output.
    """
    own = {part.axes.intersection(outputs) for part in parts} - {frozenset()}
    widest = [axes for axes in own if not any(axes < other for other in own)]
    if len(widest) != 2:
        return frozenset()
    sides = [widest[0] - widest[1], widest[1] - widest[0]]
    if min(map(ir.size_of, sides)) < SMALLEST_MATRIX:
        return frozenset()
    weighed = ir.axes_of(weights)
    return max(sides, key=lambda side: (bool(side & weighed), max(map(outputs.index, side))))
