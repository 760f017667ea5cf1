import csv
import gzip
import io
import random

import polars as pl
import pytest

from lakehouse_assets.errors import BadFileError

CLEAN = "order_id,customer,city\n1,José,Köln\n2,Ann,\n"
ROWS = [
    {"order_id": "1", "customer": "José", "city": "Köln"},
    {"order_id": "2", "customer": "Ann", "city": None},
]
FORMS = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "ctrl-z": CLEAN + "\x1a",
    "semicolons": CLEAN.replace(",", ";"),
    "pipes": CLEAN.replace(",", "|"),
    "spaced": CLEAN.replace(",", ", "),
    "excel's hint": "sep=;\r\n" + CLEAN.replace(",", ";"),
    "title": "Orders\n" + CLEAN,
    "padded titles": "Orders,,\nExported:,2026-03-04,\n,,\n" + CLEAN,
    "title with a comma": "Orders, March\n\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in rows only": "order_id,customer,city\n1,José,Köln,\n2,Ann,,\n",
    "empty first column": "".join("," + line for line in CLEAN.splitlines(keepends=True)),
}


@pytest.mark.parametrize("form", FORMS)
def test_file_as_people_save_it_gives_the_clean_rows(load, form):
    assert load(FORMS[form]).to_dicts() == ROWS


@pytest.mark.parametrize(
    ("encoding", "name", "line"),
    [("cp1250", "Dvořák", 2), ("cp1252", "José", 2), ("cp1254", "Ayşe", 2), ("utf-16-be", "A", 1)],
)
def test_encoding_is_never_guessed(load, refusal, encoding, name, line):
    content = f"id,name\n1,{name}\n".encode(encoding)
    message = refusal(content)
    assert all(part in message for part in ("data.csv", f"line {line}:", "encoding="))
    assert load(content, encoding=encoding).rows() == [("1", name)]


def test_untyped_text_stays_as_received(load):
    rows = load('a,b,c,d,e\n007, x ,NA,"",\n').rows()
    assert rows == [("007", " x ", "NA", "", None)]


def test_other_separators_inside_values_do_not_mislead(load):
    assert load("id,tags\nx,a|b|c\ny,d|e|f\n").rows() == [("x", "a|b|c"), ("y", "d|e|f")]
    assert load("id;price, net;n\n1;2,5;3\n").rows() == [("1", "2,5", "3")]
    assert load('a\tb\n"Big" Jim\t1,2\n', name="x.tsv").rows() == [('"Big" Jim', "1,2")]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("a,b\n1,2\n3\n4,5\n", "line 3: the row has 1 field(s), but the header has 2"),
        ('a,b\n"x\n,y",2\n3\n', "line 4: the row has 1 field(s)"),
        ("a,b\n1,2\n3,4,5\n", "line 3: the row has 3 field(s)"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2: the row has 3 field(s)"),
        ("a,b\nx,y,z\nu,v,w\n", "header_row"),
        ("a,b,c\n1,x,y\n2,Doe, John,\n", "line 3: the row has 4 field(s)"),
        ('a,b\n1,2\n3,"cut', "line 3: a quote is never closed"),
        ('a,"b\n1,2\n', "line 1: a quote is never closed"),
        ('a,b\n"x"y"z",2\n', "line 2: text follows the closing quote"),
        (b"a,b\n1,2\n3,\0\0\0", "line 3: there is a NUL byte"),
        (b"a,b\n1,caf\xc3", "line 2: the file ends inside a character"),
        (b"a,b\n1,\xc3\xa9\n2,\xe9\n", "line 3: the text is not valid utf-8"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "the gzip data is cut short or corrupt"),
        (b"%PDF-1.7", "should be csv, but is a PDF"),
        ("<!DOCTYPE html>\n<p>Log in</p>\n", "is a web page"),
        ("1,Ann\n2,Bob\n", "line 1: \u20391\u203a looks like a value"),
    ],
)
def test_broken_file_is_refused_with_its_line_and_cause(refusal, content, said):
    message = refusal(content)
    assert "data.csv" in message
    assert said in message


@pytest.mark.parametrize(
    ("content", "option", "rows"),
    [
        ("a,b;c\n1,2;3\n", {"separator": ";"}, [("1,2", "3")]),
        ("Cities\nname,land\nOslo,Norway\n", {"header_row": 2}, [("Oslo", "Norway")]),
        ("2025,2026\n1,2\n", {"header_row": 1}, [("1", "2")]),
        ("a,b\n1,Москва\n".encode("cp1251"), {"encoding": "cp1251"}, [("1", "Москва")]),
        ("a,b\n1,Müller\n".encode("mac_roman"), {"encoding": "mac_roman"}, [("1", "Müller")]),
    ],
)
def test_ambiguous_file_names_the_option_that_settles_it(load, refusal, content, option, rows):
    assert f"{next(iter(option))}=" in refusal(content)
    assert load(content, **option).rows() == rows


@pytest.mark.parametrize(
    ("content", "schema"),
    [
        ("Full name\nDoe, John\nRoe, Jane\n", None),
        ("a,b\nx\ny\nu,v,w\n", None),
        ("a,b\nr1,x,NA\nr2,y,5\n", None),
        ("Exported:,2026-03-04\nname,amount\nAnn,5\n", None),
        ("Orders, March\n\nname,amount\nAnn,5\n", None),
        ("kind,unit\namount,kg\n", {"amount": pl.Int64}),
    ],
)
def test_doubt_about_the_header_is_an_error(refusal, content, schema):
    assert "header_row" in refusal(content, schema=schema)


def test_lone_column_may_hold_commas(load):
    assert load("Full name\nAnn Lee\nDoe,John\n").rows() == [("Ann Lee",), ("Doe,John",)]
    assert load("v\n1,5\n2,5\n", schema={"v": pl.Float64}).rows() == [(1.5,), (2.5,)]


def test_declared_names_find_the_header(load):
    rows = load("Name\nName,Land\nOslo,Norway\n", schema={"name": pl.String})
    assert rows.to_dicts() == [{"name": "Oslo", "Land": "Norway"}]


def test_files_without_rows(read):
    assert read(b"") == read("\n \n") == []
    [header] = read("a,b\n", schema={"b": pl.Int8})
    assert header.is_empty()
    assert header.schema == {"a": pl.String, "b": pl.Int8, "_row": pl.Int64, "_rescued": pl.String}


def test_clean_file_never_needs_the_slow_reader(read, monkeypatch, small_blocks):
    monkeypatch.setattr("lakehouse_assets.ingest.formats.csv.reader._row", None)
    chunks = read("a,b,c\r\n" + '1,"x,\n""y""",\r\n' * 50)
    assert len(chunks) > 5
    assert pl.concat(chunks).rows() == [("1", 'x,\n"y"', None, n, None) for n in range(1, 51)]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_rows_survive_any_block_boundary_and_a_lost_field_is_found(read, small_blocks, seed):
    rng = random.Random(seed)
    separator, end = rng.choice(",;\t|"), rng.choice(["\n", "\r\n", "\r"])
    pieces = ["a", "é", "€", " ", "1", *rng.sample(['"', ",", ";", "\n", "\r\n", "\r"], seed % 4)]
    rows = [
        (f"k{n}", *("".join(rng.choices(pieces, k=rng.randrange(6))) for _ in "bc"))
        for n in range(30)
    ]
    encoding = rng.choice(["utf-8", "utf-8", "utf-16", "cp1252"])

    def written(rows):
        lines = []
        for row in [("a", "b", "c"), *rows]:
            csv.writer(out := io.StringIO(), delimiter=separator).writerow(row)
            lines.append(out.getvalue().removesuffix("\r\n") + end)
        return "".join(lines)

    options = {"encoding": encoding} if encoding == "cp1252" else {}
    found = pl.concat(read(written(rows).encode(encoding), **options))
    assert found.select("a", "b", "c").fill_null("").rows() == rows
    assert found["_row"].to_list() == list(range(1, 31))

    short = rng.randrange(5, 30)
    line = len(written(rows[:short]).splitlines()) + 1
    rows[short] = rows[short][:2]
    with pytest.raises(BadFileError, match=f"line {line}: the row has 2 field"):
        read(written(rows).encode(encoding), **options)


@pytest.mark.parametrize(
    "contents",
    [
        ["bob,2\ncy,3\n"],
        ["ab-12,2026-03-25,5.5\nab-13,2026-03-26,6.5\n"],
        ["bob,1984\ncy,1991\n"],
        ["name,n,city\nann,1,Rome\n", "bob,2\n"],
        ["name,city\nann,Rome\n", "bob,Oslo\ncy,Bern\n"],
    ],
)
def test_file_with_no_header_does_not_lose_its_first_row(refusal, contents):
    assert "If the file has no header" in refusal(*contents)


@pytest.mark.parametrize("header", ["land,2025,2026", "land,2026-01-31,2026-02-28", "land,1,2"])
def test_cross_table_keeps_its_header(load, header):
    assert load(f"{header}\nNorway,5,6.5\n").columns == header.split(",")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_with_no_mark_names_its_encoding(read, encoding):
    content = "id,name\n1,Ann\n".encode(encoding)
    with pytest.raises(BadFileError, match=f'line 1: .*encoding=.*"{encoding}"'):
        read(content)
    assert read(content, encoding=encoding)[0]["name"].to_list() == ["Ann"]


def test_utf8_file_is_not_garbled_by_a_declared_code_page(read, small_blocks):
    text = "id,name\n" + "1,Ann\n" * 30 + "2,José\n"
    with pytest.raises(BadFileError, match=r'line 32: .*UTF-8.*encoding="cp1252"'):
        read(text, encoding="cp1252")
    for content in text.encode("utf-8-sig"), text.encode("cp1252"):
        assert read(content, encoding="cp1252")[-1]["name"][-1] == "José"
    assert read("id,name\n1,Ann\n", encoding="cp1252")[0]["name"].to_list() == ["Ann"]
