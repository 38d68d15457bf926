"""The pair helpers: how far a target is from a source."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass, replace

import numpy as np

from .. import ir
from ..formula.nodes import (
    AlongNode,
    CausalNode,
    DistanceNode,
    FunctionNode,
    GreatCircleNode,
    Node,
    OffsetNode,
    StepsNode,
)
from ..formula.operands import refuse_quantity
from ..ir import F32, F64, I64, Axis, Constant, Expr, Variable, call, cast, parameter
from . import arithmetic, comparable, inner, sphere, terms, times, units
from .reader import Reader
from .scope import Read, look_up
from .spacing import even_difference, evened, slack_of
from .terms import Term, UserValue

_PERIODS = {"month": 12, "hour": 24}


@dataclass(frozen=True)
class Separation:
    """An offset or a distance in full precision, with what windows and tapers need to know of it."""

    term: Term
    narrow: bool = False  # all its labels are float32
    slack: float = 0.0  # how far the labels' rounding can move it
    periodic: bool = False
    squared: Expr | None = None  # of a distance
    haversine: Expr | None = None  # of a distance along a sphere of `radius`
    radius: float = 1.0


def check_positions(a: Read, b: Read, *, remedy: str = "Give both sides labels, and relate those.") -> None:
    if a.is_position and b.is_position and a.array.dims == b.array.dims and a.array.size != b.array.size:
        raise ValueError(
            f"positions along {a.array.dims[0]!r} cannot be compared between a target and a source of lengths "
            f"{a.array.size} and {b.array.size}. {remedy}"
        )


def _check_folded(reader: Reader, node: Node, sources: list[Read]) -> None:
    if not any(axis.role == "source" for read in sources for axis in read.axes):
        dims = [dim for read in sources for dim in read.array.dims]
        raise ValueError(f"{node!r} runs along {dims}, which is not in over={list(reader.scope.over)}")


def read_sides(reader: Reader, node: AlongNode) -> tuple[Read, Read]:
    """The variable that a pair helper relates, at the target and at the source."""
    scope, name = reader.scope, node.name
    source = scope.read(name, "source")
    _check_folded(reader, node, [source])
    target = scope.read(name, "target")
    if scope.onto is not None and scope.onto is not scope.obj:
        scope.check_unambiguous(name, "target")
    check_positions(target, source)
    if target.is_position != source.is_position:
        bare, labelled = (target, source) if target.is_position else (source, target)
        raise ValueError(f"{node!r} compares the labels of {labelled.title} with {bare.title}, which has none")
    return target, source


def _sides(reader: Reader, node: AlongNode) -> tuple[Term, Term]:
    """The target's and the source's labels."""
    scope = reader.scope
    if isinstance(node, StepsNode):
        source = scope.positions(node.name, "source")
        _check_folded(reader, node, [source])
        target = scope.positions(node.name, "target")
        check_positions(target, source, remedy="xf.steps ignores labels: to relate labels, use xf.offset.")
        return reader.labels(target), reader.labels(source)
    target, source = read_sides(reader, node)
    comparable.check_comparable(scope, source, target)
    if units.of(source.array) == units.RADIAN and isinstance(node, OffsetNode) and node.period == 360:
        raise ValueError(f"{node!r} has a period in degrees, but {source.title} is in radians")
    return reader.labels(target), reader.labels(source)


def _period(reader: Reader, node: OffsetNode | StepsNode, source: Term) -> object:
    if isinstance(node, StepsNode):
        return max(ir.size_of(source.expr.axes), 1) if node.periodic else None
    name, period = node.name, node.period
    if period is None and isinstance(name, str) and "." in name:
        base, field = name.rsplit(".", 1)
        if field == "dayofyear" and (dates := look_up(reader.scope.obj, base)) is not None:
            dates, others = times.wall_clock(dates), look_up(reader.scope.home("target"), base)
            if others is not None and hasattr(others := times.wall_clock(others), "dt"):
                times.check_calendars(*(times.Clock(True, 1, "s", t.dt.calendar) for t in (dates, others)))
            return times.longest_year(dates)
        return _PERIODS.get(field)
    return None if period is False else period


def _offset(reader: Reader, node: OffsetNode | StepsNode, even: bool) -> Separation:
    target, source = _sides(reader, node)
    period = _period(reader, node, source)
    if target.texts is not None or source.texts is not None:
        side, labels = ("source", source) if source.texts is not None else ("target", target)
        found = f"{reader.scope.home_title(side)} has {labels.describe()}"
        raise TypeError(f"{node!r} needs numbers or times; {found}. Convert it, or count with xf.steps.")
    slack, narrow = 0.0, target.expr.dtype == source.expr.dtype == F32
    if target.clock or source.clock:
        d = arithmetic.binary("subtract", target, source)
    else:
        slack = max(slack_of(target.expr), slack_of(source.expr))
        whole = "f" not in (target.expr.dtype.kind, source.expr.dtype.kind)
        as_stored = call("subtract", *(cast(side.expr, I64 if whole else F64) for side in (target, source)))
        difference = even_difference(target.expr, source.expr) if even and not whole else as_stored
        if reader.scope.wanted and difference != as_stored:
            reader.definitions[difference] = as_stored
        d = Term(difference, weak=isinstance(node, StepsNode))
    if period is None:
        return Separation(d, narrow, slack)
    return Separation(_wrapped(d, period), narrow, slack, periodic=True)


def _wrapped(d: Term, period: object) -> Term:
    refuse_quantity(period, "period")
    length = terms.settle(UserValue(period), d)
    if length.describe() != d.describe() if d.clock else not isinstance(period, numbers.Real):
        raise TypeError(f"period must be {'a duration' if d.clock else 'a number'}; found {period!r}")
    assert isinstance(length.expr, Variable)
    if not 0 < length.expr.values < math.inf:
        raise ValueError(f"period must be positive; found {period!r}")
    if d.clock:
        d, length = terms.same_scale(d, length, "period")
        return replace(d, expr=call("wrap", d.expr, length.expr))
    # Vectors have no integer division, and labels with a period are small enough for float64.
    wrapped = call("wrap", cast(d.expr, F64), cast(length.expr, F64))
    return replace(d, expr=cast(wrapped, np.result_type(d.expr.dtype, length.expr.dtype)))


def _sum_of_squares(parts: list[Expr]) -> Expr:
    total = ir.chain("add", (call("multiply", part, part) for part in parts))
    assert total is not None
    return total


def _squared_length(part: Separation, features: tuple[Axis, ...]) -> Expr:
    """An offset's square in float64, summed over those of the `features` that it has."""
    d = terms.number(part.term, "xf.distance")
    if not (own := tuple(axis for axis in features if axis in d.axes)):
        return _sum_of_squares([cast(d, F64)])
    # Features can be many, so those in float32 are added in float32, as in any inner sum.
    d = call("subtract", *map(ir.uncast, d.args)) if part.narrow else cast(d, F64)
    return cast(ir.Pipeline("sum", _sum_of_squares([d]), own, skipna=False), F64)


def _distance(reader: Reader, node: DistanceNode, even: bool) -> Separation:
    with reader.scope.recording() as reads, reader.scope.inner(node.features) as role:
        parts = [_offset(reader, offset, even and not node.features) for offset in node.offsets]
    comparable.check_one_scale(reads)
    features = inner.axes_named(node.features, role, ir.axes_of(part.term.expr for part in parts), node)
    squared = ir.chain("add", (_squared_length(part, features) for part in parts))
    assert squared is not None
    slack = math.hypot(*(part.slack for part in parts)) * math.sqrt(ir.size_of(features))
    return Separation(Term(call("sqrt", squared)), all(part.narrow for part in parts), slack, squared=squared)


def _great_circle(reader: Reader, node: GreatCircleNode, even: bool) -> Separation:
    vectors, slack, narrow = [], 0.0, True
    sources, targets = (sphere.positions(reader.scope, node, side) for side in ("source", "target"))
    _check_folded(reader, node, sources)
    for source, target in zip(sources, targets, strict=True):
        comparable.check_frames(reader.scope, source, target)
    for reads in sources, targets:
        with reader.planning(everything=True):
            lat, lon = (terms.number(reader.labels(read), "xf.great_circle") for read in reads)
        assert isinstance(lat, Variable) and isinstance(lon, Variable)
        narrow &= lat.dtype == lon.dtype == F32
        lat_unit, lon_unit = sphere.degrees_per_unit(reads, lat)
        stored = lat, lon
        lat, lon = sphere.on_the_sphere(reader.scope, lat, lon, reads[0], lat_unit)
        slack = max(slack, math.hypot(slack_of(lat) * lat_unit, slack_of(lon) * lon_unit))
        angles = (evened(lat), evened(lon)) if even else (lat, lon)
        vectors.append(sphere.half_unit_vector(*angles, lat_unit, lon_unit))
        if reader.scope.wanted:
            reader.definitions |= zip(vectors[-1], sphere.half_unit_formula(*stored, lat_unit, lon_unit), strict=True)
    near, far = (_sum_of_squares([call(op, t, s) for s, t in zip(*vectors, strict=True)]) for op in ("subtract", "add"))
    radius = node.radius
    length = call("multiply", call("arc", near, far), parameter(radius, F64))
    slack = (math.radians(slack) + 1e-15) * radius
    return Separation(Term(length), narrow, slack, haversine=near, radius=radius)


def separation(reader: Reader, node: Node, even: bool) -> Separation:
    """With `even`, float labels that are evenly spaced up to their rounding are taken to be exactly so."""
    if isinstance(node, OffsetNode | StepsNode):
        return _offset(reader, node, even)
    if isinstance(node, DistanceNode):
        return _distance(reader, node, even)
    if isinstance(node, GreatCircleNode):
        return _great_circle(reader, node, even)
    if isinstance(node, FunctionNode) and node.function.name in ("absolute", "negative"):
        inside = separation(reader, node.args[0], even)
        return Separation(arithmetic.unary(node.function.name, inside.term), inside.narrow, inside.slack)
    return Separation(reader.settled(node))


def causal(reader: Reader, node: CausalNode) -> Term:
    with reader.planning():
        target, source = _sides(reader, node)
    return arithmetic.compare("less" if node.strict else "less_equal", source, target)


def relation(reader: Reader, node: Node) -> Term:
    """An offset or a distance as a value in a formula."""
    found = separation(reader, node, even=False)
    return Term(cast(found.term.expr, F32)) if found.narrow else found.term


def squared_distance(reader: Reader, node: DistanceNode) -> Term:
    """The sum of squares itself, with no root to take and undo."""
    found = _distance(reader, node, even=False)
    assert found.squared is not None
    is_summed_narrow = found.squared.op == "cast" and found.squared.args[0].dtype == F32
    return Term(found.squared.args[0] if is_summed_narrow else cast(found.squared, F32 if found.narrow else F64))


def nearer_than(d: Separation, radius: Expr) -> Expr:
    """|d| ≤ radius, for a number `d`, without a root or an arc for each pair."""
    if d.squared is not None:
        return call("less_equal", d.squared, call("multiply", radius, call("absolute", radius)))
    if d.haversine is None:
        return call("less_equal", cast(call("absolute", d.term.expr), F64), radius)
    half_angle = call("divide", radius, parameter(2 * d.radius, F64))
    sine = call("sin", half_angle)
    whole_sphere = call("less_equal", Constant(math.pi / 2, F64), half_angle)
    limit = call("where", whole_sphere, Constant(2, F64), call("multiply", sine, call("absolute", sine)))
    return call("less_equal", d.haversine, limit)
