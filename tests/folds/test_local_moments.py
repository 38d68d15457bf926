"""Variances and their kin within a reach, whose weights or terms read the target."""

from fractions import Fraction

import numpy as np
import pytest
import xarray as xr
from support import S, assert_same_bits, check, random

import xeinfold as xf

BELL = xf.gaussian("t", 3)
SMOOTHER = xf.intercept("y", xf.offset("t"), weights=BELL)


def kelvin(dtype, t=None, columns=35):
    t = np.arange(150) if t is None else t
    y = 280 + random(len(t), columns, dtype=dtype, gaps=0.2)
    return xr.Dataset({"y": (("t", "c"), y), "z": ("t", random(len(t), dtype=dtype, seed=1))}, {"t": t})


@pytest.mark.parametrize(
    ("dtype", "aggregate", "where"),
    [
        ("float32", SMOOTHER, None),
        ("float64", xf.cov("y", "z", log_weights=S("z") * 3 - xf.offset("t") ** 2 / 9), xf.window("t", 12)),
        ("float64", xf.slope("y", xf.offset("t")), xf.window("t", 9) & (S("z") < 1)),
    ],
)
@pytest.mark.parametrize("is_scattered", [False, True])
def test_every_chunking_gives_the_same_bits(dtype, aggregate, where, is_scattered):
    ds = kelvin(dtype, np.random.default_rng(0).uniform(0, 150, 150) if is_scattered else None)
    assert "moments within a reach" in str(ds.einfold.explain.fold(aggregate, over="t", where=where))
    check(lambda d: d.einfold.fold(aggregate, over="t", where=where), ds, {"t": 7}, {"t": 70, "c": 9})


def test_a_grid_that_wraps_around():
    x = xr.DataArray(280 + random(12, 70, gaps=0.1), dims=("j", "i"))
    spread = xf.var(weights=xf.gaussian(xf.steps("j"), 1) * xf.gaussian(xf.steps("i", periodic=True), 2))
    check(lambda a: a.einfold.fold(spread, over=["j", "i"]), x, {"j": 5, "i": 9})


def test_a_result_depends_on_its_own_sources_alone():
    ds = kelvin("float32")
    whole = ds.einfold.fold(SMOOTHER, over="t")
    assert_same_bits(ds.isel(c=[3]).einfold.fold(SMOOTHER, over="t"), whole.isel(c=[3]))
    assert_same_bits(ds.einfold.fold(SMOOTHER, over="t", onto={"t": [90, 4]}), whole.sel(t=[90, 4]))
    ds.y[100:] = np.inf
    assert_same_bits(ds.einfold.fold(SMOOTHER, over="t")[:88], whole[:88])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_large_mean_and_a_light_outlier_cost_no_accuracy(dtype):
    x, taps = (1e5 + random(40)).astype(dtype), np.array([2.0**-60, 1, 3, 1, 0.25])
    x[0], x[20:] = -1e9, x[20]
    got = xr.DataArray(x, dims="t").einfold.fold(xf.var(weights=xf.taps("t", taps)), over="t").values
    w = np.array([Fraction(tap) for tap in taps]) / sum(map(Fraction, taps))
    for at in range(2, 38):
        near = np.array([Fraction(float(n)) for n in x[at - 2 : at + 3]])
        exact = (w * near * near).sum() - (w * near).sum() ** 2
        assert abs(Fraction(float(got[at])) - exact) <= 8 * Fraction(float(np.finfo(dtype).eps)) * exact


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("weights", [None, BELL])
def test_a_covariance_with_an_infinite_value_is_nan(dtype, weights):
    ds = kelvin(dtype)
    ds.y[::20] = np.inf
    check(lambda d: d.einfold.fold(xf.cov("y", "z", weights=weights), over="t", where=xf.window("t", 5)), ds)
