"""The size of a dask graph when labels are shuffled."""

import dask.array as da
import numpy as np
import xarray as xr

import xeinfold as xf

from .harness import Row


def bench_shuffled_graphs():
    def tasks(count, mask):
        labels = np.random.default_rng(0).permutation(1000 * count)
        x = xr.DataArray(da.ones((len(labels), 50), chunks=(1000, 50)), {"t": labels}, ("t", "place"))
        return len(x.einfold.fold(xf.sum(), over="t", where=mask).data.dask)

    for name, mask in {"causal": xf.causal("t"), "moving": xf.window("t", 5)}.items():
        few, many = tasks(20, mask), tasks(80, mask)
        job = f"Tasks of a {name} sum over shuffled labels, in 20 and 80 chunks"
        yield Row(job, f"{few:,} and {many:,}", "near 4× as many", many < 5 * few)
