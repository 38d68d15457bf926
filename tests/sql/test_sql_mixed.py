"""Drawn queries that mix keys, joins, aggregates and frames with their look-alikes, against the plain host.

`SQL_CASES=2000 pytest -n 2 tests/sql/test_sql_mixed.py` draws that many.
"""

import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
import xarray_sql
from hypothesis import Phase, event, given, seed, settings
from hypothesis import strategies as st
from test_sql import assert_same_columns

import xeinfold as xf

CASES, SHARD = int(os.environ.get("SQL_CASES", "12")), 25

# Each source has the table e. Beside it are the further keys and operands that it offers.
SOURCES = [
    ("era e", [], []),
    ("era e", [], []),
    ("era e JOIN boxes b ON e.lat BETWEEN b.south AND b.north", ["b.box"], ["e.x * b.north"]),
    ("era e LEFT JOIN boxes b ON e.lat BETWEEN b.south AND b.north", ["b.box"], ["b.north"]),
    ("era e JOIN fc f ON e.time = f.time + f.lead AND e.lat = f.lat", ["f.lead", "f.time"], ["f.x - e.x", "f.x"]),
    ("era e JOIN fc f ON e.time = f.time - f.lead AND e.lat = f.lat", ["f.lead"], ["power(f.x - e.x, 2)"]),
    ("fc f LEFT JOIN era e ON e.time = f.time + f.lead AND e.lat = f.lat", ["f.lead"], ["f.x"]),
    ("era e JOIN links l ON e.lat = l.from_lat AND e.lon = l.from_lon", ["l.cell"], ["e.x * l.weight"]),
    ("era e JOIN frame l ON e.lat = l.from_lat AND e.lon = l.from_lon", ["l.cell", "l.name"], ["e.x * l.weight"]),
    ("era e JOIN frame l ON e.lat = l.from_lat", ["l.name"], ["l.weight"]),
    ("era e JOIN land m ON e.lat = m.lat AND e.lon = m.lon", ["m.region", "m.region > 1"], ["e.x * m.area"]),
    ("era e JOIN era p ON p.time = e.time - INTERVAL '6 hours' AND p.lat = e.lat AND p.lon = e.lon", [], ["e.x - p.x"]),
]
TIME_KEYS = [
    "date_part('hour', e.time)",
    "date_trunc('day', e.time)",
    "date_part('dow', e.time) > 3",
    "to_char(e.time, '%d')",
    "date_bin(INTERVAL '18 hours', e.time)",
    "nullif(date_part('hour', e.time), 6)",
]
KEYS = ["e.time", "e.lat", "e.lat", "e.lon", "e.lon % 2", "floor(e.lat / 40)", "abs(e.lat)", "e.lat + e.lon", "e.n"]
KEYS += ["CASE WHEN e.lat > 0 THEN 'north' ELSE 'south' END", *TIME_KEYS]
OPERANDS = ["e.x", "e.x", "e.y", "e.n", "e.x * cos(radians(e.lat))", "e.x - e.y", "e.x * date_part('day', e.time)"]
OPERANDS += ["CASE WHEN e.x > 0.5 THEN 1 ELSE 0 END", "CASE WHEN e.lat > 0 THEN e.x END", "coalesce(e.x, e.y)"]
CONDITIONS = ["e.time >= '2000-01-02'", "e.lat > 0", "e.lon IN (0, 3)", "date_part('hour', e.time) < 12", "e.lat > 99"]
CONDITIONS += ["e.x > 0", "e.y IS NOT NULL", "e.x < e.y OR e.lon = 1", "NOT e.n = 2"]
OF_ONE = ["SUM", "AVG", "AVG", "MIN", "MAX", "COUNT", "STDDEV", "VAR_POP", "VAR", "MEDIAN"]
OF_TWO = ["COVAR", "COVAR_POP", "CORR", "REGR_SLOPE", "REGR_INTERCEPT", "REGR_COUNT"]
FRAMES = [
    "",
    "ORDER BY e.time",
    "ORDER BY e.time DESC",
    "ORDER BY e.time ROWS BETWEEN 3 PRECEDING AND CURRENT ROW",
    "ORDER BY e.time DESC ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING",
    "ORDER BY e.time ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING",
    "ORDER BY e.time ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING",
    "ORDER BY e.time RANGE BETWEEN INTERVAL '18 hours' PRECEDING AND CURRENT ROW",
    "ORDER BY e.time RANGE BETWEEN INTERVAL '1 day' PRECEDING AND INTERVAL '7 hours' FOLLOWING",
    "ORDER BY e.time GROUPS BETWEEN 1 PRECEDING AND CURRENT ROW",
]
one_of = st.sampled_from
wheres = st.just("") | one_of(CONDITIONS).map("WHERE {}".format)


@st.composite
def aggregates(draw, operands):
    x = draw(one_of(operands))
    call = draw(
        one_of(OF_ONE).map(lambda name: f"{name}({x})")
        | one_of(OF_ONE).map(lambda name: f"{name}({x})")
        | one_of(OF_TWO).map(lambda name: f"{name}(e.x, e.y)")
        | one_of(["COUNT(*)", "BOOL_OR(e.x > 1)", "BOOL_AND(e.y < 1)", "COUNT(DISTINCT e.n)"])
    )
    return call + draw(one_of(["", "", "", f" FILTER (WHERE {draw(one_of(CONDITIONS))})"]))


@st.composite
def grouped(draw):
    """Columns named k… tell the rows apart."""
    source, own_keys, own_operands = draw(one_of(SOURCES))
    keys = draw(st.lists(one_of(KEYS + own_keys * 6), max_size=3, unique=True))
    values = draw(st.lists(aggregates(OPERANDS + own_operands * 6), min_size=1, max_size=2, unique=True))
    columns = [f"{key} AS k{n}" for n, key in enumerate(keys)] + [f"{x} AS v{n}" for n, x in enumerate(values)]
    ending = f"GROUP BY {', '.join(keys)} {draw(one_of(['', '', 'HAVING COUNT(e.x) > 2']))}" if keys else ""
    return f"SELECT {', '.join(columns)} FROM {source} {draw(wheres)} {ending}"


ROW = "e.time AS k0, e.lat AS k1, e.lon AS k2"
framed = st.builds(
    f"SELECT {ROW}, {{}}({{}}) OVER (PARTITION BY e.lat, e.lon {{}}) AS v FROM era e {{}}".format,
    one_of(OF_ONE[:6]),
    one_of(OPERANDS),
    one_of(FRAMES),
    wheres,
)
partitioned = st.builds(
    f"SELECT {ROW}, e.x - {{}} OVER (PARTITION BY {{}}, {{}}) AS v FROM era e {{}}".format,
    one_of(["AVG(e.x)", "MAX(e.y)", "STDDEV(e.x)", "COUNT(*)"]),
    one_of(KEYS),
    one_of(KEYS),
    wheres,
)
anomalies = st.builds(
    f"""WITH c AS (SELECT e.lat, {{0}} AS part, {{1}}(e.x) AS x FROM era e {{2}} GROUP BY 1, 2)
        SELECT {ROW}, e.x - c.x AS v FROM era e {{3}} c ON e.lat = c.lat AND {{0}} = c.part {{4}}""".format,
    one_of(TIME_KEYS),
    one_of(["AVG", "MAX", "MEDIAN"]),
    wheres,
    one_of(["JOIN", "JOIN", "LEFT JOIN"]),
    wheres,
)
rows_of_era = framed | partitioned | anomalies
nested = st.builds(
    "SELECT {0}, {1}(v) AS v FROM ({2}) GROUP BY {0}".format, one_of(["k0", "k1, k2"]), one_of(OF_ONE[:6]), rows_of_era
)
queries = one_of([grouped()] * 5 + [framed, framed, partitioned, anomalies, nested]).flatmap(lambda kind: kind)


@st.composite
def tables(draw):
    rng, dtype = np.random.default_rng(draw(st.integers(0, 999))), draw(one_of(["float32", "float64"]))
    gaps, steps = draw(one_of([0, 0.1, 0.6])), draw(one_of([14, 14, 9, 1]))
    order = draw(one_of([np.arange(steps), np.arange(steps)[::-1], rng.permutation(steps + 4)[:steps]]))
    time, lat, lon = np.datetime64("2000", "ns") + order * np.timedelta64(6, "h"), [60.0, 20, -20, -50], np.arange(4)

    def values(*shape):
        return np.where(rng.random(shape) < gaps, np.nan, rng.standard_normal(shape)).astype(dtype)

    dims, shape = ("time", "lat", "lon"), (steps, 4, 4)
    era = {"x": (dims, values(*shape)), "y": (dims, values(*shape)), "n": (dims, rng.integers(0, 4, shape))}
    runs = {"time": time[::2], "lead": np.array([0, 6, 9, 24], "m8[h]").astype("m8[ns]"), "lat": lat[:3]}
    links = {"cell": rng.integers(0, 4, 12), "from_lat": rng.choice([*lat, 5], 12), "from_lon": rng.integers(0, 5, 12)}
    links["weight"] = values(12)
    land = {"region": (dims[1:], rng.integers(0, 3, (4, 4))), "area": (dims[1:], values(4, 4))}
    datasets = {
        "era": xr.Dataset(era, {"time": time, "lat": lat, "lon": lon}),
        "fc": xr.Dataset({"x": (tuple(runs), values(len(runs["time"]), 4, 3))}, runs),
        "boxes": xr.Dataset({"south": ("box", [-30.0, 0, 80]), "north": ("box", [30.0, 70, 90])}),
        "links": xr.Dataset({name: ("link", column) for name, column in links.items()}),
        "land": xr.Dataset(land, {"lat": lat, "lon": lon}),
    }
    return datasets, pd.DataFrame(links | {"name": rng.choice(np.array(["a", "b", None]), 12)})


def registered(context, datasets, frame, chunk=None):
    for name, ds in datasets.items():
        first = next(iter(ds.dims))
        context.from_dataset(name, ds.chunk({first: chunk}) if chunk else ds, chunks={first: chunk or 5})
    context.from_pandas(frame, "frame")
    return context


def sorted_rows(context, query):
    table = context.sql(query).to_arrow_table()
    keys = [(name, "ascending") for name in table.column_names if name.startswith("k")]
    return table.sort_by(keys) if keys else table


def compare(query, datasets, frame, chunk):
    """Returns whether any of the query was fused."""
    ours, host = (registered(make(), datasets, frame) for make in (xf.Context, xarray_sql.Context))
    try:
        expected = sorted_rows(host, query)
    except Exception as error:
        event(f"the host refuses: {str(error)[:60]}")
        return False
    got, report = sorted_rows(ours, query), ours.explain_folds(query)
    tolerance = 1e-4 if datasets["era"].x.dtype == "float32" else 1e-8
    assert (got.schema, got.num_rows) == (expected.schema, expected.num_rows)
    assert_same_columns(got, expected, tolerance)
    event("partly fused" if report.folds and report.declined else "fused" if report.folds else report.declined[0][:70])
    if report.folds and not report.declined:
        chunked = sorted_rows(registered(xf.Context(), datasets, frame, chunk), query)
        for a, b in zip(got.columns, chunked.columns, strict=True):
            assert a.to_numpy().tobytes() == b.to_numpy().tobytes() if pa.types.is_floating(a.type) else a.equals(b)
    return bool(report.folds)


@pytest.mark.parametrize("start", range(0, CASES, SHARD))
def test_drawn_queries_give_the_hosts_rows_and_one_answer(start):
    fused = []

    @seed(start)
    @settings(max_examples=min(SHARD, CASES - start), phases=[Phase.generate])  # Each step of shrinking would compile.
    @given(queries, tables(), st.integers(2, 6))
    def check(query, drawn, chunk):
        fused.append(compare(query, *drawn, chunk))

    check()
    assert any(fused)
