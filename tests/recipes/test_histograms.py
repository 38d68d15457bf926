"""`xf.bins`, against pandas, NumPy, SciPy and xarray."""

from unittest import mock

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from scipy.stats import binned_statistic
from support import (
    S,
    T,
    assert_close,
    assert_same_bits,
    by_reference,
    check,
    many_tasks,
    no_computing,
    random,
    sample,
    series,
    watched,
)

import xeinfold as xf
from xeinfold.tiling import passes, visits

EDGES = np.array([-2, -0.7, -0.1, 0, 0.3, 1.5])


def histogram(x, edges, **options):
    return x.einfold.fold(xf.count(), over=x.dims, by=xf.bins(x, edges, name="bin", **options))


def cut_counts(values, edges, right=True):
    codes = pd.cut(values, edges, right=right, labels=False)
    return np.bincount(codes[~np.isnan(codes)].astype(int), minlength=len(edges) - 1)


def cube(seed=0, gaps=0.1, dtype="float32"):
    return xr.DataArray(random(40, 5, 19, dtype=dtype, seed=seed, gaps=gaps), dims=("time", "level", "lon"))


def kilometres(lat, lon, other_lat, other_lon):
    a, b, east = np.radians(lat), np.radians(other_lat), np.radians(lon - other_lon)
    return 2 * 6371.0 * np.arcsin(np.sqrt(np.sin((a - b) / 2) ** 2 + np.cos(a) * np.cos(b) * np.sin(east / 2) ** 2))


any_edges = st.one_of(
    st.lists(st.floats(allow_nan=False), min_size=2, max_size=40),
    st.builds(np.linspace, st.floats(-10, 0), st.floats(0.1, 300), st.integers(2, 200)),
    st.builds(np.geomspace, st.floats(1e-9, 1), st.floats(2, 1e9), st.integers(2, 200)),
    st.integers(2, 50).map(lambda n: [-np.inf, *np.arange(n) / 10, np.inf]),
).map(np.unique)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=60)
@given(any_edges.filter(lambda edges: len(edges) > 1), st.sampled_from(["float32", "float64"]), st.booleans())
def test_values_at_and_beside_the_edges_fall_as_in_pandas(edges, dtype, right):
    at = np.concatenate([edges, edges[1:] / 2 + edges[:-1] / 2, [np.nan, np.inf, -np.inf, 0]]).astype(dtype)
    x = series(np.concatenate([at, np.nextafter(at, np.inf), np.nextafter(at, -np.inf)]))
    result = histogram(x, edges, right=right)
    np.testing.assert_array_equal(result, cut_counts(x.values, edges, right))
    assert_same_bits(result, by_reference(lambda: histogram(x, edges, right=right)))
    assert result.indexes["bin"].equals(pd.IntervalIndex.from_breaks(edges, "right" if right else "left"))


@pytest.mark.parametrize(
    ("values", "edges"),
    [
        (2**60 + np.arange(-3, 9), 2**60 + np.array([0, 1, 2, 5])),
        (np.arange(256, dtype="uint8"), [-5, 0, 100, 300]),
        (np.arange(-5, 9), [-0.5, 2, 2.5, 7]),
    ],
)
def test_integers(values, edges):
    np.testing.assert_array_equal(histogram(series(values), edges), cut_counts(values, edges))


def test_a_real_field_as_in_groupby_bins():
    t = sample("A1B_north_america.nc").air_temperature.isel(time=slice(12))
    edges = [200, 230, 270, 280.5, 290, 310]
    result = check(lambda t: t.einfold.fold(xf.mean(), over=t.dims, by=xf.bins(t, edges)), t, {"time": 5})
    expected = t.astype("float64").groupby_bins(t, edges).mean()
    assert_close(result, expected)
    assert result.dims == expected.dims and result.indexes[result.dims[0]].equals(expected.indexes[result.dims[0]])
    assert np.isnan(result[0]) and result[result.dims[0]].units == "K"


def test_temperature_and_salinity_for_each_level_by_volume():
    ds = xr.Dataset({"theta": cube(1), "salt": cube(2), "volume": abs(cube(3, 0, "float64").isel(time=0))})
    by = [xf.bins("theta", EDGES), xf.bins("salt", np.linspace(-1, 1, 8))]
    result = check(
        lambda ds: ds.einfold.fold(xf.sum("volume"), over=["time", "lon"], by=by), ds, {"time": 7, "level": 2}
    )
    assert result.dims == ("level", "theta_bins", "salt_bins")
    for level in range(5):
        theta, salt, volume = (x.values.ravel() for x in xr.broadcast(*ds.isel(level=level).values()))
        assert_close(result[level], np.histogram2d(theta, salt, [EDGES, np.linspace(-1, 1, 8)], weights=volume)[0])


@pytest.mark.parametrize(
    ("aggregate", "statistic"),
    [
        (xf.mean("y"), np.mean),
        (xf.var("y"), np.var),
        (xf.max("y"), np.max),
        (xf.logsumexp("y"), lambda y: np.log(np.exp(y).sum())),
        (xf.min_by(S("y") * 2, "y"), lambda y: 2 * y.min()),
    ],
)
def test_each_grid_cell_is_grouped_apart(aggregate, statistic):
    ds = xr.Dataset({"x": cube(1), "y": cube(2, 0, "float64")})

    def run(ds):
        return ds.einfold.fold(aggregate, over="time", by=xf.bins("x", EDGES)).transpose("level", "lon", "x_bins")

    result = check(run, ds, {"time": 15})
    for level, lon in (0, 0), (2, 9), (4, 18):
        x, y = (v.values[:, level, lon] for v in (ds.x.fillna(9), ds.y))
        filled = cut_counts(x, EDGES) > 0
        assert_close(result[level, lon][filled], binned_statistic(x, y, statistic, EDGES)[0][filled], scale=1)


def test_layouts_and_threads_give_the_same_bits():
    x = cube().rename("x")
    run = lambda x: x.einfold.fold(xf.sum(), over="time", by=xf.bins("x", EDGES), where=S("time") > 3)  # noqa: E731
    result = check(run, x, {"time": 9, "lon": 3})
    assert_same_bits(run(x.copy(data=np.asfortranarray(x))), result)
    with many_tasks(), xf.set_options(threads=3):
        assert_same_bits(run(x), result)


def test_bins_beside_a_named_key_and_on_a_whole_dataset():
    time = xr.date_range("2000", periods=40, freq="5D")
    ds = xr.Dataset({"x": cube(1), "index": series(random(40), "time")}, {"time": time})
    by = ["time.month", xf.bins("index", EDGES)]
    result = check(lambda ds: ds.einfold.fold(xf.mean(), over="time", by=by).x, ds, {"time": 7})
    table = pd.DataFrame(ds.x.values.reshape(40, -1))
    expected = table.groupby([time.month, pd.cut(ds["index"].values, EDGES)], observed=False)
    assert_close(result, expected.mean().to_numpy().reshape(result.shape))


def test_a_lazy_key_is_read_at_compute():
    x, key = cube(), cube(1)
    with no_computing():
        lazy = x.einfold.fold(xf.sum(), over="time", by=xf.bins(key.chunk(time=9), EDGES, name="k"))
        as_coordinate = x.assign_coords(k=key.chunk(time=9)).einfold.fold(xf.sum(), over="time", by=xf.bins("k", EDGES))
    expected = x.einfold.fold(xf.sum(), over="time", by=xf.bins(key, EDGES, name="k"))
    assert lazy.chunks is not None
    assert_same_bits(lazy.compute(), expected)
    assert_same_bits(as_coordinate.compute().rename(k_bins="k"), expected)


def test_a_median_by_bins_in_each_cell():
    ds = xr.Dataset({"x": cube(1, 0), "y": cube(2, 0, "float64")})
    result = check(lambda ds: ds.einfold.fold(xf.median("y"), over="time", by=xf.bins("x", EDGES)), ds, {"time": 15})
    cell = ds.isel(level=3, lon=11)
    assert_close(result.isel(level=3, lon=11), binned_statistic(cell.x, cell.y, "median", EDGES)[0])


def test_counting_by_groups_does_not_bound_the_data_first():
    x = cube().rename("x")
    plan = x.einfold.explain.fold(xf.count(), over=x.dims, by=xf.bins("x", np.arange(100)))
    refused = mock.patch.object(visits, "_Descent", side_effect=AssertionError)
    with refused, mock.patch.object(passes, "_WORTH_PLANNING", 0):
        assert histogram(x, np.arange(100)).sum() == (x > 0).sum()
    assert "pair by pair" in str(plan)


def test_repeated_calls_see_new_values_and_edges():
    for seed, edges in enumerate([EDGES] * 4 + [EDGES + 1]):
        x = cube(seed)
        np.testing.assert_array_equal(histogram(x, edges), cut_counts(x.values.ravel(), edges))


@pytest.mark.parametrize("right", [True, False])
@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_dates_as_edges(right, zone):
    time = pd.date_range("2000", periods=60, freq="12h", unit="s", tz=zone)
    texts = ["2000-01-02", "2000-01-09 00:00:00.5", "2000-01-20"]
    edges, x = pd.DatetimeIndex(texts, tz=zone), series(np.ones(60), t=time)
    for given_edges in texts, edges:
        result = x.einfold.fold(xf.count(), over="t", by=xf.bins("t", given_edges, right=right))
        expected = pd.cut(time.as_unit(edges.unit), edges, right=right).value_counts()
        np.testing.assert_array_equal(result, expected)
        assert list(result.indexes["t_bins"]) == list(expected.index)


def test_durations_with_gaps():
    waits = pd.to_timedelta([1, 24, None, 25, 48, 49], "h")
    ds = xr.Dataset({"wait": ("t", waits), "x": ("t", np.arange(6.0))})
    result = check(lambda ds: ds.einfold.fold(xf.sum("x"), over="t", by=xf.bins("wait", ["0D", "1D", "2D"])), ds, 4)
    assert result.values.tolist() == [1, 7]
    assert list(result.indexes["wait_bins"]) == list(pd.interval_range(pd.Timedelta(0), periods=2, freq="D"))


@pytest.mark.parametrize(("calendar", "days"), [("noleap", [31, 28]), ("360_day", [30, 30])])
def test_other_calendars(calendar, days):
    x = series(np.ones(99), t=xr.date_range("2000", periods=99, calendar=calendar, use_cftime=True))
    dates = [cftime.datetime(2000, month, 1, calendar=calendar) for month in (1, 2, 3)]
    for edges in dates, ["2000-01-01", "2000-02-01", "2000-03-01"]:
        result = x.einfold.fold(xf.count(), over="t", by=xf.bins("t", edges, right=False))
        assert result.values.tolist() == days and list(result.t_bins.values) == dates[:2]


@pytest.mark.parametrize("times", [1, 9])
def test_radial_profiles_around_storms(times):
    coords = {"lat": np.arange(-60.0, 61, 2), "lon": np.arange(0.0, 360, 2)}
    rain = xr.DataArray(random(times, 61, 180, gaps=0.1), coords, ("time", "lat", "lon"))
    storms = xr.Dataset(coords={"lat": ("storm", [10.3, -41.1, 14.2]), "lon": ("storm", [359.1, 20.7, 40.4])})
    edges = np.arange(0, 1201, 200)

    def profiles(rain):
        by = xf.bins(xf.great_circle(radius=6371.0), edges, name="r")
        return rain.einfold.fold(xf.mean(), over=["lat", "lon"], onto=storms, by=by)

    result = check(profiles, rain, {"lat": 20, "lon": 50})
    assert result.dims == ("time", "storm", "r")
    for n in range(3):
        r = kilometres(rain.lat, rain.lon, storms.lat.values[n], storms.lon.values[n]).rename("r")
        assert_close(result[:, n], rain.groupby_bins(r, edges).mean().transpose("time", ...))
    lazy, reads = watched(rain, {"lat": 31, "lon": 30})
    with many_tasks():
        profiles(lazy).compute(scheduler="synchronous")
    assert {place[2] for place in reads} == {0, 5}


def test_a_semivariogram():
    x, y, z = random(3, 400)
    points, edges = xr.Dataset({"z": ("n", z)}, {"x": ("n", x), "y": ("n", y)}), np.linspace(0, 0.5, 6)

    def semivariogram(points):
        halves = (S("z") - T("z")) ** 2 / 2
        by = xf.bins(xf.distance("x", "y"), edges, name="lag")
        each = points.einfold.fold({"sum": xf.sum(halves), "pairs": xf.count(halves)}, over="n", by=by)
        return each["sum"].einfold.fold(xf.sum(), over="n") / each.pairs.sum("n")

    expected = binned_statistic(pdist(np.c_[x, y]), pdist(z[:, None], "sqeuclidean") / 2, "mean", edges)[0]
    assert_close(check(semivariogram, points, {"n": 150}), expected)


def test_pairs_binned_by_their_lag_in_time():
    x = series(random(200), t=xr.date_range("2000", periods=200)).rename("x")
    by = xf.bins(xf.offset("t"), ["0D", "1D", "3D"], name="lag")
    result = check(lambda x: x.einfold.fold(xf.sum(), over="t", by=by), x, {"t": 70})
    shifted = [x.shift(t=lag, fill_value=0) for lag in (1, 2, 3)]
    assert_close(result, np.c_[shifted[0], shifted[1] + shifted[2]])


def test_an_empty_bin_and_no_sources():
    x = series([1, 2, 9]).rename("x")
    np.testing.assert_array_equal(x.einfold.fold(xf.max(), over="t", by=xf.bins("x", [0, 2, 4])), [2, np.nan])
    assert histogram(x[:0], [0, 2, 4]).values.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("x", "edges", "error", "message"),
    [
        ("x", [0, 2, 1], ValueError, "must increase; found 2 and then 1"),
        ("x", [0, 0], ValueError, "must increase"),
        ("x", [0, np.nan], ValueError, "NaN"),
        ("x", [0], ValueError, "two edges"),
        ("x", 10, ValueError, "1-D sequence"),
        ("x", ["2000-01-01", "2001-01-01"], TypeError, "takes numbers"),
        ("t", [0, 1], TypeError, "must be dates"),
        ("t", pd.to_timedelta([0, 1], "D"), TypeError, "must be dates"),
        ("t", ["2001-01-01", "2000-01-01"], ValueError, "must increase"),
        ("t", ["2001-01-01", "NaT"], ValueError, "missing"),
        ("text", [0, 1], TypeError, "found text"),
        ("other", [0, 1], ValueError, "must read the sources"),
        (S("x") * S("other"), [0, 1], ValueError, "needs a name"),
    ],
)
def test_bad_bins_are_refused(x, edges, error, message):
    variables = {"x": ("t", [1.0, 2.0]), "text": ("t", ["a", "b"]), "other": ("n", [1])}
    ds = xr.Dataset(variables, {"t": xr.date_range("2000", periods=2)})
    with pytest.raises(error, match=message):
        ds.einfold.fold(xf.sum("x"), over="t", by=xf.bins(x, edges))
