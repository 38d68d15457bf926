"""Folds that are equal as formulas get the same strategy, the same tiles and the same result."""

import functools
import operator
import re

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from support import S, T, assert_close, bound, by_reference, random

import xeinfold as xf
from xeinfold import ir
from xeinfold.optimize.normal import with_shared_labels

DOT = (T("q") * S("k")).sum("d")
MASKS = [S("t") <= T("t"), xf.window("t", 40), abs(T("t") - S("t")) > 100]


def tokens(n):
    q, k, v = random(3, n, 16, dtype="float32", gaps=0.01)
    return xr.Dataset({"q": (("t", "d"), q), "k": (("t", "d"), k), "v": (("t", "e"), v), "g": ("t", 1 + k[:, 0] ** 2)})


def plan_of(ds, aggregate, where=None, over="t"):
    plan = xf.explain.fold(ds, aggregate, over=over, where=where)
    return re.findall(r"^strategy +(.*)", str(plan), re.MULTILINE), plan.tiles_visited


@st.composite
def respelled_sums(draw, mask):
    """dot · v · g / 8 where `mask` holds, in any order and grouping, with the mask in any place."""
    parts = list(draw(st.permutations([DOT, S("v"), S("g")])))
    masked = draw(st.sampled_from([operator.mul, lambda x, m: xf.where(m, x, 0), lambda x, m: xf.where(~m, 0, x)]))
    scaled = draw(st.sampled_from([lambda x: x / 8, lambda x: 0.125 * x, lambda x: -(x / -8)]))
    for step in draw(st.permutations(["join", "join", scaled, lambda x: masked(x, mask)])):
        at = draw(st.integers(0, len(parts) - 1 - (step == "join")))
        parts[at : at + 1 + (step == "join")] = [parts[at] * parts[at + 1] if step == "join" else step(parts[at])]
    return parts[0]


@settings(max_examples=60)
@given(st.data(), st.sampled_from(MASKS))
def test_a_respelled_sum_has_the_same_plan(data, mask):
    ds, term = tokens(600), data.draw(respelled_sums(mask))
    assert plan_of(ds, xf.sum(term)) == plan_of(ds, xf.sum(DOT / 8 * S("g") * S("v")), mask)


@settings(max_examples=40)
@given(st.data())
def test_a_mean_or_a_renamed_dimension_has_the_plan_of_a_sum(data):
    ds, renamed = tokens(600), data.draw(st.booleans())
    expected = plan_of(ds, xf.sum(DOT * S("v")))[0]
    if renamed:
        ds["q"], expected = ds.q.rename(t="query"), [expected[0].replace("t′", "query")]
    dot = (S("q") * S("k")).sum("d") if renamed else DOT
    term = functools.reduce(operator.mul, data.draw(st.permutations([dot, S("v"), S("g")])))
    aggregates = [xf.sum(term / 8), xf.mean(term), xf.mean(term / 8, weights="g"), xf.mean("v", log_weights=dot)]
    assert plan_of(ds, data.draw(st.sampled_from(aggregates)))[0] == expected


@pytest.mark.parametrize("mask", MASKS)
def test_a_mask_within_the_weights_of_a_mean_skips_tiles(mask):
    ds = tokens(600)
    for weights in (
        {"weights": np.exp(DOT) * mask},
        {"weights": xf.where(mask, np.exp(DOT), 0)},
        {"log_weights": xf.where(mask, DOT, -np.inf)},
        {"log_weights": DOT + xf.where(mask, 0, -np.inf)},
    ):
        assert plan_of(ds, xf.mean("v", **weights)) == plan_of(ds, xf.mean("v", log_weights=DOT), mask)


@settings(max_examples=4)
@given(respelled_sums(MASKS[0]), st.booleans())
def test_a_respelled_sum_keeps_its_result(term, skipna):
    ds = tokens(70) if skipna else tokens(70).fillna(1).assign(g=lambda ds: ds.g.where(ds.t != 60))
    run = functools.partial(xf.fold, ds, xf.sum(term), over="t", skipna=skipna)
    assert_close(run(), by_reference(run))


@pytest.mark.parametrize("aggregate", [xf.mean(S("a") * S("b") / 3), xf.mean(S("a") * S("b"), weights="w")])
def test_a_mean_of_a_product_skips_what_is_missing_and_zero_times_infinity(aggregate):
    a, b = random(2, 150, 17, gaps=0.1)
    a[3], b[3, :5], a[4, :5], b[4], a[:, 9] = 0, np.inf, -np.inf, 0, np.nan
    ds = xr.Dataset({"a": (("t", "i"), a), "b": (("t", "j"), b), "w": ("t", abs(random(150, seed=1, gaps=0.1)))})
    run = functools.partial(xf.fold, ds, aggregate, over="t")
    assert plan_of(ds, aggregate)[0][0].startswith("product")
    assert_close(run(), by_reference(run))
    xr.testing.assert_identical(run(), xf.fold(ds.chunk(t=40, i=6), aggregate, over="t").compute())


@pytest.mark.parametrize("weight", [np.inf, 1e20])
@pytest.mark.parametrize("other", [0, 1, np.inf])
def test_a_mean_of_a_product_with_a_huge_weight_on_a_zero(weight, other):
    (a, b), w = random(2, 150, 17), abs(random(150, seed=1))
    a[3], b[3], w[3] = 0, other, weight
    a[:, 0], b[:, 0], a[::3, 0], b[::3, 0] = 0, np.inf, np.inf, 0
    ds = xr.Dataset({"a": (("t", "i"), a), "b": (("t", "j"), b), "w": ("t", w)})
    run = functools.partial(xf.fold, ds, xf.mean(S("a") * S("b"), weights="w"), over="t")
    assert_close(run(), by_reference(run))


def test_means_over_many_masks_are_a_matrix_product():
    x = xr.DataArray(random(18, 9, 20, gaps=0.1), dims=("time", "lat", "lon"))
    masks = xr.DataArray((random(16, 9, 20, seed=1) > 0) * 1.0, dims=("region", "lat", "lon"))
    ds, mean, over = xr.Dataset({"x": x, "masks": masks}), xf.mean("x", weights="masks"), ["lat", "lon"]
    assert "lanes across region; weights shared by time" in plan_of(ds, mean, over=over)[0][0]
    result = xf.fold(ds, mean, over=over)
    assert_close(result, x.weighted(masks).mean(over).transpose(*result.dims))
    xr.testing.assert_identical(result, xf.fold(ds.chunk(lat=4, region=5), mean, over=over).compute())


def test_variables_under_one_taper_share_a_pass():
    ds = xr.Dataset({"x": ("t", random(50)), "y": ("t", random(50, seed=1))}, {"t": np.arange(50) ** 1.5})
    assert ds.einfold.explain.smooth(xf.gaussian("t", 9)).tasks == 1


def test_equal_labels_become_one_node_and_equal_numbers_do_not():
    ds = xr.Dataset({"x": ("t", random(9))}, {name: ("t", np.arange(9) ** 1.5) for name in "ab"})
    fold = bound(ds, xf.sum("x"), (S("a") < T("a") + 2) & (S("b") > T("b") - 2))
    before, after = (ir.variables(each.mask) for each in (fold, *with_shared_labels([fold])))
    assert [sum(bool(v.dims) for v in found) for found in (before, after)] == [4, 2]
    assert sum(not v.dims for v in after) == 2


def test_exp_in_float32_is_right_from_underflow_to_overflow():
    x = np.r_[np.linspace(-110, 95, 40001), np.inf, -np.inf, 1e30, -1e30, np.nan].astype("float32")
    result = xf.fold(xr.Dataset({"x": (("i", "t"), x[:, None])}), xf.max(np.exp(S("x"))), over="t").values
    with np.errstate(over="ignore"):
        expected = np.exp(x.astype("float64")).astype("float32")
    np.testing.assert_array_max_ulp(result[:-1], expected[:-1], 1)
    assert np.isnan(result[-1])


def test_a_variable_skips_the_tiles_that_a_coordinate_does():
    ds = tokens(600).assign(document=("t", np.arange(600) // 70))
    same = S("document") == T("document")
    assert plan_of(ds, xf.sum(DOT * S("v") * same)) == plan_of(ds.set_coords("document"), xf.sum(DOT * S("v")), same)


@pytest.mark.parametrize(
    "term", [xf.gaussian("t", 3), xf.gaussian("t", 3) * S("v"), xf.where(MASKS[0], DOT * S("v"), 0), MASKS[1] * S("g")]
)
def test_a_mean_of_terms_that_end_visits_what_their_sum_does(term):
    ds = tokens(300).assign_coords(t=np.arange(300) ** 1.1)
    run = functools.partial(xf.fold, ds, xf.mean(term), over="t")
    assert plan_of(ds, xf.mean(term)) == plan_of(ds, xf.sum(term))
    assert_close(run(), by_reference(run))
    xr.testing.assert_identical(run(), xf.fold(ds.chunk(t=70), xf.mean(term), over="t").compute())


def test_a_wide_window_is_searched_as_a_radius_is():
    ds = xr.Dataset({"b": ("t", random(2000))}, dict(zip("xy", (("t", c) for c in random(2, 2000)), strict=True)))
    d = xf.distance("x", "y")
    nearest, masks = xf.min_by("b", d, k=3), (d <= 1.5, xf.window(d, 1.5))
    assert [plan_of(ds, nearest, mask)[0][0].split()[0] for mask in masks] == ["nearest"] * 2
    xr.testing.assert_identical(*(xf.fold(ds, nearest, over="t", where=mask) for mask in masks))


@pytest.mark.parametrize(
    "spelled",
    [
        lambda offset: (xf.std("x"), abs(offset) <= 9),
        lambda offset: (xf.sum("x"), offset >= 0),
        lambda offset: (xf.mean("x", weights=1 / (1 + offset**2)), abs(offset) <= 9),
    ],
)
def test_a_renamed_dimension_slides_as_a_twin_does(spelled):
    ds = xr.Dataset({"x": ("t", random(900, gaps=0.1))}, {"t": np.arange(900), "u": np.arange(900)})
    twin, renamed = spelled(T("t") - S("t")), spelled(S("u") - S("t"))
    assert plan_of(ds, *renamed)[0] == [line.replace("t′", "u") for line in plan_of(ds, *twin)[0]]
    results = (xf.fold(ds, aggregate, over="t", where=mask) for aggregate, mask in (twin, renamed))
    np.testing.assert_array_equal(*results)
    lazy = xf.fold(ds.chunk(t=200), renamed[0], over="t", where=renamed[1])
    np.testing.assert_array_equal(lazy, xf.fold(ds, twin[0], over="t", where=twin[1]))
