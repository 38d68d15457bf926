"""`smooth` runs along what its kernel relates, and not along what is merely read on both sides."""

import numpy as np
import pytest
import xarray as xr
from support import S, T

import xeinfold as xf

ZONAL = xf.gaussian("lon", 1)
WIDENING = xf.gaussian("lon", 1 / np.cos(T("lat")))
GRID = xr.DataArray(np.arange(12.0).reshape(3, 4) ** 2, {"lat": [0, 0.5, 1.2], "lon": range(4)}).assign_coords(
    ok=("lat", [True, True, False]), limit=("lon", [1, 1, 2, 2]), north=("lat", [0.5, 1.2, 2])
)


@pytest.mark.parametrize(
    ("kernel", "where", "over"),
    [
        (ZONAL, S("ok") & T("ok"), "lon"),
        (ZONAL, S("lat") <= T("lat"), "lon"),
        (WIDENING, abs(S("lat")) < 1, "lon"),
        (WIDENING * np.cos(S("lat")), None, "lon"),
        (ZONAL * (S("ok") | T("ok")), None, "lon"),
        (ZONAL * S("ok") * T("ok"), None, "lon"),
        (xf.where(S("ok") & T("ok"), ZONAL, 0), None, "lon"),
        (ZONAL * (S("lat") < T("limit")), None, "lon"),
        (np.exp(-((xf.offset("lon") * np.cos((S("lat") + T("lat")) / 2)) ** 2)), None, "lon"),
        (np.exp(-((S("lat") - T("lat")) ** 2)) * ZONAL, None, ["lat", "lon"]),
        (xf.gaussian(np.sin(T("lat")) - np.sin(S("lat")), 1) * ZONAL, None, ["lat", "lon"]),
        (np.exp(np.sin(S("lat")) * np.sin(T("lat"))) * ZONAL, None, ["lat", "lon"]),
        (ZONAL * (S("lat") <= T("north")), None, ["lat", "lon"]),
        (1, S("lat") <= T("lat"), "lat"),
    ],
)
def test_default_over(kernel, where, over):
    with xf.set_options(engine="reference"):
        expected = GRID.einfold.smooth(kernel, where=where, over=over)
        xr.testing.assert_identical(GRID.einfold.smooth(kernel, where=where), expected)
