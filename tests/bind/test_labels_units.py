"""Labels are read by their CF attributes, and quantities never lose their units silently."""

import dask.array as da
import numpy as np
import pint
import pytest
import xarray as xr
from support import S, T, assert_same_bits, series

import xeinfold as xf

pytestmark = pytest.mark.usefixtures("reference_engine")

NEARBY = xf.window(xf.great_circle(), 200)
ROTATED = {"standard_name": "grid_latitude", "units": "degrees"}, {"standard_name": "grid_longitude"}
TRUE = {"units": "degrees_north"}, {"units": "degrees_east"}
RADIANS = {"units": "radian"}, {"units": "radian"}


def cells(lat, attrs=({}, {}), names=("lat", "lon")):
    coords = {names[0]: ("cell", lat, attrs[0]), names[1]: ("cell", np.zeros(len(lat)), attrs[1])}
    return xr.DataArray(10.0 * np.arange(len(lat)), dims="cell", coords=coords)


def line(labels, **attrs):
    return series(10.0 * np.arange(len(labels)), t=("t", labels, attrs))


@pytest.mark.parametrize("names", [("lat", "lon"), ("clat", "clon"), ("latCell", "lonCell")])
@pytest.mark.parametrize("unit", ["radian", "radians", "rad", "Radians "])
def test_radians(names, unit):
    x = cells(np.radians([0, 30, 60]), [{"units": unit}] * 2, names)
    assert x.einfold.smooth(NEARBY).values.tolist() == [0, 10, 20]


@pytest.mark.parametrize(
    "unit",
    [
        "degrees",
        "degree_N",
        "degreesN",
        "deg",
        "Degrees North",
        "°N",
        "",
        "unknown",
        b"degrees_north",
        np.array([b"deg"]),
        "degrees latitude",
        "degrees_north (WGS84)",
    ],
)
def test_degrees(unit):
    assert cells([0, 1, 60], ({"units": unit}, {})).einfold.smooth(NEARBY).values.tolist() == [5, 5, 20]


def test_each_side_has_its_own_unit_of_angle():
    mesh, places = cells(np.radians([0, 30, 90]).astype("float32"), RADIANS), cells([90, 30.5, 0], TRUE)
    assert mesh.einfold.smooth(NEARBY, onto=places).values.tolist() == [20, 10, 0]
    assert places.einfold.smooth(NEARBY, onto=mesh).values.tolist() == [20, 10, 0]


@pytest.mark.parametrize("names", [("latVertex", "lonVertex"), ("latEdge", "lonEdge"), ("vlat", "vlon")])
def test_every_part_of_a_mesh_needs_units(names):
    for kernel in NEARBY, xf.window(xf.great_circle(*names), 200):
        with pytest.raises(ValueError, match="degrees or in radians"):
            cells([0, 1, -999], names=names).einfold.smooth(kernel)
        assert cells([0, 1], RADIANS, names).einfold.smooth(kernel).values.tolist() == [0, 10]
        assert cells([0, 1, 60], names=names).einfold.smooth(kernel).values.tolist() == [5, 5, 20]


@pytest.mark.parametrize("attrs", [TRUE, ({}, {})])
def test_degrees_south_and_west(attrs):
    south = {"lat": ("cell", [30, -30], {"units": "degrees_south"}), "lon": ("cell", [70, -70], {"units": "degreesW"})}
    place = xr.Dataset(coords={"lat": ("place", [-30], attrs[0]), "lon": ("place", [290], attrs[1])})
    assert xr.DataArray([1, 2], south, "cell").einfold.smooth(NEARBY, onto=place).item() == 1


def test_an_icon_grid_file():
    attrs = [{"standard_name": f"grid_{name}", "units": "radian"} for name in ("latitude", "longitude")]
    mesh = cells(np.radians([0, 30]), attrs, ("clat", "clon"))
    assert mesh.einfold.smooth(NEARBY, onto=cells([30], TRUE)).values.tolist() == [10]


def test_the_positions_that_the_data_has_are_chosen():
    ds = cells([0, 1, 60], TRUE).to_dataset(name="x")
    ds = ds.assign_coords(vlat=("vertex", [5.0], TRUE[0]), vlon=("vertex", [5.0], TRUE[1]))
    assert ds.einfold.smooth(NEARBY).x.values.tolist() == [5, 5, 20]


@pytest.mark.parametrize(
    ("x", "kernel", "message"),
    [
        (cells([0, 1], [{"units": "km"}] * 2), NEARBY, "degrees or radians, but 'lat' .* is in 'km'"),
        (cells([0, 30], RADIANS), NEARBY, "beyond ±π/2 .*'radian'"),
        (cells([0, 1], names=("latCell", "lonCell")), NEARBY, "'latCell' .* no units"),
        (cells([0, 1], TRUE), xf.window(xf.great_circle("lon", "lat"), 1), "latitude first"),
        (cells([0, 1], (TRUE[0], ROTATED[1])), NEARBY, "geographic .* rotated"),
        (cells([0, 1], RADIANS), xf.window(xf.offset("lon", period=360), 1), "period in degrees"),
        (cells([0, 1], ({"units": "km"}, {"units": "m"})), xf.window(xf.distance("lat", "lon"), 1), "'km'.*'m'"),
        (line([0.0, 1], scale_factor=0.1), xf.window("t", 1), "may be unpacked already"),
    ],
)
def test_labels_that_cannot_mean_what_is_asked(x, kernel, message):
    with pytest.raises(ValueError, match=message):
        x.einfold.smooth(kernel)


@pytest.mark.parametrize("kernel", [NEARBY, xf.window("lat", 1)])
def test_a_rotated_grid_meets_only_its_own_frame(kernel):
    def rotated(pole):
        mapping = {"grid_mapping_name": "rotated_latitude_longitude", "grid_north_pole_latitude": pole}
        return cells([0, 30], ROTATED).assign_coords(pole=((), 0, mapping))

    assert rotated(39.1).einfold.smooth(kernel, onto=rotated(np.float32(39.1))).values.tolist() == [0, 10]
    with pytest.raises(ValueError, match=r"grid_latitude.*degrees_north"):
        rotated(39.1).einfold.smooth(kernel, onto=cells([0], TRUE))
    with pytest.raises(ValueError, match=r"grid_north_pole_latitude is 39\.1.* is 50"):
        rotated(39.1).einfold.smooth(kernel, onto=rotated(50))


@pytest.mark.parametrize("mask", [xf.window("t", 1), xf.causal("t"), S("t") <= T("t"), T("t") - S("t") < 1])
@pytest.mark.parametrize(
    ("key", "own", "other"),
    [
        ("units", "days since 1850-01-01", "days since 2000-01-01"),
        ("units", "days since 2000-01-01", "hours since 2000-01-01"),
        ("units", "days since 2000-01-01", "days since 2000-01-01 12:00"),
        ("units", "weeks since 1850-01-01", "weeks since 2000-01-01"),
        ("units", "days since 2000", "days since 2001"),
        ("units", "days since 2000", "hours since 2000"),
        ("units", "pentads since 20000101", "pentads since 20000106"),
        ("units", "hours since launch", "days since launch"),
        ("units", "degF", "degC"),
        ("units", "degrees Fahrenheit", "K"),
        ("units", "knots", "m s-1"),
        ("units", "hPa", "Pa"),
        ("units", "degrees_east", "degrees_west"),
        ("calendar", "noleap", "360_day"),
        ("positive", "up", "down"),
    ],
)
def test_sides_that_differ_are_both_named(mask, key, own, other):
    with pytest.raises(ValueError, match=f"{own}.*{other}|{other}.*{own}"):
        line([0, 1], **{key: own}).einfold.fold(xf.sum(), over="t", where=mask, onto=line([1], **{key: other}))


@pytest.mark.parametrize(
    ("own", "other"),
    [
        ("m", "Metres"),
        ("hPa", "millibars"),
        ("days since 2000-1-1", "day since 2000-01-01T00:00:00Z"),
        ("days since 2000", "days since 20000101"),
        ("degC", b"degrees_Celsius"),
        ("m/s", "m s-1"),
        ("km", ""),
    ],
)
def test_spellings_of_one_unit_agree(own, other):
    assert line([0, 1], units=own).einfold.smooth(xf.window("t", 0), onto=line([1], units=other)).item() == 10


def test_undecoded_labels_are_decoded():
    stored = {"x": ("t", np.array([0, 10, -99, -99, 30], "int16"), {"scale_factor": 0.1, "_FillValue": -99})}
    x = series([1.0, 3, 5, 7, 9], **stored)
    np.testing.assert_array_equal(x.einfold.smooth(xf.window("x", 1.5)), [2, 2, np.nan, np.nan, 9])
    packed = cells(np.array([0, 100, 6000], "int16"), ({"scale_factor": 0.01}, {}))
    assert packed.einfold.smooth(NEARBY).values.tolist() == [5, 5, 20]


@pytest.mark.parametrize("key", ["_FillValue", "missing_value"])
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_undecoded_fill_values_are_missing(key, dtype):
    x = series(np.array([1, -999, 3, 8], dtype)).assign_attrs({key: -999})
    assert [x.einfold.fold(kind(), over="t").item() for kind in (xf.sum, xf.count, xf.mean)] == [12, 3, 4]
    with xf.set_options(engine="tiled"):
        smooth = x.einfold.smooth(xf.window("t", 1))
        assert_same_bits(x.chunk(1).einfold.smooth(xf.window("t", 1)).compute(), smooth)
    np.testing.assert_array_equal(smooth, [1, np.nan, 5.5, 5.5])


@pytest.mark.parametrize("key", ["_FillValue", "missing_value", "scale_factor", "add_offset"])
@pytest.mark.parametrize("nothing", [None, "none"])
def test_an_attribute_that_holds_no_number(key, nothing):
    x = line([0.0, 1], **{key: nothing}).assign_attrs({key: nothing})
    assert x.einfold.smooth(xf.window("t", 1)).values.tolist() == [5, 5]
    packed = line([0, 10], **{"scale_factor": 0.1, "add_offset": 1, key: nothing})
    assert packed.einfold.smooth(xf.window("t", 10)).values.tolist() == [5, 5]


@pytest.mark.parametrize(("stored", "true", "unsigned"), [("int8", "uint8", "true"), ("uint8", "int8", "false")])
def test_integers_stored_with_the_other_sign(stored, true, unsigned):
    numbers = np.array([100, 127, 128, 200, 255]).astype(true).astype(stored)
    attrs = {"_Unsigned": unsigned, "_FillValue": numbers[-1]}
    raw = xr.Dataset({"x": ("t", numbers, attrs)}, {"at": ("t", numbers, attrs)})
    decoded = xr.decode_cf(raw)
    for ds in raw, raw.chunk(2):
        for name in "sum", "mean", "count":
            assert ds.x.einfold.fold(getattr(xf, name)(), over="t") == getattr(decoded.x, name)()
        least = ds.einfold.fold(xf.min(), over="t")
        assert xr.decode_cf(least).x == decoded.x.min()
        assert least.x.attrs == {"_FillValue": numbers.astype(true)[-1]}
        np.testing.assert_array_equal(
            *(each.x.einfold.smooth(xf.window("at", 30)) for each in (ds, decoded.astype(float)))
        )


UNITS = pint.UnitRegistry()
METRE = UNITS.m
X = line([0.0, 1])
IN_MEMORY, LAZY = (xr.DataArray(UNITS.Quantity(ones(2), "m"), dims="t", name="q") for ones in (np.ones, da.ones))


@pytest.mark.parametrize("q", [IN_MEMORY, LAZY])
@pytest.mark.parametrize(
    "call",
    [
        lambda q: q.einfold.fold(xf.sum(), over="t"),
        lambda q: q.to_dataset().einfold.fold(xf.sum(), over="t"),
        lambda q: X.einfold.fold(xf.sum(), over="t", by=q),
        lambda q: X.einfold.smooth(xf.window("t", 1), weights=q),
        lambda q: X.einfold.smooth(xf.gaussian("t", q)),
        lambda q: X.assign_coords(q=q).einfold.smooth(xf.window("q", 1)),
        lambda q: X.einfold.smooth(xf.window("t", 1), onto={"t": q.data}),
        lambda q: X.einfold.smooth(xf.window("t", 500 * METRE)),
        lambda q: X.einfold.smooth(xf.window("t", q[0])),
        lambda q: X.einfold.smooth(xf.window(xf.offset("t", period=5 * METRE), 1)),
    ],
)
def test_quantities_are_refused(call, q):
    with pytest.raises(TypeError, match="dequantify"):
        call(q)


@pytest.mark.parametrize(("unit", "size"), [("degrees", 1), ("degrees latitude", 1), ("radians", np.pi / 180)])
def test_a_plural_is_not_south(unit, size):
    cells = {"lat": ("cell", [30 * size, -30 * size], {"units": unit}), "lon": ("cell", [70 * size] * 2)}
    place = xr.Dataset(coords={"lat": ("place", [30], {"units": "degrees_north"}), "lon": ("place", [70])})
    assert xr.DataArray([1, 2], cells, "cell").einfold.smooth(NEARBY, onto=place).item() == 1
