"""Smoothers in time and on plain grids."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from support import S, T, assert_close, assert_same_bits, check, chunkings, random, sample, series

import xeinfold as xf


def with_ndimage(values, sigma, **options):
    valid = ~np.isnan(values)
    parts = (
        ndimage.gaussian_filter(x.astype(float), sigma, **{"mode": "constant", **options})
        for x in (np.nan_to_num(values), valid)
    )
    return np.where(valid, next(parts) / next(parts), np.nan)


def test_case_4_a_window_wider_than_the_data():
    assert (check(lambda x: x.einfold.smooth(xf.window("t", 50)), series(np.arange(1, 8)), 1) == 4).all()


@pytest.mark.parametrize("unit", ["h", "s", "ms", "us", "ns"])
def test_case_5_windows_in_labels(unit):
    x = series([2, 4, 9, 50], "time", time=np.array([0, 1, 2, 10], "M8[h]").astype(f"M8[{unit}]"))
    assert x.einfold.smooth(xf.window("time", "1h")).values.tolist() == [3, 5, 6.5, 50]


def test_case_7_windows_across_new_year():
    x = series(np.ones(1080), "time", time=xr.date_range("2001", periods=1080, calendar="360_day", use_cftime=True))
    options = {"over": "time", "where": xf.window("time.dayofyear", 15), "onto": {"dayofyear": range(1, 361)}}
    result = check(lambda y: y.einfold.fold(xf.count(), **options), x, 100)
    assert (result.dims, set(result.values)) == (("dayofyear",), {93})


@pytest.mark.parametrize("land", [1e20, np.inf, np.nan])
def test_case_8_land_does_not_leak(land):
    is_sea = xr.DataArray(random(20, 30) > -0.5, dims=("y", "x"))
    for weights in is_sea, is_sea * 1.0:
        result = xr.where(is_sea, 1, land).einfold.smooth(xf.gaussian("y", 2) * xf.gaussian("x", 2), weights=weights)
        assert (result.values[is_sea] == 1).all()


def test_case_9_coverage():
    x, kernel = xr.DataArray([[2, np.nan], [4, 12]], dims=("y", "x")), xf.window("y", 1) & xf.window("x", 1)
    np.testing.assert_array_equal(
        check(lambda y: y.einfold.smooth(kernel, min_coverage=0.75), x, 1), [[6, np.nan], [6, 6]]
    )
    assert x.einfold.smooth(kernel, min_coverage=0.8).isnull().all()
    assert (x.einfold.smooth(kernel, min_count=3, fill_missing=True) == 6).all()
    assert x.einfold.smooth(kernel, min_count=4).isnull().all()


def test_case_14_what_the_width_means():
    assert float(series([0, 10], t=[0, 2.5]).einfold.smooth(xf.gaussian("t", 2.5))[0]) == pytest.approx(
        3.775407, abs=1e-6
    )


@pytest.mark.parametrize(("truncate", "coverage", "spoiled"), [(4.0, 1, range(96, 105)), (None, 0.999, range(97, 104))])
def test_coverage_fails_near_a_gap_and_not_at_the_edge(truncate, coverage, spoiled):
    x = series(random(200, dtype="float32"))
    x[100] = np.nan
    result = check(lambda y: y.einfold.smooth(xf.gaussian("t", 1.0, truncate), min_coverage=coverage), x, 30)
    assert np.flatnonzero(result.isnull()).tolist() == list(spoiled)


@pytest.mark.parametrize(
    ("kernel", "weights"),
    [
        (xf.exponential("t", 2), np.exp(-np.arange(6) / 2)),
        (xf.epanechnikov("t", 4), [1, 15 / 16, 3 / 4, 7 / 16, 0, 0]),
        (xf.tricube("t", 2), [1, (7 / 8) ** 3, 0, 0, 0, 0]),
        (xf.cressman("t", 3), [1, 8 / 10, 5 / 13, 0, 0, 0]),
        (xf.gaspari_cohn("t", 2), [1, 263 / 384, 5 / 24, 19 / 1152, 0, 0]),
    ],
    ids=lambda x: repr(x)[:12],
)
def test_kernel_shapes(kernel, weights):
    impulse = series([1.0, 0, 0, 0, 0, np.inf if weights[-1] == 0 else 0])
    result = impulse.einfold.fold(xf.sum(kernel * S(impulse)), over="t", skipna=False)
    assert result[0] == 1  # The infinity is out of reach.
    assert_close(series([1.0] + [0] * 5).einfold.fold(xf.sum(kernel * S(series([1.0] + [0] * 5))), over="t"), weights)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@given(st.integers(1, 8), st.integers(1, 80), st.data())
def test_products_of_kernels_against_ndimage(dtype, rows, columns, data):
    x = xr.DataArray(random(2, rows, columns, dtype=dtype, gaps=0.25), dims=("t", "y", "x"))
    result = check(
        lambda y: y.einfold.smooth(xf.gaussian("y", 3) * xf.gaussian("x", 1.5)), x, data.draw(chunkings(x.sizes))
    )
    assert_close(result, with_ndimage(x.values, (0, 3, 1.5)))


def test_periodic_float32_longitudes():
    x = series(random(3600, gaps=0.1), "lon", lon=(np.arange(3600) * 0.1).astype("float32"))
    result = check(lambda y: y.einfold.smooth(xf.gaussian(xf.offset("lon", period=360), 0.5)), x, 1000)
    np.testing.assert_allclose(result, with_ndimage(x.values, 5, mode="wrap"), atol=1e-11)
    assert (x.fillna(0).einfold.fold(xf.count(), over="lon", where=xf.window("lon", 0.3))[3:-3] == 7).all()


def test_separable_extremes_against_ndimage():
    x = xr.DataArray(random(40, 90), dims=("y", "x"))
    result = check(
        lambda y: y.einfold.fold(xf.max(), over=["y", "x"], where=xf.window("y", 2) & xf.window("x", 3)), x, 25
    )
    np.testing.assert_array_equal(result, ndimage.maximum_filter(x.values, (5, 7), mode="nearest"))


def test_real_gaps_against_rolling():
    soi = sample("SOI_Darwin.nc", decode_times=False).SOI_Darwin
    result = check(lambda x: x.einfold.smooth(xf.window(xf.steps("time"), 6), min_count=9, fill_missing=True), soi, 250)
    assert_close(result, soi.astype(float).rolling(time=13, center=True, min_periods=9).mean())


@pytest.mark.parametrize("order", ["sorted", "descending", "shuffled"])
def test_irregular_samples_against_pandas(order):
    rng = np.random.default_rng(0)
    times = np.datetime64("2000", "ns") + np.cumsum(rng.integers(1, 10**14, 900))
    x = series(random(900, gaps=0.1), "time", time=times)
    expected = x.to_series().rolling("5D", closed="both").mean().to_xarray()
    places = {"sorted": slice(None), "descending": slice(None, None, -1), "shuffled": rng.permutation(900)}[order]
    result = check(lambda y: y.einfold.smooth(xf.window("time", before="5D"), fill_missing=True), x[places], 200)
    assert_close(result, expected[places])


def test_a_missing_label_is_in_no_window():
    x = series([1.0, 50, 3], "time", time=pd.to_datetime(["2000-01-01", None, "2000-01-02"]))
    for kernel in xf.window("time", "9D"), xf.gaussian("time", "99999D"), xf.gaussian("time", "99999D", None):
        np.testing.assert_allclose(x.einfold.smooth(kernel), [2, np.nan, 2])


@pytest.mark.parametrize("calendar", ["standard", "proleptic_gregorian", "julian", "noleap", "all_leap", "360_day"])
def test_calendars(calendar):
    time = xr.date_range("1999-01-01", periods=800, calendar=calendar, use_cftime=True)
    x = series(random(800), "time", time=time)
    assert_close(x.einfold.smooth(xf.gaussian("time", "3D")), with_ndimage(x.values, 3))
    year = {"noleap": 365, "360_day": 360}.get(calendar, 366)
    climatology = x.einfold.smooth(xf.gaussian("time.dayofyear", 15), onto={"dayofyear": range(1, year + 1)})
    d = (np.arange(1, year + 1)[:, None] - x.time.dt.dayofyear.values + year / 2) % year - year / 2
    weights = np.exp(-0.5 * (d / 15) ** 2) * (abs(d) <= 60)
    assert_close(climatology, weights @ x.values / weights.sum(1))


def test_a_far_target_gets_its_nearest_source():
    x = series(np.array([1, 5], "float32"), t=[0, 1])
    assert x.einfold.smooth(xf.gaussian("t", 0.1, None), onto={"t": [-1e4, 1e4]}).values.tolist() == [1, 5]
    assert x.einfold.smooth(xf.gaussian("t", 0.1, 1e9), onto={"t": [-1e4, 1e4]}).values.tolist() == [1, 5]


def test_a_width_for_each_target():
    x = series(random(150), width=("t", np.linspace(0.5, 9, 150)))
    u = np.subtract.outer(np.arange(150), np.arange(150)) / x.width.values[:, None]
    weights = np.exp(-u * u / 2) * (abs(u) <= 4)
    assert_close(
        check(lambda y: y.einfold.smooth(xf.gaussian("t", T("width"))), x, 40), weights @ x.values / weights.sum(1)
    )


def test_a_real_dataset_keeps_its_bounds_and_attrs():
    ds = sample("A1B_north_america.nc").isel(time=slice(30))
    result = ds.chunk(time=7).einfold.smooth(xf.window("time", "720D")).compute()
    assert_close(
        result.air_temperature, ds.air_temperature.astype(float).rolling(time=5, center=True, min_periods=1).mean()
    )
    xr.testing.assert_identical(result.assign(air_temperature=ds.air_temperature), ds)
    assert result.air_temperature.attrs == ds.air_temperature.attrs
    reduced = ds.einfold.fold(xf.mean(), over="time")
    assert set(reduced.data_vars) == {"air_temperature", "latitude_longitude"}


def test_what_a_dataset_aggregates():
    ds = xr.Dataset(
        {
            "a": (("y", "x"), random(3, 4)),
            "area": ("y", [1.0, 2, 3]),
            "note": ("y", list("abc")),
            "other": ("z", [1, 2]),
        }
    )
    kernel = xf.gaussian("y", 1) * xf.gaussian("x", 1)
    for weights in "area", ds.area:
        xr.testing.assert_identical(ds.einfold.smooth(kernel, weights=weights).drop_vars("a"), ds.drop_vars("a"))
    assert set(ds.einfold.fold(xf.mean(weights="area"), over=["y", "x"])) == {"a", "other"}
    with pytest.raises(ValueError, match="'area' has only"):
        ds.einfold.smooth(kernel)


@pytest.mark.parametrize("order", ["C", "F"])
def test_columns_with_the_same_gaps_get_the_bits_that_they_get_among_others(order):
    values = random(200, 40, dtype="float32") + random(200, 1, dtype="float32", gaps=0.3)
    mixed = np.concatenate([values, random(200, 1, dtype="float32", seed=1, gaps=0.3)], axis=1)
    alike, among = (
        check(lambda x: x.einfold.smooth(xf.gaussian("t", 9)), xr.DataArray(np.array(x, order=order), dims=("t", "c")))
        for x in (values, mixed)
    )
    assert_same_bits(alike, among[:, :40])


ALONG_LON = xf.gaussian("lon", 1)


@pytest.mark.parametrize(
    ("kernel", "over"),
    [
        (np.exp(-((S("lat") - T("lat")) ** 2)) * ALONG_LON, ["lat", "lon"]),
        (ALONG_LON * (np.sin(S("lat")) <= np.sin(T("lat"))), ["lon", "lat"]),
        (abs(T("lat") - S("lat")) < 2, ["lat"]),
        (S("lat") <= T("edge"), ["lat"]),
        (ALONG_LON * np.cos(S("lat")), ["lon"]),
        (xf.gaussian("lon", 1 + T("lat")), ["lon"]),
        (ALONG_LON * (S("basin") == T("basin")), ["lon"]),
        (ALONG_LON * np.exp(-abs(S("x") - T("x"))), ["lon"]),
    ],
)
def test_the_default_over_has_the_labels_that_the_kernel_relates(kernel, over):
    coords = {"lat": [0.0, 1, 2], "edge": ("lat", [1, 2, 3]), "basin": (("lat", "lon"), random(3, 4) > 0)}
    x = xr.DataArray(random(3, 4, seed=1), coords, ("lat", "lon"), "x")
    with xf.set_options(engine="reference"):
        assert_same_bits(x.einfold.smooth(kernel), x.einfold.smooth(kernel, over=over))


def test_a_stray_float32_label_widens_no_window():
    labels = np.append(np.arange(50, dtype="float32") / 10, np.float32(1e9))
    counts = xr.DataArray(np.ones(51), {"t": labels}).einfold.fold(xf.count(), over="t", where=xf.window("t", 0.2))
    assert counts.values.tolist() == [3, 4, *[5] * 46, 4, 3, 1]
