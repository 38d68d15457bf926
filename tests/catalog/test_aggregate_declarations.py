"""One class is all that a new aggregate needs: both engines, dask, the rewrites and SQL pick it up."""

import inspect
from unittest import mock

import numpy as np
import pytest
import xarray as xr
import xarray_sql
from support import S, assert_close, by_reference, check, random

import xeinfold as xf
from xeinfold import ir, reference
from xeinfold.catalog.aggregates import AGGREGATES, WIDE, Normalized, Outcome, SqlForm, aggregate_in_sql
from xeinfold.optimize.lowering import lower
from xeinfold.stages import Total


@pytest.fixture
def scratch_catalog():
    with mock.patch.dict(AGGREGATES):
        yield


@pytest.fixture
def rms(scratch_catalog):
    class RootMeanSquare(Normalized):
        name = "rms"
        outcome = Outcome.SAME_UNITS

        def from_tallies(self, tallies):
            total = self.weighted_sum(tallies, self.taking_part(tallies))
            squares = self.weighted_sum(tallies, self.taking_part(tallies), self.value, self.value)
            return self.or_fill(ir.call("sqrt", Total("ratio", (squares, total), ir.F64)), total)

        def from_pairs(self, pairs):
            x = pairs.dense(self.value).astype(WIDE)
            weights = self.dense_weights(pairs, pairs.taking_part(x))
            total = weights.scaled.sum(-1)
            return np.where(total != 0, np.sqrt(weights.sum_of(x * x) / total), pairs.per_result(self.fill))

    return lambda x=None, weights=None: xf.Aggregate("rms", x, {"weights": weights})


@pytest.fixture
def var_pop(scratch_catalog):
    if taken := aggregate_in_sql("var_pop"):  # The host must know the name, so the catalog may come to use it too.
        del AGGREGATES[taken.name]

    class PopulationVariance(Normalized):
        name = "population_variance"
        sql_forms = (SqlForm("var_pop"),)

        def from_tallies(self, tallies):
            part = self.taking_part(tallies)
            sums = tuple(self.weighted_sum(tallies, part, *[self.value] * n, extra_digits=2) for n in range(3))
            return self.or_fill(Total("variance", sums, ir.F64), sums[0])

        def from_pairs(self, pairs):
            x = pairs.dense(self.value).astype(WIDE)
            weights = self.dense_weights(pairs, pairs.taking_part(x))
            total = weights.scaled.sum(-1)
            return weights.sum_of((x - (weights.sum_of(x) / total)[..., None]) ** 2) / total


def data():
    x = xr.DataArray(random(3, 40, gaps=0.2), dims=("row", "t"), attrs={"units": "m", "standard_name": "height"})
    return xr.Dataset({"x": x, "w": ("t", np.exp(random(40, seed=1)))})


def test_a_new_aggregate_runs_on_both_engines_and_on_dask(rms):
    ds = data()
    result = check(lambda d: d.einfold.fold(rms("x", weights="w"), over="t"), ds, {"t": 7, "row": 2})
    assert_close(result, np.sqrt((ds.x**2).weighted(ds.w).mean("t")))
    assert result.attrs == {"units": "m"}
    assert repr(rms("x", weights="w")) == "rms(source('x'), weights=source('w'))"
    assert ds.einfold.fold(rms("x"), over="t", where=S("t") < 0, fill_value=-7).values.tolist() == [-7] * 3


def test_the_rewrites_find_a_new_aggregates_weight(rms):
    """These weights underflow to 0 unless they are rewritten as logarithms."""
    ds = data()
    result = check(lambda d: d.einfold.fold(rms("x", weights=np.exp(S("w") - 2000)), over="t"), ds)
    np.testing.assert_allclose(result, np.sqrt((ds.x**2).weighted(np.exp(ds.w)).mean("t")), rtol=1e-11)


def contexts():
    ours, host = xf.Context(), xarray_sql.Context()
    for context in ours, host:
        for name in "qk":
            ds = xr.Dataset({"x": (("t", "d"), random(12, 3, seed=ord(name), gaps=0.2))})
            context.from_dataset(name, ds, chunks={"t": 5})
    return ours, host


@pytest.mark.parametrize("join", ["JOIN", "LEFT JOIN"])
def test_sql_finds_a_new_aggregate_under_its_sql_name(var_pop, join):
    query = f"SELECT q.t, var_pop(q.x * k.x) AS y FROM q {join} k ON q.d = k.d AND k.t < q.t GROUP BY q.t ORDER BY q.t"
    ours, host = contexts()
    assert "population_variance over" in str(ours.explain_folds(query))

    def column(context):
        return context.sql(query).to_arrow_table()["y"].to_numpy()

    for got in column(ours), by_reference(column, ours):
        np.testing.assert_allclose(got, column(host), rtol=1e-12)


def test_sql_leaves_a_new_aggregate_to_the_host_where_a_left_join_repeats_rows(var_pop):
    ours, _ = contexts()
    assert not ours.explain_folds("SELECT q.t, var_pop(q.x) FROM q LEFT JOIN k ON k.t < q.t GROUP BY q.t").folds


@pytest.mark.parametrize("name", AGGREGATES)
def test_each_aggregate_is_exported_with_the_arguments_that_it_declares(name):
    declared = AGGREGATES[name]
    assert name in xf.__all__
    assert not inspect.isabstract(declared)
    parameters = list(inspect.signature(getattr(xf, name)).parameters)
    parameters.remove("value" if "value" in parameters else "y" if parameters[0] == "y" else "x")
    assert sorted(parameters) == sorted([*declared.operand_names, *declared.option_names])


def test_what_is_not_declared_fails_loudly(scratch_catalog):
    with pytest.raises(ValueError, match="no aggregate is named 'mode'"):
        xf.Aggregate("mode", "x", {})
    with pytest.raises(TypeError, match=r"xf\.count takes no weights"):
        xf.Aggregate("count", "x", {"weights": "w"})
    with pytest.raises(ValueError, match="two aggregates are named 'mean'"):
        type("Again", (Normalized,), {"name": "mean"})
    with pytest.raises(ValueError, match="two aggregates have the SQL name 'avg'"):
        type("Again", (Normalized,), {"name": "average", "sql_forms": (SqlForm("avg"),)})
    type("Unfinished", (Normalized,), {"name": "unfinished"})
    with pytest.raises(TypeError, match="from_pairs"):
        data().einfold.fold(xf.Aggregate("unfinished", "x", {}), over="t")


@pytest.mark.parametrize("engine", [lower, lambda fold: reference.run(fold, {})], ids=["tiled", "reference"])
def test_an_engine_refuses_what_is_not_of_the_catalog(engine):
    with pytest.raises(TypeError, match="not an aggregate of the catalog"):
        engine(ir.Fold(ir.AggregateNode(value=ir.TRUE, dtype=ir.BOOL, skipna=True), (), ()))


def test_the_public_class_has_no_public_attribute():
    assert not [name for name in dir(xf.sum()) if not name.startswith("_")]
