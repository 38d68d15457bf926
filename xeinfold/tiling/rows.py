"""The sources of one block as they lie in memory, for kernels whose order of adding changes no bit."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from ..arrays import Array
from ..ir import Axis
from ..ramp import Ramp
from .program import Program, Sizes

Strides = Mapping[Axis, int]


def _strides(program: Program, arrays: Sequence[Array | Ramp]) -> list[Strides]:
    """Of each input, from the largest. A ramp lies nowhere, so its stride is of no account."""
    inputs = sorted(zip(program.inputs, arrays, strict=True), key=lambda x: (isinstance(x[1], Ramp), -x[1].size))
    return [dict(zip(v.dims, (0,) if isinstance(x, Ramp) else x.strides, strict=True)) for v, x in inputs]


def outermost_first(program: Program, arrays: Sequence[Array | Ramp], sizes: Sizes) -> list[Axis]:
    """The sources, by falling stride in the largest input that has several of them."""
    long = {axis for axis in program.sources if sizes[axis] > 1}
    strides = next((own for own in _strides(program, arrays) if len(long.intersection(own)) > 1), {})
    return sorted(program.sources, key=lambda a: (a in long, a in strides, -abs(strides.get(a, 0)) * (a in long)))


def joined_sizes(
    program: Program, arrays: Sequence[Array | Ramp], sizes: Sizes, order: Sequence[Axis], apart: Collection[Axis]
) -> dict[Axis, int]:
    """The sizes, if an axis takes in the one before it in `order` wherever its rows lie end to end in every input.

    That one is left with a size of 1. No stride changes, so the same kernel serves. The axes `apart` stay as they are.
    """
    strides, joined, inner = _strides(program, arrays), dict(sizes), order[-1]

    def continues(outer: Axis, own: Strides) -> bool:
        return own.get(outer) == own[inner] * joined[inner] if inner in own else outer not in own

    for outer in reversed(order[:-1]):
        if outer not in apart and inner not in apart and all(continues(outer, own) for own in strides):
            joined[inner], joined[outer] = joined[inner] * joined[outer], 1
        else:
            inner = outer
    return joined
