"""How a fold on dask is divided into tasks: thin chunks, large ones, slices and memory."""

from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from dask.order import order
from hypothesis import given, settings
from hypothesis import strategies as st
from support import S, assert_same_bits, chunkings, many_tasks, no_computing, random, room_for, series, watched

import xeinfold as xf
from benchmarks import peaks
from xeinfold.run.block import Block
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


@pytest.mark.parametrize("dims", [("time", "lat", "lon"), ("lat", "time", "lon")])
def test_short_rows_of_taps_are_gathered_with_their_columns_innermost(dims):
    x = peaks.maps(70, 12).copy(data=random(70, 12, 24, dtype="float32", gaps=0.1)).transpose(*dims)
    with many_tasks(), mock.patch.object(Block, "run_all", autospec=True, side_effect=Block.run_all) as runs:
        result = FOLDS["sphere"](x.chunk(lat=6, lon=6)).compute(scheduler="sync")
    assert {call.args[0].program.along_sources for call in runs.call_args_list} == {False}
    assert_same_bits(result, FOLDS["sphere"](x))


def test_empty_chunks():
    x = series(random(30))
    for fold in lambda y: y.einfold.smooth(xf.window("t", 2)), lambda y: y.einfold.fold(xf.sum(S(y)), over="t"):
        assert_same_bits(fold(x.chunk(t=(0, 10, 0, 20, 0))).compute(), fold(x))
    assert np.size(x[:0].chunk().einfold.smooth(xf.window("t", 2)).compute()) == 0
