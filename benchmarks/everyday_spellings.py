"""Folds that are equal as formulas, beside the fastest of them; and means that are matrix products."""

import functools
from dataclasses import replace

import numpy as np
import xarray as xr

import xeinfold as xf
from xeinfold import source as S
from xeinfold import target as T

from .everyday_windows import checked
from .harness import Row, best_times, random, seconds


def alike(job, runs):
    """The slowest spelling against the fastest."""
    times = dict(zip(runs, best_times(*runs.values(), repeats=3), strict=True))
    slowest, best = max(times, key=times.get), min(times.values())
    ratio = best / times[slowest]
    measured = f"{ratio:.2f}× ({seconds(times[slowest])} for {slowest}, against {seconds(best)})"
    return Row(f"{job}: the slowest of {len(runs)} spellings, against the fastest", measured, "≥ 0.75×", ratio >= 0.75)


def attention_spellings(n=2048):
    ds = xr.Dataset({"q": (("t", "d"), random(n, 64)), "k": (("t", "d"), random(n, 64, seed=1))})
    ds["v"] = ("t", "e"), random(n, 64, seed=2)
    dot, v, causal = (T("q") * S("k")).sum("d"), S("v"), S("t") <= T("t")
    renamed = ds.assign(q=ds.q.rename(t="query"))
    renamed_dot = (S("q") * S("k")).sum("d")

    def run(aggregate, data=ds, **options):
        return functools.partial(xf.fold, data, aggregate, over="t", **options)

    yield (
        "Linear attention",
        {
            "dot / 8 * v": run(xf.sum(dot / 8 * v)),
            "dot * v / 8": run(xf.sum(dot * v / 8)),
            "v / 8 * dot": run(xf.sum(v / 8 * dot)),
            "-(v * dot)": run(xf.sum(-(v * dot))),
            "a mean": run(xf.mean(dot * v)),
            "a renamed dimension": run(xf.sum(renamed_dot * v / 8), renamed),
        },
    )
    yield (
        "Causal linear attention",
        {
            "where=": run(xf.sum(dot * v), where=causal),
            "a factor": run(xf.sum(dot * v * causal)),
            "where(m, x, 0)": run(xf.sum(xf.where(causal, dot * v, 0))),
            "where(m, w, 0) * v": run(xf.sum(xf.where(causal, dot, 0) * v)),
            "a mean": run(xf.mean(dot * v), where=causal),
        },
    )
    yield (
        "Attention",
        {
            "log_weights=": run(xf.mean(v, log_weights=dot / 8)),
            "weights=": run(xf.mean(v, weights=np.exp(dot / 8))),
            "a renamed dimension": run(xf.mean(v, log_weights=renamed_dot / 8), renamed),
        },
    )
    yield (
        "Causal attention",
        {
            "where=": run(xf.mean(v, log_weights=dot / 8), where=causal),
            "a weight": run(xf.mean(v, weights=np.exp(dot / 8) * causal)),
            "where(m, w, 0)": run(xf.mean(v, weights=xf.where(causal, np.exp(dot / 8), 0))),
            "where(m, s, -inf)": run(xf.mean(v, log_weights=xf.where(causal, dot / 8, -np.inf))),
        },
    )


def bench_respellings():
    for job, runs in attention_spellings():
        yield alike(job, runs)


def bench_covariance():
    x = random(1000, 800)
    a, b = xr.DataArray(x, dims=("t", "i")), xr.DataArray(x.copy(), dims=("t", "j"))
    ds = xr.Dataset({"a": a, "b": b})
    yield checked(
        "A covariance matrix as mean(a * b), 1000×800, against BLAS",
        lambda: xf.fold(ds, xf.mean(S("a") * S("b")), over="t"),
        lambda: a.values.T @ b.values / 1000,
        0.5,
    )


def bench_regional_means():
    x = xr.DataArray(random(364, 180, 360), dims=("time", "lat", "lon"))
    masks = xr.DataArray((random(20, 180, 360, seed=1) > 0).astype("float32"), dims=("region", "lat", "lon"))
    ds, over = xr.Dataset({"x": x, "masks": masks}), ["lat", "lon"]
    yield checked(
        "Weighted means over 20 overlapping masks, 364×180×360, against xr.dot",
        lambda: xf.fold(ds, xf.mean("x", weights="masks"), over=over).transpose("time", "region"),
        lambda: xr.dot(x, masks, dim=over) / masks.sum(over),
        0.5,
    )


def kernel_sums(n=8000):
    ds = xr.Dataset({"p": (("i", "d"), random(n, 3)), "b": ("i", random(n, seed=1))})
    squared = ((T("p") - S("p")) ** 2).sum("d")
    for aggregate in xf.logsumexp(-squared / 2), xf.sum(np.exp(-squared / 2)), xf.sum(np.exp(-squared / 2) * S("b")):
        yield functools.partial(xf.fold, ds, aggregate, over="i")


def bench_kernel_sum():
    logsumexp, total, _ = kernel_sums()
    job = "A Gaussian kernel sum, 8,000² points, against our logsumexp"
    yield replace(checked(job, total, lambda: np.exp(logsumexp()), 1), speedup=None)
