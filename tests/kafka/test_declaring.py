import sys
from datetime import datetime

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.tables import land

# Nothing here connects.
SERVERS = {"bootstrap_servers": "broker.invalid:9092"}


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"topic": "^orders.*"}, "one topic"),
        ({"bootstrap_servers": []}, "bootstrap_servers is"),
        ({"format": "protobuf"}, '"json", "avro", "debezium", "text", "bytes"'),
        ({"format": "text", "schema": {"id": pl.Int64}}, "schema does not apply to text"),
        ({"schema": {"_offset": pl.Int64}}, "'_offset' cannot name a column"),
        ({"start": datetime(2026, 3, 1)}, "a time with a zone"),
        ({"config": {"auto.offset.reset": "latest"}}, 'config has "auto.offset.reset"'),
        ({"config": {"bootstrap.servers": "hush"}}, "Pass bootstrap_servers"),
        ({"config": "sasl.password=hush"}, "config takes names and values"),
    ],
)
def test_wrong_declaration_is_refused(options, said):
    with pytest.raises(lh.LakehouseError) as caught:
        lh.Kafka(**{"topic": "orders"} | SERVERS | options)
    assert said in str(caught.value)
    assert "hush" not in str(caught.value)


def test_missing_extra_says_how_to_get_it(lake, monkeypatch):
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    with pytest.raises(lh.RefreshError, match=r"bronze\.raw: .*lakehouse-assets\[kafka\]"):
        lake.refresh(lh.bronze("raw", lh.Kafka("orders", **SERVERS)))


def test_table_of_files_cannot_switch_to_a_topic(lake, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    land(tmp_path, "a.csv", "id\n1\n")
    lake.refresh(lh.bronze("raw", lh.Files("*.csv")))
    with pytest.raises(lh.RefreshError, match=r"loaded from files.*another name"):
        lake.refresh(lh.bronze("raw", lh.Kafka("orders", **SERVERS)))
