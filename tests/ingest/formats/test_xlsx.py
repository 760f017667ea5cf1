import gzip
import io
import sys
import zipfile
from datetime import date, datetime
from decimal import Decimal

import openpyxl
import polars as pl
import pytest
import xlsxwriter

SCHEMA = {"order_id": pl.Int64, "amount": pl.Decimal(9, 2), "day": pl.Date, "paid": pl.Boolean}
HEADER = list(SCHEMA)
BODY = [[1, 1234.5, date(2026, 3, 4), True], [2, 0.1 + 0.2, date(2026, 3, 25), False]]
ROWS = [
    (1, Decimal("1234.50"), date(2026, 3, 4), True),
    (2, Decimal("0.30"), date(2026, 3, 25), False),
]


def workbook(date_1904=False, **sheets):
    options = {"default_date_format": "yyyy-mm-dd", "date_1904": date_1904, "in_memory": True}
    with xlsxwriter.Workbook(out := io.BytesIO(), options) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for at, row in enumerate(rows):
                sheet.write_row(at, 0, row)
    return out.getvalue()


def edited(content, old, new):
    with (
        zipfile.ZipFile(io.BytesIO(content)) as source,
        zipfile.ZipFile(out := io.BytesIO(), "w") as target,
    ):
        assert old in source.read("xl/worksheets/sheet1.xml")
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    return out.getvalue()


CLEAN = workbook(Orders=[HEADER, *BODY])
AS_TEXT = [["1", "1.234,50", "04/03/2026", "yes"], ["2", "0,3", "25/03/2026", "no"]]
FORMS = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN),
    "1904": workbook(date_1904=True, Orders=[HEADER, *BODY]),
    "titles and empty rows": workbook(Orders=[["Orders"], ["By", "Ann"], [], HEADER, [], *BODY]),
    "indented": workbook(Orders=[[None, *row] for row in [HEADER, *BODY]]),
    "other headers": workbook(Orders=[["Order ID", " AMOUNT", "Day", "paid\n"], *BODY]),
    "typed as text": workbook(Orders=[HEADER, *AS_TEXT]),
    "cover sheet": workbook(Cover=[["Read me"]], Empty=[], Orders=[HEADER, *BODY]),
    "understated range": edited(CLEAN, b'ref="A1:D3"', b'ref="A1:B2"'),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_give_the_same_rows(load, form):
    rows = load(FORMS[form], name="x.xlsx", schema=SCHEMA)
    assert rows.columns == HEADER
    assert rows.rows() == ROWS


def test_untyped_cells_become_their_plain_text(load):
    book = openpyxl.Workbook()
    book.active.append(list("abcde"))
    book.active.append(
        [8123, 1.5, date(2026, 3, 4), datetime(2026, 3, 4, 5, 6), "#DIV/0!", "stray"]
    )
    book.active["A2"].number_format = "00000"
    book.save(out := io.BytesIO())
    assert load(out.getvalue(), name="x.xlsx").rows() == [
        ("08123", "1.5", "2026-03-04", "2026-03-04 05:06:00", "#DIV/0!", "stray")
    ]


def test_formula_gives_its_saved_result_and_needs_one(load, refusal):
    content = workbook(Orders=[["a", "b"], [1, "=A2+1"]])
    assert load(edited(content, b"</f><v>0</v>", b"</f><v>2</v>"), name="x.xlsx").rows() == [
        ("1", "2")
    ]
    message = refusal(edited(content, b"</f><v>0</v>", b"</f><v/>"), name="x.xlsx")
    assert "cell B2: the formula has no saved result" in message


def test_two_sheets_of_data_need_a_choice(load, refusal):
    content = workbook(March=[HEADER, BODY[0]], April=[HEADER, BODY[1]])
    assert '"March", "April" as sheet' in refusal(content, name="x.xlsx", schema=SCHEMA)
    assert 'no sheet "May"' in refusal(content, name="x.xlsx", sheet="May")
    assert load(content, name="x.xlsx", schema=SCHEMA, sheet="April").rows() == ROWS[1:]


def test_ambiguous_text_names_its_row(refusal):
    message = refusal(workbook(Orders=[HEADER, AS_TEXT[0]]), name="x.xlsx", schema=SCHEMA)
    assert 'sheet "Orders", row 2: \u203904/03/2026\u203a' in message


def test_cut_or_corrupt_workbook_is_refused(refusal):
    for broken in (CLEAN[:-40], edited(CLEAN, b"</sheetData>", b""), b"a,b\n1,2\n"):
        assert "cut short or corrupt" in refusal(broken, name="x.xlsx")


def test_missing_extra_says_how_to_get_it(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(Exception, match=r"pip install 'lakehouse-assets\[xlsx\]'"):
        read(CLEAN, "x.xlsx")
