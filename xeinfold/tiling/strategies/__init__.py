"""The strategies: the ways that a kernel can run a stage. `kernels/emitters` has an emitter for each."""

from __future__ import annotations

from ...stages import Stage
from ..program import Program
from .elementwise import Elementwise
from .local_moments import LocalMoments
from .moving_selection import MovingSelection
from .nearest import Nearest
from .product import Product
from .running import Running
from .scatter import Scatter
from .selection import Selection
from .stream import Stream
from .taps import Taps
from .windowed import Windowed

# The first that applies is taken. The last applies to any stage.
STRATEGIES: tuple[type[Program], ...] = (
    Elementwise,
    MovingSelection,
    Selection,
    Running,
    Windowed,
    Nearest,
    Taps,
    Product,
    LocalMoments,
    Scatter,
    Stream,
)


def choose(stage: Stage) -> Program:
    allowed = (strategy for strategy in STRATEGIES if strategy.adds_exactly or not stage.gives_states)
    return next(program for strategy in allowed if (program := strategy.of(stage)) is not None)
