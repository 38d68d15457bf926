"""Gradients of drawn folds, against PyTorch's autograd on the dense formula."""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from drawn import APART, DIFFERENTIABLE, LOOKED_UP, PAIRS, datasets
from hypothesis import given, settings
from hypothesis import strategies as st
from support import S, T, assert_same_bits, by_reference, chunkings, random

import xeinfold as xf
from xeinfold.catalog.aggregates import AGGREGATES

torch = pytest.importorskip("torch")
from xeinfold.torch import apply  # noqa: E402

WRT = ["x", "y", "f", "pairs", "table", "width", "place"]


def sides(tensors):
    """The source's and the target's variables, along (target, source, row) and then features."""
    along_t = {name: tensors[name].reshape(len(tensors["t"]), -1) for name in ("x", "y", "m", "t", "place")}
    along_t |= {"f": tensors["f"][:, None], "at": torch.arange(len(tensors["t"]))[:, None]}
    shared = {"width": tensors["width"], "table": tensors["table"], "pairs": tensors["pairs"][..., None]}
    source = SimpleNamespace(**{name: x[None] for name, x in along_t.items()}, **shared)
    return source, SimpleNamespace(**{name: x[:, None] for name, x in along_t.items()})


def gaussian(d, sigma, truncate=np.inf):
    return torch.exp(-0.5 * (d / sigma) ** 2) * (abs(d) <= truncate * sigma)


def looked_up(s, t):
    return s.table[(t.at - s.at).clip(-3, 3) + 3]


# Each is an operand, and its formula in PyTorch.
VALUES = [
    (S("x"), lambda s, t: s.x),
    (S("x") * S("y") + T("y"), lambda s, t: s.x * s.y + t.y),
    (np.tanh(T("y") - S("x")) * S("width"), lambda s, t: torch.tanh(t.y - s.x) * s.width),
    (S("x") * PAIRS, lambda s, t: s.x * s.pairs),
]
WEIGHTS = [
    (abs(S("y")), lambda s, t: abs(s.y)),
    (xf.gaussian("t", T("width") * 3), lambda s, t: gaussian(t.t - s.t, s.width * 3, truncate=4)),
    (xf.gaussian("place", T("width"), truncate=None), lambda s, t: gaussian(t.place - s.place, s.width)),
    (
        xf.exponential(APART, abs(T("y")) + 1, truncate=None),
        lambda s, t: torch.exp(-(t.f - s.f).norm(dim=-1) / (abs(t.y) + 1)),
    ),
    (np.square(LOOKED_UP) + 0.1, lambda s, t: looked_up(s, t) ** 2 + 0.1),
]
SCORES = [
    ((T("f") * S("f")).sum("d", skipna=False) / 2, lambda s, t: (t.f * s.f).sum(-1) / 2),
    (S("y") * S("width") + LOOKED_UP + PAIRS, lambda s, t: s.y * s.width + looked_up(s, t) + s.pairs),
]
MASKS = [
    (None, lambda s, t: torch.tensor(True)),
    (xf.causal("t"), lambda s, t: t.t >= s.t),
    (xf.window("t", before=9, after=2) & S("m"), lambda s, t: (t.t - 9 <= s.t) & (s.t <= t.t + 2) & s.m),
    (xf.steps("t") != 0, lambda s, t: t.at != s.at),
]
SECOND = (S("place") + S("y"), lambda s, t: s.place + s.y)
KEY = (abs(T("place") / 2 - S("place")), lambda s, t: abs(t.place / 2 - s.place))


def mean(a, w):
    return (a * w).sum() / w.sum()


def cov(a, b, w):
    return mean((a - mean(a, w)) * (b - mean(b, w)), w)


# Of the pairs that take part in one output: the first operand, the second, and the weights.
ORACLES = {
    "sum": lambda a, b, w: (a * w).sum(),
    "mean": lambda a, b, w: mean(a, w),
    "var": lambda a, b, w: cov(a, a, w),
    "std": lambda a, b, w: cov(a, a, w).sqrt(),
    "cov": cov,
    "corr": lambda a, b, w: cov(a, b, w) / (cov(a, a, w) * cov(b, b, w)).sqrt(),
    "slope": lambda a, b, w: cov(a, b, w) / cov(b, b, w),
    "intercept": lambda a, b, w: mean(a, w) - mean(b, w) * cov(a, b, w) / cov(b, b, w),
    "logsumexp": lambda a, b, w: a.logsumexp(0),
    "min": lambda a, b, w: a.min(),
    "max": lambda a, b, w: a.max(),
    "min_by": lambda a, b, w: a[b.argmin()],
    "max_by": lambda a, b, w: a[b.argmax()],
}


class Drawn(NamedTuple):
    name: str
    operands: list  # the value, and perhaps a second or a key
    weighing: dict
    mask: tuple
    by: str | None
    min_count: int

    def arguments(self):
        weighing = {role: operand for role, (operand, _) in self.weighing.items()}
        aggregate = getattr(xf, self.name)(*(operand for operand, _ in self.operands), **weighing)
        return {"aggregate": aggregate, "over": "t", "where": self.mask[0], "by": self.by, "min_count": self.min_count}

    def at_each_pair(self, tensors):
        s, t = sides(tensors)
        a, b = (self.operands[at][1](s, t) for at in (0, -1))
        w = torch.ones((), dtype=a.dtype)
        for role, (_, formula) in self.weighing.items():
            w = formula(s, t) if role == "weights" else formula(s, t).exp()
        return torch.broadcast_tensors(a, b, w, self.mask[1](s, t))

    def dense(self, tensors):
        """Along (target, group, row). Gaps are filled and then left out, since autograd takes 0 × NaN for NaN."""
        a, b, w, admitted = self.at_each_pair(tensors)
        part = admitted & ~(a + b + w).isnan() & (w != 0)
        a, b, w, _ = self.at_each_pair({name: x.nan_to_num(1) for name, x in tensors.items()})
        groups = [tensors[self.by] == label for label in tensors[self.by].unique()] if self.by else [True]
        shape, outputs = (len(a), len(groups), a.shape[2]), []
        for target, group, row in np.ndindex(shape):
            taken = target, part[target, :, row] & groups[group], row
            has_enough = taken[1].sum() >= self.min_count
            outputs.append(ORACLES[self.name](a[taken], b[taken], w[taken]) if has_enough else a.new_tensor(np.nan))
        return torch.stack(outputs).reshape(shape)


@st.composite
def folds(draw):
    name = draw(st.sampled_from(["mean", "mean", "mean", *DIFFERENTIABLE]))
    roles, operands = AGGREGATES[name].operand_names, [draw(st.sampled_from(VALUES))]
    operands += [KEY] if "key" in roles else [SECOND] if {"x", "y"} & set(roles) else []
    weighing = [{"weights": w} for w in WEIGHTS] * ("weights" in roles)
    weighing += [{"log_weights": s} for s in SCORES] * ("log_weights" in roles)
    mask, by = draw(st.sampled_from(MASKS)), draw(st.sampled_from([None, "kind"]))
    least = 1 if name in ("sum", "mean", "logsumexp") or "weights" not in roles else 4  # Moments of few are singular.
    return Drawn(name, operands, draw(st.sampled_from([*weighing, {}])), mask, by, least)


def tensors_of(ds, wrt):
    return {name: torch.tensor(x.values, requires_grad=name in wrt) for name, x in ds.variables.items()}


def gradients_of(result, tensors, wrt, cotangent):
    inputs = [tensors[name] for name in wrt]
    if not result.requires_grad:  # No pair reads them.
        return [torch.zeros_like(x) for x in inputs]
    gradients = torch.autograd.grad(result, inputs, cotangent.to(result.dtype), materialize_grads=True)
    return [gradient.detach() for gradient in gradients]  # In PyTorch 2.4, the zeros for an unused input need it.


def assert_agrees(fold, ds, dtype, wrt=WRT, chunks=None):
    narrow = ds.assign({name: ds[name].astype(dtype) for name in WRT})
    exact = tensors_of(narrow.assign({name: narrow[name].astype("float64") for name in WRT}), wrt)
    labelled, tensors = by_reference(lambda: xf.fold(narrow, **fold.arguments())), tensors_of(narrow, wrt)
    order = [dim for dim in ("t", "kind", "row") if dim in labelled.dims]
    expected = fold.dense(exact)
    expected = (expected if "t" in order else expected[0]).reshape(labelled.transpose(*order).shape)
    expected = expected.permute([order.index(dim) for dim in labelled.dims])
    result = apply(xf.fold, {name: (ds[name].dims, x) for name, x in tensors.items()}, **fold.arguments())

    cotangent = torch.tensor(random(*result.shape, dtype=dtype, seed=7)) + 0 * result.detach()  # NaN where missing
    gradients = gradients_of(result, tensors, wrt, cotangent)
    wanted = gradients_of(expected, exact, wrt, cotangent.nan_to_num())
    scale = max(1, float(expected.detach().nan_to_num().abs().max()), *(float(x.abs().max()) for x in wanted))
    tolerance = {"float32": 2e-5, "float64": 1e-11}[dtype] * scale
    np.testing.assert_allclose(result.detach(), expected.detach(), rtol=0, atol=tolerance)
    for name, gradient, own in zip(wrt, gradients, wanted, strict=True):
        np.testing.assert_allclose(gradient, own, rtol=0, atol=tolerance, equal_nan=False, err_msg=name)
    if chunks is not None:
        lazy = xf.vjp(xf.fold, narrow.chunk(chunks), wrt=wrt, **fold.arguments())[1](cotangent.numpy())
        for name, gradient in zip(wrt, gradients, strict=True):
            assert_same_bits(lazy[name].compute(), narrow[name].copy(data=gradient.numpy()))


@given(folds(), datasets(most=16), st.sampled_from(["float64", "float32"]))
def test_the_reference_engine_agrees(fold, ds, dtype):
    by_reference(assert_agrees, fold, ds, dtype)


@settings(max_examples=settings.default.max_examples // 13)
@given(folds(), datasets(most=70), st.sampled_from(["float32", "float64"]), st.sampled_from(WRT[1:]), st.data())
def test_kernels_agree_with_the_same_bits_from_every_chunking(fold, ds, dtype, name, data):
    chunks = data.draw(chunkings({dim: ds.sizes[dim] for dim in ("t", "row")}))
    assert_agrees(fold, ds, dtype, ["x", name], chunks)
