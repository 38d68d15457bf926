"""GROUP BY: the indices that the keys keep, and folds over the others."""

from __future__ import annotations

from datafusion import expr as nodes

from ..ir import BOOL, I64
from . import pruning
from .aggregates import aggregate_value
from .calls import aggregate_call
from .columns import column_of, named, unaliased
from .host import RawExpr
from .joins import after_left_join
from .keys import groups_of, key_values
from .values import TRUE, Relation, SqlValue, literal, roots


def group(node: nodes.Aggregate, relation: Relation) -> Relation:
    keys, kept = key_values(node.group_by_exprs(), relation)
    over = tuple(index for index in roots(relation.indices) if index not in kept)
    inside = tuple(c for c in relation.conditions if not keys or not set(c.free) <= set(kept))
    outside = tuple(c for c in relation.conditions if c not in inside)
    if not relation.joined:  # Folds over one join must keep equal masks, by which `means` matches them.
        inside = tuple(c for c in inside if c.op == "stored" or not pruning.always_holds(c))
    # The keys that are not dimensions, and do not follow from those.
    if computed := [number for number, key in enumerate(keys) if not set(key.free) <= set(kept)]:
        groups = groups_of([keys[number] for number in computed], kept, relation)
        # Groups go first, as time usually does.
        kept, inside, outside = (groups.index, *kept), (*inside, groups.membership), (*outside, groups.exists)
        for number, key in zip(computed, groups.keys, strict=True):
            keys[number] = key
    rows = aggregate_value("count", TRUE, over, inside, grouped=False)

    def aggregated(e: RawExpr, relation: Relation) -> SqlValue:
        call = unaliased(e)
        return aggregate_call(call, call.to_variant().aggregate_type(), call.rex_call_operands(), relation, fold)

    def fold(name: str, x: SqlValue) -> SqlValue:
        if relation.optional is None:
            return aggregate_value(name, x, over, inside, bool(keys))
        return after_left_join(name, x, over, inside, relation, bool(keys))

    columns = [named(e, key) for e, key in zip(node.group_by_exprs(), keys, strict=True)]
    columns += [column_of(e, aggregated, relation) for e in node.aggregate_exprs()]
    has_rows = (SqlValue("less", (literal(0, I64), rows), BOOL),) if keys else ()
    return Relation(kept, outside + has_rows, tuple(columns))
