"""Creating, replacing, listing and dropping tables."""

import polars as pl
import pytest
from deltalake import DeltaTable

from tests.sql.statements.refusals import refused
from tests.tables import bag, by_delta_rs, files_under, replayed, rows_of


def test_table_is_made_as_declared(lake):
    lake.sql("""
        CREATE SCHEMA Sales;
        CREATE TABLE Sales.Orders (
            id BIGINT NOT NULL COMMENT 'the key', note VARCHAR(9), tags ARRAY<STRING>
        ) USING DELTA PARTITIONED BY (Day DATE) COMMENT "All orders"
        TBLPROPERTIES (owner = 'me', 'DELTA.APPENDONLY' = TRUE)
    """)
    theirs = DeltaTable(lake.table("sales.orders").uri)
    metadata = theirs.metadata()
    assert (metadata.partition_columns, metadata.description) == (["Day"], "All orders")
    assert [field.nullable for field in theirs.schema().fields] == [False, True, True, True]
    assert lake.sql("DESCRIBE TABLE sales.orders").rows()[:5] == [
        ("id", "bigint", "the key"),
        ("note", "varchar(9)", None),
        ("tags", "array<string>", None),
        ("Day", "date", None),
        ("# Partition Information", "", ""),
    ]
    assert ("Comment", "All orders", "") in lake.sql("DESC EXTENDED sales.orders").rows()
    shown = dict(lake.sql("SHOW TBLPROPERTIES sales.orders").rows())
    assert shown.items() > metadata.configuration.items() > {"delta.appendOnly": "true"}.items()
    assert lake.sql("SHOW TBLPROPERTIES sales.orders ('owner')").rows() == [("owner", "me")]
    detail = lake.sql("DESCRIBE DETAIL sales.orders").row(0, named=True)
    assert (detail["id"], detail["numFiles"]) == (metadata.id, 0)
    assert detail["tableFeatures"] == sorted(map(str, theirs.protocol().writer_features))


def test_wrong_table_is_not_made(lake, tmp_path):
    refused(
        lake,
        {
            "CREATE TABLE t (a INT, A INT)": "two columns",
            "CREATE TABLE t AS SELECT 1 AS a, 2 AS a": "two columns",
            "CREATE TABLE t AS SELECT NULL AS a": "CAST it",
            "CREATE TABLE t AS SELECT 1 / id AS a FROM range(2)": "Division by zero",
            "CREATE TABLE t (a INT) AS SELECT 1.5": 'column "a"',
            "CREATE TABLE t (_change_type STRING)": "reserved",
            "CREATE TABLE t (a INT, b INT) PARTITIONED BY (c)": 'no column "c"',
            "CREATE TABLE t (a INT, b INT) PARTITIONED BY (a) CLUSTER BY (b)": "excludes",
            "CREATE TABLE t (a INT) TBLPROPERTIES (delta.appendOnly = maybe)": '"true" or "false"',
            "CREATE TABLE t (a INT) TBLPROPERTIES (delta.minReaderVersion = 3)": "would be 1",
            "REPLACE TABLE t (a INT)": "no table",
        },
    )
    assert not files_under(tmp_path)


@pytest.mark.parametrize("mapping", ["none", "name"])
def test_replacing_a_table_keeps_its_history(lake, mapping):
    properties = "TBLPROPERTIES (delta.enableChangeDataFeed = true{})"
    first = properties.format(f", delta.columnMapping.mode = '{mapping}', old = 1")
    lake.sql(f"CREATE TABLE t CLUSTER BY (b) {first} AS SELECT 1 AS a, 2 AS b")
    refused(lake, {"CREATE TABLE t (a INT)": "exists already"})
    assert lake.sql("CREATE TABLE IF NOT EXISTS t AS SELECT 5 AS z")["version"].item() == 0
    lake.sql(f"CREATE OR REPLACE TABLE t {properties.format('')} AS SELECT a, 'x' AS c FROM t")
    table = lake.table("t")
    assert by_delta_rs(table).to_dicts() == [{"a": 1, "c": "x"}]
    assert by_delta_rs(table, 0).to_dicts() == [{"a": 1, "b": 2}]
    assert replayed(table.changes(0), ["a", "c"]) == bag([(1, "x")])
    assert table.changes(1).collect()["a"].to_list() == [1, 1]
    detail = lake.sql("DESCRIBE DETAIL t").row(0, named=True)
    assert detail["clusteringColumns"] == []
    assert "old" not in detail["properties"]
    assert lake.sql("DESCRIBE HISTORY t LIMIT 1").select("version", "operation").rows() == [
        (1, "CREATE OR REPLACE TABLE AS SELECT")
    ]


def test_schemas_tables_and_views_are_listed_and_dropped(lake):
    lake.create("Crm.People", {"id": pl.Int64})
    lake.sql("CREATE SCHEMA empty; CREATE TABLE a (id INT); CREATE TEMP VIEW v AS SELECT * FROM a")
    lake.sql("INSERT INTO a VALUES (1); USE crm; INSERT INTO people SELECT * FROM v; USE default")
    assert rows_of(lake, "Crm.People") == [(1,)]
    assert lake.sql("SHOW SCHEMAS")["namespace"].to_list() == ["Crm", "default", "empty"]
    assert lake.sql("SHOW TABLES")["tableName"].to_list() == ["People", "a", "v"]
    assert lake.sql("SHOW TABLES IN crm LIKE 'p*|x'").rows() == [("Crm", "People", False)]
    assert lake.sql("SHOW COLUMNS IN a").rows() == [("id",)]
    refused(lake, {"CREATE SCHEMA EMPTY": "exists", "DROP SCHEMA crm": "CASCADE"})
    lake.sql("DROP SCHEMA empty; DROP SCHEMA crm CASCADE; DROP VIEW v; DROP TABLE a")
    assert lake.sql("SHOW TABLES").is_empty()
    assert lake.sql("SHOW SCHEMAS").rows() == [("default",)]
    assert lake.sql("CREATE TABLE a (s STRING)")["version"].item() == 0
