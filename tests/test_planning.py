"""Plans, and the rules that they come from."""

import gc
import weakref
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from support import S, T, assert_close, check, no_computing, random, series, watched

import xeinfold as xf
from xeinfold import calls, ir, reference
from xeinfold.kernels import compiler
from xeinfold.optimize import rewrite
from xeinfold.run import recent
from xeinfold.tiling import ranges
from xeinfold.tiling import visits as visits_module
from xeinfold.tiling.visits import plan_visits


def bound(ds, aggregate, where=None):
    return calls.fold(ds, aggregate, "t", where, None, None, True, np.nan)._bind()[None].fold


leaves = st.sampled_from(
    [S("a"), T("a"), S("n"), T("n"), xf.offset("a", period=7), xf.offset("n", period=5), xf.steps("t")]
)
numbers = st.recursive(
    leaves,
    lambda x: st.one_of(
        st.builds(lambda f, a: f(a), st.sampled_from([abs, np.negative, np.sqrt, np.exp, np.sin, np.log]), x),
        st.builds(
            lambda f, a, b: f(a, b),
            st.sampled_from([np.add, np.subtract, np.multiply, np.divide, np.minimum]),
            x,
            x | st.integers(-3, 3),
        ),
    ),
    max_leaves=4,
)
comparisons = st.builds(
    lambda f, a, b: f(a, b),
    st.sampled_from([np.less, np.greater_equal, np.equal, np.not_equal]),
    numbers,
    numbers | st.floats(-4, 4),
)
masks = st.recursive(
    comparisons | st.builds(np.isnan, numbers) | st.builds(np.isfinite, numbers),
    lambda m: st.builds(np.invert, m) | st.builds(np.bitwise_and, m, m) | st.builds(np.bitwise_or, m, m),
    max_leaves=3,
)


@settings(max_examples=settings.default.max_examples * 15)
@given(
    masks,
    st.lists(st.floats(-9, 9) | st.sampled_from([np.nan, np.inf, -np.inf, 0, 1e308]), min_size=1, max_size=24),
    st.data(),
)
def test_skipped_tiles_admit_no_pair_and_full_ones_admit_all(mask, labels, data):
    count, step = len(labels), data.draw(st.integers(1, 4))
    whole = data.draw(st.lists(st.integers(-128, 127), min_size=count, max_size=count))
    ds = xr.Dataset(coords={"a": ("t", np.sort(np.array(labels, float))), "n": ("t", np.array(whole, "int8"))})
    fold = bound(ds, xf.count(T("t") + S("t")), mask)
    axes, edges = (*fold.outputs, *fold.sources), ranges.regular_edges(count, step)
    dense = np.broadcast_to(reference.evaluate(fold.mask, axes), (count, count))
    with mock.patch.object(visits_module, "_FIRST_LEVEL", 1):
        visits = plan_visits(
            fold.mask, {v: v.data for v in ir.variables(fold.mask)}, {axes[0]: edges}, {axes[1]: edges}
        )
    for tile in range(len(edges) - 1):
        rows, own = dense[edges[tile] : edges[tile + 1]], tile if visits.axes else 0
        visited = np.zeros(count, bool)
        for first, end, full in visits.segments[visits.offsets[own] : visits.offsets[own + 1]]:
            visited[edges[first] : edges[end]] = True
            assert not full or rows[:, edges[first] : edges[end]].all()
        assert not rows[:, ~visited].any()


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
        assert_close(reference.run(rule(fold), data)[0], reference.run(fold, data))


def test_every_rewrite_is_tested():
    tested = {rewrite.mask_from_reach, rewrite.weights_to_logs, rewrite.narrow, rewrite.fuse}
    assert {*rewrite.NORMALIZING, *rewrite.OPTIMIZING} == tested


@given(st.integers(0, 999), st.sampled_from(["float32", "float64"]))
def test_fusion_saves_a_pass_and_keeps_the_result(seed, dtype):
    # The reference engine ignores fusion, so the kernels run the fold both ways.
    call = drawn(seed, dtype), xf.mean("x", weights=WEIGHTS[-1])
    with mock.patch.object(recent, "_MOST_VALUES", -1):
        fused, passes = xf.fold(*call, over="t"), xf.explain.fold(*call, over="t").tasks
        with mock.patch.object(rewrite, "OPTIMIZING", ()):
            assert xf.explain.fold(*call, over="t").tasks == passes + 1
            assert_close(fused, xf.fold(*call, over="t"))


def test_fusion_needs_a_producer_that_reads_both_sides():
    ds = xr.Dataset({"f": (("t", "d"), random(9, 2))})
    for score, fused in ((T("f") * S("f")).sum("d"), True), ((S("f") * S("f")).sum("d") * T("t"), False):
        fold = rewrite.fuse(bound(ds, xf.sum(score)))
        assert [node.fused for node in ir.walk(*ir.exprs_in(fold)) if isinstance(node, ir.Pipeline)] == [fused]


def test_the_ir_is_frozen_and_hashable():
    fold = bound(xr.Dataset({"x": ("t", [1.0])}), xf.sum(S("x") + 1))
    assert hash(fold) == hash(ir.map_exprs(fold, lambda expr: expr))
    with pytest.raises(AttributeError):
        fold.mask.op = "add"


def test_explain_counts_exactly_and_neither_compiles_nor_computes():
    ds = xr.Dataset({name: (("t", "d"), np.zeros((640, 4))) for name in "qkv"}).chunk(t=160)
    with no_computing(), mock.patch.object(compiler, "compiled", side_effect=AssertionError):
        plan = ds.einfold.explain.attention(over="t", features="d", where=xf.causal("t"))
    assert (plan.tiles_total, plan.tiles_visited, plan.tasks) == (100, 55, 4)
    assert "55 of 100 visited (55.0%): 45 full, 10 partial" in str(plan)
    assert plan.peak_bytes > ds.k.nbytes + ds.v.nbytes


def test_the_picture_shows_skipped_partial_and_full_tiles():
    x = xr.DataArray(np.zeros((192, 2)), dims=("t", "d"))
    html = x.einfold.explain.attention(x, x, x, over="t", features="d", where=xf.causal("t"))._repr_html_()
    skipped, partial, full = (path.get("d") for path in ElementTree.fromstring(html.replace("<br>", "")).iter("path"))
    assert partial == "M0 0h1v1h-1zM1 1h1v1h-1zM2 2h1v1h-1z"
    assert (skipped, full) == ("M1 0h2v1h-2zM2 1h1v1h-1z", "M0 1h1v1h-1zM0 2h2v1h-2z")


def test_names_stay_text_in_html():
    name = '<script>"\n'
    plan = series([1.0], name).einfold.explain.fold(xf.sum(), over=name)
    assert "<script>" not in plan._repr_html_()
    assert "&lt;script&gt;" in plan._repr_html_()


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (xf.window("t", 5), {0, 1}),
        (xf.window("t", 45), {0, 1, 2, 3, 4, 5}),
        (xf.window(xf.steps("t", periodic=True), before=15), {0, 28, 29}),
        (xf.causal("t"), {0}),
    ],
    ids=repr,
)
def test_a_chunk_depends_only_on_the_chunks_in_reach(mask, expected):
    x, reads = watched(series(random(300)), 10)
    x.einfold.smooth(mask)[:10].compute()
    assert {place for (place,) in reads} == expected


def test_a_dict_reads_each_chunk_once():
    x, reads = watched(series(random(300)), 30)
    x.einfold.fold({"mean": xf.mean(), "std": xf.std(), "max": xf.max()}, over="t").compute()
    assert sorted(reads) == [(n,) for n in range(10)]


def test_a_kept_plan_serves_new_values_and_never_other_labels():
    ds = xr.Dataset({"x": ("t", random(200)), "y": ("t", random(200, seed=1))}, coords={"at": ("t", random(200))})

    def run(ds, width=0.3, weights="y"):
        return ds.einfold.fold(xf.mean("x", weights=abs(S(weights)) * xf.gaussian("at", width)), over="t")

    check(run, ds)
    with mock.patch.object(recent, "planned", side_effect=AssertionError):
        ds.x.values[:] = random(200, seed=2)
        check(run, ds)
    ds.at.values[:] = random(200, seed=3)
    for changed in run, lambda ds: run(ds, width=0.2), lambda ds: run(ds, weights="x"):
        check(changed, ds)
    array = weakref.ref(ds.x.values)
    del ds
    gc.collect()
    assert array() is None


def test_tokens_follow_the_call():
    x = series(random(50)).chunk(10)
    names = [x.einfold.smooth(xf.gaussian("t", sigma)).data.name for sigma in (2, 2, 3)]
    assert names[0] == names[1] != names[2]
