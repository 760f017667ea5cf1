import re
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.assets.deployment import deploy, rows
from tests.database.polls import is_quiet, polled

CREATE = "CREATE TABLE t (id int, v varchar(9))"
A, B = [(1, "a"), (2, "b")], [(2, "c"), (3, None)]


def fill(database, content):
    values = ", ".join(str(it).replace("None", "NULL") for it in content)
    database.execute("DELETE FROM t" + f"; INSERT INTO t VALUES {values}" * bool(content))


def kept(raw, write, name="t", where=True):
    return lh.silver(raw, name=name, write=write)(lambda it: it.filter(where))


def test_each_change_is_a_snapshot_and_another_order_is_none(lake, database):
    database.execute(CREATE)
    raw = polled(database)
    table = lh.silver(raw, name="t", write=lh.Upsert("id", snapshot=True))(
        lambda it: it.select("id", "v")
    )
    for content in ([], A, B, A, [], A):
        fill(database, content)
        assert lake.refresh(table)["bronze.raw"].rows_added == len(content)
        assert rows(lake, table) == content
        fill(database, content[::-1])
        assert is_quiet(lake, raw)
    lake.verify(table)


@pytest.mark.slow
@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize("by", ["_delivery", "_ingested_at"])
def test_a_history_closes_its_rows_at_an_empty_snapshot(lake, sqlite, at_once, by):
    sqlite.execute(CREATE)
    raw = polled(sqlite)
    write = lh.Scd2("id", sequence_by=by, snapshot=True, exclude=[by])
    history = lh.silver(raw, name="h", write=write)(lambda it: it.select("id", "v", by))
    for content in (A, [*A, (4, "d")], [], A[:1]):
        fill(sqlite, content)
        lake.refresh(raw if at_once else history)
    lake.refresh(history)
    found = lake.table(history).scan().sort("id", "valid_from").collect()
    moments = sorted({*found["valid_from"], *found["valid_to"].drop_nulls()})
    spans = found.select("id", "valid_from", "valid_to").rows()
    numbered = [(key, *(it and moments.index(it) + 1 for it in span)) for key, *span in spans]
    assert numbered == [(1, 1, 3), (1, 4, None), (2, 1, 3), (4, 2, 3)]
    lake.verify(history)


@pytest.mark.parametrize("snapshot", [True, "folder"])
def test_a_snapshot_that_the_function_empties_deletes_all(lake, sqlite, snapshot):
    sqlite.execute(CREATE)
    table = kept(polled(sqlite), lh.Upsert("id", snapshot=snapshot), where=pl.col("v") == "a")
    for content, count in ((A, 1), (B, 0), (A, 1)):
        fill(sqlite, content)
        assert lake.refresh(table)["silver.t"].rows == count


def test_after_a_restore_the_next_poll_is_a_snapshot(lake, sqlite):
    sqlite.execute(CREATE)
    raw = polled(sqlite)
    table = kept(raw, lh.Upsert("id", snapshot=True))
    for content in (A, B):
        fill(sqlite, content)
        lake.refresh(table)
    lake.table(raw).restore(0)
    fill(sqlite, A)
    lake.refresh(table)
    assert [it[:2] for it in rows(lake, table)] == A


@pytest.mark.slow
def test_the_sensors_follow_the_table_and_then_rest(lake, sqlite, tmp_path):
    sqlite.execute(CREATE)
    table = kept(polled(sqlite), lh.Upsert("id", snapshot=True))
    deployment = deploy(tmp_path, table)
    for content in (A, []):
        fill(sqlite, content)
        assert deployment.settle()
        assert [it[:2] for it in rows(lake, table)] == content


def test_the_example_of_the_docs_runs_as_printed(lake, sqlite, monkeypatch):
    sqlite.execute(
        "CREATE TABLE payments (id int, amount real, updated_at datetime); "
        "INSERT INTO payments VALUES (1, 2.5, '2026-03-01 00:00:00'); "
        "CREATE TABLE regions (id int, name text); INSERT INTO regions VALUES (1, 'north')"
    )
    monkeypatch.chdir(sqlite.path.rename(sqlite.path.with_name("shop.db")).parent)
    page, names = Path(__file__).parents[2] / "docs" / "guides" / "databases.md", {}
    exec(re.search(r"```python\n(.*?)```", page.read_text(), re.DOTALL)[1], names)
    lake.refresh(names["payments"], names["regions"])
    assert rows(lake, "silver.payments") == [(1, 2.5, datetime(2026, 3, 1))]
    assert rows(lake, "silver.regions") == [(1, "north")]


def test_a_table_with_a_cursor_gives_no_snapshots(sqlite):
    with pytest.raises(lh.LakehouseError, match=r"lh\.Database with no cursor"):
        kept(polled(sqlite, "id"), lh.Upsert("id", snapshot=True))
