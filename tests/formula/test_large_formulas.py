"""Every formula within the stated limits works, however deep it is and however often it reads its own parts."""

import functools
import pickle

import numpy as np
import pytest
import xarray as xr
from support import S, T, assert_close, assert_same_bits, by_reference, random

import xeinfold as xf


def repeated(step, times, first):
    return functools.reduce(lambda e, _: step(e), range(times), first)


def balanced(op, parts):
    half = len(parts) // 2
    return op(balanced(op, parts[:half]), balanced(op, parts[half:])) if half else parts[0]


NEAR = xf.window("t", 3)
FOLDS = {
    "functions": (xf.mean(repeated(lambda e: np.tanh(e * 1.01), 49, S("x"))), NEAR),
    "products": (xf.sum(repeated(lambda e: e * e, 9, S("one"))), NEAR),
    "powers": (xf.max(repeated(lambda e: e**4, 90, S("one") * T("one"))), NEAR),
    "weights": (xf.mean("f", weights=repeated(lambda e: e**2, 90, xf.gaussian("t", 1e15) * S("one"))), None),
    "keys": (xf.min_by("t", repeated(lambda e: e**2, 90, abs(S("t") - T("t")) * 0.0 + 1)), NEAR),
    "masks": (xf.sum("x"), repeated(lambda e: e**2, 90, np.tanh(xf.offset("t") * 9.0)) < 0.5),
    "conditions": (xf.sum("x"), balanced(np.bitwise_and, [S("t") != T("t") + 2 * n for n in range(300)])),
    "kernels": (xf.mean("x", weights=repeated(lambda e: xf.gaspari_cohn(e, 2.0), 60, xf.offset("t"))), None),
    "times": (xf.max(repeated(lambda e: e * 1.0, 98, S("lag"))), NEAR),
    "text": (xf.count("x"), repeated(lambda e: xf.where(S("x") > 0, e, "word"), 96, S("word")) == T("word")),
    "inner": (xf.sum(repeated(lambda e: e**2, 90, S("ones") * T("ones")).sum("d")), NEAR),
}


@pytest.mark.parametrize("name", FOLDS)
def test_a_formula_at_the_limits(name):
    ds = xr.Dataset(
        {
            "x": ("t", random(12)),
            "f": ("t", random(12, dtype="float32")),
            "one": ("t", np.ones(12)),
            "ones": (("t", "d"), np.ones((12, 2))),
            "lag": ("t", np.arange(12).astype("m8[s]")),
        },
        coords={"t": np.arange(12), "word": ("t", list("abcabcabcabc"))},
    )
    run = functools.partial(xf.fold, aggregate=FOLDS[name][0], over="t", where=FOLDS[name][1])
    result = run(ds)
    assert_close(result, by_reference(run, ds))
    assert_same_bits(pickle.loads(pickle.dumps(run(ds.chunk(5)))).compute(), result)
    assert "fold" in repr(xf.explain.fold(ds, FOLDS[name][0], over="t", where=FOLDS[name][1]))
