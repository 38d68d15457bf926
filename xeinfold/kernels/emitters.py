"""The kernel that runs each strategy."""

from __future__ import annotations

from collections.abc import Callable

from ..tiling.program import Program
from ..tiling.strategies.nearest import Nearest
from ..tiling.strategies.product import Product
from ..tiling.strategies.running import Running
from ..tiling.strategies.stream import Stream
from .nearest.kernel import NearestKernel
from .product.kernel import ProductKernel
from .running import RunningKernel
from .skeleton import Kernel
from .stream import StreamKernel

EMITTERS: dict[type[Program], Callable[..., Kernel]] = {
    Running: RunningKernel,
    Nearest: NearestKernel,
    Product: ProductKernel,
    Stream: StreamKernel,
}
