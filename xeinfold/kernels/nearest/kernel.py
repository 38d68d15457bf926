"""The kernel's loops. Each target of a tile searches once, and then each column takes what it found.

A column that lacks one of those sources, as where its value is missing, searches again among the sources that it has.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
from llvmlite import ir as ll

from ...ir import BOOL, I64, Axis, Expr
from ...tiling.strategies.nearest import Nearest
from ..accumulator import State
from ..code import Pointer, Value
from ..expressions import Site
from ..monoids import LAST, Best, BestKey, PairCount
from ..registers import Registers
from ..skeleton import Kernel
from .search import TreeSearch
from .tree import Boxes, SourceTree, each_position


class NearestKernel(Kernel):
    program: Nearest
    width = slab = 1

    def __init__(self, program: Nearest, module: ll.Module, name: str, registers: Registers) -> None:
        super().__init__(program, module, name)
        self._built_for = self.allocate(I64, 1)  # 1 + the batch whose tree is in the scratch memory, which starts as 0
        self.tree = SourceTree(self, program)
        pick = self.monoids[0]
        assert isinstance(pick, Best | BestKey)
        self.search = TreeSearch(self, self.tree, lambda key: pick.key(key, self.code.value(True, BOOL))[0])
        self._by_column = [c for c in program.on_sources if not c.axes.isdisjoint(program.columns)]
        self._column_boxes = Boxes(self, program, self.tree.slots) if self._by_column else None
        # A neighbour is its key, and then its index along each source axis; the first is LAST if there is none.
        self._neighbour_words = 1 + len(program.sources)
        self._found = self.allocate(I64, self.volume(program.targets, self.extents), program.k, self._neighbour_words)
        self._found_again = self.allocate(I64, program.k, self._neighbour_words)
        self._states = self.split(State(self.allocate(I64, self.words), 1))
        self._seeks_nan = any(isinstance(kind, PairCount) for kind in self.monoids)
        self._odd_count = self.allocate(I64, 1)
        self._odd_sources = self.allocate(I64, self.tree.slots if self._seeks_nan else 0)

    @contextlib.contextmanager
    def _in_tile(self, site: Site, axes: Sequence[Axis]) -> Iterator[Site]:
        with contextlib.ExitStack() as loops:
            yield site.at({a: loops.enter_context(self.code.loop(self.starts[a], self.stops[a])) for a in axes})

    @contextlib.contextmanager
    def _targets(self, site: Site) -> Iterator[tuple[Site, Pointer]]:
        """Each target of the tile, and where its neighbours are kept."""
        filled = self.code.local(0)
        with self._in_tile(site, self.program.targets) as target:
            yield target, self._found + filled.get()
            filled.set(filled.get() + self.program.k * self._neighbour_words)

    def fold_tile(self, site: Site) -> None:
        code, program = self.code, self.program
        site = self.root.at(
            {axis: self.starts[axis] for axis in program.batches}, self.lanes.vector(code.value(0, I64))
        )
        batch = code.value(0, I64)
        for axis in program.batches:
            batch = batch * self.sizes[axis] + self.starts[axis]
        with code.when(self._built_for[0].differs(batch + 1)):
            self.tree.build(site, self._takes_part)
            if self._seeks_nan:
                self._list_odd_sources(site)
            self._built_for[0] = batch + 1
        with self._targets(site) as (target, found):
            shared = [c for c in program.on_outputs if c.axes.isdisjoint(program.columns)]
            self._find(target, shared, self.tree.boxes, found)
        with self._in_tile(site, program.columns) as column:
            self._fold_column(column)

    def _takes_part(self, source: Site) -> Value:
        """Whether a source meets its conditions in any column."""
        code, program = self.code, self.program
        shared = source.holds(c for c in program.on_sources if c not in self._by_column)
        if not self._by_column:
            return shared
        axes = [axis for axis in program.columns if any(axis in c.axes for c in self._by_column)]
        tried, takes_part = code.local(0), code.local(False, BOOL)
        with code.loop_while(lambda: shared & ~takes_part.get() & (tried.get() < self.volume(axes, self.sizes))):
            takes_part.set(source.at(self.tree.index_of(tried.get(), axes)).holds(self._by_column))
            tried.set(tried.get() + 1)
        return takes_part.get()

    def _find(self, target: Site, conditions: Sequence[Expr], boxes: Boxes, found: Pointer) -> None:
        code, program = self.code, self.program
        self.search.clear()
        is_wanted = target.holds(conditions) & self.goes_on()
        with code.when(is_wanted & self.tree.has_place(target, lambda coordinate: coordinate.target)):
            self.search.run(target, boxes)
        with code.loop(0, program.k) as rank:
            neighbour, number = found + rank * self._neighbour_words, self.search.numbers[rank]
            index = self.tree.index_of(number)
            neighbour[0] = self.search.keys[rank]
            for word, axis in enumerate(program.sources, 1):
                neighbour[word] = number.equals(LAST).select(LAST, index[axis])

    @contextlib.contextmanager
    def _neighbours(self, target: Site, found: Pointer) -> Iterator[tuple[Value, Value, Site]]:
        """The rank and key of each neighbour, and its pair with `target`."""
        with self.code.loop(0, self.program.k) as rank:
            neighbour = found + rank * self._neighbour_words
            with self.code.when(neighbour[1].differs(LAST), likely=True):
                index = {axis: neighbour[word] for word, axis in enumerate(self.program.sources, 1)}
                yield rank, neighbour[0], target.at(index)

    def _fold_column(self, column: Site) -> None:
        code, program = self.code, self.program
        is_narrowed = code.local(False, BOOL)
        with self._targets(column) as (target, found):
            self.clear(self._states)
            with code.when(target.holds(program.on_outputs)):
                if self._column_boxes is not None:
                    has_all, own = code.local(True, BOOL), code.local(found.as_number())
                    with self._neighbours(target, found) as (_, _, pair):
                        has_all.set(has_all.get() & pair.holds(self._by_column))
                    with code.when(~has_all.get(), likely=False):
                        with code.when(~is_narrowed.get()):
                            self.tree.narrow(column, self._column_boxes, self._by_column)
                            is_narrowed.set(True)
                        self._find(target.at(), [], self._column_boxes, self._found_again)
                        own.set(self._found_again.as_number())
                    found = code.pointer(own.get(), I64)
                self._fill_states(target, found)
            self.carry_in(target, lambda other: self.merge(self._states, other))
            self.export(target, self._states)
            self.finish_states(target, self._states)

    def _fill_states(self, target: Site, found: Pointer) -> None:
        with self._neighbours(target, found) as (rank, key, pair):
            for kind, state in zip(self.monoids, self._states, strict=True):
                if isinstance(kind, Best | BestKey):
                    kind.place(state, rank, key, pair)
        for kind, state in zip(self.monoids, self._states, strict=True):
            if isinstance(kind, PairCount):
                self._seek_nan(target, kind, state)

    def _is_odd(self, site: Site, of_target: bool) -> Value:
        """Whether a point's coordinates could make a key NaN. A pair of other points has a number for its key."""
        is_odd = self.code.local(False, BOOL)
        for coordinate in self.program.measured:
            with each_position(site, self.program.features_of(coordinate.offset)) as feature:
                x = feature.value(coordinate.target if of_target else coordinate.source)
                weight = abs(feature.value(coordinate.weight))
                is_odd.set(is_odd.get() | ~((weight > 0) & weight.is_finite()))
                if x.dtype.kind == "f":
                    is_odd.set(is_odd.get() | ~(abs(x) < float(np.finfo(x.dtype).max) / 4))
        return is_odd.get()

    def _list_odd_sources(self, site: Site) -> None:
        number, count = self.code.local(0), self.code.local(0)
        with each_position(site, self.program.sources) as source:
            self._odd_sources[count.get()] = number.get()
            count.set(count.get() + self._is_odd(source, of_target=False).to(I64))
            number.set(number.get() + 1)
        self._odd_count[0] = count.get()

    def _seek_nan(self, target: Site, kind: PairCount, state: State) -> None:
        """Count the pairs whose key is NaN, but stop at the first: the result asks only whether there is one."""
        code, program = self.code, self.program
        is_odd, tried = self._is_odd(target, of_target=True), code.local(0)
        count = is_odd.select(self.volume(program.sources, self.sizes), self._odd_count[0])
        with code.loop_while(lambda: (tried.get() < count) & state[0].equals(0)):
            pair = target.at(self.tree.index_of(is_odd.select(tried.get(), self._odd_sources[tried.get()])))
            kind.deposit(state, pair.holds([program.mask, *kind.tally.conditions]), pair)
            tried.set(tried.get() + 1)
