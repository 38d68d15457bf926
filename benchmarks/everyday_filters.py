"""Filters beside ndimage, which filters the values and their validity; regridding and filling beside their tools."""

import functools
import itertools

import numpy as np
import xarray as xr
import xarray_regrid  # noqa: F401 (It registers `.regrid`.)
from scipy import ndimage, signal

import xeinfold as xf

from .everyday_windows import checked, series
from .harness import speedup
from .smoothers import field, normalized, with_ndimage


def one_map():
    return field(("lat", "lon"), 721, 1440, lat=np.linspace(-90, 90, 721), lon=np.arange(1440) / 4)


def against_ndimage(job, x, kernel, peer, target):
    return checked(f"{job}, against ndimage", lambda: x.einfold.smooth(kernel, fill_missing=True), peer, target)


def bench_series_filters():
    x = series()
    for sigma in 3, 50:
        yield against_ndimage(f"Series: Gaussian, σ = {sigma}", x, xf.gaussian("t", sigma), with_ndimage(x, sigma), 3)


def bench_map_filters():
    x = one_map()
    kernel = xf.gaussian("lat", 1) * xf.gaussian("lon", 1)
    yield against_ndimage("One map: Gaussian, σ = 4 cells", x, kernel, with_ndimage(x, 4), 3)
    disc = (np.hypot(*np.ogrid[-5:6, -5:6]) <= 5).astype("float32")
    yield against_ndimage(
        "One map: a disc of radius 5",
        x,
        xf.window(xf.distance("lat", "lon"), 1.25),
        lambda: normalized(lambda y: ndimage.correlate(y, disc, mode="constant"), x.values),
        3,
    )
    yield against_ndimage(
        "One map: Gaussian around the longitudes, σ = 4 cells",
        x,
        xf.gaussian(xf.offset("lon", period=360), 1),
        lambda: normalized(lambda y: ndimage.gaussian_filter1d(y, 4, mode="wrap"), x.values),
        0.5,
    )


def bench_great_circle():
    x, kernel = one_map(), xf.gaussian(xf.great_circle(), 100)
    job = "One map: great circle, σ = 100 km, against ndimage's flat Gaussian of 3.6 cells"
    yield speedup(job, lambda: x.einfold.smooth(kernel), with_ndimage(x, 3.6), 0.2)


def bench_taps():
    jobs = (
        ("Series", field(("t",), 2_000_000), "t", (5, 101, 1001)),
        ("Cube, along time", field(("t", "lat", "lon"), 3650, 45, 90), "t", (5, 61)),
        ("One map, along the longitudes", one_map(), "lon", (21,)),
    )
    for job, x, dim, lengths in jobs:
        x = x.fillna(0)
        for length, mode in itertools.product(lengths, ("constant", "wrap")):
            weights = signal.firwin(length, [0.1, 0.3], pass_zero=False)
            band = xf.sum(weights=xf.taps(dim, weights, periodic=mode == "wrap"))
            yield checked(
                f"{job}: {length} {'periodic ' * (mode == 'wrap')}taps, against ndimage",
                functools.partial(x.einfold.fold, band, over=dim),
                functools.partial(ndimage.correlate1d, x.values, weights, x.get_axis_num(dim), mode=mode),
                1,
            )
    x, weights = one_map(), signal.firwin(21, 0.1)
    along = functools.partial(ndimage.correlate1d, weights=weights, mode="constant")
    yield against_ndimage(
        "One map: 21 × 21 taps",
        x,
        xf.taps("lat", weights) * xf.taps("lon", weights),
        lambda: normalized(lambda y: along(along(y, axis=0), axis=1), x.values),
        1,
    )


def globe(step, west=0):
    lat, lon = np.arange(step / 2 - 90, 90, step), np.arange(west + step / 2, west + 360, step)
    return xr.Dataset(coords={"lat": lat, "lon": lon})


def maps(count, grid):
    return field(("t", "lat", "lon"), count, grid.lat.size, grid.lon.size, lat=grid.lat, lon=grid.lon)


def bench_regridding():
    fine, coarse = maps(24, globe(0.25)), globe(1.5)
    uneven = coarse.assign_coords(lat=np.degrees(np.arcsin(np.linspace(-0.99, 0.99, 120))))
    jobs = (
        ("0.25° to 1.5°, 24 maps", fine, coarse),
        ("0.25° to 1.5°, one map", fine[0], coarse),
        ("0.25° to 1.5°, time last", fine.transpose(..., "t").copy(data=fine.values.transpose(1, 2, 0).copy()), coarse),
        ("0.25° to 1.5°, from 0…360 to −180…180", fine, globe(1.5, -180)),
        ("0.25° to uneven latitudes", fine, uneven),
        ("1.5° to 0.25°", maps(24, coarse), globe(0.25)),
        ("2° to 5°, 1,000 maps", maps(1000, globe(2)), globe(5)),
        ("0.25° to 1.5°, chunked by time", fine.chunk(t=4), coarse),
        ("0.25° to 1.5°, chunked by space", fine.chunk(lat=240, lon=480), coarse),
    )
    area = xf.overlap("lat") * xf.overlap("lon")
    for job, x, grid in jobs:
        yield speedup(
            f"Conservative regridding with gaps, {job}, against xarray-regrid",
            lambda x=x, grid=grid: x.einfold.smooth(area, onto=grid).compute(scheduler="synchronous"),
            lambda x=x, grid=grid: x.regrid.conservative(grid, latitude_coord="lat").compute(scheduler="synchronous"),
            2,
            repeats=2,
        )


def bench_forward_fill():
    for job, x in ("Series", field(("t",), 2_000_000)), ("Cube", field(("t", "lat", "lon"), 3650, 45, 90)):
        for limit in None, 5:
            latest = xf.max_by(x, "t")
            where = xf.causal("t") if limit is None else xf.window(xf.steps("t"), before=limit)
            yield checked(
                f"{job}: forward fill{f' up to {limit} steps' if limit else ''}, against xarray",
                functools.partial(x.einfold.fold, latest, over="t", where=where),
                functools.partial(x.ffill, "t", limit),
                0.5,
            )
