"""The sheets of an xlsx workbook.

openpyxl's parsers get only the parts that hold values. Its `load_workbook` fails on a fill or a
validation rule that it does not know, and drops rows that are out of order.
"""

import re
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime, time, timedelta
from functools import partial
from typing import IO, Any

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.formats.archives import open_zip
from lakehouse_assets.ingest.formats.libraries import parsing, require
from lakehouse_assets.ingest.formats.workbooks.sheets import Cell, Rows, Sheet
from lakehouse_assets.ingest.schema import limits

_LAST_ROW = 1_048_576
_MAIN = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
# Strict Open XML is the usual kind under other namespaces.
_STRICT = re.compile(
    rb"""((?:xmlns(?::\w+)?|Type)=["']http://)purl\.oclc\.org/ooxml/(spreadsheetml|officeDocument)/"""
)
_EAST_ASIAN_DATES = dict.fromkeys((*range(27, 37), *range(50, 59)), "yyyy-mm-dd")
_ESCAPE = re.compile("_x(00[01][0-9A-F])_")


@contextmanager
def xlsx_sheets(stream: IO[bytes], expansion: limits.Expansion) -> Iterator[list[Sheet]]:
    require("openpyxl", "xlsx")
    with ExitStack() as stack:
        with parsing("xlsx", "the workbook"):
            archive = open_zip(stream, expansion)
            if _STRICT.search(_whole(archive, "_rels/.rels")):
                archive = _transitional(archive, stack.enter_context(tempfile.TemporaryFile()))
            sheets = _Workbook(archive).sheets
        yield sheets


class _Workbook:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        from openpyxl.reader.strings import read_string_table
        from openpyxl.styles.numbers import is_date_format, is_timedelta_format
        from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH

        self._archive = archive
        name = dict(_related(archive, "").values())["officeDocument"]
        if name.endswith(".bin"):
            raise BadFileError("it is a binary .xlsb workbook. Save it as xlsx.")
        book, related = _tree(archive, name), _related(archive, name)
        usual = {"sharedStrings": "xl/sharedStrings.xml", "styles": "xl/styles.xml"}
        parts = {kind: it for kind, it in usual.items() if it in archive.namelist()}
        parts.update(related.values())
        self._strings = []
        if "sharedStrings" in parts and parts["sharedStrings"] in archive.namelist():
            with archive.open(parts["sharedStrings"]) as strings:
                self._strings = read_string_table(strings)
        self._formats = _formats(_tree(archive, parts["styles"])) if "styles" in parts else {}
        used = set(self._formats.values())
        self._dates = {it: is_timedelta_format(it) for it in used if is_date_format(it)}
        self._epoch = MAC_EPOCH if _is_set(book, "workbookPr", "date1904") else WINDOWS_EPOCH
        self._asks_to_calculate = _is_set(book, "calcPr", "fullCalcOnLoad")
        self.sheets = []
        for sheet in book.find(f"{_MAIN}sheets"):
            link = next((it for key, it in sheet.items() if key.endswith("}id")), None)
            if link and related[link][0] == "worksheet":
                title, is_visible = sheet.attrib["name"], sheet.get("state", "visible") == "visible"
                rows = partial(self._rows, title, related[link][1])
                self.sheets.append(Sheet(title, is_visible, rows))

    def _rows(self, title: str, part: str) -> Rows:
        from openpyxl.worksheet._reader import WorkSheetParser

        number, first_zero, has_results = 0, None, False
        with parsing("xlsx", f'sheet "{title}"'), self._archive.open(part) as xml:
            parser = WorkSheetParser(xml, self._strings, data_only=True)
            for row in _row_elements(xml):
                before, (number, parsed) = number, parser.parse_row(row)
                parser.row_dimensions.clear()
                if not before < number <= _LAST_ROW:
                    raise ValueError(f"row {number} follows row {before}")
                cells: list[Cell] = []
                for element, cell in zip(row, parsed, strict=True):
                    shown = self._formats.get(cell["style_id"] or 0, "")
                    value, column = self._value(cell, element, shown), cell["column"] - 1
                    if element.find(f"{_MAIN}f") is not None:
                        if value is None and element.get("t") != "str":
                            value = ...
                        elif cell["value"] == 0 and cell["data_type"] == "n":
                            first_zero = first_zero or (number, column)
                        else:
                            has_results = True
                    if value is not None and value != "":
                        cells.append((column, value, shown))
                yield number, cells
        # Libraries that cannot calculate write 0 for each result, and ask the spreadsheet to.
        if self._asks_to_calculate and first_zero and not has_results:
            yield first_zero[0], [(first_zero[1], ..., "")]

    def _value(self, cell: dict[str, Any], element: Any, shown: str) -> Any:
        from openpyxl.utils.datetime import from_excel

        value = cell["value"]
        if isinstance(value, str):
            # A workbook writes a control character, such as CR, as _x000D_.
            return _ESCAPE.sub(lambda it: chr(int(it[1], 16)), value) if "_x00" in value else value
        if isinstance(value, datetime | time):
            return _rounded(value, element.findtext(f"{_MAIN}v"))
        if shown in self._dates and type(value) in (int, float):
            with suppress(OverflowError, ValueError):  # What is no date stays a number.
                return from_excel(value, self._epoch, timedelta=self._dates[shown])
        return value


def _row_elements(xml: IO[bytes]) -> Iterator[Any]:
    """Stream a sheet's row elements, discarding each part of the tree once it is read."""
    from defusedxml.ElementTree import iterparse

    parents: list[Any] = []
    row, start = None, 0
    for event, element in iterparse(xml, ("start", "end")):
        if event == "start":
            if not parents and element.tag != f"{_MAIN}worksheet":
                raise ValueError("it is not a worksheet")
            if row is None and element.tag == f"{_MAIN}row":
                row, start = element, xml.tell()
            parents.append(element)
            if len(parents) > limits.NESTING:
                raise limits.too_deep("the sheet")
            if row is not None and xml.tell() - start > limits.RECORD_BYTES:
                raise _too_large("a row")
            continue
        parents.pop()
        if element is row:
            yield row
            row = None
        if row is None and parents:
            parents[-1].remove(element)


def _rounded(value: datetime | time, text: str) -> datetime | time:
    """Round 05:05:59.99999999 up. Strict files write such times, and openpyxl truncates them."""
    if not re.search(r"\.\d{3}[5-9]", text):
        return value
    moment = value if isinstance(value, datetime) else datetime.combine(datetime.min, value)
    moment += timedelta(milliseconds=1)
    return moment if isinstance(value, datetime) else moment.time()


def _formats(styles: Any) -> dict[int, str]:
    """Each style's number format."""
    from openpyxl.styles.numbers import BUILTIN_FORMATS

    codes = _EAST_ASIAN_DATES | BUILTIN_FORMATS
    for it in styles.iterfind(f"{_MAIN}numFmts/{_MAIN}numFmt"):
        codes[int(it.get("numFmtId"))] = it.get("formatCode", "")
    used = styles.iterfind(f"{_MAIN}cellXfs/{_MAIN}xf")
    return {at: codes.get(int(it.get("numFmtId", 0)), "") for at, it in enumerate(used)}


def _is_set(book: Any, tag: str, option: str) -> bool:
    return any(it.get(option) in ("1", "true") for it in book.iterfind(_MAIN + tag))


def _related(archive: zipfile.ZipFile, part: str) -> dict[str, tuple[str, str]]:
    """The kind and name of each part that `part` refers to, by relationship id."""
    from openpyxl.packaging.relationship import get_dependents, get_rels_path

    path = get_rels_path(part)  # type: ignore[no-untyped-call]
    _whole(archive, path)  # Checks its size, since openpyxl reads it whole.
    return {it.id: (it.Type.rpartition("/")[2], it.Target) for it in get_dependents(archive, path)}


def _tree(archive: zipfile.ZipFile, part: str) -> Any:
    from defusedxml.ElementTree import fromstring

    return fromstring(_whole(archive, part))


def _whole(archive: zipfile.ZipFile, part: str) -> bytes:
    if archive.getinfo(part).file_size > limits.RECORD_BYTES:
        raise _too_large(f'its part "{part}"')
    with archive.open(part) as content:
        return content.read(limits.RECORD_BYTES)  # With no size, zipfile expands up to 2 GiB.


def _too_large(what: str) -> BadFileError:
    return BadFileError(
        f"{what} is larger than the limit of {limits.RECORD_BYTES >> 20} MiB. "
        "Copy the values into a new workbook, or deliver them as CSV."
    )


def _transitional(strict: zipfile.ZipFile, copy: IO[bytes]) -> zipfile.ZipFile:
    """Copy a Strict Open XML workbook into the usual namespaces."""
    with zipfile.ZipFile(copy, "w") as usual:
        for name in dict.fromkeys(strict.namelist()):
            with strict.open(name) as old, usual.open(name, "w", force_zip64=True) as new:
                start = old.read(1 << 20)
                new.write(_STRICT.sub(rb"\1schemas.openxmlformats.org/\2/2006/", start))
                new.writelines(iter(partial(old.read, 1 << 20), b""))
    return zipfile.ZipFile(copy)
