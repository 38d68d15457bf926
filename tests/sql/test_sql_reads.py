"""xf.Context reads, holds and orders what the host does."""

import gc
import tracemalloc
import weakref
from collections import Counter
from unittest import mock

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import xarray_sql
from hypothesis import given, settings
from hypothesis import strategies as st
from support import random
from test_sql import ENDINGS, assert_same_rows, attention, plain_folds
from xarray.core import indexing

import xeinfold as xf
from xeinfold.sql import inputs

CONTEXTS = xf.Context, xarray_sql.Context
WEIGHTED = "SELECT t, SUM(x * w) AS y FROM a JOIN w USING (c) {} GROUP BY t"


class Archive(xr.backends.BackendArray):
    """An array on disk, which counts how often each of its chunks along the first dimension is read."""

    def __init__(self, values, chunk):
        self.values, self.chunk, self.shape, self.dtype = values, chunk, values.shape, values.dtype
        self.reads = []

    def __getitem__(self, key):
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key):
        block = xr.Variable([f"d{n}" for n in range(len(key))], self.values)[key].values.copy()
        if block.size:
            self.reads += np.unique(np.arange(self.shape[0])[key[0]] // self.chunk).tolist()
        return block


class Opener(xr.backends.BackendEntrypoint):
    def open_dataset(self, filename_or_obj, *, drop_variables=None, dataset):
        return dataset


def opened(ds, chunk, on_dask=False):
    """`ds` as `open_dataset` gives it, and the `Archive` behind its variable x."""
    archive = Archive(ds.x.values, chunk)
    lazy = ds.assign(x=xr.Variable(ds.x.dims, indexing.LazilyIndexedArray(archive)))
    lazy = xr.open_dataset("archive", engine=Opener, dataset=lazy)
    return lazy.chunk({ds.x.dims[0]: chunk}) if on_dask else lazy, archive


def weighted(make, values, chunk=1, on_dask=False, **coords):
    ds, archive = opened(xr.Dataset({"x": (("t", "c"), values)}, coords), chunk, on_dask)
    context = make().from_dataset("a", ds, chunks={"t": chunk})
    return context.from_dataset("w", xr.Dataset({"w": ("c", np.arange(1.0, values.shape[1] + 1))})), archive


scans = st.sampled_from(
    [
        "SELECT * FROM q",
        "SELECT t, d, x * 2 AS x FROM q r",
        "SELECT t, d, x FROM q WHERE t >= 6 ORDER BY t DESC, d",
        "SELECT q.t, q.d, q.x + k.x AS x FROM q JOIN k USING (t, d) WHERE q.t < 4 ORDER BY q.t, q.d",
    ]
)
folds = st.builds(
    "SELECT * FROM ({}) WHERE {} ORDER BY {}".format,
    plain_folds
    | st.just("SELECT q.t, SUM(q.x * k.x) AS y FROM q JOIN k USING (t, d) GROUP BY q.t")
    | st.just(f"SELECT t, SUM(x) AS y FROM ({attention(ending=ENDINGS[2])}) GROUP BY t"),
    st.sampled_from(["true", "t < 3", "t BETWEEN 5 AND 9", "t < 2 OR t > 13", "t > 14"]),
    st.sampled_from(["t", "t DESC"]),
)


@settings(max_examples=settings.default.max_examples // 4)
@given(scans | folds, st.sampled_from(["up", "down", "shuffled"]), st.booleans(), st.sampled_from([0, 0.1]))
def test_rows_order_laziness_reads_and_memory_are_the_hosts(query, order, on_dask, gaps):
    labels = {"up": np.arange(16), "down": np.arange(16)[::-1], "shuffled": np.arange(16) * 5 % 16}[order]
    contexts, seen = [make() for make in CONTEXTS], []
    for context in contexts:
        archives = []
        for name in "qkv":
            values = random(16, 3, seed=ord(name), gaps=gaps)
            ds, archive = opened(xr.Dataset({"x": (("t", "d"), values)}, {"t": labels, "d": [2, 1, 0]}), 4, on_dask)
            context.from_dataset(name, ds, chunks={"t": 4})
            archives.append(archive)

        def reads(archives=archives):
            counts = Counter((n, chunk) for n, archive in enumerate(archives) for chunk in archive.reads)
            for archive in archives:
                archive.reads.clear()
            return counts

        result = context.sql(query)
        assert not reads()
        result.to_arrow_table()
        first = reads()
        result.to_arrow_table()
        # Whatever a run kept, the next would not read.
        assert reads() == first or not isinstance(context, xf.Context)
        dims = [dim for dim in ("t", "d") if dim in result.schema().names]
        dataset = result.to_dataset(dims, template="q")
        at_the_call = reads()
        seen.append((first, at_the_call, dataset, xarray_sql.to_dataset(result, dims) if "ORDER" in query else None))
    (first, at_the_call, dataset, converted), (hosts_first, hosts_at_the_call, hosts_dataset, hosts_converted) = seen
    assert first <= hosts_first
    assert at_the_call <= hosts_at_the_call
    assert dataset.chunks == hosts_dataset.chunks
    xr.testing.assert_allclose(dataset, hosts_dataset, rtol=1e-9)
    if converted is not None:
        xr.testing.assert_allclose(converted, hosts_converted, rtol=1e-9)
    if "ORDER BY" in query:
        assert_same_rows(*contexts, query)


@pytest.mark.parametrize("table", ["a", "m.lat"])
def test_a_plain_scan_keeps_its_labels_order_and_reads_nothing(table):
    ds, archive = opened(xr.Dataset({"x": ("lat", [1.0, 2, 3, 4])}, {"lat": [40, 30, 20, 10]}), 2, on_dask=True)
    context = xf.Context().from_dataset("a", ds).from_dataset("m", ds.assign(other=("z", [1.0])))
    result = context.sql(f"SELECT * FROM {table}").to_dataset(template=table)
    assert (result.lat.values.tolist(), archive.reads) == ([40, 30, 20, 10], [])
    assert result.x.values.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("on_dask", [False, True])
@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("t < 2", [0, 1]),
        ("t BETWEEN 7 AND 8 AND x IS NOT NULL", [7, 8]),
        ("t = 3 OR t > 398", [3, 399]),
        ("t > 500", []),
    ],
)
def test_a_fold_reads_once_the_chunks_that_where_keeps(where, kept, on_dask):
    values = random(400, 5, gaps=0.1)
    context, archive = weighted(xf.Context, values, on_dask=on_dask)
    query = WEIGHTED.format(f"WHERE {where}")
    assert len(context.explain_folds(query).folds) == 1
    result = context.sql(query)
    assert not archive.reads
    np.testing.assert_allclose(result.to_pandas().y, np.nansum(values[kept] * np.arange(1, 6), axis=1))
    assert sorted(archive.reads) == kept


@pytest.mark.parametrize("fused", [False, True])
def test_an_archive_larger_than_memory_is_pruned_by_dates(fused):
    times = pd.date_range("1940", periods=200_000, freq="h")
    context, archive = weighted(xf.Context, np.broadcast_to(1.0, (200_000, 100_000)), chunk=10, t=times)
    where = "WHERE t >= '1950-01-01' AND t < '1950-01-01T03:00:00'"
    query = WEIGHTED.format(where) if fused else f"SELECT t, SUM(DISTINCT x * (c + 1)) AS y FROM a {where} GROUP BY t"
    assert len(context.explain_folds(query).folds) == fused
    assert context.sql(query).to_pandas().y.tolist() == [100_000 * 100_001 / 2] * 3
    assert archive.reads == [times.get_loc("1950-01-01 00:00") // 10]


def test_a_filter_above_a_fold_prunes_it():
    values = random(40, 5)
    context, archive = weighted(xf.Context, values, on_dask=True)
    expected, query = values @ np.arange(1, 6), WEIGHTED.format("")
    rounded = context.sql(f"SELECT round(y) AS y FROM ({query}) WHERE t IN (1, 5, 6, 30, 31)").to_pandas()
    assert rounded.y.tolist() == expected[[1, 5, 6, 30, 31]].round().tolist()
    assert sorted(archive.reads) == [1, 5, 6, 30, 31]
    whole = context.sql(query).to_pandas().y.values
    archive.reads.clear()
    lazy = context.sql(query).to_dataset(["t"], template="a")
    assert not archive.reads
    assert lazy.y[3:5].values.tobytes() == whole[3:5].tobytes()
    assert sorted(archive.reads) == [3, 4]


@pytest.mark.parametrize("query", [WEIGHTED.format("WHERE t < 9 OR t > 30"), "SELECT * FROM pairs"])
@pytest.mark.parametrize("gaps", [0, 0.1])
def test_pruned_folds_have_the_same_bits_however_the_data_is_held(query, gaps):
    values, bits = random(40, 70, gaps=gaps), set()
    ds = xr.Dataset({"x": (("t", "c"), values)})
    for held, chunk in (ds, 40), (opened(ds, 3)[0], 3), (ds.chunk(t=7, c=20), 7):
        context = xf.Context().from_dataset("a", held, chunks={"t": chunk})
        context.from_dataset("w", xr.Dataset({"w": ("c", random(70))}))
        context.sql("CREATE VIEW pairs AS SELECT a.t, SUM(a.x * b.x) AS y FROM a, a b WHERE a.t > 4 GROUP BY a.t")
        assert len(context.explain_folds(query).folds) == 1
        bits.add(context.sql(query).to_pandas().y.values.tobytes())
    assert len(bits) == 1


def test_a_fold_of_many_pairs_reads_twice_only_what_it_cannot_hold():
    query = "SELECT a.t, b.t AS u, SUM(a.x * b.x) AS y FROM a JOIN a b USING (c) GROUP BY 1, 2"
    values, bits = random(40, 30, gaps=0.1), set()
    for room, times in (values.nbytes, 1), (values.nbytes - 1, 2):
        context, archive = weighted(xf.Context, values, chunk=10)
        with mock.patch.object(inputs, "HELD_BYTES", room):
            bits.add(context.sql(query).to_pandas().y.values.tobytes())
            assert Counter(archive.reads) == dict.fromkeys(range(4), times)
            bits.add(context.sql(query).to_dataset(["t", "u"], chunks={"t": 7}).y.values.tobytes())
    assert len(bits) == 1


def test_a_file_is_read_a_little_at_a_time_and_not_kept(tmp_path):
    values = random(1000, 10_000)
    xr.Dataset({"x": (("t", "c"), values)}).to_netcdf(tmp_path / "a.nc")
    with xr.open_dataset(tmp_path / "a.nc") as ds, dask.config.set(num_workers=2):
        context = xf.Context().from_dataset("a", ds, chunks={"t": 20})
        context.from_dataset("w", xr.Dataset({"w": ("c", np.ones(10_000))}))
        context.sql(WEIGHTED.format("")).collect()  # Compiling takes memory too.
        tracemalloc.start()
        try:
            result = context.sql(WEIGHTED.format(""))
            planning = tracemalloc.get_traced_memory()[1]
            rows = result.to_pandas()
            kept, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    np.testing.assert_allclose(rows.y, values.sum(axis=1))
    assert max(planning, kept) < values.nbytes / 20
    assert peak < values.nbytes / 4


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("leave", ["deregister", "drop"])
def test_a_replaced_table_is_freed(leave, labelled):
    values, query = random(6), "SELECT a.t, SUM(b.x) AS y FROM a, a b GROUP BY a.t"
    context = xf.Context().from_dataset("a", xr.Dataset({"x": ("t", values)}, {"t": range(6)} if labelled else {}))
    result, alive, total = context.sql(query), weakref.ref(values), values.sum()
    context.deregister_table("a") if leave == "deregister" else context.sql("DROP TABLE a")
    context.from_dataset("a", xr.Dataset({"x": ("t", [1.0])}))
    del values
    np.testing.assert_allclose(result.to_pandas().y, [total] * 6)
    del result
    context.sql(query).collect()  # The host lets go of Python objects when it next runs.
    gc.collect()
    assert alive() is None
