"""Many groups: tiles and tasks take ranges of them, and memory follows the input and the result."""

from unittest import mock

import numpy as np
import pytest
import xarray as xr
from support import assert_same_bits, check, nothing_kept, random
from xarray.groupers import UniqueGrouper

import xeinfold as xf
from benchmarks import peaks
from xeinfold.tiling.strategies import stream


def table(rows, groups, *columns):
    rng = np.random.default_rng(0)
    coords = {"g": ("t", rng.permutation(rows) % groups), "u": ("t", rng.random(rows))}
    coords |= {"a": ("t", np.arange(rows) % 500), "b": ("t", rng.permutation(rows) % 500)}
    return xr.DataArray(random(rows, *columns, gaps=0.1), coords, ("t", "c")[: 1 + len(columns)], name="x")


def in_bins(count, of="u"):
    return xf.bins(of, np.linspace(0, 1, count + 1), name="bin")


@pytest.mark.parametrize(
    ("columns", "aggregate", "by"),
    [
        ((11,), xf.var(), "g"),
        ((), xf.min_by("x", "u", k=2), "g"),
        ((2,), xf.var(), in_bins(37)),
        ((11,), xf.mean(), in_bins(37, "x")),
    ],
    ids=["named", "ranks", "bins", "bins in each column"],
)
def test_ranges_of_groups_change_no_bit(columns, aggregate, by):
    x = table(200, 37, *columns)

    def run(x):
        return x.einfold.fold(aggregate, over="t", by=by)

    whole = run(x)
    with mock.patch.multiple(stream, _ALONG_STATE_BYTES=64, _TILE_STATE_BYTES=64), nothing_kept():
        with mock.patch.object(stream.Stream, "data_bytes", lambda *_: 600):
            assert x.chunk().einfold.explain.fold(aggregate, over="t", by=by).tasks > 1
            check(run, x, {"t": 70}, {"t": -1})
            assert_same_bits(run(x), whole)


@pytest.mark.parametrize("threads", [1, 16])
@pytest.mark.parametrize(
    ("shape", "by"),
    [
        ((100_000, 100_000, 2), "g"),
        ((100_000, 100_000, 2), {"g": UniqueGrouper()}),
        ((2000, 1, 2), ["a", "b"]),
        ((100_000, 1, 2), in_bins(100_000)),
    ],
    ids=["named", "grouper", "two keys", "bins"],
)
def test_memory_follows_the_input_and_the_result(shape, by, threads):
    x = table(*shape)
    with xf.set_options(threads=threads):
        result = x.einfold.fold(xf.var(), over="t", by=by)
        taken = peaks.allocated(lambda: x.einfold.fold(xf.var(), over="t", by=by))
    assert taken <= 10 * (x.nbytes + result.nbytes)


@pytest.mark.parametrize("chunk", [-1, 10_000])
@pytest.mark.parametrize("by", ["g", ["a", "b"], in_bins(100_000)], ids=["named", "two keys", "bins"])
def test_many_groups_are_split_into_small_tasks(by, chunk):
    x = table(100_000, 100_000, 2).chunk(t=chunk)
    plan, result = (call.fold(xf.var(), over="t", by=by) for call in (x.einfold.explain, x.einfold))
    assert 8 <= plan.tasks <= 64
    assert plan.peak_bytes <= 3 * (x.nbytes + result.nbytes)
