"""Plans of lazy arrays whose tiles are too many to list at once."""

import tracemalloc
from unittest import mock

import dask.array as da
import pytest
import xarray as xr
from support import S, T, nothing_kept, random

import xeinfold as xf
from xeinfold.tiling import patches

PLANS = {
    "sum": lambda x: x.einfold.explain.fold(xf.sum(), over="t"),
    "mask": lambda x: x.einfold.explain.fold(xf.sum(), over="t", where=S("t") > 1000),
    "rows": lambda x: x.einfold.explain.fold(xf.sum(), over=["t", "c"], where=S("t") + 500 * S("c") > 1000),
    "window": lambda x: x.einfold.explain.fold(xf.mean(), over="t", where=xf.window("t", 700)),
    "taper": lambda x: x.einfold.explain.smooth(xf.gaussian("t", 30)),
    "causal": lambda x: x.einfold.explain.fold(xf.sum(S(x) * T(x)), over="t", where=xf.causal("t") & (S("t") > 99)),
    "grid": lambda x: x.einfold.explain.fold(
        xf.median(), over=["t", "c"], where=abs(xf.offset("t")) + 100 * abs(xf.offset("c")) < 150
    ),
}


@pytest.mark.parametrize("name", PLANS)
def test_patches_give_the_same_counts_and_picture(name):
    x = xr.DataArray(random(3001, 3), dims=("t", "c"), name="x").chunk(t=1000)
    with nothing_kept():
        expected = PLANS[name](x)._repr_html_()
        with mock.patch.object(patches, "PATCH", 8):
            assert PLANS[name](x)._repr_html_() == expected


@pytest.mark.parametrize(("name", "size"), [("sum", 10**9), ("mask", 10**9), ("window", 3 * 10**7)])
def test_a_vast_plan_takes_little_memory(name, size):
    x = xr.DataArray(da.ones(size, chunks=10**7, dtype="float32"), dims="t")
    PLANS[name](x[:5000])
    tracemalloc.start()
    try:
        PLANS[name](x)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
