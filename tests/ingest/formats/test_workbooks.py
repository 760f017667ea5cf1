import io
import re
import sys
from datetime import date, datetime

import polars as pl
import pytest
import xlsxwriter

from lakehouse_assets.errors import BadFileError, LakehouseError
from lakehouse_assets.ingest.schema import limits
from tests.ingest.formats.samples import ods, ods_cell, ods_row, unzipped, xls, zipped
from tests.ingest.formats.test_xlsx import BODY, CLEAN, HEADER, ROWS, SCHEMA, edited, workbook

TABLE = [HEADER, *BODY]
OFFSET = [["Orders"], [], *([None, *row] for row in TABLE)]


def rows_of(chunks):
    return pl.concat(chunks).drop("_row", "_rescued").rows()


def strict(content):
    usual = rb"schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006"
    parts = unzipped(content).items()
    return zipped({name: re.sub(usual, rb"purl.oclc.org/ooxml/\1", it) for name, it in parts})


def with_part_edited(content, part, old, new):
    parts = unzipped(content)
    assert old in parts[part]
    return zipped(parts | {part: parts[part].replace(old, new)})


RULE = b'</sheetData><dataValidations><dataValidation type="odd"/></dataValidations>'
FORMS = {
    "offset.xls": xls(Orders=OFFSET),
    "1904.xls": xls(date_1904=True, Orders=TABLE),
    "hidden.xls": xls(hidden=["Old"], Orders=TABLE, Old=TABLE[:2]),
    "offset.ods": ods(Orders=[*OFFSET, ods_row([None], repeats=1_048_000)]),
    "hidden.ods": ods(hidden=["Old"], Old=TABLE[:2], Orders=TABLE),
    "really xlsx.xls": CLEAN,
    "really xls.xlsx": xls(Orders=TABLE),
    "strict.xlsx": strict(workbook(date_1904=True, Orders=TABLE)),
    "empty fill.xlsx": with_part_edited(CLEAN, "xl/styles.xml", b"</fills>", b"<fill/></fills>"),
    "odd font.xlsx": with_part_edited(
        CLEAN, "xl/styles.xml", b'family val="2"', b'family val="99"'
    ),
    "odd rule.xlsx": edited(CLEAN, b"</sheetData>", RULE),
    "odd properties.xlsx": with_part_edited(CLEAN, "docProps/core.xml", b"Z<", b"?<"),
    "hidden.xlsx": with_part_edited(
        workbook(Old=TABLE[:2], Orders=TABLE), "xl/workbook.xml", b'"Old"', b'"Old" state="hidden"'
    ),
    "totals.xlsx": workbook(Orders=[*TABLE, ["Total", 1234.8]]),
}


@pytest.mark.parametrize("name", FORMS)
def test_forms_give_the_same_rows(read, name):
    assert rows_of(read(FORMS[name], name, schema=SCHEMA)) == ROWS


def test_row_named_total_that_is_no_sum_is_data(read):
    content = workbook(Firms=[["firm", "n"], ["BP", 1], ["Eni", 2], ["Total", 4]])
    assert rows_of(read(content, "x.xlsx"))[-1] == ("Total", "4")


def test_cells_have_the_same_text_in_every_format(read):
    moment = datetime(2026, 3, 4, 5, 6, 7)
    cells = [(8123, "00000"), (46085 + 18367 / 86400, "d/m/yy h:mm"), (0.5, "h:mm")]
    cells += [(1.5, "[h]:mm"), (0.25, "0%"), ("a\tb\nc  d", "General"), ("#DIV/0!", "General")]
    with xlsxwriter.Workbook(out := io.BytesIO(), {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, header := list("abcdefg"))
        for at, (value, shown) in enumerate(cells):
            sheet.write(1, at, value, book.add_format({"num_format": shown}))
        sheet.write_formula(1, 6, "=1/0", None, "#DIV/0!")
    error = 'table:formula="of:=1/0" office:value-type="string" office:string-value=""'
    open_cells = [
        ods_cell('office:value-type="float" office:value="8123"', "08123"),
        moment,
        ods_cell('office:value-type="time" office:time-value="PT12H00M00S"', "12:00"),
        ods_cell('office:value-type="time" office:time-value="PT36H00M00S"', "36:00"),
        ods_cell('office:value-type="percentage" office:value="0.25"', "25%"),
        ods_cell('office:value-type="string"', "a<text:tab/>b</text:p><text:p>c <text:s/>d"),
        ods_cell(f'{error} calcext:value-type="error"', "#DIV/0!"),
    ]
    files = {
        "x.xlsx": out.getvalue(),
        "x.xls": xls(Data=[header, cells]),
        "x.ods": ods(Data=[header, open_cells]),
    }
    wanted = ("08123", str(moment), "12:00:00", "1 day, 12:00:00", "0.25", "a\tb\nc  d", "#DIV/0!")
    for name, content in files.items():
        assert rows_of(read(content, name, header_row=1)) == [wanted], name


def test_truth_values_and_early_days_as_libreoffice_saves_them(read):
    truth = ods_cell('table:formula="of:=1" office:value-type="float" office:value="1"', "TRUE")
    assert rows_of(read(ods(Data=[["v"], [truth]]), "x.ods")) == [("true",)]
    assert rows_of(read(xls(Data=[["v"], [(-29, "yyyy-mm-dd")]]), "x.xls")) == [("1899-12-01",)]


def test_repeated_and_covered_ods_cells_keep_their_places(read):
    twice = ods_cell('table:number-columns-repeated="2" office:value-type="float" office:value="7"')
    code = ods_cell('office:value-type="float" office:value="1"', "001")
    covered = b"<table:covered-table-cell/>"
    content = ods(Data=[list("abc"), ods_row([twice, code], repeats=2), ["x", covered, code]])
    assert rows_of(read(content, "x.ods")) == [*[("7", "7", "001")] * 2, ("x", None, "001")]


def test_merged_cell_has_its_value_once(read):
    with xlsxwriter.Workbook(out := io.BytesIO(), {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["item", "a", "b"])
        sheet.write("B1", "freight")
        sheet.merge_range("B2:B3", 5)
    assert rows_of(read(out.getvalue(), "x.xlsx")) == [("a", "5"), ("b", None)]


def test_strict_dates_lose_their_binary_noise(read):
    cell = b'<c r="C2" s="1" t="d"><v>2026-03-04T05:05:59.99999999</v>'
    content = strict(edited(CLEAN, b'<c r="C2" s="1"><v>46085</v>', cell))
    assert rows_of(read(content, "x.xlsx"))[0][2] == "2026-03-04 05:06:00"


def test_east_asian_date_format_gives_a_date(read):
    content = with_part_edited(CLEAN, "xl/styles.xml", b'<xf numFmtId="164"', b'<xf numFmtId="31"')
    assert rows_of(read(content, "x.xlsx"))[0][2] == str(date(2026, 3, 4))


def test_number_that_is_no_date_is_kept_under_a_date_format(read):
    assert rows_of(read(edited(CLEAN, b"46085", b"20260304"), "x.xlsx"))[0][2] == "20260304"


LOCKED = unzipped(ods(Data=TABLE)) | {"META-INF/manifest.xml": "<m><encryption-data/></m>"}
REFUSED = {
    "formula.ods": (ods(Data=[["a", "b"], [1, ods_cell('table:formula="of:=1"')]]), "cell B2: the"),
    "placeholder.xlsx": (workbook(Data=[["a", "b"], [1, "=A2+1"]]), "cell B2: the formula has no"),
    "disorder.xlsx": (edited(CLEAN, b'<row r="3"', b'<row r="2"'), "row 2 follows row 2"),
    "cut.xls": (xls(Orders=TABLE * 200)[:9000], "cut short or corrupt"),
    "cut.ods": (ods(Orders=TABLE)[:-50], "cut short or corrupt"),
    "locked.ods": (zipped(LOCKED), "has a password"),
    "page.xls": (b"\xef\xbb\xbf\n<table><tr><td>1", "but is a web page"),
    "wide page.xls": ("<HTML>".encode("utf-16"), "but is a web page"),
    "tabs.xls": (b"id\tv\n1\ta\n", 'but is text, such as CSV.*format="csv"'),
}


@pytest.mark.parametrize("name", REFUSED)
def test_workbook_that_cannot_be_read_exactly_is_refused(read, name):
    content, said = REFUSED[name]
    with pytest.raises(BadFileError, match=said):
        read(content, name)


def test_text_under_the_ending_xls_loads_with_its_format(read):
    assert rows_of(read(REFUSED["tabs.xls"][0], "x.xls", format="csv")) == [("1", "a")]


def test_reader_that_dies_gives_an_error(read, monkeypatch):
    monkeypatch.setattr(limits, "WORKBOOK_BYTES", 64 << 20)
    content = ods(Data=[HEADER, ods_row([1], repeats=1_000_000)])
    with pytest.raises(BadFileError, match=r"the ods reader stopped.*MiB of memory"):
        read(content, "x.ods")


@pytest.mark.parametrize(("kind", "module"), [("xls", "xlrd"), ("ods", "python_calamine")])
def test_missing_extra_says_how_to_get_it(read, monkeypatch, kind, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(LakehouseError, match=rf"pip install 'lakehouse-assets\[{kind}\]'"):
        read(FORMS[f"offset.{kind}"], f"x.{kind}")
