"""The pair helpers, which relate a target to a source, and the tapers ("kernels" to users) that weigh them."""

from __future__ import annotations

import math
import numbers
import reprlib
from collections.abc import Hashable

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ..catalog import tapers
from .nodes import (
    CausalNode,
    DistanceNode,
    GreatCircleNode,
    LiteralNode,
    Node,
    OffsetNode,
    OverlapNode,
    PairwiseNode,
    StepsNode,
    TaperNode,
    TapsNode,
    WindowNode,
)
from .operands import Dims, Operand, as_literal, dim_names, flag, is_name, node_of, target, variable_name


def _positive(value: object, argument: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{argument} must be a positive number; found {value!r}")
    if not float(value) > 0:
        raise ValueError(f"{argument} must be positive; found {value!r}")
    return float(value)


def _separation(d: Operand | Hashable) -> Node:
    if isinstance(d, list):
        raise TypeError(
            f"a window or a kernel takes one name, offset or distance; found {reprlib.repr(d)}. For several names, "
            "write xf.distance('y', 'x') or xf.great_circle(), or multiply a kernel for each."
        )
    return node_of(d if isinstance(d, Operand) else offset(d))


def _width(width: object, argument: str) -> Node:
    """A DataArray of widths has one for each target."""
    return node_of(target(width) if isinstance(width, xr.DataArray) else as_literal(width, argument))


def _taper(name: str, d: Operand | Hashable, width: object, truncate: float | None = None) -> Operand:
    taper = tapers.named(name)
    if truncate is not None and (truncate := _positive(truncate, "truncate")) == math.inf:
        truncate = None
    return Operand(TaperNode(taper, _separation(d), _width(width, taper.width_name), truncate))


def offset(name: Hashable, period: object = None) -> Operand:
    """target − source, wrapped into [−period/2, period/2).

    For `….dayofyear`, `….month` and `….hour` the period is implied; `period=False` turns that off.

    >>> xf.offset("lon", period=360)
    offset('lon', period=360)
    """
    if period is True:
        raise TypeError("period must be a number, a duration, None or False; found True")
    return Operand(OffsetNode(variable_name(name, "offset"), period))


def steps(dim: Hashable, periodic: bool = False) -> Operand:
    """target − source, in positions along `dim`.

    >>> xf.window(xf.steps("time"), 15)
    window(steps('time'), 15)
    """
    if not is_name(dim):
        raise TypeError(f"xf.steps takes a dimension's name; found {type(dim).__name__}")
    return Operand(StepsNode(dim, flag(periodic, "periodic")))


def distance(*names: Hashable, features: Dims | None = None) -> Operand:
    """The Euclidean distance between target and source, in the named coordinates.

    The squares are also summed over the dimensions `features`. The distance is NaN if any of them is.

    >>> xf.distance("x", "y")
    distance(offset('x'), offset('y'))
    >>> xf.distance("position", features="d")
    distance(offset('position'), features=['d'])
    """
    if not names:
        raise TypeError("xf.distance needs the name of at least one coordinate")
    offsets = tuple(OffsetNode(variable_name(name, "distance"), period=False) for name in names)
    return Operand(DistanceNode(offsets, () if features is None else dim_names(features, "features")))


def great_circle(lat: Hashable | None = None, lon: Hashable | None = None, radius: float = 6371.0088) -> Operand:
    """The distance along the sphere, in the units of `radius` (kilometres).

    Angles are degrees or radians, as their `units` say, and longitudes may have any range.
    Names left out are found on each side by CF attributes, or else by the usual spellings.

    >>> xf.great_circle()
    great_circle(radius=6371.0088)
    """
    lat_name, lon_name = (None if name is None else variable_name(name, "great_circle") for name in (lat, lon))
    return Operand(GreatCircleNode(lat_name, lon_name, _positive(radius, "radius")))


def pairwise(x: Hashable | xr.DataArray, /, **twins: Hashable) -> Operand:
    """A stored array with both sides. Each keyword is a folded dimension, and names its target twin in `x`.

    >>> xf.pairwise("mask", t="tq")
    pairwise('mask', t='tq')
    """
    if not twins:
        raise TypeError("xf.pairwise needs the target twin of a folded dimension, as in xf.pairwise(mask, t='tq')")
    for dim, twin in twins.items():
        if twin is None or not is_name(twin):
            raise TypeError(f"xf.pairwise takes a dimension's name for {dim}; found {type(twin).__name__}")
    if len(set(twins.values())) < len(twins):
        raise ValueError(f"xf.pairwise needs another twin for each dimension; found {twins}")
    return Operand(PairwiseNode(variable_name(x, "pairwise"), tuple(twins.items())))


def causal(name: Hashable, strict: bool = False) -> Operand:
    """The mask target ≥ source, or target > source if `strict`.

    >>> xr.DataArray([1, 2, 3], dims="t").einfold.fold(xf.sum(), over="t", where=xf.causal("t")).values
    array([1, 3, 6])
    """
    return Operand(CausalNode(variable_name(name, "causal"), flag(strict, "strict")))


def window(d: Operand | Hashable, radius: object = None, *, before: object = None, after: object = None) -> Operand:
    """The mask target − before ≤ source ≤ target + after. `radius` sets both, and a side left out is 0.

    `d` is an offset or a distance, or a name, meaning `offset(name)`. The rounding of float labels is forgiven.

    >>> xr.DataArray([1, 2, 3], dims="t").einfold.fold(xf.sum(), over="t", where=xf.window("t", before=1)).values
    array([1, 3, 5])
    """
    if (radius is None) == (before is None and after is None):
        raise TypeError("xf.window takes either a radius, or one or both of before and after")
    if radius is not None:
        width = _width(radius, "radius")
        return Operand(WindowNode(_separation(d), width, width))
    separation = _separation(d)
    earlier, later = (LiteralNode(None) if side is None else _width(side, "window") for side in (before, after))
    return Operand(WindowNode(separation, earlier, later))


def gaussian(d: Operand | Hashable, sigma: object, truncate: float | None = 4.0) -> Operand:
    """The weight exp(−d²/2σ²), out to truncate·σ (None: no cut).

    >>> xr.DataArray([0.0, 10.0], dims="t").einfold.smooth(xf.gaussian("t", 1)).values.round(6)
    array([3.775407, 6.224593])
    """
    return _taper("gaussian", d, sigma, truncate)


def exponential(d: Operand | Hashable, scale: object, truncate: float | None = 40.0) -> Operand:
    """The weight exp(−|d|/scale), out to truncate·scale (None: no cut).

    >>> xf.exponential("time", "10D")
    exponential(offset('time'), '10D', truncate=40.0)
    """
    return _taper("exponential", d, scale, truncate)


def epanechnikov(d: Operand | Hashable, radius: object) -> Operand:
    """The weight 1 − (d/radius)², out to `radius`.

    >>> xf.epanechnikov("x", 3)
    epanechnikov(offset('x'), 3)
    """
    return _taper("epanechnikov", d, radius)


def tricube(d: Operand | Hashable, radius: object) -> Operand:
    """The weight (1 − |d/radius|³)³, out to `radius`.

    >>> xf.tricube("x", 3)
    tricube(offset('x'), 3)
    """
    return _taper("tricube", d, radius)


def cressman(d: Operand | Hashable, radius: object) -> Operand:
    """The weight (R² − d²)/(R² + d²), out to R = `radius`.

    >>> xf.cressman(xf.great_circle(), 300)
    cressman(great_circle(radius=6371.0088), 300)
    """
    return _taper("cressman", d, radius)


def gaspari_cohn(d: Operand | Hashable, c: object) -> Operand:
    """Gaspari and Cohn's fifth-order taper, out to 2c.

    >>> xf.gaspari_cohn("x", 2)
    gaspari_cohn(offset('x'), 2)
    """
    return _taper("gaspari_cohn", d, c)


def taps(dim: Hashable, weights: ArrayLike, periodic: bool = False) -> Operand:
    """An odd number of `weights`, centred on the target, for positions along `dim`. The first is the earliest source's.

    >>> xr.DataArray([0.0, 4.0, 0.0, 0.0], dims="t").einfold.smooth(xf.taps("t", [1, 2, 1], periodic=True)).values
    array([1., 2., 1., 0.])
    """
    if not is_name(dim):
        raise TypeError(f"xf.taps takes a dimension's name; found {type(dim).__name__}")
    given = np.asarray(weights)
    if given.dtype.kind not in "biuf":
        raise TypeError(f"xf.taps takes real numbers as weights; found {reprlib.repr(weights)}")
    if given.ndim != 1:
        raise ValueError(f"xf.taps takes weights with one dimension; found the shape {given.shape}")
    if given.size % 2 == 0:
        raise ValueError(
            f"xf.taps needs an odd number of weights, so that one is at the centre; found an even number, "
            f"{given.size}. Add a 0 at one end."
        )
    table = np.where(np.ma.getmask(weights), np.nan, given.astype(np.float64))  # It is a copy.
    if not np.isfinite(table).all():
        raise ValueError(f"xf.taps takes finite weights; found {table[~np.isfinite(table)][0]}")
    origin = weights if isinstance(weights, xr.DataArray) else None
    return Operand(TapsNode(StepsNode(dim, flag(periodic, "periodic")), table, origin))


def overlap(name: Hashable) -> Operand:
    """The length that the target's and the source's cells share. Cells come from CF bounds, or else from midpoints.

    A latitude is measured by its sine, a longitude wraps around, and times are measured in seconds.

    >>> x = xr.DataArray([1.0, 3.0, 5.0, 9.0], coords={"z": [0.5, 1.5, 2.5, 3.5]})
    >>> x.einfold.smooth(xf.overlap("z"), onto={"z": [1, 3]}).values
    array([2., 7.])
    """
    return Operand(OverlapNode(variable_name(name, "overlap")))
