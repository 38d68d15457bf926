"""Check an installed xeinfold; with the argument `sql`, its extra too."""

import sys
from importlib.resources import files

import numpy as np
import xarray as xr

import xeinfold as xf

assert xf.__file__.startswith(sys.prefix), xf.__file__
assert (files(xf) / "py.typed").is_file()
assert not {"numba", "datafusion", "torch"} & set(sys.modules)

ds = xr.Dataset({"q": (("t", "d"), np.ones((3, 2))), "v": ("t", [1.0, 3.0, 8.0])})
np.testing.assert_allclose(ds.einfold.attention("q", "q", "v", over="t", features="d", where=xf.causal("t")), [1, 2, 4])
np.testing.assert_allclose(ds.v.chunk(2).einfold.smooth(xf.window("t", 1)), [2, 4, 5.5])
if "sql" in sys.argv:
    context = xf.Context().from_dataset("a", xr.Dataset({"v": ("t", np.arange(2000.0))}), chunks={"t": 500})
    query = "SELECT a.t, AVG(b.v) AS v FROM a JOIN a b ON b.t <= a.t GROUP BY a.t ORDER BY a.t"
    assert context.explain_folds(query).folds
    np.testing.assert_allclose(context.sql(query).to_pandas().v, np.arange(2000) / 2)
print("the installed package works")
