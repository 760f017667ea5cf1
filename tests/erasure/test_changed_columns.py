"""Erasure where a function, a lookup or an ALTER TABLE has changed the columns."""

from datetime import timedelta

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.erasure.searching import traces
from tests.tables import bag, by_delta_rs, land

GONE = "zz-gone@example.com"
THEIRS = pl.col("email") == GONE
RAW = lh.bronze("raw", lh.Files("people/*.csv", schema={"id": pl.Int64, "seq": pl.Int64}))
SALES = lh.bronze("sales", lh.Files("sales/*.csv", schema={"id": pl.Int64}))
ALTER = "ALTER TABLE silver.people"
MAPPED = f"{ALTER} SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name');"


@pytest.fixture(autouse=True)
def landed(tmp_path):
    land(tmp_path, "people/1.csv", f"id,seq,email\n1,1,old\n2,1,bob\n1,2,{GONE}\n")
    land(tmp_path, "sales/1.csv", "sale,id\na,1\nb,2\n")


def people(*columns, key="id", **options):
    declare = lh.silver(RAW, name="people", write=lh.Upsert(key, sequence_by="seq"), **options)
    return declare(lambda raw: raw.select(columns or ("id", "seq", "email")))


def sold(email):
    @lh.silver(SALES, people(), write=lh.Append())
    def sold(sales, people):
        return sales.join(people, "id", "left").select("sale", email)

    return sold


def held(lake, table, *columns):
    return bag(by_delta_rs(lake.table(table)).select(columns))


@pytest.mark.slow
def test_a_table_that_only_looks_rows_up_does_not_keep_them_on_the_disk(lake, tmp_path):
    table = sold(pl.col("email"))
    lake.refresh(table)

    lake.erase(table, where=THEIRS)

    assert traces(tmp_path / "lake", GONE) == []
    assert held(lake, table, "sale", "email") == bag([("b", "bob")])


@pytest.mark.parametrize(
    "case",
    ["input", *(pytest.param(it, marks=pytest.mark.slow) for it in ("lookup", "quarantine"))],
)
def test_values_that_a_function_changed_need_a_condition_of_their_own(lake, tmp_path, case):
    loud = pl.col("email").str.to_uppercase()
    rules = [lh.quarantine("is_first", pl.col("seq") == 1)] * (case == "quarantine")
    table = sold(loud) if case == "lookup" else people("id", "seq", loud, expect=rules)
    lake.refresh(table)

    with pytest.raises(lh.LakehouseError, match=f"{table.name}: its function gave other values"):
        lake.erase(table, where=THEIRS)
    assert lake.table(RAW).scan().filter(THEIRS).collect().height == 1

    lake.erase(table, where=THEIRS, tables={table.name: pl.col("email") == GONE.upper()})
    assert traces(tmp_path / "lake", GONE) + traces(tmp_path / "lake", GONE.upper()) == []
    assert ("BOB",) in held(lake, table, "email")


@pytest.mark.parametrize("how", ["drop", pytest.param("reset", marks=pytest.mark.slow)])
def test_a_table_that_no_longer_has_the_column_loses_its_past(lake, tmp_path, how):
    lake.refresh(people())
    table = people("id", "seq")
    if how == "drop":
        lake.sql(f"{MAPPED} {ALTER} DROP COLUMN email")
    lake.refresh(table, reset=[table] * (how == "reset"))

    lake.erase(table, where=THEIRS, tables={table.name: None})

    assert traces(tmp_path / "lake", GONE) == []
    assert bag(lake.table(table).scan()) == bag([(1, 2), (2, 1)])


@pytest.mark.slow
def test_a_table_that_never_had_the_column_keeps_its_past(lake):
    table = people("id", "seq")
    lake.refresh(table)

    done = lake.erase(table, where=THEIRS, tables={table.name: None})

    assert done.rows == {"bronze.raw": 1}
    assert bag(lake.table(table).scan(version=0)) == bag([(1, 2), (2, 1)])


@pytest.mark.slow
def test_a_dropped_column_leaves_the_files_although_its_name_is_used_again(lake, tmp_path):
    lake.refresh(people())
    lake.sql(f"{MAPPED} {ALTER} DROP COLUMN email; {ALTER} ADD COLUMN email STRING")

    lake.erase(people(), where=THEIRS)

    assert traces(tmp_path / "lake", GONE) == []


def test_resets_after_a_renamed_key_bring_no_outdated_row_back(lake):
    lake.refresh(people())
    lake.erase(people(), where=THEIRS)
    lake.sql(f"{MAPPED} {ALTER} RENAME COLUMN id TO person")
    table = people(pl.col("id").alias("person"), "seq", "email", key="person")

    for _ in range(2):
        lake.refresh(table, reset=table)
        assert bag(lake.table(table).scan()) == bag([(2, 1, "bob")])


@pytest.mark.slow
def test_a_second_erasure_follows_a_renamed_column(lake, tmp_path):
    land(tmp_path, "people/2.csv", "id,seq,email\n2,2,zz-second\n")
    lake.refresh(people())
    lake.erase(people(), where=THEIRS)
    lake.sql(f"{MAPPED} {ALTER} RENAME COLUMN id TO person")
    table = people(pl.col("id").alias("person"), "seq", "email", key="person")

    lake.erase(table, where=pl.col("email") == "zz-second")
    lake.refresh(table, reset=table)

    assert traces(tmp_path / "lake", "zz-second") == []
    assert lake.table(table).scan().collect().is_empty()


@pytest.mark.slow
def test_an_append_only_table_is_refused_before_anything_is_erased(lake, tmp_path):
    table = people(properties={"delta.appendOnly": "true"})
    lake.refresh(table)

    with pytest.raises(lh.LakehouseError, match=r"append-only\. Nothing was erased"):
        lake.erase(table, where=THEIRS)
    assert {it.mode for it in lake.refresh(table).values()} == {"skip"}

    lake.erase(people(properties={"delta.appendOnly": "false"}), where=THEIRS)
    assert traces(tmp_path / "lake", GONE) == []


@pytest.mark.slow
def test_a_streaming_table_that_once_read_the_data_is_asked_about_after_a_vacuum(lake, tmp_path):
    def notes(source, column):
        return lh.silver(source, name="notes", write=lh.Append())(lambda it: it.select(note=column))

    lake.refresh(notes(RAW, "email"))
    lake.refresh(table := notes(SALES, "sale"), reset=[table], force=True)
    lake.table(table).vacuum(timedelta(0), force=True)

    with pytest.raises(lh.LakehouseError, match=r"silver\.notes: .* it once read a table"):
        lake.erase(RAW, table, where=THEIRS)
    lake.erase(RAW, table, where=THEIRS, tables={table: None})

    assert traces(tmp_path / "lake", GONE) == []
    assert held(lake, table, "note") == bag([("a",), ("b",)])
