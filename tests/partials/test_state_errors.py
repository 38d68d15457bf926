"""What is no state, or no state of the same fold, is refused with the cause."""

import json

import numpy as np
import pytest
import xarray as xr
from support import S, no_computing, random
from xarray.groupers import BinGrouper, TimeResampler

import xeinfold as xf

TIME = xr.date_range("2000-01-01", periods=6, freq="D", unit="ns")
X = xr.DataArray(random(6, 2), {"time": TIME, "lat": [1.0, 2.0], "height": 2}, ("time", "lat"), "x", {"units": "K"})


def state(x=X, aggregate=None, over="time", **arguments):
    return xf.partial(x, aggregate or xf.mean(), over=over, **arguments)


def refused(broken, match, error=ValueError):
    for call in xf.finish, lambda own: xf.merge([state(), own]):
        with pytest.raises(error, match=match):
            call(broken)


def test_what_is_no_state():
    refused(X.to_dataset(), "is not a state")
    refused(state().drop_attrs(), "is not a state")
    refused(X, "must be a Dataset from partial", TypeError)
    refused(state().assign(extra=1), "'extra', which is no part of it")
    with pytest.raises(TypeError, match="takes a list of states"):
        xf.merge(state())
    with pytest.raises(ValueError, match="at least one"):
        xf.merge([])


def test_a_newer_or_unreadable_version():
    refused(state().assign_attrs(xeinfold_format_version=2), "newer format version 2.*Upgrade")
    for version in "1", 0, 1.5, [1, 1]:
        refused(state().assign_attrs(xeinfold_format_version=version), "must be a positive integer")


def test_each_variable_missing_or_changed_in_type():
    whole = state(by="time.day")
    for name, variable in whole.variables.items():
        refused(whole.drop_vars(name), f"lacks its variable '{name}'")
        refused(whole.assign({name: variable.astype("float32")}), f"'{name}' has the type float32")
    refused(whole.isel(digit5=slice(2)), "sliced only along the dimensions of its result")
    refused(whole.assign(x_sum_x_top=whole.x_sum_x_top.isel(lat=0, drop=True)), "'x_sum_x_top' has the sizes")


def _damaged(data):
    """Copies of JSON data with one entry removed or replaced."""
    for key, item in data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ():
        for other in [{"eval": "1 / 0"}, *_damaged(item)]:
            changed = data.copy()
            changed[key] = other
            yield changed
        if isinstance(data, dict) and "rule" not in str(item):
            yield {name: own for name, own in data.items() if name != key}


def test_any_damage_to_the_description_is_an_error():
    whole = state(by="time.day")
    refused(whole.assign_attrs(xeinfold_state="__import__('os')"), "is damaged")
    for contents in _damaged(json.loads(whole.attrs["xeinfold_state"])):
        with pytest.raises(ValueError, match="the state"):
            xf.finish(whole.assign_attrs(xeinfold_state=json.dumps(contents)))


EDGES = np.arange(20.0)
DIFFERENCES = {
    r"aggregates: mean.* and sum": ({}, {"aggregate": xf.sum()}),
    r"ddof=0.*ddof=1": ({"aggregate": xf.std()}, {"aggregate": xf.std(ddof=1)}),
    r"weights=source\('lat'\)": ({}, {"aggregate": xf.mean(weights="lat")}),
    r"'x'.*'y'": ({}, {"x": X.rename("y")}),
    r"DataArray.*Dataset": ({}, {"x": X.to_dataset()}),
    r"over=\['time'\] and over=\['lat'\]": ({}, {"over": "lat"}),
    r"where=source\('x'\) > 0 and where=source\('x'\) > 1": ({"where": S("x") > 0}, {"where": S("x") > 1}),
    r"skipna=True and skipna=False": ({}, {"skipna": False}),
    r"by=\['day'\] and by=\['month'\]": ({"by": "time.day"}, {"by": "time.month"}),
    r"by=\[bins": ({"by": xf.bins("x", EDGES)}, {"by": xf.bins("x", [*EDGES[:-1], 99])}),
    r"freq='D'.*freq='MS'": ({"by": {"time": TimeResampler("D")}}, {"by": {"time": TimeResampler("MS")}}),
    r"type of their value: float64 and float32": ({}, {"x": X.astype("float32")}),
    r"units: 'K' and 'degC'": ({}, {"x": X.assign_attrs(units="degC")}),
    r"'lat': 2.0 and 2.5": ({}, {"x": X.assign_coords(lat=[1.0, 2.5])}),
    r"'lat': 1.0 and 2.0": ({}, {"x": X[:, ::-1]}),
    r"sizes of 'lat'": ({}, {"x": X[:, :1]}),
    r"length of 'lat': 2 and 1": ({"x": X.drop_vars("lat")}, {"x": X.drop_vars("lat")[:, :1]}),
    r"'height': 2 and 10": ({}, {"x": X.assign_coords(height=10)}),
    r"only some of the states have 'height'": ({}, {"x": X.drop_vars("height")}),
    r"dates in ns and dates in s": (
        {"aggregate": xf.max("time")},
        {"aggregate": xf.max("time"), "x": X.assign_coords(time=TIME.as_unit("s"))},
    ),
    r"'time': datetime64 and dates in the calendar noleap": (
        {"by": "time"},
        {"by": "time", "x": X.convert_calendar("noleap")},
    ),
    r"do not line up": (
        {"x": X[:3], "by": {"time": TimeResampler("2D")}},
        {"x": X[3:], "by": {"time": TimeResampler("2D")}},
    ),
    r"Give the Grouper its edges": ({"x": X[:3], "by": {"x": BinGrouper(2)}}, {"x": X[3:], "by": {"x": BinGrouper(2)}}),
}


@pytest.mark.parametrize("message", DIFFERENCES)
def test_states_that_differ_name_the_difference(message):
    states = [state(**arguments) for arguments in DIFFERENCES[message]]
    with pytest.raises(ValueError, match=message):
        xf.merge(states)


def test_lazy_labels_are_compared_when_they_are_computed():
    states = [state(X.assign_coords(area=("lat", [1, area])).chunk()) for area in (2, 3)]
    with no_computing():
        merged = xf.merge(states)
    with pytest.raises(ValueError, match="'area': 2 and 3"):
        xf.finish(merged).compute()


def test_a_state_with_only_some_ranks_does_not_merge():
    best = state(aggregate=xf.max_by("time", "x", k=4)).isel(neighbor=[1, 2])
    with pytest.raises(ValueError, match="lost some of its ranks"):
        xf.merge([best, best])


def test_bad_arguments():
    for aggregate in xf.median(), xf.quantile([0.1, 0.9]):
        with pytest.raises(ValueError, match="has no partial result"):
            state(aggregate=aggregate)
    with pytest.raises(TypeError, match=r"cannot store .* in 'lat'"):
        state(X.assign_coords(lat=[object(), object()]))
    with pytest.raises(ValueError, match="min_count"):
        xf.finish(state(), min_count=-1)
    for fill in "none", [0]:
        with pytest.raises(TypeError, match="fill_value"):
            xf.finish(state(), fill_value=fill)
