"""Finding stages in which each target takes a window of sources, so that neighbouring targets can share their work."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .. import ir
from ..arrays import Array
from ..catalog.plain import plain_words
from ..ir import FALSE, I64, TRUE, Axis, Chunks, Expr, Variable
from ..stages import Order, Produced, Result, Reversal, Stage, Total
from .arms import find_window, starts_at_first_source
from .decay import without_decay
from .derived import Derived
from .labels import direction_of
from .missing_labels import without_missing
from .monotone import Directions, plain_conditions, refusals
from .ordering import reordered, within_chunks
from .two_steps import components, with_sources_for_targets

Orders = dict[Axis, Order | Reversal]  # that the targets were put in
_MOST_RANKS = 16  # Merging the best k costs k², which for more outweighs a window's pairs.
_MANY_SERIES = 64
# Where the targets step back, a window starts afresh and passes the sources again. That costs as much as sorting one
# target for every few sources, and at least so many.
_LEAST_RESTART = 32


def _conditions(stage: Stage, target: Axis) -> tuple[Stage, tuple[Expr, ...]]:
    """The stage with the conditions that do not read the target moved to its tallies, and the others.

    A task gets only the sources that the mask admits, and the kernel needs each window in one piece.
    """
    conditions = plain_conditions([stage.mask])
    others = tuple(condition for condition in conditions if target not in condition.axes)
    tallies = tuple(replace(tally, conditions=others + tally.conditions) for tally in stage.tallies)
    placing = tuple(condition for condition in conditions if target in condition.axes)
    return replace(stage, tallies=tallies, mask=ir.all_of(placing)), placing


def _labels(exprs: list[Expr], axis: Axis) -> Variable | None:
    """The one array of labels that `exprs` read along `axis`."""
    found = [variable for variable in ir.variables(*exprs) if axis in variable.dims]
    return found[0] if len(found) == 1 and found[0].dims == (axis,) and found[0].label else None


def _sorting(labels: Variable, direction: int, chunks: tuple[int, ...]) -> Order:
    values: Array = labels.values
    keys = values if direction > 0 else -values if values.dtype.kind == "f" else ~values
    return within_chunks(Order(np.argsort(keys, kind="stable")), chunks)


def _descents(labels: Variable, direction: int) -> int:
    ordered = labels.values[::direction]
    return int(np.count_nonzero(~(ordered[1:] >= ordered[:-1])))


def _with_window(stage: Stage, derived: Derived) -> Stage | None:
    """For a stage whose sources are in order."""
    (source,), (target,) = stage.sources, stage.targets
    stage, conditions = _conditions(stage, target)
    if (undecayed := without_decay(stage.tallies, target)) is None:
        return None
    has_scores = any(tally.score is not None for tally in undecayed[1])
    window = derived(find_window, conditions, undecayed[0], source, target, derived, has_scores)
    return None if window is None else replace(stage, tallies=undecayed[1], window=window)


def _as_running(stage: Stage, derived: Derived) -> Stage:
    """A window that only ever grows needs no halo: a block can start from the state of the one before."""
    assert stage.window is not None
    too_late = stage.window.arms[0].too_late
    if not starts_at_first_source(stage.window) or too_late.axes - {*stage.sources, *stage.targets}:
        return stage
    if Directions(stage.window.target, derived).of(too_late) not in (0, -1):
        return stage
    return replace(stage, window=replace(stage.window, is_running=True), mask=TRUE, order=None)


def _along_one_axis(stage: Stage, chunks: Chunks | None, derived: Derived) -> tuple[Stage, Orders] | None:
    (source,), (target,) = stage.sources, stage.targets
    if (undecayed := without_decay(stage.tallies, target)) is None:
        return None
    pairwise = [*_conditions(stage, target)[1], *filter(None, [undecayed[0]])]
    sources, targets = _labels(pairwise, source), _labels(pairwise, target)
    if not any(source in expr.axes for expr in pairwise):
        return None
    if targets is None and any(not derived(direction_of, v) for v in ir.variables(*pairwise) if target in v.dims):
        return None  # Each target has a width of its own, so neighbours may share nothing.
    if sources is not None and not derived(direction_of, sources):
        stage, sources = without_missing(stage, sources, derived)
    if sources is not None and not derived(direction_of, sources):
        order = derived(_sorting, sources, 1, ())
        stage = replace(reordered(stage, source, order, derived), order=order)
    ends = refusals(_conditions(stage, target)[1], Directions(source, derived))
    if ends is not None and ends[1] == FALSE != ends[0]:
        # A window to the last source is one from the first, backwards.
        stage = replace(reordered(stage, source, derived(Reversal), derived), order=None)
        ends = refusals(_conditions(stage, target)[1], Directions(source, derived))
    orders: Orders = {}
    moved = _labels([*_conditions(stage, target)[1]], source) or sources
    targets = targets or _labels([*_conditions(stage, target)[1]], target)  # A decay may read them in another type.
    if chunks is not None and targets is not None and moved is not None and (direction := derived(direction_of, moved)):
        only_grows = ends is not None and ends[0] == FALSE != ends[1]
        if derived(direction_of, targets) == -direction:
            orders[target] = derived(Reversal)
        elif not derived(direction_of, targets) and (
            only_grows or _descents(targets, direction) * max(_LEAST_RESTART, source.size // 4) > target.size
        ):
            # The order of the targets decides no bits, so unless states pass along them they can stay in their chunks.
            orders[target] = derived(_sorting, targets, direction, () if only_grows else tuple(chunks.get(target, ())))
    if target in orders:
        stage = reordered(stage, target, orders[target], derived)
    windowed = _with_window(stage, derived)
    return None if windowed is None else (_as_running(windowed, derived), orders)


def _as_box(stage: Stage, derived: Derived) -> Stage | None:
    """A box is a window of windows: one stage leaves its states as arrays, and the next merges those."""
    conditions = [condition for condition in plain_conditions([stage.mask]) if condition.axes & stage.targets]
    parts = components(conditions, stage.targets | set(stage.sources))
    last = next((part for part in parts if stage.sources[-1] in part), frozenset())
    if len(parts) != len(stage.sources) or any(len(part) != 2 or len(part & stage.targets) != 1 for part in parts):
        return None
    if len(parts) != len(stage.targets) or stage.targets & ir.axes_of(ir.exprs_in(stage.tallies)):
        return None
    later = [condition for condition in conditions if condition.axes & last]
    words = [Total("word", (number,), I64) for number in range(plain_words(stage.tallies, stage.variances))]
    inner = replace(
        stage,
        results=(*map(Result, words),),
        sources=stage.sources[:-1],
        outputs=with_sources_for_targets(stage, last, stage.sources[-1:]),
        targets=stage.targets - last,
        mask=ir.all_of(condition for condition in plain_conditions([stage.mask]) if condition not in later),
        spreads=stage.variances,
    )
    early = _with_window(inner, derived) if len(parts) == 2 else _as_box(inner, derived)
    (target,) = last & stage.targets
    window = derived(find_window, tuple(later), None, stage.sources[-1], target, derived)
    if early is None or window is None:
        return None
    states = tuple(Variable(Produced(early, number), early.outputs, I64) for number in range(len(words)))
    # The terms have been read. The tallies still say how states merge, and so which keys are positions.
    positions = {tally.operands[1] for tally in stage.tallies if tally.kind in ("min_by", "max_by")}
    tallies = ir.map_exprs(stage.tallies, lambda expr: ir.Constant(int(expr in positions), expr.dtype))
    return replace(
        stage,
        tallies=tallies,
        sources=stage.sources[-1:],
        targets=frozenset({target}),
        mask=ir.all_of(later),
        window=replace(window, states=states),
    )


def _with_moving_values(stage: Stage, derived: Derived) -> Stage | None:
    """For a stage that holds its values. Many series share the list of a window's sources, and need no more."""
    if len(stage.sources) > 1 or len(stage.targets) > 1 or any(len(tally.operands) > 1 for tally in stage.tallies):
        return None
    (source,), (target,) = stage.sources, stage.targets
    conditions = tuple(plain_conditions([stage.mask]))
    if target in ir.axes_of(ir.exprs_in(stage.tallies)) or any(target not in c.axes for c in conditions):
        return None
    if ir.size_of(stage.outputs) >= _MANY_SERIES * target.size:
        return None
    window = derived(find_window, conditions, None, source, target, derived)
    if window is None or len(window.arms) > 1 or (offsets := window.arms[0].offsets) is None:
        return None
    return replace(stage, window=window) if offsets[1].values - offsets[0].values <= source.size else None


def as_windowed(stage: Stage, chunks: Chunks | None, derived: Derived) -> tuple[Stage, Orders] | None:
    """The stage with its `window`, if it has one, and the orders that its targets were put in.

    With None for `chunks`, the targets keep their order.
    """
    if stage.grouping is not None or not stage.targets or 0 in ir.shape_of((*stage.sources, *stage.outputs)):
        return None
    if stage.holds_values:
        return None if (moving := _with_moving_values(stage, derived)) is None else (moving, {})
    if any(tally.k > _MOST_RANKS for tally in stage.tallies) and not _only_grows(stage):
        return None
    if len(stage.sources) == len(stage.targets) == 1:
        return _along_one_axis(stage, chunks, derived)
    box = _as_box(stage, derived) if len(stage.sources) > 1 else None
    return None if box is None else (box, {})


def _only_grows(stage: Stage) -> bool:
    """Whether the mask is one comparison. Such a window merges no states."""
    return [c.op for c in plain_conditions([stage.mask]) if c.axes & stage.targets] in (["less"], ["less_equal"])
