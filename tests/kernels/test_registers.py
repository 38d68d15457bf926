"""NEON's widths and blocks, compiled for this CPU. `make arm` tests its instructions."""

from unittest import mock

import pytest
from support import nothing_kept

from benchmarks import bits
from xeinfold.ir import F32
from xeinfold.kernels import compiler
from xeinfold.kernels.registers import AVX2, AVX512, NEON, registers_of
from xeinfold.tiling.strategies import STRATEGIES
from xeinfold.tuning import PADDING, TAP_BLOCK

# In float64 a vector has two lanes, the fewest of any CPU.
FOLDS = {name.split(",")[0]: case for name, *case in bits.one_for_each_strategy("float64")}
ALIKE_ON_EVERY_CPU = "Nearest", "Running", "Windowed"


@pytest.mark.parametrize(
    ("triple", "features", "expected"),
    [
        ("x86_64-unknown-linux-gnu", "+avx2,+avx512f", AVX512),
        ("x86_64-pc-windows-msvc", "+avx2,-avx512f", AVX2),
        ("aarch64-unknown-linux-gnu", "+neon,+sve", NEON),
        ("arm64-apple-darwin24.0.0", "", NEON),
    ],
)
def test_the_registers_of_a_cpu(triple, features, expected):
    assert registers_of(triple, features) == expected


@pytest.mark.parametrize("registers", [AVX512, AVX2, NEON])
def test_plans_allow_for_the_registers(registers):
    assert registers.lanes(F32) <= PADDING
    assert registers.lanes(F32) * registers.sums <= TAP_BLOCK


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_brief_folds_take_every_strategy(strategy):
    ds, fold = FOLDS[strategy.__name__]
    with nothing_kept(), mock.patch.object(compiler, "compiled", wraps=compiler.compiled) as compiled:
        fold(ds)
    assert strategy in {type(call.args[0]) for call in compiled.call_args_list}


@pytest.mark.parametrize("name", [name for name in FOLDS if name not in ALIKE_ON_EVERY_CPU])
def test_the_same_bits_with_other_registers(name):
    ds, fold = FOLDS[name]
    other = AVX2 if compiler.registers() == NEON else NEON
    with (
        nothing_kept(),
        mock.patch.dict(compiler._loaded, clear=True),
        mock.patch.object(compiler, "registers", return_value=other) as registers,
    ):
        found = fold(ds)
    assert registers.called
    assert bits.digest(found) == bits.digest(fold(ds))
