"""Refreshes merge the small files that they leave, and no consumer can tell."""

import polars as pl
import pytest
from deltalake import DeltaTable
from polars.testing import assert_frame_equal

import lakehouse_assets as lh
from lakehouse_assets.delta.optimize import auto_compaction
from lakehouse_assets.delta.transaction import rearranging

events = lh.bronze("events", lh.Files("*.csv", schema={"id": pl.Int64, "v": pl.Int64}))


def plain(rows):
    return rows.select("id", "v")


log = lh.silver(events, name="log", write=lh.Append())(plain)
current = lh.silver(events, name="current", write=lh.Upsert(["id"]))(plain)
late = lh.silver(log, name="late", write=lh.Upsert(["id"]))(plain)


@lh.gold(current)
def total(current):
    return current.select(pl.col("v").sum())


@pytest.fixture
def lake(tmp_path, monkeypatch):
    monkeypatch.setattr(auto_compaction, "_FEWEST_FILES", 3)
    (tmp_path / "landing").mkdir()
    return lh.Lakehouse(tmp_path / "lake", tmp_path / "landing")


def deliver(tmp_path, number):
    rows = pl.DataFrame({"id": [number + 9, number % 3, number % 3], "v": [number, -1, number]})
    rows.write_csv(tmp_path / "landing" / f"{number}.csv")
    return rows


def files(lake, dataset):
    return len(DeltaTable(lake.table(dataset).uri).file_uris())


def test_files_stay_few_and_consumers_see_each_row_once_in_order(lake, tmp_path):
    arrived = [deliver(tmp_path, 0)]
    lake.refresh(total, late)
    for number in range(1, 7):
        arrived.append(deliver(tmp_path, number))
        report = lake.refresh(total, log)[log.name]
        assert max(files(lake, it) for it in (events, log, current)) < 3
        assert lake.table(log).changes(report.version, report.version).collect().height == 3
    assert lake.refresh(late)[late.name].mode == "incremental"

    everything = pl.concat(arrived)
    assert_frame_equal(lake.table(log).scan().collect(), everything)
    assert_frame_equal(plain(lake.table(log).changes(0)).collect(), everything)
    latest = everything.unique("id", keep="last").sort("id")
    for table in (current, late):
        assert_frame_equal(lake.table(table).scan().collect().sort("id"), latest)
    assert lake.table(total).scan().collect().item() == latest["v"].sum()
    assert {it.mode for it in lake.refresh(total, late).values()} == {"skip"}


def test_property_turns_it_off(lake, tmp_path):
    off = lh.bronze("events", events.source, properties={"delta.autoOptimize.autoCompact": "false"})
    for number in range(4):
        deliver(tmp_path, number)
        lake.refresh(off)
    assert files(lake, off) == 4


def test_failure_is_a_warning_and_the_next_refresh_tries_again(lake, tmp_path, monkeypatch):
    def full(*_):
        raise OSError("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(rearranging, "rewrite_all", full)
        for number in range(3):
            deliver(tmp_path, number)
            report = lake.refresh(events)[events.name]
    assert (report.rows, files(lake, events)) == (9, 3)
    assert "the disk is full" in report.warnings[0]
    deliver(tmp_path, 3)
    lake.refresh(events)
    assert files(lake, events) == 1
