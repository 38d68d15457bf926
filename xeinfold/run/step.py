"""What a dask task does: gather its inputs from chunks, and run a block on them."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..arrays import Array, DType
from ..ir import Axis
from ..kernels.frame import address
from ..ramp import Ramp
from ..schedule.pieces import Gather
from ..schedule.tasks import portion_extents
from ..tiling.passes import Recipe
from ..tiling.ranges import Box, Part, Ranges, boxes, extents, input_view, labels_within, shifted, view
from ..tiling.tiles import Tiling
from .block import Block, Layout, result_arrays, state_array


def _overlaps(ranges: Ranges, corner: int, low: int, high: int) -> Iterator[tuple[slice, slice]]:
    """With `ranges` laid end to end from `corner`, the stretches that fall between `low` and `high`.

    Each is a pair of slices: where it is in its chunk, and where it goes, counted from `low`.
    """
    for start, stop in ranges:
        first, end = max(corner, low), min(corner + stop - start, high)
        if first < end:
            yield slice(first - corner + start, end - corner + start), slice(first - low, end - low)
        corner += stop - start


def _in_place(stretches: Sequence[tuple[Array, tuple[slice, ...]]], shape: tuple[int, ...]) -> Array | None:
    """The array that `stretches` fill, if they lie side by side already, as the chunks of an array in memory do."""
    first = stretches[0][0]
    if first.base is None or sum(stretch.size for stretch, _ in stretches) != math.prod(shape):
        return None
    corners = set()
    for stretch, place in stretches:
        if stretch.base is not first.base or (stretch.strides, stretch.dtype) != (first.strides, first.dtype):
            return None
        corners.add(address(stretch) - sum(own.start * step for own, step in zip(place, first.strides, strict=True)))
    return as_strided(first, shape, first.strides, writeable=False) if corners == {address(first)} else None


class _RampInput:
    """An input that is a ramp. It stays one wherever a task takes a single range of it."""

    def __init__(self, gather: Gather, ramp: Ramp) -> None:
        self.gather, ranges = gather, tuple(bounds for piece in gather.pieces for bounds in piece.ranges[0])
        self.held = labels_within(ramp, ranges)

    def within(self, window: Box) -> Array | Ramp:
        return input_view(self.held, (slice(*window[0]),))


class _Input:
    """One input of a task, gathered a window at a time.

    Windows that need a copy reuse one buffer, since getting fresh memory costs as much as filling it. It is laid out
    like the chunks, but for the axes listed as `innermost`. What `is_kept` after the task is never joined in place,
    since that would keep whole chunks alive.
    """

    def __init__(
        self,
        gather: Gather,
        chunks: Sequence[Array],
        dtype: DType,
        innermost: Sequence[int] = (),
        is_kept: bool = False,
    ) -> None:
        self.gather, self.dtype, self.chunks = gather, dtype, list[Array](map(np.asarray, chunks))
        self.innermost, self.is_kept = innermost, is_kept
        for chunk, piece in zip(self.chunks, gather.pieces, strict=True):
            if chunk.shape != piece.chunk_shape:  # The kernel would read out of bounds.
                raise ValueError(
                    f"a chunk has the shape {chunk.shape}, where its dask array promises {piece.chunk_shape}"
                )
        self._buffer: Array | None = None
        self._last: tuple[Box, Array] | None = None

    def within(self, window: Box) -> Array:
        if self._last is None or self._last[0] != window:
            self._last = None
            array, then_take = self._joined(window), self.gather.then_take
            self._last = window, array if then_take is None else array.take(*then_take)
        return self._last[1]

    def _joined(self, window: Box) -> Array:
        shape, stretches = extents(window), []
        for chunk, piece in zip(self.chunks, self.gather.pieces, strict=True):
            along = (_overlaps(r, corner, *w) for r, corner, w in zip(piece.ranges, piece.corner, window, strict=True))
            for pairs in itertools.product(*along):
                stretches.append((view(chunk, (pair[0] for pair in pairs)), tuple(pair[1] for pair in pairs)))
        if not stretches:
            return np.broadcast_to(np.zeros((), self.dtype), shape)
        if stretches[0][0].shape == shape:
            return stretches[0][0]
        stored = sorted(range(len(shape)), key=lambda axis: -abs(stretches[0][0].strides[axis]))
        order = sorted(stored, key=self.innermost.__contains__)
        if not self.is_kept and order == stored and (joined := _in_place(stretches, shape)) is not None:
            return joined
        if self._buffer is None or any(np.less(self._buffer.shape, shape)):
            # Gaps are never read for a pair that counts, but a NaN there would cost the kernel its fast path.
            allocate = np.zeros if self.gather.has_gaps else np.empty
            self._buffer = allocate([shape[axis] for axis in order], self.dtype).transpose(np.argsort(order))
        whole = self._buffer[tuple(map(slice, shape))]
        for stretch, place in stretches:
            whole[place] = stretch
        return whole


def gathered(gather: Gather, chunks: Sequence[Array], *awaited: object) -> Array:
    return _Input(gather, chunks, chunks[0].dtype, is_kept=True).within(tuple((0, size) for size in gather.shape))


def cut_out(gather: Gather, chunk: Array) -> Array:
    """A piece of `chunk`, as a copy, so that the chunk itself can be freed."""
    piece = gathered(gather, [chunk])
    return piece if gather.copies else piece.copy("K")


@functools.lru_cache(maxsize=16)
def plans(pairs: Hashable) -> tuple[dict[tuple[int, ...], Tiling], dict[Hashable, Layout]]:
    """The tilings planned so far for a `Step.pairs`, by the shape of the portion, and the layouts.

    On a sphere, planning takes a sixth of a task's time, and the next task often has the same pairs.
    """
    return {}, {}


@dataclass(frozen=True)
class Step:
    """One task: fold a part of the sources into a block, starting from the states that earlier tasks left.

    It returns the results if it `finishes`, and its state if it `exports`.
    """

    box: Box
    part: Part
    gathers: tuple[Gather, ...]
    finishes: bool
    exports: bool
    pairs: Hashable  # a key that is equal for steps whose masks read the same labels, and that can so share a tiling

    def __call__(
        self, recipe: Recipe, chunks: Sequence[Sequence[Array]], carried: Sequence[Array], *awaited: object
    ) -> Array | list[Array]:
        program, shape = recipe.program, extents(self.box)
        innermost = program.best_innermost(dict(zip(program.outputs, shape, strict=True)))
        inputs = [
            _RampInput(gather, own[0])
            if own and isinstance(own[0], Ramp)
            else _Input(gather, own, variable.dtype, [n for n, axis in enumerate(variable.dims) if axis in innermost])
            for gather, own, variable in zip(self.gathers, chunks, program.inputs, strict=True)
        ]
        results = result_arrays(program, shape) if self.finishes else []
        state = [state_array(recipe, shape)] if self.exports else []
        carried = [np.ascontiguousarray(each) for each in carried]
        tilings, layouts = plans(self.pairs)
        for portion in boxes(shape, portion_extents(program, shape, self.gathers)) if all(shape) else ():
            bounds = dict[Axis, tuple[int, int]](zip(program.outputs, portion, strict=True))
            arrays = [
                own.within(tuple(bounds.get(axis, (0, n)) for axis, n in zip(v.dims, own.gather.shape, strict=True)))
                for v, own in zip(program.inputs, inputs, strict=True)
            ]
            tiling = tilings.get(extents(portion))
            block = Block(recipe, shifted(portion, self.box), self.part, arrays, tiling, layouts)
            tilings[extents(portion)] = block.tiling
            of_states = (slice(None), *(slice(*bounds[axis]) for axis in program.state_axes))
            block.prepare(
                [view(result, (slice(*pair) for pair in portion)) for result in results],
                [each[of_states] for each in carried],
                state[0][of_states] if state else None,
            )
            block.run_all()
        made = results + state
        return made[0] if len(made) == 1 else made
