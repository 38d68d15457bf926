"""The bounds of an expression on many boxes at once, by the rules that the catalog has for its functions."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ..catalog import bounds as rules
from ..catalog import functions
from ..catalog.bounds import Bounds, BoundsRule
from ..ir import Constant, Expr, children_first, is_call


def _rule(node: Expr) -> BoundsRule | None:
    return functions.named(node.op).bounds if is_call(node) else None


def _size_of_wrapped(size: Expr, known: Mapping[Expr, Bounds]) -> Bounds | None:
    """The bounds of |wrap(d, p)|, if that is what `size` is.

    Taken in two steps they would be useless on the far side of the circle, where wrap alone spans the whole period.
    """
    inside = size.args[0]
    wrapped = inside.args[0] if inside.op == "cast" else inside
    if wrapped.op != "wrap" or wrapped.args[0] not in known:
        return None
    found = rules.wrap(wrapped, known[wrapped.args[0]], known[wrapped.args[1]], of_size=True)
    return found if wrapped is inside else rules.cast(inside, found)


def _bounds(node: Expr, known: Mapping[Expr, Bounds]) -> Bounds:
    """From the bounds of the nodes below it."""
    if isinstance(node, Constant):
        return rules.exactly(node.dtype.type(node.value))
    if node.op == "absolute" and (found := _size_of_wrapped(node, known)) is not None:
        return found
    rule = _rule(node)
    return rules.anything(node.dtype) if rule is None else rule(node, *[known[arg] for arg in node.args])


def bounds(expr: Expr, of_variables: Mapping[Expr, Bounds]) -> Bounds:
    known = dict(of_variables)
    with np.errstate(all="ignore"):
        for node in children_first(expr, known, stop=lambda node: _rule(node) is None):
            known[node] = _bounds(node, known)
    return known[expr]
