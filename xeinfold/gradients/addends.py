"""A derivative as a sum of products. Their factors stay apart, so that each can go to its own side of a fold."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse

import numpy as np

from .. import ir
from ..arrays import DType
from ..catalog.aggregates import may_be_nan
from ..ir import F32, TRUE, Axis, Constant, Expr, call, cast
from ..optimize.factors import plain_factors
from ..rounding import MOST_ADDENDS, MOST_TERMS

_KEEPING_NAN = ("multiply", "add", "subtract", "negative", "cast", "exp", "absolute")


@dataclass(frozen=True)
class Addend:
    """The product of `factors` where all `conditions` hold, and exactly 0 elsewhere."""

    factors: tuple[Expr, ...] = ()
    conditions: tuple[Expr, ...] = ()
    features: frozenset[Axis] = frozenset()  # the axes of the inner folds that it has entered
    places: tuple[tuple[Axis, Expr], ...] = ()  # Along these axes it is 0, but at one position.

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.factors + self.conditions

    def times(self, *factors: Expr) -> Addend:
        listed, conditions = list(self.factors), list(self.conditions)
        for factor in factors:
            while factor.op == "gate":
                conditions.append(factor.args[0])
                factor = factor.args[1]
            listed += factors_in(factor)
        if len(listed) > MOST_TERMS:
            listed = [product(listed)]
        return replace(self, factors=tuple(listed), conditions=tuple(ir.conjuncts(*conditions)))

    def where(self, *conditions: Expr) -> Addend:
        return replace(self, conditions=tuple(ir.conjuncts(*self.conditions, *conditions)))

    def split(self, is_first: Callable[[Expr], bool]) -> tuple[Addend, Addend]:
        """Two addends whose product is this one. The second keeps the features and the places."""
        first = Addend(tuple(filter(is_first, self.factors)), tuple(filter(is_first, self.conditions)))
        factors, conditions = (tuple(filterfalse(is_first, own)) for own in (self.factors, self.conditions))
        return first, replace(self, factors=factors, conditions=conditions)

    def joined(self, other: Addend) -> Addend:
        """The product of the two."""
        both = self.factors + other.factors, self.conditions, self.features | other.features, self.places + other.places
        return Addend(*both).where(*other.conditions)

    def expr(self, dtype: DType = F32) -> Expr:
        value, condition = product(self.factors, dtype), ir.all_of(self.conditions)
        return value if condition == TRUE else call("where", condition, value, Constant(0, value.dtype))


def factors_in(expr: Expr) -> list[Expr]:
    """The factors of a product, each in the type that it is computed in. Those that are 1 are left out."""
    found, stack = list[Expr](), [expr]
    while stack:
        factor = stack.pop()
        if factor.op == "cast" and factor.args[0].dtype.kind == "f":
            stack.append(factor.args[0])
        elif len(parts := plain_factors(factor)) > 1 and len(found) + len(stack) < MOST_TERMS:
            stack += reversed(parts)
        elif factor != Constant(1, factor.dtype):
            found.append(factor)
    return found


def product(factors: Sequence[Expr], least: DType = F32) -> Expr:
    dtype = np.result_type(least, *(factor.dtype for factor in factors))
    return ir.chain("multiply", (cast(factor, dtype) for factor in factors)) or Constant(1, dtype)


def is_nonzero(x: Expr) -> Expr:
    return call("not_equal", x, Constant(0, x.dtype))


def presence(expr: Expr) -> list[Expr]:
    """Conditions that `expr` is not NaN, each along as few axes as can be. They overlook 0 × ∞ and ∞ − ∞."""
    parts = ir.largest_parts([expr], lambda node: node.op not in _KEEPING_NAN or not node.axes)
    return [ir.present(part) for part in parts if part.dtype.kind == "f" and may_be_nan(part)]


def _without(factors: Iterable[Expr], common: Counter[Expr]) -> tuple[Expr, ...]:
    return tuple((Counter(factors) - common).elements())


def _apart(a: Addend, b: Addend) -> tuple[Addend, Addend, Addend]:
    """What the two have in common, and the rest of each."""
    factors = Counter(a.factors) & Counter(b.factors)
    conditions = tuple(condition for condition in a.conditions if condition in b.conditions)
    first, second = (
        Addend(_without(each.factors, factors), tuple(c for c in each.conditions if c not in conditions))
        for each in (a, b)
    )
    return replace(a, factors=tuple(factors.elements()), conditions=conditions), first, second


def added(a: Addend, b: Addend, least: DType = F32) -> Addend:
    """The sum as one addend, with the common factors outside. The two must have the same features and places."""
    common, *rests = _apart(a, b)
    dtype = np.result_type(least, *(factor.dtype for rest in rests for factor in rest.factors))
    either = ir.any_of(ir.all_of(rest.conditions) for rest in rests)
    return common.times(call("add", *(rest.expr(dtype) for rest in rests))).where(either)


def _are_worth_adding(a: Addend, b: Addend) -> bool:
    """Not if their sum would vary along more axes than either, for then no fold could take it apart."""
    first, second = (ir.axes_of(rest.parts) for rest in _apart(a, b)[1:])
    return first <= second or second <= first


def collected(addends: Iterable[Addend]) -> list[Addend]:
    """The same sum in few addends."""
    kinds: dict[object, list[Addend]] = {}
    for addend in addends:
        alike = kinds.setdefault((addend.features, addend.places), [])
        found = (n for n, other in enumerate(alike) if len(alike) >= MOST_ADDENDS or _are_worth_adding(other, addend))
        if (at := next(found, None)) is None:
            alike.append(addend)
        else:
            alike[at] = added(alike[at], addend)
    return [addend for alike in kinds.values() for addend in alike]


def inner_fold(kind: str, body: Expr, over: Sequence[Axis]) -> Expr:
    """It gets axes of its own, since the fold around it may have `over` as well."""
    own = {axis: axis._replace(role=f"{kind} along {axis.role}") for axis in over}
    return ir.Pipeline(kind, with_free_axes(body, own), tuple(own.values()), False)


def with_free_axes(expr: Expr, new: Mapping[Axis, Axis]) -> Expr:
    """`expr` along other axes. Unlike `ir.renamed`, it leaves alone an inner fold over one of them."""
    done: dict[Expr, Expr] = {}
    for node in ir.children_first(expr, stop=lambda node: node.axes.isdisjoint(new)):
        if node.axes.isdisjoint(new):
            done[node] = node
        elif isinstance(node, ir.Variable):
            done[node] = ir.renamed(node, new)
        elif isinstance(node, ir.Pipeline) and not new.keys().isdisjoint(node.over):
            done[node] = node.with_args((with_free_axes(node.args[0], {a: new[a] for a in node.axes if a in new}),))
        else:
            done[node] = node.with_args(tuple(done[arg] for arg in node.args))
    return done[expr]
