import contextlib
import math
import os
from unittest import mock

import pytest
from fences import fences
from support import many_tasks

import xeinfold as xf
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
    always_pays = mock.patch.multiple(
        payoff,
        LEAST_ROWS=0,
        PAIRS_PER_ROW=math.inf,
        _MOST_PADDING=math.inf,
        _FEWEST_SERIES=0,
        _FEW_PLACES=payoff.MOST_PLACES,
    )
    with contextlib.nullcontext() if request.node.get_closest_marker("as_users_run_it") else always_pays:
        yield


@pytest.fixture
def as_if_large():
    with many_tasks():
        yield


@pytest.fixture
def reference_engine():
    """For what the engines share, so that nothing compiles."""
    with xf.set_options(engine="reference"):
        yield
