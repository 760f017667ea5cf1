"""The advice of each error about a dataset leads to success. `...` tries again."""

import shutil
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.guards.advice import cases, folder, follow
from tests.guards.pipeline import items, raw, table
from tests.tables import land, rows_of, vacuum_all

pytestmark = pytest.mark.slow

SOURCE = lh.external("s.a")
LOG, BELOW = table("t", SOURCE, "append"), table("below", items, "append")
CHECKED = table("t", raw, "upsert", expect=lh.quarantine("some", pl.col("n") > 0))
RETYPED = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64, "n": pl.String}))
RENAME = (
    "ALTER TABLE s.a SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name');"
    "ALTER TABLE s.a RENAME COLUMN n TO m; INSERT INTO s.a VALUES (2, 2)"
)


def reset(dataset, **options):
    return lambda lake: lake.refresh(dataset, reset=dataset, **options)


def file(name, text):
    return lambda _: land(".", name, f"id,n\n{text}")


def keyed(write, function=lambda rows: rows.select("id", "n"), source=raw, **options):
    return lh.silver(source, name="t", write=write, **options)(function)


def lose_state(name):
    return lambda lake: shutil.move(folder(lake, name) / "_lakehouse", "backup")


def total(rows):
    return rows.select(pl.col("n").sum())


def renamed(rows):
    return rows.select("id", m="n")


def damage_record(lake):
    next(folder(lake, items).glob("_lakehouse/consumers/*")).write_text("{")


def vacuum(name):
    return lambda lake: lake.table(name).vacuum(timedelta(0), force=True)


OVERWRITTEN = [BELOW, file("2.csv", "1,2"), items, file("3.csv", "1,3"), items]
DELETED = [LOG, "DELETE FROM s.a", LOG]
BY_N = lh.Upsert("id", sequence_by="n")

ADVICE = [
    ("--reset silver.items", [items, table("items", raw, "append")],
     reset(table("items", raw, "append"))),
    ("--reset silver.items", [items, table("items", raw, "upsert", partition_by="n")],
     reset(table("items", raw, "upsert", partition_by="n"))),
    ("--reset silver.t", [table("t", SOURCE), LOG], reset(LOG)),
    ("also needs force", DELETED, reset(LOG, force=True)),
    ("lh.changes(input)", DELETED, reset(table("t", lh.changes(SOURCE), "append"))),
    ("also needs force", DELETED, reset(table("t", SOURCE), force=True)),
    ("also needs force", [*OVERWRITTEN, lambda lake: vacuum_all(lake.table(items)), BELOW],
     reset(BELOW, force=True)),
    ("--reset silver.below", [BELOW, "DROP TABLE silver.items FORCE", BELOW], reset(BELOW)),
    ("Leave out write=", keyed(lh.Append(), total), keyed(None, total)),
    ("or reset the table", [items, lose_state(items), items], reset(items)),
    ("Copy the _lakehouse folder", [items, lose_state(items), items],
     [lambda lake: shutil.move("backup", folder(lake, items) / "_lakehouse"), ...]),
    ("DROP TABLE bronze.raw FORCE", [items, lose_state(raw), raw],
     ["DROP TABLE bronze.raw FORCE", reset(items)]),
    ("Restore a later version",
     [table("t", raw, "append"), file("2.csv", "2,2"), table("t", raw, "append"),
      vacuum("silver.t"), "RESTORE silver.t TO VERSION AS OF 0"],
     "RESTORE silver.t TO VERSION AS OF 1"),
    ("Delete the file", [BELOW, damage_record, vacuum(items)],
     [lambda lake: next(folder(lake, items).glob("_lakehouse/consumers/*")).unlink(), BELOW, ...]),
    ("Drop those first", [items, "DROP TABLE bronze.raw"], ["DROP TABLE silver.items", ...]),
    ("To start it over", [items, table("items", RETYPED, "upsert")],
     reset(table("items", RETYPED, "upsert"))),
    ("Change it back", [raw, lh.bronze("raw", raw.source, partition_by="n")], raw),
    ("another name", [raw, table("bronze.raw", SOURCE)], table("bronze.other", SOURCE)),
    ("Move it away", ["CREATE TABLE bronze.raw AS SELECT 1 a", raw],
     [lambda lake: folder(lake, raw).rename("away"), ...]),
    ("Move that away", ["CREATE TABLE silver.t_quarantine AS SELECT 1 a", CHECKED],
     [lambda lake: folder(lake, "silver.t_quarantine").rename("away"), ...]),
    ("make the rule an lh.quarantine", keyed(BY_N, expect=lh.fail("big", pl.col("n") > 5)),
     keyed(BY_N, expect=lh.quarantine("big", pl.col("n") > 5))),
    ("set them aside", [file("2.csv", "2,"), keyed(BY_N)],
     keyed(BY_N, expect=lh.quarantine("known", pl.col("n").is_not_null()))),
    ("filter those rows out", [file("2.csv", ",2"), keyed(BY_N)],
     keyed(BY_N, lambda rows: rows.select("id", "n").drop_nulls("id"))),
    ("takes several columns", keyed(BY_N, lambda rows: rows.select("id", n=pl.struct("n", "_row"))),
     keyed(lh.Upsert("id", sequence_by=["n", "_row"]), lambda it: it.select("id", "n", "_row"))),
    ("name it in exclude",
     keyed(lh.Scd2("id", sequence_by="valid_from"), lambda it: it.select("id", valid_from="n")),
     keyed(lh.Scd2("id", sequence_by="valid_from", exclude="valid_from"),
           lambda it: it.select("id", valid_from="n"))),
    ("to make a view", keyed(lh.Upsert("id", snapshot=True), source=SOURCE), table("t", SOURCE)),
    ("Deliver a full file", [keyed(lh.Upsert("id", snapshot=True)), file("2.csv", ""),
                             keyed(lh.Upsert("id", snapshot=True))], [file("3.csv", "1,2"), ...]),
    ("a sequence_by that tells them apart",
     ["INSERT INTO s.a VALUES (1, 2)", "OPTIMIZE s.a", vacuum("s.a"),
      table("t", SOURCE, "upsert")], keyed(BY_N, source=SOURCE)),
    ("up to its declaration", [table("t", raw), "ALTER TABLE silver.t RENAME COLUMN n TO m"],
     table("t", raw, None, renamed)),
    ("in the function that reads it", [raw, "ALTER TABLE bronze.raw RENAME COLUMN n TO m"],
     table("t", raw, "upsert", renamed)),
    ("up to its declaration", [items, "CREATE OR REPLACE TABLE silver.items (id INT)"],
     reset(table("items", raw, "upsert", lambda rows: rows.select("id")))),
]  # fmt: skip


@pytest.fixture(autouse=True)
def _inputs(lake, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    land(Path(), "1.csv", "id,n\n1,1")
    lake.create("s.a", pl.DataFrame({"id": [1], "n": [1]}))


@cases(ADVICE)
def test_following_the_advice_succeeds(lake, advice, provoking, advised):
    follow(lake, advice, provoking, advised)


@pytest.mark.parametrize("write", [None, "append", "upsert"])
def test_a_table_follows_its_inputs_renamed_column_once_its_function_does(lake, write):
    lake.refresh(table("t", SOURCE, write))
    lake.sql(RENAME)
    with pytest.raises(lh.RefreshError, match=r'"n".*"m"'):
        lake.refresh(table("t", SOURCE, write))

    lake.refresh(table("t", SOURCE, write, lambda rows: rows.select("id", n="m")))

    assert rows_of(lake, "silver.t") == [(1, 1), (2, 2)]
