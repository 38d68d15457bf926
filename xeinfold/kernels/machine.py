"""The CPU that kernels are for, and loading their machine code. Neither needs Numba, which is slow to import."""

from __future__ import annotations

import functools
import os
import threading
from contextlib import suppress
from typing import NamedTuple

from llvmlite import binding as llvm

LOCK = threading.RLock()  # around each compile and each load


class Cpu(NamedTuple):
    triple: str
    name: str
    features: str


@functools.cache
def cpu() -> Cpu:
    """This one, unless NUMBA_CPU_NAME and NUMBA_CPU_FEATURES name another, as they do for Numba."""
    name, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if features is None and (name or "").lower() != "generic":
        with suppress(RuntimeError):  # LLVM cannot list them on every system.
            features = llvm.get_host_cpu_features().flatten()
    return Cpu(llvm.get_process_triple(), name or llvm.get_host_cpu_name(), features or "")


@functools.cache
def _engine() -> llvm.ExecutionEngine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target)


def load(machine_code: bytes) -> None:
    """Make the functions of an object file callable, for as long as the process lives."""
    with LOCK:
        _engine().add_object_file(llvm.ObjectFileRef.from_data(machine_code))
        _engine().finalize_object()


def address_of(function: str) -> int:
    with LOCK:
        return int(_engine().get_function_address(function))


if hasattr(os, "register_at_fork"):  # A child must not inherit a compile that is half done.
    os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)
