"""`partial`: from a call of `fold` to its state."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np
import xarray as xr

from .. import ir, tallied
from ..bind.folds import Bound
from ..bind.least_count import CountOf
from ..calls import Call, by_chunks
from ..tallied.description import PICKS
from . import codings, identity, storing, unions
from .codings import Coding
from .state import PartialResult, Unfinished

if TYPE_CHECKING:
    from ..arrays import AnyArray

_UNITS = ("units", "calendar", "scale_factor", "add_offset")


def _skeleton(call: Call, bounds: dict[Hashable, Bound]) -> xr.Dataset | xr.DataArray:
    """What `fold` would give, with zeros that take no memory for its results."""
    blank = {name: replace(bound.labelling, restore=None) for name, bound in bounds.items()}
    return call.assembled({name: own.on(np.broadcast_to(0, tuple(own.dims.values()))) for name, own in blank.items()})


def _reshaped(array: AnyArray, shape: tuple[int, ...]) -> AnyArray:
    return array.reshape(shape) if array.size else np.empty(shape, array.dtype)


def _unfinished(aggregate: str, bound: Bound, state: tallied.Tallied, blank: xr.DataArray) -> Unfinished:
    meaning, description = bound.meaning, state.description
    assert meaning is not None
    is_pick = description.aggregate in PICKS
    dims = cast(tuple[str, ...], blank.dims)
    dims, rank_dim = (dims, None) if description.k is None else (dims[:-1], dims[-1])
    fields = dict(state.fields)
    for guard in bound.guards:
        fields = {name: guard.on(array) for name, array in fields.items()}
    for name, term in ("best_value", meaning.value), ("best_key", meaning.key):
        if name in fields and term is not None:
            fields[name] = codings.stored_picks(term, fields[name], fields)
    may_lack_pairs = False
    if is_pick and description.value.kind != "f":
        # Binding has taken it that there are enough sources, which only the sum over all parts can tell.
        k = description.k or 1
        may_lack_pairs = meaning.text_can_be_empty or description.assured < k
        sources = ir.size_of(bound.fold.sources)
        description = replace(description, assured=0 if may_lack_pairs else min(k, sources))
    shape = blank.shape[: len(dims)]
    return Unfinished(
        aggregate,
        description,
        Coding() if description.aggregate == "count" else Coding.of(meaning.value, is_pick),
        Coding.of(meaning.key, True),
        may_lack_pairs,
        {key: meaning.value_attrs[key] for key in _UNITS if key in meaning.value_attrs},
        blank.attrs,
        blank.encoding,
        dims,
        rank_dim,
        {field.name: _reshaped(fields[field.name], shape + field.tail) for field in description.fields},
    )


def partial(given: Call) -> xr.Dataset:
    request = given.request
    # With a `min_count`, binding also gives the fold that counts the pairs.
    by = tuple(map(unions.for_a_part, request.by))
    call = replace(given, request=replace(request, by=by, min_count=0, is_partial=True))
    with_counts, specs = call.bind_for_running(), call.specs()
    bounds = {name: with_counts[name] for name in specs}
    states: dict[Hashable, tallied.Tallied] = {}
    for names in by_chunks(bounds):
        folds = [(bounds[name].fold, with_counts[CountOf(name)].fold) for name in names]
        states.update(zip(names, tallied.partial(folds, bounds[names[0]].chunks), strict=True))
    skeleton = _skeleton(call, bounds)
    results = {}
    for name, bound in bounds.items():
        blank = skeleton if isinstance(skeleton, xr.DataArray) else skeleton[name]
        aggregate = identity.of_aggregate(*specs[name])
        results[blank.name] = _unfinished(aggregate, bound, states[name], blank)
    meaning = next(iter(bounds.values())).meaning
    assert meaning is not None
    groups = {
        str(dim): unions.union_of(key, request.obj) for dim, key in zip(meaning.group_dims, request.by, strict=True)
    }
    frame = skeleton.coords.to_dataset() if isinstance(skeleton, xr.DataArray) else skeleton.drop_vars(list(results))
    # Where each source is a group of its own, what describes the sources would pass through. Other parts lack it.
    of_groups = {name for dim in groups for name in frame.xindexes.get_all_coords(dim)}
    frame = frame.drop_vars(
        [name for name, own in frame.variables.items() if groups.keys() & own.dims and name not in of_groups]
    )
    listed = list(results) if isinstance(skeleton, xr.DataArray) else list(skeleton.data_vars)
    order = tuple(name for name in listed if name in results or name in frame.data_vars)
    is_array = isinstance(skeleton, xr.DataArray)
    return storing.to_dataset(PartialResult(identity.of_request(request), is_array, results, frame, order, groups))
