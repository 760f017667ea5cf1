import json

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.kafka.released import as_first_released
from tests.spark.engine.scheduler import SCATTERED, Scheduler
from tests.tables import rows_of

pytestmark = pytest.mark.server

BAD = ['{"id": 7', b"\xff", "[1]"]
NO_CHANGES = [
    '{"ts_ms": 1}',
    '{"status": "BEGIN", "id": "571:53195829", "event_count": null}',
    '{"source": {}, "databaseName": "shop", "ddl": "DROP TABLE t", "tableChanges": []}',
    '{"op": "m", "source": {}, "message": {"prefix": "a", "content": "Yg=="}}',
]


def event(number, op="c"):
    return json.dumps({"op": op, "before" if op == "d" else "after": {"id": number}})


def silver(raw, write, name="ids", **options):
    return lh.silver(raw, name=name, write=write, **options)(lambda rows: rows.select("id"))


def test_debezium_messages_that_hold_no_row_are_set_aside_and_the_rest_flows(lake, topic):
    raw = topic.bronze(format="debezium", schema={"id": pl.Int64})
    write = lh.Upsert("id", delete_when=pl.col("_op") == "d", exclude="_op")
    live = lh.silver(raw, name="live", write=write)(lambda events: events.select("id", "_op"))
    topic.send(event(1), *BAD, event(2))
    reports = lake.refresh(live)
    assert reports["bronze.raw"].checks["nothing_rescued"].failed == 3
    assert "3 message(s) hold no row" in reports["silver.live"].warnings[0]
    topic.send(*NO_CHANGES, key='{"serverName": "shop"}')
    topic.send(None)
    assert "5 message(s) hold no row" in lake.refresh(live)["silver.live"].warnings[0]
    assert lake.plan(live)["silver.live"].mode == "skip"
    topic.send(event(1, "d"), event(3))
    assert lake.refresh(live)["silver.live"].warnings == ()
    assert sorted(rows_of(lake, live)) == [(2,), (3,)]
    kept = lake.table(raw).scan().sort("_offset").collect()
    assert kept.height == 12
    assert json.loads(kept["_rescued"][1])["_value"] == BAD[0]
    lake.verify(live)
    lake.refresh(live, reset=[live])
    assert sorted(rows_of(lake, live)) == [(2,), (3,)]


def test_change_that_lacks_its_row_is_not_set_aside(lake, topic):
    source = {"connector": "mongodb", "ord": 1, "collection": "c"}
    topic.send(json.dumps({"op": "u", "after": None, "source": source}))
    raw = topic.bronze(format="debezium", schema={"id": pl.Int64})
    with pytest.raises(lh.RefreshError, match=r"silver\.ids: .*null"):
        lake.refresh(silver(raw, lh.Upsert("id")))
    assert "no whole document" in lake.table(raw).scan().collect()["_rescued"][0]


def test_every_write_mode_passes_over_a_bad_message_but_not_a_rescued_value(lake, topic):
    raw = topic.bronze(schema={"id": pl.Int64, "_value": pl.Int64})
    copy = lh.silver(raw, name="copy", write=lh.Append())(lambda rows: rows)
    tables = [
        silver(raw, lh.Append(), "appended"),
        silver(raw, lh.Upsert("id"), "latest"),
        silver(lh.changes(raw), lh.Upsert("id"), "fed"),
        lh.silver(raw, name="rest", write=lh.Append())(lambda rows: rows.drop("_rescued")),
        silver(copy, lh.Upsert("id"), "of_copy"),
        lh.silver(raw, name="history", write=lh.Scd2("id", sequence_by="_offset"))(
            lambda rows: rows.select("id", "_offset")
        ),
    ]
    for values in ([1, *BAD], ['{"id": 2, "_value": "x"}', *BAD]):
        topic.send(*values)
        lake.refresh(tables)
    for table in tables:
        assert sorted(lake.table(table).scan().collect()["id"]) == [1, 2]
    assert len(rows_of(lake, copy)) == 8
    lake.verify(tables)


def test_table_that_looks_at_rescued_gets_the_bad_messages(lake, topic):
    raw, is_bad = topic.bronze(schema={"id": pl.Int64}), pl.col("_rescued").is_not_null()
    letters = lh.silver(raw, name="letters", write=lh.Append())(
        lambda rows: rows.filter(is_bad).select("_offset")
    )
    rule = lh.quarantine("parses", ~is_bad)
    screened = lh.silver(raw, name="screened", write=lh.Upsert("id"), expect=[rule])(
        lambda rows: rows.select("id", "_rescued")
    )
    topic.send(1, *BAD)
    assert lake.refresh(letters, screened)["silver.screened"].checks["parses"].failed == 3
    assert rows_of(lake, letters) == [(1,), (2,), (3,)]
    lake.verify(letters, screened)


def test_bad_message_that_the_first_release_loaded_stops_silver_no_longer(lake, topic):
    raw = topic.bronze(format="debezium", schema={"id": pl.Int64})
    latest, appended = silver(raw, lh.Upsert("id")), silver(raw, lh.Append(), "appended")
    topic.send(event(1), BAD[0])
    with as_first_released(), pytest.raises(lh.RefreshError, match="null"):
        lake.refresh(latest, appended)
    topic.send(BAD[0], event(2))
    lake.refresh(latest, appended)
    assert sorted(rows_of(lake, latest)) == [(1,), (2,)]
    assert sorted(rows_of(lake, appended), key=str) == [(1,), (2,), (None,)]
    lake.verify(latest, appended)


def test_first_load_on_spark_sets_a_bad_message_aside(topic, tmp_path, monkeypatch):
    Scheduler(monkeypatch)
    lake = lh.Lakehouse(tmp_path / "lake", spark=SCATTERED)
    latest = silver(topic.bronze(schema={"id": pl.Int64}), lh.Upsert("id"), engine="spark")
    topic.send(1, *BAD, 2)
    assert "on Spark" in lake.refresh(latest)["silver.ids"].reason
    assert sorted(rows_of(lake, latest)) == [(1,), (2,)]
    lake.verify(latest)
