"""A day-of-year percentile from Zarr to Zarr on two workers of 1 GB, beside xclim."""

import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import xeinfold as xf

from .cluster import DAYS, speed, stored, zarr_to_zarr
from .harness import Row

XCLIM_BYTES = 2**26  # of one chunk's windows
LEAD = 3


def percentile(x, window):
    days = {"where": xf.window("time.dayofyear", window // 2), "onto": {"dayofyear": range(1, 367)}}
    return x.einfold.fold(xf.quantile(0.9, method="median_unbiased"), over="time", **days)


def percentile_with_xclim(x, window):
    """It needs whole series, and copies them for each day of the window, several times over."""
    from xclim.core.calendar import percentile_doy

    cells = max(1, XCLIM_BYTES // (4 * window * x.sizes["time"]))
    width = max(n for n in (1, 2, 3, 5, 6, 10, 15, 30) if n == 1 or n * n <= cells)  # They divide the stored chunks.
    return percentile_doy(x.chunk(time=-1, lat=width, lon=width), window, 90).isel(percentiles=0, drop=True)


def percentile_row(name, window):
    folder = stored(name, DAYS)
    ours, peer = (functools.partial(job, window=window) for job in (percentile, percentile_with_xclim))
    (run,), reads = zarr_to_zarr(folder, ours, [DAYS])
    patience = 1.05 * LEAD * run.seconds
    # The peer's graph takes up to 16 GB, which only the end of its process gives back.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        (theirs,), _ = process.submit(zarr_to_zarr, folder, peer, [DAYS], patience).result()
    return Row(
        f"The 90th percentile by day of the year, in a window of {window} days, chunked by {name}",
        f"{speed(run, theirs, patience)}; {reads:.2f} reads a chunk; a worker's peak {run.resident / 1e6:.0f} MB",
        f"≥ {LEAD}×, no kill",
        run.finished and not run.killed and (theirs.seconds >= LEAD * run.seconds or not theirs.finished),
    )


def bench_narrow_by_time():
    yield percentile_row("time", 5)


def bench_wide_by_time():
    yield percentile_row("time", 31)


def bench_narrow_by_space():
    yield percentile_row("space", 5)


def bench_wide_by_space():
    yield percentile_row("space", 31)
