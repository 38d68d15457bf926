"""Data and calls as people really have them."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support import S, T, assert_same_bits, no_computing, random, sample, series, watched

import xeinfold as xf

NEAR = xf.window(xf.great_circle(), 200)


def stations(values, lat, lon):
    return series(np.array(values, float), "s", lat=("s", np.array(lat, float)), lon=("s", np.array(lon, float)))


def test_onto_as_many_other_places_drops_what_described_the_old_ones():
    ds = stations([1, 2], [0, 1], [0, 0]).to_dataset(name="v").assign(name=("s", ["a", "b"]))
    result = ds.einfold.smooth(NEAR, onto=stations([0, 0], [0.5, 50], [0, 0]))
    assert (set(result.data_vars), result.lat.values.tolist()) == ({"v"}, [0.5, 50])


def test_one_map_as_onto_leaves_the_datas_own_date():
    sst = sample("ostia_monthly.nc").surface_temperature
    assert sst[3].einfold.smooth(NEAR, onto=sst[0, :, ::4]).time == sst.time[3]


def test_a_fill_value_among_labels_widens_no_window():
    expected = [1.5, 1.5, 3, np.nan]
    np.testing.assert_array_equal(
        stations([1, 2, 3, np.nan], [0, 1, 50, 0], [0, 0, 0, 1e20]).einfold.smooth(NEAR), expected
    )
    np.testing.assert_array_equal(
        series([1, 2, 3, np.nan], t=[0, 1, 50, 9.97e36]).einfold.smooth(xf.window("t", 1)), expected
    )


def test_integer_weights_excuse_a_bad_latitude():
    assert stations([1, 2, 3], [0, 1, -999], [0, 0, 0]).einfold.smooth(NEAR, weights=series([1, 1, 0], "s"))[0] == 1.5


def test_a_bad_latitude_costs_other_chunks_nothing():
    x = xr.DataArray(random(40, 40), coords={"lat": [*range(39), -999], "lon": range(40)})
    x, reads = watched(x.where(x.lat >= 0), 10)
    x.einfold.smooth(NEAR)[:10, :10].compute()
    assert len(set(reads)) == 4


@pytest.mark.parametrize("kernel", [xf.epanechnikov, xf.cressman, xf.tricube])
def test_a_taper_is_zero_at_its_edge(kernel):
    for radius in range(1, 60):
        assert series([1, np.inf], t=[0, radius]).einfold.smooth(kernel("t", radius))[0] == 1


def test_sums_and_halves_of_kernels_keep_their_reach():
    x, narrow, wide = series(random(2000)), xf.gaussian("t", 1), xf.gaussian("t", 2)
    visited = x.einfold.explain.smooth(wide).tiles_visited
    assert xf.explain.smooth(x, narrow + wide).tiles_visited == visited
    assert x.einfold.explain.smooth(xf.where(xf.offset("t") >= 0, wide, 0)).tiles_visited < visited
    assert series([1, 2], t=[0, 1]).einfold.smooth(xf.gaussian("t", 1, None) / 2, onto={"t": [50]}) == 2


def test_scattered_targets_stay_in_their_chunks():
    rng = np.random.default_rng(0)
    points = stations(rng.random(4000), np.sort(rng.uniform(-80, 80, 4000)), rng.uniform(0, 360, 4000))
    lazy, reads = watched(points, 100)
    part = lazy.einfold.smooth(NEAR)[2000:2100].compute()
    assert set(reads) == {(19,), (20,), (21,)}
    assert_same_bits(part, points.einfold.smooth(NEAR)[2000:2100])


def test_weights_are_never_aggregated_however_they_are_held():
    ds = xr.Dataset({"x": (("t", "c"), random(4, 2)), "w": (("t", "c"), np.ones((4, 2)))})
    for data, weights in (ds, ds.w.T), (ds, ds.w.chunk()), (ds.chunk(), ds.w):
        assert set(data.einfold.fold(xf.mean(weights=weights), over="t")) == {"x"}
    assert set(ds.einfold.fold(xf.mean(weights=ds.x.notnull()), over="t")) == {"x", "w"}


def test_a_dataarray_of_widths_has_one_for_each_target():
    x, widths = series(random(20)), series(np.linspace(1, 5, 20))
    assert_same_bits(x.einfold.smooth(xf.gaussian("t", widths)), x.einfold.smooth(xf.gaussian("t", T(widths))))


def test_the_least_gap_fails_full_coverage():
    x = xr.DataArray(np.ones((81, 81), "float32"), dims=("y", "x"))
    x[40, 40] = np.nan
    assert x.einfold.smooth(xf.gaussian("y", 5) * xf.gaussian("x", 5), min_coverage=1).isnull().sum() == 41**2


@pytest.mark.parametrize("year", ["0002", "2290"])
def test_model_years(year):
    time = xr.date_range(f"{year}-01-01", periods=3, freq="YS", calendar="noleap", use_cftime=True)
    x = series([1.0, 5, 3], t=time)
    assert x.einfold.fold(xf.max_by("t", x), over="t").item() == time[1]
    assert (x.einfold.smooth(xf.window("t", "200000D")) == 3).all()
    assert x[:0].einfold.smooth(xf.window("t", "1D")).size == 0


def test_times_that_overflow_are_an_error():
    dates = np.array(["1700-01-01T00:00:00.000000001", "2250-01-01"], "M8[ns]")
    with pytest.raises(ValueError, match="coarser unit"):
        series([1, 5], t=dates).einfold.smooth(xf.window("t", "20000D"))
    with pytest.raises(ValueError, match="coarser unit"):
        series(dates).einfold.fold(
            xf.count(), over="t", where=S(series(dates)) < series(np.array(["2300"] * 2, "M8[s]"))
        )
    assert series([1, 5], t=dates.astype("M8[s]").astype("M8[ns]")).einfold.smooth(xf.window("t", "20000D"))[0] == 1


def test_durations_sum_exactly_and_fold_inside():
    x = series(np.array([200 * 86400 * 10**9 + 1] * 2, "m8[ns]"))
    assert x.einfold.fold(xf.sum(), over="t", skipna=False) == x.sum()
    assert x.shift(t=1).einfold.fold(xf.sum(), over="t", skipna=False).isnull()
    table = xr.DataArray(np.array([[5, "NaT"], ["NaT", "NaT"], [7, 9]], "m8[s]"), dims=("t", "d"))
    assert table.einfold.fold(xf.sum(S(table).min("d")), over="t") == np.timedelta64(12, "s")


def test_other_kinds_of_labels():
    x = series([1.0, 3, 8], t=pd.date_range("2020-03-28", periods=3, tz="Europe/Oslo"))
    assert x.einfold.smooth(xf.window("t", "23h")).values.tolist() == [1, 5.5, 5.5]
    stacked = xr.DataArray([[1, 9], [3, 4]], coords={"a": [0, 1], "b": ["p", "q"]}).stack(t=["a", "b"])
    assert stacked.einfold.fold(xf.max_by("t", stacked), over="t").item() == (0, "q")
    assert series(np.array([1, 2], object)).einfold.fold(xf.sum(), over="t") == 3
    big = series(np.array([2**63 + 1, 2**63], "uint64"))
    assert big.einfold.fold(xf.count(), over="t", where=S(big) == 2**63 + 1) == 1


def test_lazy_text_stays_lazy():
    ds = xr.Dataset({"x": ("t", [1.0, 7, 2]), "name": ("t", ["a", "b", "c"])}).chunk(1)
    aggregates = {
        "best": xf.max_by("name", "x", k=4),
        "names": xf.count("name"),
        "of_c": xf.sum(S("x") * (S("name") == "c")),
    }
    with no_computing():
        result = ds.einfold.fold(aggregates, over="t")
    xr.testing.assert_identical(result.compute(), ds.compute().einfold.fold(aggregates, over="t"))
    assert result.best.values[:3].tolist() == ["b", "c", "a"]


def test_results_that_cannot_share_a_dataset():
    ds = xr.Dataset({"x": ("t", [1.0, 2, 3, 4])})
    with pytest.raises(ValueError, match="name of a dimension"):
        ds.einfold.fold(xf.mean(), over="t", by=ds.x > 2)
    with pytest.raises(ValueError, match="its own dim"):
        ds.einfold.fold({"a": xf.min_by("x", "x", k=2), "b": xf.min_by("x", "x", k=3)}, over="t")


def test_no_targets_on_dask():
    x = series([1.0, 2], t=[0, 1]).chunk(1)
    assert x.einfold.fold(xf.sum(), over="t", where=xf.window("t", 1), onto={"t": []}).compute().shape == (0,)


def test_weights_computed_from_a_variable_leave_it_among_the_aggregated():
    ds = xr.Dataset({"temp": (("z", "t"), random(2, 4)), "sst": ("t", [1.0, 2, 6, 4])})
    for held in ds, ds.chunk(2):
        result = held.einfold.smooth(xf.window("t", 1), weights=xr.ones_like(held.sst))
        np.testing.assert_array_equal(result.sst, [1.5, 3, 4, 5])


def test_the_date_of_a_mask_is_not_the_results():
    x = xr.DataArray(random(40, 3), {"time": xr.date_range("2000", periods=40), "lat": [0, 1, 2]})
    x = x.assign_coords(year=x.time.dt.year, depth=5)
    sea = x.isel(time=0).notnull()
    assert set(x.einfold.fold(xf.mean(), over="time", where=sea).coords) == set(x.where(sea).mean("time").coords)
    days = x.einfold.smooth(xf.gaussian("time.dayofyear", 15), onto={"dayofyear": range(1, 367)}, weights=sea)
    assert (x.groupby("time.dayofyear") - days).sizes == x.sizes


def test_days_of_the_year_in_onto_beside_a_time_that_has_none():
    x = series(random(40), "time", time=xr.date_range("2000", periods=40))
    kernel, days = xf.gaussian("time.dayofyear", 5), [1, 20, 30]
    expected = x.einfold.smooth(kernel, onto={"dayofyear": days}).values
    for coords in {"dayofyear": days, "time": x.time[9].values}, {"dayofyear": ("time", days)}:
        np.testing.assert_array_equal(x.einfold.smooth(kernel, onto=xr.Dataset(coords=coords)), expected)


def test_one_place_as_onto_labels_the_result():
    x = xr.DataArray(np.ones((2, 2)), {"lat": [0.0, 1], "lon": [0.0, 1]})
    result = x.einfold.smooth(NEAR, onto=x.sel(lat=1, lon=0).assign_coords(member=3))
    assert {name: float(label) for name, label in result.coords.items()} == {"lat": 1, "lon": 0}


def test_ranked_categories_keep_their_order():
    level = series([0] * 5).copy(data=pd.Categorical(["lo", "hi", None, "mid", "lo"], ["lo", "mid", "top", "hi"], True))
    result = series([1.0, 2, 9, 3, 4]).einfold.fold(xf.sum(), over="t", by=level.rename("level"))
    assert (result.level.values.tolist(), result.values.tolist()) == (["lo", "mid", "hi"], [5, 3, 2])


@pytest.mark.parametrize("function", [np.negative, abs, np.sqrt, np.sin, np.tanh])
def test_a_function_that_keeps_zero_keeps_a_kernels_reach(function):
    x = series([1, np.inf, 1.0])
    result = x.einfold.fold(xf.sum(function(xf.gaussian("t", 0.1)) * S(x)), over="t", skipna=False)
    np.testing.assert_allclose(result, function(1.0) * x)


def test_a_negated_or_chosen_gaussian_never_underflows():
    x, uncut = series([1.0, 2, 7], t=[0.0, 1, 2]), xf.gaussian("t", 0.1, None)
    for kernel, nearest in (-uncut, 7), (xf.where(S("t") < 2, uncut, 0), 2), (xf.where(S("t") > 0, 0, 3 * uncut), 1):
        assert x.einfold.smooth(kernel, onto={"t": [70.0]}).item() == nearest
