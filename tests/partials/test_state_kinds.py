"""Each kind of value, label and group survives a state, and finishes as the fold of all the sources."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from saving import assert_same, check_parts, parts_of, saved
from support import S, T, no_computing, random
from xarray.groupers import BinGrouper, SeasonGrouper, SeasonResampler, TimeResampler, UniqueGrouper

import xeinfold as xf

N = 24
CUTS = (5, 5, 6, 17)  # with an empty part, and one of a single source


def record(calendar=None, freq="20D"):
    time = xr.date_range("2000-02-11", periods=N, freq=freq, calendar=calendar or "standard", use_cftime=bool(calendar))
    rng = np.random.default_rng(0)
    words = rng.choice(["ash", "élan", "", "oak tree", "null", '"'], N)
    return xr.Dataset(
        {
            "x": (("time", "place"), random(N, 3, gaps=0.2), {"units": "K", "valid_min": np.float32(-9)}),
            "n": (("time", "place"), rng.integers(-3, 4, (N, 3))),
            "word": ("time", words),
            "maybe": ("time", np.where(rng.random(N) < 0.3, None, words.astype(object))),
            "wave": ("time", random(N) + 1j),
            "lag": (
                "time",
                np.where(np.arange(N) == 7, np.timedelta64("NaT"), rng.integers(0, 999, N).astype("m8[s]")),
            ),
        },
        {"time": ("time", time, {"axis": "T"}), "place": ["a", "bb", "c"], "height": 2.0},
        {"title": "a record"},
    )


PICKS = {
    "least": xf.min("n"),
    "first_word": xf.min("word"),
    "last_maybe": xf.max("maybe"),
    "word_at": xf.max_by("word", "x"),
    "maybe_at": xf.min_by("maybe", "x", k=3),
    "by_word": xf.max_by("n", "word"),
    "wave_at": xf.max_by("wave", "x"),
    "when": xf.max_by("time", "x"),
    "latest": xf.max_by("n", "time", k=3),
    "start": xf.min("time"),
    "middle": xf.mean("time"),
    "total_lag": xf.sum("lag"),
    "words": xf.count("maybe"),
}


@pytest.mark.parametrize(
    ("calendar", "options"),
    [
        (None, {}),
        ("360_day", {"by": "time.season"}),
        (None, {"by": "time.season", "skipna": False, "finishing": {"min_count": 6}, "ways": ()}),
    ],
)
def test_times_text_and_integers_are_picked_as_by_fold(calendar, options, tmp_path):
    check_parts(record(calendar), PICKS, tmp_path, CUTS, **options)


def test_lazy_text_and_dates_merge_with_those_in_memory(tmp_path):
    ds = record("noleap")
    ds["seen"] = ds.time.variable.to_base_variable()
    picks = {"word_at": xf.max_by("word", "x"), "when": xf.max_by("seen", "x")}
    early, late = parts_of(ds, "time", 9)
    lazy = early.chunk(time=4, place=2)
    with no_computing():
        merged = xf.merge([xf.partial(part, picks, over="time") for part in (lazy, late)])
        xf.finish(merged)
    assert_same(xf.finish(saved(merged, "zarr", tmp_path)), xf.fold(ds, picks, over="time"))


def test_parts_whose_times_are_whole_seconds_merge_with_finer_ones(tmp_path):
    time = pd.to_datetime(["2001-01-01", "2001-01-02", "2001-01-04"]).as_unit("ns")
    x = xr.DataArray([3.0, 1.0, 2.0], {"time": time + pd.to_timedelta([0, 0, 1234567], "ns")}, name="x")
    since = S("time") - "2000-01-01"
    each = {"a": xf.mean("time"), "b": xf.max("time"), "c": xf.max_by("x", "time"), "d": xf.sum(since)}
    check_parts(x, each, tmp_path, [2], ways=())
    check_parts(x[:2], each, tmp_path, [1], ways=())


@pytest.mark.parametrize(
    ("aggregate", "fill"),
    [
        (xf.mean("x"), -1),
        (xf.min("n"), -9),
        (xf.min("n"), 0.5),
        (xf.min("word"), "no word at all"),
        (xf.min("word"), np.nan),
        (xf.min("time"), "1990-01-01"),
        (xf.mean("time"), "1990-01-01"),
        (xf.max("lag"), "1ms"),
    ],
)
@pytest.mark.parametrize("calendar", [None, "noleap"])
def test_fill_values_are_those_of_fold(aggregate, fill, calendar, tmp_path):
    where, finishing = S("time.month") > 3, {"fill_value": fill}
    check_parts(record(calendar), aggregate, tmp_path, [9], by="time.month", where=where, finishing=finishing, ways=())


def test_integers_widen_if_any_part_may_lack_pairs_or_all_have_too_few(tmp_path):
    ds = record()
    check_parts(ds, xf.min("n"), tmp_path, [2], where=S("time.month") < 4, ways=())
    for size in 0, 2, 3:
        check_parts(ds.isel(time=slice(size)), xf.max_by("n", "time", k=3), tmp_path, [1], ways=())


GROUPS = {
    "text": "word",
    "text with gaps": "maybe",
    "durations": "lag",
    "two keys": ["time.year", "word"],
    "each source": "time",
    "bins": xf.bins("x", [-1, 0, 0.5, 9]),
    "bins of dates": xf.bins("time", ["2000-01-01", "2000-06-01", "2002-01-01"]),
    "weeks": {"time": TimeResampler("W")},
    "quarters": {"time": TimeResampler("QS-DEC")},
    "whole seasons": {"time": SeasonResampler(["DJF", "MAM", "JJA", "SON"])},
    "summers": {"time": SeasonResampler(["JJA"], drop_incomplete=False)},
    "seasons that overlap": {"time": SeasonGrouper(["DJFM", "MAM", "SO"])},
    "BinGrouper": {"x": BinGrouper([1, 1.2, 9], labels=["low", "high"])},
    "listed": {"word": UniqueGrouper(labels=np.array(["oak tree", "fir", "ash"]))},
}


@pytest.mark.parametrize("name", GROUPS)
def test_groups_unite_by_label(name, tmp_path):
    check_parts(record(), xf.mean("x"), tmp_path, CUTS, by=GROUPS[name])


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
@pytest.mark.parametrize("name", ["each source", "bins of dates", "quarters", "whole seasons"])
def test_groups_of_cftime_dates_unite(name, calendar, tmp_path):
    check_parts(record(calendar), xf.mean("x"), tmp_path, [7], by=GROUPS[name])


def test_periods_between_distant_parts_are_kept(tmp_path):
    ds = record().isel(time=[0, 1, 22, 23])
    check_parts(ds, xf.mean("x"), tmp_path, [2], by={"time": TimeResampler("ME")}, ways=())
    zoned = ds.assign_coords(time=ds.indexes["time"].tz_localize("Europe/Paris"))
    check_parts(zoned, xf.mean("x"), tmp_path, [2], by={"time": TimeResampler("D")})


def test_a_season_gets_its_own_year_when_the_record_starts_after_it():
    x = xr.DataArray(np.ones(24), {"time": pd.date_range("2000-10-01", periods=24, freq="MS")})
    summers = xf.fold(x, xf.count(), over="time", by=GROUPS["summers"])
    assert summers.to_series().to_dict() == {pd.Timestamp("2001-06-01"): 3, pd.Timestamp("2002-06-01"): 3}


def test_ordered_categories_keep_their_order(tmp_path):
    grades = pd.Categorical(["high", "low", "mid", "low"], ["low", "mid", "high"], ordered=True)
    ds = xr.Dataset({"x": ("time", random(4)), "grade": ("time", grades)})
    check_parts(ds, xf.mean("x"), tmp_path, [1, 2], by="grade", ways=())
    check_parts(ds, xf.max("grade"), tmp_path, [1, 2], ways=())


LABELS = {
    "bool": [True, False, True],
    "uint64": np.array([0, 2**64 - 2, 2**64 - 1], "uint64"),
    "float32": np.array([np.nan, -np.inf, 0.1], "float32"),
    "bytes": np.array([b"a", b"\xff\x00b", b""]),
    "odd text": np.array(["a\0b", None, "\n"], object),
    "mixed": np.array([1, "a", 2.5], object),
    "far dates": np.array(["1500-01-01", "2000-01-01T00:00:01", "2500-01-01"], "M8[s]"),
    "fine dates": np.array(["1700-01-01T00:00:00.000000001", "NaT", "1900-01-01"], "M8[ns]"),
    "zoned": pd.date_range("2000", periods=3, tz="Asia/Tokyo"),
    "periods": pd.period_range("2000", periods=3, freq="Q"),
    "intervals": pd.interval_range(0.0, 1.5, 3),
    "categories": pd.CategoricalIndex(["b", "a", "b"], ["c", "b", "a"]),
}


@pytest.mark.filterwarnings("ignore:Unable to decode time axis")
@pytest.mark.parametrize("name", LABELS)
def test_other_labels_come_back_as_they_were(name, tmp_path):
    x = record().x.assign_coords(place=LABELS[name])
    check_parts(x, xf.mean(), tmp_path, [9], ways=("netcdf", "zarr"))


def test_a_multiindex_comes_back(tmp_path):
    x = xr.DataArray(random(6, 2, 2), {"a": ["p", "q"], "b": [1, 2]}, ("time", "a", "b")).stack(cell=["a", "b"])
    merged = check_parts(x, xf.mean(), tmp_path, [2])
    assert_same(xf.finish(merged.isel(cell=[3, 0])), xf.fold(x, xf.mean(), over="time").isel(cell=[3, 0]))
    check_parts(x, xf.mean(), tmp_path, [0, 1], over="cell", by={"cell": UniqueGrouper()}, ways=())


@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_dataset_keeps_what_passes_through_and_its_attributes(is_lazy, tmp_path):
    ds = record()[["x", "n"]].rename(n="n/a count").assign_attrs(flag=True, none=None, sizes=np.arange(3, dtype="i2"))
    ds["area"] = ("place", np.array([1, 2, -9], "int16"), {"_FillValue": np.int16(-9), "scale_factor": 0.5})
    ds["crs"] = ((), b"", {"grid_mapping_name": "latitude_longitude"})
    ds["opened"] = ("place", np.array(["2000-01-01", "NaT", "2001-01-01"], "M8[s]"))
    ds.coords["owner"] = ("place", np.array(["me", None, "you"], object))
    ds.coords["lead"] = ((), 3, {"units": "days since 2000-01-01"})
    check_parts(ds.chunk(time=7, place=(1, 2)) if is_lazy else ds, xf.mean(), tmp_path, [9], by="time.month")


def test_targets_of_onto_do_not_depend_on_the_parts():
    ds, onto = record(), {"dayofyear": range(1, 367, 30)}
    arguments = {"over": "time", "onto": onto, "where": xf.window("time.dayofyear", 25)}
    aggregate = xf.mean("x", weights=1 + T("dayofyear") / S("time.day"))
    whole = xf.finish(xf.partial(ds, aggregate, **arguments))
    assert_same(
        xf.finish(xf.merge(xf.partial(own, aggregate, **arguments) for own in parts_of(ds, "time", *CUTS))), whole
    )
    xr.testing.assert_allclose(whole, xf.fold(ds, aggregate, **arguments), rtol=1e-13)


def test_taps_are_known_by_their_weights_and_not_by_their_array():
    x, weights = xr.DataArray(np.arange(9.0), {"t": range(9)}, name="x"), np.arange(1.0, 8)
    plain, named = (
        x.einfold.partial(xf.sum(weights=xf.taps("t", given)), over="t", onto={"t": range(9)})
        for given in (weights, xr.DataArray(weights, dims="tap", name="k"))
    )
    xr.testing.assert_identical(plain, named)
