"""The merge of stored states, in NumPy. It is exact, and leaves each field in its one canonical form."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Array
from .description import Tallied
from .each_output import common_chunks, for_each_output
from .fields import CARRY_BITS, LIMB_BITS, NO_TOP, Stored, StoredCount, StoredInteger, StoredPick

if TYPE_CHECKING:
    from ..arrays import AnyArray

_AT_ONCE = 4  # states whose chunks one task holds

Fields = Sequence[Array]


def _integers(a: Array, b: Array) -> Array:
    limbs = a + b
    for place in (2, 1):
        limbs[:, place - 1] += limbs[:, place] >> LIMB_BITS
        limbs[:, place] &= 2**LIMB_BITS - 1
    return limbs


def _lowered(digits: Array, rows: Array, steps: Array) -> Array:
    """`digits`, with those in `rows` moved down by `steps` places. The lowest drop out."""
    if not len(rows):
        return digits
    places, moved = np.arange(digits.shape[1]) - steps[:, None], digits.copy()
    moved[rows] = np.where(places >= 0, np.take_along_axis(digits[rows], np.maximum(places, 0), 1), 0)
    return moved


def _reals(a: Fields, b: Fields) -> Fields:
    levels = [np.maximum(ours, theirs) for ours, theirs in zip(a[4:], b[4:], strict=True)]
    # A sum at a lower level counts for nothing.
    tops = [np.where(own[4] == levels[0], own[2], NO_TOP) if levels else own[2] for own in (a, b)]
    top, lowered = np.maximum(*tops), []
    for own, counted in zip((a, b), tops, strict=True):
        rows = np.flatnonzero(((own[2] != top) | (own[2] != counted)) & (own[2] != NO_TOP))
        steps = np.where(counted[rows] == NO_TOP, own[0].shape[1], top[rows] - counted[rows])
        lowered.append([_lowered(array, rows, steps) for array in own[:2]])
    digits, carries = map(np.add, *lowered)
    carried = (digits + 2 ** (CARRY_BITS - 1)) >> CARRY_BITS
    return [digits - (carried << CARRY_BITS), carries + carried, top, a[3] | b[3], *levels]


def _picks(pick: StoredPick, a: Fields, b: Fields) -> Fields:
    """The last field is the key. `a` wins ties."""
    k = pick.k or 1
    held = np.minimum(a[0] + b[0], k)
    if pick.k is None:
        wins = (b[0] > 0) & ((a[0] == 0) | (b[-1] > a[-1] if pick.greatest else b[-1] < a[-1]))
        return [held, *(np.where(wins, theirs, ours) for ours, theirs in zip(a[1:], b[1:], strict=True))]
    both = [np.concatenate(pair, 1) for pair in zip(a[1:], b[1:], strict=True)]
    is_vacant = np.concatenate([np.arange(k) >= own[0][:, None] for own in (a, b)], 1)
    key = both[-1] if not pick.greatest else -both[-1] if both[-1].dtype.kind == "f" else ~both[-1]
    order = np.lexsort((key, is_vacant))[:, :k]
    return [held, *(np.take_along_axis(array, order, 1) for array in both)]


def _two(stored: Stored, a: Fields, b: Fields) -> Fields:
    if isinstance(stored, StoredCount):
        return [a[0] + b[0]]
    if isinstance(stored, StoredInteger):
        return [_integers(a[0], b[0])]
    return _picks(stored, a, b) if isinstance(stored, StoredPick) else _reals(a, b)


def _several(stored: Stored, *arrays: Array) -> Fields:
    """`arrays` are the fields of one state after another."""
    count = len(stored.fields)
    states: list[Fields] = [arrays[first : first + count] for first in range(0, len(arrays), count)]
    return functools.reduce(functools.partial(_two, stored), states)


def merge(states: Sequence[Tallied]) -> Tallied:
    """The state of all their sources, output by output. It is lazy if any of them is, and the earlier wins a tie."""
    description, shape = states[0].description.united([each.description for each in states[1:]]), states[0].shape
    for state in states:
        state.check()
        if state.shape != shape:
            raise ValueError(f"the states differ in shape: {shape} and {state.shape}")
    chunks = common_chunks((state.fields[field.name] for state in states for field in description.fields), len(shape))
    fields = dict[str, "AnyArray"]()
    for stored in description.tallies:
        names, merged = [field.name for field in stored.fields], functools.partial(_several, stored)
        level = [[state.fields[name] for name in names] for state in states]
        while True:
            groups = (level[first : first + _AT_ONCE] for first in range(0, len(level), _AT_ONCE))
            joined = ([array for own in group for array in own] for group in groups)
            level = [for_each_output(merged, arrays, len(shape), stored.fields, chunks) for arrays in joined]
            if len(level) == 1:
                break
        fields.update(zip(names, level[0], strict=True))
    return Tallied(description, fields)
