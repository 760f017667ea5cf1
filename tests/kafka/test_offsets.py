import logging
from datetime import UTC, datetime

import polars as pl
import pytest
from confluent_kafka import Consumer, TopicPartition
from deltalake import DeltaTable

import lakehouse_assets as lh
from lakehouse_assets.ingest.kafka.topic import Topic
from tests.assets.deployment import deploy
from tests.kafka.broker import running_broker, until
from tests.tables import files_under, rows_of

pytestmark = pytest.mark.server


def appended(raw, name="ids"):
    return lh.silver(raw, name=name, write=lh.Append())(
        lambda rows: rows.select(pl.col("id").cast(int))
    )


def ids(lake, table="bronze.raw"):
    return sorted(lake.table(table).scan().collect()["id"].cast(int))


def test_each_message_is_loaded_once_and_nothing_new_writes_nothing(lake, topic, tmp_path):
    raw = topic.bronze()
    assert lake.refresh(raw)["bronze.raw"].reason == f"Waiting for messages in {topic.name}."
    topic.send(1, 2)
    assert lake.plan(raw)["bronze.raw"].mode == "incremental"
    assert files_under(tmp_path) == []
    lake.refresh(raw)
    topic.send(3)
    assert lake.refresh(raw)["bronze.raw"].rows_added == 1
    before = files_under(tmp_path)
    assert lake.refresh(raw)["bronze.raw"].mode == "skip"
    assert files_under(tmp_path) == before
    assert ids(lake) == [1, 2, 3]


def test_backlog_loads_in_bounded_batches_in_each_partitions_order(
    lake, broker, small_batches, caplog
):
    topic = broker.topic(3)
    for partition in range(3):
        topic.send(*range(partition * 5, partition * 5 + 5), partition=partition)
    with caplog.at_level(logging.INFO, "lakehouse_assets.progress"):
        report = lake.refresh(topic.bronze())["bronze.raw"]
    assert (report.version, report.checks["nothing_rescued"].checked) == (3, 15)
    assert "bronze.raw: 8 of 15 offsets, 8 rows" in caplog.messages
    rows = lake.table("bronze.raw").scan().sort("_delivery", "_row").collect()
    assert rows.group_by("_partition").agg("_offset")["_offset"].to_list() == [[*range(5)]] * 3


def test_partition_that_is_added_later_is_read_from_its_start(lake, topic):
    topic.send(1)
    lake.refresh(topic.bronze())
    topic.grow(2)
    assert lake.refresh(topic.bronze())["bronze.raw"].mode == "skip"
    topic.send(2, 3, partition=1)
    lake.refresh(topic.bronze())
    assert ids(lake) == [1, 2, 3]


def test_start_applies_to_the_first_load_only(lake, broker):
    topic = broker.topic(2)
    topic.send(1, timestamp=1000)
    topic.send(2, timestamp=1000, partition=1)
    raw = topic.bronze(start=datetime.fromtimestamp(2, UTC))
    assert lake.refresh(raw)["bronze.raw"].mode == "skip"
    topic.send(3, timestamp=2000)
    lake.refresh(raw)
    topic.send(4, timestamp=1000, partition=1)
    lake.refresh(raw)
    assert ids(lake) == [3, 4]


@pytest.mark.parametrize(("second", "warnings"), [(1, 1), (3, 0)])
def test_start_before_what_kafka_holds_is_a_warning(lake, topic, second, warnings):
    for number in (1, 2, 3):
        topic.send(number, timestamp=number * 1000)
    topic.drop_before(1)
    report = lake.refresh(topic.bronze(start=datetime.fromtimestamp(second, UTC)))["bronze.raw"]
    assert sum("may be missing" in it for it in report.warnings) == warnings


def test_sensor_wakes_when_a_transaction_ends_so_an_aborted_one_leaves_no_gap(
    lake, topic, tmp_path
):
    deployment = deploy(tmp_path, appended(topic.bronze()))
    producer = topic.producer({"transactional.id": topic.name})
    producer.init_transactions(60)

    def transaction(*values):
        producer.begin_transaction()
        topic.send(*values, producer=producer)

    transaction(1, 2)
    assert deployment.settle() == []
    producer.commit_transaction()
    until(lambda: topic.end() == 3, "the marker")
    assert deployment.settle() == [{"bronze.raw", "silver.ids"}]
    transaction(3)
    producer.abort_transaction()
    until(lambda: topic.end() == 5, "the marker")
    assert len(deployment.settle()) == 1
    assert lake.plan(topic.bronze())["bronze.raw"].mode == "skip"
    topic.drop_before(5)
    topic.send(4)
    transaction(5)
    assert deployment.settle() == [{"bronze.raw", "silver.ids"}]
    assert ids(lake, "silver.ids") == [1, 2, 4]
    producer.commit_transaction()
    until(lambda: topic.end() == 8, "the marker")
    deployment.settle()
    assert ids(lake, "silver.ids") == [1, 2, 4, 5]


def test_offsets_that_compaction_removed_are_no_gap(lake, broker):
    eager = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    topic = broker.topic(config=eager)
    topic.send(0, key="a", timestamp=1000)
    lake.refresh(topic.bronze())
    for number, key in enumerate("aaab", 1):
        topic.send(number, key=key, timestamp=1000 * (number + 1))
    consumer = Consumer(broker.settings | {"group.id": "probe", "enable.auto.commit": False})

    def is_compacted():
        consumer.assign([TopicPartition(topic.name, 0, 0)])
        return consumer.poll(60).offset() == 3

    until(is_compacted, "compaction")
    consumer.close()
    lake.refresh(topic.bronze())
    assert ids(lake) == [0, 3, 4]
    assert lake.plan(topic.bronze())["bronze.raw"].mode == "skip"


def test_offsets_that_kafka_dropped_are_an_error_until_gaps_are_allowed(lake, topic):
    topic.send(0, 1)
    topic.drop_before(1)
    lake.refresh(topic.bronze())
    topic.send(2, 3, 4)
    topic.drop_before(4)
    with pytest.raises(lh.RefreshError, match=r"bronze\.raw: .* offsets 2 to 3.*allow_gaps=True"):
        lake.refresh(topic.bronze())
    lenient = topic.bronze(allow_gaps=True)
    assert "offsets 2 to 3" in lake.refresh(lenient)["bronze.raw"].warnings[0]
    assert ids(lake) == [1, 4]
    checks = lake.refresh(lenient)["bronze.raw"].checks
    assert set(checks) == set(lenient.source.checks)
    assert checks["no_gaps"].failed == 1
    assert "offsets 2 to 3" in checks["no_gaps"].sample[0]["gap"]
    assert lake.refresh(topic.bronze())["bronze.raw"].mode == "skip"


@pytest.mark.parametrize("said", ["offsets 1 to 1", "created again"])
def test_loss_after_the_decision_is_an_error_too(lake, topic, monkeypatch, said):
    topic.send(0)
    lake.refresh(topic.bronze())
    topic.send(1, 2)
    close = Topic.close

    def close_and_lose(self):
        close(self)
        monkeypatch.undo()
        if said == "created again":
            topic.delete()
            topic.create()
            topic.send(7, 8, 9)
        else:
            topic.drop_before(2)

    monkeypatch.setattr(Topic, "close", close_and_lose)
    with pytest.raises(lh.RefreshError, match=said):
        lake.refresh(topic.bronze())
    assert ids(lake) == [0]


def test_recreated_topic_is_an_error_until_gaps_are_allowed(lake, topic):
    topic.send(1)
    lake.refresh(appended(topic.bronze()))
    topic.delete()
    topic.create()
    topic.send(2, 3)
    with pytest.raises(lh.RefreshError, match=r"deleted and created again.*allow_gaps"):
        lake.refresh(topic.bronze())
    lake.refresh(appended(topic.bronze(allow_gaps=True)))
    assert ids(lake, "silver.ids") == [1, 2, 3]


def test_other_topic_cluster_or_kind_of_source_is_refused(lake, broker, topic, tmp_path_factory):
    topic.send(1)
    lake.refresh(topic.bronze())
    with pytest.raises(lh.RefreshError, match=f'loaded from the topic "{topic.name}"'):
        lake.refresh(broker.topic().bronze(allow_gaps=True))
    with pytest.raises(lh.RefreshError, match="cannot switch"):
        lake.refresh(lh.bronze("raw", lh.Files("*.csv")))
    with (
        running_broker(tmp_path_factory.mktemp("other")) as other,
        pytest.raises(lh.RefreshError, match="loaded from the cluster"),
    ):
        lake.refresh(other.topic(name=topic.name).bronze(allow_gaps=True))


@pytest.mark.parametrize("by", ["us", "delta-rs"])
def test_restored_bronze_is_loaded_again_and_each_consumer_sees_a_message_once(lake, broker, by):
    topic = broker.topic(2)
    raw = topic.bronze()
    ahead, behind = appended(raw, "ahead"), appended(raw, "behind")
    for number, consumers in enumerate([(ahead, behind), (ahead, behind), (ahead,), (raw,)]):
        topic.send(number, partition=number % 2)
        lake.refresh(*consumers)
    before = lake.table(raw).scan().drop("_ingested_at").sort("id").collect()
    (lake.table(raw) if by == "us" else DeltaTable(lake.table(raw).uri)).restore(0)
    topic.send(4)
    lake.refresh(ahead, behind)
    assert lake.table(raw).scan().drop("_ingested_at").sort("id").head(4).collect().equals(before)
    for table in (raw, ahead, behind):
        assert ids(lake, table) == [0, 1, 2, 3, 4]
    assert lake.plan(raw)["bronze.raw"].mode == "skip"


def test_restore_past_what_kafka_holds_is_an_error_with_ways_out(lake, topic):
    raw = topic.bronze()
    for values in ([0], [1, 2]):
        topic.send(*values)
        lake.refresh(raw)
    topic.drop_before(2)
    lake.table(raw).restore(0)
    with pytest.raises(lh.RefreshError, match=r"offsets 1 to 1.*restore the version"):
        lake.refresh(raw)
    lake.table(raw).restore(1)
    assert lake.refresh(raw)["bronze.raw"].mode == "skip"
    lake.table(raw).restore(0)
    lake.refresh(topic.bronze(allow_gaps=True))
    assert ids(lake) == [0, 2]
    lake.table(raw).restore(0, replay=False)
    assert lake.refresh(raw)["bronze.raw"].mode == "skip"
    assert len(rows_of(lake, raw)) == 1
