"""The tapers: weights that fall with the distance d between a target and a source. Users know them as kernels.

A formula is given u = |d| / width and also u², since the square of a Euclidean distance needs no root.
"""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from ..ir import F64, Constant, Expr, call
from ..rounding import DECAYS

_ZERO, _ONE = Constant(0, F64), Constant(1, F64)


@dataclass(frozen=True, eq=False)
class Taper(abc.ABC):
    name: str  # of the public function
    width_name: str  # of that function's argument
    is_zero_at_edge: ClassVar[bool]

    @abc.abstractmethod
    def reach(self, truncate: float | None) -> float | None:
        """The u beyond which a source takes no part, or None if they all do."""

    @abc.abstractmethod
    def weight(self, u: Expr, square: Expr, reach: float | None) -> Expr:
        """The weight within the reach."""

    def __reduce__(self) -> tuple[object, ...]:
        return named, (self.name,)


@dataclass(frozen=True, eq=False)
class CompactTaper(Taper):
    """It comes down to 0 at u = `support`."""

    formula: Callable[[Expr, Expr], Expr]
    support: float
    is_zero_at_edge = True

    def reach(self, truncate: float | None) -> float:
        return self.support

    def weight(self, u: Expr, square: Expr, reach: float | None) -> Expr:
        return call("maximum", self.formula(u, square), _ZERO)


@dataclass(frozen=True, eq=False)
class DecayingTaper(Taper):
    """It is exp(`logarithm`), which is never 0, so the user says where to truncate it."""

    logarithm: Callable[[Expr, Expr], Expr]
    decay: Callable[[float], float]  # how far the logarithm has fallen at a given u
    is_zero_at_edge = False

    def reach(self, truncate: float | None) -> float | None:
        return truncate

    def weight(self, u: Expr, square: Expr, reach: float | None) -> Expr:
        decay = math.inf if reach is None else self.decay(reach)
        bound = next((bound for bound in DECAYS if decay <= bound), None)
        return Expr("exp", (self.logarithm(u, square),), F64, bound)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The coefficients start with that of the highest power."""
    total: Expr = Constant(coefficients[0], F64)
    for coefficient in coefficients[1:]:
        total = call("add", call("multiply", total, x), Constant(coefficient, F64))
    return total


def _gaussian(u: Expr, square: Expr) -> Expr:
    return call("multiply", square, Constant(-0.5, F64))


def _cressman(u: Expr, square: Expr) -> Expr:
    return call("divide", call("subtract", _ONE, square), call("add", _ONE, square))


def _tricube(u: Expr, square: Expr) -> Expr:
    base = call("subtract", _ONE, call("multiply", square, u))
    return call("multiply", call("multiply", base, base), base)


def _gaspari_cohn(u: Expr, square: Expr) -> Expr:
    # The outer piece has (2 − u)⁴ taken out as a factor, since its terms would cancel near u = 2.
    left = call("subtract", Constant(2, F64), u)
    fourth = call("multiply", call("multiply", left, left), call("multiply", left, call("absolute", left)))
    outer = call("divide", call("multiply", fourth, _polynomial(u, (1 / 12, 1 / 6, -1 / 24))), u)
    return call("where", call("less_equal", u, _ONE), _polynomial(u, (-1 / 4, 1 / 2, 5 / 8, -5 / 3, 0, 1)), outer)


TAPERS: dict[str, Taper] = {
    taper.name: taper
    for taper in (
        DecayingTaper("gaussian", "sigma", _gaussian, decay=lambda u: u * u / 2),
        DecayingTaper("exponential", "scale", lambda u, square: call("negative", u), decay=lambda u: u),
        CompactTaper("epanechnikov", "radius", lambda u, square: call("subtract", _ONE, square), support=1),
        CompactTaper("tricube", "radius", _tricube, support=1),
        CompactTaper("cressman", "radius", _cressman, support=1),
        CompactTaper("gaspari_cohn", "c", _gaspari_cohn, support=2),
    )
}


def named(name: str) -> Taper:
    try:
        return TAPERS[name]
    except KeyError:
        raise LookupError(f"the taper {name!r} is not declared in the catalog") from None
