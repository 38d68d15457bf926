"""Names, parameters, statements and changed Datasets mean in xf.Context what they do in the host."""

from unittest import mock

import numpy as np
import pint
import pytest
import xarray as xr
import xarray_sql
from datafusion import SQLOptions
from support import random
from test_sql import assert_fused, assert_same_rows, clean, contexts, kernel_calls

import xeinfold as xf
from xeinfold.sql import algebra, names, splice

FOLD = "SELECT q.t, SUM(q.x * k.x) AS y FROM q JOIN k ON q.d = k.d GROUP BY q.t"


def scale(ds):
    ds["x"] = ds.x * 10


def swap_values(ds):
    ds.variables["x"].values = random(12, 3, seed=9, gaps=0.2)


def write_in_place(ds):
    ds.x[:] = 2.0


def relabel(ds):
    ds["d"] = [2, 1, 7]


@pytest.mark.parametrize("change", [scale, swap_values, write_in_place, relabel])
@pytest.mark.parametrize("coords", [{"t": range(12), "d": range(3)}, {}], ids=["labelled", "bare"])
@pytest.mark.parametrize("where", ["", "WHERE q.t < 2 OR q.t > 9"])
def test_a_change_to_a_dataset_shows_as_in_the_host(change, coords, where):
    datasets = {name: ds.assign_coords(coords) for name, ds in clean().items()}
    ours, host = contexts(datasets)
    query = FOLD.replace("GROUP", f"{where} GROUP")
    planned_before = ours.sql(query)
    change(datasets["q"])
    assert len(ours.explain_folds(query).folds) == 1
    assert_same_rows(ours, host, query)
    np.testing.assert_allclose(planned_before.to_pandas().y, host.sql(f"{query} ORDER BY q.t").to_pandas().y)


def test_a_variable_of_another_type_is_left_to_the_host():
    datasets = {name: ds.assign_coords(t=range(12), d=range(3)) for name, ds in clean().items()}
    ours, host = contexts(datasets)
    planned_before = ours.sql(FOLD)
    datasets["q"]["x"] = datasets["q"].x.astype("float32")
    assert "another shape or type" in ours.explain_folds(FOLD).declined[0]
    assert_same_rows(ours, host, FOLD)
    with pytest.raises(Exception, match=r"changed after its query was planned: 'x'"):
        planned_before.collect()


@pytest.mark.filterwarnings("ignore:The unit of the quantity is stripped")
@pytest.mark.parametrize("on_dask", [False, True])
def test_arrays_of_other_libraries_are_left_to_the_host(on_dask):
    datasets = clean()
    x = datasets["q"].x.chunk(t=5) if on_dask else datasets["q"].x
    datasets["q"]["x"] = x.copy(data=pint.Quantity(x.data, "m"))
    ours, host = contexts(datasets)
    assert "not an array of NumPy" in ours.explain_folds(FOLD).declined[0]
    assert_same_rows(ours, host, FOLD)


@pytest.mark.parametrize("alias", ['"p.q"', '"P.q.r.s"', '"a""b"', '"q."'])
@pytest.mark.parametrize(
    "query",
    [
        "SELECT {0}.t, SUM(k.x) AS y FROM q {0}, k GROUP BY {0}.t ORDER BY {0}.t",
        f"SELECT {{0}}.t, round({{0}}.y, 3) AS y FROM ({FOLD}) {{0}}",
    ],
    ids=range(2),
)
def test_aliases_of_any_spelling(alias, query):
    assert assert_fused(clean(), query.format(alias))


def test_a_call_on_a_dotted_alias_is_left_to_the_host():
    ours, host = contexts(clean())
    query = 'SELECT "p.q".t, SUM("p.q".x * k.x) AS y FROM q "p.q", k GROUP BY "p.q".t'
    assert "a dot in its alias" in ours.explain_folds(query).declined[0]
    assert_same_rows(ours, host, query)


def test_a_fold_in_a_view_in_a_schema():
    ours, host = contexts(clean())
    for context in ours, host:
        context.sql("CREATE SCHEMA s")
        context.sql(f"CREATE VIEW s.f AS {FOLD}")
    query = "SELECT s.f.t, round(f.y, 3) AS y FROM s.f"
    assert len(ours.explain_folds(query).folds) == 1
    assert_same_rows(ours, host, query)


@pytest.mark.parametrize(
    ("statement", "arguments"),
    [
        ("DROP TABLE $t", {"t": "q"}),
        ("DROP TABLE IF EXISTS $t", {"t": "public.q"}),
        ("/* gone */ drop table /* really */ Q cascade;", {}),
        ("DROP TABLE m.d", {}),
        ('DROP TABLE "m.d"', {}),
        ("DROP TABLE nowhere.q", {}),
        ("DROP VIEW q", {}),
        ("DROP VIEW IF EXISTS q", {}),
        ("DROP TABLE copy", {}),
        ("DROP TABLE q", {"options": SQLOptions().with_allow_ddl(False)}),
        ("SELECT 'DROP TABLE q'", {}),
    ],
)
def test_dropping(statement, arguments):
    outcomes, (ours, host) = [], contexts(clean())
    for context in ours, host:
        context.from_dataset("m", xr.Dataset({"x": ("t", [1.0]), "w": ("d", [2.0])}))
        context.from_dataset('"m.d"', clean()["q"])
        context.sql("CREATE VIEW copy AS SELECT * FROM q")
        try:
            context.sql(statement, **arguments)
            error = None
        except Exception as raised:
            error = repr(raised)
        outcomes.append((error, [context.catalog().schema(name).names() for name in ("public", "m")]))
    assert outcomes[0] == outcomes[1]
    if ours.table_exist("q"):
        assert len(ours.explain_folds(FOLD).folds) == 1
        assert_same_rows(ours, host, FOLD)


def test_parameters():
    ours, host = contexts(clean())
    query = "SELECT q.t, SUM(q.x * k.x) AS y FROM q JOIN $other k ON q.d = k.d WHERE q.t < $n GROUP BY q.t ORDER BY q.t"
    arguments = {"param_values": {"n": 3}, "other": "v"}
    assert len(ours.explain_folds(query, **arguments).folds) == 1
    np.testing.assert_allclose(*(context.sql(query, **arguments).to_pandas() for context in (ours, host)))


def test_a_name_that_is_taken_raises_as_in_the_host():
    errors = []
    for make in xf.Context, xarray_sql.Context:
        with pytest.raises(Exception, match="already exists") as raised:
            make().from_dataset("q", clean()["q"]).from_dataset("q", clean()["k"])
        errors.append(repr(raised.value))
    assert errors[0] == errors[1]


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE TABLE r AS {fold}",
        "INSERT INTO r {fold}",
        "COPY ({fold}) TO '{folder}/r.parquet'",
        "EXPLAIN ANALYZE {fold}",
    ],
)
def test_statements_that_the_host_runs(statement, tmp_path):
    ours, host = contexts(clean())
    if statement.startswith("INSERT"):
        ours.sql("CREATE TABLE r (t BIGINT, y DOUBLE)")
    with kernel_calls() as calls:
        ours.sql(statement.format(fold=FOLD, folder=tmp_path)).collect()
    assert not calls.call_count
    if statement.startswith("COPY"):
        ours.register_parquet("r", tmp_path / "r.parquet")
    if not statement.startswith("EXPLAIN"):
        expected = host.sql(f"{FOLD} ORDER BY q.t").to_pandas()
        np.testing.assert_allclose(ours.sql("SELECT * FROM r ORDER BY t").to_pandas(), expected)


def test_a_fused_result_can_be_stored(tmp_path):
    ours, host = contexts(clean())
    ours.register_view("fused", ours.sql(FOLD))
    with kernel_calls() as calls:
        ours.sql("CREATE TABLE r AS SELECT * FROM fused")
    with kernel_calls() as writing:
        ours.sql(FOLD).write_parquet(tmp_path / "r.parquet")
    assert calls.call_count
    assert writing.call_count
    ours.register_parquet("written", tmp_path / "r.parquet")
    for name in "r", "written":
        host.sql(f"CREATE TABLE {name} AS {FOLD}")
        assert_same_rows(ours, host, f"SELECT * FROM {name}")


@pytest.mark.parametrize(
    ("owner", "name", "error"),
    [
        (algebra.Translator, "relation", ValueError("a bug")),
        (names, "qualifiers", KeyError("a bug")),
        (splice.Splicer, "_rebuild", AttributeError("a bug")),
    ],
)
def test_a_bug_of_ours_warns_users_and_fails_tests(owner, name, error):
    ours, host = contexts(clean())
    query = f"{FOLD} ORDER BY q.t"
    with mock.patch.object(owner, name, side_effect=error):
        with pytest.raises(RuntimeWarning, match="a bug"):  # by the suite's filter of warnings
            ours.sql(query)
        with pytest.warns(RuntimeWarning, match="a bug in xeinfold"):
            assert_same_rows(ours, host, query)
