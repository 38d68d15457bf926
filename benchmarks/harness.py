"""Timing beside a peer, and the table of results."""

import os
import platform
import re
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

from xeinfold.kernels.compiler import registers
from xeinfold.kernels.registers import AVX2, AVX512, NEON

from .peaks import allocated

WIDE = registers() == AVX512
REGISTER_NAMES = {AVX512: "AVX-512", AVX2: "AVX2", NEON: "NEON"}


@dataclass
class Row:
    job: str
    measured: str
    target: str = ""
    met: bool | None = None
    speedup: float | None = None  # over another tool

    def __str__(self):
        verdict = {True: "yes", False: "**no**", None: ""}[None if self.met is None else bool(self.met)]
        return f"| {self.job} | {self.measured} | {self.target} | {verdict} |"


def best_times(*runs, repeats=5, clock=time.process_time):
    """Each run's best time. They take turns, so that a noisy moment costs all of them. Slow ones run less often."""
    times = [[] for _ in runs]
    for _ in range(repeats + 1):
        for run, taken in zip(runs, times, strict=True):
            if sum(taken) < (15 if len(taken) < 2 else 3):  # The first run may have compiled.
                start = clock()
                run()
                taken.append(clock() - start)
    return [min(taken) for taken in times]


def seconds(t):
    return f"{t * 1e3:.3g} ms" if t < 1 else f"{t:.3g} s"


def speedup(job, ours, peer, target, **options):
    our_time, peer_time = best_times(ours, peer, **options)
    ratio = peer_time / our_time
    measured = f"{ratio:.2f}× ({seconds(our_time)} against {seconds(peer_time)})"
    return Row(job, measured, f"≥ {target}×", ratio >= target, ratio)


def summary(rows):
    """Of the rows that are timed beside another tool."""
    timed = [row for row in rows if row.speedup is not None]
    mean, worst = statistics.geometric_mean(row.speedup for row in timed), min(timed, key=lambda row: row.speedup)
    yield Row(f"**The geometric mean of the {len(timed)} rows with a peer**", f"{mean:.2f}×", "≥ 2×", mean >= 2)
    yield Row(f"**The worst:** {worst.job}", f"{worst.speedup:.2f}×", "≥ 0.5×", worst.speedup >= 0.5)


def peak_bytes(run):
    run()  # Compiling is no part of it.
    return allocated(run)


def random(*shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype)


def machine():
    info = Path("/proc/cpuinfo").read_text() if os.path.exists("/proc/cpuinfo") else ""
    fields = dict(re.findall(r"^(model name|cpu family)\s*: (.*)$", info, re.MULTILINE))
    blas = {library.get("architecture") for library in threadpool_info() if library["user_api"] == "blas"}
    return (
        f"{fields.get('model name', platform.processor())} (family {fields.get('cpu family', '?')}), "
        f"{os.cpu_count()} cores, kernels for {REGISTER_NAMES[registers()]}, BLAS for {', '.join(map(str, blas))}"
    )
