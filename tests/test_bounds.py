"""Kernels stay inside their buffers: each lies against a page that must not be touched, so a stray access crashes."""

import ctypes
import mmap
from unittest import mock

import numpy as np
import pytest
import xarray as xr
from support import S, assert_same_bits, random, short_leaves

import xeinfold as xf
from xeinfold.run import block, memory

FOLDS = {
    "attention": lambda ds: ds.einfold.attention(
        "x", "x", "x", over="t", features="d", where=xf.causal("t"), skipna=True
    ),
    "smoother": lambda ds: ds.x.einfold.smooth(xf.gaussian("t", 9)),
    "separable": lambda ds: ds.x.einfold.smooth(xf.gaussian("t", 2) * xf.gaussian("d", 2)),
    "along": lambda ds: ds.x.einfold.fold(xf.mean(), over="d", where=S("d") < S("t")),
    "across": lambda ds: ds.x.einfold.fold(xf.var(), over="t"),
    "running": lambda ds: ds.einfold.fold(xf.max_by("t", "x", k=3), over="t", where=xf.causal("t")),
}


def fenced(array, at_end):
    pages = -(-array.nbytes // mmap.PAGESIZE)
    memory_map = mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory_map))
    for page in 0, pages + 1:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(start + page * mmap.PAGESIZE), mmap.PAGESIZE, 0) == 0
    offset = (pages + 1) * mmap.PAGESIZE - array.nbytes if at_end else mmap.PAGESIZE
    copy = np.ndarray(array.shape, array.dtype, memory_map, offset)
    copy[...] = array
    return copy


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("name", FOLDS)
def test_no_access_out_of_bounds(name, at_end):
    scratch, results = block.Block.scratch, block.result_arrays
    for rows, columns in (1, 1), (15, 7), (63, 17), (65, 255), (129, 257), (2049, 5):
        x = random(rows, columns, dtype="float32", gaps=0.05)
        with short_leaves():
            expected = FOLDS[name](xr.Dataset({"x": (("t", "d"), x)}))
            with (
                # All ones is NaN, which would show if scratch were read before it is written.
                mock.patch.object(
                    block.Block, "scratch", lambda self: fenced(np.full(len(scratch(self)) - 64, 255, "u1"), at_end)
                ),
                mock.patch.object(memory, "result_arrays", lambda *args: [fenced(r, at_end) for r in results(*args)]),
            ):
                assert_same_bits(FOLDS[name](xr.Dataset({"x": (("t", "d"), fenced(x, at_end))})), expected)
