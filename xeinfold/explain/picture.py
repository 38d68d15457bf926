"""A picture of the tiles that a stage skips, tests pair by pair, or takes whole."""

from __future__ import annotations

import itertools

import numpy as np

from ..arrays import Array
from ..tiling.tiles import Tiling

_MOST_SQUARES = 96  # along a side
_SIDE = 192  # pixels
COLOURS = {"skipped": "#e4e4e4", "partial": "#e69f00", "full": "#0072b2"}


def squares(tiling: Tiling) -> Array:
    """Targets by sources, as places in `COLOURS`. A square that stands for many tiles is partial if any of them is."""
    visits, cells = tiling.visits, tiling.cell_count
    tiles = len(visits.offsets) - 1
    shape = max(1, min(tiles, _MOST_SQUARES)), max(1, min(cells, _MOST_SQUARES))
    rows = np.repeat(np.arange(tiles) * shape[0] // max(tiles, 1), np.diff(visits.offsets))
    first, end, is_full = visits.segments.T
    found = np.zeros(shape, int)
    for kind, chosen in (2, is_full == 1), (1, is_full == 0):
        changes = np.zeros((shape[0], shape[1] + 1), int)
        np.add.at(changes, (rows[chosen], first[chosen] * shape[1] // max(cells, 1)), 1)
        np.add.at(changes, (rows[chosen], (end[chosen] - 1) * shape[1] // max(cells, 1) + 1), -1)
        found[changes.cumsum(axis=1)[:, :-1] > 0] = kind
    return found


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
