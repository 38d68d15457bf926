"""Resampling, climatologies and bands, beside flox."""

import numpy as np
import xarray as xr
from xarray.groupers import BinGrouper, SeasonGrouper, TimeResampler, UniqueGrouper

import xeinfold as xf

from .harness import random, speedup


def record(steps=3650, lats=45, lons=90, freq="D", calendar="standard"):
    time = xr.date_range("2000", periods=steps, freq=freq, calendar=calendar)
    coords = {"time": time, "lat": np.linspace(-88, 88, lats), "lon": np.arange(lons)}
    return xr.DataArray(random(steps, lats, lons), coords, name="x")


def against_flox(job, x, by, target=1, name="mean", over="time", **options):
    def ours():
        return x.einfold.fold(getattr(xf, name)(), over=over, by=by, **options).compute(scheduler="synchronous")

    def peer():
        with xr.set_options(use_flox=True):
            return getattr(x.groupby(by), name)(over, **options).compute(scheduler="synchronous")

    xr.testing.assert_allclose(ours(), peer(), atol=1e-3, check_dim_order=False)
    return speedup(f"{job}, against flox", ours, peer, target)


def every(freq):
    return {"time": TimeResampler(freq)}


def bench_resampling():
    x = record()
    yield against_flox("Monthly means", x, every("MS"), 3)
    yield against_flox("Monthly maxima", x, every("MS"), name="max")
    yield against_flox("Monthly standard deviations", x, every("MS"), name="std")
    yield against_flox("Monthly sums with a least count", x, every("MS"), name="sum", min_count=20)
    yield against_flox("Annual means", x, every("YS"))
    last = x.transpose(..., "time")
    last = last.copy(data=np.ascontiguousarray(last))
    yield against_flox("Monthly means, with time last", last, every("MS"))
    yield against_flox("Annual means, with time last", last, every("YS"))
    yield against_flox("Monthly means of a Dataset", xr.Dataset({"a": x, "b": -x}), every("MS"))
    yield against_flox("Monthly means, chunked by time", x.chunk(time=365), every("MS"))
    yield against_flox("Monthly means in a no-leap calendar", record(calendar="noleap"), every("MS"))
    yield against_flox("3,650 daily means of hourly maps", record(87600, 10, 16, "h"), every("D"))
    yield against_flox("Daily means of one series of minutes", record(2_000_000, 1, 1, "min"), every("D"))


def bench_pooled_groups():
    x = record()
    yield against_flox("Means for each day of the year", x, {"time.dayofyear": UniqueGrouper()})
    yield against_flox("Means for each season", x, {"time": SeasonGrouper(["DJF", "MAM", "JJA", "SON"])})
    yield against_flox("Means of latitude bands", x, {"lat": BinGrouper(np.arange(-90, 91, 30))}, over=["lat", "lon"])
