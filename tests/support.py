"""What the tests share."""

import contextlib
import inspect
from unittest import mock

import dask
import iris_sample_data
import numpy as np
import xarray as xr
from hypothesis import strategies as st

import xeinfold as xf
from xeinfold import calls, rounding
from xeinfold.bind import repeats
from xeinfold.run import lazy, recent, step
from xeinfold.schedule import blocks, pieces, tasks, threads
from xeinfold.tiling.strategies import product, stream

S, T = xf.source, xf.target
TOLERANCE = {"float32": 2e-6, "float64": 1e-14}
SPECIALS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 5e-324, 1e-310, 1e300, -1e300, 1.7e308]


def bound(ds, aggregate, where=None):
    """The IR of a fold over `t`."""
    return calls.fold(ds, aggregate, "t", where, None, None, True, np.nan)._bind()[None].fold


def random(*shape, dtype="float64", seed=0, gaps=0.0):
    rng = np.random.default_rng(seed)
    return np.where(rng.random(shape) < gaps, np.nan, rng.standard_normal(shape)).astype(dtype)


def series(values, dim="t", **coords):
    return xr.DataArray(np.asarray(values), dims=dim, coords=coords)


def sample(name, **options):
    return xr.load_dataset(f"{iris_sample_data.path}/{name}", **options)


def assert_same_bits(a, b):
    assert (a.dims, a.shape, a.dtype) == (b.dims, b.shape, b.dtype)
    np.testing.assert_array_equal(a.values, b.values)
    assert a.dtype == object or a.values.tobytes() == b.values.tobytes()


def assert_close(result, expected, scale=0, precision=None):
    """Within the stated accuracy: a share of the largest output (or of `scale`), with the same NaN and inf."""
    result, expected = np.asarray(result), np.asarray(expected)
    assert result.shape == expected.shape
    if result.dtype.kind != "f":
        np.testing.assert_array_equal(result, expected)
        return
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=scale)
    np.testing.assert_allclose(result, expected, rtol=0, atol=TOLERANCE[precision or result.dtype.name] * largest)


def by_reference(run, *args):
    with xf.set_options(engine="reference"):
        return run(*args)


def check(run, data, *chunkings, scale=0, precision=None):
    """`run` agrees with the reference engine, and gives the same bits from each chunking."""
    result, expected = run(data), by_reference(run, data)
    assert (result.dims, result.dtype) == (expected.dims, expected.dtype)
    assert_close(result, expected, scale, precision)
    for chunks in chunkings:
        with many_tasks():
            lazy = run(data.chunk(chunks))
            assert lazy.chunks is not None
            assert_same_bits(lazy.compute(scheduler="synchronous"), result)
    return result


@contextlib.contextmanager
def many_tasks():
    """Make small data take the paths of large data: a task for each chunk, and work for every thread."""
    with (
        mock.patch.object(tasks, "boxes_together", lambda *_: 1),
        mock.patch.object(blocks, "TINY_BYTES", 0),
        mock.patch.object(pieces, "CUT_BYTES", 0),
        mock.patch.object(threads, "THREAD_WORK", 1),
        mock.patch.object(lazy, "_schedules", type(lazy._schedules)()),
    ):
        yield


@contextlib.contextmanager
def nothing_kept():
    """Each call is bound and planned anew, so that it sees patched constants and leaves no plan made with them."""
    with (
        mock.patch.object(recent, "kept", inspect.unwrap(recent.kept)),
        mock.patch.object(repeats, "history", inspect.unwrap(repeats.history)),
        mock.patch.object(step, "plans", inspect.unwrap(step.plans)),
    ):
        yield


@contextlib.contextmanager
def short_leaves():
    with (
        mock.patch.dict(rounding.LEAF_RUNS, {4: 2, 8: 2}),
        mock.patch.dict(rounding.LOCAL_RUNS, {4: 2, 8: 2}),
        nothing_kept(),
    ):
        yield


@contextlib.contextmanager
def shaped_kernels():
    """Give small data the kernels for few targets and for short rows, which only large data is worth."""
    with (
        mock.patch.object(product, "WORTH_A_KERNEL", 0),
        mock.patch.object(stream, "WORTH_A_KERNEL", 0),
        nothing_kept(),
    ):
        yield


def room_for(size):
    """Limit a dask task to `size` bytes."""
    return dask.config.set({"array.chunk-size": size // 2})


def jobs(ds):
    """Attention, a smoother and a variance of `x`, along `t` and `d`."""
    with short_leaves():
        return [
            ds.einfold.attention("x", "x", "x", over="t", features="d", where=xf.causal("t")),
            ds.x.einfold.smooth(xf.gaussian("t", 9)),
            ds.x.einfold.fold(xf.var(), over="t"),
        ]


def no_computing():
    def refuse(*args, **kwargs):
        raise AssertionError("a lazy array was computed")

    return dask.config.set(scheduler=refuse)


def watched(array, chunks):
    """A lazy copy of `array`, and a list of the chunks that have been read from it."""
    reads, lazy = [], array.chunk(chunks)

    def read(block, block_id=None):
        reads.append(block_id)
        return block

    return lazy.copy(data=lazy.data.map_blocks(read, meta=lazy.data._meta, name=f"watched-{id(reads)}")), reads


@st.composite
def chunkings(draw, sizes):
    def along(size):
        cuts = sorted(draw(st.sets(st.integers(1, size - 1), max_size=3))) if size > 1 else []
        return tuple(np.diff([0, *cuts, size]).tolist())

    return {dim: along(size) for dim, size in sizes.items()}
