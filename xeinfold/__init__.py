"""Folds over named dimensions for xarray. Importing this registers `.einfold` on Dataset and DataArray."""

from typing import TYPE_CHECKING

from . import explain
from .accessor import attention, finish, fold, merge, partial, smooth, vjp
from .explain.report import Plan
from .formula.aggregates import (
    Aggregate,
    all,
    any,
    corr,
    count,
    cov,
    intercept,
    logsumexp,
    max,
    max_by,
    mean,
    median,
    min,
    min_by,
    quantile,
    slope,
    std,
    sum,
    var,
)
from .formula.bins import bins
from .formula.operands import Operand, source, take, target, where
from .formula.pairs import (
    causal,
    cressman,
    distance,
    epanechnikov,
    exponential,
    gaspari_cohn,
    gaussian,
    great_circle,
    offset,
    overlap,
    pairwise,
    steps,
    taps,
    tricube,
    window,
)
from .options import set_options

if TYPE_CHECKING:
    from .sql_bridge import Context as Context

__version__ = "0.1.0"
__all__ = [
    "Aggregate",
    "Operand",
    "Plan",
    "all",
    "any",
    "attention",
    "bins",
    "causal",
    "corr",
    "count",
    "cov",
    "cressman",
    "distance",
    "epanechnikov",
    "explain",
    "exponential",
    "finish",
    "fold",
    "gaspari_cohn",
    "gaussian",
    "great_circle",
    "intercept",
    "logsumexp",
    "max",
    "max_by",
    "mean",
    "median",
    "merge",
    "min",
    "min_by",
    "offset",
    "overlap",
    "pairwise",
    "partial",
    "quantile",
    "set_options",
    "slope",
    "smooth",
    "source",
    "std",
    "steps",
    "sum",
    "take",
    "taps",
    "target",
    "tricube",
    "var",
    "vjp",
    "where",
    "window",
]


def __getattr__(name: str) -> "type[Context]":
    if name != "Context":
        raise AttributeError(f"module 'xeinfold' has no attribute {name!r}")
    try:
        from .sql_bridge import Context
    except ModuleNotFoundError as error:
        raise ImportError(f"xf.Context needs the extra [sql], as in pip install '.[sql]': {error}") from error
    return Context
