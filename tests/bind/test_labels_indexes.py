"""Indexes, time zones and pandas' own types mean in a fold what they mean in xarray and pandas."""

import datetime

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support import S, T, series
from xarray.indexes import CoordinateTransform, CoordinateTransformIndex, NDPointIndex, RangeIndex

import xeinfold as xf

pytestmark = pytest.mark.usefixtures("reference_engine")

NEW_YORK = series(np.arange(24.0), t=pd.date_range("2020-01-01", periods=24, freq="h", tz="America/New_York"))


def count(x, where, **options):
    return x.einfold.fold(xf.count(), over="t", where=where, **options).values.tolist()


def with_ids(ids, indexed=True):
    x = series([1.0, 2, 6], id=("t", ids))
    return x.set_xindex("id") if indexed else x


@pytest.mark.parametrize("indexed", [(True, True), (True, False), (False, True)])
def test_every_index_counts(indexed):
    x = with_ids([0, 1, 2], indexed[0])
    assert x.einfold.fold(xf.sum(S(x) * with_ids([0, 1, 2], indexed[1])), over="t") == 41
    with pytest.raises(ValueError, match=r"'id' differ .* in order"):
        x.einfold.fold(xf.mean(weights=with_ids([2, 1, 0], indexed[1])), over="t")


def test_levels_stacked_in_another_order():
    grid = xr.DataArray([[1.0, 2], [3, 4]], coords={"a": [0, 1], "b": [0, 1]})
    with pytest.raises(ValueError, match=r"'[ab]' differ"):
        grid.stack(t=["a", "b"]).einfold.fold(xf.mean(weights=grid.stack(t=["b", "a"])), over="t")


def test_an_index_of_points():
    def points(places):
        x = series([0.0, 10, 50], t=[5, 6, 7], x=("t", places), y=("t", places))
        return x.set_xindex(["x", "y"], NDPointIndex)

    x, kernel = points([0.0, 1, 9]), xf.window(xf.distance("x", "y"), 2)
    result = x.einfold.smooth(kernel, weights=xr.ones_like(points([0.0, 1, 9])))
    assert result.values.tolist() == [5, 5, 50]
    assert isinstance(result.xindexes["x"], NDPointIndex)
    with pytest.raises(ValueError, match="'x' differ"):
        x.einfold.smooth(kernel, weights=points([9.0, 1, 0]))


class Shear(CoordinateTransform):
    def __init__(self, step):
        super().__init__(["east", "north"], {"y": 2, "x": 3})
        self.step = step

    def forward(self, positions):
        return {"east": self.step * positions["x"] + positions["y"], "north": 10.0 * positions["y"]}

    def equals(self, other, **_):
        return self.step == other.step


def test_an_index_of_a_transform():
    def raster(step):
        coords = xr.Coordinates.from_xindex(CoordinateTransformIndex(Shear(step)))
        return xr.DataArray([[0.0, 2, 4], [6, 8, 10]], coords, ("y", "x"), "v").assign_coords(x=[0, 1, 2])

    x, kernel = raster(1.0), xf.window(xf.distance("east", "north"), 1)
    assert x.einfold.smooth(kernel).values.tolist() == [[1, 2, 3], [7, 8, 9]]
    assert x.to_dataset().einfold.smooth(kernel).v.values.tolist() == [[1, 2, 3], [7, 8, 9]]
    assert x.to_dataset().einfold.fold(xf.sum(), over="x").v.values.tolist() == [6, 24]
    assert x.einfold.fold(xf.sum(S(x) * raster(1.0)), over="x").values.tolist() == [20, 200]
    with pytest.raises(ValueError, match="'east' differ"):
        x.einfold.fold(xf.mean(weights=raster(2.0)), over="x")


def test_an_index_of_a_range():
    def ranged(start):
        return xr.DataArray([0.0, 2, 4], xr.Coordinates.from_xindex(RangeIndex.arange(start, start + 3, dim="t")), "t")

    assert ranged(0).einfold.smooth(xf.window("t", 1), weights=xr.ones_like(ranged(0))).values.tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="'t' differ"):
        ranged(0).einfold.smooth(xf.window("t", 1), weights=ranged(1))


@pytest.mark.parametrize(
    "noon",
    [
        "2020-01-01 12:00",
        datetime.datetime(2020, 1, 1, 17),
        pd.Timestamp("2020-01-01 12:00"),
        "2020-01-01 17:00Z",
        pd.Timestamp("2020-01-01 18:00", tz="Europe/Oslo"),
        np.datetime64("2020-01-01T17:00"),
    ],
)
def test_a_date_is_read_in_the_zone_of_the_labels(noon):
    assert count(NEW_YORK, S("t") < noon) == 12
    assert count(NEW_YORK, S("t") + "1h" <= noon) == 12
    assert count(NEW_YORK, S("t") - noon < "0h") == 12


@pytest.mark.parametrize(
    "take",
    [
        lambda t: t[3],
        lambda t: t[3].item(),
        lambda t: t.values[3],
        lambda t: t.to_numpy()[3],
        lambda t: t[3:].min(),
        lambda t: t[2] + np.timedelta64(1, "h"),
        lambda t: t[3:].einfold.fold(xf.min(), over="t"),
        lambda t: t[3:].einfold.fold(xf.min(), over="t").item(),
    ],
)
def test_a_date_taken_from_zoned_labels(take):
    date = take(NEW_YORK.t)
    assert count(NEW_YORK, S("t") <= date) == count(NEW_YORK, S("t") - date <= "0h") == 4
    if isinstance(date, xr.DataArray):
        assert count(NEW_YORK, np.maximum(S(date), S("t")) < "2020-01-01 12:00") == 12


def test_dates_that_a_fold_picked_from_zoned_labels():
    earlier = NEW_YORK.einfold.fold(xf.min("t"), over="t", where=xf.window("t", "2h"))
    assert count(NEW_YORK, S("t") <= T(earlier)) == [1, 1, *range(1, 23)]


def test_a_frequency_on_zoned_labels():
    with pytest.raises(KeyError, match="resample"):
        count(NEW_YORK, None, by="QS-DEC")


def test_fields_are_those_of_local_time():
    assert count(NEW_YORK, S("t.day") == 1) == 24
    assert count(NEW_YORK, xf.window("t.dayofyear", 0)) == [24] * 24


@pytest.mark.parametrize("date", ["2020-03-08 02:30", "2020-11-01 01:30"])
def test_a_local_time_that_is_not_one_instant(date):
    with pytest.raises(ValueError, match="skipped or repeated"):
        count(NEW_YORK, S("t") < date)


def test_zones_on_the_two_sides():
    naive = pd.DatetimeIndex(["2020-01-01 06:00"])
    assert count(NEW_YORK, xf.causal("t"), onto={"t": naive.tz_localize("UTC")}) == [2]
    in_utc = NEW_YORK.assign_coords(t=NEW_YORK.indexes["t"].tz_convert("UTC"))
    assert count(in_utc, xf.causal("t"), onto={"t": naive}) == [2]
    with pytest.raises(ValueError, match="America/New_York meet dates with no zone"):
        count(NEW_YORK, xf.causal("t"), onto={"t": naive})
    with pytest.raises(ValueError, match="America/New_York meet dates with no zone"):
        count(NEW_YORK, S("t") <= T("t"), onto={"t": naive})


def test_ordered_categories_compare_by_rank():
    ranks = ["low", "mid", "high"]
    x = series([1.0, 2, 3], t=pd.CategoricalIndex(ranks, ranks, ordered=True))
    assert count(x, xf.causal("t")) == [1, 2, 3]
    assert count(x, xf.causal("t"), onto={"t": ["high", "low"]}) == [3, 1]
    assert (count(x, S("t") < "high"), count(x, S("t") != "other")) == (2, 3)
    assert x.einfold.fold(xf.max("t"), over="t").item() == "high"
    with pytest.raises(ValueError, match="ordered categories"):
        count(x, S("t") < "other")


def test_periods_and_intervals():
    months = series([1.0, 2, 3], t=pd.period_range("2020-01", periods=3, freq="M"))
    assert count(months, S("t") < "2020-03") == 2
    for x, kind in (months, "periods"), (months.assign_coords(t=pd.interval_range(0, 3)), "intervals"):
        assert count(x, xf.causal("t")) == [1, 2, 3]
        with pytest.raises(TypeError, match=f"has {kind}"):
            count(x, xf.window("t", 1))


@pytest.mark.parametrize("dtype", ["boolean", "bool[pyarrow]", object])
def test_booleans_with_gaps(dtype):
    x = xr.DataArray(pd.Series([True, None, True, False], dtype=dtype).values, dims="t")
    results = [x.einfold.fold(kind(), over="t") for kind in (xf.sum, xf.count, xf.mean, xf.any, xf.all)]
    assert [result.item() for result in results] == [2, 3, 2 / 3, True, False]
    assert results[0].dtype == np.int64
    assert x[:3].einfold.fold(xf.all(), over="t").item() is True
    assert x.einfold.fold(xf.sum(), over="t", skipna=False).isnull()
    with pytest.raises(ValueError, match="has missing values"):
        x.einfold.fold(xf.all(), over="t", skipna=False)


@pytest.mark.parametrize("mask", [lambda a, b: ~a, lambda a, b: ~(a & b), lambda a, b: a | b, lambda a, b: ~(a | b)])
def test_masks_with_gaps_follow_pandas(mask):
    a, b = (pd.array(spread([True, False, None], 3), "boolean") for spread in (np.repeat, np.tile))
    bits = series(2 ** np.arange(9))
    result = bits.einfold.fold(xf.sum(), over="t", where=mask(*(S(xr.DataArray(x, dims="t")) for x in (a, b))))
    assert result == bits.to_series()[mask(a, b)].sum()


def test_an_array_named_like_its_dimension():
    x = xr.DataArray([0, 10, 0, 0, 50], dims="x", name="x")
    for array in x, x.assign_coords(x=np.arange(5)).chunk(2):
        result = array.einfold.smooth(xf.window("x", 1))
        np.testing.assert_allclose(result, [5, 10 / 3, 10 / 3, 50 / 3, 25])
    assert x.assign_coords(x=np.arange(5)).chunk(2).einfold.explain.smooth(xf.window("x", 1)).tasks > 1
    assert x.einfold.fold(xf.sum("x"), over="x", where=xf.causal("x")).values.tolist() == [0, 10, 10, 10, 60]
    with pytest.raises(ValueError, match="'x' names both"):
        x.einfold.fold(xf.sum(), over="x", where=S("x") <= T("x"))


@pytest.mark.filterwarnings("ignore:Duplicate dimension names")
def test_a_repeated_dimension_is_blamed_on_its_array():
    ds = xr.Dataset({name: (("t", "d"), np.ones((2, 3))) for name in "qkv"})
    with pytest.raises(ValueError, match="an unnamed DataArray has a dimension twice"):
        ds.einfold.attention(over="t", features="d", bias=xr.DataArray(np.eye(2), dims=("t", "t")))


def test_steps_onto_fewer_labels():
    with pytest.raises(ValueError, match=r"xf\.steps ignores labels.*xf\.offset"):
        count(series([1, 2], t=[0, 1]), xf.steps("t") == 0, onto={"t": [1]})


def test_xarrays_fastpath_gives_a_sound_result_that_shares_the_labels():
    x = xr.DataArray(np.arange(9.0), {"t": ("t", np.arange(9) * 0.5, {"units": "m"})}, name="x")
    result = x.einfold.smooth(xf.window("t", 1))
    xr.testing.assert_identical(result.t, x.t)  # This also checks xarray's invariants.
    assert np.shares_memory(result.t.values, x.t.values)
    result.t.attrs["units"] = "km"
    assert x.t.attrs == {"units": "m"}
