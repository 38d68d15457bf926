"""Plans and dask tokens are reused for the same call, and for no other."""

import gc
import weakref
from unittest import mock

import dask
import numpy as np
import pytest
import xarray as xr
from support import S, T, assert_same_bits, check, no_computing, nothing_kept, random, series

import xeinfold as xf
from xeinfold import calls
from xeinfold.run import lazy, recent


def test_a_kept_plan_serves_new_values_and_never_other_labels():
    ds = xr.Dataset({"x": ("t", random(200)), "y": ("t", random(200, seed=1))}, coords={"at": ("t", random(200))})

    def run(ds, width=0.3, weights="y"):
        return ds.einfold.fold(xf.mean("x", weights=abs(S(weights)) * xf.gaussian("at", width)), over="t")

    check(run, ds)
    with mock.patch.object(recent, "planned", side_effect=AssertionError):
        ds.x.values[:] = random(200, seed=2)
        check(run, ds)
    ds.at.values[:] = random(200, seed=3)
    for changed in run, lambda ds: run(ds, width=0.2), lambda ds: run(ds, weights="x"):
        check(changed, ds)
    array = weakref.ref(ds.x.values)
    del ds
    gc.collect()
    assert array() is None


def test_tokens_follow_the_call():
    x = series(random(50)).chunk(10)
    names = [x.einfold.smooth(xf.gaussian("t", sigma)).data.name for sigma in (2, 2, 3)]
    assert names[0] == names[1] != names[2]


def never_bound():
    return mock.patch.object(calls.Call, "_bind", side_effect=AssertionError("bound again"))


def assert_as_if_new(run, data):
    with nothing_kept():
        expected = run(data)
    for _ in range(3):
        xr.testing.assert_identical(result := run(data), expected)
        assert list(result.coords) == list(expected.coords)
    return result


def stations(seed=0, size=40):
    x, w = random(2, size, 3, seed=seed)
    coords = {"t": ("t", np.arange(size) * 0.5, {"units": "s"}), "at": ("t", np.arange(size) % 3), "z": 2.0}
    data = {"x": (("t", "place"), x, {"units": "K"}), "w": (("t", "place"), abs(w))}
    return xr.Dataset(data, coords | {"place": ["a", "b", "c"]}, {"title": "stations"})


def refilled(ds, seed, deep=True):
    """The same labels, and new values in another layout."""
    return ds.copy(deep, {name: np.asfortranarray(v) for name, v in stations(seed, ds.t.size).items()})


def moving_mean(ds):
    return ds.x.einfold.fold(xf.mean(), over="t", where=xf.window("t", 1))


def stored_mask(ds):
    mask = xr.DataArray(ds.x.values[:, :1] > ds.w.values[:, 0], {"t": ds.t, "u": ds.t.values}, ("u", "t"))
    return ds.einfold.fold(xf.sum("x"), over="t", where=xf.pairwise(mask, t="u"))


REPEATED = [
    moving_mean,
    stored_mask,
    lambda ds: ds.einfold.smooth(xf.gaussian("t", 1.0)),
    lambda ds: ds.einfold.fold(xf.sum("x"), over="t", where=xf.causal("t")),
    lambda ds: ds.einfold.fold({"a": xf.mean("x", weights=ds.w), "b": xf.max("x")}, over="t", by="at"),
    lambda ds: ds.einfold.fold(xf.min_by("place", "x"), over="place"),
    lambda ds: ds.einfold.attention("x", "w", "x", over="t", features="place", onto=ds.isel(t=slice(5))),
    lambda ds: ds.einfold.attention("x", "w", "x", over="t", features="place", onto=ds.isel(t=5)),
]


@pytest.mark.parametrize("run", REPEATED)
def test_a_repeated_call_is_not_bound_again(run):
    ds = stations()
    assert_as_if_new(run, ds)
    with nothing_kept():
        expected = run(refilled(ds, 1))
    with never_bound():
        xr.testing.assert_identical(run(refilled(ds, 1)), expected)


def tasks_of(result):
    return {key: getattr(task, "dependencies", None) for key, task in dict(result.__dask_graph__()).items()}


@pytest.mark.parametrize("run", [REPEATED[n] for n in (0, 2, 3, 4, 6)])
def test_a_repeated_lazy_call_is_not_planned_again(run):
    ds, other = stations().chunk(t=10), refilled(stations(), 1).chunk(t=10)
    ds, other = (own.assign_coords(stations().coords) for own in (ds, other))  # Coordinates stay in memory.
    with no_computing():
        run(ds), run(ds)
        with nothing_kept():
            expected = run(other)
        with never_bound(), mock.patch.object(lazy, "scheduled", side_effect=AssertionError):
            found = run(other)
    assert tasks_of(found) == tasks_of(expected)
    xr.testing.assert_identical(found.compute(), run(other.compute()))


def test_a_kept_lazy_plan_follows_chunks_limits_and_shared_arrays():
    def run(ds):
        return ds.einfold.fold(xf.quantile(0.5, S("x") + S("w")), over="t")

    ds = xr.Dataset({name: (("t", "place"), random(256, 2048, seed=ord(name))) for name in "xw"})
    thin = ds.chunk(t=4)
    twins = thin.assign(w=thin.x.copy(data=thin.x.data.copy()))  # two arrays of one name
    for size in "128MiB", "1MiB":
        for own in twins, thin, ds.chunk(t=128), (ds + 1).chunk(t=4):
            with dask.config.set({"array.chunk-size": size}):
                with nothing_kept():
                    expected = tasks_of(run(own))
                assert [tasks_of(run(own)) for _ in range(2)] == [expected] * 2
    assert any("regroup" in key[0] for key in expected)
    with dask.config.set({"array.chunk-size": size}):
        assert_same_bits(run(own).compute(), run(ds + 1))


def test_a_kept_lazy_plan_holds_no_data():
    x = series(random(40)).chunk(t=10)
    for _ in range(3):
        result = x.einfold.fold(xf.mean(), over="t", where=xf.window("t", 1))
    chunk = weakref.ref(x.data.dask[(x.data.name, 0)])
    del x, result
    gc.collect()
    assert chunk() is None


def test_weights_in_memory_are_read_in_each_lazy_call():
    ds = stations().drop_vars("at")
    ds["x"] = ds.x.chunk(t=10)
    for seed in range(3):
        ds.w.values[:] = abs(random(40, 3, seed=seed))
        assert_same_bits(*(own.einfold.fold(xf.mean("x", weights="w"), over="t") for own in (ds, ds.compute())))


def test_edits_in_place_are_seen():
    def run(ds):
        return ds.einfold.fold(xf.mean("x", weights=xf.gaussian("at", 1)), over="t")

    ds = stations()
    ds.x.attrs["notes"] = ["raw"]
    edits = [
        lambda: ds.x.values.__imul__(2),
        lambda: ds.at.values.__imul__(2),
        lambda: ds.x.attrs.update(units="degC"),
        lambda: ds.x.attrs["notes"].append("checked"),
        lambda: ds.x.attrs.update(_FillValue=ds.x.values[0, 0]),
        lambda: ds.t.attrs.update(units="h"),
        lambda: ds.z.values.fill(10),
        lambda: ds.coords.update({"place": ["d", "e", "f"]}),
    ]
    before = assert_as_if_new(run, ds).copy()
    for edit in edits:
        edit()
        after = assert_as_if_new(run, ds).copy()
        assert not after.identical(before)
        before = after


def test_changed_units_are_checked_again():
    ds, onto = stations(), stations(size=5)
    assert_as_if_new(lambda ds: ds.x.einfold.smooth(xf.gaussian("t", 1.0), onto=onto), ds)
    onto.t.attrs["units"] = "h"
    with pytest.raises(ValueError, match="'h'"):
        ds.x.einfold.smooth(xf.gaussian("t", 1.0), onto=onto)


def test_options_are_seen():
    ds = stations()
    assert assert_as_if_new(moving_mean, ds).attrs
    with xr.set_options(keep_attrs=False):
        assert not assert_as_if_new(moving_mean, ds).attrs
    with xf.set_options(engine="reference"), never_bound(), pytest.raises(AssertionError, match="bound again"):
        moving_mean(ds)


def test_editing_a_result_spoils_no_later_one():
    def run(ds):
        return ds.x.einfold.fold(xf.max(), over="t", by="at")

    ds = stations()
    ds.x.attrs["notes"] = ["raw"]
    result = assert_as_if_new(run, ds)
    result.attrs["notes"].append("mine")
    result.at.attrs["units"] = result.place.attrs["units"] = "mine"
    assert assert_as_if_new(run, ds).attrs["notes"] == ["raw"]


@pytest.mark.parametrize(
    "run",
    [
        lambda ds: ds.einfold.fold(xf.sum("n"), over="t", by="n"),
        lambda ds: ds.einfold.fold(xf.mean("x", weights=xf.gaussian("n", 1)), over="t"),
        lambda ds: ds.einfold.fold(xf.sum("x"), over="t", where=S("n").isin(np.arange(2, 200))),
        lambda ds: ds.einfold.fold(xf.sum("x"), over="t", where=S("n") == T("n")),
        lambda ds: ds.einfold.fold(xf.mean(weights=ds.n.copy(data=np.arange(40) % 5)), over="t"),
        lambda ds: ds.n.assign_attrs(_Unsigned="true").einfold.fold(xf.max(), over="t"),
    ],
)
def test_nothing_is_remembered_of_values_that_binding_reads(run):
    ds = stations().assign(n=("t", np.arange(40) % 5))
    before = assert_as_if_new(run, ds)
    ds.n.values[:] = np.arange(40) % 7 - 1 + (np.arange(40) % 7 == 0)
    assert not assert_as_if_new(run, ds).identical(before)


def test_numbers_that_are_equal_but_not_the_same_stay_apart():
    n = xr.DataArray([1, 2], dims="t", name="n")
    for number, dtype in (1, "int64"), (1.0, "float64"):
        assert assert_as_if_new(lambda n, c=number: n.einfold.fold(xf.sum(S("n") * c), over="t"), n).dtype == dtype
    for zero, total in (0.0, np.inf), (-0.0, -np.inf):
        assert assert_as_if_new(lambda n, c=zero: n.einfold.fold(xf.sum(S("n") / c), over="t"), n) == total


@pytest.mark.parametrize("unknown", [object(), xr.DataArray(1.0)])
def test_an_unknown_attribute_leaves_the_call_uncached(unknown):
    ds = stations()
    ds.x.attrs["owner"] = unknown
    assert_as_if_new(moving_mean, ds)
    with never_bound(), pytest.raises(AssertionError, match="bound again"):
        moving_mean(ds)


def test_long_labels_are_known_by_their_index_and_not_kept_alive():
    ds = stations(size=2**15)
    assert_as_if_new(moving_mean, ds)
    with never_bound():
        assert np.shares_memory(moving_mean(refilled(ds, 1, deep=False)).at.values, ds.at.values)
    labels = ds.t.values.copy()
    labels[77] -= 0.25
    assert not np.array_equal(assert_as_if_new(moving_mean, ds.assign_coords(t=labels)), moving_mean(ds))
    held = [weakref.ref(x) for x in (ds.x.values.base, ds.at.values, ds.indexes["t"], ds.t.values.base)]
    del ds
    gc.collect()
    assert [array() for array in held] == [None] * len(held)
