"""Zarr to Zarr on two workers of 1 GB, beside xarray's usual ways."""

import contextlib
import logging
import os
import shutil
import tempfile
import time
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass

import dask.array as da
import numpy as np
import psutil
import xarray as xr
from distributed import Client, LocalCluster
from distributed.diagnostics.plugin import SchedulerPlugin
from scipy import ndimage
from zarr.storage import LocalStore

import xeinfold as xf

from .harness import Row, seconds

DAYS, ROWS = 7716, 360  # 8 GB of half-degree maps
CHUNKS = {"time": (10, ROWS, 2 * ROWS), "space": (DAYS, 30, 30)}
PATIENCE = 900  # seconds
LEAD = 1.05  # A peer is stopped at this many times our time.
CALM = 2e9  # bytes spilled: a quarter of the input


def latitudes(rows):
    return np.linspace(-90, 90, 2 * rows + 1)[1::2]


def archive(days, rows, chunks):
    values = da.random.default_rng(0).random((days, rows, 2 * rows), "float32", chunks=chunks)
    lat, lon = latitudes(rows), np.arange(2 * rows) * 180 / rows
    x = xr.DataArray(values, coords={"time": xr.date_range("2000", periods=days), "lat": lat, "lon": lon}, name="x")
    return x.where(np.sin(np.radians(3 * x.lon)) * np.cos(np.radians(2 * x.lat)) < 0.4)


def along_time(y):
    return ndimage.gaussian_filter1d(y, 3, axis=0, mode="constant")


def row_by_row(y):
    """The usual stand-in for a Gaussian on the sphere: one along meridians, then one as wide in km along each row."""
    y = ndimage.gaussian_filter1d(y, 2, axis=1, mode="constant")
    for row, lat in enumerate(latitudes(y.shape[1])):
        y[:, row] = ndimage.gaussian_filter1d(y[:, row], min(2 / np.cos(np.radians(lat)), y.shape[2] / 8), mode="wrap")
    return y


def filtered(block, apply):
    valid = ~np.isnan(block)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(valid, apply(np.where(valid, block, 0)) / apply(valid.astype("float32")), np.nan)


def time_with_scipy(x):
    depth = {0: 12 * (len(x.chunks[0]) > 1)}
    return x.copy(
        data=da.map_overlap(filtered, x.data, depth=depth, boundary="none", apply=along_time, meta=x.data._meta)
    )


def sphere_with_scipy(x):
    """Near a pole a halo is a whole row, so maps must be whole."""
    x = x.chunk(time=10, lat=-1, lon=-1)
    return x.copy(data=x.data.map_blocks(filtered, apply=row_by_row, meta=x.data._meta))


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
        time_with_scipy,
    ),
    "Sphere smoother": (
        lambda x: x.einfold.smooth(xf.gaussian(xf.great_circle(), 111)),
        sphere_with_scipy,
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
        time = seconds(self.seconds) if self.finished else f"unfinished after {seconds(self.seconds)}"
        notes = [f"{self.spilled / 1e9:.1f} GB spilled"] * (self.spilled > 5e7) + [f"{self.killed} killed"] * bool(
            self.killed
        )
        return ", ".join([time, *notes])


@contextlib.contextmanager
def two_workers():
    options = {"threads_per_worker": 1, "memory_limit": "1GB", "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, silence_logs=logging.CRITICAL, **options) as cluster, Client(cluster) as client:
        yield client


def spilled(dask_worker):
    return dask_worker.data.cumulative_metrics["disk-write", "bytes"]


def measure(client, run, patience=PATIENCE):
    """A peer may run out of patience, or kill its workers too often."""
    workers, watch, resident = set(client.run(os.getpid).values()), Watch(), 0
    client.cluster.scheduler.add_plugin(watch)
    before, start = sum(client.run(spilled).values()), time.perf_counter()
    running = ThreadPoolExecutor(1).submit(run)
    while not wait([running], 0.05).done and time.perf_counter() - start < patience:
        with contextlib.suppress(psutil.NoSuchProcess):
            resident = max(resident, *(psutil.Process(pid).memory_info().rss for pid in workers))
    taken, finished = time.perf_counter() - start, running.done() and not running.exception()
    killed = sum(not psutil.pid_exists(pid) for pid in workers)
    after = sum(client.run(spilled, on_error="ignore").values())
    return Run(taken, after - before, killed, resident, watch.most, finished)


class LoggedStore(LocalStore):
    """Notes each read of a chunk in a file beside the archive."""

    async def get(self, key, prototype=None, byte_range=None):
        if key.startswith("x/c/"):
            with open(self.root.parent / "reads", "a") as file:
                print(key, file=file)
        return await super().get(key, prototype, byte_range)


def save(x, path):
    x = x.drop_encoding().rename("x").chunk({dim: max(own) for dim, own in x.chunksizes.items()})
    with warnings.catch_warnings(action="ignore"):  # Zarr warns of the metadata that xarray writes.
        x.to_zarr(path, mode="w", encoding={"x": {"compressors": None}})


FOLDERS = {}


def stored(name, *lengths):
    """A folder with archives of these lengths, chunked by `name`. Jobs share it, until one wants other chunks."""
    if name not in FOLDERS:
        while FOLDERS:
            FOLDERS.popitem()[1].cleanup()
        FOLDERS[name] = tempfile.TemporaryDirectory()
    for days in lengths:
        if not os.path.exists(path := f"{FOLDERS[name].name}/{days}"):
            save(archive(days, ROWS, CHUNKS[name]), path)
    return FOLDERS[name].name


def zarr_to_zarr(folder, job, lengths, patience=PATIENCE):
    """A run for each archive, and how often the last read a chunk. A small one goes first, to import and compile."""

    def opened(days):
        open(f"{folder}/reads", "w").close()
        return xr.open_zarr(LoggedStore(f"{folder}/{days}", read_only=True)).x

    with two_workers() as client:
        save(job(archive(1100, 24, (100, 12, 12))), f"{folder}/out")
        runs = [measure(client, lambda n=n: save(job(opened(n)), f"{folder}/out"), patience) for n in lengths]
    with open(f"{folder}/reads") as log:
        reads = Counter(log)
    shutil.rmtree(f"{folder}/out")
    return runs, reads.total() / max(len(reads), 1)


def speed(run, theirs, patience):
    has_failed = not theirs.finished and theirs.seconds < patience
    ratio = f"{'over ' * (not theirs.finished)}{theirs.seconds / run.seconds:.2f}×"
    return f"{'The peer failed' if has_failed else ratio} ({run}; against {theirs})"


def job_rows(title, name):
    """With NO_PEERS set, the peer does not run."""
    (ours, peer), folder = JOBS[title], stored(name, DAYS, DAYS // 10)
    (tenth, run), reads = zarr_to_zarr(folder, ours, [DAYS // 10, DAYS])
    measured, target = str(run), "under 2 GB spilled, no kill"
    most_reads = 2.7 if (title, name) == ("Sphere smoother", "space") else 1.1  # Panels and poles read again.
    is_met = run.finished and not run.killed and run.spilled < CALM and reads < most_reads
    if not os.environ.get("NO_PEERS"):
        (theirs,), _ = zarr_to_zarr(folder, peer, [DAYS], patience=LEAD * run.seconds)
        measured, target = speed(run, theirs, LEAD * run.seconds), f"≥ 1×, {target}"
        is_met &= theirs.seconds >= run.seconds or not theirs.finished
    yield Row(f"{title}, chunked by {name}", f"{measured}; {reads:.2f} reads a chunk", target, is_met)
    yield growth(tenth, run)


def growth(tenth, run):
    measured = f"{run.seconds / tenth.seconds:.1f}×; {run.resident / tenth.resident:.1f}× ({run.resident / 1e6:.0f} MB)"
    is_linear = tenth.finished and run.seconds <= 12 * tenth.seconds
    return Row(
        "Its time and a worker's peak memory, over those for a tenth of the days", measured, "near 10×", is_linear
    )


def bench_time_smoother_by_time():
    yield from job_rows("Time smoother", "time")


def bench_sphere_by_time():
    yield from job_rows("Sphere smoother", "time")


def bench_climatology_by_time():
    yield from job_rows("Climatology", "time")


def bench_regions_by_time():
    yield from job_rows("Regional means", "time")


def bench_time_smoother_by_space():
    yield from job_rows("Time smoother", "space")


def bench_sphere_by_space():
    yield from job_rows("Sphere smoother", "space")


def bench_climatology_by_space():
    yield from job_rows("Climatology", "space")


def bench_regions_by_space():
    yield from job_rows("Regional means", "space")


def bench_attention():
    def attend(count):
        values = da.random.default_rng(0).standard_normal((3, count, 64), dtype="float32", chunks=(1, 1024, 64))
        ds = xr.Dataset({name: (("t", "d"), x) for name, x in zip("qkv", values, strict=True)})
        return ds.einfold.attention(over="t", features="d", where=xf.causal("t")).sum().compute()

    with two_workers() as client:
        attend(4096)
        tenth, run = (measure(client, lambda count=count: attend(count)) for count in (13_107, 131_072))
    output = 131_072 * 64 * 4
    yield Row(
        "Causal attention, 131,072 tokens in chunks of 1,024: live partial states, over the output",
        f"{run.states / output:.1f}× ({run.states / 1e6:.0f} MB; {run})",
        "≤ 40×, one for each target",
        run.finished and not run.killed and run.states <= 40 * output,
    )
    measured = f"{run.seconds / tenth.seconds:.0f}×; {run.resident / tenth.resident:.1f}× ({run.resident / 1e6:.0f} MB)"
    job = "Its time and a worker's peak memory, over those for a tenth of the tokens"
    yield Row(job, measured, "≤ 100×, as the pairs", run.seconds <= 100 * tenth.seconds)
