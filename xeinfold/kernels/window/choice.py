"""Which of the window kernels a program gets. They all give the same bits."""

from __future__ import annotations

from llvmlite import ir as ll

from ...tiling.strategies.windowed import Windowed
from ..registers import Registers
from .gliding import StagedKernel
from .kernel import WindowKernel
from .series import SeriesKernel


def window_kernel(program: Windowed, module: ll.Module, name: str, registers: Registers) -> WindowKernel:
    if program.by_series:
        return SeriesKernel(program, module, name, registers)
    kernel = StagedKernel if program.glides and program.has_one_vector else WindowKernel
    return kernel(program, module, name, registers)
