"""The names that tables and columns go by in a plan."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from datafusion import DataFrame, col

from . import host
from .declined import Declined

Parts = tuple[str, ...]  # a table's name, after its database and schema if it has them


def quoted(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def readings(text: str) -> Iterator[Parts]:
    """Each name that the host would print as `text`."""
    dots = [place for place, letter in enumerate(text) if letter == "."]
    for cuts in itertools.chain.from_iterable(itertools.combinations(dots, count) for count in range(3)):
        yield tuple(text[start + 1 : stop] for start, stop in itertools.pairwise([-1, *cuts, len(text)]))


def table_parts(frame: DataFrame, table: str, column: str) -> Parts:
    """The host prints `p.q` for the table q in the schema p, and for the alias "p.q". Only one has `column`."""
    if "." not in table:
        return (table,)
    for parts in readings(table):
        try:
            with host.may_refuse():
                frame.select(col(quoted(*parts, column)))
        except Declined:
            continue
        return parts
    raise Declined(f"the name of the table {table!r} is ambiguous")


def qualifiers(frame: DataFrame) -> Sequence[Parts]:
    """The table that each column of a projection or an aggregate is known by, as in `v.d`."""
    variant = frame.logical_plan().to_variant()
    is_projection = type(variant).__name__ == "Projection"
    exprs = variant.projections() if is_projection else [*variant.group_by_exprs(), *variant.aggregate_exprs()]
    columns = (e.to_variant() if e.variant_name() == "Column" else None for e in exprs)
    return [table_parts(frame, c.relation(), c.name()) if c is not None and c.relation() else () for c in columns]
