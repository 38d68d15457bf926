"""Sums and means whose weights depend on the offset alone."""

import functools

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from support import S, T, assert_close, assert_same_bits, check, chunkings, many_tasks, random, series

import xeinfold as xf

KERNELS = {
    "gaussian": lambda n: xf.gaussian("t", n / 4),
    "periodic": lambda n: xf.gaussian(xf.steps("t", periodic=True), n / 4),
    "lopsided": lambda n: (xf.steps("t") + n + 0.5) * xf.window(xf.steps("t"), before=n, after=2),
    "with holes": lambda n: xf.gaussian(xf.steps("t"), n / 4) * (abs(xf.steps("t") - 1) != 2),
}
AGGREGATES = {
    "mean": lambda w: xf.mean("x", weights=w),
    "with source weights": lambda w: xf.mean("x", weights=w * abs(S("y"))),
    "sum": lambda w: xf.sum(w * S("x")),
}


def takes_taps(report):
    lines = [line for line in repr(report).splitlines() if line.startswith("strategy")]
    return bool(lines) and all("taps over" in line for line in lines)


@st.composite
def datasets(draw, dtype):
    count, columns = draw(st.integers(2, 40) | st.integers(250, 600)), draw(st.sampled_from([1, 3, 19]))
    seed, gaps = draw(st.integers(0, 99)), draw(st.sampled_from([0, 0.02, 0.6]))
    x = random(count, columns, dtype=dtype, seed=seed, gaps=gaps)
    x[np.random.default_rng(seed + 1).random(x.shape) < draw(st.sampled_from([0, 0.003]))] = np.inf
    labels = np.arange(count) * draw(st.sampled_from([1, -2, 0.7]))
    y = random(count, dtype=dtype, seed=seed + 2, gaps=gaps / 2)
    return xr.Dataset({"x": (("t", "column"), x), "y": ("t", y)}, coords={"t": labels})


@settings(max_examples=settings.default.max_examples // 3)
@given(
    st.sampled_from(list(AGGREGATES)),
    st.sampled_from(list(KERNELS)),
    st.sampled_from(["float32", "float64"]),
    st.booleans(),
    st.data(),
)
def test_taps_equal_the_reference_from_any_chunking_and_layout(aggregate, kernel, dtype, skipna, data):
    skipna |= aggregate == "with source weights"  # Otherwise their product is tested pair by pair.
    for _ in range(2):
        ds, width = data.draw(datasets(dtype)), data.draw(st.sampled_from([1, 9, 70, 230]))
        options = {"aggregate": AGGREGATES[aggregate](KERNELS[kernel](width)), "over": "t", "skipna": skipna}
        if aggregate == "sum":
            options["where"] = xf.window(xf.steps("t", periodic=kernel == "periodic"), width + 1)
        assert takes_taps(xf.explain.fold(ds, **options))
        result = check(functools.partial(xf.fold, **options), ds, data.draw(chunkings(ds.sizes)), scale=4)
        assert_same_bits(xf.fold(ds.assign(x=ds.x.copy(data=np.asfortranarray(ds.x))), **options), result)
        assert_same_bits(xf.fold(ds.isel(column=0), **options), result.isel(column=0))


def globe(dtype, lon):
    x = random(9, 13, len(lon), dtype=dtype, gaps=0.2)
    return xr.DataArray(x, dims=("time", "lat", "lon"), coords={"lat": np.linspace(90, -90, 13), "lon": lon})


@pytest.mark.parametrize(
    ("kernel", "dtype", "lon"),
    [
        (xf.window(xf.distance("lat", "lon"), 50), "float32", np.arange(24) * 15),
        (xf.gaussian("lat", 10) * xf.gaussian(xf.offset("lon", period=360), 20), "float64", np.arange(24) * 15),
        (xf.gaussian(xf.great_circle(), 1500), "float64", np.arange(25) * 14.4),
        (xf.gaussian(xf.great_circle(), 900), "float32", np.arange(70, dtype="float32") * -3.1),
    ],
    ids=["disc", "separable", "sphere", "part of a sphere"],
)
def test_maps(kernel, dtype, lon):
    x = globe(dtype, lon)
    assert takes_taps(xf.explain.smooth(x, kernel))
    result = check(lambda x: xf.smooth(x, kernel), x, {"lat": 4, "lon": 7}, {"time": 2, "lat": 5})
    turned = x.transpose("lon", "lat", "time")
    with many_tasks(), xf.set_options(threads=3):
        assert_same_bits(xf.smooth(turned.copy(data=turned.values.copy("C")), kernel).transpose(*x.dims), result)


def test_uneven_longitudes_have_no_taps():
    x = globe("float64", np.arange(24) * 15 + (np.arange(24) == 7) * 1e-6)
    assert not takes_taps(xf.explain.smooth(x, xf.gaussian(xf.great_circle(), 1500)))


def test_a_ball_equals_ndimage():
    x = xr.DataArray(random(9, 11, 20), dims=("z", "y", "x"), name="v")
    options = {"over": x.dims, "where": xf.window(xf.distance(*x.dims), 3)}
    ball = sum(offset**2 for offset in np.ogrid[-3:4, -3:4, -3:4]) <= 9
    assert takes_taps(xf.explain.fold(x, xf.sum(), **options))
    result = check(lambda x: xf.fold(x, xf.sum(), **options), x, {"z": 4, "y": 3})
    assert_close(result, ndimage.correlate(x.values, ball, mode="constant"))


def test_equal_terms_in_a_wide_disc():
    # They round the same way each time, so their errors add up.
    x = xr.DataArray(np.full((400, 3), 1.1) * np.array([1, 1.37, 1.71])[:, None, None], dims=("n", "y", "x"))
    kernel = xf.window(xf.distance("y", "x"), 250)
    assert takes_taps(xf.explain.smooth(x, kernel))
    np.testing.assert_allclose(xf.smooth(x, kernel), x, rtol=1e-15)


def test_min_count():
    x, kernel = series(random(300, gaps=0.5)), xf.gaussian("t", 1)
    result = check(lambda x: xf.smooth(x, kernel, min_count=5, fill_missing=True), x, {"t": 70})
    assert takes_taps(xf.explain.smooth(x, kernel, min_count=5))
    np.testing.assert_array_equal(result.notnull(), np.convolve(x.notnull(), np.ones(9), "same") >= 5)


@pytest.mark.parametrize("spike", [1e300, np.inf, np.nan])
def test_a_value_out_of_reach_leaves_no_trace(spike):
    x, kernel = series(random(4000)), xf.gaussian("t", 25)
    far = abs(np.arange(4000) - 1600) > 100
    assert_same_bits(xf.smooth(x.where(np.arange(4000) != 1600, spike), kernel)[far], xf.smooth(x, kernel)[far])


@pytest.mark.parametrize("length", [2, 45, 1700])
def test_a_record_that_grows_keeps_its_bits(length):
    x = series(random(4000, gaps=0.1))
    smooth = functools.partial(xf.smooth, kernel=xf.gaussian("t", 25), where=xf.causal("t"))
    assert_same_bits(smooth(x[:length]), smooth(x)[:length])


@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.parametrize("power", [-1.0, 1.0])
def test_taps_that_are_zero_or_infinite(power, skipna):
    x = series(random(90, gaps=0.1)).rename("x").where(np.arange(90) != 40, np.inf).where(np.arange(90) != 70, 0)
    options = {"over": "t", "where": xf.window("t", 3) & (S("t") != 20), "skipna": skipna}
    total = xf.sum((T("t") - S("t")) ** power * S("x"))
    assert takes_taps(xf.explain.fold(x, total, **options))
    check(lambda x: xf.fold(x, total, **options), x, {"t": 25})
