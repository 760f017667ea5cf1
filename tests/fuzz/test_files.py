import csv
import gzip
import io
import json
import re
from datetime import date

import polars as pl
import pytest

from lakehouse_assets.ingest.formats.csv import reader
from tests.fuzz.fuzzing import mutated, randoms, text_of
from tests.ingest.formats.test_xlsx import workbook

PIECES = [*'ab1,;|\t" \n\r', "\r\n", '""', "é", "漢", "2026-01-02", "1.5", "#", "\\", "'"]
BYTES = [it.encode() for it in [*PIECES, *"{}[]:\0\x1a\ufeff", "\\u", "\\ud800", "1e999", "null"]]
BYTES += [b"\xff", b"\xc3", b"\xff\xfe", b"\x1f\x8b", b"\xff\xff\xff\x7f"]
NAMES = ["id", "name", "note", "place"]


def table(rng):
    names = NAMES[: rng.randint(2, 4)]
    return names, [[text_of(rng, PIECES, 3) for _ in names] for _ in range(rng.randint(1, 8))]


def written(rng, rows, separator):
    out, quoting = io.StringIO(), rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(out, delimiter=separator, quoting=quoting).writerows(rows)
    return out.getvalue()


def cells(frame):
    return [[it or "" for it in row] for row in frame.drop("_row", "_rescued").rows()]


def filled(rows):
    return [row for row in rows if "".join(row).strip()]


@pytest.mark.parametrize("told", ["nothing", "schema", "columns"])
def test_csv_that_python_wrote_is_read_back_or_refused(read, told):
    outcomes = []
    for rng in randoms(6):
        names, rows = table(rng)
        text = written(rng, rows if told == "columns" else [names, *rows], rng.choice(",;|\t"))
        options = {"schema": {"schema": {"id": pl.String}}, "columns": {"columns": names}}
        content = text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))
        found = read(content, **options.get(told, {}))
        outcomes.append(found is not None)
        if found is not None and filled(rows):
            assert (found.columns[:-2], cells(found)) == (names, filled(rows)), text
    assert sum(outcomes) > 0.9 * len(outcomes)


@pytest.mark.slow
def test_damaged_csv_reads_alike_in_any_blocks_and_as_python_reads_it(read, monkeypatch):
    compared = 0
    for rng in randoms(15):
        (names, rows), separator = table(rng), rng.choice(",;|")
        text = written(rng, [names], separator)
        text += mutated(rng, written(rng, rows, separator), PIECES)
        options = {"separator": separator, "header_row": 1}
        found = read(text, **options)
        with monkeypatch.context() as slowly:
            slowly.setattr(reader, "read_block", lambda *_: None)
            others = [read(text, **options)]
        if found is not None and found.width == len(names) + 2:
            others.append(read(text, block=rng.randint(4, 40), **options))
        for other in others:
            assert found is other or found.rows() == other.rows(), text
        # Unlike Python, we allow spaces around a quoted field.
        if found is not None and not re.search(' "|" ', text):
            theirs = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True)
            assert cells(found) == [row[: len(names)] for row in filled(theirs)[1:]], text
            compared += 1
    assert compared


def dumped(rng, rows, separator, quote):
    """As MySQL or PostgreSQL write a table, with backslashes."""
    is_mysql = bool(quote) or rng.random() < 0.5
    letters = {} if is_mysql else {"\n": "n", "\r": "r", "\t": "t"}
    special = re.compile(f"[{re.escape(quote + separator)}\\\\\n\r{'' if is_mysql else chr(9)}]")

    def field(value):
        if value is None:
            return "\\N"
        return quote + special.sub(lambda it: "\\" + letters.get(it[0], it[0]), value) + quote

    return "".join(separator.join(map(field, row)) + "\n" for row in rows)


def test_escaped_dump_is_read_back_in_any_blocks(read):
    for rng in randoms(8):
        (names, rows), separator = table(rng), rng.choice(",;|\t")
        quote = rng.choice(["", '"', "'"])
        rows = [("k", *(rng.choice([it + "N", it + "t", None]) for it in row[1:])) for row in rows]
        text = dumped(rng, [names, *rows], separator, quote)
        options = {"separator": separator, "quote": quote, "escape": "\\", "header_row": 1}
        found = read(text, block=rng.choice([8, 40, 1 << 20]), **options)
        assert found.select(names).rows() == rows, text


def test_text_with_no_quoting_is_never_read_as_fewer_rows(read):
    pieces = ['"', '"', "a", " ", "5", '""']
    for rng in randoms(10):
        rows = [(str(at), text_of(rng, pieces, 3), text_of(rng, pieces, 2)) for at in range(4)]
        text = "".join("\t".join(row) + "\n" for row in [NAMES[:3], *rows])
        found = read(text, "data.tsv", block=rng.choice([16, 1 << 20]))
        assert found is None or found["id"].to_list() == [*"0123"], text
        assert cells(read(text, "data.tsv", quote="")) == list(map(list, rows)), text


def test_damaged_text_reads_alike_by_either_parser_whatever_the_options(read, monkeypatch):
    compared = 0
    for rng in randoms(15):
        (names, rows), separator = table(rng), rng.choice(",|\t")
        quote, escape = rng.choice([None, "", '"', "'"]), rng.choice([None, "", "\\", "#", '"'])
        rows = [[rng.choice([it, "1", "x", None]) for it in row] for row in rows]
        body = (
            dumped(rng, rows, separator, quote or "") if escape else written(rng, rows, separator)
        )
        header = separator.join(names) + "\n"
        text = header + mutated(rng, body, [*PIECES, "\\N", "#N", header])
        options = {"separator": separator, "quote": quote, "escape": escape, "header_row": 1}
        found = read(text, **options)
        with monkeypatch.context() as slowly:
            slowly.setattr(reader, "read_block", lambda *_: None)
            other = read(text, **options)
        assert (found is None) == (other is None), (text, options)
        assert found is None or found.rows() == other.rows(), (text, options)
        compared += found is not None
    assert compared


def unambiguous(members):
    """Of two members with one name Python takes the last, where we may refuse the file."""
    if len(dict(members)) < len(members):
        raise ValueError
    return dict(members)


def test_damaged_envelope_gives_the_records_that_python_finds_or_is_refused(read):
    compared = 0
    for rng in randoms(15):
        records = [{"x": text_of(rng, PIECES, 3)} for _ in range(rng.randint(1, 4))]
        others = [("n", -12.5e30), ("b", [{"b": []}, 1]), ("c", {"a": None}), ("t", True)]
        members = [*rng.sample(others, rng.randint(0, 4)), ("a", {"z": 10**9, "b": records})]
        rng.shuffle(members)
        text = json.dumps(dict(members), indent=rng.choice([None, 1]))
        text = mutated(rng, text, [*PIECES, *"{}[]:"]) if rng.random() < 0.7 else text
        found = read(text, "data.json", block=rng.choice([3, 16, 1 << 20]), records="a.b")
        try:
            read_by_python = json.loads(
                text, parse_int=str, parse_float=str, object_pairs_hook=unambiguous
            )
            objects = read_by_python["a"]["b"]
            theirs = [it["x"] if it.keys() else None for it in objects]
        except (ValueError, KeyError, TypeError, AttributeError):
            continue
        if any(theirs) and all(isinstance(it, str | None) for it in theirs):
            assert found is not None, text
            assert found["x"].to_list() == theirs, text
            compared += 1
    assert compared


def test_damaged_json_gives_what_python_reads_or_is_refused(read):
    def as_text(value):
        return json.dumps(value) if isinstance(value, bool) else value

    decoder = json.JSONDecoder(parse_float=str, parse_int=str, object_pairs_hook=list)
    compared = 0
    for rng in randoms(15):
        values = [text_of(rng, [*PIECES, "😀"], 4), 1.5, -7, 1e30, True, None]
        rows = [{name: rng.choice(values) for name in "xy"} for _ in range(rng.randint(1, 4))]
        lines = [json.dumps(row, ensure_ascii=rng.random() < 0.5) for row in rows]
        text = mutated(rng, "\n".join(lines) + "\n", [*PIECES, "\\u00e9", "0", "e", "-"])
        found = read(text, "data.jsonl", block=rng.choice([16, 500, 1 << 20]))
        try:
            parts = filter(str.strip, text.split("\n"))
            theirs = list(map(decoder.decode, parts))
            json.dumps(theirs, ensure_ascii=False).encode()
        except ValueError:
            continue
        if theirs and all(type(it) is list and [k for k, _ in it] == [*"xy"] for it in theirs):
            expected = [tuple(as_text(value) for _, value in row) for row in theirs]
            assert found.select("x", "y").rows() == expected, text
            compared += 1
    assert compared


SCHEMA = {"id": pl.Int8, "sum": pl.Decimal(5, 2), "day": pl.Date, "tags": pl.List(pl.Int8)}
ROW = {"id": 1, "sum": 2.5, "day": "2026-03-25", "tags": [1]}
FIELDS = [
    {"field": "sum", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}},
    {"field": "day", "name": "io.debezium.time.Date"},
]
EVENT = {
    "schema": {"fields": [{"field": "after", "fields": FIELDS}]},
    "payload": {
        "op": "c",
        "after": {"id": 1, "sum": "APo=", "day": 20537},
        "source": {"file": "bin.01", "pos": 4, "row": 0, "ts_ms": 1774396800000},
    },
}
CSV = b'Sales\n\nid;sum;day;tags\n1;2,50;25.03.2026;"[1]"\n2;1.000,5;01.02.26;\n'


def parquet():
    pl.DataFrame([ROW | {"day": date(2026, 3, 25)}]).write_parquet(out := io.BytesIO())
    return out.getvalue()


SAMPLES = {
    "a.csv": lambda: CSV,
    "wide.csv": lambda: CSV.decode().encode("utf-16"),
    "a.csv.gz": lambda: gzip.compress(CSV, mtime=0),
    "a.json": lambda: json.dumps([ROW, ROW], indent=1).encode(),
    "a.debezium": lambda: json.dumps(EVENT).encode(),
    "a.parquet": parquet,
    "a.xlsx": lambda: workbook(data=[list(ROW), [1, 2.5, date(2026, 3, 25), "[1]"]]),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_damaged_file_gives_rows_of_the_declared_types_or_is_refused(read, name):
    sample = SAMPLES[name]()
    options = {"schema": SCHEMA, "format": "debezium" if name.endswith("debezium") else None}
    assert read(sample, name, **options).select("id", "day").row(0) == (1, date(2026, 3, 25))
    for rng in randoms(3):
        content = mutated(rng, sample, BYTES)
        found = read(content, name, block=rng.choice([16, 1 << 20]), **options)
        if found is not None and found.height:
            assert found.select(*SCHEMA).schema == SCHEMA, content
