"""How a fold on dask is divided into tasks: thin chunks, large ones, slices and memory."""

import pickle
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from dask.order import order
from dask.utils import key_split
from hypothesis import given, settings
from hypothesis import strategies as st
from support import S, assert_same_bits, chunkings, many_tasks, no_computing, random, series, short_leaves, watched

import xeinfold as xf
from benchmarks import peaks
from xeinfold.run.step import Step
from xeinfold.schedule import bands, blocks, tasks
from xeinfold.tiling.ranges import extents

FOLDS = {
    "time": lambda x: x.einfold.smooth(xf.gaussian("time", "2D")),
    "sphere": lambda x: x.einfold.smooth(xf.gaussian(xf.great_circle(), 700)),
    "groups": lambda x: x.einfold.fold(xf.mean(), over="time", by="time.dayofweek"),
    "running": lambda x: x.einfold.fold(xf.sum(), over="time", where=xf.causal("time")),
    "best": lambda x: x.einfold.fold(xf.max_by("time", "x", k=2), over="time", where=xf.window("time", "3D")),
}
X = peaks.maps(40, 12).copy(data=random(40, 12, 24, dtype="float32", gaps=0.1))


def room_for(size):
    return dask.config.set({"array.chunk-size": size // 2})


def tasks_of(lazy):
    return dict(dask.optimize(lazy.data)[0].dask)


@pytest.mark.parametrize("name", FOLDS)
@settings(max_examples=settings.default.max_examples // 4)
@given(chunkings(X.sizes), st.sampled_from([2**12, 2**15, 2**28]), st.data())
def test_any_slice_under_any_memory_limit_has_the_same_bits(name, chunks, limit, data):
    expected = FOLDS[name](X)
    index = tuple(data.draw(st.just(slice(None)) | st.slices(size)) for size in expected.shape)
    with many_tasks(), room_for(limit), pytest.MonkeyPatch.context() as patch:
        patch.setattr(tasks, "PORTION_BYTES", 2**8)
        patch.setattr(tasks, "COLUMNS", 5)
        patch.setattr(blocks, "_WIDE_BYTES", 0)
        lazy = FOLDS[name](X.chunk(chunks))
        assert all(lazy.chunksizes[dim] == own for dim, own in chunks.items() if dim in lazy.dims)
        assert_same_bits(lazy.compute(scheduler="sync")[index], expected[index])
        forwards = tuple(
            slice(*sorted(s.indices(n)[:2])) if s.step in (None, 1) else slice(None)
            for s, n in zip(index, lazy.shape, strict=True)
        )
        assert_same_bits(lazy[forwards].compute(scheduler="sync"), expected[forwards])


def test_thin_chunks_of_wide_data_are_folded_together_but_a_slice_reads_only_its_reach():
    x = xr.DataArray(random(70, 9000, gaps=0.1), dims=("t", "cell"))
    lazy, reads = watched(x, {"t": 1})
    kernel = xf.gaussian("t", 1)
    result, expected = lazy.einfold.smooth(kernel), x.einfold.smooth(kernel)
    assert (result.chunks, lazy.einfold.explain.smooth(kernel).tasks) == (lazy.chunks, 2)
    assert_same_bits(result.compute(), expected)
    assert len(reads) == 70
    reads.clear()
    assert_same_bits(result[30].compute(), expected[30])
    assert sorted(reads) == [(n, 0) for n in range(26, 35)]


def test_tiny_chunks_are_folded_together():
    x = series(random(4000))
    for options in {}, {"where": xf.window("t", 3)}:
        assert x.chunk(4).einfold.explain.fold(xf.mean(), over="t", **options).tasks < 30
        assert_same_bits(*(y.einfold.fold(xf.mean(), over="t", **options).compute() for y in (x.chunk(4), x)))


def test_a_huge_chunk_is_shared_among_tasks():
    ds = xr.Dataset({name: (("t", "d"), da.ones((2**17, 64), chunks=-1)) for name in "qkv"})
    assert ds.einfold.explain.attention(over="t", features="d").tasks >= 8
    assert ds.einfold.attention(over="t", features="d").chunks == ds.v.chunks


@pytest.mark.parametrize("chunks", [{"time": 1}, {"time": 24}, {"lat": 90, "lon": 90}], ids=str)
def test_tasks_on_fine_maps_stay_small(chunks):
    x = peaks.maps(1926, 720, **chunks)
    with no_computing():
        plans = [
            x.einfold.explain.smooth(xf.gaussian("time", "10D")),
            x.einfold.explain.smooth(xf.gaussian("time.dayofyear", 15), onto={"dayofyear": range(1, 367)}),
            x.einfold.explain.fold(xf.std(), over="time", by="time.month"),
            x.einfold.explain.fold(xf.std(), over="time", where=xf.window("time", "15D")),
        ]
    assert max(plan.peak_bytes for plan in plans) < 350e6


@pytest.mark.parametrize("case", list(peaks.cases(1100, 48)), ids=lambda case: case[0])
def test_peak_bytes_bounds_the_largest_task(case):
    planned, measured = peaks.planned_and_measured(*case[1:])
    assert measured <= planned <= 2 * measured


@pytest.mark.parametrize("case", list(peaks.cases_in_memory(400, 48)), ids=lambda case: case[0])
def test_peak_bytes_bounds_a_fold_in_memory(case):
    with xf.set_options(threads=4):
        planned, measured = peaks.planned_and_measured(*case[1:])
    assert measured <= planned <= 2 * measured


def test_peak_bytes_counts_tasks_that_only_move_data():
    x = xr.DataArray(da.ones((400, 4000), chunks=(20, 100)), dims=("t", "c"), name="x")
    whole = x.copy(data=da.ones(x.shape, chunks=-1))
    cuts = x, {"aggregate": xf.mean(weights=whole), "over": "t"}
    best = {"aggregate": xf.min_by("x", "x", k=5), "over": "t", "where": xf.window("t", 3)}
    with room_for(2**21), mock.patch.object(blocks, "_TASK_WORK", 2**24):
        for obj, arguments in cuts, (x.chunk(t=100, c=-1), best):
            planned, measured = peaks.planned_and_measured("fold", obj, arguments)
            assert measured <= planned <= 2 * measured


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


def test_dask_sweeps_along_the_sources_and_can_spill_every_key():
    result = peaks.maps(1200, 180, time=100).einfold.smooth(xf.gaussian("time", "3D")).data
    graph = dict(result.dask)
    graph["all"] = dask.task_spec.Task(
        "all", len, dask.task_spec.List(*(dask.task_spec.TaskRef(k) for k in dask.core.flatten(result.__dask_keys__())))
    )
    turns = order(graph)
    assert [key[1] for key in sorted(graph, key=turns.get) if key[0] == result.name] == list(range(12))[::-1]
    assert max(len(str(key)) for key in graph) < 100  # A file's name has room for the key, quoted, and a suffix.


@pytest.mark.parametrize("dims", [("time", "lat", "lon"), ("lon", "time", "lat")], ids="-".join)
def test_rows_that_share_their_sources_are_joined(dims):
    x = peaks.maps(24, 48).copy(data=random(24, 48, 96, dtype="float32", gaps=0.1)).transpose(*dims)
    lazy, kernel = x.chunk(lat=6, lon=6), xf.gaussian(xf.great_circle(), 300)
    with many_tasks(), room_for(2**16), mock.patch.object(bands, "COLUMNS", 2):
        result, plan = lazy.einfold.smooth(kernel), lazy.einfold.explain.smooth(kernel)
        steps = [task.func for task in dict(result.data.dask).values() if isinstance(getattr(task, "func", 0), Step)]
        assert plan.tasks == len(steps)
        widths = {step.box[dims.index("lat")][0]: extents(step.box)[dims.index("lon")] for step in steps}
        assert (widths[0], widths[18], widths[42], result.chunks) == (96, 6, 96, lazy.chunks)
        expected, part = x.einfold.smooth(kernel), {"lat": slice(3, 20), "lon": slice(10, 20)}
        assert_same_bits(result.compute(scheduler="sync"), expected)
        assert_same_bits(result[part].compute(scheduler="sync"), expected[part])


def test_dask_sweeps_a_wide_grid_one_panel_at_a_time():
    x = xr.DataArray(da.ones((7716, 240, 720), chunks=(-1, 30, 30), dtype="float32"), dims=("t", "y", "x"))
    result = x.einfold.smooth(xf.gaussian(xf.distance("y", "x"), 2)).data
    turns = order(dict(result.dask))
    reads = [key[2:] for key in sorted(turns, key=turns.get) if key[0] == x.data.name]
    # A panel is four chunks wide, and reads one more. Its first row of blocks reads two rows of chunks.
    steps = [(max(column - 1, 0) // 4, max(row, 1)) for row, column in reads]
    assert (len(steps), steps) == (8 * 24, sorted(steps))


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


def test_empty_chunks():
    x = series(random(30))
    for fold in lambda y: y.einfold.smooth(xf.window("t", 2)), lambda y: y.einfold.fold(xf.sum(S(y)), over="t"):
        assert_same_bits(fold(x.chunk(t=(0, 10, 0, 20, 0))).compute(), fold(x))
    assert np.size(x[:0].chunk().einfold.smooth(xf.window("t", 2)).compute()) == 0
