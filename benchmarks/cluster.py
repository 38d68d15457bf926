"""Zarr to Zarr on two workers of 1 GB, beside xarray's usual ways; and the cost of graphs."""

import contextlib
import logging
import os
import shutil
import tempfile
import threading
import time
from collections import Counter
from dataclasses import dataclass

import dask.array as da
import numpy as np
import psutil
import xarray as xr
from distributed import Client, LocalCluster
from distributed.diagnostics.plugin import SchedulerPlugin
from scipy import ndimage

import xeinfold as xf

from .harness import Row, seconds

DAYS, ROWS = 7716, 360  # 8 GB of half-degree maps
CHUNKS = {"time": (10, ROWS, 2 * ROWS), "space": (DAYS, 30, 30)}
PATIENCE = 900  # seconds


def archive(days, rows, chunks):
    values = da.random.default_rng(0).random((days, rows, 2 * rows), "float32", chunks=chunks)
    lat, lon = np.linspace(-90, 90, 2 * rows + 1)[1::2], np.arange(2 * rows) * 180 / rows
    x = xr.DataArray(values, coords={"time": xr.date_range("2000", periods=days), "lat": lat, "lon": lon}, name="x")
    return x.where(np.sin(np.radians(3 * x.lon)) * np.cos(np.radians(2 * x.lat)) < 0.4)


def filtered(block, sigma):
    valid = ~np.isnan(block)
    sums = (ndimage.gaussian_filter(y, sigma, mode="constant") for y in (np.where(valid, block, 0), valid.astype("f4")))
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(valid, next(sums) / next(sums), np.nan)


def overlapped(x, *sigma):
    depth = {n: 4 * width * (len(x.chunks[n]) > 1) for n, width in enumerate(sigma)}
    return x.copy(data=x.data.map_overlap(filtered, depth, "none", sigma=sigma, meta=x.data._meta))


def climatology_with_flox(x):
    days = x.groupby("time.dayofyear").mean().chunk(dayofyear=-1, lat=30)
    return days.pad(dayofyear=15, mode="wrap").rolling(dayofyear=31, center=True, min_periods=1).mean()[15:-15]


def regions(x):
    return ((x.lat + 90) // 45 * 5 + x.lon // 72).astype(int).rename("region")


def area(x):
    return np.cos(np.radians(x.lat)).astype("float32")


def regions_with_flox(x):
    x = x.assign_coords(region=regions(x))
    return (x * area(x)).groupby("region").sum() / (x.notnull() * area(x)).groupby("region").sum()


JOBS = {
    "Time smoother": (
        lambda x: x.einfold.smooth(xf.gaussian("time", "3D")),
        lambda x: overlapped(x, 3, 0, 0),
    ),
    "Sphere smoother": (
        lambda x: x.einfold.smooth(xf.gaussian(xf.great_circle(), 111)),
        lambda x: overlapped(x, 0, 2, 2),
    ),
    "Climatology": (
        lambda x: x.einfold.smooth(xf.window("time.dayofyear", 15), onto={"dayofyear": range(1, 367)}),
        climatology_with_flox,
    ),
    "Regional means": (
        lambda x: x.einfold.fold(xf.mean(weights=area(x)), over=["lat", "lon"], by=regions(x)),
        regions_with_flox,
    ),
}


class Watch(SchedulerPlugin):
    """The most bytes of partial states that were ever live at once."""

    def __init__(self):
        self.live, self.most = {}, 0

    def transition(self, key, start, finish, *args, **kwargs):
        if finish == "memory" and "fold-state" in str(key):
            self.live[key] = kwargs.get("nbytes", 0)
            self.most = max(self.most, sum(self.live.values()))
        elif start == "memory":
            self.live.pop(key, None)


@dataclass
class Run:
    seconds: float
    spilled: int
    killed: int
    resident: int
    states: int
    finished: bool

    def __str__(self):
        time = seconds(self.seconds) if self.finished else "did not finish"
        notes = [f"{self.spilled / 1e9:.1f} GB spilled"] * (self.spilled > 5e7) + [f"{self.killed} killed"] * bool(
            self.killed
        )
        return ", ".join([time, *notes])


@contextlib.contextmanager
def two_workers():
    options = {"threads_per_worker": 1, "memory_limit": "1GB", "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, silence_logs=logging.CRITICAL, **options) as cluster, Client(cluster) as client:
        yield client


def measure(client, lazy):
    """Compute what `lazy` gives, with its graph built on the clock."""
    workers, watch, done, resident = client.run(os.getpid), Watch(), threading.Event(), [0]
    client.cluster.scheduler.add_plugin(watch)

    def spilled(dask_worker):
        return dask_worker.data.cumulative_metrics["disk-write", "bytes"]

    def sample():
        while not done.wait(0.05):
            with contextlib.suppress(psutil.NoSuchProcess):
                resident.append(max(psutil.Process(pid).memory_info().rss for pid in workers.values()))

    before, start, finished = sum(client.run(spilled).values()), time.perf_counter(), True
    threading.Thread(target=sample).start()
    try:
        future = client.compute(lazy())
        future.result(PATIENCE)
    except Exception:  # A peer may run out of time, or kill its workers too often.
        finished = False
    taken = time.perf_counter() - start
    done.set()
    client.wait_for_workers(2)
    killed = len(set(workers.values()) - set(client.run(os.getpid).values()))
    return Run(taken, sum(client.run(spilled).values()) - before, killed, max(resident), watch.most, finished)


def counted(block, log, block_id=None):
    with open(log, "a") as file:
        print(block_id, file=file)
    return block


def zarr_to_zarr(folder, job, days):
    """The run, and how often it read a chunk on average. A first, short run loads libraries and compiles."""

    def written(x):
        result = job(x).drop_encoding().rename("x")
        result = result.chunk({dim: max(own) for dim, own in result.chunksizes.items()})
        return result.to_zarr(f"{folder}/out", mode="w", compute=False, encoding={"x": {"compressors": None}})

    def opened():
        x = xr.open_zarr(f"{folder}/{days}").x
        return x.copy(data=x.data.map_blocks(counted, f"{folder}/reads", meta=x.data._meta))

    with two_workers() as client:
        written(opened()[:1100, :60, :60]).compute()
        os.remove(f"{folder}/reads")
        run = measure(client, lambda: written(opened()))
    with open(f"{folder}/reads") as log:
        reads = Counter(log)
    shutil.rmtree(f"{folder}/out")
    return run, reads.total() / len(reads)


def archives(name):
    with tempfile.TemporaryDirectory() as folder:
        for days in DAYS, DAYS // 10:
            archive(days, ROWS, CHUNKS[name]).to_zarr(f"{folder}/{days}", encoding={"x": {"compressors": None}})
        for title, (ours, peer) in JOBS.items():
            (run, reads), (tenth, _) = (zarr_to_zarr(folder, ours, days) for days in (DAYS, DAYS // 10))
            theirs, _ = zarr_to_zarr(folder, peer, DAYS)
            ratio = f"{theirs.seconds / run.seconds:.2f}×" if theirs.finished else "∞"
            is_sound = run.finished and not run.killed and run.spilled < 8e9 and reads < 1.1
            yield Row(
                f"{title}, chunked by {name}",
                f"{ratio} ({run}, against {theirs}); {reads:.2f} reads a chunk",
                "≥ 1×, no kill",
                is_sound and (run.seconds <= theirs.seconds or not theirs.finished),
            )
            yield Row(
                "Its time and a worker's peak, over those for a tenth of the days",
                f"{run.seconds / tenth.seconds:.1f}×; {run.resident / tenth.resident:.1f}× ({run.resident / 1e6:.0f} MB)",
                "≤ 10×",
                tenth.finished and run.seconds <= 10 * tenth.seconds,
            )


def bench_by_time():
    yield from archives("time")


def bench_by_space():
    yield from archives("space")
