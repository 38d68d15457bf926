"""Kernels for a block's shape (few targets, many features, short rows) give the bits of the general ones."""

import numpy as np
import pytest
import xarray as xr
from fences import fences
from support import SPECIALS, S, T, assert_same_bits, check, random, shaped_kernels, short_leaves

import xeinfold as xf


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_few_queries_have_the_bits_that_they_have_among_many(dtype):
    keys, values = random(2, 300, 70, dtype=dtype), random(2, 300, 11, dtype=dtype, seed=1)
    values[0, 270, 3], values[1, 20, 9], keys[1, 290, 5] = np.inf, np.nan, np.nan
    cache = xr.Dataset({"k": (("h", "t", "d"), keys), "v": (("h", "t", "e"), values)}, {"t": range(300)})
    queries = xr.Dataset({"q": (("h", "t", "d"), random(2, 50, 70, dtype=dtype, seed=2))}, {"t": range(250, 300)})

    def attend(data, onto=queries):
        return data.einfold.attention(over="t", features="d", onto=onto, where=xf.causal("t"))

    with short_leaves():
        many = check(attend, cache)
        with shaped_kernels(), fences(True):
            most = slice(10, 27 if dtype == "float32" else 19)
            for few in slice(49, 50), slice(19, 21), slice(18, 22), slice(3, 10), most:
                assert_same_bits(attend(cache, queries.isel(t=few)), many.isel(t=few))
            reversed_axes = cache.map(lambda array: array.copy(data=np.asfortranarray(array)))
            assert_same_bits(attend(reversed_axes, queries.isel(t=[7])), many.isel(t=[7]))
            for data in cache, cache.chunk(h=1, t=110):
                assert_same_bits(attend(data, queries.isel(t=30)).compute(), many.isel(t=30, drop=True))


def test_a_scalar_query_beside_its_keys_has_the_bits_that_it_has_among_many():
    ds = xr.Dataset({name: (("h", "t", "d"), random(2, 100, 83, dtype="float32", seed=ord(name))) for name in "kv"})
    ds["q"] = ("h", "i", "d"), random(2, 3, 83, dtype="float32")
    ds.k[0, 5, 2] = ds.v[1, 7, 70] = np.nan

    def attend(data):
        return data.einfold.attention(over="t", features="d", skipna=True)

    many = attend(ds)
    with shaped_kernels(), fences(True):
        assert_same_bits(check(attend, ds.isel(i=1)), many.isel(i=1))


@pytest.mark.parametrize("steps", [np.ones(90), 1 + random(90) ** 2], ids=["even", "uneven"])
@pytest.mark.parametrize(
    "call",
    [
        lambda x, onto: x.einfold.smooth(xf.gaussian("t", 4), onto=onto),
        lambda x, onto: x.einfold.fold(xf.sum(), over="t", where=xf.causal("t"), onto=onto),
        lambda x, onto: x.einfold.fold(xf.mean(), over="t", where=abs(xf.offset("t")) < 9, onto=onto),
    ],
    ids=["smoother", "running", "window"],
)
def test_a_scalar_target_has_the_bits_that_it_has_among_many(call, steps):
    x = xr.DataArray(random(90, 5, gaps=0.1), {"t": steps.cumsum()}, ("t", "c"))
    targets = xr.Dataset(coords={"t": x.t[40:60]})
    with shaped_kernels(), fences(True):
        one = check(lambda data: call(data, targets.isel(t=11)), x)
    assert_same_bits(one.drop_vars("t", errors="ignore"), call(x, targets).isel(t=11, drop=True))


@pytest.mark.parametrize(("dtype", "beyond"), [("float32", -95), ("float64", -720)])
def test_an_exponential_weight_has_the_same_bits_beside_one_that_underflows(dtype, beyond):
    sources = xr.Dataset({"x": ("j", np.ones(1, dtype))})
    powers = np.linspace(-0.9 * beyond, 0.9 * beyond, 512, dtype=dtype)

    def weights(p):
        return sources.einfold.fold(xf.sum(np.exp(T("p") * S("x"))), over="j", onto=xr.Dataset({"p": ("i", p)})).values

    mixed = np.stack([powers, np.full_like(powers, beyond)], 1).ravel()
    np.testing.assert_array_equal(weights(mixed)[::2], weights(powers))
    np.testing.assert_allclose(weights(powers), np.exp(powers.astype(float)), rtol=4 * np.finfo(dtype).eps)


def test_wide_tiles_of_columns_have_the_bits_of_narrow_ones():
    ds = xr.Dataset({name: (("t", "d"), random(70, 300, dtype="float32", seed=ord(name)) / 4) for name in "qkv"})
    with fences(True):
        wide = check(lambda data: data.einfold.attention(over="t", features="d"), ds)
    some = ds.assign(v=ds.v.isel(d=slice(250, 300)).rename(d="e")).einfold.attention(over="t", features="d")
    np.testing.assert_array_equal(some, wide.isel(d=slice(250, 300)))


@pytest.mark.parametrize(
    ("aggregate", "where"),
    [(xf.mean("x"), None), (xf.var("x", weights=abs(S("y"))), S("c") < S("t") + 50), (xf.max_by("c", "x"), None)],
)
def test_short_rows_have_the_bits_of_another_layout(aggregate, where):
    x = random(37, 70, gaps=0.1) * 10.0 ** np.random.default_rng(1).integers(-30, 30, (37, 70))
    x[: len(SPECIALS), 66], x[12], x[13], x[14], x[15] = SPECIALS, 0, np.nan, 1e-310, 1e305
    ds = xr.Dataset({"x": (("t", "c"), x), "y": (("t", "c"), random(37, 70, seed=2))}, {"t": range(37), "c": range(70)})
    columns_first = ds.map(lambda array: array.copy(data=np.asfortranarray(array)))
    for length in 3, 70:
        expected = columns_first.isel(c=slice(length)).einfold.fold(aggregate, over="c", where=where)
        with shaped_kernels(), fences(True):
            assert_same_bits(ds.isel(c=slice(length)).einfold.fold(aggregate, over="c", where=where), expected)


def test_a_short_last_dimension_is_not_planned_row_by_row():
    x = xr.DataArray(random(3000, 3), dims=("t", "c"))
    total = check(lambda data: data.einfold.fold(xf.sum(), over=["t", "c"]), x, {"t": 1100, "c": 2})
    assert_same_bits(total, x.T.copy().einfold.fold(xf.sum(), over=["c", "t"]))
    assert x.einfold.explain.fold(xf.sum(), over=["t", "c"]).tiles_total == 3


def test_ties_go_to_the_first_pair_with_a_short_last_dimension():
    x = np.zeros((300, 2))
    x[5, 1] = x[9, 0] = 1
    ds = xr.Dataset({"x": (("t", "c"), x)}, {"t": range(300)})
    assert ds.einfold.fold(xf.max_by("t", "x"), over=["t", "c"]) == 5


def test_the_best_by_a_dot_product():
    features = np.random.default_rng(0).integers(-9, 9, (83, 70)).astype("float32")
    ds = xr.Dataset({"f": (("p", "d"), features)}, {"p": range(83)})
    best = xf.max_by("p", (S("f") * T("f")).sum("d"), k=3)
    with fences(True):
        found = check(lambda data: data.einfold.fold(best, over="p", where=S("p") != T("p")), ds, {"p": 45})
    scores = features @ features.T - np.diag(np.full(83, np.inf))
    np.testing.assert_array_equal(found, np.argsort(-scores, kind="stable")[:, :3])
