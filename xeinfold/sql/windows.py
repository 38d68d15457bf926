"""Aggregates with OVER."""

from __future__ import annotations

from dataclasses import replace

from datafusion import expr as nodes

from . import scalars, wire
from .aggregates import aggregate_value
from .columns import column_of, unaliased
from .conditions import label_index
from .declined import Declined
from .host import RawExpr
from .values import Index, Relation, SqlValue, roots


def window(node: nodes.WindowExpr, relation: Relation) -> Relation:
    def windowed(e: RawExpr, relation: Relation) -> SqlValue:
        call = unaliased(e)
        wire.check_plain_call(call)
        frame = node.get_frame(call)
        if not (frame.get_lower_bound().is_unbounded() and frame.get_upper_bound().is_unbounded()):
            raise Declined("a window over part of its partition")
        kept = [label_index(scalars.value_of(key, relation)) for key in node.get_partition_exprs(call)]
        operands = [scalars.value_of(operand, relation) for operand in node.get_args(call)]
        if None in kept or len(operands) != 1:
            raise Declined("a window that is not an aggregate of one column, partitioned by dimensions")
        # Each row sees the others of its partition through copies of its indices.
        copies = {index: Index(index.labels, index.size) for index in roots(relation.indices) if index not in kept}
        inside = tuple(c.renamed(copies) for c in relation.conditions if not copies.keys().isdisjoint(c.free))
        x = operands[0].renamed(copies)
        return aggregate_value(
            node.window_func_name(call), x, tuple(copies.values()), inside, relation.joined, grouped=False
        )

    columns = (column_of(e, windowed, relation) for e in node.get_window_expr())
    return replace(relation, columns=(*relation.columns, *columns))
