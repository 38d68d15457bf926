"""Smoothers on the sphere, against the haversine formula in NumPy."""

import numpy as np
import pytest
import xarray as xr
from support import assert_close, assert_same_bits, check, random, sample, watched

import xeinfold as xf

NEMO = "NEMO/nemo_1m_20150101-20150201_grid-T.nc"


def kilometres(targets, sources):
    (lat1, lon1), (lat2, lon2) = (
        [np.radians(np.fmod(x.values.astype(float).ravel(), 360)) for x in xr.broadcast(*side)]
        for side in (targets, sources)
    )
    lat1, lon1 = lat1[:, None], lon1[:, None]
    h = np.sin((lat1 - lat2) / 2) ** 2 + np.cos(lat1) * np.cos(lat2) * np.sin((lon1 - lon2) / 2) ** 2
    return 2 * 6371.0088 * np.arcsin(np.sqrt(h.clip(0, 1)))


def gaussian(d, sigma):
    return np.exp(-0.5 * (d / sigma) ** 2) * (d <= 4 * sigma)


def weighted_mean(weights, values):
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(values.astype(float)) @ weights.T / (~np.isnan(values) @ weights.T)


def globe(lat, lon, steps=3, dtype="float64"):
    values = random(steps, len(lat), len(lon), dtype=dtype, gaps=0.25)
    return xr.DataArray(values, dims=("time", "lat", "lon"), coords={"lat": lat, "lon": lon})


def stations(count):
    u, v = np.random.default_rng(1).random((2, count))
    coords = {"lat": ("station", np.degrees(np.arcsin(2 * u - 1))), "lon": ("station", 720 * v - 360)}
    return xr.DataArray(random(count, gaps=0.1), dims="station", coords=coords)


GRIDS = {
    "with poles": (np.linspace(-90, 90, 19), np.arange(0, 360, 4)),
    "descending": (np.linspace(85, -85, 18, dtype="float32"), np.arange(-180, 180, 5, dtype="float32")),
    "gaussian": (np.degrees(np.arcsin(np.polynomial.legendre.leggauss(16)[0])), np.roll(np.arange(0, 360, 5), 9) + 720),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("grid", GRIDS)
def test_grids_with_area_weights(grid, dtype):
    x = globe(*GRIDS[grid], dtype=dtype)
    area = np.cos(np.radians(x.lat)).astype(dtype).clip(0)
    result = check(
        lambda y: y.einfold.smooth(xf.gaussian(xf.great_circle(), 610), weights=area), x, {"lat": 7, "lon": 25}
    )
    weights = gaussian(kilometres((x.lat, x.lon), (x.lat, x.lon)), 610) * area.broadcast_like(x[0]).values.ravel()
    assert_close(result, np.where(x.isnull(), np.nan, weighted_mean(weights, x.values.reshape(3, -1)).reshape(x.shape)))


def test_distances_up_to_the_antipode():
    x = xr.Dataset(coords={"lat": ("p", [0, 0, 0, 90, 1e-7]), "lon": ("p", [0, 180, 179.9999999, 5, 0])})
    d = x.isel(p=[0]).einfold.fold(xf.max(xf.great_circle(radius=1)), over="p", onto=x)
    np.testing.assert_allclose(d, np.radians([0, 180, 179.9999999, 90, 1e-7]), rtol=1e-15)


def test_stations_to_a_grid_and_back():
    points, grid = stations(1500), globe(*GRIDS["with poles"])[0]
    d = kilometres((grid.lat, grid.lon), (points.lat, points.lon))
    gridded = check(lambda x: x.einfold.smooth(xf.cressman(xf.great_circle(), 500), onto=grid), points, 400)
    assert gridded.dims == ("lat", "lon")
    np.testing.assert_allclose(
        gridded.values.ravel(), weighted_mean(((500**2 - d**2) / (500**2 + d**2)).clip(0), points.values), atol=1e-11
    )
    sampled = check(lambda x: x.einfold.smooth(xf.gaussian(xf.great_circle(), 400), onto=points), grid, {"lon": 31})
    xr.testing.assert_identical(sampled.coords.to_dataset(), points.coords.to_dataset())
    assert_close(sampled, weighted_mean(gaussian(d.T, 400), grid.values.ravel()))


def test_chunks_of_scattered_targets_decide_no_bit():
    points = stations(34_000)
    kernel, targets = xf.gaussian(xf.great_circle(), 60), points[:8000]
    lazy = points.chunk(17_000).einfold.smooth(kernel, onto=targets.chunk(64))
    assert_same_bits(lazy[:64].compute(), points.einfold.smooth(kernel, onto=targets)[:64])


def test_scattered_points_skip_most_tiles():
    plan = stations(50_000).einfold.explain.smooth(xf.gaussian(xf.great_circle(), 50))
    assert plan.tiles_visited < 0.03 * plan.tiles_total


def test_real_sst_onto_a_coarser_grid_by_cf_attributes():
    ds = sample("ostia_monthly.nc").isel(time=slice(3)).rename(latitude="row", longitude="column")
    coarse = {"lat": [-3.0, 0, 3], "lon": np.arange(-180.0, 180, 9)}
    result = ds.einfold.smooth(xf.gaussian(xf.great_circle(), 200), onto=coarse)
    sst, smooth = ds.surface_temperature, result.surface_temperature
    weights = gaussian(kilometres((smooth.lat, smooth.lon), (sst.row, sst.column)), 200)
    assert (smooth.dims, smooth.attrs) == (("time", "lat", "lon"), sst.attrs)
    assert_close(smooth, weighted_mean(weights, sst.values.reshape(3, -1)).reshape(smooth.shape))
    xr.testing.assert_identical(result.time_bnds, ds.time_bnds)


def test_nemo_across_its_northern_fold():
    ds = sample(NEMO).isel(y=slice(-12, None), x=slice(None, None, 2))
    result = check(lambda d: d.einfold.smooth(xf.gaussian(xf.great_circle(), 200)).tos, ds, {"y": 5, "x": 70})
    weights = gaussian(kilometres((ds.nav_lat, ds.nav_lon), (ds.nav_lat, ds.nav_lon)), 200)
    assert_close(
        result, np.where(ds.tos.isnull(), np.nan, weighted_mean(weights, ds.tos.values.ravel()).reshape(result.shape))
    )


def test_orca_with_a_mask_that_varies():
    field = sample("orca2_votemper.nc", decode_times=False).votemper[40:70:2, ::2]
    deeper = field.where(field > 20)
    x = xr.concat([field, deeper], "level", coords="minimal", compat="override")
    kernel = xf.gaussian(xf.great_circle(), 400)
    masked = check(
        lambda y: y.einfold.smooth(kernel, weights=x.notnull(), fill_missing=True), x.fillna(1e20), {"level": 1}
    )
    for level in range(2):
        assert_close(masked[level], x[level].einfold.smooth(kernel, fill_missing=True))


def test_space_times_time():
    x = globe(np.linspace(-80, 80, 9), np.arange(0, 360, 20), steps=12)
    result = check(
        lambda y: y.einfold.smooth(xf.gaussian(xf.great_circle(), 900) * xf.window("time", 2)), x, {"time": 5, "lon": 7}
    )
    weights = np.kron(
        abs(np.subtract.outer(range(12), range(12))) <= 2, gaussian(kilometres((x.lat, x.lon), (x.lat, x.lon)), 900)
    )
    assert_close(result, np.where(x.isnull(), np.nan, weighted_mean(weights, x.values.ravel()).reshape(x.shape)))


def test_fill_values_for_latitudes_matter_only_where_they_take_part():
    clean = stations(300)
    kernel = xf.gaussian(xf.great_circle(), 900)
    filled = clean.assign_coords(lat=clean.lat.where(clean.notnull(), 1e20), lon=clean.lon.where(clean.notnull(), 1e20))
    assert_close(check(lambda x: x.einfold.smooth(kernel), filled, 99), clean.einfold.smooth(kernel))
    lazy = filled.fillna(0).chunk(99).einfold.smooth(kernel)
    with pytest.raises(ValueError, match="beyond ±90"):
        lazy.compute()


def test_a_chunk_reads_across_the_seam_and_no_further():
    x, reads = watched(globe(np.arange(-30.0, 30), np.arange(360.0), steps=1), {"lat": 20, "lon": 45})
    x.einfold.smooth(xf.gaussian(xf.great_circle(), 100))[:, :20, :45].compute()
    assert {place[1:] for place in reads} == {(lat, lon) for lat in (0, 1) for lon in (7, 0, 1)}
