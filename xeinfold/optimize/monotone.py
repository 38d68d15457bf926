"""Masks that, along sorted labels, refuse the sources up to some point and again from a later one."""

from __future__ import annotations

from collections.abc import Iterable

from .. import ir
from ..ir import BOOL, I64, Axis, Constant, Expr, Variable, call
from .derived import Derived
from .labels import direction_of, is_strictly_sorted, scalar_value

_ORDERINGS = ("less", "less_equal")


def _joint(*directions: int) -> int | None:
    """The direction of a sum."""
    return None if {1, -1} <= set(directions) else max(directions, key=abs)


class Directions:
    """Whether expressions rise (1), fall (−1) or stay (0) along one axis; None if they may do more than one.

    Rounding never reverses an order, so this holds for floats too. For a condition, True is above False.
    """

    def __init__(self, axis: Axis, derived: Derived) -> None:
        self.axis, self.derived = axis, derived
        self._known: dict[Expr, int | None] = {}

    def of(self, expr: Expr) -> int | None:
        for node in ir.children_first(expr, self._known, stop=lambda node: self.axis not in node.axes):
            self._known[node] = self._of_node(node)
        return self._known[expr]

    def _of_node(self, node: Expr) -> int | None:
        if self.axis not in node.axes:
            return 0
        if isinstance(node, Variable):
            return self.derived(direction_of, node)
        args = [direction for arg in node.args if (direction := self._known[arg]) is not None]
        # Narrow integers may overflow, which does reverse an order.
        if len(args) < len(node.args) or not (node.dtype in (BOOL, I64) or node.dtype.kind == "f"):
            return None
        if node.op in ("cast", "reach", "add") or (node.op in ("bitwise_and", "bitwise_or") and node.dtype == BOOL):
            return _joint(*args)
        if node.op in ("negative", "invert"):
            return -args[0]
        if node.op == "subtract":
            return _joint(args[0], -args[1])
        if node.op in _ORDERINGS:
            return _joint(-args[0], args[1])
        scaled = scaled_part(node)
        return None if scaled is None else sum(args) * (1 if scaled[1] > 0 else -1)


def scaled_part(node: Expr) -> tuple[Expr, float] | None:
    """x and c, if `node` is c·x for a finite number c other than 0."""
    if node.op not in ("multiply", "divide"):
        return None
    for x, factor in (node.args, node.args[::-1])[: 2 if node.op == "multiply" else 1]:
        if (number := scalar_value(factor)) and abs(number) < float("inf"):
            return x, number if node.op == "multiply" else 1 / number
    return None


def _inside_valley(size: Expr) -> Expr | None:
    """x, if `size` grows with |x|."""
    while size.op != "absolute" and not ir.is_square(size):
        scaled = scaled_part(size)
        if size.op not in ("cast", "sqrt") and not (scaled and scaled[1] > 0):
            return None
        size = scaled[0] if scaled else size.args[0]
    return size.args[0] if size.op == "absolute" or size.dtype.kind == "f" or size.dtype == I64 else None


def plain_conditions(conditions: Iterable[Expr]) -> list[Expr]:
    """The conjuncts of `conditions`, also those that are marked as a reach."""
    parts = ir.largest_parts(conditions, lambda node: node.op not in ("reach", "bitwise_and"))
    return [part for part in parts if part != ir.TRUE]


def refusals(conditions: Iterable[Expr], along_sources: Directions) -> tuple[Expr, Expr] | None:
    """Two conditions that together refuse what `conditions` refuse, or None if there are no such two.

    The first holds for the sources up to some point, and the second from some point on.
    """
    early, late = list[Expr](), list[Expr]()
    for condition in conditions:
        is_equality = condition.op == "equal"
        sides = [call("less_equal", *condition.args[::step]) for step in (1, -1)] if is_equality else [condition]
        for side in sides:
            if (direction := along_sources.of(side)) is not None:
                (early if direction > 0 else late).append(ir.negation(side))
                continue
            is_bounded = side.op in _ORDERINGS and along_sources.of(side.args[1]) == 0
            x = _inside_valley(side.args[0]) if is_bounded else None
            if x is None or not (direction := along_sources.of(x)):
                return None
            comes_first = call("less", *(x, Constant(0, x.dtype))[::direction])
            early.append(ir.all_of([ir.negation(side), comes_first]))
            late.append(ir.all_of([ir.negation(side), ir.negation(comes_first)]))
    return ir.any_of(early), ir.any_of(late)


def by_position(condition: Expr, derived: Derived) -> Expr:
    """Where target and source have the same distinct, sorted labels, comparing those is comparing their positions."""
    if condition.op not in ir.COMPARISONS:
        return condition
    a, b = condition.args
    if not (isinstance(a, Variable) and isinstance(b, Variable) and a.data is b.data):
        return condition
    if not (direction := derived(direction_of, a)) or not derived(is_strictly_sorted, a):
        return condition
    positions = (ir.positions(v.dims[0], direction) for v in (a, b))
    return call(condition.op, *positions)
