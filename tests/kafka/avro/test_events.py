from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.kafka.avro.registry import record
from tests.tables import files_under

pytestmark = pytest.mark.server

NOON = datetime(2026, 3, 1, 12, 0, 0, 123456)
SOURCE = record(
    "Source", connector="string", name="string", table="string", ts_ms="long", lsn="long"
)


def named(kind, name, **more):
    return ["null", {"type": kind, "connect.version": 1, "connect.name": name, **more}]


def envelope(**columns):
    """As Confluent's converter writes it: `after` only names the type that `before` defines."""
    value = record("Value", id="int", **columns)
    schema = record(
        "Envelope", before=["null", value], after=["null", "Value"], source=SOURCE, op="string"
    )
    return schema | {"namespace": "shop.public.t", "connect.name": "shop.public.t.Envelope"}


def event(op, lsn, after=None, before=None):
    source = {"connector": "postgresql", "name": "shop", "table": "t", "ts_ms": lsn, "lsn": lsn}
    return {"op": op, "before": before, "after": after, "source": source}


def mirror(raw, *columns, **options):
    write = lh.Upsert("id", delete_when=pl.col("_op") == "d", exclude="_op", **options)
    return lh.silver(raw, name="t", write=write)(lambda it: it.select("id", *columns, "_op"))


def rows(lake, table):
    return lake.table(table).scan().sort("id").collect().rows()


@pytest.mark.parametrize("kind", ["avro", "debezium"])
def test_logical_types_give_typed_columns(lake, topic, registry, kind):
    decimal = {"logicalType": "decimal", "precision": 9, "scale": 2}
    decimal["connect.parameters"] = {"scale": "2", "connect.decimal.precision": "9"}
    variable = record("VariableScaleDecimal", scale="int", value="bytes")
    variable["connect.name"] = "io.debezium.data.VariableScaleDecimal"
    micros = round(NOON.replace(tzinfo=UTC).timestamp() * 10**6)
    cases = {
        "price": (
            named("bytes", "org.apache.kafka.connect.data.Decimal", **decimal),
            Decimal("-1.50"),
            Decimal("-1.50"),
        ),
        "exact": (["null", variable], {"scale": 3, "value": b"\x04\xd2"}, "1.234"),
        "day": (named("int", "io.debezium.time.Date"), 1, date(1970, 1, 2)),
        "at": (named("long", "io.debezium.time.MicroTimestamp"), micros, NOON),
        "zoned": (
            named("string", "io.debezium.time.ZonedTimestamp"),
            f"{NOON.isoformat()}Z",
            NOON.replace(tzinfo=UTC),
        ),
        "clock": (named("long", "io.debezium.time.MicroTime"), 3_600_000_001, "01:00:00.000001"),
        "blob": ("bytes", b"\xd7\x6d\xf8", b"\xd7\x6d\xf8"),
        "ratio": ("float", 0.5, 0.5),
        "tags": ({"type": "array", "items": "long"}, [1, 2], [1, 2]),
        "is_new": ("boolean", True, True),
    }
    framed = registry.register(envelope(**{name: it[0] for name, it in cases.items()}))
    topic.send(framed(event("c", 7, {"id": 1} | {name: it[1] for name, it in cases.items()})))
    raw = topic.bronze(format=kind, registry=registry.url)
    lake.refresh(table := mirror(raw, *cases, "_rescued", "_position", sequence_by="_position"))
    assert rows(lake, table) == [(1, *(it[2] for it in cases.values()), None, f"{7:020}")]


def test_deletes_tombstones_new_columns_and_an_erasure(lake, topic, registry, tmp_path):
    key = registry.register(record("Key", id="int"))
    old = registry.register(envelope(email="string"), f"{topic.name}-value")
    new = registry.register(envelope(email="string", n="long"))
    raw = topic.bronze(format="avro", registry=registry.url)
    topic.send(None, key=key({"id": 9}))  # All that compaction has left of it.
    lake.refresh(raw)
    for number in (1, 2, 3, 4):
        topic.send(old(event("c", number, {"id": number, "email": f"user{number}@x.org"})))
    topic.send(old(event("d", 5)), None, key=key({"id": 1}))
    topic.send(None, key=key({"id": 2}))
    before = {"id": 3, "email": "user3@x.org", "n": 0}
    topic.send(new(event("u", 6, {"id": 3, "email": "new@x.org", "n": 5}, before)))
    topic.send(registry.register(record("Heartbeat", ts_ms="long"))({"ts_ms": 1}))
    lake.refresh(table := mirror(raw, "email", "n"))
    assert rows(lake, table) == [(3, "new@x.org", 5), (4, "user4@x.org", None)]
    lake.verify(table)

    lake.erase(table, where=pl.col("email") == "user3@x.org")
    assert "user3@" not in repr(lake.table(raw).scan().collect().rows())
    assert not any(b"user3@" in it.read_bytes() for it in files_under(tmp_path))
