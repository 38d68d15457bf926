"""Arrays as they come: any strides, byte order or size, and those that are refused."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from support import assert_same_bits, jobs, random

import xeinfold as xf
from xeinfold.run import step
from xeinfold.schedule.pieces import Chunked

pytestmark = pytest.mark.usefixtures("as_if_large")


@pytest.fixture(scope="module")
def ds():
    return xr.Dataset({"x": (("t", "d"), random(500, 6))})


def test_any_strides_and_byte_order(ds):
    x = ds.x.values
    spaced = np.zeros((1000, 12))
    spaced[::2, ::2] = x
    unaligned = np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    for values in (
        spaced[::2, ::2],
        x[::-1, ::-1].copy()[::-1, ::-1],
        x.astype(">f8"),
        np.asfortranarray(x),
        unaligned,
    ):  # The last is read-only.
        for result, expected in zip(jobs(ds.copy(data={"x": values})), jobs(ds), strict=True):
            assert_same_bits(result, expected)


def test_a_packed_file_opened_without_dask(ds, tmp_path):
    ds.where(ds.x < 2).to_netcdf(
        tmp_path / "x.nc", encoding={"x": {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -999}}
    )
    with xr.open_dataset(tmp_path / "x.nc") as opened:
        assert_same_bits(jobs(opened)[1], jobs(xr.load_dataset(tmp_path / "x.nc"))[1])


def test_more_than_2_to_the_31_elements():
    x = xr.DataArray(np.broadcast_to(np.full(2**16, 2**31 - 128, "float32"), (2**15 + 1, 2**16)), dims=("a", "b"))
    result = x.einfold.fold({"count": xf.count(), "mean": xf.mean()}, over=["a", "b"])
    assert (result["count"], result["mean"]) == (2**31 + 2**16, 2**31 - 128)


def test_a_chunk_of_the_wrong_shape_is_refused():
    lying = da.ones(10, chunks=5).map_blocks(lambda block: block[:2], meta=np.ones(0))
    with pytest.raises(ValueError, match="promises"):
        xr.DataArray(lying, dims="t").einfold.fold(xf.sum(), over="t").compute()


def test_an_array_of_another_library_is_refused():
    class Foreign:
        shape, ndim, dtype = (2,), 1, np.dtype(float)
        __array_function__ = __array_ufunc__ = None

    with pytest.raises(TypeError, match=r"holds a .*Foreign; folds take NumPy arrays"):
        xr.DataArray(Foreign(), dims="t").einfold.fold(xf.sum(), over="t")


@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-1, ::2]])
def test_chunks_are_read_in_place_only_if_they_lie_side_by_side(view):
    whole = random(12, 8)[view]
    chunked = Chunked("x", (np.array([0, 4, 8, 12]), np.array([0, 1, whole.shape[1]])), 8)

    def joined(rows, chunk_at):
        gather = chunked.gather([rows, ((0, whole.shape[1]),)])
        chunks = [chunk_at(*piece.chunk) for piece in gather.pieces]
        found = step._Input(gather, chunks, whole.dtype).within(tuple((0, size) for size in gather.shape))
        stored = np.block([[chunk_at(row, column) for column in (0, 1)] for row in range(3)])
        np.testing.assert_array_equal(found, np.concatenate([stored[slice(*own)] for own in rows]))
        assert not np.shares_memory(step.gathered(gather, chunks), whole)
        return np.shares_memory(found, whole)

    def own_chunk(row, column):
        return whole[4 * row : 4 * row + 4, slice(1, None) if column else slice(1)]

    assert joined(((1, 11),), own_chunk)
    assert not joined(((1, 3), (5, 11)), own_chunk)
    assert not joined(((1, 11),), lambda row, column: own_chunk(2 - row, column))
    assert not joined(((1, 11),), lambda row, column: own_chunk(row, column)[::-1])
    assert not joined(((1, 11),), lambda row, column: own_chunk(row, column).copy())
