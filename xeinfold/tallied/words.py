"""Between stored fields and the words of the kernels' states. If the kernels' layout changes, only this file does.

Each function takes arrays whose first axis is the outputs.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..arrays import Array, DType
from ..ir import F64
from ..kernels.accumulator import FIRST_DIGIT, LEVEL, LIMIT, SPECIALS, TOP
from ..kernels.monoids import LAST
from ..rounding import BIN
from .fields import CARRY_BITS, LIMB_BITS, NO_TOP, U64, Stored, StoredCount, StoredInteger, StoredPick, StoredReal

_LIMB = 2**LIMB_BITS - 1
_SHIFT = CARRY_BITS - BIN


def _number(word: Array, dtype: DType) -> Array:
    """With one NaN."""
    if dtype.kind != "f":
        return word.view(dtype)
    return np.where(np.isnan(word.view(F64)), np.nan, word.view(F64))


def _key(word: Array, dtype: DType, greatest: bool) -> Array:
    word = ~word if greatest else word
    if dtype.kind == "f":
        return _number(word ^ ((word >> 63) & LAST), dtype)
    return _number(word ^ (-LAST - 1) if dtype == U64 else word, dtype)


def _pick_fields(pick: StoredPick, words: Array) -> list[Array]:
    types = [field.dtype for field in pick.fields[1:]]
    if pick.key is None:
        is_held, picked = words[:, 1:] != 0, [_key(words[:, :1], types[0], pick.greatest)]
    else:
        is_held = words[:, 1::3] != LAST
        picked = [_number(words[:, 2::3], types[0]), _key(words[:, 0::3], types[1], pick.greatest)]
    return [is_held.sum(1), *(np.where(is_held, array, 0) for array in picked)]


def _real_fields(real: StoredReal, words: Array) -> list[Array]:
    low, high = np.split(np.ascontiguousarray(words[:, FIRST_DIGIT:].T), 2)
    high = high + (low >> BIN)
    carries = (high + 2 ** (_SHIFT - 1)) >> _SHIFT
    digits = ((high - (carries << _SHIFT)) << BIN) + (low & (2**BIN - 1))
    return [digits.T, carries.T, words[:, TOP], words[:, SPECIALS], *[words[:, LEVEL].view(F64)] * real.has_level]


def fields_of(stored: Stored, words: Array) -> list[Array]:
    """The values of `stored.fields`, from an array of each output's words."""
    if isinstance(stored, StoredCount):
        return [words[:, 0]]
    if isinstance(stored, StoredInteger):
        return [np.stack([words[:, 1], (words[:, 0] >> LIMB_BITS) & _LIMB, words[:, 0] & _LIMB], 1)]
    return _pick_fields(stored, words) if isinstance(stored, StoredPick) else _real_fields(stored, words)


def write_words(stored: Stored, fields: Sequence[Array], words: Array) -> None:
    """Fill `words`, which has a row for each word, from the fields of a count or a sum."""
    if isinstance(stored, StoredCount):
        words[0] = fields[0]
    elif isinstance(stored, StoredInteger):
        words[1], middle, low = fields[0].T
        words[0] = (middle << LIMB_BITS) | low
    else:
        assert isinstance(stored, StoredReal)
        digits, carries, top, flags, *level = fields
        words[LEVEL].view(F64)[:] = level[0] if level else np.where((top == NO_TOP) & (flags == 0), -np.inf, 0)
        words[TOP], words[SPECIALS], words[LIMIT] = top, flags, 1  # A merge works out the limit from the top.
        lows, highs = np.split(words[FIRST_DIGIT:], 2)
        lows[:], highs[:] = digits.T, carries.T
        highs <<= _SHIFT
