"""Keys: signed integers that stand for values of any type, in the same order."""

from __future__ import annotations

import numpy as np

from ..arrays import DType
from .code import Value


def absent(key_dtype: DType) -> int:
    """The key of a pair that takes no part. It sorts last, and a value may share it, since counts are kept apart."""
    return int(np.iinfo(key_dtype).max)


def _flipped(bits: Value) -> Value:
    """Negative floats fall as their bits rise. This is its own inverse."""
    return bits ^ ((bits >> (8 * bits.dtype.itemsize - 1)) & absent(bits.dtype))


def key_of(value: Value, key_dtype: DType) -> Value:
    if value.dtype.kind == "f":
        return _flipped(value.bits(key_dtype))
    if value.dtype.itemsize < key_dtype.itemsize:
        return value.to(key_dtype)
    return value.bits(key_dtype) ^ ~absent(key_dtype) if value.dtype.kind == "u" else value


def value_of(key: Value, dtype: DType) -> Value:
    if dtype.kind == "f":
        return _flipped(key).bits(dtype)
    if dtype.itemsize < key.dtype.itemsize:
        return key.to(dtype)
    return (key ^ ~absent(key.dtype)).bits(dtype) if dtype.kind == "u" else key
