"""`fold`, `attention` and `smooth` as calls that can be run or explained."""

from __future__ import annotations

import math
import numbers
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import TypeAlias

import xarray as xr
from xarray.groupers import Grouper, TimeResampler

from .bind import attributes, datasets, default_over, least_count, repeats
from .bind.folds import Bound, bind
from .bind.groups import resampling_hint
from .bind.request import GivenKey, Grouped, Request, Smoothing
from .bind.scope import Labelled, as_onto, look_up
from .formula import aggregates
from .formula.aggregates import Aggregate, AggregateSpec, spec_of
from .formula.bins import Bins
from .formula.nodes import VariableNode
from .formula.operands import (
    Dims,
    Operand,
    OperandLike,
    as_operand,
    dim_names,
    flag,
    nodes,
    optional_operand,
    source,
    target,
    whole_number,
)
from .ir import Chunks, Fold
from .run import engine

# A Mapping's key type is invariant, so with `Hashable` alone a type checker would refuse a dict[str, ...].
Aggregates: TypeAlias = Aggregate | Mapping[str, Aggregate] | Mapping[Hashable, Aggregate]
Onto: TypeAlias = xr.Dataset | xr.DataArray | Mapping[str, object] | Mapping[Hashable, object] | None
_ByItem: TypeAlias = str | xr.DataArray | Bins | Mapping[str, Grouper] | Mapping[Hashable, Grouper]
By: TypeAlias = _ByItem | Sequence[_ByItem] | None


@dataclass(frozen=True)
class Call:
    request: Request
    aggregate: Aggregate | Mapping[Hashable, Aggregate]

    @property
    def _takes_each_variable(self) -> bool:
        is_bare = isinstance(self.aggregate, Aggregate) and spec_of(self.aggregate).value is None
        return is_bare and isinstance(self.request.obj, xr.Dataset)

    def specs(self) -> dict[Hashable, tuple[AggregateSpec, Operand | None]]:
        """For each result, its aggregate and the operand to take if that names none."""
        request, aggregate = self.request, self.aggregate
        if isinstance(aggregate, Aggregate) and self._takes_each_variable:
            spec = spec_of(aggregate)
            names = datasets.aggregated_names(request, spec)
            return {name: (spec, source(name)) for name in names}
        itself = source(request.obj) if isinstance(request.obj, xr.DataArray) else None
        given: Mapping[Hashable, Aggregate] = {None: aggregate} if isinstance(aggregate, Aggregate) else aggregate
        specs = {name: spec_of(each) for name, each in given.items()}
        for name, spec in specs.items():
            if spec.value is None and itself is None:
                raise ValueError(
                    f"on a Dataset, each aggregate of a dict needs an operand; {name!r} is xf.{spec.text()}"
                )
        return {name: (spec, itself) for name, spec in specs.items()}

    def _bind(self) -> dict[Hashable, Bound]:
        request, specs = self.request, self.specs()
        if not request.over_all:
            return bind(request, specs)
        bounds: dict[Hashable, Bound] = {}
        for name, given in specs.items():
            bounds |= bind(replace(request, over=default_over.value_dims(request.obj, *given)), {name: given})
        return bounds

    def bind_for_running(self) -> dict[Hashable, Bound]:
        bounds = self._bind()
        if not isinstance(self.aggregate, Aggregate) or self._takes_each_variable:
            _check_one_dataset(bounds)
        return bounds

    def _results(self) -> dict[Hashable, xr.DataArray]:
        bounds, results = self.bind_for_running(), dict[Hashable, xr.DataArray]()
        for names in by_chunks(bounds):
            arrays = engine.compute([bounds[name].fold for name in names], bounds[names[0]].chunks)
            results |= {name: bounds[name].labelled(array) for name, array in zip(names, arrays, strict=True)}
        return {name: results[name] for name in bounds}

    def run(self) -> Labelled:
        repeated = repeats.results(self.request, self.aggregate, lambda *call: Call(*call).bind_for_running())
        results = repeated or self._results()
        if self.request.min_count is not None:
            results = least_count.applied(results, self.request.min_count)
        return self.assembled(results)

    def assembled(self, results: Mapping[Hashable, xr.DataArray]) -> Labelled:
        if isinstance(self.aggregate, Aggregate) and not self._takes_each_variable:
            return attributes.tidy_array(self.request, results[None])
        ds = datasets.assemble(self.request, results) if self._takes_each_variable else xr.Dataset(results)
        return attributes.tidy_dataset(self.request, ds, results.keys())

    def folds(self) -> tuple[list[str], Sequence[tuple[list[Fold], Chunks | None]], int]:
        """The formulas as text, and the arguments of each call that `run` would make to the engine.

        Also the most bytes that `run` holds for data in memory, before and after those calls.
        """
        bounds = self._bind()
        groups = [([bounds[name].fold for name in names], bounds[names[0]].chunks) for names in by_chunks(bounds)]
        in_memory = [bound for bound in bounds.values() if bound.chunks is None]
        own_bytes = max((bound.binding_bytes for bound in in_memory), default=0)
        if self.request.min_count is not None:
            own_bytes += least_count.applying_bytes([bound.fold for bound in in_memory])
        return [bound.formula for bound in bounds.values() if bound.formula], groups, own_bytes


def _check_one_dataset(bounds: Mapping[Hashable, Bound]) -> None:
    sizes: dict[Hashable, int] = {}
    labels: dict[Hashable, list[float]] = {}
    for bound in bounds.values():
        for name in bounds.keys() & {*bound.labelling.dims, *bound.labelling.coords}:
            raise ValueError(
                f"the result {name!r} would have the name of a dimension or coordinate; rename one of them"
            )
        for dim, size in bound.labelling.dims.items():
            if sizes.setdefault(dim, size) != size:
                raise ValueError(
                    f"the results differ in the length of {dim!r}, {sizes[dim]} and {size}; "
                    "give each its own dim or, for quantiles, the same q"
                )
        if (dim := bound.labelling.leading) is not None:
            own = bound.labelling.coords[dim].values.tolist()
            if labels.setdefault(dim, own) != own:
                raise ValueError(f"the results differ along {dim!r}, {labels[dim]} and {own}; fold them apart")


def by_chunks(bounds: Mapping[Hashable, Bound]) -> list[list[Hashable]]:
    """Aggregates can share a pass if they are chunked alike."""
    groups: dict[Hashable, list[Hashable]] = {}
    for name, bound in bounds.items():
        groups.setdefault(None if bound.chunks is None else frozenset(bound.chunks.items()), []).append(name)
    return list(groups.values())


def check_fill(fill_value: object) -> None:
    if not (fill_value is None or isinstance(fill_value, Hashable)) or isinstance(fill_value, tuple | Operand):
        raise TypeError(f"fill_value must be a single value; found {type(fill_value).__name__}")


def _request(
    obj: Labelled, over: Dims, where: OperandLike | None, onto: Onto, skipna: bool = True, fill_value: object = math.nan
) -> Request:
    if not isinstance(obj, Labelled):
        raise TypeError(f"folds take a Dataset or a DataArray; found {type(obj).__name__}")
    check_fill(fill_value)
    mask = optional_operand(where, "where")
    return Request(
        obj, dim_names(over, "over"), mask, as_onto(onto), skipna=flag(skipna, "skipna"), fill_value=fill_value
    )


def fold(
    obj: Labelled,
    aggregate: Aggregates,
    over: Dims | EllipsisType,
    where: OperandLike | None,
    onto: Onto,
    by: By,
    skipna: bool,
    fill_value: object,
    min_count: int | None = None,
) -> Call:
    listed = list(aggregate.values()) if isinstance(aggregate, Mapping) else [aggregate]
    if not listed or not all(isinstance(spec, Aggregate) for spec in listed):
        raise TypeError(f"aggregate must be one such as xf.mean('x'), or a dict of them; found {aggregate!r}")
    named = aggregate if isinstance(aggregate, Aggregate) else dict[Hashable, Aggregate](aggregate.items())
    dims = _all_dims(obj, named) if over is ... else over
    request = _request(obj, dims, where, onto, skipna, fill_value)
    least = None if min_count is None else whole_number(min_count, "min_count", 0)
    return Call(replace(request, by=_keys(by, request), min_count=least, over_all=over is ...), named)


def _all_dims(obj: Labelled, aggregate: Aggregate | Mapping[Hashable, Aggregate]) -> tuple[Hashable, ...]:
    """Those that `over=...` stands for in any of the results."""
    if not isinstance(obj, Labelled):
        return ()  # `_request` reports it.
    specs = [spec_of(each) for each in ([aggregate] if isinstance(aggregate, Aggregate) else aggregate.values())]
    each = (obj.dims if spec.value is None else default_over.value_dims(obj, spec, None) for spec in specs)
    if not (dims := tuple(dict.fromkeys(dim for own in each for dim in own))):
        raise ValueError(f"over=... found no dimension in the {type(obj).__name__}")
    return dims


def _keys(by: By, request: Request) -> tuple[GivenKey, ...]:
    keys: list[GivenKey] = []
    for given in () if by is None else by if isinstance(by, list | tuple) else (by,):
        if isinstance(given, Mapping):
            for name, grouper in given.items():
                if not isinstance(grouper, Grouper):
                    hint = ". " + resampling_hint(name, grouper) if isinstance(grouper, str) else ""
                    raise TypeError(
                        f"by[{name!r}] must be one of xarray's Groupers; found {type(grouper).__name__}{hint}"
                    )
                keys.append(Grouped(name, grouper))
        elif isinstance(given, str | xr.DataArray | Bins):
            keys.append(given)
        else:
            message = (
                "by takes a name, a named DataArray, xf.bins, a dict of names to Groupers, or a list of them; "
                f"found {type(given).__name__}"
            )
            if isinstance(given, TimeResampler):
                message += ". " + resampling_hint(request.over[0], str(given.freq))
            raise TypeError(message)
    return tuple(keys)


def _feature_count(request: Request, argument: str, operand: Operand, features: tuple[Hashable, ...]) -> int:
    sizes: dict[Hashable, int] = {}
    for node in nodes(operand):
        if isinstance(node, VariableNode):
            home = request.onto if node.side == "target" and request.onto is not None else request.obj
            name = node.name
            known = home.variables if isinstance(home, xr.Dataset) else {}
            array = name if isinstance(name, xr.DataArray) else known[name] if name in known else look_up(home, name)
            if array is None:
                return 1  # Binding reports the name.
            sizes |= array.sizes
    if absent := [dim for dim in features if dim not in sizes]:
        raise ValueError(f"features names {absent[0]!r}, but the {argument} {operand!r} has only {list(sizes)}")
    return math.prod(sizes[dim] for dim in features)


def attention(
    obj: Labelled,
    query: OperandLike,
    key: OperandLike,
    value: OperandLike,
    over: Dims,
    features: Dims,
    where: OperandLike | None,
    scale: OperandLike | None,
    bias: OperandLike | None,
    onto: Onto,
    skipna: bool,
    fill_value: object,
) -> Call:
    request, dims = _request(obj, over, where, onto, skipna, fill_value), dim_names(features, "features")
    are_arrays = all(isinstance(x, xr.DataArray) for x in (obj, query, key))
    if are_arrays and isinstance(value, str) and value == "v" and look_up(obj, value) is None:
        raise TypeError(
            "xf.attention takes the object first, and then query, key and value. For three DataArrays, write "
            "xf.attention(xr.Dataset({'q': q, 'k': k, 'v': v}), ...) or v.einfold.attention(q, k, v, ...)."
        )
    q, k = query if isinstance(query, Operand) else target(query), as_operand(key, "key")
    count = max(_feature_count(request, "query", q, dims), _feature_count(request, "key", k, dims), 1)
    score = (q * k).sum(dims) * as_operand(1 / math.sqrt(count) if scale is None else scale, "scale")
    if bias is not None:
        score = score + as_operand(bias, "bias")
    return Call(request, aggregates.mean(as_operand(value, "value"), log_weights=score))


def smooth(
    obj: Labelled,
    kernel: OperandLike,
    over: Dims | None,
    where: OperandLike | None,
    onto: Onto,
    weights: OperandLike | None,
    min_count: int,
    min_coverage: float,
    fill_missing: bool,
) -> Call:
    weight = as_operand(kernel, "kernel")
    if over is None and isinstance(obj, Labelled):
        over = default_over.related_dims(obj, weight, optional_operand(where, "where"))
        if not over:
            raise ValueError(
                f"the kernel {weight!r} has no pair helper, such as xf.offset, and relates no labels on both sides: "
                "give over"
            )
    if isinstance(min_coverage, bool) or not isinstance(min_coverage, numbers.Real):
        raise TypeError(f"min_coverage must be a number from 0 to 1; found {min_coverage!r}")
    if not 0 <= float(min_coverage) <= 1:
        raise ValueError(f"min_coverage must be from 0 to 1; found {min_coverage!r}")
    smoothing = Smoothing(
        whole_number(min_count, "min_count", 0), float(min_coverage), flag(fill_missing, "fill_missing")
    )
    weight = weight if weights is None else weight * as_operand(weights, "weights")
    return Call(replace(_request(obj, over, where, onto), smoothing=smoothing), aggregates.mean(weights=weight))
