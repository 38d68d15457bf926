"""Awkward shapes: few targets, many features and short rows."""

import xarray as xr

import xeinfold as xf

from .harness import random, speedup

S, T = xf.source, xf.target


def beside_torch(job, q, k, v, target=1, scalar=False):
    """The arrays are by batch, head, token and feature. Queries may have several heads for each head of the keys."""
    import torch

    torch.set_num_threads(1)
    tensors = [torch.from_numpy(x) for x in (q, k, v)]
    (batch, heads), grouped = k.shape[:2], q.shape[1] > k.shape[1]
    cache = xr.Dataset({"k": (("b", "h", "t", "d"), k), "v": (("b", "h", "t", "d"), v)})
    queries = xr.Dataset({"q": (("b", "h", "g", "t", "d"), q.reshape(batch, heads, -1, *q.shape[2:]))})
    queries = queries if grouped else queries.squeeze("g")
    queries = queries.squeeze("t") if scalar else queries
    return speedup(
        job,
        lambda: cache.einfold.attention(over="t", features="d", onto=queries),
        lambda: torch.nn.functional.scaled_dot_product_attention(*tensors, enable_gqa=grouped),
        target,
    )


def bench_decoding():
    k, v = random(1, 8, 32768, 128, seed=1), random(1, 8, 32768, 128, seed=2)
    yield beside_torch("One query, 8 heads × 32,768 × 128", random(1, 8, 1, 128), k, v)
    yield beside_torch("The same with no target axis", random(1, 8, 1, 128), k, v, scalar=True)
    for count in 2, 4, 8:
        yield beside_torch(f"{count} queries", random(1, 8, count, 128), k, v)
    yield beside_torch("One query, with 4 heads for each of the keys'", random(1, 32, 1, 128), k, v)
    k, v = (x[:, :4].astype(float) for x in (k, v))
    yield beside_torch("One query, 4 heads, float64", random(1, 4, 1, 128, dtype=float), k, v)


def bench_short_sequences():
    yield beside_torch("256 × 8 sequences of 16 × 32", *(random(256, 8, 16, 32, seed=n) for n in range(3)))
    yield beside_torch("64 × 8 sequences of 32 × 64", *(random(64, 8, 32, 64, seed=n) for n in range(3)))


def bench_many_features():
    import torch

    yield beside_torch("1,024 tokens with 2,048 features", *(random(1, 1, 1024, 2048, seed=n) for n in range(3)))
    points = xr.Dataset({"f": (("p", "d"), random(5000, 128))}, {"p": range(5000)})
    tensor = torch.from_numpy(points.f.values)
    yield speedup(
        "The 10 best of 5,000 points by a dot product in 128-D",
        lambda: points.einfold.fold(xf.max_by("p", (S("f") * T("f")).sum("d"), k=10), over="p"),
        lambda: (tensor @ tensor.T).topk(10),
        1,
    )


def bench_short_rows():
    cube = xr.DataArray(random(3650, 45, 90), dims=("time", "lat", "lon"))
    for job, x, over in (
        ("The mean over 90 longitudes of 3650×45×90", cube, ["lon"]),
        ("The mean of each 12 of 10⁷", xr.DataArray(random(10**7 // 12, 12), dims=("t", "c")), ["c"]),
        ("The mean of all of 3·10⁶×3", xr.DataArray(random(3 * 10**6, 3), dims=("t", "c")), ["t", "c"]),
    ):
        yield speedup(
            job, lambda x=x, over=over: x.einfold.fold(xf.mean(), over=over), lambda x=x, over=over: x.mean(over), 1
        )
