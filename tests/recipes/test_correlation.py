"""Covariance, correlation and lines, against xarray, pandas, SciPy and exact fractions."""

from fractions import Fraction

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import S, assert_close, assert_same_bits, check, random, sample, series

import xeinfold as xf

CALENDARS = ["standard", "noleap", "360_day"]
YEARS = (S("time") - "2000-01-01") / "365D"
WEEK = xf.window("time", "3D")


def kelvin(calendar="standard", dtype="float32"):
    """A large mean and a small spread, with gaps that differ between the two variables."""
    index = random(120, seed=1, gaps=0.05)
    sst = 288 + 0.1 * (random(120, 9, gaps=0.1) + np.nan_to_num(index)[:, None])
    variables = {"sst": (("time", "place"), sst), "index": ("time", 300 + 0.1 * index)}
    variables["w"] = ("time", np.exp(random(120, seed=2)))
    return xr.Dataset(variables, {"time": xr.date_range("2000-02", periods=120, calendar=calendar)}).astype(dtype)


@pytest.mark.parametrize("calendar", CALENDARS)
def test_maps_of_correlation_and_trend(calendar):
    ds = kelvin(calendar)
    maps = {"r": xf.corr("sst", "index"), "trend": xf.slope("sst", YEARS)}
    r, trend = (check(lambda d, a=a: d.einfold.fold(a, over="time"), ds, {"time": 50}) for a in maps.values())
    wide = ds.astype(float)
    assert r.dtype == "float32"
    assert_close(r, xr.corr(wide.sst, wide["index"], "time"))
    fitted = (wide.sst - 288).assign_coords(time=np.arange(120) / 365).polyfit("time", 1).polyfit_coefficients
    np.testing.assert_allclose(trend, fitted.sel(degree=1), rtol=1e-10)


def test_correlation_with_the_real_pacific():
    sst = sample("ostia_monthly.nc").surface_temperature
    nino = sst.sel(longitude=slice(190, 240)).mean(["latitude", "longitude"])
    r = sst.einfold.fold(xf.corr(sst, nino), over="time")
    assert_close(r, xr.corr(sst.astype(float), nino.astype(float), "time"))
    assert r.isnull().any()
    assert not r.attrs


def test_the_trend_of_a_real_360_day_run():
    tas = sample("A1B_north_america.nc").air_temperature[:, ::9, ::12]
    trend = tas.einfold.fold(xf.slope(tas, (S("time") - "2000-01-01") / "360D"), over="time")
    lines = np.polyfit(tas.time.dt.year, tas.values.reshape(len(tas), -1).astype(float), 1)
    np.testing.assert_allclose(trend.values.ravel(), lines[0], rtol=1e-9)


def test_lagged_correlation():
    ds = kelvin()
    lagged = xr.concat([ds["index"].shift(time=lag) for lag in range(-2, 3)], "lag")
    r = ds.einfold.fold(xf.corr("sst", lagged), over="time")
    assert_close(r.transpose("place", "lag"), xr.corr(ds.sst.astype(float), lagged.astype(float), "time"))


@pytest.mark.parametrize("calendar", CALENDARS)
@pytest.mark.parametrize("where", [WEEK, xf.causal("time")], ids=["window", "running"])
def test_running_correlation(calendar, where):
    ds = kelvin(calendar)
    assert "stream" not in str(ds.einfold.explain.fold(xf.corr("sst", "index"), over="time", where=where))
    r = check(lambda d: d.einfold.fold(xf.corr("sst", "index"), over="time", where=where), ds, {"time": 25})
    centred = (ds.astype(float) - ds.mean()).drop_vars("time")
    frame = centred.sst.to_pandas()
    moving = frame.rolling(7, 2, center=True) if where is WEEK else frame.expanding(2)
    assert_close(r, moving.corr(centred["index"].to_pandas()))


def test_a_line_in_each_box():
    ds = kelvin().assign_coords(place=range(9)).fillna(288).assign(x=lambda d: d["index"] + d.place.astype("float32"))
    box = WEEK & xf.window("place", 1)
    line = check(lambda d: d.einfold.fold(xf.intercept("sst", "x"), over=["time", "place"], where=box), ds, 4)
    inside = ds.isel(time=slice(47, 54), place=slice(3, 6)).astype(float)
    assert line[50, 4] == pytest.approx(stats.linregress(inside.x.values.ravel(), inside.sst.values.ravel())[1])


def test_anomaly_correlation_weighted_by_area():
    sst = sample("ostia_monthly.nc").surface_temperature
    anomaly = (sst - sst.mean("time")).drop_vars(["time", "forecast_reference_time"])
    ds = xr.Dataset({"forecast": anomaly[:-1], "observed": anomaly[1:], "area": np.cos(np.radians(sst.latitude))})
    acc = ds.einfold.fold(xf.corr("forecast", "observed", weights="area"), over=["latitude", "longitude"])
    wide = ds.astype(float)
    assert_close(acc, xr.corr(wide.forecast, wide.observed, ["latitude", "longitude"], weights=wide.area))


def test_the_local_linear_smoother():
    year = np.sort(np.random.default_rng(0).uniform(1950, 2020, 90))
    ds = xr.Dataset({"y": ("year", np.sin(year / 9) + random(90, gaps=0.1))}, {"year": year})
    smoother = xf.intercept("y", xf.offset("year"), weights=xf.tricube("year", 15))
    smooth = check(lambda d: d.einfold.fold(smoother, over="year"), ds, 40)
    x, y = year[ds.y.notnull()], ds.y.dropna("year").values
    fits = [np.polyfit(x - at, y, 1, w=(1 - (abs(x - at) / 15).clip(0, 1) ** 3) ** 1.5)[1] for at in year]
    np.testing.assert_allclose(smooth, fits, atol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@given(st.integers(0, 2**32), st.integers(3, 300), st.sampled_from([0, 300, -1e6]), st.sampled_from([None, "w"]))
def test_a_large_mean_costs_no_accuracy(dtype, seed, count, mean, weights):
    x, y, w = np.random.default_rng(seed).standard_normal((3, count))
    ds = xr.Dataset({"x": ("t", mean + x * 9), "y": ("t", mean + x + y), "w": ("t", np.exp(w))}).astype(dtype)
    x, y, w = (np.array([Fraction(float(n)) for n in ds[name].values]) for name in "xyw")
    w = w / w.sum() if weights else Fraction(1, count)
    exact = (w * x * y).sum() - (w * x).sum() * (w * y).sum()
    got = ds.einfold.fold(xf.cov("x", "y", weights=weights), over="t").values
    assert abs(Fraction(float(got)) - exact) <= 2 * Fraction(float(np.spacing(abs(got))))


@pytest.mark.parametrize(
    ("dtype", "where", "weighing"),
    [
        ("float32", None, {}),
        ("float64", None, {"log_weights": S("w") * 9}),
        ("float32", None, {"weights": S("w") ** 9}),
        ("float32", WEEK, {}),
        ("float64", WEEK, {"weights": "w"}),
        ("float32", None, {"weights": xf.gaussian(xf.steps("time"), 2)}),
    ],
)
def test_equal_and_constant_values(dtype, where, weighing):
    ds = kelvin(dtype=dtype)
    ds = ds.assign(twin=ds.sst.copy(), flat=xr.full_like(ds.sst, 273.15))

    def fold(aggregate, *names):
        return ds.einfold.fold(aggregate(*names, **weighing), over="time", where=where)

    assert_same_bits(fold(xf.cov, "sst", "twin"), fold(xf.var, "sst"))
    assert (fold(xf.cov, "sst", "flat") == 0).all()
    assert ((fold(xf.corr, "sst", "twin") == 1) == (fold(xf.var, "sst") > 0)).all()
    assert fold(xf.corr, "sst", "flat").isnull().all()
    assert fold(xf.corr, "flat", "sst").isnull().all()


def test_limits_of_range():
    x = random(50, 40)
    ds = xr.Dataset({"x": (("t", "case"), x), "y": (("t", "case"), x * random(40, seed=1))})
    for scale in 1, 1e-120, 1e120:
        r = (ds * scale).einfold.fold(xf.corr("x", "y"), over="t")
        assert abs(r).max() <= 1
        assert_close(r, np.sign(random(40, seed=1)))
    assert ds.assign(x=ds.x * 0 + 0.1).einfold.fold(xf.slope("y", "x"), over="t").isnull().all()


def test_a_fill_value_in_either_operand_is_a_gap():
    ds = xr.Dataset({"x": ("t", [1, 2, 3, 9]), "y": ("t", [2, 4, 6, -999], {"_FillValue": -999})})
    assert ds.einfold.fold(xf.cov("x", "y", ddof=1), over="t") == 2
    assert ds.einfold.fold(xf.sum("y", weights="x"), over="t") == 28
    assert np.isnan(ds.einfold.fold(xf.sum("y", weights="x"), over="t", skipna=False))


def test_a_weighted_sum_has_the_rules_of_a_mean():
    x, w = series(np.float32([2, np.inf, np.nan, 5, 3])).assign_attrs(units="K"), series([0.5, 0, 7, np.nan, 2])
    total = check(lambda d: d.einfold.fold(xf.sum(weights=w), over="t"), x, 2)
    assert (total.item(), total.dtype, total.attrs) == (7, "float32", {})
    days = series(np.array([1, 2, "NaT", 4, 5], "m8[D]"))
    assert days.einfold.fold(xf.sum(weights=w), over="t") == np.timedelta64(252, "h")


@pytest.mark.parametrize("calendar", CALENDARS)
def test_a_time_for_x_shows_how_to_divide_it(calendar):
    with pytest.raises(TypeError, match=r"x of xf.slope takes numbers.*- '2000-01-01'\) / '1D'"):
        kelvin(calendar).einfold.fold(xf.slope("sst", "time"), over="time")
    with pytest.raises(TypeError, match="divide by a duration, as in / '1D'"):
        kelvin(calendar).einfold.fold(xf.intercept("sst", xf.offset("time")), over="time")


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"y of xf\.corr"):
        xf.corr("x", None)
    with pytest.raises(ValueError, match="no ddof with weights"):
        xf.cov("x", "y", weights="w", ddof=1)


def test_each_month_counts_only_the_pairs_with_both_values():
    ds = kelvin("360_day", "float64")
    r = ds.einfold.fold(xf.corr("sst", "index"), over="time", by="time.month", min_count=26)
    centred = ds - ds.mean()
    counts = (ds.sst + ds["index"]).groupby("time.month").count()
    assert 0 < (counts < 26).mean() < 1
    assert_close(r, centred.groupby("time.month").map(lambda d: xr.corr(d.sst, d["index"], "time")).where(counts >= 26))
