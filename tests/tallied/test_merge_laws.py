"""One set of sources has one state, and it finishes to the bits of `fold`."""

import json

import dask
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from states_of import bits, field_bits, state_of, table
from support import SPECIALS, S, assert_close, many_tasks, no_computing, random, watched

import xeinfold as xf
from xeinfold.tallied import Description, Tallied, finish, merge
from xeinfold.tallied.description import WITH_A_STATE

COLUMNS = 6
# Each aggregate, and skipna. x and y are float64, f is float32, i and u are integers, and b is booleans.
CASES = [
    (xf.count("x"), True),
    (xf.any("b"), True),
    (xf.all("b"), True),
    (xf.sum("b"), True),
    (xf.sum("x"), False),
    (xf.sum(S("i") // 64), False),
    (xf.sum("f", weights="w"), True),
    (xf.logsumexp("s"), False),
    (xf.mean("f"), True),
    (xf.mean("u"), True),
    (xf.mean("x", weights=S("w") * np.exp(S("s"))), True),
    (xf.var("x", ddof=1), True),
    (xf.std("f", log_weights="s"), True),
    (xf.cov("x", "y"), True),
    (xf.corr("x", "y"), True),
    (xf.slope("x", "y", weights="w"), True),
    (xf.intercept("x", "y"), False),
    (xf.min("f"), False),
    (xf.max("u"), True),
    (xf.min_by("i", "w"), True),
    (xf.max_by("x", "w", k=3), False),
    (xf.max_by("u", "i", k=2), True),
]
NAMES = [f"{aggregate!r}-{skipna}" for aggregate, skipna in CASES]


def sources(seed, rows):
    """Columns run from ordinary to nothing but special values, and from one size to all."""
    rng, shape = np.random.default_rng(seed), (rows, COLUMNS)

    def floats(specials, span):
        x = rng.standard_normal(shape) * 10.0 ** (rng.uniform(-1, 1, shape) * rng.choice([0, 3, 30, span], COLUMNS))
        return np.where(rng.random(shape) < rng.choice([0, 0, 0.2, 1], COLUMNS), rng.choice(specials, shape), x)

    with np.errstate(over="ignore"):
        return table(
            x=floats([*SPECIALS, 1e-300], 300),
            y=floats(SPECIALS, 100),
            f=floats(SPECIALS, 38).astype("float32"),
            w=floats([0, 1, 1, 2, np.nan, np.inf], 300),
            s=floats([-np.inf, np.inf, np.nan, 1e300, -1e300, 2.0**60, 700, -700], 18),
            i=rng.choice([-(2**63), 2**63 - 1, -1, 0, 7, 2**40], shape),
            u=rng.choice(np.array([2**64 - 1, 2**63, 0, 5], "uint64"), shape),
            b=rng.random(shape) < rng.choice([0, 0.5, 1], COLUMNS),
        )


def nested(states, rng):
    """The merge of `states` in their order, with brackets at random."""
    states = list(states)
    while len(states) > 1:
        first = rng.integers(len(states) - 1)
        end = rng.integers(first + 2, len(states) + 1)
        states[first:end] = [merge(states[first:end])]
    return states[0]


@pytest.mark.parametrize(("aggregate", "skipna"), CASES, ids=NAMES)
@settings(max_examples=settings().max_examples // 4)
@given(seed=st.integers(0, 2**32), rows=st.integers(0, 24), parts=st.integers(1, 6))
def test_any_division_order_and_nesting_gives_one_state(aggregate, skipna, seed, rows, parts):
    ds, rng = sources(seed, rows), np.random.default_rng(seed)
    homes = rng.integers(parts, size=rows)
    pieces = [np.flatnonzero(homes == part) for part in range(parts)]
    if "_by" in repr(aggregate):  # A tie goes to the earlier state.
        ds, pieces = (
            ds.isel(t=np.concatenate(pieces)),
            np.split(np.arange(rows), np.cumsum(list(map(len, pieces)))[:-1]),
        )
    states = [state_of(ds.isel(t=piece), aggregate, skipna) for piece in pieces]
    before = list(map(field_bits, states))
    merged, whole = nested(states, rng), state_of(ds, aggregate, skipna)
    assert field_bits(merged) == field_bits(whole)
    assert merged.description.to_json() == whole.description.to_json()
    assert bits(finish(merged)) == bits(ds.einfold.fold(aggregate, over="t", skipna=skipna))
    assert bits(finish(merged, -3)) == bits(ds.einfold.fold(aggregate, over="t", skipna=skipna, fill_value=-3))
    assert list(map(field_bits, states)) == before


def test_the_cases_have_every_aggregate():
    assert {repr(aggregate).removeprefix("xf.").split("(")[0] for aggregate, _ in CASES} == set(WITH_A_STATE)
    assert set(xf.catalog.aggregates.AGGREGATES) - set(WITH_A_STATE) == {"quantile", "median"}


@pytest.mark.parametrize(("aggregate", "skipna"), CASES, ids=NAMES)
def test_no_pair_leaves_each_field_empty_and_the_description_survives_json(aggregate, skipna):
    state = state_of(sources(0, 0), aggregate, skipna)
    for field in state.description.fields:
        assert bits(state.fields[field.name]) == bits(np.full((COLUMNS, *field.tail), field.empty, field.dtype))
    text = json.dumps(state.description.to_json())
    assert json.dumps(Description.from_json(json.loads(text)).to_json()) == text


@pytest.mark.parametrize(("aggregate", "skipna"), [CASES[n] for n in (0, 9, 10, 20)])
def test_lazy_states_have_the_same_bits(aggregate, skipna):
    ds = sources(3, 21)
    with many_tasks(), no_computing():
        parts = [ds.isel(t=slice(first, first + 4)) for first in range(0, 21, 4)]
        states = [state_of(part.chunk(t=3) if n % 3 else part, aggregate, skipna) for n, part in enumerate(parts)]
        states[1] = states[1]._replace(fields={name: own.rechunk(2) for name, own in states[1].fields.items()})
        merged = merge(states)
        result = finish(merged)
    assert result.chunks[0] == (2, 2, 2)
    fields, result = dask.compute(dict(merged.fields), result, scheduler="synchronous")
    assert field_bits(merged._replace(fields=fields)) == field_bits(state_of(ds, aggregate, skipna))
    assert bits(result) == bits(ds.einfold.fold(aggregate, over="t", skipna=skipna))


def test_a_slice_of_the_result_reads_its_own_chunks_alone():
    state = state_of(sources(0, 9), xf.mean("f"))
    top, reads = watched(table(top=state.fields["sum_x_top"][None]).top, {"p": 2})
    lazy = state._replace(fields={**state.fields, "sum_x_top": top.data[0]})
    assert bits(finish(merge([lazy, state]))[4:].compute(scheduler="synchronous")) == bits(finish(state)[4:])
    assert reads == [(0, 2)]


@pytest.mark.parametrize("value", ["f", "u"])
def test_sums_of_very_many_terms_carry(value):
    state = once = state_of(sources(5, 9), xf.mean(value))
    for _ in range(45):
        state = merge([state, state])
    assert value == "u" or state.fields["sum_x_carries"].any()
    assert bits(state.fields["count"]) == bits(once.fields["count"] << 45)
    assert bits(finish(state)) == bits(finish(once))


def test_a_long_fold_carries_as_a_merge_does():
    x = np.broadcast_to(np.float32([2e9, -2e9, 1.3, -0.7, 0, 1e-30]), (2**21, COLUMNS))
    state = state_of(table(f=x[:1]), xf.mean("f"))
    for _ in range(21):
        state = merge([state, state])
    assert state.fields["sum_x_carries"].any()
    assert field_bits(state_of(table(f=x), xf.mean("f"))) == field_bits(state)


def test_only_the_total_of_integers_can_overflow():
    up, down = (state_of(table(i=np.full((3, COLUMNS), sign * 2**62)), xf.sum("i")) for sign in (1, -1))
    assert not finish(merge([up, down])).any()
    with pytest.raises(OverflowError, match="does not fit in int64"):
        finish(up)


@pytest.mark.parametrize(
    "aggregate",
    [xf.mean("x", weights=xf.gaussian("t", 5)), xf.min_by("x", abs(xf.offset("t")), k=2)],
    ids=["smoother", "neighbours"],
)
def test_targets_have_one_state_too(aggregate):
    ds, onto = table(x=random(300, 2)).assign_coords(t=np.arange(300.0)), {"t": np.arange(0.25, 300, 2)}
    merged = merge([state_of(ds.isel(t=part), aggregate, onto=onto) for part in (slice(0, 170), slice(170, None))])
    assert field_bits(merged) == field_bits(state_of(ds, aggregate, onto=onto))
    assert_close(finish(merged), ds.einfold.fold(aggregate, over="t", onto=onto))


def test_operands_that_are_equal_by_chance_keep_their_own_sums():
    x = random(5, COLUMNS)
    alike, apart = (state_of(table(x=x, y=y), xf.cov("x", "y")) for y in (x, x.copy()))
    assert field_bits(alike) == field_bits(apart)


@pytest.mark.parametrize("aggregate", [xf.median("x"), xf.quantile(0.3, "x")])
def test_quantiles_have_no_state(aggregate):
    with pytest.raises(ValueError, match="has no partial result"):
        state_of(sources(0, 3), aggregate)


MEAN = {"aggregate": "mean", "skipna": True, "value": "float32", "result": "float32"}
MEAN |= {"assured": 0, "may_be_missing": False}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "must be a JSON object"),
        (MEAN | {"digits": 4}, "unknown entry 'digits'"),
        (MEAN | {"aggregate": "median"}, "cannot have aggregate='median'"),
        (MEAN | {"value": "object"}, "cannot have value='object'"),
        (MEAN | {"value": ["float32"]}, "cannot have value="),
        (MEAN | {"skipna": 1}, "cannot have skipna=1"),
        (MEAN | {"result": "int8"}, "cannot have result='int8'"),
        (MEAN | {"ddof": 1.0}, "cannot have ddof=1.0"),
        (MEAN | {"k": 0}, "cannot have k=0"),
        (MEAN | {"aggregate": "cov"}, "cannot have other=None"),
        ({"aggregate": "mean"}, "lacks the entry 'skipna'"),
    ],
)
def test_a_description_is_checked(data, message):
    with pytest.raises(ValueError, match=message):
        Description.from_json(data)


def test_states_that_differ_are_refused():
    ds = sources(0, 3)
    state = state_of(ds, xf.mean("f"))
    fields = dict(state.fields)
    for other, message in [
        (state_of(ds, xf.count("x")), "differ in aggregate: mean and count"),
        (state_of(ds, xf.mean("u")), "the type of their value: float32 and uint64"),
        (state._replace(fields={name: own[:2] for name, own in fields.items()}), "differ in shape"),
        (Tallied(state.description, {"count": fields["count"]}), "lacks its field 'sum_x_digits'"),
        (state._replace(fields=fields | {"count": fields["count"] * 1.0}), "must be int64; found float64"),
        (state._replace(fields=fields | {"sum_x_digits": fields["sum_x_digits"][:, :2]}), "must have the shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            merge([state, other])
