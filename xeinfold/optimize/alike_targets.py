"""Computing only one of many targets with the same labels, such as those at a fill value. That changes no bit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .. import ir
from ..arrays import Array
from ..ir import BOOL, I64, Axis, Chunks, Expr, Pending, Variable
from ..stages import Produced, Result, Stage, Taken, Tally, Total
from .derived import Derived
from .labels import direction_of, is_strictly_sorted

_CROWD = 1024  # Among fewer alike targets, their pairs cost less than looking for them.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def _first_alike(labels: tuple[Variable, ...], chunks: tuple[int, ...]) -> tuple[Array, Variable] | None:
    """For each target, the first in its chunk with the same labels, and whether that is itself. None with no crowd."""
    words = [variable.values.view(f"u{variable.dtype.itemsize}") for variable in labels]
    hashes = np.zeros(len(words[0]), np.uint64)
    for word in words:
        hashes = (hashes ^ hashes >> np.uint64(32) ^ word) * _MIXER
    ascending = np.sort(hashes)
    crowded = np.unique(ascending[_CROWD:][ascending[_CROWD:] == ascending[:-_CROWD]])
    if not crowded.size:
        return None
    first, own = np.arange(len(hashes)), np.arange(len(hashes))
    crowds = crowded.searchsorted(hashes) % len(crowded)
    members = np.flatnonzero(crowded[crowds] == hashes)
    chunk = np.cumsum(chunks, dtype=I64).searchsorted(members, side="right")
    _, leaders, numbers = np.unique(chunk * len(crowded) + crowds[members], return_index=True, return_inverse=True)
    first[members] = members[leaders[numbers]]
    first = np.where(np.all([word[first] == word for word in words], axis=0), first, own)  # Hashes may collide.
    return first, Variable(first == own, labels[0].dims, BOOL, label=True)


def _along(axis: Axis, exprs: Sequence[Expr]) -> tuple[Variable, ...]:
    return tuple(variable for variable in ir.variables(*exprs) if axis in variable.dims)


def once_for_alike_targets(stage: Stage, chunks: Chunks, derived: Derived) -> Pending:
    """The stage's result. Points at one place are all in each other's reach, so their pairs grow as their square."""
    is_local = stage.scattered_targets or ir.has_reach(stage.mask)
    if not is_local or len(stage.targets) != 1 or stage.stencil is not None:
        return Produced(stage)
    (axis,), (result,) = stage.targets, stage.results
    labels = _along(axis, ir.exprs_in(replace(stage, results=())))
    if axis.size <= _CROWD or not labels or not all(v.label and v.dims == (axis,) for v in labels):
        return Produced(stage)
    if any(derived(direction_of, v) is not None and derived(is_strictly_sorted, v) for v in labels):
        return Produced(stage)
    reads_targets = bool(_along(axis, [result.expr]))
    found = derived(_first_alike, labels, tuple(chunks.get(axis, ())))
    if found is None or (reads_targets and result.ranks):
        return Produced(stage)
    first, is_first = found
    stage, place = (
        replace(stage, mask=ir.all_of([stage.mask, is_first]), scattered_targets=True),
        stage.outputs.index(axis),
    )
    if not reads_targets:
        return Taken(Produced(stage), place, first)
    # What a result reads of its own target, such as whether its value is missing, is left to a second stage.
    parts = ir.largest_parts([result.expr], lambda node: isinstance(node, Total | Variable) or not _along(axis, [node]))
    shared = [part for part in dict.fromkeys(parts) if ir.contains(part, Total)]
    early = replace(stage, results=tuple(map(Result, shared)))
    copies: dict[Expr, Expr] = {
        part: Variable(Taken(Produced(early, n), place, first), early.outputs, part.dtype)
        for n, part in enumerate(shared)
    }
    return Produced(_elementwise(ir.substitution(copies)(result.expr), stage.outputs))


def _elementwise(formula: Expr, outputs: tuple[Axis, ...]) -> Stage:
    """A stage needs a tally and a source, so this one counts a single source."""
    return Stage((Tally("count", ()),), (Result(formula),), (Axis("one", "source", 1),), outputs, frozenset())
