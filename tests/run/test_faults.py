"""Schedulers, threads and processes, and the faults that they meet."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import xarray as xr
from dask._task_spec import convert_legacy_graph
from dask.local import nested_get
from dask.order import order
from distributed import Client, Nanny, Scheduler, SpecCluster
from support import S, assert_same_bits, jobs, nothing_kept, random, series

import xeinfold as xf
from xeinfold.kernels import compiler
from xeinfold.run import memory

pytestmark = pytest.mark.usefixtures("as_if_large")


@pytest.fixture(scope="module")
def ds():
    return xr.Dataset({"x": (("t", "d"), random(500, 6))})


def die_once(block, marker):
    if not os.path.exists(marker):
        open(marker, "w").close()
        os._exit(1)
    return block


def vector_bytes():
    return compiler.registers().size


def test_a_cluster_of_unlike_workers_one_of_which_dies(ds, tmp_path):
    lazy = ds.chunk(t=90)
    lazy.x.data = lazy.x.data.map_blocks(die_once, str(tmp_path / "died"), meta=lazy.x.data._meta)
    narrow = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    workers = {
        name: {"cls": Nanny, "options": {"nthreads": 1, "host": "127.0.0.1", "env": env}}
        for name, env in (("own", {}), ("narrow", narrow))
    }
    scheduler = {"cls": Scheduler, "options": {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}}
    with SpecCluster(workers, scheduler) as cluster, Client(cluster, set_as_default=False) as client:
        assert set(client.run(vector_bytes).values()) == {32, vector_bytes()}
        for result, expected in zip(jobs(lazy), jobs(ds), strict=True):
            assert_same_bits(result.compute(scheduler=client), expected)
        # The scheduler makes the tasks, so that it can make fewer for a slice.
        assert_same_bits(jobs(lazy)[1][100:120].compute(scheduler=client), jobs(ds)[1][100:120])
    assert (tmp_path / "died").exists()


def test_tasks_may_run_twice_and_change_no_input(ds):
    def twice(graph, keys, **_):
        graph, values = (
            convert_legacy_graph(dict(graph.__dask_graph__() if hasattr(graph, "__dask_graph__") else graph)),
            {},
        )
        for key in sorted(graph, key=order(graph).get):
            graph[key](values)
            values[key] = graph[key](values)
            if isinstance(values[key], np.ndarray):
                values[key] = values[key].view()
                values[key].flags.writeable = False
        return nested_get(keys, values)

    def running(ds):
        return ds.x.einfold.fold(xf.sum(), over="t", where=xf.causal("t"))

    for result, expected in zip(
        [*jobs(ds.chunk(t=90)), running(ds.chunk(t=90))], [*jobs(ds), running(ds)], strict=True
    ):
        assert_same_bits(result.compute(scheduler=twice), expected)


def test_many_threads_compile_a_kernel_once(ds):
    def fold(_):
        return ds.einfold.fold(xf.sum(np.tanh(S("x")) - 1), over="t")

    with mock.patch.object(compiler, "_read", wraps=compiler._read) as looked_up, ThreadPoolExecutor(8) as pool:
        first, *others = pool.map(fold, range(8))
    assert looked_up.call_count == 1
    for other in others:
        assert_same_bits(other, first)


def test_the_processes_scheduler(ds):
    assert_same_bits(jobs(ds.chunk(t=200))[0].compute(scheduler="processes", num_workers=2), jobs(ds)[0])


def smooth_bytes(ds):
    return jobs(ds)[1].values.tobytes()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_fork_after_first_use(ds):
    expected = smooth_bytes(ds)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(smooth_bytes, [ds]).get(60) == expected


@pytest.mark.parametrize("features", [8, 4096], ids=["short tiles", "tiles of a minute"])
def test_ctrl_c_stops_a_fold_and_the_next_works(features):
    def endless(count):
        x = xr.DataArray(np.broadcast_to(1.0, (count, features)), dims=("t", "d"))
        return x.einfold.attention(x, x, x[:, 0], over="t", features="d")

    endless(10)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    timer = threading.Timer(0.5, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        endless(600_000)  # Many minutes, if nothing stops it.
        time.sleep(1)
    assert (endless(10) == 1).all()


def test_ctrl_c_during_a_compile_stops_the_fold_and_the_next_works(tmp_path, monkeypatch):
    def interrupt_in_callback(frame, event, _):
        if event == "call" and frame.f_code.co_name == "_raw_object_cache_notify":  # LLVM hands over the machine code.
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setenv("XEINFOLD_CACHE_DIR", str(tmp_path))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with xf.set_options(threads=1), nothing_kept(), mock.patch.dict(compiler._loaded, clear=True):
        sys.setprofile(interrupt_in_callback)
        try:
            with pytest.raises(KeyboardInterrupt):
                series([1, 2]).einfold.fold(xf.count(), over="t")
        finally:
            sys.setprofile(None)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        assert series([1, 2]).einfold.fold(xf.count(), over="t") == 2


def test_progress_shows_a_bar_and_changes_nothing(ds, capsys):
    with mock.patch.object(memory, "PATIENCE", 0):
        plain = jobs(ds)[0]
        assert not capsys.readouterr().err
        with xf.set_options(progress=True):
            assert_same_bits(jobs(ds)[0], plain)
    assert "fold:   0%|" in capsys.readouterr().err
