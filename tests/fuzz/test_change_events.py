"""Change events with members of the wrong shape, and DMS's text with damage."""

import json

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.errors import BadFileError
from tests.fuzz.fuzzing import mutated, randoms
from tests.tables import land

SCHEMA = {"id": pl.Int64, "price": pl.Decimal(9, 2), "at": pl.Datetime("us"), "blob": pl.Binary}
ODD = [
    *(None, True, -1, 0, 1.5, 2**70, 1e300, [], {}, [[]], [None], {"scale": 9e9, "value": "AA=="}),
    *("", "x", "é", "-1", "1" * 50, "0/0", "a:b", "[", "{}", "null", '[null,"x"]', "a:1-b,", "=="),
]
FIELDS = [
    {"field": "id", "type": "int64"},
    {"field": "price", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal"}
    | {"parameters": {"scale": "2"}},
    {"field": "at", "type": "int64", "name": "io.debezium.time.MicroTimestamp"},
    {"field": "span", "type": "int64", "name": "io.debezium.time.MicroDuration"},
    {"field": "bits", "type": "bytes", "name": "io.debezium.data.Bits"}
    | {"parameters": {"length": "9"}},
    {"field": "blob", "type": "bytes"},
]
ROW = {"id": 1, "price": "BNI=", "at": 1780000000000000, "span": 5, "bits": "AQE=", "blob": "AP8="}
DOCUMENT = {"_id": {"$oid": "0" * 24}, "id": {"$numberLong": "1"}, "at": {"$date": 1780000000000}}
ORIGINS = {
    "mysql": {"file": "bin.000009", "pos": 4, "row": 0, "server_id": 1, "gtid": "a-b:7"},
    "postgresql": {"lsn": 2000, "sequence": '["1900","2000"]', "txId": 5},
    "sqlserver": {"commit_lsn": "00000027:00000758:0005", "change_lsn": "00000027:00000758:0003"},
    "oracle": {"scn": "2000", "commit_scn": "2001"},
    "mongodb": {"ord": 1, "collection": "t"},
}
DMS_MESSAGE = {
    "data": {"id": 1, "at": "2026-03-25T18:05:00Z"},
    "metadata": {"timestamp": "2026-03-25T18:05:00.000001Z", "record-type": "data"}
    | {"operation": "update", "schema-name": "s", "table-name": "t", "transaction-id": 5},
}


def event(connector, op):
    origin = {"connector": connector, "name": "db", "table": "t", "ts_ms": 1780000000000}
    origin |= ORIGINS[connector] | {"snapshot": "last" if op == "r" else "false"}
    if connector == "mongodb":
        return {"op": op, "after": json.dumps(DOCUMENT), "source": origin}
    images = [{"field": side, "type": "struct", "fields": FIELDS} for side in ("before", "after")]
    payload = {"op": op, "before": ROW if op == "u" else None, "after": ROW, "source": origin}
    return {"schema": {"type": "struct", "fields": images}, "payload": payload}


def reshaped(rng, value):
    """With one member, at any depth, replaced by an odd value or left out."""
    if isinstance(value, str) and value.startswith('{"') and rng.random() < 0.9:
        return json.dumps(reshaped(rng, json.loads(value)))
    if isinstance(value, list) and value and rng.random() < 0.9:
        at = rng.randrange(len(value))
        return [*value[:at], reshaped(rng, value[at]), *value[at + 1 :]]
    if isinstance(value, dict) and value and rng.random() < 0.95:
        name = rng.choice(list(value))
        if rng.random() < 0.1:
            return {key: it for key, it in value.items() if key != name}
        return value | {name: reshaped(rng, value[name])}
    return rng.choice(ODD)


def check_loads_or_is_refused(lake, folder, number, name, text, **options):
    """Through a refresh, which also orders the events. Any other exception is a crash."""
    land(folder, f"t{number}/{name}", text)
    raw = lh.bronze(f"t{number}", lh.Files(f"t{number}/*", schema=SCHEMA, **options))
    try:
        rows = lake.refresh(raw)[raw.name].rows
    except lh.RefreshError as error:
        cause = error.__cause__
    else:
        assert not rows or lake.table(raw).scan().select(*SCHEMA).collect_schema() == SCHEMA
        return rows
    assert isinstance(cause, BadFileError), (text, cause)
    assert name in str(cause)
    return None


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*ORIGINS, "dms"])
def test_reshaped_events_load_or_are_refused(lake, tmp_path, kind):
    events = [DMS_MESSAGE] * 3 if kind == "dms" else [event(kind, op) for op in "rcu"]

    def load(number, events):
        text, layout = "\n".join(map(json.dumps, events)), "dms" if kind == "dms" else "debezium"
        return check_loads_or_is_refused(lake, tmp_path, number, "1.json", text, format=layout)

    assert load(0, events) == 3
    for number, rng in enumerate(randoms(2), 1):
        load(number, [reshaped(rng, it) if rng.random() < 0.6 else it for it in events])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["LOAD00000001.csv", "20260325-180500123.csv"])
def test_damaged_dms_text_loads_or_is_refused(lake, tmp_path, name):
    whole = 'I,1,2.50,2026-03-25 18:05:00\nI,2,,"2026-03-25 18:05:01"\n'

    def load(number, text):
        options = {"format": "dms", "columns": ["id", "price", "at"]}
        return check_loads_or_is_refused(lake, tmp_path, number, name, text, **options)

    assert load(0, whole) == 2
    for number, rng in enumerate(randoms(2), 1):
        load(number, mutated(rng, whole, [*',"\n\rIUD\\', "Op", "NULL", "é"]))
