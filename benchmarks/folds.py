"""Reductions, regression, semirings, ragged rows and running folds."""

import functools
import itertools

import numpy as np
import xarray as xr

import xeinfold as xf

from .harness import WIDE, Row, best_times, peak_bytes, random, seconds, speedup

S = xf.source


def global_field():
    lat = np.linspace(-90, 90, 721)
    x = xr.DataArray(random(48, 721, 1440) + 280, dims=("time", "lat", "lon"), coords={"lat": lat}, name="x")
    return x, np.cos(np.radians(x.lat)).astype("float32")


def bench_weighted_mean():
    x, w = global_field()
    ours = functools.partial(x.einfold.fold, xf.mean(weights=w), over=["lat", "lon"])
    job = "Weighted mean of 48×721×1440 float32, against `xarray.weighted`"
    yield speedup(job, ours, lambda: x.weighted(w).mean(["lat", "lon"]), 3 if WIDE else 2)
    peak = peak_bytes(ours)
    yield Row("Its memory (the input is 199 MB)", f"{peak / 1e6:.2f} MB", "no large temporary", peak < x.nbytes / 20)


def bench_regions():
    from flox.xarray import xarray_reduce

    x, w = global_field()
    region = (np.arange(721)[:, None] * 4 // 721) * 5 + np.arange(1440) * 5 // 1440
    region = xr.DataArray(region, dims=("lat", "lon"), name="region")

    def with_flox():
        sums = (xarray_reduce(y, region, func="nansum") for y in (x * w, x.notnull() * w))
        return next(sums) / next(sums)

    ours = functools.partial(x.einfold.fold, xf.mean(weights=w), over=["lat", "lon"], by=region)
    np.testing.assert_allclose(ours(), with_flox(), rtol=1e-3)
    yield speedup("The same by 20 regions, against flox", ours, with_flox, 2)


def bench_regression():
    from pykeops.numpy import LazyTensor

    points, y = random(20000, 3), random(20000, seed=1)
    ds = xr.Dataset({"v": ("p", y)}, coords={name: ("p", points[:, n].copy()) for n, name in enumerate("xyz")})
    ones = np.stack([y, np.ones_like(y)], axis=1)

    def with_keops():
        squares = ((LazyTensor(points[:, None]) - LazyTensor(points[None])) ** 2).sum(-1)
        sums = ((squares * np.float32(-2.0)).exp() * LazyTensor(ones[None])).sum(1, backend="CPU")
        return sums[:, 0] / sums[:, 1]

    ours = functools.partial(ds.v.einfold.smooth, xf.gaussian(xf.distance("x", "y", "z"), 0.5, truncate=None))
    np.testing.assert_allclose(ours(), with_keops(), atol=1e-4)
    yield speedup("Gaussian regression, 20,000² points in 3-D, against KeOps", ours, with_keops, 8)


def bench_semirings():
    for dtype in "float32", "float64":
        a, b = random(2, 2048, 2048, dtype=dtype)
        ds = xr.Dataset({"a": (("i", "j"), a), "b": (("j", "k"), b)})
        blas, product, tropical = best_times(
            functools.partial(np.matmul, a, b),
            functools.partial(ds.einfold.fold, xf.sum(S("a") * S("b")), over="j"),
            functools.partial(ds.einfold.fold, xf.min(S("a") + S("b")), over="j"),
        )
        share, third = blas / product, product / tropical
        yield Row(
            f"Sum-product of 2,048² {dtype}, share of BLAS", f"{share:.0%} ({seconds(product)})", "≥ 85%", share >= 0.85
        )
        yield Row("Min-plus, share of that rate", f"{third:.0%} ({seconds(tropical)})", "≥ 33%", third >= 1 / 3)


def ragged(count, longest):
    ds = xr.Dataset({"x": (("row", "t"), random(count, longest))})

    def fold(length):
        rows = ds.assign(length=("row", np.full(count, length)))
        return lambda: rows.einfold.fold(xf.mean("x"), over="t", where=S("t") < S("length"))

    short, full = best_times(fold(longest // 10), fold(longest))
    measured = f"{short / full:.0%} ({seconds(short)} against {seconds(full)})"
    yield Row(
        f"{count:,} ragged rows of {longest:,} that are 10% live, share of full rows' time",
        measured,
        "≤ 20%",
        short <= full / 5,
    )


def bench_ragged():
    yield from ragged(2000, 100_000)
    yield from ragged(20_000, 10_000)


def bench_running():
    x = xr.DataArray(random(10**7, dtype="float64"), dims="t")
    for aggregate in xf.sum(), xf.mean(), xf.max():
        runs = (functools.partial(y.einfold.fold, aggregate, over="t", where=xf.causal("t")) for y in (x[: 10**6], x))
        short, long = best_times(*runs, repeats=3)
        measured = f"{long / short:.1f}× ({seconds(long)})"
        yield Row(
            f"Running {aggregate!r} of 10⁷ values, time over that of 10⁶", measured, "near 10×", long / short < 15
        )


def bench_small():
    x = xr.DataArray(random(1000), dims="t")
    widths = itertools.count(3.001, 0.001)
    runs = {
        "mean": lambda: x.einfold.fold(xf.mean(), over="t"),
        "moving mean": lambda: x.einfold.smooth(xf.window("t", 3)),
        "Gaussian smoother": lambda: x.einfold.smooth(xf.gaussian("t", 3)),
        "Gaussian smoother with ever new widths": lambda: x.einfold.smooth(xf.gaussian("t", next(widths))),
    }
    for name, taken in zip(runs, best_times(*runs.values(), repeats=50), strict=True):
        yield Row(f"A {name} of 1,000 values, once compiled", seconds(taken), "< 2 ms", taken < 0.002)
