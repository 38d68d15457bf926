"""From folds to their stored states. Each term goes exactly into its tally, so the sources may be divided anywhere."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from .. import ir
from ..arrays import Array
from ..catalog.aggregates import may_be_nan
from ..catalog.monoids import state_words
from ..ir import FALSE, I64, Axis, Chunks, Expr, Fold, Pending, Variable
from ..optimize import rewrite
from ..optimize.derived import Derived
from ..optimize.inner import staged
from ..optimize.normal import mean_of_two_sides, mean_within_reach, with_shared_labels
from ..optimize.ordering import neighbours_together
from ..optimize.pipeline import in_stored_order, pending_results
from ..run import engine
from ..stages import Produced, Result, Total
from .description import PICKS, WITH_A_STATE, Description, Tallied
from .each_output import common_chunks, for_each_output
from .fields import Stored
from .model import modelled, stand_ins

if TYPE_CHECKING:
    from ..arrays import AnyArray

# The two that are left out change a mean's tallies, by the number of its sources or outputs.
_RULES = tuple(rule for rule in rewrite.OPTIMIZING if rule not in (mean_within_reach, mean_of_two_sides))


def _assured(fold: Fold, key: Expr, k: int) -> int:
    """The pairs that each result of a pick of integers surely has, up to k."""
    pick = fold.aggregate
    if pick.dtype == pick.value.dtype:  # Binding found no need to make room for NaN.
        return k
    takes_all = fold.grouping is None and not ir.conjuncts(fold.mask, pick.where) and not may_be_nan(key)
    return min(k, ir.size_of(fold.sources)) if takes_all and vars(pick)["missing"] is None else 0


def _described(fold: Fold) -> Description:
    aggregate = fold.aggregate
    operands = {name: x for name, x in vars(aggregate).items() if isinstance(x, Expr)}
    other, weights, log_weights, key = (
        operands[name].dtype if name in operands else None for name in ("other", "weight", "log_weight", "key")
    )
    ddof = float(given.values) if isinstance(given := operands.get("ddof"), Variable) else None
    value, k = aggregate.value.dtype, None if aggregate.new_axis is None else aggregate.new_axis.size
    result = value if aggregate.name in PICKS else aggregate.dtype
    description = Description(
        aggregate.name, aggregate.skipna, value, result, other, weights, log_weights, key, ddof, k
    )
    if aggregate.name not in PICKS or value.kind == "f":
        return description
    assured = _assured(fold, operands.get("key", aggregate.value), k or 1)
    return replace(description, assured=assured, may_be_missing="missing" in operands)


def _pending_words(fold: Fold, description: Description, chunks: Chunks, derived: Derived) -> dict[Stored, Pending]:
    """For each tally, the array of its state's words."""
    stage, stored = modelled(description, fold)
    operands = dict(vars(fold.aggregate))
    if description.aggregate in PICKS and operands["spoils"] == FALSE:
        operands["spoils"] = ir.negation(ir.present(operands.get("key", fold.aggregate.value)))
    real = ir.substitution({stand_in: operands[name] for name, stand_in in stand_ins(description).items()})
    results = tuple(Result(Total("words", (n,), I64), state_words(tally)) for n, tally in enumerate(stage.tallies))
    stage = replace(stage, tallies=ir.map_exprs(stage.tallies, real), results=results, gives_states=True)
    stage, orders = neighbours_together(stage, chunks, derived)
    return {own: in_stored_order(Produced(stage, n), stage.outputs, orders) for n, own in enumerate(stored)}


def _fields_of(stored: Stored, words: Array) -> list[Array]:
    from .words import fields_of  # LLVM loads on first use.

    return fields_of(stored, words)


def partial(folds: Sequence[tuple[Fold, Fold]], chunks: Chunks | None) -> list[Tallied]:
    """The state of each fold, with fields along its `outputs`. They are lazy if there are `chunks`.

    Each fold was bound with a fill value of NaN, and comes with the fold that counts its pairs for `min_count`.
    """
    flat = [fold for pair in folds for fold in pair]
    for fold in flat:
        if fold.aggregate.name not in WITH_A_STATE:
            raise ValueError(
                f"xf.{fold.aggregate.name} has no partial result, since it needs all of its values at once. "
                "Use fold, or keep a histogram: xf.count() by xf.bins"
            )
    if chunks is not None:
        from ..run import lazy  # Importing dask.array is slow.

        flat = list(lazy.with_own_copies(flat))
    flat, derived = list(with_shared_labels(flat)), Derived()
    descriptions, pending = [], dict[tuple[int, Stored | None], Pending]()
    for number, (given, counting) in enumerate(zip(flat[::2], flat[1::2], strict=True)):
        fold = staged(rewrite.by_rules(given, _RULES))
        descriptions.append(description := _described(fold))
        words = _pending_words(fold, description, chunks or {}, derived)
        pending |= {(number, stored): each for stored, each in words.items()}
        if description.tallies[0] not in words:  # A count is exact by any strategy.
            pending[number, None] = pending_results([counting], chunks)[0]
    if chunks is None:
        size = sum(_bytes(d) * ir.size_of(f.outputs) for d, (f, _) in zip(descriptions, folds, strict=True))
        engine.check_fits(size, "the state", "Chunk the inputs with .chunk(), to get it lazily.")
    fields = [dict[str, "AnyArray"]() for _ in folds]
    for (number, stored), array in zip(pending, engine.run_pending(list(pending.values()), chunks), strict=True):
        fields[number] |= _as_fields(stored, array, folds[number][0].outputs, chunks)
    return [
        Tallied(description, {field.name: own[field.name] for field in description.fields})
        for description, own in zip(descriptions, fields, strict=True)
    ]


def _bytes(description: Description) -> int:
    """For one output, at most: its fields, and the words that they are made from."""
    return sum((field.dtype.itemsize + 12) * max(field.length, 1) for field in description.fields)


def _as_fields(
    stored: Stored | None, array: AnyArray, outputs: tuple[Axis, ...], chunks: Chunks | None
) -> dict[str, AnyArray]:
    """From the words of `stored` or, with None, from the count."""
    if chunks is not None:
        from ..run import lazy

        array = lazy.chunked(array, outputs, chunks)
    if stored is None:
        return {"count": array}
    convert, ndim = functools.partial(_fields_of, stored), len(outputs)
    arrays = for_each_output(convert, [array], ndim, stored.fields, common_chunks([array], ndim))
    return {field.name: own for field, own in zip(stored.fields, arrays, strict=True)}
