"""Finding where targets lie among evenly spaced sources, so that each gets the taps that it has in the whole record."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .. import ir, reference
from ..arrays import Array
from ..ir import I64, Axis, Expr, Variable
from ..ramp import Ramp, as_ramp
from ..stages import reads_labels_only

_FARTHEST = 2**40  # steps from the first source


@dataclass(frozen=True)
class Lattice:
    """Targets at whole steps from the first source."""

    places: Ramp | Array
    as_sources: dict[Expr, Expr]  # for the targets' labels, those of the first sources

    @classmethod
    def at(cls, places: Array) -> Lattice:
        return cls(Ramp(int(places[0]), 1, 1, I64) if places.size == 1 else as_ramp(places, I64) or places, {})

    @property
    def ends(self) -> tuple[int, int]:
        least, greatest = self.places.ends if isinstance(self.places, Ramp) else (self.places.min(), self.places.max())
        return int(least), int(greatest)

    def variable(self, target: Axis) -> Variable:
        """The places or, if they are a stretch, only the first."""
        if isinstance(self.places, Ramp) and self.places.step == 1:
            return ir.parameter(self.places.start, I64)
        return Variable(self.places, (target,), I64, label=True)


def _related(exprs: Sequence[Expr], source: Axis, target: Axis) -> dict[Expr, Ramp] | None:
    """Each of the targets' labels, with the sources' labels that `exprs` set them against."""
    related: dict[Expr, Ramp] = {}
    for node in ir.walk(*exprs):
        of_target = [arg for arg in node.args if arg.axes == {target}]
        of_source = [v for v in ir.variables(*(arg for arg in node.args if arg.axes == {source})) if v.dims]
        for side in of_target if of_source else ():
            # Dates in a coarser unit than the sources' come with a factor.
            is_scaled = side.op == "multiply" and side.dtype == I64 and of_source[0] in node.args
            labels = [side] if is_scaled else [v for v in ir.variables(side) if v.dims]
            ramp = of_source[0].data
            if len(labels) > 1 or len(of_source) > 1 or not isinstance(ramp, Ramp) or not reads_labels_only(side):
                return None
            if related.setdefault(labels[0], ramp) != ramp:
                return None
    others = (node for node in ir.walk(*exprs, stop=related.__contains__) if node not in related)
    return None if any(isinstance(node, Variable) and target in node.dims for node in others) else related


def _places(labels: Expr, ramp: Ramp, target: Axis) -> Ramp | Array | None:
    if isinstance(labels, Variable) and isinstance(own := labels.data, Ramp):
        first, rest = divmod(own.start - ramp.start, ramp.step)
        is_exact = not rest and not own.step % ramp.step and ramp.start + first * ramp.step == own.start
        return Ramp(int(first), int(own.step // ramp.step), target.size, I64) if is_exact else None
    values = reference.evaluate(labels, (target,))
    steps = (values.astype(ir.F64) - ramp.start) / ramp.step
    if not np.all(np.abs(steps) < _FARTHEST):
        return None
    places = np.rint(steps).astype(I64)
    if not np.array_equal(ramp.at(places), values):
        return None
    return Lattice.at(places).places


def lattice_of(exprs: Sequence[Expr], source: Axis, target: Axis) -> Lattice | None:
    """None unless `exprs` read `target` only in labels that continue the sources' even steps."""
    if (related := _related(exprs, source, target)) is None:
        return None
    found = [_places(labels, ramp, target) for labels, ramp in related.items()]
    places, *others = found or [Ramp(0, 1, target.size, I64)]
    if places is None or not all(other is not None and _are_equal(places, other) for other in others):
        return None
    as_sources: dict[Expr, Expr] = {}
    for labels, ramp in related.items():
        variable = Variable(replace(ramp, size=target.size), (target,), ramp.dtype, label=True)
        # Labels of another type are read through a cast, which must not round the sources' on the way.
        casts = [node for node in ir.walk(*exprs) if node.op == "cast" and node.args[0] == labels]
        as_sources |= {node: ir.cast(variable, node.dtype) for node in (labels, *casts)}
    lattice = Lattice(places, as_sources)
    return lattice if max(map(abs, lattice.ends)) < _FARTHEST else None


def _are_equal(a: Ramp | Array, b: Ramp | Array) -> bool:
    return a == b if isinstance(a, Ramp) and isinstance(b, Ramp) else np.array_equal(a, b)
