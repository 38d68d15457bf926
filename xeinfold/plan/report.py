"""What `explain` gives."""

from __future__ import annotations

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dask.utils import format_bytes

from ..ir import Axis
from . import costs, picture
from .geometry import StagePlan
from .tasks import Schedule


@dataclass(frozen=True)
class _Step:
    strategy: str
    tiles_total: int
    tiles_visited: int
    tiles_partial: int
    tasks: int
    peak_bytes: int
    squares: Any


def _strategy(plan: StagePlan) -> str:
    program = plan.program

    def names(axes: Sequence[Axis]) -> str:
        return ", ".join(str(plan.axes[axis]) for axis in axes)

    if program.stops is not None:
        return f"running fold along {names(program.sources)}: each target continues the one before"
    parts = [f"{'product' if program.splits else 'stream'} over {names(program.sources)}"]
    if program.lanes:
        parts.append(f"lanes across {names(program.lanes)}")
    if program.columns:
        parts.append(f"weights shared by {names(program.columns)}")
    if program.inner_axes:
        parts.append(f"fused with an inner fold over {names(program.inner_axes)}")
    if program.code is not None:
        parts.append("scattered into groups")
    if program.limit is not None:
        parts.append("rows end at their length")
    if program.splits:
        parts.append("one leaf" if plan.recipe.leaf is None else f"leaves of {math.prod(plan.recipe.leaf):,} sources")
    return "; ".join(parts)


def _step(plan: StagePlan, bands: Sequence[Schedule]) -> _Step:
    counts, peaks = zip(*[costs.on_dask(band) for band in bands] or [(1, costs.in_memory(plan))], strict=True)
    tiling, count, peak = plan.tiling, sum(counts), max(peaks)
    segments = tiling.visits.segments
    lengths = segments[:, 1] - segments[:, 0]
    partial = tiling.tiles_visited * int(lengths[segments[:, 2] == 0].sum()) // max(int(lengths.sum()), 1)
    return _Step(
        _strategy(plan), tiling.tiles_total, tiling.tiles_visited, partial, count, peak, picture.squares(tiling)
    )


class Plan:
    """How a fold will run. Making one compiles and computes nothing.

    A tile pairs up to 256 targets with a run of sources. `tiles_total` and `tiles_visited` are exact, and so is
    `tasks`, which counts those that fold or merge. `peak_bytes` estimates, from above, what the largest task holds,
    its chunks included. Data in memory is one task a step, which threads share; the caller's arrays do not count.

    >>> x = xr.DataArray(np.zeros(640), dims="t")
    >>> plan = x.einfold.explain.smooth(xf.window("t", 10))
    >>> plan.tiles_visited, plan.tiles_total
    (28, 100)
    """

    def __init__(self, formulas: Sequence[str], stages: Sequence[tuple[StagePlan, Sequence[Schedule]]]) -> None:
        self._formulas = list(formulas)
        self._steps = [_step(stage, bands) for stage, bands in stages]
        self.tiles_total: int = sum(step.tiles_total for step in self._steps)
        self.tiles_visited: int = sum(step.tiles_visited for step in self._steps)
        self.tasks: int = sum(step.tasks for step in self._steps)
        self.peak_bytes: int = max((step.peak_bytes for step in self._steps), default=0)

    def _rows(self) -> list[tuple[str, str]]:
        partial = sum(step.tiles_partial for step in self._steps)
        share = self.tiles_visited / max(self.tiles_total, 1)
        tiles = f"{self.tiles_visited:,} of {self.tiles_total:,} visited ({share:.1%})"
        return [
            *(("fold", formula) for formula in self._formulas),
            *(("strategy", step.strategy) for step in self._steps),
            ("tiles", f"{tiles}: {self.tiles_visited - partial:,} full, {partial:,} partial"),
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
        pictures = " ".join(picture.svg(step.squares) for step in self._steps)
        legend = " ".join(f'<span style="color:{colour}">■</span> {name}' for name, colour in picture.COLOURS.items())
        drawn = (
            f'<tr><th></th><td style="text-align:left">{pictures}<br>Targets down, sources across: {legend}</td></tr>'
        )
        return f"<table>{''.join(rows)}{drawn}</table>"
