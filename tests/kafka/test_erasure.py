import json

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.erasure.searching import traces
from tests.tables import bag, by_delta_rs

GONE = "zz-gone@example.com"
pytestmark = pytest.mark.server


@pytest.fixture
def loaded(lake, topic):
    def load(messages):
        for key, value, *headers in messages:
            value = json.dumps(value) if isinstance(value, dict) else value
            topic.send(value, key=key, headers=headers)
        raw = topic.bronze(schema={"id": pl.Int64})
        copy = lh.silver(raw, name="copy", write=lh.Append())(lambda raw: raw)
        lake.refresh(copy)
        return copy

    return load


def test_a_value_goes_from_keys_headers_and_broken_messages(lake, tmp_path, loaded):
    theirs = [
        ("k1", {"id": 1, "email": GONE}),
        ("k1", None),
        (GONE, None),
        (json.dumps({"user": GONE}), {"id": 1}),
        ("k2", f'{{"id": 1, "contact": "{GONE}", "cut'),
        ("k3", f"mail to {GONE} \xe9".encode("latin-1")),
    ]
    others = [
        ("k4", {"id": 2, "email": "b"}, ("sender", GONE), ("trace", "1")),
        ("k4", None),
        ("k5", "broken"),
    ]
    copy = loaded(theirs + others)

    done = lake.erase(copy, where=pl.col("email") == GONE)

    assert traces(tmp_path / "lake", GONE) == []
    assert done.warnings == ["bronze.raw: what it was loaded from may still hold the data."]
    for table in ("bronze.raw", copy):
        rows = by_delta_rs(lake.table(table)).sort("_offset")
        assert rows["_key"].to_list() == [b"k4", b"k4", b"k5"]
        assert rows["_headers"][0].to_list() == [{"key": "trace", "value": b"1"}]
    assert {it.mode for it in lake.refresh(copy).values()} == {"skip"}


def test_a_number_counts_only_behind_its_columns_name(lake, loaded):
    theirs = [("a", {"id": 7}), ('{"id":7}', None), ("b", '{"ID": 7, "cut')]
    others = [("7", {"id": 8}), ("c", '{"id": 77, "paid": 7, "cut'), ("a", {"id": 9}), ("a", None)]
    copy = loaded(theirs + others)
    lake.erase(copy, where=pl.col("id") == 7)
    assert bag(by_delta_rs(lake.table(copy)).select("_offset")) == bag([(3,), (4,), (5,), (6,)])


def test_a_key_that_only_starts_alike_costs_no_one_their_row(lake, loaded):
    copy = loaded([("user-1", {"name": "user-test"}), ("user-2", {"name": "Ann"})])
    lake.erase(copy, where=pl.col("name").str.starts_with("user-"))
    assert by_delta_rs(lake.table(copy))["name"].to_list() == ["Ann"]
