"""Operands to typed terms."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .. import ir
from ..catalog.aggregates import DeclaredAggregate, Takes
from ..formula.nodes import (
    CausalNode,
    DistanceNode,
    FunctionNode,
    GreatCircleNode,
    InnerNode,
    LiteralNode,
    Node,
    OffsetNode,
    PairwiseNode,
    StepsNode,
    TaperNode,
    VariableNode,
    WindowNode,
    has_both_sides,
)
from ..formula.operands import Operand, node_of
from ..ir import F64, FALSE, I64, Constant, Pipeline, Variable
from . import arithmetic, frames, packing, relations, stored, terms, times, weights
from .reader import Reader
from .scope import Read
from .terms import Term, UserValue


class Binder(Reader):
    def term(self, operand: Operand) -> Term:
        return self.settled(node_of(operand))

    def bound_anew(self, node: Node) -> Term | UserValue:
        match node:
            case LiteralNode():
                return UserValue(node.value)
            case VariableNode():
                self.scope.check_unambiguous(node.name, node.side)
                return self.value(self.scope.read(node.name, node.side))
            case PairwiseNode():
                return self.value(stored.read_pairs(self.scope, node))
            case FunctionNode():
                return self._function(node)
            case InnerNode():
                return self._inner(node)
            case OffsetNode() | StepsNode() | DistanceNode() | GreatCircleNode():
                return relations.relation(self, node)
            case CausalNode():
                return relations.causal(self, node)
            case WindowNode():
                return weights.window(self, node)
            case TaperNode():
                return weights.taper(self, node)
        raise NotImplementedError(f"there is no rule to bind a {type(node).__name__}")

    def _function(self, node: FunctionNode) -> Term:
        op, args = node.function.name, node.args
        if op == "where":
            condition = terms.boolean(self.settled(args[0]), "the condition of xf.where")
            return arithmetic.choose(condition, self.item(args[1]), self.item(args[2]))
        if node.function.arity == 1:
            return arithmetic.unary(op, self.settled(args[0]))
        left, right = args
        if (lazily := self._compare_lazy_text(node)) is not None:
            return lazily
        if not has_both_sides(node):
            return arithmetic.binary(op, self.item(left), self.item(right))
        with self.scope.recording() as reads:
            result = arithmetic.binary(op, self.item(left), self.item(right))
        if result.expr.dtype == ir.BOOL or op == "subtract":  # A source's labels are set against a target's.
            relations.check_positions(*reads)
            frames.check_comparable(self.scope, *reads)
        return result

    def aggregated(self, operand: Operand, declared: type[DeclaredAggregate]) -> Term:
        """The value of an aggregate, with its gaps in a form that the aggregate skips."""
        node = node_of(operand)
        if isinstance(node, VariableNode):
            read = self.scope.record(self._values(node))
            value = self._without_fills(self.variable(read), packing.fill_values(read.array), declared.takes)
        else:
            value = self.settled(node)
        if value.nullable and declared.takes is Takes.BOOLEANS and not self.skipna:
            raise ValueError(
                f"{node!r} has missing values, which xf.{declared.name} cannot give. Fill them, or use skipna."
            )
        if value.nullable and declared.takes in (Takes.BOOLEANS, Takes.SUMMANDS) and self.skipna:
            return Term(ir.negation(terms.equals(value, 0)) if declared.neutral else terms.equals(value, 1))
        return value

    def _without_fills(self, value: Term, fills: list[np.generic], takes: Takes) -> Term:
        if not fills:
            return value
        x = value.expr
        is_fill = ir.any_of(ir.call("equal", x, ir.parameter(fill, x.dtype)) for fill in fills)
        if x.dtype.kind == "f" or takes in (Takes.FLOATS, Takes.PRESENCE):
            x = x if x.dtype.kind == "f" else ir.cast(x, F64)
            return Term(ir.call("where", is_fill, Constant(np.nan, x.dtype), x))
        if takes is Takes.SUMMANDS and self.skipna:
            return Term(ir.call("where", is_fill, Constant(0, x.dtype), x))
        return value  # The result is an integer, which has no NaN.

    def _values(self, node: VariableNode) -> Read:
        """Where values are wanted, a DataArray's own name means them, even if a dimension has that name too."""
        own = self.scope.namesake(node.name, node.side) if self.scope.home(node.side) is self.scope.obj else None
        return self.scope.peek(node.name if own is None else own, node.side)

    def read_if(self, operand: Operand, suits: Callable[[Read], bool]) -> Read | None:
        """What `operand` reads, if it is a bare variable that `suits`. Only then does it count as read."""
        node = node_of(operand)
        if isinstance(node, VariableNode) and suits(read := self._values(node)):
            return self.scope.record(read)
        return None

    def lazy_objects(self, operand: Operand, kinds: str = "OUS") -> Read | None:
        """What `operand` reads, if that is lazy text or objects. Only loading them can put them in order."""

        def stays_lazy(read: Read) -> bool:
            return read.chunks is not None and not (self.is_planning and read.is_coordinate)

        return self.read_if(operand, lambda read: read.array.dtype.kind in kinds and stays_lazy(read))

    def _compare_lazy_text(self, node: FunctionNode) -> Term | None:
        """== or != between lazy text and a string, chunk by chunk, so that the text need not be loaded."""
        texts = [arg.value for arg in node.args if isinstance(arg, LiteralNode) and isinstance(arg.value, str)]
        if node.function.name not in ("equal", "not_equal") or not texts or times.looks_like_date(texts[0]):
            return None
        left, right = map(Operand, node.args)
        if (read := self.lazy_objects(left, "OU") or self.lazy_objects(right, "OU")) is None:
            return None
        equal = Variable(read.array.data.map_blocks(operator.eq, texts[0], dtype=bool), read.axes, ir.BOOL)
        return Term(equal if node.function.name == "equal" else ir.negation(equal))

    def _inner(self, node: InnerNode) -> Term:
        kind, dims, skipna = node.kind, node.dims, node.skipna
        with self.scope.inner(dims) as role:
            term = self.settled(node.body)
        if term.texts is not None or (term.clock and kind == "sum" and term.clock.is_date):
            raise TypeError(f"an inner .{kind}() takes numbers; found {term.describe()}")
        body, term = term.expr, replace(term, nullable=term.nullable and kind != "sum")
        found = {axis.name: axis for axis in body.axes if axis.role == role}
        for dim in dims:
            if dim not in found:
                others = sorted({str(axis.name) for axis in body.axes})
                raise ValueError(f"{dim!r} is not a dimension of {node.body!r}, which has {others}")
            if found[dim].size == 0 and kind != "sum":
                raise ValueError(f"an inner .{kind}() over {dim!r} has nothing to take: its length is 0")
        if kind == "sum" and body.dtype.kind != "f":
            body = ir.cast(body, I64)
        over = tuple(found[dim] for dim in dims)
        skipna, missing = self.skipna if skipna is None else skipna, term.missing
        if missing != FALSE:  # Times have no NaN, so a second inner fold finds where the result is missing.
            neutral = Constant({"sum": 0, "min": -(times.NAT + 1), "max": times.NAT + 1}[kind], I64)
            body = ir.call("where", missing, neutral, body)
            everywhere = ir.call("bitwise_or", missing, ir.call("not_equal", body, body))
            missing = Pipeline("min" if skipna else "max", everywhere, over, skipna)
        return replace(term, expr=Pipeline(kind, body, over, skipna), missing=missing)
