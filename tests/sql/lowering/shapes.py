"""Queries of every relational shape, which mean the same in Spark and in DuckDB, and their data."""

import polars as pl

SCHEMAS = {
    "a": {"id": pl.Int64, "k": pl.Int32, "x": pl.Int64, "s": pl.String},
    "b": {"id": pl.Int64, "k": pl.Int64, "y": pl.Int64, "s": pl.String},
    "c": {"id": pl.Int64, "k": pl.Int32, "z": pl.Int64},
}


def rows(draw, table, count):
    """Few values, many nulls and some duplicates, so that every case of a join arises."""
    choices = {"id": range(12), "s": [None, "p", "q", ""]}
    columns = {
        name: [draw.choice(choices.get(name, [None, 0, 1, 2, 3, 4])) for _ in range(count)]
        for name in SCHEMAS[table]
    }
    return pl.DataFrame(columns, SCHEMAS[table])


_OUTER = ("LEFT", "RIGHT", "FULL")
_CONDITIONS = (
    "a.k = b.k",
    "a.k = b.k AND a.x < b.y",
    "a.k IS NOT DISTINCT FROM b.k AND a.s = b.s",
    "a.x < b.y",
    "a.k = b.k OR a.x = b.y",
    "a.k + 1 = b.k AND a.x > 1 AND b.y > 1",
    "b.y = 2",
    "false",
)
JOINS = [
    *(
        f"SELECT * FROM a {kind} JOIN b ON {condition}"
        for kind in ("", *_OUTER, "SEMI", "ANTI")
        for condition in _CONDITIONS
    ),
    *(f"SELECT k, a.k, b.k, x, y FROM a {kind} JOIN b USING (k)" for kind in _OUTER),
    *(
        f"SELECT x, y FROM a {kind} JOIN b ON a.k = b.k WHERE {where}"
        for kind in _OUTER
        for where in ("y > 1", "x > 1", "y IS NULL", "x = 1 OR y = 1", "coalesce(y, 1) = 1")
    ),
    "SELECT id, k, z, x FROM a NATURAL JOIN c",
    "SELECT count(*) FROM a, b",
    "SELECT x, y, z FROM a, b, c WHERE a.k = c.k AND b.id = c.id AND x <> y",
    "SELECT x, y, z FROM a, b LEFT JOIN c ON b.k = c.k WHERE a.id = b.id + 1",
    "SELECT x, y, z FROM a FULL JOIN (b LEFT JOIN c ON b.k = c.k AND y < z) ON a.id = b.id",
    "SELECT * FROM a, b WHERE (a.k = b.k AND x = 1 AND y > 1) OR (a.k = b.k AND x > 2 AND y < 2)",
    "SELECT x, y FROM a, b WHERE a.k = b.k AND a.k = b.y AND b.k = a.k",
    "SELECT x, one FROM a LEFT JOIN (SELECT k, 1 AS one FROM b) b USING (k) WHERE one IS NULL",
    "SELECT x, y FROM a LEFT JOIN b ON a.k = b.k AND x IN (SELECT z FROM c)",
    "SELECT x, y FROM a JOIN b ON a.k = b.k AND EXISTS (SELECT 1 FROM c WHERE z = x AND c.k = y)",
    "SELECT x, n FROM a, LATERAL (SELECT count(*) AS n FROM b WHERE b.k = a.k)",
    "SELECT x, w FROM a, LATERAL (SELECT x + 1 AS w WHERE x > 1)",
    "SELECT x, y FROM a LEFT JOIN LATERAL (SELECT y FROM b WHERE b.k <= a.k) ON true",
    (
        "SELECT x, y FROM a, LATERAL "
        "(SELECT y FROM b WHERE b.k = a.k ORDER BY y DESC NULLS LAST LIMIT 2 OFFSET 1)"
    ),
]

_INNER = (
    "SELECT y FROM b",
    "SELECT y FROM b WHERE y > 1",
    "SELECT y FROM b WHERE y > 9",
    "SELECT y FROM b WHERE b.k = a.k",
    "SELECT y + 1 FROM b WHERE b.k = a.k AND b.id <> a.id",
    "SELECT max(y) FROM b WHERE b.k < a.k GROUP BY s",
    "SELECT count(*) FROM b WHERE b.k = a.k",
    "SELECT y FROM b WHERE b.k = a.k UNION SELECT z FROM c WHERE c.id = a.id",
)
SUBQUERIES = [
    *(
        shape.format(inner)
        for inner in _INNER
        for shape in (
            "SELECT * FROM a WHERE x IN ({})",
            "SELECT * FROM a WHERE x NOT IN ({})",
            "SELECT id, x, x IN ({}) FROM a",
            "SELECT * FROM a WHERE s = 'p' OR x IN ({})",
            "SELECT * FROM a WHERE EXISTS ({})",
            "SELECT * FROM a WHERE NOT EXISTS ({})",
            "SELECT id, CASE WHEN x > 0 AND EXISTS ({}) THEN 1 ELSE 2 END FROM a",
        )
    ),
    *(
        f"SELECT id, k, ({inner}) FROM a"
        for inner in (
            "SELECT max(y) FROM b",
            "SELECT max(y) + a.x FROM b",
            "SELECT a.x + 1",
            "SELECT count(*) + 1 FROM b WHERE b.k = a.k",
            "SELECT count(*) FROM b WHERE b.k IS NOT DISTINCT FROM a.k",
            "SELECT count(*) FROM b WHERE b.k = a.k HAVING count(*) < 2",
            "SELECT coalesce(min(y), -1) FROM b WHERE b.k = a.k + 1 OR b.s = a.s",
            "SELECT min(y + a.x) FROM b WHERE b.k = a.k",
            "SELECT DISTINCT s FROM b WHERE b.s = a.s",
            "SELECT count(*) FROM b WHERE b.k = a.k GROUP BY b.k",
            "SELECT y FROM b WHERE b.k = a.k ORDER BY y NULLS LAST LIMIT 1",
            "SELECT count(*) FROM b JOIN c ON b.id = c.id AND c.k = a.k",
            "SELECT count(z) FROM b LEFT JOIN (SELECT * FROM c WHERE c.k = a.k) c USING (id)",
            (
                "SELECT count(*) FROM (SELECT * FROM b WHERE b.k = a.k) b "
                "FULL JOIN (SELECT * FROM c WHERE c.k = a.k) c ON y = z"
            ),
            "SELECT max(r) FROM (SELECT rank() OVER (ORDER BY b.id) r FROM b WHERE k = a.k)",
            "SELECT count(*) FROM (SELECT s FROM b WHERE b.k = a.k GROUP BY GROUPING SETS (s, y))",
            "SELECT count(*) FROM b WHERE y > (SELECT min(z) FROM c WHERE c.k = a.k)",
            "SELECT count(*) FROM b WHERE k = a.k AND EXISTS (SELECT 1 FROM c WHERE z = a.x)",
        )
    ),
    "SELECT * FROM a WHERE 2 IN (SELECT y FROM b)",
    "SELECT * FROM a WHERE (k, x) IN (SELECT k, y FROM b)",
    "SELECT * FROM a WHERE x IN (SELECT y FROM b ORDER BY y DESC NULLS LAST LIMIT 2)",
    "SELECT * FROM a WHERE EXISTS (SELECT 1 FROM b WHERE b.k = a.k LIMIT 1)",
    "SELECT * FROM a WHERE EXISTS (SELECT 1 FROM b WHERE a.x > 2)",
    "SELECT * FROM (SELECT id, x IN (SELECT y FROM b) AS found FROM a) WHERE found",
    "SELECT x, z FROM a, c WHERE a.k = c.k AND x IN (SELECT y FROM b) AND z < (SELECT 3)",
    "SELECT * FROM a WHERE x > (SELECT avg(x) FROM a other WHERE other.k = a.k)",
    "SELECT x FROM a, b WHERE a.k = b.k AND y = 1 AND x < (SELECT max(x) FROM a WHERE k = b.k)",
    "SELECT k FROM a GROUP BY k HAVING count(*) > (SELECT count(*) FROM b WHERE b.k = a.k)",
    "SELECT k FROM a GROUP BY k HAVING EXISTS (SELECT 1 FROM b WHERE y = max(a.x))",
    "SELECT k, (SELECT count(*) FROM b WHERE b.k = a.k) FROM a GROUP BY GROUPING SETS (k, s)",
    "SELECT sum((SELECT count(*) FROM b WHERE b.k = a.k)) FROM a",
    "SELECT (SELECT max(y) FROM b WHERE b.k = a.k) AS most, count(*) FROM a GROUP BY most",
    "VALUES ((SELECT max(y) FROM b)), (7)",
]

OTHERS = [
    *(
        f"SELECT k, s FROM a {operator} {copies} SELECT k, s FROM b"
        for operator in ("UNION", "INTERSECT", "EXCEPT")
        for copies in ("", "ALL")
    ),
    "SELECT count(*) FROM (SELECT x FROM a UNION ALL SELECT y FROM b)",
    "SELECT * FROM (SELECT x, 'a' AS t FROM a UNION ALL SELECT NULL, 'b' FROM b) WHERE t = 'b'",
    "SELECT x FROM a UNION SELECT y FROM b UNION ALL SELECT z FROM c UNION ALL SELECT 7",
    "SELECT x FROM a UNION ALL SELECT y FROM b UNION SELECT z FROM c EXCEPT SELECT 1",
    "SELECT k FROM (SELECT k, x FROM a UNION SELECT k, y FROM b) UNION SELECT z FROM c",
    (
        "SELECT x, row_number() OVER (ORDER BY x NULLS LAST) "
        "FROM (SELECT x FROM a UNION ALL SELECT y FROM b)"
    ),
    "SELECT x, lag(x) OVER (ORDER BY x NULLS LAST) FROM (SELECT x FROM a ORDER BY id)",
    (
        "SELECT x, lag(n) OVER (ORDER BY n) FROM "
        "(SELECT x, row_number() OVER (ORDER BY x NULLS LAST) AS n FROM a) ORDER BY n LIMIT 3"
    ),
    (
        "SELECT row_number() OVER (ORDER BY x NULLS LAST), x "
        "FROM (SELECT x FROM a ORDER BY -x NULLS LAST LIMIT 5)"
    ),
    "SELECT k, s, grouping_id(k, s), count(*) FROM a GROUP BY CUBE (k, s)",
    "SELECT 1 FROM a",
    "SELECT x, count(*) OVER (PARTITION BY k + x, s) FROM a",
    "SELECT x, x, x AS again FROM a",
    "SELECT DISTINCT k, x + 1 FROM a",
    "SELECT count(*), sum(x), min(s) FROM a WHERE x > 9",
    "SELECT 'all', count(*) FROM a GROUP BY 1",
    "SELECT k % 2, k % 2 + 1, count(DISTINCT x), sum(x) FROM a GROUP BY k % 2 HAVING max(x) > 1",
    "SELECT * FROM (SELECT k, sum(x) AS total FROM a GROUP BY k) WHERE k > 1 AND total > 1",
    *(
        f"SELECT k, s, grouping(k), grouping(s), sum(k), count(*) FROM a GROUP BY {sets}"
        for sets in (
            "ROLLUP (k, s)",
            "CUBE (k, s)",
            "GROUPING SETS ((k, s), (k), (k))",
            "s, CUBE (k)",
        )
    ),
    "SELECT * FROM (SELECT k, count(*) FROM a GROUP BY ROLLUP (k)) WHERE k IS NULL",
    "SELECT k, sum(x), rank() OVER (ORDER BY sum(x) NULLS LAST) FROM a GROUP BY k",
    "SELECT * FROM (SELECT k, x, sum(x) OVER (PARTITION BY k) FROM a) WHERE k > 1 AND x > 1",
    (
        "SELECT k, x, count(*) OVER () FROM a "
        "QUALIFY dense_rank() OVER (PARTITION BY k ORDER BY x NULLS LAST) = 1"
    ),
    "SELECT x, k FROM a ORDER BY x DESC NULLS LAST, k NULLS FIRST LIMIT 3 OFFSET 1",
    "SELECT * FROM (SELECT x FROM a ORDER BY -x NULLS LAST LIMIT 4) WHERE x < 4",
    "SELECT x FROM (SELECT * FROM a ORDER BY x NULLS LAST) LIMIT 3",
    "SELECT count(*) FROM (SELECT * FROM a LIMIT 3)",
    "SELECT * FROM a LIMIT 0",
    (
        "WITH t AS (SELECT k, sum(x) AS total FROM a GROUP BY k) "
        "SELECT * FROM t, t other WHERE t.k = other.k + 1 AND t.total > (SELECT min(total) FROM t)"
    ),
    (
        "WITH t AS (SELECT a.k, y FROM a JOIN b USING (id)), u AS (SELECT k FROM t WHERE y > 1) "
        "SELECT k FROM u UNION ALL SELECT y FROM t UNION ALL SELECT k FROM u"
    ),
    (
        "SELECT id, (WITH t AS (SELECT max(y) AS m FROM b WHERE b.k = a.k) "
        "SELECT t.m + u.m FROM t, t u) FROM a"
    ),
    "SELECT x, name FROM a JOIN (VALUES (1, 'one'), (2, NULL)) v(k, name) USING (k)",
    "SELECT x, r.i FROM a JOIN range(1, 4) r(i) ON i = x",
    "SELECT id FROM a WHERE k <> 0 AND x % k = 1",
    "SELECT rest FROM (SELECT x % k AS rest, k FROM a) WHERE k <> 0",
    "SELECT x FROM a JOIN b ON a.id = b.id WHERE y <> 0 AND x % y = 0",
    "SELECT * FROM a UNPIVOT (v FOR name IN (k, x))",
    "SELECT * FROM a UNPIVOT INCLUDE NULLS (v FOR name IN (k AS key, x))",
    "SELECT * FROM (SELECT k, s, x FROM a) PIVOT (sum(x) FOR s IN ('p', 'q' AS queue))",
]

ALL = [*JOINS, *SUBQUERIES, *OTHERS]
