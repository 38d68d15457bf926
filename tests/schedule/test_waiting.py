"""How many bytes wait for a later task, if tasks run one by one in dask's order."""

import itertools
import math
from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from dask.core import flatten
from dask.order import order
from support import assert_same_bits, many_tasks, random

import xeinfold as xf
from benchmarks import peaks
from xeinfold.run.rereads import read_again
from xeinfold.run.step import Step, cut_out


class Store:
    """An array on disk, as dask sees one. It counts its reads."""

    def __init__(self, values):
        self.values, self.shape, self.dtype, self.ndim, self.reads = values, values.shape, values.dtype, values.ndim, []

    def __getitem__(self, where):
        self.reads += [str(where)] * bool(self.values[where].size)
        return self.values[where]


def opened(store, chunks):
    return da.from_array(store, chunks, name=False)


def most_waiting(result, x):
    """The most bytes of whole chunks of `x`, and the most of those and their pieces, as shares of `x`."""
    graph = dict(result.data.dask.cull(set(flatten(result.data.__dask_keys__()))))
    needs = {key: getattr(task, "dependencies", ()) for key, task in graph.items()}
    readers, whole, pieces, most = Counter(key for own in needs.values() for key in own), {}, {}, np.zeros(2)
    for key in sorted(graph, key=order(graph).get):
        if str(key[0]).startswith(x.data.name):
            whole[key] = math.prod(x.data.chunksize)
        elif getattr(graph[key], "func", None) is cut_out:
            pieces[key] = math.prod(graph[key].args[0].shape)
        most = np.maximum(most, [held := sum(whole.values()), held + sum(pieces.values())])
        readers.subtract(needs[key])
        for read in needs[key]:
            if not readers[read]:
                whole.pop(read, None), pieces.pop(read, None)
    return most / x.size


def archive(*chunks):
    x = peaks.maps(7716, 360)
    return x.copy(data=opened(Store(np.broadcast_to(np.float32(0), x.shape)), chunks))


@pytest.mark.parametrize(("is_cheap", "share"), [(True, 0.06), (False, 0.15)])
def test_little_waits_for_a_smoother_on_a_wide_grid(is_cheap, share):
    x = archive(-1, 30, 30).drop_vars(["lat", "lon"])
    x = x if is_cheap else x.copy(data=x.data.map_blocks(lambda chunk: chunk))
    assert most_waiting(x.einfold.smooth(xf.gaussian(xf.distance("lat", "lon"), 2)), x)[1] < share


def test_a_pole_is_read_a_third_at_a_time():
    x = archive(-1, 30, 30)
    polar = x.einfold.smooth(xf.gaussian(xf.great_circle(), 111)).isel(lat=slice(30)).data
    reads = Counter(key[1:] for key in polar.dask.cull(set(flatten(polar.__dask_keys__()))) if x.data.name in key[0])
    assert reads[0, 0, 0] == 3


def test_a_pole_takes_only_the_rows_in_reach_and_half_the_room():
    polar = archive(-1, 30, 30).einfold.smooth(xf.gaussian(xf.great_circle(), 111)).data
    _, crowded = polar.dask.layers[polar.name].bands
    assert crowded.widest_jobs[0].largest_part[0] in (((0, 40),), ((320, 360),))
    assert crowded.largest_task_bytes() <= 2**27


def test_the_poles_do_not_mingle_with_the_other_rows():
    result = archive(-1, 30, 30).einfold.smooth(xf.gaussian(xf.great_circle(), 111)).data
    graph = dict(result.dask.cull(set(flatten(result.__dask_keys__()))))
    steps = [graph[key].func for key in sorted(graph, key=order(graph).get) if hasattr(graph[key], "func")]
    rows = [step.box[1][0] for step in steps if isinstance(step, Step)]
    stretches = [row for row, _ in itertools.groupby(row if row in (0, 330) else "other" for row in rows)]
    assert Counter(stretches) == {0: 1, 330: 1, "other": 1}


def test_whole_chunks_do_not_wait_for_the_last_of_their_pieces():
    x, days = archive(10, -1, -1), {"where": xf.window("time.dayofyear", 15), "onto": {"dayofyear": range(1, 367)}}
    assert most_waiting(x.einfold.fold(xf.quantile(0.9), over="time", **days), x)[0] < 0.1


@pytest.mark.parametrize("is_cheap", [True, False])
def test_panels_read_their_edges_again_if_that_is_cheap(is_cheap):
    x = peaks.maps(8, 24).copy(data=random(8, 24, 48, dtype="float32", gaps=0.1))
    store, kernel = Store(x.values), xf.gaussian(xf.great_circle(), 300)
    lazy = x.copy(data=opened(store, (8, 6, 4)))
    lazy = lazy.where(lazy > -9) * 1 if is_cheap else lazy.copy(data=lazy.data.map_blocks(lambda chunk: chunk))
    with many_tasks(), dask.config.set({"array.chunk-size": 2**11}):
        result = lazy.einfold.smooth(kernel)
    assert_same_bits(result.compute(scheduler="sync"), expected := x.einfold.smooth(kernel))
    assert max(Counter(store.reads).values()) == 1 + is_cheap
    assert_same_bits(result[:, 3:, 10:30].compute(scheduler="sync"), expected[:, 3:, 10:30])


def test_what_is_read_again(tmp_path):
    xr.Dataset({"x": (("a", "b"), random(6, 4))}).chunk(2).to_zarr(tmp_path, consolidated=False)
    x = xr.open_zarr(tmp_path, consolidated=False).x
    for cheap in x, np.sqrt(abs(x - 1)).T.astype("float32"), x.fillna(0) * x:
        again = read_again(cheap.data, 1)
        assert again.name != cheap.data.name
        np.testing.assert_array_equal(*dask.compute(again, cheap.data))
    for other in x.persist(), x.cumsum("a"), x.chunk(a=3), x.copy(data=x.data.map_blocks(lambda chunk: chunk)) + 1:
        assert read_again(other.data, 1) is None
