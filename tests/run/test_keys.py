"""One key means one task, in every slice and copy of a fold's graph."""

import itertools

import dask
import numpy as np
import pytest
import xarray as xr
from dask.graph_manipulation import bind, clone
from support import S, T, assert_same_bits, by_reference, many_tasks, random, short_leaves, watched

import xeinfold as xf

X = xr.DataArray(random(320, 6), dims=("t", "d"))
FOLDS = {
    "smoother": lambda x: x.einfold.smooth(xf.gaussian("t", 3)),
    "running": lambda x: x.einfold.fold(xf.sum(), over="t", where=xf.causal("t")),
    "chains": lambda x: x.einfold.attention(x, x, x, over="t", features="d"),
    "median": lambda x: x.einfold.fold(xf.median(), over="t", where=xf.window("t", 9)),
    "shared": lambda x: x.einfold.fold({"a": xf.min(), "b": xf.max()}, over="t", where=S("t") % 2 == T("t") % 2).b,
}
SLICES = slice(None), slice(0, 200), slice(101, 320), slice(55, 163)


def assert_one_task_a_key(arrays):
    """By the test of dask's scheduler: the dependencies are the same."""
    graphs = [dict(array.__dask_optimize__(array.dask, array.__dask_keys__())) for array in arrays]
    for a, b in itertools.combinations(graphs, 2):
        assert [key for key in a.keys() & b.keys() if a[key].dependencies != b[key].dependencies] == []


@pytest.mark.parametrize("name", ["smoother", "running", "chains", "shared"])  # A median's blocks are joined.
def test_slices_share_the_tasks_of_whole_blocks(name):
    with many_tasks(), short_leaves():
        x = X.chunk(t=20)
        result = FOLDS[name](x)
        assert_one_task_a_key([result[part].data for part in SLICES[1:]])
        with dask.config.set({"optimization.fuse.active": False}):
            graphs = [dict(dask.optimize((result - x)[part].data)[0].dask) for part in SLICES]
    for graph in graphs[1:]:
        own = [key for key in graph if key[0].startswith("fold")]
        assert own
        assert all(graph[key].dependencies == graphs[0][key].dependencies for key in own)


@pytest.mark.parametrize("aggregate", [xf.mean(), xf.median()], ids=["mean", "median"])
def test_slices_wait_for_the_same_cuts(aggregate):
    grid = xr.DataArray(random(120, 96), dims=("y", "x"))
    disc = xf.offset("y") ** 2 + xf.offset("x") ** 2 < 10
    parts = np.s_[:, :], np.s_[:72, :48], np.s_[24:, 24:], np.s_[48:72, 48:72]
    with many_tasks():
        x, reads = watched(grid, 24)
        result = x.einfold.fold(aggregate, over=["y", "x"], where=disc)
        with dask.config.set({"optimization.fuse.active": False}):
            graphs = [dict(dask.optimize(result[part].data)[0].dask) for part in parts]
        found = result[parts[-1]].compute(scheduler="sync")
    assert any(key[0].startswith("fold-wait") for key in graphs[-1])
    for graph in graphs[1:]:
        assert all(graph[key].dependencies == graphs[0][key].dependencies for key in graph if key[0].startswith("fold"))
    assert len(reads) == 9
    assert_same_bits(found, grid.einfold.fold(aggregate, over=["y", "x"], where=disc)[parts[-1]])


@pytest.mark.parametrize("name", FOLDS)
def test_slices_that_cut_blocks_have_keys_of_their_own(name):
    with short_leaves():
        result, expected = FOLDS[name](X.chunk(t=2)), FOLDS[name](X)
    assert_one_task_a_key([result[part].data for part in SLICES[1:]])
    for part in SLICES:
        assert_same_bits(result[part].compute(scheduler="sync"), expected[part])


@pytest.mark.parametrize("name", [*FOLDS, "reference"])
def test_dask_can_validate_clone_and_bind_a_fold(name):
    run = FOLDS.get(name, lambda x: by_reference(FOLDS["smoother"], x))
    (x, reads), (other, other_reads) = watched(X, {"t": 320 if name == "reference" else 80}), watched(X, {"t": 80})
    with short_leaves():
        result, expected = run(x).data, run(X).values
    (result + 1).dask.validate()
    for copy in clone(result, omit=x.data), clone(clone(result, omit=x.data), omit=x.data):
        assert set(copy.dask) & set(result.dask) == set(x.data.dask)
        np.testing.assert_array_equal(copy.compute(scheduler="sync"), expected)
    reads.clear()
    np.testing.assert_array_equal(bind(result, other.data, omit=x.data).compute(scheduler="sync"), expected)
    assert (len(reads), len(other_reads)) == (x.data.npartitions, 4)
