"""Folds as data."""

import pytest
import xarray as xr
from support import S, bound

import xeinfold as xf
from xeinfold import ir


def test_the_ir_is_frozen_and_hashable():
    fold = bound(xr.Dataset({"x": ("t", [1.0])}), xf.sum(S("x") + 1))
    assert hash(fold) == hash(ir.map_exprs(fold, lambda expr: expr))
    with pytest.raises(AttributeError):
        fold.mask.op = "add"
