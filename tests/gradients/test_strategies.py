"""The way back takes the strategies of the way there."""

from unittest import mock

import numpy as np
import pytest
import xarray as xr
from drawn import cotangent_for
from support import S, T, assert_close, assert_same_bits, by_reference, many_tasks, random

import xeinfold as xf
from xeinfold.optimize import pipeline
from xeinfold.run import memory
from xeinfold.stages import Reversal

SERIES = xr.Dataset({"x": (("t", "row"), random(60, 13, gaps=0.1))}, {"t": range(60)})
GLOBE = xr.Dataset({"x": (("lat", "lon"), random(12, 24))}, {"lat": range(-55, 56, 10), "lon": range(0, 360, 15)})
POINTS = xr.Dataset(
    {"x": (("t", "d"), random(40, 3) + 1e6), "v": ("t", random(40)), "bias": (("u", "t"), random(40, 40))}
)
HEADS = POINTS.assign(x=(("h", "t", "d"), random(2, 40, 9)), v=(("h", "t", "d"), random(2, 40, 9, seed=1)))
APART = xf.distance("x", features="d")
DECAY = xf.mean("x", weights=xf.exponential("t", 9, truncate=None))
ATTENTION = xf.mean("v", log_weights=(T("x") * S("x")).sum("d") + xf.pairwise("bias", t="u"))


@pytest.mark.parametrize(
    ("ds", "aggregate", "options", "wrt", "strategies"),
    [
        (GLOBE, xf.mean("x", weights=xf.gaussian(xf.great_circle(), 900)), {"over": ["lat", "lon"]}, "x", ["Taps"] * 3),
        (SERIES, DECAY, {"over": "t", "where": xf.causal("t")}, "x", ["Running"] * 4),
        (POINTS, xf.mean("v", weights=xf.gaussian(APART, 1, truncate=None)), {"over": "t"}, "x", ["Product"] * 3),
        (
            xr.Dataset({"x": (("t", "d"), random(130, 3))}),
            xf.min_by(APART, key=APART, k=3),
            {"over": "t"},
            "x",
            ["Nearest"] * 2,
        ),
        (HEADS, ATTENTION, {"over": "t", "where": xf.causal("t")}, "bias", ["Product", "Stream"]),
        (HEADS, ATTENTION, {"over": "t", "where": xf.causal("t")}, ["x", "v"], ["Product"] * 3),
    ],
    ids=["sphere", "decay", "points", "neighbours", "stored bias", "keys with values"],
)
def test_passes_over_the_pairs(ds, aggregate, options, wrt, strategies):
    def gradient(ds):
        result, pull = xf.vjp(xf.fold, ds, aggregate, wrt=wrt, **options)
        return next(iter(pull(cotangent_for(result)).values()))

    with mock.patch.object(memory, "run_pass", side_effect=memory.run_pass) as runs:
        found = gradient(ds)
    passes = [call.args[0] for call in runs.call_args_list]
    assert [type(each.program).__name__ for each in passes if each.stages[0].targets] == strategies
    assert_close(found, by_reference(gradient, ds))
    assert np.abs(found).max() > 0
    with many_tasks():
        assert_same_bits(gradient(ds.chunk(dict.fromkeys(ds.dims, 17))).compute(scheduler="synchronous"), found)


def test_targets_turn_with_the_sources_of_a_decay_on_whole_floats():
    """The way back sweeps from the last source. Targets that ran the other way would each start the window afresh."""
    ds, found, as_windowed = SERIES.assign_coords(t=np.arange(60.0)), [], pipeline.as_windowed

    def recording(*args):
        found.append(as_windowed(*args))
        return found[-1]

    _, pull = xf.vjp(xf.fold, ds, DECAY, wrt="x", over="t", where=xf.causal("t"))
    with mock.patch.object(pipeline, "as_windowed", recording):
        gradient = pull(1.0)["x"]
    assert [type(order) for order in [each for each in found if each][-1][1].values()] == [Reversal]
    np.testing.assert_allclose(gradient.sum("t"), ds.x.notnull().cumsum("t").astype(bool).sum("t"))
