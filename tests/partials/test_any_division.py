"""Any division of the sources, and any order and nesting of merges through any file, gives one bit pattern."""

import copy
import warnings

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from saving import WAYS, assert_same, parts_of, saved
from support import SPECIALS, by_reference, chunkings, no_computing, random, watched
from xarray.groupers import TimeResampler

import xeinfold as xf

# Keys are distinct, since only a tie may depend on the order.
AGGREGATES = [
    xf.mean("x"),
    xf.std("x"),
    xf.sum("n"),
    xf.min("n"),
    xf.mean("time"),
    {"word": xf.max("word"), "when": xf.max_by("time", "key", k=2)},
]
BY = [None, "time.month", "kind", {"time": TimeResampler("MS")}]


@st.composite
def records(draw):
    days = sorted(draw(st.sets(st.integers(0, 150), min_size=1, max_size=8)))
    size, calendar = len(days), draw(st.sampled_from(["standard", "noleap"]))

    def column(values, length=size):
        return np.array(draw(st.lists(values, min_size=length, max_size=length)))

    numbers = st.sampled_from([*SPECIALS, 1e-300, -1e-300]) | st.floats(-1e3, 1e3)
    return xr.Dataset(
        {
            "x": (("time", "place"), column(numbers, 2 * size).reshape(size, 2)),
            "n": ("time", column(st.integers(-(2**59), 2**59))),
            "word": ("time", column(st.sampled_from(["", "a", "ab", "Ω"]))),
            "kind": ("time", column(st.sampled_from(["land", "sea", "ice"]))),
            "key": ("time", np.array(draw(st.permutations(range(size))), float)),
        },
        {"time": xr.date_range("1999-11-20", periods=151, calendar=calendar)[days], "place": [10, 20]},
    )


@settings(max_examples=settings.default.max_examples // 2)
@given(records(), st.sampled_from(AGGREGATES), st.sampled_from(BY), st.data())
def test_any_division_order_nesting_and_file_gives_one_state(tmp_path_factory, ds, aggregate, by, data):
    folder, size = tmp_path_factory.mktemp("states"), ds.sizes["time"]
    owners = np.array(data.draw(st.lists(st.integers(0, 3), min_size=size, max_size=size)))
    states = []
    for owner in data.draw(st.permutations(range(4))):
        part = ds.isel(time=owners == owner)
        if part.sizes["time"] and data.draw(st.integers(0, 3)) == 3:
            part = part.chunk(data.draw(chunkings(part.sizes)))
        states.append(part.einfold.partial(aggregate, over="time", by=by))
    while len(states) > 1:
        count = data.draw(st.integers(2, len(states)))
        first = data.draw(st.integers(0, len(states) - count))
        states[first] = saved(states[first], data.draw(st.sampled_from(WAYS)), folder)
        states[first : first + count] = [xf.merge(states[first : first + count])]
    merged = states[0].compute(scheduler="synchronous")
    assert_same(xf.finish(merged), xf.fold(ds, aggregate, over="time", by=by))
    assert_same(merged, xf.partial(ds, aggregate, over="time", by=by))


@pytest.fixture
def x():
    time = xr.date_range("2000-01-01", periods=12, freq="10D")
    coords = {"time": time, "lat": ("lat", [1.0, 2.0, 3.0], {"units": "degrees_north"}), "lon": [5, 6]}
    return xr.DataArray(random(12, 3, 2), coords, ("time", "lat", "lon"), "x", {"units": "K"})


def monthly(x, aggregate=None):
    return x.einfold.partial(aggregate or xf.mean(), over="time", by="time.month")


def test_the_earlier_state_wins_a_tie():
    a, b = (
        xf.partial(xr.Dataset({"word": ("t", [word]), "key": ("t", [1.0])}), xf.max_by("word", "key"), over="t")
        for word in "ab"
    )
    assert [xf.finish(xf.merge(states)).item() for states in ([a, b], [b, a])] == ["a", "b"]


def test_the_same_data_twice_counts_twice(x):
    state = xf.partial(x, xf.count(), over=...)
    assert xf.finish(xf.merge([state] * 9)) == 9 * x.size


def test_the_reference_engine_gives_a_state_that_merges(x):
    early, late = parts_of(x, "time", 5)
    merged = xf.merge([by_reference(monthly, early), monthly(late)])
    xr.testing.assert_allclose(xf.finish(merged), x.groupby("time.month").mean())


def test_attributes_that_differ_go_in_any_order_of_merging(x):
    a, b, c = (monthly(own.assign_attrs(history=n % 2)) for n, own in enumerate(parts_of(x, "time", 3, 8)))
    merged = xf.merge([xf.merge([a, b]), c])
    assert xf.finish(merged).attrs == {"units": "K"}
    assert_same(merged, xf.merge([xf.merge([c, a]), b]))


def test_parts_may_spell_a_fold_and_order_their_dimensions_differently(x):
    early, late = parts_of(x, "time", 5)
    a = xf.partial(early, xf.mean(), over="time", by="time.month", where=xf.source("x") < 1)
    late = late.transpose("time", "lon", "lat")
    b = xf.partial(late, xf.mean("x"), over=["time"], by=late.time.dt.month, where=xf.source(late) < np.float64(1))
    assert_same(xf.merge([a, b]), xf.merge([b, a]))
    assert_same(xf.finish(xf.merge([b, a])), xf.fold(x, xf.mean(), over="time", by="time.month", where=x < 1))


def test_inputs_and_states_are_never_changed(x):
    x.values.flags.writeable = False
    states = [monthly(part, xf.std()) for part in parts_of(x, "time", 5)]
    before = copy.deepcopy([x, *states])
    for state in states:
        for variable in state.data_vars.values():
            variable.values.flags.writeable = False
    for merged in xf.merge(states), xf.merge(states[:1]):
        result = xf.finish(merged, min_count=2)
        for own in result, *merged.data_vars.values():
            own.values[...] = 0
        result.attrs.clear(), result.lat.attrs.clear(), merged.attrs.clear()
    for own, kept in zip([x, *states], before, strict=True):
        xr.testing.assert_identical(own, kept)


@pytest.mark.parametrize(
    "indexers",
    [{"lat": slice(1, None)}, {"month": [2, 0]}, {"month": 1, "lon": 0}, {"lat": []}, {"lat": ("point", [2, 2])}],
)
def test_a_slice_of_a_state_finishes_and_merges_as_that_slice(x, indexers):
    states = [monthly(x[start::2]) for start in (0, 1)]
    expected = xf.fold(x, xf.mean(), over="time", by="time.month").isel(indexers)
    for state in xf.merge(states).isel(indexers), xf.merge([own.isel(indexers) for own in states]):
        assert_same(xf.finish(state).transpose(*expected.dims), expected)


def test_a_state_can_be_selected_by_label_transposed_and_sliced_by_rank(x):
    best = xf.max_by("time", "x", k=4, dim="rank")
    state, expected = monthly(x, best), xf.fold(x, best, over="time", by="time.month")
    assert_same(xf.finish(state.transpose()), expected)
    for indexers in {"month": 2, "lat": 3.0}, {"rank": slice(1, 4)}, {"rank": 3}:
        assert_same(xf.finish(state.sel(indexers)), expected.sel(indexers))
    assert_same(xf.finish(state.sel(lat=3.0, drop=True)), expected.sel(lat=3.0, drop=True))


def test_a_lazy_state_merges_and_finishes_chunk_by_chunk(x):
    early, late = parts_of(x, "time", 11)
    state = monthly(early)
    digits, reads = watched(state.x_sum_x_digits, {"lat": 1})
    with no_computing():
        lazy = state.chunk(lat=1).assign(x_sum_x_digits=digits)
        result = xf.finish(xf.merge([lazy, monthly(late)]), min_count=2)
    assert_same(result.isel(lat=1), xf.fold(x, xf.mean(), over="time", by="time.month", min_count=2).isel(lat=1))
    assert [block[digits.dims.index("lat")] for block in reads] == [1]


def test_a_lazy_state_with_uneven_chunks_and_text_is_written_without_being_loaded(x, tmp_path):
    ds = x.to_dataset().assign(word=("time", list("abcdefghijkl")))
    arguments = {"aggregate": xf.max_by("word", "x"), "over": "time", "by": {"time": TimeResampler("MS")}}
    with no_computing():
        state = xf.partial(ds.chunk(time=(1, 3, 8), lat=(1, 2)), **arguments)
    with warnings.catch_warnings():
        warnings.simplefilter("error", xr.SerializationWarning)  # Xarray warns when it loads objects.
        state.to_zarr(tmp_path / "state", consolidated=False)
    assert_same(xf.finish(xr.open_zarr(tmp_path / "state", consolidated=False)), xf.fold(ds, **arguments))
