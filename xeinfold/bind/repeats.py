"""A call that comes again with other values skips binding and planning."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, cast

import xarray as xr

from ..formula.aggregates import Aggregate
from ..options import OPTIONS
from ..run import engine, recent
from .folds import Bound
from .held import held_by
from .labelling import Labelling
from .outline import NoOutline, Outline
from .request import Request
from .scope import Labelled, variables_of

Named: TypeAlias = Aggregate | Mapping[Hashable, Aggregate]
Bind: TypeAlias = Callable[[Request, Named], Mapping[Hashable, Bound]]


@dataclass(frozen=True)
class _KeptLabelling:
    """Each call lends the result its own coordinates, so that none of the user's is kept alive."""

    labelling: Labelling  # with only the coordinates that binding made, such as groups
    lenders: Mapping[Hashable, int | None]  # for each coordinate, which of the call's objects has it

    @classmethod
    def of(cls, labelling: Labelling, objects: Sequence[Labelled]) -> _KeptLabelling | None:
        lenders = {
            name: next((n for n, obj in enumerate(objects) if _is_lent(name, labelling, obj)), None)
            for name in labelling.coords
        }
        made = {name: labels for name, labels in labelling.coords.items() if lenders[name] is None}
        if not all(isinstance(labels, xr.IndexVariable) and recent.are_few(labels.size) for labels in made.values()):
            return None
        indexes = {name: index for name, index in labelling.indexes.items() if name in made}
        return cls(replace(labelling, coords=made, indexes=indexes), lenders)

    def among(self, objects: Sequence[Labelled]) -> Labelling:
        coords, indexes = {}, dict(self.labelling.indexes)
        for name, lender in self.lenders.items():
            if lender is None:
                coords[name] = self.labelling.coords[name].copy(deep=True)
                continue
            obj = objects[lender]
            coords[name] = variables_of(obj)[name]
            if name in (own := obj.xindexes):
                indexes[name] = own[name]
        # Results must not share a list or an array among their attributes with later ones.
        attrs, encoding = (held and copy.deepcopy(held) for held in (self.labelling.attrs, self.labelling.encoding))
        return replace(self.labelling, coords=coords, indexes=indexes, attrs=attrs, encoding=encoding)


def _is_lent(name: Hashable, labelling: Labelling, obj: Labelled) -> bool:
    """Whether the result's coordinate is that of `obj`, unchanged."""
    if name not in obj.coords or (name in labelling.indexes) != (name in obj.xindexes):
        return False
    first, second = (
        (v.dims, id(held_by(v)), [{key: id(value) for key, value in held.items()} for held in (v.attrs, v.encoding)])
        for v in (labelling.coords[name], obj.coords.variables[name])
    )
    return first == second


@dataclass(frozen=True)
class _KeptCall:
    plan: recent.Ready | recent.ReadyLazily
    labellings: Mapping[Hashable, _KeptLabelling]


@dataclass
class _History:
    calls: int = 0
    ready: _KeptCall | None = None


@functools.lru_cache(maxsize=recent.MOST_KEPT)
def history(key: Hashable) -> _History:
    return _History()


def _made_ready(outline: Outline, bind: Bind) -> _KeptCall | None:
    try:
        call, objects = outline.sealed()
        bounds = bind(*cast(tuple[Request, Named], call))
        chunks, *others = (bound.chunks for bound in bounds.values())
        if any(own != chunks for own in others):
            return None
        plan = engine.ready([bound.fold for bound in bounds.values()], chunks)
    except Exception:
        # Something needs the values, as groups by a data variable do. Libraries report that in many ways, and an
        # error that is the user's comes again when the call is bound with its values.
        return None
    labellings = {name: kept for name, b in bounds.items() if (kept := _KeptLabelling.of(b.labelling, objects))}
    if plan is None or len(labellings) < len(bounds) or any(bound.guards for bound in bounds.values()):
        return None
    return _KeptCall(plan, labellings)


def results(request: Request, aggregate: Named, bind: Bind) -> dict[Hashable, xr.DataArray] | None:
    """Each aggregate's result, or None if the call must be bound with its values."""
    if OPTIONS["engine"] != "tiled":
        return None
    try:
        outline = Outline((request, aggregate))
    except NoOutline:
        return None
    known = history((xr.get_options()["keep_attrs"], *outline.parts))
    known.calls += 1
    if known.calls == 2:  # Most calls come once, and should not pay for this.
        known.ready = _made_ready(outline, bind)
    if (ready := known.ready) is None:
        return None
    arrays = engine.run_ready(ready.plan, outline.arrays)
    return {
        name: kept.among(outline.objects).on(array)
        for (name, kept), array in zip(ready.labellings.items(), arrays, strict=True)
    }
