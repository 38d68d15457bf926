"""Mistakes are clear errors at the call, before any compile or compute."""

import functools
from unittest import mock

import numpy as np
import pytest
import xarray as xr
from support import S, no_computing, random, series

import xeinfold as xf
from xeinfold.kernels import compiler

DS = xr.Dataset(
    {
        **{name: (("t", "d"), random(4, 2)) for name in "qkv"},
        "z": ("t", np.ones(4, complex)),
        "on_d": ("d", [1.0, 2.0]),
    },
    coords={
        "time": ("t", xr.date_range("2000", periods=4)),
        "name": ("t", list("abcd")),
        "lat": ("t", [0.0, 1, 2, 95]),
    },
).chunk(t=2)
fold = functools.partial(xf.fold, DS, over="t")
attention = functools.partial(xf.attention, DS, over="t", features="d")
smooth = functools.partial(xf.smooth, DS.v.compute())
DAYS_360 = xr.date_range("2000", periods=2, calendar="360_day", use_cftime=True)

MISTAKES = [
    (KeyError, "'nope' is not in the Dataset", lambda: attention("nope")),
    (ValueError, "over names 'x'", lambda: attention(over="x")),
    (ValueError, "features names 'x'", lambda: attention(features="x")),
    (ValueError, "'t' is in over", lambda: attention(features="t")),
    (ValueError, "have only", lambda: fold(xf.sum("on_d"))),
    (ValueError, "each once", lambda: fold(xf.sum("v"), over=["t", "t"])),
    (TypeError, "complex128", lambda: fold(xf.sum("z"))),
    (TypeError, "aggregate must be", lambda: fold("mean")),
    (TypeError, "must be boolean", lambda: fold(xf.sum("v"), where="q")),
    (TypeError, "must be boolean", lambda: fold(xf.any("v"))),
    (TypeError, "found text", lambda: fold(xf.mean(series(list("abcd"))))),
    (TypeError, "found a date", lambda: fold(xf.sum("time"))),
    (TypeError, "skipna", lambda: fold(xf.sum("v"), skipna="yes")),
    (TypeError, "fill_value", lambda: fold(xf.mean("v"), fill_value="none")),
    (TypeError, "fill_value must be a number", lambda: fold(xf.min_by("z", "q"), fill_value="none")),
    (ValueError, "length 4 .* and 3", lambda: fold(xf.mean("v", weights=series([1, 2, 3])))),
    (ValueError, "nothing reads onto", lambda: fold(xf.sum("v"), onto={"t": [1]})),
    (ValueError, "positions along 't'", lambda: attention(onto=DS.isel(t=[0]), where=xf.causal("t"))),
    (ValueError, "not in over", lambda: fold(xf.sum("v"), where=xf.causal("d"))),
    (ValueError, "by must lie along", lambda: fold(xf.sum("v"), by=series([1, 2], "d").rename("g"))),
    (ValueError, "names of their own", lambda: fold(xf.sum("v"), by=series([1, 2, 3, 4]))),
    (ValueError, "'d' twice", lambda: fold(xf.min_by("v", "q", k=2, dim="d"))),
    (ValueError, "needs an operand", lambda: fold({"a": xf.sum()})),
    (ValueError, "ddof", lambda: xf.var("v", weights="q", ddof=1)),
    (ValueError, "k must be", lambda: xf.min_by("v", "q", k=0)),
    (TypeError, "xf.source", lambda: series([1.0]) * S("v")),
    (TypeError, "xf.source", lambda: xr.DataArray(1.0) < S("v")),
    (TypeError, "truth value", lambda: 0 < S("v") < 1),
    (TypeError, "np.arctanh", lambda: np.arctanh(S("v"))),
    (ValueError, "too large", lambda: functools.reduce(lambda x, _: x * x, range(50), S("v"))),
    (ValueError, "too large", lambda: functools.reduce(lambda x, _: x + 1, range(500), S("v"))),
    (ValueError, "must be positive", lambda: smooth(xf.gaussian("t", 0))),
    (ValueError, "must be positive", lambda: smooth(xf.tricube("t", series([1, -1], "h")))),
    (ValueError, "must be positive", lambda: smooth(xf.gaussian("time", "-1D"))),
    (ValueError, "width that is negative", lambda: smooth(xf.window("t", -1))),
    (TypeError, "xf.steps", lambda: smooth(xf.window("time", 5))),
    (ValueError, "xf.steps", lambda: smooth(xf.window("time", "1M"))),
    (ValueError, "xf.steps", lambda: smooth(xf.window("time", "5"))),
    (ValueError, "xf.steps", lambda: smooth(xf.gaussian("time", np.timedelta64(1, "Y")))),
    (TypeError, "must be a number", lambda: smooth(xf.gaussian("t", "5D"))),
    (ValueError, "mixed calendars", lambda: smooth(xf.window("time", "1D"), onto={"time": DAYS_360})),
    (ValueError, "one longitude", lambda: smooth(xf.gaussian(xf.great_circle(), 100))),
    (ValueError, "beyond ±90", lambda: smooth(xf.gaussian(xf.great_circle("lat", "lat"), 100))),
    (ValueError, "give over", lambda: smooth(S("t") < 2)),
    (ValueError, "min_coverage", lambda: smooth(xf.window("t", 1), min_coverage=2)),
    (TypeError, r"& takes .* xf.source\('pad'\)", lambda: fold(xf.sum("v"), where=xf.causal("t") & "pad")),
    (TypeError, r"xf.target\('sigma'\)", lambda: smooth(xf.gaussian("t", "sigma"))),
    (ValueError, "For points", lambda: smooth(xf.window("lat", 1), onto={"lat": ("p", [1.0, 2.0])})),
    (ValueError, r"besides \['v'\]", lambda: DS[["v"]].einfold.smooth(xf.window("t", 1), where=S("v") > 0)),
    (ValueError, "threads", lambda: xf.set_options(threads=0)),
    (ValueError, "engine", lambda: xf.set_options(engine="fast")),
    (MemoryError, "the result needs", lambda: xf.fold(huge(), xf.sum(S("a") * S("b")), over="j")),
]


def huge():
    ones = np.broadcast_to(1.0, (10**7, 2))
    return xr.Dataset({"a": (("i", "j"), ones), "b": (("k", "j"), ones)})


@pytest.mark.parametrize(("error", "message", "call"), MISTAKES, ids=[row[1] for row in MISTAKES])
def test_mistake(error, message, call):
    refuse = mock.patch.object(compiler, "compiled", side_effect=AssertionError)
    # Coordinates that planning reads may be computed.
    with refuse, pytest.raises(error, match=message):
        call()


def test_the_reference_engine_refuses_what_cannot_fit():
    with xf.set_options(engine="reference"), no_computing(), pytest.raises(MemoryError, match="reference engine"):
        xf.fold(huge().chunk(), xf.sum(S("a") * S("b")), over=["i", "j", "k"])


def test_case_10_labels_that_differ_by_rounding():
    lat = np.array([0.1, 0.2, 0.3])
    x, w = series([1.0, 2, 3], "lat", lat=lat), series([1.0, 1, 1], "lat", lat=lat.astype("float32"))
    with pytest.raises(ValueError, match=r"'lat' differ .* only by rounding"):
        x.einfold.fold(xf.mean(weights=w), over="lat")
    with pytest.raises(ValueError, match=r"'lat' differ .* in order"):
        x.einfold.fold(xf.mean(weights=x[::-1]), over="lat")


def test_labels_of_onto_may_be_a_tuple():
    x = xr.DataArray([1.0, 3.0, 5.0], coords={"t": [0, 1, 2]})
    assert x.einfold.smooth(xf.window("t", 0.5), onto={"t": (0.5, 2)}).values.tolist() == [2, 5]
