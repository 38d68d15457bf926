"""Windows and kernels: masks and weights made from a separation and a width."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import ir, reference
from ..formula.operands import Operand
from ..ir import F64, Constant, Expr, call, cast, parameter
from . import terms, times
from .reader import Reader
from .relations import Separation, nearer_than, separation
from .terms import Literal, Term

# A product such as truncate × sigma may round to just under the offset that it stands for.
_FORGIVEN = 2.0**-50
# Known bounds on how far a cut kernel's logarithm falls. There are few, so that a new `truncate` rarely compiles.
_DECAYS = (13, 45)


def _width(reader: Reader, node: Operand, d: Separation, kind: str) -> Term:
    start = len(reader.scope.reads)
    with reader.planning(everything=True):
        item = reader.item(node)
    reader.widths.update(reader.scope.reads[start:])
    if isinstance(item, Literal) and item.value is None:
        item = Literal(np.timedelta64(0, "s") if d.term.clock else 0)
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


def window(reader: Reader, node: Operand) -> Term:
    with reader.planning():
        d = separation(reader, node._args[0], even=True)
    if d.term.texts is not None or (d.term.clock and d.term.clock.is_date):
        raise TypeError(f"xf.window takes an offset or a distance; found {d.term.describe()}")
    before = _width(reader, node._args[1], d, "window")
    after = before if node._args[1] is node._args[2] else _width(reader, node._args[2], d, "window")
    span = terms.binary("add", before, after)
    _require(
        terms.compare("less_equal", _zero_like(span), span), span, f"{node!r} has a width that is negative or missing"
    )
    size = terms.unary("absolute", d.term)
    if d.term.is_number:
        before = Term(_forgiving(d, cast(before.expr, F64)))
        after = before if node._args[1] is node._args[2] else Term(_forgiving(d, cast(after.expr, F64)))
        if after is before:
            return Term(call("reach", nearer_than(d, before.expr)))
    sides = [
        terms.compare("less_equal", d.term, before),
        terms.compare("less_equal", terms.unary("negative", after), d.term),
    ]
    if d.periodic:  # Implied by the others, but it lets planning rule out the far side of the circle.
        sides.append(terms.compare("less_equal", size, terms.binary("maximum", before, after)))
    return Term(call("reach", ir.all_of(side.expr for side in sides)))


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total: Expr = Constant(coefficients[0], F64)
    for coefficient in coefficients[1:]:
        total = call("add", call("multiply", total, x), Constant(coefficient, F64))
    return total


def _taper(kind: str, u: Expr, square: Expr) -> Expr:
    """A compact kernel, from u = |d| / width and its square."""
    one = Constant(1, F64)
    if kind == "epanechnikov":
        return call("subtract", one, square)
    if kind == "cressman":
        return call("divide", call("subtract", one, square), call("add", one, square))
    if kind == "tricube":
        base = call("subtract", one, call("multiply", square, u))
        return call("multiply", call("multiply", base, base), base)
    # Gaspari–Cohn. The outer piece is factored, since its terms cancel near u = 2.
    left = call("subtract", Constant(2, F64), u)
    fourth = call("multiply", call("multiply", left, left), call("multiply", left, call("absolute", left)))
    outer = call("divide", call("multiply", fourth, _polynomial(u, (1 / 12, 1 / 6, -1 / 24))), u)
    return call("where", call("less_equal", u, one), _polynomial(u, (-1 / 4, 1 / 2, 5 / 8, -5 / 3, 0, 1)), outer)


def kernel(reader: Reader, node: Operand) -> Term:
    kind = node._op
    reach: Any = {"gaussian": node._options["truncate"], "exponential": node._options["truncate"], "gaspari_cohn": 2}
    reach = reach.get(kind, 1)
    if reach is None:
        d = separation(reader, node._args[0], even=True)
    else:
        with reader.planning():
            d = separation(reader, node._args[0], even=True)
    if d.term.texts is not None or (d.term.clock and d.term.clock.is_date):
        raise TypeError(f"xf.{kind} takes an offset or a distance; found {d.term.describe()}")
    width = _width(reader, node._args[1], d, kind)
    message = f"the width of xf.{kind} must be positive; found {node._args[1]!r}"
    _require(terms.compare("less", _zero_like(width), width), width, message)

    scale = terms.float_ticks(width)
    if d.term.clock and width.clock:
        scale = call("multiply", scale, parameter(width.clock.tick / d.term.clock.tick, F64))
    inverse = call("divide", Constant(1, F64), scale)
    signed = call("multiply", terms.float_ticks(d.term), inverse)
    u = signed if d.squared is not None or d.haversine is not None else call("absolute", signed)
    square = call("multiply", signed, signed)
    if d.squared is not None:
        square = call("multiply", d.squared, call("multiply", inverse, inverse))

    if kind in ("gaussian", "exponential"):
        log = call("multiply", square, Constant(-0.5, F64)) if kind == "gaussian" else call("negative", u)
        decay = math.inf if reach is None else reach * reach / 2 if kind == "gaussian" else reach
        weight = Expr("exp", (log,), F64, next((bound for bound in _DECAYS if decay <= bound), None))
    else:
        weight = call("maximum", _taper(kind, u, square), Constant(0, F64))
    if reach is None:
        return Term(weight, weak=True)
    # A taper is 0 at its edge, so there the benefit of the doubt goes the other way.
    sign = 1 if kind in ("gaussian", "exponential") else -1
    edge = call("multiply", scale, parameter(reach * (1 + sign * _FORGIVEN), F64))
    inside = nearer_than(d, call("maximum", call("add", edge, parameter(sign * d.slack, F64)), Constant(0, F64)))
    return Term(call("gate", call("reach", ir.all_of([inside, ir.negation(d.term.missing)])), weight), weak=True)
