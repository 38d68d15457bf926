"""Selecting without sorting: each pass counts the keys up to a pivot, and so narrows the range of the answer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ...arrays import DType
from ...ir import BOOL, F64, Expr
from ...optimize import whole_weights
from ..code import Pointer, Value
from ..expressions import Site
from ..keys import absent, key_of, value_of

_HALVING_TURN = 8
_BOLDER = 2.0
_WEIGHT, _COUNT, _LARGEST = (Expr(name, (), F64) for name in ("weight", "count", "largest"))  # stand for values


@dataclass(frozen=True)
class Sample:
    """The keys of a vector of outputs, one in each lane; or those of one output, in all the lanes, if `is_pooled`."""

    keys: Pointer
    weights: Pointer | None  # 0 where a key is absent
    length: Value  # in keys; a whole number of vectors
    width: int
    is_pooled: bool
    dtype: DType  # of the values

    @property
    def outputs(self) -> int:
        return 1 if self.is_pooled else self.width

    def pooled(self, value: Value, join: Callable[[Value, Value], Value]) -> Value:
        while self.is_pooled and value.width > 2:
            halves = range(value.width // 2), range(value.width // 2, value.width)
            value = join(*(value.code.shuffle(value, value, half) for half in halves))
        return join(value.lane(0), value.lane(1)) if self.is_pooled else value

    def reduced(self, array: Pointer, first: float, join: Callable[[Value, Value], Value]) -> Value:
        total = array.code.local(first, array.dtype, self.width)
        with array.code.loop(0, self.length, self.width) as place:
            total.set(join(total.get(), (array + place).load(self.width)))
        return self.pooled(total.get(), join)

    def split(self, pivot: Value) -> tuple[Value, Value, Value]:
        """The count or weight of the keys up to `pivot`, the greatest of those, and the least of the others."""
        code, width, dtype = pivot.code, self.width, self.keys.dtype
        pivot = pivot.spread(width)
        # Two sets of totals, so that a step need not wait for the one before it.
        amounts = [code.local(0, dtype if self.weights is None else F64, width) for _ in range(2)]
        lows, highs = ([code.local(end, dtype, width) for _ in range(2)] for end in (~absent(dtype), absent(dtype)))

        def step(place: Value, n: int) -> None:
            key = (self.keys + place).load(width)
            is_low, amount = key <= pivot, amounts[n].get()
            weight = 1 if self.weights is None else (self.weights + place).load(width)
            amounts[n].set(is_low.select(amount + weight, amount))
            lows[n].set(is_low.select(lows[n].get().at_least(key), lows[n].get()))
            highs[n].set(is_low.select(highs[n].get(), highs[n].get().at_most(key)))

        with code.loop(0, self.length - width, 2 * width) as place:
            step(place, 0)
            step(place + width, 1)
        with code.when((self.length & width).differs(0)):
            step(self.length - width, 0)
        return (
            self.pooled((amounts[0].get() + amounts[1].get()).to(F64), Value.__add__),
            self.pooled(lows[0].get().at_least(lows[1].get()), Value.at_least),
            self.pooled(highs[0].get().at_most(highs[1].get()), Value.at_most),
        )

    def with_whole_weights(self, count: Value, site: Site) -> Value:
        """Make the weights whole numbers. Returns their total."""
        assert self.weights is not None
        site, factors = site.at(), whole_weights.scales(_COUNT, _LARGEST)
        site.known.update({_COUNT: count.to(F64), _LARGEST: self.reduced(self.weights, 0, Value.at_least)})
        site.prepare(factors)
        with self.keys.code.loop(0, self.length, self.width) as place:
            site.known[_WEIGHT] = weight = (self.weights + place).load(self.width)
            (self.weights + place).store((weight > 0).select(site.value(whole_weights.rounded_up(_WEIGHT, factors)), 0))
        return self.reduced(self.weights, 0, Value.__add__)


def _pivot(sample: Sample, low: Value, high: Value, share: Value, turn: Value) -> Value:
    """A key from `low` up to, but not at, `high`: `share` of the way in value.

    Now and then it is halfway between the keys, which bounds the passes whatever the values are.
    """
    halfway = (low & high) + ((low ^ high) >> 1)
    if sample.dtype.kind == "f":
        a, b = (value_of(key, sample.dtype).to(F64) for key in (low, high))
        guess = a + (b - a) * share
        key = key_of(guess.to(sample.dtype), low.dtype)
    else:
        guess = (low.to(F64) + (high.to(F64) - low.to(F64)) * share).at_most(0.999 * absent(low.dtype))
        key = guess.at_least(-0.999 * absent(low.dtype)).to(low.dtype)
    key = (guess.is_finite() & ((turn + 1) % _HALVING_TURN).differs(0)).select(key, halfway)
    return (key < high).select(key, high - 1).at_least(low)


def narrowed(sample: Sample, total: Value, wanted: Value) -> tuple[Value, Value]:
    """The least key up to which the count or weight is at least `wanted`, and the key that follows it in order.

    The answer lies from `low` to `high`, which are always keys of the sample, so equal keys end the search at once.
    """
    code, dtype, outputs = total.code, sample.keys.dtype, sample.outputs
    low = code.local(sample.reduced(sample.keys, absent(dtype), Value.at_most))
    high, beyond = (code.local(absent(dtype), dtype, outputs) for _ in range(2))
    before, through = code.local(0, F64, outputs), code.local(total.spread(outputs))  # the amounts at the two ends
    pivot, turn = code.local(absent(dtype) - 1, dtype, outputs), code.local(0)
    rose, boldness = code.local(False, BOOL, outputs), code.local(1 / _BOLDER, F64, outputs)
    with code.loop_while(lambda: (low.get() < high.get()).any()):
        amount, under, over = sample.split(pivot.get())
        is_open = low.get() < high.get()
        falls, rises = is_open & (amount >= wanted), is_open & ~(amount >= wanted)
        for end, moves, new in (high, falls, under), (beyond, falls, over), (through, falls, amount):
            end.set(moves.select(new, end.get()))
        before.set(rises.select(amount, before.get()))
        low.set(through.get().equals(wanted).select(high.get(), rises.select(over, low.get())))
        share = (wanted - before.get()) / (through.get() - before.get() + 1)
        # While only one end moves, each guess goes further from it, to bring the other end in too.
        boldness.set((rises ^ rose.get()).select(1, boldness.get() * _BOLDER))
        rose.set(rises)
        step = rises.select(share, 1 - share)
        step = (step * boldness.get()).at_most(step.at_least(0.5))
        share = rises.select(step, 1 - step)
        is_next = (before.get() + 1).equals(wanted)
        pivot.set(is_next.select(low.get(), _pivot(sample, low.get(), high.get(), share, turn.get())))
        turn.set(turn.get() + 1)
    return high.get(), (through.get() > wanted).select(high.get(), beyond.get())


def weight_at_share(total: Value, share: Value) -> Value:
    """The least whole weight, from 1, whose rounded ratio to `total` is at least `share`."""
    least = total.code.intrinsic("ceil", total * share) + 1
    for _ in range(3):
        least = ((least - 1) / total >= share).select(least - 1, least)
    return least.at_most(total).at_least(1)
