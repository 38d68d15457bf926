"""How far a mask lets a source lie from its target, along each of the labels that it relates."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .. import ir, reference
from ..ir import Axis, Expr, Variable
from .monotone import plain_conditions

_TINY = 2.0**-100  # the extent of labels that must be equal
# Offsets at which a mask is tried. They avoid round numbers, where the rounding of its edge could decide.
_FLOAT_OFFSETS = np.append(0, np.ldexp(1.37, np.arange(-100, 100)))
_INTEGER_OFFSETS = np.append(0, 1 << np.arange(63))


def _extent(difference: Expr, differences: Sequence[Expr], mask: Expr) -> float | None:
    """Roughly where `mask` ends as `difference` grows, while the others are 0."""
    is_float = difference.dtype.kind == "f"
    sizes = _FLOAT_OFFSETS if is_float else _INTEGER_OFFSETS[: 8 * difference.dtype.itemsize]
    axis = Axis("offset", "label", 2 * len(sizes))
    offsets = Variable(np.append(sizes, -sizes).astype(difference.dtype), (axis,), difference.dtype, label=True)
    tried: dict[Expr, Expr] = {d: offsets if d == difference else ir.Constant(0, d.dtype) for d in differences}
    mask = ir.substitution(tried)(mask)
    # A width that varies counts as 1: the order of the sources must not depend on the targets.
    varying = [variable for variable in ir.variables(mask) if variable.dims and variable != offsets]
    mask = ir.substitution({variable: ir.Constant(1, variable.dtype) for variable in varying})(mask)
    admitted = np.broadcast_to(reference.evaluate(mask, (axis,)), axis.size).reshape(2, -1)
    ends = admitted[:, :-1] & ~admitted[:, 1:]
    return float(sizes[1 + ends.argmax(axis=1).max()]) if ends.any() else None


def extents(mask: Expr, sources: tuple[Axis, ...], targets: frozenset[Axis]) -> dict[Variable, float | None]:
    """For the labels that `mask` subtracts or matches. None where it shows no end."""

    def has_a_side_each(node: Expr) -> bool:
        sides = [(bool(arg.axes & targets), not arg.axes.isdisjoint(sources)) for arg in node.args]
        return sorted(sides) == [(False, True), (True, False)]

    conditions, found = plain_conditions([mask]), dict[Variable, float | None]()
    differences = [node for node in ir.walk(mask) if node.op == "subtract" and has_a_side_each(node)]
    for difference in differences:
        extent = _extent(difference, differences, ir.all_of(c for c in conditions if difference in ir.walk(c)))
        for side in map(ir.uncast, difference.args):
            for variable in ir.variables(side):
                found[variable] = found.get(variable) or (extent if variable == side else None)
    matches = [condition for condition in conditions if condition.op == "equal" and has_a_side_each(condition)]
    return found | dict.fromkeys(ir.variables(*matches), _TINY)
