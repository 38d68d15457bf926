"""Nearest neighbours with no radius given, against visiting every pair, the reference engine and SciPy."""

import contextlib
from unittest import mock

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import cKDTree
from support import S, T, assert_same_bits, check, chunkings, many_tasks, no_computing, nothing_kept, random, watched

import xeinfold as xf
from benchmarks import peaks
from benchmarks.everyday_neighbours import unit_vectors
from xeinfold.run.block import Block
from xeinfold.schedule import blocks
from xeinfold.tiling.strategies import nearest

XY = xf.distance("x", "y")
SQUARES = (S("x") - T("x")) ** 2 + (T("y") - S("y")) ** 2
FEATURES = ((S("f") - T("f")) ** 2).sum("d")
OTHERS = S("p") != T("p")


def searches(obj, **arguments):
    return "nearest neighbours" in str(obj.einfold.explain.fold(**arguments))


@contextlib.contextmanager
def every_pair():
    with mock.patch.object(nearest, "FEWEST_POINTS", np.inf), nothing_kept():
        yield


def scattered(layout, count, rng):
    uniform = rng.uniform(-80, 80, (count, 2))
    return {
        "uniform": uniform,
        "lattice": np.round(uniform / 16),
        "clusters": uniform[rng.integers(3, size=count)] + uniform * 10.0 ** rng.integers(-18, -1, (count, 1)),
        "line": np.sort(uniform[:, :1], axis=0) * [1, 0],
        "one place": uniform * 0 + 7,
    }[layout]


def cloud(count, layout="uniform", gaps=0.0, seed=0, specials=(np.nan,)):
    rng = np.random.default_rng(seed)
    places = scattered(layout, count, rng)
    holed = np.where(rng.random(places.shape) < gaps / 4, np.nan, places)
    odd = np.where(rng.random(places.shape) < gaps / 4, rng.choice(specials, places.shape), places)
    variables = {
        "v": (("row", "p"), random(3, count, gaps=gaps, seed=seed)),
        "f": (("p", "d"), odd),
        "moving": (("row", "p"), [odd[:, 0], -odd[:, 1], np.zeros(count)]),
        "m": ("p", rng.random(count) < 0.6),
    }
    labels = {"x": holed[:, 0], "y": holed[:, 1], "lat": holed[:, 0], "lon": 4 * holed[:, 1]}
    labels |= {"i": places[:, 0].astype("int64"), "x32": holed[:, 1].astype("float32")}
    return xr.Dataset(variables, {"p": rng.permutation(count), **{name: ("p", x) for name, x in labels.items()}})


@st.composite
def clouds(draw):
    layout = draw(st.sampled_from(["uniform", "lattice", "clusters", "line", "one place"]))
    specials = draw(st.sampled_from([(np.nan,), (np.nan, np.inf, -np.inf, 1e300, -1.7e308)]))
    gaps = draw(st.sampled_from([0, 0.02, 0.5, 0.99]))
    return cloud(draw(st.integers(128, 330)), layout, gaps, draw(st.integers(0, 99)), specials)


FOLDS = {
    "distance": {"aggregate": xf.min_by("p", XY, k=11), "where": OTHERS},
    "missing values": {"aggregate": xf.min_by("v", SQUARES, k=3), "where": S("m") & T("m")},
    "sphere": {
        "aggregate": xf.min_by("v", xf.great_circle()),
        "where": (S("p") < T("p")) & (xf.great_circle() <= 9000),
    },
    "negated": {"aggregate": xf.max_by("p", -np.sqrt(FEATURES) / 3, k=2)},
    "keeps NaN": {"aggregate": xf.min(FEATURES), "where": OTHERS, "skipna": False},
    "a tree for each row": {
        "aggregate": xf.min(abs(S("moving") - T("moving")) + 2 * abs(xf.offset("i"))),
        "where": OTHERS,
    },
    "same class": {"aggregate": xf.min_by("p", 1 + XY, k=2), "where": (S("i") == T("i")) & OTHERS},
    "similarity": {"aggregate": xf.max_by("v", np.exp(-((abs(S("f") - T("f")) ** 1.5).sum("d") ** 0.2)), k=3)},
    "radius": {"aggregate": xf.min_by("p", XY, k=5), "where": (XY < 200) & (FEATURES <= 4)},
    "periodic": {"aggregate": xf.min_by("p", abs(xf.offset("x32", period=50)), k=2)},
}


@pytest.mark.parametrize("name", FOLDS)
@settings(max_examples=settings.default.max_examples // 4)
@given(clouds(), st.data())
def test_a_search_picks_what_every_pair_gives(name, ds, data):
    arguments = {"over": "p", **FOLDS[name]}
    assert searches(ds, **arguments)
    if name in ("sphere", "similarity"):  # The reference rounds these otherwise, so it has other ties.
        with every_pair():
            assert not searches(ds, **arguments)
            expected = xf.fold(ds, **arguments)
        assert_same_bits(xf.fold(ds, **arguments), expected)
    else:
        with np.errstate(all="ignore"):
            check(lambda each: xf.fold(each, **arguments), ds, data.draw(chunkings({"p": ds.sizes["p"], "row": 3})))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_deep_tree_agrees_with_scipy(threads):
    ds = cloud(20_000).assign_coords(p=np.arange(20_000))
    with many_tasks(), xf.set_options(threads=threads):
        found = ds.einfold.fold(over="p", **FOLDS["distance"])
    np.testing.assert_array_equal(found, cKDTree(ds.f.values).query(ds.f.values, 12)[1][:, 1:])


def test_between_stations_and_a_grid():
    grid = xr.Dataset(coords={"lat": np.linspace(-89, 89, 30), "lon": np.arange(0, 360, 8.0)})
    cells = unit_vectors(grid.lat.values[:, None], grid.lon.values)
    stations = cloud(300).v.reset_coords(["x", "y", "i", "x32"], drop=True)
    places, pick = unit_vectors(stations.lat.values, stations.lon.values), xf.min_by("v", xf.great_circle())
    assert searches(stations, aggregate=pick, over="p", onto=grid)
    maps = check(lambda x: x.einfold.fold(pick, over="p", onto=grid), stations, {"p": 70, "row": 2})
    np.testing.assert_array_equal(maps.values.reshape(3, -1), stations.values[:, cKDTree(places).query(cells)[1]])

    maps = maps.copy(data=random(*maps.shape, gaps=0.6)).rename("v")
    back = {"aggregate": pick, "over": ["lat", "lon"], "onto": stations.isel(row=0, drop=True)}
    assert searches(maps, **back)
    found = check(lambda x: x.einfold.fold(**back), maps, {"lat": 13, "lon": 20})
    for values, row in zip(maps.values.reshape(3, -1), found.values, strict=True):
        known = ~np.isnan(values)
        np.testing.assert_array_equal(row, values[known][cKDTree(cells[known]).query(places)[1]])


@pytest.mark.parametrize(
    "key",
    [XY, SQUARES, np.sqrt(SQUARES), XY**2, XY / 1000, FEATURES, abs(S("f") - T("f")).max("d"), xf.great_circle()],
    ids=repr,
)
def test_spellings_of_a_distance_search(key):
    ds = cloud(200)
    for aggregate in xf.min(key), xf.min_by("v", key), xf.max_by("v", -key, k=4), xf.max(-key):
        assert searches(ds, aggregate=aggregate, over="p")
    for aggregate in xf.max(key), xf.min_by("v", -key), xf.min(key * S("v")):
        assert not searches(ds, aggregate=aggregate, over="p")


def test_rising_functions_of_a_distance_search():
    ds, cubes = cloud(200), (abs(S("f") - T("f")) ** 3).sum("d")
    for key in np.log(1 + XY), XY - 3, np.tanh(XY), cubes ** (1 / 3), -1 / (XY + 1), 1 - np.exp(-SQUARES), -(XY**-2.0):
        assert searches(ds, aggregate=xf.min_by("v", key), over="p"), key
        assert not searches(ds, aggregate=xf.max_by("v", key), over="p"), key
    assert searches(ds, aggregate=xf.max_by("v", xf.gaussian(XY, 5, truncate=None)), over="p")
    for key in (XY - 3) ** 2, np.log(XY - 1), -1 / (XY - 1), abs(np.log(XY)), np.sqrt(3 - XY), np.sin(XY), 0.5**XY:
        assert not searches(ds, aggregate=xf.min_by("v", key), over="p"), key


def test_a_narrow_mask_is_planned_only_if_its_labels_are_in_order():
    shuffled, narrow = cloud(20_000), {"aggregate": xf.min(XY), "over": "p", "where": abs(S("p") - T("p")) < 200}
    assert searches(shuffled, **narrow)
    assert searches(shuffled, aggregate=xf.min(XY), over="p", where=XY < 0.01)
    assert not searches(shuffled.sortby("p"), **narrow)


def test_small_chunks_share_a_tree_and_are_read_once():
    ds = cloud(20_000)
    lazy, reads = watched(ds.v, {"p": 100, "row": 1})
    with no_computing(), mock.patch.object(blocks, "TINY_BYTES", 0):
        found = lazy.einfold.fold(xf.min_by("v", XY, k=2), over="p").isel(row=1)
    expected = ds.v.einfold.fold(xf.min_by("v", XY, k=2), over="p").isel(row=1)
    with mock.patch.object(Block, "run_all", autospec=True, side_effect=Block.run_all) as run:
        assert_same_bits(found.compute(scheduler="synchronous"), expected)
    assert sorted(reads) == [(1, chunk) for chunk in range(200)]
    assert 1 < len({call.args[0].box for call in run.call_args_list}) < 20


def test_other_folds_visit_pairs():
    ds = cloud(200)
    assert not searches(ds, aggregate=xf.min((S("x") - T("x")) ** 2 - (S("y") - T("y")) ** 2), over="p")
    assert not searches(ds, aggregate=xf.min(XY), over="p", where=xf.window("x", 5))
    assert not searches(ds.isel(p=slice(100)), aggregate=xf.min(XY), over="p")
    assert not searches(ds.assign(f=(("p", "e"), random(200, 40))).rename(e="d"), aggregate=xf.min(FEATURES), over="p")
    wraps_around = ds.assign(n=ds.i * 2**40)
    assert not searches(wraps_around, aggregate=xf.min((S("n") - T("n")) ** 2), over="p")


def test_peak_bytes_counts_the_tree():
    arguments = {"over": "p", **FOLDS["distance"]}
    with xf.set_options(threads=1):
        planned, measured = peaks.planned_and_measured("fold", cloud(20_000), arguments)
    assert measured <= planned <= 2 * measured
