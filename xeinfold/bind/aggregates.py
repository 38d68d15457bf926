"""A user's aggregate to the IR's, with the result's type."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from .. import ir
from ..formula.aggregates import Aggregate
from ..formula.operands import Operand
from ..ir import BOOL, F32, F64, FALSE, I64, TRUE, Axis, Constant, Expr, Variable, call, cast, parameter
from . import terms, times
from .binder import Binder
from .scope import Read
from .terms import Literal, Term
from .times import NAT


@dataclass(frozen=True)
class BoundAggregate:
    aggregate: ir.Aggregate
    restore: Callable[[Any], Any] | None = None  # from the kernel's integers to times or text


@dataclass(frozen=True)
class Setting:
    """What an aggregate needs to know of the fold around it."""

    fill_value: Any
    has_pairs: Callable[[int], bool]  # whether the mask surely leaves each target so many, given enough sources


def _is_missing(value: Any) -> bool:
    return value is None or bool(pd.isna(value))


def _numeric_fill(value: Any) -> Any:
    if value is None:
        return math.nan
    if not isinstance(value, numbers.Real | np.bool_) or isinstance(value, np.timedelta64):
        raise TypeError(f"fill_value must be a number for this aggregate; found {value!r}")
    return value


def _fill_and_nan(value: Any, dtype: np.dtype[Any]) -> Any:
    if dtype.kind not in "cf":
        return np.array([value, np.nan], object)
    is_complex = dtype.kind == "c" and np.iscomplexobj(value)
    return np.array([value if is_complex else _numeric_fill(value), np.nan], dtype)


def _time_fill(value: Any, term: Term) -> tuple[Term, int]:
    """The term and the fill value in one tick."""
    if _is_missing(value):
        return term, NAT
    term, fill = terms.same_scale(term, terms.settle(Literal(value), term), "fill_value")
    if fill.describe() != term.describe():
        raise TypeError(f"fill_value must be {term.describe()} for this aggregate; found {value!r}")
    assert isinstance(fill.expr, Variable)
    return term, int(fill.expr.values)


def _widened(dtype: np.dtype[Any], fill: Any) -> np.dtype[Any]:
    if dtype.kind == "f":
        return dtype
    low, high = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if math.isfinite(fill) and fill == int(fill):
        if low <= int(fill) <= high:
            return dtype
        return np.result_type(dtype, np.min_scalar_type(int(fill)) if abs(fill) < 2**63 else F64)
    return F32 if dtype.itemsize <= 2 and dtype != BOOL else F64


def _look_up_texts(texts: Any, codes: Any) -> Any:
    return np.asarray(texts)[codes.ravel()].reshape(codes.shape)


def _blockwise(function: Callable[..., Any], *args: Any) -> Callable[[Any], Any]:
    """`function(*args, array)`, on an array in memory or on each chunk of a lazy one."""

    def apply(array: Any) -> Any:
        if isinstance(array, np.ndarray):
            return function(*args, array)
        dtype = function(*args, np.zeros(0, array.dtype)).dtype
        return array.map_blocks(functools.partial(function, *args), meta=np.empty((0,) * array.ndim, dtype))

    return apply


def _look_up_lazily(texts: Any, extra: Any, places: Any) -> Any:
    import dask.array as da

    table = (
        texts
        if extra is None
        else da.concatenate([texts.astype(np.result_type(texts.dtype, extra)), da.from_array(extra, -1)])
    )
    index = tuple(range(places.ndim))
    return da.blockwise(
        _look_up_texts,
        index,
        table,
        (-1,),
        places,
        index,
        concatenate=True,
        meta=np.empty((0,) * places.ndim, table.dtype),
    )


def _is_opaque(read: Read) -> bool:
    """Whether kernels cannot hold these values. They can still pick among their places."""
    dtype = read.array.dtype
    if not isinstance(dtype, np.dtype):
        return False
    if dtype.kind == "O" and read.chunks is None:
        values = read.array.to_numpy()
        kind = pd.api.types.infer_dtype(values.ravel())
        return kind in ("mixed", "mixed-integer", "complex") and not any(map(times.is_cftime, values.flat))
    return dtype.kind in "cV" or (dtype.kind == "f" and dtype.itemsize > 8)


def _may_be_nan(expr: Expr) -> bool:
    """False only where the labels and the formula rule NaN out."""

    def is_safe(node: Expr) -> bool:
        if isinstance(node, Variable):
            return node.label and bool(np.isfinite(node.values).all())
        if node.op == "sqrt":
            return all(t.op == "multiply" and t.args[0] == t.args[1] for t in ir.terms(node.args[0], "add"))
        return node.op in ("constant", "cast", "add", "subtract", "multiply", "negative", "absolute", "arc", "wrap")

    nodes = ir.walk(expr, stop=lambda node: node.dtype.kind != "f")
    return not all(is_safe(node) for node in nodes if node.dtype.kind == "f")


class AggregateBinder:
    def __init__(self, binder: Binder, spec: Aggregate, value: Operand, setting: Setting) -> None:
        self.binder, self.spec, self.setting, self.kind = binder, spec, setting, spec._kind
        self.value = self._value(value)
        self.name = f"xf.{self.kind}"

    def _value(self, value: Operand) -> Term:
        """Counting lazy text, or picking from it, needs no order of it, and so no loading."""
        read = self.binder.lazy_objects(value) if self.kind in ("count", "min_by", "max_by") else None
        if read is None and self.kind.endswith("_by"):
            read = self.binder.read_if(value, _is_opaque)
        if read is None:
            return self.binder.aggregated(value, self.kind)
        data = read.array.data
        if self.kind == "count":
            return Term(
                call(
                    "where",
                    Variable(data.map_blocks(pd.isna, dtype=bool), read.axes, BOOL),
                    Constant(np.nan, F32),
                    Constant(0, F32),
                )
            )
        places = Variable(np.arange(data.size).reshape(data.shape), read.axes, I64)
        if not self.binder.skipna or data.dtype.kind not in "Ocf":
            return Term(places, texts=data.ravel())
        is_missing = np.asarray(pd.isna(data)) if read.chunks is None else data.map_blocks(pd.isna, dtype=bool)
        return Term(places, texts=data.ravel(), missing=Variable(is_missing, read.axes, BOOL))

    def bind(self) -> BoundAggregate:
        if self.kind in ("mean", "var", "std"):
            return self._moment()
        if self.kind in ("min", "max", "min_by", "max_by"):
            return self._best()
        if self.kind == "sum":
            return self._sum()
        if self.kind == "count":
            x = self.value.expr if self.value.is_number else terms.float_ticks(self.value)
            return BoundAggregate(self._make(x, I64))
        if self.kind == "logsumexp":
            x = terms.number(self.value, self.name)
            return BoundAggregate(self._make(x := cast(x, F32 if x.dtype == F32 else F64), x.dtype))
        return BoundAggregate(self._make(terms.boolean(self.value, f"the operand of {self.name}"), BOOL))

    def _make(self, value: Expr, dtype: np.dtype[Any], **fields: Any) -> ir.Aggregate:
        return ir.Aggregate(self.kind, value, dtype, self.binder.skipna, **fields)

    def _restore_time(self, term: Term) -> Callable[[Any], Any] | None:
        return _blockwise(times.from_ticks, term.clock) if term.clock else None

    def _sum(self) -> BoundAggregate:
        value = self.value
        if value.clock and not value.clock.is_date:
            aggregate = self._make(call("where", value.missing, Constant(0, I64), value.expr), I64)
            if not self.binder.skipna and value.missing != FALSE:
                aggregate = replace(aggregate, spoils=value.missing, missing=Constant(NAT, I64))
            return BoundAggregate(aggregate, self._restore_time(value))
        x = terms.number(value, self.name)
        return BoundAggregate(self._make(x, x.dtype if x.dtype.kind == "f" else I64))

    def _moment(self) -> BoundAggregate:
        value = self.value
        if value.clock and (self.kind == "mean" or (self.kind == "std" and not value.clock.is_date)):
            value, ticks = _time_fill(self.setting.fill_value, value)
            x, fill = terms.float_ticks(value), math.nan if ticks == NAT else ticks
        else:
            x, fill = terms.number(value, self.name), _numeric_fill(self.setting.fill_value)
        dtype = F32 if x.dtype == F32 else F64
        fields: dict[str, Any] = {"fill": cast(parameter(fill, F64), dtype)}
        if (operand := self.spec._operands.get("weights")) is not None:
            weight = self.binder.term(operand)
            w = terms.number(weight, "weights")
            fields["weight"] = cast(w, dtype if weight.weak else np.result_type(dtype, w.dtype))
        elif (operand := self.spec._operands.get("log_weights")) is not None:
            score = terms.number(self.binder.term(operand), "log_weights")
            fields["log_weight"] = cast(score, F32 if score.dtype == F32 else F64)
        elif self.kind != "mean":
            fields["ddof"] = parameter(self.spec._options["ddof"], F64)
        return BoundAggregate(self._make(x, dtype, **fields), self._restore_time(value))

    def _key(self) -> Expr:
        if "key" not in self.spec._operands:
            key = self.value
        elif self.value.is_number and self.value.expr.dtype.kind != "f" and _is_missing(self.setting.fill_value):
            with self.binder.planning():  # Whether integers can stay integers depends on the key's labels.
                key = self.binder.term(self.spec._operands["key"])
        else:
            key = self.binder.term(self.spec._operands["key"])
        self.key_missing = key.missing
        return key.expr

    def _has_value(self, key: Expr) -> Expr:
        """Which pairs `skipna` leaves in, by their value. The key's own gaps are never picked."""
        value = self.value
        if not self.binder.skipna or value.expr == key:
            return TRUE
        return ir.all_of([ir.negation(value.missing), ir.present(value.expr) if _may_be_nan(value.expr) else TRUE])

    def _best(self) -> BoundAggregate:
        value, setting, skipna = self.value, self.setting, self.binder.skipna
        key, k = self._key(), self.spec._options.get("k")
        gaps = self.key_missing != FALSE or _may_be_nan(key)
        sources = math.prod(ir.shape_of(self.binder.scope.source_axes()))
        has_value = self._has_value(key)
        can_be_empty = gaps or has_value != TRUE or not setting.has_pairs(k or 1) or (k or 1) > sources
        restore: Callable[[Any], Any] | None
        missing: float
        if value.clock:
            value, fill = _time_fill(setting.fill_value, value)
            x, dtype, missing, restore = (
                call("where", value.missing, Constant(NAT, I64), value.expr),
                I64,
                NAT,
                self._restore_time(value),
            )
        elif value.texts is not None:
            texts, extra = value.texts, None
            x, dtype, fill, missing = value.expr, I64, texts.size, -1
            if can_be_empty or value.missing != FALSE:
                fits = isinstance(setting.fill_value, str) and texts.dtype.kind == "U" and (skipna or not gaps)
                extra = np.array([setting.fill_value] * 2) if fits else _fill_and_nan(setting.fill_value, texts.dtype)
            if isinstance(texts, np.ndarray):
                restore = _blockwise(_look_up_texts, texts if extra is None else np.concatenate([texts, extra]))
            else:
                restore = functools.partial(_look_up_lazily, texts, extra)
        else:
            x, dtype, fill, missing, restore = (
                value.expr,
                value.expr.dtype,
                _numeric_fill(setting.fill_value),
                math.nan,
                None,
            )
            dtype = _widened(dtype, fill) if can_be_empty else dtype
            dtype = _widened(dtype, math.nan) if gaps and not skipna else dtype
            fill = fill if can_be_empty else 0
        with np.errstate(over="ignore"):
            aggregate = self._make(x, dtype, fill=parameter(fill, dtype))
        if self.kind.endswith("_by"):
            aggregate = replace(
                aggregate, key=key, rank=None if k is None else Axis(self.spec._options["dim"], "rank", k)
            )
        if gaps and not skipna:
            aggregate = replace(aggregate, missing=Constant(missing, dtype), spoils=self.key_missing)
        else:
            aggregate = replace(aggregate, where=ir.all_of([ir.negation(self.key_missing), has_value]))
        return BoundAggregate(aggregate, restore)
