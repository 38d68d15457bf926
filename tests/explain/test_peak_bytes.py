"""The memory that a plan promises, against the memory that a run takes."""

from unittest import mock

import dask.array as da
import pytest
import xarray as xr
from support import random, room_for

import xeinfold as xf
from benchmarks import peaks
from xeinfold.schedule import blocks


@pytest.mark.parametrize("case", list(peaks.cases(1100, 48)), ids=lambda case: case[0])
def test_peak_bytes_bounds_the_largest_task(case):
    planned, measured = peaks.planned_and_measured(*case[1:])
    assert measured <= planned <= 2 * measured


@pytest.mark.parametrize("case", list(peaks.cases_in_memory(400, 48)), ids=lambda case: case[0])
def test_peak_bytes_bounds_a_fold_in_memory(case):
    with xf.set_options(threads=4):
        planned, measured = peaks.planned_and_measured(*case[1:])
    assert measured <= planned <= 2 * measured


@pytest.mark.parametrize("case", list(peaks.other_strategies(200, 32)), ids=lambda case: case[0])
def test_peak_bytes_bounds_the_other_strategies(case):
    _, method, lazy, arguments = case
    for obj in lazy, lazy.compute():
        with xf.set_options(threads=4):
            planned, measured = peaks.planned_and_measured(method, obj, arguments)
        assert measured <= planned <= 2 * measured + 2**20


def test_peak_bytes_counts_the_results_of_earlier_passes():
    ds = xr.Dataset({f"v{n}": (("t", "c"), random(4, 50_000, seed=n)) for n in range(20)})
    planned, measured = peaks.planned_and_measured("fold", ds, {"aggregate": xf.mean(), "over": "t"})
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
