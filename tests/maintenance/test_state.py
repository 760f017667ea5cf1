"""Cursors and quarantines through compactions, vacuums and restores."""

from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable

import lakehouse_assets as lh
from tests.maintenance.looking import NOW, before_first, modes
from tests.maintenance.pipeline import items, raw, total
from tests.tables import by_delta_rs, rows_of


@pytest.mark.parametrize("key", [0, 9], ids=["same file", "other files"])
def test_a_refresh_commits_beside_a_compaction(lake, deliver, monkeypatch, key):
    for number in range(2):
        deliver([(number, 1), (number + 2, 1)], items)
    table = lake.table(items)
    before_first(monkeypatch, "create", "items/_delta_log", table.optimize)

    deliver([(key, 7)], total)

    assert table.history()["operation"].to_list()[:2] == ["REFRESH", "OPTIMIZE"]
    assert dict(by_delta_rs(table).rows()) == {0: 1, 1: 1, 2: 1, 3: 1, key: 7}
    assert modes(lake.refresh(total)) == {"skip"}
    table.restore(2)
    assert lake.refresh(items)["silver.items"].rows_added == 1


def test_a_compaction_beside_a_refresh_does_not_take_its_cursor_back(lake, deliver, monkeypatch):
    for number in range(2):
        deliver([(number, 1)], raw)
    before_first(monkeypatch, "create", "_delta_log", lambda: deliver([(2, 1)], raw))

    assert lake.table(raw).optimize() == 3

    assert modes(lake.refresh(raw)) == {"skip"}
    assert sorted(by_delta_rs(lake.table(raw))["id"]) == [0, 1, 2]


def test_state_lives_as_long_as_its_versions(lake, deliver, wait):
    for number in range(3):
        deliver([(number, 1)], raw)
    table = lake.table(raw)
    wait(days=8)
    lake.maintain(raw)
    table.restore(0)
    lake.maintain(raw, **NOW)
    lake.refresh(raw)
    assert table.scan().sort("id").collect()["_delivery"].to_list() == [1, 2, 3]

    lake.maintain(raw, **NOW)

    helpers = [path.parent.name for path in sorted(Path(table.uri).glob("_lakehouse/*/*"))]
    assert helpers == ["parts", "parts", "state"]  # The ledger, and the log of deliveries.
    with pytest.raises(lh.LakehouseError, match="state of version 0 was vacuumed"):
        table.restore(0)
    assert modes(lake.refresh(raw)) == {"skip"}


def test_the_state_that_an_outsiders_restore_revived_is_kept(lake, deliver):
    for number in range(3):
        deliver([(number, 1)], raw)
    table = lake.table(raw)
    DeltaTable(table.uri).restore(0)

    lake.maintain(raw, **NOW)

    assert lake.refresh(raw)["bronze.raw"].rows_added == 2


def test_an_outsiders_restore_to_vacuumed_state_is_an_error_with_a_way_out(lake, deliver):
    for number in range(3):
        deliver([(number, 1)], raw)
    lake.maintain(raw, **NOW)
    DeltaTable(lake.table(raw).uri).restore(0)

    with pytest.raises(lh.RefreshError, match="Restore version 2 or a later one"):
        lake.refresh(raw)

    lake.table(raw).restore(2)
    assert (modes(lake.refresh(raw)), len(rows_of(lake, raw))) == ({"skip"}, 3)


def test_a_quarantine_is_maintained_with_its_table(lake, deliver):
    @lh.silver(raw, write=lh.Append(), expect=lh.quarantine("positive", pl.col("n") > 0))
    def checked(raw):
        return raw.select("id", "n")

    for number in range(8):
        deliver([(number, 0)], checked)

    report = lake.maintain(checked, **NOW)["silver.checked_quarantine"]

    assert (report.actions, report.files_after) == (("compact", "vacuum"), 1)
    deliver([(8, 0)], checked)
    assert sorted(by_delta_rs(lake.table("silver.checked_quarantine"))["id"]) == [*range(9)]


def test_a_compacted_quarantine_follows_a_restore_inside_the_retention(lake, deliver, wait):
    @lh.silver(raw, write=lh.Append(), expect=lh.quarantine("positive", pl.col("n") > 0))
    def checked(raw):
        return raw.select("id", "n")

    for number in range(9):
        deliver([(number, 0)], checked)
    lake.maintain(checked)
    good = lake.table(checked).version
    wait(days=10)
    deliver([(9, 0)], checked)
    lake.maintain(checked)

    lake.table(checked).restore(good)
    lake.refresh(checked)

    assert sorted(by_delta_rs(lake.table("silver.checked_quarantine"))["id"]) == [*range(10)]
