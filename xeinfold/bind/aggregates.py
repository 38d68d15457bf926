"""A user's arguments to an aggregate, as the IR's expressions. Times and text become numbers here."""

from __future__ import annotations

import functools
import math
import numbers
import typing
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .. import ir
from ..arrays import NAT, Array, DType
from ..catalog.aggregates import BoundAggregate, Encoded, Restore, Takes, TypedOperand
from ..formula.aggregates import AggregateSpec
from ..formula.operands import Operand
from ..ir import BOOL, F32, F64, FALSE, I64, Constant, Expr, Variable, call, cast
from ..tallied.description import WITH_A_STATE
from . import terms, times
from .binder import Binder
from .scope import Read
from .terms import Term, UserValue

if TYPE_CHECKING:
    from ..arrays import AnyArray, LazyArray


@dataclass(frozen=True)
class Setting:
    """What an aggregate needs to know of the fold around it."""

    fill_value: object
    has_pairs: Callable[[int], bool]  # whether the mask surely leaves each target so many, given enough sources
    is_partial: bool = False  # Other parts may bring more sources, and times in other ticks.


def _is_missing(value: object) -> bool:
    return value is None or bool(pd.isna(value))


def number_fill(value: object) -> float:
    if value is None:
        return math.nan
    if not isinstance(value, numbers.Real | np.bool_) or isinstance(value, np.timedelta64):
        raise TypeError(f"fill_value must be a number for this aggregate; found {value!r}")
    return typing.cast(float, value)  # Not converted, since an integer must stay exact.


def _fill_and_nan(value: object, dtype: DType) -> Array:
    if dtype.kind not in "cf":
        return np.array([value, np.nan], object)
    is_complex = dtype.kind == "c" and np.iscomplexobj(np.asarray(value))
    return np.array([value if is_complex else number_fill(value), np.nan], dtype)


def fill_and_missing(value: object, dtype: DType, can_be_missing: bool) -> Array:
    """The two special results of a pick from a table of `dtype`."""
    stays_text = isinstance(value, str) and dtype.kind == "U" and not can_be_missing
    return np.array([value] * 2) if stays_text else _fill_and_nan(value, dtype)


def time_fill(value: object, term: Term) -> tuple[Term, int]:
    """The term and the fill value in one tick."""
    if _is_missing(value):
        return term, NAT
    term, fill = terms.same_scale(term, terms.settle(UserValue(value), term), "fill_value")
    if fill.describe() != term.describe():
        raise TypeError(f"fill_value must be {term.describe()} for this aggregate; found {value!r}")
    assert isinstance(fill.expr, Variable)
    return term, int(fill.expr.values)


def _look_up_texts(texts: Array, codes: Array) -> Array:
    return np.asarray(texts)[codes.ravel()].reshape(codes.shape)


def _blockwise(function: Callable[..., Array], *args: object) -> Restore:
    """`function(*args, array)`, on an array in memory or on each chunk of a lazy one."""

    def apply(array: AnyArray) -> AnyArray:
        if isinstance(array, np.ndarray):
            return function(*args, array)
        dtype = function(*args, np.zeros(0, array.dtype)).dtype
        return array.map_blocks(functools.partial(function, *args), meta=np.empty((0,) * array.ndim, dtype))

    return apply


def _look_up_lazily(texts: LazyArray, extra: Array | None, places: LazyArray) -> LazyArray:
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


def looking_up(texts: AnyArray, extra: Array | None) -> Restore:
    """From places to the entries of `texts`, followed by `extra`."""
    if isinstance(texts, np.ndarray):
        return _blockwise(_look_up_texts, texts if extra is None else np.concatenate([texts, extra]))
    return functools.partial(_look_up_lazily, texts, extra)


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


def _gaps(read: Read) -> Variable:
    data = read.array.data
    is_missing = np.asarray(pd.isna(data)) if read.chunks is None else data.map_blocks(pd.isna, dtype=bool)
    return Variable(is_missing, read.axes, BOOL)


def _typed(term: Term) -> TypedOperand:
    if term.clock:
        return TypedOperand(term.expr, "dates" if term.clock.is_date else "durations", term.missing)
    return TypedOperand(term.expr, "numbers" if term.is_number else "text", term.missing)


def _restoring_times(term: Term) -> Restore:
    return _blockwise(times.from_ticks, term.clock)


class AggregateBinder:
    """The `Arguments` that an aggregate's class binds itself from. The protocol says what each method gives."""

    def __init__(self, binder: Binder, spec: AggregateSpec, value: Operand, setting: Setting) -> None:
        self._binder, self._spec, self._setting = binder, spec, setting
        self._title = f"xf.{spec.declared.name}"
        self.term = self._value(value)
        self.value, self.skipna, self.options = _typed(self.term), binder.skipna, spec.options
        # What `bind` finds out, for a state to record.
        self.key_term: Term | None = None
        self.text_can_be_empty = False

    def _value(self, value: Operand) -> Term:
        """Counting lazy text, or picking from it, needs no order of it, and so no loading."""
        takes = self._spec.declared.takes
        read = None
        if takes in (Takes.PRESENCE, Takes.CARRIED):
            read = self._binder.lazy_objects(value) or self._binder.read_if(value, _is_opaque)
        if read is None:
            return self._binder.aggregated(value, self._spec.declared)
        data = read.array.data
        if takes is Takes.PRESENCE:
            return Term(call("where", _gaps(read), Constant(np.nan, F32), Constant(0, F32)))
        places = Variable(np.arange(data.size).reshape(data.shape), read.axes, I64)
        if not self._binder.skipna or data.dtype.kind not in "Ocf":
            return Term(places, texts=data.ravel())
        return Term(places, texts=data.ravel(), missing=_gaps(read))

    def bind(self) -> BoundAggregate:
        return self._spec.declared.bind(self)

    def number(self) -> Expr:
        return terms.number(self.term, self._title)

    def boolean(self) -> Expr:
        return terms.boolean(self.term, f"the operand of {self._title}")

    def presence(self) -> Expr:
        return self.term.expr if self.term.is_number else terms.float_ticks(self.term)

    def numeric_fill(self) -> float:
        return number_fill(self._setting.fill_value)

    def summed_ticks(self) -> Encoded:
        term = self.term
        if self._setting.is_partial:
            assert term.clock
            term = terms.in_ticks(term, times.NANOSECONDS[term.clock.unit], term.clock.unit)
        return Encoded(call("where", term.missing, Constant(0, I64), term.expr), 0, NAT, _restoring_times(term))

    def whole_ticks(self) -> Encoded:
        term, fill = time_fill(self._setting.fill_value, self.term)
        return Encoded(call("where", term.missing, Constant(NAT, I64), term.expr), fill, NAT, _restoring_times(term))

    def float_ticks(self) -> Encoded:
        term, fill = time_fill(self._setting.fill_value, self.term)
        assert term.clock
        ticks, scale = terms.float_ticks(term), term.clock.tick // times.NANOSECONDS[term.clock.unit]
        if scale > 1 and self._spec.declared.name in WITH_A_STATE:
            # The tick of labels follows from all of them, and a sum must round alike whatever other labels there are.
            ticks, fill = call("multiply", ticks, ir.parameter(scale, F64)), fill if fill == NAT else fill * scale
            term = replace(term, clock=replace(term.clock, tick=term.clock.tick // scale))
        return Encoded(ticks, math.nan if fill == NAT else fill, math.nan, _restoring_times(term))

    def text_codes(self, can_be_empty: bool, can_be_missing: bool) -> Encoded:
        """The fill and the missing result are two more entries, at the end of the table."""
        term, fill_value = self.term, self._setting.fill_value
        texts, extra = term.texts, None
        assert texts is not None
        if can_be_empty or term.missing != FALSE:
            extra = fill_and_missing(fill_value, texts.dtype, can_be_missing)
        self.text_can_be_empty = can_be_empty
        return Encoded(term.expr, texts.size, -1, looking_up(texts, extra))

    def _given(self, name: str) -> Term | None:
        if name not in self._spec.declared.operand_names:
            raise KeyError(f"{self._title} declares no operand {name!r}")
        operand = self._spec.operands.get(name)
        return None if operand is None else self._binder.term(operand)

    def second_value(self, name: str) -> Expr:
        return terms.number(
            self._binder.aggregated(self._spec.operands[name], self._spec.declared), f"{name} of {self._title}"
        )

    def operand(self, name: str) -> Expr | None:
        term = self._given(name)
        return None if term is None else terms.number(term, name)

    def weight(self, name: str, least: DType) -> Expr | None:
        if (term := self._given(name)) is None:
            return None
        weight = terms.number(term, name)
        return cast(weight, least if term.weak else np.result_type(least, weight.dtype))

    def key(self, name: str) -> TypedOperand:
        operand = self._spec.operands[name]
        if self.term.is_number and self.term.expr.dtype.kind != "f" and _is_missing(self._setting.fill_value):
            with self._binder.planning():  # Whether integers can stay integers depends on the key's labels.
                self.key_term = self._binder.term(operand)
        else:
            self.key_term = self._binder.term(operand)
        return _typed(self.key_term)

    def surely_has(self, pairs: int) -> bool:
        are_enough = self._setting.is_partial or pairs <= ir.size_of(self._binder.scope.source_axes())
        return self._setting.has_pairs(pairs) and are_enough
