"""From a program to machine code, through Numba's compiler and a cache on disk.

The cache is disposable: an entry that cannot be read, verified or written costs a compile, never a failure.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import platformdirs
from llvmlite import ir as ll
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
from numba.core.compiler_lock import global_compiler_lock

from ..tiling.program import Program
from .emitters import EMITTERS
from .float_mode import in_default_mode
from .registers import Registers, registers_of

Compiled = Callable[[int, int, int, int], int]
# Calls through CFUNCTYPE release the GIL.
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_SETTINGS = ("OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "ENABLE_AVX")  # those of Numba that change the machine code
_SOURCE = (
    "kernels/**/*.py",
    "catalog/monoids.py",
    "catalog/plain.py",
    "tiling/program.py",
    "tiling/strategies/*.py",
    "rounding.py",
    "tuning.py",
)
_loaded: dict[Program, Compiled] = {}
_libraries: list[Any] = []  # They own the machine code.

if hasattr(os, "register_at_fork"):  # A child must not inherit a compile that is half done.
    _lock = global_compiler_lock
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class _Library(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """Each function is optimized as it is added. The two passes over the module would find nothing to inline."""


class _Codegen(JITCPUCodegen):
    _library_class = _Library


@functools.cache
def _codegen() -> Any:
    return _Codegen("xeinfold")


def registers() -> Registers:
    """Of the CPU that Numba compiles for, which NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can change."""
    triple, _, features = _codegen().magic_tuple()
    return registers_of(triple, features)


@functools.cache
def _toolchain() -> bytes:
    """What decides the machine code, beside the program: our source, the compiler, its settings and the CPU."""
    package = Path(__file__).parent.parent
    settings = [(name, str(getattr(numba.config, name))) for name in _SETTINGS]
    versions = numba.__version__, llvmlite.__version__
    digest = hashlib.sha256(repr((versions, settings, _codegen().magic_tuple())).encode())
    for path in sorted(path for pattern in _SOURCE for path in package.glob(pattern)):
        digest.update(path.read_bytes())
    return digest.digest()


def cache_folder() -> Path:
    return Path(os.environ.get("XEINFOLD_CACHE_DIR") or platformdirs.user_cache_dir("xeinfold"))


def _checksum(name: str, body: bytes) -> bytes:
    return hashlib.sha256(name.encode() + body).digest()


def _read(name: str) -> Any:
    try:
        entry = (cache_folder() / name).read_bytes()
    except OSError:
        return None
    checksum, body = entry[:32], entry[32:]
    if checksum != _checksum(name, body):
        return None
    end = 8 + int.from_bytes(body[:8])
    return _codegen().unserialize_library((name, "object", (body[8:end], body[end:])))


def _write(name: str, library: Any) -> None:
    _, _, (machine_code, bitcode) = library.serialize_using_object_code()
    body = len(machine_code).to_bytes(8) + machine_code + bitcode
    with contextlib.suppress(OSError):
        cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache_folder()) as folder:
            (Path(folder) / name).write_bytes(_checksum(name, body) + body)
            os.replace(Path(folder) / name, cache_folder() / name)


def build(name: str, write: Callable[[ll.Module], None]) -> Any:
    """A library with the functions that `write` puts in a module."""
    with global_compiler_lock:
        library = _codegen().create_library(name)
        library.enable_object_caching()
        module = library.create_ir_module(name)
        write(module)
        library.add_ir_module(module)
        library.finalize()
        return library


def compiled(program: Program) -> Compiled:
    if (kernel := _loaded.get(program)) is not None:
        return kernel
    with global_compiler_lock:
        if program not in _loaded:
            name = "fold_" + hashlib.sha256(_toolchain() + repr((registers(), program)).encode()).hexdigest()[:32]
            if (library := _read(name)) is None:

                def write(module: ll.Module) -> None:
                    EMITTERS[type(program)](program, module, f"{name}_body", registers()).write()
                    in_default_mode(module.get_global(f"{name}_body"), name)

                library = build(name, write)
                _write(name, library)
            _libraries.append(library)
            _loaded[program] = _SIGNATURE(library.get_pointer_to_function(name))
        return _loaded[program]
