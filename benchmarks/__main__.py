"""`python -m benchmarks [word ...]` runs the benchmarks whose names contain a word, or all, and prints a table."""

import importlib.metadata
import inspect
import sys

from threadpoolctl import threadpool_limits

import xeinfold as xf

from . import attention, folds, smoothers, sql
from .harness import machine

PACKAGES = (
    "numpy",
    "numba",
    "xarray",
    "dask",
    "scipy",
    "torch",
    "flox",
    "numbagg",
    "bottleneck",
    "pykeops",
    "datafusion",
    "duckdb",
)


def main(words):
    print(machine())
    print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in PACKAGES))
    with threadpool_limits(1), xf.set_options(threads=1):
        for module in attention, folds, smoothers, sql:
            title = module.__name__.split(".")[-1]
            found = [f for name, f in vars(module).items() if name.startswith("bench_") and inspect.isfunction(f)]
            chosen = [f for f in found if not words or any(word in f"{title}.{f.__name__}" for word in words)]
            if chosen:
                print(f"\n### {title}\n\n| Job | Measured | Target | Met |\n|---|---|---|---|")
            for benchmark in chosen:
                for row in benchmark():
                    print(row, flush=True)


main(sys.argv[1:])
