"""The Arrow columns of a box of results. A result may be as large as its input, so each row must cost little."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..arrays import Array


@dataclass(frozen=True)
class BoxRows:
    """The cells of a box in C order: all of them, or those that are `kept`."""

    shape: tuple[int, ...]
    kept: Array | None

    def flat(self, array: Array | bool) -> Array:
        cells = np.broadcast_to(array, self.shape).ravel()
        return cells if self.kept is None else cells[self.kept]

    def column(self, values: Array, null: Array | None, kind: pa.DataType) -> pa.Array:
        """It shares the memory of `values` where it can. A mask given to `pa.array` would be read bit by bit."""
        column = pa.array(self.flat(values), kind)
        if null is None or not null.any():
            return column
        validity = pa.py_buffer(~np.packbits(self.flat(null), bitorder="little"))
        return pa.Array.from_buffers(kind, len(column), [validity, column.buffers()[1]])


class ListedColumn:
    """A column whose values are among `entries`, such as labels. `places` says which, along its own axes."""

    def __init__(self, entries: pa.Array, places: Array) -> None:
        self.entries, self.places = entries, places
        self._last: tuple[tuple[int, ...], Array, pa.Array] | None = None

    def column(self, places: Array, rows: BoxRows) -> pa.Array:
        """Boxes differ along their first axes only, so most label columns are the same in batch after batch."""
        if rows.kept is not None:
            return self._taken(places, rows)
        if self._last is None or self._last[0] != rows.shape or not np.array_equal(self._last[1], places):
            self._last = rows.shape, places, self._taken(places, rows)
        return self._last[2]

    def _taken(self, places: Array, rows: BoxRows) -> pa.Array:
        kind = self.entries.type
        if self.entries.null_count or not pa.types.is_primitive(kind) or kind.bit_width not in (8, 16, 32, 64):
            return self.entries.take(rows.flat(places))
        words = self.entries.view(pa.from_numpy_dtype(f"i{kind.byte_width}")).to_numpy()
        return pa.array(rows.flat(words[places])).view(kind)  # Repeating a few values is faster than a look-up a row.
