"""The fields mean what docs/partial.md says. This reads them in plain Python, and checks them with exact fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest
from states_of import state_of, table
from support import random

import xeinfold as xf

COLUMNS = 6


def at_each_output(state):
    return [{name: array[p].tolist() for name, array in state.fields.items()} for p in range(COLUMNS)]


def real(fields, name):
    digits, carries, top, flags = (fields[f"{name}_{part}"] for part in ("digits", "carries", "top", "flags"))
    if flags:
        return {1: math.inf, 2: -math.inf, 3: math.nan}[flags]
    if top == -(2**57):
        return 0
    assert all(-(2**51) <= digit < 2**51 for digit in digits)
    return sum(
        (c * 2**52 + d) * Fraction(2) ** (32 * (top - i)) for i, (d, c) in enumerate(zip(digits, carries, strict=True))
    )


def exact(*factors):
    return sum(math.prod(map(Fraction, row)) for row in zip(*(factor.tolist() for factor in factors), strict=True))


def test_moments_are_the_exact_sums():
    x, y, w = (random(20, COLUMNS, seed=seed) * scale for seed, scale in enumerate([1e80, 1e-90, 1]))
    x, y, w = (
        np.round(own / 2.0 ** (np.frexp(own.max())[1] - 40)) * 2.0 ** (np.frexp(own.max())[1] - 40) for own in (x, y, w)
    )
    for p, fields in enumerate(at_each_output(state_of(table(x=x, y=y, w=w), xf.slope("x", "y", weights="w")))):
        assert fields["count"] == 20
        for name in "w", "x", "y", "xy", "yy":
            factors = [{"x": x, "y": y}[letter][:, p] for letter in name.strip("w")]
            assert real(fields, f"sum_{name}") == exact(w[:, p], *factors)


def test_each_digit_is_the_sum_of_the_digits_of_the_terms():
    x = (random(20, COLUMNS) * 10.0 ** (9 * random(20, COLUMNS, seed=1))).astype("float32")
    for p, fields in enumerate(at_each_output(state_of(table(f=x), xf.mean("f")))):
        rests, top = list(map(Fraction, x[:, p].tolist())), fields["sum_x_top"]
        assert Fraction(2) ** (32 * top - 1) <= max(map(abs, rests)) < Fraction(2) ** (32 * top + 31)
        for place in range(3):
            unit = Fraction(2) ** (32 * (top - place))
            digits = [round(rest / unit) for rest in rests]
            rests = [rest - digit * unit for rest, digit in zip(rests, digits, strict=True)]
            assert fields["sum_x_carries"][place] * 2**52 + fields["sum_x_digits"][place] == sum(digits)


def test_flags_record_the_terms_that_are_not_finite():
    x = np.array([[np.inf, -np.inf, np.inf, np.nan, 0, 1], [1, 1, -np.inf, 1, 0, -1]])
    sums = [real(fields, "sum_x") for fields in at_each_output(state_of(table(x=x), xf.sum("x"), skipna=False))]
    np.testing.assert_array_equal(np.array(sums, float), [np.inf, -np.inf, np.nan, np.nan, 0, 0])


def test_a_level_scales_a_sum_of_exponentials():
    s = np.array([[0, 700, -5000, 1e300, -1e300, -np.inf], [1, 701, -5001, 1e299, -1e300, -np.inf]])
    *some, empty = at_each_output(state_of(table(s=s), xf.logsumexp("s"), skipna=False))
    for fields, expected in zip(some, np.logaddexp(*s), strict=False):
        total = real(fields, "sum_w")
        log = math.log(total.numerator) - math.log(total.denominator) + fields["sum_w_level"]
        assert log == pytest.approx(expected, rel=1e-13)
    assert (real(empty, "sum_w"), empty["sum_w_level"]) == (0, -math.inf)


def test_limbs_are_the_sum_of_integers():
    i = np.random.default_rng(0).integers(-(2**63), 2**63, (20, COLUMNS))
    for p, fields in enumerate(at_each_output(state_of(table(i=i), xf.sum("i")))):
        high, middle, low = fields["sum_x_limbs"]
        assert high * 2**64 + middle * 2**32 + low == sum(i[:, p].tolist())


def test_picks_are_the_best_pairs_in_order():
    x, w = random(2, COLUMNS), random(2, COLUMNS, seed=1, gaps=0.3)
    for p, fields in enumerate(at_each_output(state_of(table(x=x, w=w), xf.max_by("x", "w", k=3), skipna=False))):
        pairs = sorted(((key, value) for key, value in zip(w[:, p], x[:, p], strict=True) if key == key), reverse=True)
        assert (fields["best_held"], fields["gaps"]) == (len(pairs), 2 - len(pairs))
        assert list(zip(fields["best_key"], fields["best_value"], strict=True)) == [*pairs, *[(0, 0)] * 3][:3]
