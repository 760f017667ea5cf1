"""What `maintain` decides for each table."""

from datetime import timedelta

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.maintenance.looking import NOW, contents, live, modes, numbered, on_disk
from tests.maintenance.pipeline import items, raw, total
from tests.tables import by_delta_rs


def test_each_table_gets_what_it_needs_and_nobody_is_woken(lake, tmp_path, deliver):
    for number in range(9):
        deliver([(number, 1)], total)
    before = contents(tmp_path)
    planned = lake.maintain(total, dry_run=True)
    assert contents(tmp_path) == before

    reports = lake.maintain(total)

    expected = {"bronze.raw": ("compact",), "silver.items": ("compact",), "gold.total": ()}
    for each in (planned, reports):
        assert {name: report.actions for name, report in each.items()} == expected
    assert (reports["bronze.raw"].files_before, reports["bronze.raw"].files_after) == (9, 1)
    assert reports["bronze.raw"].reason.startswith("9 small files")
    assert reports["gold.total"].reason == "It is healthy."
    assert by_delta_rs(lake.table(raw))["_delivery"].to_list() == list(range(1, 10))
    before = contents(tmp_path)
    assert modes(lake.refresh(total)) == {"skip"}
    assert not any(report.actions for report in lake.maintain(total).values())
    assert contents(tmp_path) == before


def test_a_file_that_dwarfs_the_small_ones_is_not_copied_with_them(lake, deliver):
    deliver([(number, number**3) for number in range(40_000)], raw)
    (large,) = on_disk(lake.table(raw))
    for number in range(8):
        deliver([(number, 1)], raw)

    assert lake.maintain(raw)["bronze.raw"].files_after == 2

    assert large in live(lake.table(raw))["path"]


def test_dead_rows_are_purged_and_new_rows_clustered_but_no_external_table_is_touched(lake):
    source = lake.create("source", numbered(range(30)))
    plain, clustered = (
        lh.silver(lh.external("source"), name=name, cluster_by=by)(lambda rows: rows)
        for name, by in (("plain", ()), ("clustered", "id"))
    )
    unbuilt = lh.gold(plain, name="unbuilt")(lambda rows: rows)
    lake.refresh(plain, clustered)
    for dead, actions in ((2, ()), (3, ("purge",))):
        source.delete(pl.col("id") < dead)
        lake.refresh(plain, strategy="incremental")
        assert lake.maintain(plain)["silver.plain"].actions == actions
    before = contents(source.uri)

    reports = lake.maintain(unbuilt, clustered, **NOW)

    assert reports["silver.clustered"].actions[0] == "cluster"
    assert reports["gold.unbuilt"].reason == "It has not been built yet."
    assert "default.source" not in reports
    assert contents(source.uri) == before


def test_a_declared_retention_counts_before_a_refresh_has_stored_it(lake, tmp_path, deliver, wait):
    for number in range(2):
        deliver([(1, number)], items)
    wait(days=8)
    longer = lh.Retention(overrides={"silver": {"files": "9 days"}})
    assert (
        lh.Lakehouse(tmp_path / "lake", retention=longer).maintain(items)["silver.items"].actions
        == ()
    )
    assert lake.maintain(items)["silver.items"].actions == ("vacuum",)


def test_a_wrong_retention_changes_nothing_and_a_broken_table_stops_no_other(
    lake, tmp_path, deliver
):
    for number in range(2):
        deliver([(1, number)], items)
    before = contents(tmp_path)
    for retain in (timedelta(days=6), timedelta(days=-8), "7 days"):
        with pytest.raises(lh.LakehouseError, match=r"below 7 days|Pass a timedelta"):
            lake.maintain(items, retain=retain)
    assert contents(tmp_path) == before

    (tmp_path / f"lake/bronze/raw/_delta_log/{1:020}.json").write_text("{")
    with pytest.raises(lh.LakehouseError, match=r"bronze\.raw: .* not valid JSON") as raised:
        lake.maintain(items, **NOW)
    assert raised.value.reports["silver.items"].actions == ("vacuum",)
