"""Sources with equal labels are folded together first."""

import pytest
import xarray as xr
from support import S, assert_close, check, random, series

import xeinfold as xf

pytestmark = pytest.mark.usefixtures("as_if_large")


@pytest.mark.parametrize(
    "aggregate",
    [xf.mean(weights=xf.gaussian("time.dayofyear", 9) * S("w")), xf.sum(S("x") * S("w")), xf.count(), xf.max()],
    ids=repr,
)
def test_repeated_labels_are_folded_first(aggregate):
    time = xr.date_range("2000", periods=1500)
    x = series(random(1500, gaps=0.2), "time", time=time, w=("time", abs(random(1500, seed=1, gaps=0.1)))).rename("x")
    options = {"over": "time", "where": xf.window("time.dayofyear", 20), "onto": {"dayofyear": range(1, 367)}}
    assert "scattered into groups" in str(x.einfold.explain.fold(aggregate, **options))
    result = check(lambda y: y.einfold.fold(aggregate, **options), x, 200)
    assert_close(result, x[::-1].einfold.fold(aggregate, **options))
