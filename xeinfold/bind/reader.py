"""Reading variables as terms: what the binder and the pair helpers share."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from dask.base import is_dask_collection

from .. import ir
from ..arrays import empty_chunk
from ..formula.nodes import Node
from ..ramp import counting_ramp
from ..run.recent import Sealed
from . import packing, terms
from .scope import Read, Scope
from .terms import Term, UserValue


class Reader(abc.ABC):
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.skipna = True
        # What the widths of windows and tapers read. A dimension that only they have lists bandwidths, not targets.
        self.widths: set[Read] = set()
        # Tables that are made from labels, each with the formula that it stands for. Gradients follow the formula.
        self.definitions: dict[ir.Expr, ir.Expr] = {}
        self.is_planning = False
        self._all_labels = False
        self._terms: dict[tuple[Read, bool], Term] = {}
        self._formulas: dict[tuple[object, ...], Term] = {}
        self._decoded: dict[Read, Read] = {}

    @contextlib.contextmanager
    def planning(self, everything: bool = False) -> Iterator[None]:
        """Within this, coordinates (or all variables) are loaded, so that planning can read them."""
        before = self.is_planning, self._all_labels
        self.is_planning, self._all_labels = True, everything or self._all_labels
        yield
        self.is_planning, self._all_labels = before

    def labels(self, read: Read) -> Term:
        """A variable that a pair helper relates."""
        if read not in self._decoded:
            self._decoded[read] = packing.decoded_labels(read)
        return self.variable(self._decoded[read], relates=True)

    def value(self, read: Read) -> Term:
        """A variable in a formula. Dates picked from labels lose their zone, in xarray as in a fold, and are in UTC."""
        term, array = self.variable(read), read.array
        if term.clock is None or not term.clock.is_date:
            return term
        is_labels = array.ndim and array.name in array.coords and array.coords[array.name].dtype == array.dtype
        return term if is_labels else replace(term, clock=replace(term.clock, is_utc=term.clock.zone is None))

    def variable(self, read: Read, relates: bool = False) -> Term:
        """A variable as a term. If planning may need it, it is loaded and marked as a label.

        `relates` says that a pair helper reads it. Then it counts as a coordinate, if it has at most two dimensions.
        """
        array = read.array
        coordinate = read.is_coordinate or (relates and array.ndim <= 2)
        label = (
            self._all_labels or (self.is_planning and coordinate) or (read.is_coordinate and array.name in array.dims)
        )
        if (read, label) not in self._terms:
            self._terms[read, label] = self._as_other_side(read, label) or _as_term(read, label)
        term = self._terms[read, label]
        if read.wanted is None or not isinstance(term.expr, ir.Variable):
            return term
        return replace(term, expr=ir.Tracked(term.expr, read.wanted))

    def _as_other_side(self, read: Read, label: bool) -> Term | None:
        """Labels that both sides read are converted once. That also shows the optimizer that they are the same."""
        for (other, was_label), term in self._terms.items():
            if label and was_label and other.array is read.array and other.is_position == read.is_position:
                axes = dict(zip(other.axes, read.axes, strict=True))
                return replace(term, expr=ir.renamed(term.expr, axes), missing=ir.renamed(term.missing, axes))
        return None

    def settled(self, node: Node) -> Term:
        return terms.settle(self.item(node))

    def item(self, node: Node) -> Term | UserValue:
        """A node as a term. A user's value is left as it is, to take its type from what it meets.

        A node that is used twice keeps its first parameters, so that its uses are equal and can share a pass.
        """
        inner_folds = self.scope.inner_count
        bound = self.bound_anew(node)  # This also records what it reads.
        if isinstance(bound, UserValue) or self.scope.inner_count != inner_folds:  # An inner fold has new axes.
            return bound
        return self._formulas.setdefault((node, bound.expr.axes, self.is_planning, self._all_labels), bound)

    @abc.abstractmethod
    def bound_anew(self, node: Node) -> Term | UserValue:
        """The same, with parameters of its own."""


def _as_term(read: Read, label: bool) -> Term:
    array = read.array
    if read.is_position:
        return Term(ir.Variable(counting_ramp(array.size), read.axes, ir.I64, label=True))
    data = array.variable.data
    if isinstance(data, Sealed) and not label and data.dtype.kind in "biuf":
        return terms.from_array(data, read.axes, label, read.title)
    if isinstance(data, pd.api.extensions.ExtensionArray) and array.ndim == 1:
        return terms.from_pandas(data, read.axes, label, read.title)
    if is_dask_collection(data):
        _check_type(empty_chunk(data), read)
        if np.isnan(data.size):
            raise ValueError(f"{read.title} has chunks of unknown size; call compute_chunk_sizes() on its data")
    is_plain = isinstance(array.dtype, np.dtype) and array.dtype.kind not in "OUST"
    if not is_plain or (label and type(data) is not np.ndarray):
        data = array.to_numpy()
    if not is_dask_collection(data):
        _check_type(data, read)
    return terms.from_array(data, read.axes, label, read.title)


def _check_type(data: object, read: Read) -> None:
    if not isinstance(data, np.ndarray) or isinstance(data, np.ma.MaskedArray):
        kind = f"{type(data).__module__.split('.')[0]}.{type(data).__name__}"
        raise TypeError(f"{read.title} holds a {kind}; folds take NumPy arrays, or dask arrays of them")
