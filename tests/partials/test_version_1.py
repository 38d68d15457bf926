"""States of the first format. The files in version_1/ are never written again, and every release must open them."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from saving import assert_same
from support import S
from xarray.groupers import BinGrouper, SeasonResampler, TimeResampler

import xeinfold as xf

FOLDER = Path(__file__).parent / "version_1"


def record(calendar="standard"):
    """Numbers that follow from no generator, so that they stay the same."""
    time = xr.date_range("2000-01-20", periods=8, freq="25D", calendar=calendar, unit="ns")
    x = [[1e300, 281.5], [0.1, np.nan], [-1e300, 279.25], [1e-300, 283.125], [7, 280], [np.inf, 290], [-2, 1], [3, 5]]
    return xr.Dataset(
        {
            "x": (("time", "place"), x, {"units": "K", "valid_min": np.float32(-9)}),
            "y": ("time", np.array([1, 4, 2, 8, 5, 7, 3, 6.5], "float32")),
            "n": ("time", [3, -1, 4, 2**61, -5, 9, 2, 6]),
            "big": ("time", np.array([1, 2**64 - 1, 3, 4, 5, 6, 7, 8], "uint64")),
            "word": ("time", ["ash", "", "élan", "oak", "ash", "fir", "oak", "elm"]),
            "lag": ("time", np.array([5, 1, "NaT", 7, 2, 3, 9, 4], "m8[s]")),
            "grade": ("time", pd.Categorical(list("bacabbca"), list("cba"), ordered=True)),
        },
        {"time": time, "place": ["here", "there"]},
    )


def labelled():
    ds = record()[["x"]].drop_vars("place").assign_attrs(title="labels", flag=True, sizes=(1, {"a": b"\xff"}))
    ds = ds.assign_coords(a=("place", ["p", "q"]), b=("place", [1, 2])).set_index(place=["a", "b"])
    return ds.assign_coords(
        zoned=pd.date_range("2000", periods=2, tz="Asia/Tokyo", unit="ns"),
        period=pd.period_range("2000", periods=2, freq="Q"),
        kind=pd.CategoricalIndex([2, 1], [3, 2, 1]),
        mixed=np.array([1, "a", None], object),
        height=2.0,
    ).assign(area=("place", np.array([1, -9], "int16"), {"_FillValue": np.int16(-9)}))


SUMS = {
    "count": xf.count("x"),
    "any": xf.any(S("n") < 0),
    "all": xf.all(S("n") < 9),
    "sum": xf.sum("x"),
    "integers": xf.sum("n"),
    "mean": xf.mean("y"),
    "softmax": xf.mean("x", log_weights="y"),
    "logsumexp": xf.logsumexp("y"),
    "std": xf.std("y", ddof=1),
    "corr": xf.corr("x", "y", weights="y"),
}
PICKS = {
    "min": xf.min("x"),
    "big": xf.max("big"),
    "word": xf.max("word"),
    "grade": xf.min("grade"),
    "when": xf.max_by("time", "y", k=3),
    "by_word": xf.min_by("n", "word"),
    "middle": xf.mean("time"),
    "lag": xf.sum("lag"),
}
# The data, the aggregate and the other arguments. Each file has the state of the first six times.
CASES = {
    "sums": (record, SUMS, {"by": "time.quarter"}),
    "picks": (record, PICKS, {"by": {"time": TimeResampler("QS")}, "skipna": False}),
    "cftime": (lambda: record("360_day"), xf.max_by("time", "x"), {"by": {"time": SeasonResampler(["DJF", "MAM"])}}),
    "labels": (labelled, xf.mean(), {"by": xf.bins("time", ["2000-01-01", "2000-04-01", "2001-01-01"])}),
    "keys": (
        record,
        xf.count("x"),
        {"by": ["grade", {"y": BinGrouper([0, 4.5, 9])}], "where": S("n").isin(range(9)) | (S("word") == "fir")},
    ),
}


def as_plain(result):
    """In texts that do not depend on the code that is tested. Those of floats are exact."""
    ds = result.to_dataset(name="result") if isinstance(result, xr.DataArray) else result
    plain = {"attrs": {key: str(value) for key, value in ds.attrs.items()}}
    for name, own in ds.variables.items():
        attrs = {key: str(value) for key, value in own.attrs.items()}
        values = own.to_index() if name in ds.indexes else own.values.flat
        dtype = own.dtype.str if isinstance(own.dtype, np.dtype) else str(own.dtype)
        plain[name] = {"dims": list(own.dims), "type": dtype, "values": list(map(str, values)), "attrs": attrs}
    return plain


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    with zipfile.ZipFile(FOLDER / "zarr.zip") as archive:
        archive.extractall(folder)
    return folder


@pytest.mark.parametrize("name", CASES)
def test_a_stored_state_finishes_as_it_did_and_merges_with_a_new_one(name, stores):
    make, aggregate, arguments = CASES[name]
    expected, ds = json.loads((FOLDER / "expected.json").read_text("utf-8"))[name], make()
    new = xf.partial(ds.isel(time=slice(6, None)), aggregate, over="time", **arguments)
    for old in xr.load_dataset(FOLDER / f"{name}.nc"), xr.open_zarr(stores / f"{name}.zarr"):
        assert old.attrs["xeinfold_format_version"] == 1
        assert as_plain(xf.finish(old).compute()) == expected
        assert_same(xf.finish(xf.merge([old, new])), xf.fold(ds, aggregate, over="time", **arguments))
