"""The recipes with quantiles, against xclim, xarray and NumPy."""

import warnings

import numpy as np
import pytest
import xarray as xr
from support import assert_close, assert_same_bits, many_tasks, random, sample

import xeinfold as xf

YEAR = {"standard": 366, "noleap": 365, "360_day": 360}


def daily(calendar):
    time = xr.date_range("1999", "2007", calendar=calendar, inclusive="left")
    season = 10 * np.sin(np.arange(len(time)) * 2 * np.pi / YEAR[calendar])[:, None]
    values = 288 + season + 3 * random(len(time), 5, gaps=0.05)
    return xr.DataArray(values, {"time": time}, ("time", "cell"), name="tasmax", attrs={"units": "K"})


def threshold(x, days=5):
    """`median_unbiased` is xclim's default."""
    return x.einfold.fold(
        xf.quantile(0.9, method="median_unbiased"),
        over="time",
        where=xf.window("time.dayofyear", days // 2),
        onto={"dayofyear": range(1, YEAR[x.time.dt.calendar.replace("proleptic_gregorian", "standard")] + 1)},
    )


def by_xclim(x, days):
    with warnings.catch_warnings(action="ignore"):
        from xclim.core.calendar import percentile_doy

        return percentile_doy(x, window=days, per=90).squeeze("percentiles", drop=True)


@pytest.mark.parametrize("days", [5, 31])
@pytest.mark.parametrize("calendar", ["noleap", "360_day"])
def test_a_day_of_year_percentile_is_xclims(calendar, days):
    x = daily(calendar)
    # Days of the year wrap around, so the last days of the record count for New Year. In xclim they do not.
    x[: days // 2] = x[-(days // 2) :] = np.nan
    result = threshold(x, days)
    assert_close(result, by_xclim(x, days).transpose(*result.dims))
    assert result.attrs == {"units": "K"}


def test_with_leap_years():
    """xclim stretches 365 days over 366, so it is compared on the years that have 365."""
    x = daily("standard")
    result, day = threshold(x), x.time.dt.dayofyear.values
    for target in 1, 2, 60, 365, 366:
        near = np.isin(day, (np.arange(target - 3, target + 2) % 366) + 1)
        assert_close(result.sel(dayofyear=target), np.nanquantile(x[near], 0.9, axis=0, method="median_unbiased"))
    common = x.sel(time=slice("2001", "2003"))
    inside = {"dayofyear": slice(3, 363)}
    assert_close(threshold(common).sel(inside), by_xclim(common, 5).sel(inside).T)


@pytest.mark.parametrize("calendar", YEAR)
def test_days_above_the_percentile_from_any_chunks(calendar):
    def hot_days(x):
        is_hot = x > threshold(x).sel(dayofyear=x.time.dt.dayofyear)
        return is_hot.einfold.fold(xf.sum(), over="time", by="time.year")

    x = daily(calendar)
    with warnings.catch_warnings(action="ignore"):
        from xclim.compute import tx90p

        limit = threshold(x).assign_attrs(by_xclim(x, 5).attrs)
        expected = tx90p(x, limit, freq="YS")
    np.testing.assert_array_equal(hot_days(x), expected.transpose("time", "cell"))
    for chunks in {"time": 365}, {"cell": 2}:
        with many_tasks():
            assert_same_bits(threshold(x.chunk(chunks)).compute(scheduler="synchronous"), threshold(x))
    assert_same_bits(hot_days(x.chunk(time=1000)).compute(scheduler="synchronous"), hot_days(x))


@pytest.mark.parametrize("calendar", YEAR)
def test_a_moving_median(calendar):
    x = daily(calendar)
    result = x.einfold.fold(xf.median(), over="time", where=xf.window("time", "15D"))
    assert_close(result, x.to_pandas().rolling(31, center=True, min_periods=1).median())


@pytest.mark.parametrize("name", ["A1B_north_america.nc", "ostia_monthly.nc"])
def test_an_area_weighted_percentile(name):
    x = next(v for v in sample(name).data_vars.values() if v.ndim == 3)[:6]
    area = np.cos(np.radians(x.latitude.astype(float)))
    result = x.einfold.fold(xf.quantile(0.9, weights=area, method="inverted_cdf"), over=["latitude", "longitude"])
    weights = area.broadcast_like(x[0]).values.ravel()
    expected = [np.nanquantile(one.ravel(), 0.9, weights=weights, method="inverted_cdf") for one in x.values]
    np.testing.assert_array_equal(result, expected)
