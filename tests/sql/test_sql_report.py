"""explain_folds speaks in the query's own words."""

import re

import pytest
import xarray as xr
from support import random
from test_sql import attention, clean, contexts

MADE_UP = re.compile(r"\b[srtic]\d+\b|xeinfold_|__common|Int64\(|Float64\(")


def explained(query):
    ds = xr.Dataset({"x": (("hour", "lat"), random(30, 4))})
    report = contexts(clean() | {"era": ds})[0].explain_folds(query)
    assert not MADE_UP.search(repr(report)), report
    return report


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("SELECT lat, SUM(x) FROM era GROUP BY lat", "sum over era.hour (30), for each era.lat (4)"),
        ("SELECT lat, SUM(x) FROM era e GROUP BY lat", "sum over e.hour (30), for each e.lat (4)"),
        ("SELECT lat, SUM(x * 2) FROM era GROUP BY lat", "fused     sum(era.x * 2) GROUP BY era.lat"),
        ("SELECT a.hour, SUM(a.x * b.x) FROM era a JOIN era b USING (lat) GROUP BY 1", "b.hour (30)"),
        ("SELECT x - MAX(x) OVER (PARTITION BY lat) FROM era", "for each era.lat (4)"),
        (attention(), "over k.t (12)"),
    ],
    ids=range(6),
)
def test_folds_go_by_the_users_names(query, words):
    assert words in repr(explained(query))


@pytest.mark.parametrize(
    ("query", "part"),
    [
        ("SELECT lat, SUM(x), approx_distinct(hour) FROM era GROUP BY lat", "approx_distinct(era.hour)"),
        ("SELECT q.t, SUM(k.x) FROM q FULL JOIN k ON q.t = k.t GROUP BY 1", "FULL JOIN ON q.t = k.t"),
        ("SELECT SUM(x) FROM era WHERE cbrt(x) > 1.5", "WHERE cbrt(era.x) > 1.5"),
    ],
    ids=range(3),
)
def test_a_reason_follows_the_part_that_it_is_about(query, part):
    report = explained(query)
    assert f"declined  {part}\n          reason: {report.declined[0]}" in repr(report)
