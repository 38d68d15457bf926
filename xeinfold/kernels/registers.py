"""The vector registers of each kind of CPU. They decide the kernels' widths and blocks, and never a bit of a result."""

from __future__ import annotations

from dataclasses import dataclass

from ..arrays import DType
from ..tuning import REGISTER_ROWS


@dataclass(frozen=True)
class Registers:
    size: int  # bytes in each
    count: int
    sums: int  # vectors to add up at once, so that no multiply-add waits: its four cycles, times the units that do one

    def lanes(self, dtype: DType) -> int:
        return self.size // dtype.itemsize

    @property
    def slab_vectors(self) -> int:
        """Each takes a register for its weights and one for each row's sum, and leaves one to spare for the values."""
        return self.count // (REGISTER_ROWS + 2)


AVX512 = Registers(size=64, count=32, sums=8)
AVX2 = Registers(size=32, count=16, sums=8)
NEON = Registers(size=16, count=32, sums=16)


def registers_of(triple: str, features: str) -> Registers:
    """By LLVM's names. Every 64-bit ARM has NEON, listed or not. An x86 without AVX2 splits its vectors in two."""
    if triple.startswith(("aarch64", "arm64")):
        return NEON
    return AVX512 if "+avx512f" in features.split(",") else AVX2
