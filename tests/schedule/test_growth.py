"""Tasks grow with the chunks, however the labels are ordered and however low the limit is."""

from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
from support import assert_same_bits, random, series

import xeinfold as xf
from benchmarks import peaks
from xeinfold import shuffling

FOLDS = {
    "running": lambda x: x.einfold.fold(xf.sum(), over="t", where=xf.causal("t")),
    "window": lambda x: x.einfold.fold(xf.mean(), over="t", where=xf.window("t", 5)),
    "taper": lambda x: x.einfold.smooth(xf.gaussian("t", 3)),
}


@pytest.mark.parametrize("name", FOLDS)
def test_shuffled_labels_cost_a_few_tasks_and_edges_a_chunk(name):
    for count in 20, 80:
        x = series(random(count * 200), t=np.random.default_rng(0).permutation(count * 200))
        result = FOLDS[name](x.chunk(200))
        graph = dict(result.data.dask)
        assert len(graph) < 10 * count
        assert sum(len(getattr(task, "dependencies", ())) for task in graph.values()) < 30 * count
        assert_same_bits(result.compute(scheduler="sync"), FOLDS[name](x))


@pytest.mark.parametrize("repeats", [False, True])
def test_chunks_too_large_to_join_are_shuffled_in_rounds(repeats):
    x, order = random(2, 9003), np.random.default_rng(0).choice(9003, 9003, replace=repeats)
    with mock.patch.object(shuffling, "JOINED_BYTES", 0):
        result = shuffling.shuffled(da.from_array(x, (2, 150)), 1, order)
    assert len(result.dask) < 45 * 61  # Dask's own has about 110 for each chunk.
    np.testing.assert_array_equal(result.compute(scheduler="sync"), x[:, order])


def test_splitting_stops_when_tasks_get_no_smaller():
    x = peaks.maps(42, 90, time=7, lat=15, lon=30)
    onto = {"lat": np.linspace(-80, 80, 30), "lon": np.arange(0, 360, 6.0)}
    for lon in x.lon.values, np.random.default_rng(0).permutation(x.lon.values):
        with dask.config.set({"array.chunk-size": "1kB"}):
            plan = x.assign_coords(lon=lon).einfold.explain.smooth(xf.gaussian(xf.great_circle(), 500), onto=onto)
        assert plan.tasks < 10 * x.data.npartitions  # A task for each output would be 75,600.
        assert plan.peak_bytes < x.nbytes / 3
