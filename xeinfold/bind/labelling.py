"""What makes a DataArray of a fold's result."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import xarray as xr

from ..catalog.aggregates import Restore
from .attributes import Attrs

if TYPE_CHECKING:
    from ..arrays import AnyArray


@dataclass(frozen=True)
class Labelling:
    dims: Mapping[Hashable, int]
    coords: Mapping[Hashable, xr.Variable]
    indexes: Mapping[Hashable, xr.Index]
    name: Hashable
    attrs: Attrs
    encoding: Attrs
    restore: Restore | None
    leading: Hashable = None  # a dimension to put first

    def on(self, array: AnyArray) -> xr.DataArray:
        if self.restore is not None:
            array = self.restore(array)
        values = array.reshape(tuple(self.dims.values()))
        variable = xr.Variable(tuple(self.dims), values, self.attrs or None, self.encoding or None)
        if self.leading is not None:
            variable = variable.transpose(self.leading, ...)
        coords = {name: labels.copy(deep=False) for name, labels in self.coords.items()}
        # Without `fastpath`, xarray copies every label, which for a long series takes as long as the fold.
        return xr.DataArray(variable, coords, name=self.name, indexes=dict(self.indexes), fastpath=True)
