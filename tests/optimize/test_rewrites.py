"""Each rewrite of the IR fires, and keeps the result."""

from unittest import mock

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from support import S, T, assert_close, bound, nothing_kept, random

import xeinfold as xf
from xeinfold import ir, reference
from xeinfold.optimize import normal, rewrite

WEIGHTS = [
    xf.gaussian("t", 3) * S("w"),
    xf.gaussian("t", 9, truncate=None) * xf.window("t", 6),
    xf.exponential("t", 2) * xf.exponential("t", 3),
    np.exp((T("f") * S("f")).sum("d")) * (S("w") > 1),
]


def unrewritten(ds):
    with mock.patch.object(rewrite, "NORMALIZING", ()):
        return [bound(ds, xf.mean("x", weights=weights)) for weights in WEIGHTS]


def drawn(seed, dtype):
    x, w, *f = random(4, 20, dtype=dtype, seed=seed, gaps=0.1)
    return xr.Dataset({"x": ("t", x), "w": ("t", abs(w)), "f": (("d", "t"), np.array(f))})


@pytest.mark.parametrize("rule", [rewrite.mask_from_reach, rewrite.weights_to_logs, rewrite.narrow])
@given(st.integers(0, 999), st.sampled_from(["float32", "float64"]))
def test_each_rewrite_fires_and_keeps_the_result(rule, seed, dtype):
    folds = unrewritten(drawn(seed, "float32" if rule is rewrite.narrow else dtype))
    folds += map(rewrite.mask_from_reach, folds[:])
    assert any(rule(fold) != fold for fold in folds)
    for fold in folds:
        data = {v: v.data for v in ir.variables(*ir.exprs_in(fold))}
        assert_close(reference.run(rule(fold), data), reference.run(fold, data))


@pytest.mark.parametrize("weights", [xf.gaussian("t", 3), S("t") < T("t"), (S("t") - T("t")) * xf.window("t", 4)])
def test_widened_ramps_keep_the_result_and_narrow_arithmetic_still_wraps(weights):
    ds = drawn(0, "float64").assign_coords(t=np.arange(20, dtype="uint8"))
    folds = [fold := bound(ds, xf.mean("x", weights=weights)), rewrite.widen_ramps(fold)]
    assert folds[0] != folds[1]
    assert_close(*(reference.run(each, {v: v.data for v in ir.variables(*ir.exprs_in(each))}) for each in folds))


def test_every_rewrite_is_tested():
    tested = {rewrite.mask_from_reach, rewrite.weights_to_logs, rewrite.narrow, rewrite.fuse, rewrite.widen_ramps}
    tested |= {normal.mask_from_choices, normal.mean_of_two_sides, normal.mean_within_reach}  # in test_normal.py
    tested |= {normal.targets_from_mask}  # there too
    assert {*rewrite.NORMALIZING, *rewrite.OPTIMIZING} == tested


@given(st.integers(0, 999), st.sampled_from(["float32", "float64"]))
def test_fusion_saves_a_pass_and_keeps_the_result(seed, dtype):
    # The reference engine ignores fusion, so the kernels run the fold both ways.
    call = drawn(seed, dtype), xf.mean("x", weights=WEIGHTS[-1])
    with nothing_kept():
        fused, passes = xf.fold(*call, over="t"), xf.explain.fold(*call, over="t").tasks
        with mock.patch.object(rewrite, "OPTIMIZING", ()):
            assert xf.explain.fold(*call, over="t").tasks == passes + 1
            assert_close(fused, xf.fold(*call, over="t"))


def test_fusion_needs_a_producer_that_reads_both_sides():
    ds = xr.Dataset({"f": (("t", "d"), random(9, 2))})
    for score, fused in ((T("f") * S("f")).sum("d"), True), ((S("f") * S("f")).sum("d") * T("t"), False):
        fold = rewrite.fuse(bound(ds, xf.sum(score)))
        assert [node.fused for node in ir.walk(*ir.exprs_in(fold)) if isinstance(node, ir.Pipeline)] == [fused]
