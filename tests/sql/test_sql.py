"""xf.Context against the plain host."""

import contextlib
import itertools
from unittest import mock

import dask
import dask.array as da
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
from xeinfold.run import block
from xeinfold.sql import rows

MASKS = [
    "true",
    "q.t >= k.t",
    "k.t < q.t",
    "q.t <= k.t",
    "abs(q.t - k.t) <= 2",
    "k.t BETWEEN q.t - 3 AND q.t",
    "q.t - k.t < 3",
]
WEIGHTS = [
    "SELECT i, j, exp(s - MAX(s) OVER (PARTITION BY i)) AS w FROM scores",
    "SELECT a.i, j, exp(s - top) AS w FROM scores a "
    "JOIN (SELECT i, MAX(s) AS top FROM scores GROUP BY i) b ON b.i = a.i",
    "SELECT i, j, exp(s) AS w FROM scores",
]
ENDINGS = [
    "SELECT w.i AS t, v.d, SUM(w.w * v.x) / n.z AS x FROM weights w JOIN v ON w.j = v.t "
    "JOIN norm n ON w.i = n.i GROUP BY w.i, v.d, n.z",
    "SELECT w.i AS t, v.d, n.z, SUM(w.w / n.z * v.x) AS x FROM norm n, v, weights w "
    "WHERE v.t = w.j AND n.i = w.i GROUP BY n.z, v.d, w.i",
    "SELECT i AS t, d, SUM(x * w) / SUM(w) AS x FROM v JOIN weights ON j = t GROUP BY i, d",
]
NORM = "SELECT i, SUM(w) AS z FROM weights GROUP BY i"


def attention(mask=MASKS[1], scale="/ 2.0", weights=WEIGHTS[0], ending=ENDINGS[0], norm=NORM):
    return f"""
    WITH scores AS (SELECT q.t AS i, k.t AS j, SUM(q.x * k.x) {scale} AS s
                    FROM q JOIN k ON q.d = k.d WHERE {mask} GROUP BY q.t, k.t),
         weights AS ({weights}), norm AS ({norm}) {ending}"""


attentions = st.builds(attention, *map(st.sampled_from, (MASKS, ["/ 2.0", "* 0.25", ""], WEIGHTS, ENDINGS)))
# These are folds too, but not the softmax. Each must give its own answer.
look_alikes = st.sampled_from(
    [
        attention(weights="SELECT i, j, exp(s - MAX(s) OVER (PARTITION BY j)) AS w FROM scores"),
        attention(norm="SELECT i, SUM(exp(2 * w)) AS z FROM weights GROUP BY i"),
        attention(norm="SELECT i, SUM(exp(s / 3.0)) AS z FROM scores GROUP BY i", weights=WEIGHTS[2]),
        attention(
            weights="SELECT i, j, exp(s - MAX(s2) OVER (PARTITION BY i)) AS w "
            "FROM (SELECT *, s * 0.5 AS s2 FROM scores)"
        ),
        attention(ending=ENDINGS[2].replace("i AS t,", "i AS t, i AS again,")),
    ]
)
plain_folds = st.builds(
    "SELECT q.t, {aggregate} AS y FROM q {join} k ON q.d = k.d AND {mask} GROUP BY q.t".format,
    aggregate=st.sampled_from(
        [
            "SUM(q.x * k.x)",
            "AVG(k.x)",
            "COUNT(k.x)",
            "COUNT(*)",
            "MIN(k.x)",
            "MAX(k.x * 2.0)",
            "sqrt(abs(AVG(power(q.x - k.x, 2))))",
            "SUM(k.t * q.t)",
            "SUM(q.x)",
        ]
    ),
    join=st.sampled_from(["JOIN", "LEFT JOIN"]),
    mask=st.sampled_from([*MASKS, "k.x > 0.5 AND q.t <> k.t", "k.x < q.x", "abs(q.x - k.x) < 0.3"]),
)
smoothers = st.builds(
    "SELECT q.t, q.d, SUM({w} * k.x) / SUM({w}) AS y FROM q, k WHERE {mask} GROUP BY q.t, q.d".format,
    w=st.sampled_from(
        ["exp(-power(q.t - k.t, 2) / 8.0)", "exp(-0.5 * ((q.t - k.t) * (q.t - k.t) + (q.d - k.d) * (q.d - k.d)))"]
    ),
    mask=st.sampled_from(MASKS[:2]),
)


@st.composite
def tables(draw):
    count, seed = draw(st.integers(0, 40)), draw(st.integers(0, 999))
    rng, kind = np.random.default_rng(seed), draw(st.sampled_from(["same", "same", "shuffled", "missing", "repeated"]))
    # Where 1e300 and −1e300 cancel, the host's own answer depends on its order of adding.
    specials = draw(st.sampled_from([[], [], [np.nan], [np.nan, np.inf, -np.inf], [1e300, 1e300]]))
    found = {}
    for name in "qkv":
        labels = {
            "same": np.arange(count),
            "shuffled": rng.permutation(count),
            "missing": rng.permutation(count + 3)[:count],
        }
        x = rng.standard_normal((count, 3))
        for special in specials * (count > 0) * draw(st.sampled_from([0, 1, 1])):
            x[rng.integers(count), rng.integers(3) if rng.random() < 0.7 else slice(None)] = special
        found[name] = xr.Dataset(
            {"x": (("t", "d"), x)}, coords={"t": labels.get(kind, rng.integers(0, count + 1, count))}
        )
    return found


def clean(count=12, dtype="float64"):
    return {name: xr.Dataset({"x": (("t", "d"), random(count, 3, dtype=dtype, seed=ord(name)))}) for name in "qkv"}


def contexts(datasets, chunk=16):
    pair = xf.Context(), xarray_sql.Context()
    for context in pair:
        for name, ds in datasets.items():
            context.from_dataset(name, ds, chunks={next(iter(ds.dims)): chunk})
    return pair


@contextlib.contextmanager
def kernel_calls():
    with mock.patch.object(block.Block, "prepare", autospec=True, side_effect=block.Block.prepare) as prepare:
        yield prepare


def assert_same_rows(ours, host, query, tolerance=1e-9):
    got, expected = (context.sql(query).to_arrow_table() for context in (ours, host))
    assert got.schema == expected.schema
    if "ORDER BY" not in query.rsplit(")", 1)[-1]:
        keys = [(field.name, "ascending") for field in got.schema if not pa.types.is_floating(field.type)]
        got, expected = (table.sort_by(keys) if keys else table for table in (got, expected))
    assert got.num_rows == expected.num_rows
    assert_same_columns(got, expected, tolerance)


def assert_same_columns(got, expected, tolerance):
    for a, b in zip(got.columns, expected.columns, strict=True):
        assert a.is_null().equals(b.is_null()), (a.to_pylist(), b.to_pylist())
        if pa.types.is_floating(a.type):
            np.testing.assert_allclose(a.to_numpy(), b.to_numpy(), rtol=tolerance, atol=tolerance)
        else:
            assert a.equals(b)


def assert_fused(datasets, query, tolerance=1e-9):
    ours, host = contexts(datasets)
    assert len(ours.explain_folds(query).folds) == 1, ours.explain_folds(query)
    with kernel_calls() as calls:
        assert_same_rows(ours, host, query, tolerance)
    return calls.call_count


@settings(max_examples=settings.default.max_examples * 3 // 4)
@given(attentions | look_alikes | plain_folds | smoothers, st.data())
def test_folds_are_found_and_give_the_hosts_rows(query, data):
    # Each query costs compiles, so each gets several tables.
    for _ in range(4):
        datasets = data.draw(tables())
        calls = assert_fused(datasets, query)
        assert calls or datasets["q"].x.size == 0 or "COUNT" in query


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("SELECT t, x FROM q", "no aggregate"),
        ("SELECT q.t, SUM(DISTINCT k.d), AVG(k.x) FROM q, k GROUP BY q.t", "DISTINCT"),
        ("SELECT q.t, SUM(k.x) IGNORE NULLS FROM q, k GROUP BY q.t", "IGNORE NULLS"),
        ("SELECT q.t, SUM(k.x) FROM q JOIN k ON q.t IS NOT DISTINCT FROM k.t GROUP BY q.t", "NULL keys"),
        ("SELECT q.t, bit_or(k.d) FROM q, k GROUP BY q.t", "bit_or"),
        ("SELECT q.t, SUM(k.x::int) FROM q, k GROUP BY 1", "a cast of float64"),
        ("SELECT q.t, SUM(k.x) FROM q JOIN k ON q.x * k.x > 0.1 GROUP BY q.t", "may be NaN"),
        ("SELECT q.t, AVG(q.x) FROM q LEFT JOIN k ON q.t > k.t GROUP BY q.t", "no match"),
    ],
)
def test_what_is_in_doubt_runs_on_the_host(query, reason):
    ours, host = contexts(clean())
    try:
        host.sql(query)
    except Exception as error:
        with pytest.raises(type(error)):
            ours.sql(query)
        return
    report = ours.explain_folds(query)
    assert not report.folds
    assert reason in " ".join(report.declined)
    assert_same_rows(ours, host, query)


def test_a_running_maximum_is_not_taken_for_a_softmax():
    query = attention(weights="SELECT i, j, exp(s - MAX(s) OVER (PARTITION BY i ORDER BY j)) AS w FROM scores")
    assert_same_rows(*contexts(clean()), query)


def test_a_udf_that_shadows_a_built_in():
    ours, host = contexts(clean())
    for context in ours, host:
        context.register_udf(udf(lambda x: x, [pa.float64()], pa.float64(), "immutable", name="exp"))
    assert_same_rows(ours, host, attention(weights=WEIGHTS[2]))


def test_tables_that_are_replaced_and_dropped():
    ours, host = contexts(clean())
    query = "SELECT q.t, SUM(q.x * k.x) AS y FROM q JOIN k ON q.d = k.d GROUP BY q.t"
    for context in ours, host:
        context.sql(f"CREATE VIEW old AS {query}")
        context.sql("-- gone\nDROP TABLE IF EXISTS k;")
        context.from_dataset("k", clean()["v"], chunks={"t": 5})
        context.sql("CREATE OR REPLACE TABLE v AS SELECT t, d, x * 2 AS x FROM k")
    assert ours.catalog().schema().names() == host.catalog().schema().names()
    for text, folds in ("SELECT * FROM old", 1), (query, 1), (query.replace("JOIN k", "JOIN v k"), 1):
        assert len(ours.explain_folds(text).folds) == folds
        assert_same_rows(ours, host, text)


@pytest.mark.parametrize(
    "outer",
    [
        "SELECT a.t, a.d, a.x + r.x AS y FROM ({}) a JOIN v r ON a.t = r.t AND a.d = r.d "
        "WHERE a.t >= 2 ORDER BY y DESC LIMIT 20",
        "SELECT COUNT(*) FROM ({})",
        "SELECT d, median(x) FROM ({}) GROUP BY d HAVING d > 0",
        'SELECT DISTINCT "A b".d FROM ({}) "A b" UNION ALL SELECT d FROM q',
        "SELECT t, d, rank() OVER (ORDER BY x, t, d) FROM ({})",
        "SELECT r.t, a.x FROM v r LEFT JOIN ({}) a ON a.t = r.t + 5 AND a.d = r.d WHERE r.d = 0",
        "{} ORDER BY v.d, t",
    ],
)
def test_inside_a_larger_query(outer):
    assert assert_fused(clean(), outer.format(attention()))


def test_scores_fuse_and_bits_do_not_depend_on_chunks():
    datasets, results = clean(150), set()
    for chunks in None, 40, 7:
        ours, _ = contexts(
            {name: ds.chunk(t=chunks) if chunks else ds for name, ds in datasets.items()}, chunk=chunks or 150
        )
        with many_tasks():
            results.add(ours.sql(attention()).to_pandas().x.values.tobytes())
    assert len(results) == 1


@pytest.mark.parametrize("ending", ENDINGS, ids=range(3))
@pytest.mark.parametrize("weights", WEIGHTS[:2], ids=range(2))
def test_a_softmax_takes_one_pass_over_the_pairs(weights, ending):
    query, datasets = attention(weights=weights, ending=ending.replace("n.z, SUM", "SUM")), clean(150)
    assert str(contexts(datasets)[0].explain_folds(query)).count("fused with an inner fold") == 1
    assert_fused(datasets, query)


def test_batch_keys_text_labels_and_float32():
    labels = {"h": np.array(["b", "a"], object)}
    datasets = {
        n: xr.Dataset({"x": (("h", "t", "d"), random(2, 30, 3, dtype="float32", seed=ord(n)))}, labels) for n in "qkv"
    }
    query = """
    WITH s AS (SELECT q.h, q.t AS i, k.t AS j, exp(SUM(q.x * k.x)) AS w
               FROM q JOIN k ON q.d = k.d AND q.h = k.h GROUP BY 1, 2, 3)
    SELECT s.h, i, d, SUM(w * x) / SUM(w) AS x FROM s JOIN v ON j = t AND v.h = s.h GROUP BY s.h, i, d"""
    assert assert_fused(datasets, query, tolerance=2e-6)


@pytest.mark.parametrize(
    "mask",
    [
        "b.t BETWEEN a.t - INTERVAL '2 days' AND a.t",
        "a.t - b.t < INTERVAL '30 hours'",
        "a.t - b.t < INTERVAL '2 days'",
        "b.t > '2000-01-04'",
    ],
)
def test_masks_on_timestamps(mask):
    ds = xr.Dataset(
        {"x": ("t", random(20, gaps=0.2))}, coords={"t": pd.date_range("2000", periods=20, freq="11h", unit="s")}
    )
    assert assert_fused({"w": ds}, f"SELECT a.t, AVG(b.x) AS x FROM w a JOIN w b ON {mask} GROUP BY a.t")


def test_matrix_products_and_wrapping_integers():
    assert assert_fused(
        clean(40), "SELECT q.t, k.t AS u, MIN(q.x + k.x), SUM(q.x * k.x) FROM q JOIN k ON q.d = k.d GROUP BY 1, 2"
    )
    assert assert_fused(
        {"n": xr.Dataset({"x": ("t", [2**62, 2**62, 5])})},
        "SELECT a.t, SUM(b.x) FROM n a JOIN n b ON a.t >= b.t GROUP BY 1",
    )


@pytest.mark.parametrize("extreme", ["MAX(q.x - k.x)", "MIN(q.x - k.x)", "MAX(abs(q.x - k.x))", "MAX(-(q.x - k.x))"])
def test_extremes_of_a_computed_nan(extreme):
    ds = xr.Dataset({"x": ("t", [1.0, np.inf, 3.0])})
    assert assert_fused({"q": ds, "k": ds}, f"SELECT {extreme} FROM q, k")


@pytest.mark.parametrize("extreme", ["MIN", "MAX"])
@pytest.mark.parametrize(
    ("operand", "fused"),
    [
        ("ln(q.x - k.x) + k.x", True),
        ("ln((q.x - k.x)::float)", True),
        ("-ln(q.x - k.x)", True),
        ("-((q.x - k.x) / (q.x - k.x)) + k.x", True),
        ("k.x * abs(ln(q.x - k.x))", False),
        ("abs(ln(q.x - k.x))", True),
        ("signum((q.x - k.x) / (q.x - k.x))", True),
        ("exp(-((q.x - k.x) / (q.x - k.x)) / 2)", True),
    ],
)
def test_the_sign_of_a_computed_nan(extreme, operand, fused):
    ds = xr.Dataset({"x": ("t", [1.0, 2.5, 3.0])})
    (ours, host), query = contexts({"q": ds, "k": ds}), f"SELECT {extreme}({operand}) FROM q, k"
    assert bool(ours.explain_folds(query).folds) == fused
    assert_same_rows(ours, host, query)


def test_a_group_key_shown_twice_with_nulls():
    datasets = clean(16)
    datasets["q"].x[3], datasets["v"].x[5, 1] = np.nan, np.nan
    assert assert_fused(datasets, attention(ending=ENDINGS[2].replace("i AS t,", "i AS t, i AS again,")))


@pytest.mark.parametrize(
    "query",
    [
        attention(mask="q.t >= k.t AND q.d < 2"),
        "SELECT q.t, COUNT(*) FROM q LEFT JOIN k ON k.t > q.t GROUP BY q.t",
        "SELECT q.t, SUM(k.x), SUM(k.x * v.x), COUNT(k.x) FROM q LEFT JOIN k ON q.t = k.t AND q.d = k.d "
        "LEFT JOIN v ON v.t > q.t GROUP BY q.t",
    ],
    ids=range(3),
)
def test_tables_with_labels_of_their_own(query):
    datasets = clean(20)
    assert assert_fused(datasets | {"k": datasets["k"].assign_coords(t=np.arange(20) * 2 + 1)}, query)


@pytest.mark.parametrize("symbol", ["<", "<=", "=", "<>"])
def test_the_sign_of_a_zero_counts_as_in_the_host(symbol):
    ds = xr.Dataset({"x": ("t", [0.0, -0.0, 1.0, np.inf, np.nan])})
    assert assert_fused({"q": ds}, f"SELECT a.t, SUM(b.t) FROM q a JOIN q b ON a.x {symbol} b.x GROUP BY a.t")


def test_timestamps_of_different_units():
    a, b = (
        xr.Dataset({"x": ("t", random(9))}, {"t": pd.date_range("2000", periods=9, unit=unit)}) for unit in ("s", "us")
    )
    for symbol in "=<":
        assert_fused({"a": a, "b": b}, f"SELECT a.t, SUM(a.x * b.x) FROM a JOIN b ON a.t {symbol} b.t GROUP BY a.t")


def test_a_huge_score_and_its_maximum_round_alike():
    rng = np.random.default_rng(1)
    for _ in range(10):
        datasets = {name: ds.assign_coords(t=rng.integers(0, 26, 25)) for name, ds in clean(25).items()}
        datasets["k"].x[rng.integers(25, size=2)] = 1e300
        assert_fused(datasets, attention(ending=ENDINGS[2]))


def test_a_null_value_keeps_its_weight_in_the_denominator():
    ours, _ = contexts({"a": xr.Dataset({"x": ("t", [4, np.nan])}), "b": xr.Dataset({"w": ("t", [1.0, 3.0])})})
    query = "SELECT SUM(w * x) / SUM(w) AS y FROM a JOIN b ON a.t = b.t"
    assert (ours.sql(query).to_pandas().y.item(), len(ours.explain_folds(query).folds)) == (1, 1)


def test_planning_computes_nothing_and_each_run_sees_the_arrays():
    datasets = clean()
    ours, host = contexts(datasets)
    with no_computing(), kernel_calls() as calls:
        result = ours.sql(attention())
        explained = ours.sql(f"EXPLAIN {attention()}").to_pandas()
    assert not calls.call_count
    assert list(explained.plan_type) == ["logical_plan", "physical_plan", "xeinfold"]
    assert " visited " in explained.plan.iloc[-1]
    result.to_pandas()
    datasets["v"].x[:] += 1
    expected = host.sql(attention()).to_dataset(dims=["t", "d"], template="q").sortby(["t", "d"])
    xr.testing.assert_allclose(result.to_dataset(dims=["t", "d"], template="q"), expected)


def test_a_lazy_result_is_computed_a_window_at_a_time():
    x = xr.DataArray(random(60, 3, gaps=0.1), dims=("t", "d")).chunk(t=10)
    query = "SELECT a.t, a.d, AVG(b.x) AS x FROM v a JOIN v b ON a.d = b.d AND abs(a.t - b.t) <= 2 GROUP BY a.t, a.d"
    with mock.patch.object(rows, "WINDOW_CELLS", 60), mock.patch.object(rows, "compute", wraps=rows.compute) as compute:
        with dask.config.set({"array.chunk-size": 800}):
            assert assert_fused({"v": x.to_dataset(name="x")}, query)
    assert compute.call_count == 1 + 4  # the counts of rows, which lack d, and then each window


def test_a_lazy_result_may_be_larger_than_memory():
    ds = xr.Dataset({"x": (("t", "y", "z"), da.ones((10_000, 700, 1400), chunks=(10, -1, -1)))})
    query = """SELECT a.t, a.y, a.z, AVG(b.x) FROM v a JOIN v b ON a.y = b.y AND a.z = b.z AND abs(a.t - b.t) <= 2
               GROUP BY a.t, a.y, a.z"""
    with no_computing():
        (plan,) = xf.Context().from_dataset("v", ds).explain_folds(query).folds
    assert plan.peak_bytes < 4e8


def test_a_plan_past_the_limits_goes_to_the_host():
    ours, _ = contexts(clean())
    wide = "SELECT q.t, SUM(k.x) AS x FROM q, k GROUP BY q.t"
    names = [f"c{n}" for n in range(9)]
    doubled = [
        f"{b} AS (SELECT a.t, SUM(a.x + b.x) AS x FROM {a} a, {a} b GROUP BY a.t)" for a, b in itertools.pairwise(names)
    ]
    wide = f"WITH c0 AS ({wide}), {', '.join(doubled)} SELECT * FROM c8"
    assert "a plan of more than 500 nodes" in ours.explain_folds(wide).declined
    chained = ", ".join(f"d{n + 1} AS (SELECT t, x FROM d{n} WHERE t >= 0)" for n in range(40))
    deep = f"WITH d0 AS (SELECT q.t, SUM(k.x) AS x FROM q, k GROUP BY q.t), {chained} SELECT * FROM d40"
    assert ours.explain_folds(deep).declined == ["a plan more than 100 nodes deep"]


def test_a_dataset_of_several_tables():
    ds = xr.Dataset({"x": (("t", "d"), random(9, 3)), "w": ("d", [1.0, 2, 3])})
    assert assert_fused({"m": ds}, "SELECT t, SUM(x * w) FROM m.t_d JOIN m.d USING (d) GROUP BY t ORDER BY t OFFSET 2")
