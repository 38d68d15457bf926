"""Scores of forecasts, against their definitions in NumPy and SciPy."""

import numpy as np
import pytest
import xarray as xr
from scipy import ndimage, stats
from support import S, assert_close, check, random, sample

import xeinfold as xf


def ensemble(calendar):
    forecast = random(3, 20, 6, gaps=0.3)
    forecast[:, :, 0] = random(3, 20, seed=2)
    forecast[0, 0] = np.nan
    variables = {
        "forecast": (("lead", "time", "member"), forecast),
        "observed": (("lead", "time"), random(3, 20, seed=1, gaps=0.1)),
    }
    return xr.Dataset(variables, {"time": xr.date_range("2000-02-20", periods=20, calendar=calendar)})


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
def test_rmse_of_the_ensemble_mean_by_lead(calendar):
    def rmse(ds):
        return np.sqrt(ds.einfold.fold(xf.mean((S("forecast").mean("member") - S("observed")) ** 2), over="time"))

    ds = ensemble(calendar)
    expected = np.sqrt(((ds.forecast.mean("member") - ds.observed) ** 2).mean("time"))
    assert_close(check(rmse, ds, {"time": 7}), expected)


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
def test_crps_with_missing_members_by_lead(calendar):
    def crps(ds):
        spread = abs(S("forecast") - S(ds.forecast.rename(member="other")))
        error = ds.einfold.fold(xf.mean(abs(S("forecast") - S("observed"))), over="member")
        score = error - ds.einfold.fold(xf.mean(spread), over=["member", "other"]) / 2
        return score.einfold.fold(xf.mean(), over="time")

    def squared_gap_of_distributions(members, observed):
        members = members[~np.isnan(members)]
        return stats.energy_distance(members, [observed]) ** 2 / 2 if len(members) and observed == observed else np.nan

    ds = ensemble(calendar)
    each = xr.apply_ufunc(
        squared_gap_of_distributions, ds.forecast, ds.observed, input_core_dims=[["member"], []], vectorize=True
    )
    assert_close(check(crps, ds, {"time": 7, "member": 4}), each.mean("time"))


def test_the_fractions_skill_score_of_real_fields():
    tas = sample("A1B_north_america.nc").air_temperature.reset_coords(drop=True)
    events = xr.Dataset({"f": tas[0].drop_vars("time") > 290, "o": tas[-1].drop_vars("time") > 290})
    box = xf.window(xf.steps("latitude"), 2) & xf.window(xf.steps("longitude"), 2)

    def fss(ds):
        sums = {"error": xf.sum((S("f") - S("o")) ** 2), "worst": xf.sum(S("f") ** 2 + S("o") ** 2)}
        totals = ds.einfold.smooth(box).einfold.fold(sums, over=["latitude", "longitude"])
        return 1 - totals.error / totals.worst

    inside = ndimage.uniform_filter(np.ones(events.f.shape), 5, mode="constant")
    f, o = (ndimage.uniform_filter(events[name].values * 1.0, 5, mode="constant") / inside for name in "fo")
    assert_close(check(fss, events, 20), 1 - ((f - o) ** 2).sum() / (f**2 + o**2).sum())
