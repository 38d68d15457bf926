"""Each kind of tally as a monoid on states: clear, deposit a vector of terms, merge, and read the total."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..arrays import DType
from ..catalog.monoids import state_words
from ..ir import F32, F64, I64, Expr
from ..stages import MonoidName, Tally
from .accumulator import Accumulator, Scaled, State, scale_of
from .code import Code, Pointer, Value
from .elementary import two_product, two_sum
from .expressions import Site

U64 = np.dtype("uint64")
LAST = 2**63 - 1


class MonoidCode:
    def __init__(self, tally: Tally) -> None:
        self.tally, self.words = tally, state_words(tally)

    def clear(self, state: State) -> None:
        for word in range(self.words):
            state[word] = 0

    def deposit(self, state: State, admitted: Value, site: Site) -> None:
        """Add the tally's term for the lanes that are `admitted`."""
        raise NotImplementedError

    def deposit_leaf(self, state: State, partial: Value, peak: Value | None) -> None:
        """Add a leaf's result in plain floats, which is relative to exp(`peak`)."""
        raise NotImplementedError

    def merge_inline(self, state: State, other: State) -> None:
        raise NotImplementedError

    def merge(self, state: State, other: State) -> None:
        def body(code: Code, a: Pointer, b: Pointer) -> None:
            self.merge_inline(State(a, state.width), State(b, state.width))

        key = ("merge", type(self).__name__, self.words, state.width)
        state.address.code.outlined(key, body, state.address, other.address)

    def scaled(self, state: State) -> Scaled:
        raise NotImplementedError

    def value(self, state: State, rank: Value, dtype: DType) -> Value:
        return self.scaled(state).value().to(dtype)

    def seen(self, state: State, rank: Value) -> Value:
        raise NotImplementedError


class PairCount(MonoidCode):
    def deposit(self, state: State, admitted: Value, site: Site) -> None:
        state[0] = state[0] + admitted.to(I64)

    def deposit_leaf(self, state: State, partial: Value, peak: Value | None) -> None:
        state[0] = state[0] + partial.to(I64)

    def merge_inline(self, state: State, other: State) -> None:
        state[0] = state[0] + other[0]

    def scaled(self, state: State) -> Scaled:
        count = state[0].to(F64)
        return Scaled(count, limbs=[count])

    def value(self, state: State, rank: Value, dtype: DType) -> Value:
        return state[0].to(dtype)


class IntegerSum(MonoidCode):
    """128 bits wide, so that only the total can overflow."""

    def _add(self, state: State, low: Value, high: Value | int) -> None:
        total = state[0] + low
        state[0], state[1] = total, state[1] + high + (total.bits(U64) < low.bits(U64)).to(I64)

    def deposit(self, state: State, admitted: Value, site: Site) -> None:
        x = site.value(self.tally.operands[0])
        low = admitted.select(x.to(I64), 0)
        self._add(state, low, low >> 63 if x.dtype.kind == "i" else 0)

    def merge_inline(self, state: State, other: State) -> None:
        self._add(state, other[0], other[1])

    def scaled(self, state: State) -> Scaled:
        low = state[0]
        upper, error = two_sum((state[1] - (low >> 63)).to(F64) * 2.0**64, (low >> 32).to(F64) * 2.0**32)
        high, rest = two_sum(upper, (low & (2**32 - 1)).to(F64))
        return Scaled(high, rest + error)

    def value(self, state: State, rank: Value, dtype: DType) -> Value:
        return state[0]

    def overflows(self, state: State) -> Value:
        return state[1].differs(state[0] >> 63)


def _significant_bits(factor: Expr) -> int:
    dtype = factor.args[0].dtype if factor.op == "cast" and factor.dtype == F64 else factor.dtype
    return 24 if dtype == F32 or dtype.itemsize <= 2 else 53


class RealSum(MonoidCode):
    """Products are deposited with their rounding errors."""

    def __init__(self, tally: Tally) -> None:
        super().__init__(tally)
        self.accumulator = Accumulator(tally.digits)

    def clear(self, state: State) -> None:
        self.accumulator.clear(state)

    def parts(self, admitted: Value, site: Site, scale: Value | None = None) -> list[Value]:
        """The term, times `scale`, as float64 parts that add up to it exactly. It is 0 where not admitted."""
        factors = [(site.value(x).to(F64), _significant_bits(x)) for x in self.tally.operands]
        if scale is not None:
            factors.insert(0, (scale, 53))
        elif self.tally.skip_nan:
            admitted = admitted & ~factors[0][0].is_nan()
        (first, bits), *others = factors or [(admitted.code.value(1, F64), 1)]
        parts = [first]
        for x, size in others:
            bits += size
            parts = [word for part in parts for word in (two_product(part, x) if bits > 53 else [part * x])]
        return [admitted.select(part, 0) for part in parts]

    def deposit(self, state: State, admitted: Value, site: Site) -> None:
        if self.tally.score is None:
            self.accumulator.deposit_plain(state, self.parts(admitted, site))
            return
        score = site.value(self.tally.score)
        admitted = admitted & (score > -np.inf if self.tally.skip_nan else score.differs(-np.inf))
        scale, exponent, level = scale_of(score)
        self.accumulator.deposit_parts(state, self.parts(admitted, site, scale), exponent, level)

    def deposit_leaf(self, state: State, partial: Value, peak: Value | None) -> None:
        if peak is None:
            self.accumulator.deposit(state, partial)
        else:
            factor, exponent, level = scale_of(peak)
            self.accumulator.deposit(state, partial * factor, exponent, level)

    def merge_inline(self, state: State, other: State) -> None:
        self.accumulator.merge(state, other)

    def scaled(self, state: State) -> Scaled:
        total = self.accumulator.total(state)
        return (
            total if self.tally.score is not None else Scaled(total.high, total.low, total.exponent, None, total.limbs)
        )


def _as_word(x: Value) -> Value:
    return (x.to(F64) + 0.0).bits(I64) if x.dtype.kind == "f" else x.to(I64)


def _from_word(word: Value, dtype: DType) -> Value:
    return (word.bits(F64) if dtype.kind == "f" else word).to(dtype)


class _Ordered(MonoidCode):
    def in_order(self, word: Value) -> Value:
        """Turn the bits of a key into an int64 that sorts as the key does. Applied again, it gives the bits back."""
        dtype = self.tally.operands[0].dtype
        if dtype.kind == "f":
            word = word ^ ((word >> 63) & LAST)
        elif dtype == U64:
            word = word ^ (-LAST - 1)
        return word

    def key(self, x: Value, admitted: Value) -> tuple[Value, Value]:
        ordered = self.in_order(_as_word(x))
        return ~ordered if self.tally.kind.startswith("max") else ordered, admitted & ~x.is_nan()


class BestKey(_Ordered):
    """The best key, and whether there is one."""

    def clear(self, state: State) -> None:
        state[0], state[1] = LAST, 0

    def _add(self, state: State, x: Value, admitted: Value) -> None:
        key, admitted = self.key(x, admitted)
        state[0], state[1] = state[0].at_most(admitted.select(key, LAST)), admitted.select(1, state[1])

    def deposit(self, state: State, admitted: Value, site: Site) -> None:
        self._add(state, site.value(self.tally.operands[0]), admitted)

    def deposit_leaf(self, state: State, partial: Value, peak: Value | None) -> None:
        self._add(state, partial, ~partial.is_nan())

    def place(self, state: State, rank: Value, key: Value, site: Site) -> None:
        """Fill a cleared state with the pair that is known to be the best."""
        state[0], state[1] = key, 1

    def merge_inline(self, state: State, other: State) -> None:
        state[0], state[1] = state[0].at_most(other[0]), state[1] | other[1]

    def value(self, state: State, rank: Value, dtype: DType) -> Value:
        word = self.in_order(~state[0] if self.tally.kind == "max" else state[0])
        return _from_word(word, self.tally.operands[0].dtype).to(dtype)

    def seen(self, state: State, rank: Value) -> Value:
        return state[1].differs(0)


def beats(entry: Sequence[Value], other: Sequence[Value]) -> Value:
    """Of two triples of `Best`: whether the first has the better key, or an equal one and the earlier position."""
    return (entry[0] < other[0]) | (entry[0].equals(other[0]) & (entry[1] < other[1]))


class Best(_Ordered):
    """The best k triples (key, position, value), in order."""

    def clear(self, state: State) -> None:
        with state.address.code.loop(0, self.words) as word:
            state[word] = LAST

    def _insert(self, state: State, *entry: Value) -> None:
        def body(code: Code, address: Pointer, *new: Value) -> None:
            held = [code.local(word) for word in new]
            with code.loop(0, self.words, 3) as place:
                slot = State(address, state.width).after(place)
                ours, theirs = [word.get() for word in held], [slot[word] for word in range(3)]
                wins = beats(ours, theirs)
                for word in range(3):
                    slot[word] = wins.select(ours[word], theirs[word])
                    held[word].set(wins.select(theirs[word], ours[word]))

        entry[0].code.outlined(("insert", self.words), body, state.address, *(x.spread(state.width) for x in entry))

    def entry(self, ordered: Value, site: Site) -> list[Value]:
        """The triple of the pair at `site`, whose key is `ordered`."""
        _, position, value = self.tally.operands
        return [ordered, site.value(position), _as_word(site.value(value))]

    def deposit(self, state: State, admitted: Value, site: Site) -> None:
        ordered, admitted = self.key(site.value(self.tally.operands[0]), admitted)
        contends = admitted & (ordered <= state[self.words - 3])
        with admitted.code.when(contends.any(), likely=False):
            entry = self.entry(ordered, site.at())
            self._insert(state, *(contends.select(word, LAST) for word in entry))

    def place(self, state: State, rank: Value, key: Value, site: Site) -> None:
        """Put a pair whose rank is known straight into its place."""
        slot = state.after(rank * 3)
        slot[0], slot[1], slot[2] = self.entry(key, site)

    def merge_inline(self, state: State, other: State) -> None:
        code = state.address.code
        with code.loop(0, self.words, 3) as place:
            with code.when(((other[place] <= state[self.words - 3]) & other[place + 1].differs(LAST)).any()):
                self._insert(state, *(other[place + word] for word in range(3)))

    def value(self, state: State, rank: Value, dtype: DType) -> Value:
        return _from_word(state[rank * 3 + 2], dtype)

    def seen(self, state: State, rank: Value) -> Value:
        return state[rank * 3 + 1].differs(LAST)


EMITTERS: dict[MonoidName, type[MonoidCode]] = {
    "count": PairCount,
    "integer": IntegerSum,
    "real": RealSum,
    "min": BestKey,
    "max": BestKey,
    "min_by": Best,
    "max_by": Best,
    "sorted": MonoidCode,  # It has no state. The selection kernel holds the values.
}


def monoid(tally: Tally) -> MonoidCode:
    return EMITTERS[tally.kind](tally)
