"""`xf.bins` as a key: its edges in the type of the operand, and its labels."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from .. import ir, reference
from ..arrays import NAT, Array
from ..formula.bins import Bins, check_order
from ..formula.nodes import VariableNode
from ..ir import F32, F64, FALSE, I64, TRUE, Axis, Bin, Constant, Expr, Variable, call, cast, parameter
from . import attributes, terms, times
from .keys import Key
from .reader import Reader
from .scope import Read
from .terms import Term, UserValue


def _dimension(node: Bins, reads: list[Read]) -> Hashable:
    if node.dim is not None:
        return node.dim
    names = {read.array.name for read in reads}
    if len(names) != 1 or None in names:
        raise ValueError(f"{node!r} reads no single named variable, so its dimension needs a name: give name=...")
    return f"{names.pop()}_bins"


def _intervals(edges: Array | pd.Index, right: bool) -> pd.Index:
    return pd.IntervalIndex.from_breaks(edges, closed="right" if right else "left")


def _in_float32(edges: Array, right: bool) -> Array:
    """The edges, rounded to the side that keeps each float32 in its bin."""
    with np.errstate(over="ignore", under="ignore"):
        near = edges.astype(F32)
        crossed, outwards = (near > edges, -np.inf) if right else (near < edges, np.inf)
        return np.where(crossed, np.nextafter(near, F32.type(outwards)), near)


def _number_edges(node: Bins, term: Term) -> tuple[Array, pd.Index]:
    """The edges, in a type in which they compare with the operand as they do in NumPy, and the labels."""
    if not term.is_number or node.edges.dtype.kind not in "iuf":
        wanted = "numbers" if term.is_number else "numbers, dates or durations"
        found = f"the edge {node.edges[0]!r}" if term.is_number else term.describe()
        raise TypeError(f"{node!r} takes {wanted}; found {found}")
    if term.expr.dtype == F32:
        return _in_float32(node.edges.astype(F64), node.right), _intervals(node.edges, node.right)
    common = np.result_type(term.expr.dtype, node.edges.dtype)
    dtype = F64 if common.kind == "f" else common if common.name == "uint64" else I64
    return node.edges.astype(dtype), _intervals(node.edges, node.right)


def _nanoseconds(node: Bins, term: Term) -> Array:
    """The edges as Python's integers, which cannot overflow."""
    assert term.clock
    wanted = "dates" if term.clock.is_date else "durations"
    if node.edges.dtype.kind in "iuf":
        raise TypeError(f"the edges of {node!r} must be {wanted}; found numbers")
    if node.edges.dtype.kind in "mM":
        parts = [terms.from_array(node.edges, (Axis("edges", "inner", len(node.edges)),), False, "the edges")]
    else:
        parts = [terms.settle(UserValue(edge), term) for edge in node.edges.tolist()]
    found: list[int] = []
    for part in parts:
        assert part.clock and isinstance(part.expr, Variable)
        if part.clock.is_date != term.clock.is_date:
            raise TypeError(f"the edges of {node!r} must be {wanted}; found {part.describe()}")
        times.check_calendars(term.clock, part.clock)
        times.check_zones(term.clock, part.clock)
        if np.any(part.expr.values == NAT):
            raise ValueError(f"the edges of {node!r} cannot be NaN or missing")
        found += [ticks * part.clock.tick for ticks in part.expr.values.ravel().tolist()]
    return np.array(found, object)


def _time_edges(node: Bins, term: Term) -> tuple[Array, pd.Index]:
    """The edges in the operand's ticks, rounded to the side that keeps each tick in its bin, and the labels."""
    clock, exact = term.clock, _nanoseconds(node, term)
    assert clock
    check_order(exact, node.edges)
    rounded = exact // clock.tick if node.right else -(-exact // clock.tick)
    ticks = np.clip(rounded, NAT, -(NAT + 1)).astype(I64)
    unit = next(unit for unit, length in times.NANOSECONDS.items() if not np.any(exact % length))
    own = times.Clock(clock.is_date, times.NANOSECONDS[unit], unit)
    if clock.is_date and clock.calendar not in (None, "any"):
        # pandas has no intervals of cftime dates, so each bin is labelled by its start.
        starts = times.from_ticks(times.Clock(True, 1000, "us", clock.calendar), (exact[:-1] // 1000).astype(I64))
        return ticks, xr.CFTimeIndex(starts)
    is_typed = node.edges.dtype.kind in "mM"
    edges = pd.Index(node.edges if is_typed else times.from_ticks(own, (exact // own.tick).astype(I64)))
    if clock.is_date and clock.zone is not None:
        edges = pd.DatetimeIndex(edges).tz_localize("UTC").tz_convert(clock.zone)
    return ticks, _intervals(edges, node.right)


def _guide(edges: Array) -> tuple[Expr, ...]:
    """The guide of an `ir.Bin`: a line through the outer finite edges, and how far the others stray from it.

    The guess never falls as x rises, so its errors at the edges bound those between them. Even edges get a span of 1.
    """
    places, numbers = edges.astype(F64), np.arange(len(edges))
    finite = np.flatnonzero(np.isfinite(places))
    with np.errstate(all="ignore"):
        first, last = finite[[0, -1]] if len(finite) else (0, 0)
        scale = (last - first) / (places[last] - places[first])
        origin = places[first] - first / scale
        if not (0 < scale < np.inf and np.isfinite(origin)):
            origin, scale = 0.0, 1.0
        guesses = np.clip((places - origin) * scale, 0, len(edges) - 1)
    doubt, errors = np.abs(guesses - numbers).max(), np.rint(guesses).astype(I64) - numbers
    back = errors[1:].max()
    span = np.clip(back + 1 - errors[:-1].min(), 1, len(edges))
    return *(parameter(x, F64) for x in (origin, scale, doubt)), parameter(back, I64), parameter(span, I64)


def _reach(x: Expr, edges: Array) -> Expr:
    """A mask that admits every pair in a bin, so that planning can skip the rest."""
    first, last = (parameter(edge, x.dtype) for edge in edges[[0, -1]])
    return call("reach", ir.all_of([call("less_equal", first, x), call("less_equal", x, last)]))


def key(reader: Reader, node: Bins) -> Key:
    scope = reader.scope
    with scope.recording() as reads:
        term = reader.settled(node.body)
    if not any(axis.role == "source" for axis in term.expr.axes):
        dims = sorted({str(axis.name) for axis in term.expr.axes})
        raise ValueError(f"{node!r} must read the sources along some of over={list(scope.over)}; it has {dims}")
    if groups_pairs := any(read.side == "target" for read in reads):
        with reader.planning():
            term = reader.settled(node.body)
    edges, labels = _time_edges(node, term) if term.clock else _number_edges(node, term)
    with scope.inner(()) as role:
        listed = Variable(edges, (Axis("edges", role, len(edges)),), edges.dtype, label=True)
    x = cast(term.expr, edges.dtype)
    code: Expr = Bin(x, listed, node.right, _guide(edges))
    if term.missing != FALSE:
        code = call("where", term.missing, Constant(-1, I64), code)
    if isinstance(bare := term.expr, Variable) and bare.label:  # Planning can then tell each group's chunks.
        code = Variable(reference.evaluate(code, bare.dims), bare.dims, I64, label=True)
    dim, body = _dimension(node, reads), node.body
    attrs = attributes.of_labels(body.name, reads[0].array, edges[:0]) if isinstance(body, VariableNode) else {}
    mask = _reach(x, edges) if groups_pairs else TRUE
    return Key(
        dim, xr.IndexVariable(dim, labels, attrs), code, mask=mask, may_be_empty=True, finding_bytes=64 * len(labels)
    )
