"""A result carries nothing that has become false."""

import netCDF4
import numpy as np
import pytest
import xarray as xr
from support import sample, series

import xeinfold as xf

pytestmark = pytest.mark.usefixtures("reference_engine")

NEAR = xf.window("x", 1)


@pytest.fixture
def ds():
    time = xr.date_range("2000-01-30", periods=3)
    links = {"cell_measures": "area: area", "ancillary_variables": "quality", "grid_mapping": "crs"}
    return xr.Dataset(
        {
            "tas": (("time", "x"), [[0.0, 3, 9], [1, 4, 7], [2, 2, 2]], {"units": "K", **links}),
            "quality": (("time", "x"), np.eye(3, dtype="int8"), {"flag_values": [0, 1], "flag_meanings": "good bad"}),
            "area": ("x", [1.0, 2, 6], {"units": "m2"}),
            "crs": ((), 0, {"grid_mapping_name": "mercator"}),
            "time_bnds": (("time", "side"), np.stack([time, time.shift(1)], 1)),
        },
        {
            "time": ("time", time, {"standard_name": "time", "bounds": "time_bnds", "axis": "T"}),
            "x": ("x", [0, 1, 2], {"standard_name": "projection_x_coordinate"}),
        },
        {"title": "three days"},
    )


def described(**attrs):
    return series([70.0, 80, 90]).rename("v").assign_attrs(attrs)


def written(result, path):
    result.to_netcdf(path / "result.nc")
    with netCDF4.Dataset(path / "result.nc") as file:
        return file["v"][...].tolist()


def test_a_sum_beyond_the_valid_range_survives_a_file(tmp_path):
    assert written(described(valid_range=[0, 100]).einfold.fold(xf.sum(), over="t"), tmp_path) == 240


def test_a_valid_range_in_packed_numbers_goes(tmp_path):
    packed = series(np.array([1, 2], "int16")).assign_attrs(add_offset=273.0, valid_range=np.array([0, 9], "int16"))
    unpacked = xr.decode_cf(packed.to_dataset(name="v")).v
    assert written(unpacked.einfold.fold(xf.max(), over="t"), tmp_path) == 275


@pytest.mark.parametrize(
    ("aggregate", "options", "kept"),
    [
        (xf.max(), {}, "units long_name standard_name valid_min _FillValue"),
        (xf.min_by("v", "t"), {}, "units long_name standard_name valid_min _FillValue"),
        (xf.max(), {"fill_value": -1}, "units long_name standard_name _FillValue"),
        (xf.mean(), {}, "units long_name standard_name"),
        (xf.sum(), {}, "units long_name"),
        (xf.std(), {}, "units long_name"),
        (xf.var(), {}, ""),
        (xf.count(), {}, ""),
        (xf.logsumexp(), {}, ""),
    ],
)
def test_what_each_aggregate_keeps(aggregate, options, kept):
    x = described(
        units="K", long_name="heat", standard_name="air_temperature", valid_min=0, _FillValue=-9, actual_range=[70, 90]
    )
    assert x.einfold.fold(aggregate, over="t", **options).attrs == {key: x.attrs[key] for key in kept.split()}


def test_flags_describe_only_picked_values():
    x = described(flag_values=[70, 80, 90], flag_meanings="a b c", standard_name="status_flag")
    assert x.einfold.fold(xf.max(), over="t").attrs == x.attrs
    assert x.einfold.fold(xf.mean(), over="t").attrs == {}


@pytest.mark.parametrize("attrs", [{"units": "days since 2000-01-01"}, {"units": "K", "add_offset": 273.0}])
def test_numbers_with_an_origin_have_no_sum_in_their_units(attrs):
    assert described(**attrs).einfold.fold(xf.mean(), over="t").attrs == attrs
    assert described(**attrs).einfold.fold(xf.sum(), over="t").attrs == {}


@pytest.mark.parametrize(
    ("methods", "aggregate", "over", "stays"),
    [
        ("time: mean (interval: 1 hr)", xf.mean(), "time", True),
        ("time: mean", xf.max(), "time", False),
        ("time: point", xf.mean(), "time", False),
        ("time: mean", xf.max(), "x", True),
        ("area: time: mean", xf.sum(), "x", False),
        ("area: mean time: maximum", xf.max(), "time", True),
        ("projection_x_coordinate: sum", xf.mean(), "x", False),
    ],
)
def test_cell_methods(ds, methods, aggregate, over, stays):
    result = ds.tas.assign_attrs(cell_methods=methods).einfold.fold(aggregate, over=over)
    assert result.attrs.get("cell_methods") == (methods if stays else None)


@pytest.mark.parametrize("decode_coords", [True, "all"])
def test_measures_and_flags_are_set_aside(ds, decode_coords):
    ds = xr.decode_cf(ds, decode_coords=decode_coords)
    result = ds.einfold.smooth(NEAR)
    assert result.tas[0].values.tolist() == [1.5, 4, 6]
    xr.testing.assert_identical(result.drop_vars("tas"), ds.drop_vars("tas"))
    assert {**result.tas.attrs, **result.tas.encoding} == {
        "units": "K",
        "cell_measures": "area: area",
        "grid_mapping": "crs",
    }
    reduced = ds.einfold.fold(xf.mean(), over="x")
    assert {"area", "quality"}.isdisjoint(reduced.variables)
    assert {**reduced.tas.attrs, **reduced.tas.encoding} == {"units": "K"}


def test_flags_can_be_picked_and_counted(ds):
    ds["ok"] = (ds.quality == 0).assign_attrs(flag_values=[0, 1])
    for name in "max", "min", "count":
        result = ds.einfold.fold(getattr(xf, name)(), over="x")
        xr.testing.assert_equal(result.quality, getattr(ds.quality, name)("x"))
        assert ("flag_values" in result.quality.attrs) == (name != "count")
    assert ds[["ok"]].einfold.fold(xf.any(), over="x").ok.values.tolist() == [True] * 3
    assert ds.einfold.fold(xf.max_by(None, "tas"), over="x").quality.values.tolist() == [0, 0, 0]
    for kind in xf.sum, xf.std:
        assert "quality" not in ds.einfold.fold(kind(), over="x")


def test_links_to_cells_go_with_the_cells(ds):
    for obj in ds, ds.tas, ds.set_coords("area").tas:
        assert set(obj.einfold.fold(xf.mean("tas"), over="time").attrs) == {"units", "cell_measures", "grid_mapping"}
        assert set(obj.einfold.fold(xf.mean("tas"), over="x").attrs) == {"units"}
        assert set(obj.einfold.fold(xf.mean("tas", weights=NEAR), over="x", onto={"x": [0.5]}).attrs) == {"units"}


def test_a_list_of_coordinates_keeps_those_that_are_left(ds):
    ds = ds.assign(height=2.0, lon=("x", [5.0, 6, 9]))
    ds.tas.attrs["coordinates"] = "lon height"
    assert ds.einfold.fold(xf.mean(), over="x").tas.attrs["coordinates"] == "height"
    assert ds.einfold.smooth(NEAR).lon.values.tolist() == [5, 6, 9]


def test_a_vertical_formula_needs_all_its_terms():
    ds = sample("hybrid_height.nc").isel(grid_latitude=slice(2), grid_longitude=slice(2))
    before = ds.copy(deep=True)
    for obj in ds, ds.air_potential_temperature:
        assert "formula_terms" not in obj.einfold.fold(xf.mean(), over="grid_latitude").level_height.attrs
    xr.testing.assert_identical(ds, before)
    smooth = ds.reset_coords("sigma").drop_encoding().einfold.smooth(xf.window("model_level_number", 1))
    assert smooth.sigma.variable.identical(ds.sigma.variable)
    assert smooth.level_height.attrs == ds.level_height.attrs


def test_labels_of_groups(ds):
    for by in "time.month", ds.time.dt.month:
        assert ds.einfold.fold(xf.mean(), over="time", by=by).month.attrs == {}
    ds = ds.assign_coords(depth=("x", [5, 5, 9], {"units": "m", "bounds": "depth_bnds"}))
    assert ds.tas.einfold.fold(xf.mean(), over="x", by="depth").depth.attrs == {"units": "m"}


def test_no_dangling_bounds(ds):
    assert ds.einfold.fold(xf.max_by("time", "tas"), over="time").attrs == {"standard_name": "time"}
    assert ds.einfold.fold(xf.max_by("time.month", "tas"), over="time").attrs == {}
    assert "bounds" not in ds.einfold.fold({"most": xf.max("tas")}, over="x").time.attrs
    assert ds.einfold.fold(xf.max(), over="x").time.attrs["bounds"] == ds.time.attrs["bounds"] == "time_bnds"


def test_keep_attrs_is_obeyed(ds):
    before = ds.copy(deep=True)
    with xr.set_options(keep_attrs=False):
        assert ds.tas.einfold.smooth(NEAR).attrs == {}
        results = [ds.einfold.smooth(NEAR), ds.einfold.fold({"most": xf.max("tas")}, over="time")]
    for result in results:
        assert not any(held.attrs for held in (result, *result.data_vars.values()))
        assert result.x.attrs == ds.x.attrs
    xr.testing.assert_identical(ds, before)
