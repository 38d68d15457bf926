"""Formulas whose cost is in their functions and tables, beside PyTorch on the dense pairs."""

import numpy as np
import xarray as xr

import xeinfold as xf

from .everyday_windows import checked


def bench_periodic_kernel():
    import torch

    rng = np.random.default_rng(0)
    x, b = rng.uniform(0, 50, 4000).astype("float32"), rng.normal(size=4000).astype("float32")
    points, tx, tb = xr.Dataset({"x": ("n", x), "b": ("n", b)}), torch.from_numpy(x), torch.from_numpy(b)
    kernel = np.exp(-2 * np.sin(np.pi * (xf.target("x") - xf.source("x")) / 7) ** 2)
    yield checked(
        "A periodic kernel on 4,000² points, against PyTorch",
        lambda: points.einfold.fold(xf.sum(kernel * xf.source("b")), over="n"),
        lambda: torch.cat([torch.exp(-2 * torch.sin(np.pi * (t[:, None] - tx) / 7) ** 2) @ tb for t in tx.split(32)]),
        1,
        tolerance=1e-2,
    )


def bench_relative_positions():
    import torch

    rng = np.random.default_rng(0)
    arrays = {name: rng.normal(size=(4, 1024, 64)).astype("float32") for name in "qkv"}
    qkv = xr.Dataset({name: (("head", "t", "d"), array) for name, array in arrays.items()})
    table = xr.DataArray(rng.normal(size=(4, 33)).astype("float32"), dims=("head", "rel"))
    bias = xf.take(table, rel=xf.steps("t").clip(-16, 16) + 16)
    tensors, places = [torch.from_numpy(array)[None] for array in arrays.values()], torch.arange(1024)

    def peer():
        stored = torch.from_numpy(table.values)[None, :, (places[:, None] - places).clip(-16, 16) + 16]
        return torch.nn.functional.scaled_dot_product_attention(*tensors, attn_mask=stored)[0]

    job = "Attention with a table of relative positions, 4 × 1,024 × 64, against PyTorch"
    yield checked(job, lambda: qkv.einfold.attention(over="t", features="d", bias=bias), peer, 1)
