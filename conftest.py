import gc
import importlib.util
import os

import numpy as np
import pytest
import xarray as xr
from hypothesis import HealthCheck, settings

import xeinfold as xf

# A first call compiles, so there is no deadline. `HYPOTHESIS_PROFILE=deep` draws many more cases, and new ones.
QUICK = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=40, derandomize=True, **QUICK)
settings.register_profile("deep", max_examples=600, **QUICK)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

collect_ignore = [] if importlib.util.find_spec("torch") else ["xeinfold/torch.py", "docs/pytorch.md"]


def pytest_collection_finish():
    """Tests make many short-lived objects, and each full collection would walk every imported library."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def _names_for_doctests(doctest_namespace):
    doctest_namespace.update(np=np, xr=xr, xf=xf)
