"""What the dask graph of a fold holds."""

import pickle

import dask
import dask.array as da
import xarray as xr
from dask.utils import key_split
from support import assert_same_bits, many_tasks, random, series, short_leaves

import xeinfold as xf
from benchmarks import peaks


def tasks_of(lazy):
    return dict(dask.optimize(lazy.data)[0].dask)


def test_one_result_of_a_shared_pass_may_be_persisted():
    x = series(random(12)).chunk(5)
    both = x.einfold.fold({"low": xf.min(), "high": xf.max()}, over="t", where=xf.window("t", 2))
    for a, b in (both.low, both.high), (both.high, both.low):
        assert_same_bits((a + b.persist()).compute(), (a + b).compute())


def test_a_petabyte_is_planned_without_making_its_tasks():
    shape, chunks = (25_000, 10_000, 721, 1440), (24, 1, 721, 1440)
    x = xr.DataArray(da.ones(shape, chunks=chunks, dtype="float32"), dims=("time", "member", "lat", "lon"))
    assert x.nbytes > 1e15
    plan, result = x.einfold.explain.smooth(xf.gaussian("time", 3)), x.einfold.smooth(xf.gaussian("time", 3))
    assert plan.tasks == x.data.npartitions
    assert plan.peak_bytes < 350e6
    assert not result.data.dask.layers[result.data.name].is_materialized()


def test_a_table_in_memory_enters_the_graph_once():
    weights = xr.DataArray(random(360, 720), dims=("lat", "lon"))
    mean = peaks.maps(3000, 360, time=30).einfold.fold(xf.mean(weights=weights), over=["lat", "lon"])
    for graph in mean.data.dask, tasks_of(mean):
        assert weights.nbytes < len(pickle.dumps(graph)) < 2 * weights.nbytes


def test_arrays_that_change_after_the_call_do_not_change_its_result():
    weights, x = series([1.0, 3.0, 5.0]), series([0.0, 4.0, 9.0]).chunk(1).assign_coords(at=("t", [0.0, 1, 9]))
    mean = x.einfold.smooth(xf.window("at", 2), weights=weights.expand_dims(z=2))
    weights[:], x.at.values[:] = 1, 0
    assert mean.values.tolist() == [[3, 3], [3, 3], [9, 9]]


def test_states_of_causal_attention_form_chains():
    with short_leaves(), many_tasks():
        x = xr.DataArray(random(4096, 4), dims=("t", "d")).chunk(t=128)
        graph = dict(x.einfold.attention(x, x, x, over="t", features="d", where=xf.causal("t")).data.dask)
    states = [
        sum(key_split(key) == "fold-state" for key in getattr(task, "dependencies", ())) for task in graph.values()
    ]
    assert (max(states), sum(states)) == (1, 31 * 32 // 2)
