"""The benchmarks that have a target for AVX2, with every library held to it."""

import os
import subprocess
import sys

from .harness import WIDE

NARROW = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+sse4.2,+popcnt",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}


def bench_narrow():
    command = [sys.executable, "-m", "benchmarks", "attention.one_thread", "folds.weighted_mean", "folds.semirings"]
    printed = subprocess.check_output(command, env=os.environ | (NARROW if WIDE else {}), text=True)
    yield from (line for line in printed.splitlines() if line.startswith("| ") and not line.startswith("| Job"))
