"""The user's own words for the parts of a plan, for `explain_folds`. They decide nothing."""

from __future__ import annotations

import re
from collections.abc import Iterable

from datafusion import expr as nodes

from ..ir import Axis, Fold
from .host import RawExpr

_LONGEST = 120
# The host prints 2 as Int64(2), a column of an inner scan after its mark, and a shared expression after a made-up name.
_LITERAL = re.compile(r"\b(?:U?Int\d+|Float\d+|Boolean|Utf8(?:View)?)\((\"[^\"]*\"|[^()]*)\)")
_MADE_UP = re.compile(r"\bxeinfold_[0-9a-f]{16}\.|\b__common_expr_\d+ AS | AS __common_expr_\d+")


class AxisName(str):
    """Equal to its numbered text, so that folds which differ only in the user's names are equal and run once."""

    shown: str


def axis_name(numbered: str, shown: str) -> AxisName:
    name = AxisName(numbered)
    name.shown = shown
    return name


def shown(axis: Axis) -> str:
    return axis.name.shown if isinstance(axis.name, AxisName) else str(axis.name)


def formula(fold: Fold) -> str:
    def listed(axes: Iterable[Axis]) -> str:
        return ", ".join(f"{shown(axis)} ({axis.size:,})" for axis in axes)

    each = fold.result_axes
    return f"{fold.aggregate.name} over {listed(fold.sources)}" + f", for each {listed(each)}" * bool(each)


def text_of(exprs: Iterable[RawExpr], separator: str = ", ") -> str:
    return tidied(separator.join(_unnamed(e).schema_name() for e in exprs))


def tidied(text: str) -> str:
    text = _LITERAL.sub(lambda found: found[1].replace('"', "'"), _MADE_UP.sub("", text))
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…"


def _unnamed(e: RawExpr) -> RawExpr:
    """The optimizer's aliases hold the user's own text, but for those of shared expressions."""
    is_made_up = e.variant_name() == "Alias" and "(" not in e.to_variant().alias()
    return _unnamed(e.to_variant().expr()) if is_made_up else e


def clause(node: object) -> str:
    """A node of a plan, as the clause that it came from."""
    if isinstance(node, nodes.Aggregate):
        keys = text_of(node.group_by_exprs())
        return f"{text_of(node.aggregate_exprs())}{' GROUP BY ' * bool(keys)}{keys}".strip()
    if isinstance(node, nodes.Join):
        on = [text_of(pair, " = ") for pair in node.on()] + (
            [] if node.filter() is None else [text_of([node.filter()])]
        )
        return f"{str(node.join_type()).upper()} JOIN ON {' AND '.join(on)}" if on else "CROSS JOIN"
    if isinstance(node, nodes.TableScan):
        conditions = text_of(node.filters(), " AND ")
        return f"FROM {'.'.join(filter(None, node.fqn()))}{' WHERE ' * bool(conditions)}{conditions}"
    if isinstance(node, nodes.Filter):
        return f"WHERE {text_of([node.predicate()])}"
    if isinstance(node, nodes.Projection):
        return f"SELECT {text_of(node.projections())}"
    if isinstance(node, nodes.WindowExpr):
        return text_of(node.get_window_expr())
    return type(node).__name__.upper()
