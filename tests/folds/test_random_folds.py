"""Whole folds, drawn at random, on the tiled engine against the reference."""

import functools

import numpy as np
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from support import S, T, assert_same_bits, check, chunkings, random, shaped_kernels, short_leaves

import xeinfold as xf
from xeinfold.catalog.aggregates import AGGREGATES, METHODS, Takes

PAIRS, LOOKED_UP = xf.pairwise("pairs", t="u"), xf.take("table", lag=xf.steps("t").clip(-3, 4) + 3)
# Operands that round alike in both engines, so that ties and comparisons agree.
VALUES = [
    S("x"),
    S("x") * S("y"),
    S("x") + T("y"),
    abs(T("x") - S("x")),
    S("n"),
    S("x") * S("n"),
    xf.where(S("m"), "x", 2),
    S("x") * PAIRS,
    S("x") % 0.75 + (T("t") - S("n")) // 4,
    np.floor(S("x")).clip(-1, T("y")) * np.sign(S("y")),
    xf.take("table", lag=S("n") + 2) * S("x"),
]
ENDLESS_TAPER = xf.gaussian("t", 2.0, truncate=None) * abs(S("y"))
WEIGHTS = [
    abs(S("y")),
    S("m"),
    xf.gaussian("t", 7.0),
    ENDLESS_TAPER,
    xf.epanechnikov("t", 11.0) * S("m"),
    abs(T("y") * S("y")),
    abs(PAIRS),
    np.square(LOOKED_UP),
    xf.taps("t", [1, 0, 2.5, 4, 0.5]),
]
WHOLE_WEIGHTS = [abs(S("n")), np.floor(abs(S("y")) * 3), np.ceil(abs(PAIRS))]
SCORES = [
    S("y"),
    (T("f") * S("f")).sum("d"),
    -abs(T("f") - S("f")).max("d"),
    (S("f") ** 2).sum("d") / 4,
    (T("f") * S("f")).mean("d") + PAIRS,
    LOOKED_UP - xf.distance("f", features="d"),
]
MASKS = [
    None,
    xf.causal("t"),
    T("t") < S("t"),
    xf.window("t", before=9, after=2),
    xf.window(xf.steps("t", periodic=True), 4),
    S("m"),
    S("t") < S("length"),
    xf.causal("t") & S("m"),
    (T("x") < S("x")) | (xf.steps("t") == 0),
    ~xf.window("t", 30),
    xf.pairwise("allowed", t="u"),
    xf.causal("t") & (LOOKED_UP > 0),
    T("t") // 16 == S("t") // 16,
    T("document") == S("document"),
    (xf.steps("t") % 5).isin([0, 3]) ^ S("m"),
    (T("f") < S("f")).any("d"),
]

BINS = [
    xf.bins("x", [-1, -0.25, 0, 2]),
    xf.bins("y", np.linspace(-2, 2, 5), right=False),
    xf.bins(xf.offset("t"), [-3, 0, 1, 20]),
    ["kind", xf.bins(T("y") - S("n"), [-2, 0.5, np.inf], name="gap")],
]


def arguments(x):
    """For each set of operands that an aggregate may declare, its arguments, of which `x` is the main one."""
    weights = st.fixed_dictionaries({"weights": st.sampled_from(WEIGHTS)})
    scores = st.fixed_dictionaries({"log_weights": st.sampled_from(SCORES)})
    weighing = st.just({}) | weights | scores
    # A line divides by a variance, which is lost where one weight dwarfs the others. `docs/limits.md` says so.
    balanced = weighing.filter(lambda drawn: drawn.get("weights") is not ENDLESS_TAPER)
    return {
        (): st.just({"x": x}),
        ("weights",): (st.just({}) | weights).map(lambda drawn: {"x": x, **drawn}),
        ("weights", "log_weights"): weighing.map(lambda drawn: {"x": x, **drawn}),
        ("y", "weights", "log_weights"): balanced.map(lambda drawn: {"x": x, "y": "y", **drawn}),
        ("x", "weights", "log_weights"): balanced.map(lambda drawn: {"y": x, "x": "y", **drawn}),
        "quantile": (
            st.fixed_dictionaries({"method": st.sampled_from(list(METHODS))})
            # Whole weights, since a sum that rounds another way could pick another value.
            | st.fixed_dictionaries({"method": st.just("inverted_cdf"), "weights": st.sampled_from(WHOLE_WEIGHTS)})
        ).flatmap(lambda drawn: st.sampled_from([0.9, [0, 0.3]]).map(lambda q: {"q": q, "x": x, **drawn})),
        ("key",): st.fixed_dictionaries({"value": st.just("y"), "key": st.just(x), "k": st.sampled_from([None, 3])}),
    }


def signature(declared):
    return declared.name if "q" in declared.option_names else declared.operand_names


@st.composite
def aggregates(draw):
    x = draw(st.sampled_from(VALUES))
    # The mean takes the most paths through the engine, so it is drawn the most.
    declared = AGGREGATES[draw(st.sampled_from([*AGGREGATES, "mean", "mean", "mean"]))]
    x = x > 1 if declared.takes is Takes.BOOLEANS else x
    return getattr(xf, declared.name)(**draw(arguments(x)[signature(declared)]))


def test_every_aggregate_can_be_drawn():
    assert set(map(signature, AGGREGATES.values())) <= arguments(S("x")).keys()


@st.composite
def datasets(draw, dtype):
    count, rows, seed = draw(st.integers(0, 200)), draw(st.integers(1, 9)), draw(st.integers(0, 99))
    gaps, rng = draw(st.sampled_from([0, 0.02, 0.5])), np.random.default_rng(seed)
    x = random(count, rows, dtype=dtype, seed=seed, gaps=gaps)
    x[rng.random(x.shape) < draw(st.sampled_from([0, 0, 0.005]))] = np.inf
    labels = np.cumsum(rng.integers(0, 3, count))
    labels = draw(st.sampled_from([labels, labels[::-1], rng.permutation(labels)]))
    variables = {
        "x": (("t", "row"), x),
        "y": ("t", random(count, dtype=dtype, seed=seed + 1, gaps=gaps / 2)),
        "f": (("t", "d"), random(count, 3, dtype=dtype, seed=seed + 2, gaps=gaps / 2)),
        "n": (("t", "row"), rng.integers(-5, 5, (count, rows), "int16")),
        "m": ("t", rng.random(count) < 0.7),
        "length": ("row", rng.integers(0, count + 1, rows)),
        "pairs": (("u", "t"), random(count, count, dtype=dtype, seed=seed + 3, gaps=gaps / 2)),
        "allowed": (("t", "u"), rng.random((count, count)) < 0.3),
        "table": ("lag", random(7, dtype=dtype, seed=seed + 4, gaps=gaps / 2)),
        "document": ("t", rng.integers(0, 5, count)),
    }
    ds = xr.Dataset(variables, coords={"t": labels, "kind": ("t", rng.integers(0, 4, count))})
    return ds.assign(x=ds.x.T.copy(data=x.T.copy())) if draw(st.booleans()) else ds


@settings(max_examples=settings.default.max_examples * 3 // 2)
@given(
    aggregates(),
    st.sampled_from(MASKS),
    st.sampled_from(["float32", "float64"]),
    st.booleans(),
    st.sampled_from([None, None, None, "kind"]) | st.sampled_from([None] * 4 + BINS),
    st.data(),
)
def test_tiled_equals_reference(aggregate, mask, dtype, skipna, by, data):
    # Each fold costs a compile, so each gets several datasets.
    for _ in range(4):
        ds = data.draw(datasets(dtype))
        with short_leaves():
            chunks = data.draw(chunkings(ds.sizes))
            # Sums cancel, so errors go with the size of the terms. Float32 scores limit even a float64 result.
            run = functools.partial(xf.fold, aggregate=aggregate, over="t", where=mask, skipna=skipna, by=by)
            result = check(run, ds, chunks, scale=4, precision=dtype if "log_weights" in repr(aggregate) else None)
    with short_leaves(), shaped_kernels():
        assert_same_bits(run(ds), result)
