"""Nearest neighbours with no radius given, beside SciPy's k-d tree, which is built and queried each time."""

import numpy as np
import xarray as xr
from scipy.spatial import cKDTree

import xeinfold as xf

from .harness import speedup

S, T = xf.source, xf.target
XYZ = xf.distance("x", "y", "z")


def cloud(points):
    coords = {name: ("p", column.copy()) for name, column in zip("xyz", points.T, strict=False)}
    return xr.Dataset(coords={"p": np.arange(len(points)), **coords})


def unit_vectors(lat, lon):
    lat, lon = (np.radians(x).ravel() for x in np.broadcast_arrays(lat, lon))
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=1)


def among_themselves(job, points, k, target, key=XYZ, others_only=False):
    ds, where = cloud(points).assign(f=(("p", "d"), points)), S("p") != T("p") if others_only else None
    return speedup(
        job,
        lambda: ds.einfold.fold(xf.min_by("p", key, k=k), over="p", where=where),
        lambda: cKDTree(points).query(points, k + others_only),
        target,
    )


def on_the_sphere(rng):
    lat, lon = np.degrees(np.arcsin(rng.uniform(-1, 1, 20_000))), rng.uniform(0, 360, 20_000)
    stations = xr.DataArray(rng.random(20_000), dims="p", coords={"lat": ("p", lat), "lon": ("p", lon)}, name="v")
    grid = xr.Dataset(coords={"lat": np.linspace(-90, 90, 361), "lon": np.arange(720) / 2})
    cells = grid.lat.values[:, None], grid.lon.values
    nearest = xf.min_by("v", xf.great_circle())
    yield speedup(
        "The nearest of 20,000 stations, onto a 0.5° grid",
        lambda: stations.einfold.fold(nearest, over="p", onto=grid),
        lambda: stations.values[cKDTree(unit_vectors(lat, lon)).query(unit_vectors(*cells))[1]],
        0.5,
    )
    sea = np.sin(np.radians(3 * cells[0])) * np.cos(np.radians(2 * cells[1])) < 0.3
    maps = np.where(sea, rng.random((100, *sea.shape), "float32"), np.nan)
    cube = xr.DataArray(maps, dims=("time", "lat", "lon"), coords=grid.coords, name="v")

    def nearest_sea():
        found = cKDTree(unit_vectors(*cells)[sea.ravel()]).query(unit_vectors(lat, lon))[1]
        return maps.reshape(100, -1).take(np.flatnonzero(sea)[found], axis=1)

    yield speedup(
        "The nearest sea cell of 100 such maps, at those stations",
        lambda: cube.einfold.fold(nearest, over=["lat", "lon"], onto=stations),
        nearest_sea,
        0.5,
    )


def bench_neighbours():
    rng = np.random.default_rng(0)
    points = rng.random((10**5, 3))
    yield among_themselves("8 neighbours of 10⁵ points in 3-D", points, 8, 1)
    yield among_themselves("The nearest other point", points, 1, 0.5, others_only=True)
    yield among_themselves("64 neighbours", points, 64, 0.5)
    lazy = cloud(points).assign(v=("p", rng.random(10**5))).v.chunk(p=2000)
    yield speedup(
        "The values at 8 neighbours, from 50 dask chunks",
        lambda: lazy.einfold.fold(xf.min_by("v", XYZ, k=8), over="p").compute(scheduler="synchronous"),
        lambda: lazy.compute(scheduler="synchronous").values[cKDTree(points).query(points, 8)[1]],
        0.5,
    )
    clusters = (
        rng.standard_normal((10**5, 3)) * 10.0 ** rng.integers(-6, 0, (10**5, 1)) + points[rng.integers(50, size=10**5)]
    )
    yield among_themselves("8 neighbours, in clusters of many sizes", clusters, 8, 0.5)
    squares = ((S("f") - T("f")) ** 2).sum("d")
    yield among_themselves("8 neighbours of 30,000, by 6 features", rng.random((30_000, 6)), 8, 0.5, squares)
    yield from on_the_sphere(rng)
    yield among_themselves("8 neighbours of 10⁶ points in 3-D", rng.random((10**6, 3)), 8, 1)
