"""An emitter for each elementwise function of the catalog."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Protocol

from ..ir import Expr
from . import division, elementary, trigonometry
from .code import Value


class Evaluator(Protocol):
    """A place in a kernel's code, where expressions can be computed."""

    def value(self, expr: Expr) -> Value: ...

    def at(self) -> Evaluator:
        """A copy for use within a branch, so that what is computed there is forgotten after it."""


def _wrap(d: Value, period: Value) -> Value:
    if d.dtype.kind == "f":
        return d - period * d.code.intrinsic("floor", d / period + 0.5)
    rest = (d + period // 2) % period
    return (rest < 0).select(rest + period, rest) - period // 2


def _power(x: Value, y: Value) -> Value:
    if x.dtype.kind == "f":
        return elementary.power(x, y)
    code = x.code
    base, left = (code.local(value) for value in code.matched(x, y))
    result = code.local(1, x.dtype, base.get().width)
    with code.loop_while(lambda: (left.get() > 0).any()):
        result.set(((left.get() > 0) & (left.get() & 1).equals(1)).select(result.get() * base.get(), result.get()))
        base.set(base.get() * base.get())
        left.set(left.get() >> 1)
    return result.get()


def _exp(node: Expr, site: Evaluator) -> Value:
    x = site.value(node.args[0])
    return elementary.exp_in_range(x) if node.detail else elementary.exp(x)


def _arc(node: Expr, site: Evaluator) -> Value:
    return trigonometry.arc(site.value(node.args[0]), lambda: site.at().value(node.args[1]))


# Most emitters need only the values of the arguments.
_OF_VALUES: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": division.floor_divide,
    "remainder": division.remainder,
    "power": _power,
    "negative": operator.neg,
    "absolute": abs,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": Value.equals,
    "not_equal": Value.differs,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "minimum": lambda a, b: b.is_nan().select(b, a.at_most(b)),
    "maximum": lambda a, b: b.is_nan().select(b, a.at_least(b)),
    "isnan": Value.is_nan,
    "isfinite": Value.is_finite,
    "weighs": lambda w: abs(w) > 0,
    "is_at": Value.equals,
    "where": Value.select,
    "gate": lambda inside, x: inside.select(x, 0),
    "reach": lambda inside: inside,
    "wrap": _wrap,
    "sqrt": lambda x: x.code.intrinsic("sqrt", x),
    "log": elementary.log,
    "log2": lambda x: elementary.scaled_log(x, elementary.LOG2_E),
    "log10": lambda x: elementary.scaled_log(x, elementary.LOG10_E),
    "log1p": elementary.log1p,
    "expm1": elementary.expm1,
    "erf": elementary.erf,
    "floor": lambda x: x.code.intrinsic("floor", x),
    "ceil": lambda x: x.code.intrinsic("ceil", x),
    "rint": lambda x: x.code.intrinsic("rint", x),
    "sign": lambda x: (x > 0).select(1, (x < 0).select(-1, abs(x))),
    "radians": lambda x: x * (math.pi / 180),
    "degrees": lambda x: x * (180 / math.pi),
    "hypot": trigonometry.hypot,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "tan": trigonometry.tan,
    "sinc": trigonometry.sinc,
    "arcsin": trigonometry.arcsin,
    "arccos": trigonometry.arccos,
    "arctan": lambda x: trigonometry.arctan2(x, x.code.value(1, x.dtype)),
    "arctan2": trigonometry.arctan2,
    "tanh": elementary.tanh,
}
_OF_NODES: dict[str, Callable[[Expr, Evaluator], Value]] = {
    "cast": lambda node, site: site.value(node.args[0]).to(node.dtype),
    "exp": _exp,
    "arc": _arc,
}
EMITTED = (*_OF_VALUES, *_OF_NODES)
# These compute an argument only where it is needed, so it must not be computed ahead of them.
LAZY = frozenset({"arc"})


def emit(node: Expr, site: Evaluator) -> Value:
    if node.op in _OF_NODES:
        return _OF_NODES[node.op](node, site)
    if node.op not in _OF_VALUES:
        raise LookupError(f"the function {node.op!r} has no emitter")
    return _OF_VALUES[node.op](*[site.value(arg) for arg in node.args])
