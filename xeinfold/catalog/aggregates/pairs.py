"""What an aggregate's dense definition is written with."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from ...arrays import Array
from ...ir import Expr

WIDE = np.longdouble


class DensePairs(Protocol):
    """All pairs of a fold, as `reference.py` presents them: arrays of the outputs' shape, plus one axis of sources."""

    admitted: Array  # by the mask and the groups

    def dense(self, expr: Expr) -> Array:
        """`expr` for each pair."""

    def per_result(self, expr: Expr) -> Array:
        """`expr`, which reads no source, as an array that broadcasts against the result."""

    def taking_part(self, x: Array) -> Array:
        """The admitted pairs, less those that `skipna` leaves out because `x` is NaN."""
