"""Terms: expressions that stand for numbers, times or text, and how arrays and users' values become them."""

from __future__ import annotations

import datetime
import numbers
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..arrays import NAT, Array
from ..ir import BOOL, F32, F64, FALSE, I64, Axis, Constant, Expr, Variable, call, cast, parameter
from ..ramp import Ramp, as_ramp
from . import times
from .times import Clock

if TYPE_CHECKING:
    from ..arrays import AnyArray

_TEXT_KINDS: dict[type, str] = {pd.Period: "periods", pd.Interval: "intervals", tuple: "tuples"}


@dataclass(frozen=True, eq=False)
class Term:
    """A number; or, with `clock`, ticks of time; or, with `texts`, places in that sorted list of strings."""

    expr: Expr
    weak: bool = False  # does not widen the type of what it meets
    clock: Clock | None = None
    texts: AnyArray | None = None
    missing: Expr = FALSE  # for times and text, whose integers have no NaN
    ranked: bool = False  # `texts` are in the order of a categorical's ranks, not sorted
    nullable: bool = False  # booleans with gaps, held as 0, 1 and NaN

    @property
    def is_number(self) -> bool:
        return self.clock is None and self.texts is None

    def describe(self) -> str:
        if self.texts is None:
            return self.clock.describe() if self.clock else str(self.expr.dtype)
        return _TEXT_KINDS.get(type(_first_text(self)), "text")


def _first_text(term: Term) -> object:
    return term.texts[0] if isinstance(term.texts, np.ndarray) and term.texts.size else None


@dataclass(frozen=True)
class UserValue:
    """A user's value, whose meaning depends on the term beside it."""

    value: object


def from_array(data: AnyArray, axes: tuple[Axis, ...], label: bool, title: str) -> Term:
    if data.dtype.kind in "OUST":
        return _from_objects(np.asarray(data), axes, label, title)
    if data.dtype.kind in "mM":
        return _from_ticks(*times.numpy_ticks(data), axes, label)
    if data.dtype.kind not in "biuf" or data.dtype.itemsize > 8:
        raise TypeError(f"{title} has dtype {data.dtype}; folds take real numbers, booleans, times and strings")
    dtype = F32 if data.dtype.kind == "f" and data.dtype.itemsize == 2 else data.dtype.newbyteorder("=")
    dtype = np.dtype(dtype.name)
    return Term(Variable((label and as_ramp(data, dtype)) or data, axes, dtype, label))


def from_pandas(data: pd.api.extensions.ExtensionArray, axes: tuple[Axis, ...], label: bool, title: str) -> Term:
    """An extension array, whose type may say more than its values do."""
    dtype = data.dtype
    if isinstance(dtype, pd.DatetimeTZDtype):
        return _from_zoned(pd.DatetimeIndex(data).tz_convert(None).to_numpy(), dtype.tz, axes, label)
    if dtype.kind == "b" and data.isna().any():
        return _from_nullable_booleans(data.to_numpy(object), axes, label)
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered and dtype.categories.dtype.kind == "O":
        ranks = _from_codes(data.codes, dtype.categories.to_numpy(object), axes, label)
        return replace(ranks, ranked=True)
    return from_array(data.to_numpy(), axes, label, title)


def _from_codes(codes: Array, texts: Array, axes: tuple[Axis, ...], label: bool) -> Term:
    variable = Variable(codes.astype(I64), axes, I64, label)
    missing = call("less", variable, Constant(0, I64)) if np.any(codes < 0) else FALSE
    return Term(variable, texts=texts, missing=missing)


def _from_objects(values: Array, axes: tuple[Axis, ...], label: bool, title: str) -> Term:
    gaps = np.asarray(pd.isna(values))
    valid = values[~gaps]
    if values.dtype.kind == "T":
        values = values.astype(object)
    if values.dtype == object and not values.size:  # Likely an empty selection of cftime dates.
        return _from_ticks(np.zeros(values.shape, I64), Clock(True, 1000, "us", "any"), axes, label)
    if values.dtype == object and isinstance(next(iter(valid), None), numbers.Real | np.bool_ | datetime.date):
        if gaps.any() and pd.api.types.infer_dtype(valid) == "boolean":
            return _from_nullable_booleans(values, axes, label)
        inferred = pd.Series(np.where(gaps, np.nan, values).ravel()).infer_objects()
        if isinstance(inferred.dtype, pd.DatetimeTZDtype):
            utc = inferred.dt.tz_convert(None).to_numpy().reshape(values.shape)
            return _from_zoned(utc, inferred.dtype.tz, axes, label)
        if inferred.dtype != object:
            return from_array(inferred.to_numpy().reshape(values.shape), axes, label, title)
    if valid.size and times.is_cftime(valid[0]):
        return _from_ticks(*times.cftime_ticks(values, title), axes, label)
    try:
        codes, texts = pd.factorize(values.ravel(), sort=True)
    except TypeError as error:
        raise TypeError(f"{title} has dtype object, with values that cannot be ordered: {error}") from None
    return _from_codes(codes.reshape(values.shape), np.asarray(texts, values.dtype), axes, label)


def _from_nullable_booleans(values: Array, axes: tuple[Axis, ...], label: bool) -> Term:
    return Term(Variable(np.where(pd.isna(values), np.nan, values).astype(F64), axes, F64, label), nullable=True)


def _from_zoned(utc: Array, zone: datetime.tzinfo, axes: tuple[Axis, ...], label: bool) -> Term:
    ticks, clock = times.numpy_ticks(utc)
    return _from_ticks(ticks, replace(clock, zone=zone), axes, label)


def _from_ticks(ticks: AnyArray, clock: Clock, axes: tuple[Axis, ...], label: bool) -> Term:
    if label and (ramp := as_ramp(ticks, I64)):
        (start, step), clock = times.coarsened(np.array([ramp.start, ramp.step]), clock)
        return Term(Variable(Ramp(int(start), int(step), ramp.size, I64), axes, I64, label), clock=clock)
    if label:
        ticks, clock = times.coarsened(ticks, clock)
    variable = Variable((as_ramp(ticks, I64) or np.asarray(ticks)) if label else ticks, axes, I64, label)
    complete = label and not np.any(ticks == NAT)
    return Term(variable, clock=clock, missing=FALSE if complete else call("equal", variable, Constant(NAT, I64)))


def settle(item: Term | UserValue, beside: Term | None = None, as_date: bool | None = None) -> Term:
    """A user's value as a term that suits `beside`. `as_date` says whether a string is a date or a duration."""
    if isinstance(item, Term):
        return item
    value = item.value
    is_number = isinstance(value, numbers.Real | np.bool_) and not isinstance(value, np.timedelta64)
    if isinstance(value, str) and beside and isinstance(period := _first_text(beside), pd.Period):
        return _from_objects(np.array(pd.Period(value, period.freq)), (), True, repr(value))
    if isinstance(value, str | bytes) and not (beside and beside.clock):
        return _from_objects(np.array(value), (), True, repr(value))
    if not is_number or (beside and beside.clock):
        clock = beside.clock if beside and beside.clock else Clock(False, 1, "ns")
        ticks, own = times.literal_ticks(value, clock, clock.is_date if as_date is None else as_date)
        unit = "s" if own.tick == 10**9 else own.unit
        return _from_ticks(ticks, replace(own, unit=unit, zone=clock.zone), (), True)
    if isinstance(value, bool | np.bool_):
        return Term(parameter(value, BOOL))
    if (
        isinstance(value, numbers.Integral)
        and beside
        and beside.expr.dtype.name == "uint64"
        and 0 <= int(value) < 2**64
    ):
        return Term(parameter(value, beside.expr.dtype))
    assert isinstance(value, numbers.Real)
    fits = isinstance(value, numbers.Integral) and -(2**63) <= int(value) < 2**63
    return Term(parameter(value, I64) if fits else parameter(float(value), F64), weak=True)


def naming_hint(term: Term) -> str:
    if term.texts is None or term.expr.axes or len(term.texts) != 1:
        return ""
    name = repr(str(term.texts[0]))
    if name[1].isdigit():  # such as "500km"
        return ". Give a plain number: no units are converted, and only times take a duration."
    return f". For a variable, write xf.source({name}) or xf.target({name})."


def number(term: Term, use: str) -> Expr:
    if not term.is_number:
        hint = "; divide by a duration, as in / '1D'" if term.clock else ""
        if term.clock and term.clock.is_date:
            hint = "; subtract a date and divide by a duration, as in (xf.source('time') - '2000-01-01') / '1D'"
        raise TypeError(f"{use} takes numbers; found {term.describe()}{hint}{naming_hint(term)}")
    return term.expr


def equals(term: Term, value: int) -> Expr:
    return call("equal", term.expr, Constant(value, term.expr.dtype))


def boolean(term: Term, use: str) -> Expr:
    if term.nullable:
        return equals(term, 1)  # As in pandas, a gap in a mask selects nothing.
    if not term.is_number or term.expr.dtype != BOOL:
        raise TypeError(f"{use} must be boolean; found {term.describe()}. Compare it first, as in x > 0.")
    return term.expr


def float_ticks(term: Term) -> Expr:
    """Ticks or a number as float64, with NaN where missing."""
    value = cast(term.expr, F64)
    return value if term.missing == FALSE else call("where", term.missing, Constant(np.nan, F64), value)


def same_scale(a: Term, b: Term, op: str) -> tuple[Term, Term]:
    """Two times in the same tick, or two texts as places in one list."""
    if a.clock and b.clock:
        times.check_calendars(a.clock, b.clock)
        times.check_zones(a.clock, b.clock)
        tick = min(a.clock.tick, b.clock.tick)
        unit = min(a.clock.unit, b.clock.unit, key=times.NANOSECONDS.__getitem__)
        return in_ticks(a, tick, unit), in_ticks(b, tick, unit)
    if a.texts is not None and b.texts is not None:
        for term, ranks, other in (a, a.texts, b), (b, b.texts, a):
            if term.ranked and (placed := _in_ranks(other, ranks)):
                return (a, placed) if other is b else (placed, b)
        kinds = {a.texts.dtype.kind, b.texts.dtype.kind}
        lists = [texts.astype(str) if "S" in kinds and len(kinds) > 1 else texts for texts in (a.texts, b.texts)]
        try:
            texts = np.union1d(*lists)
        except TypeError as error:
            raise TypeError(f"{op} cannot combine {a.describe()} with {b.describe()}: {error}") from None
        first, second = (np.searchsorted(texts, own) for own in lists)
        return _in_texts(a, first, texts, ranked=False), _in_texts(b, second, texts, ranked=False)
    raise TypeError(f"{op} cannot combine {a.describe()} with {b.describe()}")


def tick_range(ticks: Expr) -> tuple[int, int] | None:
    """The least and the greatest of times that are in memory."""
    if not (isinstance(ticks, Variable) and isinstance(ticks.data, np.ndarray | Ramp)):
        return None
    known = np.array(ticks.data.ends) if isinstance(ticks.data, Ramp) else ticks.data
    known = known[known != NAT] if known.min(initial=0) == NAT else known
    return (int(known.min()), int(known.max())) if known.size else None


def in_ticks(term: Term, tick: int, unit: str) -> Term:
    """The same times, counted in a tick that divides their own."""
    assert term.clock
    scale = term.clock.tick // tick
    expr = term.expr if scale == 1 else call("multiply", term.expr, parameter(scale, I64))
    if scale > 1 and (span := tick_range(term.expr)):
        times.check_range(span[0] * scale, span[1] * scale, unit)
        if not term.expr.axes and term.missing == FALSE:
            expr = parameter(span[0] * scale, I64)
    return replace(term, expr=expr, clock=replace(term.clock, tick=tick, unit=unit))


def _in_ranks(term: Term, ranks: Array) -> Term | None:
    """None if a text has no rank, or if the term ranks its texts otherwise."""
    places = pd.Index(ranks).get_indexer(term.texts)
    if np.any(places < 0) or (term.ranked and np.any(np.diff(places) < 0)):
        return None
    return _in_texts(term, places, ranks, ranked=True)


def _in_texts(term: Term, places: Array, texts: Array, ranked: bool) -> Term:
    """`places` has the place in `texts` of each of the term's own texts."""
    places = np.append(places, -1)

    def recode(node: Expr) -> Expr:
        if isinstance(node, Variable):
            return Variable(np.asarray(places[node.values]), node.dims, I64, node.label)
        return node.with_args(tuple(arg if arg.dtype == BOOL else recode(arg) for arg in node.args))

    return replace(term, expr=recode(term.expr), texts=texts, ranked=ranked)
