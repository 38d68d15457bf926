"""Moving, running and decaying statistics, beside the tools that are made for each."""

import functools

import bottleneck
import numbagg
import numpy as np
import pandas as pd
import xarray as xr
from scipy import ndimage, signal

import xeinfold as xf

from .harness import Row, peak_bytes, random, speedup

S, T = xf.source, xf.target


def series(size=2_000_000):
    x = random(size, dtype="float64")
    x[::1000] = np.nan
    return xr.DataArray(x, dims="t", name="x")


def cube():
    x = random(3650, 45, 90) + 280
    x[::97, 3] = np.nan
    return xr.DataArray(x, dims=("t", "lat", "lon"), coords={"t": pd.date_range("2000", periods=3650)}, name="x")


def moving(x, aggregate, width):
    return lambda: x.einfold.fold(aggregate, over="t", where=xf.window(xf.steps("t"), before=width - 1))


def decaying(x, scale):
    return lambda: x.einfold.smooth(xf.exponential(xf.steps("t"), scale, truncate=None), where=xf.causal("t"))


def checked(job, ours, peer, target, tolerance=1e-4):
    np.testing.assert_allclose(np.nan_to_num(ours()), np.nan_to_num(peer()), rtol=tolerance, atol=tolerance)
    return speedup(job, ours, peer, target)


def against_bottleneck(title, x, name, width, target, **options):
    def peer():
        return getattr(bottleneck, f"move_{name}")(x.values, width, min_count=1, axis=x.get_axis_num("t"))

    job = f"{title}: moving `{name}` of {width:,}, against bottleneck"
    return checked(job, moving(x, getattr(xf, name)(), width), peer, target, **options)


def against_numbagg(title, x, target):
    def peer():
        mean = numbagg.move_exp_nanmean(x.values, alpha=1 - np.exp(-1 / 20), axis=0)
        return mean

    present = x.notnull().values
    np.testing.assert_allclose(decaying(x, 20)().values[present], peer()[present], rtol=1e-4, atol=1e-4)
    return speedup(f"{title}: exponential mean, against numbagg", decaying(x, 20), peer, target)


def bench_series_windows():
    x = series()
    for name, width in ("mean", 31), ("mean", 1000), ("std", 31), ("max", 1000):
        yield against_bottleneck("Series", x, name, width, 0.5)
    yield checked(
        "Series: running sum, against xarray",
        lambda: x.einfold.fold(xf.sum(), over="t", where=xf.causal("t")),
        lambda: x.cumsum("t"),
        0.5,
    )
    yield against_numbagg("Series", x, 0.5)


def bench_series_kin():
    x = series()
    yield checked(
        "Series: running sum from the end, against xarray",
        lambda: x.einfold.fold(xf.sum(), over="t", where=S("t") >= T("t")),
        lambda: x[::-1].cumsum("t")[::-1],
        0.5,
    )

    def both_ways(values):
        one_way = functools.partial(signal.lfilter, [1], [1, -np.exp(-1 / 20)])
        return one_way(values) + one_way(values[::-1])[::-1] - values

    def two_sided_mean():
        valid = np.isfinite(x.values)
        return both_ways(np.where(valid, x.values, 0)) / both_ways(valid.astype("float64"))

    yield checked(
        "Series: two-sided exponential mean, against SciPy's `lfilter` both ways",
        lambda: x.einfold.smooth(xf.exponential(xf.steps("t"), 20, truncate=None), fill_missing=True),
        two_sided_mean,
        0.5,
    )


def bench_few_columns():
    for count in 2, 3, 4, 7:
        x = xr.DataArray(series().values[: 2_000_000 // count * count].reshape(-1, count), dims=("t", "c"), name="x")
        yield against_bottleneck(f"{count} columns", x, "mean", 31, 0.5)
        yield against_numbagg(f"{count} columns", x, 0.5)
    last = xr.DataArray(series().values.reshape(5, -1), dims=("c", "t"), name="x")
    yield against_bottleneck("5 columns with time last", last, "mean", 31, 0.5)


def bench_series_integers():
    x = (series().fillna(0) * 1000).astype("int64")
    yield against_bottleneck("Series of integers", x, "sum", 31, 0.5)
    yield checked(
        "Series of integers: running sum, against xarray",
        lambda: x.einfold.fold(xf.sum(), over="t", where=xf.causal("t")),
        lambda: x.cumsum("t"),
        0.5,
    )


def bench_series_hole():
    x = series()

    def without_centre():
        valid = np.isfinite(x.values)
        sums = (np.where(valid, x.values, 0), valid.astype("float64"))
        return np.divide(*(ndimage.uniform_filter1d(a, 31, mode="constant") * 31 - a for a in sums))

    yield checked(
        "Series: mean of 15 neighbours on each side, against ndimage",
        lambda: x.einfold.fold(xf.mean(), over="t", where=xf.window(xf.steps("t"), 15) & (S("t") != T("t"))),
        without_centre,
        0.5,
    )


def bench_series_memory():
    """An array of positions would be as large as the output."""
    x = series()
    jobs = {
        "moving mean of 1,000": moving(x, xf.mean(), 1000),
        "running sum from the end": lambda: x.einfold.fold(xf.sum(), over="t", where=S("t") >= T("t")),
        "exponential mean": decaying(x, 20),
        "Gaussian, σ = 50": lambda: x.einfold.smooth(xf.gaussian("t", 50)),
    }
    for job, run in jobs.items():
        extra = peak_bytes(run) - x.nbytes
        yield Row(f"Series: {job}, memory beyond the output's 16 MB", f"{extra / 1e6:.2f} MB", "≤ 2 MB", extra <= 2e6)


def bench_series_labels():
    x = series()
    hourly = x.assign_coords(t=pd.date_range("1800", periods=x.size, freq="h"))
    seconds = np.cumsum(np.random.default_rng(0).integers(1, 120, x.size))
    uneven = x.assign_coords(t=np.datetime64("2000", "ns") + seconds.astype("m8[s]"))
    for title, y, width in ("hourly dates", hourly, "30D"), ("irregular dates", uneven, "1D"):
        peer = y.to_series().rolling(width, closed="both")
        yield checked(
            f"Series on {title}: moving mean of {width}, against pandas",
            lambda y=y, width=width: y.einfold.fold(xf.mean(), over="t", where=xf.window("t", before=width)),
            peer.mean,
            0.5,
        )
    kernel, peer = xf.exponential("t", "1h", truncate=None), uneven.to_series()
    yield checked(
        "Series on irregular dates: exponential mean, against pandas",
        lambda: uneven.einfold.smooth(kernel, where=xf.causal("t"), fill_missing=True),
        lambda: peer.ewm(halflife=pd.Timedelta("1h") * np.log(2), times=peer.index).mean(),
        0.5,
    )


def bench_cube_windows():
    x = cube()
    yield against_bottleneck("Cube", x, "mean", 365, 2)
    yield against_bottleneck("Cube", x, "max", 31, 2)
    yield against_numbagg("Cube", x, 2)
    yield against_bottleneck("Cube", x, "std", 31, 1.5, tolerance=0.5)  # The peer's float32 sums drift.
    last = x.transpose(..., "t").copy(data=np.ascontiguousarray(x.transpose(..., "t")))
    yield against_bottleneck("Cube with time last", last, "mean", 365, 0.5)


def bench_boxes():
    maps = xr.DataArray(random(8, 721, 1440), dims=("time", "y", "x"), name="v")
    box = xf.window("y", 25) & xf.window("x", 25)

    def box_mean():
        valid = np.isfinite(maps.values)
        sums = (np.where(valid, maps.values, 0), valid.astype("float32"))
        return np.divide(*(ndimage.uniform_filter(a, (1, 51, 51), mode="constant") for a in sums))

    yield checked("Eight maps: 51×51 box mean, against ndimage", lambda: maps.einfold.smooth(box), box_mean, 1.5)
    yield checked(
        "Eight maps: 51×51 box max, against ndimage",
        lambda: maps.einfold.fold(xf.max(), over=["y", "x"], where=box),
        lambda: ndimage.maximum_filter(maps.values, (1, 51, 51), mode="nearest"),
        0.5,
    )
