"""Operands to typed terms."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .. import ir
from ..formula.operands import Operand
from ..formula.pairs import KERNELS, RELATIONS
from ..ir import F64, FALSE, I64, Constant, Pipeline, Variable
from . import frames, packing, relations, terms, times, weights
from .reader import Reader
from .scope import Read
from .terms import Literal, Term


class Binder(Reader):
    def item(self, node: Operand) -> Term | Literal:
        op, args = node._op, node._args
        if op == "literal":
            return Literal(node._options["value"])
        if op in ("source", "target"):
            self.scope.check_unambiguous(node._options["name"], op)
            return self.variable(self.scope.read(node._options["name"], op))
        if op == "inner":
            return self._inner(node)
        if op == "where":
            condition = terms.boolean(self.term(args[0]), "the condition of xf.where")
            return terms.choose(condition, self.item(args[1]), self.item(args[2]))
        if op in RELATIONS:
            return relations.relation(self, node)
        if op == "window":
            return weights.window(self, node)
        if op in KERNELS:
            return weights.kernel(self, node)
        if len(args) == 1:
            return terms.unary(op, self.term(args[0]))
        if (lazily := self._compare_lazy_text(node)) is not None:
            return lazily
        left, right = self.item(args[0]), self.item(args[1])
        result = terms.binary(op, left, right)
        if (result.expr.dtype == ir.BOOL or op == "subtract") and {arg._op for arg in args} == {"source", "target"}:
            relations.check_positions(*self.scope.reads[-2:])
            frames.check_comparable(self.scope, *self.scope.reads[-2:])
        return result

    def aggregated(self, node: Operand, kind: str) -> Term:
        """The value of an aggregate of `kind`, with its gaps in a form that the aggregate skips."""
        if node._op in ("source", "target"):
            read = self._read_values(node)
            value = self._without_fills(self.variable(read), packing.fill_values(read.array), kind)
        else:
            value = self.term(node)
        if value.nullable and kind in ("any", "all") and not self.skipna:
            raise ValueError(f"{node!r} has missing values, which xf.{kind} cannot give. Fill them, or use skipna.")
        if value.nullable and kind in ("any", "all", "sum") and self.skipna:
            return Term(ir.negation(terms.equals(value, 0)) if kind == "all" else terms.equals(value, 1))
        return value

    def _without_fills(self, value: Term, fills: list[np.generic], kind: str) -> Term:
        if not fills:
            return value
        x = value.expr
        is_fill = ir.any_of(ir.call("equal", x, ir.parameter(fill, x.dtype)) for fill in fills)
        if x.dtype.kind == "f" or kind in ("mean", "var", "std", "logsumexp", "count"):
            x = x if x.dtype.kind == "f" else ir.cast(x, F64)
            return Term(ir.call("where", is_fill, Constant(np.nan, x.dtype), x))
        if kind == "sum" and self.skipna:
            return Term(ir.call("where", is_fill, Constant(0, x.dtype), x))
        return value  # The result is an integer, which has no NaN.

    def _read_values(self, node: Operand) -> Read:
        """Where values are wanted, a DataArray's own name means them, even if a dimension has it too."""
        name = node._options["name"]
        own = self.scope.namesake(name, node._op) if self.scope.home(node._op) is self.scope.obj else None
        return self.scope.read(name if own is None else own, node._op)

    def read_if(self, node: Operand, suits: Callable[[Read], bool]) -> Read | None:
        """What `node` reads, if it is a bare variable that `suits`."""
        if node._op not in ("source", "target"):
            return None
        if suits(read := self._read_values(node)):
            return read
        self.scope.reads.pop()
        return None

    def lazy_objects(self, node: Operand, kinds: str = "OUS") -> Read | None:
        """What `node` reads, if that is lazy text or objects. Only loading them can put them in order."""

        def stays_lazy(read: Read) -> bool:
            return read.chunks is not None and not (self._planning and read.is_coordinate)

        return self.read_if(node, lambda read: read.array.dtype.kind in kinds and stays_lazy(read))

    def _compare_lazy_text(self, node: Operand) -> Term | None:
        texts = [arg._options["value"] for arg in node._args if isinstance(arg._options.get("value"), str)]
        if node._op not in ("equal", "not_equal") or not texts or times.looks_like_date(texts[0]):
            return None
        if (read := self.lazy_objects(node._args[0], "OU") or self.lazy_objects(node._args[1], "OU")) is None:
            return None
        equal = Variable(read.array.data.map_blocks(operator.eq, texts[0], dtype=bool), read.axes, ir.BOOL)
        return Term(equal if node._op == "equal" else ir.negation(equal))

    def _inner(self, node: Operand) -> Term:
        kind, dims, skipna = (node._options[name] for name in ("kind", "dims", "skipna"))
        with self.scope.inner(dims) as role:
            term = self.term(node._args[0])
        if term.texts is not None or (term.clock and kind == "sum" and term.clock.is_date):
            raise TypeError(f"an inner .{kind}() takes numbers; found {term.describe()}")
        body, term = term.expr, replace(term, nullable=term.nullable and kind != "sum")
        found = {axis.name: axis for axis in body.axes if axis.role == role}
        for dim in dims:
            if dim not in found:
                others = sorted({str(axis.name) for axis in body.axes})
                raise ValueError(f"{dim!r} is not a dimension of {node._args[0]!r}, which has {others}")
            if found[dim].size == 0 and kind != "sum":
                raise ValueError(f"an inner .{kind}() over {dim!r} has nothing to take: its length is 0")
        if kind == "sum" and body.dtype.kind != "f":
            body = ir.cast(body, I64)
        over = tuple(found[dim] for dim in dims)
        skipna, missing = self.skipna if skipna is None else skipna, term.missing
        if missing != FALSE:  # Times have no NaN to carry this.
            neutral = Constant({"sum": 0, "min": -(times.NAT + 1), "max": times.NAT + 1}[kind], I64)
            body = ir.call("where", missing, neutral, body)
            everywhere = ir.call("bitwise_or", missing, ir.call("not_equal", body, body))
            missing = Pipeline("min" if skipna else "max", everywhere, over, skipna)
        return replace(term, expr=Pipeline(kind, body, over, skipna), missing=missing)
