"""Causal attention with 64 features."""

import os
import subprocess
import sys
import tempfile
import time

import xarray as xr

import xeinfold as xf

from .harness import WIDE, Row, best_times, peak_bytes, random, seconds

TOKENS, FEATURES = 8192, 64
FIRST_CALL = """
import os, time, numpy as np, xarray as xr, xeinfold as xf
def call(tokens, scale):
    ds = xr.Dataset({name: (("t", "d"), np.ones((tokens, 64), "float32")) for name in "qkv"})
    start = time.perf_counter()
    ds.einfold.attention(over="t", features="d", where=xf.causal("t"), scale=scale)
    return time.perf_counter() - start, len(os.listdir(os.environ["XEINFOLD_CACHE_DIR"]))
(first, kernels), (_, after) = call(256, None), call(9000, 0.3)
print(first, after - kernels)
"""


def tokens(count, dtype):
    return xr.Dataset({name: (("t", "d"), random(count, FEATURES, dtype=dtype, seed=ord(name))) for name in "qkv"})


def attend(ds, where=None):
    return ds.einfold.attention(over="t", features="d", where=xf.causal("t") if where is None else where)


def one_thread(dtype):
    import torch

    torch.set_num_threads(1)
    ds, square = tokens(TOKENS, dtype), random(1536, 1536, dtype=dtype)
    tensors = [torch.from_numpy(ds[name].values)[None, None] for name in "qkv"]
    ours, theirs, blas = best_times(
        lambda: attend(ds),
        lambda: torch.nn.functional.scaled_dot_product_attention(*tensors, is_causal=True),
        lambda: square @ square,
        repeats=9,
    )
    target, share = 2 if WIDE else 1.1, (TOKENS**2 * FEATURES / ours) / (1536**3 / blas)
    measured = f"{theirs / ours:.2f}× ({seconds(ours)} against {seconds(theirs)})"
    yield Row(f"8,192 tokens, {dtype}, against PyTorch", measured, f"≥ {target}×", theirs / ours >= target)
    yield Row("The same, as a share of BLAS's matrix-multiply rate", f"{share:.0%}", "≥ 85%", share >= 0.85)


def bench_one_thread():
    for dtype in "float32", "float64":
        yield from one_thread(dtype)


def parallel(dtype):
    ds = tokens(TOKENS, dtype)
    lazy = ds.chunk(t=2048)

    def in_memory(threads):
        with xf.set_options(threads=threads):
            attend(ds)

    one, two, dask_one, dask_two = best_times(
        lambda: in_memory(1),
        lambda: in_memory(2),
        lambda: attend(lazy).compute(scheduler="synchronous"),
        lambda: attend(lazy).compute(num_workers=2),
        repeats=15,
        clock=time.perf_counter,
    )
    yield Row(f"Two threads against one, {dtype}, by the clock", f"{one / two:.2f}×", "≥ 1.8×", one / two >= 1.8)
    for name, ratio in ("one thread", dask_one / one), ("two threads", dask_two / two):
        yield Row(
            f"Time on dask, chunks of 2,048, over that in memory; {name}", f"{ratio:.2f}×", "≤ 1.25×", ratio <= 1.25
        )


def bench_parallel():
    for dtype in "float32", "float64":
        yield from parallel(dtype)


def long_input(dtype):
    ds = tokens(32768, dtype)
    with xf.set_options(threads=2):
        extra = (peak_bytes(lambda: attend(ds)) - ds.v.nbytes) / 1e6
    return Row(f"Memory beyond inputs and output, 32,768 tokens, {dtype}", f"{extra:.1f} MB", "≤ 8 MB", extra <= 8)


def bench_long_input():
    for name, mask, limit in ("causal", xf.causal("t"), 0.53), ("a window of 256", xf.window("t", 256), 0.04):
        plan = tokens(32768, "float32").einfold.explain.attention(over="t", features="d", where=mask)
        share = plan.tiles_visited / plan.tiles_total
        yield Row(f"Tiles visited, 32,768 tokens, {name}", f"{share:.1%}", f"≤ {limit:.0%}", share <= limit)
    yield from map(long_input, ("float32", "float64"))


def bench_first_call():
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"XEINFOLD_CACHE_DIR": cache}
        cold, cached = (subprocess.check_output([sys.executable, "-c", FIRST_CALL], env=env).split() for _ in range(2))
    yield Row("First call, cold", seconds(float(cold[0])), "≤ 8 s", float(cold[0]) <= 8)
    yield Row("First call in a new process, cached", seconds(float(cached[0])), "≤ 1 s", float(cached[0]) <= 1)
    yield Row("Compiles for another size and scale", cold[1].decode(), "0", int(cold[1]) == 0)
