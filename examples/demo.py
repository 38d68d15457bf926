"""xeinfold on real sea-surface temperature: OSTIA, from the Met Office, under the Open Government Licence."""

import iris_sample_data
import numpy as np
import xarray as xr

import xeinfold as xf

GRID = ["latitude", "longitude"]
FIRST_MONTHS = 24  # Forecasts start when there are two years to draw on.


def same_bits(run, data, chunkings):
    expected = run(data).values.tobytes()
    for chunks in chunkings:
        same = run(data.chunk(chunks)).values.tobytes() == expected
        print(f"  chunks {chunks}: {'the same bits as' if same else 'DIFFERENT bits from'} memory")
        assert same


def analogue_forecast(sst):
    """Each month attends to earlier months that looked alike, and takes what came a month after them."""
    print("An analogue forecast of next month's SST, by causal attention\n")
    pattern = sst - sst.isel(time=slice(FIRST_MONTHS)).einfold.fold(xf.mean(), over="time")
    pattern = pattern / np.sqrt(pattern.einfold.fold(xf.sum(xf.source(pattern) ** 2), over=GRID))
    ds = xr.Dataset({"pattern": pattern, "next": sst.shift(time=-1)}).isel(time=slice(-1))
    options = {"over": "time", "features": GRID, "where": xf.causal("time", strict=True), "scale": 10, "skipna": True}

    def forecast(data):
        return data.einfold.attention("pattern", "pattern", "next", **options)

    print(ds.einfold.explain.attention("pattern", "pattern", "next", **options), end="\n\n")
    scored = ds.assign(analogues=forecast(ds), persistence=sst).isel(time=slice(FIRST_MONTHS, None))
    errors = {name: xf.mean((xf.source(name) - xf.source("next")) ** 2) for name in ("analogues", "persistence")}
    for name, error in scored.einfold.fold(errors, over=["time", *GRID]).items():
        print(f"  RMSE of {name}: {np.sqrt(float(error)):.3f} K")
    same_bits(forecast, ds, [{"time": 7}, {"time": 20, "longitude": 100}, {"latitude": 5}])


def smoothing(sst):
    print("\nThe same SST, smoothed over 250 km of sphere, around the land\n")
    kernel = xf.gaussian(xf.great_circle(), 250)
    print(sst.einfold.explain.smooth(kernel), end="\n\n")
    smooth = sst.einfold.smooth(kernel)
    print(f"  land: {float(sst.isnull().mean()):.1%} of cells before, {float(smooth.isnull().mean()):.1%} after")
    print(f"  mean step between neighbours: {roughness(sst):.3f} K before, {roughness(smooth):.3f} K after")
    same_bits(lambda x: x.einfold.smooth(kernel), sst, [{"time": 12}, {"longitude": 50}, {"latitude": 4}])


def in_sql(sst):
    print("\nA trailing mean of three months, in plain SQL\n")
    context = xf.Context().from_dataset("sst", sst.reset_coords(drop=True).to_dataset(name="k"), chunks={"time": 12})
    query = """
        SELECT a.time, a.latitude, a.longitude, AVG(b.k) AS k
        FROM sst a JOIN sst b ON a.latitude = b.latitude AND a.longitude = b.longitude
                             AND b.time BETWEEN a.time - INTERVAL '70 days' AND a.time
        GROUP BY a.time, a.latitude, a.longitude"""
    print(query, context.explain_folds(query), sep="\n\n", end="\n\n")
    rows = context.sql(query).to_dataset(dims=list(sst.dims)).k
    difference = abs(rows - sst.astype(float).rolling(time=3, min_periods=1).mean()).max()
    print(f"  largest difference from xarray's rolling mean: {float(difference):.1e} K")


def roughness(field):
    return float(abs(field.diff("longitude")).mean())


if __name__ == "__main__":
    ostia = xr.load_dataset(f"{iris_sample_data.path}/ostia_monthly.nc").surface_temperature
    analogue_forecast(ostia)
    smoothing(ostia)
    in_sql(ostia)
