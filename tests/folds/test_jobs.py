"""Whole jobs, each a line of the public API, against outside oracles."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse, spatial, special, stats
from support import S, T, assert_close, assert_same_bits, check, many_tasks, random, sample, series

import xeinfold as xf

GRID = ["latitude", "longitude"]


@pytest.fixture(scope="module")
def ocean():
    sst = sample("ostia_monthly.nc").surface_temperature[:14]
    basin = xr.DataArray(
        np.array(["indian", "pacific", "atlantic"])[np.digitize(sst.longitude, [120, 280])], dims="longitude"
    )
    return xr.Dataset({"sst": sst, "area": np.cos(np.radians(sst.latitude)), "basin": basin})


def test_case_1_one_bit_pattern_from_five_chunkings(ocean):
    chunkings = (
        {"time": 1},
        {"latitude": 5},
        {"longitude": 77},
        {"latitude": 7, "longitude": 100},
        {"time": 5, "latitude": 1},
    )
    result = check(lambda ds: ds.einfold.fold(xf.mean("sst", weights="area"), over=GRID), ocean, *chunkings)
    assert_close(result, ocean.sst.astype(float).weighted(ocean.area.astype(float)).mean(GRID))
    assert (result.name, result.attrs, result.dtype) == ("sst", ocean.sst.attrs, "float32")


def test_case_2_a_million_float32_copies():
    assert series(np.full(10**6, 287.15, "float32")).einfold.fold(xf.mean(), over="t").values == np.float32(287.15)


def test_case_3_what_left_the_window_leaves_no_trace():
    result = series([1e8, 0.3] + [0] * 20).einfold.fold(xf.sum(), over="t", where=xf.window("t", before=2))
    assert result[3] == 0.3
    assert (result[4:] == 0).all()


def test_case_6_a_missing_value_takes_its_weight():
    assert series([2, np.nan, 8]).einfold.fold(xf.mean(weights=series([1, 5, 2])), over="t") == 6


def test_case_13_a_stored_mask():
    ds = xr.Dataset({"x": ("j", [1, 2, 6]), "linked": (("i", "j"), ~np.eye(3, dtype=bool))})
    assert check(lambda d: d.einfold.fold(xf.mean("x"), over="j", where="linked"), ds, 2).values.tolist() == [
        4,
        3.5,
        1.5,
    ]


def test_regional_means_and_rmse(ocean):
    ds = ocean.assign(last=ocean.sst.shift(time=1))
    aggregates = {"mean": xf.mean("sst", weights="area"), "mse": xf.mean((S("sst") - S("last")) ** 2, weights="area")}
    result = ds.einfold.fold(aggregates, over=GRID, by="basin")
    assert result["mean"].dims == ("time", "basin")
    assert result.basin.values.tolist() == ["atlantic", "indian", "pacific"]
    area = ds.area.astype(float)  # xarray adds up weights in their own type.
    for basin in result.basin.values:
        part = ds.where(ds.basin == basin)
        assert_close(result["mean"].sel(basin=basin), part.sst.astype(float).weighted(area).mean(GRID))
        assert_close(
            result.mse.sel(basin=basin), ((part.sst - part["last"]) ** 2).astype(float).weighted(area).mean(GRID)
        )


def test_monthly_climatology(ocean):
    result = check(lambda x: x.einfold.fold(xf.mean(), over="time", by="time.month"), ocean.sst, {"time": 5})
    xr.testing.assert_allclose(result, ocean.sst.groupby("time.month").mean())


def test_thousands_of_groups_that_span_chunks_and_missing_labels():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": random(20000), "g": np.where(rng.random(20000) < 0.1, np.nan, rng.integers(0, 5000, 20000))}
    )
    ds = frame.rename_axis("t").to_xarray()
    result = ds.einfold.fold(xf.sum("x"), over="t", by="g")
    expected = frame.groupby("g").x.sum()
    assert_close(result, expected)
    np.testing.assert_array_equal(result.g, expected.index)
    with many_tasks():
        assert_same_bits(ds.chunk(t=3000).einfold.fold(xf.sum("x"), over="t", by="g").compute(), result)


def test_two_groupings():
    ds = xr.Dataset({"x": ("t", [1, 2, 3, 4]), "a": ("t", list("pqpq")), "b": ("t", [1, 1, 1, 2])})
    result = check(lambda d: d.einfold.fold(xf.sum("x"), over="t", by=["a", "b"]), ds, 3)
    assert (result.dims, result.values.tolist()) == (("a", "b"), [[4, 0], [2, 4]])


@pytest.fixture(scope="module")
def points():
    x, y, v = random(3, 300)
    return xr.Dataset({"v": ("point", v)}, coords={"x": ("point", x), "y": ("point", y)})


def distances(a, b):
    return spatial.distance.cdist(*(np.stack([p.x, p.y], 1) for p in (a, b)))


def test_leave_one_out_regression_over_several_bandwidths(points):
    widths = series([0.01, 0.3, 2.0], "h", h=[0.01, 0.3, 2.0])
    aggregate = xf.mean("v", weights=xf.gaussian(xf.distance("x", "y"), widths, truncate=None))
    result = check(lambda ds: ds.einfold.fold(aggregate, over="point", where=xf.steps("point") != 0), points, 70)
    assert result.dims == ("point", "h")
    scores = -0.5 * (distances(points, points) / widths.values[:, None, None]) ** 2 - 1e300 * np.eye(300)
    np.testing.assert_allclose(result.T, special.softmax(scores, axis=-1) @ points.v.values, atol=1e-12)


def test_log_kernel_density(points):
    grid, kde = np.linspace(-60, 60, 50), stats.gaussian_kde(points.x.values)
    h = float(np.sqrt(kde.covariance[0, 0]))
    result = points.einfold.fold(xf.logsumexp(-0.5 * (xf.offset("x") / h) ** 2), over="point", onto={"x": grid})
    assert_close(result - np.log(300 * h * np.sqrt(2 * np.pi)), kde.logpdf(grid))


def test_nearest_neighbours(points):
    queries = points.isel(point=slice(70)).assign_coords(x=points.x[:70] + 0.1)
    aggregate = xf.min_by("point", xf.distance("x", "y"), k=5)
    result = check(lambda ds: ds.einfold.fold(aggregate, over="point", onto=queries), points, 70)
    assert (result.dims, result.dtype) == (("point", "neighbor"), "int64")
    tree = spatial.cKDTree(np.stack([points.x, points.y], 1))
    np.testing.assert_array_equal(result, tree.query(np.stack([queries.x, queries.y], 1), 5)[1])


def test_running_maximum_with_its_date():
    x = series(np.round(random(400), 1), "time", time=pd.date_range("2000", periods=400)).rename("x")
    result = x.chunk(90).einfold.fold(
        {"record": xf.max(), "date": xf.max_by("time", "x")}, over="time", where=xf.causal("time")
    )
    np.testing.assert_array_equal(result.record, np.maximum.accumulate(x.values))
    np.testing.assert_array_equal(result.date, x.time[[x.values[: n + 1].argmax() for n in range(400)]])


def test_long_running_folds_are_exact():
    x = series(np.random.default_rng(0).integers(-(10**6), 10**6, 1_200_000))
    np.testing.assert_array_equal(x.einfold.fold(xf.sum(), over="t", where=xf.causal("t")), x.cumsum())


def test_exponentially_weighted_mean():
    x = series(random(500, gaps=0.1))
    result = check(
        lambda y: y.einfold.fold(xf.mean(weights=xf.exponential("t", 5)), over="t", where=xf.causal("t")), x, 99
    )
    assert_close(result, x.to_series().ewm(alpha=1 - np.exp(-1 / 5)).mean())


def test_ensemble_crps():
    ds = xr.Dataset({"x": (("day", "member"), random(40, 11)), "obs": ("day", random(40, seed=1))})
    error = ds.einfold.fold(xf.mean(abs(S("x") - S("obs"))), over="member")
    spread = ds.einfold.fold(xf.mean(abs(T("x") - S("x"))), over="member").mean("member")
    ranked = np.sort(ds.x.values, axis=1)
    quantile_form = 2 * (
        (ranked - ds.obs.values[:, None]) * ((ds.obs.values[:, None] < ranked) - (np.arange(11) + 0.5) / 11)
    ).mean(1)
    assert_close(error - spread / 2, quantile_form)


def squared(aggregate, matrix):
    pair = xr.Dataset({"a": matrix.rename(j="k"), "b": matrix.rename(i="k")})
    return check(lambda ds: ds.einfold.fold(aggregate, over="k"), pair, {"k": 30, "i": 50})


@pytest.mark.parametrize("nodes", [9, 90])
def test_shortest_paths_and_transitive_closure(nodes):
    rng = np.random.default_rng(0)
    edges = np.where(rng.random((nodes, nodes)) < 1.5 / nodes, rng.integers(1, 9, (nodes, nodes)), np.inf)
    np.fill_diagonal(edges, 0)
    paths = xr.DataArray(edges, dims=("i", "j"))
    linked = paths < np.inf
    for _ in range(7):
        paths, linked = squared(xf.min(S("a") + S("b")), paths), squared(xf.any(S("a") & S("b")), linked)
    expected = sparse.csgraph.floyd_warshall(edges)
    np.testing.assert_array_equal(paths, expected)
    np.testing.assert_array_equal(linked, expected < np.inf)


@pytest.mark.parametrize(
    ("aggregate", "oracle"),
    [
        (xf.sum(S("a") * S("b")), lambda a, b: np.nansum(a * b, 1)),
        (xf.max(S("a") + S("b")), lambda a, b: np.nanmax(a + b, 1)),
        (xf.logsumexp(S("a") + S("b")), lambda a, b: special.logsumexp(np.nan_to_num(a + b, nan=-np.inf), 1)),
    ],
    ids=["sum-product", "max-plus", "log-sum"],
)
def test_semirings_run_on_the_product(aggregate, oracle):
    a, b = 300 * random(70, 100, gaps=0.01), 300 * random(100, 40, seed=1, gaps=0.01)
    ds = xr.Dataset({"a": (("i", "j"), a), "b": (("j", "k"), b)})
    assert "weights shared by" in str(ds.einfold.explain.fold(aggregate, over="j"))
    assert_close(check(lambda d: d.einfold.fold(aggregate, over="j"), ds, 33), oracle(a[:, :, None], b))


@pytest.mark.parametrize("order", [("row", "t"), ("t", "row")])
def test_ragged_rows_never_read_their_dead_entries(order):
    lengths = np.array([0, 1, 700, 33, 1200, 1300, -4])
    x = random(7, 1200)
    dead = np.arange(1200) >= lengths[:, None]
    ds = (
        xr.Dataset({"x": (("row", "t"), np.where(dead, np.nan, x)), "length": ("row", lengths)})
        .transpose(*order)
        .copy()
    )
    result = check(
        lambda d: d.einfold.fold(xf.sum("x"), over="t", where=S("t") < S("length"), skipna=False), ds, {"t": 500}
    )
    assert_close(result, np.where(dead, 0, x).sum(1))
