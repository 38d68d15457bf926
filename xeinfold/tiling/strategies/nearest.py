"""The strategy for nearest neighbours: each target searches a tree of boxes around the sources.

It picks the very sources that visiting every pair would, so choosing it changes no bit.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ... import ir, reference
from ...catalog import bounds
from ...ir import Axis, Expr, Variable
from ...optimize import intervals
from ...optimize.distances import Coordinate, coordinates_of
from ...stages import Stage, reads_labels_only
from ...tuning import COLUMNS, TREE_FAN, TREE_LEAF
from ..program import Leaf, Names, Program, Sizes, volume
from ..ranges import box_extents
from .pairwise import in_output_order

FEWEST_POINTS = 128  # With fewer targets or sources, visiting every pair costs less than making a tree.
_MOST_COORDINATES = 16  # With more, few boxes are far enough to be skipped.
_SAMPLED_PAIRS = 4096
_PAIRS_A_NEIGHBOUR = 32  # that a search looks at, roughly
_FEWEST_TARGETS, _MOST_FOUND = 1024, 2**20  # in a tile
_TILES_A_TREE = 16  # Each thread makes a tree of its own, so only this many should share as many targets as sources.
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
    coordinates: tuple[Coordinate, ...]
    batches: tuple[Axis, ...]  # the outputs along which the sources move, so that each position has its own tree
    on_pairs: tuple[Expr, ...]  # the conditions that read both sources and targets
    on_sources: tuple[Expr, ...]
    on_outputs: tuple[Expr, ...]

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
        # Within a given radius, planning already finds the few sources in reach.
        if any(mask.op == "reach" for mask in masks) or not (coordinates := coordinates_of(key, greatest, stage)):
            return None
        program = cls._sorted_out(stage, key, greatest, coordinates)
        return program if program._pays(masks) and not _may_wrap_around(key, coordinates) else None

    @classmethod
    def _sorted_out(cls, stage: Stage, key: Expr, greatest: bool, coordinates: tuple[Coordinate, ...]) -> Self:
        conditions = ir.conjuncts(stage.mask, *stage.tallies[0].conditions)
        on_outputs = [c for c in conditions if c.axes.isdisjoint(stage.sources)]
        on_sources = [c for c in conditions if c not in on_outputs and c.axes.isdisjoint(stage.targets)]
        on_pairs = [c for c in conditions if c not in on_outputs and c not in on_sources]
        searched = ir.axes_of([key, *on_pairs])
        of_sources = [v for v in ir.variables(key, *on_pairs) if not v.axes.isdisjoint(stage.sources)]
        batches = searched & ir.axes_of([*of_sources, *on_sources]) - stage.targets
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
            k=stage.tallies[0].k,
            coordinates=coordinates,
            batches=in_output_order(stage, batches),
            on_pairs=tuple(on_pairs),
            on_sources=tuple(on_sources),
            on_outputs=tuple(on_outputs),
        )

    def _pays(self, masks: Sequence[Expr]) -> bool:
        sizes = {axis: axis.size for axis in ir.axes_of(ir.variables(*ir.exprs_in(self)))}
        sizes |= {axis: axis.size for axis in (*self.outputs, *self.sources)}
        sources, dimensions = volume(self.sources, sizes), self.dimensions(sizes)
        if min(sources, volume(self.targets, sizes)) < FEWEST_POINTS or 0 in sizes.values():
            return False
        # An array of all pairs cannot be put in the tree's order.
        if any(not part.axes.isdisjoint(self.targets) for part in self.source_parts):
            return False
        if dimensions > _MOST_COORDINATES or 2**dimensions * FEWEST_POINTS > 16 * sources:
            return False
        # A search looks at the more pairs, the fewer the mask admits, while planned tiles hold the fewer.
        planned = [mask for mask in masks if mask in self.on_pairs and reads_labels_only(mask)]
        share = _share_admitted(planned) if planned else 1
        return share > 1 / 4 or share * sources * share > _PAIRS_A_NEIGHBOUR * self.k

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

    def dimensions(self, sizes: Sizes) -> int:
        return sum(volume(self.features_of(coordinate.offset), sizes) for coordinate in self.coordinates)

    def tile_extents(self, sizes: Sizes) -> dict[Axis, int]:
        targets = max(_FEWEST_TARGETS, volume(self.sources, sizes) // (1 if self.batches else _TILES_A_TREE))
        extents = box_extents(self.targets, sizes, min(targets, _MOST_FOUND // self.k))
        return dict.fromkeys(self.batches, 1) | extents | box_extents(self.columns, sizes, COLUMNS)

    def cell_length(self) -> int:
        return 2**62  # The kernel finds its own way among the sources.

    def work(self, sizes: Sizes, share_visited: Callable[[], float]) -> float:
        searches = volume(self.targets, sizes) * (_SEARCH_WORK + _NEIGHBOUR_WORK * self.k)
        trees = volume(self.batches, sizes) * (_SOURCE_WORK * volume(self.sources, sizes) + searches)
        return trees + _OUTPUT_WORK * self.k * volume(self.outputs, sizes)

    def scratch_bytes(self, sizes: Sizes, extents: Sizes, has_leaves: bool) -> int:
        dimensions, slots = self.dimensions(sizes), volume(self.sources, sizes) + TREE_LEAF * TREE_FAN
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
