"""Users' names stay out of kernels."""

from unittest import mock

import pytest
import xarray as xr
from support import S, nothing_kept

import xeinfold as xf
from xeinfold.kernels import compiler

pytestmark = pytest.mark.usefixtures("as_if_large")


def test_names_never_reach_generated_code():
    name = "a\"\n<b>'); %x"
    with nothing_kept(), mock.patch.object(compiler, "compiled", wraps=compiler.compiled) as compiled:
        ds = xr.Dataset({name + "x": (name, [1.0, 3.0]), name + "k": (name, [name, "b"])})
        result = ds.einfold.fold(xf.mean(name + "x"), over=name, where=S(name + "k") == name)
    assert result == 1
    assert "<b>" not in repr(compiled.call_args)
