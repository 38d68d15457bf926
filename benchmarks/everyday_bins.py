"""Histograms and other folds by `xf.bins`, beside NumPy and SciPy."""

import numpy as np
import xarray as xr
from scipy.spatial import cKDTree
from scipy.stats import binned_statistic

import xeinfold as xf

from .everyday_windows import checked
from .harness import random

CUBE = ("time", "lat", "lon")
EVEN = np.linspace(-6, 6, 51)


def cubes(times=3650):
    return xr.Dataset({name: (CUBE, random(times, 45, 90, seed=seed)) for seed, name in enumerate("ab")})


def binned(ds, aggregate, edges, names="a", over=CUBE):
    by = [xf.bins(name, edges, right=False) for name in names]
    return lambda: ds.einfold.fold(aggregate, over=over, by=by).compute(scheduler="synchronous")


def bench_histogram_of_two_cubes():
    ds = cubes()

    def peer():
        return np.histogram2d(ds.a.values.ravel(), ds.b.values.ravel(), [EVEN, EVEN])[0]

    for held, data in ("", ds), (" on dask", ds.chunk(time=365)):
        job = f"A 50×50 histogram of two cubes{held}, against `np.histogram2d`"
        yield checked(job, binned(data, xf.count("a"), EVEN, "ab"), peer, 5)


def bench_histograms():
    ds = cubes()
    a, b = ds.a.values, ds.b.values
    for title, edges in (
        ("50 even", EVEN),
        ("50 uneven", EVEN**3 / 36),
        ("10,000 even", np.linspace(-6, 6, 10_001)),
        ("10,000 uneven", np.linspace(-6, 6, 10_001) ** 3 / 36),
    ):
        job = f"A histogram of a cube in {title} bins, against `np.histogram`"
        yield checked(job, binned(ds, xf.count("a"), edges), lambda edges=edges: np.histogram(a, edges)[0], 1)
    job, wide = "A weighted histogram of a cube, against `np.histogram`", b.astype("float64")
    yield checked(job, binned(ds, xf.sum("b"), EVEN), lambda: np.histogram(a, EVEN, weights=wide)[0], 1)


def bench_histograms_apart():
    ds = cubes()
    for title, over, rows in (
        ("latitude", ["time", "lon"], ds.a.values.transpose(1, 0, 2)),
        ("grid cell", ["time"], ds.a.values.reshape(3650, -1).T),
    ):
        ours = binned(ds, xf.count("a"), EVEN, over=over)
        yield checked(
            f"A histogram for each {title}, against a loop of `np.histogram`",
            lambda ours=ours: ours().transpose(..., "a_bins").values.reshape(-1, 50),
            lambda rows=rows: [np.histogram(row, EVEN)[0] for row in rows],
            1,
        )


def bench_moments_by_bin():
    ds = cubes(1000)
    for name in "mean", "std":

        def peer(name=name):
            return binned_statistic(ds.a.values.ravel(), ds.b.values.ravel(), name, EVEN).statistic

        job = f"The `{name}` of one cube by bins of another, against `binned_statistic`"
        yield checked(job, binned(ds, getattr(xf, name)("b"), EVEN), peer, 5)


def bench_semivariogram():
    x, y, z = np.random.default_rng(0).random((3, 30_000))
    points, edges = xr.Dataset({"z": ("n", z)}, {"x": ("n", x), "y": ("n", y)}), np.linspace(0, 0.05, 11)
    halves = (xf.source("z") - xf.target("z")) ** 2 / 2

    def ours():
        by = xf.bins(xf.distance("x", "y"), edges, name="lag")
        totals = points.einfold.fold({"sum": xf.sum(halves), "pairs": xf.count(halves)}, over="n", by=by).sum("n")
        return totals["sum"] / totals.pairs

    def peer():
        i, j = cKDTree(np.c_[x, y]).query_pairs(edges[-1], output_type="ndarray").T
        return binned_statistic(np.hypot(x[i] - x[j], y[i] - y[j]), (z[i] - z[j]) ** 2 / 2, "mean", edges).statistic

    yield checked("A semivariogram of 30,000 points, against `cKDTree` and `binned_statistic`", ours, peer, 1)
