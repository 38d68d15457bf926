"""The order to take a schedule's blocks in, so that few chunks wait for their neighbours."""

from __future__ import annotations

import math

from .ranges import longest
from .reach import Place
from .tasks import Schedule

_NARROWEST_PANEL = 3  # blocks


class Sweep:
    """Along the mask's axes, chunk after chunk of the others.

    On a grid a whole row of chunks waits for the next. Where that is too much, the sweep goes down one panel of the
    grid at a time, and only the panel's edge waits.
    """

    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.reach = schedule, schedule.reach
        self.others = {axis: schedule.chunks[axis] for axis in schedule.blocks if axis in schedule.chunks}
        for axis in self.reach.axes:
            self.others.pop(axis, None)
        self.width = self.reach.counts[-1] if self.reach.axes else 1
        if math.prod(self.reach.counts[:-1]) > 2:
            sources = [schedule.sizes[axis] for axis in schedule.recipe.program.sources]
            layer = schedule.source_bytes(sources, {axis: longest(edges) for axis, edges in self.others.items()})
            fitting = max(_NARROWEST_PANEL, schedule.limit * math.prod(self.reach.counts) // (2 * layer))
            self.width = fitting if 2 * fitting <= self.width else self.width

    @property
    def panels(self) -> int:
        return -(-self.reach.counts[-1] // self.width) if self.reach.axes else 1

    def panel(self, place: Place) -> int:
        number = 0
        for axis, chunks in self.others.items():
            start = self.schedule.blocks[axis][place[axis]]
            number = number * len(chunks) + int(chunks.searchsorted(start, "right")) - 1
        return number * self.panels + place[self.reach.axes[-1]] // self.width

    def rank(self, place: Place) -> int:
        """The block's turn."""
        if math.prod(self.reach.counts) <= 2:
            return 0
        rank = self.panel(place)
        for axis, count in zip(self.reach.axes, (*self.reach.counts[:-1], self.width), strict=True):
            rank = rank * count + place[axis] % count
        return rank
