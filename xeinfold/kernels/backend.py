"""From LLVM IR to machine code. This module alone uses Numba's code generator, which is not a public API."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable

from llvmlite import ir as ll
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
from numba.core.compiler_lock import global_compiler_lock

from .machine import LOCK, cpu


def _before_fork() -> None:
    """A child must not inherit Numba's lock from another thread. Ours comes first, as in a compile."""
    LOCK.acquire()
    global_compiler_lock.acquire()


def _after_fork() -> None:
    global_compiler_lock.release()
    LOCK.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


class _Library(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """Each function is optimized as it is added. The two passes over the module would find nothing to inline."""


class _Codegen(JITCPUCodegen):
    """For the very CPU that the cache's key names."""

    _library_class = _Library

    def _get_host_cpu_name(self) -> str:
        return cpu().name

    def _get_host_cpu_features(self) -> str:
        return cpu().features


@functools.cache
def _codegen() -> _Codegen:
    return _Codegen("xeinfold")


def machine_code(name: str, write: Callable[[ll.Module], None]) -> bytes:
    """An object file with the functions that `write` puts in a module."""
    with LOCK, global_compiler_lock:
        library = _codegen().create_library(name)
        library.enable_object_caching()
        module = library.create_ir_module(name)
        write(module)
        library.add_ir_module(module)
        library.finalize()
        return bytes(library._get_compiled_object())
