"""Writing LLVM IR as Python: typed scalars and vectors with operators, memory, loops and branches.

No lane reads another and nothing is reassociated or contracted, so the vector width changes no bit.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir as ll

from ..arrays import DType
from ..ir import BOOL, F32, F64, I64
from .instructions import ADDRESS, TextBuilder

I8, I32 = np.dtype("int8"), np.dtype("int32")
_INDEX = ll.IntType(32)


@functools.cache
def llvm_type(dtype: DType, width: int = 1) -> Any:
    floats = {F32: ll.FloatType(), F64: ll.DoubleType()}
    scalar = floats.get(dtype) or ll.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)
    return scalar if width == 1 else ll.VectorType(scalar, width)


@functools.cache
def _suffix(dtype: DType, width: int) -> str:
    return f"{f'v{width}' if width > 1 else ''}{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"


def _arithmetic(floats: str, signed: str, unsigned: str = "", reflected: bool = False) -> Any:
    def method(self: Value, other: Value | float) -> Value:
        a, b = self.code.matched(self, other)
        name = floats if a.dtype.kind == "f" else unsigned or signed if a.dtype.kind == "u" else signed
        return a.like(getattr(self.code.builder, name)(*((b.ll, a.ll) if reflected else (a.ll, b.ll))))

    return method


def _comparison(symbol: str) -> Any:
    def method(self: Value, other: Value | float) -> Value:
        a, b = self.code.matched(self, other)
        floats = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        name = {"f": floats, "i": "icmp_signed"}.get(a.dtype.kind, "icmp_unsigned")
        return Value(self.code, getattr(self.code.builder, name)(symbol, a.ll, b.ll), BOOL, a.width)

    return method


class Value:
    """A scalar (width 1) or a vector. Scalars and Python numbers spread to the width of what they meet."""

    __slots__ = ("code", "dtype", "ll", "width")

    def __init__(self, code: Code, llvm: Any, dtype: DType, width: int) -> None:
        self.code, self.ll, self.dtype, self.width = code, llvm, dtype, width

    def like(self, llvm: Any) -> Value:
        return Value(self.code, llvm, self.dtype, self.width)

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", reflected=True)
    __floordiv__, __mod__ = _arithmetic("", "sdiv"), _arithmetic("", "srem")  # These round toward zero.
    __and__, __or__, __xor__ = _arithmetic("", "and_"), _arithmetic("", "or_"), _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr", "lshr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    equals, differs = _comparison("=="), _comparison("!=")

    def __neg__(self) -> Value:
        return self.like(self.code.builder.fneg(self.ll)) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Value:
        return self ^ (True if self.dtype == BOOL else -1)

    def __abs__(self) -> Value:
        if self.dtype.kind == "f":
            return self.code.intrinsic("fabs", self)
        return (self < 0).select(-self, self) if self.dtype.kind == "i" else self

    def __bool__(self) -> bool:
        raise TypeError("a value is known only when the kernel runs")

    def select(self, a: Value | float, b: Value | float, dtype: DType | None = None) -> Value:
        """`a` where this condition holds, and `b` elsewhere. `dtype` is needed if both are Python numbers."""
        a, b = self.code.matched(a if dtype is None else self.code.value(a, dtype), b)
        if self.width > 1:
            a, b = a.spread(self.width), b.spread(self.width)
        return a.like(self.code.builder.select(self.ll, a.ll, b.ll))

    def at_most(self, limit: Value | float) -> Value:
        """The lesser; this value if either is NaN."""
        return (self > limit).select(limit, self)

    def at_least(self, limit: Value | float) -> Value:
        return (self < limit).select(limit, self)

    def rounded_up(self, step: int) -> Value:
        return (self + (step - 1)) // step * step

    def bit_length(self) -> Value:
        """Of an int64 scalar, read as unsigned."""
        return 64 - self.like(self.code.call("llvm.ctlz.i64", self.ll.type, self.ll, ll.IntType(1)(0)))

    def is_nan(self) -> Value:
        return self.differs(self)

    def is_finite(self) -> Value:
        return abs(self) < np.inf

    def spread(self, width: int) -> Value:
        if width == self.width:
            return self
        assert self.width == 1
        return Value(self.code, self.code.builder.spread(self.ll, llvm_type(self.dtype, width)), self.dtype, width)

    def lane(self, number: int) -> Value:
        if self.width == 1:
            return self
        return Value(self.code, self.code.builder.extract_element(self.ll, _INDEX(number)), self.dtype, 1)

    def bits(self, dtype: DType) -> Value:
        return Value(self.code, self.code.builder.bitcast(self.ll, llvm_type(dtype, self.width)), dtype, self.width)

    def to(self, dtype: DType) -> Value:
        if dtype == self.dtype:
            return self
        if dtype == BOOL:
            return self.differs(0)
        grows, signed = dtype.itemsize > self.dtype.itemsize or self.dtype == BOOL, self.dtype.kind == "i"
        if dtype.kind == "f":
            name = ("fpext" if grows else "fptrunc") if self.dtype.kind == "f" else "sitofp" if signed else "uitofp"
        elif self.dtype.kind == "f":
            name = "fptosi" if dtype.kind == "i" else "fptoui"
        else:
            name = ("sext" if signed else "zext") if grows else "trunc"
        return Value(
            self.code, getattr(self.code.builder, name)(self.ll, llvm_type(dtype, self.width)), dtype, self.width
        )

    def packed(self) -> Value:
        """A vector of conditions as the low bits of one int64."""
        builder = self.code.builder
        return Value(self.code, builder.zext(builder.bitcast(self.ll, ll.IntType(self.width)), ll.IntType(64)), I64, 1)

    def unpacked(self, width: int) -> Value:
        """The inverse of `packed`. Without AVX-512, LLVM would turn a plain cast into a step for each lane."""
        return (self.to(I32).spread(width) & (self.code.value(1, I32, width) << self.code.iota(width, I32))).differs(0)

    def how_many(self) -> Value:
        """Of a vector of conditions."""
        return self.code.intrinsic("ctpop", self.packed())

    def any(self) -> Value:
        return self if self.width == 1 else self.packed().differs(0)

    def all(self) -> Value:
        return ~(~self).any()


class Pointer:
    """The address of elements of `dtype`. Booleans take a byte."""

    __slots__ = ("code", "dtype", "ll")

    def __init__(self, code: Code, llvm: Any, dtype: DType) -> None:
        self.code, self.ll, self.dtype = code, llvm, dtype

    def __add__(self, elements: Value | int) -> Pointer:
        return self.moved(elements * self.dtype.itemsize)

    def moved(self, size: Value | int) -> Pointer:
        if isinstance(size, int) and size == 0:
            return self
        return Pointer(self.code, self.code.builder.moved(self.ll, self.code.value(size, I64).ll), self.dtype)

    def of(self, dtype: DType) -> Pointer:
        return Pointer(self.code, self.ll, dtype)

    def _masked(self, action: str, dtype: DType, live: Value, *args: Any) -> Any:
        vector = llvm_type(dtype, live.width)
        name = f"llvm.masked.{action}.{_suffix(dtype, live.width)}.p0"
        return self.code.call(name, vector if action == "load" else ll.VoidType(), *args)

    def load(self, width: int = 1, live: Value | None = None) -> Value:
        """With `live`, the other lanes are 0 and their memory is not touched."""
        stored = I8 if self.dtype == BOOL else self.dtype
        if live is None:
            llvm = self.code.builder.read(llvm_type(stored, width), self.ll)
        else:
            llvm = self._masked("load", stored, live, self.ll, _INDEX(1), live.ll, llvm_type(stored, width)(None))
        return Value(self.code, llvm, stored, width).to(self.dtype)

    def store(self, value: Value | float, width: int = 1, live: Value | None = None) -> None:
        value = self.code.value(value, self.dtype)
        value = value.spread(max(width, value.width)).to(I8 if self.dtype == BOOL else self.dtype)
        if live is None:
            self.code.builder.write(value.ll, self.ll)
        else:
            self._masked("store", value.dtype, live, value.ll, self.ll, _INDEX(1), live.ll)

    def store_those(self, value: Value, chosen: Value) -> None:
        """Store the `chosen` lanes side by side."""
        value = value.spread(chosen.width)
        name = f"llvm.masked.compressstore.{_suffix(value.dtype, value.width)}"
        self.code.call(name, ll.VoidType(), value.ll, self.ll, chosen.ll)

    def as_number(self) -> Value:
        return Value(self.code, self.code.builder.ptrtoint(self.ll, ll.IntType(64)), I64, 1)

    def prefetch(self, level: int = 1) -> None:
        """A hint to load into that level of cache, which is harmless at any address."""
        self.code.call("llvm.prefetch.p0", ll.VoidType(), self.ll, _INDEX(0), _INDEX(4 - level), _INDEX(1))

    def __getitem__(self, index: Value | int) -> Value:
        return (self + index).load()

    def __setitem__(self, index: Value | int, value: Value | float) -> None:
        (self + index).store(value)


class Local:
    """A value that changes across loops and branches. It ends up in a register."""

    def __init__(self, first: Value, from_entry: bool = False) -> None:
        self._first = first
        with first.code.at_entry():
            self._slot = first.code.builder.alloca(first.ll.type)
        with first.code.at_entry() if from_entry else contextlib.nullcontext():
            self.set(first)

    def get(self) -> Value:
        return self._first.like(self._first.code.builder.read(self._first.ll.type, self._slot, aligned=True))

    def set(self, value: Value | float) -> None:
        code = self._first.code
        code.builder.write(code.value(value, self._first.dtype).spread(self._first.width).ll, self._slot, aligned=True)


class Code:
    """One function, being written."""

    def __init__(self, function: Any, outlined: dict[Hashable, Any] | None = None) -> None:
        self.function, self.module = function, function.module
        self._outlined = {} if outlined is None else outlined
        self._constants: dict[Hashable, Value] = {}
        self._entry, start = function.append_basic_block(), function.append_basic_block()
        self.builder = TextBuilder(self._entry)
        self.builder.branch(start)
        self.builder.position_at_end(start)

    def at_entry(self) -> contextlib.AbstractContextManager[None]:
        if self.builder.block is self._entry:
            return contextlib.nullcontext()
        manager: contextlib.AbstractContextManager[None] = self.builder.goto_block(self._entry)
        return manager

    def value(self, value: Value | float, dtype: DType, width: int = 1) -> Value:
        if isinstance(value, Value):
            assert value.dtype == dtype, (value.dtype, dtype)
            return value if width <= value.width else value.spread(width)
        number = float(dtype.type(value)) if dtype.kind == "f" else int(value)
        if (key := (repr(number), dtype, width)) not in self._constants:  # Less to write, and to compile.
            with self.at_entry():
                self._constants[key] = Value(self, llvm_type(dtype)(number), dtype, 1).spread(width)
        return self._constants[key]

    def matched(self, *values: Value | float) -> list[Value]:
        known = [value for value in values if isinstance(value, Value)]
        width = max([value.width for value in known])
        return [self.value(value, known[0].dtype, width) for value in values]

    def iota(self, width: int, dtype: DType = I64) -> Value:
        return (
            Value(self, llvm_type(dtype, width)(list(range(width))), dtype, width)
            if width > 1
            else self.value(0, dtype)
        )

    def first_lanes(self, count: Value, width: int) -> Value:
        return self.iota(width, I32) < count.at_most(width).to(I32)

    def vector(self, lanes: Sequence[Value]) -> Value:
        llvm = llvm_type(lanes[0].dtype, len(lanes))(ll.Undefined)
        for number, lane in enumerate(lanes):
            llvm = self.builder.insert_element(llvm, lane.ll, _INDEX(number))
        return Value(self, llvm, lanes[0].dtype, len(lanes))

    def shuffle(self, a: Value, b: Value, lanes: Sequence[int]) -> Value:
        llvm = self.builder.shuffle_vector(a.ll, b.ll, llvm_type(I32, len(lanes))(list(lanes)))
        return Value(self, llvm, a.dtype, len(lanes))

    def pointer(self, address: Value, dtype: DType) -> Pointer:
        return Pointer(self, self.builder.inttoptr(address.ll, ADDRESS), dtype)

    def call(self, name: str, result: Any, *args: Any) -> Any:
        function = self.module.globals.get(name) or ll.Function(
            self.module, ll.FunctionType(result, [a.type for a in args]), name
        )
        return self.builder.call(function, args)

    def intrinsic(self, name: str, *values: Value | float) -> Value:
        args = self.matched(*values)
        return args[0].like(
            self.call(f"llvm.{name}.{_suffix(args[0].dtype, args[0].width)}", args[0].ll.type, *(a.ll for a in args))
        )

    def fma(self, a: Value | float, b: Value | float, c: Value | float) -> Value:
        return self.intrinsic("fma", a, b, c)

    def local(self, first: Value | float, dtype: DType = I64, width: int = 1) -> Local:
        return Local(first if isinstance(first, Value) else self.value(first, dtype, width))

    def stack(self, dtype: DType, count: int) -> Pointer:
        """A few elements that nothing else can point to, so that they can end up in registers."""
        with self.at_entry():
            return Pointer(self, self.builder.alloca(ll.ArrayType(llvm_type(dtype), count)), dtype)

    def when(self, condition: Value, likely: bool | None = None) -> contextlib.AbstractContextManager[None]:
        manager: contextlib.AbstractContextManager[None] = self.builder.if_then(condition.ll, likely)
        return manager

    def branch(self, condition: Value, likely: bool | None = None) -> contextlib.AbstractContextManager[Any]:
        """`with code.branch(c) as (then, otherwise)`, and then `with then:` and `with otherwise:`."""
        manager: contextlib.AbstractContextManager[Any] = self.builder.if_else(condition.ll, likely)
        return manager

    @contextlib.contextmanager
    def loop_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        test, body, after = (self.function.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(condition().ll, body, after)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test).set_metadata("llvm.loop", self._leave_as_written())
        self.builder.position_at_end(after)

    @contextlib.contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
        counter = self.local(start)
        with self.loop_while(lambda: counter.get() < stop):
            index = counter.get()
            yield index
            counter.set(index.like(self.builder.add_without_overflow(index.ll, index.ll.type(step))))

    def _leave_as_written(self) -> Any:
        """Loop metadata that turns off LLVM's unrolling and vectorizing. We do both, so its own only cost time."""
        hints = [
            self.module.add_metadata([name]) for name in ("llvm.loop.unroll.disable", "llvm.loop.disable_nonforced")
        ]
        node = self.module.add_metadata([f"loop {len(self.module.metadata)}"])
        node.operands = (node, *hints)
        return node

    def outlined(self, key: Hashable, body: Callable[..., None], *args: Value | Pointer) -> None:
        """Call `body(code, *args)` as a function of its own, written once for each `key`."""
        key = (key, *((arg.dtype, getattr(arg, "width", 0)) for arg in args))
        if key not in self._outlined:
            signature = ll.FunctionType(ll.VoidType(), [arg.ll.type for arg in args])
            function = self._outlined[key] = ll.Function(self.module, signature, f"part{len(self._outlined)}")
            function.linkage = "internal"
            function.attributes.add("noinline")
            code = Code(function, self._outlined)
            own = [
                Pointer(code, llvm, arg.dtype) if isinstance(arg, Pointer) else Value(code, llvm, arg.dtype, arg.width)
                for arg, llvm in zip(args, function.args, strict=True)
            ]
            body(code, *own)
            code.builder.ret_void()
        self.builder.call(self._outlined[key], [arg.ll for arg in args])
