"""Snapshots that repeat rows, in tables that keep bronze's own columns."""

import random

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.refresh.runner import Runner
from tests.ivm.drift import drifted
from tests.tables import files_under, land
from tests.tiny_limits import forced

RAW = lh.bronze("raw", lh.Files("**/*.csv", schema={"id": pl.Int64, "at": pl.Int64}))
WRITES = {
    "upsert": lh.Upsert("id", snapshot=True),
    "by load": lh.Upsert("id", snapshot=True, sequence_by="_delivery"),
    "by hidden load": lh.Upsert("id", snapshot=True, sequence_by="_delivery", exclude="_delivery"),
    "by hidden time": lh.Upsert("id", snapshot=True, sequence_by="at", exclude="at"),
    "by both": lh.Upsert(
        "id", snapshot=True, sequence_by=["at", "_ingested_at"], delete_when=pl.col("v") == "gone"
    ),
    "history": lh.Scd2("id", snapshot=True, sequence_by="_ingested_at"),
    "history by time": lh.Scd2("id", snapshot=True, sequence_by="at"),
}
QUICK = ("upsert", "history")


def declared(write=WRITES["upsert"], function=lambda raw: raw):
    return lh.silver(RAW, name="t", write=write)(function)


@pytest.fixture
def put(tmp_path):
    def put(name, *rows):
        lines = ["id,v,at", *(row if row.count(",") > 1 else f"{row},0" for row in rows)]
        land(tmp_path, f"{name}.csv", "".join(f"{line}\n" for line in lines))

    return put


def refreshed(lake, table, *columns, **options):
    lake.refresh(table, **options)
    assert "equal" in lake.verify(table)[table.name]
    return (
        lake.table(table).scan().select(columns or ("id", "v", "_file")).sort("id").collect().rows()
    )


@pytest.mark.parametrize(
    "mode", [it if it in QUICK else pytest.param(it, marks=pytest.mark.slow) for it in WRITES]
)
def test_equal_snapshot_writes_no_data_and_wakes_nobody(lake, tmp_path, put, mode):
    table = declared(WRITES[mode])
    count = lh.gold(table, name="count")(lambda t: t.select(pl.len(), pl.col("_file").max()))
    put("2026-03-01", "1,a", "2,b", "3,gone")
    lake.refresh(count)
    before = [it for it in files_under(lake.table(table).uri) if it.suffix == ".parquet"]

    put("2026-03-02", "3,gone", "2,b", "1,a")
    lake.refresh(table)

    assert [it for it in files_under(lake.table(table).uri) if it.suffix == ".parquet"] == before
    runner = Runner(tmp_path / "lake", tmp_path / "landing")
    assert [runner.pending_work(it) for it in (table, count)] == [None, None]
    assert lake.refresh(count)["gold.count"].mode == "skip"

    put("2026-03-03", "1,a", "2,c,1", "3,gone")
    version = lake.refresh(table)["silver.t"].version
    assert {*lake.table(table).changes(version).collect()["id"]} == {2}
    assert "equal" in lake.verify(table)["silver.t"]


def test_row_names_the_snapshot_that_it_was_written_from(lake, put):
    put("2026-03-02", "1,a", "2,a")
    lake.refresh(table := declared())
    put("2026-03-04", "1,a", "2,b")
    rows = [(1, "a", "2026-03-02.csv"), (2, "b", "2026-03-04.csv")]
    assert refreshed(lake, table) == rows
    put("2026-03-03", "1,late", "2,b")
    assert refreshed(lake, table) == rows
    assert refreshed(lake, table, "id", "_file", reset=[table]) == [
        (1, "2026-03-04.csv"),
        (2, "2026-03-04.csv"),
    ]


def test_renamed_or_computed_column_of_bronze_is_a_value(lake, put):
    table = declared(function=lambda raw: raw.with_columns(pl.col("_row") * 10, seen="_file"))
    put("1", "1,a", "2,a")
    lake.refresh(table)
    put("2", "2,a", "1,a")
    assert refreshed(lake, table, "id", "_row", "seen") == [(1, 20, "2.csv"), (2, 10, "2.csv")]


def test_column_is_a_value_where_the_plan_cannot_show_that_it_is_passed_on(lake, put):
    table = declared(function=lambda raw: raw.select("id", _file="v"))
    with drifted("another encoding"):
        put("1", "1,a")
        lake.refresh(table)
        put("2", "1,b")
        assert refreshed(lake, table, "id", "_file") == [(1, "b")]


def test_next_snapshot_fills_in_a_column_that_the_function_begins_to_give(lake, put):
    put("1", "1,a")
    lake.refresh(declared(function=lambda raw: raw.select("id", "v")))
    put("2", "1,a")
    table = declared(function=lambda raw: raw.select("id", "v", "_file"))
    assert refreshed(lake, table) == [(1, "a", "2.csv")]


@pytest.mark.slow
def test_erasing_an_old_snapshot_takes_no_row_that_the_newest_holds(lake, put):
    put("1", "1,a", "2,a")
    lake.refresh(table := declared())
    put("2", "1,a", "2,b")
    old = pl.col("_file") == "1.csv"
    with pytest.raises(lh.LakehouseError, match="later snapshots may hold the same rows"):
        lake.erase(table, where=old)
    assert lake.erase(table, where=old, tables={table.name: None}).rows == {RAW.name: 2}
    put("3", "1,a", "2,b")
    assert refreshed(lake, table, "id", "v") == [(1, "a"), (2, "b")]


def test_verify_refuses_a_delivery_that_held_another_row(lake, put):
    put("1", "1,a")
    put("2", "1,b")
    lake.refresh(table := declared(function=lambda raw: raw.select("id", "v", "_file")))
    lake.table(table).update(pl.col("id") == 1, {"_file": pl.lit("1.csv")})
    with pytest.raises(lh.LakehouseError, match="1 unexpected"):
        lake.verify(table)


@pytest.mark.slow
def test_row_outlasts_the_delivery_that_it_names(lake, put):
    put("1", "1,a", "2,a")
    lake.refresh(table := declared())
    put("2", "1,a", "2,a")
    lake.refresh(table)
    lake.erase(table, where=pl.col("id") == 2)
    put("3", "1,a")
    assert refreshed(lake, table) == [(1, "a", "1.csv")]


@pytest.mark.slow
def test_no_row_names_a_half_row_that_bronze_deleted(lake, tmp_path):
    land(tmp_path, "1.csv", "id,at,v\n1,0,a\n2,0,b")
    lake.refresh(table := declared(function=lambda raw: raw.drop("v")))
    land(tmp_path, "1.csv", "id,at,v\n1,0,a\n2,0,bc\n")
    assert refreshed(lake, table, "id", "_delivery") == [(1, 1), (2, 2)]


@pytest.mark.slow
def test_tie_goes_to_the_later_load_though_its_row_stayed(lake, tmp_path, put):
    table = declared(lh.Upsert("id", snapshot="folder", sequence_by=["at", "_delivery"]))
    put("2026-03-01/a", "1,a", "2,a")
    land(tmp_path, "2026-03-01/_SUCCESS", "")
    lake.refresh(table)
    put("2026-03-02/a", "2,a")
    put("2026-03-03/a", "1,b", "2,a")
    lake.refresh(table)
    put("2026-03-02/b", "1,a")
    land(tmp_path, "2026-03-02/_SUCCESS", "")
    lake.refresh(table)
    land(tmp_path, "2026-03-03/_SUCCESS", "")
    assert refreshed(lake, table, "id", "v", "_delivery") == [(1, "a", 1), (2, "a", 1)]


@pytest.mark.slow
@pytest.mark.parametrize("mode", [it for it in WRITES if "history" not in it])
def test_values_are_those_of_one_load_in_any_order_of_arrival(lake, put, mode):
    chance, table = random.Random(mode), declared(WRITES[mode])
    for day in (2, 3, 1, 5, 6, 4, 7, 8):
        rows = [f"{key},{chance.choice(['a', 'a', 'a', 'gone'])},{day // 3}" for key in range(8)]
        put(f"2026-03-0{day}", "9,a", *chance.sample(rows, 7))
        if chance.random() < 0.7:
            refreshed(lake, table)
    assert refreshed(lake, table, "id", "v") == refreshed(lake, table, "id", "v", reset=[table])


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["by hidden load", "history"])
def test_equal_snapshot_that_is_taken_in_slices_writes_no_data(lake, put, mode):
    table, rows = declared(WRITES[mode]), [f"{key},a" for key in range(60)]
    with forced():
        put("1", *rows)
        lake.refresh(table)
        before = [it for it in files_under(lake.table(table).uri) if it.suffix == ".parquet"]
        put("2", *reversed(rows))
        assert len(refreshed(lake, table)) == 60
    assert [it for it in files_under(lake.table(table).uri) if it.suffix == ".parquet"] == before
