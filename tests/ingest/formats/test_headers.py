"""Which row is the header: notes above it, none at all, and the same one again."""

import polars as pl
import pytest

from lakehouse_assets.errors import BadFileError


def rows_of(chunks):
    return pl.concat(chunks).drop("_row", "_rescued").rows()


@pytest.mark.parametrize(
    "notes",
    [
        "Report,Sales\n",
        "Report,Sales\nExported by,Ann\n",
        "Report,Sales\nDay,2026-03-04\n",
        "Day,2026-03-04\n",
        "# sales, by day\n",
    ],
)
@pytest.mark.parametrize("schema", [None, {"day": pl.String}])
def test_notes_as_wide_as_the_table_never_become_the_header(read, notes, schema):
    content, line = f"{notes}day,amount\nMonday,5\n", notes.count("\n") + 1
    with pytest.raises(BadFileError, match=f"header_row={line}"):
        read(content, schema=schema)
    assert rows_of(read(content, header_row=line)) == [("Monday", "5")]
    assert rows_of(read(content, schema={"day": pl.String, "amount": pl.Int8})) == [("Monday", 5)]


@pytest.mark.parametrize("notes", ["Source:,CRM\n", "# people, by city\n", "Report,People\n\n"])
def test_notes_above_a_table_of_words_are_told_by_their_form(read, notes):
    with pytest.raises(BadFileError, match="header_row="):
        read(f"{notes}name,city\nAnn,Rome\nBob,Oslo\n")


@pytest.mark.parametrize(
    "content",
    [
        "name,score\nann,NA\nbob,5\n",
        "sku,score\nA1,absent\nA2,5\n",
        "name,city\nann,Rome\nbob,Oslo\n",
        "line1,line2\nMain St,Oslo\n",
        "kind,n\nkind,5\n",
    ],
)
def test_ordinary_header_needs_no_option(read, content):
    header, *rows = (tuple(it.split(",")) for it in content.splitlines())
    [chunk] = read(content)
    assert (tuple(chunk.columns[:2]), rows_of([chunk])) == (header, rows)


@pytest.mark.parametrize(
    ("content", "schema"),
    [
        ("bob,Oslo\ncy,Bern\ndi,Oslo\n", None),
        ("SKU-17,saw\nSKU-18,axe\n", None),
        ("bob,bob@example.org\ncy,cy@example.org\n", None),
        ("bob,true\ncy,false\n", None),
        ("bob,Oslo\ncy,Bern\n", {"name": pl.String}),
    ],
)
def test_first_row_of_words_that_look_like_data_is_not_lost(read, content, schema):
    with pytest.raises(BadFileError, match="columns="):
        read(content, schema=schema)
    expected = [tuple(it.split(",")) for it in content.splitlines()]
    assert rows_of(read(content, schema=schema, columns=["name", "other"])) == expected


@pytest.mark.parametrize(
    "contents", [("name\nann\n", "bob\ncy\n"), ("a,b,c\nx,y,z\n", "bob,Oslo\n")]
)
def test_earlier_files_show_that_a_row_of_words_is_data(refusal, contents):
    assert "columns=" in refusal(*contents)


@pytest.mark.parametrize("again", ["id,name", "ID,Name", "\ufeffid,name", '\ufeff"id","name"'])
@pytest.mark.parametrize("options", [{}, {"columns": ["id", "name"]}])
def test_header_of_a_joined_export_is_not_a_row(read, small_blocks, again, options):
    chunks = read("id,name\n" + f"1,id\n2,name\n{again}\n" * 9 + "id,x\n", **options)
    assert rows_of(chunks) == [("1", "id"), ("2", "name")] * 9 + [("id", "x")]
    assert pl.concat(chunks)["_row"].to_list() == list(range(1, 20))


def test_line_numbers_count_repeated_headers(read):
    with pytest.raises(BadFileError, match=r"line 4: .*date_order"):
        read("id,day\n1,\nid,day\n2,03/04/2026\n", schema={"day": pl.Date})


def test_header_that_comes_again_in_another_order_is_refused(read):
    with pytest.raises(BadFileError, match=r"line 3: .*another order"):
        read("id,name\n1,a\nname,id\nb,2\n")


def test_lone_column_of_words_may_hold_its_own_name(read):
    assert rows_of(read("word\nsaw\nword\n")) == [("saw",), ("word",)]
    assert rows_of(read("id\n1\nid\n2\n", schema={"id": pl.Int8})) == [(1,), (2,)]


@pytest.mark.parametrize(
    "content",
    [
        "name,type\na,type\nb,class\n",
        "User,Status\nUser,active\nAdmin,active\n",
        "key,value\nhost,localhost\nport,5432\n",
        "Artist,Album\nAdele,Hello\nSwift,1989\n",
        "Ware,Preis\nTee,$5\nKuchen,6\n",
        "Ort,Stand\nOslo,unknown\nRom,2026-03-01\n",
        "Name:,City:\nAnn,Oslo\nBob,Rome\n",
        "# name,city\nAnn,Oslo\nBob,Rome\n",
        "question,true,false\na,x,y\n",
    ],
)
def test_small_table_of_words_is_not_taken_for_notes_or_data(read, content):
    assert rows_of(read(content)) == [tuple(it.split(",")) for it in content.splitlines()[1:]]


def test_rows_above_a_repeated_header_load_when_the_names_are_known(load):
    rows = load("id,name\n1,a\n", "id,name\n2,b\nid,name\n3,c\n")
    assert rows["id"].to_list() == ["1", "2", "3"]


@pytest.mark.parametrize("content", ["1,a\n2,b\nid,name\n", "1,a\nid,name\n2,b\n"])
def test_rows_that_were_sorted_above_the_header_are_not_lost(read, content):
    schema = {"id": pl.Int8, "name": pl.String}
    with pytest.raises(BadFileError, match=r"line 1 above it .*header_row="):
        read(content, schema=schema)
