"""Quotes and escapes in delimited text. Each file is read with Polars' help and without."""

import polars as pl
import pytest

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.formats.csv import reader


@pytest.fixture(params=["fast", "slow"])
def rows(request, read, monkeypatch):
    if request.param == "slow":
        monkeypatch.setattr(reader, "read_block", lambda *_: None)
    return lambda *given, **options: (
        pl.concat(read(*given, **options)).drop("_row", "_rescued").rows()
    )


@pytest.mark.parametrize(
    ("name", "separator"), [("a.tsv", "\t"), ("a.txt", "\t"), ("a.psv", "|"), ("a.csv", ",")]
)
@pytest.mark.parametrize(
    "values",
    [
        ['"open', "plain", 'pipe 5"'],
        ['"', '"'],
        ['"open', "plain"],
        ['"open', '"Big" Jim'],
    ],
)
def test_stray_quotes_never_swallow_rows(rows, name, separator, values):
    expected = [(str(at), value) for at, value in enumerate(values)]
    content = "".join(separator.join(row) + "\n" for row in [("id", "name"), *expected])
    with pytest.raises(BadFileError, match=r'line 2: .*quote=""'):
        rows(content, name)
    assert rows(content, name, quote="") == expected


@pytest.mark.parametrize(
    ("content", "unquoted", "quoted"),
    [
        ('name\n"a\nb"\n', [('"a',), ('b"',)], [("a\nb",)]),
        ('k\tv\nx\t"a\ny\tb"\n', [("x", '"a'), ("y", 'b"')], [("x", "a\ny\tb")]),
        ('k\tv\nx\t"A"\ny\t5"\n', [("x", '"A"'), ("y", '5"')], [("x", "A"), ("y", '5"')]),
    ],
)
def test_quote_settles_a_tsv_file_that_has_two_readings(rows, content, unquoted, quoted):
    with pytest.raises(BadFileError, match=r"""quote="".*quote='"'"""):
        rows(content, "a.tsv")
    assert rows(content, "a.tsv", quote="") == unquoted
    assert rows(content, "a.tsv", quote='"') == quoted


def test_mixed_quotes_are_found_however_far_apart(rows, small_blocks):
    with pytest.raises(BadFileError, match=r"line 63: .*quote="):
        rows('k\tv\n1\t"A"\n' + "2\tplain\n" * 60 + '3\t5"\n', "a.tsv")


def test_quotes_with_one_reading_need_no_option(rows):
    assert rows('id\tv\n1\t"a\nb"\n2\t"5"""\n', "a.tsv") == [("1", "a\nb"), ("2", '5"')]
    assert rows('id\tv\n1\t5" x 3"\n2\t7"\n', "a.tsv") == [("1", '5" x 3"'), ("2", '7"')]
    assert rows('id,v\n1,"Main St\nOslo, Norway"\n') == [("1", "Main St\nOslo, Norway")]


@pytest.mark.parametrize("header", ["id,v", "'id','v'"])
def test_apostrophe_can_be_the_quote(rows, header):
    content = f"{header}\n1,'O''Neil, \"Al\"'\n2,''\n3,\n"
    with pytest.raises(BadFileError, match='quote="\'"'):
        rows(content)
    assert rows(content, quote="'") == [("1", 'O\'Neil, "Al"'), ("2", ""), ("3", None)]


VALUES = ['say "hi", then', "C:\\temp", "a\tb", "a\nb", None, "\\N"]
WRITTEN = {
    "mysql": ("\t", ['say "hi", then', r"C:\\temp", "a\\\tb", "a\\\nb", r"\N", r"\\N"], {}),
    "mysql, enclosed": (
        ",",
        [r'"say \"hi\", then"', r'"C:\\temp"', '"a\tb"', '"a\\\nb"', r"\N", r'"\\N"'],
        {},
    ),
    "postgresql": ("\t", ['say "hi", then', r"C:\\temp", r"a\tb", r"a\nb", r"\N", r"\\N"], {}),
    "postgresql, commas": (
        ",",
        [r'say "hi"\, then', r"C:\\temp", r"a\tb", r"a\nb", r"\N", r"\\N"],
        {"quote": ""},
    ),
    "spark": (
        ",",
        [r'"say \"hi\", then"', r"C:\temp", "a\tb", '"a\nb"', "", r'"\\N"'],
        {"quote": '"'},
    ),
}


@pytest.mark.parametrize("writer", WRITTEN)
def test_escaped_file_names_the_options_that_read_it(rows, writer):
    separator, fields, options = WRITTEN[writer]
    content = "".join(f"{a}{separator}{b}\n" for a, b in [("id", "v"), *enumerate(fields)])
    with pytest.raises(BadFileError, match="escape="):
        rows(content)
    if options:
        with pytest.raises(BadFileError, match="quote="):
            rows(content, escape="\\")
    assert [value for _, value in rows(content, escape="\\", **options)] == VALUES


@pytest.mark.parametrize("field", ['"5\\""', '"a\\",b"', "a\\,b", "a\\\nb", '"\\"\\""'])
def test_lone_escape_is_not_misread(rows, field):
    with pytest.raises(BadFileError, match="escape="):
        rows(f"id,v\n1,{field}\n2,x\n")


def test_backslashes_are_plain_text_where_nothing_says_otherwise(rows):
    assert rows('id,v\n1,C:\\temp\n2,"D:\\"\n') == [("1", "C:\\temp"), ("2", "D:\\")]
    assert rows("id,v\n\\N,x\n", schema={"id": pl.Int64}) == [(None, "x")]
    assert rows("id,v\n1,\\N\n", escape="") == [("1", "\\N")]


@pytest.mark.parametrize("text", ["plain", "AC\\DC", "C:\\temp\\new", "\\\\srv\\share"])
def test_null_marker_with_no_other_sign_of_escapes_stays_as_received(rows, text):
    assert rows(f"id,v\n1,\\N\n2,{text}\n") == [("1", "\\N"), ("2", text)]


@pytest.mark.parametrize("text", ["a\\tb", "\\n", "C:\\\\temp", "one\\ntwo"])
def test_null_marker_beside_an_escape_is_refused(rows, text):
    with pytest.raises(BadFileError, match=r"line 3: .*escape="):
        rows(f"id,v\n1,{text}\n2,\\N\n")


def test_addresses_and_code_of_several_lines_need_no_option(rows):
    assert rows('id,v\n1,"Via Roma 1\n00100, Rome"\n') == [("1", "Via Roma 1\n00100, Rome")]
    assert rows('v,zip\n"Main St, 12\nOslo",1234\n') == [("Main St, 12\nOslo", "1234")]
    assert rows('id\tv\n1\t"if x:\n\ty\nend"\n', "a.tsv") == [("1", "if x:\n\ty\nend")]


def test_typed_null_shows_that_text_far_away_is_escaped(rows, small_blocks):
    with pytest.raises(BadFileError, match=r"line 2: .*escape="):
        rows("id,v\n\\N,x\n" + "1,y\n" * 60 + "2,a\\tb\n", schema={"id": pl.Int64})


def test_row_of_escaped_nulls_is_a_row(rows):
    assert rows("a,b\n\\N,\\N\n,\n1,\\N\n", escape="\\") == [(None, None), ("1", None)]


def test_file_cut_after_an_escape_is_refused(rows):
    with pytest.raises(BadFileError, match="line 2: the last line ends in an escape"):
        rows("a,b\n1,x\\", escape="\\")


def test_dump_whose_only_escapes_are_nulls_never_needs_the_slow_reader(read, monkeypatch):
    monkeypatch.setattr(reader, "_row", None)
    [chunk] = read('a\tb\n5"\t\\N\n', "a.tsv", quote="", escape="\\")
    assert chunk.select("a", "b").rows() == [('5"', None)]


@pytest.mark.parametrize("length", range(1, 70, 7))
def test_quoted_lines_after_a_space_are_one_field_wherever_a_block_ends(rows, small_blocks, length):
    value = "x" * length + "\r\n" + "y" * 70

    found = rows(f'id,note,n\r\n1,{"a" * 70},1\r\n2, "{value}",2\r\n3, "5,3\r\n')

    assert [row[1] for row in found] == ["a" * 70, value, ' "5']


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('a, b\n1, "x"\n2, "y', "a quote is never closed"),
        ('a, b, c\n1, "x", 3\n2, "y,z', "a quote is never closed"),
        ("a,b,\n1,x,\n2,y", r"it has 2 field\(s\), and the rows above 3"),
        ("a,b,,\n1,x,y,z\n2,x,y", r"it has 3 field\(s\), and the rows above 4"),
    ],
)
def test_last_line_that_shows_a_cut_is_refused(rows, text, cause):
    with pytest.raises(BadFileError, match=f"line 3: the last line has no line break and {cause}"):
        rows(text)
    assert len(rows(text + "\n")) == len(rows(text.replace("\n", "\r") + "\r")) == 2


@pytest.mark.parametrize(
    "text", ['a, b\n1, "x"\n2, "y"', "a,b,\n1,x,\n2,y,", "a,b,\n1,x\n2,y", "a,b\n1,x\n2,y"]
)
def test_whole_file_needs_no_last_line_break(rows, text):
    assert rows(text) == [("1", "x"), ("2", "y")]
