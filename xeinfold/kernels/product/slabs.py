"""What the parts of the product kernel share: slabs of lanes, columns, and the pairs of a run that the mask admits."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from llvmlite import ir as ll

from ...ir import BOOL, I64, TRUE
from ...rounding import RUN
from ...tiling.strategies.product import Product
from ...tuning import MOST_LANES, PADDING, REGISTER_ROWS
from ..code import I32, Pointer, Value
from ..registers import Registers
from ..skeleton import Kernel, Run
from ..strided import ReadAhead, Strided
from .stored import StoredPairs

_LAST_BLOCK = 4
_NARROW_SLAB_ROWS = 8  # Fewer sums at once would each wait for their last multiply-add.


@dataclass(frozen=True)
class Span:
    """The slab of lanes from `at`, and the part of the run, from `first` to `end`, that any of them admits."""

    run: Run
    at: Value
    first: Value
    end: Value


class SlabKernel(Kernel):
    program: Product

    def __init__(self, program: Product, module: ll.Module, name: str, registers: Registers) -> None:
        super().__init__(program, module, name)
        self.width = registers.lanes(program.dtype)
        widest = self.width * registers.slab_vectors
        self.slab = max(self.width, min(widest, program.most_lanes))
        self.rows = REGISTER_ROWS if self.slab == widest else _NARROW_SLAB_ROWS
        # Few targets do little with each source, so memory sets the pace, and must be kept busy in every loop.
        self.has_few_lanes = program.most_lanes < MOST_LANES
        # One or two targets would leave most lanes dead, so they are taken one by one, with vectors along other axes.
        self.single_targets = range(program.most_lanes if program.most_lanes <= 2 else 0)
        self.lane_count = self.volume(program.lanes, self.extents, step=self.slab)
        self.columns = self.box(program.columns, program.most_columns + PADDING)
        # With a fused inner fold and many lanes, `fetch_next_rows` does the prefetching more cheaply.
        reads_ahead = program.columns and (self.has_few_lanes or not program.inner_axes)
        self.next_run = ReadAhead(self.code, self.allocate) if reads_ahead else None
        with self.code.at_entry():  # After a short row, the next tile's row most likely follows.
            self.run_length = self.sizes[self.last].at_most(RUN)
        self.firsts, self.ends = self.allocate(I64, MOST_LANES), self.allocate(I64, MOST_LANES)
        self.mask = program.tested()
        self.stored_masks = StoredPairs(self, [self.mask])
        self.mask_bits = self.allocate(I32, RUN * MOST_LANES // self.width)

    def on_vector_load(self, array: Strided, address: Pointer) -> None:
        if self.last in array.strides and self.next_run:
            # On a grid, a reach is short along the last axis, so the next run is most likely in the next row.
            rows = [array.strides[axis] for axis in self.program.sources[-2:-1] if axis in array.strides]
            later = address.moved(rows[0] if rows else array.strides[self.last] * self.run_length)
            if self.single_targets and not self.program.along_sources:  # Their values are read amid the arithmetic.
                later.prefetch(level=2)
            else:
                self.next_run.note(later)

    def across_lanes(self, values: Sequence[Value]) -> Value:
        """A vector of one value for each single target. Dead lanes repeat the last."""
        return self.code.iota(self.width, I32).equals(0).select(values[0], values[-1])

    def admitted(self, run: Run, at: Value, row: Value) -> Value:
        if self.mask == TRUE:
            return self.code.value(True, BOOL)
        return run.full.select(-1, self.mask_bits[at // self.width * RUN + row]).unpacked(self.width)

    def test_pairs(self, run: Run) -> None:
        """Store the mask's bits for the run and, for each vector of lanes, the range of sources that it admits."""
        code, length = self.code, run.stop - run.start
        with code.loop(0, self.lanes.count.rounded_up(self.slab), self.width) as at:
            live = at < self.lanes.count
            first, end = (
                code.local((live & run.full).select(0, RUN, I64)),
                code.local((live & run.full).select(length, 0)),
            )
            if self.mask != TRUE:
                with code.when(live & ~run.full):
                    lanes = run.site.at(spread=self.lanes.vector(at))
                    self.stored_masks.copy(run, at, code.value(0, I64), length)
                    with code.loop(0, length) as row:
                        site = self.stored_masks.supply(lanes.at({self.last: run.start + row}), row)
                        admitted = site.value(self.mask).spread(self.width)
                        self.mask_bits[at // self.width * RUN + row] = admitted.packed().to(I32)
                        first.set(admitted.any().select(first.get().at_most(row), first.get()))
                        end.set(admitted.any().select(row + 1, end.get()))
            self.firsts[at], self.ends[at] = first.get(), end.get()

    def span(self, run: Run, at: Value) -> Span:
        vectors = range(0, self.slab, self.width)
        first = functools.reduce(Value.at_most, (self.firsts[at + within] for within in vectors))
        return Span(run, at, first, functools.reduce(Value.at_least, (self.ends[at + within] for within in vectors)))

    def in_blocks(self, left: Value, block: Callable[[int], None]) -> None:
        """Emit `block` for two sizes: `rows`, and a shorter one for when few rows are `left`.

        With these two sizes, a count that is a power of two from 4 up needs no padding.
        """
        with self.code.branch(left > _LAST_BLOCK, likely=True) as (whole, short):
            with whole:
                block(self.rows)
            with short:
                block(_LAST_BLOCK)
