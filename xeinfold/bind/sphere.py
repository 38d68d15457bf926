"""Finding latitudes and longitudes, and turning them into vectors."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable

import numpy as np
import xarray as xr

from ..arrays import Array
from ..formula.nodes import GreatCircleNode
from ..ir import F64, Constant, Expr, Variable, call, cast
from . import comparable, units
from .scope import Labelled, Read, Scope, variables_of

FILL = 9e19  # CF files mark missing labels with 1e20 and up
_CLUES = {
    "lat": ("latitude", r"degrees?_?(north|n)", r"(nav_|x|t|g)?lat(itude)?s?(_rho)?"),
    "lon": ("longitude", r"degrees?_?(east|e)", r"(nav_|x|t|g)?lon(g|gitude)?s?(_rho)?"),
}
# The cell centres of ICON and MPAS, then their vertices and edges. Both write radians, and often do not say so.
_MESH_NAMES = {
    "lat": ("clat|lat_?cell(_centre)?", "[ve]lat|lat_?(vertex|edge)(_centre)?"),
    "lon": ("clon|lon_?cell(_centre)?", "[ve]lon|lon_?(vertex|edge)(_centre)?"),
}


def bounds_names(obj: Labelled) -> set[Hashable]:
    found = variables_of(obj)
    settings = [held for variable in found.values() for held in (variable.attrs, variable.encoding)]
    return {held[key] for held in settings for key in ("bounds", "climatology") if isinstance(held.get(key), str)}


def _is_spelled(text: object, spellings: str) -> bool:
    return re.fullmatch(spellings, units.text_of(text), re.IGNORECASE) is not None


def find(obj: Labelled, argument: str, title: str) -> Hashable:
    """The one variable that is `argument` ("lat" or "lon"), by CF attributes or else by its name."""
    standard_name, own_units, spellings = _CLUES[argument]
    found = variables_of(obj)
    bounds = bounds_names(obj)
    attrs = {name: variable.attrs for name, variable in found.items() if name not in bounds}
    by_attributes = [
        name
        for name, held in attrs.items()
        if units.text_of(held.get("standard_name")) == standard_name or _is_spelled(held.get("units"), own_units)
    ]
    by_names = ([name for name in attrs if _is_spelled(name, usual)] for usual in (spellings, *_MESH_NAMES[argument]))
    candidates = by_attributes or next(filter(None, by_names), [])
    candidates = [name for name in candidates if name in obj.coords] or candidates
    if len(candidates) > 1 and isinstance(obj, xr.Dataset):  # A mesh also has edges and vertices.
        in_use = {dim for name, variable in obj.data_vars.items() if name not in bounds for dim in variable.dims}
        candidates = [name for name in candidates if in_use.issuperset(found[name].dims)] or candidates
    if len(candidates) != 1:
        problem = f"found several: {candidates}" if candidates else f"found none among {list(attrs)}"
        raise ValueError(
            f"xf.great_circle needs one {standard_name} in {title}, and {problem}. "
            "Name them, as in xf.great_circle(lat='y', lon='x'). "
            "A DataArray has only its coordinates: call set_coords on the Dataset first."
        )
    return candidates[0]


def angle_kind(array: xr.DataArray) -> str | None:
    """Whether `array` is a "lat", a "lon" or neither, by CF attributes or else by its name. The pole may be rotated."""
    unit = units.of(array)
    if array.dtype.kind not in "iuf" or (unit is not None and unit.quantity != "angle"):
        return None
    stated = units.text_of(array.attrs.get("standard_name")).removeprefix("grid_")
    for kind, points in ("lat", ("n", "s")), ("lon", ("e", "w")):
        if stated == _CLUES[kind][0] or units.direction(array) in points:
            return kind
    return next((kind for kind, clues in _CLUES.items() if _is_spelled(array.name, clues[2])), None)


def positions(scope: Scope, node: GreatCircleNode, side: str) -> list[Read]:
    """The latitude and the longitude that a great circle reads on one side."""
    reads = []
    for argument, other in ("lat", "lon"), ("lon", "lat"):
        given = node.names[argument]
        read = scope.read(find(scope.home(side), argument, scope.home_title(side)) if given is None else given, side)
        if units.text_of(read.array.attrs.get("standard_name")) == _CLUES[other][0]:
            raise ValueError(f"xf.great_circle takes {read.title} for {argument}, but it is a {_CLUES[other][0]}")
        reads.append(read)
    if units.direction(reads[0].array) in ("e", "w") and units.direction(reads[1].array) in ("n", "s"):
        raise ValueError(f"xf.great_circle takes the latitude first, but {reads[0].title} is a longitude")
    comparable.check_rotation(*reads)
    return reads


def degrees_per_unit(reads: list[Read], lat: Variable) -> list[float]:
    """Degrees north and east, for a latitude and a longitude.

    One that states no units has the other's, and by default they are degrees.
    """
    sizes = {}
    for read in reads:
        if (text := units.stated(read.array)) is not None:
            if (unit := units.of(read.array)) is None or unit.quantity != "angle":
                raise ValueError(
                    f"xf.great_circle takes degrees or radians, but {read.title} is in {text!r}. "
                    "For projected coordinates, use xf.distance."
                )
            sizes[read] = unit.size
    is_of_a_mesh = any(_is_spelled(reads[0].array.name, usual) for usual in _MESH_NAMES["lat"])
    # Beyond 90 a latitude is a fill value, which says nothing of the units.
    if not sizes and is_of_a_mesh and not np.any((np.abs(lat.values) > 1.571) & (np.abs(lat.values) <= 90)):
        raise ValueError(
            f"{reads[0].title} has no units, and may be in degrees or in radians. Set its attribute 'units'."
        )
    signs = [-1 if units.direction(read.array) == back else 1 for read, back in zip(reads, "sw", strict=True)]
    return [sign * sizes.get(read, next(iter(sizes.values()), 1)) for sign, read in zip(signs, reads, strict=True)]


def on_the_sphere(scope: Scope, lat: Variable, lon: Variable, read: Read, lat_unit: float) -> tuple[Variable, Variable]:
    """The labels, with NaN for those that are no place on the sphere.

    Such labels are often fill values on cells that are masked, so they are an error only on a cell that takes part.
    """

    def cleared(labels: Variable, bad: Array) -> Variable:
        data = np.where(bad, np.nan, labels.values) if bad.any() else labels.values
        return Variable(data, labels.dims, data.dtype, label=True) if bad.any() else labels

    lat_unit = abs(lat_unit)
    pole = "90" if lat_unit == 1 else f"π/2 (its units are {units.stated(read.array) or 'radians'!r})"
    beyond, nowhere = np.abs(lat.values) > 90 / lat_unit * (1 + 2.0**-22), np.abs(lon.values.astype(F64)) >= FILL
    problems = (
        (lat, beyond, f"{read.title} has a latitude beyond ±{pole}"),
        (lon, nowhere, "there is a fill value for a longitude"),
    )
    for labels, bad, problem in problems:
        if bad.any():
            message = f"{problem} on a cell that takes part: {labels.values[bad].flat[0]}"
            scope.hazards.append((read.side, Variable(np.asarray(bad), labels.dims, bad.dtype, label=True), message))
    return cleared(lat, beyond), cleared(lon, nowhere | beyond if lon.dims == lat.dims else nowhere)


def sine_and_cosine(degrees: Array) -> tuple[Array, Array]:
    """By series: NumPy's own sine has other bits on other CPUs."""
    with np.errstate(invalid="ignore"):
        degrees = np.fmod(degrees.astype(F64), 360)
    quadrant = np.rint(degrees / 90)
    x = (degrees - 90 * quadrant) * (math.pi / 180)
    square, sine, cosine = x * x, np.zeros_like(x), np.zeros_like(x)
    for n in range(8, -1, -1):
        sine = sine * square + (-1) ** n / math.factorial(2 * n + 1)
        cosine = cosine * square + (-1) ** n / math.factorial(2 * n)
    sine = sine * x
    quadrant -= 4 * np.floor(quadrant / 4)
    odd = (quadrant == 1) | (quadrant == 3)
    sine, cosine = np.where(odd, cosine, sine), np.where(odd, -sine, cosine)
    return np.where(quadrant >= 2, -sine, sine), np.where(quadrant >= 2, -cosine, cosine)


def half_unit_vector(lat: Expr, lon: Expr, lat_unit: float, lon_unit: float) -> list[Expr]:
    """Half the unit vector, so that the squared distance of two is the haversine of their angle."""
    assert isinstance(lat, Variable) and isinstance(lon, Variable)

    def table(values: Array, like: Variable) -> Variable:
        return Variable(np.asarray(values), like.dims, F64, label=True)

    sin_lat, cos_lat = sine_and_cosine(lat.values.astype(F64) * lat_unit)
    sin_lon, cos_lon = sine_and_cosine(lon.values.astype(F64) * lon_unit)
    z = table(sin_lat / 2, lat)
    if lat.dims == lon.dims:
        return [table(cos_lat / 2 * cos_lon, lat), table(cos_lat / 2 * sin_lon, lat), z]
    ring = table(cos_lat / 2, lat)
    return [call("multiply", ring, table(cos_lon, lon)), call("multiply", ring, table(sin_lon, lon)), z]


def half_unit_formula(lat: Expr, lon: Expr, lat_unit: float, lon_unit: float) -> list[Expr]:
    """The same as a formula of the labels, which has a derivative."""
    north, east = (
        call("multiply", cast(angle, F64), Constant(math.radians(unit), F64))
        for angle, unit in ((lat, lat_unit), (lon, lon_unit))
    )
    ring, z = (call("multiply", call(wave, north), Constant(0.5, F64)) for wave in ("cos", "sin"))
    return [call("multiply", ring, call("cos", east)), call("multiply", ring, call("sin", east)), z]
