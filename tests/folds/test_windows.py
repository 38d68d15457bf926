"""Windows, boxes, running folds and exponential decay, which cost the same for each output at any width."""

import decimal
import functools
import tracemalloc
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from support import S, T, assert_close, assert_same_bits, by_reference, check, chunkings, random, series

import xeinfold as xf

AGGREGATES = [
    xf.mean("x"),
    xf.mean("x", weights=abs(S("y"))),
    xf.mean("x", log_weights=S("y") * 50),
    xf.sum("x"),
    xf.sum("n"),
    xf.count("x"),
    xf.max("x"),
    xf.min("n"),
    xf.std("x"),
    xf.var("x", weights=abs(S("y"))),
    xf.logsumexp(S("x") * 100),
    xf.any(S("x") > 1),
    xf.max_by("y", "x", k=2),
]
WINDOWS = {
    "trailing": lambda n: xf.window("t", before=n),
    "centred": lambda n: xf.window("t", n),
    "ahead": lambda n: (T("t") + 2 < S("t")) & (S("t") <= T("t") + n + 3),
    "by size": lambda n: abs(S("t") - T("t")) < n + 1,
    "steps": lambda n: xf.window(xf.steps("t"), n) & S("m"),
    "some labels": lambda n: xf.window("t", before=n) & (S("t") % 7 < 4),
    "periodic steps": lambda n: xf.window(xf.steps("t", periodic=True), before=n, after=1),
    "causal": lambda n: xf.causal("t"),
    "later": lambda n: T("t") < S("t"),
}
SPACINGS = ["regular", "tenths", "irregular", "descending", "shuffled"]


def strategy(verb, *args, **options):
    return [line for line in repr(verb(*args, **options)).splitlines() if line.startswith("strategy")]


def slides(lines):
    return bool(lines) and all("in constant time" in line or "running fold" in line for line in lines)


@st.composite
def datasets(draw, dtype):
    count, rows = draw(st.integers(8, 60) | st.integers(300, 700)), draw(st.sampled_from([1, 11]))
    seed, gaps = draw(st.integers(0, 99)), draw(st.sampled_from([0, 0.02, 0.6]))
    rng, spacing = np.random.default_rng(seed), draw(st.sampled_from(SPACINGS))
    x = random(count, rows, dtype=dtype, seed=seed, gaps=gaps)
    x[rng.random(x.shape) < draw(st.sampled_from([0, 0, 0.003]))] = np.inf
    uneven = np.cumsum(rng.integers(0, 3, count))
    labels = {
        "regular": np.arange(count) - 7,
        "tenths": np.arange(count) * 0.7,
        "irregular": uneven,
        "descending": uneven[::-1],
        "shuffled": rng.permutation(uneven),
    }
    variables = {
        "x": (("t", "row"), x),
        "y": ("t", random(count, dtype=dtype, seed=seed + 1, gaps=gaps / 2)),
        "n": (("t", "row"), rng.integers(-5, 5, (count, rows), "int16")),
        "m": ("t", rng.random(count) < 0.7),
    }
    return xr.Dataset(variables, coords={"t": labels[spacing]})


@settings(max_examples=settings.default.max_examples * 3 // 4)
@given(
    st.sampled_from(AGGREGATES),
    st.sampled_from(list(WINDOWS)),
    st.sampled_from(["float32", "float64"]),
    st.booleans(),
    st.data(),
)
def test_windows_equal_the_reference_from_any_chunking(aggregate, window, dtype, skipna, data):
    for _ in range(2):
        ds, width = data.draw(datasets(dtype)), data.draw(st.sampled_from([0, 1, 3, 40]))
        options = {"aggregate": aggregate, "over": "t", "where": WINDOWS[window](width), "skipna": skipna}
        assert slides(strategy(xf.explain.fold, ds, **options))
        precision = dtype if "log" in repr(aggregate) else None
        check(functools.partial(xf.fold, **options), ds, data.draw(chunkings(ds.sizes)), scale=4, precision=precision)


DECAYS = {
    "causal": lambda scale: (xf.exponential("t", scale, truncate=None), xf.causal("t")),
    "two-sided": lambda scale: (xf.exponential("t", scale, truncate=None), None),
    "truncated": lambda scale: (xf.exponential("t", scale), None),
    "written out": lambda scale: (np.exp((S("t") - T("t")) / scale), xf.window("t", before=30)),
    "power": lambda scale: ((1 - 1 / (1 + scale)) ** xf.steps("t"), xf.steps("t") >= 0),
}


@settings(max_examples=settings.default.max_examples // 3)
@given(
    st.sampled_from(["mean", "sum", "var"]),
    st.sampled_from(list(DECAYS)),
    st.sampled_from(["float32", "float64"]),
    st.data(),
)
def test_decay_equals_the_reference_from_any_chunking(name, decay, dtype, data):
    for _ in range(2):
        ds = data.draw(datasets(dtype))
        weights, mask = DECAYS[decay](data.draw(st.sampled_from([2.0, 7.5, 300.0])))
        if name == "sum":  # An infinite value times a weight that has underflowed is NaN or inf, as the order has it.
            ds["x"] = ds.x.where(np.isfinite(ds.x))
        aggregate = xf.sum(weights * S("x")) if name == "sum" else getattr(xf, name)("x", weights=weights)
        options = {"aggregate": aggregate, "over": "t", "where": mask}
        assert slides(strategy(xf.explain.fold, ds, **options))
        check(functools.partial(xf.fold, **options), ds, data.draw(chunkings(ds.sizes)), scale=4)


@pytest.mark.parametrize("aggregate", [xf.mean(), xf.std(), xf.max()], ids=repr)
def test_boxes(aggregate):
    x = xr.DataArray(random(3, 23, 40, gaps=0.2), dims=("z", "y", "x"), coords={"x": np.arange(40) * 9}, name="v")
    box = xf.window("y", before=3, after=1) & xf.window(xf.offset("x", period=360), 20)
    options = {"aggregate": aggregate, "over": ["y", "x"], "where": box}
    assert slides(strategy(xf.explain.fold, x, **options))
    check(functools.partial(xf.fold, **options), x, {"y": 7, "x": 11}, {"z": 1})


def test_a_box_mean_is_that_of_ndimage():
    x = xr.DataArray(random(30, 40), dims=("y", "x"))
    box = xf.window(xf.steps("y", periodic=True), 4) & xf.window(xf.steps("x", periodic=True), 6)
    assert_close(x.einfold.smooth(box), ndimage.uniform_filter(x.values, (9, 13), mode="wrap"), scale=4)


@pytest.mark.parametrize("width", [5, 700, 5000])
def test_wide_windows_are_those_of_pandas(width):
    x = series(random(60_000, gaps=0.1))
    rolling, where = x.to_series().rolling(width, min_periods=1), xf.window("t", before=width - 1)
    np.testing.assert_allclose(x.einfold.fold(xf.mean(), over="t", where=where), rolling.mean(), atol=1e-12)
    np.testing.assert_array_equal(x.einfold.fold(xf.max(), over="t", where=where), rolling.max())


@pytest.mark.parametrize("skipna", [True, False])
def test_a_decay_with_more_in_its_exponent_is_a_plain_value(skipna):
    level, x = random(2, 80)
    level[10::15], x[10::15] = [np.inf, 800, -np.inf, np.nan, 700], [1, 0, np.nan, 1, 0]
    level[71:] = -100
    ds = xr.Dataset({"x": ("t", x), "level": ("t", level)}, {"t": range(80)})
    term = np.exp(S("level") - (T("t") - S("t")) / 3) * S("x")
    options = {"over": "t", "where": xf.window("t", before=9), "skipna": skipna}
    call = functools.partial(xf.fold, aggregate={"sum": xf.sum(term), "mean": xf.mean(term)}, **options)
    xr.testing.assert_allclose(call(ds), by_reference(call, ds), rtol=1e-9, atol=0)


@pytest.mark.parametrize(("start", "step"), [(0, 1), (-1_700_000_007, 3600), (2**61 + 5, 2**30), (90_000, -7)])
@pytest.mark.parametrize("scale", [0.01, 0.7, 20, 3000, 1e30])
def test_a_decayed_sum_is_accurate_whether_or_not_its_factors_repeat(start, step, scale):
    values = abs(random(3000, gaps=0.1))
    values[1000:1900] = np.nan  # The sums before the gap lie several levels below the targets in it.
    x = series(values, t=start + step * np.arange(values.size))
    scale = 2.0 ** np.round(np.log2(scale * abs(step)))  # so that the rate is exact
    aggregate = xf.sum(np.exp((S("t") - T("t")) / (scale * np.sign(step))) * S(x))
    run = functools.partial(xf.fold, aggregate=aggregate, over="t", where=xf.steps("t") >= 0)
    expected = []
    with decimal.localcontext(prec=40):
        total, decay = decimal.Decimal(0), (-abs(step) / decimal.Decimal(scale)).exp()
        for value in np.nan_to_num(values):
            expected.append(float(total := total * decay + decimal.Decimal(value)))
    np.testing.assert_allclose(whole := run(x), expected, rtol=4 * 2.0**-52, atol=1e-280)
    assert_same_bits(run(x.chunk(450)).compute(), whole)  # Such chunks are too short to keep the factors.


@pytest.mark.parametrize("limit", [None, 5, 1500])
def test_the_latest_and_the_next_value_are_those_of_pandas(limit):
    x = series(random(20_003, gaps=0.7))
    x[5000:7000] = np.nan
    behind, ahead = (xf.causal("t"), S("t") >= T("t"))
    if limit:
        behind, ahead = xf.window("t", before=limit), xf.window("t", after=limit)
    np.testing.assert_array_equal(
        xf.fold(x, xf.max_by(x, "t"), over="t", where=behind), x.to_series().ffill(limit=limit)
    )
    np.testing.assert_array_equal(
        xf.fold(x, xf.min_by(x, "t"), over="t", where=ahead), x.to_series().bfill(limit=limit)
    )


def test_a_box_picks_by_integer_keys():
    ds = xr.Dataset({"v": (("y", "x"), random(9, 11)), "key": (("y", "x"), np.arange(99).reshape(9, 11) * 7 % 5)})
    options = {"aggregate": xf.max_by("v", "key"), "over": ["y", "x"], "where": xf.window("y", 2) & xf.window("x", 3)}
    assert slides(strategy(xf.explain.fold, ds, **options))
    check(functools.partial(xf.fold, **options), ds)


def test_decay_on_irregular_dates_is_that_of_pandas():
    dates = pd.Timestamp("2020") + pd.to_timedelta(np.cumsum(np.random.default_rng(0).integers(1, 9000, 5000)), "s")
    x = series(random(5000), t=dates)
    expected = x.to_series().ewm(halflife=pd.Timedelta("5h") * np.log(2), times=dates).mean()
    result = x.einfold.smooth(xf.exponential("t", "5h", truncate=None), where=xf.causal("t"))
    np.testing.assert_allclose(result, expected, atol=1e-8)


@pytest.mark.parametrize(
    ("aggregate", "where"),
    [
        (xf.mean(), xf.window("t", before=3.05)),
        (xf.mean(), xf.window("t", before=90)),
        (xf.std(), xf.window("t", before=3.05)),
        (xf.sum(), xf.causal("t")),
        (xf.mean(weights=xf.exponential("t", 2.0, truncate=None)), xf.causal("t")),
    ],
    ids=repr,
)
def test_bits_depend_on_neither_companions_nor_layout_nor_the_future(aggregate, where):
    x = xr.DataArray(random(40_000, 9, gaps=0.05), dims=("t", "c"), coords={"t": np.arange(40_000) * 0.1})
    run = functools.partial(xf.fold, aggregate=aggregate, over="t", where=where)
    whole = run(x)
    assert_same_bits(run(x.isel(c=4)), whole.isel(c=4))
    assert_same_bits(run(x.copy(data=np.asfortranarray(x))), whole)
    assert_same_bits(run(x.isel(c=4, t=slice(21_003))), whole.isel(c=4, t=slice(21_003)))
    assert_same_bits(run(x.isel(c=4).chunk(9000)).compute(), whole.isel(c=4))


@pytest.mark.parametrize(
    ("aggregate", "where", "dtype"),
    [
        (xf.mean(), xf.window("t", before=4), "float64"),
        (xf.mean(), xf.window("t", before=63), "float64"),
        (xf.mean(), xf.window("t", 15) & (S("t") != T("t")), "float64"),
        (xf.sum(), xf.window("t", 40), "int32"),
        (xf.sum(), xf.causal("t"), "int32"),
        (xf.mean(weights=xf.exponential("t", 7.0, truncate=None)), None, "float64"),
        (xf.mean(weights=xf.exponential("t", 7.0, truncate=None)), xf.causal("t"), "float64"),
    ],
    ids=repr,
)
def test_a_few_columns_have_the_bits_of_many(aggregate, where, dtype):
    x = xr.DataArray((random(20_003, 17, gaps=0.05 * (dtype == "float64")) * 1000).astype(dtype), dims=("t", "c"))
    run = functools.partial(xf.fold, aggregate=aggregate, over="t", where=where)
    whole = run(x)
    for columns in slice(1), slice(2), slice(4), slice(5), slice(0, 10, 2), slice(8):
        few = x.isel(c=columns)
        for values in few.values, np.ascontiguousarray(few), np.asfortranarray(few):
            assert_same_bits(run(few.copy(data=values)), whole.isel(c=columns))


@pytest.mark.parametrize(
    "aggregate, where",
    [
        (xf.mean(), xf.window("t", before=5000, after=2500)),
        (xf.mean(), xf.window("t", 3000) & (S("t") != T("t"))),
        (xf.mean(weights=xf.exponential("t", 7.0, truncate=None)), None),
    ],
    ids=repr,
)
def test_a_series_has_the_bits_of_a_column_where_its_ends_cut_the_windows(aggregate, where):
    x = xr.DataArray(random(9000, 9, gaps=0.05), dims=("t", "c"))
    run = functools.partial(xf.fold, aggregate=aggregate, over="t", where=where)
    column = run(x).isel(c=4)
    assert_same_bits(run(x.isel(c=4)), column)
    assert_same_bits(run(x.isel(c=4).chunk(2100)).compute(), column)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int32", "uint32", "uint64"])
def test_evenly_spaced_labels_of_any_integer_type_are_like_int64(dtype):
    """One step before an unsigned 0 lies the type's largest number."""
    wide = series(random(100), t=np.arange(100) + 10)
    own = wide.assign_coords(t=wide.t.astype(dtype))
    for kernel in xf.window("t", 30), xf.causal("t"), xf.exponential("t", 6, truncate=None), xf.gaussian("t", 5):
        assert strategy(xf.explain.smooth, own, kernel) == strategy(xf.explain.smooth, wide, kernel)
        np.testing.assert_array_equal(own.einfold.smooth(kernel), wide.einfold.smooth(kernel))


def test_evenly_spaced_labels_that_span_much_of_int64():
    step = 8 * 10**16
    x = series(random(100), t=np.arange(-50, 50) * step)
    for where in S("t") >= T("t"), (S("t") >= T("t") - 5 * step) & (S("t") <= T("t")):
        check(functools.partial(xf.fold, aggregate=xf.sum(), over="t", where=where), x, {"t": 30})


def test_float_labels_that_would_round_where_the_targets_begin():
    x = series(random(3), t=np.float32(np.arange(3) * 1024 + 2**-10))
    onto = {"t": np.float32(np.arange(-298, 2) * 1024)}
    counts = x.einfold.fold(xf.count(), over="t", where=S("t") <= T("t"), onto=onto)
    np.testing.assert_array_equal(counts, [0] * 299 + [1])


def test_a_running_fold_from_the_end_makes_no_list_of_positions():
    x = xr.DataArray(np.ones(10**6), dims="t")
    run = functools.partial(xf.fold, x, xf.sum(), over="t", where=S("t") >= T("t"))
    np.testing.assert_array_equal(run(), np.arange(x.size, 0, -1))
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * x.nbytes


@pytest.mark.parametrize("intruder", [1e300, np.inf, np.nan])
@pytest.mark.parametrize("aggregate", [xf.mean(), xf.std()], ids=repr)
def test_a_value_outside_the_window_leaves_no_trace(aggregate, intruder):
    clean = series(random(3000))
    run = functools.partial(xf.fold, aggregate=aggregate, over="t", where=xf.window("t", 20), skipna=False)
    away = abs(clean.t - 1500) > 20
    assert_same_bits(run(clean.where(clean.t != 1500, intruder))[away], run(clean)[away])


def test_constant_windows_have_no_spread_and_small_values_no_negative_mean():
    x = series(np.concatenate([random(500) * 1e9, np.full(500, 0.1), np.zeros(500)]))
    where = xf.window("t", before=30)
    assert not x.einfold.fold(xf.std(), over="t", where=where)[531:1000].any()
    assert (abs(x).einfold.fold(xf.mean(), over="t", where=where) >= 0).all()


@pytest.mark.parametrize("width", [30, 3000])
def test_variance_survives_a_large_mean(width):
    x = series(random(4000) + 1e9)
    result = x.einfold.fold(xf.var(), over="t", where=xf.window("t", before=width))
    for end in 100, 3333, 3999:
        exact = list(map(Fraction, x.values[max(0, end - width) : end + 1]))
        mean = sum(exact) / len(exact)
        assert result[end] == pytest.approx(float(sum((v - mean) ** 2 for v in exact) / len(exact)), rel=1e-14)


def test_least_counts_and_other_targets():
    x = series(random(300, gaps=0.5), t=np.arange(300.0))
    check(lambda x: x.einfold.smooth(xf.window("t", 4), min_count=4), x, {"t": 70})
    onto = {"t": np.random.default_rng(0).uniform(-20, 320, 90)}
    assert slides(strategy(xf.explain.smooth, x, xf.window("t", 4), onto=onto))
    check(lambda x: x.einfold.smooth(xf.window("t", 4), onto=onto), x, {"t": 70})


@pytest.mark.parametrize(
    "aggregate", [xf.sum("x"), xf.median("x"), xf.mean("x", weights=xf.gaussian("t", 2))], ids=["sum", "median", "taps"]
)
@pytest.mark.parametrize("labels", [np.arange(90), np.arange(90) * 3 // 2], ids=["regular", "irregular"])
def test_labels_that_refuse_sources_inside_a_window_do_not_cut_it_on_dask(aggregate, labels):
    ds = xr.Dataset({"x": (("t", "row"), random(90, 9))}, {"t": labels, "hour": ("t", np.arange(90) % 4)})
    mask = xf.window("t", before=7) & (S("hour") < 2) & (S("t") > 10)
    check(functools.partial(xf.fold, aggregate=aggregate, over="t", where=mask), ds, {"t": 3}, scale=4)
