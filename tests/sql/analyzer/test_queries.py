import random
from contextlib import nullcontext
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import duckdb
import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.storage import clock
from tests.tables import actions, bag

TABLES = {
    "a": pl.DataFrame(
        {
            "id": [1, 2, 3, 4, 5, None],
            "k": [1, 1, 2, None, 3, 3],
            "s": ["x", "y", None, "x", "", "z"],
        }
    ),
    "b": pl.DataFrame({"k": [1, 2, 2, None, 9], "v": [10, 20, None, 40, 50]}),
}
# These mean the same in both engines.
QUERIES = [
    *(f"SELECT * FROM a {how} JOIN b ON a.k = b.k" for how in ("", "LEFT", "RIGHT", "FULL OUTER")),
    *(f"SELECT k, a.k, id, v FROM a {how} JOIN b USING (k)" for how in ("LEFT", "RIGHT", "FULL")),
    *(f"SELECT * FROM a {how} JOIN b ON a.k = b.k" for how in ("SEMI", "ANTI")),
    "SELECT id, v FROM a NATURAL JOIN b",
    "SELECT id, (SELECT count(*) FROM (SELECT a.id AS w) WHERE w > 2) FROM a",
    "SELECT id, w FROM a LEFT JOIN LATERAL (SELECT * FROM (SELECT a.k AS w) WHERE w = 1) ON true",
    "SELECT id FROM a WHERE NOT EXISTS (SELECT 1 FROM (SELECT a.id AS w, v FROM b) WHERE w > 2)",
    "SELECT id, v FROM a, b WHERE id < 3 AND v > 30",
    "SELECT x.id, y.id FROM a x JOIN (a y JOIN b ON y.k = b.k) ON x.id = y.id + 1 WHERE y.id > 1",
    "SELECT id FROM a LEFT JOIN b ON a.k = b.k WHERE v IS NULL",
    "SELECT id FROM a LEFT JOIN b ON a.k = b.k WHERE b.k IS NULL",
    "SELECT id FROM (SELECT id, b.k FROM a LEFT JOIN b ON a.k = b.k) WHERE k IS NULL OR k = 2",
    "SELECT id FROM a WHERE k IN (SELECT k FROM b)",
    "SELECT id FROM a WHERE k NOT IN (SELECT k FROM b)",
    "SELECT id FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE b.k = a.k AND a.id = 1)",
    "SELECT id, (SELECT max(v) FROM b WHERE b.k = a.k) FROM a",
    "SELECT id, m FROM a, LATERAL (SELECT min(v) AS m FROM b WHERE b.k = a.k)",
    (
        "WITH c AS (SELECT * FROM a), d(n) AS (SELECT id FROM c WHERE id < 3) "
        "SELECT * FROM c JOIN d ON id > n WHERE id > 3"
    ),
    "WITH a AS (SELECT id + 1 AS id FROM a) SELECT * FROM a WHERE id = 6",
    "SELECT * FROM (SELECT id, count(*) OVER () AS n FROM a) WHERE id = 1",
    "SELECT * FROM (SELECT id FROM a ORDER BY id NULLS LAST LIMIT 2 OFFSET 1) WHERE id > 2",
    "SELECT k, count(*) AS n, min(s) FROM a GROUP BY k HAVING n > 1",
    "SELECT k + 1 AS j, sum(id) AS id FROM a GROUP BY j HAVING sum(id) > 3",
    "SELECT s, count(id) FROM a GROUP BY ALL",
    "SELECT k, s, count(*), grouping(s) FROM a GROUP BY ROLLUP (k, s)",
    "SELECT k, s, count(*) FROM a GROUP BY GROUPING SETS ((k), (s), ())",
    "SELECT DISTINCT k FROM a ORDER BY k",
    "SELECT id + 1 AS n, n * 2 FROM a",
    "SELECT k FROM a UNION SELECT k FROM b",
    "SELECT k FROM a UNION ALL SELECT 1.5 ORDER BY 1 NULLS LAST LIMIT 3",
    "SELECT k FROM a EXCEPT ALL SELECT k FROM b",
    "SELECT 7 UNION SELECT k FROM a INTERSECT SELECT k FROM b",
    (
        "SELECT id, sum(id) OVER (ORDER BY id NULLS LAST ROWS 1 PRECEDING), "
        "lag(s, 1, 'none') OVER w, first_value(s) OVER w FROM a "
        "WINDOW w AS (PARTITION BY k ORDER BY id NULLS LAST)"
    ),
    "SELECT id FROM a QUALIFY row_number() OVER (PARTITION BY k ORDER BY id DESC) = 1",
    "SELECT k, rank() OVER (ORDER BY count(*)) FROM a GROUP BY k",
]


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """Each row has a file of its own, so that any filter which wrongly skips one shows."""
    lake = lh.Lakehouse(tmp_path_factory.mktemp("lake"))
    for name, rows in TABLES.items():
        table = lake.create(name, rows.schema)
        for row in rows.iter_slices(1):
            table.append(row)
    return lake


@pytest.mark.parametrize("query", QUERIES)
def test_query_gives_the_rows_that_duckdb_gives(filled, query):
    with duckdb.connect() as peer:
        for name, rows in TABLES.items():
            peer.register(name, rows)
        assert bag(filled.sql(query)) == bag(peer.sql(query).fetchall())


@pytest.mark.parametrize(
    ("query", "rows"),
    [
        ("SELECT DEFAULT.A.ID FROM Default.A WHERE `Id` = 1", [(1,)]),
        ("SELECT * EXCEPT (k) FROM a WHERE id = 1", [(1, "x")]),
        ("SELECT * FROM b JOIN a USING (k) WHERE id = 1", [(1, 10, 1, "x")]),
        ("SELECT -id AS id FROM a WHERE id < 3 ORDER BY id", [(-2,), (-1,)]),
        ("SELECT s FROM a WHERE id < 3 ORDER BY -id", [("y",), ("x",)]),
        ("SELECT k, sum(id) id FROM a GROUP BY k HAVING id = 4", [(None, 4)]),
        ("SELECT count(*) FROM a GROUP BY k WITH ROLLUP ORDER BY ALL DESC LIMIT 1", [(6,)]),
        ("SELECT r.* FROM (SELECT struct(id, s) AS r FROM a WHERE id = 1)", [(1, "x")]),
        ("SELECT id, explode(array(7, 8)) FROM a WHERE id = 1", [(1, 7), (1, 8)]),
        (
            "SELECT id, e FROM a LATERAL VIEW OUTER explode(array()) x AS e WHERE id = 1",
            [(1, None)],
        ),
        ("SELECT * FROM posexplode(map('a', 1))", [(0, "a", 1)]),
        ("SELECT sum(id) FROM range(1, 4)", [(6,)]),
        ("SELECT id FROM a WHERE k - 1 <> 0 AND id / (k - 1) = 3", [(3,)]),
        ("VALUES (1, 'a'), (2.5, NULL)", [(1, "a"), (2.5, None)]),
        ("(SELECT 1) /* a /* nested */ comment; */ -- and another;", [(1,)]),
    ],
)
def test_query_is_read_as_spark_reads_it(filled, query, rows):
    assert filled.sql(query).rows() == rows


def test_table_is_read_at_a_version_or_a_time_or_by_path(lake):
    start = datetime(2026, 1, 22, 10, tzinfo=UTC)
    for hour, statement in enumerate(
        [
            "CREATE TABLE t TBLPROPERTIES (delta.enableChangeDataFeed = true) AS SELECT 0 AS n",
            "UPDATE t SET n = 1",
            "UPDATE t SET n = 2",
        ]
    ):
        with clock.using((start + timedelta(hours=hour)).timestamp):
            lake.sql(statement)
    uri = lake.table("t").uri
    for table in [
        "t VERSION AS OF 1",
        "t FOR VERSION AS OF :version x",
        "t@v1",
        "default.t@V1 AS x",
        "t@20260122113000000",
        "t TIMESTAMP AS OF '2026-01-22 12:30:00+01:00'",
        "t TIMESTAMP AS OF TIMESTAMP '2026-01-22 12:00:00' - INTERVAL 1 SECOND",
        f"delta.`{uri}` VERSION AS OF 1",
        f"delta.`{uri}@v1`",
    ]:
        assert lake.sql(f"SELECT n FROM {table}", {"version": 1}).item() == 1, table
    assert lake.sql("SELECT * FROM t JOIN t@v0 old ON t.n > old.n").rows() == [(2, 0)]

    def versions(bounds):
        found = lake.sql(f"SELECT DISTINCT _commit_version FROM table_changes({bounds}) ORDER BY 1")
        return found.to_series().to_list()

    assert versions("'T', 1") == [1, 2]
    assert versions("'default.t', 0, 1") == [0, 1]
    assert versions("'t', '2026-01-22 10:30:00', '2026-01-22 11:30:00'") == [1]
    assert versions("'t', '2026-01-22 11:00:00'") == [1, 2]
    assert versions(f"'delta.`{uri}`', '2026-01-01', 0") == [0]
    with pytest.raises(lh.LakehouseError, match=r"no version 3\. The log has versions 0 to 2"):
        lake.sql("SELECT * FROM t@v3")


def test_changes_that_were_not_recorded_are_refused(lake):
    lake.sql("CREATE TABLE t AS VALUES (1), (2); DELETE FROM t WHERE col1 = 1")
    with pytest.raises(lh.LakehouseError, match=r"feed was off at version 1\. Turn it on"):
        lake.sql("SELECT * FROM table_changes('t', 1)")
    lake.sql("ALTER TABLE t SET TBLPROPERTIES (delta.enableChangeDataFeed = true); DELETE FROM t")
    with pytest.raises(lh.LakehouseError, match="Start at version 2"):
        lake.sql("SELECT * FROM table_changes('t', 0)")
    assert lake.sql("SELECT col1, _change_type FROM table_changes('t', 2)").rows() == [
        (2, "delete")
    ]


def numbered(n):
    return pl.DataFrame(
        {
            "id": [n, n + 1],
            "small": pl.Series([n, n + 1], dtype=pl.Int8),
            "part": [f"p{n}"] * 2,
            "price": pl.Series([Decimal(n), Decimal(n)], dtype=pl.Decimal(10, 2)),
            "day": [date(2026, 1, 1 + n)] * 2,
            "seen": [datetime(2026, 1, 1 + n, tzinfo=ZoneInfo("Asia/Tokyo"))] * 2,
        }
    )


@pytest.mark.parametrize("mapping", ["none", "name"])
def test_files_that_a_filter_rules_out_are_not_opened(lake, mapping):
    properties = {"delta.enableDeletionVectors": "true", "delta.columnMapping.mode": mapping}
    table = lake.create("t", numbered(0), "part", properties=properties)
    table.append(numbered(10))
    table.delete(pl.col("id") == 11)
    for file in Path(table.uri).glob("*=p0/*.parquet"):
        file.write_bytes(b"damaged")
    for where in [
        "id >= 10",
        "id IN (10, 11, 70) AND upper(part) <> 'x'",
        "5 < small OR id BETWEEN 8 AND 9",
        "part = :part",
        "price = 10",
        "day > date_add('2026-01-01', 3)",
        "seen >= '2026-01-10 15:00:00'",
    ]:
        assert lake.sql(f"SELECT id FROM t WHERE {where}", {"part": "p10"}).rows() == [(10,)], where
    through = (
        "WITH c AS (SELECT id AS n FROM t) SELECT n FROM c JOIN range(20) ON n = id WHERE n > 5"
    )
    assert lake.sql(through).rows() == [(10,)]
    lake.sql("UPDATE t SET small = 0 WHERE id = 10")
    lake.sql(
        "MERGE INTO t USING (SELECT 10 AS id) s ON t.id = s.id "
        "WHEN MATCHED THEN UPDATE SET small = 1"
    )
    lake.sql("DELETE FROM t WHERE part = 'p0'")
    assert len(actions(table, "remove")) == 1
    assert lake.sql("SELECT id, small FROM t").rows() == [(10, 1)]


@pytest.mark.slow
def test_skipping_and_pushdown_never_change_a_result(lake):
    values = {
        "i": ["NULL", "-128", "0", "1", "127"],
        "d": ["NULL", "-0.01", "0", "0.99", "1.00"],
        "f": ["NULL", "-0.0D", "1D", "double('NaN')", "double('inf')"],
        "s": ["NULL", "''", "'1'", "'a'", "'é'"],
        "t": ["NULL", "'2026-01-01'", "'2026-01-01 00:00:00.000001'", "'9999-12-31'"],
    }
    numbers = ["NULL", "0", "1", "0.995", "1.0", "-0.01", "128", "1e0", "'1'", "double('NaN')"]
    others = {"i": numbers, "d": numbers, "f": numbers, "t": [*values["t"], "DATE '2026-01-01'"]}
    draw = random.Random(7)
    lake.sql(
        "CREATE TABLE t (n INT, i TINYINT, d DECIMAL(3, 2), f DOUBLE, s STRING, t TIMESTAMP) "
        "TBLPROPERTIES (delta.appendOnly = true)"
    )
    for n in range(0, 16, 2):
        rows = (", ".join([str(n + m), *map(draw.choice, values.values())]) for m in (0, 1))
        lake.sql(f"INSERT INTO t VALUES ({'), ('.join(rows)})")

    def condition(depth):
        column = draw.choice(list(values))
        one, other = (draw.choice(others.get(column, values[column])) for _ in range(2))
        if depth:
            return f"({condition(depth - 1)} {draw.choice(['AND', 'OR'])} {condition(depth - 1)})"
        operator = draw.choice(["=", "<>", "<", "<=", ">", ">=", "<=>"])
        return draw.choice(
            [
                f"{column} {operator} {one}",
                f"{one} {operator} {column}",
                f"{column} {draw.choice(['', 'NOT'])} IN ({one}, {one})",
                f"{column} BETWEEN {one} AND {other}",
                f"{column} IS {draw.choice(['', 'NOT'])} NULL",
            ]
        )

    wheres = [condition(draw.choice([0, 0, 1])) for _ in range(150)]
    # In the result's columns, a condition is evaluated on every row.
    truth = lake.sql(
        f"SELECT n, {', '.join(f'{it} AS c{n}' for n, it in enumerate(wheres))} FROM t"
    )
    for n, where in enumerate(wheres):
        expected = truth.filter(f"c{n}").select("n")
        assert bag(lake.sql(f"SELECT n FROM t WHERE {where}")) == bag(expected), where
        # A change is refused if it picks a row, and so shows whether it does.
        with (
            pytest.raises(lh.LakehouseError, match="append-only")
            if expected.height
            else nullcontext()
        ):
            lake.sql(f"DELETE FROM t WHERE {where}")
