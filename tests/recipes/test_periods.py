"""Periods, seasons, bands and blocks from xarray's Groupers, and least counts, against xarray."""

import copy

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    S,
    assert_same_bits,
    check,
    chunkings,
    no_computing,
    random,
    sample,
    series,
    shaped_kernels,
    watched,
)
from xarray.groupers import BinGrouper, SeasonGrouper, SeasonResampler, TimeResampler, UniqueGrouper

import xeinfold as xf

CALENDARS = ["standard", "noleap", "360_day"]
SEASONS = ["DJF", "MAM", "JJA", "SON"]
MONTHLY = {"time": TimeResampler("MS")}


def cube(calendar="standard", freq="5D", periods=200):
    time = xr.date_range("2000-01-03", periods=periods, freq=freq, calendar=calendar)
    coords = {"time": time, "lat": ("lat", [-60.0, -50, 10, 20, 70], {"units": "degrees_north"}), "lon": [0, 1, 2]}
    return xr.DataArray(random(periods, 5, 3, gaps=0.1), coords, ("time", "lat", "lon"), name="x")


def with_gap(x):
    """Without the whole summer of 2001."""
    return x.isel(time=(x.time.dt.year != 2001) | (x.time.dt.season != "JJA"))


def assert_like(result, expected, **tolerance):
    xr.testing.assert_allclose(result, expected, **tolerance)
    for name, index in expected.indexes.items():
        assert type(result.indexes[name]) is type(index)
        assert result[name].attrs == expected[name].attrs


@pytest.mark.parametrize("calendar", CALENDARS)
@pytest.mark.parametrize(
    "by",
    [
        MONTHLY,
        {"time": TimeResampler("10D", closed="right", label="right")},
        {"time": SeasonResampler(SEASONS)},
        {"time": SeasonResampler(["JJA"], drop_incomplete=False)},
        {"time": SeasonGrouper(SEASONS)},
        {"time": SeasonGrouper(["DJFM", "MAMJ", "JJAS", "SOND"])},
        {"time.year": UniqueGrouper(), "time.month": UniqueGrouper()},
        {"lat": BinGrouper(2)},
        {"lat": BinGrouper([-90, -30, 0, 30], labels=["south", "none", "north"])},
        {"time": TimeResampler("YS"), "lat": BinGrouper([-90, -30, 0, 90], right=False)},
    ],
    ids=lambda by: "-".join(type(grouper).__name__ for grouper in by.values()),
)
def test_groupers_give_what_groupby_gives(by, calendar):
    x, before = cube(calendar).transpose("lat", "time", "lon"), copy.deepcopy(by)
    over = list(dict.fromkeys(name.split(".")[0] for name in by))
    result = check(lambda x: x.einfold.fold(xf.mean(), over=over, by=by), x, {"time": 47, "lat": 3})
    assert [vars(each) for each in by.values()] == [vars(each) for each in before.values()]
    assert_like(result, x.groupby(by).mean())


@pytest.mark.parametrize("calendar", CALENDARS)
@pytest.mark.parametrize(("freq", "least"), [("MS", 1), ("QS-DEC", 3), ("YS", 11)])
def test_means_weighted_by_month_length_with_empty_periods_and_a_least_count(freq, least, calendar):
    x = with_gap(cube(calendar, "MS", 50))
    days, by = x.time.dt.days_in_month, {"time": TimeResampler(freq)}
    mean = xf.mean(weights="time.days_in_month")
    result = check(lambda x: x.einfold.fold(mean, over="time", by=by, min_count=least), x, {"time": 7})
    total = (x * days).resample(time=freq).sum(min_count=least)
    assert_like(result, total / days.where(x.notnull()).resample(time=freq).sum())
    assert result.isnull().all(["lat", "lon"]).any()


@pytest.mark.parametrize("calendar", CALENDARS)
def test_seasons_after_an_empty_one_keep_their_labels(calendar):
    x = with_gap(cube(calendar))
    result = x.einfold.fold(xf.mean(), over="time", by={"time": SeasonResampler(SEASONS, drop_incomplete=False)})
    assert_like(result, x.resample(time="QS-DEC").mean())


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
@pytest.mark.parametrize("grouper", [TimeResampler("MS"), SeasonResampler(SEASONS)])
def test_times_in_any_order_and_missing_times(grouper, calendar):
    x = cube(calendar)
    shuffled = x.isel(time=np.random.default_rng(0).permutation(200))
    stamps = shuffled.time.where(shuffled.time != x.time.values[50]).values
    messy = shuffled.drop_vars("time").assign_coords(stamp=("time", stamps))
    result = messy.einfold.fold(xf.mean(), over="time", by={"stamp": grouper}).rename(stamp="time")
    clean = x.drop_isel(time=50).einfold.fold(xf.mean(), over="time", by={"time": grouper})
    xr.testing.assert_identical(result, clean)


def test_seasons_of_real_sea_temperatures():
    ds = sample("ostia_monthly.nc").isel(longitude=slice(0, None, 20))
    result = ds.einfold.fold(xf.mean(), over="time", by={"time": TimeResampler("QS-DEC")})
    expected = ds.surface_temperature.resample(time="QS-DEC").mean()
    xr.testing.assert_allclose(result.surface_temperature, expected, rtol=1e-6)
    assert "time_bnds" not in result and "bounds" not in result.time.attrs


def test_decades_of_a_real_360_day_run():
    tas = sample("A1B_north_america.nc").air_temperature[:, ::6, ::6]
    result = tas.einfold.fold(xf.mean(), over="time", by={"time": TimeResampler("10YS")})
    xr.testing.assert_allclose(result, tas.resample(time="10YS").mean(), rtol=1e-6)


def test_weighted_coarsening_of_a_real_map():
    sst = sample("ostia_monthly.nc").surface_temperature[:2].astype(float)
    area = np.cos(np.radians(sst.latitude.astype(float)))
    blocks = [xr.DataArray(np.arange(sst.sizes[dim]) // 6, dims=dim, name=dim) for dim in ("latitude", "longitude")]
    result = sst.einfold.fold(xf.mean(weights=area), over=["latitude", "longitude"], by=blocks)
    total, weight = (y.coarsen(latitude=6, longitude=6).sum() for y in (sst * area, sst.notnull() * area))
    np.testing.assert_allclose(result, total / weight, rtol=1e-12)


def test_latitude_bands_keep_an_empty_bin():
    x, edges = cube(), [-90, -30, 0, 30, 90]
    area = np.cos(np.radians(x.lat))
    stats = {"mean": xf.mean(weights=area), "sum": xf.sum(), "count": xf.count()}
    result = x.einfold.fold(stats, over=["lat", "lon"], by={"lat": BinGrouper(edges)})
    assert result.indexes["lat_bins"].equals(pd.IntervalIndex.from_breaks(edges))
    for band in result.lat_bins.values:
        part = x.sel(lat=slice(band.left, band.right))
        own = result.sel(lat_bins=band.mid)
        np.testing.assert_allclose(own["mean"], part.weighted(area).mean(["lat", "lon"]))
        np.testing.assert_allclose(own["sum"], part.sum(["lat", "lon"]))
        np.testing.assert_array_equal(own["count"], part.count(["lat", "lon"]))


def test_an_empty_period_of_integers_is_missing():
    x = with_gap(cube()).fillna(0).astype("int16")
    assert_like(x.einfold.fold(xf.max(), over="time", by=MONTHLY), x.astype("float32").resample(time="MS").max())


@pytest.mark.parametrize("by", ["kind", {"kind": UniqueGrouper()}, {"kind": BinGrouper([-1, 0, 1, 2])}], ids=str)
def test_a_key_with_other_dimensions_groups_each_position_apart(by):
    x = (cube().fillna(0) * 9).astype("int16")
    kind = (x % 3).where((x.lat > -55) | (x % 3 == 0))
    ds = xr.Dataset({"x": x, "kind": kind})
    result = check(lambda ds: ds.einfold.fold(xf.max("x"), over="time", by=by), ds, {"time": 60, "lat": 2})
    expected = xr.concat([x.where(kind == n).max("time") for n in range(3)], "kind")
    np.testing.assert_array_equal(result.transpose(..., "lat", "lon"), expected)


def test_time_last_gives_the_same_bits():
    x = cube()
    last = x.transpose(..., "time")
    with shaped_kernels():
        result = last.copy(data=np.ascontiguousarray(last)).einfold.fold(xf.mean(), over="time", by=MONTHLY)
    assert_same_bits(result.transpose(*x.dims), x.einfold.fold(xf.mean(), over="time", by=MONTHLY))


def test_a_multiindex_stays_one():
    x, by = cube().stack(cell=["lat", "lon"]), {"cell": UniqueGrouper()}
    assert_like(x.einfold.fold(xf.mean(), over="cell", by=by), x.groupby(by).mean())


def test_given_labels_keep_their_order_and_a_dict_mixes_with_other_keys():
    x = cube()
    by = ["time.year", {"time.month": UniqueGrouper(labels=[3, 1, 15])}]
    expected = x.groupby(["time.year", "time.month"]).mean().reindex(month=[3, 1, 15])
    assert_like(x.einfold.fold(xf.mean(), over="time", by=by), expected)


def test_a_repeated_call_sees_a_changed_grouper():
    x, grouper = cube(), TimeResampler("MS")
    for freq in "MS", "MS", "MS", "YS", "YS", "YS", "MS":
        grouper.freq = freq
        x = x + 1
        result = x.einfold.fold(xf.sum(), over="time", by={"time": grouper}, min_count=6)
        assert_like(result, x.resample(time=freq).sum(min_count=6))


@pytest.mark.parametrize("grouper", [TimeResampler("MS"), SeasonResampler(["JJA"])])
def test_a_block_of_periods_reads_only_its_own_chunks(grouper):
    x = cube(freq="D", periods=2400).sel(time=slice("2005"))
    lazy, reads = watched(x, {"time": TimeResampler("YS")})
    with no_computing():
        result = lazy.einfold.fold(xf.mean(), over="time", by={"time": grouper})
    assert result.chunksizes["time"] == (result.sizes["time"] // 6,) * 6
    expected = x.einfold.fold(xf.mean(), over="time", by={"time": grouper})
    assert_same_bits(result.sel(time="2002").compute(), expected.sel(time="2002"))
    assert reads == [(2, 0, 0)]


@settings(max_examples=15)
@given(st.data(), st.sampled_from(["D", "7D", "MS", "YS"]), st.sampled_from([None, 3]), st.booleans())
def test_any_periods_in_any_chunks(data, freq, least, is_reversed):
    x = cube(freq="D", periods=400).isel(time=sorted(data.draw(st.sets(st.integers(0, 399), min_size=1))))
    expected = x.resample(time=freq).sum(min_count=least)
    by, x = {"time": TimeResampler(freq)}, x[::-1] if is_reversed else x
    chunks = data.draw(chunkings(x.sizes))
    result = check(lambda x: x.einfold.fold(xf.sum(), over="time", by=by, min_count=least), x, chunks)
    xr.testing.assert_allclose(result, expected.fillna(0) if least is None else expected)


def gappy():
    """Groups in which 3, 2 and 1 values are present."""
    return xr.Dataset(
        {
            "x": ("t", [1.0, 2, 3, 4, 5, np.nan, 7, np.nan]),
            "w": ("t", [1.0, 0, np.nan, 1, 1, 1, 1, 1]),
            "n": ("t", np.arange(8)),
            "text": ("t", list("abcdefgh")),
            "date": ("t", pd.to_datetime(["2000", "2001", None, "2003", None, None, "2006", "2007"])),
        },
        {"g": ("t", [0, 0, 0, 1, 1, 1, 2, 2])},
    )


@pytest.mark.parametrize(
    ("aggregate", "counts"),
    [
        (xf.sum("x"), [3, 2, 1]),
        (xf.count("x"), [3, 2, 1]),
        (xf.max("x"), [3, 2, 1]),
        (xf.mean("x", weights="w"), [1, 2, 1]),
        (xf.std("x", log_weights=np.log(S("w"))), [1, 2, 1]),
        (xf.sum("x", weights="w"), [1, 2, 1]),
        (xf.cov("x", "w"), [2, 2, 1]),
        (xf.min_by("text", "x"), [3, 2, 1]),
        (xf.max_by("x", "w", k=2), [2, 2, 1]),
        (xf.min("date"), [2, 1, 2]),
        (xf.any(S("n") > 4), [3, 3, 2]),
        (xf.sum(np.where(S("n") > 4, S("n"), 0)), [3, 3, 2]),
    ],
    ids=repr,
)
def test_min_count_counts_the_pairs_that_take_part(aggregate, counts):
    ds = gappy()
    plain = ds.einfold.fold(aggregate, over="t", by="g")
    for least in 2, 3:
        result = ds.einfold.fold(aggregate, over="t", by="g", min_count=least)
        assert result.dtype.kind in "fOM" and (result.dtype.kind == "O") == (plain.name == "text")
        xr.testing.assert_equal(result, plain.astype(result.dtype).where(series(counts, "g") >= least))


def test_min_count_without_groups_is_xarrays():
    x = cube()
    whole = (x.fillna(0) * 9).astype("int16")
    for y, skipna, least in (x.astype("float32"), True, 180), (whole, True, 200), (whole, True, 201), (x, False, 3):
        result, expected = (
            y.einfold.fold(xf.sum(), over="time", skipna=skipna, min_count=least),
            y.sum("time", skipna=skipna, min_count=least),
        )
        assert result.dtype == expected.dtype
        xr.testing.assert_allclose(result, expected, atol=1e-4)
    window = xf.window(xf.steps("time"), before=4)
    moving = check(lambda x: x.einfold.fold(xf.max(), over="time", where=window, min_count=5), x, {"time": 60})
    xr.testing.assert_equal(moving, x.rolling(time=5).max())


def test_over_all_dimensions_of_each_value():
    x = cube()
    ds = xr.Dataset({"x": x, "map": x.isel(time=0, drop=True), "scale": 2.0})
    xr.testing.assert_allclose(ds.einfold.fold(xf.mean(), over=...), ds.mean())
    xr.testing.assert_allclose(x.einfold.fold(xf.mean(), over=..., by=MONTHLY), x.resample(time="MS").mean(...))
    result = ds.einfold.fold({"top": xf.max(S("x").sum("lon")), "each": xf.mean("map", weights=S("x") ** 2)}, over=...)
    xr.testing.assert_allclose(result.top, x.sum("lon").max())
    xr.testing.assert_allclose(result.each, ds["map"].weighted(x.fillna(0) ** 2).mean(["lat", "lon"]))


@pytest.mark.parametrize(
    ("error", "message", "arguments"),
    [
        (MemoryError, "periods of 'ms'.* groups", {"by": {"time": TimeResampler("ms")}}),
        (MemoryError, "bins of 'lat'.* groups", {"by": {"lat": BinGrouper(10**12)}}),
        (
            MemoryError,
            "keys .* groups",
            {
                "by": {
                    "time": TimeResampler("D"),
                    "lat": BinGrouper(10**4),
                    "lon": BinGrouper(10**4),
                    "x": BinGrouper(99),
                }
            },
        ),
        (TypeError, "one of xarray's Groupers.*To resample", {"by": {"time": "MS"}}),
        (ValueError, "needs dates", {"by": {"lat": TimeResampler("MS")}}),
        (ValueError, "increase monotonically", {"by": {"lat": BinGrouper([0, -90, 90])}}),
        (KeyError, "'day' is not in", {"by": {"day": UniqueGrouper()}}),
        (ValueError, "min_count", {"min_count": -1}),
        (TypeError, "min_count", {"min_count": 1.5}),
    ],
)
@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_bad_groups_are_an_error_at_the_call(error, message, arguments, calendar):
    with pytest.raises(error, match=message):
        cube(calendar).chunk(time=50).einfold.fold(xf.mean(), over=..., **arguments)


@pytest.mark.parametrize(("over", "key"), [(..., "lat"), (..., "lon"), (["lat", "lon"], "lat")])
def test_groups_of_whole_rows_are_added_in_vectors_with_the_same_bits(over, key):
    coords = {"time": np.arange(9), "lat": np.linspace(-80, 80, 40), "lon": np.linspace(-100, 100, 35)}
    x, edges = xr.DataArray(280 + random(9, 40, 35, gaps=0.1), coords), [-70, 0, 1, 90]

    def bands(a):
        return a.einfold.fold(xf.mean(), over=over, by={key: BinGrouper(edges)})

    with shaped_kernels():
        result = check(bands, x, {"lat": 30}, {"time": 4})
    assert_same_bits(result, bands(x))
