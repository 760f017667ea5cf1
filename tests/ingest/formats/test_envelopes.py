import json

import polars as pl
import pytest

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.schema import limits


def page(*ids):
    records = [{"id": it, "items": [{"id": 0}]} for it in ids]
    return {"total": 123456.5e30, "result": {"links": [{"items": []}], "items": records, "n": 1}}


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(page(1, 2, 3), indent=1),
        "\n".join(map(json.dumps, [page(1), page(), page(2, 3)])),
        json.dumps([page(1, 2), {"result": {"items": None}}, page(3)]),
        json.dumps({"result": [page(1)["result"], page(2, 3)["result"]]}),
        json.dumps({"result.items": page(1, 2, 3)["result"]["items"]}),
    ],
    ids=["one", "lines", "array", "array on the way", "dot in a key"],
)
def test_records_of_each_page_are_the_rows(read, small_blocks, content):
    found = pl.concat(read(content, "x.json", records="result.items", schema={"id": pl.Int8}))
    assert found.select("id", "items", "_row").rows() == [(n, '[{"id":0}]', n) for n in (1, 2, 3)]


def test_envelope_larger_than_any_record_may_be_is_streamed(load, refusal, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 1 << 10)
    monkeypatch.setattr(limits, "RECORD_BYTES", 1 << 12)
    records = [{"id": it} for it in range(2000)]
    content = json.dumps({"included": {"other": records}, "data": records})
    assert "records=" in refusal(content, name="x.json")
    rows = load(content, name="x.json", records="data", schema={"id": pl.Int64})
    assert rows.to_dicts() == records


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ('{"page": 1, "rows": []}', "the document has \u2039page\u203a, \u2039rows\u203a"),
        (
            '{"a": {"b": []}}\n{"a": {"c": []}}',
            'line 2: records="a.b" is not there: "a" has \u2039c',
        ),
        ('{"a": null}', '"a" has no members'),
        ('{"a": {"b": {"rows": []}}}', "is not an array: it has \u2039rows\u203a"),
        ('{"a": {"b": [{"id": 1}]}', "the object is never closed"),
        ('{"a": {"b": [{"id": 1}', "the array is never closed"),
        ('{"a" {"b": []}}', "a key or its colon is missing"),
        ('{"x":' * 5000, "nested deeper than the limit"),
    ],
    ids=lambda it: it[:30],
)
def test_document_without_the_records_is_refused(read, content, said):
    with pytest.raises(BadFileError) as caught:
        read(content, "x.json", records="a.b")
    assert said in str(caught.value)


def test_envelope_is_one_row_unless_the_columns_lie_inside_it(load, refusal):
    content, options = '{"r": {"data": [{"id": 1}]}}', {"name": "x.json"}
    assert load(content, **options).rows() == [('{"data":[{"id":1}]}',)]
    message = refusal(content, schema={"id": pl.Int8}, **options)
    assert all(part in message for part in ("r.data", "records=", "pl.String"))
    assert load(content, schema={"id": pl.Int8}, records="r.data", **options).rows() == [(1,)]
    assert load(content, schema={"id": pl.Int8, "r": pl.String}, **options).height == 1
