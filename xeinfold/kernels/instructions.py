"""Writing LLVM's instructions straight as lines of text.

llvmlite makes each one an object that is named, checked and later printed, which would be a quarter of a compile.
LLVM checks the types anyway as it reads the module. Blocks and branches stay llvmlite's.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Protocol

from llvmlite import ir as ll

ADDRESS = ll.IntType(8).as_pointer()
_BIT, _VOID = ll.IntType(1), ll.VoidType()
_RELATIONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}


class LlvmValue(Protocol):
    """A line, or one of llvmlite's constants or parameters."""

    type: ll.Type

    def get_reference(self) -> str: ...


class Instruction:
    __slots__ = ("_name", "_text", "type")

    def __init__(self, result: ll.Type, name: str, text: str) -> None:
        self.type, self._name, self._text = result, name, text

    def get_reference(self) -> str:
        return self._name

    def __str__(self) -> str:
        return self._text


def _with_type(value: LlvmValue) -> str:
    return f"{value.type} {value.get_reference()}"


def _binary(operation: str) -> Callable[..., Instruction]:
    def method(self: TextBuilder, a: LlvmValue, b: LlvmValue) -> Instruction:
        return self.line(a.type, f"{operation} {a.type} {a.get_reference()}, {b.get_reference()}")

    return method


def _cast(operation: str) -> Callable[..., Instruction]:
    def method(self: TextBuilder, value: LlvmValue, to: ll.Type) -> Instruction:
        is_same = str(value.type) == str(to)
        return self.line(to, f"{'bitcast' if is_same else operation} {_with_type(value)} to {to}")

    return method


def _comparing(ordering: str, equality: str) -> Callable[..., Instruction]:
    def method(self: TextBuilder, symbol: str, a: LlvmValue, b: LlvmValue) -> Instruction:
        result = ll.VectorType(_BIT, a.type.count) if isinstance(a.type, ll.VectorType) else _BIT
        operation = (equality if symbol in ("==", "!=") else ordering) + _RELATIONS[symbol]
        return self.line(result, f"{operation} {_with_type(a)}, {b.get_reference()}")

    return method


class TextBuilder(ll.IRBuilder):
    """The builder of one function. All its pointers are `ADDRESS`es, so a load names the type that it reads."""

    def __init__(self, block: ll.Block) -> None:
        super().__init__(block)
        self._numbers = itertools.count()

    def line(self, result: ll.Type, text: str) -> Instruction:
        name = f"%v{next(self._numbers)}"
        line = Instruction(result, name, text if isinstance(result, ll.VoidType) else f"{name} = {text}")
        block = self.block
        if block.terminator is None:
            block.instructions.append(line)
            self.position_at_end(block)
        else:  # The entry block gains constants and variables after its branch is written.
            block.instructions.insert(-1, line)
        return line

    fadd, fsub, fmul, fdiv = map(_binary, ("fadd", "fsub", "fmul", "fdiv"))
    add, sub, mul, sdiv, udiv, srem = map(_binary, ("add", "sub", "mul", "sdiv", "udiv", "srem"))
    and_, or_, xor, shl, ashr, lshr = map(_binary, ("and", "or", "xor", "shl", "ashr", "lshr"))
    add_without_overflow = _binary("add nsw")
    trunc, zext, sext, fptrunc, fpext = map(_cast, ("trunc", "zext", "sext", "fptrunc", "fpext"))
    sitofp, uitofp, fptosi, fptoui = map(_cast, ("sitofp", "uitofp", "fptosi", "fptoui"))
    bitcast, inttoptr, ptrtoint = map(_cast, ("bitcast", "inttoptr", "ptrtoint"))
    icmp_signed, icmp_unsigned = _comparing("icmp s", "icmp "), _comparing("icmp u", "icmp ")
    fcmp_ordered, fcmp_unordered = _comparing("fcmp o", "fcmp o"), _comparing("fcmp u", "fcmp u")

    def fneg(self, value: LlvmValue) -> Instruction:
        return self.line(value.type, f"fneg {_with_type(value)}")

    def select(self, condition: LlvmValue, a: LlvmValue, b: LlvmValue) -> Instruction:
        return self.line(a.type, f"select {_with_type(condition)}, {_with_type(a)}, {_with_type(b)}")

    def insert_element(self, vector: LlvmValue, value: LlvmValue, lane: LlvmValue) -> Instruction:
        return self.line(vector.type, f"insertelement {_with_type(vector)}, {_with_type(value)}, {_with_type(lane)}")

    def extract_element(self, vector: LlvmValue, lane: LlvmValue) -> Instruction:
        return self.line(vector.type.element, f"extractelement {_with_type(vector)}, {_with_type(lane)}")

    def shuffle_vector(self, a: LlvmValue, b: LlvmValue, lanes: LlvmValue) -> Instruction:
        result = a.type if lanes.type.count == a.type.count else ll.VectorType(a.type.element, lanes.type.count)
        return self.line(result, f"shufflevector {_with_type(a)}, {_with_type(b)}, {_with_type(lanes)}")

    def spread(self, value: LlvmValue, vector: ll.VectorType) -> Instruction:
        first = _with_type(self.line(vector, f"insertelement {vector} undef, {_with_type(value)}, i32 0"))
        return self.line(vector, f"shufflevector {first}, {first}, <{vector.count} x i32> zeroinitializer")

    def alloca(self, held: ll.Type) -> Instruction:
        return self.line(ADDRESS, f"alloca {held}")

    def moved(self, address: LlvmValue, size: LlvmValue) -> Instruction:
        return self.line(ADDRESS, f"getelementptr i8, ptr {address.get_reference()}, i64 {size.get_reference()}")

    def read(self, held: ll.Type, address: LlvmValue, aligned: bool = False) -> Instruction:
        return self.line(held, f"load {held}, ptr {address.get_reference()}{'' if aligned else ', align 1'}")

    def write(self, value: LlvmValue, address: LlvmValue, aligned: bool = False) -> None:
        self.line(_VOID, f"store {_with_type(value)}, ptr {address.get_reference()}{'' if aligned else ', align 1'}")

    def call(self, function: ll.Function, args: Sequence[LlvmValue]) -> Instruction:
        result = function.function_type.return_type
        return self.line(result, f"call {result} {function.get_reference()}({', '.join(map(_with_type, args))})")
