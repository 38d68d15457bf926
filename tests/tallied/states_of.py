"""States without their Datasets, for the tests of this layer."""

import numpy as np
import xarray as xr

from xeinfold import calls, tallied
from xeinfold.bind.least_count import CountOf


def state_of(ds, aggregate, skipna=True, where=None, onto=None, by=None):
    """Of a fold over `t`."""
    bounds = calls.fold(ds, aggregate, "t", where, onto, by, skipna, np.nan, 0)._bind()
    return tallied.partial([(bounds[None].fold, bounds[CountOf(None)].fold)], bounds[None].chunks)[0]


def table(**columns):
    return xr.Dataset({name: (("t", "p"), values) for name, values in columns.items()})


def bits(array):
    array = np.asarray(array)
    return array.dtype, array.shape, array.tobytes()


def field_bits(state):
    return {name: bits(array) for name, array in state.fields.items()}
