"""From stages to passes. A pass runs one kernel, for one stage or for several that visit the same pairs."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from dask import is_dask_collection

from .. import ir
from ..arrays import Array
from ..ir import Chunks, Data, Expr
from ..ramp import Ramp
from ..stages import Order, Stage, makers
from .alike import in_passes
from .conditions import in_memory, obstacle
from .program import Leaf, Program, Sizes, anonymous, feature_count, volume
from .ranges import whole
from .strategies import choose
from .tiles import Tiling

_WORTH_PLANNING = 2**22  # multiply-adds


@dataclass(frozen=True)
class Recipe:
    """All that a worker needs to know of a pass, beside its arrays."""

    program: Program
    leaf: Leaf | None
    is_local: bool  # No tile reaches more sources than a leaf has, so sharing them would only cost states.
    mask: Expr  # the program's, with the stored conditions that can be planned

    def state_bytes(self, sizes: Sizes) -> int:
        return 8 * self.program.words * volume(self.program.state_axes, sizes)

    @property
    def divisible(self) -> bool:
        """Whether tasks may share the sources of one output."""
        spans_leaves = self.leaf is not None and not self.is_local
        return self.program.carried_along is None and (spans_leaves or self.program.adds_exactly)


class Pass:
    """The anonymous program of `stages`, what its numbers stand for, and its tiling as one block."""

    def __init__(self, stages: Sequence[Stage], programs: Sequence[Program]) -> None:
        self.stages, self.order = stages, stages[0].order
        self.program, self.axes, self.variables = anonymous(functools.reduce(type(programs[0]).merged, programs))
        self.sizes = {number: axis.size for number, axis in self.axes.items()}
        self.shape = tuple(self.sizes[axis] for axis in self.program.outputs)
        self.labels = {slot: v.at_hand for slot, v in zip(self.program.inputs, self.variables, strict=True) if v.label}
        self.everything = {axis: whole(self.sizes[axis]) for axis in self.program.sources}
        is_lazy = any(is_dask_collection(variable.data) for variable in self.variables)
        self.tiling = Tiling(self.program, self.sizes, self.everything, self.labels, is_lazy=is_lazy)
        leaf = self.program.leaf(self.sizes, feature_count(programs[0]))
        is_local = leaf is not None and self._reaches_at_most(math.prod(leaf))
        # The leaves are settled by labels alone. What else is in memory may skip cells, and change no bit.
        stored = self.program.stored_conditions()
        self.unplanned = {c: why for c in stored if (why := obstacle(c, self.program, self.sizes, self.labels))}
        plannable = [condition for condition in stored if condition not in self.unplanned]
        self._fullest_mask = ir.all_of([self.program.mask, *plannable]) if plannable else self.program.mask
        if plannable:
            self._plan_by(plannable)
        self.recipe = Recipe(self.program, leaf, is_local, self.tiling.mask)

    def _plan_by(self, conditions: Sequence[Expr]) -> None:
        real, known = dict(zip(self.program.inputs, self.variables, strict=True)), [self.program.mask]
        for condition in conditions:
            arrays = {v: array for v in ir.variables(condition) if (array := in_memory(real[v])) is not None}
            if len(arrays) == len(ir.variables(condition)):
                self.labels |= arrays
                known.append(condition)
            else:
                self.unplanned[condition] = "it reads an array that is not in memory; load that first"
        self.tiling = Tiling(
            self.program, self.sizes, self.everything, self.labels, ir.all_of(known), self.tiling.is_lazy
        )

    def tiling_for(self, arrays: Sequence[Array | Ramp]) -> Tiling:
        """The tiling for one call's arrays. A pass may be kept for other calls, so it remembers nothing of them."""
        if self._fullest_mask == self.tiling.mask or self.tiling.work < _WORTH_PLANNING:
            return self.tiling
        given = dict(zip(self.program.inputs, arrays, strict=True))
        given = {v: x if isinstance(x, Ramp) else np.asarray(x, v.dtype) for v, x in given.items()}
        return Tiling(self.program, self.sizes, self.everything, given, self._fullest_mask)

    def _reaches_at_most(self, sources: int) -> bool:
        if not self.program.has_reach or self.stages[0].scattered_targets:
            return False
        return self.tiling.most_cells * self.program.cell_length() <= sources

    def order_in_tasks(self, chunks: Chunks) -> Order | None:
        """The sources' order, if dask tasks put them in it themselves. They do unless each would read many chunks."""
        if self.order is None or self.program.needs_all_sources:  # A quantile gathers in rounds of its own.
            return self.order
        own = chunks.get(self.axes[self.program.sources[0]], ())
        return None if self.order.leaves_chunks(own) else self.order


@dataclass(frozen=True)
class Planned:
    """Arrays that are `pending`, and the passes that make them, each after those that it reads."""

    pending: Sequence[Data]
    passes: Sequence[Pass]


def _earlier(stage: Stage) -> list[Stage]:
    return list(makers(variable.data for variable in ir.variables(*ir.exprs_in(stage))))


def _add_in_order(stages: Iterable[Stage], found: dict[int, Stage]) -> None:
    for stage in stages:
        if id(stage) not in found:
            _add_in_order(_earlier(stage), found)
            found[id(stage)] = stage


def _company(stage: Stage, program: Program, is_final: bool) -> Hashable:
    """Stages with the same key may share one pass. The key has all that decides rounding, so sharing changes no bit."""
    # What a stage with targets hands to the next is as large as the input. Sharing would hold many such at once.
    if not program.can_share_a_pass() or _earlier(stage) or len(stage.targets) > (1 if is_final else 0):
        return id(stage)
    has_scores = any(tally.score is not None for tally in stage.tallies)
    return program.without_tallies(), has_scores, feature_count(program), stage.order, stage.scattered_targets


def planned(pending: Sequence[Data]) -> Planned:
    stages: dict[int, Stage] = {}
    _add_in_order(makers(pending), stages)
    final = set(map(id, makers(pending)))
    companies: dict[Hashable, list[tuple[Stage, Program]]] = {}
    for key, stage in stages.items():
        program = choose(stage)
        company = _company(stage, program, key in final) if len(stages) > 1 else key
        companies.setdefault(company, []).append((stage, program))
    shared = (members for company in companies.values() for members in in_passes(company, final))
    return Planned(pending, [Pass(*zip(*members, strict=True)) for members in shared])
