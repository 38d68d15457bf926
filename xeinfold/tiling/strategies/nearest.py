"""The strategy for nearest neighbours: each target searches a tree of boxes around the sources.

It picks the very sources that visiting every pair would, so choosing it changes no bit.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ... import ir, reference
from ...arrays import Array
from ...catalog import bounds
from ...ir import Axis, Expr, Variable
from ...optimize import intervals
from ...optimize.distances import Coordinate, Inexact, Metric, matched_by, metric_of, radii_in
from ...rounding import RUN
from ...stages import Stage, reads_labels_only
from ...tuning import COLUMNS, TREE_FAN, TREE_LEAF
from ..program import Leaf, Names, Program, Sizes, volume
from ..ranges import box_extents, regular_edges
from ..visits import plan_visits
from .pairwise import in_output_order

FEWEST_POINTS = 128  # With fewer targets or sources, visiting every pair costs less than making a tree.
_MOST_COORDINATES = 16  # With more, few boxes are far enough to be skipped.
_SAMPLED_PAIRS, _PLANNED_CELLS = 4096, 256
_PAIRS_A_NEIGHBOUR = 32  # that a search looks at, roughly
_NARROW_WINDOW = 256  # sources in reach of a target
_FEWEST_TARGETS, _MOST_FOUND = 1024, 2**20  # in a tile
_TILES_A_TREE = 16  # Each thread or task makes its own tree, so this many at most share the targets.
_SOURCE_WORK, _SEARCH_WORK, _NEIGHBOUR_WORK, _OUTPUT_WORK = 2**11, 2**12, 2**10, 2**7


def _may_wrap_around(key: Expr, coordinates: Sequence[Coordinate]) -> bool:
    """Whether integer arithmetic on the offsets may overflow. The kernel checks the offsets themselves."""
    offsets = {coordinate.offset for coordinate in coordinates}
    nodes = [node for node in ir.walk(key, stop=offsets.__contains__) if not node.axes.isdisjoint(ir.axes_of(offsets))]
    whole = [n for n in nodes if n.dtype.kind != "f" and n not in offsets and offsets.intersection(ir.walk(n))]

    def extent(variable: Variable) -> bounds.Bounds:
        if not variable.label and not isinstance(variable.data, np.ndarray):
            return bounds.anything(variable.dtype)
        return bounds.Bounds(*(variable.dtype.type(end(variable.values)) for end in (np.min, np.max)))

    known: dict[Expr, bounds.Bounds] = {variable: extent(variable) for variable in ir.variables(*whole)}
    return any(intervals.bounds(node, known).low == np.iinfo(node.dtype).min for node in whole)


def _share_admitted(conditions: Sequence[Expr]) -> float:
    """Of a sample of the pairs, by conditions on labels."""
    mask, sample = ir.all_of(conditions), Axis("sample", "source", _SAMPLED_PAIRS)
    variables, generator = ir.variables(mask), np.random.default_rng(0)
    axes = dict.fromkeys(axis for variable in variables for axis in variable.dims)
    places = {axis: generator.integers(axis.size, size=sample.size) for axis in axes}
    sampled: dict[Expr, Expr] = {
        v: Variable(v.values[tuple(places[axis] for axis in v.dims)], (sample,), v.dtype) for v in variables if v.dims
    }
    return float(reference.evaluate(ir.transformer(lambda node: sampled.get(node, node))(mask), (sample,)).mean())


@dataclass(frozen=True, kw_only=True)
class Nearest(Program):
    """The outputs are `targets`, which search; `columns`, which share what a target finds; and `batches`."""

    key: Expr
    greatest: bool
    k: int
    measured: tuple[Coordinate, ...]  # those of the key
    matched: tuple[Coordinate, ...]  # those in which a source must equal its target
    limited: tuple[Coordinate, ...]  # those of the radii
    inexact: tuple[Inexact, ...]
    batches: tuple[Axis, ...]  # the outputs along which the sources move, so that each position has its own tree
    on_pairs: tuple[Expr, ...]  # the conditions that read both sources and targets
    on_sources: tuple[Expr, ...]
    on_outputs: tuple[Expr, ...]
    too_far: tuple[Expr, ...]  # tests that a pair is beyond a radius of the mask

    adds_exactly = True
    threads_share_sources = False

    @classmethod
    def of(cls, stage: Stage) -> Self | None:
        pick, *others = stage.tallies
        if pick.kind not in ("min", "max", "min_by", "max_by") or stage.grouping or not stage.targets:
            return None
        key, greatest, masks = pick.operands[0], pick.kind.startswith("max"), ir.conjuncts(stage.mask)
        # With skipna=False, a second tally says whether some key is NaN.
        spoiled = tuple(ir.conjuncts(*pick.conditions, ir.negation(ir.present(key))))
        if any(tally.kind != "count" or tally.conditions != spoiled for tally in others):
            return None
        if not (metric := metric_of(key, greatest, stage)):
            return None
        program = cls._sorted_out(stage, key, greatest, metric)
        return program if program._pays(masks) and not _may_wrap_around(key, metric.coordinates) else None

    @classmethod
    def _sorted_out(cls, stage: Stage, key: Expr, greatest: bool, metric: Metric) -> Self:
        pick = stage.tallies[0]
        conditions = ir.conjuncts(stage.mask, *pick.conditions)
        on_outputs = [c for c in conditions if c.axes.isdisjoint(stage.sources)]
        on_sources = [c for c in conditions if c not in on_outputs and c.axes.isdisjoint(stage.targets)]
        on_pairs = [c for c in conditions if c not in on_outputs and c not in on_sources]
        searched = ir.axes_of([key, *on_pairs])
        of_sources = [v for v in ir.variables(key, *on_pairs) if not v.axes.isdisjoint(stage.sources)]
        batches = searched & ir.axes_of([*of_sources, *on_sources]) - stage.targets
        radii = {t: m for t, m in radii_in(on_pairs, stage).items() if not _may_wrap_around(t.args[1], m.coordinates)}
        # A radius mostly reads the key's own coordinates, so its coordinates get no say in the tree's order.
        limited = {c.offset: replace(c, weight=ir.Constant(0, ir.F64)) for m in radii.values() for c in m.coordinates}
        measured = {coordinate.offset for coordinate in metric.coordinates}
        return cls(
            stage.tallies,
            stage.results,
            stage.sources,
            stage.outputs,
            lanes=(),
            targets=in_output_order(stage, searched - batches),
            columns=in_output_order(stage, set(stage.outputs) - searched),
            mask=stage.mask,
            key=key,
            greatest=greatest,
            k=pick.k,
            measured=metric.coordinates,
            matched=matched_by(on_pairs, stage),
            limited=tuple(c for offset, c in limited.items() if offset not in measured),
            inexact=tuple(dict.fromkeys(each for m in (metric, *radii.values()) for each in m.inexact)),
            batches=in_output_order(stage, batches),
            on_pairs=tuple(on_pairs),
            on_sources=tuple(on_sources),
            on_outputs=tuple(on_outputs),
            too_far=tuple(radii),
        )

    def _pays(self, masks: Sequence[Expr]) -> bool:
        sizes = {axis: axis.size for axis in ir.axes_of(ir.variables(*ir.exprs_in(self)))}
        sizes |= {axis: axis.size for axis in (*self.outputs, *self.sources)}
        sources, dimensions = volume(self.sources, sizes), self.dimensions(self.measured, sizes)
        if min(sources, volume(self.targets, sizes)) < FEWEST_POINTS or 0 in sizes.values():
            return False
        # An array of all pairs cannot be put in the tree's order.
        if any(not part.axes.isdisjoint(self.targets) for part in self.source_parts):
            return False
        if dimensions > _MOST_COORDINATES or 2**dimensions * FEWEST_POINTS > 16 * sources:
            return False
        # The fewer pairs the mask admits, the more a search looks at, and the fewer planned tiles may hold.
        planned = [mask for mask in masks if mask in self.on_pairs and reads_labels_only(mask)]
        matches = {frozenset((coordinate.target, coordinate.source)) for coordinate in self.matched}
        tested = [mask for mask in planned if mask.op != "equal" or frozenset(mask.args) not in matches]
        # Within a narrow window, planning already finds the few sources in reach.
        if windows := [mask for mask in masks if mask.op == "reach"]:
            is_wide = _share_admitted(windows) * sources > max(_NARROW_WINDOW, _PAIRS_A_NEIGHBOUR * self.k)
            if not is_wide or not self.too_far:
                return False
        if not tested or (share := _share_admitted(tested)) > 1 / 4:
            return True
        visited = self._share_visited(ir.all_of(planned))
        return (visited > 1 / 2 and bool(self.too_far)) or share * sources * visited > _PAIRS_A_NEIGHBOUR * self.k

    def _share_visited(self, mask: Expr) -> float:
        """Of the pairs, by a coarse plan."""

        def edges(axes: Sequence[Axis]) -> dict[Axis, Array]:
            sizes = {axis: axis.size for axis in axes}
            extents = box_extents(tuple(axes), sizes, max(RUN, volume(axes, sizes) // _PLANNED_CELLS))
            return {axis: regular_edges(axis.size, extents[axis]) for axis in axes}

        tiles, cells = edges([axis for axis in self.outputs if axis in mask.axes]), edges(self.sources)
        visits = plan_visits(mask, {variable: variable.at_hand for variable in ir.variables(mask)}, tiles, cells)
        return float(visits.cells_per_tile().mean()) / math.prod(len(each) - 1 for each in cells.values())

    @property
    def coordinates(self) -> tuple[Coordinate, ...]:
        """Those that the tree's boxes have."""
        return self.measured + self.limited + self.matched

    @property
    def source_parts(self) -> list[Expr]:
        """What a search reads of the sources. The tree holds these in its own order."""

        def is_one_sided(node: Expr) -> bool:
            return isinstance(node, Variable) or any(map(node.axes.isdisjoint, (self.targets, self.sources)))

        parts = [*(c.source for c in self.coordinates), *ir.largest_parts([self.key, *self.on_pairs], is_one_sided)]
        return [part for part in dict.fromkeys(parts) if not part.axes.isdisjoint(self.sources)]

    def features_of(self, expr: Expr) -> list[Axis]:
        """The inner axes that `expr` varies along."""
        axes = dict.fromkeys(axis for variable in ir.variables(expr) for axis in variable.dims)
        return [axis for axis in axes if axis in expr.axes and axis not in self.outputs and axis not in self.sources]

    def dimensions(self, coordinates: Sequence[Coordinate], sizes: Sizes) -> int:
        return sum(volume(self.features_of(coordinate.offset), sizes) for coordinate in coordinates)

    def tile_extents(self, sizes: Sizes) -> dict[Axis, int]:
        targets = max(_FEWEST_TARGETS, volume(self.sources, sizes) // (1 if self.batches else _TILES_A_TREE))
        extents = box_extents(self.targets, sizes, min(targets, _MOST_FOUND // self.k))
        return dict.fromkeys(self.batches, 1) | extents | box_extents(self.columns, sizes, COLUMNS)

    def least_targets(self, sizes: Sizes) -> int:
        return volume(self.sources, sizes) // _TILES_A_TREE

    def cell_length(self) -> int:
        return 2**62  # The kernel finds its own way among the sources.

    def work(self, sizes: Sizes, share_visited: Callable[[], float]) -> float:
        searches = volume(self.targets, sizes) * (_SEARCH_WORK + _NEIGHBOUR_WORK * self.k)
        trees = volume(self.batches, sizes) * (_SOURCE_WORK * volume(self.sources, sizes) + searches)
        return trees + _OUTPUT_WORK * self.k * volume(self.outputs, sizes)

    def scratch_bytes(self, sizes: Sizes, extents: Sizes, has_leaves: bool) -> int:
        dimensions = self.dimensions(self.coordinates, sizes)
        slots = volume(self.sources, sizes) + TREE_LEAF * TREE_FAN
        parts = sum(part.dtype.itemsize * volume(self.features_of(part), sizes) for part in self.source_parts)
        boxes = 2 * (slots // (TREE_LEAF * (TREE_FAN - 1)) + 16) * TREE_FAN * (2 * dimensions + 1)
        found = (volume(self.targets, extents) + 2) * (self.k + TREE_FAN) * (1 + len(self.sources))
        return slots * parts + 8 * (slots * (dimensions + 3) + boxes + found + 2 * self.words) + 2**13

    def description(self, names: Names, leaf: Leaf | None) -> str:
        remarks = [
            f"nearest neighbours among {names(self.sources)}: each target searches a tree of boxes",
            self.batches and f"one tree for each {names(self.batches)}",
            self.columns and f"searches shared by {names(self.columns)}",
        ]
        return "; ".join(remark for remark in remarks if isinstance(remark, str))
