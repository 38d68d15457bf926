"""The everyday queries read each chunk once, skip those that the host skips, and hold little of a lazy table."""

import tracemalloc
from collections import Counter
from unittest import mock

import dask
import numpy as np
import pytest
import xarray_sql
from test_sql_reads import opened

import xeinfold as xf
from benchmarks.everyday_sql import JOBS, climate_tables, with_tables
from xeinfold.sql import rows

QUERIES = {name: query.replace("2000-01-03", "2000-01-01") for name, (_, _, query) in JOBS.items()}
CHUNK, CELLS = 6, 36 * 72


def lazily(make, tables, on_dask, chunk=CHUNK):
    era, archive = opened(tables["era"], chunk, on_dask)
    context = with_tables(make(), {name: ds for name, ds in tables.items() if name != "era"})
    return context.from_dataset("whole", era, chunks={"time": chunk}), archive


def sorted_rows(context, query):
    return context.sql(query).to_arrow_table().sort_by([(dim, "ascending") for dim in ("time", "lat", "lon")])


@pytest.mark.parametrize("on_dask", [False, True])
@pytest.mark.parametrize("job", QUERIES)
def test_the_chunks_that_the_host_reads_are_read_once_for_each_scan(job, on_dask):
    tables, counts = climate_tables(10 * CHUNK * CELLS), []
    for make in xarray_sql.Context, xf.Context:
        context, archive = lazily(make, tables, on_dask)
        kept = "time >= '2000-01-01T14:00:00' AND time < '2000-01-02T12:00:00'"
        context.sql(f"CREATE VIEW era AS SELECT * FROM whole WHERE {kept}")
        result = context.sql(QUERIES[job])
        assert not archive.reads
        result.to_arrow_table()
        counts.append(Counter(archive.reads))
    assert context.explain_folds(QUERIES[job]).folds
    assert sorted(counts[1]) == [2, 3, 4, 5]
    assert max(counts[1].values()) <= QUERIES[job].count("FROM era") + QUERIES[job].count("JOIN era")
    assert counts[1] <= counts[0]


@pytest.mark.parametrize(
    "query",
    [QUERIES["anomaly"], "SELECT time, lat, lon, x - AVG(x) OVER (PARTITION BY lat, lon) AS x FROM era"],
    ids=range(2),
)
def test_a_small_fold_that_all_parts_of_a_result_share_runs_once(query):
    context, archive = lazily(xf.Context, climate_tables(10 * CHUNK * CELLS), on_dask=True)
    context.sql("CREATE VIEW era AS SELECT * FROM whole")
    whole = sorted_rows(context, query)
    archive.reads.clear()
    with mock.patch.object(rows, "WINDOW_CELLS", 2 * CHUNK * CELLS):
        assert sorted_rows(context, query).equals(whole)
    assert Counter(archive.reads) == dict.fromkeys(range(10), 2)


@pytest.mark.parametrize(("job", "on_dask"), [("zonal", False), ("area", True), ("spread", False), ("boxes", True)])
def test_memory_is_a_small_part_of_a_lazy_table(job, on_dask):
    tables = climate_tables(CHUNK * CELLS)
    first = tables["era"].x.values[0]
    time = tables["era"].time.values[0] + np.arange(12_000).astype("m8[h]")
    era = tables["era"].drop_dims("time").assign_coords(time=time)
    tables["era"] = era.assign(x=(("time", "lat", "lon"), np.broadcast_to(first, (len(time), *first.shape))))
    context, _ = lazily(xf.Context, tables, on_dask, chunk=240)
    context.sql("CREATE VIEW era AS SELECT * FROM whole")
    assert context.explain_folds(QUERIES[job]).folds
    with dask.config.set({"num_workers": 2, "array.chunk-size": "8MiB"}):
        context.sql(QUERIES[job]).collect()  # Compiling takes memory too.
        tracemalloc.start()
        try:
            context.sql(QUERIES[job]).collect()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < tables["era"].x.nbytes / 2
