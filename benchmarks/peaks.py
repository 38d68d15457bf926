"""`Plan.peak_bytes` beside the measured peak of a task."""

import functools
import time
import tracemalloc
from unittest import mock

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.callbacks import Callback
from dask.utils import key_split

import xeinfold as xf
from xeinfold.run.block import Block


def maps(days, rows, **chunks):
    coords = {"time": xr.date_range("2000", periods=days), "lat": np.linspace(-89, 89, rows)}
    x = xr.DataArray(da.ones((days, rows, 2 * rows), dtype="float32"), coords, ("time", "lat", "lon"), name="x")
    return x.assign_coords(lon=np.arange(2 * rows) * 180 / rows).chunk({"time": -1, "lat": -1, "lon": -1} | chunks)


def cases(days, rows):
    """A method's name, its object and its arguments."""
    by_time, by_space = maps(days, rows, time=10), maps(days, rows, lat=rows // 3, lon=rows // 3)
    tokens = xr.Dataset(
        {name: (("t", "d"), da.ones((days * 16, 64), dtype="float32", chunks=(days, 64))) for name in "qkv"}
    )
    days_of_year = {"kernel": xf.window("time.dayofyear", 15), "onto": {"dayofyear": range(1, 367)}}
    for name, x in ("time", by_time), ("space", by_space):
        bands = (x.lat // 45).rename("band")
        yield f"Time smoother, by {name}", "smooth", x, {"kernel": xf.gaussian("time", "3D")}
        yield f"Sphere smoother, by {name}", "smooth", x[:120], {"kernel": xf.gaussian(xf.great_circle(), 2e4 / rows)}
        yield f"Climatology, by {name}", "smooth", x, days_of_year
        yield f"Grouped mean, by {name}", "fold", x, {"aggregate": xf.mean(), "over": ["lat", "lon"], "by": bands}
    yield "Mean over time", "fold", by_time, {"aggregate": xf.mean(), "over": "time"}
    yield "Mean of float16", "fold", by_time.astype("float16"), {"aggregate": xf.mean(), "over": ["lat", "lon"]}
    yield "Running sum", "fold", by_time, {"aggregate": xf.sum(), "over": "time", "where": xf.causal("time")}
    yield "Attention", "attention", tokens, {"over": "t", "features": "d", "where": xf.causal("t")}


def cases_in_memory(days, rows):
    for name, method, obj, arguments in cases(days, rows):
        if not name.endswith("by space"):
            yield name.removesuffix(", by time"), method, obj.compute(), arguments
    x = maps(days, rows).compute()
    yield "Separable smoother", "smooth", x, {"kernel": xf.gaussian("lat", 4) * xf.gaussian("lon", 4)}
    points = x[:40].stack(point=["lat", "lon"]).reset_index("point")
    points = points[:, np.random.default_rng(0).permutation(points.sizes["point"])]
    yield "Stations", "smooth", points, {"kernel": xf.gaussian(xf.great_circle(), 2e4 / rows)}


def size(value):
    return sum(map(size, value)) if isinstance(value, list) else getattr(value, "nbytes", 0)


class TaskPeaks(Callback):
    """The most that one of the fold's tasks holds: its arguments, and what it allocates."""

    most = 0

    def _pretask(self, key, graph, state):
        tracemalloc.reset_peak()
        self.outside = tracemalloc.get_traced_memory()[0] - sum(
            size(state["cache"][k]) for k in state["dependencies"][key]
        )

    def _posttask(self, key, result, graph, state, worker):
        if key_split(key).startswith("fold"):
            self.most = max(self.most, tracemalloc.get_traced_memory()[1] - self.outside)


def planned_and_measured(method, obj, arguments):
    call = functools.partial(getattr(obj.einfold, method), **arguments)
    measured = allocated(call) if (result := call()).chunks is None else largest_task(result.data)
    return getattr(obj.einfold.explain, method)(**arguments).peak_bytes, measured


def threads_overlapping():
    """The worst case: each thread pauses with its memory in hand, or it may be done before the next one starts."""
    run = Block.run

    def after_a_pause(*arguments):
        time.sleep(0.02)
        run(*arguments)

    return mock.patch.object(Block, "run", after_a_pause)


def allocated(run):
    """The most that `run` allocates at once. NumPy reports to tracemalloc, and kernels use NumPy's memory."""
    tracemalloc.start()
    with threads_overlapping():
        run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def largest_task(result):
    run = functools.partial(result.map_blocks(np.size, chunks=(1,) * result.ndim, dtype=int).persist, scheduler="sync")
    with dask.config.set({"optimization.fuse.active": False}):
        result.blocks[(0,) * result.ndim].compute(scheduler="sync")  # Compiling is no part of a task's peak.
        tracemalloc.start()
        with TaskPeaks() as peaks:
            run()
        tracemalloc.stop()
    return peaks.most
