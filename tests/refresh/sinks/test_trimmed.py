"""A sink on a bronze table that `keep=` trims: its target keeps those rows, until an erasure."""

import json
import shutil
from collections import Counter

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.storage import clock
from tests.erasure.searching import traces
from tests.tables import land

pytestmark = pytest.mark.slow

RAW = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64}), keep="10 days")
ANN = pl.col("name") == "ann-secret"


def names(target):
    return Counter(dict(row)["name"] for row in target.rows.elements())


@pytest.fixture
def sink(lake, tmp_path, target, monkeypatch):
    """It has sent two files, of which the first is old enough to go."""
    land(tmp_path, "1.csv", "id,name\n1,ann-secret\n2,bob\n3,cy\n")
    lake.refresh(sink := target.sink(RAW))
    real = clock.now_ms
    monkeypatch.setattr(clock, "now_ms", lambda: real() + 20 * 86_400_000)
    land(tmp_path, "2.csv", "id,name,town\n4,di,Ulm\n")
    lake.refresh(sink)
    shutil.rmtree(tmp_path / "landing")
    return sink


@pytest.fixture
def target(target, monkeypatch):
    monkeypatch.setattr(
        "tests.refresh.sinks.conftest.values",
        lambda rows: [(("name", it),) for it in rows["name"]],
    )
    return target


@pytest.mark.parametrize("is_copied", [False, True])
def test_an_erasure_reaches_trimmed_rows(lake, tmp_path, target, sink, monkeypatch, is_copied):
    assert lake.maintain(sink)["bronze.raw"].rows_trimmed == 3
    if is_copied:
        monkeypatch.setattr("lakehouse_assets.refresh.sinks.pinning._SPARE_ROWS", 0)
        lake.refresh(sink)
        with pytest.raises(lh.LakehouseError, match=r"sink\.out was not passed"):
            lake.erase(RAW, where=ANN)
    lake.erase(sink, where=ANN)
    assert names(target) == Counter(["bob", "cy", "di"])
    assert not traces(tmp_path, "ann-secret")


def test_a_row_that_was_deleted_is_not_taken_for_trimmed(lake, target, sink):
    lake.table(RAW).delete(ANN)
    assert not lake.maintain(sink)["bronze.raw"].rows_trimmed
    lake.refresh(sink)
    assert lake.maintain(sink)["bronze.raw"].rows_trimmed == 2
    lake.refresh(sink, reset=sink)
    assert {*names(target)} == {"bob", "cy", "di"}


def test_rows_that_a_restore_brings_back_do_not_come_twice(lake, tmp_path, target, sink):
    before = lake.table(RAW).version
    lake.maintain(sink)
    lake.refresh(sink)
    lake.table(RAW).restore(version=before)
    lake.refresh(sink)
    assert names(target) == Counter(["ann-secret", "bob", "cy", "di"])


def test_a_table_that_is_made_again_replaces_the_trimmed_rows_too(lake, tmp_path, target, sink):
    lake.maintain(sink)
    lake.erase(sink, where=ANN)
    lake.sql("DROP TABLE bronze.raw FORCE")
    land(tmp_path, "1.csv", "id,name,town\n2,bob,Ulm\n")
    lake.refresh(sink)
    assert names(target) == Counter(["bob"])


def test_a_trimmed_row_that_only_quotes_the_data_is_sent_without_it(lake, tmp_path, monkeypatch):
    raw, got = lh.bronze("raw", lh.Files("*.json", format="debezium"), keep="10 days"), []
    sink = lh.sink(raw, name="out")(lambda changes, _: got.append(changes))
    before, after = ({"id": 1, "name": it} for it in ("ann-secret", "bob"))
    event = {"op": "u", "before": before, "after": after, "source": {"lsn": 1}, "ts_ms": 1}
    land(tmp_path, "1.json", json.dumps(event) + "\n")
    lake.refresh(sink)
    shutil.rmtree(tmp_path / "landing")
    real = clock.now_ms
    monkeypatch.setattr(clock, "now_ms", lambda: real() + 20 * 86_400_000)
    assert lake.maintain(sink)["bronze.raw"].rows_trimmed == 1
    lake.erase(sink, where=ANN)
    quotes = pl.col("_event").str.contains("ann-secret")
    assert pl.concat(got).select("name", "_change_type", quotes).rows() == [
        ("bob", "insert", True),
        ("bob", "delete", True),
        ("bob", "insert", False),
    ]
    assert not traces(tmp_path, "ann-secret")
