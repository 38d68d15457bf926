"""Folds of PyTorch's tensors, with gradients. It needs the extra `[torch]`."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import dask
import numpy as np
import xarray as xr

from .accessor import call_of
from .arrays import Array
from .bind.scope import Labelled
from .calls import Call
from .gradients import pullback

try:
    import torch
except ModuleNotFoundError as error:
    raise ImportError(f"xeinfold.torch needs the extra [torch], as in pip install '.[torch]': {error}") from error

__all__ = ["apply"]


def apply(
    verb: Callable[..., Labelled],
    data: Mapping[Any, object],
    *args: object,
    coords: Mapping[Any, object] | None = None,
    **kwargs: object,
) -> Any:
    """`verb(xr.Dataset(data, coords), *args, **kwargs)` as a tensor, through which gradients flow.

    `verb` is `xf.fold`, `xf.attention` or `xf.smooth`. `data`, `coords` and `onto` may hold CPU tensors in place of
    arrays, which are read in place. A dict of aggregates, or several folded variables, give a dict of tensors.

    >>> x, w = torch.tensor([1.0, 5.0]), torch.tensor([3.0, 1.0], requires_grad=True)
    >>> mean = apply(xf.fold, {"x": ("t", x), "w": ("t", w)}, xf.mean("x", weights="w"), over="t")
    >>> mean.backward()
    >>> mean.item(), w.grad
    (2.0, tensor([-0.2500,  0.7500]))
    """
    for name, value in [*(("an argument", arg) for arg in args), *kwargs.items()]:
        if isinstance(value, torch.Tensor):
            raise TypeError(
                f"{name} is a tensor. Tensors go in data, coords or onto, as in {{'x': (dims, tensor)}}, "
                "and other arguments read them by name: 'x'."
            )
    if not isinstance(data, Mapping):
        raise TypeError(f"data must be a dict such as {{'x': (dims, tensor)}}; found {type(data).__name__}")
    found: list[_FoundTensor] = []
    onto = _with_slots(kwargs.pop("onto", None), "onto.", found)
    template = _Template(verb, _with_slots(data, "", found), _with_slots(coords, "", found), onto, args, kwargs)
    tensors = [each.tensor for each in found]
    call = template.filled(tensors)
    names = list(call.specs())
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        wrt = {at: each.key for at, each in enumerate(found) if each.tensor.requires_grad}
        results = _ForwardFold.apply(_Recorded(template, names, wrt), call, *tensors)
    else:
        results = _results(call.run(), names, tensors)
    is_one = len(names) == 1 and not isinstance(call.aggregate, Mapping)
    return results[0] if is_one else dict(zip(names, results, strict=True))


class _FoundTensor(NamedTuple):
    key: Hashable  # its variable, as `wrt` names it
    tensor: torch.Tensor


@dataclass(frozen=True)
class _TensorSlot:
    """Stands for the tensor at a position in the call's list of them."""

    at: int


def _check_readable(tensor: torch.Tensor, key: Hashable) -> None:
    if tensor.device.type != "cpu":
        raise ValueError(f"{key!r} is on the device {tensor.device}, and folds run on the CPU; use .cpu()")
    if tensor.is_nested:
        raise TypeError(f"{key!r} is a nested tensor; pad it, and mask the padding with where")
    if tensor.layout != torch.strided:
        raise TypeError(f"{key!r} has the layout {tensor.layout}, and folds read dense tensors; use .to_dense()")
    if tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float32, torch.float64):
        raise TypeError(f"{key!r} holds {tensor.dtype}, which NumPy lacks; use .float()")
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise NotImplementedError(f"{key!r} has a tangent, and folds have only reverse-mode gradients")


def _replaced(entry: object, kind: type, new: Callable[[Any], object]) -> object:
    """An entry of a Dataset's dict, with new data if that is of `kind`. It is bare, or in `(dims, data, attrs)`."""
    if isinstance(entry, tuple) and len(entry) > 1 and isinstance(entry[1], kind):
        return entry[0], new(entry[1]), *entry[2:]
    return new(entry) if isinstance(entry, kind) else entry


def _may_hold_tensors(given: object) -> bool:
    return isinstance(given, Mapping) and not isinstance(given, xr.Dataset | xr.Coordinates)


def _with_slots(given: Any, prefix: str, found: list[_FoundTensor]) -> Any:
    """`given`, with its tensors moved to the end of `found`."""

    def moved(name: Hashable, entry: object) -> object:
        def slot(tensor: torch.Tensor) -> _TensorSlot:
            key = f"{prefix}{name}" if prefix else name
            _check_readable(tensor, key)
            if any(each.key == key for each in found):
                raise ValueError(f"two tensors have the name {key!r}")
            found.append(_FoundTensor(key, tensor))
            return _TensorSlot(len(found) - 1)

        return _replaced(entry, torch.Tensor, slot)

    return {name: moved(name, entry) for name, entry in given.items()} if _may_hold_tensors(given) else given


def _are_labels(entry: Any) -> bool:
    return not isinstance(entry, tuple) and np.ndim(entry) == 1


@dataclass(frozen=True)
class _Template:
    """A call with slots for its tensors. A graph can keep it, and still free them."""

    verb: Callable[..., Labelled]
    data: Mapping[Hashable, object]
    coords: Mapping[Hashable, object] | None
    onto: object
    args: Sequence[object]
    kwargs: Mapping[str, object]

    def filled(self, tensors: Sequence[torch.Tensor]) -> Call:
        def with_arrays(given: Any) -> Any:
            if not _may_hold_tensors(given):
                return given
            return {name: _replaced(x, _TensorSlot, lambda slot: _view(tensors[slot.at])) for name, x in given.items()}

        data, coords, onto = map(with_arrays, (self.data, self.coords, self.onto))
        ds = data.assign_coords(coords) if isinstance(data, xr.Dataset) else xr.Dataset(data, coords)
        if _may_hold_tensors(onto) and not all(map(_are_labels, onto.values())):
            onto = xr.Dataset(onto)
        return call_of(self.verb, ds, *self.args, onto=onto, **self.kwargs)


def _view(tensor: torch.Tensor) -> Array:
    return tensor.numpy(force=True)


def _as_tensors(arrays: Iterable[xr.DataArray], read: Iterable[torch.Tensor]) -> tuple[torch.Tensor, ...]:
    """Each has memory of its own, since PyTorch adds to gradients in place. Equal folds would give one array."""
    taken, tensors = [_view(tensor) for tensor in read], []
    for array in map(np.asarray, dask.compute(*(each.data for each in arrays), traverse=False)):
        is_own = array.flags.writeable and not any(np.may_share_memory(array, other) for other in taken)
        tensors.append(torch.from_numpy(array if is_own and min(array.strides, default=1) > 0 else array.copy()))
        taken.append(array)
    return tuple(tensors)


def _results(result: Labelled, names: Sequence[Hashable], read: Iterable[torch.Tensor]) -> tuple[torch.Tensor, ...]:
    arrays = [result] if isinstance(result, xr.DataArray) else [result[name] for name in names]
    for array in arrays:
        if array.dtype.kind not in "biufc":
            raise TypeError(f"a result holds {array.dtype}, which no tensor can; call the verb on a Dataset instead")
    return _as_tensors(arrays, read)


class _Recorded(NamedTuple):
    template: _Template
    names: Sequence[Hashable]  # of the results. That of a lone DataArray is None.
    wrt: Mapping[int, Hashable]  # by position among the tensors


class _Keeper(np.ndarray):
    """Keeps a pullback for as long as a tensor on its memory lives.

    PyTorch frees the saved tensors after the last backward pass, but a context's attributes only with the graph.
    """

    pull: pullback.Pullback


class _ForwardFold(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, job: _Recorded, call: Call, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        keeper = np.zeros(1).view(_Keeper)
        result, keeper.pull = pullback.vjp(call, job.wrt.values())
        ctx.job, ctx.keeper = job, weakref.ref(keeper)
        ctx.save_for_backward(torch.from_numpy(keeper), *tensors)
        ctx.set_materialize_grads(False)
        return _results(result, job.names, tensors)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        job, (_, *tensors) = ctx.job, ctx.saved_tensors  # It raises if one was changed in place.
        if all(cotangent is None for cotangent in cotangents):
            return (None,) * (2 + len(tensors))
        # Checkpointing drops what was saved, and gives the tensors back anew.
        keeper = ctx.keeper()
        pull = pullback.vjp(job.template.filled(tensors), job.wrt.values())[1] if keeper is None else keeper.pull
        gradients = dict(zip(job.wrt, _BackwardFold.apply(job, pull, *cotangents, *tensors), strict=True))
        return None, None, *map(gradients.get, range(len(tensors)))


class _BackwardFold(torch.autograd.Function):
    """It takes the inputs as well as the cotangents, so that a second derivative by either comes here and fails."""

    @staticmethod
    def forward(
        ctx: Any, job: _Recorded, pull: pullback.Pullback, *tensors: torch.Tensor | None
    ) -> tuple[torch.Tensor, ...]:
        cotangents = {name: _view(x) for name, x in zip(job.names, tensors, strict=False) if x is not None}
        gradients = pull(cotangents.get(None, cotangents))
        return _as_tensors((gradients[key] for key in job.wrt.values()), (x for x in tensors if x is not None))

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> NoReturn:
        raise NotImplementedError(
            "xeinfold.torch.apply has no second derivative: its gradients cannot be differentiated"
        )
