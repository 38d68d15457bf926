"""Settings that change how a fold runs, never what it means."""

from __future__ import annotations

import enum
import numbers
from typing import Literal

from dask.system import cpu_count


class _Default(enum.Enum):
    UNCHANGED = enum.auto()


OPTIONS: dict[str, int | str | None] = {"threads": None, "engine": "tiled", "progress": False}
_UNCHANGED = _Default.UNCHANGED
_CORES = cpu_count()


def thread_count() -> int:
    return int(OPTIONS["threads"] or _CORES)


class set_options:
    """Set options, globally or as a context manager.

    `threads` is for data in memory (None: the cores this process may use). `engine="reference"` runs the dense NumPy
    definition in place of the `"tiled"` kernels. `progress=True` shows a bar on long folds in memory.

    >>> with xf.set_options(engine="reference"):
    ...     float(xr.DataArray([1.0, 2.0], dims="t").einfold.fold(xf.sum(), over="t"))
    3.0
    """

    def __init__(
        self,
        *,
        threads: int | _Default | None = _UNCHANGED,
        engine: Literal["tiled", "reference"] | _Default = _UNCHANGED,
        progress: bool | _Default = _UNCHANGED,
    ) -> None:
        whole = isinstance(threads, numbers.Integral) and not isinstance(threads, bool)
        if threads is not _UNCHANGED and threads is not None and not (whole and threads >= 1):
            raise ValueError(f"threads must be a whole number from 1 up, or None; found {threads!r}")
        if engine not in (_UNCHANGED, "tiled", "reference"):
            raise ValueError(f"engine must be 'tiled' or 'reference'; found {engine!r}")
        if progress is not _UNCHANGED and not isinstance(progress, bool):
            raise ValueError(f"progress must be True or False; found {progress!r}")
        given: dict[str, int | str | _Default | None] = {"threads": threads, "engine": engine, "progress": progress}
        changes = {name: value for name, value in given.items() if value is not _UNCHANGED}
        self._before = {name: OPTIONS[name] for name in changes}
        OPTIONS.update(changes)

    def __enter__(self) -> set_options:
        return self

    def __exit__(self, *_: object) -> None:
        OPTIONS.update(self._before)
