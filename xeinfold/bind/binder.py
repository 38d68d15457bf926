"""Operands to typed terms."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from .. import ir
from ..catalog.aggregates import DeclaredAggregate, Takes
from ..formula.nodes import (
    CausalNode,
    DistanceNode,
    FunctionNode,
    GreatCircleNode,
    InnerNode,
    IsinNode,
    LiteralNode,
    Node,
    OffsetNode,
    OverlapNode,
    PairwiseNode,
    StepsNode,
    TakeNode,
    TaperNode,
    TapsNode,
    VariableNode,
    WindowNode,
    has_both_sides,
)
from ..formula.operands import Operand, node_of
from ..ir import F64, Constant, Variable
from . import arithmetic, comparable, inner, overlaps, packing, relations, stored, terms, times, weights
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
                return inner.fold(self, node)
            case TakeNode():
                return inner.take(self, node)
            case IsinNode():
                return inner.isin(self, node)
            case OffsetNode() | StepsNode() | DistanceNode() | GreatCircleNode():
                return relations.relation(self, node)
            case CausalNode():
                return relations.causal(self, node)
            case WindowNode():
                return weights.window(self, node)
            case TaperNode():
                return weights.taper(self, node)
            case TapsNode():
                return weights.taps(self, node)
            case OverlapNode():
                return overlaps.overlap(self, node)
        raise NotImplementedError(f"there is no rule to bind a {type(node).__name__}")

    def _function(self, node: FunctionNode) -> Term:
        op, args = node.function.name, node.args
        if op == "where":
            condition = terms.boolean(self.settled(args[0]), "the condition of xf.where")
            return arithmetic.choose(condition, self.item(args[1]), self.item(args[2]))
        if node.function.arity == 1:
            return arithmetic.unary(op, self.settled(args[0]))
        left, right = args
        is_square = op == "power" and isinstance(right, LiteralNode) and right.value == 2
        if is_square and isinstance(left, DistanceNode) and left.features:
            return relations.squared_distance(self, left)
        if (lazily := self._compare_lazy_text(node)) is not None:
            return lazily
        if not has_both_sides(node):
            return arithmetic.binary(op, self.item(left), self.item(right))
        with self.scope.recording() as reads:
            result = arithmetic.binary(op, self.item(left), self.item(right))
        if result.expr.dtype == ir.BOOL or op == "subtract":  # A source's labels are set against a target's.
            relations.check_positions(*reads)
            comparable.check_comparable(self.scope, *reads)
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
