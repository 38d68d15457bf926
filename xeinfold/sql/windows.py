"""Aggregates with OVER."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

from datafusion import expr as nodes

from ..ir import F64, I64
from . import scalars
from .aggregates import aggregate_value
from .alignment import Alignment
from .calls import aggregate_call
from .choices import is_null
from .columns import column_of, unaliased
from .conditions import label_index
from .declined import Declined
from .frames import in_frame
from .host import RawExpr
from .values import Index, Relation, SqlValue, literal, roots

# How the results for groups of rows give the result for them all.
_MERGED_BY = {"count": "sum", "sum": "sum", "min": "min", "max": "max"}


@dataclass(frozen=True)
class _Partition:
    """Each row sees the others of its partition through `copies` of its indices."""

    relation: Relation
    copies: dict[Index, Index]
    ordered: Index | None = None  # the copy that the frame moves along
    frame: tuple[SqlValue, ...] = ()

    def fold(self, name: str, x: SqlValue) -> SqlValue:
        copies = self.copies
        inside = tuple(c.renamed(copies) for c in self.relation.conditions if not copies.keys().isdisjoint(c.free))
        if self.ordered is None or len(copies) == 1:
            over, framed = tuple(copies.values()), self.ordered is not None
            return aggregate_value(name, x.renamed(copies), over, inside + self.frame, False, framed)
        # The rows that share a label enter and leave a frame together, so they are folded first.
        if name == "avg":
            return SqlValue("divide", (self.fold("sum", x), scalars.cast(self.fold("count", x), "f8")), F64)
        if name not in _MERGED_BY:
            raise Declined("a frame in which several rows share a label, for other than sums, means and extremes")
        peers = tuple(copy for copy in copies.values() if copy is not self.ordered)
        each = aggregate_value(name, x.renamed(copies), peers, inside, False)
        merged = aggregate_value(_MERGED_BY[name], each, (self.ordered,), self.frame, False, framed=True)
        return SqlValue("case", (is_null(merged), literal(0, I64), merged), I64) if name == "count" else merged


def _windowed(node: nodes.WindowExpr, e: RawExpr, relation: Relation) -> SqlValue:
    call = unaliased(e)
    kept = [label_index(scalars.value_of(key, relation)) for key in node.get_partition_exprs(call)]
    if None in kept:
        raise Declined("a window that is not partitioned by dimensions")
    frame = node.get_frame(call)
    slides = not frame.get_lower_bound().is_unbounded()
    copies = {index: Index(index.labels, index.size) for index in roots(relation.indices) if index not in kept}
    partition = _Partition(relation, copies)
    if slides or not frame.get_upper_bound().is_unbounded():
        keys = [(scalars.value_of(key.expr(), relation), key.ascending()) for key in node.get_sort_exprs(call)]
        if len(keys) > 1 and frame.get_frame_units() != "RANGE":
            keys = [(key, ascending) for key, ascending in keys if label_index(key) not in kept]
        if len(keys) != 1 or (index := label_index(keys[0][0])) is None or index not in copies:
            raise Declined("a frame whose ORDER BY is not one dimension")
        # A dimension with one label, as WHERE may leave it, divides no rows.
        copies = {own: copy for own, copy in copies.items() if own is index or Alignment({}).size(own) != 1}
        if len(copies) > 1 and frame.get_frame_units() == "ROWS":
            raise Declined("a frame of ROWS whose ORDER BY leaves ties, which the host breaks in any order")
        conditions = in_frame(call, frame, *keys[0], index, copies[index], relation)
        partition = _Partition(relation, copies, copies[index], conditions)
    return aggregate_call(call, node.window_func_name(call), node.get_args(call), relation, partition.fold, slides)


def window(node: nodes.WindowExpr, relation: Relation) -> Relation:
    columns = (column_of(e, functools.partial(_windowed, node), relation) for e in node.get_window_expr())
    return replace(relation, columns=(*relation.columns, *columns))
