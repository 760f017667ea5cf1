"""The advice of each error about a table or a statement leads to success. `...` tries again."""

import shutil
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

from tests.guards.advice import cases, folder, follow

pytestmark = pytest.mark.slow

ALTER = "ALTER TABLE t "
MAP = ALTER + "SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name')"
CHECK = ALTER + "ADD CONSTRAINT c CHECK (n > 0)"
PARTITION = "CREATE OR REPLACE TABLE t PARTITIONED BY (n) AS SELECT * FROM t"
CLUSTER = ALTER + "CLUSTER BY (n)"
MERGE = "MERGE INTO t USING ({}) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET {}"
TWICE = "SELECT 1 AS id, explode(array(1, 2)) AS n"
FIRST = f"SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY id ORDER BY n) r FROM ({TWICE}))"
ROW = pl.DataFrame({"id": [2], "n": [2]})
FIRST_COMMIT = f"_delta_log/{0:020}.json"


def setting(key, value):
    return f"{ALTER}SET TBLPROPERTIES ('{key}' = '{value}')"


def on_t(method, *arguments, **options):
    return lambda lake: getattr(lake.table("t"), method)(*arguments, **options)


def create(rows, **options):
    return lambda lake: lake.create("u", rows, **options)


def parquet(**files):
    def write(_):
        for name, rows in files.items():
            (path := Path("files", name.replace("_", "="), "0.parquet")).parent.mkdir(
                parents=True, exist_ok=True
            )
            rows.write_parquet(path)

    return write


def damage(pattern):
    def act(lake):
        shutil.copytree(folder(lake, "t"), "backup")
        max(folder(lake, "t").glob(pattern)).write_bytes(b"")

    return act


def from_backup(_):
    shutil.copytree("backup", "lake/default/t", dirs_exist_ok=True)


STATEMENTS = [
    ("Use IF NOT EXISTS, OR REPLACE", "CREATE TABLE t (a INT)",
     ["CREATE TABLE IF NOT EXISTS t (a INT)", "CREATE OR REPLACE TABLE t (a INT)"]),
    ("Use IF NOT EXISTS", "CREATE SCHEMA s; CREATE SCHEMA s", "CREATE SCHEMA IF NOT EXISTS s"),
    ("add CASCADE", "CREATE TABLE s.u (a INT); DROP SCHEMA s", "DROP SCHEMA s CASCADE"),
    ("Use OR REPLACE", ["CREATE TEMPORARY VIEW v AS SELECT 1"] * 2,
     "CREATE OR REPLACE TEMPORARY VIEW v AS SELECT 1"),
    ("delta.`path`", "CREATE TABLE u (a INT) LOCATION './u'", "CREATE TABLE delta.`./u` (a INT)"),
    ("Use AS SELECT", "CREATE TABLE u LIKE t", "CREATE TABLE u AS SELECT * FROM t"),
    ("whole columns", "CREATE TABLE u (a INT, d DATE) PARTITIONED BY (year(d))",
     "CREATE TABLE u (a INT, d DATE) PARTITIONED BY (d)"),
    ("Name the columns", ALTER + "CLUSTER BY AUTO", CLUSTER),
    ("Rename one", "CREATE TABLE u (a INT, A INT)", "CREATE TABLE u (a INT, b INT)"),
    ("CAST it", "CREATE TABLE u AS SELECT NULL a", "CREATE TABLE u AS SELECT CAST(NULL AS INT) a"),
    ("ADD CONSTRAINT", "CREATE TABLE u (n INT CHECK (n > 0))", CHECK),
    ("Drop it first", [CHECK, CHECK], [ALTER + "DROP CONSTRAINT c", ...]),
    ("Turn on the feature", setting("delta.minReaderVersion", 3),
     setting("delta.enableDeletionVectors", "true")),
    ("move that", ALTER + "RENAME TO u",
     [lambda lake: folder(lake, "t").rename("lake/default/u"), "SELECT * FROM u"]),
    ("Add it, fill it, then SET NOT NULL", ALTER + "ADD COLUMN a INT NOT NULL",
     [ALTER + "ADD COLUMN a INT", "UPDATE t SET a = 1", ALTER + "ALTER COLUMN a SET NOT NULL"]),
    ("Turn that on", ALTER + "RENAME COLUMN n TO m", [MAP, ..., "SELECT m FROM t"]),
    ("Turn that on", [CHECK, ALTER + "DROP COLUMN id"], [MAP, ...]),
    ("DROP CONSTRAINT first", [MAP, CHECK, ALTER + "RENAME COLUMN n TO m"],
     [ALTER + "DROP CONSTRAINT c", ...]),
    ("CREATE OR REPLACE TABLE", [PARTITION, ALTER + "DROP COLUMN n"],
     "CREATE OR REPLACE TABLE t AS SELECT id FROM t"),
    ("Add another first", [MAP, ALTER + "DROP COLUMN id", ALTER + "DROP COLUMN n"],
     [ALTER + "ADD COLUMN a INT", ...]),
    ("Change the clustering columns", [MAP, CLUSTER, ALTER + "DROP COLUMN n"],
     [ALTER + "CLUSTER BY (id)", ...]),
    ("CREATE OR REPLACE TABLE", ALTER + "ALTER COLUMN n TYPE STRING",
     "CREATE OR REPLACE TABLE t AS SELECT id, CAST(n AS STRING) n FROM t"),
    ("Add a CHECK constraint",
     "CREATE TABLE u (s STRUCT<p: INT>); ALTER TABLE u ALTER COLUMN s.p SET NOT NULL",
     "ALTER TABLE u ADD CONSTRAINT c CHECK (s.p IS NOT NULL)"),
    ("Mend the row", [CHECK, "INSERT INTO t VALUES (2, 0)"], "INSERT INTO t VALUES (2, 1)"),
    ("Fill it in", "CREATE TABLE u (a INT NOT NULL); INSERT INTO u VALUES (NULL)",
     "INSERT INTO u VALUES (1)"),
    ("Set the property to false", [setting("delta.appendOnly", "true"), "DELETE FROM t"],
     [setting("delta.appendOnly", "false"), ...]),
    ("optimized with zorder_by", [PARTITION, ALTER + "CLUSTER BY (id)"],
     "OPTIMIZE t ZORDER BY (id)"),
    ("make a new table", [CLUSTER, PARTITION], PARTITION.replace("TABLE t", "TABLE u")),
    ("Leave it out", [PARTITION, "OPTIMIZE t ZORDER BY (id, n)"], "OPTIMIZE t ZORDER BY (id)"),
    ("Leave that out", [CLUSTER, "OPTIMIZE t ZORDER BY (id)"], "OPTIMIZE t"),
    ("Set some first", "OPTIMIZE t FULL", [CLUSTER, ...]),
    ("Leave at least one out", PARTITION.replace("(n)", "(id, n)"), PARTITION),
    ("Overwrite the table with a scan", [MAP, "RESTORE t TO VERSION AS OF 0"],
     "INSERT OVERWRITE t SELECT * FROM t VERSION AS OF 0"),
    ("Start after the version",
     ["CREATE OR REPLACE TABLE t AS SELECT id, 'x' n FROM t", "INSERT INTO t VALUES (2, 'y')",
      on_t("changes", 0)], on_t("changes", 2)),
    ("Turn it on", "SELECT * FROM table_changes('t', 0)",
     [setting("delta.enableChangeDataFeed", "true"), "SELECT * FROM table_changes('t', 1)"]),
    ("List the columns", "INSERT INTO t VALUES (2)", "INSERT INTO t (id) VALUES (2)"),
    ("widen the condition", "INSERT INTO t REPLACE WHERE id = 1 SELECT 2, 2",
     "INSERT INTO t REPLACE WHERE id <= 2 SELECT 2, 2"),
    ("Convert the value", "UPDATE t SET n = true", "UPDATE t SET n = CAST(true AS BIGINT)"),
    ("list the columns", MERGE.format("SELECT 1 id", "*"), MERGE.format("SELECT 1 id", "n = 2")),
    ("row_number()", MERGE.format(TWICE, "*"), MERGE.format(f"{FIRST} WHERE r = 1", "*")),
    ("Cast one", "SELECT true + 1", "SELECT CAST(true AS INT) + 1"),
    ("Write TIMESTAMP", "SELECT '2026-01-01' + INTERVAL 1 DAY",
     "SELECT TIMESTAMP '2026-01-01' + INTERVAL 1 DAY"),
    ("in a subquery", "UPDATE t SET n = max(n)",
     "UPDATE t SET n = (SELECT max(n) FROM t)"),
    ("Use CAST", "SELECT TRY_CAST(array('1') AS ARRAY<INT>)",
     "SELECT CAST(array('1') AS ARRAY<INT>)"),
    ("Add parentheses", "SELECT 'a' || 1 + 2", "SELECT 'a' || (1 + 2)"),
    ("Name each parameter", "SELECT ?", lambda lake: lake.sql("SELECT :id", {"id": 1})),
    ("LATERAL VIEW", "SELECT explode(array(1)), explode(array(2))",
     "SELECT explode(array(1)), b FROM t LATERAL VIEW explode(array(2)) AS b"),
    ("write VERSION AS OF", "SELECT * FROM t TIMESTAMP AS OF 0", "SELECT * FROM t VERSION AS OF 0"),
    ("pass 0", "SELECT regexp_extract('a', 'a')", "SELECT regexp_extract('a', 'a', 0)"),
    ("date_trunc()", "SELECT trunc(current_date, 'day')", "SELECT date_trunc('day', current_date)"),
    ("CONVERT TO DELTA", [parquet(**{".": ROW}), "CREATE TABLE delta.`./files` (a INT)"],
     "CONVERT TO DELTA parquet.`./files`"),
    ("PARTITIONED BY", [parquet(p_x=ROW), "CONVERT TO DELTA parquet.`./files`"],
     "CONVERT TO DELTA parquet.`./files` PARTITIONED BY (p STRING)"),
    ("another type",
     [parquet(p_x=ROW), "CONVERT TO DELTA parquet.`./files` PARTITIONED BY (p INT)"],
     "CONVERT TO DELTA parquet.`./files` PARTITIONED BY (p STRING)"),
    ("drop that one first", "CREATE TABLE delta.`./lake/default/t/u` (a INT); DROP TABLE t",
     "DROP TABLE delta.`./lake/default/t/u`; DROP TABLE t"),
    ("Set it or", [setting("delta.enableDeletionVectors", "true"),
                   setting("lakehouse.iceberg", "true")],
     [setting("delta.enableDeletionVectors", "false"), ...]),
]  # fmt: skip

METHODS = [
    ("Open it with table()", lambda lake: lake.create("t", ROW), on_t("scan")),
    ("pass a pl.DataFrame", create({"id": [1]}), create(pl.DataFrame({"id": [1]}))),
    ("Rename the column", create({"_change_type": pl.String}), create({"change": pl.String})),
    (".cast(pl.String)", create(pl.select(a=pl.time(1))),
     create(pl.select(a=pl.time(1).cast(pl.String)))),
    ("total_microseconds", create(pl.select(a=pl.duration(days=1))),
     create(pl.select(a=pl.duration(days=1).dt.total_microseconds()))),
    ("Use text, an integer", create({"a": pl.Int8, "b": pl.List(pl.Int8)}, partition_by="b"),
     create({"a": pl.Int8, "b": pl.String}, partition_by="b")),
    ("Use text, a number", create({"b": pl.Boolean}, cluster_by="b"),
     create({"b": pl.Int8}, cluster_by="b")),
    ("merge_schema=True", on_t("append", ROW.with_columns(a=1)),
     on_t("append", ROW.with_columns(a=1), merge_schema=True)),
    (".cast(pl.Int64)", on_t("append", ROW.cast(pl.String)),
     on_t("append", ROW.cast(pl.String).cast(pl.Int64))),
    ("Pass a Polars DataFrame", on_t("append", [{"id": 2}]), on_t("append", ROW)),
    ("pl.lit(True)", on_t("delete", "id = 1"), on_t("delete", pl.lit(True))),
    ("use update()", on_t("upsert", ROW.select("id"), "id"),
     on_t("update", pl.col("id") == 1, {"n": 2})),
    ("Keep one row", on_t("upsert", pl.concat([ROW, ROW]), "id"), on_t("upsert", ROW, "id")),
    ("with an append first", on_t("upsert", ROW.with_columns(a=1), "a", merge_schema=True),
     [on_t("append", ROW.with_columns(a=0), merge_schema=True), ...]),
    ("widen the condition", on_t("overwrite", ROW, pl.col("id") == 1),
     on_t("overwrite", ROW, pl.col("id") <= 2)),
    ("a name of your own", on_t("append", ROW, idempotency_key=1),
     on_t("append", ROW, idempotency_key=("nightly-load", 42))),
    ("Pass a datetime", on_t("scan", timestamp="soon"),
     on_t("scan", timestamp="2999-01-22T10:00Z")),
    ("Force it", on_t("vacuum", timedelta(0)), on_t("vacuum", timedelta(0), force=True)),
    ("Pass a timedelta", on_t("vacuum", 7), on_t("vacuum", timedelta(days=7))),
    ("from a backup", [damage(FIRST_COMMIT), "SELECT * FROM t"], [from_backup, ...]),
    ("from a backup", [damage("*.parquet"), "DELETE FROM t WHERE id = 1"], [from_backup, ...]),
    ("remove it to give that commit up", [on_t("append", ROW), damage("_delta_log/*.json"), MAP],
     [lambda _: max(Path("lake/default/t/_delta_log").glob("*.json")).unlink(), ...]),
    ("to an earlier version",
     [setting("delta.enableDeletionVectors", "true"),
      on_t("append", pl.select(id=pl.int_range(2, 99), n=1)), "DELETE FROM t WHERE id = 2",
      damage("**/*.bin"), "SELECT * FROM t"], [on_t("restore", 2), ...]),
]  # fmt: skip


@cases([*STATEMENTS, *METHODS])
def test_following_the_advice_succeeds(lake, tmp_path, monkeypatch, advice, provoking, advised):
    monkeypatch.chdir(tmp_path)
    lake.create("t", pl.DataFrame({"id": [1], "n": [1]}))
    follow(lake, advice, provoking, advised)
