"""A result's bits depend neither on its companions nor on sources that come later."""

import functools

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from support import S, T, assert_same_bits, random

import xeinfold as xf
from xeinfold.rounding import LEAF_RUNS, LOCAL_RUNS, RUN

LEAF, LOCAL_LEAF = LEAF_RUNS[8] * RUN, LOCAL_RUNS[8] * RUN
LENGTH = LOCAL_LEAF + 300
PAST, SCORE = xf.causal("t"), S("y") * T("y")
# The strategy, and the aggregate and the mask for a width. None admits a later source.
FOLDS = {
    "attention": ("product", lambda n: (xf.mean("x", log_weights=SCORE), PAST)),
    "local": ("product", lambda n: (xf.logsumexp(SCORE + S("x")), PAST & xf.window("t", n))),
    "filter": ("taps", lambda n: (xf.mean("x", weights=xf.gaussian("t", min(n, 900) / 4)), PAST)),
    "window": ("window", lambda n: (xf.std("x"), xf.window("t", before=n, after=0))),
    "decay": ("exponential decay", lambda n: (xf.mean("x", weights=xf.exponential("t", min(n, 900) / 40)), PAST)),
    "running": ("running fold", lambda n: (xf.sum("x"), PAST)),
    "stream": ("stream", lambda n: (xf.min_by("x", SCORE + S("x"), k=2), PAST & xf.window("t", min(n, 70)))),
    "moments": (
        "moments within a reach",
        lambda n: (xf.var("x", weights=abs(SCORE)), PAST & xf.window("t", min(n, 70))),
    ),
}
EDGES = [2, 70, 129, 1000, LEAF, LEAF + 1, LOCAL_LEAF + 1, LENGTH - 1]


def record(labels):
    return xr.Dataset({"x": (("t", "column"), random(LENGTH, 9, gaps=0.1)), "y": ("t", random(LENGTH, seed=1))}, labels)


@functools.cache
def whole_record(name, width):
    aggregate, mask = FOLDS[name][1](width)
    return xf.fold(record({"t": np.arange(LENGTH) + 5}), aggregate, over="t", where=mask)


@st.composite
def selections(draw, size):
    rng, last = np.random.default_rng(draw(st.integers(0, 99))), size - 1
    kinds = [[last], slice(max(0, size - 150), size), slice(last, None, -37), rng.permutation(size)[:200]]
    return draw(st.sampled_from(kinds))


@pytest.mark.parametrize("name", list(FOLDS))
@settings(max_examples=settings.default.max_examples // 10)
@given(st.sampled_from([6, 150, 9000]), st.sampled_from(EDGES), st.data())
def test_a_part_has_the_bits_of_the_whole(name, width, size, data):
    strategy, of_width = FOLDS[name]
    aggregate, mask = of_width(width)
    ds, options = record({"t": np.arange(LENGTH) + 5}), {"aggregate": aggregate, "over": "t", "where": mask}
    explained = repr(xf.explain.fold(ds, **options))
    assert f"strategy  {strategy}" in explained or (width > LENGTH and "running fold" in explained)
    fold, targets = functools.partial(xf.fold, **options), data.draw(selections(size))
    whole, early = whole_record(name, width), ds.isel(t=slice(size))
    assert_same_bits(fold(early), whole.isel(t=slice(size)))
    onto, expected = early[["y"]].isel(t=targets), whole.isel(t=slice(size)).isel(t=targets)
    assert_same_bits(fold(early, onto=onto), expected)
    assert_same_bits(fold(ds.chunk(t=3000), onto=onto).compute(), expected)
    assert_same_bits(fold(ds.isel(column=[4]), onto=onto), expected.isel(column=[4]))


@pytest.mark.parametrize("targets", [[333], slice(0, 700, 24), slice(100, 300), [5, 90, 91, 4, 600, 90]], ids=str)
@pytest.mark.parametrize(
    ("labels", "sigma"), [(np.arange(LENGTH) * 0.1, 1.2), (xr.date_range("2000", periods=LENGTH, freq="h"), "12h")]
)
def test_targets_on_the_lattice_have_its_taps(labels, sigma, targets):
    smooth = functools.partial(xf.smooth, record({"t": labels}).x, xf.gaussian("t", sigma), fill_missing=True)
    assert_same_bits(smooth(onto={"t": labels[targets]}), smooth().isel(t=targets))


@pytest.mark.parametrize(
    "kernel", [xf.window(xf.distance("y", "x"), 4), xf.window("y", 3) * xf.window("x", 9)], ids=["disc", "box"]
)
def test_part_of_a_map(kernel):
    x = xr.DataArray(random(40, 50), {"y": np.arange(40), "x": np.arange(50)})
    part = {"y": [30, 7, 8], "x": np.arange(49, 0, -3)}
    assert_same_bits(xf.smooth(x, kernel, onto=part), xf.smooth(x, kernel).sel(part))


@pytest.mark.parametrize(
    "part",
    [
        {"lat": slice(3, 20), "lon": slice(5, 40)},
        {"lat": slice(None, None, -3), "lon": slice(1, None, 7)},
        {"lat": [30, 2, 2, 35, 0], "lon": [80, 3, 44, 3]},
        {"lat": [4], "lon": [9]},
    ],
    ids=str,
)
def test_part_of_a_sphere(part):
    x = xr.DataArray(random(36, 90, gaps=0.1), {"lat": np.arange(-87.5, 90, 5), "lon": np.arange(0, 360, 4.0)})
    smooth = functools.partial(xf.smooth, kernel=xf.gaussian(xf.great_circle(), 400), fill_missing=True)
    expected = smooth(x).isel(part)
    for data in x, x.chunk(lat=13, lon=50):
        assert_same_bits(smooth(data, onto={dim: expected[dim].values for dim in part}).compute(), expected)


@pytest.mark.parametrize("labels", [np.arange(300) * 0.1, np.sort(random(300)) * 9], ids=["even", "uneven"])
def test_two_scattered_targets_are_not_taken_for_a_grid(labels):
    x, targets = xr.DataArray(random(300), {"t": labels}), random(12, seed=1, dtype="float32") * 3 + 5
    smooth = functools.partial(xf.smooth, x, xf.gaussian("t", 1.5))
    for first in range(0, 12, 2):
        pair = slice(first, first + 2)
        assert_same_bits(smooth(onto={"t": targets[pair]}), smooth(onto={"t": targets}).isel(t=pair))
