"""Operators, inner folds, tables and distances over features, against the same formulas in xarray."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special
from support import S, T

import xeinfold as xf

rng = np.random.default_rng(0)
N = 37
DATA = xr.Dataset(
    {
        "p": (("t", "d"), np.where(rng.random((N, 3)) < 0.1, np.nan, rng.normal(size=(N, 3)))),
        "x": ("t", rng.normal(size=N)),
        "n": ("t", rng.integers(-50, 50, N)),
        "name": ("t", rng.choice(list("abc"), N)),
        "date": ("t", pd.date_range("2000", periods=N, freq="7h").where(np.arange(N) != 5)),
    },
    {"t": np.arange(N)},
)
TABLE = xr.DataArray(rng.normal(size=(2, 9)), dims=("head", "rel"))
DAY, MANY = np.timedelta64(1, "D"), list(range(-40, 40, 3))
START = np.datetime64("2000-01-03")


def looked_up(table, **positions):
    inside = True
    for dim, position in positions.items():
        inside = inside & (position >= 0) & (position < table.sizes[dim])
    safe = {dim: position.where(inside, 0).astype(int) for dim, position in positions.items()}
    return table.isel(safe).where(inside)


def of_both(formula):
    return formula(T, S), formula


# An operand, and the same for xarray, given the functions that read a target and a source.
CASES = {
    "integers": of_both(lambda t, s: (t("n") - s("t")) % 7 + t("n") // -4 + (t("t") ^ s("n")) + np.floor(s("n"))),
    "floats": of_both(lambda t, s: (t("x") - s("x")).clip(-1, 2) % 0.3 + np.square(np.deg2rad(s("x")))),
    "durations": of_both(lambda t, s: (t("date") - s("date")) % DAY / DAY),
    "isin": of_both(lambda t, s: s("name").isin(["a", "z"]) ^ (t("n") - s("n")).isin(MANY) ^ t("n").isin(MANY)),
    "isin of dates": (S("date").isin(["2000-01-08"]) * T("x"), lambda t, s: (s("date") == START + 5 * DAY) * t("x")),
    "mean": of_both(lambda t, s: (t("p") * s("p")).mean("d") + (s("p") > 0).mean("d")),
    "any, all": of_both(lambda t, s: (t("p") < s("p")).all("d") ^ (s("p") > 1).any("d")),
    "days": (
        (T("date") - S("date").clip(START)) // "1D",
        lambda t, s: np.floor((t("date") - np.maximum(s("date"), START)) / DAY),
    ),
    "np.where": (
        np.where(T("x") > 0, np.clip(S("x"), None, 0.5), 2),
        lambda t, s: xr.where(t("x") > 0, s("x").clip(None, 0.5), 2),
    ),
    "distance": (
        xf.distance("p", "x", features="d") + xf.distance("p", features="d") ** 2,
        lambda t, s: (
            np.sqrt((squared := ((t("p") - s("p")) ** 2).sum("d", skipna=False)) + (t("x") - s("x")) ** 2) + squared
        ),
    ),
    "take": (xf.take(TABLE, rel=xf.steps("t") + 4), lambda t, s: looked_up(TABLE, rel=t("t") - s("t") + 4)),
    "take, twice": (
        xf.take(TABLE, head=S("n") % 3, rel=np.floor(T("x") * 9)),
        lambda t, s: looked_up(TABLE, head=s("n") % 3, rel=np.floor(t("x") * 9)),
    ),
    "take along over": (
        xf.take("n", t=T("t") - S("n")),
        lambda t, s: looked_up(DATA.n.drop_vars("t").rename(t="k"), k=t("t") - s("n")),
    ),
    "take of text": (
        (xf.take("name", t=S("n")) == "b") * T("x"),
        lambda t, s: (looked_up((DATA.name == "b").drop_vars("t").rename(t="k"), k=s("n")) == 1) * t("x"),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_an_operand_is_what_xarray_computes(case):
    operand, formula = CASES[case]
    expected = (formula(lambda name: DATA[name], lambda name: DATA[name].rename(t="j")) * 1.0).sum("j")
    found = xf.fold(DATA, xf.sum(operand * 1.0), over="t")
    np.testing.assert_allclose(found.transpose(*expected.dims), expected, atol=1e-11)
    np.testing.assert_array_equal(xf.fold(DATA.chunk(t=16), xf.sum(operand * 1.0), over="t"), found)
    with xf.set_options(engine="reference"):
        np.testing.assert_allclose(xf.fold(DATA, xf.sum(operand * 1.0), over="t"), found, atol=1e-11)


def test_clip_takes_the_keywords_of_xarray():
    x = S("x")
    assert repr(x.clip(min=0)) == repr(x.clip(low=0)) == repr(np.maximum(x, 0))
    assert repr(x.clip(max=0)) == repr(x.clip(high=0)) == repr(np.minimum(x, 0))
    assert repr(x.clip(-1, max=2)) == repr(x.clip(min=-1, max=2)) == repr(x.clip(-1, 2))
    for twice in {"low": 0, "min": 1}, {"high": 0, "max": 1}:
        with pytest.raises(TypeError, match="one limit under two names"):
            x.clip(**twice)


def test_attention_with_a_table_of_relative_positions():
    qkv = xr.Dataset({name: (("head", "t", "d"), rng.normal(size=(2, 50, 8)).astype("float32")) for name in "qkv"})
    table = TABLE.astype("float32")
    options = {"over": "t", "features": "d", "bias": xf.take(table, rel=xf.steps("t").clip(-4, 4) + 4)}
    q, k, v = (qkv[name].values for name in "qkv")
    bias = table.values[:, np.clip(np.arange(50)[:, None] - np.arange(50), -4, 4) + 4]
    found = qkv.einfold.attention(**options)
    np.testing.assert_allclose(found, special.softmax(q @ k.swapaxes(1, 2) / 8**0.5 + bias, axis=-1) @ v, atol=1e-5)
    np.testing.assert_array_equal(qkv.chunk(head=1, t=20).einfold.attention(**options), found)


def test_the_mean_of_dates():
    dates = xr.Dataset({"date": (("t", "d"), np.array([["2000-01-01", "NaT", "2000-01-02"]], "M8[s]"))})
    assert xf.fold(dates, xf.max(S("date").mean("d")), over="t") == np.datetime64("2000-01-01T12")


@pytest.mark.parametrize(
    "mask",
    [
        T("t") // 64 == S("t") // 64,
        (T("t") ^ S("t")) < 64,
        (xf.steps("t") % 4096) < 64,
        xf.steps("t").isin([0, 1, 7]),
        xf.steps("t").isin(MANY),
        abs(xf.steps("t").clip(-99, 99)) < 64,
        np.where(T("t") > 9, abs(xf.steps("t")), 99) < 64,
        np.cos(xf.offset("t") / 3000) > 0.9999,
    ],
    ids=repr,
)
def test_masks_skip_tiles(mask):
    x = xr.DataArray(np.ones(8192), coords={"t": np.arange(8192)}, name="x")
    plan = x.einfold.explain.fold(xf.sum(np.tanh(T("x") * S("x"))), over="t", where=mask)
    assert plan.tiles_visited < 0.1 * plan.tiles_total


@pytest.mark.parametrize("key", [xf.distance("p", features="d"), np.hypot(xf.offset("a"), xf.offset("b"))], ids=repr)
def test_neighbours_are_searched_for(key):
    p = rng.normal(size=(3000, 2)).astype("float32")
    points = xr.Dataset({"p": (("n", "d"), p)}, {"a": ("n", p[:, 0]), "b": ("n", p[:, 1])})
    nearest = xf.min_by("n", key, k=2)
    assert "tree" in str(points.einfold.explain.fold(nearest, over="n"))
    expected = np.linalg.norm(p[:200, None] - p, axis=-1).argsort()[:, :2]
    np.testing.assert_array_equal(points.einfold.fold(nearest, over="n")[:200], expected)


@pytest.mark.parametrize(
    ("operand", "message"),
    [
        (xf.take(TABLE, lag=S("n")), "'lag' is not a dimension"),
        (xf.take(TABLE, rel=S("n") > 0), "must be a whole number"),
        (xf.distance("x", features="d"), "'d' is not a dimension"),
        (S("p").any("d"), "must be boolean"),
        (xf.offset("date") % 2, "two numbers or two durations"),
        (S("x") ^ 1, r"\^ takes booleans"),
    ],
)
def test_a_mistake_is_named(operand, message):
    with pytest.raises((TypeError, ValueError), match=message):
        xf.fold(DATA, xf.sum(operand), over="t")
