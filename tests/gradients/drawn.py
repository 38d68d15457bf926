"""Folds to draw for gradients, and their check by finite differences."""

import numpy as np
import xarray as xr
from hypothesis import strategies as st
from support import S, T, by_reference, random

import xeinfold as xf
from xeinfold.catalog.aggregates import AGGREGATES

PAIRS, LOOKED_UP = xf.pairwise("pairs", t="u"), xf.take("table", lag=xf.steps("t").clip(-3, 3) + 3)
APART = xf.distance("f", features="d")
PROJECTED = (S("matrix") * S("f")).sum("d"), (T("matrix") * T("f")).sum("d")
VALUES = [
    S("x"),
    S("x"),
    S("y"),
    S("x") * S("y"),
    S("x") + T("y"),
    np.tanh(T("x") - S("x")) * S("width"),
    xf.where(S("m"), np.sqrt(abs(S("x"))), S("y")),
    S("x") * PAIRS,
    S("x").clip(-0.5, T("y")) + S("y") / 8,
    xf.take("table", lag=S("n")) * S("x"),
    (S("f") * S("x")).sum("d"),
    xf.gaussian("place", T("width")) * S("x"),
]
WEIGHTS = [
    abs(S("y")),
    abs(S("x")) + 0.1,
    xf.gaussian("t", T("width") * 3),
    xf.gaussian("place", T("width"), truncate=None) * abs(S("y")),
    xf.exponential("t", T("width") * 4, truncate=None),
    xf.gaussian(APART, abs(T("y")) + 1, truncate=None),
    xf.gaspari_cohn(APART, S("width") * 2),
    xf.tricube(xf.great_circle(radius=1), T("width") * 2) * S("m"),
    xf.gaussian(xf.great_circle(radius=1), T("width")),
    abs(PAIRS),
    np.square(LOOKED_UP) * xf.taps("t", [1, 0, 2.5, 4, 0.5]),
]
SCORES = [
    S("y"),
    (T("f") * S("f")).sum("d"),
    (T("f") * S("f")).sum("d") * S("width") + LOOKED_UP,
    -abs(T("f") - S("f")).max("d"),
    (T("f") * S("f")).mean("d") + PAIRS,
    (PROJECTED[0] * PROJECTED[1]).sum("e") / 4,
    -(((T("f") - S("f")) * S("scales")) ** 2).sum("d") / 4,
    S("x") * T("y"),
]
MASKS = [
    None,
    None,
    xf.causal("t"),
    xf.window("t", before=9, after=2),
    S("m"),
    xf.causal("t") & S("m"),
    xf.steps("t") != 0,
    xf.pairwise("allowed", t="u"),
    T("t") // 8 == S("t") // 8,
]
KEYS = [None] * 4 + ["kind", xf.bins("n", [-1, 2, 5]), xf.bins(xf.offset("t"), [-9, 0, 20])]
WRT = ["x", "y", "f", "pairs", "table", "width", "matrix", "scales", "place", "lat", "lon"]
DIFFERENTIABLE = [name for name, declared in AGGREGATES.items() if declared.has_derivative()]


@st.composite
def aggregates(draw):
    name = draw(st.sampled_from([*DIFFERENTIABLE, "mean", "mean", "mean", "mean", "sum"]))
    x, operands = draw(st.sampled_from(VALUES)), AGGREGATES[name].operand_names
    if "key" in operands:
        key = draw(st.sampled_from([S("place"), APART, S("n") + T("place") * S("place")]))
        return getattr(xf, name)(x, key=key, k=draw(st.sampled_from([None, 3])))
    weighing = [{}]
    weighing += [{"weights": w} for w in WEIGHTS] * ("weights" in operands)
    weighing += [{"log_weights": s} for s in SCORES] * ("log_weights" in operands)
    given = draw(st.sampled_from(weighing))
    if not given and "ddof" in AGGREGATES[name].option_names:
        given = {"ddof": draw(st.integers(0, 1))}
    return getattr(xf, name)(x, *([S("place") + S("y")] if {"x", "y"} & set(operands) else []), **given)


@st.composite
def datasets(draw, most=24):
    count, rows, seed = draw(st.integers(12, most)), draw(st.integers(1, 3)), draw(st.integers(0, 99))
    gaps, rng = draw(st.sampled_from([0, 0.04])), np.random.default_rng(seed)
    variables = {
        "x": (("t", "row"), random(count, rows, seed=seed, gaps=gaps)),
        "y": ("t", random(count, seed=seed + 1, gaps=gaps)),
        "f": (("t", "d"), random(count, 3, seed=seed + 2, gaps=gaps / 2)),
        "n": (("t", "row"), rng.integers(0, 8, (count, rows))),
        "m": ("t", rng.random(count) < 0.8),
        "pairs": (("u", "t"), random(count, count, seed=seed + 3, gaps=gaps)),
        "allowed": (("t", "u"), rng.random((count, count)) < 0.6),
        "table": ("lag", random(7, seed=seed + 4)),
        "matrix": (("e", "d"), random(2, 3, seed=seed + 5)),
        "scales": ("d", 1 + rng.random(3)),
        "width": 1 + rng.random(),
    }
    coords = {
        "t": np.arange(count) if draw(st.booleans()) else rng.permutation(count),
        "kind": ("t", rng.integers(0, 2, count)),
        "place": ("t", rng.random(count) * 4),
        "lat": ("t", rng.uniform(-80, 80, count)),
        "lon": ("t", rng.uniform(0, 360, count)),
    }
    return xr.Dataset(variables, coords)


def cotangent_for(result, seed=7):
    """It is NaN where the result is, as that of a squared error would be."""
    return result.copy(data=random(*result.shape, dtype=result.dtype, seed=seed)) + result * 0


def assert_agrees_with_differences(run, ds, cotangent, gradients, step=1e-6, tolerance=2e-5):
    """Along a random direction of each variable. `run` is the verb, which the reference engine computes."""
    for seed, (name, gradient) in enumerate(gradients.items()):
        assert gradient.dims == ds[name].dims and np.isfinite(gradient).all(), name
        direction = random(*gradient.shape, seed=seed)

        def moved(by, name=name, direction=direction):
            return by_reference(
                run, ds.assign({name: (ds[name].dims, ds[name].values + by * direction, ds[name].attrs)})
            )

        changes = (moved(step).variable - moved(-step).variable) * cotangent.variable / (2 * step)
        terms = gradient.values * direction
        scale = float(abs(changes).sum()) + np.abs(terms).sum()
        assert abs(float(changes.sum()) - terms.sum()) <= tolerance * scale + 1e-6, name
