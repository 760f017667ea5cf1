"""`keep=`: what maintenance trims from bronze, and that nothing below loses a row by it."""

import json
from datetime import timedelta

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.storage import clock
from tests.retraction.pipelines import contents, put, source, table
from tests.tables import by_delta_rs, files_under, rows_of

pytestmark = pytest.mark.slow

RAW = source(keep="10 days")
LOG = table("log", RAW, write=lh.Append())
LATEST = table("latest", RAW, write=lh.Upsert("k", sequence_by="seq"))


@pytest.fixture
def days(lake, tmp_path, monkeypatch):
    """Lets days pass. On each of the given ones a file lands, and the datasets are refreshed."""
    real, today = clock.now_ms, [0]
    monkeypatch.setattr(clock, "now_ms", lambda: real() + today[0] * 86_400_000)

    def live(datasets, *numbers):
        for today[0] in numbers:
            put(tmp_path, f"in/day-{today[0]}.csv", f"{today[0]},1,1,x,u", f"0,{today[0]},1,x,u")
            lake.refresh(datasets)

    return live


def held(lake):
    return sorted({*by_delta_rs(lake.table(RAW))["_delivery"]})


def test_old_rows_go_and_nothing_below_changes(lake, tmp_path, days):
    sent = []

    @lh.sink(RAW)
    def outside(changes, batch_id):
        sent.extend(changes["_change_type"])

    feed = table("feed", lh.changes(RAW), write=lh.Append())
    history = table("history", RAW, write=lh.Scd2("k", sequence_by="seq"))
    below = [LOG, LATEST, feed, history, table("view", LOG)]
    days([*below, outside], 1, 2, 20)
    before, files = contents(lake, below), files_under(tmp_path)
    assert lake.maintain(below, outside, dry_run=True)["bronze.raw"].rows_trimmed == 4
    assert files_under(tmp_path) == files
    report = lake.maintain(below, outside)["bronze.raw"]
    assert ("trim" in report.actions, report.rows_trimmed, held(lake)) == (True, 4, [3])
    lake.verify(below)
    lake.refresh(below, outside)
    assert (contents(lake, below), held(lake)) == (before, [3])
    assert lake.maintain(below, outside)["bronze.raw"].rows_trimmed == 0
    lake.maintain(below, outside, retain=timedelta(0), force=True)
    days([*below, outside], 21)
    lake.verify(below)
    lake.refresh(outside, reset=outside)
    assert set(sent) == {"insert"}
    assert len(rows_of(lake, LOG)) == len(rows_of(lake, feed)) == 8


@pytest.mark.parametrize("layout", [{"partition_by": "op"}, {"deletion_vectors": True}])
def test_a_file_of_old_and_new_rows_keeps_the_new(lake, days, layout):
    raw = source(keep=timedelta(days=10), **layout)
    days(raw, 1, 20)
    lake.table(raw).optimize()
    lake.maintain(raw)
    assert held(lake) == [2]


def test_a_consumer_keeps_what_it_has_not_taken_even_if_it_is_not_passed(lake, days):
    days(LOG, 1)
    days(RAW, 2, 3, 30)
    report = lake.maintain(RAW)["bronze.raw"]
    assert (held(lake), "silver.log" in report.held_by) == ([2, 3, 4], True)
    lake.refresh(LOG)
    assert "silver.latest has not read it yet" in lake.maintain(LOG, LATEST)["bronze.raw"].reason
    assert held(lake) == [2, 3, 4]


def test_a_sink_keeps_what_it_has_yet_to_send(lake, days):
    @lh.sink(RAW)
    def broken(changes, batch_id):
        raise OSError("down")

    days(RAW, 1, 30)
    with pytest.raises(lh.RefreshError):
        lake.refresh(broken)
    assert "wait to be sent" in lake.maintain(RAW)["bronze.raw"].reason
    assert held(lake) == [1, 2]


@pytest.mark.parametrize("kind", ["view", "lookup", "references"])
def test_a_reader_of_the_whole_table_keeps_every_row(lake, tmp_path, days, kind):
    other = source("other", "other/*")
    reader = {
        "view": table("reader", RAW),
        "lookup": table(
            "reader", [other, RAW], lambda a, b: a.join(b, "k", "semi"), write=lh.Append()
        ),
        "references": table("reader", other, expect=lh.references("k", RAW, "k")),
    }[kind]
    put(tmp_path, "other/one.csv", "1,1,1,x,u")
    days(reader, 1, 30)
    assert lake.maintain(RAW)["bronze.raw"].held_by == ("silver.reader",)
    assert held(lake) == [1, 2]


def test_the_newest_snapshot_stays_and_the_one_before_a_retracted_one_rules(lake, days):
    dump = table("dump", RAW, write=lh.Upsert("k", snapshot=True))
    history = table(
        "history",
        RAW,
        write=lh.Scd2("k", sequence_by="_delivery", snapshot=True, exclude="_delivery"),
        function=lambda it: it.select("k", "seq", "_delivery"),
    )
    days([dump, history], 1, 2)
    days(source("other", "other/*"), 30)
    lake.maintain(dump, history)
    assert held(lake) == [2]
    lake.refresh(dump, history)
    before = rows_of(lake, history)
    days([dump, history], 31)
    lake.retract(dump, history, files=["in/day-31.csv"])
    assert rows_of(lake, history) == before
    assert [it[:2] for it in rows_of(lake, dump)] == [(0, 30), (30, 1)]


def test_what_would_lack_trimmed_rows_is_refused_until_it_is_forced(lake, days):
    days(LOG, 1, 2, 30)
    lake.maintain(LOG)
    view = table("view", RAW)
    for late in (view, LATEST):
        with pytest.raises(lh.RefreshError, match="keep= has trimmed"):
            lake.refresh(late)
        lake.refresh(late, reset=late, force=True)
    days([view, LATEST, LOG], 31)
    lake.refresh(view, reset=view)
    assert len(rows_of(lake, view)) == 4
    with pytest.raises(lh.RefreshError, match="keep= trims it"):
        lake.refresh(LOG, reset=LOG)
    lake.table(LOG).restore(0)
    with pytest.raises(lh.RefreshError, match="keep= has trimmed"):
        lake.refresh(LOG)


def test_over_a_trimmed_table_only_an_append_can_retract(lake, tmp_path, days):
    days([LOG, LATEST], 1, 30, 31)
    lake.maintain(LOG, LATEST)
    before = files_under(tmp_path)
    for day, words in ((1, "keep= has trimmed the rows"), (30, "silver.latest.*keep= trims it")):
        with pytest.raises(lh.LakehouseError, match=words):
            lake.retract(LOG, LATEST, files=[f"in/day-{day}.csv"])
    assert files_under(tmp_path) == before
    lake.retract(LOG, files=["in/day-30.csv"])
    assert [it[:2] for it in rows_of(lake, LOG)] == [(0, 1), (0, 31), (1, 1), (31, 1)]
    lake.verify(LOG)
    with pytest.raises(lh.RefreshError, match="rows that cannot be rebuilt"):
        lake.refresh(LATEST)


def test_a_dropped_event_stays_while_its_values_may_be_left_out(lake, tmp_path, days):
    rule, left_out = lh.drop("small", pl.col("v") < 5), "__debezium_unavailable_value"
    latest = table("latest", RAW, write=lh.Upsert("k", sequence_by="seq"), expect=rule)
    for name, line in enumerate(["7,1,1,old,u", f"7,2,1,{left_out},u", "7,3,9,new,u"]):
        put(tmp_path, f"in/a-{name}.csv", line)
        lake.refresh(latest)
    days(latest, 30)
    for _ in range(2):
        assert lake.maintain(latest)["bronze.raw"].held_by == ("silver.latest",)
    put(tmp_path, "in/z.csv", f"7,4,1,{left_out},u")
    lake.refresh(latest)
    assert (held(lake)[0], (7, 4, 1, "new", "u") in rows_of(lake, latest)) == (2, True)


@pytest.mark.parametrize(("has_lookup", "filters"), [(False, False), (True, False), (True, True)])
def test_a_first_placeholder_gets_the_value_of_an_old_dropped_event(
    lake, tmp_path, days, has_lookup, filters
):
    is_small = pl.col("v").cast(pl.Int64) < 5
    raw = lh.bronze("events", lh.Files("cdc/*.json", format="debezium"), keep="10 days")
    latest = table(
        "latest",
        [raw, LOG] if has_lookup else raw,
        lambda rows, *_: (rows.filter(is_small) if filters else rows).select(
            "k", "v", "w", "_position"
        ),
        write=lh.Upsert("k", sequence_by="_position"),
        expect=[] if filters else lh.drop("small", is_small),
    )

    def send(lsn, v, w):
        event = {"op": "u", "after": {"k": 7, "v": v, "w": w}, "source": {"lsn": lsn}}
        put(tmp_path, f"cdc/{lsn}.json", json.dumps(event), header="")
        lake.refresh(latest)

    def trimmed_on(day):
        days(latest, day)
        return lake.maintain(latest)["bronze.events"].rows_trimmed

    days(LOG, 0)
    send(1, 1, "old")
    send(2, 9, "new")
    assert trimmed_on(30) == (0 if has_lookup else 1)
    if filters:  # Trimmed, the event could not show that the stored value is stale.
        with pytest.raises(lh.RefreshError, match="its function filters out the event"):
            send(3, 2, "__debezium_unavailable_value")
        return
    send(3, 2, "__debezium_unavailable_value")
    assert lake.table(latest).scan().collect()["w"].to_list() == ["new"]
    send(4, 3, "whole")
    assert trimmed_on(60) == (0 if has_lookup else 3)


def test_a_trimmed_file_that_grows_adds_only_its_new_rows(lake, tmp_path, days):
    days(LOG, 1, 30)
    lake.maintain(LOG)
    path = tmp_path / "landing/in/day-1.csv"
    path.write_text(path.read_text() + "7,1,1,x,u\n")
    lake.refresh(LOG)
    assert lake.table(LOG).scan().select(pl.len()).collect().item() == 5


@pytest.mark.parametrize("keep", [90, "soon", "3 months", timedelta(days=-1)])
def test_keep_must_be_a_length_of_time(keep):
    with pytest.raises(lh.LakehouseError, match=r"bronze\.raw: keep is"):
        source(keep=keep)
