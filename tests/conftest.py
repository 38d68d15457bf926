import contextlib
import os

import pytest
from fences import fences


@pytest.fixture(autouse=True)
def _fenced_on_request():
    """FENCES=start or FENCES=end guards that side of every buffer."""
    side = os.environ.get("FENCES")
    with fences(side == "end") if side else contextlib.nullcontext():
        yield
