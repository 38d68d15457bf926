"""However the labels lie, a fold visits about as many cells as on evenly scattered ones, and has one answer."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from support import S, T, assert_same_bits, check, random

import xeinfold as xf
from xeinfold.optimize.kd_order import kd_order

SIZE = 12_800


def scattered(size, seed=0):
    return np.random.default_rng(seed).random((size, 2))


def replaced(points, where, value):
    points = points.copy()
    points[where] = value
    return points


def in_records(points, count):
    records = points.reshape(count, -1, 2)
    return np.take_along_axis(records, np.argsort(records[..., :1], axis=1), 1).reshape(-1, 2)


LAYOUTS = {
    "outlier": lambda p: replaced(p, 7, 3000),
    "outlier in x": lambda p: replaced(p, (7, 0), 3000),
    "clusters": lambda p: p + np.resize(3.0 ** np.arange(8), len(p))[:, None],
    "records": lambda p: in_records(p, 40),
    "sorted, with fill values": lambda p: replaced(in_records(p, 1), slice(None, None, 200), -999),
    "a third at one place": lambda p: replaced(p, slice(None, None, 3), -999),
    "missing": lambda p: replaced(p, slice(None, None, 50), np.nan),
}


def stations(points, **more):
    x, y = points.T
    labels = {"x": x, "y": y, "lat": x / 111, "lon": y / 111, **more}
    values = random(len(points), gaps=0.05)
    return xr.DataArray(values, dims="p", coords={name: ("p", v) for name, v in labels.items()}, name="v")


def window_in(space):
    if space == "line":
        return xf.window("x", 3 / SIZE)
    return xf.window(xf.distance("x", "y") if space == "plane" else xf.great_circle(), 2 / SIZE**0.5)


def visited(data, where, **options):
    return data.einfold.explain.fold(xf.median(), over="p", where=where, **options).tiles_visited


@pytest.mark.parametrize("space", ["line", "plane", "sphere"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_layout_visits_many_more_cells(space, layout):
    lucky, unlucky, where = stations(scattered(SIZE)), stations(LAYOUTS[layout](scattered(SIZE))), window_in(space)
    most = 2 * visited(lucky, where)
    assert visited(unlucky, where) < most
    assert visited(lucky, where, onto=unlucky) < most
    assert visited(unlucky, where, onto=lucky) < most


def test_coordinates_count_by_their_reach():
    """Not by their units, nor by how far the points spread."""
    points, where = scattered(SIZE), xf.window("x", 0.02) & xf.window("y", 0.02)
    lucky = visited(stations(points), where)
    assert visited(stations(points * [1, 2.0**40]), xf.window("x", 0.02) & xf.window("y", 0.02 * 2**40)) == lucky
    assert visited(stations(points * [50, 1 / 50]), where) < 1.2 * lucky


def test_a_radius_that_is_written_by_hand_orders_the_points_too():
    data = stations(LAYOUTS["outlier"](scattered(SIZE)))
    assert visited(data, xf.distance("x", "y") < 2 / SIZE**0.5) < 1.2 * visited(data, window_in("plane"))


def test_records_that_must_match_stay_apart():
    data = stations(in_records(scattered(SIZE), 40), record=np.arange(SIZE) // (SIZE // 40))
    where = xf.window("x", 0.01) & (S("record") == T("record"))
    assert visited(data, where) < 2 * visited(stations(scattered(SIZE)), window_in("line"))


@given(st.integers(17, 700), st.integers(1, 4), st.sampled_from([2, 10, 10**6]))
def test_the_order_has_each_point_once(size, dimensions, distinct):
    choices = np.append(np.arange(distinct % 997), [np.nan, np.inf, -np.inf, 1e308, -1e308])
    order = kd_order(list(np.random.default_rng(size).choice(choices, (dimensions, size))))
    assert order is None or sorted(order) == list(range(size))


@pytest.mark.parametrize("layout", ["clusters", "records", "a third at one place", "missing"])
def test_one_answer(layout):
    data, kernel = stations(LAYOUTS[layout](scattered(3200))), xf.gaussian(xf.distance("x", "y"), 0.02)
    check(lambda x: x.einfold.smooth(kernel), data, {"p": 700})


@pytest.mark.parametrize("aggregate", [xf.median(), xf.min_by("v", "v", k=2)], ids=repr)
def test_alike_targets_each_get_the_result(aggregate):
    data = stations(LAYOUTS["a third at one place"](scattered(3200)))
    check(lambda x: x.einfold.fold(aggregate, over="p", where=window_in("plane")), data, {"p": 700})


def test_a_target_in_a_crowd_has_the_bits_that_it_has_alone():
    data, kernel = stations(LAYOUTS["a third at one place"](scattered(3200))), xf.gaussian(xf.distance("x", "y"), 0.02)
    whole, part = (data.einfold.smooth(kernel, onto=onto) for onto in (data, data[3:30]))
    assert_same_bits(whole[3:30], part)


@pytest.mark.parametrize("is_time", [False, True])
@pytest.mark.parametrize("layout", ["missing", "fill"])
def test_a_window_slides_past_labels_that_are_missing(layout, is_time):
    x = np.sort(scattered(400)[:, 0]) * 1000
    x[::50] = np.nan if layout == "missing" else -1e6 if is_time else 9.97e36
    labels = np.datetime64("2000-01-01", "s") + x.astype("timedelta64[s]") if is_time else x
    data, where = stations(scattered(400), x=labels), xf.window("x", "30s" if is_time else 30)
    assert "in constant time" in str(data.einfold.explain.fold(xf.mean(), over="p", where=where))
    check(lambda x: x.einfold.fold(xf.mean(), over="p", where=where), data, {"p": 70})


@pytest.mark.parametrize("where", [xf.causal("x"), ~(S("x") > T("x"))], ids=repr)
def test_only_the_mask_refuses_a_missing_label(where):
    data = stations(LAYOUTS["missing"](in_records(scattered(200), 1)))
    check(lambda x: x.einfold.fold(xf.sum(), over="p", where=where), data, {"p": 70})


@pytest.mark.parametrize("missing", [[0], [57], [199], slice(None, None, 3)], ids=str)
def test_a_missing_time_anywhere_takes_no_part(missing):
    times = np.datetime64("2000-01-01", "ns") + np.sort(scattered(200)[:, 0] * 1000).astype("timedelta64[s]")
    data = stations(scattered(200), x=replaced(times, missing, "NaT"))
    for where in xf.window("x", "30s"), xf.causal("x"):
        check(lambda x, where=where: x.einfold.fold(xf.mean(), over="p", where=where), data, {"p": 70})
