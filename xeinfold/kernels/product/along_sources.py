"""Inner folds for one or two targets, such as a query's scores, with vectors along the sources."""

from __future__ import annotations

import functools
from dataclasses import replace

from ... import ir
from ...ir import Axis, Expr, Pipeline, Variable
from ..code import Pointer, Value
from ..expressions import Site, inner_fold
from ..strided import Line
from .slabs import SlabKernel, Span
from .stored import transposed

_VECTORS = 2  # at once: enough to overlap their multiply-adds, and few enough for the copies to stay in the cache


def is_sum_along_one_axis(node: Pipeline) -> bool:
    return node.kind == "sum" and len(node.over) == 1


def produce_along_sources(kernel: SlabKernel, node: Pipeline, tile: Pointer, span: Span) -> None:
    code, width, (feature,) = kernel.code, kernel.width, node.over
    others = {*kernel.program.inner_axes, *kernel.program.lanes} - {feature}
    keys = [v for v in ir.variables(node) if {kernel.last, feature} <= v.axes and v.axes.isdisjoint(others)]
    padded = kernel.volume([feature], kernel.sizes, step=width)
    copies: dict[Expr, Pointer]
    copies = {v: kernel.allocate(v.dtype, padded, _VECTORS * width) for v in keys if v.dtype.kind == "f"}
    results = [kernel.allocate(node.dtype, _VECTORS * width) for _ in kernel.single_targets]
    # What was computed ahead lies across the targets' lanes, so it is of no use here.
    run, stop = replace(span.run.site, stored={}), span.run.start + span.end
    targets = [kernel.lanes.index(span.at + target) for target in kernel.single_targets]

    def copied(copy: Pointer, site: Site) -> Value:
        return (copy + site.index[feature] * (_VECTORS * width)).load(width)

    with code.loop(span.first, span.end, _VECTORS * width) as row:

        def sources(within: Value | int) -> Site:
            """A vector that would lie past the span repeats its last source."""
            return run.at(spread=Line(kernel.last, (span.run.start + row + within).at_most(stop - 1), stop, width))

        with code.loop(0, _VECTORS * width, width) as place:
            for variable, copy in copies.items():
                _copy_by_feature(kernel, variable, feature, sources(place), copy + place)
        sites, places = list[Site](), list[Pointer]()
        for within in range(0, _VECTORS * width, width):
            readers = {v: functools.partial(copied, copy + within) for v, copy in copies.items()}
            sites += [sources(within).storing(readers).at(target) for target in targets]
            places += [own + within for own in results]
        for result, value in zip(places, inner_fold(node, sites), strict=True):
            result.store(value)
        with code.loop(row, (row + _VECTORS * width).at_most(span.end)) as source:
            (tile + source * width).store(kernel.across_lanes([own[source - row] for own in results]))


def _copy_by_feature(kernel: SlabKernel, variable: Expr, feature: Axis, site: Site, copy: Pointer) -> None:
    """Copy the vector of sources at `site`, feature by feature, and prefetch the same part of the next run."""
    code, width, line, count = kernel.code, kernel.width, site.spread, kernel.sizes[feature]
    assert isinstance(variable, Variable) and isinstance(variable.data, int) and isinstance(line, Line)
    array = kernel.inputs[variable.data]
    ahead = array.strides[kernel.last] * kernel.run_length
    with code.branch(array.strides[feature].equals(variable.dtype.itemsize)) as (along_features, otherwise):
        with along_features, code.loop(0, count, width) as first:
            live, rows = code.first_lanes(count - first, width), []
            for lane in range(width):
                start = array.at({**site.index, kernel.last: (line.start + lane).at_most(line.stop - 1)}) + first
                start.moved(ahead).prefetch(level=2)
                rows.append(start.load(width, live))
            for number, sources in enumerate(transposed(rows)):
                (copy + (first + number) * (_VECTORS * width)).store(sources)
        with otherwise, code.loop(0, count) as position:
            start = array.at({**site.index, feature: position})
            line.last(array, start).moved(ahead).prefetch(level=2)
            (copy + position * (_VECTORS * width)).store(line.load(array, start))
