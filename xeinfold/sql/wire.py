"""What DataFusion's getters hide, read from and written to its protobuf messages."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from datafusion import DataFrame, Expr, SessionContext, col
from google.protobuf import descriptor_pb2, empty_pb2, message_factory
from google.protobuf.unknown_fields import UnknownFieldSet

from .declined import Declined
from .host import RawExpr

# What makes a call other than plain, by the number of its field in the message of each kind of call.
_MODIFIERS = {
    "ScalarFunction": {3: "a UDF"},
    "AggregateFunction": {3: "FILTER", 4: "ORDER BY", 5: "DISTINCT", 6: "a UDF", 7: "IGNORE NULLS"},
    "WindowFunction": {6: "ORDER BY", 10: "a UDF", 11: "IGNORE NULLS", 12: "DISTINCT", 13: "FILTER"},
}
_CAST_TYPES = {
    2: "bool", 3: "uint8", 4: "int8", 5: "uint16", 6: "int16", 7: "uint32", 8: "int32", 9: "uint64", 10: "int64",
    12: "float32", 13: "float64", 16: "duration", 20: "timestamp", 23: "interval",
}  # fmt: skip
_UNITS, _MONTH_DAY_NANO = ("s", "ms", "us", "ns"), 2


def _fields(message: bytes) -> dict[int, Any]:
    return {field.field_number: field.data for field in UnknownFieldSet(empty_pb2.Empty.FromString(message))}


@functools.cache
def _stock() -> tuple[SessionContext, DataFrame]:
    """A context with the built-in functions and no others, and a table of it."""
    context = SessionContext()
    return context, context.empty_table()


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
    # A UDF that cannot be pickled has the bytes of the built-in that it shadows. Only plans compare by structure.
    ours, stock = (table.repartition_by_hash(expr, num=1).logical_plan() for expr in (Expr(call), decoded))
    if ours != stock:
        # The bytes also lose the quotes of an alias such as "p.q", so its columns come back as others.
        raise Declined("a function that shadows a built-in, or that reads a table with a dot in its alias")


def cast_type(cast: RawExpr) -> str:
    """The name of the NumPy type that it casts to."""
    (body,) = _fields(cast.to_bytes()).values()
    ((number, detail),) = _fields(_fields(body)[2]).items()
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
