"""The cells of a workbook's sheets, as text."""

import os
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time
from typing import IO, Any

from lakehouse_assets.errors import BadFileError, LakehouseError
from lakehouse_assets.ingest import limits
from lakehouse_assets.ingest.header import Record
from lakehouse_assets.ingest.json_values import Number
from lakehouse_assets.model.quoting import foreign

_LAST_ROW = 1_048_576
# openpyxl gives None for a formula that no spreadsheet has calculated, as for an empty cell.
_UNCALCULATED = re.compile(
    rb'<c r="(\w+)"(?:(?!t="str")[^>])*><f(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


@contextmanager
def open_workbook(stream: IO[bytes]) -> Iterator[Any]:
    try:
        import openpyxl
    except ImportError:
        raise LakehouseError(
            "Reading xlsx files needs an extra: pip install 'lakehouse-assets[xlsx]'"
        ) from None
    with _parsing("the workbook"):
        with zipfile.ZipFile(stream) as archive:
            expanded = sum(member.file_size for member in archive.infolist())
        limits.check_expansion(os.fstat(stream.fileno()).st_size, expanded)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            workbook = openpyxl.load_workbook(
                stream, read_only=True, data_only=True, keep_links=False
            )
    try:
        yield workbook
    finally:
        workbook.close()


def records(sheet: Any) -> Iterator[Record]:
    """Give the rows that are not empty. Numeric cells come as `Number`."""
    # Some writers state too small a range, and openpyxl would stop there.
    sheet.reset_dimensions()
    with _parsing(f'sheet "{sheet.title}"'):
        for number, row in enumerate(sheet.iter_rows(), 1):
            if number > _LAST_ROW:
                raise ValueError(f"a row is numbered past {_LAST_ROW}")
            record = Record(number, [_text(cell) for cell in row])
            if record.filled:
                yield record


def check_calculated(sheet: Any) -> None:
    tail = b""
    with _parsing(f'sheet "{sheet.title}"'), sheet._get_source() as xml:
        while block := xml.read(1 << 20):
            if b"<f" in tail + block and (found := _UNCALCULATED.search(tail + block)):
                raise BadFileError(
                    f'sheet "{sheet.title}", cell {found[1].decode()}: the formula has no saved '
                    "result. Open and save the workbook in a spreadsheet, or deliver values."
                )
            tail = block[-16_384:]


def _text(cell: Any) -> str | None:
    value = cell.value
    if value is None or isinstance(value, str):
        return _unescaped(value) if value else None
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):
        digits = repr(value).removesuffix(".0")
        # The format 00000 is how a postcode keeps its leading zeros.
        if digits.isdigit() and re.fullmatch("0+", shown := cell.number_format or ""):
            digits = digits.zfill(len(shown))
        return Number(digits)
    if isinstance(value, datetime):
        day_only = value.time() == time() and "h" not in (cell.number_format or "").lower()
        return value.date().isoformat() if day_only else value.isoformat(" ")
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _unescaped(text: str) -> str:
    """A workbook writes a control character, such as CR, as _x000D_."""
    if "_x00" not in text:
        return text
    return re.sub("_x(00[01][0-9A-F])_", lambda found: chr(int(found[1], 16)), text)


@contextmanager
def _parsing(place: str) -> Iterator[None]:
    try:
        yield
    except (LakehouseError, MemoryError):
        raise
    except Exception as error:  # openpyxl lets out whatever its zip and XML parsers raise.
        raise BadFileError(
            f"{place}: the xlsx data is cut short or corrupt ({foreign(error)}). "
            "Deliver the file again."
        ) from error
