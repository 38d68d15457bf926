"""The kernel for a moving quantile of one series. Each lane moves along a stretch of its own."""

from __future__ import annotations

from llvmlite import ir as ll

from ...ir import I64
from ...tiling.strategies.moving_selection import MovingSelection
from ...tuning import PADDING
from ..code import Pointer, Value
from ..expressions import Site
from ..registers import Registers
from ..strided import Places, Strided
from .base import KeysKernel
from .sorting import exchange, sort_rows


class MovingKernel(KeysKernel):
    program: MovingSelection

    def __init__(self, program: MovingSelection, module: ll.Module, name: str, registers: Registers) -> None:
        super().__init__(program, module, name, registers)
        self.shared = []  # No list of sources is made, so each pair is tested.
        offsets = program.window.arms[0].offsets
        assert offsets is not None
        with self.code.at_entry():
            self.first, end = (self.root.value(offset) for offset in offsets)
            self.rows = end - self.first
            self.keys = self.allocate(self.key_dtype, self.rows + PADDING, self.width)

    def on_vector_load(self, array: Strided, address: Pointer) -> None:
        """The CPU follows so few streams by itself."""

    def fold_tile(self, site: Site) -> None:
        code, width, target, keys = self.code, self.width, self.program.window.target, self.keys
        start, stop, sources = self.starts[target], self.stops[target], self.sizes[self.last]
        stretch = (stop - start + (width - 1)) // width
        # The last lanes may overlap, and then write the same results twice.
        starts = (start + code.iota(width) * stretch).at_most(stop - stretch)
        firsts = starts + (
            self.table("corner")[self.program.outputs.index(target)] - self.table("ranges")[2] + self.first
        )
        site, counters = site.at({target: code.value(0, I64)}), self.counters(width)

        def key_at(places: Value, step: int) -> Value:
            key, is_held = code.local(self.absent, self.key_dtype, width), (places >= 0) & (places < sources)
            with code.when(is_held.any(), likely=True):
                pairs = site.at(spread=Places(self.last, places.at_most(sources - 1).at_least(0)))
                key.set(self.counted(pairs, is_held, counters, step)[0])
            return key.get()

        with code.loop(0, self.rows) as row:
            (keys + row * width).store(key_at(firsts + row, 1))
        sort_rows(keys, self.rows, width)
        sample = self.closed(keys, self.rows * width)
        with self.uncancelled(code.value(0, I64), stretch) as step:
            with code.when(step > 0):
                leaving = firsts + (step - 1)
                exchange(keys, self.rows, key_at(leaving, -1), key_at(leaving + self.rows, 1))
            outputs = site.at(spread=Places(target, starts + step))
            self.write_results(outputs, sample, [counter.get() for counter in counters], True)
