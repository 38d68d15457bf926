"""The elementwise kernel: it writes each result straight from the inputs, and keeps no state."""

from __future__ import annotations

from llvmlite import ir as ll

from .. import ir
from ..tiling.strategies.elementwise import Elementwise
from .code import Pointer
from .expressions import Site
from .registers import Registers
from .skeleton import Kernel, Totals
from .strided import Line, Strided


class ElementwiseKernel(Kernel):
    def __init__(self, program: Elementwise, module: ll.Module, name: str, registers: Registers) -> None:
        super().__init__(program, module, name)
        self.width = self.slab = registers.lanes(ir.F32)

    def on_vector_load(self, array: Strided, address: Pointer) -> None:
        """The CPU foresees reads along a row."""

    def fold_tile(self, site: Site) -> None:
        (axis,) = self.program.columns
        with self.vectors(1) as number:
            row = site.at(self.lanes.index(number))
            row.prepare(ir.exprs_in(self.program.results))
            with self.code.loop(self.starts[axis], self.stops[axis], self.width) as position:
                self.finish(row.at(spread=Line(axis, position, self.stops[axis], self.width)), Totals())
