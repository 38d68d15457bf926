"""Filters whose weights depend on the offset alone, beside ndimage, which filters the values and their validity."""

import numpy as np
from scipy import ndimage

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
