"""Every declared function and taper keeps what its declaration says. A new declaration is tested here, or fails."""

import ctypes
import inspect
import pickle

import numpy as np
import pytest
import xarray as xr
from llvmlite import ir as ll
from scipy import special, stats

import xeinfold as xf
from xeinfold import ir, reference
from xeinfold.catalog import functions, tapers
from xeinfold.catalog.bounds import Bounds
from xeinfold.catalog.functions import FUNCTIONS
from xeinfold.catalog.tapers import TAPERS
from xeinfold.ir import BOOL, F32, F64, I64
from xeinfold.kernels import backend, machine
from xeinfold.kernels import functions as emitters
from xeinfold.kernels.code import ADDRESS, Code, Pointer
from xeinfold.optimize import intervals

AXIS = ir.Axis("i", "source", 1)
TYPES = (BOOL, I64, F32, F64)
SAMPLES = {
    "b": [False, True],
    "i": [-7, -1, 0, 1, 2, 12],
    "f": [-np.inf, -30.0, -1.5, -0.25, -0.0, 0.0, 1e-3, 0.5, 1.0, 2.0, 9.75, np.inf, np.nan],
}
IN_THE_IR = [name for name, function in FUNCTIONS.items() if not function.mirror_of]
UFUNCS = [name for name, function in FUNCTIONS.items() if function.ufunc]


def signatures(name):
    """The types of the arguments and of the result, for each way in which binding can use the function."""
    function = FUNCTIONS[name]
    if name == "cast":
        return [((a,), b) for a, b in ((BOOL, I64), (BOOL, F64), (I64, F64), (F32, F64), (F64, F32))]
    found = {}
    for common in {"reach": [BOOL], "arc": [F64]}.get(name, TYPES):
        try:
            dtype = function.argument_type(common)
        except TypeError:
            continue
        if not (dtype == BOOL and function.on_booleans):
            first = BOOL if name in ("where", "gate") else dtype
            found[first, *[dtype] * (function.arity - 1)] = BOOL if function.is_predicate else dtype
    assert found
    return list(found.items())


def cases(names):
    listed = [(name, *signature) for name in names for signature in signatures(name)]
    ids = [f"{name}-{types[-1]}-{result}" for name, types, result in listed]
    return pytest.mark.parametrize(("name", "types", "result"), listed, ids=ids)


def in_domain(name, args):
    """The arguments, changed to meet what the function requires of them."""
    if name == "wrap":
        return [args[0], np.full_like(args[1], 12)]
    if name == "arc":
        near = np.clip(args[0], 0, 1)
        return [near, 1 - near]
    if name == "power" and args[1].dtype.kind == "i":
        return [args[0], np.abs(args[1])]
    return args


def sample_arguments(name, types):
    grids = np.meshgrid(*(np.array(SAMPLES[dtype.kind], dtype) for dtype in types))
    return in_domain(name, [grid.ravel() for grid in grids])


def node_for(name, types, result):
    args = [ir.Variable(number, (AXIS,), dtype) for number, dtype in enumerate(types)]
    return ir.cast(args[0], result) if name == "cast" else ir.call(name, *args)


def defined(name, args, result):
    with np.errstate(all="ignore"):
        return FUNCTIONS[name].evaluate(args, result)


def assert_agrees(found, expected):
    assert found.dtype == expected.dtype
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=4 * np.finfo(expected.dtype).eps, atol=0)
    else:
        np.testing.assert_array_equal(found, expected)


class FromBuffer:
    """Reads each variable from its place in a buffer of float64."""

    def __init__(self, numbers):
        self.numbers = numbers

    def value(self, variable):
        number = self.numbers[variable.data]
        return number.differs(0) if variable.dtype == BOOL else number.to(variable.dtype)

    def at(self):
        return self


def emitted(node, args):
    symbol = f"{node.op}_{node.args[-1].dtype}_{node.dtype}"

    def write(module):
        code = Code(ll.Function(module, ll.FunctionType(ll.VoidType(), [ADDRESS]), symbol), {})
        numbers = Pointer(code, code.function.args[0], F64)
        value = emitters.emit(node, FromBuffer(numbers))
        assert value.dtype == node.dtype
        numbers[0] = value.to(F64)
        code.builder.ret_void()

    machine.load(backend.machine_code(symbol, write))
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(machine.address_of(symbol))
    rows = np.stack(args, axis=1).astype(F64)
    for row in rows:
        function(row.ctypes.data)
    return rows[:, 0].astype(node.dtype)


def test_the_emitters_cover_the_catalog():
    assert sorted(emitters.EMITTED) == sorted(IN_THE_IR)


def test_declarations_name_only_what_is_declared():
    assert ir.PREDICATES.issubset(IN_THE_IR)
    for function in FUNCTIONS.values():
        assert {function.mirror_of, function.on_booleans} <= {None, *IN_THE_IR}
    in_sql = [function.sql for function in FUNCTIONS.values() if function.sql]
    assert len(set(in_sql)) == len(in_sql)


def test_what_is_not_declared_fails_loudly():
    node = ir.call("floor_of_sorts", ir.parameter(1.5, F64))
    for attempt in (
        lambda: reference.evaluate(node, ()),
        lambda: intervals.bounds(node, {}),
        lambda: emitters.emit(node, None),
        lambda: functions.named(node.op),
        lambda: tapers.named(node.op),
    ):
        with pytest.raises(LookupError, match="floor_of_sorts"):
            attempt()


@cases(IN_THE_IR)
def test_the_emitter_agrees_with_the_definition(name, types, result):
    node, args = node_for(name, types, result), sample_arguments(name, types)
    assert node.dtype == result
    assert_agrees(emitted(node, args), defined(name, args, result))


@pytest.mark.parametrize("name", UFUNCS)
def test_a_ufunc_of_operands_gives_what_it_gives_of_arrays(name):
    ufunc = special.erf if name == "erf" else FUNCTIONS[name].numpy
    assert (ufunc.__name__, ufunc.nin) == (name, FUNCTIONS[name].arity)
    for types, _ in signatures(name):
        args = sample_arguments(name, types)
        ds = xr.Dataset({f"x{number}": (("i", "one"), arg[:, None]) for number, arg in enumerate(args)})
        with xf.set_options(engine="reference"):
            found = ds.einfold.fold(xf.max(ufunc(*map(xf.source, ds))), over="one")
        with np.errstate(all="ignore"):
            assert_agrees(found.values, ufunc(*args))


@pytest.mark.parametrize("name", [name for name, function in FUNCTIONS.items() if function.on_booleans])
def test_the_stand_in_for_booleans(name):
    args = sample_arguments(name, (BOOL, BOOL))
    assert_agrees(defined(FUNCTIONS[name].on_booleans, args, BOOL), defined(name, args, BOOL))


@cases(IN_THE_IR)
def test_promises_about_zero_and_finite_results(name, types, result):
    function, args = FUNCTIONS[name], sample_arguments(name, types)
    if function.keeps_zero:
        assert defined(name, [np.zeros(1, dtype) for dtype in types], result) == 0
    if function.finite:
        large = in_domain(name, [np.full(1, 1e8).astype(dtype) for dtype in types])
        assert np.isfinite(defined(name, large, result)).all()
        assert np.isfinite(defined(name, args, result)[np.all(np.isfinite(args), axis=0)]).all()


def drawn_numbers(dtype, rng, count):
    """`count` sets of four: special values, ordinary ones, any at all, and sets that are narrow or one number."""
    shape = (count, 4)
    if dtype == BOOL:
        return rng.random(shape) < rng.integers(0, 3, (count, 1)) / 2
    anything = rng.integers(0, 256, (count, 4 * dtype.itemsize), "uint8").view(dtype)
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        edges = [limits.max, limits.tiny, limits.smallest_subnormal, 1 + limits.eps, 1 - limits.epsneg, np.pi / 2, 1]
        ordinary = [rng.uniform(-4, 4, shape), rng.normal(size=shape) * 10 ** rng.uniform(-9, 18, shape)]
    else:
        edges = [2**63 - 1, 2**62, 2**53 + 1, 2**32, 2**31]
        ordinary = [rng.integers(-40, 41, shape), anything >> rng.integers(0, 64, shape)]
    least = -(2**63) if dtype.kind == "i" else -np.inf
    special = np.array([*SAMPLES[dtype.kind], *edges, *(-edge for edge in edges), least], dtype)
    kinds = [rng.choice(special, shape), anything, *(numbers.astype(dtype) for numbers in ordinary)]
    numbers = np.choose(
        np.where(rng.random((count, 1)) < 0.5, rng.integers(0, 4, (count, 1)), rng.integers(0, 4, shape)), kinds
    )
    steps = rng.integers(0, 4, shape) * rng.integers(0, 2, (count, 1))
    neighbours = (numbers[:, :1].view(f"i{dtype.itemsize}") + steps.astype(f"i{dtype.itemsize}")).view(dtype)
    numbers = np.where(rng.random((count, 1)) < 0.3, neighbours, numbers)
    return np.where(numbers == numbers, numbers, special[len(SAMPLES[dtype.kind]) - 1])  # A NaN is a quiet one.


@cases([name for name in IN_THE_IR if FUNCTIONS[name].bounds])
def test_the_bounds_hold_every_result(name, types, result):
    rng, count, node = np.random.default_rng(0), 2000, node_for(name, types, result)
    combinations = np.indices([4] * len(types)).reshape(len(types), -1)
    args = in_domain(name, [drawn_numbers(t, rng, count)[:, at] for t, at in zip(types, combinations, strict=True)])
    if name == "wrap":  # It takes differences of labels, which are nowhere near the limits of their type.
        args[0] = np.where(np.isinf(args[0]), args[0], np.clip(args[0], -(10**6), 10**6))
    boxes = [(np.fmin.reduce(arg, 1), np.fmax.reduce(arg, 1), np.any(arg != arg, 1)) for arg in args]
    values = defined(name, args, result).T
    for which in slice(None), *range(60):  # Plans bound many boxes at once, and also single ones.
        known = {arg: Bounds(*(part[which] for part in box)) for arg, box in zip(node.args, boxes, strict=True)}
        (low, high, gaps), found = intervals.bounds(node, known), values[:, which]
        wrong = ~np.where(found == found, (low <= found) & (found <= high), gaps)
        assert not wrong.any(), [arg.T[:, which][..., wrong.any(0)].T[:3] for arg in args]


def gaspari_cohn(u):
    """Equation 4.10 of Gaspari and Cohn (1999)."""
    inner = -(u**5) / 4 + u**4 / 2 + 5 * u**3 / 8 - 5 * u**2 / 3 + 1
    outer = u**5 / 12 - u**4 / 2 + 5 * u**3 / 8 + 5 * u**2 / 3 - 5 * u + 4 - 2 / (3 * np.maximum(u, 1))
    return np.select([u <= 1, u <= 2], [inner, outer])


# Each taper at u = |d| / width, with its default truncation, written without the catalog.
OUTSIDE_FORMULAS = {
    "gaussian": lambda u: (u <= 4) * stats.norm.pdf(u) / stats.norm.pdf(0),
    "exponential": lambda u: (u <= 40) * stats.expon.pdf(u),
    "epanechnikov": lambda u: stats.beta(2, 2, loc=-1, scale=2).pdf(u) / 0.75,
    "tricube": lambda u: (u <= 1) * (1 - u**3) ** 3,
    "cressman": lambda u: (u <= 1) * (1 - u**2) / (1 + u**2),
    "gaspari_cohn": gaspari_cohn,
}


@pytest.mark.parametrize("engine", ["tiled", "reference"])
@pytest.mark.parametrize("name", TAPERS)
def test_a_taper_agrees_with_an_outside_formula(name, engine):
    width, places = 2.5, np.concatenate([np.arange(-96, 97) / 8, [99.0, 100.0, 101.0]])
    origin = xr.Dataset(coords={"x": [0.0]})
    with xf.set_options(engine=engine):
        found = origin.einfold.fold(xf.sum(getattr(xf, name)("x", width)), over="x", onto={"x": places})
    expected = OUTSIDE_FORMULAS[name](np.abs(places) / width)
    np.testing.assert_allclose(found.values, expected, rtol=1e-12, atol=1e-14 * TAPERS[name].is_zero_at_edge)


@pytest.mark.parametrize("name", TAPERS)
def test_a_taper_is_exported_as_it_is_declared(name):
    export = getattr(xf, name)
    assert name in xf.__all__
    assert list(inspect.signature(export).parameters)[:2] == ["d", TAPERS[name].width_name]
    assert repr(export("x", 3)).startswith(f"{name}(offset('x'), 3")


def test_operands_pickle_whatever_they_declare():
    for name in TAPERS:
        operand = np.sqrt(getattr(xf, name)("x", 3)) > 0
        assert repr(pickle.loads(pickle.dumps(operand))) == repr(operand)
