"""GROUP BY keys that are not dimensions. Their combinations become one new index, and each row gets a code along it."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Array, limits_of
from ..ir import BOOL, I64
from . import lookups, scalars, wording
from .columns import column_of
from .conditions import label_index
from .declined import Declined, about
from .host import RawExpr
from .tables import Labels
from .values import Index, Relation, SqlValue, literal, roots

_FEW_GROUPS = 2**16


@dataclass(frozen=True)
class KeyGroups:
    index: Index
    membership: SqlValue  # whether a row is in the group at `index`
    keys: list[SqlValue]  # along `index`

    @property
    def exists(self) -> SqlValue:
        """False at the labels that a later join adds to `index`."""
        return SqlValue("stored", (), BOOL, (self.index,), self.membership.labels)


@dataclass(frozen=True)
class _Factor:
    """Some of the keys: the combinations that they can have, by each key's number, and each row's place among those."""

    code: SqlValue
    distinct: dict[int, pa.Array]

    @property
    def size(self) -> int:
        return len(next(iter(self.distinct.values())))


def key_values(exprs: Sequence[RawExpr], relation: Relation) -> tuple[list[SqlValue], tuple[Index, ...]]:
    """The keys, and the indices of those that are dimensions."""
    formulas = [column_of(e, scalars.value_of, relation).value for e in exprs]
    kept = roots(index for f in formulas if isinstance(f, SqlValue) and (index := label_index(f)) is not None)

    def key(e: RawExpr, formula: SqlValue | Declined) -> SqlValue:
        if isinstance(formula, SqlValue) and (
            formula.op == "lookup" or (formula.op != "only_key" and set(formula.free) <= set(kept))
        ):
            return formula
        # The host computes a key where it can, since one bit of a number may decide the group.
        with about(lambda: wording.text_of([e])):
            found = lookups.evaluated(e, relation, stored=True) or formula
        if isinstance(found, Declined):
            raise found
        return found

    return list(map(key, exprs, formulas)), kept


def groups_of(keys: Sequence[SqlValue], kept: Sequence[Index], relation: Relation) -> KeyGroups:
    """The groups of `keys`, within each tuple of the `kept` indices."""
    alike: list[dict[int, SqlValue]] = []
    factors = []
    for number, key in enumerate(keys):
        if key.op == "matched" and (factor := _where_matched(number, key, relation)):
            factors.append(factor)
        elif key.op != "lookup":
            factors.append(_every_value(number, key, relation))
        elif others := next((found for found in alike if _line_up(key, next(iter(found.values())))), None):
            others[number] = key
        else:
            alike.append({number: key})
    factors += map(_combinations, alike)
    sizes = [factor.size for factor in factors]
    count = math.prod(sizes)
    if count * lookups.count_of(kept) > max(_FEW_GROUPS, lookups.count_of(relation.indices)):
        raise Declined("GROUP BY keys that can have more combinations than there are rows")
    places = np.indices(sizes).reshape(len(sizes), count)
    columns = {n: own.take(at) for f, at in zip(factors, places, strict=True) for n, own in f.distinct.items()}
    as_labels = _as_labels(columns[0]) if len(keys) == 1 else None
    labels = as_labels or Labels(np.arange(count), "the groups")
    index = Index([labels])
    index.name = "groups"
    code = functools.reduce(_joint_code, factors[1:], factors[0].code)
    membership = SqlValue("in_group", (code,), BOOL, (index,), labels)
    if as_labels is not None:  # Then the result joins on its key, as a table does on a dimension.
        return KeyGroups(index, membership, [SqlValue("label", (), labels.values.dtype, (index,))])
    return KeyGroups(index, membership, [lookups.lookup([index], [labels], columns[n]) for n in range(len(keys))])


def _joint_code(code: SqlValue, factor: _Factor) -> SqlValue:
    return SqlValue("add", (SqlValue("multiply", (code, literal(factor.size, I64)), I64), factor.code), I64)


def _line_up(a: SqlValue, b: SqlValue) -> bool:
    """Whether two lookups have their entries for the same rows."""
    return a.free == b.free and all(
        np.array_equal(x.values, y.values) for x, y in zip(a.lookup.labels, b.lookup.labels, strict=True)
    )


def _ranks(entries: pa.Array) -> Array:
    """A number for each entry, rising with it. NULL is last. Like the host, this tells floats apart by their bits."""
    if pa.types.is_dictionary(entries.type):
        entries = entries.dictionary_decode()
    if pa.types.is_floating(entries.type):
        bits = entries.view(pa.from_numpy_dtype(np.dtype(f"i{entries.type.byte_width}")))
        magnitude = pa.scalar(2 ** (bits.type.bit_width - 1) - 1, bits.type)
        entries = pc.if_else(pc.less(bits, 0), pc.bit_wise_xor(bits, magnitude), bits)
    try:
        encoded = entries.dictionary_encode(null_encoding="encode")
        order = pc.array_sort_indices(encoded.dictionary).to_numpy()
    except pa.ArrowException as error:
        raise Declined(f"a GROUP BY key of the type {entries.type}") from error
    return np.argsort(order)[encoded.indices.to_numpy()]


def _combinations(keys: dict[int, SqlValue]) -> _Factor:
    first, *others = keys.values()
    codes = _ranks(first.lookup.entries)
    for key in others:
        codes = _ranks(pa.array(codes * len(codes) + _ranks(key.lookup.entries)))
    examples = np.zeros(codes.max(initial=-1) + 1, np.intp)
    examples[codes] = np.arange(len(codes))
    code = lookups.lookup(first.indices, first.lookup.labels, pa.array(codes, pa.int64()))
    return _Factor(code, {number: key.lookup.entries.take(examples) for number, key in keys.items()})


def _where_matched(number: int, key: SqlValue, relation: Relation) -> _Factor | None:
    """A small column of a left join's other side. The rows with no match join its NULL group."""
    matches, column = key.args
    if not set(key.free) <= set(roots(relation.indices)) or (listed := lookups.of_column(column, relation)) is None:
        return None
    factor = _combinations({number: listed})
    distinct = factor.distinct[number]
    if not distinct.null_count:
        distinct = pa.concat_arrays([distinct, pa.nulls(1, distinct.type)])
    return _Factor(SqlValue("case", (matches, factor.code, literal(len(distinct) - 1, I64)), I64), {number: distinct})


def _every_value(number: int, key: SqlValue, relation: Relation) -> _Factor:
    """A key that is too large to list, but whose type has few values."""
    if key.dtype.kind not in "biu" or key.dtype.itemsize > 1 or not set(key.free) <= {i.root for i in relation.indices}:
        raise Declined("a GROUP BY key whose values cannot be listed beforehand, and are not booleans or bytes")
    least, most = limits_of(key.dtype)
    values = pa.array(np.arange(least, most + 1).astype(key.dtype))
    code = SqlValue("subtract", (SqlValue("cast", (key,), I64), literal(least, I64)), I64)
    code = SqlValue("case", (SqlValue("is_null", (key,), BOOL), literal(len(values), I64), code), I64)
    return _Factor(code, {number: pa.concat_arrays([values, pa.nulls(1, values.type)])})


def _as_labels(distinct: pa.Array) -> Labels | None:
    is_text = distinct.type in (pa.string(), pa.large_string())
    if distinct.null_count or not (is_text or lookups.dtype_of(distinct.type).kind in "iufMm"):
        return None
    try:
        return Labels(distinct.to_numpy(zero_copy_only=False), "a key")
    except Declined:
        return None
