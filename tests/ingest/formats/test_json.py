import gzip
import json
import random
from datetime import date
from decimal import Decimal

import polars as pl
import pytest

RECORDS = [{"id": 1, "name": "José", "tags": {"a": [1, None]}}, {"name": None, "id": 2}]
LINES = "".join(json.dumps(it, ensure_ascii=False) + "\n" for it in RECORDS)
FORMS = {
    "lines": LINES,
    "array": json.dumps(RECORDS),
    "indented": json.dumps(RECORDS, indent=2).replace("\n", "\r\n"),
    "run together": "".join(json.dumps(it, indent=1) for it in RECORDS),
    "empty lines": "\n" + LINES.replace("\n", "\r\r"),
    "bom": LINES.encode("utf-8-sig"),
    "utf-16": LINES.encode("utf-16"),
    "gzip": gzip.compress(LINES.encode()),
    "another case": LINES.replace('"id": 2', '" ID": "2"'),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_give_the_same_rows(load, form):
    assert load(FORMS[form], name="x.json", schema={"id": pl.Int64}).to_dicts() == [
        {"id": 1, "name": "José", "tags": '{"a":[1,null]}'},
        {"id": 2, "name": None, "tags": None},
    ]


def test_untyped_values_keep_their_digits_and_repeated_keys_their_values(load):
    line = '{"a": 1.10, "b": 1e400, "c": [0.10], "d": true, "d": ""}'
    assert load(line, name="x.jsonl").to_dicts() == [
        {"a": "1.10", "b": "1e400", "c": "[0.10]", "d": "true", "d_2": ""}
    ]


def test_json_number_has_a_point_whatever_the_strings_have(load):
    lines = '{"v": 1.234}\n{"v": "1.234"}\n{"v": "2,5"}\n{"v": 1e-3}\n{"v": 0.0001}\n{"v": [1]}'
    rows = load(lines, name="x.jsonl", schema={"v": pl.Decimal(9, 3)})
    assert rows["v"].to_list() == [*map(Decimal, ["1.234", "1234", "2.5", "0.001"]), None, None]
    assert rows["_rescued"].drop_nulls().to_list() == ['{"v":"0.0001"}', '{"v":"[1]"}']


def test_nested_type_takes_a_value_whole_or_not_at_all(load):
    items = pl.List(pl.Struct({"price": pl.Decimal(5, 2), "day": pl.Date}))
    values = ['[{"price":1.10,"day":"2026-03-04"},{}]', "[]", '[{"price":1.105}]', '[{"x":1}]', "7"]
    rows = load("\n".join(f'{{"v":{it}}}' for it in values), name="x.jsonl", schema={"v": items})
    first = [{"price": Decimal("1.10"), "day": date(2026, 3, 4)}, {"price": None, "day": None}]
    assert rows["v"].to_list() == [first, [], None, None, None]
    assert [json.loads(it)["v"] for it in rows["_rescued"].drop_nulls()] == values[2:]


def test_empty_object_is_a_row(read):
    assert read("{}\n{}\n", "x.jsonl")[0]["_row"].to_list() == [1, 2]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ('{"a": 1}\n{"a": ', "line 2: the JSON is invalid or cut short"),
        ('[{"a": 1},\n{"a": 2}', "line 2: the JSON is invalid or cut short (the array is never"),
        ('[{"a": 1}\n{"a": 2}]', "line 2: the JSON is invalid or cut short (a comma"),
        ('{"a": 1}\n\n[1, 2]', "line 3: \u20391\u203a is not an object"),
        ('{"a": "\\ud800"}', "half of a character"),
    ],
)
def test_broken_json_is_refused_with_its_line(refusal, content, said):
    assert said in refusal(content, name="x.json")


def test_flat_lines_never_need_the_slow_reader(read, monkeypatch, small_blocks):
    monkeypatch.setattr("lakehouse_assets.ingest.formats.json.rows.RowMaker.row", None)
    chunks = read('{"a": 1.10, "b": "\\"x\\"", "c": null}\n' * 20, "x.jsonl")
    assert pl.concat(chunks).rows() == [("1.10", '"x"', None, n, None) for n in range(1, 21)]


@pytest.mark.parametrize("seed", range(20))
def test_any_block_boundary_gives_what_the_standard_library_reads(read, small_blocks, seed):
    rng = random.Random(seed)
    pieces = ['"', "\\", "\n", "é", ":", ",", "null", "1", " ", "}", "\u2028", "😀"][: seed + 2]

    def value():
        return rng.choice(
            [None, rng.random(), rng.randrange(99), "".join(rng.choices(pieces, k=3)), ""]
        )

    records = [{key: value() for key in "ab" if rng.random() > 0.02} for _ in range(30)]
    lines = [json.dumps(it, ensure_ascii=seed % 2 == 0) for it in records]
    content = "\n".join(lines) if seed % 5 else f"[{','.join(lines)}]"
    expected = [json.loads(line, parse_int=str, parse_float=str) for line in lines]
    found = pl.concat(read(content, "x.json"), how="diagonal")
    assert found.select("a", "b").rows() == [(it.get("a"), it.get("b")) for it in expected]
