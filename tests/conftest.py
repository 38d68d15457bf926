import contextlib
import os

import pytest
from fences import fences

from xeinfold.sql import payoff


@pytest.fixture(autouse=True)
def _fenced_on_request():
    """FENCES=start or FENCES=end guards that side of every buffer."""
    side = os.environ.get("FENCES")
    with fences(side == "end") if side else contextlib.nullcontext():
        yield


@pytest.fixture(autouse=True)
def _tiny_tables_fuse(request):
    """But for tests that are marked `as_users_run_it`."""
    with contextlib.nullcontext() if request.node.get_closest_marker("as_users_run_it") else payoff.waived():
        yield
