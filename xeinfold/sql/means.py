"""Equations that join SQL's separate folds, Σ w·x and Σ w, into one weighted mean.

They apply only if every input is finite and not huge. Otherwise a NaN or an overflow could make the two forms differ.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .. import ir
from ..catalog.aggregates import DeclaredAggregate, Max, Mean, Sum
from ..ir import F64, Constant, Expr, Fold, Variable

Producer = Callable[[Expr], Fold | None]


def _beside(fold: Fold, result: Expr, kind: type[DeclaredAggregate], producer: Producer) -> Fold | None:
    """The fold of that `kind` that gives `result`, in `fold`'s axes, if it takes the same pairs for each target."""
    other = producer(result)
    if other is None or not isinstance(result, Variable) or not result.axes <= set(fold.outputs):
        return None
    other = ir.renamed(other, dict(zip(other.outputs, result.dims, strict=True)))
    differences = set(ir.conjuncts(fold.mask)) ^ set(ir.conjuncts(other.mask))
    same_pairs = other.sources == fold.sources and ir.axes_of(differences).isdisjoint(fold.sources)
    is_no_stricter = differences <= set(ir.conjuncts(fold.mask))
    return other if same_pairs and is_no_stricter and type(other.aggregate) is kind else None


def _mean(fold: Fold, weight: Expr, x: Expr, producer: Producer, is_finite: Callable[[Expr], bool]) -> Fold | None:
    if weight.op != "exp" or weight.dtype != F64 or not is_finite(x):
        return None
    mean = Mean(value=x, dtype=F64, skipna=False, weight=weight, fill=Constant(np.nan, F64))
    # exp(s − max s) is the log-weight s. With no shift the weights stay as they are, and overflow as in the host.
    if (shifted := weight.args[0]).op == "subtract" and is_finite(score := shifted.args[0]):
        shift = shifted.args[1]
        shift = shift.args[0] if shift.op == "maximum" and isinstance(shift.args[1], Constant) else shift
        if (peak := _beside(fold, shift, Max, producer)) is not None and peak.aggregate.value == score:
            mean = replace(mean, weight=None, log_weight=score)
    return replace(fold, aggregate=mean)


def _orders(product: Expr) -> list[tuple[Expr, ...]]:
    return [product.args, product.args[::-1]] if product.op == "multiply" else []


def divided_after(total: Fold, divisor: Expr, producer: Producer, is_finite: Callable[[Expr], bool]) -> Fold | None:
    """Σ w·x / Σ w. `divisor` is in `total`'s axes."""
    if type(total.aggregate) is Sum and (norm := _beside(total, divisor, Sum, producer)) is not None:
        for weight, x in _orders(total.aggregate.value):
            if weight == norm.aggregate.value:
                return _mean(total, weight, x, producer, is_finite)
    return None


def divided_within(total: Fold, producer: Producer, is_finite: Callable[[Expr], bool]) -> Fold | None:
    """Σ (w / Σ w)·x, for shifted weights. Unshifted ones could overflow in w·x and not here."""
    for share, x in _orders(total.aggregate.value) if type(total.aggregate) is Sum else []:
        if share.op == "divide":
            weighted = replace(total.aggregate, value=ir.call("multiply", share.args[0], x))
            mean = divided_after(replace(total, aggregate=weighted), share.args[1], producer, is_finite)
            if mean is not None and isinstance(mean.aggregate, Mean) and mean.aggregate.log_weight is not None:
                return mean
    return None
