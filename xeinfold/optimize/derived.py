"""A memory of what one call derives from its labels."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TypeVar, cast

Made = TypeVar("Made")


class Derived:
    """Variables are equal only if they hold the very same array. Making each array once keeps alike stages equal."""

    def __init__(self) -> None:
        self._made: dict[Hashable, object] = {}

    def __call__(self, make: Callable[..., Made], *args: Hashable) -> Made:
        if (key := (make, *args)) not in self._made:
            self._made[key] = make(*args)
        return cast(Made, self._made[key])
