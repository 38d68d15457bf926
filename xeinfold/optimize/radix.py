"""A quantile as a few histograms, which have states, for outputs whose values no task could hold.

Each value has an integer key, in the same order. A histogram of the keys' first digit shows which digit the wanted rank
has, and how many values lie before it. The next histogram takes only the keys that start so, until the key is known.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from .. import ir
from ..ir import F64, I64, Axis, Constant, Expr, Grouping, Variable, call, cast
from ..stages import KeyedValue, Produced, Result, SortKey, Stage, Tally, Total, key_dtype, reads_labels_only
from .derived import Derived
from .whole_weights import rounded_up, scales
from .windows import as_windowed

_MANY_VALUES = 2**20  # of one output. From here on a digit has 16 bits, and below it 8.


def _whole(number: int) -> Expr:
    return Constant(number, I64)


def _arrays(stage: Stage) -> list[Variable]:
    return [Variable(Produced(stage, n), stage.outputs, result.expr.dtype) for n, result in enumerate(stage.results)]


def _totals(tallies: Sequence[Tally]) -> tuple[Result, ...]:
    types = (tally.operands[0].dtype if tally.kind == "max" else I64 for tally in tallies)
    return tuple(Result(Total("value", (number,), dtype)) for number, dtype in enumerate(types))


def _with_groups_as_targets(stage: Stage) -> Stage:
    """The digits will be the groups."""
    if (grouping := stage.grouping) is None:
        return stage
    match = call("equal", grouping.group, ir.positions(grouping.axis))
    stage = replace(stage, grouping=None, targets=stage.targets | {grouping.axis})
    if reads_labels_only(match):
        return replace(stage, mask=ir.all_of([stage.mask, match]))
    return replace(stage, tallies=tuple(replace(t, conditions=(*t.conditions, match)) for t in stage.tallies))


class _Search:
    """For the key of one place among the sorted values, for each output and each position along `extra`."""

    def __init__(self, stage: Stage, sample: Tally, extra: tuple[Axis, ...], bits: int) -> None:
        self.stage, self.value, self.bits = stage, sample.operands[0], bits
        self.outputs, self.digits = (*stage.outputs, *extra), Axis("digit", "group", 2**bits)
        self.shifts = range(8 * key_dtype(self.value.dtype).itemsize - bits, -1, -bits)
        self.origin = _whole(-self.digits.size // 2)  # Keys have a sign.

    def histograms(self, tallies: Sequence[Tally], shift: int, origin: Expr) -> list[Variable]:
        """By the digit at `shift`, counted from `origin`."""
        digit = call("subtract", SortKey(self.value, shift), origin)
        group = call("where", call("less", digit, _whole(self.digits.size)), digit, _whole(-1))
        outputs = (*(self.outputs if origin != self.origin else self.stage.outputs), self.digits)
        grouped = replace(self.stage, outputs=outputs, grouping=Grouping(self.digits, group))
        return _arrays(replace(grouped, tallies=tuple(tallies), results=_totals(tallies)))

    def over_digits(self, tallies: Sequence[Tally], results: Sequence[Result], outputs: Sequence[Axis]) -> Stage:
        return Stage(tuple(tallies), tuple(results), (self.digits,), tuple(outputs), frozenset())

    def summed(self, histograms: Sequence[Variable]) -> list[Variable]:
        tallies = [Tally("integer", (), (histogram,)) for histogram in histograms]
        return _arrays(self.over_digits(tallies, _totals(tallies), self.stage.outputs))

    def accumulated(self, histogram: Variable) -> Variable:
        target, tallies = self.digits._replace(role="target"), (Tally("integer", (), (histogram,)),)
        mask = call("less_equal", ir.positions(self.digits), ir.positions(target))
        pairs = Stage(
            tallies, _totals(tallies), (self.digits,), (*histogram.dims[:-1], target), frozenset({target}), mask
        )
        running = as_windowed(pairs, None, Derived())
        assert running is not None
        return Variable(Produced(running[0]), histogram.dims, I64)

    def key(self, amount: Tally, first: Variable, falls_short: Callable[[Expr], Expr]) -> Expr:
        """The least key up to which the `amount` no longer `falls_short`. `first` is its first histogram."""
        histogram, origin, before = first, self.origin, _whole(0)
        for shift in self.shifts:
            is_short = (falls_short(call("add", before, self.accumulated(histogram))),)
            tallies = Tally("count", is_short), Tally("integer", is_short, (histogram,))
            digit, passed = (result.expr for result in _totals(tallies))
            # An output with no values has no digit. Any will do.
            leading = call("add", origin, call("minimum", digit, _whole(self.digits.size - 1)))
            leading = call("multiply", leading, _whole(self.digits.size if shift else 1))
            results = Result(leading), Result(call("add", before, passed))
            origin, before = _arrays(self.over_digits(tallies, results, self.outputs))
            if shift:
                (histogram,) = self.histograms([amount], shift - self.bits, origin)
        return origin


def by_histograms(stage: Stage, most_values: int) -> Stage:
    """A stage with the same bits as one that holds values, of which an output has up to `most_values`."""
    stage = _with_groups_as_targets(stage)
    (result,), sample = stage.results, next(tally for tally in stage.tallies if tally.kind == "sorted")
    totals = [node for node in ir.walk(result.expr) if isinstance(node, Total)]
    picks = [total for total in totals if total.args]
    levels = tuple(ir.axes_of(picks).difference(stage.outputs))
    ends = Axis("end", "shared", len(picks))
    search = _Search(stage, sample, (*levels, ends), 16 if most_values >= _MANY_VALUES else 8)
    counting, amount = [Tally("count", tally.conditions) for tally in stage.tallies], Tally("count", sample.conditions)
    distinct, is_weighted = list(dict.fromkeys(counting)), len(sample.operands) > 1
    if is_weighted:
        tallies = (*distinct, Tally("max", sample.conditions, sample.operands[1:]))
        *found, largest = _arrays(replace(stage, tallies=tallies, results=_totals(tallies)))
    else:
        firsts = search.histograms(distinct, search.shifts[0], search.origin)
        found = search.summed(firsts)
    counts = dict(zip(distinct, found, strict=True))
    known: dict[Expr, Expr] = {}
    for total in set(totals).difference(picks):
        count = counts[counting[total.tallies[0]]]
        known[total] = call("not_equal", count, _whole(0)) if total.reading == "nonzero" else cast(count, total.dtype)
    wanted = ir.substitution(known)(picks[0].args[0])
    if is_weighted:
        weight = cast(rounded_up(sample.operands[1], scales(counts[amount], largest)), I64)
        key = _key_at_share(search, Tally("integer", sample.conditions, (weight,)), wanted)
    else:
        rank = call("add", wanted, ir.positions(ends))
        key = search.key(amount, firsts[distinct.index(amount)], lambda through: call("less_equal", through, rank))
    tallies = tuple(Tally("max", (call("equal", ir.positions(ends), _whole(n)),), (key,)) for n in range(ends.size))
    for pick in picks:
        known[pick] = KeyedValue(Total("value", (int(pick.reading == "after_rank"),), I64), pick.dtype)
    return Stage(
        tallies, (Result(ir.substitution(known)(result.expr)),), (ends,), (*stage.outputs, *levels), frozenset()
    )


def _key_at_share(search: _Search, amount: Tally, share: Expr) -> Expr:
    (first,) = search.histograms([amount], search.shifts[0], search.origin)
    total = cast(search.summed([first])[0], F64)

    def falls_short(through: Expr) -> Expr:
        is_less = call("less", call("divide", cast(through, F64), total), share)
        return call("bitwise_or", call("equal", through, _whole(0)), is_less)

    return search.key(amount, first, falls_short)
