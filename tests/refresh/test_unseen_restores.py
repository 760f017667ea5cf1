"""What another writer did to a dataset's table, in commits that have since left the log."""

from datetime import timedelta

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake

import lakehouse_assets as lh
from lakehouse_assets.storage import clock
from tests.tables import expire_log, land, vacuum_all

RAW = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64}))
KEPT = lh.silver(RAW, name="kept", write=lh.Append(), properties={"delta.checkpointInterval": "1"})(
    lambda raw: raw.select("id")
)
EITHER = pytest.mark.parametrize("dataset", [KEPT, RAW], ids=["streaming", "bronze"])


@pytest.fixture
def deliver(lake, tmp_path):
    def deliver(dataset, *numbers):
        for number in numbers:
            land(tmp_path, f"{number}.csv", f"id\n{number}\n{number + 10}\n")
            lake.refresh(dataset)
        return lake.table(dataset)

    return deliver


def ids(table):
    return sorted(table.scan().collect()["id"])


def theirs(table):
    return DeltaTable(table.uri)


@EITHER
def test_restore_hidden_by_a_compaction_is_refused_until_its_version_is_given(
    lake, deliver, dataset
):
    table = deliver(dataset, 1, 2, 3)
    theirs(table).restore(1)
    theirs(table).delete("id = 11")
    theirs(table).optimize.compact()
    expire_log(table)
    with pytest.raises(lh.LakehouseError, match=r"resume\(restored_to=N\)"):
        lake.refresh(dataset)
    table.vacuum(timedelta(0), force=True)
    with pytest.raises(lh.LakehouseError, match="no state for version 99"):
        table.resume(restored_to=99)

    table.resume(restored_to=1)
    assert ids(deliver(dataset, 4)) == [1, 2, 3, 4, 12, 13, 14]


def test_restore_is_not_hidden_by_as_many_rows_as_it_took_out(lake, deliver):
    table = deliver(KEPT, 1, 2)
    theirs(table).restore(0)
    write_deltalake(table.uri, pl.DataFrame({"id": [7, 8]}), mode="append")
    expire_log(table)
    table.optimize()
    with pytest.raises(lh.LakehouseError, match="resume"):
        lake.refresh(KEPT)


@EITHER
def test_edit_that_looks_like_a_restore_is_kept_by_resuming(lake, deliver, dataset):
    table = deliver(dataset, 1, 2)
    theirs(table).delete("id IN (2, 11, 12)")
    theirs(table).alter.set_table_description("tidy")
    expire_log(table)
    with pytest.raises(lh.LakehouseError, match=r"\.resume\(\)"):
        lake.refresh(dataset)
    assert table.resume() == table.resume()
    assert ids(deliver(dataset, 3)) == [1, 3, 13]


@EITHER
def test_restore_is_seen_although_the_files_changed_after_the_log_expired(deliver, dataset):
    table = deliver(dataset, 1, 2, 3)
    theirs(table).restore(1)
    expire_log(table)
    theirs(table).optimize.compact()
    assert ids(deliver(dataset, 4)) == [1, 2, 3, 4, 11, 12, 13, 14]


@EITHER
def test_compaction_that_has_expired_stops_nothing(deliver, dataset):
    table = deliver(dataset, 1, 2)
    theirs(table).optimize.compact()
    theirs(table).alter.set_table_description("tidy")
    expire_log(table)
    assert ids(deliver(dataset, 3)) == [1, 2, 3, 11, 12, 13]


@EITHER
def test_edit_of_older_rows_that_has_expired_stops_nothing(lake, tmp_path, deliver, dataset):
    table = deliver(dataset, 1, 2)
    land(tmp_path, "2a.csv", "id\n")  # Its commit brings no file.
    lake.refresh(dataset)
    theirs(table).delete("id = 1")
    vacuum_all(table)
    theirs(table).alter.set_table_description("tidy")
    expire_log(table)
    assert ids(deliver(dataset, 3)) == [2, 3, 11, 12, 13]


def test_bronze_goes_on_while_it_has_rows_of_its_last_delivery(deliver):
    table = deliver(RAW, 1, 2)
    theirs(table).delete("id < 10")
    theirs(table).optimize.compact()
    vacuum_all(table)
    expire_log(table)
    assert ids(deliver(RAW, 3)) == [3, 11, 12, 13]


def test_our_log_cleaning_keeps_the_commits_that_a_restore_leads_back_to(
    lake, deliver, monkeypatch
):
    table = deliver(KEPT, 1, 2)
    theirs(table).delete("id < 10")
    theirs(table).alter.set_table_description("tidy")
    edited = table.version
    deliver(KEPT, 3)
    theirs(table).restore(edited)
    now = clock.now_ms()
    monkeypatch.setattr(clock, "now_ms", lambda: now + 40 * 24 * 3600 * 1000)
    assert "clean_log" in lake.maintain(KEPT)["silver.kept"].actions
    assert ids(deliver(KEPT, 4)) == [3, 4, 11, 12, 13, 14]
