"""What `explain` gives."""

from __future__ import annotations

import html
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dask.utils import format_bytes

from ..arrays import Array
from ..ir import Axis, Expr
from ..schedule.tasks import Schedule
from ..tiling.passes import Pass
from . import costs, picture

_FEW_TILES = 16  # So few may all be needed in any order.
Namer = Callable[[Axis], str]


@dataclass(frozen=True)
class _Summary:
    strategy: str
    tiles_total: int
    tiles_visited: int
    tiles_partial: int
    tasks: int
    peak_bytes: int
    squares: Array
    unplanned: list[str]


def _strategy(pass_: Pass, name_of: Namer) -> str:
    def names(axes: Sequence[Axis]) -> str:
        return ", ".join(name_of(pass_.axes[axis]) for axis in axes)

    return pass_.program.description(names, pass_.recipe.leaf)


def _relates_two_axes(condition: Expr) -> bool:
    return len(condition.axes) == 2 and all(len(side.axes) == 1 for side in condition.args)


def _unplanned(pass_: Pass, visited: int, name_of: Namer) -> list[str]:
    def names(condition: Expr) -> str:
        return ", ".join(name_of(real) for axis, real in pass_.axes.items() if axis in condition.axes) or "no dimension"

    reasons = pass_.unplanned
    if visited == pass_.tiling.tiles_total > _FEW_TILES:
        matches = (c for c in pass_.program.stored_conditions() if c.op == "equal" and _relates_two_axes(c))
        reasons = dict.fromkeys(matches, "equal values lie apart; as a coordinate they would be sorted") | reasons
    return [f"a mask along {names(c)} is tested pair by pair, since {why}" for c, why in reasons.items()]


def _summary(pass_: Pass, bands: Sequence[Schedule], waiting: int, name_of: Namer) -> _Summary:
    tasks = [costs.on_dask(band) for band in bands] or [(1, costs.in_memory(pass_, waiting))]
    counts, peaks = zip(*tasks, strict=True)
    tiling, count, peak = pass_.tiling, sum(counts), max(peaks)
    survey = picture.Survey(tiling)
    return _Summary(
        _strategy(pass_, name_of),
        tiling.tiles_total,
        survey.visited,
        survey.partial,
        count,
        peak,
        survey.squares,
        _unplanned(pass_, survey.visited, name_of),
    )


class Plan:
    """How a fold will run. Making one compiles and computes nothing.

    A tile pairs up to 256 targets with a run of sources. `tiles_total` and `tiles_visited` are exact, and so is
    `tasks`, which counts those that fold or merge. `peak_bytes` estimates, from above, what the largest task holds,
    its chunks included. Data in memory is one task for each pass, which threads share. Its arrays do not count.

    >>> ds = xr.Dataset(dict.fromkeys("qkv", (("t", "d"), np.zeros((640, 8)))))
    >>> plan = ds.einfold.explain.attention("q", "k", "v", over="t", features="d", where=xf.window("t", 10))
    >>> plan.tiles_visited, plan.tiles_total
    (28, 100)
    """

    def __init__(
        self,
        formulas: Sequence[str],
        passes: Sequence[tuple[Pass, Sequence[Schedule]]],
        name_of: Namer = str,
        own_bytes: int = 0,
    ) -> None:
        self._formulas = list(formulas)
        waiting = iter(costs.waiting_bytes([each for each, bands in passes if not bands]))
        self._passes = [_summary(each, bands, 0 if bands else next(waiting), name_of) for each, bands in passes]
        self.tiles_total: int = sum(each.tiles_total for each in self._passes)
        self.tiles_visited: int = sum(each.tiles_visited for each in self._passes)
        self.tasks: int = sum(each.tasks for each in self._passes)
        self.peak_bytes: int = max([costs.with_margin(own_bytes), *(each.peak_bytes for each in self._passes)])

    def _rows(self) -> list[tuple[str, str]]:
        partial = sum(each.tiles_partial for each in self._passes)
        share = self.tiles_visited / max(self.tiles_total, 1)
        tiles = f"{self.tiles_visited:,} of {self.tiles_total:,} visited ({share:.1%})"
        return [
            *(("fold", formula) for formula in self._formulas),
            *(("strategy", each.strategy) for each in self._passes),
            ("tiles", f"{tiles}: {self.tiles_visited - partial:,} full, {partial:,} partial"),
            *(("unplanned", text) for each in self._passes for text in each.unplanned),
            ("tasks", f"{self.tasks:,}"),
            ("memory", f"up to {format_bytes(self.peak_bytes)} a task"),
        ]

    def __repr__(self) -> str:
        return "\n".join(f"{name:<9} {text}" for name, text in self._rows())

    def _repr_html_(self) -> str:
        rows = (
            f'<tr><th>{name}</th><td style="text-align:left">{html.escape(text)}</td></tr>'
            for name, text in self._rows()
        )
        pictures = " ".join(picture.svg(each.squares) for each in self._passes)
        legend = " ".join(f'<span style="color:{colour}">■</span> {name}' for name, colour in picture.COLOURS.items())
        drawn = (
            f'<tr><th></th><td style="text-align:left">{pictures}<br>Targets down, sources across: {legend}</td></tr>'
        )
        return f"<table>{''.join(rows)}{drawn}</table>"
