"""Outliers, clusters, fill values and records end to end, each beside as many labels that are evenly scattered."""

import numpy as np
import xarray as xr

import xeinfold as xf

from .harness import Row, best_times, random, seconds

SIZE = 100_000


def stations(points):
    """`points` are in steps of their mean spacing, which on the sphere is about 6 m."""
    x, y = points.T
    labels = {"x": x, "y": y, "lat": 50 - x / 18_000, "lon": 10 - y / 12_000}
    return xr.DataArray(random(SIZE), dims="p", coords={name: ("p", v) for name, v in labels.items()}, name="v")


def replaced(points, where, value):
    points = points.copy()
    points[where] = value
    return points


def beside_twin(job, run, unlucky, lucky):
    unlucky, lucky = stations(unlucky), stations(lucky)
    ours, twin = best_times(lambda: run(unlucky), lambda: run(lucky), repeats=3)
    return Row(job, f"{ours / twin:.2f}× the time ({seconds(ours)} against {seconds(twin)})", "≤ 2×", ours <= 2 * twin)


def smoother(separation, width):
    return lambda x: x.einfold.smooth(xf.gaussian(separation, width))


def fold(aggregate, **options):
    return lambda x: x.einfold.fold(aggregate, over="p", **options)


def bench_labels():
    rng, planar = np.random.default_rng(0), xf.distance("x", "y")
    line, plane = rng.random((SIZE, 2)) * SIZE, rng.random((SIZE, 2)) * SIZE**0.5
    far, on_the_sphere = replaced(plane, 7, 10**6), smoother(xf.great_circle(), 0.006)
    records = np.sort(line.reshape(200, -1, 2), axis=1).reshape(-1, 2)
    clusters = plane / 4 + np.resize(300 * 1.6 ** np.arange(16), SIZE)[:, None]

    def on_dask(x):
        return on_the_sphere(x.copy(data=x.chunk(p=SIZE // 8).data)).compute(scheduler="synchronous")

    yield beside_twin("Smoothing 10⁵ points within 2 km, and one far away", on_the_sphere, far, plane)
    yield beside_twin("The same in 8 dask chunks", on_dask, far, plane)
    yield beside_twin("Smoothing 200 sorted records, end to end", smoother("x", 1), records, line)
    yield beside_twin("A wide window on those", fold(xf.mean(), where=xf.window("x", 5000)), records, line)
    missing, filled = replaced(line, 7, np.nan), replaced(plane, slice(None, None, 5), -9999)
    yield beside_twin("A wide window with a missing label", fold(xf.mean(), where=xf.window("x", 5000)), missing, line)
    yield beside_twin("Smoothing points, a fifth of them at a fill value", smoother(planar, 1), filled, plane)
    yield beside_twin("Local medians in clusters", fold(xf.median(), where=xf.window(planar, 3)), clusters, plane)
    yield beside_twin(
        "Radial bins with an outlier", fold(xf.mean(), by=xf.bins(planar, range(4), name="r")), far, plane
    )
