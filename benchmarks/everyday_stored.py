"""Attention with stored masks and biases, beside PyTorch, and masks of equal labels in each of their spellings."""

from dataclasses import replace

import numpy as np
import xarray as xr

import xeinfold as xf

from .attention import tokens
from .everyday_windows import checked
from .harness import random


def with_stored(job, ds, stored):
    import torch

    torch.set_num_threads(1)
    tensors = [torch.from_numpy(ds[name].values)[None, None] for name in "qkv"]
    pairs, attn_mask = xf.pairwise(xr.DataArray(stored, dims=("tq", "t")), t="tq"), torch.from_numpy(stored)
    given = {"where" if stored.dtype == bool else "bias": pairs}
    return checked(
        f"Attention with {job}, {len(stored):,} tokens, against PyTorch",
        lambda: ds.einfold.attention(over="t", features="d", **given),
        lambda: torch.nn.functional.scaled_dot_product_attention(*tensors, attn_mask=attn_mask)[0, 0].numpy(),
        0.8,
    )


def bench_stored_pairs():
    for count in 512, 4096:
        ds, bias = tokens(count, "float32"), random(count, count)
        yield with_stored("a stored bias", ds, bias)
        yield with_stored("a stored mask", ds, bias > 0)
        yield with_stored("a stored bias in Fortran order", ds, bias.T)


def bench_document_masks():
    ds = tokens(8192, "float32").assign(doc=("t", np.arange(8192) // 300))

    def attend(ds):
        return lambda: ds.einfold.attention(over="t", features="d", where=xf.source("doc") == xf.target("doc"))

    job = "A document mask from a data variable, against a coordinate"
    yield replace(checked(job, attend(ds), attend(ds.set_coords("doc")), 0.75), speedup=None)
