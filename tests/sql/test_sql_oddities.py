"""Unusual SQL is fused or declined, and never meets an error of ours."""

import pytest
from test_sql import assert_same_rows, clean, contexts

FOLD = "SELECT q.t, SUM(q.x * k.x) AS y FROM q JOIN k ON q.d = k.d GROUP BY q.t"
OPERANDS = [
    "CAST(k.x AS DECIMAL(9, 3))::double", "TRY_CAST(k.x AS INT)", "k.x + NULL", "k.x * pi()", "k.t % 2", "k.t << 1",
    "coalesce(k.x, 0)", "length(k.t::text)", "[1, 2, 3][k.d + 1]", "named_struct('a', k.x)['a']", "power(k.x, k.d)",
    "((k.d > 0) IS TRUE)::int",
    "(k.d IN (0, 1))::int", "(SELECT MAX(x) FROM v) * k.x", "arrow_cast(k.x, 'Float16')::double",
    "date_part('day', k.t::int::date)", "(k.t::timestamp > now())::int", "k.x * 18446744073709551615",
]  # fmt: skip
CONDITIONS = [
    "k.t::timestamp < DATE '2000-01-01'", "k.t::text LIKE '1%'", "k.t IN (SELECT t FROM v WHERE t < 3)", "false",
    "k.t NOT IN (1, 3, 5, 7)", "k.t IN (1, 3, 5, NULL)", "EXISTS (SELECT 1 FROM v WHERE v.t = k.t + 5)", "k.t < 2.5",
    "k.t::decimal(9, 2) < 2.5::decimal(9, 2)", "k.t < 2 OR k.d < 1", "k.t::text::bytea <> X'31'", "NOT (k.t < 4)",
    "k.t::timestamp + INTERVAL '1 month' > '1970-01-02'", "k.t::timestamptz < '2000-01-01T00:00:00Z'",
]  # fmt: skip
QUERIES = [
    *(f"SELECT q.t, SUM({x}) AS y FROM q, k GROUP BY q.t" for x in OPERANDS),
    *(f"SELECT q.t, SUM(k.x) AS y FROM q, k WHERE {condition} GROUP BY q.t" for condition in CONDITIONS),
    *(f"SELECT t, round(y, 5) AS y FROM ({FOLD}) k WHERE {c}" for c in CONDITIONS if "k.d" not in c),
    "SELECT q.t, k.d, SUM(k.x) AS y FROM q, k GROUP BY ROLLUP (q.t, k.d)",
    "SELECT q.t, k.t AS u, k.d, q.d AS e, SUM(k.x) OVER (), row_number() OVER (ORDER BY q.t, k.t, k.d, q.d) FROM q, k",
    "SELECT q.t, COUNT(), COUNT(1), SUM(n) FROM q, (VALUES (1), (2)) v(n) GROUP BY q.t",
    "SELECT q.t, SUM(value) FROM q, generate_series(1, 3) GROUP BY q.t",
    "SELECT q.t FROM q, k GROUP BY q.t HAVING SUM(k.x * q.x) > 0",
    f"SELECT DISTINCT ON (t) t, y FROM ({FOLD})",
    f"SELECT t FROM ({FOLD}) EXCEPT SELECT t FROM q WHERE t < 3",
    f"SELECT unnest([t, t + 20]) AS t, y FROM ({FOLD})",
    f"SELECT 1 AS one FROM ({FOLD})",
    "WITH RECURSIVE r AS (SELECT 1 AS t UNION ALL SELECT t + 1 FROM r WHERE t < 3) "
    f"SELECT * FROM r JOIN ({FOLD}) USING (t)",
]


@pytest.mark.parametrize("query", QUERIES, ids=range(len(QUERIES)))
def test_unusual_queries_give_the_hosts_rows(query):
    assert_same_rows(*contexts(clean()), query)
