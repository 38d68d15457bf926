"""The order in which to compute blocks, so that few chunks wait in memory for a neighbouring block to read them."""

from __future__ import annotations

import math

from ..tiling.ranges import Edges, longest
from .reach import Place
from .tasks import Schedule

_NARROWEST_PANEL = 3  # blocks
READINGS = 3  # for each band
_TURNS_A_BAND = 2**20  # If a band has more, its last blocks mingle with the first of the next.


def _other_chunks(schedule: Schedule) -> Edges:
    others = (axis for axis in schedule.blocks if axis in schedule.chunks and axis not in schedule.reach.axes)
    return {axis: schedule.chunks[axis] for axis in others}


def _panel_width(schedule: Schedule) -> int:
    """The width of a panel, in blocks: as many as have, between them, half a task's bytes of sources.

    If a row is less than twice that wide, the whole row is one panel.
    """
    *rows, row = schedule.reach.counts or (1,)
    if math.prod(rows) <= 2:
        return row
    sizes = {**schedule.sizes, **{axis: longest(edges) for axis, edges in _other_chunks(schedule).items()}}
    block_bytes = schedule.recipe.program.source_bytes(sizes) / math.prod(schedule.reach.counts)
    width = max(_NARROWEST_PANEL, int(schedule.limit / 2 / block_bytes))
    return width if 2 * width <= row else row


class Sweep:
    """Goes through the blocks along the mask's axes, for one chunk of the other axes after another.

    On a grid, a whole row of chunks stays in memory until the next row of blocks has read it. Where that is too much,
    the sweep goes down one *panel*, a strip of the grid, at a time. Then only the chunks at the panel's edge wait long.
    """

    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.reach = schedule, schedule.reach
        self.others, self.width = _other_chunks(schedule), _panel_width(schedule)
        # If all the sources may as well wait, dask keeps its own order, which starts with the blocks that read most.
        self.is_small = schedule.recipe.program.source_bytes(schedule.sizes) <= schedule.limit // 8

    @property
    def panels(self) -> int:
        return -(-self.reach.counts[-1] // self.width) if self.reach.axes else 1

    @property
    def _is_crowded(self) -> bool:
        return self.schedule.rows is not None and max(self.reach.counts) == math.prod(self.reach.counts)

    def reading(self, place: Place) -> int:
        """Which reading of the inputs the block takes, if they are cheap to read again. Neighbouring panels differ.

        The last panel is the first's neighbour too, where the grid wraps around.
        """
        if self.panels == 1:
            return self._third(place)
        panel = self.panel(place)
        return 2 if panel == self.panels - 1 and panel % 2 == 0 else panel % 2

    def _third(self, place: Place) -> int:
        """In a crowded row that is split into many blocks along another axis, the third of a chunk that a block is in.

        Each third reads the row again, since the row's results must wait for all of them and leave little room.
        """
        if not self._is_crowded:
            return 0
        for axis, chunks in self.others.items():
            blocks = self.schedule.blocks[axis]
            if longest(chunks) >= 2 * READINGS * longest(blocks):
                middle = (blocks[place[axis]] + blocks[place[axis] + 1]) // 2
                end = chunks.searchsorted(middle, "right")
                return int((middle - chunks[end - 1]) * READINGS // (chunks[end] - chunks[end - 1]))
        return 0

    def _other_chunk(self, place: Place) -> int:
        number = 0
        for axis, chunks in self.others.items():
            start = self.schedule.blocks[axis][place[axis]]
            number = number * len(chunks) + int(chunks.searchsorted(start, "right")) - 1
        return number

    def panel(self, place: Place) -> int:
        return place[self.reach.axes[-1]] // self.width

    def turn(self, place: Place) -> int:
        """The block's place in the sweep."""
        if math.prod(self.reach.counts) <= 2 or self.is_small:
            return 0
        turn = self.panel(place)
        for axis, count in zip(self.reach.axes, (*self.reach.counts[:-1], self.width), strict=True):
            turn = turn * count + place[axis] % count
        if self.schedule.rows is None:
            turns = self.panels * math.prod(self.reach.counts[:-1]) * self.width
            return self._other_chunk(place) * turns + turn
        # Either band can fill the workers' memory, so one goes after the other.
        band = 2 * self._other_chunk(place) + (not self._is_crowded)
        return band * _TURNS_A_BAND + turn * READINGS + self._third(place)
