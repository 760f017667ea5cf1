"""What maintenance keeps for the tables that read another."""

import shutil
from pathlib import Path

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.maintenance.looking import NOW, modes, oldest_commit, on_disk
from tests.maintenance.pipeline import doubled, items, raw
from tests.tables import bag, by_delta_rs, rows_of, vacuum_all


@pytest.mark.parametrize("outside", [False, True], ids=["ours", "outside"])
def test_a_consumer_30_days_behind_catches_up_unless_an_outsider_vacuums(
    lake, deliver, wait, outside
):
    wait(days=-41)  # delta-rs goes by the real clock.
    deliver([(1, 1), (2, 1)], doubled)
    for number in range(11):
        deliver([(1, number + 2), (number + 3, 0)], items)
    wait(days=32)
    lake.maintain(items)
    wait(days=8)

    report = lake.maintain(items, **NOW)["silver.items"]

    assert report.held_by == ("gold.doubled",)
    assert "gold.doubled has not read version 1, 40 days old" in report.reason
    lake.verify(doubled)
    if outside:
        vacuum_all(lake.table(items))
    caught_up = lake.refresh(doubled, strategy="incremental")["gold.doubled"]
    assert caught_up.mode == ("rebuild" if outside else "incremental")
    assert ("History is lost from silver.items" in caught_up.reason) == outside
    assert bag(lake.table(doubled).scan()) == bag(doubled(by_delta_rs(lake.table(items))))


def test_an_abandoned_consumer_holds_nothing_past_the_maximum_lag(lake, tmp_path, deliver, wait):
    deliver([(1, 1)], doubled)
    deliver([(1, 2)], items)
    wait(days=21)
    assert lake.maintain(items)["silver.items"].held_by == ("gold.doubled",)

    strict = lh.Lakehouse(tmp_path / "lake", retention=lh.Retention(max_lag="20 days"))
    report = strict.maintain(items)["silver.items"]

    assert (report.actions, report.held_by) == (("vacuum",), ())
    assert "past the maximum lag of 20 days" in report.reason
    assert lake.refresh(doubled)["gold.doubled"].mode == "rebuild"
    assert rows_of(lake, doubled) == [(1, 4)]


def test_a_restored_or_unrecorded_consumer_is_honoured_where_it_really_stands(
    lake, deliver, caplog
):
    @lh.gold(items, write=lh.Append())
    def seen(items):
        return items

    for number in range(3):
        deliver([(number, 1)], seen)
    lake.table(seen).restore(0)

    lake.table(items).vacuum(**NOW)
    assert "gold.seen has not read version 1" in caplog.text
    shutil.rmtree(Path(lake.table(items).uri, "_lakehouse/consumers"))
    assert lake.maintain(seen, **NOW)["silver.items"].held_by == ("gold.seen",)

    assert lake.refresh(seen)["gold.seen"].mode == "incremental"
    assert rows_of(lake, seen) == [(0, 1), (1, 1), (2, 1)]


@pytest.mark.slow
def test_compactions_hold_nothing_back_and_cost_no_consumer_its_place(lake, deliver, wait):
    @lh.gold(items, write=lh.Append())
    def seen(items):
        return items

    for number in range(8):
        deliver([(number, 1)], doubled, seen)
    table = lake.table(items)
    table.optimize()
    for _ in range(2):
        for _ in range(10):
            deliver([(0, 1)], items)
        wait(days=32)
        reports = lake.maintain(doubled, seen)
        assert not any(report.held_by for report in reports.values())

    assert (oldest_commit(table), len(on_disk(table))) == (20, 1)
    assert modes(lake.refresh(doubled, seen)) == {"skip"}
    deliver([(8, 5)], items)
    lake.maintain(items, **NOW)
    lake.verify(doubled)
    reports = lake.refresh(doubled, seen, strategy="incremental")
    assert [reports[name].mode for name in ("gold.doubled", "gold.seen")] == ["incremental"] * 2
    assert rows_of(lake, seen) == sorted([(8, 5), *((number, 1) for number in range(8))])


def test_changes_that_cancel_out_or_go_unused_hold_nothing_back(lake, deliver):
    seen = lh.gold(items, name="seen", write=lh.Append())(lambda items: items)
    copy = lh.silver(raw, name="copy", write=lh.Append())(lambda raw: raw.select("id"))
    ignoring = lh.gold(items, raw, name="ignoring")(lambda items, raw: items)
    consumers = (doubled, seen, copy, ignoring)
    deliver([(1, 1)], *consumers)
    deliver([(2, 1)], items)
    deliver([(2, -1)], items)
    lake.refresh(*consumers)
    deliver([(3, 1)], raw)
    lake.table(raw).delete(pl.col("id") == 3)
    lake.refresh(*consumers)
    deliver([(1, 1)], *consumers)

    reports = lake.maintain(*consumers, **NOW)

    assert not any(report.held_by for report in reports.values())
    assert rows_of(lake, seen) == rows_of(lake, ignoring) == [(1, 1)]
    assert rows_of(lake, copy) == [(1,), (1,), (2,), (2,)]
