"""Equi-joins that are gathers, and small tables from pandas, Arrow or VALUES, against the plain host."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
import xarray_sql
from hypothesis import given, settings
from hypothesis import strategies as st

import xeinfold as xf
from xeinfold.picking import picked
from xeinfold.sql import small_tables

HOUR = np.timedelta64(1, "h")
LAT, LON = np.arange(-2.0, 3.0), np.arange(6.0)
SKILL = (
    "SELECT {keys}, AVG(power(f.x - e.x, 2)) AS y, COUNT(*) AS n FROM fc f {join} era e "
    "ON e.time = {when} AND e.lat = f.lat AND e.lon = f.lon GROUP BY {keys}"
)
REGRID = "SELECT {keys}, SUM(x * w) AS y, COUNT(*) AS n FROM era JOIN links ON {on} GROUP BY {keys}"
POINTS = "lat = from_lat AND lon = from_lon"
BOXES = (
    "SELECT time, name, AVG(x) AS y FROM era JOIN boxes "
    "ON lat BETWEEN south AND north AND lon BETWEEN west AND east GROUP BY time, name"
)
QUERIES = [
    SKILL.format(keys="model, lead", join="JOIN", when="f.time + f.lead"),
    SKILL.format(keys="model, lead", join="JOIN", when="f.time - f.lead"),
    SKILL.format(keys="f.time, lead", join="JOIN", when="f.time + f.lead"),
    SKILL.format(keys="e.time", join="JOIN", when="f.time + f.lead"),
    SKILL.format(keys="model", join="JOIN", when="f.time + INTERVAL '2 hours'"),
    "SELECT lead, SUM(e.x) AS y FROM fc f LEFT JOIN era e "
    "ON e.time = f.time + f.lead AND e.lat = f.lat AND e.lon = f.lon GROUP BY lead",
    "SELECT a.time, MAX(a.x - b.x) AS y FROM era a JOIN era b "
    "ON a.time = b.time AND a.lat = b.lat AND b.lon = a.lon + a.lat GROUP BY a.time",
    "SELECT lead, SUM(f.x - m.x) AS y FROM fc f JOIN (SELECT time, AVG(x) AS x FROM era GROUP BY time) m "
    "ON m.time = f.time + f.lead GROUP BY lead",
    REGRID.format(keys="time, cell", on=POINTS),
    REGRID.format(keys="time", on=POINTS + " AND w > 0.3"),
    REGRID.format(keys="time, cell", on="lat = from_lat"),
    REGRID.format(keys="lat, lon", on=POINTS),
    REGRID.format(keys="time, cell", on="lat = from_lat AND lon <= from_lon"),
    "SELECT time, SUM(x * w) AS y FROM era LEFT JOIN links ON lat = from_lat AND lon = from_lon GROUP BY time",
    BOXES,
    BOXES.replace("GROUP BY", "WHERE name <> 'b' GROUP BY"),
    "SELECT name, SUM(x * w) AS y FROM era JOIN links ON lat = from_lat AND lon = from_lon "
    "JOIN boxes ON cell = number GROUP BY name",
    "SELECT lead, SUM(x * share) AS y FROM fc JOIN (VALUES ('b', 0.25), ('a', 0.5), ('z', 2.0), (NULL, 1.0)) "
    "v(label, share) ON model = label GROUP BY lead",
]


def tables(seed=0, links=40, kind="plain"):
    rng = np.random.default_rng(seed)

    def field(**coords):
        x = rng.standard_normal([len(labels) for labels in coords.values()])
        return xr.Dataset({"x": (list(coords), np.where(rng.random(x.shape) < 0.1, np.nan, x))}, coords)

    def with_nulls(values):
        return pa.array(values, mask=rng.random(len(values)) < 0.15 * (kind != "plain"))

    steps = {"plain": np.arange(12), "shuffled": rng.permutation(15)[:12], "repeated": rng.integers(0, 12, 12)}[kind]
    start = np.datetime64("2020-01-01", "ns")
    lead = (np.arange(3) * 2 * HOUR).astype("m8[ns]")
    datasets = {
        "era": field(time=start + steps * HOUR, lat=LAT[::-1], lon=LON),
        "fc": field(model=["a", "b"], time=start + np.arange(0, 12, 3) * HOUR, lead=lead, lat=LAT, lon=LON),
    }
    odd = [] if kind == "plain" else [-0.0, 7.5]
    weights = {
        "from_lat": rng.choice([*LAT, *odd], links),
        "from_lon": rng.integers(0, 7, links).astype(float),
        "cell": rng.integers(0, 4, links),
        "w": rng.random(links),
    }
    boxes = {
        "name": np.array(["a", "b", "c", "a"]),
        "number": np.arange(4),
        "south": np.array([-2.0, -1.5, 8.0, -1.0]),
        "north": np.array([1.0, 2.0, 9.0, 1.0]),
        "west": np.array([1.0, 2.0, 1.0, 3.0]),
        "east": np.array([3.0, 5.0, 4.0, 4.0]),
    }
    small = {"links": weights, "boxes": boxes}
    return datasets, {name: pa.table({k: with_nulls(v) for k, v in own.items()}) for name, own in small.items()}


def registered(context, datasets, small, chunks=None):
    for name, ds in datasets.items():
        context.from_dataset(name, ds.chunk(chunks) if chunks else ds, chunks=None if chunks else {"time": 5})
    for name, table in small.items():
        context.register_record_batches(name, [table.to_batches(7) or [pa.RecordBatch.from_pylist([], table.schema)]])
    return context


def rows_of(context, query):
    table = context.sql(query).to_arrow_table()
    return table.sort_by([(name, "ascending") for name in table.schema.names])


def assert_same_rows(ours, hosts):
    assert ours.schema == hosts.schema
    assert ours.drop_columns("y").equals(hosts.drop_columns("y"))
    assert ours["y"].is_null().equals(hosts["y"].is_null())
    np.testing.assert_allclose(ours["y"].to_numpy(), hosts["y"].to_numpy(), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("query", QUERIES)
def test_each_join_gives_the_hosts_rows(query):
    data = tables(1, 40, "shuffled")
    context = registered(xf.Context(), *data)
    report = context.explain_folds(query)
    assert report.folds and not report.declined
    assert_same_rows(rows_of(context, query), rows_of(registered(xarray_sql.Context(), *data), query))


@settings(max_examples=max(8, settings.default.max_examples // 5))
@given(
    query=st.sampled_from(QUERIES),
    seed=st.integers(0, 999),
    links=st.sampled_from([40, 3, 200, 0]),
    kind=st.sampled_from(["shuffled", "plain", "repeated"]),
    chunks=st.fixed_dictionaries({"time": st.integers(4, 12), "lat": st.integers(3, 5), "lon": st.integers(3, 6)}),
)
def test_joins_give_the_hosts_rows_and_the_same_bits_from_any_chunks(query, seed, links, kind, chunks):
    data = tables(seed, links, kind)
    context = registered(xf.Context(), *data)
    report = context.explain_folds(query)
    assert report.folds and not report.declined
    ours = rows_of(context, query)
    assert_same_rows(ours, rows_of(registered(xarray_sql.Context(), *data), query))
    assert rows_of(registered(xf.Context(), *data, chunks), query).equals(ours)


@pytest.mark.parametrize("held", [lambda ds: ds, xr.Dataset.chunk])
def test_keys_may_be_the_stored_columns_of_a_dataset(held):
    datasets, small = tables(links=60)
    datasets["links"] = small["links"].to_pandas().rename_axis("link").to_xarray()
    ours, host = xf.Context(), xarray_sql.Context()
    for name, ds in datasets.items():
        for context in (ours, host):
            context.from_dataset(name, held(ds), chunks=dict(ds.sizes))
    query = REGRID.format(keys="time, cell", on=POINTS)
    report = ours.explain_folds(query)
    assert report.folds
    assert not any("era.lat" in line and "links.link (60)" in line for line in repr(report).splitlines())
    assert_same_rows(rows_of(ours, query), rows_of(host, query))


def test_a_join_that_is_grouped_by_the_matched_label_takes_linear_time():
    context = xf.Context().from_dataset("a", xr.Dataset({"x": ("t", np.arange(2e5))}), chunks={"t": 200_000})
    context.from_pydict({"lag": [1, 2, 2]}, "lags")
    query = "SELECT b.t, SUM(a.x * b.x) AS y FROM a CROSS JOIN lags JOIN a b ON b.t = a.t + lag GROUP BY b.t"
    assert context.explain_folds(query).folds
    t = np.arange(2.0, 200_000)
    np.testing.assert_array_equal(rows_of(context, query)["y"], [0, *(t * (3 * t - 5))])


def test_a_join_on_a_computed_label_takes_linear_time():
    """There are 4 × 10¹⁰ pairs in all."""
    ds = xr.Dataset({"x": ("t", np.ones(200_000))})
    context = xf.Context().from_dataset("a", ds, chunks={"t": 200_000})
    query = "SELECT SUM(a.x * b.x) AS y FROM a JOIN a b ON b.t = 2 * a.t + 1"
    assert not context.explain_folds(query).declined
    assert context.sql(query).to_pydict() == {"y": [100_000.0]}


@pytest.mark.as_users_run_it
def test_a_join_with_a_key_for_each_row_is_left_to_the_host():
    context = xf.Context().from_dataset("a", xr.Dataset({"x": ("t", np.ones(10**6))}), chunks={"t": 10**6})
    report = context.explain_folds("SELECT SUM(a.x * b.x) AS y FROM a JOIN a b ON b.t = 2 * a.t + 1")
    assert not report.folds and "keys are too many" in repr(report)


def test_only_the_chunks_that_hold_matches_are_read():
    read = []

    def chunk(block_id):
        read.append(block_id)
        return np.ones((4, 10, 10))

    x = da.map_blocks(chunk, chunks=((4, 4), (10,) * 3, (10,) * 3), meta=np.empty((0, 0, 0)))
    context = xf.Context().from_dataset("era", xr.Dataset({"x": (("time", "lat", "lon"), x)}))
    context.from_pydict({"from_lat": [25, 3, 99], "from_lon": [1, 15, 0], "w": [1.0, 2.0, 4.0]}, "links")
    with dask.config.set(scheduler="sync"):
        result = context.sql(REGRID.format(keys="time", on=POINTS)).to_pydict()
    assert result["y"] == [3.0] * 8
    assert sorted(read) == [(0, 0, 1), (0, 2, 0), (1, 0, 1), (1, 2, 0)]


COLUMNS = {"at": [0, 2, 2], "w": [1.0, 2.0, None]}
WEIGHED = "SELECT SUM(x * w) AS y FROM a JOIN v ON t = v.at"


def series():
    return xf.Context().from_dataset("a", xr.Dataset({"x": ("t", [1.0, 10.0, 100.0])}), chunks={"t": 2})


@pytest.mark.parametrize(
    "register",
    [
        lambda context: context.from_pandas(pd.DataFrame(COLUMNS), "v"),
        lambda context: context.from_arrow(pa.table(COLUMNS), "v"),
        lambda context: context.from_pydict(COLUMNS, "v"),
        lambda context: context.register_view("v", context.from_pydict(COLUMNS)),
        lambda context: context.register_record_batches("v", [[row] for row in pa.table(COLUMNS).to_batches(1)]),
        lambda context: context.sql('CREATE TABLE v("at" INT, w DOUBLE) AS VALUES (0, 1), (2, 2), (2, NULL)'),
    ],
)
def test_each_way_to_register_a_small_table_is_fused(register):
    register(context := series())
    assert context.explain_folds(WEIGHED).folds
    assert context.sql(WEIGHED).to_pydict() == {"y": [201.0]}


@pytest.mark.parametrize(
    ("change", "planned_before", "planned_after"),
    [
        ("INSERT INTO v VALUES (1, 3)", 231.0, 231.0),
        ("UPDATE v SET w = 5", 505.0, 505.0),
        ("DELETE FROM v WHERE w = 2", 1.0, 1.0),
        ('CREATE OR REPLACE TABLE v AS SELECT 1 AS "at", 7.0 AS w', 201.0, 70.0),
    ],
)
def test_a_change_to_a_small_table_shows_as_in_the_host(change, planned_before, planned_after):
    context = series()
    context.sql('CREATE TABLE v("at" BIGINT, w DOUBLE) AS VALUES (0, 1), (2, 2)')
    fused, unfused = context.sql(WEIGHED), xarray_sql.Context.sql(context, WEIGHED)
    assert fused.to_pydict() == {"y": [201.0]}
    context.sql(change).collect()
    assert fused.to_pydict() == unfused.to_pydict() == {"y": [planned_before]}
    assert context.sql(WEIGHED).to_pydict() == {"y": [planned_after]}


def test_files_and_long_tables_are_left_to_the_host(tmp_path, monkeypatch):
    pd.DataFrame(COLUMNS).to_csv(tmp_path / "v.csv", index=False)
    on_disk, long = series(), series()
    on_disk.register_csv("v", tmp_path / "v.csv")
    long.from_pydict(COLUMNS, "v")
    monkeypatch.setattr(small_tables, "MAX_ROWS", 2)
    for context, reason in ((on_disk, "neither in memory"), (long, "more than 2 rows")):
        assert reason in repr(context.explain_folds(WEIGHED))
        assert context.sql(WEIGHED).to_pydict() == {"y": [201.0]}


@pytest.mark.parametrize("axes", [(0,), (2,), (0, 1), (1, 3), (0, 2, 3)])
def test_picking_points_from_any_layout_or_chunks(axes):
    rng = np.random.default_rng(0)
    array = rng.random((5, 5, 5, 5))
    positions = list(rng.integers(0, 5, (len(axes), 4, 3)))
    expected = np.moveaxis(np.moveaxis(array, axes, range(len(axes)))[tuple(positions)], (0, 1), (axes[0], axes[0] + 1))
    for held in (array, np.asfortranarray(array), da.from_array(array, chunks=(2, 3, 5, 4))):
        np.testing.assert_array_equal(picked(held, axes, positions), expected)
