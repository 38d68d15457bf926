"""The aggregates: one class for each, and one file for each family. `declaration.py` says what a class must state."""

from .arguments import Arguments, Encoded, Restore, TypedOperand
from .backward import Backward
from .declaration import (
    AGGREGATES,
    BoundAggregate,
    DeclaredAggregate,
    Outcome,
    SqlForm,
    Takes,
    aggregate_in_sql,
    aggregate_named,
    aggregate_of,
)
from .extremes import Extreme, Max, MaxBy, Min, MinBy, may_be_nan, widened
from .moments import Mean, Std, Var
from .pairs import WIDE, DensePairs
from .quantiles import METHODS, Median, Quantile
from .regression import Corr, Cov, Intercept, OfTwoValues, Slope
from .sums import AllOf, AnyOf, Count, LogSumExp, Sum, WeightedSum
from .tallies import Tallies, position_along
from .weighted import Normalized, Weighted

__all__ = [
    "AGGREGATES",
    "METHODS",
    "WIDE",
    "AllOf",
    "AnyOf",
    "Arguments",
    "Backward",
    "BoundAggregate",
    "Corr",
    "Count",
    "Cov",
    "DeclaredAggregate",
    "DensePairs",
    "Encoded",
    "Extreme",
    "Intercept",
    "LogSumExp",
    "Max",
    "MaxBy",
    "Mean",
    "Median",
    "Min",
    "MinBy",
    "Normalized",
    "OfTwoValues",
    "Outcome",
    "Quantile",
    "Restore",
    "Slope",
    "SqlForm",
    "Std",
    "Sum",
    "Takes",
    "Tallies",
    "TypedOperand",
    "Var",
    "Weighted",
    "WeightedSum",
    "aggregate_in_sql",
    "aggregate_named",
    "aggregate_of",
    "may_be_nan",
    "position_along",
    "widened",
]
