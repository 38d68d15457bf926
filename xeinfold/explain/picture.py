"""A picture of the tiles that a stage skips, tests pair by pair, or takes whole."""

from __future__ import annotations

import itertools

import numpy as np

from ..arrays import Array
from ..tiling.tiles import Tiling

_MOST_SQUARES = 96  # along a side
_SIDE = 192  # pixels
COLOURS = {"skipped": "#e4e4e4", "partial": "#e69f00", "full": "#0072b2"}


class Survey:
    """The visits of a tiling, counted and drawn in one walk through them.

    `squares` has targets by sources, as places in `COLOURS`. One for many tiles is partial if any of them is.
    """

    def __init__(self, tiling: Tiling) -> None:
        tiles, cells = max(tiling.planned_tiles, 1), max(tiling.cell_count, 1)
        height, width = min(tiles, _MOST_SQUARES), min(cells, _MOST_SQUARES)
        changes, done = np.zeros((2, height, width + 1), int), 0  # for partial cells, and for full ones
        self.visited = self.partial = 0
        for visits in tiling.visits_in_turn():
            counts, (first, end, is_full) = np.diff(visits.offsets), visits.segments.T
            rows = np.repeat((done + np.arange(len(counts))) * height // tiles, counts)
            np.add.at(changes, (is_full, rows, first * width // cells), 1)
            np.add.at(changes, (is_full, rows, (end - 1) * width // cells + 1), -1)
            done += len(counts)
            self.visited += tiling.tiles // tiles * int((end - first).sum())
            self.partial += tiling.tiles // tiles * int((end - first)[is_full == 0].sum())
        has_partial, has_full = changes.cumsum(axis=2)[:, :, :-1] > 0
        self.squares = np.where(has_partial, 1, 2 * has_full)


def svg(grid: Array) -> str:
    paths = ["", "", ""]
    for y, row in enumerate(grid.tolist()):
        x = 0
        for kind, run in itertools.groupby(row):
            width = len(list(run))
            paths[kind] += f"M{x} {y}h{width}v1h-{width}z"
            x += width
    shapes = "".join(f'<path fill="{colour}" d="{d}"/>' for colour, d in zip(COLOURS.values(), paths, strict=True))
    return (
        f'<svg role="img" aria-label="tiles" width="{_SIDE}" height="{_SIDE if len(grid) > 1 else 16}" '
        f'viewBox="0 0 {grid.shape[1]} {len(grid)}" preserveAspectRatio="none" shape-rendering="crispEdges">'
        f"{shapes}</svg>"
    )
