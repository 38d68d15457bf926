"""What the kernels for quantiles share: making keys of pairs, counting them, and reading results from the keys."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from llvmlite import ir as ll

from ... import ir
from ...ir import F64, I64, Expr
from ...stages import Total
from ...tiling.strategies.selection import Selection
from ..code import Local, Pointer, Value
from ..expressions import Site
from ..frame import RANK
from ..keys import absent, key_of, value_of
from ..registers import Registers
from ..skeleton import Kernel, Totals
from .narrowing import Sample, narrowed, weight_at_share
from .sorting import in_row


class _Readings(Totals):
    def __init__(self, sample: Sample, counts: Sequence[Value], total: Value, is_sorted: Value | bool) -> None:
        super().__init__()
        self._sample, self._counts, self._total, self._is_sorted = sample, counts, total, is_sorted
        self._found: dict[Expr, tuple[Value, Value]] = {}

    def read(self, node: Total, site: Site) -> Value:
        if not node.args:
            count = self._counts[node.tallies[0]]
            return count.differs(0) if node.reading == "nonzero" else count.to(node.dtype)
        if (wanted := node.args[0]) not in self._found:
            find = self._at_share if node.reading == "at_share" else self._at_rank
            self._found[wanted] = find(site.value(wanted))
        return value_of(self._found[wanted][node.reading == "after_rank"], node.dtype)

    def _at_share(self, share: Value) -> tuple[Value, Value]:
        return narrowed(self._sample, self._total, weight_at_share(self._total, share))

    def _at_rank(self, rank: Value) -> tuple[Value, Value]:
        sample, code = self._sample, rank.code

        def looked_up() -> tuple[Value, Value]:
            return in_row(sample.keys, rank, sample.width), in_row(sample.keys + sample.width, rank, sample.width)

        def searched() -> tuple[Value, Value]:
            return narrowed(sample, self._total, (rank + 1).to(F64))

        if isinstance(self._is_sorted, bool):
            return looked_up() if self._is_sorted else searched()
        found = [code.local(0, sample.keys.dtype, sample.width) for _ in range(2)]
        with code.branch(self._is_sorted) as branches:
            for branch, find in zip(branches, (looked_up, searched), strict=True):
                with branch:
                    for key, value in zip(found, find(), strict=True):
                        key.set(value)
        return found[0].get(), found[1].get()


class KeysKernel(Kernel):
    program: Selection
    weights: Pointer | None = None

    def __init__(self, program: Selection, module: ll.Module, name: str, registers: Registers) -> None:
        super().__init__(program, module, name)
        self.key_dtype, self.absent = program.key_dtype, absent(program.key_dtype)
        self.keys_in_vector = registers.lanes(self.key_dtype)
        self.width = self.slab = 1 if program.along_sources else self.keys_in_vector
        self.shared = program.shared_conditions
        self.number = program.tallies.index(program.sample)

    def counters(self, width: int) -> list[Local]:
        return [self.code.local(0, I64 if width == 1 else self.key_dtype, width) for _ in self.program.tallies]

    def counted(self, pair: Site, admitted: Value, counters: Sequence[Local], step: int = 1) -> tuple[Value, Value]:
        """Add the pairs to each tally's count. Returns their keys, and which of them belong to the sample."""
        parts = [admitted & pair.holds(c for c in t.conditions if c not in self.shared) for t in self.program.tallies]
        for counter, part in zip(counters, parts, strict=True):
            counter.set(part.select(counter.get() + step, counter.get()))
        key = key_of(pair.value(self.program.sample.operands[0]), self.key_dtype)
        return parts[self.number].select(key, self.absent).spread(admitted.width), parts[self.number]

    def reads_no_source(self, expr: Expr) -> bool:
        return expr.axes.issubset(self.program.outputs)

    def closed(self, keys: Pointer, length: Value) -> Sample:
        """The sample of `length` keys, with absent ones after them."""
        width, program = self.keys_in_vector, self.program
        for spare in range(1 if program.along_sources else 2):
            (keys + length + spare * width).store(self.absent, width)
        if self.weights is not None:
            (self.weights + length).store(0, width)
        dtype = program.sample.operands[0].dtype
        return Sample(keys, self.weights, length.rounded_up(width), width, program.along_sources, dtype)

    def write_results(self, site: Site, sample: Sample, counts: Sequence[Value], is_sorted: Value | bool) -> None:
        count = counts[self.number]
        total = count.to(F64) if sample.weights is None else sample.with_whole_weights(count, site)

        def at_rank(variable: ir.Variable) -> Callable[[Site], Value]:
            array = self.inputs[self.program.inputs.index(variable)]
            return lambda place: array.at({variable.dims[0]: place.index[RANK]}).load()

        ranked = [v for v in ir.variables(*ir.exprs_in(self.program.results)) if not self.reads_no_source(v)]
        self.finish(site.storing({v: at_rank(v) for v in ranked}), _Readings(sample, counts, total, is_sorted))
