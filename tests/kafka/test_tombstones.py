import time
from concurrent.futures import Future
from contextlib import nullcontext

import polars as pl
import pytest
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

import lakehouse_assets as lh
from lakehouse_assets.refresh.bronze.kafka.step import KafkaStep
from lakehouse_assets.storage import clock
from tests.kafka.broker import COMPACTED, until
from tests.kafka.released import as_first_released
from tests.tables import rows_of

pytestmark = pytest.mark.server

FORGETFUL = COMPACTED | {"delete.retention.ms": "1"}


def a_week_later():
    return clock.using(lambda: time.time() + 7 * 86_400)


def refuse_configs(monkeypatch):
    def refused(_, resources):
        answer = Future()
        answer.set_exception(KafkaException(KafkaError(KafkaError.TOPIC_AUTHORIZATION_FAILED)))
        return dict.fromkeys(resources, answer)

    monkeypatch.setattr(AdminClient, "describe_configs", refused)


def live_keys(raw):
    write = lh.Upsert("key", delete_when=pl.col("_tombstone"), exclude="_tombstone")
    return lh.silver(raw, name="live", write=write)(
        lambda rows: rows.select("_tombstone", key=pl.col("_key").cast(pl.String))
    )


def transact(topic, *keys, is_aborted=False):
    producer, end = topic.producer({"transactional.id": topic.name}), topic.end()
    producer.init_transactions(60)
    producer.begin_transaction()
    for key in keys:
        topic.send(1, key=key, producer=producer)
    (producer.abort_transaction if is_aborted else producer.commit_transaction)()
    until(lambda: topic.end() == end + len(keys) + 1, "the marker")


@pytest.mark.parametrize("case", ["plain", "first release", "configs refused"])
def test_tombstone_that_expired_before_it_was_loaded_is_a_gap(lake, broker, monkeypatch, case):
    topic = broker.topic(config=FORGETFUL)
    for key in "ab":
        topic.send(1, key=key)
    with as_first_released() if case == "first release" else nullcontext():
        lake.refresh(live_keys(topic.bronze()))
    if case == "configs refused":
        refuse_configs(monkeypatch)
    topic.send(None, key="a")
    topic.compact_away(2)
    assert lake.plan(topic.bronze())["bronze.raw"].mode == "failed"
    with pytest.raises(lh.RefreshError, match=r"tombstones of 1 key.*allow_gaps.*another name"):
        lake.refresh(topic.bronze())
    report = lake.refresh(topic.bronze(allow_gaps=True))["bronze.raw"]
    assert report.checks["no_gaps"].failed == 1
    hole = topic.end()
    topic.compact_away(hole)
    assert lake.refresh(topic.bronze())["bronze.raw"].warnings == ()
    afresh = live_keys(lh.bronze("afresh", topic.bronze().source))
    lake.refresh(afresh, reset=[afresh], force=True)
    assert sorted(rows_of(lake, afresh)) == [("b",), ("filler",)]


def test_long_absence_is_no_gap_if_no_live_key_was_deleted(lake, broker):
    topic = broker.topic(config=FORGETFUL)
    for key, value in [("a", 1), ("b", 1), ("gone", 1)]:
        topic.send(value, key=key)
    live = live_keys(topic.bronze())
    lake.refresh(live)
    topic.send(None, key="gone")
    lake.refresh(live)
    with a_week_later():
        assert lake.refresh(live)["bronze.raw"].mode == "skip"
    for key, value in [("a", 2), ("a", 3), ("b", None), ("b", 2), ("new", 1), ("new", None)]:
        topic.send(value, key=key)
    topic.compact_away(3, 4, 6, 8, 9)
    assert lake.refresh(live)["bronze.raw"].warnings == ()
    assert sorted(rows_of(lake, live)) == [("a",), ("b",), ("filler",)]


@pytest.mark.parametrize("policy", ["compact", "unknown"])
def test_offsets_that_transactions_used_are_no_gap(lake, broker, monkeypatch, policy):
    topic = broker.topic(config={"cleanup.policy": policy.replace("unknown", "delete")})
    transact(topic, "a", "b")
    lake.refresh(topic.bronze())
    if policy == "unknown":
        refuse_configs(monkeypatch)
        topic.drop_before(1)
    transact(topic, "c", is_aborted=True)
    transact(topic, "d")
    with a_week_later():
        report = lake.refresh(topic.bronze())["bronze.raw"]
    assert (report.rows, report.warnings) == (3, ())


@pytest.mark.parametrize("hidden_by", ["retention", "a delete in bronze"])
def test_unused_offsets_are_a_gap_after_an_absence_if_keys_cannot_tell(lake, broker, hidden_by):
    topic = broker.topic(config={"cleanup.policy": "compact,delete"})
    transact(topic, "a", "b")
    lake.refresh(topic.bronze())
    if hidden_by == "retention":
        topic.drop_before(1)
    else:
        lake.table("bronze.raw").delete(pl.col("_offset") == 0)
    transact(topic, "c")
    assert lake.plan(topic.bronze())["bronze.raw"].mode == "incremental"
    with a_week_later(), pytest.raises(lh.RefreshError, match="may have dropped tombstones"):
        lake.refresh(topic.bronze())


def test_tombstone_that_expires_after_the_comparison_is_a_gap_too(lake, broker, monkeypatch):
    topic = broker.topic(config=FORGETFUL)
    topic.send(1, key="a")
    lake.refresh(topic.bronze())
    topic.send(None, key="a")
    carry_out = KafkaStep.carry_out

    def late(self):
        topic.compact_away(1)
        return carry_out(self)

    monkeypatch.setattr(KafkaStep, "carry_out", late)
    with pytest.raises(lh.RefreshError, match="tombstones of 1 key"):
        lake.refresh(topic.bronze())


def test_tombstone_of_a_trimmed_key_is_missed_too(lake, broker, monkeypatch):
    topic = broker.topic(config=FORGETFUL)
    raw = lh.bronze("raw", topic.bronze().source, keep="0 seconds")
    topic.send(1, key="b")
    topic.send(1, key="a")
    lake.refresh(live_keys(raw))
    assert lake.maintain(live_keys(raw))["bronze.raw"].rows_trimmed == 2
    topic.send(None, key="a")
    topic.compact_away(2)
    for _ in ("with the topic's settings", "without"):
        with a_week_later(), pytest.raises(lh.RefreshError, match="may have dropped tombstones"):
            lake.refresh(raw)
        refuse_configs(monkeypatch)
