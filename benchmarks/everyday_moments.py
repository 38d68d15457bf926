"""Correlation, trends and weighted sums."""

import numpy as np
import xarray as xr

import xeinfold as xf

from .harness import Row, best_times, random, seconds, speedup

S = xf.source
DIMS = ("time", "lat", "lon")


def kelvin(dtype="float32"):
    variables = {name: (DIMS, 280 + random(3650, 45, 90, seed=n, dtype=dtype)) for n, name in enumerate("ab")}
    variables["index"] = ("time", random(3650, seed=2, dtype=dtype))
    variables["w"] = ("time", np.exp(random(3650, seed=3, dtype=dtype)))
    return xr.Dataset(variables, {"time": np.arange(3650)})


def beside_corr(job, ds, other, weights=None, target=5):
    return speedup(
        job,
        lambda: ds.einfold.fold(xf.corr("a", other, weights=weights), over="time"),
        lambda: xr.corr(ds.a, ds[other], "time", weights=weights and ds[weights]),
        target,
        repeats=2,
    )


def bench_correlation_maps():
    ds = kelvin()
    yield beside_corr("A correlation map of 3650×45×90 with a series", ds, "index")
    yield beside_corr("The same with another cube", ds, "b")
    yield beside_corr("Two cubes with gaps", ds.assign(a=ds.a.where(ds.b < 281)), "b")
    yield beside_corr("Two cubes, weighted", ds, "b", "w")
    last = ds.transpose(..., "time").map(lambda x: x.copy(data=np.ascontiguousarray(x)))
    yield beside_corr("Two cubes with time last", last, "b")
    yield beside_corr("Two cubes of float64", kelvin("float64"), "b", target=3)


def bench_kin_of_correlation():
    ds = kelvin()
    yield speedup(
        "A trend map, against `polyfit`",
        lambda: ds.einfold.fold(xf.slope("a", "time"), over="time"),
        lambda: ds.a.polyfit("time", 1),
        1,
        repeats=2,
    )
    yield speedup(
        "A weighted sum over time",
        lambda: ds.einfold.fold(xf.sum("a", weights="w"), over="time"),
        lambda: ds.a.weighted(ds.w).sum("time"),
        1,
    )
    part = ds.isel(lat=slice(5))
    part = part.assign(lagged=xr.concat([part["index"].shift(time=lag) for lag in range(12)], "lag"))
    yield beside_corr("Correlation maps at 12 lags, 3650×5×90", part, "lagged", target=3)
    series = random(3650, 60)
    matrix = xr.Dataset({"a": (("time", "i"), series), "b": (("time", "j"), series)})
    yield beside_corr("The correlation matrix of 60 series", matrix, "b", target=3)


def bench_running_correlation():
    ds = kelvin().isel(lat=slice(10))

    def running(width):
        return lambda: ds.einfold.fold(xf.corr("a", "b"), over="time", where=xf.window("time", width))

    narrow, wide = best_times(running(5), running(500))
    measured = f"{wide / narrow:.2f}× ({seconds(wide)} against {seconds(narrow)})"
    yield Row("A running correlation of 1,001 steps, in the time of 11", measured, "≤ 1.5×", wide <= 1.5 * narrow)
    a, b = (ds[name].stack(cell=DIMS[1:]).drop_vars(["cell", *DIMS[1:]]).to_pandas() for name in "ab")
    yield speedup("The same, against pandas", running(500), lambda: a.rolling(1001, 1, True).corr(b), 5, repeats=2)


def bench_local_moments():
    x = kelvin().a.isel(lat=slice(5))
    offsets = xr.DataArray(np.arange(-15.0, 16), dims="offset")
    bell = np.exp(-0.5 * (offsets / 3.75) ** 2)
    yield speedup(
        "A variance under a Gaussian of 31 steps, 3650×5×90, against `rolling.construct`",
        lambda: x.einfold.fold(xf.var(weights=xf.gaussian("time", 3.75)), over="time"),
        lambda: x.rolling(time=31, center=True).construct("offset").weighted(bell).var("offset"),
        3,
        repeats=2,
    )
