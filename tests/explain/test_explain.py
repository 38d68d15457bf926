"""Plans, as numbers, as text and as a picture."""

from unittest import mock
from xml.etree import ElementTree

import numpy as np
import xarray as xr
from support import no_computing, series

import xeinfold as xf
from xeinfold.kernels import compiler


def test_explain_counts_exactly_and_neither_compiles_nor_computes():
    ds = xr.Dataset({name: (("t", "d"), np.zeros((640, 4))) for name in "qkv"}).chunk(t=160)
    with no_computing(), mock.patch.object(compiler, "compiled", side_effect=AssertionError):
        plan = ds.einfold.explain.attention(over="t", features="d", where=xf.causal("t"))
    assert (plan.tiles_total, plan.tiles_visited, plan.tasks) == (100, 55, 4)
    assert "55 of 100 visited (55.0%): 45 full, 10 partial" in str(plan)
    assert plan.peak_bytes > ds.k.nbytes + ds.v.nbytes


def test_the_picture_shows_skipped_partial_and_full_tiles():
    x = xr.DataArray(np.zeros((192, 2)), dims=("t", "d"))
    html = x.einfold.explain.attention(x, x, x, over="t", features="d", where=xf.causal("t"))._repr_html_()
    skipped, partial, full = (path.get("d") for path in ElementTree.fromstring(html.replace("<br>", "")).iter("path"))
    assert partial == "M0 0h1v1h-1zM1 1h1v1h-1zM2 2h1v1h-1z"
    assert (skipped, full) == ("M1 0h2v1h-2zM2 1h1v1h-1z", "M0 1h1v1h-1zM0 2h2v1h-2z")


def test_names_stay_text_in_html():
    name = '<script>"\n'
    plan = series([1.0], name).einfold.explain.fold(xf.sum(), over=name)
    assert "<script>" not in plan._repr_html_()
    assert "&lt;script&gt;" in plan._repr_html_()


def test_shuffled_labels_in_a_variable_are_named_with_their_remedy():
    ds = xr.Dataset({"x": ("t", np.ones(3000)), "basin": ("t", np.arange(3000) % 50)})
    same = xf.source("basin") == xf.target("basin")
    plans = [
        xf.explain.fold(d, xf.sum("x"), over="t", where=same) for d in (ds, ds.set_coords("basin"), ds.sortby("basin"))
    ]
    assert ["as a coordinate" in str(plan) for plan in plans] == [True, False, False]
