"""SQL by the clock, from text to Arrow rows, with both cores."""

import subprocess
import sys
import time

import xarray as xr
import xarray_sql

import xeinfold as xf

from .harness import Row, best_times, random, seconds

ATTENTION = """
WITH scores AS (SELECT q.t AS i, k.t AS j, SUM(q.x * k.x) / 8.0 AS s
                FROM q JOIN k ON q.d = k.d WHERE q.t >= k.t GROUP BY q.t, k.t),
     weights AS (SELECT i, j, exp(s - MAX(s) OVER (PARTITION BY i)) AS w FROM scores),
     norm AS (SELECT i, SUM(w) AS z FROM weights GROUP BY i)
SELECT w.i AS t, v.d, SUM(w.w * v.x) / n.z AS x
FROM weights w JOIN v ON w.j = v.t JOIN norm n ON w.i = n.i GROUP BY w.i, v.d, n.z"""
REGRESSION = """
SELECT a.t, SUM(exp(-power(a.x - b.x, 2) / 0.5) * b.y) / SUM(exp(-power(a.x - b.x, 2) / 0.5)) AS y
FROM p a CROSS JOIN p b GROUP BY a.t"""
LONG = """
import re
from benchmarks.sql import *
def kilobytes(field): return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
context = registered(xf.Context(), tokens(65536))
before = kilobytes("VmRSS")
start = time.perf_counter()
context.sql(ATTENTION).to_arrow_table()
print(kilobytes("VmHWM") - before, time.perf_counter() - start)
"""


def tokens(count):
    return {name: xr.Dataset({"x": (("t", "d"), random(count, 64, dtype="float64", seed=ord(name)))}) for name in "qkv"}


def registered(context, datasets):
    for name, ds in datasets.items():
        context.from_dataset(name, ds, chunks={"t": 512})
    return context


def once(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def against_hosts(job, datasets, query, target):
    """The hosts take seconds, so each runs once. DuckDB gets its tables loaded beforehand."""
    import duckdb

    ours, datafusion, duck = (
        registered(xf.Context(), datasets),
        registered(xarray_sql.Context(), datasets),
        duckdb.connect(),
    )
    for name, ds in datasets.items():
        duck.from_df(ds.to_dataframe().reset_index()).create(name)
    hosts = {
        "DataFusion": once(lambda: datafusion.sql(query).to_arrow_table()),
        "DuckDB": once(lambda: duck.sql(query).to_arrow_table()),
    }
    with xf.set_options(threads=None):
        (taken,) = best_times(lambda: ours.sql(query).to_arrow_table(), repeats=9, clock=time.perf_counter)
    ratio, theirs = min(hosts.values()) / taken, ", ".join(f"{name} {seconds(t)}" for name, t in hosts.items())
    return Row(
        f"{job}, against the faster host", f"{ratio:.0f}× ({seconds(taken)}; {theirs})", f"≥ {target}×", ratio >= target
    )


def bench_attention():
    for count, target in (2048, 100), (4096, 250):
        yield against_hosts(f"Causal attention, {count:,} tokens", tokens(count), ATTENTION, target)


def bench_regression():
    x, y = random(2, 8192, dtype="float64")
    yield against_hosts(
        "Nadaraya–Watson, 8,192 points", {"p": xr.Dataset({"x": ("t", x), "y": ("t", y)})}, REGRESSION, 20
    )


def bench_long():
    growth, taken = map(float, subprocess.check_output([sys.executable, "-c", LONG]).split())
    yield Row(
        "Growth of memory at 65,536 tokens", f"{growth / 1e6:.2f} GB ({seconds(taken)})", "≤ 0.6 GB", growth <= 0.6e6
    )


def bench_no_fold():
    ours, host = (registered(context, tokens(64)) for context in (xf.Context(), xarray_sql.Context()))
    query = "SELECT q.t, q.x + k.x FROM q JOIN k ON q.t = k.t AND q.d = k.d WHERE q.t < 9"
    runs = (lambda context=context: context.sql(query).to_arrow_table() for context in (ours, host))
    with_us, without = best_times(*runs, repeats=30, clock=time.perf_counter)
    yield Row(
        "A query with no fold, beyond the host's time",
        f"{(with_us - without) * 1e3:.1f} ms",
        "< 5 ms",
        with_us - without < 0.005,
    )
