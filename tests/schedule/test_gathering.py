"""Quantiles on dask, where the sources of an output lie in many chunks and outweigh a task."""

from collections import Counter

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from dask.order import order
from dask.utils import key_split
from hypothesis import given, settings
from hypothesis import strategies as st
from support import S, assert_same_bits, chunkings, many_tasks, no_computing, random, room_for, series, watched

import xeinfold as xf
from benchmarks import peaks
from xeinfold.schedule import oversized

X = peaks.maps(800, 6).copy(data=random(800, 6, 12, dtype="float32", gaps=0.1))


def days_of_year(half_width):
    return {"over": "time", "where": xf.window("time.dayofyear", half_width), "onto": {"dayofyear": range(1, 367)}}


FOLDS = {
    "day of the year": days_of_year(2),
    "time": {"over": "time"},
    "month": {"over": "time", "by": "time.month"},
    "moving": {"over": "time", "where": xf.window("time", "15D")},
    "map": {"over": ["lat", "lon"]},
}


def archive(**chunks):
    x = peaks.maps(7716, 360)
    return x.copy(data=da.ones(x.shape, dtype="float32", chunks=tuple(chunks.get(dim, -1) for dim in x.dims)))


def task_kinds(result):
    return Counter(key_split(key) for key in result.data.dask)


@pytest.mark.parametrize("name", FOLDS)
@settings(max_examples=settings.default.max_examples // 5)
@given(chunkings(X.sizes), st.sampled_from([None, 7, 50]), st.sampled_from([2**15, 2**17]), st.data())
def test_any_slice_from_any_chunks_under_any_limit_has_the_same_bits(name, chunks, days, limit, data):
    expected = X.einfold.fold(xf.quantile(0.9), **FOLDS[name])
    index = tuple(slice(*sorted(data.draw(st.sets(st.integers(0, n), min_size=2, max_size=2)))) for n in expected.shape)
    with many_tasks(), room_for(limit), pytest.MonkeyPatch.context() as patch:
        patch.setattr(oversized, "_bytes_a_value", lambda _: 1)
        lazy = X.chunk(chunks | ({"time": days} if days else {})).einfold.fold(xf.quantile(0.9), **FOLDS[name])
    assert_same_bits(lazy[index].compute(scheduler="sync"), expected[index])


def test_thin_chunks_are_joined_and_cut_in_rounds_and_read_once():
    x = xr.DataArray(random(200, 4000, dtype="float32"), dims=("t", "cell"))
    lazy, reads = watched(x, {"t": 1})
    with many_tasks(), room_for(2**17):
        result, blocks = (
            lazy.einfold.fold(xf.median(), over="t"),
            lazy.einfold.explain.fold(xf.median(), over="t").tasks,
        )
    assert blocks > 32
    assert task_kinds(result)["fold-regroup"] > 0
    assert_same_bits(result.compute(scheduler="sync"), x.einfold.fold(xf.median(), over="t"))
    assert len(reads) == 200


@pytest.mark.parametrize(
    "chunks", [{"time": 1}, {"time": 10}, {"time": 365, "lat": 90}, {"lat": 30, "lon": 30}], ids=str
)
def test_an_archive_gives_small_tasks_not_too_many_and_regular_chunks(chunks):
    x = archive(**chunks)
    for options in days_of_year(2), days_of_year(15), FOLDS["time"], FOLDS["month"], {"over": list(x.dims)}:
        with no_computing():
            plan, result = (where.fold(xf.quantile(0.9), **options) for where in (x.einfold.explain, x.einfold))
        assert plan.peak_bytes < 300e6
        assert task_kinds(result).total() < x.data.npartitions * 3 + 20_000
        assert all(len(set(own[:-1])) <= 1 and own[-1] <= own[0] for own in result.chunks)


def test_few_chunks_wait_for_the_days_of_the_year():
    x = archive(time=10)
    result = x.einfold.fold(xf.quantile(0.9), **days_of_year(2)).data
    graph = dict(result.dask)
    turns, first, last = order(graph), {}, {}
    for key in sorted(graph, key=turns.get):
        if key_split(key) == "fold":
            for part in graph[key].dependencies:
                for chunk in (part, *graph[part].dependencies):
                    if chunk[0] == x.data.name:
                        last[chunk] = turns[key]
                        first.setdefault(chunk, turns[chunk])
    waiting = max(sum(first[chunk] <= turn <= last[chunk] for chunk in first) for turn in first.values())
    assert len(first) == x.data.npartitions > 5 * waiting


@pytest.mark.parametrize("name", [*FOLDS, "all"])
def test_tasks_stay_within_the_plan(name):
    x = peaks.maps(1100, 24, time=10)
    with room_for(2**21):
        arguments = {"aggregate": xf.quantile(0.9), **FOLDS.get(name, {"over": list(x.dims)})}
        planned, measured = peaks.planned_and_measured("fold", x, arguments)
    assert measured <= planned < (2**24 if name == "all" else 2**22)  # A stream takes small chunks together.


def assert_same_by_histograms(x, aggregate, **options):
    expected, lazy = x.einfold.fold(aggregate, **options), x.chunk(t=150)
    with many_tasks(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(oversized, "_bytes_a_value", lambda _: 2**40)
        assert "selection" not in str(lazy.einfold.explain.fold(aggregate, **options))
        assert_same_bits(lazy.einfold.fold(aggregate, **options).compute(scheduler="sync"), expected)


@settings(max_examples=settings.default.max_examples // 5)
@given(st.lists(st.floats(width=32), min_size=1, max_size=12), st.floats(0, 1), st.integers(0, 9))
def test_histograms_find_any_floats(values, q, seed):
    x = series(np.random.default_rng(seed).choice(np.array([*values, 0.0, -0.0], "float32"), 400))
    assert_same_by_histograms(x, xf.quantile([0, q, 1]), over="t")


def test_histograms_find_integers_and_keep_gaps():
    x = series(np.random.default_rng(0).integers(-(2**63), 2**63 - 1, 400))
    assert_same_by_histograms(x, xf.quantile([0, 0.3, 1], method="nearest"), over="t")
    columns = xr.DataArray(random(400, 3, dtype="float32"), dims=("t", "column"))
    columns[:, 0] = columns[7, 1] = np.nan
    for skipna in True, False:
        assert_same_by_histograms(columns, xf.median(), over="t", skipna=skipna, fill_value=-1)


def test_histograms_take_weights_groups_and_windows():
    x = series(random(400, dtype="float32", gaps=0.1), t=np.arange(400), kind=("t", np.arange(400) % 3))
    weights = series(np.arange(400) % 7 / 10)
    assert_same_by_histograms(x, xf.quantile([0, 0.5, 1], method="inverted_cdf", weights=weights), over="t")
    assert_same_by_histograms(x, xf.median(), over="t", by="kind")
    assert_same_by_histograms(x.rename("x"), xf.median(), over="t", by=xf.bins("x", [-9, -8, 0, 1]))
    assert_same_by_histograms(
        x, xf.median(), over="t", where=xf.window("t", 90) & (S(x) < 1), onto={"t": [0, 200, 900]}
    )
