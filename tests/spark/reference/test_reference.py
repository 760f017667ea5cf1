"""Spark with Delta as the reference. One file, so that one JVM serves all of it.

LAKEHOUSE_TEST_ROUNDS=10 runs ten histories of each kind.
"""

import importlib.util
import os
import re
import shutil
from datetime import timedelta
from itertools import count, pairwise
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable
from polars.testing import assert_frame_equal

import lakehouse_assets as lh
from tests.delta.log.foreign_logs import with_change_files_alone, with_inline_vector
from tests.delta.transaction.test_large_files import awkward_rows
from tests.spark.reference.driver import JARS, Spark, SparkError
from tests.spark.reference.histories import (
    COLUMNS,
    MARKS,
    History,
    Ours,
    Theirs,
    frame,
    literal,
    net_change,
    quoted,
    spark_bag,
)
from tests.tables import bag, land

pytestmark = pytest.mark.server

ROUNDS = int(os.environ.get("LAKEHOUSE_TEST_ROUNDS", "1"))
FEED = {"delta.enableChangeDataFeed": "true", "delta.checkpointInterval": "4"}
VECTORS = {"delta.enableDeletionVectors": "true"}
PARTITIONS = ("part", "flag", "price", "day", "local", "instant")


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    if not (importlib.util.find_spec("pyspark") and shutil.which("java") and JARS.is_dir()):
        pytest.skip("needs Java, and Spark with Delta's jars from `make parts`")
    spark = Spark(tmp_path_factory.mktemp("spark"))
    yield spark
    spark.stop()


def follow(spark, history, writers):
    """After each step the one who did not write it reads the table, and both read the feed."""
    table, start = history.table, history.table.version + 1
    for writer in history.run(writers):
        assert bag(table.scan()) == history.expected()
        if isinstance(writer, Ours):
            rows = spark.sql(f"SELECT * FROM {quoted(table)}")
            assert spark_bag(rows, history.names) == history.expected()
    for version in history.versions:
        assert bag(table.scan(version)) == history.expected(version)
    # Spark reads no feed across a column that is renamed or dropped.
    for before, after in pairwise(history.versions):
        old, new = (history.versions[at][0] for at in (before, after))
        if old.keys() <= new.keys():
            names = ["id", *new]
            was, now = (history.expected(at, names) for at in (before, after))
            feed = table.changes(before + 1, after).collect()
            if old.keys() == new.keys() or not feed.filter(_change_type="delete").height:
                assert net_change(feed, names) == (now - was, was - now)
        else:
            assert_same_feed(spark, table, start, before)
            start = before + 1
    assert_same_feed(spark, table, start, table.version)


def assert_same_feed(spark, table, start, end):
    if start <= end:
        ours = table.changes(start, end).collect()
        theirs = spark.sql(f"SELECT * FROM table_changes_by_path('{table.uri}', {start}, {end})")
        names = [name for name in ours.columns if not theirs or name in theirs[0]]
        assert {"id", *MARKS} <= set(names)
        assert spark_bag(theirs, names) == bag(ours.select(names))


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize(
    "layout",
    [
        {"partition_by": PARTITIONS, "properties": FEED | VECTORS},
        {"cluster_by": ("part", "day"), "properties": FEED | {"delta.columnMapping.mode": "name"}},
    ],
    ids=["partitions and vectors", "clustering and mapping"],
)
def test_spark_reads_every_version_that_we_write(spark, lake, layout, seed):
    table = lake.create("t", frame(), **layout)
    fixed = layout.get("partition_by") or layout["cluster_by"]
    history = History(table, f"ours {seed} {fixed}", fixed=fixed, is_mapped="cluster_by" in layout)
    follow(spark, history, [Ours(lake, "t")])


def made_by_spark(spark, lake, tmp_path, clauses, properties):
    frame().write_parquet(tmp_path / "empty.parquet")
    listed = ", ".join(f"'{key}' = '{value}'" for key, value in properties.items())
    spark.sql(
        f"CREATE TABLE delta.`{tmp_path}/lake/default/t` USING DELTA {clauses} "
        f"TBLPROPERTIES ({listed}) AS SELECT * FROM parquet.`{tmp_path}/empty.parquet`"
    )
    return lake.table("t")


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_we_read_every_version_that_spark_writes(spark, lake, tmp_path, seed):
    properties = {"delta.checkpointPolicy": "v2", "delta.columnMapping.mode": "id"}
    clauses = f"PARTITIONED BY ({', '.join(PARTITIONS)})"
    table = made_by_spark(spark, lake, tmp_path, clauses, FEED | VECTORS | properties)
    history = History(table, f"theirs {seed}", fixed=PARTITIONS, is_mapped=True)
    follow(spark, history, [Theirs(spark, table, tmp_path)])
    # Our checkpoint, after Spark's, is all that is left of the log.
    for _ in range(4 - table.version % 4):
        history.take(history.append, Ours(lake, "t"))
    for path in Path(table.uri, "_delta_log").glob("0*"):
        if int(path.name[:20]) < table.version:
            path.unlink()
    rows = spark.sql(f"SELECT * FROM {quoted(table)}")
    assert spark_bag(rows, history.names) == bag(table.scan()) == history.expected()


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_we_and_spark_take_turns_on_one_table(spark, lake, tmp_path, seed):
    layout = {"partition_by": PARTITIONS} if seed % 2 else {"cluster_by": ("part", "day")}
    mapping = {"delta.columnMapping.mode": ["none", "name", "id"][seed % 3]}
    table = lake.create("t", frame(), **layout, properties=FEED | VECTORS | mapping)
    history = History(table, f"turns {seed}", fixed=PARTITIONS, is_mapped=bool(seed % 3))
    follow(spark, history, [Ours(lake, "t"), Theirs(spark, table, tmp_path)])
    # Spark reads log-compaction files but writes none.
    DeltaTable(table.uri).compact_logs(table.version - 1, table.version)
    Ours(lake, "t").sql("REORG TABLE {} APPLY (PURGE)")
    table.vacuum(timedelta(0), force=True)
    assert bag(table.scan()) == history.expected()
    rows = spark.sql(f"SELECT * FROM {quoted(table)}")
    assert spark_bag(rows, history.names) == history.expected()


def test_spark_skips_no_file_wrongly_by_our_statistics(spark, lake):
    """A file for each row, and a condition for each row on all of its columns."""
    columns = {name: it for name, it in COLUMNS.items() if not it[0].is_nested()}
    rows = [
        {"id": n} | {name: values[n % len(values)] for name, (_, values) in columns.items()}
        for n in range(5)
    ]
    table = lake.create("t", frame(columns))
    for row in rows:
        table.append(frame(columns, [row]))
    where = " OR ".join(
        " AND ".join(f"`{name}` = {literal(value)}" for name, value in row.items()) for row in rows
    )
    found = spark.sql(f"SELECT id FROM {quoted(table)} WHERE {where}")
    assert sorted(row["id"] for row in found) == [0, 1, 2, 3, 4]
    # NaN is above every number, also beside a small one in its file.
    table.overwrite(frame(columns, [{"id": 1, "double": 0.1}, {"id": 2, "double": float("nan")}]))
    assert spark.sql(f"SELECT id FROM {quoted(table)} WHERE `double` > 5") == [{"id": 2}]


def test_spark_reads_large_files_and_their_vectors(spark, lake):
    """These have several row groups, other encodings, and each kind of Roaring container."""
    number, some = pl.col("id"), awkward_rows()
    rows = pl.concat([some] * (140_000 // some.height + 1)).with_columns(
        id=pl.row_index().cast(int)
    )
    table = lake.create("t", rows, properties=VECTORS)
    scattered = pl.when(number < 2**16).then(number % 3 == 0).otherwise(number % 1000 == 0)
    dead = scattered | (number > 135_000)
    table.delete(dead)
    theirs = pl.DataFrame(spark.arrow(f"SELECT * FROM {quoted(table)}"))
    assert_frame_equal(theirs.sort("id").cast(rows.schema), rows.remove(dead))
    # It skips pages by their bounds here, and must still count positions from the file's start.
    found = spark.sql(
        f"SELECT id FROM {quoted(table)} WHERE id BETWEEN 40000 AND 40005 ORDER BY id"
    )
    assert [row["id"] for row in found] == [40000, 40001, 40003, 40004]


raw = lh.bronze("raw", lh.Files("*.csv", schema=dict.fromkeys(["id", "shop", "at"], pl.Int64)))


@lh.silver(raw, write=lh.Upsert(["id"], sequence_by="at"))
def orders(raw):
    return raw.select("id", "shop", "at")


@lh.gold(orders)
def totals(orders):
    return orders.group_by("shop").agg(orders=pl.len(), ids=pl.col("id").sum())


def test_refreshes_carry_on_after_spark_changes_their_tables(spark, lake, tmp_path):
    numbers = count(1)

    def deliver(*rows):
        number = next(numbers)
        lines = "".join(f"{key},{shop},{number},x\n" for key, shop in rows)
        land(tmp_path, f"{number:02}.csv", "id,shop,at,odd name (x)\n" + lines)

    def refreshed(expected):
        """The modes of the silver table and of the view."""
        reports = lake.refresh(totals, strategy="incremental")
        if expected[2] == 10:
            lake.verify(totals)
        else:  # Spark's edit is no row of the input.
            with pytest.raises(lh.VerifyError) as raised:
                lake.verify(totals)
            assert raised.value.differences.keys() == {orders.name}
        assert bag(lake.table(orders).scan().select("id", "shop")) == bag(expected.items())
        return reports[orders.name].mode, reports[totals.name].mode

    deliver((1, 10), (2, 10), (3, 20))
    refreshed({1: 10, 2: 10, 3: 20})
    bronze, silver, gold = (quoted(lake.table(each)) for each in (raw, orders, totals))
    first = lake.table(orders).version

    spark.sql(f"UPDATE {silver} SET shop = 30 WHERE id = 2")
    deliver((4, 20))
    assert refreshed({1: 10, 2: 30, 3: 20, 4: 20}) == ("incremental", "incremental")

    spark.sql(f"OPTIMIZE {bronze}")
    spark.sql(f"OPTIMIZE {silver}")
    assert refreshed({1: 10, 2: 30, 3: 20, 4: 20}) == ("skip", "skip")

    spark.sql(f"DELETE FROM {gold} WHERE shop = 10")
    assert refreshed({1: 10, 2: 30, 3: 20, 4: 20}) == ("skip", "rebuild")

    # The restore takes the cursor back with it, so order 4 is taken in again.
    spark.sql(f"RESTORE TABLE {silver} TO VERSION AS OF {first}")
    assert refreshed({1: 10, 2: 10, 3: 20, 4: 20}) == ("incremental", "rebuild")

    spark.sql("SET spark.databricks.delta.retentionDurationCheck.enabled = false")
    spark.sql(f"VACUUM {silver} RETAIN 0 HOURS")
    spark.sql("RESET spark.databricks.delta.retentionDurationCheck.enabled")
    with pytest.raises(lh.LakehouseError, match="vacuumed"):
        lake.table(orders).scan(first + 1)
    deliver((1, 40), (5, 10))
    assert refreshed({1: 40, 2: 10, 3: 20, 4: 20, 5: 10}) == ("incremental", "incremental")

    lake.maintain(totals, retain=timedelta(0), force=True)
    for dataset in (raw, orders, totals):
        ours = lake.table(dataset).scan().collect()
        theirs = spark.sql(f"SELECT * FROM {quoted(lake.table(dataset))}")
        assert spark_bag(theirs, ours.columns) == bag(ours)


def test_pipeline_follows_a_table_that_spark_writes(spark, lake, tmp_path):
    source, name = lh.external("crm.visits", uri=str(tmp_path / "v")), f"delta.`{tmp_path}/v`"

    @lh.gold(source)
    def by_shop(visits):
        return visits.group_by("shop").agg(pl.col("n").sum())

    @lh.silver(lh.changes(source), write=lh.Append())
    def trail(changes):
        return changes.select("id", kind="_change_type")

    def refreshed(statement, expected, *datasets):
        spark.sql(statement)
        reports = lake.refresh(by_shop, *datasets, strategy="incremental")
        assert dict(lake.table(by_shop).scan().collect().rows()) == expected
        return reports[by_shop.name].mode

    spark.sql(
        f"CREATE TABLE {name} (id INT, shop STRING, n INT) TBLPROPERTIES ("
        "'delta.enableChangeDataFeed' = 'true', 'delta.enableRowTracking' = 'true', "
        "'delta.columnMapping.mode' = 'name', 'delta.enableTypeWidening' = 'true')"
    )
    insert = f"INSERT INTO {name} VALUES (1, 'a', 5), (2, 'a', 6), (3, 'b', 7)"
    merge = (
        f"MERGE INTO {name} t "
        "USING (SELECT * FROM VALUES (1, 'b', 1), (4, 'c', 2) AS v(id, shop, n)) s "
        "ON t.id = s.id WHEN MATCHED AND s.n <> t.n THEN UPDATE SET * "
        "WHEN NOT MATCHED THEN INSERT *"
    )
    assert refreshed(insert, {"a": 11, "b": 7}, trail) == "rebuild"
    expected = {"a": 6, "b": 8, "c": 2}
    assert refreshed(merge, expected, trail) == "incremental"
    assert refreshed(merge, expected, trail) == "skip"
    kinds = dict(lake.table(trail).scan().group_by("kind").len().collect().rows())
    assert kinds == {"insert": 4, "update_preimage": 1, "update_postimage": 1}
    widen = f"ALTER TABLE {name} ALTER COLUMN n TYPE DECIMAL(12, 2)"
    assert refreshed(widen, expected) == "rebuild"
    unmap = f"ALTER TABLE {name} SET TBLPROPERTIES ('delta.columnMapping.mode' = 'none')"
    assert refreshed(unmap, expected) == "rebuild"
    with pytest.raises(lh.LakehouseError, match="column mapping"):
        lake.table(tmp_path / "v").changes(0)


def test_tutorial_leaves_the_same_rows_in_both(spark, lake):
    page = (Path(__file__).parents[3] / "docs/start/tutorial.md").read_text()
    blocks = re.findall(r"```sql\n(.*?)```\n```text\n(.*?)```", page, re.DOTALL)
    for code, shown in blocks:
        statements = [each.strip() for each in code.split(";") if each.strip()]
        for statement in statements:
            if statement is statements[-1] and "Error:" in shown:
                with pytest.raises(lh.LakehouseError):
                    lake.sql(statement)
                with pytest.raises(SparkError):
                    spark.sql(statement)
            # Neither changes a row, and only Databricks can select from a DESCRIBE.
            elif "DESCRIBE" not in statement and "DRY RUN" not in statement:
                ours, theirs = lake.sql(statement), spark.sql(statement)
                assert theirs is None or spark_bag(theirs, ours.columns) == bag(ours), statement
    for name in ("orders", "visits", "clicks", "customers"):
        ours = lake.table(name).scan().collect()
        assert spark_bag(spark.sql(f"SELECT * FROM {name}"), ours.columns) == bag(ours)


def test_change_files_alone_and_inline_vectors_read_as_in_spark(spark, lake, tmp_path):
    with_change_files_alone(tmp_path / "feed")
    ours = lake.table(tmp_path / "feed").changes(0).select("id", "_change_type").collect()
    theirs = spark.sql(f"SELECT id, _change_type FROM table_changes_by_path('{tmp_path}/feed', 0)")
    assert spark_bag(theirs, ours.columns) == bag(ours)

    with_inline_vector(tmp_path / "vector", 300, [1, 2, 299], "zeros")
    table = lake.table(tmp_path / "vector")
    assert spark_bag(spark.sql(f"SELECT * FROM {quoted(table)}"), ["id"]) == bag(table.scan())


def test_spark_reads_clones_and_branches(spark, lake, tmp_path):
    rows = pl.DataFrame({"id": range(200), "part": ["a b", "c%2F"] * 100})
    lake.create("s.t", rows, partition_by="part", properties=VECTORS).delete(pl.col("id") == 3)
    lake.sql(f"""
        CREATE TABLE s.shallow SHALLOW CLONE s.t;
        CREATE TABLE s.deep DEEP CLONE s.t;
        CREATE TABLE delta.`{tmp_path}/far` SHALLOW CLONE s.t VERSION AS OF 1
    """)
    branch = lake.branch("a").branch("b")
    branch.table("s.t").append(rows.head(1))
    tables = [*map(lake.table, ("s.shallow", "s.deep", tmp_path / "far")), branch.table("s.t")]
    every = " UNION ALL ".join(
        f"SELECT {at} AS n, * FROM {quoted(it)}" for at, it in enumerate(tables)
    )
    expected = [(at, *row) for at in range(4) for row in rows.rows() if row[0] != 3]
    assert spark_bag(spark.sql(every), ["n", "id", "part"]) == bag([*expected, (3, 0, "a b")])
