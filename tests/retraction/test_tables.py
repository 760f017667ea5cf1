"""What the tables below bronze do about a retraction, and when it is refused."""

from datetime import timedelta

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.model.pipeline import gather
from tests.retraction.pipelines import IS_DELETE, assert_as_fresh, live, put, source, table
from tests.tables import bag, files_under, replayed, rows_of

pytestmark = pytest.mark.slow

RAW, BAD = source(), ["in/a-2.csv"]
LATEST = lh.Upsert("k", sequence_by="seq", delete_when=IS_DELETE)


def pairs(rows):
    return rows.select("k", "v")


def deliver(lake, folder, datasets, *files):
    for number, lines in enumerate(files, 1):
        put(folder, f"in/a-{number}.csv", *lines.split())
        lake.refresh(datasets)


def refused(lake, folder, datasets, words, files=BAD):
    before = files_under(folder / "lake")
    with pytest.raises(lh.LakehouseError, match=words):
        lake.retract(datasets, files=files)
    assert files_under(folder / "lake") == before


def test_an_upsert_gets_back_what_was_replaced_deleted_or_outdated(lake, tmp_path):
    latest = table("latest", RAW, write=LATEST)
    totals = table("totals", latest, lambda it: it.select(pl.sum("v")), strategy="incremental")
    files = "1,1,1,x,u 2,1,2,x,u", "1,5,70,x,u 2,5,,,d 3,5,70,x,u 4,5,,,d", "1,3,4,x,u"
    deliver(lake, tmp_path, totals, *files)
    reports = lake.retract(totals, files=BAD)
    assert {it.mode for it in reports.values()} == {"incremental"}
    put(tmp_path, "in/a-4.csv", "4,2,8,x,u")  # The retracted delete no longer outdates it.
    lake.refresh(totals)
    assert rows_of(lake, totals) == [(4 + 2 + 8,)]
    assert_as_fresh(lake, tmp_path, gather(totals), BAD)


def test_a_history_closes_its_gap_and_merges_equal_neighbours(lake, tmp_path):
    write = lh.Scd2("k", sequence_by="seq", exclude="seq")
    history = table("history", RAW, lambda it: it.select("k", "v", "seq"), write=write)
    deliver(lake, tmp_path, history, "1,1,1,x,u", "1,2,9,x,u", "1,3,1,x,u")
    assert lake.retract(history, files=BAD)["silver.history"].mode == "incremental"
    assert rows_of(lake, history) == [(1, 1, 1, None)]


def test_of_equal_rows_the_right_one_goes(lake, tmp_path):
    last = table("last", table("log", RAW, pairs, write=lh.Append()), pairs, write=lh.Upsert("k"))
    deliver(lake, tmp_path, last, "1,1,5,x,u", "1,1,6,x,u", "1,2,5,x,u")
    reports = lake.retract(last, files=["in/a-3.csv"])
    assert "very same rows" in reports["silver.log"].reason
    assert rows_of(lake, last) == [(1, 6)]


def test_after_a_change_of_function_the_table_is_recomputed_and_says_why(lake, tmp_path):
    deliver(lake, tmp_path, table("log", RAW, pairs, write=lh.Append()), "1,1,1,x,u", "2,1,2,x,u")
    log = table("log", RAW, lambda it: it.select("k", pl.col("v") * 2), write=lh.Append())
    report = lake.retract(log, files=BAD)["silver.log"]
    assert (report.mode, "its function" in report.reason) == ("rebuild", True)
    assert rows_of(lake, log) == [(1, 2)]


def test_lookups_that_changed_or_lost_rows(lake, tmp_path):
    prices = table("prices", source("other", "other/*"), pairs, write=lh.Upsert("k"))

    def priced(name, *kept):
        def function(rows, known):
            return rows.select("k", "seq", *kept).join(known, "k", "left")

        return table(name, [RAW, prices], function, write=lh.Append())

    datasets = plain, numbered = priced("plain"), priced("numbered", "_delivery")
    put(tmp_path, "other/p-1.csv", "1,1,10,x,u")
    deliver(lake, tmp_path, datasets, "1,1,0,x,u", "1,2,0,x,u")
    put(tmp_path, "other/p-2.csv", "1,1,20,x,u")
    lake.refresh(datasets)
    refused(lake, tmp_path, datasets, "silver.plain.*a lookup has changed, and 2 of its rows")
    lake.retract(datasets, files=BAD, force=True)
    assert (rows_of(lake, plain), rows_of(lake, numbered)) == ([(1, 1, 20)], [(1, 1, 1, 10)])
    [warning] = lake.retract(prices.inputs[0], files=["other/p-2.csv"])["bronze.other"].warnings
    assert "silver.prices" in warning
    assert "its lookup silver.prices" in lake.refresh(datasets)["silver.plain"].reason
    assert rows_of(lake, plain) == [(1, 1, 10)]


def test_a_lookup_that_only_gained_keys_refuses_nothing(lake, tmp_path):
    prices = table("prices", source("other", "other/*"), pairs, write=lh.Upsert("k"))
    priced = table(
        "priced", [RAW, prices], lambda a, b: a.select("k").join(b, "k"), write=lh.Upsert("k")
    )
    for key in (1, 2):
        put(tmp_path, f"other/p-{key}.csv", f"{key},1,10,x,u")
        put(tmp_path, f"in/a-{key}.csv", f"{key},1,0,x,u")
        lake.refresh(priced)
    plan = lake.retract(priced, files=BAD, dry_run=True)
    assert "Today's function and lookups apply" in plan["silver.priced"].reason
    lake.retract(priced, files=BAD)
    assert rows_of(lake, priced) == [(1, 10)]


@pytest.mark.parametrize("is_refreshed", [False, True])
def test_an_edit_by_hand_is_given_up_only_by_force(lake, tmp_path, is_refreshed):
    log = table("log", RAW, pairs, write=lh.Append())
    deliver(lake, tmp_path, log, "1,1,1,x,u 2,1,1,x,u", "2,2,1,x,u")
    lake.table(log).update(pl.col("k") == 1, {"v": 50})
    if is_refreshed:
        put(tmp_path, "in/a-3.csv", "3,1,1,x,u")
        lake.refresh(log)
    refused(lake, tmp_path, log, "edited by hand, and 1 of its rows")
    lake.retract(log, files=BAD, force=True)
    assert_as_fresh(lake, tmp_path, [RAW, log], BAD)


def test_its_rows_may_have_been_deleted_by_hand_before(lake, tmp_path):
    log = table("log", RAW, pairs, write=lh.Append())
    deliver(lake, tmp_path, log, "1,1,1,x,u", "2,2,1,x,u")
    lake.table(log).delete(pl.col("k") == 2)
    assert "edits by hand are undone" in lake.retract(log, files=BAD)["silver.log"].reason
    assert rows_of(lake, log) == [(1, 1)]


def test_the_quarantine_its_readers_and_the_counts_forget_the_rows(lake, tmp_path):
    rule = lh.quarantine("small", pl.col("v") < 5)
    latest = table("latest", RAW, write=LATEST, expect=rule)
    alerts = table("alerts", lh.external("silver.latest_quarantine"), pairs, write=lh.Append())
    put(tmp_path, "in/a-1.csv", "1,1,7,x,u", "2,1,1,x,u")
    put(tmp_path, "in/a-2.csv", "3,1,8,x,u", "4,1,9,x,u")
    lake.refresh(latest, alerts)
    check = lake.retract(latest, alerts, files=BAD)["silver.latest"].checks["small"]
    assert (check.checked, check.failed, [it["v"] for it in check.sample]) == (2, 1, ["7"])
    assert rows_of(lake, alerts) == [(1, 7)]
    put(tmp_path, "in/a-3.csv", "5,1,6,x,u")
    lake.refresh(latest)
    check = lake.retract(latest, files=["in/a-1.csv"])["silver.latest"].checks["small"]
    assert (check.checked, check.failed) == (1, 1)


@pytest.mark.parametrize("snapshot", [True, "folder"])
def test_the_snapshot_before_rules_again(lake, tmp_path, snapshot):
    write = lh.Upsert("k", snapshot=snapshot)
    dump = table("dump", RAW, lambda it: it.select("k", "v", "_file"), write=write)
    for day, lines in (("01", ["1,1,1,x,u", "2,1,2,x,u"]), ("02", ["1,1,9,x,u", "3,1,3,x,u"])):
        put(tmp_path, f"in/2026-01-{day}/all.csv", *lines)
        lake.refresh(dump)
    assert lake.retract(dump, files=["in/2026-01-02/all.csv"])["silver.dump"].mode == "incremental"
    assert_as_fresh(lake, tmp_path, [RAW, dump], ["in/2026-01-02/all.csv"])
    lake.retract(dump, files=["in/2026-01-01/all.csv"])
    assert rows_of(lake, dump) == []


def test_a_log_of_changes_records_the_retraction(lake, tmp_path):
    latest = table("latest", RAW, write=LATEST)
    audit = table(
        "audit",
        lh.changes(latest),
        lambda it: it.select("k", "v", kind="_change_type"),
        write=lh.Append(),
    )
    deliver(lake, tmp_path, audit, "1,1,1,x,u", "1,2,9,x,u 2,1,9,x,u")
    assert "logs the changes" in lake.retract(audit, files=BAD)["silver.audit"].warnings[0]
    feed = lake.table(audit).scan().rename({"kind": "_change_type"})
    assert replayed(feed, ["k", "v"]) == bag([(1, 1)])
    lake.verify(audit)


def test_a_history_of_an_upsert_is_recomputed_only_by_force(lake, tmp_path):
    history = table(
        "history", table("latest", RAW, write=LATEST), write=lh.Scd2("k", sequence_by="seq")
    )
    deliver(lake, tmp_path, history, "1,1,1,x,u", "2,1,9,x,u", "1,2,2,x,u")
    refused(lake, tmp_path, history, "(?s)Nothing was retracted.*silver.history.*force=True")
    lake.retract(RAW, files=BAD)
    with pytest.raises(lh.RefreshError, match=r"silver\.history: A retraction changes"):
        lake.refresh(history)
    lake.retract(history, files=BAD, force=True)
    assert_as_fresh(lake, tmp_path, gather(history), BAD)


def test_rows_that_were_deleted_from_bronze_refuse_it_unless_they_are_its_own(lake, tmp_path):
    latest = table("latest", RAW, write=LATEST)
    deliver(lake, tmp_path, latest, "1,1,1,x,u 2,1,1,x,u", "1,2,9,x,u", "2,2,9,x,u")
    lake.table(RAW).delete(pl.col("_delivery") == 2)
    lake.refresh(latest)
    refused(lake, tmp_path, latest, "have left bronze.raw", ["in/a-3.csv"])
    lake.retract(latest, files=BAD)
    assert_as_fresh(lake, tmp_path, [RAW, latest], BAD)


def test_a_consumer_whose_changes_were_vacuumed_is_recomputed(lake, tmp_path):
    raw = source(properties={"lakehouse.maxConsumerLag": "0 seconds"})
    datasets = [table("log", raw, write=lh.Append()), table("latest", raw, write=LATEST)]
    deliver(lake, tmp_path, datasets, "1,1,1,x,u", "1,2,9,x,u")
    lake.retract(raw, files=BAD)
    put(tmp_path, "in/a-3.csv", "2,1,1,x,u")
    lake.refresh(raw)
    lake.maintain(raw, retain=timedelta(0), force=True)
    lake.refresh(datasets)
    assert_as_fresh(lake, tmp_path, datasets, BAD)


def test_erased_rows_stay_out_and_an_erased_event_of_the_file_outdates_nothing(lake, tmp_path):
    datasets = [table("log", RAW, write=lh.Append()), latest := table("latest", RAW, write=LATEST)]
    files = "1,1,1,x,u 2,1,1,x,u 3,1,1,ann,u", "1,2,2,ann,u 3,2,2,x,u", "2,2,2,ann,u"
    deliver(lake, tmp_path, datasets, *files)
    lake.erase(datasets, where=pl.col("w") == "ann")
    assert all("by hand" not in it.reason for it in lake.retract(datasets, files=BAD).values())
    assert rows_of(lake, latest) == [(1, 1, 1, "x", "u")]
    assert [it[:3] for it in rows_of(lake, "silver.log")] == [(1, 1, 1), (2, 1, 1)]
    lake.verify(datasets)


@pytest.mark.parametrize("write", [lh.Append(), LATEST])
def test_rows_that_were_erased_only_below_bronze_do_not_come_back(lake, tmp_path, write):
    kept = table("kept", RAW, write=write)
    deliver(lake, tmp_path, kept, "1,1,1,ann,u 2,1,1,x,u", "1,2,1,ann,u 2,1,1,x,u")
    lake.erase(kept, where=pl.col("w") == "ann", tables={RAW: None})
    refused(lake, tmp_path, kept, "erased from it")


def test_a_left_out_value_comes_from_the_event_before(lake, tmp_path):
    latest = table("latest", RAW, write=LATEST)
    deliver(
        lake, tmp_path, latest, "1,1,1,old,u", "1,2,2,bad,u", "1,3,3,__debezium_unavailable_value,u"
    )
    assert rows_of(lake, latest) == [(1, 3, 3, "bad", "u")]
    lake.retract(latest, files=BAD)
    assert rows_of(lake, latest) == [(1, 3, 3, "old", "u")]


def test_an_append_only_table_refuses_it(lake, tmp_path):
    log = table("log", RAW, live, write=lh.Append(), properties={"delta.appendOnly": "true"})
    deliver(lake, tmp_path, log, "1,1,1,x,u", "2,1,1,x,u")
    refused(lake, tmp_path, log, "silver.log: it is append-only")
