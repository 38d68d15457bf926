"""Emitting expressions of the IR, at a place in a kernel's loops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import numpy as np

from .. import ir
from ..arrays import limits_of
from ..ir import BOOL, F64, I64, Axis, Bin, Expr, Pipeline, Variable
from ..rounding import RUN
from ..stages import KeyedValue, SortKey, Total, key_dtype
from ..tiling.program import Program
from . import functions
from .binning import bin_of
from .code import Code, Pointer, Value
from .keys import key_of, value_of
from .strided import Allocate, LaneSpread, Strided

Step = Callable[[Mapping[Axis, Value]], None]


@dataclass(frozen=True)
class Inputs:
    code: Code
    arrays: Sequence[Strided]
    sizes: Mapping[Axis, Value]
    allocate: Allocate
    on_vector_load: Callable[[Strided, Pointer], None]


@dataclass(frozen=True)
class Site:
    """A place in a kernel's loops: an index along some axes, and a vector's lanes across others.

    It remembers the values that it has emitted, so each loop or branch needs a site of its own.
    """

    inputs: Inputs
    index: Mapping[Axis, Value] = field(default_factory=dict)
    spread: LaneSpread | None = None
    stored: Mapping[Expr, Callable[[Site], Value]] = field(default_factory=dict)  # values computed ahead
    totals: Callable[[Total, Site], Value] | None = None
    known: dict[Expr, Value] = field(default_factory=dict)

    def at(self, index: Mapping[Axis, Value] | None = None, spread: LaneSpread | None = None) -> Site:
        return replace(
            self, index={**self.index, **(index or {})}, spread=spread or self.spread, known=dict(self.known)
        )

    def storing(self, stored: Mapping[Expr, Callable[[Site], Value]]) -> Site:
        return replace(self.at(), stored={**self.stored, **stored})

    def width_of(self, expr: Expr) -> int:
        return self.spread.width if self.spread and self.spread.axes & expr.axes else 1

    def prepare(self, exprs: Iterable[Expr]) -> None:
        """Compute now the largest parts of `exprs` that the loops further in will not change."""
        for part in ir.largest_parts(exprs, lambda node: node.axes <= self.index.keys()):
            self.value(part)

    def holds(self, conditions: Iterable[Expr]) -> Value:
        result = self.inputs.code.value(True, BOOL)
        for condition in conditions:
            result = result & self.value(condition)
        return result

    def value(self, expr: Expr) -> Value:
        for node in ir.children_first(expr, self.known, stop=self._reads_its_own_arguments):
            self.known[node] = self.stored[node](self) if node in self.stored else self._compute(node)
        return self.known[expr]

    def _reads_its_own_arguments(self, node: Expr) -> bool:
        return node in self.stored or isinstance(node, Pipeline | Total | Bin) or node.op in functions.LAZY

    def _compute(self, expr: Expr) -> Value:
        if isinstance(expr, Variable):
            assert isinstance(expr.data, int)
            array = self.inputs.arrays[expr.data]
            address = array.at(self.index)
            if self.spread is None or self.spread.axes.isdisjoint(expr.axes):
                return address.as_number() if array.is_ramp else address.load()
            if array.is_ramp:
                return address.as_number() + self.spread.offsets(array)
            self.inputs.on_vector_load(array, self.spread.last(array, address))
            return self.spread.load(array, address)
        if isinstance(expr, Pipeline):
            return inner_fold(expr, [self])[0]
        if isinstance(expr, Bin):
            assert isinstance(expr.edges.data, int)
            edges, count = self.inputs.arrays[expr.edges.data].address, self.inputs.sizes[expr.edges.dims[0]]
            return bin_of(self.value(expr.args[0]), edges, count, expr.right, list(map(self.value, expr.guide)))
        if isinstance(expr, SortKey):
            return (key_of(self.value(expr.args[0]), key_dtype(expr.args[0].dtype)) >> expr.shift).to(I64)
        if isinstance(expr, KeyedValue):
            return value_of(self.value(expr.args[0]).to(key_dtype(expr.dtype)), expr.dtype)
        if isinstance(expr, Total):
            assert self.totals
            return self.totals(expr, self)
        if isinstance(expr, ir.Constant):
            return self.inputs.code.value(expr.value, expr.dtype)
        return functions.emit(expr, self)


def pairwise_folds(program: Program, exprs: Iterable[Expr]) -> list[Pipeline]:
    """The fused inner folds that differ both across the lanes and along the sources, and lie in no other."""
    folds = (node for node in ir.walk(*exprs) if isinstance(node, Pipeline) and program.sources[-1] in node.axes)
    return [node for node in folds if node.axes & set(program.lanes) and node.axes.isdisjoint(program.inner_axes)]


def inner_fold(node: Pipeline, sites: Sequence[Site], each_step: Step | None = None) -> list[Value]:
    """A fused inner fold, such as a dot product, at several sites in one loop. What they share is loaded once.

    A sum calls `each_step` inside that loop, so that the kernel can prefetch.
    """
    if (positions := node.positions) is not None:
        return [_entry(node, positions, site) for site in sites]
    if node.dtype.kind != "f" or node.kind != "sum":
        return _inner_plain(node, sites)
    code = sites[0].inputs.code
    sums = _inner_sum(node, sites, skipna=False, each_step=each_step)
    if not node.skipna:
        return sums
    results = [code.local(total) for total in sums]
    spoiled = sums[0].is_nan()
    for total in sums[1:]:
        spoiled = spoiled | total.is_nan()
    with code.when(spoiled.any(), likely=False):
        for result, total in zip(results, _inner_sum(node, sites, skipna=True), strict=True):
            result.set(total)
    return [result.get() for result in results]


def _entry(node: Pipeline, positions: Mapping[Axis, Expr], site: Site) -> Value:
    """A position outside the table reads its edge. The formula around the inner fold discards that."""
    code, sizes, table = site.inputs.code, site.inputs.sizes, node.args[0].args[1]
    index = {axis: site.value(position).at_least(0).at_most(sizes[axis] - 1) for axis, position in positions.items()}
    width = max(position.width for position in index.values())
    if width == 1:
        return site.at(index).value(table)
    places = [{axis: position.lane(lane) for axis, position in index.items()} for lane in range(width)]
    return code.vector([site.at(place).value(table).lane(lane) for lane, place in enumerate(places)])


def _inner_plain(node: Pipeline, sites: Sequence[Site]) -> list[Value]:
    code, sizes, dtype = sites[0].inputs.code, sites[0].inputs.sizes, node.dtype
    low, high = limits_of(dtype)
    skips = node.skipna and dtype.kind == "f"
    first = np.nan if skips else {"sum": 0, "min": high, "max": low}[node.kind]
    results = [code.local(first, dtype, site.width_of(node)) for site in sites]
    with ExitStack() as loops:
        index = {axis: loops.enter_context(code.loop(0, sizes[axis])) for axis in node.over}
        terms = [site.at(index).value(node.args[0]) for site in sites]
        for result, term in zip(results, terms, strict=True):
            best = result.get()
            if node.kind == "sum":
                result.set(best + term)
            else:
                wins = term < best if node.kind == "min" else term > best
                result.set((wins | (best if skips else term).is_nan()).select(term, best))
    return [result.get() for result in results]


def _inner_sum(node: Pipeline, sites: Sequence[Site], skipna: bool, each_step: Step | None = None) -> list[Value]:
    """Runs along the last axis are added in the data's type, and the runs in float64."""
    inputs, body = sites[0].inputs, node.args[0]
    code, width = inputs.code, sites[0].width_of(node)
    *outer, last = node.over
    results = [code.local(0, node.dtype, width) for _ in sites]
    seen = [code.local(False, BOOL, width) for _ in sites] if skipna else []
    totals = inputs.allocate(F64, len(sites) * width)
    several_runs = inputs.sizes[last] > RUN
    for axis in outer:
        several_runs = several_runs | (inputs.sizes[axis] > 1)
    with code.when(several_runs, likely=False):
        for number in range(len(sites)):
            (totals + number * width).store(0, width)
    with ExitStack() as loops:
        index = {axis: loops.enter_context(code.loop(0, inputs.sizes[axis])) for axis in outer}
        start = loops.enter_context(code.loop(0, inputs.sizes[last], RUN))
        for result in results:
            result.set(0)
        with code.loop(start, (start + RUN).at_most(inputs.sizes[last])) as position:
            if each_step:
                each_step({**index, last: position})
            inside = [site.at({**index, last: position}) for site in sites]
            for number, (site, result) in enumerate(zip(inside, results, strict=True)):
                if body.op == "multiply":
                    total = code.fma(site.value(body.args[0]), site.value(body.args[1]), result.get())
                else:
                    total = result.get() + site.value(body)
                if skipna:
                    present = ~site.value(body).is_nan()
                    seen[number].set(seen[number].get() | present)
                    total = present.select(total, result.get())
                result.set(total)
        with code.when(several_runs, likely=False):
            for number, result in enumerate(results):
                slot = totals + number * width
                slot.store(slot.load(width) + result.get().to(F64))
    with code.when(several_runs, likely=False):
        for number, result in enumerate(results):
            result.set((totals + number * width).load(width).to(node.dtype))
    if skipna:
        return [some.get().select(result.get(), np.nan) for some, result in zip(seen, results, strict=True)]
    return [result.get() for result in results]
