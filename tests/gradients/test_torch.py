"""`xeinfold.torch.apply`: what it takes and gives, and how it behaves in a graph."""

import gc
import weakref
from unittest import mock

import numpy as np
import pytest
import xarray as xr
from support import S, T, random

import xeinfold as xf
from xeinfold import calls
from xeinfold.gradients import pullback

torch = pytest.importorskip("torch")
from torch.utils.checkpoint import checkpoint  # noqa: E402

from xeinfold.torch import apply  # noqa: E402

close = torch.testing.assert_close

pytestmark = pytest.mark.usefixtures("reference_engine")


def leaf(*shape, seed=0):
    return torch.tensor(random(*shape, seed=seed), requires_grad=True)


def softmax_mean(x, s):
    return apply(xf.fold, {"x": ("t", x), "s": ("t", s)}, xf.mean("x", log_weights="s"), over="t")


def assert_same_gradients(result, expected, inputs):
    close(result, expected)
    cotangent = torch.tensor(random(*result.shape, seed=9), dtype=result.dtype)
    close(*(torch.autograd.grad(y, inputs, cotangent, retain_graph=True) for y in (result, expected)))


def test_it_takes_what_a_dataset_takes():
    x, width, place, w = (
        leaf(6, 2),
        torch.tensor(1.5, requires_grad=True, dtype=torch.float64),
        leaf(6, seed=1),
        np.arange(1.0, 7),
    )
    data = {"x": (("t", "c"), x, {"units": "K"}), "width": width, "w": ("t", w), "c": torch.tensor([3, 4])}
    data["ok"] = xr.DataArray(np.arange(6) != 2, dims="t").chunk(4)
    kernel = xf.gaussian("place", T("width"), truncate=None)
    result = apply(xf.smooth, data, kernel, coords={"place": ("t", place)}, weights="w", where="ok")
    weights = torch.exp(-0.5 * ((place[:, None] - place) / width) ** 2) * torch.tensor(w * data["ok"].values)
    assert_same_gradients(result, weights @ x / weights.sum(1, keepdim=True), [x, width, place])


@pytest.mark.parametrize("form", ["labels", "pair", "dataset", "list"])
def test_onto_takes_the_same(form):
    x, t, new = leaf(6), leaf(6, seed=1), leaf(4, seed=2)
    onto = {"labels": {"t": new}, "pair": {"t": ("t", new)}, "list": {"t": new.tolist()}}
    onto["dataset"] = xr.Dataset(coords={"t": new.tolist()})
    result = apply(xf.smooth, {"x": ("t", x)}, xf.gaussian("t", 1, truncate=None), coords={"t": t}, onto=onto[form])
    expected = torch.softmax(-0.5 * (new[:, None] - t) ** 2, 1) @ x
    assert_same_gradients(result, expected, [x, t, new] if form in ("labels", "pair") else [x, t])


def test_points_on_the_sphere_may_be_given_in_onto():
    ds = xr.Dataset({"x": ("p", random(5))}, {"lat": ("p", random(5, seed=1)), "lon": ("p", random(5, seed=2))})
    lat, lon, kernel = leaf(3, seed=3), leaf(3, seed=4), xf.gaussian(xf.great_circle(), 200)

    def smoothed(lat, lon):
        return apply(xf.smooth, ds, kernel, onto={"lat": ("p", lat), "lon": ("p", lon)})

    assert torch.autograd.gradcheck(smoothed, [lat, lon])


def test_one_tensor_under_several_names_gets_the_sum():
    x = leaf(5, 3)
    data = dict.fromkeys("kv", (("t", "d"), x))
    result = apply(xf.attention, data, over="t", features="d", onto={"q": (("t", "d"), x)}, scale=1)
    assert_same_gradients(result, torch.softmax(x @ x.T, 1) @ x, [x])


@pytest.mark.parametrize("needs_grad", [False, True])
def test_views_are_read_in_place(needs_grad):
    base, seen, specs = leaf(8, 6).requires_grad_(needs_grad), [], calls.Call.specs
    views = {"x": base.T[1::2, ::2], "y": base[0, :1].expand(3, 4)}
    with mock.patch.object(calls.Call, "specs", lambda call: seen.append(call.request) or specs(call)):
        data, onto = {"x": (("c", "t"), views["x"])}, {"y": (("c", "t"), views["y"])}
        result = apply(xf.fold, data, xf.sum(S("x") * T("y")), over="t", onto=onto)
    assert np.shares_memory(seen[0].obj.x.values, base.detach().numpy())
    assert np.shares_memory(seen[0].onto.y.values, base.detach().numpy())
    close(result, views["x"].sum(1, keepdim=True) * views["y"])
    assert (result.grad_fn is not None) == needs_grad


def test_only_tensors_that_require_grad_are_differentiated():
    with mock.patch.object(pullback, "vjp", wraps=pullback.vjp) as vjp:
        softmax_mean(leaf(4), leaf(4).detach()).backward()
    assert [list(call.args[1]) for call in vjp.call_args_list] == [["x"]]


def test_without_gradients_any_aggregate_serves():
    x = leaf(5)
    close(apply(xf.fold, {"x": ("t", x.detach())}, xf.median("x"), over="t"), x.median())
    with torch.no_grad():
        close(apply(xf.fold, {"x": ("t", x)}, xf.count("x"), over="t"), torch.tensor(5))
    with pytest.raises(ValueError, match="count has no gradient"):
        apply(xf.fold, {"x": ("t", x)}, xf.count("x"), over="t")


@pytest.mark.parametrize("needs_grad", [False, True])
def test_several_results_are_a_dict(needs_grad):
    x, y = leaf(4).requires_grad_(needs_grad), leaf(4, seed=1)
    data = {"x": ("t", x), "y": ("t", y.detach()), "passing": torch.tensor(2.0)}
    close(apply(xf.fold, data, xf.sum(), over="t"), {"x": x.sum(), "y": y.sum()})
    close(apply(xf.fold, data, {"total": xf.sum("x")}, over="t"), {"total": x.sum()})
    close(apply(xf.fold, data, xf.sum(), over="t", where=S("y") < 9), x.sum())


def test_results_may_be_unused_or_integers():
    x = leaf(4)
    aggregates = {"sum": xf.sum("x"), "max": xf.max("x"), "at": xf.max_by("t", "x", k=None)}
    results = apply(xf.fold, {"x": ("t", x)}, aggregates, over="t", fill_value=-1)
    assert results["at"] == x.argmax() and not results["at"].requires_grad
    assert_same_gradients(results["max"], x.max(), [x])
    assert_same_gradients(results["max"] * results["sum"], x.max() * x.sum(), [x])


def test_equal_results_and_gradients_have_their_own_memory():
    x, y, cotangent = leaf(4, 2), leaf(4, 2, seed=1), torch.ones(2, dtype=torch.float64)
    data, total = {"x": (("t", "c"), x), "y": (("t", "c"), y)}, xf.sum(S("x") + S("y"))
    for _ in range(2):
        results = apply(xf.fold, data, {"a": total, "b": total}, over="t", skipna=False)
        results["a"].mul_(3).backward(cotangent)
    close(results["b"], (x + y).sum(0))
    close([x.grad, y.grad], [torch.full_like(x, 6)] * 2)


@pytest.mark.parametrize("changed", [0, 1])
def test_an_input_changed_in_place_is_an_error(changed):
    inputs = [leaf(4) * 1, leaf(4).detach()]
    result = softmax_mean(*inputs)
    inputs[changed].add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.backward()


def test_backward_runs_again_only_if_the_graph_is_retained():
    x, s = leaf(4), leaf(4, seed=1)
    with mock.patch.object(pullback, "vjp", wraps=pullback.vjp) as vjp:
        result = softmax_mean(x, s)
        result.backward(retain_graph=True)
        result.backward()
    assert vjp.call_count == 1
    close(x.grad, 2 * torch.softmax(s, 0))
    with pytest.raises(RuntimeError, match="a second time"):
        result.backward()


@pytest.mark.parametrize("engine", ["reference", "tiled"])
@pytest.mark.parametrize("ending", ["backward", "dropped"])
def test_inputs_are_freed_without_the_garbage_collector(ending, engine):
    values = random(6, 4, dtype="float32")
    is_alive, data = weakref.ref(values), {"x": (("t", "d"), torch.from_numpy(values)), "w": ("t", leaf(6))}
    gc.disable()
    try:
        with xf.set_options(engine=engine):
            result = apply(xf.fold, data, xf.sum(S("x") * S("w")), over="t")
            del values, data
            assert is_alive() is not None
            if ending == "backward":
                result.sum().backward()
            else:
                del result
        assert is_alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing(use_reentrant):
    x, s = leaf(4), leaf(4, seed=1)
    checkpoint(lambda x, s: softmax_mean(x * 2, s), x, s, use_reentrant=use_reentrant).backward()
    close((x.grad, s.grad), torch.autograd.grad(torch.softmax(s, 0) @ x * 2, [x, s]))


@pytest.mark.parametrize("loss", [lambda y: y, lambda y: y**2], ids=["constant cotangent", "varying cotangent"])
def test_a_second_derivative_is_an_error(loss):
    x, s = leaf(4), leaf(4, seed=1)
    (gradient,) = torch.autograd.grad(loss(softmax_mean(x, s)) + (s**3).sum(), s, create_graph=True)
    close(gradient, torch.autograd.grad(loss(torch.softmax(s, 0) @ x) + (s**3).sum(), s)[0])
    for by in (x, s):
        with pytest.raises(NotImplementedError, match="no second derivative"):
            torch.autograd.grad(gradient.sum(), by, retain_graph=True, allow_unused=True)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_tangent_is_an_error():
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="'x' has a tangent"):
        softmax_mean(torch.autograd.forward_ad.make_dual(torch.ones(3), torch.ones(3)), torch.ones(3))


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (torch.ones(3, device="meta"), "'x' is on the device meta"),
        (torch.ones(3, dtype=torch.bfloat16), "'x' holds torch.bfloat16"),
        (torch.ones(3).to_sparse(), "'x' has the layout torch.sparse_coo"),
        (torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], layout=torch.jagged), "'x' is a nested"),
    ],
    ids=["device", "bfloat16", "sparse", "nested"],
)
def test_unreadable_tensors_are_named(tensor, message):
    with pytest.raises((TypeError, ValueError), match=message):
        softmax_mean(tensor, torch.ones(3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data, x: apply(xf.attention, data, x, over="t", features="d"), "an argument is a tensor"),
        (lambda data, x: apply(xf.smooth, data, xf.window("t", 1), weights=x), "weights is a tensor"),
        (lambda data, x: apply(xf.smooth, x, xf.window("t", 1)), "data must be a dict"),
        (lambda data, x: apply(xf.partial, data, xf.sum(), over="t"), "must be xf.fold, xf.attention or xf.smooth"),
        (lambda data, x: apply(xf.fold, {"x": ("t", ["a", "b"])}, xf.max("x"), over="t"), "no tensor can"),
        (lambda data, x: xf.mean(x), "Tensor"),
        (lambda data, x: xf.gaussian("t", x[0]), "Tensor"),
        (lambda data, x: x[0] * S("x"), "Tensor"),
    ],
)
def test_misplaced_arguments_are_errors(call, message):
    x = leaf(3)
    with pytest.raises(TypeError, match=message):
        call({"x": ("t", x)}, x)
