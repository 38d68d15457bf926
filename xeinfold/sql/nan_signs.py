"""Outside GROUP BY the host orders NaN by its sign, below or above every number. Kernels keep no such sign."""

from __future__ import annotations

import functools
import math

from datafusion import SessionContext

from ..arrays import DType
from ..catalog.functions import FUNCTIONS
from .declined import Declined
from .values import SqlValue

_OF_THE_CPU = math.copysign(1, float("inf") - float("inf"))
_MAY_MAKE_NAN = ("add", "subtract", "multiply", "divide", "sin", "cos", "tan", "aggregate")


@functools.cache
def _of_a_logarithm(dtype: DType) -> float:
    """It depends on the type, and on the math library that the host was built with."""
    query = f"SELECT ln(arrow_cast(-2, 'Float{8 * dtype.itemsize}'))"
    return math.copysign(1, SessionContext().sql(query).to_arrow_table()[0][0].as_py())


def _is_ordinary_number(value: SqlValue) -> bool:
    if value.op == "cast":
        return _is_ordinary_number(value.args[0])
    return value.op == "literal" and 1e-9 < abs(value.number) < 1e9


def _is_scaling(value: SqlValue) -> bool:
    """Whether it multiplies or divides by an ordinary number, which makes no NaN."""
    numbers = {"multiply": value.args, "divide": value.args[1:]}.get(value.op, ())
    return any(map(_is_ordinary_number, numbers))


def _signs(operand: SqlValue, inputs_are_finite: bool) -> frozenset[float]:
    """The signs that a NaN in `operand` can have. A stored NaN is NULL, so each one is computed."""

    @functools.cache
    def is_finite(value: SqlValue) -> bool:
        keeps = value.op not in FUNCTIONS or FUNCTIONS[value.op].finite or _is_scaling(value)
        keeps |= value.op == "sqrt"  # The root of what may be negative was declined.
        return inputs_are_finite and keeps and all(map(is_finite, value.args))

    @functools.cache
    def signs(value: SqlValue) -> frozenset[float]:
        if value.dtype.kind != "f" or is_finite(value):
            return frozenset()
        passed = frozenset[float]().union(*map(signs, value.args))
        if value.op == "log":
            return passed | {_of_a_logarithm(value.dtype)}
        if value.op in ("add", "subtract") and any(map(is_finite, value.args)):
            return passed
        if value.op in ("absolute", "sign"):
            return frozenset(map(abs, passed))
        if value.op == "negative":
            return frozenset(-sign for sign in passed)
        makes_nan = value.op in _MAY_MAKE_NAN and not _is_scaling(value)
        return passed | {_OF_THE_CPU} if makes_nan else passed

    return signs(operand)


def may_be_nan(operand: SqlValue) -> bool:
    """Whether finite inputs can make it NaN."""
    return bool(_signs(operand, inputs_are_finite=True))


def wins(extreme: SqlValue, greatest: bool) -> bool:
    """Whether a NaN among the rows is the result of a MIN or a MAX."""
    if extreme.folding.finite:
        return True
    # The inputs may not have been read, so the NaN that finite ones can make comes first.
    signs = _signs(extreme.args[0], inputs_are_finite=True)
    if len(signs) > 1:
        raise Declined("a MIN or MAX outside GROUP BY that may meet NaN of either sign")
    signs = signs or _signs(extreme.args[0], inputs_are_finite=False)
    return (1 if greatest else -1) in (signs if len(signs) < 2 else {_OF_THE_CPU})
