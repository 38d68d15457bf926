"""Clusters, faults, and arrays as they come."""

import multiprocessing
import os
import signal
import threading
import time

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from support import S, assert_close, assert_same_bits, check, many_tasks, random, series, short_leaves, watched

import xeinfold as xf


def jobs(ds):
    with short_leaves(), many_tasks():
        return [
            ds.einfold.attention("x", "x", "x", over="t", features="d", where=xf.causal("t")),
            ds.x.einfold.smooth(xf.gaussian("t", 9)),
            ds.x.einfold.fold(xf.var(), over="t"),
        ]


@pytest.fixture(scope="module")
def ds():
    return xr.Dataset({"x": (("t", "d"), random(500, 6))})


def die_once(block, marker):
    if not os.path.exists(marker):
        open(marker, "w").close()
        os._exit(1)
    return block


def test_a_worker_that_dies_costs_no_bit(ds, tmp_path):
    lazy = ds.chunk(t=90)
    lazy.x.data = lazy.x.data.map_blocks(die_once, str(tmp_path / "died"), meta=lazy.x.data._meta)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        for result, expected in zip(jobs(lazy), jobs(ds), strict=True):
            assert_same_bits(result.compute(scheduler=client), expected)
    assert (tmp_path / "died").exists()


def test_the_processes_scheduler(ds):
    assert_same_bits(jobs(ds.chunk(t=200))[0].compute(scheduler="processes", num_workers=2), jobs(ds)[0])


def smooth_bytes(ds):
    return jobs(ds)[1].values.tobytes()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_fork_after_first_use(ds):
    expected = smooth_bytes(ds)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(smooth_bytes, [ds]).get(60) == expected


def test_ctrl_c_stops_a_fold_and_the_next_works():
    def endless(count):
        x = xr.DataArray(np.broadcast_to(1.0, (count, 8)), dims=("t", "d"))
        return x.einfold.attention(x, x, x, over="t", features="d")

    endless(10)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    timer = threading.Timer(0.5, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        endless(600_000)  # Many minutes, if nothing stops it.
        time.sleep(1)
    assert (endless(10) == 1).all()


def test_progress_changes_nothing(ds):
    with xf.set_options(progress=True):
        shown = jobs(ds)[0]
    assert_same_bits(shown, jobs(ds)[0])


def test_any_strides_and_byte_order(ds):
    x = ds.x.values
    spaced = np.zeros((1000, 12))
    spaced[::2, ::2] = x
    unaligned = np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    for values in spaced[::2, ::2], x[::-1, ::-1].copy()[::-1, ::-1], x.astype(">f8"), np.asfortranarray(x), unaligned:
        for result, expected in zip(jobs(ds.copy(data={"x": values})), jobs(ds), strict=True):
            assert_same_bits(result, expected)


def test_a_packed_file_opened_without_dask(ds, tmp_path):
    ds.where(ds.x < 2).to_netcdf(
        tmp_path / "x.nc", encoding={"x": {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -999}}
    )
    with xr.open_dataset(tmp_path / "x.nc") as opened:
        assert_same_bits(jobs(opened)[1], jobs(xr.load_dataset(tmp_path / "x.nc"))[1])


def test_more_than_2_to_the_31_elements():
    x = xr.DataArray(np.broadcast_to(np.full(2**16, 2**31 - 128, "float32"), (2**15 + 1, 2**16)), dims=("a", "b"))
    result = x.einfold.fold({"count": xf.count(), "mean": xf.mean()}, over=["a", "b"])
    assert (result["count"], result["mean"]) == (2**31 + 2**16, 2**31 - 128)


def test_a_chunk_of_the_wrong_shape_is_refused():
    lying = da.ones(10, chunks=5).map_blocks(lambda block: block[:2], meta=np.ones(0))
    with pytest.raises(ValueError, match="promises"):
        xr.DataArray(lying, dims="t").einfold.fold(xf.sum(), over="t").compute()


def test_thin_chunks_of_wide_data_are_folded_together():
    x = xr.DataArray(random(70, 9000, gaps=0.1), dims=("t", "cell"))
    lazy, reads = watched(x, {"t": 1})
    kernel = xf.gaussian("t", 1)
    result = lazy.einfold.smooth(kernel)
    assert (result.chunks, lazy.einfold.explain.smooth(kernel).tasks) == (lazy.chunks, 2)
    assert_same_bits(result.compute(), x.einfold.smooth(kernel))
    assert len(reads) == 70


@pytest.mark.parametrize(
    "aggregate",
    [xf.mean(weights=xf.gaussian("time.dayofyear", 9) * S("w")), xf.sum(S("x") * S("w")), xf.count(), xf.max()],
    ids=repr,
)
def test_repeated_labels_are_folded_first(aggregate):
    time = xr.date_range("2000", periods=1500)
    x = series(random(1500, gaps=0.2), "time", time=time, w=("time", abs(random(1500, seed=1, gaps=0.1)))).rename("x")
    options = {"over": "time", "where": xf.window("time.dayofyear", 20), "onto": {"dayofyear": range(1, 367)}}
    assert "scattered into groups" in str(x.einfold.explain.fold(aggregate, **options))
    result = check(lambda y: y.einfold.fold(aggregate, **options), x, 200)
    assert_close(result, x[::-1].einfold.fold(aggregate, **options))
