"""One table of aggregates and their oracles drives the comparisons and the monoid laws."""

import inspect
import math
import warnings
from fractions import Fraction

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from support import (
    SPECIALS,
    S,
    assert_close,
    assert_same_bits,
    check,
    chunkings,
    many_tasks,
    random,
    series,
    short_leaves,
)

import xeinfold as xf
from xeinfold.catalog.aggregates import AGGREGATES, Takes
from xeinfold.formula.aggregates import spec_of


def weighted_var(x, w):
    return np.average((x - np.average(x, weights=w)) ** 2, weights=w)


# Each oracle gets the values and weights of the pairs that take part.
TABLE = {
    "sum": (xf.sum("x"), lambda x, w: math.fsum(x)),
    "count": (xf.count("x"), lambda x, w: len(x)),
    "any": (xf.any(S("x") > 1.5), lambda x, w: (x > 1.5).any()),
    "all": (xf.all(~(S("x") > 1.5)), lambda x, w: (x <= 1.5).all()),
    "logsumexp": (xf.logsumexp("x"), lambda x, w: logsumexp(x)),
    "mean": (xf.mean("x"), lambda x, w: x.mean()),
    "weighted": (xf.mean("x", weights="w"), lambda x, w: np.average(x, weights=w)),
    "log_weighted": (xf.mean("x", log_weights="w"), lambda x, w: np.average(x, weights=np.exp(w))),
    "var": (xf.var("x", ddof=1), lambda x, w: x.var(ddof=1)),
    "weighted_var": (xf.var("x", weights="w"), weighted_var),
    "log_weighted_std": (xf.std("x", log_weights="w"), lambda x, w: np.sqrt(weighted_var(x, np.exp(w)))),
    "weighted_sum": (xf.sum("x", weights="w"), lambda x, w: math.fsum(x * w)),
    "cov": (xf.cov("x", "w", ddof=1), lambda x, w: np.cov(x, w)[0, 1]),
    "corr": (xf.corr("x", "w"), lambda x, w: np.corrcoef(x, w)[0, 1]),
    "slope": (xf.slope("x", "w", weights="w"), lambda x, w: np.polyfit(w, x, 1, w=np.sqrt(w))[0]),
    "intercept": (xf.intercept("x", "w"), lambda x, w: np.polyfit(w, x, 1)[1]),
    "median": (xf.median("x"), lambda x, w: np.median(x)),
    "quantile": (xf.quantile([0.1, 0.8], "x"), lambda x, w: np.quantile(x, [0.1, 0.8])),
    "min": (xf.min("x"), lambda x, w: x.min()),
    "max": (xf.max("x"), lambda x, w: x.max()),
    "min_by": (xf.min_by("w", "x"), lambda x, w: w[x.argmin()]),
    "max_by": (xf.max_by("w", "x", k=2), lambda x, w: w[np.argsort(-x, kind="stable")[:2]]),
}
LENGTH = 150
POSITIONS = np.arange(LENGTH)
# Each shape runs on another inner loop. Beside its arguments are the sources of each target.
SHAPES = {
    "reduction": ({}, np.ones((1, LENGTH), bool)),
    "by": ({"by": "kind"}, np.arange(3)[:, None] == POSITIONS % 3),
    "window": ({"where": xf.window("t", 9)}, abs(POSITIONS[:, None] - POSITIONS) <= 9),
    "running": ({"where": xf.causal("t")}, POSITIONS[:, None] >= POSITIONS),
}


def data(dtype):
    x = random(5, LENGTH, dtype=dtype, gaps=0.2)
    x[:, :2] = [0.5, -1]
    w = np.exp(random(LENGTH, dtype=dtype, seed=1) / 2)
    return xr.Dataset({"x": (("row", "t"), x), "w": ("t", w)}, coords={"kind": ("t", POSITIONS % 3)})


def test_the_table_covers_the_catalog():
    assert {spec_of(aggregate).declared for aggregate, _ in TABLE.values()} >= set(AGGREGATES.values())


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", TABLE)
def test_against_the_oracle(name, shape):
    (aggregate, oracle), (options, admits) = TABLE[name], SHAPES[shape]
    ds = data("float32" if (len(name) + len(shape)) % 2 else "float64")
    result = check(lambda d: d.einfold.fold(aggregate, over="t", **options), ds, {"t": 37, "row": 5})
    result = result.transpose("row", ..., "quantile", missing_dims="ignore").values.reshape(5, len(admits), -1)
    for row, x in enumerate(ds.x.values.astype(float)):
        parts = [sources & ~np.isnan(x) for sources in admits[shape == "running" :]]
        with warnings.catch_warnings(action="ignore"):
            expected = np.array([oracle(x[part], ds.w.values[part].astype(float)) for part in parts])
        assert_close(result[row, shape == "running" :], expected.reshape(len(parts), -1))


def example(name):
    """The table's aggregate of this name. The laws need no oracle, so one that the table lacks takes x throughout."""
    if name in TABLE:
        return TABLE[name][0]
    export, x = getattr(xf, name), S("x") > 1.5 if AGGREGATES[name].takes is Takes.BOOLEANS else S("x")
    _, *others = inspect.signature(export).parameters.values()
    return export(x, *[x for other in others if other.default is other.empty])


@pytest.mark.parametrize("name", TABLE | AGGREGATES)
@given(st.lists(st.sampled_from(SPECIALS) | st.floats(-9, 9), min_size=1, max_size=40), st.data())
def test_merges_are_associative_and_commutative(name, numbers, data):
    """Any order of the terms and any grouping into states gives the same bits. Only ties depend on the order."""
    ds = xr.Dataset({"x": ("t", numbers), "w": ("t", np.nan_to_num(numbers).clip(-3, 5) + 0.0)})
    shuffled = ds.isel(t=data.draw(st.permutations(range(len(numbers)))))
    with many_tasks():
        lazy = shuffled.chunk(data.draw(chunkings(ds.sizes))).einfold.fold(example(name), over="t")
    assert_same_bits(lazy.compute(scheduler="synchronous"), ds.einfold.fold(example(name), over="t"))


@pytest.mark.parametrize("shape", ["reduction", "window"])
def test_a_dict_gives_the_bits_of_each_alone(shape):
    ds, options = data("float64"), SHAPES[shape][0]
    aggregates = {name: TABLE[name][0] for name in ("sum", "count", "weighted", "var", "max", "max_by")}
    for source in ds, ds.chunk(t=40):
        together = source.einfold.fold(aggregates, over="t", **options)
        for name, aggregate in aggregates.items():
            assert_same_bits(together[name], ds.einfold.fold(aggregate, over="t", **options))


@pytest.mark.parametrize("name", ["sum", "count", "logsumexp", "weighted", "min"])
def test_leaves_merge_in_folds_with_targets(name):
    with short_leaves():
        check(
            lambda d: d.einfold.fold(TABLE[name][0], over="t", where=abs(xf.steps("t")) != 1),
            data("float64"),
            {"t": 37},
        )


def test_with_no_pair():
    ds = data("float64").isel(row=0)
    aggregates = {f"{name} of x": row[0] for name, row in TABLE.items()}  # "quantile" also names a dimension.
    result = ds.einfold.fold(aggregates, over="t", where=S("t") < 0, fill_value=-7)
    identities = {"sum": 0, "weighted_sum": 0, "count": 0, "any": False, "all": True, "logsumexp": -np.inf}
    for name in TABLE:
        assert (result[f"{name} of x"] == identities.get(name, -7)).all(), name


@pytest.mark.parametrize("name", ["sum", "logsumexp", "weighted", "var", "max", "min_by"])
def test_without_skipna_nan_reaches_exactly_the_targets_that_admit_it(name):
    ds = data("float64").fillna(1.0)
    ds.x[2, 70] = np.nan
    result = check(lambda d: d.einfold.fold(TABLE[name][0], over="t", where=xf.window("t", 9), skipna=False), ds)
    assert np.argwhere(result.transpose("row", "t").isnull().values).tolist() == [[2, t] for t in range(61, 80)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@given(st.integers(0, 2**32), st.integers(1, 700), st.sampled_from([0, 3, 10]))
def test_reductions_are_within_two_ulp_of_exact_fractions(dtype, seed, count, decades):
    rng = np.random.default_rng(seed)
    x, w = (rng.standard_normal((2, count)) * 10.0 ** rng.integers(-decades, decades + 1, (2, count))).astype(dtype)
    xs, ws = ([Fraction(float(n)) for n in numbers] for numbers in (x, w))
    ds = xr.Dataset({"x": ("t", x), "w": ("t", w)})
    result = ds.einfold.fold(
        {"sum": xf.sum("x"), "mean": xf.mean("x"), "weighted": xf.mean("x", weights="w")}, over="t"
    )
    exact = {
        "sum": sum(xs),
        "mean": sum(xs) / count,
        "weighted": sum(a * b for a, b in zip(xs, ws, strict=True)) / sum(ws),
    }
    for name, value in exact.items():
        got = result[name].values
        assert abs(Fraction(float(got)) - value) <= 2 * Fraction(float(np.spacing(abs(got))))


@pytest.mark.parametrize("mean", [0, 1e9, 1e15, -1e100])
def test_variance_survives_a_large_mean(mean):
    x = mean + np.round(random(500) * 4) * max(0.25, np.spacing(abs(mean)))
    exact = [Fraction(n) for n in x]
    expected = float(sum(n * n for n in exact) / 500 - (sum(exact) / 500) ** 2)
    assert float(series(x).einfold.fold(xf.var(), over="t")) == pytest.approx(expected, rel=5e-16)
    assert float(series(np.full(500, mean + 0.1)).einfold.fold(xf.var(), over="t")) == 0


def test_negative_weights_and_a_total_of_zero():
    ds = xr.Dataset({"x": ("t", [1.0, 5.0]), "w": (("case", "t"), [[2.0, -1.0], [1.0, -1.0], [0.0, 0.0]])})
    assert ds.einfold.fold(xf.mean("x", weights="w"), over="t", fill_value=9).values.tolist() == [-3, 9, 9]


def test_logsumexp_of_infinities():
    x = xr.DataArray([[np.inf, 1], [-np.inf, -np.inf], [np.inf, np.nan], [1e300, 1e300]], dims=("row", "t"))
    np.testing.assert_equal(x.einfold.fold(xf.logsumexp(), over="t").values, [np.inf, -np.inf, np.inf, 1e300])
    np.testing.assert_equal(
        x.einfold.fold(xf.logsumexp(), over="t", skipna=False).values, [np.inf, -np.inf, np.nan, 1e300]
    )


def test_ties_go_to_the_first_source_in_c_order_over_the_list():
    ds = xr.Dataset({"key": (("a", "b"), [[1, 0], [0, 0]]), "id": (("a", "b"), [[0, 1], [2, 3]])})
    for over, expected in (["a", "b"], [1, 2, 3]), (["b", "a"], [2, 1, 3]):
        assert (
            check(lambda d, over=over: d.einfold.fold(xf.min_by("id", "key", k=3), over=over), ds, 1).values.tolist()
            == expected
        )
