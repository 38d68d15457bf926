"""Kernel smoothers, in float32 with a quarter of the cells NaN, planning included."""

import functools
import os

import numpy as np
import xarray as xr
from scipy import ndimage, sparse, spatial

import xeinfold as xf

from .harness import Row, best_times, peak_bytes, random, seconds, speedup

RADIUS = 6371.0088


def field(dims, *shape, **coords):
    values = random(*shape)
    values[np.random.default_rng(1).random(shape) < 0.25] = np.nan
    return xr.DataArray(values, dims=dims, coords=coords)


def globe(steps, rows):
    lat, lon = np.linspace(-90, 90, 2 * rows + 1)[1::2], np.arange(2 * rows) * 180 / rows
    return field(("time", "lat", "lon"), steps, rows, 2 * rows, lat=lat, lon=lon)


def daily():
    return field(("time", "lat", "lon"), 3650, 45, 90, time=xr.date_range("2000", periods=3650))


def normalized(apply, values):
    valid = ~np.isnan(values)
    with np.errstate(invalid="ignore", divide="ignore"):
        return apply(np.where(valid, values, np.float32(0))) / apply(valid.astype("float32"))


def compare(job, x, ours, peer, target, **options):
    result, expected = ours().values, {}
    row = speedup(job, ours, lambda: expected.update(last=peer()), target, **options)
    present = np.isfinite(result)
    np.testing.assert_allclose(result[present], expected["last"].reshape(result.shape)[present], atol=5e-3)
    yield row
    yield memory(x, ours, result)


def memory(x, ours, result):
    held = x.nbytes + sum(coord.nbytes for coord in x.coords.values()) + result.nbytes
    peak, limit = (peak_bytes(ours) + held - result.nbytes) / 1e6, 2 * held / 1e6 + 32
    return Row("Its peak memory, with the input", f"{peak:.0f} MB", f"≤ {limit:.0f} MB", peak <= limit)


def with_ndimage(x, sigma):
    return lambda: normalized(lambda y: ndimage.gaussian_filter(y, sigma, mode="constant"), x.values)


def bench_time():
    x = daily()
    ours = functools.partial(x.einfold.smooth, xf.gaussian("time", "10D"))
    yield from compare("3650×45×90, σ = 10 steps, against `ndimage`", x, ours, with_ndimage(x, (10, 0, 0)), 4)


def bench_separable():
    x = globe(128, 180)
    ours = functools.partial(x.einfold.smooth, xf.gaussian("lat", 4) * xf.gaussian("lon", 4))
    yield from compare("128×180×360, lat × lon, σ = 4 cells, against `ndimage`", x, ours, with_ndimage(x, (0, 4, 4)), 3)


def unit_vectors(lat, lon):
    lat, lon = (np.radians(labels.values.ravel().astype(float)) for labels in xr.broadcast(lat, lon))
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=1)


def weight_matrix(targets, sources, sigma):
    pairs = targets.sparse_distance_matrix(sources, 2 * np.sin(2 * sigma / RADIUS), output_type="ndarray")
    weights = np.exp(-0.5 * (np.arcsin(pairs["v"].astype("float32") / 2) * np.float32(2 * RADIUS / sigma)) ** 2)
    return sparse.coo_array((weights, (pairs["i"], pairs["j"])), shape=(targets.n, sources.n))


def with_tree(values, sources, targets, sigma):
    """In batches of targets, or the matrix of a fine grid would not fit in memory."""

    def run():
        tree, points = spatial.cKDTree(unit_vectors(*sources)), unit_vectors(*targets)
        batches = (spatial.cKDTree(points[start : start + 2**14]) for start in range(0, len(points), 2**14))
        return np.concatenate([normalized(weight_matrix(b, tree, sigma).__matmul__, values.ravel()) for b in batches])

    return run


def bench_sphere():
    x = globe(128, 180)
    tree = spatial.cKDTree(unit_vectors(x.lat, x.lon))
    matrix, columns = weight_matrix(tree, tree, 150).tocsr(), x.values.reshape(128, -1).T.copy()
    ours = functools.partial(x.einfold.smooth, xf.gaussian(xf.great_circle(), 150))
    job = "128×180×360, great circle, σ = 150 km, against applying a ready CSR matrix"
    yield from compare(job, x, ours, lambda: normalized(matrix.__matmul__, columns).T, 2)


def bench_fine_map():
    x = field(("lat", "lon"), 721, 1440, lat=np.linspace(-90, 90, 721), lon=np.arange(1440) / 4)
    ours = functools.partial(x.einfold.smooth, xf.gaussian(xf.great_circle(), 50))
    peer = with_tree(x.values, (x.lat, x.lon), (x.lat, x.lon), 50)
    yield from compare("One 721×1440 map, σ = 50 km, against `cKDTree`", x, ours, peer, 5, repeats=2)


def bench_nemo():
    import iris_sample_data

    path = os.path.join(iris_sample_data.path, "NEMO", "nemo_1m_20150101-20150201_grid-T.nc")
    grid = xr.load_dataset(path).tos
    x = field(("y", "x"), *grid.nav_lat.shape, lat=grid.nav_lat.variable, lon=grid.nav_lon.variable)
    ours = functools.partial(x.einfold.smooth, xf.gaussian(xf.great_circle(), 200))
    peer = with_tree(x.values, (x.lat, x.lon), (x.lat, x.lon), 200)
    yield from compare("NEMO's grid, σ = 200 km, against `cKDTree`", x, ours, peer, 5)


def stations(count):
    u, v = np.random.default_rng(2).random((2, count))
    return field("station", count, lat=("station", np.degrees(np.arcsin(2 * u - 1))), lon=("station", 360 * v))


def bench_stations():
    x, grid = stations(10**5), globe(1, 180).isel(time=0)
    ours = functools.partial(x.einfold.smooth, xf.gaussian(xf.great_circle(), 100), onto=grid)
    peer = with_tree(x.values, (x.lat, x.lon), (grid.lat, grid.lon), 100)
    yield from compare("100,000 stations onto a 1° grid, σ = 100 km, against `cKDTree`", x, ours, peer, 5)


def bench_growth():
    """Ten times the points with the same number in reach of each is ten times the pairs in reach."""
    runs = (
        functools.partial(stations(count).einfold.smooth, xf.gaussian(xf.great_circle(), 100 * (10**5 / count) ** 0.5))
        for count in (10**5, 10**6)
    )
    small, large = best_times(*runs, repeats=2)
    yield Row(
        "10⁶ stations onto themselves, time over that of 10⁵",
        f"{large / small:.1f}× ({seconds(large)})",
        "near 10×",
        large < 15 * small,
    )


def bench_moving_mean():
    x = daily()

    def rolling(**options):
        with xr.set_options(**options):
            return x.rolling(time=31, center=True, min_periods=1).mean()

    ours, *peers = best_times(
        lambda: x.einfold.smooth(xf.window("time", "15D"), fill_missing=True),
        lambda: rolling(use_numbagg=True, use_bottleneck=False),
        lambda: rolling(use_numbagg=False, use_bottleneck=True),
    )
    measured = f"{min(peers) / ours:.2f}× ({seconds(ours)} against {seconds(min(peers))})"
    yield Row("3650×45×90, 31-step mean, against numbagg or bottleneck", measured, "aim: ≥ 1×", ours <= min(peers))
