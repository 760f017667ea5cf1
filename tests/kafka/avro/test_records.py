import base64
import json
import logging
import socket
import traceback
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.kafka.avro.registry import record
from tests.tables import files_under

pytestmark = pytest.mark.server

PRICE = {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2}
TIME = {"type": "long", "logicalType": "timestamp-micros"}


def read(lake, *columns):
    return (
        lake.table("bronze.raw").scan().sort("_delivery", "_row").select(columns).collect().rows()
    )


def test_schemas_that_take_turns_keep_types_order_keys_and_tombstones(lake, topic, registry):
    key = registry.register(record("Key", id="int"))
    old = registry.register(record("Order", id="int", price=PRICE, gone="string"))
    new = registry.register(record("Order", id="long", price=PRICE, at=["null", TIME]))
    at, price = datetime(2026, 3, 1, tzinfo=UTC), Decimal("12.30")
    raw = topic.bronze(format="avro", registry=registry.url)
    latest = lh.silver(raw, name="t", write=lh.Upsert("id", delete_when=pl.col("_tombstone")))(
        lambda it: it.select("id", "gone", "_tombstone")
    )
    log = lh.silver(raw, name="log", write=lh.Append())(lambda it: it.select("_offset"))
    topic.send(old({"id": 1, "price": price, "gone": "a"}), key=key({"id": 1}))
    lake.refresh(latest)
    topic.send(
        old({"id": 2, "price": price, "gone": "b"}),
        new({"id": 2, "price": price, "at": at}),
        old({"id": 2, "price": price, "gone": "c"}),
        new({"id": 2**40, "price": price}),
        key=registry.register("string")("text"),
    )
    topic.send(None, key=key({"id": 1}))
    lake.refresh(latest, log)
    assert read(lake, "id", "price", "gone", "at", "_decoded_key", "_tombstone") == [
        (1, price, "a", None, '{"id":1}', False),
        (2, price, "b", None, "text", False),
        (2, price, None, at, "text", False),
        (2, price, "c", None, "text", False),
        (2**40, price, None, None, "text", False),
        (1, None, None, None, '{"id":1}', True),
    ]
    kept = lake.table(latest).scan().select("id", "gone").sort("id").collect()
    assert kept.rows() == [(2, "c"), (2**40, None)]
    assert lake.table(log).scan().collect()["_offset"].to_list() == [*range(6)]


def test_a_record_with_the_names_of_an_event_is_a_plain_one(lake, topic, registry):
    audit = {"op": "edit", "source": "web", "after": "new", "who": "ann"}
    topic.send(registry.register(record("Audit", **dict.fromkeys(audit, "string")))(audit))
    lake.refresh(topic.bronze(format="avro", registry=registry.url))
    assert read(lake, *audit, "_rescued") == [(*audit.values(), None)]


def test_references_and_an_id_in_a_header_are_followed(lake, topic, registry):
    registry.register(record("Place", city="string"), "shared")
    references = [{"name": "Place", "subject": "shared", "version": 1}]
    framed = registry.register(record("Order", to="Place"), references=references)
    message = framed({"to": {"city": "Oslo"}})
    topic.send(message, key=(7).to_bytes(8))
    topic.send(message[5:], headers={"__value_schema_id": b"\1" + uuid.UUID(int=2).bytes})
    lake.refresh(topic.bronze(format="avro", registry=registry.url))
    assert read(lake, "to", "_decoded_key", "_rescued") == [({"city": "Oslo"}, None, None)] * 2


def test_a_message_that_cannot_be_decoded_is_kept_and_holds_up_nothing(lake, topic, registry):
    framed = registry.register(record("Order", id="string", price=PRICE))
    good = framed({"id": "1", "price": Decimal(1)})
    registry.register("int", schemaType="PROTOBUF")
    registry.register(record("Tree", next=["null", "Tree"]))
    bad = {
        b'{"id": 1}': "does not start with",
        b"": "does not start with",
        good[:-1]: "cut short",
        good + b"\0": "longer than",
        good[:7] + b"\x08\x7f\xff\xff\xff": "beyond what its type",
        b"\0\0\0\0\2\0": "PROTOBUF",
        b"\0\0\0\0\3\0": "contains itself",
        b"\0\0\0\0\x63\0": "no schema with its id",
    }
    topic.send(*bad, good, framed({"id": "x", "price": Decimal(1)}))
    raw = topic.bronze(format="avro", registry=registry.url, schema={"id": pl.Int64})
    lake.refresh(log := lh.silver(raw, name="log", write=lh.Append())(lambda it: it.select("id")))
    *rescued, fine, misfit = (json.loads(it or "{}") for (it,) in read(lake, "_rescued"))
    for (value, cause), found in zip(bad.items(), rescued, strict=True):
        assert base64.b64decode(found["_value_base64"]) == value
        assert cause in found["_error"]
    assert (fine, misfit) == ({}, {"id": "x"})
    assert lake.table(log).scan().collect()["id"].to_list() == [1, None]


def test_a_registry_that_fails_rescues_nothing_and_shows_no_password(
    lake, topic, registry, tmp_path, caplog
):
    caplog.set_level(logging.DEBUG)
    topic.send(b"not Avro", registry.register(record("Order", id="int"))({"id": 1}))
    config, seen = {"schema.registry.timeout": 0.2, "schema.registry.max.retries": 0}, []
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as mute:
        closed.bind(("127.0.0.1", 0))
        down, silent = (
            registry.url.replace(registry.address, f"127.0.0.1:{it.getsockname()[1]}")
            for it in (closed, mute)
        )
        for url, fault, said in [
            (down, None, "refused"),
            (silent, None, "timed out"),
            (registry.url.replace("word@", "wrong@"), None, "Unauthorized"),
            (registry.url, (503, {"error_code": 50001, "message": "Store error"}), "Store error"),
            (registry.url, (404, "<html>No such page</html>"), "404"),
            (registry.url, (200, {}), "cannot be read"),
            (registry.url, (404, {"error_code": 40403}), "knows neither"),
        ]:
            registry.fault = fault
            raw = topic.bronze(format="avro", registry=url, config=config)
            with pytest.raises(lh.RefreshError, match=f"registry at http://127.*{said}") as caught:
                lake.refresh(raw)
            seen += [raw, str(caught.value), traceback.format_exception(caught.value)]
    registry.fault = None
    assert lake.refresh(raw)["bronze.raw"].version == 0
    assert read(lake, "id") == [(None,), (1,)]
    assert "dummy" not in repr(
        [seen, caplog.text, [it.read_bytes() for it in files_under(tmp_path)]]
    )


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"format": "avro"}, "registry takes the URL"),
        ({"format": "avro", "registry": "http://me:hun@ter2@127.0.0.1"}, "registry takes the URL"),
        ({"registry": "http://me:hunter2@127.0.0.1"}, "does not apply to json"),
    ],
)
def test_a_wrong_registry_is_refused_without_being_shown(options, said):
    with pytest.raises(lh.LakehouseError, match=said) as caught:
        lh.Kafka("orders", bootstrap_servers="127.0.0.1:1", **options)
    assert "ter2" not in str(caught.value)
