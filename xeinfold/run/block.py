"""One block of a pass, with its arrays at hand: the unit of work of both the thread pool and dask."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .. import ir
from ..arrays import Array
from ..ir import I64, Axis
from ..kernels import frame
from ..ramp import Ramp
from ..tiling.passes import Recipe
from ..tiling.program import Program, Sizes
from ..tiling.ranges import Box, Part, between, extents, length
from ..tiling.rows import outermost_first
from ..tiling.tiles import Tiling

if TYPE_CHECKING:
    from ..kernels.compiler import Compiled

_MOST_LAYOUTS = 8  # of one pass


def result_arrays(program: Program, shape: tuple[int, ...]) -> list[Array]:
    return [np.empty(shape + (result.ranks,) * bool(result.ranks), result.expr.dtype) for result in program.results]


def state_array(recipe: Recipe, shape: tuple[int, ...]) -> Array:
    sizes = dict(zip(recipe.program.outputs, shape, strict=True))
    return np.empty((recipe.program.words, *(sizes[axis] for axis in recipe.program.state_axes)), I64)


@dataclass(frozen=True)
class Layout:
    """What follows from a block's bounds and its arrays' strides. It holds none of the data."""

    program: Program
    sizes: Sizes
    tiling: Tiling
    stored_order: Sequence[Axis]  # of the sources, from the outermost
    loaded: tuple[bool, ...]  # for each input, whether the kernel loads it. Only then does a ramp become an array.
    no_results: list[Array]  # empty arrays, for a kernel that writes none
    no_state: Array

    @functools.cached_property
    def kernel(self) -> Compiled:
        from ..kernels.compiler import compiled  # LLVM loads on first use.

        return compiled(self.program)


def _layout(recipe: Recipe, box: Box, part: Part, arrays: Sequence[Array | Ramp], whole: Tiling | None) -> Layout:
    program = recipe.program
    given = dict(zip(program.outputs, extents(box), strict=True))
    given |= dict(zip(program.sources, map(length, part), strict=True))
    for variable, array in zip(program.inputs, arrays, strict=True):
        given = dict(zip(variable.dims, array.shape, strict=True)) | given
    ranges = dict(zip(program.sources, part, strict=True))
    mask = program.mask if whole is None else whole.mask
    program, sizes = program.with_best_rows(arrays, given, mask)
    ranges |= {axis: between(0, sizes[axis]) for axis in ranges if sizes[axis] != given[axis]}
    program = program.for_layout(arrays, sizes)
    if whole is None or not whole.serves(program, sizes):
        labels = dict(zip(program.inputs, arrays, strict=True))
        whole = Tiling(program, sizes, ranges, labels, mask)
    read = set(program.inputs if program.visits_tiles else ir.variables(*program.kernel_exprs()))
    loaded = tuple(variable in read and variable not in program.ramps for variable in program.inputs)
    order = outermost_first(recipe.program, arrays, given) if program.adds_exactly else program.sources
    nothing = (0,) * len(program.outputs)
    return Layout(program, sizes, whole, order, loaded, result_arrays(program, nothing), state_array(recipe, nothing))


class Block:
    """`arrays` hold the inputs for the outputs in `box` and the sources in `part`.

    `layouts` are those of the pass's earlier blocks, if it keeps them. The block adds its own.
    """

    def __init__(
        self,
        recipe: Recipe,
        box: Box,
        part: Part,
        arrays: Sequence[Array | Ramp],
        whole: Tiling | None = None,
        layouts: dict[Hashable, Layout] | None = None,
    ) -> None:
        self.recipe, self.box, self.part = recipe, box, part
        self.arrays = [
            array if isinstance(array, Ramp) else np.asarray(array, variable.dtype)
            for variable, array in zip(recipe.program.inputs, arrays, strict=True)
        ]
        layouts = {} if layouts is None else layouts
        key = box, part, *[isinstance(array, Ramp) or array.strides for array in self.arrays]
        if (layout := layouts.get(key)) is None:
            layout = _layout(recipe, box, part, self.arrays, whole)
            if len(layouts) < _MOST_LAYOUTS:
                layouts[key] = layout
        self._layout, self.program, self.sizes, self.tiling = layout, layout.program, layout.sizes, layout.tiling
        self.stored_order = layout.stored_order

    def prepare(self, results: Sequence[Array], carried: Sequence[Array] = (), state: Array | None = None) -> None:
        """Say where to write `results` and `state`, if anywhere, and which states, of equal strides, to start from."""
        program, tiling, leaf = self.program, self.tiling, self.recipe.leaf
        header, plan_strides = dict.fromkeys(frame.HEADER, 0), {}
        tables = {"carried": np.array([frame.address(each) for each in carried], I64)}
        rows: list[Array] = []
        if program.visits_tiles:
            edges, plan_strides = tiling.row_edges, tiling.plan_strides
            tables |= {"offsets": tiling.visits.offsets, "segments": tiling.visits.segments, "edges": edges}
            tables |= {} if leaf is None else {"leaves": tiling.leaves(leaf)}
            header |= {"cells_in_row": len(edges) - 1, "most_visited": tiling.most_visited}
        else:
            tables["corner"] = np.array([start for start, _ in self.box], I64)
            tables["ranges"] = frame.range_table(self.part[-1])
            rows = [frame.range_table(ranges) for ranges in self.part[:-1]]
            tables["row_ranges"] = np.array([frame.address(table) for table in rows], I64)
        header |= {name: frame.address(table) for name, table in tables.items()}
        header |= {"origin": self._origin(), "carried_count": len(carried)}
        header |= {"exports": state is not None, "finishes": bool(results)}
        layout = self._layout
        inputs = [np.asarray(x) if is_loaded else x for x, is_loaded in zip(self.arrays, layout.loaded, strict=True)]
        strided = state if state is not None else carried[0] if carried else layout.no_state
        arrays = [*inputs, *(results or layout.no_results), strided]
        self._frame = frame.pack(program, header, self.sizes, tiling.extents, plan_strides, arrays)
        self._address = frame.address(self._frame)
        self._kept_alive = tables, rows, carried, arrays
        self._kernel = layout.kernel

    def _origin(self) -> int:
        """The global position of the block's first group or, where states are carried, of its first source."""
        program = self.program
        if program.grouping is not None:
            return self.box[program.outputs.index(program.grouping.axis)][0]
        return self.part[0][0][0] if self.part[0] else 2**63 - 1

    def scratch(self) -> Array:
        scratch = np.empty(self._kernel(self._address, 0, 0, 0) + 64, np.uint8)
        scratch[:128] = 0  # A kernel may note in its first word what it has left there for its next call.
        return scratch

    def run(self, first_tile: int, end_tile: int, scratch: Array) -> None:
        aligned = -(-frame.address(scratch) // 64) * 64
        if self._kernel(self._address, aligned, first_tile, end_tile):
            raise OverflowError("an integer sum does not fit in int64; convert the values to float first")

    def cancel(self) -> None:
        self._frame[frame.HEADER.index("cancelled")] = True

    def run_all(self) -> None:
        self.run(0, self.tiling.tiles, self.scratch())
