"""Polars cuts up lines that differ in their keys. It must give what Python's reading gives."""

import json
import os
import random
import re
from datetime import date

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.formats.json import reader, rows
from lakehouse_assets.ingest.schema import columns, limits, nested
from lakehouse_assets.ingest.schema.json.tokens import can_cut

ROUNDS = int(os.environ.get("LAKEHOUSE_TEST_ROUNDS", "6"))
ALIKE = ["id", "Id", " id", "ID", "Id_2", "id2", "userId", "user_id", "", "column_1", "_row"]
ALIKE += ["_row_2", "a_2", "\\u0061", 'q\\"', "é"]
SCALARS = ["1", "-0", "1.10", "1e2", "2.5E-1", "1e400", "9" * 20, "true", "false", "null", '""']
SCALARS += ['"7"', '"true"', '"null"', '"a, b: {c} [d"', '"\\"x\\\\"', '"\\u00e9\\/\\n"', '"é 😀"']
SCALARS += ['"\\ud83d\\ude00"', '"\\u0000"', "NaN", '"2026-03-04"', '"2026-03-04T05:06:07Z"']
SCALARS += ['"2026-03-04 05:06:07.5"', '"{\\"a\\": 1}"', '"[1]"', '"\\\\u0041"', '"\\uffff\\u001f"']
LEAVES = [pl.Int64, pl.Int8, pl.Float64, pl.Decimal(9, 2), pl.Boolean, pl.String, pl.Date]
LEAVES += [pl.Datetime("us", "UTC"), pl.Datetime("ms"), pl.Float32, pl.Binary]


def some_type(chance, depth=0):
    if depth > 2 or chance.random() < 0.6:
        return chance.choice(LEAVES)
    if chance.random() < 0.4:
        return pl.List(some_type(chance, depth + 1))
    return pl.Struct({name: some_type(chance, depth + 1) for name in "abc"})


def some_value(chance, dtype, depth=0):
    """Mostly of the type, or columns would never be free of misfits."""
    gap = chance.choice(["", " ", "\t "])
    if dtype is None or chance.random() < 0.03:
        dtype = chance.choice([None, None, pl.List(pl.Null), pl.Struct({"a": pl.Null})])
    if isinstance(dtype, pl.List):
        items = [some_value(chance, dtype.inner, depth + 1) for _ in range(chance.randrange(3))]
        return f"[{gap}{f',{gap}'.join(items)}]"
    if isinstance(dtype, pl.Struct):
        fields = chance.choices(dtype.fields, k=chance.randrange(3))
        members = [f'"{it.name}"{gap}: {some_value(chance, it.dtype, depth + 1)}' for it in fields]
        return f"{{{f',{gap}'.join(members)}{gap}}}"
    if dtype == pl.Null:
        return some_value(chance, None, depth + 1) if depth < 7 else "1"
    if dtype is None or dtype in (pl.String, pl.Binary):
        return "[[[[[[1]]]]]]" if chance.random() < 0.02 else chance.choice(SCALARS)
    if dtype.is_temporal():
        return '"2026-03-04"' if dtype == pl.Date else '"2026-03-04T05:06:07.25Z"'
    return chance.choice(["true", "null"] if dtype == pl.Boolean else ["1", "2.0", "1e2", "null"])


def some_file(chance):
    names = [*"abcdef", *chance.sample(ALIKE, chance.choice([0, 2, 4]))]
    declared = [*chance.sample("abcdef", 4), *chance.sample(["id", "user_id", "id2"], 1)]
    schema = {name: some_type(chance) for name in declared}

    def line():
        pick = chance.choices if chance.random() < 0.05 else chance.sample
        chosen = pick(names, k=chance.randrange(4))
        members = ", ".join(f'"{it}": {some_value(chance, schema.get(it))}' for it in chosen)
        return f"{{{members}}}" + chance.choice(["\n"] * 9 + ["\r\n", " \n\n"])

    lines = [line() for _ in range(60)]
    if chance.random() < 0.3:
        lines[chance.randrange(60)] = chance.choice(['{"a":\n1}\n', '{"a":1,}\n', "{}{}\n", "7\n"])
    return "".join(lines), schema


def outcome(read, content, schema):
    try:
        found = pl.concat(read(content, "x.jsonl", schema=schema), how="diagonal")
    except BadFileError as error:
        return re.sub(r"^t\d+/", "", str(error))
    new = [it for it in found.columns if it not in (*schema, "_row", "_rescued")]
    return new, {it.name: (it.dtype, repr(it.to_list())) for it in found}


@pytest.mark.parametrize("seed", range(ROUNDS * 3))
def test_rows_columns_and_refusals_equal_those_of_reading_line_by_line(read, monkeypatch, seed):
    chance = random.Random(seed)
    content, schema = some_file(chance)
    monkeypatch.setattr(reader, "_LOOK_AHEAD", chance.choice([1, 300, 10**6]))
    with monkeypatch.context() as plain:
        plain.setattr(columns.Columns, "is_only_fit", lambda *_: False)
        plain.setattr(nested, "_VALUES_WORTH_CUTTING", 10**9)
        expected = outcome(read, content, schema)
    monkeypatch.setattr(reader, "_WORTH_A_PATTERN", 1)
    monkeypatch.setattr(nested, "_VALUES_WORTH_CUTTING", 1)
    monkeypatch.setattr(limits, "BLOCK_BYTES", chance.choice([1500, 10**6]))
    assert outcome(read, content, schema) == expected


def test_only_what_python_reads_is_cut():
    def is_valid(text):
        try:
            return isinstance(json.loads(text), dict)
        except ValueError:
            return False

    chance, pieces = random.Random(0), [*'{}[]:, "\\', '"a"', '"a":', "1", "01", "null", "e"]
    texts = []
    for _ in range(ROUNDS * 2000):
        text = list('{"a": [1, {"b": []}, "c"], "d": {}, "e": -1.5}')
        for _ in range(chance.randrange(3)):
            at = chance.randrange(len(text))
            text[at : at + chance.randrange(4)] = chance.sample(pieces, chance.randrange(3))
        texts.append("".join(text))
    found = can_cut(pl.Series(texts), "{")
    assert [
        text for text, is_cut in zip(texts, found, strict=True) if is_cut != is_valid(text)
    ] == []


def test_python_reads_only_the_lines_that_bring_a_key(load, monkeypatch):
    def counted(*arguments, real=rows.RowMaker.row):
        made.append(arguments[1])
        return real(*arguments)

    chance, made = random.Random(0), []
    records = [
        {f"m{it}": at for it in chance.sample(range(50), 3)} | {"tags": {f"t{at % 9}": ["é 😀"]}}
        for at in range(2000)
    ]
    tags = pl.Struct({f"t{it}": pl.List(pl.String) for it in range(9)})
    schema = {f"m{it}": pl.Int64 for it in range(50)} | {"tags": tags}
    monkeypatch.setattr(rows.RowMaker, "row", counted)
    monkeypatch.setattr(nested, "_shape", None)
    found = load("".join(json.dumps(it) + "\n" for it in records), name="x.jsonl", schema=schema)
    assert found.select(*schema).equals(pl.DataFrame(records, schema))
    assert len(made) <= 50


def test_folder_fills_the_nulls_of_a_typed_member(lake, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_WORTH_A_PATTERN", 1)
    (folder := tmp_path / "landing" / "day=2026-03-04").mkdir(parents=True)
    (folder / "1.jsonl").write_text('{"a": 1}\n{"Day": "2026-03-05"}\n')
    raw = lh.bronze("raw", lh.Files("*/*.jsonl", schema={"day": pl.Date}))
    lake.refresh(raw)
    days = lake.table(raw).scan().sort("_row").collect()["day"]
    assert days.to_list() == [date(2026, 3, 4), date(2026, 3, 5)]
