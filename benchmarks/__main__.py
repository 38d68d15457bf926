"""`python -m benchmarks [name ...]` runs all benchmarks, or those named as `folds` or `folds.regions`.

A module that runs whole replaces its table in docs/benchmarks.md.
"""

import importlib
import importlib.metadata
import os
import re
import sys
from pathlib import Path

MODULES = [
    "everyday",
    "unlucky",
    "attention",
    "folds",
    "smoothers",
    "gradients",
    "sql",
    "partial",
    "graphs",
    "cluster",
    "percentile",
    "avx2",
]
PACKAGES = (
    "numpy numba xarray dask distributed zarr scipy torch flox numbagg bottleneck pykeops xclim datafusion duckdb"
)
PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"


def record(name, text):
    block = re.compile(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)")
    PAGE.write_text(block.sub(lambda found: f"{found[1]}{text}\n{found[2]}", PAGE.read_text("utf-8")), "utf-8")


def printed(row):
    print(row, flush=True)
    return row


def main(names):
    # Numba reads this on import. It keeps numbagg on one thread, like every other peer.
    os.environ["NUMBA_NUM_THREADS"] = "1"
    from threadpoolctl import threadpool_limits

    import xeinfold as xf

    from .harness import machine, summary

    for title in MODULES:
        is_whole = not names or title in names
        found = vars(importlib.import_module(f".{title}", __package__))
        chosen = [f for f in found if f.startswith("bench_") and (is_whole or f"{title}.{f[6:]}" in names)]
        lines = [f"{machine()}.", "", "| Job | Measured | Target | Met |", "|---|---|---|---|"]
        print(*[title, *lines] * bool(chosen), sep="\n")
        with threadpool_limits(1), xf.set_options(threads=1):
            rows = [printed(row) for name in chosen for row in found[name]()]
        if is_whole:
            totals = list(map(printed, summary(rows))) if title == "everyday" else []
            record(title, "\n".join(map(str, [*lines, *totals, *rows])))
            record(
                "versions", ", ".join(f"{name} {importlib.metadata.version(name)}" for name in PACKAGES.split()) + "."
            )


if __name__ == "__main__":
    main(sys.argv[1:])
