"""Finding sums whose weights depend on the offset along one axis, so that a row of targets shares one row of taps."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from .. import ir
from ..arrays import Array, DType
from ..catalog.monoids import float_plus
from ..ir import F32, F64, I64, Axis, Constant, Expr, Pipeline, Variable, cast
from ..ramp import Ramp
from ..rounding import MOST_TAP_ROWS, MOST_TAPS, RUN, TAP_STRIDE
from ..stages import Stage, Stencil, Tally, Tap
from . import rings
from .derived import Derived
from .lattice import Lattice, lattice_of
from .offsets import at_offsets, bounds_at_offsets, depends_on_offset, is_lookup
from .two_steps import distributed

Pairs = Mapping[Axis, Axis]  # the target of each source axis
Offsets = dict[Axis, Array]  # along each source axis, all that the mask may admit. Taps run along the last.
Ends = tuple[int, int]  # the least and the greatest place of a target among the sources
_NEAR = 2**8  # Offsets up to this are tested one by one, and those beyond in ranges.
_PARTS = 32  # that a range of offsets is split into


def _offsets_along(mask: Expr, source: Axis, extents: Mapping[Axis, int]) -> Array | None:
    spans = {axis: (np.array(-extent), np.array(extent)) for axis, extent in extents.items()}
    far = np.array([-extents[source], extents[source] + 1])
    edges = np.union1d(far, np.arange(-_NEAR, _NEAR).clip(far[0], far[1]))
    firsts, stops = edges[:-1], edges[1:]
    while True:
        maybe = np.broadcast_to(bounds_at_offsets(mask, spans | {source: (firsts, stops - 1)}).high, firsts.shape)
        firsts, stops = firsts[maybe], stops[maybe]
        if not 0 < len(firsts) <= MOST_TAPS:
            return None
        if np.all(stops - firsts == 1):
            return firsts
        finer = firsts[:, None] + (stops - firsts)[:, None] * np.arange(_PARTS + 1) // _PARTS
        is_kept = np.diff(finer) > 0
        firsts, stops = finer[:, :-1][is_kept], finer[:, 1:][is_kept]


def _offsets_on_a_grid(mask: Expr, pairs: tuple[tuple[Axis, Axis], ...], ends: tuple[Ends, ...]) -> Offsets | None:
    """They are sought beyond the ends of the labels too, so that a record keeps its strategy as it grows."""
    variables = [variable for variable in ir.variables(mask) if variable.dims]
    if not all(isinstance(v.data, Ramp) and v.axes <= {axis for pair in pairs for axis in pair} for v in variables):
        return None
    periodic = ir.axes_of(node for node in ir.walk(mask) if node.op == "wrap")
    possible = {s: (-greatest, s.size - 1 - least) for (s, _), (least, greatest) in zip(pairs, ends, strict=True)}
    extents = {}
    for source, (low, high) in possible.items():
        ramps = (v.data for v in variables if source in v.dims and isinstance(v.data, Ramp) and v.dtype == I64)
        beyond = min([MOST_TAPS, *(2**61 // abs(int(ramp.step)) for ramp in ramps)])
        extents[source] = max(1 - low, high + 1, 0 if source in periodic else beyond)
    found = {}
    for source, target in pairs:
        if not depends_on_offset([mask], source, target) or (offsets := _offsets_along(mask, source, extents)) is None:
            return None
        if source not in periodic and abs(offsets).max() == extents[source]:
            return None
        found[source] = offsets
    if math.prod(map(len, [*found.values()][:-1])) > MOST_TAP_ROWS:
        return None
    return {s: found[s][(found[s] >= low) & (found[s] <= high)] for s, (low, high) in possible.items()}


def _in_order_of_adding(offsets: Array) -> Array:
    """Run by run, where one run is centred on 0."""
    return offsets[np.lexsort((offsets, offsets % TAP_STRIDE, (offsets + RUN // 2) // RUN))]


def _pairs(stage: Stage) -> Pairs | None:
    if len(stage.sources) == len(stage.targets) == 1:  # A renamed dimension serves as well as a twin.
        return dict(zip(stage.sources, stage.targets, strict=True))
    by_name = {target.name: target for target in stage.targets}
    if len(by_name) != len(stage.sources) or by_name.keys() != {source.name for source in stage.sources}:
        return None
    return {source: by_name[source.name] for source in stage.sources}


def _adds_floats(stage: Stage) -> bool:
    if stage.grouping or stage.variances or stage.window or stage.order:
        return False
    inner = (node for node in ir.walk(*ir.exprs_in(stage)) if isinstance(node, Pipeline))
    if not stage.targets or not all(map(is_lookup, inner)):
        return False
    return all(float_plus(tally) == "sum" and tally.score is None for tally in stage.tallies)


def _side(tally: Tally, reads: Callable[[Expr], bool], dtype: DType) -> tuple[tuple[Expr, ...], Expr]:
    """The conditions and the product of the factors on one side."""
    factor = ir.chain("multiply", (cast(x, dtype) for x in tally.operands if reads(x)))
    present = ir.present(factor) if tally.skip_nan and factor is not None else None
    conditions = ir.conjuncts(*filter(reads, tally.conditions), present)
    return tuple(conditions), Constant(1, dtype) if factor is None else factor


def _by_offset(
    mask: Expr, weights: Sequence[Expr], pairs: Pairs, derived: Derived
) -> tuple[Offsets, tuple[Variable, ...], Callable[[Expr], Expr]] | None:
    """The offsets, the targets' places, and a function that puts offsets for the last axis of sources in a weight."""
    for source, target in pairs.items() if len(pairs) == 2 else ():
        if (ring := rings.ring_in([mask, *weights], source, target)) is not None:
            ((row, target_row),) = (pair for pair in pairs.items() if pair[0] != source)
            if (angles := rings.places_around(ring)) is None:
                return None
            if (rows := derived(rings.rows_in_reach, mask, ring, row, target_row)) is None:
                return None
            around = _in_order_of_adding(np.arange(-angles.max(), source.size - angles.min()))
            places = Lattice.at(rows[0]).variable(target_row), Lattice.at(angles).variable(target)
            return {row: rows[1], source: around}, places, rings.at_offsets(ring, around)
    *_, (source, target) = pairs.items()
    found = [lattice_of([mask, *weights] if s == source else [mask], s, t) for s, t in pairs.items()]
    if len(lattices := [lattice for lattice in found if lattice is not None]) < len(pairs):
        return None
    mask = ir.substitution({old: new for lattice in lattices for old, new in lattice.as_sources.items()})(mask)
    as_sources = ir.substitution(lattices[-1].as_sources)
    weights = [as_sources(weight) for weight in weights]
    ramps = [variable for variable in ir.variables(mask, *weights) if isinstance(variable.data, Ramp)]
    if any(ramp.dtype not in (I64, F32, F64) for ramp in ramps) or not depends_on_offset(weights, source, target):
        return None
    ends = tuple(lattice.ends for lattice in lattices)
    if (offsets := derived(_offsets_on_a_grid, mask, tuple(pairs.items()), ends)) is None:
        return None
    along = {source: _in_order_of_adding(offsets[source])}
    tabled = ir.substitution({ramp: at_offsets(ramp, {source: target}, along) for ramp in ramps})
    placed = tuple(lattice.variable(axis) for lattice, axis in zip(lattices, pairs.values(), strict=True))
    return offsets | along, placed, lambda weight: tabled(as_sources(weight))


def with_taps(stage: Stage, derived: Derived) -> Stage:
    """Σⱼ w(j − i)·x(j) = Σₖ w(k)·x(i + k). The stage with its `stencil` if it has one, and otherwise as it is."""
    if not _adds_floats(stage) or (pairs := _pairs(stage)) is None or 0 in ir.shape_of(stage.sources + stage.outputs):
        return stage

    def is_weight(expr: Expr) -> bool:
        return not expr.axes.isdisjoint(stage.targets)

    dtype, masks = np.result_type(*(tally.dtype for tally in stage.tallies)), ir.conjuncts(stage.mask)
    tallies = [distributed(replace(tally, conditions=(*masks, *tally.conditions))) for tally in stage.tallies]
    taps = tuple(Tap(*_side(tally, is_weight, dtype)) for tally in tallies)
    distinct = tuple(dict.fromkeys(taps))
    found = _by_offset(ir.all_of(mask for mask in masks if is_weight(mask)), ir.exprs_in(distinct), pairs, derived)
    if found is None or not all(map(len, found[0].values())):
        return stage
    offsets, places, by_offset = found
    axes = {source: Axis(source.name, "tap", len(along)) for source, along in offsets.items()}
    *_, last = sources = tuple(offsets)
    # Each distinct tap is rewritten once, since tallies share a tap only if it reads the very same tables.
    tabled = ir.renamed(ir.map_exprs(distinct, by_offset), {last: axes[last]})
    stencil = Stencil(
        tuple(pairs[source] for source in sources),
        places,
        tuple(Variable(offsets[source], (axes[source],), I64, label=True) for source in sources),
        tuple(tabled[distinct.index(tap)] for tap in taps),
    )
    sides = [_side(tally, lambda expr: not is_weight(expr), dtype) for tally in tallies]
    values = (
        replace(t, conditions=own, operands=(x,), dtype=dtype) for t, (own, x) in zip(tallies, sides, strict=True)
    )
    return replace(stage, tallies=tuple(values), sources=sources, stencil=stencil)
