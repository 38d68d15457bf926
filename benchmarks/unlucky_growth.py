"""Short last dimensions, and drawn folds on unlucky shapes whose cost must follow their size.

`GROWTH_CASES=200 GROWTH_SEED=1 python -m benchmarks unlucky.growth` draws more, and others.
"""

import math
import os

import dask.array as da
import numpy as np
import xarray as xr

import xeinfold as xf

from .harness import Row, best_times, peak_bytes, random, seconds

_VALUES = 300_000  # at the smaller size
_MOST_GROWTH = 2  # beyond that of the job itself, which leaves room for caches and sorting
_NOISE = {"time": 2e-3, "memory": 2**20}  # Smaller costs count as this much.
_OTHER_SIZES = [(), (1,), (1, 1), (3,), (10,), (1, 40), (2, 3, 2, 2), (5, 1, 7)]
_LABELS = {
    "even": lambda n, rng: np.arange(float(n)),
    "skewed": lambda n, rng: np.cumsum(1 + rng.pareto(1.0, n)),
    "shuffled": lambda n, rng: rng.permutation(n).astype(float),
    "outlying": lambda n, rng: np.append(np.arange(n - 1.0), 1e12),
}
# Labels lie at least 1 apart, so the cheapest strategy for each of these is linear in the values.
_FOLDS = {
    "sum": lambda x, dims: x.einfold.fold(xf.sum(), over=dims),
    "weighted variance": lambda x, dims: x.einfold.fold(xf.var(weights="t"), over=dims),
    "masked mean": lambda x, dims: x.einfold.fold(xf.mean(), over=dims, where=xf.source("t") % 7 < 3),
    "median": lambda x, dims: x.einfold.fold(xf.median(), over=dims),
    "mean by skewed groups": lambda x, dims: x.einfold.fold(xf.mean(), over=dims, by="group"),
    "histogram": lambda x, dims: x.einfold.fold(xf.count(), over=dims, by=xf.bins("x", np.linspace(-3, 3, 20))),
    "moving maximum": lambda x, _: x.einfold.fold(xf.max(), over="t", where=xf.window("t", 5)),
    "running sum": lambda x, _: x.einfold.fold(xf.sum(), over="t", where=xf.causal("t")),
    "smoother": lambda x, _: x.einfold.smooth(xf.gaussian("t", 2)),
}


def _drawn(seed):
    """A case's description, and a function that gives its run at some multiple of the size."""
    rng = np.random.default_rng(seed)
    fold, labels = rng.choice(list(_FOLDS)), rng.choice(list(_LABELS))
    others = {f"d{n}": size for n, size in enumerate(_OTHER_SIZES[rng.integers(len(_OTHER_SIZES))])}
    dims = rng.permutation(["t", *others]).tolist()
    over = rng.permutation([dim for dim in dims if dim == "t" or rng.random() < 0.7]).tolist()

    def run_at(scale):
        length, own = scale * (_VALUES // math.prod(others.values())), np.random.default_rng(seed)
        coords = {"t": _LABELS[labels](length, own), "group": ("t", own.zipf(1.5, length) % (length // 10))}
        x = xr.DataArray(random(*[others.get(dim, length) for dim in dims]), coords, dims, name="x")
        return lambda: _FOLDS[fold](x, over)

    shape = ", ".join(f"{dim}={others.get(dim, 'n')}" for dim in dims)
    return f"A {fold} of ({shape}), {labels} labels, in the order {', '.join(over)}", run_at


def bench_growth():
    cases, seed = int(os.environ.get("GROWTH_CASES", "6")), int(os.environ.get("GROWTH_SEED", "0"))
    worst, limit = dict.fromkeys(_NOISE, 0.0), 10 * _MOST_GROWTH
    for number in range(cases):
        job, run_at = _drawn([seed, number])
        runs = run_at(1), run_at(10)
        costs = {"memory": [peak_bytes(run) for run in runs], "time": best_times(*runs, repeats=1)}
        for kind, (small, large) in costs.items():
            growth = large / max(small, _NOISE[kind])
            worst[kind] = max(worst[kind], growth)
            if growth > limit:
                yield Row(f"{job}: {kind} at ten times the size", f"{growth:.1f}×", f"≤ {limit}×", False)
    for kind, growth in worst.items():
        job = f"The most that {kind} grows at ten times the size, in {cases} drawn folds"
        yield Row(job, f"{growth:.1f}×", f"≤ {limit}×", growth <= limit)


def _beside_twin(job, x, over, twin, twin_over):
    ours, lucky = best_times(
        lambda: x.einfold.fold(xf.sum(), over=over), lambda: twin.einfold.fold(xf.sum(), over=twin_over)
    )
    return Row(job, f"{ours / lucky:.2f}× ({seconds(ours)} against {seconds(lucky)})", "≤ 2×", ours <= 2 * lucky)


def bench_short_last_dimension():
    for short in 1, 3, 10:
        x = xr.DataArray(random(10**7 // short, short), dims=("t", "c"))
        twin = xr.DataArray(x.values.T.copy(), dims=("c", "t"))
        yield _beside_twin(f"A sum of 10⁷ values in rows of {short}, over long rows", x, x.dims, twin, twin.dims)
    cube = xr.DataArray(random(3650, 45, 90), dims=("time", "lat", "lon"))
    yield _beside_twin("A sum over lon and time, over stored order", cube, ["lon", "time"], cube, ["time", "lon"])
    lazy = xr.DataArray(da.zeros((10**8, 10), dtype="float32"), dims=("t", "c"))
    peak = peak_bytes(lambda: lazy.einfold.explain.fold(xf.sum(), over=["t", "c"]))
    yield Row("Memory to explain a sum of 10⁸×10 lazy values", f"{peak / 1e6:.2f} MB", "≤ 10 MB", peak <= 1e7)
