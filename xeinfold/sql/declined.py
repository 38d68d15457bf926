"""How any step hands a query back to the host, DataFusion."""

import contextlib
from collections.abc import Callable, Iterator


class Declined(Exception):
    """The plan holds something whose meaning is in doubt, or that a fold would not speed up, so the host runs it."""

    part = ""  # of the query, which the reason is about


@contextlib.contextmanager
def about(part: Callable[[], str]) -> Iterator[None]:
    """Names the part of the query for any reason from inside that has no narrower one."""
    try:
        yield
    except Declined as reason:
        reason.part = reason.part or part()
        raise
