import json

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.ingest.change_events.feeds import event, mysql
from tests.tables import by_delta_rs

pytestmark = pytest.mark.server


def mirror(topic, key, **options):
    raw = topic.bronze(format="debezium", schema={key: pl.Int64})
    write = lh.Upsert(key, delete_when=pl.col("_op") == "d", exclude="_op", **options)
    return lh.silver(raw, name="t", write=write)(lambda it: it.select(key, "v", "_op", "_position"))


def test_failover_is_followed_in_every_partition(lake, broker):
    topic = broker.topic(2)
    table = mirror(topic, "id", sequence_by="_position")
    # The later statement began first, so the times of the two partitions cross.
    old = [mysql("c", 0, "old", 0, 900, 200), mysql("c", 1, "old", 1, 900, 100)]
    new = [mysql("u", key, "new", 61 - key, 2, 200 - key, server=2) for key in (0, 1)]
    for events, value in ((old, "old"), (new, "new"), (old, "new")):
        for it in events:
            topic.send(json.dumps(it), partition=it["after"]["id"])
        lake.refresh(table)
        assert by_delta_rs(lake.table(table))["v"].to_list() == [value, value]


def test_mongodb_delete_takes_its_id_from_the_key_and_a_partial_update_stops(lake, topic):
    def send(op, key, **parts):
        change = event(op, None, 0, connector="mongodb", ord=key) | parts
        topic.send(
            json.dumps(change), key=json.dumps({"id": json.dumps({"$numberLong": f"{key}"})})
        )

    table = mirror(topic, "_id")
    for key in (1, 2, 3):
        send("c", key, after=json.dumps({"_id": key, "v": "a"}))
    send("d", 1)
    lake.refresh(table)
    topic.send(None, key='{"id": "2"}')
    lake.refresh(table)
    assert by_delta_rs(lake.table(table))["_id"].to_list() == [3]

    send("u", 3, updateDescription={"updatedFields": '{"v": "b"}'})
    with pytest.raises(lh.RefreshError, match="_id"):
        lake.refresh(table)
    [cause] = by_delta_rs(lake.table("bronze.raw"))["_rescued"].drop_nulls()
    assert "capture.mode" in cause


def test_tables_that_are_routed_to_one_topic_share_no_key(lake, topic):
    table = mirror(topic, "id")
    topic.send(json.dumps(mysql("c", 1, "a", 0, 1, 4, table="a")), key='{"id": 1}')
    topic.send(json.dumps(mysql("d", 1, "a", 1, 1, 5, table="a")), key='{"id": 1}')
    topic.send(None, key='{"id": 1}')
    topic.send(json.dumps(mysql("c", 1, "b", 2, 1, 6, table="b")), key='{"id": 1}')
    lake.refresh(table)
    topic.send(json.dumps(mysql("c", 1, "c", 3, 1, 7, table="c")), key='{"id": 1}')
    with pytest.raises(lh.RefreshError, match="both have the key"):
        lake.refresh(table)
    assert by_delta_rs(lake.table(table))["v"].to_list() == ["b"]
