"""Drawn chunks that reach each kind of schedule, run in a drawn order, give the bits of the run in memory."""

import graphlib
from unittest import mock

import dask
import numpy as np
import pytest
import xarray as xr
from dask._task_spec import convert_legacy_graph
from dask.local import nested_get
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same_bits, many_tasks, random, short_leaves

import xeinfold as xf
from benchmarks import peaks
from xeinfold.run.graph import FoldLayer
from xeinfold.run.step import Step
from xeinfold.schedule import bands
from xeinfold.schedule.sweep import Sweep

LIMIT = 2**16


def has_bands(layer):
    return len(layer.bands) > 1


def has_panels(layer):
    return Sweep(layer.bands[0]).panels > 1


def has_chains(layer):
    return any(len(chain) > 1 for job, _ in layer.bands[0].distinct_jobs() for chain in job.chains)


def has_merge_tree(layer):
    return any(len(job.chains) > layer.bands[0].fan_in for job, _ in layer.bands[0].distinct_jobs())


# For each kind: a maker of data, a fold, and the least and most length of a chunk.
KINDS = {
    has_bands: (
        lambda **how: peaks.maps(24, 48).copy(data=random(24, 48, 96, dtype="float32", **how)),
        lambda x: x.einfold.smooth(xf.gaussian(xf.great_circle(), 300)),
        {"lat": (6, 8), "lon": (6, 8)},
    ),
    has_panels: (
        lambda **how: xr.DataArray(random(16, 30, 80, **how), dims=("t", "y", "x")),
        lambda x: x.einfold.smooth(xf.gaussian(xf.distance("y", "x"), 1)),
        {"y": (7, 9), "x": (7, 9)},
    ),
    has_chains: (
        lambda **how: xr.DataArray(random(800, 4, **how), dims=("t", "d")),
        lambda x: x.einfold.attention(x, x, x, over="t", features="d", where=xf.causal("t")),
        {"t": (50, 64)},
    ),
    has_merge_tree: (
        lambda **how: xr.DataArray(random(300, 4, **how), dims=("t", "d")),
        lambda x: x.einfold.fold(xf.var(), over="t"),
        {"t": (7, 40)},
    ),
}


def in_random_order(rng, held):
    """A scheduler that runs any task that is ready, and lists the bytes that each step is given and returns."""

    def get(graph, keys, **_):
        graph = convert_legacy_graph(dict(graph.__dask_graph__() if hasattr(graph, "__dask_graph__") else graph))
        sorter = graphlib.TopologicalSorter({key: task.dependencies for key, task in graph.items()})
        sorter.prepare()
        done, ready = {}, []
        while sorter.is_active():
            ready = sorted([*ready, *sorter.get_ready()], key=str)
            task = graph[key := ready.pop(rng.integers(len(ready)))]
            done[key] = task({each: done[each] for each in task.dependencies})
            if isinstance(getattr(task, "func", None), Step):
                held.append(sum(getattr(done[each], "nbytes", 0) for each in (key, *task.dependencies)))
            sorter.done(key)
        return nested_get(keys, done)

    return get


@pytest.mark.parametrize("is_reached", KINDS)
@settings(max_examples=max(3, settings.default.max_examples // 10))
@given(st.integers(0, 99), st.sampled_from([0, 0.1]), st.data())
def test_each_kind_of_schedule_in_any_order(is_reached, seed, gaps, data):
    make, fold, lengths = KINDS[is_reached]
    x, held = make(seed=seed, gaps=gaps), []
    chunks = {dim: data.draw(st.integers(*bounds)) for dim, bounds in lengths.items()}
    config = {"array.chunk-size": LIMIT // 2, "optimization.fuse.active": False}
    with short_leaves(), many_tasks(), dask.config.set(config), mock.patch.object(bands, "COLUMNS", 2):
        lazy = fold(x.chunk(chunks))
        assert any(is_reached(layer) for layer in lazy.data.dask.layers.values() if isinstance(layer, FoldLayer))
        assert_same_bits(lazy.compute(scheduler=in_random_order(np.random.default_rng(seed), held)), fold(x))
    assert 0 < max(held) <= 2 * LIMIT
