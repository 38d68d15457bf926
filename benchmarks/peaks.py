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
from xarray.groupers import BinGrouper, TimeResampler, UniqueGrouper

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


def other_strategies(days, rows):
    """As `cases`, for the strategies and aggregates that those leave out."""
    x = maps(days, rows, time=days // 4)
    ds = xr.Dataset({"x": x, "y": x.copy(data=da.zeros_like(x.data))})
    line = xr.DataArray(da.ones(days * 1000, chunks=days * 250), dims="t", name="x")
    week, near = xf.window("time", "3D"), xf.gaussian("time", "2D")
    folds = {
        "Moving mean": (x, xf.mean(), {"where": week}),
        "Moving variance": (x, xf.var(), {"where": week}),
        "Moving correlation": (ds, xf.corr("x", "y"), {"where": week}),
        "Moving median of maps": (x, xf.median(), {"where": week}),
        "Moving mean, at least 3": (x, xf.mean(), {"where": week, "min_count": 3}),
        "Local variance": (x, xf.var(weights=near), {}),
        "Covariance": (ds, xf.cov("x", "y"), {}),
        "Sum, at least 3": (x, xf.sum(), {"min_count": 3}),
        "Quartiles": (x, xf.quantile([0.25, 0.75]), {}),
        "Monthly medians": (x, xf.median(), {"by": "time.month"}),
        "Histogram at each point": (x, xf.count(), {"by": xf.bins("x", np.linspace(0, 2, 21))}),
        "Histogram": (x, xf.count(), {"by": xf.bins("x", np.linspace(0, 2, 10_001)), "over": ...}),
        "Moving median": (line, xf.median(), {"where": xf.window("t", 50), "over": "t"}),
        "Moving maximum": (line, xf.max(), {"where": xf.window("t", 50), "over": "t"}),
    }
    rng, count = np.random.default_rng(0), days * 250
    labels = {name: ("t", rng.random(count)) for name in "uv"} | {"g": ("t", rng.permutation(count))}
    labels |= {name: ("t", rng.integers(0, 500, count)) for name in "ab"}
    table = xr.DataArray(da.ones((count, 2), chunks=(count // 4, 2)), labels, ("t", "c"), name="x")
    minutes = table.assign_coords(t=xr.date_range("2000", periods=count, freq="min"))
    uneven = table[: count // 4].assign_coords(t=np.cumsum(rng.random(count // 4)))
    folds |= {
        "Many groups": (table, xf.var(), {"by": "g", "over": "t"}),
        "Many groups of one column": (table[:, 0], xf.var(), {"by": "g", "over": "t"}),
        "Many groups, by a Grouper": (table, xf.mean(), {"by": {"g": UniqueGrouper()}, "over": "t"}),
        "Many bins, by a Grouper": (table, xf.mean(), {"by": {"u": BinGrouper(count // 50)}, "over": "t"}),
        "Groups of text": (table, xf.mean(), {"by": table.a.astype(str).rename("text"), "over": "t"}),
        "Minutes by the hour": (minutes, xf.mean(), {"by": {"t": TimeResampler("h")}, "over": "t"}),
        "Many medians": (table, xf.median(), {"by": "g", "over": "t"}),
        "Mostly empty groups": (table[:2000], xf.var(), {"by": ["a", "b"], "over": "t"}),
        "Groups of two keys": (table, xf.mean(), {"by": ["a", "b"], "over": "t"}),
        "Many bins": (table, xf.var(), {"by": xf.bins("u", np.linspace(0, 1, count)), "over": "t"}),
        "Uneven moving median": (uneven, xf.median(), {"where": xf.window("t", 10), "over": "t"}),
        "Nearest": (table, xf.min_by("x", xf.distance("u", "v"), k=3), {"over": "t"}),
    }
    for name, (obj, aggregate, arguments) in folds.items():
        yield name, "fold", obj, {"aggregate": aggregate, "over": "time", **arguments}
    yield "Taps", "smooth", line, {"kernel": xf.taps("t", [1, 2, 3, 2, 1])}
    coarse = {"lat": np.linspace(-80, 80, rows // 3), "lon": np.arange(rows) * 360 / rows}
    yield "Regridding", "smooth", x, {"kernel": xf.overlap("lat") * xf.overlap("lon"), "onto": coarse}
    many = xr.Dataset({f"v{n}": x[:40].copy(data=da.full_like(x[:40].data, n)) for n in range(20)})
    yield "Alike variables", "fold", many, {"aggregate": xf.mean(), "over": "time"}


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
        peak = tracemalloc.get_traced_memory()[1]  # first, since the cache of `key_split` can grow by megabytes
        if key_split(key).startswith("fold"):
            self.most = max(self.most, peak - self.outside)


def planned_and_measured(method, obj, arguments):
    call = functools.partial(getattr(obj.einfold, method), **arguments)
    result = call()
    first = next(iter(result.values())) if isinstance(result, xr.Dataset) else result
    measured = allocated(call) if first.chunks is None else largest_task(first.data)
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
        first = result.blocks[(0,) * result.ndim] if result.ndim else result
        first.compute(scheduler="sync")  # Compiling is no part of a task's peak.
        tracemalloc.start()
        with TaskPeaks() as peaks:
            run()
        tracemalloc.stop()
    return peaks.most
