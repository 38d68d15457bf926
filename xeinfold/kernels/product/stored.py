"""Reading arrays that hold a value for each pair, such as a stored bias or mask."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ... import ir
from ...ir import BOOL, Expr, Pipeline, Variable
from ...rounding import RUN
from ..code import Pointer, Value
from ..expressions import Site
from ..skeleton import Kernel, Run
from ..strided import Strided

_BYTE = np.dtype(np.uint8)
_CACHE_LINE = 64


def transposed(rows: list[Value]) -> list[Value]:
    """Interleaving the first half of the rows with the second, log₂ n times, transposes n rows of n lanes."""
    code, half = rows[0].code, len(rows) // 2
    picks = [[first + n // 2 + n % 2 * len(rows) for n in range(len(rows))] for first in (0, half)]
    for _ in range(half.bit_length()):
        rows = [code.shuffle(a, b, lanes) for a, b in zip(rows[:half], rows[half:], strict=True) for lanes in picks]
    return rows


class StoredPairs:
    """For each such array that `exprs` read, a copy of one run's values for one vector of lanes, source by source."""

    def __init__(self, kernel: Kernel, exprs: Iterable[Expr]) -> None:
        self.kernel, program = kernel, kernel.program
        self.copies = {
            part: kernel.allocate(part.dtype, RUN * kernel.width)
            for part in ir.largest_parts(exprs, lambda node: isinstance(node, Variable | Pipeline))
            if isinstance(part, Variable) and kernel.last in part.axes and not part.axes.isdisjoint(program.lanes)
        }

    def copy(self, run: Run, at: Value, first: Value, end: Value) -> None:
        """Copy sources `first` to `end` of the run, for the lanes from `at`."""
        kernel, code, width = self.kernel, self.kernel.code, self.kernel.width
        for variable, copy in self.copies.items():
            assert isinstance(variable.data, int)
            array = kernel.inputs[variable.data]
            start, stride = array.at({**run.site.index, kernel.last: run.start}), array.strides[kernel.last]
            # What the next slab reads: of this run or, after the last slab, of the next.
            wraps = at + kernel.slab >= kernel.lanes.count
            later_at = wraps.select(at & (kernel.slab - 1), at + kernel.slab)
            later, later_offsets = start.moved(wraps.select(stride * RUN, 0)), kernel.lanes.offsets[array] + later_at
            with code.branch(stride.equals(variable.dtype.itemsize)) as (along_sources, otherwise):
                with along_sources, code.loop(first & -width, end, width) as row:
                    with code.when((row * variable.dtype.itemsize & (_CACHE_LINE - 1)).equals(0)):
                        for lane in range(width):
                            (later + (row + width - 1)).moved(later_offsets[lane]).prefetch(level=2)
                    self._transpose(array, start + row, at, end - row, copy + row * width)
                with otherwise, code.loop(first, end) as row:
                    later.moved(row * stride + later_offsets[width - 1]).prefetch(level=2)
                    (copy + row * width).store(kernel.lanes.vector(at).load(array, start.moved(row * stride)))

    def _transpose(self, array: Strided, start: Pointer, at: Value, left: Value, copy: Pointer) -> None:
        code, width = self.kernel.code, self.kernel.width
        if copy.dtype == BOOL:
            start, copy = start.of(_BYTE), copy.of(_BYTE)
        offsets = self.kernel.lanes.offsets[array] + at
        with code.branch(left >= width, likely=True) as (whole, short):
            with whole:
                rows = [start.moved(offsets[lane]).load(width) for lane in range(width)]
                for number, lanes in enumerate(transposed(rows)):
                    (copy + number * width).store(lanes)
            with short, code.loop(0, width) as place, code.loop(0, left) as row:
                copy[row * width + place] = start.moved(offsets[place])[row]

    def supply(self, site: Site, row: Value) -> Site:
        """`site`, which from now on reads the copies."""
        width = self.kernel.width
        site.known.update({variable: (copy + row * width).load(width) for variable, copy in self.copies.items()})
        return site
