"""GROUP BY: the indices that the keys keep, and folds over the others."""

from __future__ import annotations

from datafusion import expr as nodes

from ..ir import BOOL, I64
from . import scalars
from .aggregates import aggregate_value
from .calls import aggregate_call
from .columns import column_of, unaliased
from .conditions import label_index
from .declined import Declined
from .host import RawExpr
from .joins import after_left_join
from .values import TRUE, Relation, SqlValue, literal, roots


def group(node: nodes.Aggregate, relation: Relation) -> Relation:
    keys = [(e, scalars.value_of(e, relation)) for e in node.group_by_exprs()]
    kept = roots(index for _, key in keys if (index := label_index(key)) is not None)
    if not all(set(key.free) <= set(kept) for _, key in keys):
        raise Declined("a GROUP BY key that is not a dimension, and does not follow from the other keys")
    over = tuple(index for index in roots(relation.indices) if index not in kept)
    inside = tuple(c for c in relation.conditions if not keys or not set(c.free) <= set(kept))
    outside = tuple(c for c in relation.conditions if c not in inside)
    rows = aggregate_value("count", TRUE, over, inside, relation.joined, grouped=False)

    def aggregated(e: RawExpr, relation: Relation) -> SqlValue:
        call = unaliased(e)
        return aggregate_call(call, call.to_variant().aggregate_type(), call.rex_call_operands(), relation, fold)

    def fold(name: str, x: SqlValue) -> SqlValue:
        if relation.optional is None:
            return aggregate_value(name, x, over, inside, relation.joined, bool(keys))
        return after_left_join(name, x, over, inside, relation, bool(keys))

    columns = [column_of(e, scalars.value_of, relation) for e, _ in keys]
    columns += [column_of(e, aggregated, relation) for e in node.aggregate_exprs()]
    has_rows = (SqlValue("less", (literal(0, I64), rows), BOOL),) if keys else ()
    return Relation(kept, outside + has_rows, tuple(columns))
