"""What the tests of states share."""

import itertools
import pickle
import warnings

import numpy as np
import xarray as xr
from support import assert_same_bits

import xeinfold as xf

WAYS = ("pickle", "netcdf", "zarr")
_NUMBERS = itertools.count()


def saved(state, way, folder):
    """`state`, through a file with default options. From Zarr it comes back lazy."""
    path = folder / f"state{next(_NUMBERS)}"
    if way == "pickle":
        return pickle.loads(pickle.dumps(state))
    if way == "netcdf":
        state.to_netcdf(path)
        return xr.load_dataset(path)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        state.to_zarr(path)
    return xr.open_zarr(path)


def assert_same(result, expected):
    """The same bits, types, labels, indexes, attributes and order of variables."""
    result = result.compute(scheduler="synchronous")
    xr.testing.assert_identical(result, expected)
    assert {name: own.dtype for name, own in result.coords.items()} == {
        name: own.dtype for name, own in expected.coords.items()
    }
    assert {name: type(own) for name, own in result.indexes.items()} == {
        name: type(own) for name, own in expected.indexes.items()
    }
    if isinstance(expected, xr.DataArray):
        result, expected = result.to_dataset(name="_"), expected.to_dataset(name="_")
    assert list(result.data_vars) == list(expected.data_vars)
    for name, own in expected.data_vars.items():
        if own.dtype == object:  # NaN is a missing object, and equals nothing.
            assert result[name].dtype == object
            assert list(map(repr, result[name].values.flat)) == list(map(repr, own.values.flat))
        else:
            assert_same_bits(result[name], own)


def parts_of(obj, dim, *cuts):
    return [obj.isel({dim: slice(*ends)}) for ends in itertools.pairwise([0, *cuts, obj.sizes[dim]])]


def check_parts(obj, aggregate, folder, cuts, *, over="time", ways=WAYS, finishing=(), **arguments):
    """The parts, each saved in turn in one of the `ways`, merge and finish to the fold of all."""
    finishing = dict(finishing)
    expected = xf.fold(obj, aggregate, over=over, **arguments, **finishing).compute()
    states = [xf.partial(part, aggregate, over=over, **arguments) for part in parts_of(obj, np.ravel(over)[0], *cuts)]
    merged = xf.merge(states)
    assert_same(xf.finish(merged, **finishing), expected)
    if ways:
        reopened = [saved(state, way, folder) for state, way in zip(states, itertools.cycle(ways[::-1]))]
        assert_same(xf.finish(xf.merge(reopened), **finishing), expected)
    return merged
