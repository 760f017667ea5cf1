"""A change's file and moved rows, after restores, resets and renames, and under rewritten keys."""

from pathlib import Path

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.explorer import served as pipeline
from tests.explorer.served import land

pytestmark = pytest.mark.slow
FEED = {"delta.enableChangeDataFeed": "true"}


def move(served, table, version, **key):
    return served.effects(table, version, **key)["moved"]["tables"][0]


def files(served, table, version, **key):
    """Those that are said to have delivered the key."""
    sources = served.effects(table, version, **key)["origin"].get("sources", [])
    return [Path(row["place"]["file"]).name for it in sources for row in it["rows"]]


def test_restored_consumer_shows_the_refresh_that_stands(lake, served):
    for amount in range(3):
        land(lake, f"{amount}.csv", f"1,north,{amount}")
        lake.refresh(pipeline.revenue, strategy="incremental")
    gold = lake.table(pipeline.revenue)

    def read_by():
        return [move(served, "silver.orders", at, id=1).get("version") for at in range(3)]

    gold.restore(0)
    assert read_by() == [0, None, None]
    for version in (2, 0, 0, 2):
        gold.restore(version)
    assert read_by() == [0, 1, 2]
    gold.restore(0)
    lake.refresh(pipeline.revenue, strategy="incremental")
    assert read_by() == [0, gold.version, gold.version]


def test_change_that_was_undone_still_moves_a_table_that_takes_every_event(lake, served):
    table = lake.create("t.t", pl.DataFrame({"id": [1, 2], "n": [0, 0]}), properties=FEED)
    history = lh.Scd2("id", sequence_by="at")

    @lh.silver(lh.changes(lh.external("t.t")), write=history)
    def kept(events):
        return events.remove(_change_type="update_preimage").select("id", "n", at="_commit_version")

    lake.refresh(kept)
    for key, n in ((1, 5), (1, 0), (2, 7)):
        table.update(pl.col("id") == key, set={"n": n})
    lake.refresh(kept)
    found = move(served, "t.t", 1, id=1)
    assert sorted(it["after"][:2] for it in found["pairs"]) == [["1", "0"], ["1", "0"], ["1", "5"]]


def test_key_that_a_function_rewrites_is_not_taken_for_the_landed_one(lake, served):
    @lh.silver(pipeline.raw, write=lh.Upsert("id"))
    def swapped(raw):
        return raw.select("region", id="amount")

    copy = lh.gold(swapped, name="copy")(lambda rows: rows.select("id"))
    land(lake, "a.csv", "7,north,1")
    land(lake, "b.csv", "1,south,9")
    lake.refresh(copy)
    assert files(served, "silver.swapped", 0, id=1) == []
    assert files(served, "gold.copy", 0, id=1) == []
    assert files(served, "silver.swapped", 0, region="north") == ["a.csv"]
    assert move(served, "bronze.raw", 0, id=1)["matchedBy"] != ["id"]


def test_key_is_followed_through_a_rename_that_the_consumer_read_with_it(lake, served):
    mapped = {"delta.columnMapping.mode": "name"}
    lake.create("t.t", pl.DataFrame({"a": [1, 2], "b": [2, 1]}), properties=mapped)
    lake.sql("ALTER TABLE t.t RENAME COLUMN a TO c; ALTER TABLE t.t RENAME COLUMN b TO a")
    lake.refresh(lh.gold(lh.external("t.t"), name="copy")(lambda rows: rows))
    assert [it["after"] for it in move(served, "t.t", 0, a=1)["pairs"]] == [["1", "2"]]


def test_files_are_right_after_bronze_loaded_them_again(lake, served):
    for name, amount in (("z.csv", 1), ("y.csv", 2), ("x.csv", 3)):
        land(lake, name, f"1,north,{amount}")
        lake.refresh(pipeline.orders)
    lake.table(pipeline.raw).restore(0)
    lake.refresh(pipeline.raw)
    assert sorted(files(served, "bronze.raw", 4, id=1)) == ["x.csv", "y.csv"]
    found = [files(served, "silver.orders", version, id=1) for version in range(3)]
    assert found == [["z.csv"], ["y.csv"], ["x.csv"]]


def test_history_of_a_composite_key_has_its_files_through_compaction(lake, served):
    schema = {"day": pl.Date, "rate": pl.Decimal(6, 2), "at": pl.Int64}
    raw = lh.bronze("rates", lh.Files("rates/*.csv", schema=schema))
    write = lh.Scd2(["code", "day", "rate"], sequence_by="at")
    rates = lh.silver(raw, name="rates", write=write)(lambda it: it.select("code", *schema, "n"))
    folder = Path(lake._runner.landing) / "rates"
    folder.mkdir(parents=True)
    for number, at in enumerate((1, 5, 3)):
        lines = [
            "code,day,rate,at,n",
            f"é 1,2026-01-22,1.50,{at},n{at}",
            f"é,2026-01-22,1.5,{at},x",
        ]
        (folder / f"{number}.csv").write_text("\n".join(lines), encoding="utf-8")
        lake.refresh(rates)
        lake.table(rates).optimize()
    key = {"code": "é 1", "day": "2026-01-22", "rate": "1.5"}
    history = served.history("silver.rates", **key)
    versions = [it["version"] for it in history["events"]]
    assert [files(served, "silver.rates", it, **key) for it in versions] == [
        [f"{number}.csv"] for number in range(3)
    ]
    now = lake.table(rates).scan().filter(code="é 1").collect().cast(pl.String)
    assert {*map(tuple, history["now"])} == {*now.rows()}
