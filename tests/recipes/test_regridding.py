"""Conservative regridding, against xarray-regrid, xarray, and overlaps that are worked out pair by pair."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from support import S, assert_close, assert_same_bits, by_reference, check, chunkings, random, sample, series, watched
from xarray_regrid.methods import conservative

import xeinfold as xf

AREA = xf.overlap("lat") * xf.overlap("lon")


@pytest.fixture(autouse=True)
def _dense_oracle(monkeypatch):
    """With the optional package `sparse`, xarray-regrid spends seconds on compiling."""
    monkeypatch.setattr(conservative, "sparse", None)


def globe(step, west=0):
    lat, lon = np.arange(step / 2 - 90, 90, step), np.arange(west + step / 2, west + 360, step)
    return xr.Dataset(coords={"lat": lat, "lon": lon})


def field(grid, gaps=0.3, dtype="float64"):
    return xr.DataArray(random(grid.lat.size, grid.lon.size, gaps=gaps, dtype=dtype), grid.coords, ("lat", "lon"))


def regrid(x, grid):
    return x.einfold.smooth(AREA, onto=grid)


def with_bounds(name, bounds, labels=None):
    bounds = np.asarray(bounds)
    labels = bounds[:, 0] + (bounds[:, 1] - bounds[:, 0]) / 2 if labels is None else labels
    return xr.Dataset({"edges": ((name, "side"), bounds)}, {name: (name, labels, {"bounds": "edges"})})


def between(name, edges):
    return with_bounds(name, np.stack([edges[:-1], edges[1:]], axis=1))


def lengths(name, source, target):
    """For each target, what it shares with each source."""
    source = source.assign(unit=((name, "source"), np.eye(source.sizes[name])))
    return source.einfold.fold(xf.sum(S("unit") * xf.overlap(name)), over=name, onto=target).values


def test_a_map_with_gaps_is_regridded_as_by_xarray_regrid():
    x, grid = field(globe(5), dtype="float32"), globe(15)
    result = check(lambda x: regrid(x, grid), x, {"lat": 7, "lon": 20})
    assert result.dtype == "float32"
    # xarray-regrid makes up a row of values at each pole.
    assert_close(result[1:-1], x.regrid.conservative(grid, latitude_coord="lat")[1:-1])


def test_sea_surface_temperature_with_land():
    sst = sample("ostia_monthly.nc").surface_temperature[:3].rename(latitude="lat", longitude="lon")
    grid = xr.Dataset(coords={"lat": [-2.5, 0, 2.5], "lon": np.arange(-175.0, 180, 10)})
    result, expected = regrid(sst, grid), sst.regrid.conservative(grid, latitude_coord="lat")
    assert result.isnull().any() and result.attrs["units"] == "K"
    np.testing.assert_allclose(result, expected, rtol=1e-5)


@pytest.mark.parametrize("step", [4, 18])
def test_the_integral_is_kept_with_cells_centred_on_the_poles(step):
    x = field(xr.Dataset(coords={"lat": np.linspace(90, -90, 19), "lon": np.arange(0, 360, 10.0)}), gaps=0)
    band = -np.diff(np.sin(np.radians(np.r_[90, 85:-90:-10, -90])))
    total = x.einfold.fold(xf.sum(weights=AREA), over=["lat", "lon"], onto=globe(step, -180)).sum()
    np.testing.assert_allclose(total, 10 * (band @ x.values).sum(), rtol=1e-12)


def radians(x):
    return x.assign_coords({name: np.radians(x[name]).assign_attrs(units="radians") for name in ("lat", "lon")})


def degrees(x):
    return x.assign_coords(lat=x.lat.assign_attrs(units="degrees_north"), lon=x.lon.assign_attrs(units="degrees_east"))


def from_the_date_line(x):
    return x.assign_coords(lon=(x.lon + 180) % 360 - 180)


@pytest.mark.parametrize(
    "saved",
    [
        lambda x: x.isel(lat=slice(None, None, -1), lon=slice(None, None, -1)),
        lambda x: x.isel(lon=np.random.default_rng(0).permutation(x.lon.size)),
        from_the_date_line,
        lambda x: from_the_date_line(x).sortby("lon"),
        radians,
    ],
)
@pytest.mark.parametrize("region", [slice(None), slice(150, 220)])
def test_any_way_of_saving_the_labels_gives_the_same_map(saved, region):
    x, grid = field(globe(5)).sel(lon=region), degrees(globe(12))
    assert_close(regrid(saved(x), grid), regrid(x, grid), scale=100)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rounded_labels_let_no_sea_into_a_cell_of_land(dtype):
    lon, coarse = np.arange(0.05, 360, 0.1).astype(dtype), np.arange(-179.85, 180, 0.3).astype(dtype)
    x = series(np.where(np.arange(3600) // 3 % 2, np.nan, random(3600)), "lon", lon=lon)
    result = x.einfold.smooth(xf.overlap("lon"), onto={"lon": coarse})
    np.testing.assert_allclose(result, np.roll(x.coarsen(lon=3).mean(), 600), atol=1e-9)


def test_radians_make_the_area_of_the_unit_sphere():
    ones = radians(xr.ones_like(field(globe(10))))
    area = ones.einfold.fold(xf.sum(weights=AREA), over=["lat", "lon"], onto=radians(globe(36)))
    np.testing.assert_allclose(area.sum(), 4 * np.pi)


EDGES = st.lists(st.integers(0, 72), min_size=2, max_size=12, unique=True).map(lambda edges: 5.0 * np.sort(edges))


@settings(max_examples=settings().max_examples // 2)
@given(st.sampled_from(["depth", "lon"]), EDGES, EDGES, st.integers(-80, 80), st.data())
def test_any_cells(name, own, other, shift, data):
    other = other + 5 * shift
    turns = 360 * np.arange(-3, 4)[:, None, None] * (name == "lon")
    shared = np.minimum(other[1:, None] + turns, own[1:]) - np.maximum(other[:-1, None] + turns, own[:-1])
    expected = shared.clip(0).sum(0) if name == "lon" else shared[0].clip(0)
    source, target = between(name, own), between(name, other)
    np.testing.assert_array_equal(lengths(name, source, target), expected)
    source["x"] = name, random(len(own) - 1, gaps=0.2)
    check(lambda ds: ds.einfold.smooth(xf.overlap(name), onto=target).x, source, data.draw(chunkings(source.x.sizes)))


def test_bounds_that_wrap_and_a_cell_that_is_a_whole_circle():
    source = with_bounds("lon", [[350, 10], [10, 200], [350, 200]], labels=[0, 105, 275])
    assert lengths("lon", source, between("lon", np.array([-180, 0, 180]))).tolist() == [[10, 20, 150], [10, 170, 0]]
    assert lengths("lon", source, between("lon", np.array([-180, 180]))).tolist() == [[20, 190, 150]]


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
def test_months_are_weighed_by_their_length(calendar):
    def periods(count, freq):
        starts = xr.date_range("2000", periods=count + 1, freq=freq, calendar=calendar).values
        return with_bounds("time", np.stack([starts[:-1], starts[1:]], axis=1), labels=starts[:-1])

    months, years = periods(24, "MS").assign(x=("time", random(24))), periods(2, "YS")
    result = check(lambda ds: ds.einfold.smooth(xf.overlap("time"), onto=years).x, months, {"time": 5})
    days = months.time.dt.days_in_month
    assert_close(result, (months.x * days).resample(time="YS").sum() / days.resample(time="YS").sum())
    np.testing.assert_array_equal(lengths("time", months, years).sum(0), 86400 * days)


def test_a_sample_files_time_bounds():
    ds = sample("A1B_north_america.nc")[["air_temperature", "time_bnds"]].isel(time=slice(20), latitude=0)
    edges = ds.time_bnds.values
    decades = with_bounds("time", np.stack([edges[::10, 0], edges[9::10, 1]], axis=1), labels=edges[::10, 0])
    result = ds.einfold.smooth(xf.overlap("time"), onto=decades)
    assert_close(result.air_temperature, ds.air_temperature.astype(float).coarsen(time=10).mean())
    np.testing.assert_array_equal(result.edges, decades.edges)


def test_bounds_are_found_however_they_are_held():
    source, target = between("z", np.array([0.0, 1, 10])), between("z", np.array([0.0, 4, 20]))
    joined = source.assign(edges=source.edges.expand_dims(time=2))
    intervals = xr.Dataset(coords={"z": pd.IntervalIndex.from_breaks([0, 1, 10])})
    for held in source, source.transpose(), joined, xr.decode_cf(source, decode_coords="all"), intervals:
        assert lengths("z", held, target).tolist() == [[1, 3], [0, 6]]


def test_the_result_has_the_targets_bounds_even_with_the_same_labels():
    source, target = between("z", np.array([0, 2, 4.0])), with_bounds("z", [[0.5, 1.5], [2.5, 3.5]])
    result = source.assign(x=("z", [1.0, 2.0])).einfold.smooth(xf.overlap("z"), onto=target)
    np.testing.assert_array_equal(result.edges, target.edges)


def test_changed_bounds_are_read_in_each_call():
    source = between("z", np.array([0.0, 1, 10]))
    for end in 10, 11, 12, 13:
        source.edges[1, 1] = end
        assert lengths("z", source, between("z", np.array([0.0, 20]))).tolist() == [[1, end - 1]]


def test_a_target_with_bounds_has_the_same_bits_alone():
    source = between("lon", np.linspace(0, 360, 301)).assign(x=("lon", random(300)))
    target = between("lon", np.linspace(-180, 180, 8))
    among, *alone = (
        source.einfold.smooth(xf.overlap("lon"), onto=target.isel(lon=at)).x for at in (slice(None), [3], 3)
    )
    assert_same_bits(alone[0], among[[3]])
    assert_same_bits(alone[1], among[3])


def test_no_sources_or_no_targets():
    x = field(globe(30))
    assert regrid(x[:, :0], globe(60)).isnull().all()
    assert regrid(x[:0], globe(60)).isnull().all()
    assert by_reference(regrid, x, globe(60).isel(lon=[])).shape == regrid(x, globe(60).isel(lon=[])).shape == (3, 0)


def test_a_product_separates_and_reads_only_the_chunks_in_reach():
    x = field(globe(1), dtype="float32")
    plan = x.einfold.explain.smooth(AREA, onto=globe(2, -180))
    assert "over lat;" in str(plan) and "over lon;" in str(plan) and plan.tiles_visited < plan.tiles_total
    lazy, reads = watched(x, {"lat": 45, "lon": 45})
    regrid(lazy, {"lat": [10, 20], "lon": [-10, 0, 10]}).compute(scheduler="synchronous")
    assert sorted(reads) == [(2, 0), (2, 7)]


def labels(name, values):
    return xr.Dataset(coords={name: values})


GOOD, NO_LEAP = labels("z", [0, 1]), labels("z", xr.date_range("2000", periods=2, calendar="noleap"))


@pytest.mark.parametrize(
    ("source", "target", "error", "message"),
    [
        (with_bounds("z", [[0, 2], [1, 3]]), GOOD, ValueError, "overlapping cells, at 1.0 and 2.0"),
        (GOOD, with_bounds("z", [[0, 9], [1, 3]]), ValueError, "in onto has overlapping cells"),
        (between("lon", np.array([0, 180, 370])), globe(90), ValueError, "overlapping cells"),
        (labels("lon", [0, 180, 360]), globe(90), ValueError, "overlapping cells, at 0 and 360"),
        (labels("z", [0, 1, 1]), GOOD, ValueError, "overlapping cells"),
        (labels("z", [0, np.nan]), GOOD, ValueError, "missing label"),
        (GOOD, labels("z", [1]), ValueError, "one label and no bounds"),
        (with_bounds("z", [[0, 1, 2]], labels=[1]), GOOD, ValueError, "two bounds"),
        (labels("lat", [0, 100]), globe(90), ValueError, "beyond the poles"),
        (labels("z", ["a", "b"]), GOOD, TypeError, "text"),
        (NO_LEAP, GOOD, TypeError, "a date"),
        (NO_LEAP, labels("z", xr.date_range("2000", periods=2)), ValueError, "mixed calendars"),
    ],
)
def test_bad_cells(source, target, error, message):
    with pytest.raises(error, match=message):
        lengths(next(iter(source.coords)), source, target)
