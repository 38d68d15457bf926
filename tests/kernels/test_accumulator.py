"""The scaled accumulator's laws, with ==, on its compiled code."""

import ctypes
import functools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from llvmlite import ir as ll
from support import SPECIALS

from xeinfold.ir import F64, I64
from xeinfold.kernels import backend, machine
from xeinfold.kernels.accumulator import FIRST_DIGIT, LEVEL, TOP, Accumulator, State, scale_of
from xeinfold.kernels.code import ADDRESS, Code, Pointer


class Compiled:
    """The accumulator's operations on states that are tuples of words."""

    def __init__(self, digits):
        self.accumulator = accumulator = Accumulator(digits)

        def term(state, numbers):
            accumulator.clear(state)
            factor, exponent, level = scale_of(numbers[1])
            accumulator.deposit(state, numbers[0] * factor, exponent, level)

        def total(state, numbers):
            numbers[0] = accumulator.total(state).value()

        def other(address):
            return State(address.of(I64), 1)

        bodies = {
            "clear": lambda state, _: accumulator.clear(state),
            "term": term,
            "add": lambda state, numbers: accumulator.deposit_plain(state, [numbers[0]]),
            "rescale": lambda state, b: accumulator.rescale(state, b[LEVEL], other(b)[TOP]),
            "merge": lambda state, b: accumulator.merge(state, other(b)),
            "total": total,
        }

        def write(module):
            outlined = {}
            for name, body in bodies.items():
                code = Code(
                    ll.Function(module, ll.FunctionType(ll.VoidType(), [ADDRESS] * 2), f"{name}{digits}"), outlined
                )
                body(State(Pointer(code, code.function.args[0], I64), 1), Pointer(code, code.function.args[1], F64))
                code.builder.ret_void()

        machine.load(backend.machine_code(f"laws{digits}", write))
        signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
        self.functions = {name: signature(machine.address_of(f"{name}{digits}")) for name in bodies}
        self.empty = self.call("clear", (0,) * accumulator.words, np.zeros(1))

    def call(self, name, state, second):
        state = np.array(state, I64)
        self.functions[name](state.ctypes.data, second.ctypes.data)
        return tuple(state.tolist())

    def term(self, value, score):
        return self.merge(self.empty, self.call("term", self.empty, np.array([value, score])))

    def merge(self, a, b):
        return self.call("merge", a, np.array(b, I64))

    def rescale(self, a, like):
        return self.call("rescale", a, np.array(like, I64))

    def sum(self, values):
        return functools.reduce(lambda state, x: self.call("add", state, np.array([x])), values, self.empty)

    def total(self, state):
        self.call("total", state, out := np.zeros(1))
        return out[0]


@pytest.fixture(scope="module", params=[3, 5])
def acc(request):
    return Compiled(request.param)


values = st.sampled_from(SPECIALS) | st.floats() | st.floats(-1e30, 1e30)
scores = st.sampled_from([0.0, -1e5, 1e8, 2.0**60, 1e300, -1e300, np.inf, np.nan]) | st.floats(-100, 100)
terms = st.lists(st.tuples(values, scores), max_size=4)


def state(acc, pairs):
    return functools.reduce(acc.merge, (acc.term(*pair) for pair in pairs), acc.empty)


@settings(max_examples=400)
@given(terms, terms, terms)
def test_laws(acc, first, second, third):
    a, b, c = (state(acc, pairs) for pairs in (first, second, third))
    assert acc.rescale(acc.rescale(a, b), c) == acc.rescale(a, acc.rescale(b, c))
    assert acc.merge(a, b) == acc.merge(b, a)
    assert acc.merge(acc.merge(a, b), c) == acc.merge(a, acc.merge(b, c))
    assert acc.merge(a, acc.empty) == a
    # Merging with the empty state puts carries in their place, and changes nothing else.
    assert acc.merge(acc.rescale(acc.merge(a, b), c), acc.empty) == acc.merge(acc.rescale(a, c), acc.rescale(b, c))


@settings(max_examples=300)
@given(st.lists(values, max_size=12), st.data())
def test_any_order_and_split_gives_one_state(acc, numbers, data):
    shuffled, cut = data.draw(st.permutations(numbers)), data.draw(st.integers(0, len(numbers)))
    assert acc.merge(acc.sum(shuffled[:cut]), acc.sum(shuffled[cut:])) == acc.merge(acc.sum(numbers), acc.empty)


@settings(max_examples=300)
@given(st.lists(st.floats(-1e300, 1e300), min_size=1, max_size=12))
def test_total_is_the_exact_sum_to_the_stated_bound(acc, numbers):
    exact, total = sum(map(Fraction, numbers)), acc.total(acc.sum(numbers))
    lost = len(numbers) * Fraction(max(map(abs, numbers))) / 2 ** (32 * (acc.accumulator.digits - 1))
    assert abs(Fraction(total) - exact) <= Fraction(math.ulp(total)) + lost


@pytest.mark.parametrize("numbers", [[np.inf, 1], [-np.inf, 1e308], [np.inf, -np.inf], [np.nan, np.inf], [1.7e308] * 2])
def test_special_totals(acc, numbers):
    np.testing.assert_equal(acc.total(acc.sum(map(float, numbers))), sum(numbers))


def test_a_state_holds_2_to_the_48_terms(acc):
    total = acc.sum([2.0**31 - 1.25])
    for _ in range(48):
        total = acc.merge(total, total)
    assert total[FIRST_DIGIT + acc.accumulator.digits] > 0
    assert acc.total(total) == (2.0**31 - 1.25) * 2.0**48
