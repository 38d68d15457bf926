"""Partial results: their cost beside a fold's, a daily update, their size on disk, and a state larger than memory."""

import functools
import tempfile
import tracemalloc
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

import xeinfold as xf

from .harness import Row, best_times, random, seconds

DAYS = 14610  # forty years
MONTHS = {"over": "time", "by": "time.month"}


@functools.cache
def archive(places=3000):
    """Daily temperatures in kelvin, as float32, and one day more."""
    values = 280 + 10 * random(DAYS + 1, places)
    time = pd.date_range("1980-01-01", periods=DAYS + 1)
    return xr.DataArray(values, dims=("time", "place"), coords={"time": time}, name="tas")


def beside_fold(job, aggregate, **options):
    x = archive()
    ours, fold = best_times(
        lambda: xf.finish(x.einfold.partial(aggregate, **options)), lambda: x.einfold.fold(aggregate, **options)
    )
    measured = f"{ours / fold:.2f}× the time of `fold` ({seconds(ours)} against {seconds(fold)})"
    return Row(f"`partial` and `finish`: {job}", measured, "≤ 1.5×", ours <= 1.5 * fold)


def bench_beside_fold():
    yield beside_fold("the mean of 40 years at 3,000 places", xf.mean(), over="time")
    yield beside_fold("the mean by month", xf.mean(), **MONTHS)
    yield beside_fold("the variance by month", xf.var(), **MONTHS)
    yield beside_fold("the maximum by month", xf.max(), **MONTHS)


def bench_one_more_day():
    x = archive()

    def update(state):
        return xf.finish(xf.merge([state, x[-1:].einfold.partial(xf.mean(), **MONTHS)]))

    updates = [
        functools.partial(update, x[-days - 1 : -1].einfold.partial(xf.mean(), **MONTHS)) for days in (DAYS, 366)
    ]
    long, short, again = best_times(*updates, lambda: x.einfold.fold(xf.mean(), **MONTHS))
    yield Row(
        "One day merged into a mean by month, and finished",
        f"{seconds(long)} after 40 years, {seconds(short)} after one; folding all again takes {seconds(again)}",
        "The same for any record",
        long <= 1.25 * short,
    )


def stored_bytes(ds):
    with tempfile.TemporaryDirectory() as folder:
        ds.to_zarr(folder, mode="w", consolidated=False)
        return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def bench_on_disk():
    for job, x in ("temperatures", archive()), ("anomalies", archive().copy(data=random(*archive().shape))):
        state = x.einfold.partial(xf.mean(), **MONTHS)
        ours, result = stored_bytes(state), stored_bytes(xf.finish(state).to_dataset())
        yield Row(
            f"The state of a float32 mean by month of {job}, in Zarr",
            f"{ours / result:.1f}× the result ({ours / 1e3:.0f} kB against {result / 1e3:.0f} kB)",
            "≤ 6×",
            ours <= 6 * result,
        )


def bench_chunk_by_chunk():
    """Neither state is ever whole: each chunk is folded, merged, finished and reduced to one number."""
    chunk, places = 2**16, 2**21
    day = xr.DataArray(da.ones((2, places), chunks=(2, chunk), dtype=np.float32), dims=("time", "place"))
    state = xf.merge([(day * scale).einfold.partial(xf.mean(), over="time") for scale in (1, 3)])
    result = xf.finish(state).data
    result.blocks[0].compute(scheduler="synchronous")  # Compiling is no part of the peak.
    tracemalloc.start()
    result.min().compute(scheduler="synchronous")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield Row(
        f"Two lazy states of {state.nbytes / 1e6:.0f} MB each, in {places // chunk} chunks, merged and finished",
        f"A peak of {peak / 1e6:.0f} MB",
        "A few chunks",
        peak <= 10 * state.nbytes * chunk / places,
    )
