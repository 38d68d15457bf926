"""The pair helpers, which relate a target to a source, and the kernels that weigh such a relation."""

from __future__ import annotations

import math
import numbers
from collections.abc import Hashable
from typing import Any

import xarray as xr

from .operands import Operand, as_literal, flag, is_name, target, variable_name

RELATIONS = ("offset", "steps", "distance", "great_circle", "causal")
KERNELS = ("gaussian", "exponential", "epanechnikov", "tricube", "cressman", "gaspari_cohn")


def _positive(value: Any, argument: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{argument} must be a positive number; found {value!r}")
    if not float(value) > 0:
        raise ValueError(f"{argument} must be positive; found {value!r}")
    return float(value)


def _separation(d: Any) -> Operand:
    return d if isinstance(d, Operand) else offset(d)


def _width(width: Any, argument: str) -> Operand:
    """A DataArray of widths has one for each target."""
    return target(width) if isinstance(width, xr.DataArray) else as_literal(width, argument)


def _kernel(kind: str, d: Any, argument: str, width: Any, truncate: float | None = None) -> Operand:
    if truncate is not None and (truncate := _positive(truncate, "truncate")) == math.inf:
        truncate = None
    return Operand(kind, _separation(d), _width(width, argument), truncate=truncate)


def offset(name: Hashable, period: Any = None) -> Operand:
    """target − source, wrapped into [−period/2, period/2).

    For `….dayofyear`, `….month` and `….hour` the period is implied; `period=False` turns that off.

    >>> xf.offset("lon", period=360)
    offset('lon', period=360)
    """
    if period is True:
        raise TypeError("period must be a number, a duration, None or False; found True")
    return Operand("offset", name=variable_name(name, "offset"), period=period)


def steps(dim: Hashable, periodic: bool = False) -> Operand:
    """target − source, in positions along `dim`.

    >>> xf.window(xf.steps("time"), 15)
    window(steps('time'), 15)
    """
    if not is_name(dim):
        raise TypeError(f"xf.steps takes a dimension's name; found {type(dim).__name__}")
    return Operand("steps", name=dim, periodic=flag(periodic, "periodic"))


def distance(*names: Hashable) -> Operand:
    """The Euclidean distance between target and source, in the named coordinates.

    >>> xf.distance("x", "y")
    distance(offset('x'), offset('y'))
    """
    if not names:
        raise TypeError("xf.distance needs the name of at least one coordinate")
    return Operand("distance", *(offset(variable_name(name, "distance"), period=False) for name in names))


def great_circle(lat: Hashable | None = None, lon: Hashable | None = None, radius: float = 6371.0088) -> Operand:
    """The distance along the sphere, in the units of `radius` (kilometres), from degrees in any range.

    Names left out are found on each side by CF attributes, or else by the usual spellings.

    >>> xf.great_circle()
    great_circle(radius=6371.0088)
    """
    lat, lon = (None if name is None else variable_name(name, "great_circle") for name in (lat, lon))
    return Operand("great_circle", lat=lat, lon=lon, radius=_positive(radius, "radius"))


def causal(name: Hashable, strict: bool = False) -> Operand:
    """The mask target ≥ source, or target > source if `strict`.

    >>> xr.DataArray([1, 2, 3], dims="t").einfold.fold(xf.sum(), over="t", where=xf.causal("t")).values
    array([1, 3, 6])
    """
    return Operand("causal", name=variable_name(name, "causal"), strict=flag(strict, "strict"))


def window(d: Operand | Hashable, radius: Any = None, *, before: Any = None, after: Any = None) -> Operand:
    """The mask target − before ≤ source ≤ target + after. `radius` sets both, and a side left out is 0.

    `d` is an offset or a distance, or a name, meaning `offset(name)`. The rounding of float labels is forgiven.

    >>> xr.DataArray([1, 2, 3], dims="t").einfold.fold(xf.sum(), over="t", where=xf.window("t", before=1)).values
    array([1, 3, 5])
    """
    if (radius is None) == (before is None and after is None):
        raise TypeError("xf.window takes either a radius, or one or both of before and after")
    if radius is not None:
        before = after = _width(radius, "radius")
    sides = (Operand("literal", value=None) if side is None else _width(side, "window") for side in (before, after))
    return Operand("window", _separation(d), *sides)


def gaussian(d: Operand | Hashable, sigma: Any, truncate: float | None = 4.0) -> Operand:
    """The weight exp(−d²/2σ²), out to truncate·σ (None: no cut).

    >>> xr.DataArray([0.0, 10.0], dims="t").einfold.smooth(xf.gaussian("t", 1)).values.round(6)
    array([3.775407, 6.224593])
    """
    return _kernel("gaussian", d, "sigma", sigma, truncate)


def exponential(d: Operand | Hashable, scale: Any, truncate: float | None = 40.0) -> Operand:
    """The weight exp(−|d|/scale), out to truncate·scale (None: no cut).

    >>> xf.exponential("time", "10D")
    exponential(offset('time'), '10D', truncate=40.0)
    """
    return _kernel("exponential", d, "scale", scale, truncate)


def epanechnikov(d: Operand | Hashable, radius: Any) -> Operand:
    """The weight 1 − (d/radius)², out to `radius`.

    >>> xf.epanechnikov("x", 3)
    epanechnikov(offset('x'), 3)
    """
    return _kernel("epanechnikov", d, "radius", radius)


def tricube(d: Operand | Hashable, radius: Any) -> Operand:
    """The weight (1 − |d/radius|³)³, out to `radius`.

    >>> xf.tricube("x", 3)
    tricube(offset('x'), 3)
    """
    return _kernel("tricube", d, "radius", radius)


def cressman(d: Operand | Hashable, radius: Any) -> Operand:
    """The weight (R² − d²)/(R² + d²), out to R = `radius`.

    >>> xf.cressman(xf.great_circle(), 300)
    cressman(great_circle(radius=6371.0088), 300)
    """
    return _kernel("cressman", d, "radius", radius)


def gaspari_cohn(d: Operand | Hashable, c: Any) -> Operand:
    """Gaspari and Cohn's fifth-order taper, out to 2c.

    >>> xf.gaspari_cohn("x", 2)
    gaspari_cohn(offset('x'), 2)
    """
    return _kernel("gaspari_cohn", d, "c", c)
