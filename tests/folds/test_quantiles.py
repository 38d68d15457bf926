"""Quantiles against NumPy, in each way that the kernel selects."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from support import SPECIALS, S, T, assert_close, assert_same_bits, check, random, series

import xeinfold as xf
from xeinfold.catalog.aggregates import METHODS

LEVELS = [0, 0.1, 0.25, 1 / 3, 0.5, 0.9, 1]


def by_numpy(x, q, **options):
    with warnings.catch_warnings(action="ignore"):
        return np.nanquantile(x, q, **options)


def table(*shape, **options):
    return xr.DataArray(random(*shape, **options), dims=("t", "place"))


@pytest.mark.parametrize("method", METHODS)
def test_each_method_has_numpys_bits_for_each_count(method):
    x = table(40, 40).where(np.tri(40, dtype=bool))
    result = check(lambda d: d.einfold.fold(xf.quantile(LEVELS, method=method), over="t"), x)
    assert result.dims == ("quantile", "place")
    assert result.indexes["quantile"].tolist() == LEVELS
    np.testing.assert_array_equal(result, by_numpy(x, LEVELS, axis=0, method=method))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("columns", [1, 19])
@given(
    st.integers(0, 700), st.floats(0, 1), st.sampled_from(["smooth", "ties", "skewed", "special"]), st.integers(0, 99)
)
def test_any_values_give_the_one_at_that_rank(dtype, columns, count, q, kind, seed):
    x = random(count, columns, seed=seed, gaps=0.1)
    special = np.random.default_rng(seed).choice(SPECIALS, x.shape)
    with np.errstate(over="ignore"):
        x = {"smooth": x, "ties": x.round(), "skewed": np.exp(20 * x), "special": special}[kind].astype(dtype)
    result = xr.DataArray(x, dims=("t", "place")).einfold.fold(xf.quantile(q, method="lower"), over="t")
    np.testing.assert_array_equal(result, [by_numpy(column, q, method="lower") for column in x.T])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"where": xf.window("t", 3)},
        {"where": xf.window("t", 90), "skipna": False},
        {"where": xf.causal("t") & (S("t") % 3 > 0), "fill_value": -7},
        {"where": xf.window("day", 2), "onto": {"day": range(14)}},
        {"where": S("x") < T("x")},
        {"by": "day"},
        {"by": "day", "where": xf.window("t", 40)},
    ],
    ids=["all", "window", "wide", "causal", "days", "values", "by", "by_in_window"],
)
def test_a_column_has_the_same_bits_alone_and_from_any_chunks(options):
    x = table(300, 5, dtype="float32", gaps=0.002).round(1).assign_coords(day=("t", np.arange(300) % 12)).rename("x")

    def run(d):
        return d.einfold.fold(xf.quantile(0.7), over="t", **options)

    result = check(run, x if "onto" in options or len(options) < 2 else x[:200], {"t": 70})
    alone = run((x if "onto" in options or len(options) < 2 else x[:200]).isel(place=[2]))
    assert_same_bits(alone, result.isel(place=[2]))


@pytest.mark.parametrize("columns", [1, 9])
def test_weights(columns):
    ds = xr.Dataset({"x": table(200, columns, gaps=0.1).round(1), "w": ("t", np.arange(200) % 4)})
    weighted = xf.quantile(LEVELS, "x", weights="w", method="inverted_cdf")
    for w in ds.w, ds.w * np.exp(random(200)), ds.w * 2.0**-1060, ds.w * 2.0**1000:
        result = check(lambda d: d.einfold.fold(weighted, over="t"), ds.assign(w=1.0 * w), {"t": 33})
        expected = [by_numpy(x, LEVELS, weights=w.values, method="inverted_cdf") for x in ds.x.values.T]
        np.testing.assert_array_equal(result.T, expected)
    assert (ds.assign(w=ds.w * 0.0).einfold.fold(weighted, over="t", fill_value=5) == 5).all()
    with pytest.raises(ValueError, match="not negative; found -1"):
        ds.assign(w=ds.w - 1).einfold.fold(weighted, over="t")
    assert check(lambda d: d.einfold.fold(weighted, over="t"), ds.assign(w=ds.w - 1.0).chunk()).isnull().all()


@pytest.mark.parametrize("dtype", ["bool", "int8", "int32", "uint32", "int64", "uint64"])
def test_integers_stay_exact_to_their_limits(dtype):
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    x = series(np.array([high, low, high - 1, high, low + 1] * 50, dtype))
    result = x.einfold.fold(xf.quantile(LEVELS, method="higher"), over="t")
    assert result.dtype == dtype
    np.testing.assert_array_equal(result, np.quantile(x.values, LEVELS, method="higher"))


def test_infinite_values_and_zeros():
    x = xr.DataArray(
        [[np.inf, np.inf], [1, np.inf], [-np.inf, np.inf], [-0.0, -0.0], [-1.7e308, 1.7e308]], dims=("a", "t")
    )
    result = check(lambda d: d.einfold.fold(xf.median(), over="t"), x)
    assert_same_bits(result, series([np.inf, np.inf, np.nan, 0.0, 0.0], "a"))


def test_dates():
    dates = series(pd.to_datetime(["2001-01-05", None, "2001-01-01", "2001-01-02", "2001-01-09"]))
    assert dates.einfold.fold(xf.median(), over="t") == np.datetime64("2001-01-03T12")
    assert dates.einfold.fold(xf.quantile(0.5, method="lower"), over="t") == np.datetime64("2001-01-02")
    assert dates.einfold.fold(xf.quantile(0.5, method="lower"), over="t", skipna=False).isnull()


@pytest.fixture
def plain_xarray():
    with xr.set_options(use_numbagg=False):  # It would take many seconds to compile.
        yield


@pytest.mark.usefixtures("plain_xarray")
def test_a_dataset_and_a_dict_over_two_dimensions():
    ds = xr.Dataset({name: (("t", "y", "x"), random(6, 9, 20, seed=ord(name), gaps=0.1)) for name in "ab"})
    xr.testing.assert_allclose(
        ds.einfold.fold(xf.quantile([0.2, 0.5]), over=["y", "x"]), ds.quantile([0.2, 0.5], ["y", "x"])
    )
    box = xf.window("y", 1) & xf.window("x", 2)
    for data in ds, ds.isel(t=0):
        both = data.einfold.fold({"median": xf.median("a"), "mean": xf.mean("a")}, over=["y", "x"], where=box)
        assert_close(both["median"], data.a.rolling(y=3, x=5, center=True, min_periods=1).median())


@pytest.mark.parametrize(("before", "after"), [(0, 0), (3, 2), (130, 0), (-2, 9), (600, 600)])
def test_a_moving_window_has_the_same_bits_in_few_series_and_in_many(before, after):
    x = table(500, 64, dtype="float32", gaps=0.1).round(1)

    def run(d):
        return d.einfold.fold(xf.quantile(0.7), over="t", where=xf.window("t", before=before, after=after))

    assert_same_bits(check(run, x[:, :2], {"t": 70}), run(x)[:, :2])


def test_a_series_of_several_tiles():
    x = series(random(40_000, gaps=0.1))
    result = x.einfold.fold(xf.median(), over="t", where=xf.window("t", before=30, after=0))
    assert_close(result, x.to_pandas().rolling(31, min_periods=1).median())


@pytest.mark.parametrize("case", ["by_column", "by_value", "by_pair"])
def test_groups_that_differ_from_pair_to_pair(case):
    ds = xr.Dataset({"x": table(90, 6, gaps=0.1), "key": table(90, 6, seed=1)})
    key = {"by_column": S("key"), "by_value": S("x"), "by_pair": xf.offset("t") / 20}[case]
    by = xf.bins(key, [-9, -1, 0, 0.5, 8, 9], name="bin")
    result = check(lambda d: d.einfold.fold(xf.median("x"), over="t", by=by), ds, {"t": 40, "place": 4})
    if case == "by_column":
        assert_close(result.isel(bin=2), by_numpy(ds.x.where((ds.key > 0) & (ds.key <= 0.5)), 0.5, axis=0))


def test_a_dict_with_several_quantiles():
    x = table(30, 5)
    aggregates = {"low": xf.quantile(0.1), "high": xf.quantile(0.9), "both": xf.quantile([0.1, 0.9]), "n": xf.count()}
    result = x.einfold.fold(aggregates, over="t")
    np.testing.assert_array_equal(result["both"], [result["low"], result["high"]])
    with pytest.raises(ValueError, match="quantile"):
        x.einfold.fold({"a": xf.quantile([0.1, 0.9]), "b": xf.quantile([0.2, 0.8])}, over="t")


def test_explain_names_the_strategy():
    assert "selection among all the values over t" in str(table(9, 4).einfold.explain.fold(xf.median(), over="t"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"q": 90}, r"in \[0, 1\].*found 90"),
        ({"q": [0.5, np.nan]}, "found nan"),
        ({"q": []}, "at least one"),
        ({"q": "x"}, "first argument"),
        ({"q": 0.5, "method": "cubic"}, "one of.*'cubic'"),
        ({"q": 0.5, "weights": "w"}, "only with method='inverted_cdf'"),
    ],
)
def test_errors(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        xf.quantile(**options)
