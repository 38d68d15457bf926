"""Windows, tapers and taps: masks and weights made from a separation."""

from __future__ import annotations

import numpy as np

from .. import ir, reference
from ..catalog.bounds import wrapped
from ..formula.nodes import Node, TaperNode, TapsNode, WindowNode
from ..ir import F64, I64, Axis, Constant, Expr, Variable, call, cast, parameter
from ..rounding import EDGE_FORGIVEN
from . import arithmetic, inner, terms, times
from .reader import Reader
from .relations import Separation, nearer_than, separation
from .terms import Term, UserValue


def _check_separation(d: Separation, kind: str) -> None:
    if d.term.texts is not None or (d.term.clock and d.term.clock.is_date):
        raise TypeError(f"xf.{kind} takes an offset or a distance; found {d.term.describe()}")


def _width(reader: Reader, node: Node, d: Separation, kind: str) -> Term:
    with reader.planning(everything=True), reader.scope.recording() as reads:
        item = reader.item(node)
    reader.widths.update(reads)
    if isinstance(item, UserValue) and item.value is None:
        item = UserValue(np.timedelta64(0, "s") if d.term.clock else 0)
    width = terms.settle(item, d.term, as_date=False)
    if d.term.clock and width.is_number:
        raise TypeError(f"the width of xf.{kind}: {times.not_a_duration(node)}")
    if width.describe() != "a duration" if d.term.clock else not width.is_number or width.expr.dtype == ir.BOOL:
        wanted = "a duration" if d.term.clock else "a number, as the labels are numbers"
        found = f"{node!r}, which is {width.describe()}{terms.naming_hint(width)}"
        raise TypeError(f"the width of xf.{kind} must be {wanted}; found {found}")
    return width


def _require(condition: Term, width: Term, message: str) -> None:
    """Check a width now, unless it differs for each pair. In an array of widths, NaN is allowed and reaches nothing."""
    axes = tuple(condition.expr.axes)
    if {"source", "target"} <= {axis.role for axis in axes}:
        return
    holds = reference.evaluate(condition.expr, axes)
    if axes:
        holds = holds | np.isnan(reference.evaluate(terms.float_ticks(width), axes))
    if not holds.all():
        raise ValueError(message)


def _zero_like(width: Term) -> Term:
    return Term(Constant(0, width.expr.dtype), clock=width.clock)


def _forgiving(d: Separation, radius: Expr) -> Expr:
    return call("add", radius, parameter(d.slack, F64))


def window(reader: Reader, node: WindowNode) -> Term:
    with reader.planning():
        d = separation(reader, node.separation, even=True)
    _check_separation(d, "window")
    before = _width(reader, node.before, d, "window")
    after = before if node.is_symmetric else _width(reader, node.after, d, "window")
    span = arithmetic.binary("add", before, after)
    _require(
        arithmetic.compare("less_equal", _zero_like(span), span),
        span,
        f"{node!r} has a width that is negative or missing",
    )
    size = arithmetic.unary("absolute", d.term)
    if d.term.is_number:
        before = Term(_forgiving(d, cast(before.expr, F64)))
        after = before if node.is_symmetric else Term(_forgiving(d, cast(after.expr, F64)))
        if after is before:
            return Term(call("reach", nearer_than(d, before.expr)))
    sides = [
        arithmetic.compare("less_equal", d.term, before),
        arithmetic.compare("less_equal", arithmetic.unary("negative", after), d.term),
    ]
    if d.periodic:  # Implied by the others, but it lets planning rule out the far side of the circle.
        sides.append(arithmetic.compare("less_equal", size, arithmetic.binary("maximum", before, after)))
    return Term(call("reach", ir.all_of(side.expr for side in sides)))


def taper(reader: Reader, node: TaperNode) -> Term:
    kind, reach = node.taper.name, node.taper.reach(node.truncate)
    if reach is None:
        d = separation(reader, node.separation, even=True)
    else:
        with reader.planning():
            d = separation(reader, node.separation, even=True)
    _check_separation(d, kind)
    width = _width(reader, node.width, d, kind)
    message = f"the width of xf.{kind} must be positive; found {node.width!r}"
    _require(arithmetic.compare("less", _zero_like(width), width), width, message)

    scale = terms.float_ticks(width)
    if d.term.clock and width.clock:
        scale = call("multiply", scale, parameter(width.clock.tick / d.term.clock.tick, F64))
    inverse = call("divide", Constant(1, F64), scale)
    signed = call("multiply", terms.float_ticks(d.term), inverse)
    u = signed if d.squared is not None or d.haversine is not None else call("absolute", signed)
    square = call("multiply", signed, signed)
    if d.squared is not None:
        square = call("multiply", d.squared, call("multiply", inverse, inverse))

    weight = node.taper.weight(u, square, reach)
    if reach is None:
        return Term(weight, weak=True)
    # A source that rounding may have moved across the edge is let in, unless its weight there would be 0.
    sign = -1 if node.taper.is_zero_at_edge else 1
    edge = call("multiply", scale, parameter(reach * (1 + sign * EDGE_FORGIVEN), F64))
    inside = nearer_than(d, call("maximum", call("add", edge, parameter(sign * d.slack, F64)), Constant(0, F64)))
    return Term(call("gate", call("reach", ir.all_of([inside, ir.negation(d.term.missing)])), weight), weak=True)


def taps(reader: Reader, node: TapsNode) -> Term:
    with reader.planning():
        d = separation(reader, node.steps, even=True).term.expr
    weights, radius = node.weights, len(node.weights) // 2
    length = reader.scope.positions(node.steps.name, "source").array.size
    wanted = None if node.origin is None else reader.scope.wanted_as(node.origin, "source")
    if node.steps.periodic and 0 < length < len(weights):
        if wanted is not None:
            raise ValueError(
                f"wrt names {wanted.key!r}, but its {len(weights)} taps go more than once round the {length} "
                f"positions of {node.steps.name!r}, and then have no gradient"
            )
        # Taps that go round more than once meet at one source, which gets their sum.
        steps = wrapped(radius - np.arange(len(weights)), np.asarray(length))
        radius = length // 2
        weights = np.bincount(radius - steps, weights, 2 * radius + 1)
    with reader.scope.inner(()) as role:
        axis = Axis("taps", role, len(weights))
    centre = parameter(radius, I64)
    is_at = call("is_at", ir.positions(axis), call("subtract", centre, d))
    table = Variable(weights, (axis,), F64, label=True)
    weight = inner.picked(table if wanted is None else ir.Tracked(table, wanted), [is_at], (axis,))
    inside = call("less_equal", cast(call("absolute", d), F64), parameter(radius, F64))
    return Term(call("gate", call("reach", inside), weight), weak=True)
