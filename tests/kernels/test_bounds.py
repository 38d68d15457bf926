"""Kernels stay inside their buffers, at sizes around each edge of a vector, a run and a tile."""

import pytest
import xarray as xr
from fences import fences
from support import S, assert_same_bits, many_tasks, random, short_leaves

import xeinfold as xf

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


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("name", FOLDS)
def test_no_access_out_of_bounds(name, at_end):
    for rows, columns in (1, 1), (15, 7), (63, 17), (65, 255), (129, 257), (2049, 5):
        ds = xr.Dataset({"x": (("t", "d"), random(rows, columns, dtype="float32", gaps=0.05))})
        with short_leaves(), many_tasks():
            expected = FOLDS[name](ds)
            with fences(at_end):
                assert_same_bits(FOLDS[name](ds), expected)
                assert_same_bits(FOLDS[name](ds.chunk(t=-(-rows // 3))).compute(), expected)
