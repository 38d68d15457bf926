import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from support import S, T, assert_close, assert_same_bits, check, chunkings, many_tasks, random, sample, short_leaves

import xeinfold as xf

DTYPES = ["float32", "float64"]


def tokens(count, dtype="float64", features=8, columns=7, seed=0):
    q, k = random(2, count, features, dtype=dtype, seed=seed)
    return xr.Dataset(
        {"q": (("t", "d"), q), "k": (("t", "d"), k), "v": (("t", "e"), random(count, columns, dtype=dtype))}
    )


def attend(ds, **options):
    return ds.einfold.attention(**{"over": "t", "features": "d", **options})


def causal(ds, **options):
    return attend(ds, where=xf.causal("t"), **options)


def oracle(q, k, v, mask=True, bias=0.0):
    q, k, v = (np.asarray(x, float) for x in (q, k, v))
    return softmax(np.where(mask, q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]) + bias, -np.inf), axis=-1) @ v


def scored(scores, values, dtype="float64", **options):
    """Attention where every target gives source j the score `scores[j]`."""
    k = np.array(scores, dtype)[:, None]
    ds = xr.Dataset(
        {
            "q": (("t", "d"), np.ones_like(k)),
            "k": (("t", "d"), k),
            "v": (("t", "e"), np.array(values, dtype).reshape(len(k), -1)),
        }
    )
    return attend(ds, scale=1, **options).values.squeeze(-1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("count", "features", "columns"), [(1, 1, 1), (65, 3, 5), (300, 64, 64), (130, 150, 270)])
def test_causal_against_scipy(dtype, count, features, columns):
    ds = tokens(count, dtype, features, columns)
    result = causal(ds)
    assert (result.dims, result.dtype, result.name) == (("t", "e"), dtype, "v")
    assert_close(result, oracle(ds.q, ds.k, ds.v, np.tri(count, dtype=bool)))


def test_more_sources_than_a_leaf():
    ds = tokens(4500)
    result = causal(ds)
    assert_close(result[-3:], oracle(ds.q[-3:], ds.k, ds.v, np.tri(4500, dtype=bool)[-3:]))
    with many_tasks():
        assert_same_bits(causal(ds.chunk(t=1000)).compute(), result)


@pytest.mark.parametrize("dtype", DTYPES)
@given(st.integers(1, 400), st.booleans(), st.integers(1, 3), st.data())
def test_one_bit_pattern(dtype, count, skipna, threads, data):
    ds = tokens(count, dtype, seed=count)
    for name, special in data.draw(
        st.lists(st.tuples(st.sampled_from("qkv"), st.sampled_from([np.nan, np.inf])), max_size=2)
    ):
        ds[name][data.draw(st.integers(0, count - 1)), data.draw(st.integers(0, 6))] = special
    with short_leaves():
        result = check(lambda x: causal(x, skipna=skipna), ds, data.draw(chunkings(ds.sizes)))
        fortran = ds.copy(data={name: np.asfortranarray(x.values[::-1])[::-1] for name, x in ds.items()})
        with xf.set_options(threads=threads), many_tasks():
            assert_same_bits(causal(fortran, skipna=skipna), result)


def test_few_targets_share_their_sources_among_threads():
    ds, queries = tokens(3000), tokens(2).q
    with short_leaves():
        with xf.set_options(threads=1):
            alone = attend(ds, onto=queries)
        with xf.set_options(threads=3), many_tasks():
            assert_same_bits(attend(ds, onto=queries), alone)
    assert_close(alone, oracle(queries, ds.k, ds.v))


def test_batches_and_grouped_queries():
    q, k, v = random(2, 3, 2, 70, 8), random(2, 3, 70, 8, seed=1), random(2, 3, 70, 5, seed=2)
    ds = xr.Dataset(
        {"q": (("b", "h", "g", "t", "d"), q), "k": (("b", "h", "t", "d"), k), "v": (("b", "h", "t", "d2"), v)}
    )
    result = check(attend, ds, {"h": 2, "t": 30, "g": 1})
    assert result.dims == ("b", "h", "t", "g", "d2")
    assert_close(result.transpose("b", "h", "g", ...), oracle(q, k[:, :, None], v[:, :, None]))


def test_cross_attention_by_onto_and_by_another_dimension():
    ds, queries = tokens(90), tokens(40, seed=3).q.assign_coords(t=np.arange(40) * 2)
    expected = oracle(queries, ds.k, ds.v)
    by_onto = attend(ds, onto=queries.to_dataset())
    assert_close(by_onto, expected)
    xr.testing.assert_identical(by_onto.t, queries.t)
    by_dim = attend(ds.assign(q=queries.rename(t="s")))
    assert by_dim.dims == ("s", "e")
    assert by_dim.values.tobytes() == by_onto.values.tobytes()


def test_alibi_and_stored_bias():
    ds = tokens(100).assign(slope=("h", [0.5, 0.1]), stored=(("s", "t"), random(100, 100)))
    steps = np.subtract.outer(np.arange(100), np.arange(100))
    alibi = check(lambda x: causal(x, bias=-S("slope") * xf.steps("t")), ds, {"t": 33})
    assert_close(
        alibi.transpose("h", ...), oracle(ds.q, ds.k, ds.v, steps >= 0, -ds.slope.values[:, None, None] * steps)
    )
    stored = check(lambda x: attend(x, bias="stored"), ds.assign(q=ds.q.rename(t="s")), {"t": 33, "s": 70})
    assert_close(stored, oracle(ds.q, ds.k, ds.v, bias=ds.stored.values))


@pytest.mark.parametrize(
    "mask",
    [
        xf.window("t", before=20),
        xf.causal("t") & (T("doc") == S("doc")),
        xf.window("t", 3) | (S("t") < 2),
        S("doc") != 1,
    ],
    ids=repr,
)
def test_masks(mask):
    check(lambda x: attend(x, where=mask), tokens(260).assign_coords(doc=("t", np.arange(260) // 100)), {"t": 47})


def test_ragged_lengths():
    ds = xr.concat([tokens(150, seed=n) for n in range(3)], "b").assign(length=("b", [150, 0, 70]))
    ds.v[2, 70:], ds.k[2, 70:] = np.nan, np.inf
    result = check(lambda x: attend(x, where=S("t") < S("length"), fill_value=-1), ds, {"t": 40, "b": 2})
    assert_close(result[2], oracle(ds.q[2], ds.k[2, :70], ds.v[2, :70]))
    assert (result[1] == -1).all()


@pytest.mark.parametrize("empty", ["t", "d", "e"])
def test_size_zero(empty):
    ds = tokens(5).isel({empty: slice(0)})
    result = check(causal, ds, {})
    assert result.shape == ds.v.shape
    if empty == "d":
        assert_close(result, ds.v.cumsum("t") / np.arange(1, 6)[:, None])


def test_no_sources_for_some_targets():
    assert (attend(tokens(0), onto=tokens(3).q, fill_value=7) == np.full((3, 7), 7)).all()


@pytest.mark.parametrize("special", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["k", "v"])
def test_specials_reach_only_the_targets_that_admit_them(name, special):
    clean, spoiled = tokens(200), tokens(200)
    spoiled[name][100] = special
    result = causal(spoiled)
    assert_same_bits(result[:100], causal(clean)[:100])
    assert not np.isfinite(result[150:]).all()


def test_case_11_a_refused_nan():
    assert scored([0, 0, 0], [1, 3, np.nan], where=S("t") < 2).tolist() == [2, 2, 2]


@pytest.mark.parametrize("dtype", DTYPES)
def test_case_12_empty_rows_and_very_negative_scores(dtype):
    result = scored([-1e5] * 4, [1, 3, 8, 0], dtype, where=xf.causal("t", strict=True), fill_value=-9)
    assert result.tolist() == [-9, 1, 2, 4]


@pytest.mark.parametrize("base", [-1e5, 1e8, 1e15, 2.0**58, 1e300, -1e300])
def test_scores_of_any_size(base):
    scores = base + np.arange(300) % 5 * np.spacing(abs(base)).clip(0.5)
    values = random(300)
    for leaves in short_leaves(), many_tasks():
        with leaves:
            assert_close(scored(scores, values)[0], softmax(scores) @ values, scale=1)


def test_infinite_scores_and_values():
    assert scored([0, -np.inf], [1, np.nan])[0] == 1
    assert np.isnan(scored([0, np.inf], [1, 2])[0])
    assert scored([-2000] + [0] * 100, [np.inf] + [1] * 100)[0] == np.inf
    assert scored([-2000] * 100 + [0], [np.inf] + [1] * 100)[0] == np.inf


def test_a_missing_value_with_the_top_score_leaves_its_column_the_rest():
    ds = tokens(3, features=1, columns=2)
    ds.q[:], ds.k[:, 0], ds.v[:] = 1, [5000, 0, 0], [[np.nan, 9], [1, 1], [3, 3]]
    assert attend(ds, skipna=True)[0].values.tolist() == [2, 9]


def test_real_data_with_land_and_two_feature_dimensions():
    sst = sample("ostia_monthly.nc").surface_temperature[:20, :6, ::8]
    ds = xr.Dataset({"q": sst - sst.mean("time"), "v": sst})

    def run(x):
        return x.einfold.attention(
            "q", "q", over="time", features=["latitude", "longitude"], where=xf.causal("time"), skipna=True
        )

    result = check(run, ds, {"time": 7, "longitude": 20})
    xr.testing.assert_identical(result.isnull(), sst.isnull().rename("v"))
    assert result.attrs == sst.attrs


def test_inputs_are_unchanged_and_may_be_read_only():
    ds = tokens(100)
    before = ds.copy(deep=True)
    for variable in ds.values():
        variable.values.flags.writeable = False
    causal(ds)
    xr.testing.assert_identical(ds, before)
