"""From a stored state to the result. Sums are read by the kernel that reads a fold's, and so give its bits."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from .. import ir
from ..arrays import Array, DType
from ..catalog.aggregates import widened
from ..catalog.monoids import state_words
from ..ir import I64, Expr, Variable
from ..run.block import Block, Layout, result_arrays, state_array
from ..tiling.passes import Pass
from ..tiling.strategies.stream import Stream
from .description import PICKS, Description, Tallied
from .each_output import common_chunks, for_each_output
from .fields import Field, Stored
from .model import modelled, stand_ins

if TYPE_CHECKING:
    from ..arrays import AnyArray

_WIDE = 64  # outputs. Fewer are padded, so that one kernel serves every shape.


@functools.lru_cache(maxsize=64)
def _reading(description: Description, fill: float, missing: int) -> tuple[Pass, list[Stored], dict[Hashable, Layout]]:
    """A pass over no sources, which only finishes the state that it is handed, and room for its blocks' layouts."""
    stage, stored = modelled(description, fill=fill, missing=missing)
    zeros: dict[Expr, Expr] = {x: Variable(np.zeros((), x.dtype), (), x.dtype) for x in stand_ins(description).values()}
    stage = replace(stage, tallies=ir.map_exprs(stage.tallies, ir.substitution(zeros)))
    return Pass([stage], [Stream.across_outputs(stage)]), stored, {}


def _from_totals(description: Description, fill: float, missing: int, *arrays: Array) -> list[Array]:
    from .words import write_words  # LLVM loads on first use.

    (pass_, stored, layouts), size = _reading(description, fill, missing), len(arrays[0])
    fields = dict(zip((field.name for field in description.fields), arrays, strict=True))
    shape = (max(size, _WIDE),)
    state, results = state_array(pass_.recipe, shape), result_arrays(pass_.program, shape)
    state[:, size:] = 0
    ends = np.cumsum([state_words(tally) for tally in pass_.program.tallies])
    for own, words in zip(stored, np.split(state[:, :size], ends[:-1]), strict=True):
        write_words(own, [fields[field.name] for field in own.fields], words)
    numbers = [variable.values for variable in pass_.variables]
    block = Block(pass_.recipe, ((0, *shape),), ((),), numbers, layouts=layouts)
    block.prepare(results, [state])
    block.run_all()
    return [results[0][:size]]


def _picked(dtype: DType, fill: float, missing: float | None, held: Array, values: Array, *gaps: Array) -> list[Array]:
    values = values.reshape(len(held), -1).astype(dtype)
    with np.errstate(over="ignore"):
        typed_fill = np.array(fill, dtype)
    values[np.arange(values.shape[1]) >= held[:, None]] = typed_fill
    if missing is not None and gaps:
        values[gaps[0] > 0] = missing
    return [np.where(np.isnan(values), np.nan, values + 0.0) if dtype.kind == "f" else values]


def _pick_types(description: Description, fill: float, missing: int | None) -> tuple[DType, float, float | None]:
    """The result's type, the fill, and what a spoiled result is. Integers stay integers where `fold` keeps them."""
    if missing is not None:
        return I64, fill, missing
    dtype = description.value
    if dtype.kind == "f":
        return dtype, fill, math.nan
    can_be_empty = description.assured < (description.k or 1)
    dtype, fill = (widened(dtype, fill), fill) if can_be_empty else (dtype, 0)
    return (widened(dtype, math.nan), fill, math.nan) if description.may_be_missing else (dtype, fill, None)


def finish(state: Tallied, fill: float = math.nan, missing: int | None = None) -> AnyArray:
    """The fold's result along the outputs, and then along the ranks if there is a k. It is lazy if the state is.

    For a pick of times or text, or a sum of durations, `fill` and `missing` are the integers that stand for those two
    results. `min_count` is a test of the field `count`, which the caller makes once times and text are restored.
    """
    state.check()
    description, ndim = state.description, len(state.shape)
    if description.aggregate in PICKS:
        dtype, fill, spoiled = _pick_types(description, fill, missing)
        names = ["best_held", "best_value", *["gaps"] * (not description.skipna)]
        function = functools.partial(_picked, dtype, fill, spoiled)
        result = Field("result", dtype, 0, "rank" if description.k else None, description.k or 0)
    else:
        names = [field.name for field in description.fields]
        function = functools.partial(_from_totals, description, math.nan if fill != fill else fill, missing or 0)
        result = Field("result", description.result, 0)
    arrays = [state.fields[name] for name in names]
    return for_each_output(function, arrays, ndim, [result], common_chunks(state.fields.values(), ndim))[0]
