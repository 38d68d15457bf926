"""The strategy for running folds: windows from the first source on, so that each continues the one before."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from ... import ir, reference
from ...arrays import Array
from ...ir import Axis, Labels
from ...ramp import labels_at
from ...stages import Stage
from ..program import Leaf, Names, Sizes
from .windowed import Windowed


@dataclass(frozen=True)
class Running(Windowed):
    @classmethod
    def of(cls, stage: Stage) -> Self | None:
        return super().of(stage) if stage.window is not None and stage.window.is_running else None

    @property
    def carried_along(self) -> Axis:
        return self.window.target

    def sources_taken(self, labels: Labels, sizes: Sizes, targets: Array) -> Array:
        (arm,), (source,), last = self.window.arms, self.sources, np.maximum(targets - 1, 0)
        if arm.offsets is not None:
            return np.where(targets > 0, last + np.asarray(labels[arm.offsets[1]]), 0).clip(0, sizes[source])
        # A binary search for the first source that is too late, for all targets at once.
        too_late, variables = ir.renamed(arm.too_late, {self.window.target: source}), ir.variables(arm.too_late)
        renamed = [ir.renamed(variable, {self.window.target: source}) for variable in variables]
        low, high = np.zeros_like(targets), np.where(targets > 0, sizes[source], 0)
        while (is_open := low < high).any():
            middle = np.minimum((low + high) // 2, sizes[source] - 1)
            data = {
                new: labels_at(labels[old], middle if source in old.dims else last)
                if old.dims
                else np.asarray(labels[old])
                for old, new in zip(variables, renamed, strict=True)
            }
            is_late = reference.evaluate(too_late, (source,), data)
            low, high = np.where(is_open & ~is_late, middle + 1, low), np.where(is_open & is_late, middle, high)
        return low

    def description(self, names: Names, leaf: Leaf | None) -> str:
        decay = ", with exponential decay" if self.window.decaying_labels else ""
        return f"running fold along {names(self.sources)}{decay}: each target continues the one before"
