"""From a program to machine code, through Numba's compiler and a cache on disk.

The cache is disposable: an entry that cannot be read, verified or written costs a compile, never a failure.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import os
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path

import llvmlite
import platformdirs

from ..tiling.program import Program
from .machine import LOCK, address_of, cpu, load
from .registers import Registers, registers_of

Compiled = Callable[[int, int, int, int], int]
# Calls through CFUNCTYPE release the GIL.
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_SOURCE = (
    "kernels/**/*.py",
    "catalog/monoids.py",
    "catalog/plain.py",
    "optimize/whole_weights.py",
    "tiling/program.py",
    "tiling/strategies/*.py",
    "rounding.py",
    "tuning.py",
)
_loaded: dict[Program, Compiled] = {}


def registers() -> Registers:
    """Of the CPU that kernels are for, which NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can change."""
    return registers_of(cpu().triple, cpu().features)


@functools.cache
def _toolchain() -> bytes:
    """What decides the machine code, beside the program: our source, the compiler, its settings and the CPU."""
    package = Path(__file__).parent.parent
    versions = metadata.version("numba"), llvmlite.__version__
    digest = hashlib.sha256(repr((versions, os.environ.get("NUMBA_OPT"), cpu())).encode())
    for path in sorted(path for pattern in _SOURCE for path in package.glob(pattern)):
        digest.update(path.read_bytes())
    return digest.digest()


def cache_folder() -> Path:
    return Path(os.environ.get("XEINFOLD_CACHE_DIR") or platformdirs.user_cache_dir("xeinfold"))


def _checksum(name: str, body: bytes) -> bytes:
    return hashlib.sha256(name.encode() + body).digest()


def _read(name: str) -> bytes | None:
    try:
        entry = (cache_folder() / name).read_bytes()
    except OSError:
        return None
    checksum, body = entry[:32], entry[32:]
    return body if checksum == _checksum(name, body) else None


def _write(name: str, body: bytes) -> None:
    with contextlib.suppress(OSError):
        cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache_folder()) as folder:
            (Path(folder) / name).write_bytes(_checksum(name, body) + body)
            os.replace(Path(folder) / name, cache_folder() / name)


def _compile(program: Program, name: str) -> bytes:
    # These are slow to import, and a process that finds its kernels in the cache needs none.
    from .backend import machine_code
    from .emitters import write_kernel

    return machine_code(name, functools.partial(write_kernel, program, name, registers()))


@contextlib.contextmanager
def _ctrl_c_put_off() -> Iterator[None]:
    """LLVM calls back into Python. A KeyboardInterrupt there would be lost, and with it the machine code."""
    if threading.current_thread() is not threading.main_thread() or not callable(signal.getsignal(signal.SIGINT)):
        yield  # No handler can raise here.
        return
    received: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            signal.raise_signal(signal.SIGINT)


def compiled(program: Program) -> Compiled:
    if (kernel := _loaded.get(program)) is not None:
        return kernel
    with LOCK:
        if program not in _loaded:
            name = "fold_" + hashlib.sha256(_toolchain() + repr((registers(), program)).encode()).hexdigest()[:32]
            if (body := _read(name)) is None:
                with _ctrl_c_put_off():
                    body = _compile(program, name)
                    _write(name, body)
            load(body)
            _loaded[program] = _SIGNATURE(address_of(name))
        return _loaded[program]
