"""The kernel that runs each strategy."""

from __future__ import annotations

from collections.abc import Callable

from llvmlite import ir as ll

from ..tiling.program import Program
from ..tiling.strategies.elementwise import Elementwise
from ..tiling.strategies.local_moments import LocalMoments
from ..tiling.strategies.moving_selection import MovingSelection
from ..tiling.strategies.nearest import Nearest
from ..tiling.strategies.product import Product
from ..tiling.strategies.running import Running
from ..tiling.strategies.scatter import Scatter
from ..tiling.strategies.selection import Selection
from ..tiling.strategies.stream import Stream
from ..tiling.strategies.taps import Taps
from ..tiling.strategies.windowed import Windowed
from .elementwise import ElementwiseKernel
from .float_mode import in_default_mode
from .local_moments import LocalMomentsKernel
from .nearest.kernel import NearestKernel
from .product.kernel import ProductKernel
from .registers import Registers
from .scatter import ScatterKernel
from .selection.kernel import SelectionKernel
from .selection.moving import MovingKernel
from .skeleton import Kernel
from .stream import StreamKernel
from .taps.kernel import TapsKernel
from .window.choice import window_kernel

EMITTERS: dict[type[Program], Callable[..., Kernel]] = {
    Elementwise: ElementwiseKernel,
    MovingSelection: MovingKernel,
    Selection: SelectionKernel,
    Nearest: NearestKernel,
    Running: window_kernel,
    Windowed: window_kernel,
    Taps: TapsKernel,
    Product: ProductKernel,
    LocalMoments: LocalMomentsKernel,
    Scatter: ScatterKernel,
    Stream: StreamKernel,
}


def write_kernel(program: Program, name: str, registers: Registers, module: ll.Module) -> None:
    EMITTERS[type(program)](program, module, f"{name}_body", registers).write()
    in_default_mode(module.get_global(f"{name}_body"), name)
