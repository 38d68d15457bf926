"""The strategy for running folds: each target continues from the state of the one before."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ...ir import Axis, Labels, Variable
from ...stages import Stage
from ...tuning import FEWEST_LANES
from ..program import Leaf, Names
from ..ranges import Box, Part
from .stream import Stream


@dataclass(frozen=True)
class Running(Stream):
    stops: Variable = field(kw_only=True)  # Each target takes the sources before its stop.

    @classmethod
    def of(cls, stage: Stage) -> Self | None:
        if stage.stops is None:
            return None
        lanes = tuple(axis for axis in stage.outputs if axis not in stage.stops.axes)
        return cls(stage.tallies, stage.results, stage.sources, stage.outputs, lanes, stops=stage.stops)

    @property
    def carried_along(self) -> Axis:
        return self.stops.dims[0]

    def sources_added(self, labels: Labels, box: Box) -> Part:
        first, end = (
            int(np.asarray(labels[self.stops])[n - 1]) if n else 0 for n in box[self.outputs.index(self.carried_along)]
        )
        return (((first, end),) * (first < end),)

    def least_volumes(self) -> list[tuple[tuple[Axis, ...], int]]:
        return [((self.carried_along,), FEWEST_LANES)]

    def description(self, names: Names, leaf: Leaf | None) -> str:
        return f"running fold along {names(self.sources)}: each target continues the one before"
