"""Forward and backward passes together, in float32."""

import functools

import numpy as np
import xarray as xr

import xeinfold as xf

from .attention import FEATURES, tokens
from .harness import Row, best_times, peak_bytes, random, seconds, speedup
from .smoothers import field, globe

S, T = xf.source, xf.target
CAUSAL = {"over": "t", "features": "d", "where": xf.causal("t")}


def there_and_back(verb, obj, *args, wrt, **kwargs):
    """A function that gives the gradients for a random cotangent."""
    result = verb(obj, *args, **kwargs)
    cotangent = result.copy(data=random(*result.shape, dtype=result.dtype, seed=9))

    def run():
        return xf.vjp(verb, obj, *args, wrt=wrt, **kwargs)[1](cotangent)

    return run, cotangent


def assert_near(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=2e-3 * float(np.abs(ours).max()))


def bench_attention():
    import torch

    torch.set_num_threads(1)
    ds = tokens(4096, "float32")
    ours, cotangent = there_and_back(xf.attention, ds, wrt=["q", "k", "v"], **CAUSAL)
    tensors = [torch.from_numpy(ds[name].values)[None, None].requires_grad_() for name in "qkv"]

    def theirs():
        out = torch.nn.functional.scaled_dot_product_attention(*tensors, is_causal=True)
        return torch.autograd.grad(out, tensors, torch.from_numpy(cotangent.values)[None, None])

    for own, other in zip(ours().values(), theirs(), strict=True):
        assert_near(own, other[0, 0])
    yield speedup(f"Causal attention, 4,096 tokens × {FEATURES}, against PyTorch", ours, theirs, 1, repeats=15)


def bench_memory():
    ds = tokens(32768, "float32")
    ours, _ = there_and_back(xf.attention, ds, wrt=["q", "k", "v"], **CAUSAL)
    more = peak_bytes(ours) / ds.q.nbytes - 4
    job = "Memory at 32,768 tokens, beyond the inputs, the result and the gradients"
    yield Row(job, f"{more:.1f} arrays of {ds.q.nbytes / 1e6:.1f} MB", "≤ 5 arrays", more <= 5)


def bench_regression():
    import torch
    from pykeops.torch import LazyTensor

    torch.set_num_threads(1)
    points, y, width = random(20000, 3), random(20000, seed=1), np.float32(0.5)
    as_features = xr.Dataset({"v": ("p", y), "x": (("p", "d"), points), "sigma": width})
    by_name = as_features.assign({name: ("p", points[:, n].copy()) for n, name in enumerate("xyz")})

    def fit(ds, distance, positions):
        mean = xf.mean("v", weights=xf.gaussian(distance, T("sigma"), truncate=None))
        return there_and_back(xf.fold, ds, mean, over="p", wrt=["v", *positions, "sigma"])

    ours, cotangent = fit(as_features, xf.distance("x", features="d"), "x")
    v, x, sigma = tensors = [torch.tensor(each, requires_grad=True) for each in (y, points, [width])]

    def with_keops():
        squares = ((LazyTensor(x[:, None]) - LazyTensor(x[None])) ** 2).sum(-1)
        values = LazyTensor(torch.stack([v, torch.ones_like(v)], 1)[None])
        sums = ((squares * LazyTensor(-0.5 / sigma**2)).exp() * values).sum(1, backend="CPU")
        return torch.autograd.grad(sums[:, 0] / sums[:, 1], tensors, torch.from_numpy(cotangent.values))

    for own, other in zip(ours().values(), with_keops(), strict=True):
        assert_near(own, other.squeeze())
    named = fit(by_name, xf.distance("x", "y", "z"), "xyz")[0]
    *own, peer = best_times(ours, named, with_keops, repeats=1)
    jobs = "Gaussian regression, 20,000² points in 3-D, by values, positions and width, against KeOps"
    for job, taken in zip((jobs, "The same, with a variable for each coordinate"), own, strict=True):
        yield Row(job, f"{peer / taken:.2f}× ({seconds(taken)} against {seconds(peer)})", "≥ 8×", peer / taken >= 8)


def beside_forward(job, most, verb, obj, *args, wrt, **kwargs):
    both, forward = best_times(
        there_and_back(verb, obj, *args, wrt=wrt, **kwargs)[0], functools.partial(verb, obj, *args, **kwargs)
    )
    measured = f"{both / forward:.1f}× the forward pass ({seconds(both)} against {seconds(forward)})"
    return Row(job, measured, *((f"≤ {most}×", both / forward <= most) if most else ()))


def bench_sphere():
    one = field(("lat", "lon"), 721, 1440, lat=np.linspace(-90, 90, 721), lon=np.arange(1440) / 4)
    for job, x, width in ("128×180×360, σ = 150 km", globe(128, 180), 150), ("one 721×1440 map, σ = 50 km", one, 50):
        kernel = xf.gaussian(xf.great_circle(), width)
        yield beside_forward(
            f"The adjoint of a smoother on the sphere: {job}", 3, xf.smooth, x.rename("x"), kernel, wrt="x"
        )


def bench_kin():
    days = np.arange(3650)
    ds = xr.Dataset(
        {"x": (("t", "place"), random(3650, 1000)), "w": ("t", 1 + random(3650) ** 2), "sigma": 5.0},
        {"t": days, "month": ("t", days // 30 % 12)},
    )
    week, decay = xf.window("t", 45), xf.exponential("t", 30, truncate=None)
    for job, aggregate, wrt, others in (
        ("A weighted mean over time, by values and weights", xf.mean("x", weights="w"), ["x", "w"], {}),
        ("Monthly means", xf.mean("x"), "x", {"by": "month"}),
        ("A standard deviation over time", xf.std("x"), "x", {}),
        ("A moving mean of 91 days", xf.mean("x"), "x", {"where": week}),
        ("A moving maximum of 91 days", xf.max("x"), "x", {"where": week}),
        ("A moving variance of 91 days", xf.var("x"), "x", {"where": week}),
        ("An exponential mean", xf.mean("x", weights=decay), "x", {"where": xf.causal("t")}),
        ("A Gaussian filter, by its width", xf.mean("x", weights=xf.gaussian("t", T("sigma"))), "sigma", {}),
    ):
        yield beside_forward(f"{job}, 3,650 × 1,000", None, xf.fold, ds, aggregate, over="t", wrt=wrt, **others)

    maps = globe(32, 180).to_dataset(name="x").assign(sigma=150.0)
    on_sphere = xf.mean("x", weights=xf.gaussian(xf.great_circle(), T("sigma")))
    job = "A smoother on the sphere, by its width, 32×180×360"
    yield beside_forward(job, None, xf.fold, maps, on_sphere, over=["lat", "lon"], wrt="sigma")

    points = xr.Dataset({"x": (("p", "d"), random(50000, 3)), "v": ("p", random(50000))})
    apart = xf.distance("x", features="d")
    nearest = xf.min_by(apart, key=apart, k=8)
    yield beside_forward(
        "The distances to 8 neighbours of 50,000 points", None, xf.fold, points, nearest, over="p", wrt="x"
    )

    matrices = xr.Dataset({"a": (("i", "j"), random(1024, 1024)), "b": (("j", "k"), random(1024, 1024))})
    product = xf.sum(S("a") * S("b"))
    yield beside_forward("A matrix product, 1,024³", None, xf.fold, matrices, product, over="j", wrt=["a", "b"])

    heads = xr.Dataset({name: (("h", "t", "d"), random(4, 1024, 64, seed=ord(name))) for name in "qkv"})
    heads = heads.assign(table=(("h", "lag"), random(4, 33)), stored=(("u", "t"), random(1024, 1024)))
    for job, bias, wrt in (
        ("Causal attention, 4 × 1,024 × 64", None, []),
        ("The same, with a table of relative positions", xf.take("table", lag=xf.steps("t").clip(0, 32)), ["table"]),
        ("The same, with a stored bias", xf.pairwise("stored", t="u"), ["stored"]),
    ):
        yield beside_forward(job, None, xf.attention, heads, bias=bias, wrt=[*"qkv", *wrt], **CAUSAL)
