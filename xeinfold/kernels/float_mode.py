"""Running a kernel in IEEE's default floating-point mode.

A library built with fast-math can make its thread flush subnormal numbers to zero. That thread would then give other
bits than the rest.
"""

from __future__ import annotations

from llvmlite import ir as ll

from ..ir import I64
from .code import I32, Code, Pointer, Value

_X86_DEFAULT = 0x1F80  # of the MXCSR register: round to nearest, keep subnormal numbers, trap on nothing


def swap_mode(code: Code, mode: Value | None = None) -> Value:
    """Set the CPU's control register, by default to IEEE's mode, and return what it held."""
    if code.module.triple.startswith("x86_64"):
        slot = Pointer(code, code.builder.alloca(ll.IntType(32)), I32)
        code.call("llvm.x86.sse.stmxcsr", ll.VoidType(), slot.ll)
        before = slot.load()
        slot.store(_X86_DEFAULT if mode is None else mode.to(I32))
        code.call("llvm.x86.sse.ldmxcsr", ll.VoidType(), slot.ll)
        return before.to(I64)
    before = Value(code, code.call("llvm.aarch64.get.fpcr", ll.IntType(64)), I64, 1)
    code.call("llvm.aarch64.set.fpcr", ll.VoidType(), code.value(0 if mode is None else mode, I64).ll)
    return before


def in_default_mode(body: ll.Function, name: str) -> None:
    """Add a function `name` that calls `body` in the default mode, and then restores the caller's."""
    body.linkage = "internal"
    body.attributes.add("noinline")
    code = Code(ll.Function(body.module, body.function_type, name))
    callers = swap_mode(code)
    result = code.builder.call(body, code.function.args)
    swap_mode(code, callers)
    code.builder.ret(result)
