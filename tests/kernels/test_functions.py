"""Functions in vector code, over their whole range, against NumPy in long doubles and against SciPy."""

import numpy as np
import pytest
import xarray as xr
from scipy import special

import xeinfold as xf

FLOATS = pytest.mark.parametrize("dtype", ["float32", "float64"])
OF_ONE = "sin cos tan arcsin arccos arctan log log1p expm1 log2 log10 radians degrees floor ceil rint sign square"


def numbers(dtype, seed=0, count=20_000):
    """Of every size, ordinary ones, those near multiples of π/2 and near ±1, and special ones."""
    rng = np.random.default_rng(seed)
    anything = rng.integers(0, 256, count * np.dtype(dtype).itemsize, "uint8").view(dtype)
    turns = np.rint(2 ** rng.uniform(0, 50, count)) * (np.pi / 2)
    near_one = rng.choice([-1, 1], count) * (1 - 2 ** rng.uniform(-53, 0, count))
    ordinary = [rng.uniform(-size, size, count) for size in (1, 7, 750)]
    worst_angle = 6381956970095103 * 2.0**797
    odd = np.resize([0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1000, 0.5, 5e-324, worst_angle], 500)
    with np.errstate(all="ignore"):
        return np.concatenate([anything, turns, near_one, *ordinary, rng.permutation(odd)], dtype=dtype)


def in_kernel(function, *args):
    ds = xr.Dataset({f"x{number}": (("one", "i"), arg[None]) for number, arg in enumerate(args)})
    return ds.einfold.fold(xf.max(function(*map(xf.source, ds))), over="one").values


def assert_within_4_ulp(found, exact):
    rounded = exact.astype(found.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    assert np.max(abs(found - exact)[finite] / np.spacing(abs(rounded[finite]))) <= 4


@FLOATS
@pytest.mark.parametrize("name", [*OF_ONE.split(), "arctan2", "hypot"])
def test_a_function_is_within_4_ulp(name, dtype):
    function = getattr(np, name)
    args = [numbers(dtype, seed) for seed in range(function.nin)]
    found = in_kernel(function, *args)
    assert found.dtype == dtype
    with np.errstate(all="ignore"):
        assert_within_4_ulp(found, function(*(arg.astype(np.longdouble) for arg in args)))


@FLOATS
def test_erf_and_sinc(dtype):
    x = numbers(dtype)
    with np.errstate(all="ignore"):
        assert_within_4_ulp(in_kernel(special.erf, x), special.erf(x.astype("float64")))
        angle = (x * np.pi).astype(np.longdouble)
        assert_within_4_ulp(in_kernel(np.sinc, x), np.where(x == 0, 1, np.sin(angle) / angle))


@FLOATS
def test_logarithms_of_powers_are_whole(dtype):
    powers = np.arange(11, dtype=dtype)
    np.testing.assert_array_equal(in_kernel(np.log10, (10 ** np.arange(11)).astype(dtype)), powers)
    np.testing.assert_array_equal(in_kernel(np.log2, 2**powers), powers)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int64", "uint64"])
@pytest.mark.parametrize("function", [np.floor_divide, np.remainder])
def test_division_is_exactly_numpys(function, dtype):
    if np.dtype(dtype).kind == "f":
        x, y = numbers(dtype, count=2000), numbers(dtype, seed=1, count=2000)
    else:
        rng, limits = np.random.default_rng(0), np.iinfo(dtype)
        drawn = rng.integers(limits.min, limits.max, 60, dtype) >> rng.integers(0, limits.bits, 60, dtype)
        pool = np.concatenate([np.arange(-9, 9).astype(dtype), np.array([limits.min, limits.max], dtype), drawn])
        x, y = (grid.ravel() for grid in np.meshgrid(pool, pool))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(in_kernel(function, x, y), function(x, y), strict=True)
