"""The kernel of moments within a reach: a vector of targets weighs each source once, and adds it to every column.

A first sweep finds each output's heaviest pair. Differences from its values cancel little, whatever the weights.
A refused pair adds exactly 0, so a target's bits depend on nothing but its own sources and their order.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
from llvmlite import ir as ll

from .. import ir
from ..ir import F64
from ..tiling.strategies.local_moments import LocalMoments
from ..tuning import MOST_LANES
from .code import Pointer, Value
from .expressions import Site
from .registers import Registers
from .skeleton import Kernel
from .strided import Strided
from .window.levels import Exponent, Levels
from .window.states import SpreadCode, Words
from .window.totals import PlainStates, PlainTotals
from .window.wide import Wide


class LocalMomentsKernel(Kernel):
    program: LocalMoments

    def __init__(self, program: LocalMoments, module: ll.Module, name: str, registers: Registers) -> None:
        super().__init__(program, module, name)
        self.width = self.slab = registers.lanes(F64)
        self.words = program.words
        self.lane_count = self.volume(program.lanes, self.extents, step=self.slab)
        self.states = PlainStates(self, program.states, self.width, Levels())
        self._held = self.allocate(F64, self.volume(program.columns, self.extents), self.words * self.width)
        self._heaviest = self.allocate(
            F64, self.volume(program.columns, self.extents), len(program.states) * self.width
        )
        self.columns = self.box(program.columns, MOST_LANES)

    def on_vector_load(self, array: Strided, address: Pointer) -> None:
        """The arithmetic outweighs the reading, so nothing is fetched ahead."""

    def _places(self, column: Value) -> list[Pointer]:
        return [self._held + (column * self.words + word) * self.width for word in range(self.words)]

    def load(self, column: Value) -> list[Words]:
        return self.states.split([place.load(self.width) for place in self._places(column)])

    def store(self, column: Value, before: Sequence[Words], after: Sequence[Words]) -> None:
        """Only the words that changed are written."""
        for place, old, new in zip(self._places(column), chain(*before), chain(*after), strict=True):
            if new is not old:
                place.store(new, self.width)

    def heaviest(self, column: Value, part: int) -> Pointer:
        return self._heaviest + (column * len(self.states.parts) + part) * self.width

    def fold_tile(self, site: Site) -> None:
        code = self.code
        self.columns.fill(self.starts, self.stops, padding=0)
        site = self.computed_ahead(site, ir.exprs_in(self.program.tallies))
        with self.vectors() as at:
            targets = site.at(spread=self.lanes.vector(at))
            with code.loop(0, self.columns.count) as column:
                for place, word in zip(self._places(column), self.states.empty(), strict=True):
                    place.store(word, self.width)
                for number in range(len(self.states.parts)):
                    self.heaviest(column, number).store(-np.inf, self.width)
            if any(part.plain.is_weighted for part in self.states.parts):
                with self.sources_in_reach(targets) as pairs:
                    self.centre(pairs)
            with self.sources_in_reach(targets) as pairs:
                self.add(pairs)
            with code.loop(0, self.columns.count) as column:
                totals = PlainTotals(self.states, [*chain(*self.load(column))])
                self.finish(targets.at(self.columns.index(column)), totals)

    @contextlib.contextmanager
    def sources_in_reach(self, targets: Site) -> Iterator[Site]:
        """A loop over the sources that some of the `targets` admit, each with the values that its columns share."""
        code, program = self.code, self.program
        with self.runs(targets, self.sizes[self.last]) as run, code.loop(run.start, run.stop) as position:
            pairs = run.site.at({self.last: position})
            with code.when(pairs.value(program.mask).any()):
                at_hand = {*pairs.index, *program.lanes}
                for shared in ir.largest_parts(ir.exprs_in(program.tallies), lambda node: node.axes <= at_hand):
                    pairs.value(shared)
                yield pairs

    def centre(self, pairs: Site) -> None:
        with self.code.loop(0, self.columns.count) as column:
            site, before = pairs.at(self.columns.index(column)), self.load(column)
            after = list(before)
            for number, part in enumerate(self.states.parts):
                if isinstance(part, SpreadCode):
                    heaviest = self.heaviest(column, number)
                    after[number], weight = part.centred(before[number], heaviest.load(self.width), site)
                    heaviest.store(weight, self.width)
            self.store(column, before, after)

    def add(self, pairs: Site) -> None:
        scores = [part.tally.score for part in self.states.parts]
        weights = [None if s is None else Exponent.of(Wide(True, pairs.value(s).to(F64))).weight() for s in scores]
        with self.code.loop(0, self.columns.count) as column:
            site, before = pairs.at(self.columns.index(column)), self.load(column)
            each = zip(self.states.parts, before, weights, strict=True)
            self.store(column, before, [part.added(state, site, weight) for part, state, weight in each])
