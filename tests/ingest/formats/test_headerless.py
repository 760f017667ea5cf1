import polars as pl
import pytest

from tests.ingest.formats.test_xlsx import workbook

OPTIONS = {"columns": ["id", "name"], "schema": {"id": pl.Int64}}


@pytest.mark.parametrize(
    "content",
    [
        '1,"Doe; J"\n2,\n',
        '\n1;"Doe; J"\r\n2;',
        "sep=|\n1|Doe; J\n2|\n",
        "1,Doe; J,\n2,,\n",
        "Name,ID\nDoe; J,1\n,2\n",
    ],
)
def test_first_row_is_data_unless_it_has_the_names(load, content):
    assert load(content, **OPTIONS).select("id", "name").rows() == [(1, "Doe; J"), (2, None)]


def test_first_row_of_words_is_kept(load):
    rows = load("name,Lee\nAda,Byron\n", columns=["name", "family"])
    assert rows.rows() == [("name", "Lee"), ("Ada", "Byron")]
    assert load("a\nb\n", columns=["letter"]).rows() == [("a",), ("b",)]


@pytest.mark.parametrize("header", [[], [["ID", "Name"]]])
def test_sheet_needs_no_header(load, header):
    content = workbook(data=[*header, [1, "a"], [2, "b"]])
    assert load(content, name="a.xlsx", **OPTIONS).rows() == [(1, "a"), (2, "b")]


@pytest.mark.parametrize(("content", "fields"), [("1\n2\n", 1), ("1,a,b\n2,c,d\n", 3)])
def test_row_of_another_width_is_refused(refusal, content, fields):
    said = f"line 1: the row has {fields} field(s), but columns names 2"
    assert said in refusal(content, **OPTIONS)


def test_header_below_other_rows_is_not_loaded_as_data(refusal):
    assert "line 2: this looks like a header" in refusal("Sales,\nid,name\n1,a\n", **OPTIONS)
