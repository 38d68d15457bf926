"""Small folds that come again and again with new values, as in an iterative solver."""

import numpy as np
import xarray as xr

import xeinfold as xf

from .harness import Row, best_times, random, seconds

CALLS, TARGET = 100, 0.25e-3


def repeated(job, run):
    x = xr.DataArray(np.zeros(1000), {"t": np.arange(1000.0)}, name="x", attrs={"units": "K"})
    inputs = [x.copy(data=values) for values in random(CALLS, 1000, dtype="float64")]
    (total,) = best_times(lambda: [run(each) for each in inputs])
    each = total / CALLS
    return Row(f"A repeated {job} of 1,000 values", seconds(each), f"≤ {seconds(TARGET)}", each <= TARGET)


def bench_repeated_calls():
    yield repeated("sum", lambda x: x.einfold.fold(xf.sum(), over="t"))
    yield repeated("moving mean", lambda x: x.einfold.fold(xf.mean(), over="t", where=xf.window("t", 3)))
    yield repeated("Gaussian smoother", lambda x: x.einfold.smooth(xf.gaussian("t", 3)))
