"""Filters from given weights, against SciPy; forward fill, against pandas."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, signal
from support import S, assert_close, assert_same_bits, check, chunkings, random, sample, series

import xeinfold as xf

CALENDARS = ["standard", "noleap", "360_day"]
LOW_PASS, BAND_PASS = signal.firwin(31, 1 / 10, fs=1), signal.firwin(31, [1 / 8, 1 / 3], pass_zero=False, fs=1)


def daily(calendar, gaps=0.0):
    time = xr.date_range("2000", periods=150, calendar=calendar)
    return xr.DataArray(random(150, 9, gaps=gaps), {"time": time}, ("time", "place"))


def filtered(x, dim, weights, periodic=False):
    return x.einfold.fold(xf.sum(weights=xf.taps(dim, weights, periodic)), over=dim)


def normalized(correlate, values):
    return correlate(np.nan_to_num(values)) / correlate(np.isfinite(values).astype(float))


@pytest.mark.parametrize("calendar", CALENDARS)
def test_a_band_pass_is_a_sum(calendar):
    x = daily(calendar)
    result = check(lambda x: filtered(x, "time", BAND_PASS), x, {"time": 11})
    assert_close(result, ndimage.correlate1d(x.values, BAND_PASS, 0, mode="constant"))
    assert "taps over time" in str(x.einfold.explain.fold(xf.sum(weights=xf.taps("time", BAND_PASS)), over="time"))


@pytest.mark.parametrize("calendar", CALENDARS)
def test_a_low_pass_leaves_out_the_weights_of_gaps(calendar):
    x = daily(calendar, gaps=0.02)
    result = check(lambda x: x.einfold.smooth(xf.taps("time", LOW_PASS), fill_missing=True), x, {"time": 40})
    assert_close(result, normalized(lambda y: ndimage.correlate1d(y, LOW_PASS, 0, mode="constant"), x.values))
    assert_same_bits(x.einfold.fold(xf.mean(weights=xf.taps("time", LOW_PASS)), over="time"), result)


def test_the_southern_oscillation_is_filtered_as_by_scipy():
    soi, weights = sample("SOI_Darwin.nc").SOI_Darwin.dropna("time").astype(float), signal.firwin(121, 1 / 24, fs=1)
    assert_close(filtered(soi, "time", weights)[60:-60], signal.convolve(soi, weights, "valid", "direct"))


@settings(max_examples=settings().max_examples // 2)
@given(st.integers(1, 90), st.integers(0, 80), st.booleans(), st.data())
def test_any_weights_on_any_length(size, radius, periodic, data):
    x, weights = series(random(size)), np.round(random(2 * radius + 1, seed=radius))  # Many are 0 or negative.
    result = check(lambda x: filtered(x, "t", weights, periodic), x, data.draw(chunkings(x.sizes)), scale=10)
    assert_close(result, ndimage.correlate1d(x.values, weights, mode="wrap" if periodic else "constant"), scale=10)


def test_a_value_under_a_weight_of_zero_is_absent():
    x = series([1, np.inf, 3, np.nan, 5])
    result = check(lambda x: x.einfold.fold(xf.mean(weights=xf.taps("t", [1, 0, 3])), over="t", skipna=False), x)
    np.testing.assert_array_equal(result, [np.inf, 2.5, np.nan, 4.5, np.nan])


def test_a_product_is_one_filter_after_the_other():
    x = xr.DataArray(random(20, 37, dtype="float32", gaps=0.1), dims=("y", "x"))
    down, across = [1, 2, 4], [-0.1, 0, 3, 2, 1]
    kernel = xf.taps("y", down) * xf.taps("x", across, periodic=True)

    def correlate(y):
        return ndimage.correlate1d(ndimage.correlate1d(y, down, 0, float, "constant"), across, 1, mode="wrap")

    result = check(lambda x: x.einfold.smooth(kernel), x, {"y": 7, "x": 10})
    assert_close(result, np.where(x.isnull(), np.nan, normalized(correlate, x.values)))
    assert result.dtype == "float32"
    plan = str(x.einfold.explain.smooth(kernel))
    assert "taps over y," in plan and "taps over x," in plan


def test_compact_tapers_separate_in_float32():
    x = xr.DataArray(random(20, 37, dtype="float32"), dims=("y", "x"))
    assert str(x.einfold.explain.smooth(xf.tricube("y", 4) * xf.cressman("x", 5))).count("taps over") == 2


def test_new_weights_are_read_in_each_call():
    x, weights = series([1.0, 2.0, 4.0]), np.array([0.0, 0.0, 1.0])
    kernel = xf.taps("t", weights)
    for factor in 1, 2, 3:
        weights[2] = factor
        assert filtered(x, "t", weights).values.tolist() == [2 * factor, 4 * factor, 0]
    assert x.einfold.fold(xf.sum(S(x) * kernel), over="t").values.tolist() == [2, 4, 0]


@pytest.mark.parametrize(
    ("weights", "error", "message"),
    [
        ([1, 1], ValueError, "odd number"),
        ([], ValueError, "odd number"),
        ([[1, 2, 1]], ValueError, "one dimension"),
        (3, ValueError, "one dimension"),
        ([1, np.nan, 1], ValueError, "finite"),
        (np.ma.masked_equal([1, 2, 1], 2), ValueError, "finite"),
        ([1j], TypeError, "real numbers"),
        ("w", TypeError, "real numbers"),
    ],
)
def test_bad_weights(weights, error, message):
    with pytest.raises(error, match=message):
        xf.taps("t", weights)


@pytest.mark.parametrize("limit", [None, 2])
@pytest.mark.parametrize("calendar", CALENDARS)
def test_forward_fill(calendar, limit):
    x = daily(calendar, gaps=0.6)
    where = xf.causal("time") if limit is None else xf.window(xf.steps("time"), before=limit)
    result = check(lambda x: x.einfold.fold(xf.max_by(x, "time"), over="time", where=where), x, {"time": 40})
    np.testing.assert_array_equal(result, x.to_pandas().ffill(limit=limit))
