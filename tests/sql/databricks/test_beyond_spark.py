"""What only Databricks runs, by its manual, and what the new functions refuse or must raise."""

import polars as pl
import pytest

import lakehouse_assets as lh

DOCUMENT = """{"Shelf": {"books": [{"isbn": "a"}, {}], "bins": [[1, {"k": 2}], [3]], "none": []},
"select": null, "a:b": 1.50, "x": 1, "X": 2}"""


def test_json_paths_follow_databricks_manual(lake):
    wanted = {
        "raw:shelf.books[*].isbn": '["a",null]',
        "raw:shelf.bins[*][0]": "[1,3]",
        "raw:shelf.bins[*][*]": '[1,{"k":2},3]',
        "raw:shelf.bins[0][1].K": "2",
        "raw:shelf.bins[9]": None,
        "raw:shelf.none[*]": "[]",
        "raw:['shelf']": None,
        "raw:['Shelf']['none']": "[]",
        "raw:select": None,
        "raw:`A:B`::decimal(3, 1)::string": "1.5",
        "raw:['X']": "2",
    }
    query = f"SELECT {', '.join(wanted)} FROM (SELECT :raw AS raw)"
    assert lake.sql(query, {"raw": DOCUMENT}).row(0) == tuple(wanted.values())
    with pytest.raises(lh.LakehouseError, match="in several cases"):
        lake.sql("SELECT (:raw):x", {"raw": DOCUMENT})


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("named_struct('a', 1):a", "follows a dot"),
        ("'{}':a[-1]", "expected an index"),
        ("from_json('{}', 'a NUMBER')", "The schema is not like"),
        ("from_json('{}', concat('a', ' INT'))", "Write out the schema"),
        ("from_json('{}', 'a INT', map('allowComments', 'true'))", "not supported"),
        ("transform(array(1), x -> struct(*))", "in a lambda"),
        ("hash(array(1))", "to_json"),
        ("inline(array(1))", "array of structs"),
        ("1 + inline(array(struct(1)))", "stands alone"),
        ("stack(2, 1, 'a')", "differ in type"),
    ],
)
def test_what_cannot_be_matched_is_refused(lake, expression, cause):
    with pytest.raises(lh.LakehouseError, match=cause):
        lake.sql(f"SELECT {expression}")


@pytest.mark.parametrize(
    "expression",
    ["assert_true(n < 2, 'too many')", "if(n < 2, n, raise_error('too many'))"],
)
def test_error_that_sql_raises_is_never_optimised_away(lake, expression):
    table = lake.create("t", pl.DataFrame({"n": [1, 2]}))
    query = f"SELECT {expression} AS v FROM t"
    assert len(lake.sql(f"{query} WHERE n = 1")) == 1
    with pytest.raises(lh.LakehouseError, match="too many"):
        lake.sql(query)
    with pytest.raises(lh.LakehouseError, match="too many"):
        lh.query(query, t=table.scan()).collect()


def test_view_over_json_is_incremental(lake):
    events = lake.create("raw.events", pl.DataFrame({"raw": ['{"k": "a", "n": [1, 2]}'] * 3}))
    query = """SELECT raw:k, sum(aggregate(from_json(raw:n, 'ARRAY<INT>'), 0, (a, x) -> a + x)) AS n
    FROM raw.events GROUP BY ALL"""
    lake.sql(f"CREATE MATERIALIZED VIEW sums REFRESH POLICY INCREMENTAL AS {query}")
    events.append(pl.DataFrame({"raw": ['{"k": "a", "n": [4]}', '{"k": "b"}']}))
    assert lake.sql("REFRESH MATERIALIZED VIEW sums")["mode"].item() == "incremental"
    assert lake.sql("SELECT * FROM sums ORDER BY k").rows() == [("a", 13), ("b", None)]


def test_use_catalog_names_the_root_and_no_second_name_reaches_it(lake):
    lake.sql("CREATE TABLE sales.orders AS SELECT 1 AS id; USE sales")
    with pytest.raises(lh.LakehouseError, match="USE CATALOG prod"):
        lake.sql("SELECT * FROM prod.sales.orders")
    lake.sql("CREATE CATALOG IF NOT EXISTS Prod; USE CATALOG prod")
    assert lake.sql("SELECT current_catalog(), current_schema()").row(0) == ("prod", "default")
    assert lake.sql("SHOW CATALOGS").rows() == [("prod",)]
    lake.sql("CREATE SCHEMA prod.gold; CREATE TABLE PROD.gold.t AS TABLE prod.sales.orders")
    assert lake.sql("USE prod.gold; SELECT id FROM t").item() == 1
    assert len(lake.sql("SHOW TABLES IN prod.sales")) == 1
    for statement in ("USE CATALOG dev", "DROP TABLE dev.sales.orders", "DROP SCHEMA dev.gold"):
        with pytest.raises(lh.LakehouseError, match='one catalog, which is "prod"'):
            lake.sql(statement)
    assert lake.sql("SELECT count(*) FROM spark_catalog.sales.orders").item() == 1


def test_view_that_names_the_catalog_is_read_in_other_sessions(lake, tmp_path):
    lake.sql("USE CATALOG main; CREATE TABLE main.a.t AS SELECT 1 AS n")
    lake.sql("CREATE VIEW v AS SELECT n FROM main.a.t")
    lake.sql("CREATE MATERIALIZED VIEW m AS SELECT n FROM main.default.v")
    other = lh.Lakehouse(tmp_path / "lake")
    other.sql("USE CATALOG dev; INSERT INTO a.t VALUES (2); REFRESH MATERIALIZED VIEW m")
    assert other.sql("SELECT sum(n) FROM v JOIN m USING (n)").item() == 3


def test_show_create_table_makes_the_same_table_again(lake):
    lake.sql(
        r"""CREATE TABLE t (
          `a b` VARCHAR(3) NOT NULL COMMENT 'it\'s \\', s ARRAY<STRUCT<`x``y`: MAP<STRING, INT>>>,
          day DATE, CONSTRAINT known CHECK (day > '2000-01-01')
        ) PARTITIONED BY (day) COMMENT 'mine'
        TBLPROPERTIES ('delta.columnMapping.mode' = 'name', 'team' = 'a')"""
    )
    shown, described = lake.sql("SHOW CREATE TABLE t").item(), lake.sql("DESCRIBE EXTENDED t")
    assert lake.sql(f"DROP TABLE t; {shown}; DESCRIBE EXTENDED t").equals(described)


def test_partitions_and_a_querys_columns_are_listed(lake):
    rows = pl.DataFrame({"p": [10, 9, 10, None], "n": [1, 2, 3, 4]})
    lake.create("t", rows, ["p"])
    assert lake.sql("REFRESH TABLE t; SHOW PARTITIONS t").rows() == [(None,), (9,), (10,)]
    assert lake.sql("DESCRIBE QUERY SELECT p / n AS q FROM t").rows() == [("q", "double", None)]


def test_statement_may_start_with_a_query_in_parentheses(lake):
    query = "(SELECT 2 AS n LIMIT 1) UNION ALL (SELECT 3) UNION SELECT 1 ORDER BY n LIMIT 2"
    assert lake.sql(query).rows() == [(1,), (2,)]
    for query in ("((SELECT 1 n) UNION (SELECT 2))", "(SELECT 2 n)"):
        assert lake.sql(f"{query} ORDER BY n DESC LIMIT 1").rows() == [(2,)]


def test_named_days_follow_the_clock(lake):
    query = """SELECT DATE 'today' = current_date,
    DATE ' Yesterday' + 2 = TRY_CAST('tomorrow' AS DATE),
    TIMESTAMP 'today' = timestamp(current_date), TIMESTAMP 'now' = now(), year(DATE 'epoch')"""
    assert lake.sql(query).row(0) == lh.query(query).collect().row(0) == (*[True] * 4, 1970)
    with pytest.raises(lh.LakehouseError, match="constraint"):
        lake.sql("CREATE TABLE t (d DATE, CONSTRAINT past CHECK (d < DATE 'today'))")


def test_decimals_with_no_common_type_are_rounded_also_where_files_are_skipped(lake):
    table = lake.create("t", pl.select(d=pl.lit("0.996").cast(pl.Decimal(38, 3))))
    wide = "CAST(1 AS DECIMAL(38, 2))"
    query = f"SELECT d FROM t WHERE d = {wide} UNION SELECT {wide}"
    for rows in (lake.sql(query), lh.query(query, t=table.scan()).collect()):
        assert (rows.dtypes, rows.rows()) == ([pl.Decimal(38, 2)], [(1,)])
    assert len(lake.sql(f"SELECT d FROM t WHERE d = {wide}")) == 1


def test_try_cast_does_not_take_a_zones_name_for_unreadable_text(lake):
    assert lake.sql("SELECT try_cast('2026-01-22 10:00:00 noon' AS TIMESTAMP)").item() is None
    with pytest.raises(lh.LakehouseError, match="to_utc_timestamp"):
        lake.sql("SELECT try_cast('2026-01-22 10:00:00 Europe/Paris' AS TIMESTAMP)")
    shifted = lake.sql("SELECT hour(to_utc_timestamp('2026-01-22 10:00:00', 'Europe/Paris'))")
    assert shifted.item() == 9
