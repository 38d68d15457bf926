"""The stage that a description stands for: the catalog's own tallies and formula, on stand-ins for the operands.

Stand-ins are never equal, so the tallies do not depend on which of a fold's operands happen to be.
"""

from __future__ import annotations

import math
from dataclasses import replace

from .. import ir
from ..catalog.aggregates import DeclaredAggregate, WeightedSum, aggregate_named
from ..ir import BOOL, F64, I64, TRUE, Axis, Constant, Expr, Fold, Variable, cast, parameter
from ..optimize.lowering import lower
from ..stages import Stage, Tally
from .description import MOMENTS, PICKS, Description
from .fields import Stored, StoredReal


def stand_ins(description: Description) -> dict[str, Expr]:
    """By the names of the aggregate's own fields."""
    types = {
        "value": description.value,
        "other": description.other,
        "weight": description.weights,
        "log_weight": description.log_weights,
        "key": description.key,
        "spoils": BOOL
        if "gaps" in [t.name for t in description.tallies] and description.aggregate != "logsumexp"
        else None,
    }
    return {name: Variable(n, (), dtype) for n, (name, dtype) in enumerate(types.items()) if dtype is not None}


def _aggregate(description: Description, where: Expr, fill: float, missing: int) -> DeclaredAggregate:
    name, dtype = description.aggregate, description.result
    declared, given = aggregate_named(name), dict[str, object](stand_ins(description))
    if name == "sum" and dtype.kind == "f" and (description.is_weighted or dtype != description.value):
        declared = WeightedSum
    if name in MOMENTS:
        given["fill"] = cast(parameter(fill, F64), dtype)
    if name in PICKS:
        given["fill"] = Constant(0, dtype)
    if "spoils" in given:
        given["missing"] = parameter(missing, I64 if name == "sum" else dtype)
    if description.ddof is not None:
        given["ddof"] = parameter(description.ddof, F64)
    if description.k is not None:
        given["rank"] = Axis("rank", "rank", description.k)
    return declared(dtype=dtype, skipna=description.skipna, where=where, **given)  # type: ignore[arg-type]


def _name(tally: Tally, description: Description) -> str:
    """That of the stored tally with the same meaning."""
    if tally.kind in PICKS:
        return "best"
    if tally.kind == "count":
        return next(own.name for own in reversed(description.tallies) if not own.name.startswith(("sum", "best")))
    operands = stand_ins(description)
    letters = {operands["value"]: "x", operands.get("other"): "y"}
    return "sum_" + ("".join(sorted(letters.get(ir.uncast(x), "") for x in tally.operands)) or "w")


def modelled(
    description: Description, fold: Fold | None = None, fill: float = math.nan, missing: int = 0
) -> tuple[Stage, list[Stored]]:
    """The stage, and the stored form of each of its tallies.

    It has the axes, conditions and groups of `fold`. With none, it has one axis of outputs, and no sources.
    """
    aggregate = _aggregate(description, TRUE if fold is None else fold.aggregate.where, fill, missing)
    if fold is None:
        fold = Fold(aggregate, (Axis("none", "source", 0),), (Axis("outputs", "shared", 1),))
    stage = lower(replace(fold, aggregate=aggregate, targets=frozenset()))  # Targets would change a mean's tallies.
    by_name = {own.name: own for own in description.tallies}
    stored = [by_name[_name(tally, description)] for tally in stage.tallies]
    tallies = tuple(
        replace(tally, digits=own.digits) if isinstance(own, StoredReal) else tally
        for tally, own in zip(stage.tallies, stored, strict=True)
    )
    return replace(stage, tallies=tallies, targets=fold.targets), stored
