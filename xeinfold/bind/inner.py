"""Inner folds, and what is written with them: looking up a table, and testing for one of many values."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from .. import ir
from ..arrays import NAT, limits_of
from ..formula.nodes import InnerNode, IsinNode, Node, TakeNode
from ..ir import BOOL, F64, FALSE, I64, Axis, Constant, Expr, Pipeline, Variable, call, cast, parameter
from . import arithmetic, terms
from .reader import Reader
from .terms import Term, UserValue

_FEW_VALUES = 16  # `isin` compares with so many one by one, which lets planning bound each comparison.


def axes_named(dims: Sequence[Hashable], role: str, axes: frozenset[Axis], node: Node) -> tuple[Axis, ...]:
    """The axes of an inner fold, which must be among the `axes` of `node`."""
    found = {axis.name: axis for axis in axes if axis.role == role}
    for dim in dims:
        if dim not in found:
            others = sorted({str(axis.name) for axis in axes})
            raise ValueError(f"{dim!r} is not a dimension of {node!r}, which has {others}")
    return tuple(found[dim] for dim in dims)


def fold(reader: Reader, node: InnerNode) -> Term:
    kind, skipna = node.kind, reader.skipna if node.skipna is None else node.skipna
    with reader.scope.inner(node.dims) as role:
        term = reader.settled(node.body)
    if kind in ("any", "all"):
        terms.boolean(term, f"what .{kind}() takes")
    if term.texts is not None or (term.clock and kind == "sum" and term.clock.is_date):
        raise TypeError(f"an inner .{kind}() takes numbers; found {term.describe()}")
    over = axes_named(node.dims, role, term.expr.axes, node.body)
    if kind == "mean":
        return _mean_of_times(term, over, skipna) if term.clock else Term(_mean(term.expr, over, skipna))
    if kind in ("any", "all"):
        return _any_or_all(kind, term, over, skipna)
    if kind != "sum" and (empty := [axis.name for axis in over if axis.size == 0]):
        raise ValueError(f"an inner .{kind}() over {empty[0]!r} has nothing to take: its length is 0")
    body, missing = term.expr, term.missing
    if kind == "sum" and body.dtype.kind != "f":
        body = cast(body, I64)
    if missing != FALSE:  # Times have no NaN, so a second inner fold finds where the result is missing.
        neutral = Constant({"sum": 0, "min": -(NAT + 1), "max": NAT + 1}[kind], I64)
        body = call("where", missing, neutral, body)
        everywhere = call("bitwise_or", missing, call("not_equal", body, body))
        missing = Pipeline("min" if skipna else "max", everywhere, over, skipna)
    nullable = term.nullable and kind != "sum"
    return replace(term, expr=Pipeline(kind, body, over, skipna), missing=missing, nullable=nullable)


def _mean(x: Expr, over: tuple[Axis, ...], skipna: bool) -> Expr:
    may_skip = skipna and x.dtype.kind == "f"
    x = x if x.dtype.kind == "f" else cast(x, F64)
    count: Expr = parameter(ir.size_of(over), x.dtype)
    if may_skip:
        count = Pipeline("sum", cast(ir.negation(call("isnan", x)), x.dtype), over, False)
    return call("divide", Pipeline("sum", x, over, may_skip), count)


def _mean_of_times(term: Term, over: tuple[Axis, ...], skipna: bool) -> Term:
    fine = arithmetic.in_fine_ticks(term)
    return arithmetic.with_float_ticks(fine, call("rint", _mean(terms.float_ticks(fine), over, skipna)))


def _any_or_all(kind: str, term: Term, over: tuple[Axis, ...], skipna: bool) -> Term:
    if term.nullable:
        deciding = terms.equals(term, int(kind == "any"))
    else:
        deciding = term.expr if kind == "any" else ir.negation(term.expr)
    decided = _anywhere(deciding, over)
    if term.nullable and not skipna:  # As with & and |, a gap is the result unless the rest decide it.
        has_gap = _anywhere(call("isnan", term.expr), over)
        undecided = call("where", has_gap, Constant(np.nan, F64), Constant(kind == "all", F64))
        return Term(call("where", decided, Constant(kind == "any", F64), undecided), nullable=True)
    return Term(decided if kind == "any" else ir.negation(decided))


def _anywhere(condition: Expr, over: tuple[Axis, ...]) -> Expr:
    if 0 in ir.shape_of(over):  # A maximum of nothing is not defined.
        return call("less", Constant(0, I64), Pipeline("sum", cast(condition, I64), over, False))
    return Pipeline("max", condition, over, False)


def picked(table: Expr, matches: Sequence[Expr], over: tuple[Axis, ...]) -> Expr:
    """A maximum over the table, of which only one entry counts. Kernels see that, and load just that entry."""
    least = Constant(limits_of(table.dtype)[0], table.dtype)
    return Pipeline("max", call("where", ir.all_of(matches), table, least), over, False, fused=True)


def take(reader: Reader, node: TakeNode) -> Term:
    positions = [_position(reader.settled(position), dim) for dim, position in node.positions.items()]
    with reader.scope.inner(tuple(node.positions), may_be_in_over=True) as role:
        table = reader.settled(node.table)
    over = axes_named(tuple(node.positions), role, table.expr.axes, node.table)
    if empty := [axis.name for axis in over if axis.size == 0]:
        raise ValueError(f"xf.take has nothing to take along {empty[0]!r}: its length is 0")
    within, matches = [], []
    for axis, position in zip(over, positions, strict=True):
        dtype = position.dtype
        tests = [call("less_equal", Constant(0, dtype), position), call("less", position, parameter(axis.size, dtype))]
        if dtype.kind == "f":
            tests.append(call("equal", call("floor", position), position))
            position = cast(call("where", ir.all_of(tests), position, Constant(0, dtype)), I64)
        within += tests
        matches.append(call("is_at", ir.positions(axis), position))
    inside, value = ir.all_of(within), picked(table.expr, matches, over)
    if not table.is_number:
        gaps = FALSE if table.missing == FALSE else picked(table.missing, matches, over)
        return replace(table, expr=value, missing=ir.any_of([ir.negation(inside), gaps]))
    dtype = value.dtype if value.dtype.kind == "f" else F64
    filled = call("where", inside, cast(value, dtype), Constant(np.nan, dtype))
    return Term(filled, nullable=table.nullable or value.dtype == BOOL)


def _position(term: Term, dim: Hashable) -> Expr:
    position = terms.number(term, f"the position along {dim!r} in xf.take")
    if position.dtype == BOOL or term.nullable:
        raise TypeError(f"the position along {dim!r} in xf.take must be a whole number; found a boolean")
    return cast(position, F64 if position.dtype.kind == "f" else I64)


def isin(reader: Reader, node: IsinNode) -> Term:
    term, values = reader.settled(node.body), node.values
    never = call("less", term.expr, term.expr)  # It has the term's axes.
    if len(values) <= _FEW_VALUES or (term.clock and values.dtype.kind not in "mM"):
        is_typed = term.is_number and values.dtype.kind in "biuf"  # NumPy does not round the values to the term's type.
        options = [
            terms.from_array(np.asarray(value), (), True, "isin") if is_typed else UserValue(value) for value in values
        ]
        tests = [arithmetic.compare("equal", replace(term, weak=False), option).expr for option in options]
        return Term(ir.any_of(tests) if tests else never)
    with reader.scope.inner(()) as role:
        axis = Axis("values", role, len(values))
    listed, term = terms.from_array(values, (axis,), True, "what .isin() takes"), replace(term, weak=False)
    if not (term.is_number and listed.is_number):
        term, listed = terms.same_scale(term, listed, ".isin()")
    equal = arithmetic.compare("equal", term, listed).expr
    if isinstance(x := term.expr, Variable) and isinstance(listed.expr, Variable):
        found = np.isin(x.values if x.label else x.data, listed.expr.values)  # type: ignore[arg-type]
        return Term(ir.all_of([Variable(found, x.dims, BOOL, x.label), ir.negation(term.missing)]))
    tests = [_anywhere(equal, (axis,))]
    if term.is_number and (known := values[values == values]).size:  # Planning can bound these.
        low, high = (terms.from_array(np.asarray(end), (), True, "isin") for end in (known.min(), known.max()))
        tests += [arithmetic.compare("less_equal", *pair).expr for pair in ((low, term), (term, high))]
    return Term(ir.all_of(tests))
