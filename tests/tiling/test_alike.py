"""Alike variables share a kernel, whatever their count."""

from unittest import mock

import numpy as np
import pytest
import xarray as xr
from support import assert_same_bits, nothing_kept, random

import xeinfold as xf
from xeinfold.kernels import compiler

CALLS = {
    "mean": lambda obj: obj.einfold.fold(xf.mean(), over="t"),
    "weighted": lambda obj: obj.einfold.fold(xf.mean(weights="w"), over="t", by="g"),
    "bins": lambda obj: obj.einfold.fold(xf.max(), over="t", by=xf.bins("w", [0, 0.5, 1])),
    "smoother": lambda obj: obj.einfold.smooth(xf.gaussian("t", 3)),
}


def alike(count):
    rng = np.random.default_rng(0)
    coords = {"t": np.cumsum(rng.random(40)), "w": ("t", rng.random(40)), "g": ("t", np.arange(40) % 3)}
    return xr.Dataset({f"v{n}": (("t", "c"), random(40, 8, seed=n)) for n in range(count)}, coords)


def kernels_and_result(call, ds):
    with nothing_kept(), mock.patch.object(compiler, "compiled", wraps=compiler.compiled) as compiled:
        result = call(ds).compute(scheduler="sync")
    return {each.args[0] for each in compiled.call_args_list}, result


@pytest.mark.parametrize("name", CALLS)
def test_one_kernel_serves_any_count(name):
    call, ds = CALLS[name], alike(100)
    kernels, result = kernels_and_result(call, ds)
    assert len(kernels) == 1
    for other in alike(19), alike(9).chunk():
        own, fewer = kernels_and_result(call, other)
        assert own == kernels
        assert_same_bits(fewer.v8, result.v8)
    for variable in "v0", "v93", "v99":
        assert_same_bits(result[variable], call(ds[variable]))
