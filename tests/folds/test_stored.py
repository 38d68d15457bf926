"""Stored pairs, and masks that read arrays other than labels."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from scipy.special import softmax
from support import S, T

import xeinfold as xf

SAME_DOC = S("doc") == T("doc")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, "float32")


def tokens(count):
    data = {name: (("h", "t", "d"), normal(2, count, 8, seed=ord(name))) for name in "qkv"}
    return xr.Dataset(data, {"t": np.arange(count) * 2})


def attend(ds, **options):
    return ds.einfold.attention(over="t", features="d", **options)


def planned(ds, **options):
    return ds.einfold.explain.attention(over="t", features="d", **options)


def by_numpy(ds, bias, queries=None):
    q = ds.q.values if queries is None else queries
    return softmax(q.astype(float) @ ds.k.values.swapaxes(1, 2) / np.sqrt(8) + bias, axis=-1) @ ds.v.values


def test_a_stored_mask_and_bias_give_one_answer_in_every_layout():
    ds, bias = tokens(150), normal(2, 150, 150)
    ds = ds.assign(bias=(("h", "tq", "t"), bias), mask=(("tq", "t"), normal(150, 150, seed=1) > 0))
    given = {"where": xf.pairwise("mask", t="tq"), "bias": xf.pairwise("bias", t="tq")}
    result = attend(ds, **given)
    assert result.dims == ("h", "t", "d") and result.t.equals(ds.t)
    np.testing.assert_allclose(result, by_numpy(ds, np.where(ds["mask"], bias, -np.inf)), atol=1e-5)
    assert "product" in str(planned(ds, **given)) and "as large as the pairs" in str(planned(ds, **given))
    for layout in np.asfortranarray, lambda x: np.repeat(x, 2, -1)[..., ::2]:
        other = ds.assign({name: ds[name].copy(data=layout(ds[name].values)) for name in ("bias", "mask")})
        xr.testing.assert_identical(attend(other, **given), result)
    xr.testing.assert_identical(attend(ds.chunk(t=70, tq=40, h=1), **given).compute(), result)


def test_queries_on_a_dimension_of_their_own_take_a_plain_bias():
    ds = tokens(100).assign(q=(("h", "tq", "d"), normal(2, 37, 8)), bias=(("tq", "t"), normal(37, 100)))
    assert "lanes across tq" in str(planned(ds, bias="bias"))
    result = attend(ds, bias="bias").transpose("h", "tq", "d")
    np.testing.assert_allclose(result, by_numpy(ds, ds.bias.values), atol=1e-5)


@pytest.mark.parametrize("engine", ["tiled", "reference"])
def test_stored_weights_onto_other_labels(engine):
    x = xr.DataArray(normal(70, 3).astype(float), {"t": np.arange(70)}, ("t", "c"))
    weights = xr.DataArray(np.abs(normal(70, 5)).astype(float), {"t": x.t, "new": np.arange(5) + 0.5})
    with xf.set_options(engine=engine):
        result = x.einfold.smooth(xf.pairwise(weights, t="new"), onto={"t": weights.new.values})
    xr.testing.assert_allclose(result, x.weighted(weights).mean("t").rename(new="t").transpose("t", "c"))


@pytest.mark.parametrize(
    ("change", "twins", "message"),
    [
        (lambda m: m, {"t": "other"}, "not a dimension"),
        (lambda m: m, {"d": "tq"}, "not in over"),
        (lambda m: m, {"t": "t"}, "cannot be in over"),
        (lambda m: m[:3], {"t": "tq"}, "has length 4"),
        (lambda m: m.assign_coords(tq=[6, 4, 2, 0]), {"t": "tq"}, "in order"),
        (lambda m: m.assign_coords(t=[1, 2, 3, 4]), {"t": "tq"}, "differ"),
    ],
)
def test_pairs_that_do_not_fit_are_refused(change, twins, message):
    mask = change(xr.DataArray(np.ones((4, 4), bool), dims=("tq", "t")))
    with pytest.raises(ValueError, match=message):
        attend(tokens(4), where=xf.pairwise(mask, **twins))


def test_a_variable_skips_tiles_in_memory_and_gives_the_same_bits_on_dask():
    ds = tokens(700).assign(doc=("t", np.arange(700) // 90))
    plan, lazy = planned(ds, where=SAME_DOC), ds.chunk(t=200)
    assert plan.tiles_visited == planned(ds.set_coords("doc"), where=SAME_DOC).tiles_visited < plan.tiles_total / 2
    assert "unplanned" not in str(plan) and "not in memory" in str(planned(lazy, where=SAME_DOC))
    for other in lazy, lazy.assign(doc=ds.doc):
        xr.testing.assert_identical(attend(other, where=SAME_DOC).compute(), attend(ds, where=SAME_DOC))


def test_no_plan_outlives_the_values_of_a_variable():
    ds = tokens(700).assign(doc=("t", np.zeros(700, int)))
    for length in 90, 400, 33:
        ds.doc.values[:] = doc = np.arange(700) // length
        expected = by_numpy(ds, np.where(doc[:, None] == doc, 0, -np.inf))
        np.testing.assert_allclose(attend(ds, where=SAME_DOC), expected, atol=1e-5)


def test_shuffled_labels_cost_what_matches():
    doc = np.random.default_rng(0).integers(0, 20, 1500)
    ds = tokens(1500).assign_coords(doc=("t", doc))
    plan, result = planned(ds, where=SAME_DOC), attend(ds, where=SAME_DOC)
    assert plan.tiles_visited < plan.tiles_total / 3
    np.testing.assert_allclose(result, by_numpy(ds, np.where(doc[:, None] == doc, 0, -np.inf)), atol=1e-5)
    xr.testing.assert_identical(attend(ds.chunk(t=400), where=SAME_DOC).compute(), result)


@pytest.mark.parametrize("days", [[103, 101], [365, 2, 180]])
def test_equal_times_read_only_the_chunks_that_match(days):
    values, read = normal(370, 6), set()

    def chunk(block_id):
        read.add(block_id[0])
        return values[block_id[0] * 10 :][:10]

    data = da.map_blocks(chunk, chunks=((10,) * 37, (6,)), meta=values[:0, :0])
    x = xr.DataArray(data, {"time": xr.date_range("2000", periods=370)}, ("time", "c"))
    valid = xr.DataArray(x.time.values[days], dims="case")
    result = x.einfold.fold(xf.mean(), over="time", where=S("time") == T(valid))
    np.testing.assert_array_equal(result.transpose("case", "c").compute(scheduler="sync"), values[days])
    assert read == {day // 10 for day in days}
