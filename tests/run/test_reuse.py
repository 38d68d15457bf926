"""Plans and dask tokens are reused for the same call, and for no other."""

import gc
import weakref
from unittest import mock

import xarray as xr
from support import S, check, random, series

import xeinfold as xf
from xeinfold.run import recent


def test_a_kept_plan_serves_new_values_and_never_other_labels():
    ds = xr.Dataset({"x": ("t", random(200)), "y": ("t", random(200, seed=1))}, coords={"at": ("t", random(200))})

    def run(ds, width=0.3, weights="y"):
        return ds.einfold.fold(xf.mean("x", weights=abs(S(weights)) * xf.gaussian("at", width)), over="t")

    check(run, ds)
    with mock.patch.object(recent, "planned", side_effect=AssertionError):
        ds.x.values[:] = random(200, seed=2)
        check(run, ds)
    ds.at.values[:] = random(200, seed=3)
    for changed in run, lambda ds: run(ds, width=0.2), lambda ds: run(ds, weights="x"):
        check(changed, ds)
    array = weakref.ref(ds.x.values)
    del ds
    gc.collect()
    assert array() is None


def test_tokens_follow_the_call():
    x = series(random(50)).chunk(10)
    names = [x.einfold.smooth(xf.gaussian("t", sigma)).data.name for sigma in (2, 2, 3)]
    assert names[0] == names[1] != names[2]
