"""Quantiles, beside xclim, NumPy, bottleneck and ndimage."""

import bottleneck
import numpy as np
import xarray as xr
from scipy import ndimage

import xeinfold as xf

from .everyday_windows import checked
from .harness import random, speedup


def daily(years, *cells, dtype="float32"):
    time = xr.date_range("1991", periods=365 * years, calendar="noleap", use_cftime=True)
    dims = ("time", "lat", "lon")[: 1 + len(cells)]
    return xr.DataArray(288 + 8 * random(len(time), *cells, dtype=dtype), {"time": time}, dims, attrs={"units": "K"})


def time_last(x):
    return x.transpose(..., "time").copy(data=np.moveaxis(x.values, 0, -1).copy())


def bench_day_of_year_percentile():
    from xclim.core.calendar import percentile_doy

    x, p90 = daily(30, 500), xf.quantile(0.9, method="median_unbiased")
    for days, target in (5, 8), (31, 15):
        near = xf.window(xf.offset("time.dayofyear", period=365), days // 2)
        yield speedup(
            f"90th percentile for each day of the year, window of {days}, against xclim",
            lambda near=near: x.einfold.fold(p90, over="time", where=near, onto={"dayofyear": range(1, 366)}),
            lambda days=days: percentile_doy(x, window=days, per=90),
            target,
            repeats=2,
        )


def against_numpy(job, x, q, over, target):
    ours, axes = xf.quantile(q), x.get_axis_num(over)
    job = f"{job}, against np.quantile"
    return checked(job, lambda: x.einfold.fold(ours, over=over), lambda: np.quantile(x.values, q, axes), target)


def bench_quantiles():
    x = daily(10, 45, 90)
    yield against_numpy("A quantile over time", x, 0.9, "time", 2)
    yield against_numpy("The same, in float64", x.astype("float64"), 0.9, "time", 2)
    yield against_numpy("The same, of int16", (x * 10).astype("int16"), 0.9, "time", 2)
    yield against_numpy("The same, with time last", time_last(x), 0.9, "time", 2)
    yield against_numpy("The same, of rain", (np.exp((x - 288) / 4) - 1).clip(0), 0.9, "time", 2)
    yield against_numpy("Nine deciles over time", x, np.arange(1, 10) / 10, "time", 2)
    yield against_numpy("The median of each map", x, 0.5, ["lat", "lon"], 2)
    yield against_numpy("The median of everything", x, 0.5, x.dims, 2)
    yield against_numpy("The median of 30 members", daily(1, 500, 1000)[:30], 0.5, "time", 2)
    yield checked(
        "A quantile by month, against xarray",
        lambda: x.einfold.fold(xf.quantile(0.9), over="time", by="time.month"),
        lambda: x.groupby("time.month").quantile(0.9, skipna=False),
        2,
    )


def moving_median(job, x, width, target):
    window, axis = xf.window(xf.steps("time"), before=width - 1, after=0), x.get_axis_num("time")
    return checked(
        f"{job}: moving median of {width}, against bottleneck",
        lambda: x.einfold.fold(xf.median(), over="time", where=window),
        lambda: bottleneck.move_median(x.values, width, min_count=1, axis=axis),
        target,
    )


def bench_moving_medians():
    x, one = daily(10, 45, 90), xr.DataArray(random(10**6), dims="time")
    yield moving_median("Cube", x, 31, 1)
    yield moving_median("Cube", x, 365, 1)
    yield moving_median("Cube, time last", time_last(x), 31, 1)
    yield moving_median("Cube, float64", x.astype("float64"), 31, 1)
    for width in 5, 31, 1001:
        yield moving_median("Series", one, width, 1)


def bench_median_filter():
    x, box = xr.DataArray(random(721, 1440), dims=("y", "x")), xf.window("y", 2) & xf.window("x", 2)
    yield speedup(
        "One map: median of 5×5 cells, against ndimage",
        lambda: x.einfold.fold(xf.median(), over=["y", "x"], where=box),
        lambda: ndimage.median_filter(x.values, 5),
        1,
    )
