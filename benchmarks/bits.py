"""`python -m benchmarks.bits record|compare FILE` hashes the results of a few hundred varied folds.

Record before a change that must keep the bits, and compare after it. Only the public API is used, so this file also
runs on an older checkout. `--brief` takes one fold for each strategy, in memory.
"""

import argparse
import functools
import hashlib
import itertools
import json
import sys
from pathlib import Path
from unittest import mock

import dask
import numpy as np
import pandas as pd
import xarray as xr

import xeinfold as xf
from xeinfold.sql import payoff

S, T = xf.source, xf.target

AGGREGATES = {
    "sum": xf.sum("x"),
    "count": xf.count("x"),
    "any": xf.any(S("x") > 15),
    "all": xf.all(S("x") < 15),
    "logsumexp": xf.logsumexp("x"),
    "mean": xf.mean("x"),
    "weighted mean": xf.mean("x", weights="w"),
    "softmax mean": xf.mean("x", log_weights="w"),
    "var": xf.var("x", ddof=1),
    "weighted std": xf.std("x", weights="w"),
    "min": xf.min("x"),
    "max": xf.max("x"),
    "min_by": xf.min_by("w", "x"),
    "max_by": xf.max_by("w", "x", k=3),
}
SHAPES = {
    "whole": {},
    "by": {"by": "time.month"},
    "window": {"where": xf.window("time", "9D")},
    "causal": {"where": xf.causal("time")},
    "stored mask": {"where": (S("w") > 1) & (xf.steps("time") != 0), "skipna": False, "fill_value": -1},
    "onto": {"where": xf.window("time.dayofyear", 5), "onto": {"dayofyear": np.arange(1, 366, 7)}},
}
TYPES = ["float32", "float64", "int32"]
TAPERS = [xf.gaussian, xf.exponential, xf.epanechnikov, xf.tricube, xf.cressman, xf.gaspari_cohn]
ATTENTIONS = {
    "full": {},
    "causal": {"where": xf.causal("t")},
    "biased window": {"where": xf.window("t", 20), "bias": abs(xf.steps("t")) * -0.1, "skipna": True},
}
FORMULAS = {
    "roots and logs": np.sqrt(S("w")) * np.log(S("w")) - np.exp(S("x") / 9),
    "waves": np.sin(S("x")) + np.cos(S("w")) * np.tanh(S("x")) ** 2,
    "choices": xf.where(np.isfinite(S("x")), np.minimum(S("x"), 1), np.maximum(-S("w"), -1)),
}
NEAREST = xf.min_by("x", xf.great_circle(), k=2)
PAIRS = "FROM e q JOIN e k ON q.d = k.d"
QUERIES = {
    **{
        f"{name} {join}": f"SELECT q.t, q.d, {name}(k.v) AS y FROM e q {join} e k "
        "ON q.d = k.d AND k.t < q.t AND k.t >= q.t - 5 GROUP BY q.t, q.d"
        for name in ("SUM", "AVG", "COUNT", "MIN", "MAX")
        for join in ("JOIN", "LEFT JOIN")
    },
    "matrix product": f"SELECT q.t, k.t AS j, SUM(q.q * k.k) AS y {PAIRS} GROUP BY q.t, k.t",
    "smoother": "SELECT q.t, q.d, SUM(exp(-power(q.t - k.t, 2) / 8.0) * k.v) / SUM(exp(-power(q.t - k.t, 2) / 8.0)) "
    f"AS y {PAIRS} GROUP BY q.t, q.d",
    "attention": f"WITH scores AS (SELECT q.t AS i, k.t AS j, SUM(q.q * k.k) AS s {PAIRS} GROUP BY q.t, k.t), "
    "weights AS (SELECT i, j, exp(s - MAX(s) OVER (PARTITION BY i)) AS w FROM scores) "
    "SELECT i, d, SUM(w * v) / SUM(w) AS y FROM weights JOIN e ON j = t GROUP BY i, d",
}


def noise(shape, dtype="float64", gaps=0.0, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(0, 7, shape).astype(dtype)
    return np.where(rng.random(shape) < gaps, np.nan, values) if values.dtype.kind == "f" else values


def series(dtype, length=400):
    time = pd.date_range("2001-01-01", periods=length)
    weights = abs(noise(length, seed=1)) / 4
    return xr.Dataset({"x": (("row", "time"), noise((5, length), dtype, 0.02)), "w": ("time", weights)}, {"time": time})


def grid(dtype):
    labels = {"lat": np.arange(-85.0, 90, 10), "lon": np.arange(0.0, 360, 10)}
    return xr.Dataset({"x": (("row", "lat", "lon"), noise((3, 18, 36), dtype, 0.1))}, labels)


def stations(dtype):
    lat, lon = np.random.default_rng(2).random((2, 1500))  # `uniform` rounds differently on ARM.
    labels = {"lat": ("site", lat * 180 - 90), "lon": ("site", lon * 360)}
    return xr.Dataset({"x": ("site", noise(1500, dtype, 0.1))}, labels)


def tokens(dtype, length=150):
    arrays = {name: (("t", "d"), noise((length, 16), dtype, seed=ord(name)) / 7) for name in "qkv"}
    return xr.Dataset(arrays, {"t": np.arange(length), "d": np.arange(16)})


def one_for_each_strategy(dtype):
    """Like `folds`."""

    def along_time(aggregate, **options):
        return functools.partial(xf.fold, aggregate=aggregate, over="time", **options)

    window, taper = xf.window("time", "9D"), xf.gaussian("time", "12D")

    def gradient(ds):
        return xf.vjp(xf.fold, ds, xf.std("x"), over="time", wrt="x")[1](1)["x"]

    cases = {
        "Elementwise": (lambda dtype: series(dtype).transpose(..., "time").copy(), gradient),
        "MovingSelection": (series, along_time(xf.median("x"), where=window)),
        "Selection": (series, along_time(xf.quantile(0.9, "x"))),
        "Nearest": (
            stations,
            functools.partial(xf.fold, aggregate=NEAREST, over="site", onto=grid(dtype)[["lat", "lon"]]),
        ),
        "Running": (series, along_time(xf.sum("x"), where=xf.causal("time"))),
        "Windowed": (series, along_time(xf.mean("x"), where=window)),
        "Taps": (series, functools.partial(xf.smooth, kernel=taper)),
        "Product": (tokens, functools.partial(xf.attention, over="t", features="d", where=xf.causal("t"))),
        "LocalMoments": (series, along_time(xf.var("x", weights=taper))),
        "Scatter": (series, along_time(xf.sum("w"), by=xf.bins("x", [-20, -3, 0, 1, 9, 30]))),
        "Stream": (series, along_time(xf.mean("x", log_weights="w"))),
    }
    for name, (data, fold) in cases.items():
        yield f"{name}, {dtype}", data(dtype), fold


def brief_folds():
    for dtype in TYPES[:2]:
        yield from one_for_each_strategy(dtype)


def folds():
    """Each fold's name, its data, and the call that takes the data."""
    yield from brief_folds()
    call = functools.partial
    for (row, name), (column, shape) in itertools.product(enumerate(AGGREGATES), enumerate(SHAPES)):
        dtype = TYPES[(row + column) % len(TYPES)]  # Taking turns, since each type costs a compile.
        fold = call(xf.fold, aggregate=AGGREGATES[name], over="time", **SHAPES[shape])
        yield f"{name}, {shape}, {dtype}", series(dtype), fold
    for name, formula in FORMULAS.items():
        yield name, series("float64"), call(xf.fold, aggregate=xf.sum(formula), over="time")
    yield "latest time", series("float32"), call(xf.fold, aggregate=xf.max("time"), over="time", where=S("x") > 9)
    yield "several at once", series("float32"), call(xf.fold, aggregate=AGGREGATES, over="time")
    coarse = {"lat": np.arange(-60.0, 61, 30), "lon": np.arange(0.0, 360, 45)}
    for taper, dtype in zip(TAPERS, itertools.cycle(TYPES[:2])):
        name, sphere = f"{taper.__name__}, {dtype}", taper(xf.great_circle(), 1500)
        yield f"{name}, series", series(dtype), call(xf.smooth, kernel=taper("time", "3D"), weights="w")
        yield f"{name}, separable", grid(dtype), call(xf.smooth, kernel=taper("lat", 25) * taper("lon", 25))
        yield f"{name}, sphere", grid(dtype), call(xf.smooth, kernel=sphere, min_coverage=0.9)
        yield f"{name}, stations", stations(dtype), call(xf.smooth, kernel=sphere, onto=coarse)
    for dtype in TYPES[:2]:
        yield f"nearest, {dtype}", stations(dtype), call(xf.fold, aggregate=NEAREST, over="site", onto=coarse)
        for name, options in ATTENTIONS.items():
            yield f"attention, {name}, {dtype}", tokens(dtype), call(xf.attention, over="t", features="d", **options)
        few = tokens(dtype, 20)[["q"]]
        attention = call(xf.attention, over="t", features="d", onto=few)
        yield f"attention, several leaves, {dtype}", tokens(dtype, 20_000)[["k", "v"]], attention
        for aggregate in xf.sum, xf.min:
            product = call(xf.fold, aggregate=aggregate((T("q") * S("k")).sum("d") * S("v")), over="t")
            yield f"{aggregate.__name__} of products, {dtype}", tokens(dtype), product


def in_chunks(ds):
    return ds.chunk({dim: size // 3 + 1 for dim, size in ds.sizes.items()})


def through_sql(ds, query):
    context = xf.Context().from_dataset("e", ds, chunks={"t": 25})
    with mock.patch.object(payoff, "LEAST_ROWS", 0):
        if not context.explain_folds(query).folds:
            raise RuntimeError(f"the host would run this query: {query}")
        rows = context.sql(query).to_pandas()
    return rows.set_index(list(rows.columns[:-1])).sort_index().to_xarray()


def results():
    for name, ds, fold in folds():
        yield f"memory: {name}", fold(ds)
        yield f"dask: {name}", fold(in_chunks(ds)).compute()
    clean = tokens("float64", 60)
    tables = {"clean": clean, "on dask": in_chunks(clean), "with NULLs": clean.where(clean < 2)}
    for (name, query), (kind, ds) in itertools.product(QUERIES.items(), tables.items()):
        yield f"sql: {name}, {kind}", through_sql(ds, query)


def digest(result):
    """Of the names, dimensions, types and bytes of the values and the labels."""
    ds = result if isinstance(result, xr.Dataset) else result.to_dataset(name=result.name or "result")
    hashed = hashlib.sha256()
    for name, variable in sorted(ds.variables.items()):
        hashed.update(repr((name, variable.dims, variable.shape, variable.dtype.str)).encode())
        values = variable.values.astype(str) if variable.values.dtype == object else variable.values  # such as bins
        hashed.update(values.tobytes())
    return hashed.hexdigest()[:16]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--brief", action="store_true")
    arguments = parser.parse_args()
    recorded = json.loads(arguments.file.read_text()) if arguments.action == "compare" else None
    with dask.config.set(scheduler="synchronous"):
        computed = ((name, fold(ds)) for name, ds, fold in brief_folds()) if arguments.brief else results()
        found = {name: digest(result) for name, result in computed}
    if recorded is None:
        arguments.file.write_text(json.dumps(found, indent=0))
        print(f"Recorded {len(found)} results.")
        return 0
    changed = [name for name in recorded | found if recorded.get(name) != found.get(name)]
    print(*changed, f"{len(changed)} of {len(recorded | found)} results differ.", sep="\n")
    return int(bool(changed))


if __name__ == "__main__":
    sys.exit(main())
