"""SHALLOW CLONE and DEEP CLONE."""

import shutil
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.errors import DataError, DeclarationError
from tests.tables import bag, by_delta_rs, files_under, replayed, rows_of

ROWS = pl.DataFrame({"id": range(200), "day": ["a b", "c%2F"] * 100})
ON = dict.fromkeys(("delta.enableDeletionVectors", "delta.enableChangeDataFeed"), "true")
KINDS = pytest.mark.parametrize("kind", ["SHALLOW", "DEEP"])


@pytest.fixture
def source(lake):
    table = lake.create("s.t", ROWS, partition_by="day", properties=ON)
    table.delete(pl.col("id") == 3)
    return table


def vacuum(table):
    return table.vacuum(timedelta(0), force=True)


@KINDS
@pytest.mark.parametrize("place", ["s.c", pytest.param("far away", marks=pytest.mark.slow)])
def test_a_clone_and_its_source_go_their_own_ways(lake, source, tmp_path, kind, place):
    place = place if "." in place else tmp_path / place
    written = place if isinstance(place, str) else f"delta.`{place}`"
    made = lake.sql(f"CREATE TABLE {written} {kind} CLONE s.t").row(0, named=True)
    clone, held = lake.table(place), bag(source.scan())
    copied = [it for it in files_under(clone.uri) if it.suffix == ".parquet"]
    assert (made["source_num_of_files"], made["num_copied_files"]) == (2, len(copied))
    assert len(copied) == (2 if kind == "DEEP" else 0)
    assert bag(by_delta_rs(clone)) == held

    source.overwrite(ROWS.head(1))
    vacuum(lake.table(Path(source.uri)))
    assert bag(clone.scan()) == held
    before = files_under(source.uri)
    clone.delete(pl.col("id") == 4)
    clone.optimize()
    vacuum(clone)
    assert bag(clone.scan()) == bag(ROWS.remove(pl.col("id").is_in([3, 4])))
    assert files_under(source.uri) == before
    assert bool(vacuum(source)) == (kind == "SHALLOW")


@KINDS
def test_a_clone_can_be_of_a_version_or_a_time(lake, source, kind):
    time = source.history()["timestamp"][-1]
    lake.sql(f"CREATE TABLE a {kind} CLONE s.t VERSION AS OF 0 TBLPROPERTIES ('team' = 'x')")
    lake.sql(f"CREATE TABLE b {kind} CLONE s.t TIMESTAMP AS OF :time", {"time": time})
    assert bag(lake.table("a").scan()) == bag(lake.table("b").scan()) == bag(ROWS)
    assert lake.sql("SHOW TBLPROPERTIES a ('team')")["value"].item() == "x"
    assert lake.table("b").history()["operation"].to_list() == ["CLONE"]


@KINDS
@pytest.mark.slow
def test_a_clone_that_is_replaced_has_a_change_feed_across_that(lake, source, kind):
    lake.sql(f"CREATE TABLE c {kind} CLONE s.t")
    source.delete(pl.col("id") == 5)
    lake.sql(f"CREATE TABLE IF NOT EXISTS c {kind} CLONE s.t")
    assert len(rows_of(lake, "c")) == 199
    lake.sql(f"CREATE OR REPLACE TABLE c {kind} CLONE s.t")
    clone = lake.table("c")
    assert bag(clone.scan()) == replayed(clone.changes(0), ROWS.columns) == bag(source.scan())


@KINDS
@pytest.mark.slow
def test_a_clone_keeps_mapped_columns_constraints_and_clustering(lake, kind):
    lake.sql(f"""
        CREATE TABLE t (id INT, x INT) CLUSTER BY (id)
            TBLPROPERTIES ('delta.columnMapping.mode' = 'name');
        INSERT INTO t VALUES (1, 2); ALTER TABLE t RENAME COLUMN x TO y;
        ALTER TABLE t ADD CONSTRAINT small CHECK (y < 9);
        CREATE TABLE c {kind} CLONE t
    """)
    assert lake.sql("SELECT y FROM c").item() == 2
    assert lake.sql("DESCRIBE DETAIL c")["clusteringColumns"].to_list() == [["id"]]
    with pytest.raises(DataError, match="small"):
        lake.sql("INSERT INTO c VALUES (1, 10)")


@pytest.mark.slow
def test_a_shallow_clone_of_a_clone_moves_with_the_root(lake, source, tmp_path):
    lake.sql("CREATE TABLE a SHALLOW CLONE s.t; CREATE TABLE b SHALLOW CLONE a; DROP TABLE a")
    with pytest.raises(DeclarationError, match=r"default\.b shares its files"):
        lake.sql("DROP TABLE s.t")
    held = bag(source.scan())
    moved = lh.Lakehouse(shutil.move(tmp_path / "lake", tmp_path / "moved"))
    moved.table("s.t").overwrite(ROWS.head(1))
    vacuum(moved.table("s.t"))
    assert bag(moved.table("b").scan()) == held


@pytest.mark.slow
@pytest.mark.parametrize("between", ["clone", "branch"])
def test_a_clone_of_borrowed_files_outlasts_the_table_between(lake, source, tmp_path, between):
    expected, far = rows_of(lake, "s.t"), tmp_path / "far"
    if between == "clone":
        lake.sql(f"""
            CREATE TABLE c.a SHALLOW CLONE s.t;
            CREATE TABLE delta.`{far}` SHALLOW CLONE c.a;
            DROP TABLE c.a
        """)
    else:
        middle = lake.branch("a").table("s.t").uri
        lake.sql(f"CREATE TABLE delta.`{far}` SHALLOW CLONE delta.`{middle}`")
        lake.drop_branch("a")
    source.overwrite(ROWS.head(1))
    source.vacuum(timedelta(0), force=True)
    assert rows_of(lake, far) == expected


def test_a_source_keeps_files_for_a_branch_of_its_clone(lake, source, tmp_path):
    expected, other = rows_of(lake, "s.t"), lh.Lakehouse(tmp_path / "other")
    other.sql(f"CREATE TABLE c.a SHALLOW CLONE delta.`{source.uri}`")
    branch = other.branch("a")
    other.sql("DROP TABLE c.a")
    source.overwrite(ROWS.head(1))
    source.vacuum(timedelta(0), force=True)
    assert rows_of(branch, "c.a") == expected


def test_a_clone_of_a_pipelines_table_is_a_plain_table(lake, built):
    lake.sql("CREATE TABLE c CLONE silver.orders; ALTER TABLE c ADD COLUMN note STRING")
    assert len(rows_of(lake, "c")) == 41
    with pytest.raises(DeclarationError, match="a pipeline keeps this table"):
        lake.sql("CREATE OR REPLACE TABLE silver.orders CLONE c")


def test_what_cannot_be_cloned_is_refused(lake, source):
    source.overwrite(ROWS.head(1))
    vacuum(source)
    for statement, words in {
        "CREATE TABLE c SHALLOW CLONE s.t VERSION AS OF 0": "version 0 was vacuumed",
        "CREATE TABLE c DEEP CLONE s.t VERSION AS OF 9": "there is no version 9",
        "CREATE TABLE c CLONE s.absent": "There is no table",
        "CREATE TABLE c (id INT) CLONE s.t": "put it after the name",
        "CREATE TABLE c CLONE s.t TBLPROPERTIES ('delta.columnMapping.mode' = 'id')": "cannot go",
        "CREATE TABLE s.t CLONE s.t": "exists already",
        "CREATE OR REPLACE TABLE s.t CLONE s.t": "Use RESTORE",
    }.items():
        with pytest.raises(lh.LakehouseError, match=words):
            lake.sql(statement)
    assert lake.sql("SHOW TABLES IN default").is_empty()
