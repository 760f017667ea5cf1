import json
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest


def event(after, op="c", before=None, **source):
    return json.dumps({"before": before, "after": after, "source": source, "op": op}) + "\n"


@pytest.mark.parametrize("feed", ["mysql", "postgres", "postgres_orders"])
def test_position_follows_the_order_of_a_real_feed(load, corpus, feed):
    events = (corpus / "cdc" / f"debezium_{feed}" / "changes.jsonl").read_bytes()
    rows = load(events, format="debezium")
    assert rows["_position"].n_unique() > 1
    assert rows.select((pl.col("_position") == pl.col("_position").sort()).over("id").all()).item()


def test_delete_gives_its_old_row_and_a_tombstone_nothing(load):
    lines = [
        event({"id": 1, "_op": "own"}, "u", {"id": 1, "_op": "old"}, lsn=9, ts_ms=1000),
        event(None, "d", {"id": 1}, lsn=10),
        'null\n{"schema": null, "payload": null}\n',
    ]
    rows = load("".join(lines), format="debezium")
    assert rows.select("id", "_op_2", "_op").rows() == [("1", "own", "u"), ("1", None, "d")]
    assert rows["_position"][0] < rows["_position"][1]
    assert rows["_source_ts"][0] == datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC)
    assert json.loads(rows["_event"][0])["before"] == {"id": 1, "_op": "old"}


def test_position_sorts_across_binlog_files(load):
    places = [("bin.999999", 900, 2), ("bin.999999", 900, 10), ("bin.1000000", 4, 0)]
    lines = [event({"id": 1}, file=file, pos=pos, row=row) for file, pos, row in places]
    positions = load("".join(lines), format="debezium")["_position"].to_list()
    assert positions == sorted(set(positions))


def test_envelope_schema_decodes_decimals_days_and_times(load):
    fields = [
        {
            "field": "price",
            "name": "org.apache.kafka.connect.data.Decimal",
            "parameters": {"scale": "2"},
        },
        {"field": "day", "name": "io.debezium.time.Date"},
        {"field": "at", "name": "io.debezium.time.MicroTimestamp"},
    ]
    after = {"price": "+DE=", "rate": {"scale": 1, "value": "GQ=="}, "day": 20_537, "at": 1_500_000}
    envelope = {
        "schema": {"fields": [{"field": "after", "fields": fields}]},
        "payload": json.loads(event(after)),
    }
    money = pl.Decimal(9, 2)
    schema = {"price": money, "rate": money, "day": pl.Date, "at": pl.Datetime("us")}
    rows = load(json.dumps(envelope), format="debezium", schema=schema)
    assert rows.select(*schema).rows() == [
        (
            Decimal("-19.99"),
            Decimal("2.5"),
            date(2026, 3, 25),
            datetime(1970, 1, 1, 0, 0, 1, 500_000),
        )
    ]


def test_time_without_a_schema_is_read_only_if_its_unit_is_plain(load, refusal):
    options = {"format": "debezium", "schema": {"at": pl.Datetime("us")}}
    for count in (1_774_461_900_000, 1_774_461_900_000_000):
        assert load(event({"at": count}), **options)["at"][0] == datetime(2026, 3, 25, 18, 5)
    assert "epoch_unit" in refusal(event({"at": 86_400_000}), **options)
    assert load(event({"at": 86_400_000}), epoch_unit="ms", **options)["at"][0] == datetime(
        1970, 1, 2
    )


def test_plain_json_is_not_taken_for_events(refusal):
    message = refusal(event({"id": 1}) + '{"id": 2}', format="debezium")
    assert "line 2: this is not a Debezium change event" in message
