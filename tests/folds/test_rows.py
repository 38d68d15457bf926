"""An exact reduction reads its sources as they lie in memory, whatever the order of `over`, and gives the same bits."""

import itertools
import tracemalloc
from unittest import mock

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from fences import fences
from support import S, assert_same_bits, check, many_tasks, random, shaped_kernels

import xeinfold as xf
from xeinfold.run.block import Block
from xeinfold.tiling.strategies import stream

DIMS = ("t", "y", "c")


def blocks_of(run):
    with shaped_kernels(), mock.patch.object(Block, "prepare", autospec=True, side_effect=Block.prepare) as prepare:
        run()
    return [call.args[0] for call in prepare.call_args_list]


def rows_of(block):
    return [block.sizes[axis] for axis in block.program.sources]


@pytest.mark.parametrize("over", list(itertools.permutations(DIMS)))
def test_rows_that_lie_end_to_end_are_one_row(over):
    x = xr.DataArray(random(50, 4, 10), dims=DIMS)
    (block,) = blocks_of(lambda: x.einfold.fold(xf.sum(), over=over))
    assert rows_of(block) == [1, 1, 2000] and block.tiling.cell_count == 1


def test_rows_run_along_the_contiguous_axis_if_a_kept_one_parts_them():
    x = xr.DataArray(random(300, 5, 40), dims=DIMS)
    (block,) = blocks_of(lambda: x.einfold.fold(xf.sum(), over=["c", "t"]))
    assert rows_of(block) == [300, 40]


def test_short_rows_that_cannot_be_joined_give_way_to_long_ones_that_take_turns():
    ds = xr.Dataset({"x": (DIMS, random(5000, 2, 5)), "w": ("t", random(5000, seed=1))})
    (block,) = blocks_of(lambda: ds.einfold.fold(xf.sum("x", weights="w"), over=DIMS))
    assert rows_of(block) == [1, 10, 5000] and block.program.rows_take_turns


def test_threads_cut_the_outermost_axis():
    x = xr.DataArray(random(6400, 3), dims=("t", "c"))
    with many_tasks(), xf.set_options(threads=2):
        *parts, _ = blocks_of(lambda: x.einfold.fold(xf.sum(), over=["c", "t"]))
    assert len(parts) > 1 and all(rows_of(block) == [1, 600] for block in parts)


@pytest.mark.parametrize(
    ("aggregate", "options"),
    [
        (xf.sum("x"), {}),
        (xf.var("x", weights="w"), {}),
        (xf.max_by("place", np.rint(S("x"))), {}),
        (xf.mean("x"), {"where": S("t") > 20}),
        (xf.sum("x"), {"by": "group"}),
        (xf.count("x"), {"by": xf.bins("x", [-1, 0, 1])}),
    ],
)
def test_every_layout_gives_the_same_bits(aggregate, options):
    values = random(70, 4, 3, gaps=0.1)
    ds = xr.Dataset(
        {"x": (DIMS, values), "w": ("t", abs(random(70, seed=1))), "place": (DIMS, random(70, 4, 3, seed=2))},
        {"t": range(70), "group": ("c", [0, 1, 0])},
    )

    def run(data):
        return data.einfold.fold(aggregate, over=["c", "t", "y"], **options)

    expected = check(run, ds)
    backwards, gapped = values[::-1].copy()[::-1], np.repeat(values, 2, axis=0)[::2]
    with shaped_kernels(), mock.patch.object(stream, "_TURN", 16):
        for layout in values, np.asfortranarray(values), backwards, gapped:
            with fences(True):
                assert_same_bits(run(ds.assign(x=(DIMS, layout))), expected)
        with many_tasks():
            assert_same_bits(run(ds.chunk(t=40)).compute(scheduler="synchronous"), expected)


@pytest.mark.parametrize("shape", [(10**9, 3), (10**8, 10), (10**7, 10, 10)])
def test_explaining_a_huge_reduction_lists_no_rows(shape):
    x = xr.DataArray(da.zeros(shape, dtype="float32"), dims=DIMS[: len(shape)])
    tracemalloc.start()
    plan = x.einfold.explain.fold(xf.sum(), over=x.dims)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert plan.tiles_visited == plan.tiles_total and peak < 2**23
