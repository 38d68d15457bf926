"""What must not change a result's bits, and the accuracy where one way of adding gives way to another."""

import contextlib
import ctypes
import functools
import platform

import numpy as np
import pytest
import xarray as xr
from fences import fences
from hypothesis import given, settings
from hypothesis import strategies as st
from llvmlite import ir as ll
from support import TOLERANCE, S, T, assert_same_bits, random, series

import xeinfold as xf
from xeinfold.ir import I64
from xeinfold.kernels import backend, machine
from xeinfold.kernels.code import Code, Value
from xeinfold.kernels.float_mode import swap_mode

COMPANIONS = {
    "pairs": xf.sum(S("x") * T("x")),
    "steps": xf.sum(S("y") * xf.steps("t")),
    "mean": xf.mean("x"),
    "single": xf.mean("z"),
    "spread": xf.std("y"),
    "count": xf.count("x"),
    "scored": xf.mean("x", log_weights="y"),
    "scored too": xf.mean("y", log_weights=xf.where(S("x") > 0, "y", 0.0)),
}


def days():
    variables = {"x": random(1500, gaps=0.1), "y": random(1500, seed=1), "z": random(1500, dtype="float32", seed=2)}
    return xr.Dataset({name: ("t", x) for name, x in variables.items()}, {"t": xr.date_range("2000", periods=1500)})


def assert_each_is_as_alone(names, mask):
    ds, aggregates = days(), {name: COMPANIONS[name] for name in names}
    lazy = ds.assign(x=ds.x.chunk(400), y=ds.y.chunk(700))
    together, on_dask = (data.einfold.fold(aggregates, over="t", where=mask).compute() for data in (ds, lazy))
    for name, aggregate in aggregates.items():
        alone = ds.einfold.fold(aggregate, over="t", where=mask)
        assert_same_bits(together[name], alone)
        assert_same_bits(on_dask[name], alone)


def test_a_companion_that_reads_other_labels_changes_no_bit():
    assert_each_is_as_alone(["pairs", "steps"], xf.window("t.dayofyear", 7))


def test_a_day_has_the_same_bits_in_every_year_though_an_arm_ran_off_the_sources():
    for seed in range(8):
        y = days().y.copy(data=random(1500, seed=seed))
        with fences(True):
            spread = y.einfold.fold(xf.std(), over="t", where=xf.window("t.dayofyear", 7)).values
        np.testing.assert_array_equal(spread, spread[y.t.dt.dayofyear.values - 1])


@settings(max_examples=settings.default.max_examples // 5)
@given(
    st.lists(st.sampled_from(list(COMPANIONS)), min_size=2, max_size=4, unique=True),
    st.sampled_from([xf.window("t.dayofyear", 7), xf.window("t", "9D"), xf.causal("t")]),
)
def test_each_aggregate_of_a_dict_has_the_bits_that_it_has_alone(names, mask):
    assert_each_is_as_alone(names, mask)


def test_alike_aggregates_share_a_pass_over_the_sources():
    ds = days().isel(t=np.random.default_rng(0).permutation(1500))
    explain = ds[["x", "y"]].einfold.explain
    assert explain.fold(xf.mean(), over="t", where=xf.window("t.dayofyear", 7)).tasks == 3
    products = {name: xf.sum(S(name) * T(name)) for name in "xy"}
    for mask in xf.window("t", "9D"), xf.causal("t"):
        assert explain.fold(products, over="t", where=mask).tasks == 1


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [64, 4096, 8000, 16_384, 32_700])
def test_a_mean_of_a_constant_is_accurate_at_any_width(width, dtype):
    # Equal terms round the same way each time, so their errors add up.
    constants = np.random.default_rng(0).uniform(1, 2, (2, 48)).astype(dtype)
    x = xr.DataArray(np.broadcast_to(constants[0], (width + 64, 48)), {"t": np.arange(width + 64)}, ("t", "column"))
    smooth = functools.partial(x.einfold.smooth, onto={"t": [width // 2, width // 2 + 32]})
    for weights in None, xr.DataArray(np.broadcast_to(constants[1], x.shape), dims=x.dims):
        result = smooth(xf.window("t", width // 2), weights=weights)
        np.testing.assert_allclose(result, np.broadcast_to(constants[0], result.shape), rtol=TOLERANCE[dtype], atol=0)


@contextlib.contextmanager
def flushing_to_zero():
    def write(module):
        code = Code(ll.Function(module, ll.FunctionType(ll.IntType(64), [ll.IntType(64)]), "swap"))
        code.builder.ret(swap_mode(code, Value(code, code.function.args[0], I64, 1)).ll)

    machine.load(backend.machine_code("swap", write))
    swap = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(machine.address_of("swap"))
    before = swap(0x9FC0 if platform.machine() == "x86_64" else 1 << 24)
    try:
        yield
    finally:
        swap(before)


def test_the_callers_floating_point_mode_changes_no_bit_and_is_kept():
    x = series(np.full(100, 1e-310))
    runs = [functools.partial(x.einfold.fold, xf.sum(), over="t", where=mask) for mask in (None, xf.window("t", 2))]
    expected = [run() for run in runs]
    with flushing_to_zero():
        results = [run() for run in runs]
        flushed = x.values * 1.5
    assert not flushed.any()
    for result, right in zip(results, expected, strict=True):
        assert_same_bits(result, right)
        assert (result > 0).all()
