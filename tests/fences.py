"""Each buffer that a kernel sees, laid against a page that must not be touched, so that a stray access crashes."""

import contextlib
import copy
import ctypes
import mmap
from dataclasses import replace
from unittest import mock

import numpy as np

from xeinfold.kernels import frame
from xeinfold.run import block, memory, step


def fenced(array, at_end):
    """A copy with the same strides, since a block's layout follows from them."""
    low, high = np.lib.array_utils.byte_bounds(array) if array.size else (array.ctypes.data,) * 2
    pages = -(-(high - low) // mmap.PAGESIZE)
    memory_map = mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory_map))
    for page in 0, pages + 1:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(start + page * mmap.PAGESIZE), mmap.PAGESIZE, 0) == 0
    offset = (pages + 1) * mmap.PAGESIZE - (high - low) if at_end else mmap.PAGESIZE
    copy = np.ndarray(array.shape, array.dtype, memory_map, offset + array.ctypes.data - low, array.strides)
    copy[...] = array
    return copy


@contextlib.contextmanager
def fences(at_end):
    prepare, scratch, range_table = block.Block.prepare, block.Block.scratch, frame.range_table

    def fence(arrays):
        return [fenced(array, at_end) if isinstance(array, np.ndarray) else array for array in arrays]

    def fenced_prepare(self, *args):
        if not self.program.visits_tiles:
            self.arrays = fence(self.arrays)
            return prepare(self, *args)
        tiling, visits = self.tiling, self.tiling.visits
        offsets, segments = fence([visits.offsets, visits.segments])
        self.arrays, self.tiling = fence(self.arrays), copy.copy(tiling)
        self.tiling.visits = replace(visits, offsets=offsets, segments=segments)
        self.tiling.row_edges = fenced(tiling.row_edges, at_end)
        self.tiling.leaves = lambda leaf: fenced(tiling.leaves(leaf), at_end)
        return prepare(self, *args)

    def fenced_scratch(self):
        # All ones is NaN, which would show if scratch were read before it is written.
        return fenced(np.full(len(scratch(self)) - 64, 255, "u1"), at_end)

    outputs = {
        "result_arrays": lambda *args: fence(block.result_arrays(*args)),
        "state_array": lambda *args: fenced(block.state_array(*args), at_end),
    }
    with (
        mock.patch.multiple(block.Block, prepare=fenced_prepare, scratch=fenced_scratch),
        mock.patch.object(frame, "range_table", lambda ranges: fenced(range_table(ranges), at_end)),
        mock.patch.multiple(memory, **outputs),
        mock.patch.multiple(step, **outputs),
    ):
        yield
