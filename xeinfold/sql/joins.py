"""Joins of two relations, and aggregates of the rows of a left join."""

from __future__ import annotations

from dataclasses import replace

from datafusion import expr as nodes

from ..catalog.aggregates import Count, Extreme, Sum, aggregate_in_sql
from ..ir import BOOL, I64
from . import scalars
from .aggregates import aggregate_value
from .conditions import conjuncts, masks_of
from .declined import Declined
from .join_keys import equated
from .values import TRUE, Index, Relation, SqlValue, literal, roots


def join(node: nodes.Join, left: Relation, right: Relation) -> Relation:
    how = str(node.join_type())
    if how not in ("Inner", "Left", "Right") or node.null_equals_null():
        raise Declined("a join that matches NULL keys" if node.null_equals_null() else f"a join of the type {how}")
    both = Relation(left.indices + right.indices, (), left.columns + right.columns, joined=True)
    on = [equated(a, left, b, right) for a, b in node.on()]
    on += [] if node.filter() is None else [scalars.value_of(node.filter(), both)]
    if how == "Inner":
        return replace(both, conditions=left.conditions + right.conditions + masks_of(on))
    kept, other = (left, right) if how == "Left" else (right, left)
    distinct = len(roots(kept.indices))
    match = other.conditions + masks_of(on)
    if len(roots(kept.indices)) != distinct:
        raise Declined("an outer join whose condition equates two columns of the side that it keeps")
    matches = TRUE
    for condition in match:
        matches = SqlValue("bitwise_and", (matches, condition), BOOL)
    columns = tuple(
        replace(c, value=SqlValue("matched", (matches, c.value), c.value.dtype))
        if c in other.columns and isinstance(c.value, SqlValue)
        else c
        for c in both.columns
    )
    own = tuple(index for index in roots(other.indices) if index not in roots(kept.indices))
    if not own:  # At most one match, so the rows are the kept side's.
        return Relation(kept.indices, kept.conditions, columns, joined=True)
    return Relation(kept.indices, kept.conditions, columns, joined=True, optional=(own, matches))


def _is_null_unless(matches: SqlValue, value: SqlValue) -> bool:
    """Whether `value` is NULL in every row of a left join that has no match."""
    if value.op == "matched" and value.args[0] is matches:
        return True
    passes_null_on = value.op not in ("is_null", "case", "bitwise_and", "bitwise_or", "aggregate")
    return passes_null_on and any(_is_null_unless(matches, arg) for arg in value.args[value.op == "matched" :])


def _given(matches: SqlValue, value: SqlValue) -> SqlValue:
    """`value` as it is in the rows of a left join that have a match."""
    if value.op == "matched" and value.args[0] is matches:
        return value.args[1]
    return replace(value, args=tuple(_given(matches, arg) for arg in value.args)) if value.has("matched") else value


def after_left_join(
    name: str, x: SqlValue, over: tuple[Index, ...], inside: tuple[SqlValue, ...], relation: Relation, grouped: bool
) -> SqlValue:
    assert relation.optional is not None
    own, matches = relation.optional
    match = tuple(conjuncts(matches))
    if _is_null_unless(matches, x):
        return aggregate_value(name, _given(matches, x), over + own, inside + match, grouped)
    kind = aggregate_in_sql(name)
    # Sums and counts can make up for a row that is there several times, and extremes need not. The others cannot.
    needs_copies = kind not in (None, Sum, Count) and not (kind and issubclass(kind, Extreme))
    if set(x.free) & set(own) or needs_copies or (kind is Count and not grouped):
        raise Declined("after a left join, an aggregate that rows with no match count in")
    if kind not in (Sum, Count):
        return aggregate_value(name, x, over, inside, grouped)
    # A left join gives a row once for each of its matches, or once if it has none.
    copies = SqlValue("maximum", (aggregate_value("count", TRUE, own, match, grouped=False), literal(1, I64)), I64)
    if kind is Count:
        x = SqlValue("cast", (SqlValue("invert", (SqlValue("is_null", (x,), BOOL),), BOOL),), I64)
    return aggregate_value(
        "sum", SqlValue("multiply", (x, scalars.cast(copies, x.dtype.name)), x.dtype), over, inside, grouped
    )
