"""Whether a fold would be faster than the host.

Fusing changes the rounding, so the answer follows from labels and shapes alone: never from chunks, values or caches.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from datafusion import LogicalPlan
from datafusion import expr as nodes

from ..arrays import Array
from .declined import Declined
from .registry import Registry
from .tables import Table
from .values import Relation, roots

LEAST_ROWS = 1_000_000  # The host passes about so many through a node while a fold is planned and started.
# The cost of a group, and of a row that the host sorts and frames, beside that of a row that it scans.
_ROW_COSTS = {nodes.Aggregate: 4, nodes.WindowExpr: 8}
PAIRS_PER_ROW = 256  # that the kernels test while the host hashes one row
_MOST_PADDING = 4  # cells for each row of a table whose labels repeat
_FEW_PLACES, MOST_PLACES = 2**16, 2**24  # that a gather may list whatever the inputs' size, and at most
_FEWEST_SERIES = 8  # that must share the cost of sorting a frame's labels


class TooSmall(Declined):
    """The host is as fast on a subtree, and so on each part of it."""


def most_places(largest_input: int) -> int:
    """How many keys and matches a gather may list. Listing one costs as much as the host's joining of several rows."""
    return min(MOST_PLACES, max(_FEW_PLACES, largest_input // 8))


def _rows(relation: Relation) -> int:
    """About how many rows there are before any mask."""
    return math.prod(min(len(own.values) for own in index.labels) for index in roots(relation.indices) if index.labels)


class HostWork:
    """The rows that the host would pass through the nodes of a plan."""

    def __init__(self) -> None:
        self.rows = 0
        self.largest_join = 0
        self._reads_a_table = self._has_join = False

    def add_scan(self, node: nodes.TableScan, table: Table | None, relation: Relation) -> None:
        labels = [index.labels[0] for index in relation.indices if index.labels]
        if math.prod(own.cells for own in labels) > _MOST_PADDING * _rows(relation):
            raise Declined("some labels repeat far more often than others, so a fold would mostly visit padding")
        self._reads_a_table |= bool(node.projection() or node.filters())
        if table is None or not labels:
            self.rows += _rows(relation)
        elif node.projection() or node.filters():  # Otherwise the host only counts rows, which it knows.
            # It reads whole partitions, which are usually cut along the longest dimension alone.
            sizes = dict(table.dataset.sizes)
            longest = max(labels, key=lambda own: sizes.get(own.dim, 0))
            self.rows += math.prod((sizes | {longest.dim: len(longest.values)}).values())

    def add(self, node: object, inputs: Sequence[Relation], relation: Relation) -> None:
        if isinstance(node, nodes.Join):
            matches = _matches(inputs, relation) if node.on() else _rows(relation)
            self._has_join, self.largest_join = True, max(self.largest_join, matches)
        elif type(node) in _ROW_COSTS:
            self.rows += _ROW_COSTS[type(node)] * _rows(relation)

    def check(self) -> None:
        if self._has_join:  # Even a tiny join takes the host about as long as a fold, whose bits do not vary.
            return
        if self.rows < LEAST_ROWS and not self._reads_a_table:
            raise TooSmall("the host knows how many rows a table has, and reads none")
        check_work(self.rows)


def check_work(rows: float) -> None:
    if rows < LEAST_ROWS:
        raise TooSmall("the host has so few rows to handle that a fold would be no faster")


def at_most(plan: LogicalPlan, registry: Registry) -> tuple[float, float]:
    """Bounds on the rows of any plan and on its `HostWork`. They spare a tiny query the cost of being translated."""
    node = plan.to_variant()
    if isinstance(node, nodes.SubqueryAlias) and (table := registry.table(node.alias())) is not None:
        return (math.prod(table.dataset.sizes.values()),) * 2
    if not plan.inputs() or isinstance(node, nodes.Join):
        return math.inf, math.inf
    sizes, works = zip(*(at_most(child, registry) for child in plan.inputs()), strict=True)
    rows = sum(sizes)
    return rows, sum(works) + (_ROW_COSTS[type(node)] * rows if type(node) in _ROW_COSTS else 0)


def _matches(inputs: Sequence[Relation], joined: Relation) -> int:
    """About how many rows a hash join gives. A fold can only look up a key that is known and follows from one index."""
    before = {condition for side in inputs for condition in side.conditions}
    keys = [condition for condition in joined.conditions if condition.op == "equal" and condition not in before]
    if not keys:
        return _rows(joined)
    matches = max(map(_rows, inputs))
    has_lookup = any(not key.has("read") and any(len(side.free) == 1 for side in key.args) for key in keys)
    if not has_lookup and _rows(joined) > PAIRS_PER_ROW * matches:
        raise Declined("a join of large tables on stored values, which the host matches faster by hashing")
    return matches


def check_order(labels: Array, relation: Relation) -> None:
    """Each fold over a frame sorts its labels anew, where the host sorts its rows once."""
    is_sorted = (labels[:-1] <= labels[1:]).all() or (labels[:-1] >= labels[1:]).all()
    if not is_sorted and _rows(relation) < _FEWEST_SERIES * len(labels):
        raise Declined("a frame over a few series whose labels are out of order, which the host sorts faster")
