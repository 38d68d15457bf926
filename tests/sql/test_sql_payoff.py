"""A query is fused only where that pays, whatever the chunks."""

import numpy as np
import pytest
import xarray as xr
from test_sql import assert_same_rows, attention, clean, contexts

pytestmark = pytest.mark.as_users_run_it


def flat(*shape):
    return xr.Dataset({"x": (("t", "c"), np.broadcast_to(1.0, shape))})


TABLES = {
    "big": flat(4000, 500),
    "small": flat(400, 500),
    "pairs": flat(2000, 1),
    "lopsided": flat(4000, 500).assign_coords(t=np.arange(4000).clip(100)),
    "even": flat(4000, 500).assign_coords(t=np.arange(4000) // 100),
}


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("SELECT c, AVG(x) FROM big GROUP BY c", None),
        ("SELECT c, AVG(x) FROM small GROUP BY c", "so few rows"),
        ("SELECT c, AVG(x) FROM big WHERE t < 10 GROUP BY c", "so few rows"),
        ("SELECT AVG(x) FROM big WHERE c = 3", None),
        ("SELECT COUNT(*) FROM big", "knows how many"),
        ("SELECT COUNT(x) FROM big", None),
        ("SELECT x - AVG(x) OVER (PARTITION BY c) FROM small", None),
        ("SELECT a.t, SUM(b.x) FROM pairs a JOIN pairs b ON b.t < a.t GROUP BY a.t", None),
        ("SELECT a.t, SUM(b.x) FROM pairs a JOIN pairs b USING (t) GROUP BY a.t", None),
        ("SELECT a.t, SUM(b.x) FROM big a JOIN big b ON a.x = b.x GROUP BY a.t", "hashing"),
        ("SELECT c, SUM(x) FROM lopsided GROUP BY c", "padding"),
        ("SELECT c, SUM(x) FROM even GROUP BY c", None),
    ],
)
@pytest.mark.parametrize("chunk", [100, 4000])
def test_what_would_not_pay_is_declined_with_its_reason(query, reason, chunk):
    report = contexts(TABLES, chunk)[0].explain_folds(query)
    assert len(report.folds) == (reason is None), report
    assert reason is None or reason in report.declined[0]


def test_a_join_is_fused_however_small():
    ours, host = contexts(clean())
    report = ours.explain_folds(attention())
    assert (len(report.folds), report.declined) == (1, [])
    assert_same_rows(ours, host, attention())
