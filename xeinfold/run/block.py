"""One block of a stage, with its arrays at hand: the unit of work of both the thread pool and dask."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..ir import I64
from ..kernels import frame
from ..plan.geometry import Recipe, Tiling
from ..plan.program import Program
from ..plan.tasks import Part, length

Array = Any
Box = tuple[tuple[int, int], ...]
_SHORTEST_ROW = 32


def _along_sources(program: Program, arrays: Sequence[Array], sizes: dict[Any, int]) -> bool:
    """Whether vectors should run along the last source axis, judged by the largest input."""
    if program.splits and not program.columns:
        return False
    if not program.splits and (program.has_targets or program.swept is not None):
        return False
    last, across = program.sources[-1], program.columns or program.lanes
    if math.prod(sizes[axis] for axis in across) < 4 and not program.splits:
        return True
    strides = [
        (array.size, dict(zip(variable.dims, map(abs, array.strides), strict=True)))
        for variable, array in zip(program.inputs, arrays, strict=True)
        if last in variable.axes and not variable.axes.isdisjoint(across)
    ]
    if not strides or (sizes[last] < _SHORTEST_ROW and not program.splits):
        return False
    largest = max(strides, key=lambda entry: entry[0])[1]
    return (
        all(largest[last] < largest[axis] for axis in across if axis in largest and sizes[axis] > 1) and sizes[last] > 1
    )


def result_arrays(program: Program, shape: tuple[int, ...]) -> list[Array]:
    return [np.empty(shape + (result.ranks,) * bool(result.ranks), result.expr.dtype) for result in program.results]


class Block:
    """`arrays` hold the inputs for the outputs in `box` and the sources in `part`."""

    def __init__(
        self, recipe: Recipe, box: Box, part: Part, arrays: Sequence[Array], whole: Tiling | None = None
    ) -> None:
        program = recipe.program
        self.recipe, self.box, self.part = recipe, box, part
        self.arrays = [
            np.asarray(array, variable.dtype) for variable, array in zip(program.inputs, arrays, strict=True)
        ]
        self.sizes = {axis: stop - start for axis, (start, stop) in zip(program.outputs, box, strict=True)}
        self.sizes |= dict(zip(program.sources, map(length, part), strict=True))
        for variable, array in zip(program.inputs, self.arrays, strict=True):
            expected = tuple(
                self.sizes.setdefault(axis, size) for axis, size in zip(variable.dims, array.shape, strict=True)
            )
            if array.shape != expected:  # The kernel would read out of bounds.
                raise ValueError(f"a chunk has the shape {array.shape}, where its dask array promises {expected}")
        along = _along_sources(program, self.arrays, self.sizes)
        self.program = replace(program, along_sources=True) if along else program
        if whole is None or (along and not program.splits):
            labels = dict(zip(program.inputs, self.arrays, strict=True))
            whole = Tiling(self.program, self.sizes, dict(zip(program.sources, part, strict=True)), labels)
        self.tiling = whole

    def prepare(self, results: Sequence[Array] | None, carried: Sequence[Array] = (), exports: bool = False) -> None:
        """Say where to write `results`, if anywhere, which states to start from, and whether to keep `state`."""
        from ..kernels.compiler import compiled  # Numba loads on first use.

        program, tiling, leaf = self.program, self.tiling, self.recipe.leaf
        state_shape = (self.recipe.words, *(self.sizes[axis] for axis in program.state_axes))
        self.state = np.empty(state_shape if exports else (0,) * len(state_shape), I64)
        carried = [np.ascontiguousarray(state) for state in carried]
        edges = tiling.cells[program.sources[-1]]
        tables = {
            "offsets": tiling.visits.offsets,
            "segments": tiling.visits.segments,
            "edges": edges,
            "leaves": None if leaf is None else tiling.leaves(leaf),
            "carried": np.array([frame.address(state) for state in carried], I64),
        }
        header = {name: frame.address(table) for name, table in tables.items()}
        header |= {"cells_in_row": len(edges) - 1, "origin": self._origin(), "carried_count": len(carried)}
        header |= {"exports": exports, "finishes": results is not None}
        outputs = result_arrays(program, (0,) * len(program.outputs)) if results is None else results
        # Carried states are read with the strides of the exported one.
        arrays = [*self.arrays, *outputs, carried[0] if carried and not exports else self.state]
        self._frame = frame.pack(program, header, self.sizes, tiling.extents, tiling.plan_strides, arrays)
        self._kept_alive = tables, carried, outputs
        self._kernel = compiled(program)

    def _origin(self) -> int:
        program = self.program
        if program.swept is None:
            return 0
        if program.stops is None:
            return self.box[program.outputs.index(program.swept)][0]
        return self.part[0][0][0] if self.part[0] else np.iinfo(I64).max

    def scratch(self) -> Array:
        return np.empty(self._kernel(frame.address(self._frame), 0, 0, 0) + 64, np.uint8)

    def run(self, first_tile: int, end_tile: int, scratch: Array) -> None:
        aligned = -(-frame.address(scratch) // 64) * 64
        if self._kernel(frame.address(self._frame), aligned, first_tile, end_tile):
            raise OverflowError("an integer sum does not fit in int64; convert the values to float first")

    def run_all(self) -> None:
        self.run(0, self.tiling.tiles, self.scratch())
