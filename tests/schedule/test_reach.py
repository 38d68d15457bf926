"""Which chunks a fold on dask reads."""

import pytest
import xarray as xr
from support import S, T, random, series, watched

import xeinfold as xf


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (xf.window("t", 5), {0, 1}),
        (xf.window("t", 45), {0, 1, 2, 3, 4, 5}),
        (xf.window(xf.steps("t", periodic=True), before=15), {0, 28, 29}),
        (xf.causal("t"), {0}),
    ],
    ids=repr,
)
def test_a_chunk_depends_only_on_the_chunks_in_reach(mask, expected):
    x, reads = watched(series(random(300)), 10)
    x.einfold.smooth(mask)[:10].compute()
    assert {place for (place,) in reads} == expected


def test_a_dict_reads_each_chunk_once():
    x, reads = watched(series(random(300)), 30)
    x.einfold.fold({"mean": xf.mean(), "std": xf.std(), "max": xf.max()}, over="t").compute()
    assert sorted(reads) == [(n,) for n in range(10)]


def test_equal_labels_read_only_the_chunks_that_hold_them():
    x, reads = watched(series(random(370)), 10)
    wanted = xr.DataArray([203, 7, 207], dims="valid")
    found = x.einfold.fold(xf.sum(), over="t", where=S("t") == T(wanted)).values
    assert sorted(reads) == [(0,), (20,)]
    assert found.tolist() == x.values[[203, 7, 207]].tolist()
