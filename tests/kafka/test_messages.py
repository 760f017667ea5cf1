import base64
import json
import re
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.kafka.wire import send_with_header_name
from tests.tables import by_delta_rs, files_under, rows_of

pytestmark = pytest.mark.server

MANUAL = Path(__file__).parents[2] / "docs/guides/kafka.md"


def load(lake, raw):
    lake.refresh(raw)
    return lake.table(raw).scan().sort("_delivery", "_row").collect()


def test_key_headers_time_and_tombstone_are_kept(lake, topic):
    headers = [("trace", b"\xff"), ("trace", None)]
    topic.send('{"id": 1, "price": 1.10, "_key": "own"}', key=b"\0k", headers=headers, timestamp=7)
    topic.send(None, "{}", key="gone")
    raw = topic.bronze(schema={"id": pl.Int64})
    rows = load(lake, raw)
    assert rows.drop("_ingested_at").row(0, named=True) == {
        "id": 1,
        "price": "1.10",
        "_key_2": "own",
        "_key": b"\0k",
        "_headers": [{"key": "trace", "value": b"\xff"}, {"key": "trace", "value": None}],
        "_tombstone": False,
        "_timestamp": datetime(1970, 1, 1, 0, 0, 0, 7000, tzinfo=UTC),
        "_partition": 0,
        "_offset": 0,
        "_delivery": 1,
        "_row": 1,
        "_rescued": None,
    }
    assert rows[1:].select("_key", "_tombstone", "_rescued").rows() == [
        (b"gone", True, None),
        (b"gone", False, None),
    ]
    assert by_delta_rs(lake.table(raw)).sort("_offset").equals(rows)


def test_message_that_does_not_parse_is_kept_raw_and_a_check_warns(lake, topic, tmp_path):
    wide = json.dumps({f"c{at}": at for at in range(10_001)})
    deep = '{"a":' * 200 + "1" + "}" * 200
    broken = ['{"id": hush', "", "[1]", "null", '{"id":1}\n{"id":2}', '{"a":"\\ud800"}', wide, deep]
    topic.send(1, *broken, b"\0\xff", '{"id": "x"}', '\ufeff{\n"ID": 2, "new": true}')
    raw = topic.bronze(schema={"id": pl.Int64})
    report = lake.refresh(raw)["bronze.raw"]
    rows = load(lake, raw)
    assert rows["id"].to_list() == [1, *[None] * 10, 2]
    assert rows["new"][-1] == "true"
    *texts, binary, misfit = map(json.loads, rows["_rescued"].drop_nulls())
    assert [it["_value"] for it in texts] == broken
    assert texts[0]["_error"] == "the JSON is invalid or cut short (expecting value)"
    assert base64.b64decode(binary["_value_base64"]) == b"\0\xff"
    assert misfit == {"id": "x"}
    check = report.checks["nothing_rescued"]
    assert (check.action, check.checked, check.failed) == ("warn", 12, 10)
    assert check.sample[0]["_offset"] == "1"
    assert "10 row(s)" in report.warnings[0]
    assert lake.refresh(raw)["bronze.raw"].checks == report.checks
    assert set(report.checks) == set(raw.source.checks)
    state = files_under(tmp_path / "lake/bronze/raw/_lakehouse")
    assert not any(b"hush" in path.read_bytes() for path in state)


def test_value_is_judged_without_its_neighbours(lake, topic):
    topic.send(
        '{"day":"03/04/2026","n":"1,234"}', '{"day":"25/04/2026","n":"2,5"}', '{"n":"1.234"}'
    )
    schema = {"day": pl.Date, "n": pl.Float64}
    assert load(lake, topic.bronze(schema=schema)).select("day", "n", "_rescued").rows() == [
        (None, None, '{"day":"03/04/2026","n":"1,234"}'),
        (date(2026, 4, 25), 2.5, None),
        (None, 1.234, None),
    ]
    topic.send('{"day":"03/04/2026","n":"1,234"}')
    settled = topic.bronze(schema=schema, date_order="dmy", decimal_mark=",")
    assert load(lake, settled).select("day", "n").row(-1) == (date(2026, 4, 3), 1.234)


@pytest.mark.parametrize(
    ("form", "values"),
    [("text", ["é\n", "", None, None]), ("bytes", ["é\n".encode(), b"", None, b"\xff"])],
)
def test_text_and_bytes_stay_whole(lake, topic, form, values):
    topic.send("é\n", "", None, b"\xff")
    rows = load(lake, topic.bronze(format=form))
    assert rows["value"].to_list() == values
    assert rows["_tombstone"].to_list() == [False, False, True, False]
    assert rows["_rescued"].count() == (form == "text")


def test_new_column_is_added(lake, topic):
    topic.send(1)
    lake.refresh(topic.bronze())
    topic.send('{"id":2,"coupon":"x"}')
    assert load(lake, topic.bronze()).select("id", "coupon").rows() == [("1", None), ("2", "x")]


def test_time_beyond_the_calendar_is_rescued(lake, broker):
    topic = broker.topic(config={"message.timestamp.after.max.ms": str(2**63 - 1)})
    topic.send(1, timestamp=2**60)
    rows = load(lake, topic.bronze()).select("id", "_timestamp", "_rescued").rows()
    assert rows == [("1", None, f'{{"_timestamp":"{2**60}"}}')]


def test_header_name_that_is_not_utf8_holds_up_nothing(lake, topic):
    send_with_header_name(topic, b'{"id":1}', b"\xff")
    rows = load(lake, topic.bronze()).select("id", "_headers", "_rescued").rows()
    assert rows == [("1", None, '{"_headers":"unreadable: a name is not UTF-8"}')]


def test_key_that_moves_to_another_partition_keeps_its_order_within_a_batch(lake, broker):
    topic = broker.topic(2)
    topic.send(1, partition=1, timestamp=10)
    topic.send(2, partition=0, timestamp=30)
    topic.send(3, partition=0, timestamp=5)
    assert load(lake, topic.bronze())["id"].to_list() == ["1", "2", "3"]


@pytest.mark.parametrize("is_first_load", [True, False])
@pytest.mark.parametrize("moves_to", [1, 2])
def test_key_that_an_added_partition_moves_keeps_its_order_across_batches(
    lake, broker, small_batches, is_first_load, moves_to
):
    topic = broker.topic(2)
    topic.send(0, timestamp=1)
    topic.send(0, partition=1, timestamp=1)
    if not is_first_load:
        lake.refresh(topic.bronze())
    # One fetch brings one of these, so the other partitions get ahead.
    for time in range(10, 30):
        topic.send(time, timestamp=time)
    topic.grow(3)
    topic.send(30, partition=2, timestamp=30)
    topic.send(31, partition=moves_to, timestamp=31)
    rows = load(lake, topic.bronze(config={"max.partition.fetch.bytes": 100}))
    assert rows["id"].cast(int).to_list() == [0, 0, *range(10, 32)]


def test_debezium_time_of_no_plain_unit_is_rescued_alone(lake, topic):
    counts = (1_774_461_900_000, 86_400_000)
    topic.send(*(json.dumps({"op": "c", "after": {"id": 1, "at": it}}) for it in counts), 5)
    rows = load(lake, topic.bronze(format="debezium", schema={"at": pl.Datetime("us")}))
    assert rows["at"].to_list() == [datetime(2026, 3, 25, 18, 5), None, None]
    assert rows["_rescued"][1] == '{"at":"86400000"}'
    assert "not a Debezium change event" in rows["_rescued"][2]


def test_debezium_feed_of_the_corpus_reaches_its_rows(lake, broker, corpus, small_batches):
    folder, topic = corpus / "cdc/debezium_mysql_with_schema", broker.topic(3)
    producer = topic.producer()
    for line in (folder / "changes.jsonl").read_text().splitlines():
        event = json.loads(line)["payload"]
        key = (event["after"] or event["before"])["id"]
        tombstones = [None, '{"schema":null,"payload":null}'] * (event["op"] == "d")
        topic.send(line, *tombstones, key=str(key), partition=key % 3, producer=producer)
    expected = json.loads((folder / "expected.json").read_bytes())
    raw = topic.bronze(format="debezium", schema={"id": pl.Int64, "weight": pl.Float64})

    @lh.silver(raw, write=lh.Upsert("id", delete_when=pl.col("_op") == "d", exclude="_op"))
    def products(events):
        return events.remove(pl.col("_tombstone")).select(*expected["columns"], "_op")

    assert lake.refresh(products)["bronze.raw"].rows == 18
    assert lake.table(products).scan().sort("id").collect().to_dicts() == expected["rows"]


def test_debezium_tombstone_deletes_even_if_compaction_took_the_delete(lake, topic):
    def created(number):
        return json.dumps({"op": "c", "after": {"id": number}})

    decimal = {"field": "id", "name": "connect.Decimal", "parameters": {"scale": "0"}}
    enveloped = json.dumps({"schema": {"fields": [decimal]}, "payload": {"id": "Ag=="}})
    topic.send(*map(created, (1, 2, 3, 4)))
    topic.send(None, key='{"id":1}')
    topic.send('{"schema":null,"payload":null}', key=enveloped)
    topic.send(None, created(3), key='{"id":3}')
    raw = topic.bronze(format="debezium", schema={"id": pl.Int64})
    write = lh.Upsert("id", delete_when=pl.col("_op") == "d", exclude="_op")
    live = lh.silver(raw, name="live", write=write)(lambda events: events.select("id", "_op"))
    lake.refresh(live)
    assert sorted(rows_of(lake, live)) == [(3,), (4,)]
    for key in (b"\xff", "4", None):
        topic.send(None, key=key)
    last = load(lake, raw).select("id", "_op", "_tombstone", "_rescued").tail(3)
    assert last.rows() == [(None, None, True, None)] * 3


def test_no_name_or_value_holds_up_the_topic(lake, topic):
    topic.send('{"__lh_gone":1,"":2,"a\\u0000":3,"İ":4,"i̇":5}', f'{{"n":{2**63}}}', "{}")
    assert load(lake, topic.bronze(schema={"n": pl.UInt64}))["_rescued"].count() == 1


def test_examples_in_the_manual_run(lake, broker):
    broker.topic(name="clicks").send('{"user_id": 7, "spent": 2.5}')
    changes = broker.topic(name="shop.public.products")
    changes.send(*(json.dumps({"op": "c", "after": {"id": it, "name": "axe"}}) for it in (1, 2)))
    changes.send(json.dumps({"op": "d", "before": {"id": 1}}), None, key='{"id":1}')
    code, declared = "".join(re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)), {}
    exec(code.replace("localhost:9092", broker.address), declared)
    lake.refresh(declared["raw_clicks"], declared["products"])
    assert rows_of(lake, "bronze.raw_clicks")[0][:2] == (7, Decimal("2.50"))
    assert rows_of(lake, "silver.products") == [(2, "axe")]
