"""A message names the real mistake, and what it suggests works."""

import re

import numpy as np
import pytest
import xarray as xr
from support import S, T, random, series
from xarray.groupers import TimeResampler

import xeinfold as xf

pytestmark = pytest.mark.usefixtures("reference_engine")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: np.where(x > 0), r"np.where of an operand takes a condition and two values"),
        (np.cumsum, r"np.cumsum does not take operands; exp, log"),
        (np.cosh, r"np.cosh does not take operands; exp, log"),
        (lambda x: np.clip(x, 0, 1, out=x), r"np.clip of an operand does not take out"),
        (np.asarray, "no values to make an array of"),
        (lambda x: series([1.0]) + x, "on the left"),
    ],
)
def test_numpy_functions_that_take_no_operand(call, message):
    with pytest.raises(TypeError, match=message):
        call(S("x"))


@pytest.mark.parametrize("by", ["QS-DEC", "ME", "10D", TimeResampler("QS-DEC")])
def test_a_frequency_in_by_gets_a_hint_that_works(by):
    x = series(random(100), "time", time=xr.date_range("2000", periods=100))
    with pytest.raises((KeyError, TypeError), match="To resample") as caught:
        x.einfold.fold(xf.mean(), over="time", by=by)
    hint = re.search(r"write by=(.*})\. ", caught.value.args[0])[1]
    result = x.einfold.fold(xf.mean(), over="time", by=eval(hint, {"xr": xr}))
    xr.testing.assert_allclose(result, x.resample(time=by).mean())


def test_a_name_in_by_is_not_taken_for_a_frequency():
    x = series([1.0, 2], "time", time=xr.date_range("2000", periods=2), MS=("time", [7, 7]))
    assert x.einfold.fold(xf.sum(), over="time", by="MS").values.tolist() == [3]
    with pytest.raises(KeyError, match="which has"):
        x.einfold.fold(xf.sum(), over="time", by="kind")


def test_attention_on_three_dataarrays():
    q, k, v = (xr.DataArray(random(3, 2, seed=seed), dims=("t", "d")) for seed in range(3))
    options = {"over": "t", "features": "d"}
    with pytest.raises(TypeError, match=r"the object first.*v.einfold.attention\(q, k, v"):
        xf.attention(q, k, v, **options)
    expected = xf.attention(xr.Dataset({"q": q, "k": k, "v": v}), **options)
    xr.testing.assert_equal(v.einfold.attention(q, k, v, **options), expected)
    xr.testing.assert_equal(v.rename("v").einfold.attention(q, k, **options), expected)


class Tensor:
    """Hashable, as PyTorch's is."""

    shape = (3,)


@pytest.mark.parametrize("function", [S, T, xf.offset, xf.steps, xf.causal, xf.distance, xf.great_circle, xf.sum])
def test_an_array_of_another_library_is_no_name(function):
    with pytest.raises(TypeError, match="found Tensor"):
        function(Tensor())


def test_a_numpy_string_is_a_name():
    assert series([1, 2]).einfold.fold(xf.sum(S(np.str_("t"))), over="t") == 1


@pytest.mark.parametrize(
    ("member", "hint"),
    [
        ("dt", r"xf.source\('time.month'\)"),
        ("notnull", r"~np.isnan\(x\)"),
        ("astype", "on the array first"),
        ("no", r"no$"),
    ],
)
def test_a_member_that_only_a_dataarray_has(member, hint):
    with pytest.raises(AttributeError, match=hint):
        getattr(S("x"), member)


def test_a_field_without_its_times():
    x = series([1.0, 2], "time", time=xr.date_range("2000", periods=2)).expand_dims(level=1)
    with pytest.raises(KeyError, match=r"write 'time\.month'"):
        x.einfold.fold(xf.mean(), over="time", by="month")


def test_a_kernel_of_several_names():
    with pytest.raises(TypeError, match=r"write xf\.distance"):
        xf.gaussian(["y", "x"], 2)


@pytest.mark.parametrize("width", ["500km", "5D"])
def test_a_width_with_units_is_not_taken_for_a_name(width):
    with pytest.raises(TypeError, match="Give a plain number"):
        series([1.0, 2]).einfold.smooth(xf.gaussian("t", width))
