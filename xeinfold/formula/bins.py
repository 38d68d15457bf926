"""`xf.bins`: a key for `by` that sorts the values of an operand into intervals."""

from __future__ import annotations

import numbers
import reprlib
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..arrays import Array
from .nodes import Node
from .operands import OperandLike, as_operand, flag, is_name, node_of, refuse_quantity


@dataclass(frozen=True, eq=False, repr=False)
class Bins(Node):
    """What `xf.bins` gives. It is no operand: only `by` takes it."""

    body: Node
    edges: Array  # numbers, times, or objects that stand for times
    dim: Hashable | None
    right: bool

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.body,)

    def __repr__(self) -> str:
        edges = self.edges.astype(str) if self.edges.dtype.kind in "mM" else self.edges
        options = [f"name={self.dim!r}"] * (self.dim is not None) + ["right=False"] * (not self.right)
        return f"bins({', '.join([repr(self.body), reprlib.repr(edges.tolist()), *options])})"


def check_order(keys: Array, edges: Array) -> None:
    """`keys` sort as the `edges` do."""
    if len(falls := np.flatnonzero(keys[1:] <= keys[:-1])):
        at = falls[0]
        raise ValueError(f"the edges of xf.bins must increase; found {edges[at]} and then {edges[at + 1]}")


def _as_edges(given: object) -> Array:
    refuse_quantity(given, "the edges of xf.bins")
    if isinstance(given, pd.IntervalIndex):
        raise TypeError("xf.bins takes edges, not intervals; give [*intervals.left, intervals.right[-1]]")
    edges = np.array(given)
    if edges.ndim != 1:
        found = f"{edges.ndim} dimensions" if edges.ndim else repr(given)
        raise ValueError(f"the edges of xf.bins must be a 1-D sequence, such as np.linspace(0, 1, 11); found {found}")
    if len(edges) < 2:
        raise ValueError(f"xf.bins needs at least two edges; found {len(edges)}")
    if len(gaps := np.flatnonzero(pd.isna(edges) | np.ma.getmaskarray(np.ma.asanyarray(given)))):
        raise ValueError(f"the edges of xf.bins cannot be NaN or missing, as edge {gaps[0]} is")
    if edges.dtype == object and all(isinstance(edge, numbers.Real) for edge in edges):
        edges = np.array([edge if isinstance(edge, int) and abs(edge) < 2**63 else float(edge) for edge in edges])
    if edges.dtype.kind not in "iufmMOU":
        raise TypeError(f"the edges of xf.bins must be numbers, dates or durations; found {edges.dtype}")
    if edges.dtype.kind in "iufmM":
        edges = edges.astype(np.float64 if edges.dtype.kind == "f" else edges.dtype.newbyteorder("="))
        check_order(edges, edges)
    return edges


def bins(x: OperandLike, edges: object, *, name: Hashable | None = None, right: bool = True) -> Bins:
    """A key for `by`: the interval between `edges` that `x` lies in. Edges are numbers, dates or durations.

    Intervals are closed on the right, as in `pandas.cut`, or else on the left. What lies outside, or is NaN, is in no
    bin. The new dimension is `name`, by default `"<variable>_bins"`. If `x` reads the target, the pairs are grouped.

    >>> x = xr.DataArray([0.5, 1.0, 1.5, 7.0], dims="t", name="x")
    >>> x.einfold.fold(xf.count(), over="t", by=xf.bins("x", [0, 1, 2, 3])).to_series().to_dict()
    {Interval(0, 1, closed='right'): 2, Interval(1, 2, closed='right'): 1, Interval(2, 3, closed='right'): 0}
    """
    if name is not None and not is_name(name):
        raise TypeError(f"the name of xf.bins must name a dimension; found {type(name).__name__}")
    return Bins(node_of(as_operand(x, "xf.bins")), _as_edges(edges), name, flag(right, "right"))
