"""A script that writes the cells of an xls or ods workbook beside it, one file for each sheet.

It imports nothing of the package, so that it starts quickly and fits under its cap on memory.
"""

import io
import pickle
import re
import sys
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from itertools import product
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, iterparse

Rows = Iterator[list[tuple[int, Any, str]]]
Sheets = Iterator[tuple[str, bool, Rows]]
Corrections = dict[tuple[int, int], tuple[Any, str]]

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_TEXT = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}"
_CALC = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}"
_ELAPSED = re.compile(r"(-?)PT(\d+)H(\d+)M([\d.]+)S")
_CELL_BYTES = 32


class TooLargeError(Exception):
    """Its argument is the size that exceeds the limit."""


class PasswordError(Exception):
    pass


def main(path: Path, limit: int) -> tuple[str, Any]:
    found: list[tuple[str, bool]] = []
    size = 0
    try:
        for title, is_visible, rows in _xls(path) if path.suffix == ".xls" else _ods(path, limit):
            with path.with_name(str(len(found))).open("wb") as out:
                for number, cells in enumerate(rows, 1):
                    size += sum(len(value) for _, value, _ in cells if isinstance(value, str))
                    if size > limit:
                        raise TooLargeError(size)
                    if cells:
                        pickle.dump((number, cells), out)
            found.append((title, is_visible))
    except TooLargeError as error:
        return "expands", error.args[0]
    except PasswordError:
        return "password", None
    except MemoryError:
        return "stopped", None
    except Exception as error:  # On damaged input, parsers let out exceptions of every type.
        return "corrupt", str(error) or type(error).__name__
    return "sheets", found


def _xls(path: Path) -> Sheets:
    import xlrd

    def cell(column: int, it: Any) -> tuple[int, Any, str]:
        style = book.format_map.get(book.xf_list[it.xf_index].format_key)
        value, shown = it.value, (style and style.format_str) or ""
        if it.ctype == xlrd.XL_CELL_BOOLEAN:
            value = bool(value)
        elif it.ctype == xlrd.XL_CELL_ERROR:
            value = xlrd.error_text_from_code[value]
        elif it.ctype == xlrd.XL_CELL_DATE:
            with suppress(OverflowError, ValueError):  # What is no date stays a number.
                if re.search(r"(?i)\[(h+|m+|s+)\]", shown):
                    value = timedelta(milliseconds=round(value * 86_400_000))
                else:
                    moment = xlrd.xldate_as_datetime(value, book.datemode)
                    if value < 0 and not book.datemode:
                        # Only LibreOffice writes these, and it counts from 30 December 1899.
                        moment -= timedelta(days=1)
                    value = moment.time() if 0 <= value < 1 else moment
        return column, value, shown

    try:
        book = xlrd.open_workbook(path, io.StringIO(), formatting_info=True, ragged_rows=True)
    except xlrd.XLRDError as error:
        # An xlsx workbook with a password is wrapped in this format.
        if "encrypted" in str(error) or "EncryptedPackage".encode("utf-16-le") in path.read_bytes():
            raise PasswordError from error
        raise
    for sheet in book.sheets():
        rows = (
            [cell(at, it) for at, it in enumerate(row) if it.value != ""]
            for row in sheet.get_rows()
        )
        yield sheet.name, not sheet.visibility, rows


def _ods(path: Path, limit: int) -> Sheets:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    def cells(number: int, row: list[Any], right: Corrections) -> Iterator[tuple[int, Any, str]]:
        for column, read in enumerate(row):
            value, shown = right.get((number, column), (read, ""))
            if value != "":
                yield column, value, shown

    corrections = _survey(path, limit)
    book = CalamineWorkbook.from_path(path)
    for sheet in book.sheets_metadata:
        values = book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
        right = corrections[sheet.name]
        for row, column in right:
            values += ([] for _ in range(row + 1 - len(values)))
            values[row] += [""] * (column + 1 - len(values[row]))
        rows = ([*cells(number, row, right)] for number, row in enumerate(values))
        yield sheet.name, sheet.visible == SheetVisibleEnum.Visible, rows


def _survey(path: Path, limit: int) -> dict[str, Corrections]:
    """Measure what calamine would allocate, and find the cells that it would misread."""
    corrections: dict[str, Corrections] = defaultdict(dict)
    right: Corrections = {}
    size = row = height = width = 0
    with zipfile.ZipFile(path) as archive:
        if b"encryption-data" in archive.read("META-INF/manifest.xml"):
            raise PasswordError
        for _, element in iterparse(archive.open("content.xml")):
            if element.tag == f"{_TABLE}table":
                corrections[element.get(f"{_TABLE}name", "")], right = right, {}
                size, row, height, width = size + _CELL_BYTES * height * width, 0, 0, 0
            elif element.tag == f"{_TABLE}table-row":
                rows, column = range(row, row + _repeats(element, "rows")), 0
                for cell in element:
                    columns = range(column, column + _repeats(cell, "columns"))
                    column, shown = columns.stop, _shown(cell, limit)
                    if shown or cell.get(f"{_OFFICE}value-type") or cell.get(f"{_TABLE}formula"):
                        height, width = rows.stop, max(width, column)
                        text = shown or cell.get(f"{_OFFICE}string-value", "")
                        size += len(text) * len(rows) * len(columns)
                        if (total := size + _CELL_BYTES * height * width) > limit:
                            raise TooLargeError(total)
                        if correction := _correction(cell, shown):
                            right.update(dict.fromkeys(product(rows, columns), correction))
                row = rows.stop
                element.clear()
    return corrections


def _correction(cell: Element, shown: str) -> tuple[Any, str] | None:
    kind = cell.get(f"{_OFFICE}value-type")
    if cell.get(f"{_CALC}value-type") == "error":
        return shown, ""
    if kind is None:
        return (... if cell.find(f"{_TEXT}p") is None else shown), ""
    if kind == "string" and ("\t" in shown or "\n" in shown):
        return shown, ""
    if kind == "float" and shown in ("TRUE", "FALSE"):  # As LibreOffice saves some formulas.
        return shown == "TRUE", ""
    if kind == "float" and re.fullmatch("0[0-9]+", shown):
        return float(cell.attrib[f"{_OFFICE}value"]), "0" * len(shown)
    if elapsed := _ELAPSED.fullmatch(cell.get(f"{_OFFICE}time-value", "")):
        hours, minutes, seconds = map(float, elapsed.groups()[1:])
        if elapsed[1] or hours >= 24:
            span = timedelta(hours=hours, minutes=minutes, seconds=seconds)
            return -span if elapsed[1] else span, ""
    return None


def _shown(cell: Element, limit: int) -> str:
    def text(element: Element) -> str:
        if element.tag == f"{_TEXT}s":
            if (count := int(element.get(f"{_TEXT}c", 1))) > limit:
                raise TooLargeError(count)
            return " " * count
        own = {f"{_TEXT}tab": "\t", f"{_TEXT}line-break": "\n"}.get(element.tag, element.text or "")
        return own + "".join(text(child) + (child.tail or "") for child in element)

    return "\n".join(map(text, cell.iterfind(f"{_TEXT}p")))


def _repeats(element: Element, what: str) -> int:
    count = int(element.get(f"{_TABLE}number-{what}-repeated", 1))
    if count < 1:
        raise ValueError(f"{what} are repeated {count} times")
    return count


def _cap(memory: int, seconds: int) -> None:
    if sys.platform != "win32":
        import resource

        caps = {resource.RLIMIT_AS: memory, resource.RLIMIT_CPU: seconds, resource.RLIMIT_CORE: 0}
        for kind, most in caps.items():
            with suppress(ValueError):  # A lower cap is in force.
                resource.setrlimit(kind, (most, most))


if __name__ == "__main__":
    _cap(int(sys.argv[3]), int(sys.argv[4]))
    pickle.dump(main(Path(sys.argv[1]), int(sys.argv[2])), sys.stdout.buffer)
