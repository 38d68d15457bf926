"""The queries that xarray-sql's users write, in CPU time from the text to Arrow rows, beside the host and DuckDB.

`python -m benchmarks.everyday_sql [ROWS [JOB ...]]` runs them at another size, such as `2e6 zonal skill`.
"""

import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr
import xarray_sql

import xeinfold as xf

from .harness import Row, best_times, random, seconds

LATS, LONS, MODELS, LEADS = np.linspace(-87.5, 87.5, 36), np.arange(0.0, 360, 5), 2, 8
MOVING = "SELECT time, lat, lon, AVG(x) OVER (PARTITION BY lat, lon ORDER BY time {} AND CURRENT ROW) AS x FROM era"
# Each has a title, its least speedup over the host, and its text.
JOBS = {
    "zonal": ("Zonal mean", 3, "SELECT lat, AVG(x) AS x FROM era WHERE time >= '2000-01-03' GROUP BY lat"),
    "area": (
        "Area mean",
        3,
        "SELECT time, SUM(x * cos(radians(lat))) / SUM(cos(radians(lat))) AS x FROM era GROUP BY time",
    ),
    "climatology": (
        "Climatology",
        3,
        "SELECT lat, lon, date_part('hour', time) AS hour, AVG(x) AS x FROM era GROUP BY 1, 2, 3",
    ),
    "daily": (
        "Daily maximum",
        3,
        "SELECT lat, lon, date_trunc('day', time) AS day, MAX(x) AS x FROM era GROUP BY 1, 2, 3",
    ),
    "spread": (
        "Spread and counts",
        3,
        "SELECT lat, lon, STDDEV(x) AS s, SUM(CASE WHEN x > 281 THEN 1 ELSE 0 END) AS n FROM era GROUP BY lat, lon",
    ),
    "boxes": (
        "Means in boxes",
        3,
        """SELECT box, time, AVG(x) AS x
           FROM era JOIN boxes ON lat BETWEEN south AND north AND lon BETWEEN west AND east GROUP BY box, time""",
    ),
    "skill": (
        "Forecast skill",
        10,
        """SELECT f.model, f.lead, sqrt(AVG(power(f.x - e.x, 2))) AS rmse
           FROM fc f JOIN era e ON e.time = f.time + f.lead AND e.lat = f.lat AND e.lon = f.lon
           GROUP BY f.model, f.lead""",
    ),
    "regrid": (
        "Regridding by a table of weights",
        3,
        """SELECT time, cell, SUM(x * weight) AS x
           FROM era JOIN links ON lat = from_lat AND lon = from_lon GROUP BY time, cell""",
    ),
    "rows": ("Moving mean, by ROWS", 5, MOVING.format("ROWS BETWEEN 23 PRECEDING")),
    "range": ("Moving mean, by RANGE", 5, MOVING.format("RANGE BETWEEN INTERVAL '23 hours' PRECEDING")),
    "anomaly": (
        "Anomaly",
        1,
        """WITH normal AS (SELECT lat, lon, date_part('hour', time) AS hour, AVG(x) AS x FROM era GROUP BY 1, 2, 3)
           SELECT e.time, e.lat, e.lon, e.x - n.x AS x
           FROM era e JOIN normal n ON e.lat = n.lat AND e.lon = n.lon AND date_part('hour', e.time) = n.hour""",
    ),
}
GROWTH = """
import re, sys
from benchmarks.everyday_sql import *
def kilobytes(field): return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
path, job, on_dask = sys.argv[1:]
era = xr.open_dataset(path, chunks={"time": 240} if on_dask == "True" else None)
small = climate_tables(2e6)
with_tables(xf.Context(), small | {"era": era.isel(time=slice(720))}).sql(JOBS[job][2]).collect()  # It compiles.
before = kilobytes("VmRSS")
for batch in with_tables(xf.Context(), small | {"era": era}).sql(JOBS[job][2]).execute_stream():
    pass
print(kilobytes("VmHWM") - before)
"""


def kelvins(*shape, seed=0):
    """One value in a hundred is NULL."""
    values = 280 + 5 * random(*shape, seed=seed)
    values[np.random.default_rng(seed + 1).random(shape, "float32") < 0.01] = np.nan
    return values


def climate_tables(rows):
    """`era` and `fc` have about that many rows each."""
    steps = max(MODELS * LEADS, int(rows) // (len(LATS) * len(LONS)))
    time, grid = pd.date_range("2000", periods=steps, freq="h"), {"lat": LATS, "lon": LONS}
    era = xr.DataArray(kelvins(steps, len(LATS), len(LONS)), {"time": time, **grid})
    runs = {"model": np.arange(MODELS), "time": time[:: MODELS * LEADS]}
    runs |= {"lead": pd.to_timedelta(6 * np.arange(LEADS), "h"), **grid}
    fc = xr.DataArray(kelvins(*map(len, runs.values()), seed=2), runs)
    south, west = np.linspace(-80, 40, 12), np.linspace(0, 280, 12)
    edges = {"south": south, "north": south + 40, "west": west, "east": west + 70}
    # Each cell of a grid of half the resolution takes the three by three points around it.
    y, x, dy, dx = np.indices((len(LATS) // 2, len(LONS) // 2, 3, 3)).reshape(4, -1)
    links = {
        "cell": y * (len(LONS) // 2) + x,
        "from_lat": LATS[np.minimum(2 * y + dy, len(LATS) - 1)],
        "from_lon": LONS[(2 * x + dx) % len(LONS)],
        "weight": (2 - abs(dy - 1)) * (2 - abs(dx - 1)) / 16,
    }
    return {
        "era": era.to_dataset(name="x"),
        "fc": fc.to_dataset(name="x"),
        "boxes": xr.Dataset({name: ("box", edge) for name, edge in edges.items()}),
        "links": xr.Dataset({name: ("link", column) for name, column in links.items()}),
    }


def with_tables(context, tables):
    for name, ds in tables.items():
        hours = 240 // (MODELS * LEADS) if name == "fc" else 240
        context.from_dataset(name, ds, chunks={"time": hours} if "time" in ds.dims else dict(ds.sizes))
    return context


def duckdb_with(tables):
    """Its tables are loaded beforehand, which is not timed."""
    import duckdb

    connection = duckdb.connect()
    for name, ds in tables.items():
        connection.from_arrow(pa.Table.from_pandas(ds.to_dataframe().reset_index())).create(name)
    return connection


def bench_sql_queries(rows=10_000_000, jobs=tuple(JOBS)):
    tables = climate_tables(rows)
    contexts = with_tables(xf.Context(), tables), with_tables(xarray_sql.Context(), tables), duckdb_with(tables)
    for title, target, query in map(JOBS.get, jobs):
        runs = (lambda context=context, query=query: context.sql(query).to_arrow_table() for context in contexts)
        ours, host, duck = best_times(*runs, repeats=2)
        times = f"{seconds(ours)}; DataFusion {seconds(host)}, DuckDB {seconds(duck)}"
        times += "" if contexts[0].explain_folds(query).folds else "; not fused"
        ratio = host / ours
        yield Row(f"SQL: {title}, against the host", f"{ratio:.1f}× ({times})", f"≥ {target}×", ratio >= target, ratio)


def bench_sql_memory(rows=100_000_000, jobs=("zonal", "climatology", "daily", "regrid", "rows", "anomaly")):
    """Each query runs in a new process, which reads the rows as a stream."""
    with tempfile.TemporaryDirectory() as folder:
        era = climate_tables(rows / 10)["era"].chunk()
        era = xr.concat([era] * 10, "time")
        era.assign_coords(time=pd.date_range("2000", periods=era.sizes["time"], freq="h")).to_netcdf(f"{folder}/era.nc")
        for job in jobs:
            runs = ([sys.executable, "-c", GROWTH, f"{folder}/era.nc", job, str(on_dask)] for on_dask in (True, False))
            on_dask, without = (float(subprocess.check_output(run)) / 1e3 for run in runs)
            title = f"SQL: {JOBS[job][0]}, growth of memory on a file of {era.x.nbytes / 1e6:.0f} MB"
            yield Row(title, f"{on_dask:.0f} MB on dask, {without:.0f} MB without")


if __name__ == "__main__":
    with xf.set_options(threads=1):
        for row in bench_sql_queries(float(sys.argv[1]) if sys.argv[1:] else 1e7, sys.argv[2:] or tuple(JOBS)):
            print(row, flush=True)
