"""Functions of labels and stored columns as keys, factors and conditions, against the plain host."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
import xarray_sql
from datafusion import udf
from hypothesis import given, settings
from hypothesis import strategies as st
from support import many_tasks, no_computing, random

import xeinfold as xf

KEYS = [
    "lat",
    "station",
    "date_part('hour', time)",
    "date_part('month', time)",
    "date_trunc('day', time)",
    "date_bin(INTERVAL '2 days', time)",
    "time::date",
    "to_char(time, '%a')",
    "floor(lat / 50)",
    "ceil(lat / 50)",  # −0.0 and 0.0
    "ln(lat)",  # NaN and −inf
    "nullif(abs(lat), 30)",
    "lat > 0",
    "CASE WHEN lat > 20 THEN 'north' WHEN lat < -20 THEN 'south' END",
    "upper(left(station, 1))",
    "arrow_cast(station, 'Dictionary(Int32, Utf8)')",
    "(date_part('hour', time) + lat::int / 15) % 3",
]
FACTORS = ["x", "x * round(cos(radians(lat)), 2)", "x * nullif(date_part('hour', time), 0)", "x * length(station)"]
CONDITIONS = [
    "true",
    "date_part('hour', time) IN (0, 7, 14, 21)",
    "station LIKE 'a%' OR lat > 0",
    "nullif(lat, 30) > 0",
    "date_part('year', time) = 1966",
]


def weather(order="sorted"):
    time = pd.date_range("2000-01-28", periods=40, freq="7h")
    coords = {"time": time, "lat": [-60.0, -30, 0, 30, 45], "station": ["ab", "b", "ac"]}
    x = xr.DataArray(random(40, 5, 3, gaps=0.2), coords)
    x[:, 1] = np.nan
    rng = np.random.default_rng(0)
    picks = {"sorted": np.arange(40), "shuffled": rng.permutation(40), "repeated": rng.integers(40, size=40)}
    places = {
        "region": (("lat", "station"), rng.integers(3, size=(5, 3))),
        "height": (("lat", "station"), rng.choice([0.0, -0.0, 700, 1200, np.nan], (5, 3))),
        "name": (("lat", "station"), rng.choice(["sea", "land", "ice"], (5, 3))),
    }
    return {
        "w": x.to_dataset(name="x").isel(time=picks[order]),
        "p": xr.Dataset(places, {"lat": [30.0, -60, 10, 0, 45], "station": coords["station"]}),
    }


def registered(context, tables):
    for name, ds in tables.items():
        context.from_dataset(name, ds, chunks={next(iter(ds.dims)): 16})
    return context


def assert_as_on_the_host(tables, query, fused=True, ours=None):
    """The column `y` may differ by rounding. The others tell the rows apart."""
    ours, host = ours or registered(xf.Context(), tables), registered(xarray_sql.Context(), tables)
    report = ours.explain_folds(query)
    assert bool(report.folds) == fused, report
    got, expected = (context.sql(query).to_arrow_table() for context in (ours, host))
    assert got.schema == expected.schema
    rows, wanted = (
        [(repr({**row, "y": row["y"] is None}), row["y"] or 0) for row in table.to_pylist()]
        for table in (got, expected)
    )
    if "ORDER BY" not in query:
        rows, wanted = sorted(rows), sorted(wanted)
    assert [key for key, _ in rows] == [key for key, _ in wanted]
    np.testing.assert_allclose([y for _, y in rows], [y for _, y in wanted], rtol=1e-9, atol=1e-9)
    return report


@settings(max_examples=settings.default.max_examples // 3)
@given(
    st.lists(st.sampled_from(KEYS), min_size=1, max_size=3, unique=True),
    st.sampled_from(FACTORS),
    st.sampled_from(CONDITIONS),
    st.sampled_from(["sorted", "shuffled", "repeated"]),
)
def test_functions_of_labels(keys, factor, condition, order):
    named = ", ".join(f"{key} AS k{n}" for n, key in enumerate(keys))
    query = f"SELECT {named}, AVG({factor}) AS y FROM w WHERE {condition} GROUP BY {', '.join(keys)}"
    assert_as_on_the_host(weather(order), query)


@pytest.mark.parametrize("key", KEYS[2:])
def test_each_key(key):
    assert_as_on_the_host(weather(), f"SELECT {key}, COUNT(*) AS y FROM w GROUP BY 1")


@pytest.mark.parametrize("keys", ["region", "height", "name", "region, name", "floor(height / 1000)", "x > 0.5"])
def test_stored_columns_as_keys(keys):
    query = f"SELECT time, {keys}, SUM(x) AS y FROM w JOIN p USING (lat, station) GROUP BY time, {keys}"
    assert_as_on_the_host(weather(), query)


@pytest.mark.parametrize("key", ["region", "height", "name"])
def test_rows_with_no_match_are_in_the_null_group(key):
    tables = weather()
    tables["p"] = tables["p"].drop_sel(lat=45)
    assert_as_on_the_host(tables, f"SELECT {key}, SUM(x) AS y FROM w LEFT JOIN p USING (lat, station) GROUP BY 1")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT date_part('hour', time) AS h, MAX(x) AS y FROM w GROUP BY 1 HAVING COUNT(x) > 15 AND h < 20 ORDER BY y",
        "SELECT to_char(time, '%a'), MAX(x) AS y FROM w GROUP BY 1 ORDER BY MIN(x) DESC, 1 LIMIT 3",
        "SELECT floor(2 * c) AS k, MAX(x) AS y FROM (SELECT x, cos(radians(lat)) AS c FROM w) GROUP BY 1",
        """SELECT date_part('month', day) AS m, AVG(top) AS y
           FROM (SELECT date_trunc('day', time) AS day, MAX(x) AS top FROM w GROUP BY 1) GROUP BY 1""",
        """WITH n AS (SELECT lat, date_part('hour', time) AS h, AVG(x) AS x FROM w GROUP BY 1, 2)
           SELECT time, w.lat, station, w.x - n.x AS y
           FROM w JOIN n ON w.lat = n.lat AND date_part('hour', time) = h""",
        """WITH n AS (SELECT floor(lat / 30) * 30 AS band, MAX(x) AS x FROM w GROUP BY 1)
           SELECT p.lat, SUM(x * region) AS y FROM n JOIN p ON band = p.lat GROUP BY 1""",
    ],
    ids=["having", "order", "a column of a subquery", "nested", "anomaly", "joined on the key"],
)
def test_above_and_below_the_groups(query):
    assert_as_on_the_host(weather(), query)


def test_groups_come_in_ascending_order():
    result = registered(xf.Context(), weather()).sql("SELECT floor(lat / 30) AS k, COUNT(x) FROM w GROUP BY 1")
    assert result.to_pydict()["k"] == [-2, -1, 0, 1]


def test_a_grouped_mean_and_its_count_share_a_pass():
    query = "SELECT lat, date_part('hour', time), AVG(x) AS y FROM w GROUP BY 1, 2"
    (plan,) = assert_as_on_the_host(weather(), query).folds
    assert str(plan).count("lanes across w.lat; scattered into groups") == 1


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("key", ["floor(lat / 50)", "date_part('hour', time)"])
def test_sums_in_two_steps(key, lazy):
    ds = weather()["w"].isel(station=np.arange(30) % 3).assign_coords(station=np.arange(30))
    query = f"SELECT {key}, AVG(x) AS y, COUNT(x) AS n FROM w WHERE x > -1 GROUP BY 1"
    (plan,) = assert_as_on_the_host({"w": ds.chunk(time=16, lat=2) if lazy else ds}, query).folds
    assert f"lanes across w.{'lat' if 'lat' in key else 'time'}" in str(plan)


@pytest.mark.parametrize("key", ["c", "c > 0 AND x > 0"])
def test_bytes_and_booleans_as_large_as_the_table(key):
    x = xr.DataArray(random(200, 100, gaps=0.2), dims=("t", "d"))
    ds = xr.Dataset({"x": x, "c": (x.dims, (random(200, 100, seed=1) * 30).astype("int8"))}).chunk(t=50)
    assert_as_on_the_host({"w": ds}, f"SELECT {key}, AVG(x) AS y FROM w GROUP BY 1")


@pytest.mark.parametrize("key", ["random() * 0 + lat", "shifted(lat)", "x"])
def test_keys_that_are_left_to_the_host(key):
    ours = registered(xf.Context(), {"w": weather()["w"].isel(time=np.arange(2000) % 40)})
    ours.register_udf(udf(lambda x: x, [pa.float64()], pa.float64(), "immutable", name="shifted"))
    assert not ours.explain_folds(f"SELECT {key}, SUM(x) FROM w GROUP BY 1").folds


def test_a_function_that_fails_on_a_label_whose_rows_are_refused():
    query = "SELECT 60 / lat::int AS k, SUM(x) AS y FROM w WHERE lat <> 0 OR x > 99 GROUP BY 1"
    assert_as_on_the_host(weather(), query, fused=False)


def test_a_key_that_changes_after_planning():
    tables = weather()
    query = "SELECT region, COUNT(*) AS y FROM w JOIN p USING (lat, station) WHERE p.lat > 0 GROUP BY 1"
    result = registered(xf.Context(), tables).sql(query)
    tables["p"].region[:] = 7
    assert result.to_arrow_table().to_pylist() == [{"region": 7, "y": 240}]


def test_the_same_bits_from_every_chunking():
    query = "SELECT date_part('hour', time) % 4, floor(lat / 50), station, AVG(x) FROM w GROUP BY 1, 2, 3"
    ds, results = weather()["w"], set()
    for chunked in ds, ds.chunk(time=7), ds.chunk(time=25, lat=2):
        with no_computing():
            result = registered(xf.Context(), {"w": chunked}).sql(query)
        with many_tasks():
            results.add(repr(result.to_arrow_table().to_pylist()))
    assert len(results) == 1
