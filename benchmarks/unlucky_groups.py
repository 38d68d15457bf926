"""Many groups, and many variables."""

from unittest import mock

import numpy as np
import xarray as xr

import xeinfold as xf
from xeinfold.kernels import compiler

from .harness import Row, peak_bytes, random


def memory_row(job, x, by):
    def run():
        return x.einfold.fold(xf.var(), over="t", by=by)

    ratio = peak_bytes(run) / (x.nbytes + run().nbytes)
    return Row(f"{job}: memory over input plus result", f"{ratio:.1f}×", "≤ 10×", ratio <= 10)


def bench_many_groups():
    rng, rows = np.random.default_rng(0), 300_000
    keys = {"g": rng.permutation(rows), "u": rng.random(rows)} | {name: rng.integers(0, 1000, rows) for name in "ab"}
    x = xr.DataArray(random(rows, 2, dtype="float64"), {name: ("t", key) for name, key in keys.items()}, ("t", "c"))
    yield memory_row("`var` by 300,000 groups", x, "g")
    yield memory_row("`var` by 300,000 bins", x, xf.bins("u", np.linspace(0, 1, rows + 1)))
    yield memory_row("`var` of 8,000 values by two keys of about 1,000 labels", x[:4000], ["a", "b"])
    tasks = x.chunk().einfold.explain.fold(xf.var(), over="t", by="g").tasks
    yield Row("`var` by 300,000 groups, in one chunk: tasks", str(tasks), "> 1", tasks > 1)


def bench_many_variables():
    with mock.patch.object(compiler, "compiled", wraps=compiler.compiled) as compiled:
        for count in 100, 37:
            ds = xr.Dataset({f"v{n}": (("t", "c"), random(50, 20, seed=n)) for n in range(count)})
            ds.einfold.fold(xf.mean(), over="t")
    kernels = len({call.args[0] for call in compiled.call_args_list})
    yield Row("Means of 100 alike variables, and then of 37: kernels", str(kernels), "1", kernels == 1)
