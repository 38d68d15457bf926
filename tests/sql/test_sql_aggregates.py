"""FILTER, CASE, the catalog's aggregates and window frames, against the plain host."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from support import by_reference, many_tasks, random
from test_sql import assert_same_rows, contexts

import xeinfold as xf
from xeinfold import ir
from xeinfold.catalog.aggregates import AGGREGATES, Quantile
from xeinfold.run import engine

AGGREGATE_CALLS = [
    "var(x), var_samp(f), var_pop(x), stddev(n), stddev_pop(f)",
    "covar(x, y), covar_samp(y, n), covar_pop(x, y), corr(x, y), corr(y, x) FILTER (WHERE n > 0)",
    "regr_slope(y, x), regr_intercept(y, x), regr_slope(x, y), regr_r2(y, x), regr_count(y, x)",
    "regr_avgx(y, x), regr_avgy(y, x), regr_sxx(y, x), regr_syy(y, x), regr_sxy(y, x)",
    "median(x), median(f), median(n), quantile_cont(y, 0.123456789), percentile_cont(f, 1)",
    "percentile_cont(0.3) WITHIN GROUP (ORDER BY x), percentile_cont(0.3) WITHIN GROUP (ORDER BY y DESC)",
    "bool_or(x > 0), bool_and(x > 0), bool_and(b) FILTER (WHERE y > 0), bool_or(x > 0 OR y > 0)",
    "avg(x) FILTER (WHERE t > 3), count(*) FILTER (WHERE x > y), min(n) FILTER (WHERE x BETWEEN 0 AND 1)",
    "sum(CASE WHEN x - 1 > 0 THEN 1 ELSE 0 END), sum(CASE n WHEN 1 THEN x WHEN 2 THEN NULL ELSE y END)",
    "count(CASE WHEN x > 0 THEN y END), bool_or(CASE WHEN b THEN y > 0 ELSE x < -1 END)",
    "sum(coalesce(x, y, 0)), avg(nullif(x, 3)), sum(nvl(f, 1)), sum(greatest(x, y)), sum(least(x, y, 0))",
    "count(n IN (1, 2, 3, 4, NULL)), count(n NOT IN (1, 2, 3, 4, NULL)), sum((x IN (3, 5, 7, 0))::int)",
    "sum(((x > 0) IS NOT TRUE)::int), sum(((x > 0) IS FALSE)::int), sum(((x > 0) IS UNKNOWN)::int)",
    "count(*) FILTER (WHERE x IS DISTINCT FROM 3), count(*) FILTER (WHERE x IS NOT DISTINCT FROM y)",
]
FRAMES = [
    "",
    "ROWS 3 PRECEDING",
    "ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING",
    "ROWS BETWEEN 4 PRECEDING AND 2 PRECEDING",
    "ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING",
    "ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING",
    "RANGE BETWEEN 3 PRECEDING AND CURRENT ROW",
    "RANGE BETWEEN 2 FOLLOWING AND 40 FOLLOWING",
    "RANGE BETWEEN 40 PRECEDING AND 1 PRECEDING",
    "GROUPS 2 PRECEDING",
]


def table(seed=0, count=14, labels="shuffled"):
    """Among the rows of x are a constant one, one with a single value, and one with none."""
    rng = np.random.default_rng(seed)
    x, y = random(6, count, seed=seed, gaps=0.3), random(6, count, seed=seed + 1, gaps=0.1)
    x[1], x[2, :1], x[2, 1:], x[3] = 3, 5, np.nan, np.nan
    t = rng.permutation(count + 6)[:count]
    t = {"shuffled": t, "even": np.arange(count), "falling": np.sort(t)[::-1], "repeated": t // 2}[labels]
    columns = {"x": x, "y": y, "f": x.astype("float32"), "n": rng.integers(-5, 5, x.shape, "int16"), "b": x > 0}
    return xr.Dataset({name: (("g", "t"), values) for name, values in columns.items()}, {"t": t})


def assert_fused(ds, query, tolerance=1e-9):
    ours, host = contexts({"e": ds}, chunk=4)
    report = ours.explain_folds(query)
    assert (len(report.folds), report.declined) == (1, []), report
    assert_same_rows(ours, host, query, tolerance)


@pytest.mark.parametrize("calls", AGGREGATE_CALLS, ids=range(len(AGGREGATE_CALLS)))
def test_aggregates_give_the_hosts_types_and_nulls(calls):
    query = f"SELECT g, {calls} FROM e GROUP BY g"
    assert_fused(table(), query, 1e-6 if "(f" in calls else 1e-9)


@pytest.mark.parametrize(
    "shape",
    [
        "SELECT {} FROM e WHERE y > 100",
        "SELECT g, t % 3 AS k, {} FROM e GROUP BY 1, 2",
        "SELECT u, {} FROM (SELECT t AS u FROM e WHERE g = 0) a LEFT JOIN e ON t > u GROUP BY u",
    ],
)
def test_aggregates_over_other_rows(shape):
    assert_fused(table(labels="even"), shape.format("regr_slope(y, x) FILTER (WHERE b), median(x)"))


def test_both_engines_take_the_hosts_steps_between_two_values():
    axis = ir.Axis("t", "source", 4)
    operands = ir.Variable(np.array([7.0, 2, 4, 1]), (axis,), ir.F64), ir.parameter(0.3, ir.F64)
    folds = [ir.Fold(Quantile.for_sql(operands, False), (axis,), ())]
    for (found,) in engine.compute(folds, None), by_reference(engine.compute, folds, None):
        assert found == pytest.approx(1.899999, abs=1e-12)


def test_a_choice_counts_the_rows_that_a_left_join_does_not_match():
    query = "SELECT a.t, SUM(coalesce(b.x, 1)) FROM e a LEFT JOIN e b ON a.g = b.g AND b.t > a.t GROUP BY a.t"
    assert_same_rows(*contexts({"e": table()}), query)


def test_every_declared_form_is_tested():
    names = [form.name for kind in AGGREGATES.values() for form in kind.sql_forms]
    assert [name for name in names if f"{name}(" not in " ".join(AGGREGATE_CALLS)] == ["max"]  # That has frames.


windows = st.builds(
    "SELECT g, t, {call} OVER (PARTITION BY g ORDER BY t {order} {frame}) AS a FROM e {where}".format,
    call=st.sampled_from(["avg(x)", "sum(n)", "count(x)", "count(*)", "max(x)", "var(y)", "median(x)"]),
    order=st.sampled_from(["", "DESC"]),
    frame=st.sampled_from(FRAMES),
    where=st.sampled_from(["", "WHERE t <> 7 AND g > 0", "WHERE t % 3 > 0", "WHERE t > 100"]),
)


@settings(max_examples=max(1, settings.default.max_examples // 4))  # Most examples cost a compile.
@given(windows, st.integers(0, 99), st.integers(1, 20), st.sampled_from(["shuffled", "even", "falling"]))
def test_frames_give_the_hosts_rows(query, seed, count, labels):
    assert_fused(table(seed, count, labels), query)


@pytest.mark.parametrize(
    ("labels", "query"),
    [
        ("shuffled", "avg(x) OVER (PARTITION BY g ORDER BY t DESC ROWS 3 PRECEDING) FROM e WHERE t <> 7"),
        ("even", "sum(x) FILTER (WHERE y > 0) OVER (PARTITION BY g ORDER BY g, t ROWS 3 PRECEDING) FROM e"),
        ("falling", "min(x) OVER (PARTITION BY g ORDER BY t) FROM e WHERE y > 0"),
        ("falling", "regr_slope(y, x) OVER (PARTITION BY g ORDER BY t) FROM e"),
        ("even", "sum(x) OVER (ORDER BY t ROWS 3 PRECEDING) FROM e WHERE g = 0"),
        ("even", "stddev(x) OVER (PARTITION BY g) FROM e"),
        ("shuffled", "avg(x) OVER (ORDER BY t RANGE 2 PRECEDING) FROM e"),
        ("even", "count(x) OVER (ORDER BY t RANGE BETWEEN 1 FOLLOWING AND 3 FOLLOWING) FROM e"),
        ("repeated", "sum(n) OVER (PARTITION BY g ORDER BY t) FROM e"),
    ],
)
def test_frames_in_the_kernels(labels, query):
    assert_fused(table(labels=labels), f"SELECT g, t, n, {query}")


@pytest.mark.parametrize(
    ("labels", "offset"),
    [
        (pd.date_range("2000", periods=14, freq="11h", unit="s"), "INTERVAL '1 day 9 hours'"),
        (pd.date_range("2000", periods=14, freq="11h"), "INTERVAL '22 hours'"),
        (np.arange(14) * 0.1, "0.3"),
        (np.arange(14, dtype="float32") * np.float32(0.1), "0.3"),
        (np.arange(14, dtype="int32"), "2"),
    ],
)
def test_a_range_of_each_type_of_label(labels, offset):
    over = f"PARTITION BY g ORDER BY t RANGE BETWEEN {offset} PRECEDING AND {offset} FOLLOWING"
    query = f"SELECT g, t, n, sum(n) OVER ({over}) AS a FROM e ORDER BY g, t"
    ours, host = contexts({"e": table().assign_coords(t=labels)})
    assert ours.explain_folds(query).folds
    assert ours.sql(query).to_arrow_table() == host.sql(query).to_arrow_table()


def test_a_moving_mean_of_grouped_sums():
    assert_fused(table(), "SELECT t, avg(sum(x)) OVER (ORDER BY t ROWS 3 PRECEDING) AS a FROM e GROUP BY t")


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("min(x) OVER (PARTITION BY g ORDER BY t ROWS 1 PRECEDING) FROM e", "rows leave"),
        ("regr_r2(x, y) OVER (PARTITION BY g ORDER BY t ROWS 1 PRECEDING) FROM e", "rows leave"),
        ("sum(x) OVER (PARTITION BY g ORDER BY t ROWS 1 PRECEDING) FROM e WHERE y > 0", "which rows are left"),
        ("sum(x) OVER (PARTITION BY g ORDER BY t ROWS 1 PRECEDING) FROM e WHERE t > g", "which rows are left"),
        ("sum(x) OVER (ORDER BY t ROWS 1 PRECEDING) FROM e", "ties"),
        ("sum(x) OVER (PARTITION BY g ORDER BY y) FROM e", "not one dimension"),
        ("sum(x) OVER (PARTITION BY g ORDER BY t RANGE 9223372036854775807 PRECEDING) FROM e", "overflow"),
        ("sum(x) OVER (ORDER BY t RANGE BETWEEN 3 PRECEDING AND 1 PRECEDING) FROM e WHERE t % 9 < 4", "between two"),
        ("median(ln(x)) OVER (PARTITION BY g) FROM e", "may be NaN"),
        ("first_value(x) OVER (PARTITION BY g ORDER BY t) FROM e", "first_value"),
    ],
)
def test_what_might_differ_is_left_to_the_host(query, reason):
    report = contexts({"e": table()})[0].explain_folds(f"SELECT g, t, {query}")
    assert not report.folds
    assert reason in " ".join(report.declined)


@pytest.mark.as_users_run_it
@pytest.mark.parametrize(("series", "is_shuffled", "folds"), [(1, False, 1), (1, True, 0), (8, True, 1)])
def test_sorting_labels_pays_only_for_several_series(series, is_shuffled, folds):
    t = np.arange(160_000 // series)
    ds = xr.Dataset({"x": (("t", "g"), np.zeros((len(t), series)))}, {"t": np.roll(t, 5 * is_shuffled)})
    query = "SELECT avg(x) OVER (PARTITION BY g ORDER BY t ROWS 3 PRECEDING) FROM e"
    assert len(xf.Context().from_dataset("e", ds, chunks={"t": 50_000}).explain_folds(query).folds) == folds


def test_the_host_still_keeps_a_minimum_that_has_left_its_frame():
    """If this fails, MIN's `SqlForm` may slide."""
    _, host = contexts({"e": xr.Dataset({"x": ("t", [5, np.nan, np.nan])})})
    query = "SELECT min(x) OVER (ORDER BY t ROWS 1 PRECEDING) AS a FROM e ORDER BY t"
    assert host.sql(query).to_pydict()["a"] == [5, 5, 5]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT g, stddev(x), corr(x, y), median(x), sum(CASE WHEN x > 0 THEN y END) FROM e GROUP BY g",
        "SELECT g, t, avg(x) OVER (PARTITION BY g ORDER BY t ROWS 23 PRECEDING) FROM e",
        "SELECT g, t, sum(x) OVER (PARTITION BY g ORDER BY t DESC) FROM e",
    ],
    ids=range(3),
)
def test_bits_do_not_depend_on_chunks(query):
    ds, results = table(count=150, labels="even"), []
    for chunked in ds, ds.chunk(t=40), ds.chunk(t=17, g=4):
        with many_tasks():
            rows = contexts({"e": chunked})[0].sql(query).to_pandas()
        results.append(rows.sort_values(list(rows.columns[:2])).to_numpy().tobytes())
    assert len(set(results)) == 1


def test_a_frame_takes_a_window_and_reads_each_chunk_once():
    reads = []

    def read(block, block_id=None):
        reads.append(block_id)
        return block

    x = da.ones((200, 8), chunks=(50, 8)).map_blocks(read, meta=np.empty((0, 0)))
    ours = xf.Context().from_dataset("e", xr.Dataset({"x": (("t", "g"), x)}))
    query = "SELECT avg(x) OVER (PARTITION BY g ORDER BY t ROWS 23 PRECEDING) AS a FROM e"
    assert "window" in str(ours.explain_folds(query))
    assert ours.sql(query).to_pydict()["a"] == [1] * 1600
    assert sorted(reads) == [(n, 0) for n in range(4)]
