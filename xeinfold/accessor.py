"""The public entry points: functions, and the `.einfold` accessor that has them as methods."""

from __future__ import annotations

import functools
import inspect
import math
import reprlib
from collections.abc import Callable, Hashable, Iterable
from types import EllipsisType
from typing import TypeVar, cast

import xarray as xr

from . import calls, explain
from .calls import Aggregates, By, Onto
from .formula.operands import Dims, OperandLike
from .gradients import pullback
from .gradients.arguments import Cotangent
from .partials import finishing, folding, merging

Labelled = TypeVar("Labelled", xr.Dataset, xr.DataArray)
Result = TypeVar("Result")


def fold(
    obj: xr.Dataset | xr.DataArray,
    aggregate: Aggregates,
    *,
    over: Dims | EllipsisType,
    where: OperandLike | None = None,
    onto: Onto = None,
    by: By = None,
    skipna: bool = True,
    fill_value: object = math.nan,
    min_count: int | None = None,
) -> xr.Dataset | xr.DataArray:
    """Aggregate over the source dimensions `over`, once for each target, the pairs that `where` admits.

    One aggregate gives a DataArray and a dict of them a Dataset. On a Dataset, one with no operand takes each numeric
    variable. Target names are looked up in `onto`. `by` groups the sources. With `skipna`, a pair whose value, weight
    or key is NaN is absent. A target with no pair gets `fill_value`, where the aggregate has no identity. A result
    is NaN where fewer than `min_count` pairs took part. `over=...` takes all dimensions of the value.

    >>> ds = xr.Dataset({"x": ("t", [1.0, 2.0, 6.0]), "kind": ("t", ["a", "a", "b"])})
    >>> ds.einfold.fold(xf.mean("x"), over="t", by="kind").values
    array([1.5, 6. ])
    """
    return calls.fold(obj, aggregate, over, where, onto, by, skipna, fill_value, min_count).run()


def attention(
    obj: xr.Dataset | xr.DataArray,
    query: OperandLike = "q",
    key: OperandLike = "k",
    value: OperandLike = "v",
    *,
    over: Dims,
    features: Dims,
    where: OperandLike | None = None,
    scale: OperandLike | None = None,
    bias: OperandLike | None = None,
    onto: Onto = None,
    skipna: bool = False,
    fill_value: object = math.nan,
) -> xr.DataArray:
    """The mean of `value` with the log-weights `(target(query) * source(key)).sum(features) * scale + bias`.

    `scale` defaults to 1/√(number of features). The other arguments are those of `fold`.

    >>> ds = xr.Dataset({"q": (("t", "d"), np.ones((3, 2))), "v": ("t", [1.0, 3.0, 8.0])})
    >>> ds.einfold.attention("q", "q", "v", over="t", features="d", where=xf.causal("t")).values
    array([1., 2., 4.])
    """
    return cast(
        xr.DataArray,
        calls.attention(obj, query, key, value, over, features, where, scale, bias, onto, skipna, fill_value).run(),
    )


def smooth(
    obj: Labelled,
    kernel: OperandLike,
    *,
    over: Dims | None = None,
    where: OperandLike | None = None,
    onto: Onto = None,
    weights: OperandLike | None = None,
    min_count: int = 1,
    min_coverage: float = 0.0,
    fill_missing: bool = False,
) -> Labelled:
    """The mean with the weights `kernel * weights`. The kernel may be a mask.

    `over` defaults to the dimensions of the pair helpers, and of labels read on both sides. A result is NaN where
    fewer than `min_count` values took part, or where they carry less than `min_coverage` of the weight in reach.
    Without `onto`, a missing value stays missing, unless `fill_missing`.

    >>> xr.DataArray([2.0, 4.0, np.nan, 9.0], dims="t").einfold.smooth(xf.window("t", 1)).values
    array([ 3.,  3., nan,  9.])
    """
    return cast(
        Labelled, calls.smooth(obj, kernel, over, where, onto, weights, min_count, min_coverage, fill_missing).run()
    )


def partial(
    obj: xr.Dataset | xr.DataArray,
    aggregate: Aggregates,
    *,
    over: Dims | EllipsisType,
    where: OperandLike | None = None,
    onto: Onto = None,
    by: By = None,
    skipna: bool = True,
) -> xr.Dataset:
    """The state of a fold of these sources: a Dataset to save, to `merge` with those of other sources, and to `finish`.

    The arguments are those of `fold`. Every aggregate but `quantile` and `median` has a state.

    >>> state = xr.DataArray([1.0, 2.0], dims="t").einfold.partial(xf.mean(), over="t")
    >>> float(xf.finish(state))
    1.5
    """
    return folding.partial(calls.fold(obj, aggregate, over, where, onto, by, skipna, math.nan))


def merge(states: Iterable[xr.Dataset]) -> xr.Dataset:
    """One state for the sources of all `states`, with their groups united by label. It is lazy if any of them is.

    The order and the nesting of merges change no bit, but that the earlier state wins a tie in `min_by` or `max_by`.

    >>> x = xr.DataArray([1e20, 1.0, -1e20], dims="t")
    >>> float(xf.finish(xf.merge([xf.partial(part, xf.sum(), over="t") for part in (x[:2], x[2:])])))
    1.0
    """
    return merging.merge(states)


def finish(
    state: xr.Dataset, *, min_count: int | None = None, fill_value: object = math.nan
) -> xr.Dataset | xr.DataArray:
    """What `fold` gives for all the sources of `state`, with these two arguments.

    >>> state = xr.DataArray([1.0, np.nan], dims="t").einfold.partial(xf.max(), over="t")
    >>> float(xf.finish(state)), float(xf.finish(state, min_count=2))
    (1.0, nan)
    """
    return finishing.finish(state, min_count, fill_value)


_CALLS: dict[object, Callable[..., calls.Call]] = {fold: calls.fold, attention: calls.attention, smooth: calls.smooth}


def call_of(verb: Callable[..., object], /, *args: object, **kwargs: object) -> calls.Call:
    """The call that `verb(*args, **kwargs)` would run."""
    if not isinstance(verb, Hashable) or verb not in _CALLS:
        raise TypeError(f"the first argument must be xf.fold, xf.attention or xf.smooth; found {reprlib.repr(verb)}")
    given = inspect.signature(verb).bind(*args, **kwargs)
    given.apply_defaults()
    return _CALLS[verb](**given.arguments)


def vjp(
    verb: Callable[..., Result],
    obj: xr.Dataset | xr.DataArray,
    *args: object,
    wrt: Hashable | Iterable[Hashable],
    **kwargs: object,
) -> tuple[Result, Callable[[Cotangent], dict[Hashable, xr.DataArray]]]:
    """The result of `verb(obj, *args, **kwargs)`, and a function from a cotangent of it to the gradients.

    `verb` is `xf.fold`, `xf.attention` or `xf.smooth`. `wrt` names floating-point variables or coordinates of `obj`,
    or as `"onto.q"` those of `onto`. The gradients are those of Σ cotangent × result, and are lazy if an input is.

    >>> ds = xr.Dataset({"x": ("t", [1.0, 5.0]), "w": ("t", [3.0, 1.0])})
    >>> mean, pull = xf.vjp(xf.fold, ds, xf.mean("x", weights="w"), over="t", wrt=["x", "w"])
    >>> {name: gradient.values.tolist() for name, gradient in pull(1.0).items()}
    {'x': [0.75, 0.25], 'w': [-0.25, 0.75]}
    """
    result, pull = pullback.vjp(call_of(verb, obj, *args, **kwargs), wrt)
    return cast(Result, result), pull


def _as_method(function: Callable[..., object]) -> Callable[..., object]:
    """The types are loose because xarray adds accessors at run time, where no type checker sees them."""

    @functools.wraps(function)
    def method(self: _OfObject, /, *args: object, **kwargs: object) -> object:
        return function(self._obj, *args, **kwargs)

    return method


class _OfObject:
    def __init__(self, obj: xr.Dataset | xr.DataArray) -> None:
        self._obj = obj


class Explain(_OfObject):
    """The same methods with the same arguments, each giving a `Plan`."""

    fold = _as_method(explain.fold)
    attention = _as_method(explain.attention)
    smooth = _as_method(explain.smooth)


@xr.register_dataset_accessor("einfold")
@xr.register_dataarray_accessor("einfold")
class Accessor(_OfObject):
    """`.einfold`, on Dataset and DataArray.

    >>> float(xr.DataArray([1.0, 2.0], dims="t").einfold.fold(xf.mean(), over="t"))
    1.5
    """

    @property
    def explain(self) -> Explain:
        """`fold`, `attention` and `smooth`, each giving its `Plan`.

        >>> xr.DataArray([1.0, 2.0], dims="t").einfold.explain.fold(xf.mean(), over="t").tasks
        1
        """
        return Explain(self._obj)

    fold = _as_method(fold)
    attention = _as_method(attention)
    smooth = _as_method(smooth)
    partial = _as_method(partial)
