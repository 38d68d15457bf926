"""What planning and graphs cost, and how well memory is foreseen."""

import itertools
import signal
import threading
import time

import dask.array as da
import numpy as np
import xarray as xr

import xeinfold as xf

from . import peaks
from .harness import Row, best_times, seconds

KERNEL = xf.gaussian("time", "3D")


def maps(shape, chunks, dims=("time", "lat", "lon")):
    return xr.DataArray(
        da.ones(shape, chunks=chunks, dtype="float32"), {"time": xr.date_range("1980", periods=shape[0])}, dims
    )


def bench_graph():
    def tasks(x):
        result = x.einfold.smooth(KERNEL).data
        return len(result.dask.layers[result.name])

    tenth, whole = (maps((days, 721, 1440), (1, -1, -1)) for days in (1461, 14_610))
    short, long = best_times(lambda: tasks(tenth), lambda: tasks(whole), repeats=2)
    yield Row("Every task of a smoother in time on 14,610 daily maps of 721×1440", seconds(long), "≤ 3 s", long <= 3)
    count = tasks(whole) / 14_610
    yield Row("Its tasks for each chunk, less the reads", f"{count:.2f}", "≤ 8", count <= 8)
    yield Row("Its time over that for a tenth of the days", f"{long / short:.1f}×", "near 10×", long < 12 * short)


def bench_petabyte():
    x = maps((36_525, 6600, 721, 1440), (24, 1, -1, -1), ("time", "member", "lat", "lon"))
    call, explain = best_times(lambda: x.einfold.smooth(KERNEL), lambda: x.einfold.explain.smooth(KERNEL), repeats=1)
    plan = x.einfold.explain.smooth(KERNEL)
    yield Row(
        f"That smoother on {x.nbytes / 1e15:.1f} PB in chunks of 100 MB: the call; `explain`",
        f"{seconds(call)}; {seconds(explain)} ({plan.tasks:,} tasks of up to {plan.peak_bytes / 1e6:.0f} MB)",
    )


def bench_peaks():
    for days, (place, cases) in itertools.product(
        (1100, 110), {"on dask": peaks.cases, "in memory": peaks.cases_in_memory}.items()
    ):
        ratios = [np.divide(*peaks.planned_and_measured(*case[1:])) for case in cases(days, 180)]
        yield Row(
            f"`peak_bytes` over the measured peak of a task, for {len(ratios)} jobs on {days:,} maps {place}",
            f"{min(ratios):.2f}× to {max(ratios):.2f}×",
            "1× to 2×",
            1 <= min(ratios) <= max(ratios) <= 2,
        )


def bench_other_peaks():
    cases = list(peaks.other_strategies(400, 32))
    for place, prepare in {"on dask": lambda obj: obj, "in memory": lambda obj: obj.compute()}.items():
        ratios = [np.divide(*peaks.planned_and_measured(how, prepare(obj), given)) for _, how, obj, given in cases]
        job = f"`peak_bytes` over the measured peak, for {len(ratios)} windows, quantiles, groups and others {place}"
        yield Row(job, f"{min(ratios):.2f}× to {max(ratios):.2f}×", "≥ 1×", min(ratios) >= 1)


def bench_interrupt():
    def delay(features):
        x = xr.DataArray(np.broadcast_to(1.0, (600_000, features)), dims=("t", "d"))
        x[:9].einfold.attention(x[:9], x[:9], x[:9, 0], over="t", features="d")
        start = time.perf_counter()
        threading.Timer(1, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]).start()
        try:
            x.einfold.attention(x, x, x[:, 0], over="t", features="d")
        except KeyboardInterrupt:
            return time.perf_counter() - start - 1

    signal.signal(signal.SIGINT, signal.default_int_handler)
    longest = max(map(delay, (8, 64, 4096)))
    yield Row("From Ctrl-C to the end of a long fold in memory", seconds(longest), "≤ 1 s", longest <= 1)
