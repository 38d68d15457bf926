"""The columns that a plan node computes, with the names that the host gives them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from . import wording
from .declined import Declined, about
from .host import RawExpr
from .values import Column, Relation, SqlValue


def column_of(e: RawExpr, compute: Callable[[RawExpr, Relation], SqlValue], relation: Relation) -> Column:
    value: SqlValue | Declined
    try:
        with about(lambda: wording.text_of([e])):
            value = compute(e, relation)
    except Declined as reason:
        value = reason
    if isinstance(value, SqlValue) and value.args and unaliased(e).variant_name() != "Column":
        value = replace(value, spelling=(e, relation))
    return named(e, value)


def named(e: RawExpr, value: SqlValue | Declined) -> Column:
    if e.variant_name() == "Column":
        return Column(e.to_variant().relation(), e.to_variant().name(), value)
    return Column(None, e.to_variant().alias() if e.variant_name() == "Alias" else e.schema_name(), value)


def unaliased(e: RawExpr) -> RawExpr:
    return unaliased(e.to_variant().expr()) if e.variant_name() == "Alias" else e
