"""What DataFusion's getters hide, read from and written to its protobuf messages."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from datafusion import DataFrame, Expr, LogicalPlan, SessionContext, WindowFrame, col
from google.protobuf import descriptor_pb2, empty_pb2, message_factory
from google.protobuf.unknown_fields import UnknownFieldSet

from .declined import Declined
from .host import RawExpr

# What makes a call other than plain, by the number of its field in the message of each kind of call.
_MODIFIERS = {
    "ScalarFunction": {3: "a UDF"},
    "AggregateFunction": {5: "DISTINCT", 6: "a UDF", 7: "IGNORE NULLS"},
    "WindowFunction": {10: "a UDF", 11: "IGNORE NULLS", 12: "DISTINCT"},
}
_FILTERS = {"AggregateFunction": 3, "WindowFunction": 13}
_FRAME, _FRAME_ENDS = 8, (2, 3)
_CAST_TYPES = {
    2: "bool", 3: "uint8", 4: "int8", 5: "uint16", 6: "int16", 7: "uint32", 8: "int32", 9: "uint64", 10: "int64",
    12: "float32", 13: "float64", 16: "duration", 20: "timestamp", 23: "interval",
}  # fmt: skip
_MEMORY_SCAN = 35
_UNITS, _MONTH_DAY_NANO = ("s", "ms", "us", "ns"), 2


def _fields(message: bytes) -> dict[int, Any]:
    return {field.field_number: field.data for field in UnknownFieldSet(empty_pb2.Empty.FromString(message))}


@functools.cache
def _stock() -> tuple[SessionContext, DataFrame]:
    """A context with the built-in functions and no others, and a table of it."""
    context = SessionContext()
    return context, context.empty_table()


def stock_frame(plan: LogicalPlan) -> DataFrame:
    """`plan` in a context whose settings no user has changed."""
    return _stock()[0].create_dataframe_from_logical_plan(plan)


def stored_partitions(message: bytes) -> list[bytes]:
    """The Arrow streams in a physical plan that is a scan of memory."""
    if (scan := _fields(message).get(_MEMORY_SCAN)) is None:
        raise Declined("a table whose rows the host does not hold in memory")
    fields = UnknownFieldSet(empty_pb2.Empty.FromString(scan))
    return [field.data for field in fields if field.field_number == 1 and field.data]


def check_plain_call(call: RawExpr) -> None:
    """Decline a call that has a modifier, or is not the built-in function of its name."""
    context, table = _stock()
    try:
        message = call.to_bytes()
        decoded = Expr.from_bytes(message, context)
    except Exception as error:  # DataFusion raises plain exceptions.
        raise Declined("a function that is not built in") from error
    (body,) = _fields(message).values()
    if modifiers := [name for number, name in _MODIFIERS[call.variant_name()].items() if number in _fields(body)]:
        raise Declined(f"a call with {modifiers[0]}")
    calls = [Expr(call), decoded]
    if call.variant_name() == "WindowFunction" and _FILTERS["WindowFunction"] not in _fields(body):
        # The bytes lose a hint in some frames. This drops all but the function and its arguments.
        calls = [expr.window_frame(WindowFrame("rows", None, None)).build() for expr in calls]
    # A UDF that cannot be pickled has the bytes of the built-in that it shadows. Only plans compare by structure.
    ours, stock = (table.repartition_by_hash(expr, num=1).logical_plan() for expr in calls)
    if ours != stock:
        # The bytes also lose the quotes of an alias such as "p.q", so its columns come back as others.
        raise Declined("a function that shadows a built-in, or that reads a table with a dot in its alias")


def _body(e: RawExpr) -> dict[int, Any]:
    (body,) = _fields(e.to_bytes()).values()
    return _fields(body)


def _decoded(message: bytes) -> RawExpr:
    return Expr.from_bytes(message, _stock()[0]).expr


def filter_of(call: RawExpr) -> RawExpr | None:
    """The condition in the FILTER of an aggregate, with or without OVER."""
    message = _body(call).get(_FILTERS[call.variant_name()])
    return None if message is None else _decoded(message)


def sorts_ascending(call: RawExpr) -> bool | None:
    """The direction of the ORDER BY within an aggregate, if it has one."""
    key = _body(call).get(4)
    return None if key is None else bool(_fields(key).get(2))


def frame_offset(call: RawExpr, end: int) -> RawExpr:
    """The literal before PRECEDING or FOLLOWING, at the start (0) or the end (1) of a window's frame."""
    bound = _fields(_body(call)[_FRAME])[_FRAME_ENDS[end]]
    return _decoded(_envelope()(field3=_fields(bound)[2]).SerializeToString())


def cast_type(cast: RawExpr) -> str:
    """The name of the NumPy type that it casts to."""
    ((number, detail),) = _fields(_body(cast)[2]).items()
    name = _CAST_TYPES.get(number)
    if name == "timestamp" and set(unit := _fields(detail)) <= {1}:
        return f"datetime64[{_UNITS[unit.get(1, 0)]}]"
    if name == "duration":
        return f"timedelta64[{_UNITS[detail]}]"
    if name == "interval" and detail == _MONTH_DAY_NANO:
        return "timedelta64[ns]"
    if name in (None, "timestamp", "interval"):
        raise Declined("a cast to a type other than numbers and plain times")
    return str(name)


@functools.cache
def _envelope() -> Any:
    """A message of three byte strings, which is how protobuf stores nested messages and text."""
    kind = descriptor_pb2.FieldDescriptorProto
    fields = [kind(name=f"field{n}", number=n, type=kind.TYPE_BYTES, label=kind.LABEL_OPTIONAL) for n in (1, 2, 3)]
    file = descriptor_pb2.FileDescriptorProto(name="xeinfold.proto", package="xeinfold")
    file.message_type.add(name="Envelope", field=fields)
    return message_factory.GetMessages([file])["xeinfold.Envelope"]


def qualified(column: str, table: Sequence[str], name: str, context: SessionContext) -> Expr:
    """`column` as `table`.`name`. `Expr.alias` cannot set the table."""

    def message(**fields: bytes) -> bytes:
        return bytes(_envelope()(**fields).SerializeToString())

    # A table's name has one, two or three parts, and the message has a field for each case, numbered so.
    parts = {f"field{n}": part.encode() for n, part in enumerate(table, 1)}
    relation = {"field3": message(**{f"field{len(parts)}": message(**parts)})} if parts else {}
    return Expr.from_bytes(
        message(field2=message(field1=col(column).to_bytes(), field2=name.encode(), **relation)), context
    )
