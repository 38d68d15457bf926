"""Dtypes, times, text, and what a result is labelled with."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support import SPECIALS, S, T, assert_same_bits, check, no_computing, random, series

import xeinfold as xf


def fold(x, aggregate, **options):
    return check(lambda y: y.einfold.fold(aggregate, over="t", **options), x, 2)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "uint64", ">i4", "float16", ">f4", ">f8"])
def test_result_types(dtype):
    x = series(np.array([1, 0, 100, 100], dtype))
    plain = np.dtype("float32" if dtype == "float16" else np.dtype(dtype).name)
    total, mean, most = (fold(x, aggregate) for aggregate in (xf.sum(), xf.mean(), xf.max()))
    assert (total, mean, most) == ((3, 0.75, True) if dtype == "bool" else (201, 50.25, 100))
    assert (total.dtype, mean.dtype, most.dtype) == ((plain,) * 3 if plain.kind == "f" else ("int64", "float64", plain))


def test_float32_stays_float32():
    x, w = series(random(9, dtype="float32")), series(np.full(9, 1e200))
    for aggregate in xf.mean(weights=w), xf.sum(S(x) * np.float64(2) * xf.gaussian("t", 2)), xf.mean(log_weights=w):
        assert x.einfold.fold(aggregate, over="t").dtype == "float32"


def test_integer_sums_are_exact_or_raise():
    assert fold(series([2**62, 2**62, 1, -(2**62)]), xf.sum()) == 2**62 + 1
    assert fold(series([2**63 - 1] * 3), xf.mean()) == 2.0**63
    for x in series([2**62, 2**62]), series(np.array([2**63], "uint64")):
        with pytest.raises(OverflowError, match="int64"):
            x.einfold.fold(xf.sum(), over="t")
        lazy = x.chunk(1).einfold.fold(xf.sum(), over="t")
        with pytest.raises(OverflowError, match="int64"):
            lazy.compute()


def test_integers_widen_only_if_a_target_can_be_empty():
    x = series(np.array([3, 1, 4], "int32"))
    assert fold(x, xf.min(), where=xf.causal("t")).dtype == "int32"
    assert fold(x, xf.min(), where=xf.causal("t", strict=True), fill_value=-1).values.tolist() == [-1, 3, 1]
    np.testing.assert_array_equal(fold(x, xf.min(), where=xf.causal("t", strict=True)), [np.nan, 3, 1])
    np.testing.assert_array_equal(fold(x.rename("x"), xf.min_by("t", "x", k=4)), [1, 0, 2, np.nan])


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_times_as_values(unit):
    dates = series(np.array(["2000-01-03", "NaT", "2000-01-01", "2000-01-02T12"], f"M8[{unit}]"))
    run = lambda aggregate, **options: dates.einfold.fold(aggregate, over="t", **options).values  # noqa: E731
    assert run(xf.min()).dtype == dates.dtype
    assert (run(xf.min()), run(xf.max()), run(xf.count())) == (dates[2].values, dates[0].values, 3)
    assert run(xf.mean()) == np.datetime64("2000-01-02T04")
    assert np.isnat(run(xf.max(), skipna=False))
    assert np.isnat(run(xf.max(), where=S("t") < 0))
    assert run(xf.sum(S(dates) - "2000-01-01")) == np.timedelta64(84, "h")
    assert run(xf.sum((S(dates) - "2000-01-01") / "1D")) == 3.5
    assert run(xf.count(), where=S(dates) > "2000-01-02") == 2


def test_cftime_values_and_dates():
    time = xr.date_range("2001-02-28", periods=4, calendar="360_day", use_cftime=True)
    x = series([1.0, 2, 9, 3], t=time)
    assert x.einfold.fold(xf.max_by("t", x), over="t").item() == time[2]
    assert x.einfold.fold(xf.sum(), over="t", where=S("t") >= "2001-02-30") == 12


def test_text():
    ds = xr.Dataset({"x": ("t", [1.0, 2, 4, 8]), "season": ("t", np.array(["DJF", "MAM", None, "DJF"], object))})
    assert fold(ds, xf.sum("x"), where=S("season") == "DJF") == 9
    assert fold(ds, xf.sum("x"), where=S("season") != "JJA") == 15
    assert fold(ds, xf.sum("x"), where=S("season") == T("season")).values.tolist() == [9, 2, 0, 9]
    assert ds.einfold.fold(xf.max("season"), over="t").item() == "MAM"
    best = xf.max_by("season", "x", k=2)
    assert ds.einfold.fold(best, over="t").values.tolist() == ["DJF", "MAM"]
    assert pd.isna(ds.einfold.fold(best, over="t", skipna=False).values).tolist() == [False, True]


NUMBERS = np.concatenate(
    [SPECIALS, [1, -1, 2, 0.5, -3, 88.8, -103, 709.9, -745], random(500) * 10, np.exp(random(500) * 30)]
)


def elementwise(operand, **arrays):
    ds = xr.Dataset({name: (("n", "t"), x[:, None]) for name, x in arrays.items()})
    return ds.einfold.fold(xf.max(operand), over="t", skipna=False).values


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "function", [np.exp, np.log, np.sqrt, np.sin, np.cos, np.tanh, np.isfinite, np.power, np.minimum]
)
def test_functions_match_numpy(function, dtype):
    with np.errstate(all="ignore"):
        x = NUMBERS.astype(dtype)
        if function in (np.sin, np.cos):
            x = x[~(abs(x) > 1e15) | np.isinf(x)]
        args = (
            [x]
            if function.nin == 1
            else [
                np.append(np.repeat(x[:19], 19), abs(x[19:])),
                np.append(np.tile(x[:19], 19), random(1000).astype(dtype)),
            ]
        )
        expected = function(*(arg.astype(np.longdouble) for arg in args)).astype(function(*args).dtype)
    result = elementwise(function(*map(S, "xy"[: len(args)])), **dict(zip("xy", args, strict=False)))
    assert result.dtype == expected.dtype
    np.testing.assert_allclose(result, expected, rtol=3 * np.finfo(dtype).eps, atol=np.finfo(dtype).smallest_subnormal)


def test_integer_arithmetic_matches_numpy():
    x, y = np.arange(-60, 60, dtype="int8"), (np.arange(120) % 7).astype("int8")
    np.testing.assert_array_equal(
        elementwise(S("x") ** S("y") - 3 * abs(S("x")), x=x, y=y), x**y - 3 * abs(x), strict=True
    )


@pytest.mark.parametrize("kind", ["sum", "min", "max"])
@pytest.mark.parametrize("skipna", [True, False])
def test_inner_folds_fused_and_not(kind, skipna):
    f = xr.DataArray(random(30, 3, gaps=0.4), dims=("t", "d"), name="f")

    def inner(x):
        return getattr(x, kind)("d", skipna=skipna).where(x.notnull().any("d"))

    one_side = fold(f, xf.max(getattr(S("f"), kind)("d", skipna=skipna) + 0 * T("t")))
    np.testing.assert_allclose(one_side, inner(f).max().item())
    both = fold(f, xf.max(getattr(S("f") * T("f"), kind)("d", skipna=skipna)))
    np.testing.assert_allclose(both, inner(f * f.rename(t="s")).max("t"))


def test_dimension_order_and_coordinates():
    x = xr.DataArray(
        random(2, 5, 3), dims=("a", "t", "b"), coords={"t": np.arange(5), "tag": ("t", list("vwxyz")), "z": 7}
    )
    widths = series([1.0, 2.0], "h", h=[1, 2])
    kept = x.einfold.fold(xf.mean(weights=xf.gaussian("t", widths)), over="t", by="tag")
    assert kept.dims == ("a", "t", "h", "tag", "b")
    onto = x.einfold.smooth(xf.gaussian("t", widths), onto=xr.Dataset(coords={"t": ("s", [0.5, 1.5, 9.0])}))
    assert (onto.dims, set(onto.coords)) == (("a", "s", "h", "b"), {"t", "h", "z"})
    assert set(x.einfold.fold(xf.sum(), over="t").coords) == {"z"}
    xr.testing.assert_identical(x.einfold.smooth(xf.window("t", 0)), x)


def test_names_and_attributes():
    x = series([1.0, 2.0]).rename("x").assign_attrs(units="K")
    for aggregate, name, attrs in (xf.std(), "x", x.attrs), (xf.var(), "x", {}), (xf.sum(S(x) * 2), None, {}):
        result = x.einfold.fold(aggregate, over="t")
        assert (result.name, result.attrs) == (name, attrs)


def test_dask_in_dask_out_with_the_targets_chunks():
    ds = xr.Dataset({"x": (("t", "c"), random(90, 4)), "w": ("t", np.ones(90))}).chunk(t=(10, 0, 50, 30), c=3)
    with no_computing():
        result = ds.einfold.fold(xf.mean("x", weights="w"), over="t", where=xf.window("t", 3))
    assert result.chunks == ds.x.chunks
    assert_same_bits(
        result.compute(), ds.compute().einfold.fold(xf.mean("x", weights="w"), over="t", where=xf.window("t", 3))
    )


@pytest.mark.parametrize("values", [np.array([{"a": 1}, None, [1]], object), np.array([1j, 2, 3 + 1j], "complex64")])
def test_values_that_kernels_cannot_hold_are_still_picked(values):
    x = series(values)
    for held in x, x.chunk(2):
        best = held.einfold.fold(xf.max_by(S(held), "t"), over="t", where=xf.causal("t", strict=True)).compute()
        expected = [values[0], values[0] if values[1] is None else values[1]]
        assert (best.dtype, pd.isna(best.values[0]), best.values[1:].tolist()) == (x.dtype, True, expected)


def test_a_dict_of_aggregates_keeps_the_datasets_attributes():
    ds = xr.Dataset({"x": ("t", [1.0, 2.0])}, attrs={"title": "two"})
    assert ds.einfold.fold({"mean": xf.mean("x")}, over="t").attrs == ds.attrs


def test_a_missing_value_is_never_picked():
    x, latest = series([1, np.nan, np.nan, 4]).rename("x"), xf.max_by("x", "t")
    assert fold(x, latest, where=xf.causal("t")).values.tolist() == [1, 1, 1, 4]
    with xf.set_options(engine="reference"):
        np.testing.assert_array_equal(fold(x, latest, where=xf.causal("t"), skipna=False), x)
        assert fold(x, xf.max_by("x", "t", k=3), fill_value=-1).values.tolist() == [4, 1, -1]
        assert fold(x[1:3], latest, fill_value=-1) == -1


def test_the_nearest_station_that_has_a_value():
    x = series([5, np.nan, 7], place=("t", [0.0, 1, 3])).rename("x")
    assert fold(x, xf.min_by("x", xf.distance("place")), onto={"place": [1.1, 1.9]}).values.tolist() == [5, 7]


@pytest.mark.parametrize(
    "values",
    [
        np.array(["2000", "NaT", "2002"], "M8[s]"),
        np.array([1, "NaT", 3], "m8[s]"),
        np.array(["a", None, "c"], object),
        np.array([1j, np.nan, 3j]),
    ],
)
def test_a_missing_value_of_any_type_is_never_picked(values):
    x = series(values).rename("x")
    with xf.set_options(engine="reference"):
        for held in x, x.chunk(2):
            latest = held.einfold.fold(xf.max_by("x", "t"), over="t", where=xf.causal("t"))
            np.testing.assert_array_equal(latest.values, values[[0, 0, 2]], strict=True)
