"""The kernel cache, and other vector widths. Both need processes of their own."""

import contextlib
import errno
import os
import platform
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from support import nothing_kept, series

import xeinfold as xf
from xeinfold.kernels import compiler
from xeinfold.kernels.registers import AVX512

PRELUDE = """
import hashlib, numpy as np, xarray as xr, xeinfold as xf
def show(result): print(hashlib.sha256(result.values.tobytes()).hexdigest())
def data(count, dtype):
    values = np.random.default_rng(0).standard_normal((3, count, 9)).astype(dtype)
    values[2, ::17, 3] = np.nan
    coords = {"lat": ("t", values[0, :, 0] * 9), "lon": ("t", values[0, :, 1] * 9)}
    return xr.Dataset({name: (("t", "d"), x) for name, x in zip("qkv", values)}, coords)
"""
SMALL = "show(data(99, 'f8').v.einfold.fold(xf.mean(xf.source('v') * 2), over='t'))"
NO_COMPILER = "; import sys; assert not {'xeinfold.kernels.backend', 'xeinfold.kernels.emitters'} & set(sys.modules)"
MANY = """
for count, dtype in (300, "f4"), (4300, "f8"):
    ds = data(count, dtype)
    show(ds.einfold.attention(over="t", features="d", where=xf.causal("t"), skipna=dtype == "f4"))
    show(ds.v.einfold.smooth(xf.gaussian(xf.great_circle(), 100)))
    show(ds.einfold.fold(xf.var("v", log_weights=np.sin(xf.source("q"))), over="t"))
    show(ds.einfold.fold(xf.mean("v", weights="q"), over=["d", "t"]))
"""


# One kernel computes every function of floats, each in a row of its own.
EVERY_FUNCTION = """
from scipy import special
from xeinfold.catalog.functions import FUNCTIONS
ufuncs = [special.erf if f.name == "erf" else f.numpy for f in FUNCTIONS.values() if f.ufunc and not f.is_predicate]
x, y, rng = xf.source("x"), xf.source("y"), np.random.default_rng(0)
terms = [np.sinc(x), *(ufunc(*[x, y][: ufunc.nin]) for ufunc in ufuncs if "d" in "".join(ufunc.types))]
term = 0
for row, own in enumerate(terms):
    term = xf.where(xf.source("row") == row, own, term)
for dtype in "f4", "f8":
    anything = rng.integers(0, 256, 4000 * int(dtype[1]), "uint8").view(dtype)
    ordinary = rng.uniform(-1, 1, 12000) * np.repeat([1, 7, 750, 1e7], 3000)
    numbers = np.concatenate([anything, ordinary, [0, -0.0, 1, -1, np.inf, -np.inf, np.nan] * 99], dtype=dtype)
    ds = xr.Dataset({name: (("one", "i"), rng.permutation(numbers)[None]) for name in "xy"}, {"row": range(len(terms))})
    show(ds.einfold.fold(xf.max(term), over="one"))
"""


def start(script, **env):
    command = [sys.executable, "-c", PRELUDE + script]
    return subprocess.Popen(
        command, env=os.environ | {name: str(value) for name, value in env.items()}, stdout=subprocess.PIPE
    )


def output(process):
    printed = process.communicate()[0]
    assert process.returncode == 0
    return printed


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 CPUs")
def test_the_same_bits_at_every_vector_width():
    own = start(MANY)
    avx2 = start(MANY, NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx,+avx2,+fma")
    sse2 = start(MANY, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")
    assert output(own) == output(avx2) == output(sse2) != b""


@pytest.mark.skipif(compiler.registers() != AVX512, reason="compares AVX-512 with AVX2")
def test_every_function_has_the_same_bits_with_narrower_vectors():
    own = start(EVERY_FUNCTION)
    avx2 = start(EVERY_FUNCTION, NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx,+avx2,+fma")
    assert output(own) == output(avx2) != b""


def test_the_cache_is_shared_reused_and_disposable(tmp_path):
    racing = [start(SMALL, XEINFOLD_CACHE_DIR=tmp_path) for _ in range(3)]
    (expected,) = set(map(output, racing))
    (entry,) = tmp_path.iterdir()
    written = entry.stat().st_mtime_ns
    other_numbers = SMALL.replace("99", "5000").replace("* 2", "* 3")
    output(start(other_numbers + NO_COMPILER, XEINFOLD_CACHE_DIR=tmp_path))
    assert [path.stat().st_mtime_ns for path in tmp_path.iterdir()] == [written]

    good = entry.read_bytes()
    entry.write_bytes(good[:900] + bytes(100) + good[1000:])
    assert output(start(SMALL, XEINFOLD_CACHE_DIR=tmp_path)) == expected
    assert output(start(SMALL, XEINFOLD_CACHE_DIR=entry / "not a folder")) == expected


@pytest.mark.parametrize("fault", [errno.EROFS, errno.ENOSPC], ids=["read-only", "full"])
def test_a_cache_that_cannot_be_written(fault, tmp_path, monkeypatch):
    monkeypatch.setenv("XEINFOLD_CACHE_DIR", str(tmp_path))
    with (
        nothing_kept(),
        mock.patch.dict(compiler._loaded, clear=True),
        mock.patch.object(Path, "write_bytes", side_effect=OSError(fault, "")),
    ):
        assert series([1, 2]).einfold.fold(xf.count(), over="t") == 2
    assert not list(tmp_path.iterdir())


def test_entries_of_another_version_setting_or_cpu_are_not_read(tmp_path, monkeypatch):
    monkeypatch.setenv("XEINFOLD_CACHE_DIR", str(tmp_path))
    versions = [mock.patch.object(compiler.metadata, "version", return_value=version) for version in ("1", "2")]
    other_cpu = mock.patch.object(compiler, "cpu", return_value=compiler.cpu()._replace(name="other"))
    unoptimized = mock.patch.dict(os.environ, NUMBA_OPT="0")
    for count, change in enumerate([contextlib.nullcontext(), *versions, other_cpu, unoptimized], 1):
        with change, nothing_kept(), mock.patch.dict(compiler._loaded, clear=True):
            with mock.patch.object(compiler, "_toolchain", compiler._toolchain.__wrapped__):
                assert series([1, 2]).einfold.fold(xf.count(), over="t") == 2
        assert len(list(tmp_path.iterdir())) == count


def test_the_key_covers_source_in_any_folder(tmp_path):
    emitter = tmp_path / "kernels" / "nested" / "emitter.py"
    emitter.parent.mkdir(parents=True)
    keys = set()
    for text in "a", "b":
        emitter.write_text(text)
        with mock.patch.object(compiler, "__file__", tmp_path / "kernels" / "compiler.py"):
            keys.add(compiler._toolchain.__wrapped__())
    assert len(keys) == 2


def test_importing_loads_no_compiler():
    assert (
        output(start("import sys; print({'numba', 'llvmlite', 'datafusion'} & set(sys.modules))")).strip() == b"set()"
    )
